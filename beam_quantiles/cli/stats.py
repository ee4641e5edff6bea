"""The command `stats`, which measures the buckets of saved boundaries on other rows."""

import argparse
import functools
from typing import Any

import numpy as np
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
from beam_quantiles.results.table import ResultTable
from beam_quantiles.scorecards import evidence
from beam_quantiles.scorecards.measuring import fitted_event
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
    event = _event_in_words(result._table, scan, target) if target else None
    if event:
        say(f"Target {target!r}: {event}")
    if args.report:
        reporting.write(
            args.report, pages.of_boundaries(result, None, [], reporting.about(args), event)
        )
    by_bucket = functools.partial(_by_bucket, result)
    ranked = evidence.by_strength(result._in_order)
    for_terminal = functools.partial(printing.measured, ranked, result.by, by_bucket)
    printing.deliver(args.output, result.to_json, lambda: by_bucket(result.features), for_terminal)


def _event_in_words(measured: ResultTable, scan: Scan, target: str) -> str | None:
    """Which of the target's two classes is the event. None if it has not two."""
    event = fitted_event(measured)
    if event is not None:
        return f"the event is {event!r}"
    if np.isnan(measured.information_value).all():
        return None
    is_boolean = Batch(scan.schema.empty_table()).array(target).type == pa.bool_()
    return f"the event is {True if is_boolean else 1}"  # as such classes need none to be named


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
