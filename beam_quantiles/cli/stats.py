"""The command `stats`, which measures the buckets of saved boundaries on other rows."""

import argparse
import functools
from typing import Any

import pyarrow as pa

from beam_quantiles.api.boundaries import Boundaries, load
from beam_quantiles.api.results import concat_tables
from beam_quantiles.apply import encoding
from beam_quantiles.cli import printing, reporting
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import say
from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch
from beam_quantiles.io.scan import Scan
from beam_quantiles.report import pages
from beam_quantiles.results import as_table, union
from beam_quantiles.results.feature import Feature
from beam_quantiles.scorecards import evidence
from beam_quantiles.transforms.measuring import BucketStats


def stats(args: argparse.Namespace, job: Job) -> None:
    cuts = load(args.boundaries)
    inputs = Inputs(args, job)
    bucketizer = cuts._bucketizer()
    inputs.require(bucketizer.needed)
    target = inputs.optional_name(args.target)
    weight = inputs.weight()
    label_columns = [name for name in bucketizer.needed if name not in bucketizer.numeric]
    scan = inputs.scan(bucketizer.numeric, numbers=[weight], keys=label_columns, target=target)
    transform = BucketStats(cuts, target, weight, event=args.event, fanout=args.fanout)

    with job.pipeline() as pipeline:
        rows = inputs.read(pipeline, scan, weight=weight)
        if target:
            rows = job.good_rows(rows, transform)
        parts = job.collect(rows | transform._in_bulk())

    result = Boundaries()._with_table(union.union([concat_tables(parts)]), cuts.by)
    inputs.report()
    features = result.features
    event = _event_in_words(features, scan, target) if target else None
    if event:
        say(f"Target {target!r}: {event}")
    if args.report:
        reporting.write(
            args.report, pages.of_boundaries(result, None, [], reporting.about(args), event)
        )
    to_arrow = functools.partial(_by_bucket, result, features)
    strongest_first = evidence.by_strength(features)
    by_bucket = _by_bucket(result, strongest_first[: printing.MANY_ROWS])
    for_terminal = functools.partial(printing.measured, strongest_first, result.by, by_bucket)
    printing.deliver(
        args.output, functools.partial(result._json_of, features), to_arrow, for_terminal
    )


def _event_in_words(features: list[Feature], scan: Scan, target: str) -> str | None:
    """Which of the target's two classes is the event. None if it has not two."""
    for feature in features:
        if feature.event is not None:
            return f"the event is {feature.event!r}"
        if feature.information_value is not None:  # and so the classes need no event to be named
            is_boolean = Batch(scan.schema.empty_table()).array(target).type == pa.bool_()
            return f"the event is {True if is_boolean else 1}"
    return None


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
