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
from beam_quantiles.results import as_table, union
from beam_quantiles.results.feature import Feature
from beam_quantiles.transforms.measuring import BucketStats


def stats(args: argparse.Namespace, beam_args: list[str]) -> None:
    job = Job(args, beam_args)
    cuts = load(args.boundaries)
    inputs = Inputs(args, job)
    bucketizer = cuts._bucketizer()
    inputs.require(bucketizer.needed)
    target = inputs.optional_name(args.target)
    weight = inputs.optional_name(args.weight)
    as_keys = [name for name in bucketizer.needed if name not in bucketizer.numeric]
    scan = inputs.scan(bucketizer.numeric, numbers=[weight], keys=as_keys, target=target)
    transform = BucketStats(cuts, target, weight, event=args.event, fanout=args.fanout)

    with job.pipeline() as pipeline:
        per_key = job.collect(inputs.read(pipeline, scan) | transform)

    result = Boundaries()._with_table(union.union([concat_tables(per_key)]), cuts.by)
    inputs.report()
    if args.report:
        report.write(args.report, report.of_boundaries(result, None, [], report.about(args)))
    features = result.features
    printing.say_event(features, target)
    to_arrow = functools.partial(_by_bucket, result, features)
    strongest_first = printing.by_strength(features)
    by_bucket = _by_bucket(result, strongest_first)
    for_terminal = functools.partial(printing.measured, strongest_first, result.by, by_bucket)
    printing.deliver(args.output, result.to_json, to_arrow, for_terminal)


def _by_bucket(result: Boundaries, features: list[Feature]) -> pa.Table:
    """A row for each bucket of some of the result's features."""
    rows: list[dict[str, Any]] = []
    key_texts = []
    for feature in features:
        key_text = keys.encode(list((feature.key or {}).values()))
        labelled = zip(encoding.labels(feature), feature.buckets or (), strict=True)
        for number, (label, bucket) in enumerate(labelled):
            rows.append({"feature": feature.name, "bucket": number, "label": label} | bucket)
            key_texts.append(key_text)
    table = pa.Table.from_pylist(rows)
    key_columns = keys.to_columns(
        pa.array(key_texts, pa.string()), len(result.by), result._key_types()
    )
    key_names = as_table.key_names(result.by, table.column_names)
    return pa.table([*key_columns, *table.columns], [*key_names, *table.column_names])
