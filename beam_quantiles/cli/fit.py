"""The commands `boundaries` and `quantiles`."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import Results
from beam_quantiles.cli import mixed, printing, reporting
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job, merged_summaries
from beam_quantiles.cli.main import say
from beam_quantiles.cli.windowing import Windowing
from beam_quantiles.columns.special import Special
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.report import pages
from beam_quantiles.results import union
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.collector import warn_of_size
from beam_quantiles.transforms.summarize import BucketBoundaries, QuantilesAt
from beam_quantiles.transforms.supervised import SupervisedBoundaries


def boundaries(args: argparse.Namespace, job: Job) -> None:
    if args.target:
        result = _supervised(args, job)
    elif args.min_share is not None or args.monotonic or args.objective or args.event is not None:
        raise UsageError("--min-share, --monotonic, --objective and --event go with --target")
    else:
        result = _unsupervised(args, job)
    for_terminal = functools.partial(printing.boundaries, result)
    printing.deliver(args.output, result.to_json, result.to_arrow, for_terminal)


def _unsupervised(args: argparse.Namespace, job: Job) -> Results[Any]:

    def transform_for(inputs: Inputs | None, **arguments: Any) -> BucketBoundaries:
        num_buckets = inputs.for_each_column(args.num_buckets) if inputs else args.num_buckets
        extend = args.extend if inputs else None  # the first call only checks the other flags
        return BucketBoundaries(num_buckets, between=args.between, extend=extend, **arguments)

    return _fit(args, job, transform_for)


def quantiles(args: argparse.Namespace, job: Job) -> None:
    def transform_for(
        _: Inputs | None, categorical: Any = (), special: Special = None, **arguments: Any
    ) -> QuantilesAt:
        transform = QuantilesAt(args.at, tails=args.tails, bounds=args.bounds, **arguments)
        return transform._like_saved(categorical, special)

    result = _fit(args, job, transform_for)
    for_terminal = functools.partial(printing.quantiles, result, args.at)
    printing.deliver(args.output, result.to_json, result.to_arrow, for_terminal)


def _fit(
    args: argparse.Namespace,
    job: Job,
    transform_for: Callable[..., BucketBoundaries | QuantilesAt],
) -> Results[Any]:
    precision = {"epsilon": args.epsilon, "exact": args.exact, "fanout": args.fanout}
    transform_for(None, **precision)  # so that bad arguments show before any file is read
    if 0 < (args.epsilon or 0) < 1e-7:
        warn_of_size(args.epsilon)

    source = mixed.MixedInput(args, job)
    inputs = source.inputs
    if args.exact and (source.saved or inputs.summary_tables):
        raise UsageError("--exact needs the rows themselves, and not saved summaries")
    arguments = mixed.arguments(args, [source]) | precision
    transform = transform_for(inputs, **arguments)
    options = transform._options
    report_path = getattr(args, "report", None)
    needs_summaries = bool(args.save_summaries or report_path)

    windowing = Windowing(args, job, inputs, options)
    if windowing.added:
        transform = transform_for(inputs, **arguments | {"by": options.by + windowing.added})

    with job.pipeline() as pipeline:
        rows = windowing.applied_to(source.read(pipeline, options, time=windowing.column))
        fitted = rows | transform.in_bulk(summaries=needs_summaries)
        summary_shards = job.collect(fitted.summaries) if needs_summaries else []
        result_shards = job.collect(fitted.results)

    summary_tables = [windowing.without_times(shard._table) for shard in summary_shards]
    summaries = merged_summaries(summary_tables, options.replace(by=windowing.by))
    if args.save_summaries:
        _check_nothing_is_lost(inputs.paths.replaced, summaries)
        to_save = _of_named_columns(summaries) if args.exclude else summaries
        to_save.save(args.save_summaries)
    table = union.union([windowing.without_times(shard._table) for shard in result_shards])
    result = transform._model._with_table(table, windowing.by)
    mixed.check_columns_were_found(options.columns, table, [source])
    inputs.report(table)
    if report_path:
        reporting.write(
            report_path, pages.of_boundaries(result, summaries, [], reporting.about(args))
        )
    return result


def _of_named_columns(summaries: FeatureSummaries) -> FeatureSummaries:
    """Summaries of all columns would count their rows as missing in one that later rows bring."""
    table = summaries._table
    options = summaries._options.replace(columns=absences.source_columns(table))
    return FeatureSummaries._of(options, table)


def _check_nothing_is_lost(replaced_path: str | None, summaries: FeatureSummaries) -> None:
    if not replaced_path:
        return
    if _most_values(FeatureSummaries.load(replaced_path)) > _most_values(summaries):
        raise DataError(
            f"{replaced_path} holds more values than the rows beside it, so it is not replaced; "
            "name it as an INPUT to add to it, or delete it"
        )


def _most_values(summaries: FeatureSummaries) -> int:
    """That any feature has, over all keys."""
    table = absences.only_features(summaries._table)
    return int(np.bincount(table.feature_codes, table.count + table.missing).max(initial=0))


def _supervised(args: argparse.Namespace, job: Job) -> Results[Any]:
    if args.by or args.no_by or args.exact or args.save_summaries or args.epsilon is not None:
        raise UsageError("--target does not go with --by, --exact, --epsilon or --save-summaries")
    if args.extend:
        raise UsageError("--target does not go with --extend, as it puts categories in groups")
    if isinstance(args.num_buckets, dict):
        raise UsageError("with --target, --num-buckets is one number for all columns")
    inputs = Inputs(args, job)
    target = inputs.name(args.target)
    weight = inputs.weight()
    columns = inputs.named(args.columns)
    categorical = inputs.categorical()
    special = inputs.special()
    scan = inputs.scan(columns, numbers=[weight], target=target, categorical=categorical)

    transform = SupervisedBoundaries(
        args.num_buckets,
        target=target,
        columns=columns,
        weight=weight,
        min_share=0.05 if args.min_share is None else args.min_share,
        monotonic=inputs.for_each_column(args.monotonic),
        absent=args.absent or "missing",
        fanout=args.fanout,
        categorical=categorical,
        special=special,
        objective=args.objective or "gain",
        event=args.event,
        between=args.between,
    )
    with job.pipeline() as pipeline:
        rows = inputs.read(pipeline, scan, weight=weight)
        fitted = job.good_rows(rows, transform) | transform._in_bulk()
        blocks = job.collect(fitted.blocks)
        summary_shards = job.collect(fitted.summaries) if args.report else []
        fine_stats = job.collect(fitted.fine_stats) if args.report else []

    result = Boundaries()._with_table(union.union([table for _, table in blocks]), by=())
    inputs.report()
    event = pages.event_in(blocks[0][0], args.event) if blocks else None
    if blocks:
        say(f"Target {target!r}: " + (f"two classes; {event}" if event else "numbers"))
    if args.report:
        summaries = merged_summaries(
            [part for _, part in summary_shards], transform._fine_fit.options
        )
        page = pages.of_boundaries(result, summaries, fine_stats, reporting.about(args), event)
        reporting.write(args.report, page)
    return result
