"""The command `splits`."""

import argparse
import dataclasses
import functools
from collections import Counter
from typing import Any, NamedTuple

import apache_beam as beam

from beam_quantiles.api.boundaries import Boundaries, load
from beam_quantiles.cli import excluding, on_workers, printing, reporting
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job, merged_summaries
from beam_quantiles.cli.main import say
from beam_quantiles.columns.values import is_list
from beam_quantiles.errors import UsageError, listing
from beam_quantiles.io.scan import Scan
from beam_quantiles.report import pages
from beam_quantiles.steps import diagnostics, targets, upstream
from beam_quantiles.steps.coders import Table
from beam_quantiles.transforms.splits import BestSplits, SplitStats, TargetStats
from beam_quantiles.transforms.summarize import BucketBoundaries
from beam_quantiles.trees import splits as split_results
from beam_quantiles.trees.gain import Regularisers

_SPLITS_IN_A_LIST = 4_096  # which is fetched far more cheaply than each by itself


class _Roles(NamedTuple):
    """The columns that are not features."""

    target: str | None
    gradient: list[str]
    hessian: list[str]
    node: str | None
    weight: str | None

    @property
    def numbers(self) -> list[str]:
        return [*self.gradient, *self.hessian, *filter(None, [self.node, self.weight])]

    def has(self, column: str) -> bool:
        return column == self.target or column in self.numbers


def splits(args: argparse.Namespace, job: Job) -> None:
    _check_flags(args)
    rule_names = [field.name for field in dataclasses.fields(Regularisers)]
    rules = {name: getattr(args, name) for name in rule_names}
    BestSplits(**rules)  # checks them
    BucketBoundaries(args.num_buckets, epsilon=args.epsilon, fanout=args.fanout)  # checks them

    inputs = Inputs(args, job)
    roles = _Roles(
        target=inputs.optional_name(args.target),
        gradient=inputs.named(args.gradient) or [],
        hessian=inputs.named(args.hessian) or [],
        node=inputs.optional_name(args.node),
        weight=inputs.weight(),
    )
    monotonic = inputs.for_each_column(args.monotonic)
    best_splits = BestSplits(**rules, monotonic=monotonic)
    saved_cuts = load(args.boundaries) if args.boundaries else None
    columns, categorical = _features(args, inputs, roles, saved_cuts)
    scan = inputs.scan(columns, numbers=roles.numbers, target=roles.target, categorical=categorical)
    features = columns if columns is not None else _all_but_lists(scan, roles)
    needs_summaries = saved_cuts is None or bool(args.report)
    if needs_summaries:
        find_boundaries = BucketBoundaries(
            args.num_buckets,
            columns=columns,
            weight=roles.weight,
            epsilon=args.epsilon,
            absent=args.absent or "missing",
            fanout=args.fanout,
            categorical=categorical,
            special=inputs.special(),
        )

    with job.pipeline() as pipeline:
        # The input is read once for each pass, so that it is never held whole.
        first_pass = last_pass = inputs.read(pipeline, scan, weight=roles.weight)
        if roles.target:
            last_pass = upstream.again(first_pass, "ReadAgain")
            first_pass, last_pass = _with_target(first_pass, last_pass, roles.target)
            loss = first_pass | "Loss" >> targets.choose_loss(roles.target, roles.weight, args.loss)

        cuts: Any = saved_cuts
        if needs_summaries:
            # Naming them instead would make an error of one that turns to text further down.
            select = beam.Map(on_workers.select, [*features, *filter(None, [roles.weight])])
            only_features = first_pass | select.with_output_types(Table)
            fitted = only_features | find_boundaries.in_bulk(summaries=bool(args.report))
            summary_shards = job.collect(fitted.summaries) if args.report else []
            cuts = fitted.results if saved_cuts is None else saved_cuts

        arguments = {
            "node": roles.node,
            "weight": roles.weight,
            "columns": None if saved_cuts is None else columns,
            "absent": args.absent,
            "fanout": args.fanout,
        }
        if roles.target:
            stats = last_pass | TargetStats(cuts, loss, roles.target, **arguments)
        else:
            stats = last_pass | SplitStats(
                cuts, gradient=roles.gradient, hessian=roles.hessian, **arguments
            )
        in_lists = beam.BatchElements(_SPLITS_IN_A_LIST, _SPLITS_IN_A_LIST)
        unranked = job.collect(stats | best_splits | in_lists)
        losses = job.collect(stats | beam.Map(on_workers.loss_of)) if roles.target else []
        node_stats = job.collect(stats) if args.report else []

    ranked = split_results.by_adjusted_gain([split for some in unranked for split in some])
    inputs.report()
    chosen_loss = losses[0] if losses else None
    header = {}
    if chosen_loss:
        header = {"target": roles.target} | chosen_loss.to_dict()
        _say_loss(header, was_inferred=not args.loss)
    if args.report:
        summaries = merged_summaries(
            [shard._table for shard in summary_shards], find_boundaries._options
        )
        page = pages.of_splits(
            ranked,
            summaries,
            node_stats,
            chosen_loss,
            Regularisers(**rules),
            monotonic,
            reporting.about(args),
        )
        reporting.write(args.report, page)
    printing.deliver(
        args.output,
        functools.partial(split_results.to_json, ranked, **header),
        functools.partial(split_results.to_arrow, ranked),
        functools.partial(printing.splits, ranked),
    )


