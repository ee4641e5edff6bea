"""The command `stats`."""

import argparse
import functools
from typing import Any

import pyarrow as pa

from beam_quantiles.api.boundaries import Boundaries, load
from beam_quantiles.api.results import concat_tables
from beam_quantiles.apply import encoding
from beam_quantiles.cli import printing, report
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.columns import keys
from beam_quantiles.results import union
from beam_quantiles.transforms.measuring import BucketStats


def stats(args: argparse.Namespace, beam_args: list[str]) -> None:
    job, cuts = Job(args, beam_args), load(args.boundaries)
    inputs, bucketizer = Inputs(args, job), cuts._bucketizer()
    inputs.require(bucketizer.needed)
    target, weight = (name and inputs.name(name) for name in (args.target, args.weight))
    as_keys = [name for name in bucketizer.needed if name not in bucketizer.numeric]
    plan = inputs.features(bucketizer.numeric, [weight] if weight else [], as_keys, target)
    transform = BucketStats(cuts, target, weight, event=args.event, fanout=args.fanout)
    with job.pipeline() as pipeline:
        parts = job.collect(inputs.read(pipeline, plan) | transform)
    result = Boundaries()._with_table(union.union([concat_tables(parts)]), cuts.by)
    inputs.report()
    if args.report:
        report.write(args.report, report.of_boundaries(result, None, [], report.about(args)))
    table = functools.partial(_by_bucket, result)
    printing.deliver(
        args.output, result.to_json, table, lambda brief: printing.buckets(table(), brief)
    )


def _by_bucket(result: Boundaries) -> pa.Table:
    """A row for each key, feature and bucket."""
    rows, texts = list[dict[str, Any]](), []
    for feature in result.features:
        for number, (label, bucket) in enumerate(
            zip(encoding.labels(feature), feature.buckets or (), strict=True)
        ):
            rows.append({"feature": feature.name, "bucket": number, "label": label} | bucket)
            texts.append(keys.encode(list((feature.key or {}).values())))
    table = pa.Table.from_pylist(rows)
    columns = keys.to_columns(pa.array(texts, pa.string()), len(result.by), ())
    names = [f"key_{name}" if name in table.column_names else name for name in result.by]
    return pa.table([*columns, *table.columns], [*names, *table.column_names])