def _check_flags(args: argparse.Namespace) -> None:
    only_target = args.target and not args.gradient and not args.hessian
    only_gradients = args.gradient and args.hessian and not args.target
    if not only_target and not only_gradients:
        raise UsageError("give either --target, or --gradient and --hessian")
    if args.loss and not args.target:
        raise UsageError("--loss goes with --target")


def _features(
    args: argparse.Namespace,
    inputs: Inputs,
    roles: _Roles,
    saved_cuts: Boundaries | None,
) -> tuple[list[str] | None, list[str]]:
    """Their columns, or None for all; and those that are categorical."""
    columns = inputs.named(args.columns)
    categorical = inputs.categorical()
    if saved_cuts is None:
        return columns and list(dict.fromkeys([*columns, *categorical])), categorical

    if categorical or inputs.special():
        raise UsageError(
            "--categorical and --special do not go with --boundaries, which says that itself"
        )
    searches = saved_cuts._bucketizer().searches
    if columns is None:
        candidates = (
            excluding.columns_but(saved_cuts, inputs.excluded) if args.exclude else searches
        )
        columns = [inputs.name(name) for name in candidates if not roles.has(name)]
    categorical = [name for name in searches if searches[name].is_categorical and name in columns]
    return list(dict.fromkeys(columns)), categorical


def _all_but_lists(scan: Scan, roles: _Roles) -> list[str]:
    candidates = [field for field in scan.schema if not roles.has(field.name)]
    lists = [field.name for field in candidates if is_list(field.type)]
    if lists:
        say(f"Columns left out as lists: {listing(lists)}")
    return [field.name for field in candidates if not is_list(field.type)]


def _with_target(
    first_pass: beam.PCollection,
    last_pass: beam.PCollection,
    target: str,
) -> tuple[beam.PCollection, beam.PCollection]:
    """Only the first pass counts the rows that have none."""
    counted = diagnostics.mapped(
        first_pass, "WithTarget", targets.with_target, target, output=Table
    )
    uncounted = beam.Map(targets.with_target, Counter(), target).with_output_types(Table)
    return counted, last_pass | "AgainWithTarget" >> uncounted


def _say_loss(header: dict[str, Any], was_inferred: bool) -> None:
    message = f"Target {header['target']!r}: {header['loss']} loss"
    if "classes" in header:
        message += f" over the classes {listing(header['classes'])}"
    if was_inferred:
        message += " (inferred; --loss overrides it)"
    say(message)
