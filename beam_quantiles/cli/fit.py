"""The commands `boundaries` and `quantiles`."""

import argparse
import functools
from collections.abc import Callable
from typing import Any

import apache_beam as beam
import numpy as np

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import FeatureQuantiles
from beam_quantiles.cli import mixed, printing, report, steps
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import say
from beam_quantiles.columns import special
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.results import union
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.collector import warn_of_size
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.transforms.fitting import Fit
from beam_quantiles.transforms.summarize import BucketBoundaries, QuantilesAt
from beam_quantiles.transforms.supervised import SupervisedBoundaries


def boundaries(args: argparse.Namespace, beam_args: list[str]) -> None:
    if args.target:
        result = _supervised(args, beam_args)
    elif args.min_share is not None or args.monotonic or args.objective or args.event is not None:
        raise UsageError("--min-share, --monotonic, --objective and --event go with --target")
    else:
        result = _fit(
            args,
            beam_args,
            functools.partial(BucketBoundaries, args.num_buckets, between=args.between),
            Boundaries(),
        )
    printing.deliver(
        args.output,
        result.to_json,
        result.to_arrow,
        lambda brief: printing.boundaries(result, brief),
    )


def quantiles(args: argparse.Namespace, beam_args: list[str]) -> None:
    make = functools.partial(QuantilesAt, args.at, tails=args.tails, bounds=args.bounds)
    result = _fit(args, beam_args, make, FeatureQuantiles(args.at))
    printing.deliver(
        args.output,
        result.to_json,
        result.to_arrow,
        lambda brief: printing.quantiles(result, brief),
    )


def _fit(
    args: argparse.Namespace, beam_args: list[str], make: Callable[..., Any], nothing: Any
) -> Any:
    # Bad arguments show before any file is read.
    make(epsilon=args.epsilon, exact=args.exact, fanout=args.fanout)
    if 0 < (args.epsilon or 0) < 1e-7:
        warn_of_size(args.epsilon)
    job = Job(args, beam_args)
    given = mixed.Mixed(args, job)
    inputs = given.inputs
    if args.exact and (inputs.saved or inputs.summed):
        raise UsageError("--exact needs the rows themselves, and not saved summaries")
    options = mixed.arguments(args, [given]) | {
        "epsilon": args.epsilon,
        "exact": args.exact,
        "fanout": args.fanout,
    }
    kinds = {name: options.pop(name) for name in ("categorical", "special")}
    fit: Fit = make(**options, **kinds if args.command == "boundaries" else {})._fit
    # Quantiles have no such arguments, but saved summaries may have been made with them.
    fit.options = fit.options.replace(
        categorical=tuple(kinds["categorical"]), special=special.checked(kinds["special"])
    )
    wants_report = getattr(args, "report", None)

    with job.pipeline() as pipeline:
        table = given.read(pipeline, fit.options)
        summarised, shards = None, []
        if args.save_summaries or wants_report:
            summarised = (
                table | "Keep" >> beam.ptransform_fn(Fit(fit.options, fit.fanout).summaries)()
            )
            shards = job.collect(summarised)
        answers = job.collect(fit.results(table, None if args.exact else summarised))

    merged = FeatureSummaries._of(fit.options, merge_tables([part for _, part in shards]))
    if args.save_summaries:
        if inputs.replaced and _most_values(FeatureSummaries.load(inputs.replaced)) > _most_values(
            merged
        ):
            raise DataError(
                f"{inputs.replaced} holds more values than the rows beside it, so it is not "
                "replaced; "
                "name it as an INPUT to add to it, or delete it"
            )
        merged.save(args.save_summaries)
    result = nothing._with_table(union.union(answers), fit.options.by)
    mixed.check_found(fit.options.columns, result._table, [given])
    inputs.report(result._table)
    if wants_report:
        report.write(args.report, report.of_boundaries(result, merged, [], report.about(args)))
    return result


def _most_values(summaries: FeatureSummaries) -> int:
    table = summaries._table
    return int(
        np.bincount(
            table.feature_codes, (table.count + table.missing) * ~absences.is_row_totals(table)
        ).max(initial=0)
    )


def _supervised(args: argparse.Namespace, beam_args: list[str]) -> Boundaries:
    if args.by or args.no_by or args.exact or args.save_summaries or args.epsilon is not None:
        raise UsageError("--target does not go with --by, --exact, --epsilon or --save-summaries")
    job = Job(args, beam_args)
    inputs = Inputs(args, job)
    target, weight = inputs.name(args.target), args.weight and inputs.name(args.weight)
    options: dict[str, Any] = {
        "columns": inputs.named(args.columns),
        "weight": weight,
        "absent": args.absent or "missing",
    }
    options |= inputs.kinds()
    plan = inputs.features(
        options["columns"], [weight] if weight else [], (), target, options.get("categorical", ())
    )
    trends = args.monotonic
    trends = (
        {inputs.name(name): trend for name, trend in trends.items()}
        if isinstance(trends, dict)
        else trends
    )
    options |= {
        "min_share": 0.05 if args.min_share is None else args.min_share,
        "monotonic": trends,
        "event": args.event,
        "between": args.between,
    }
    transform = SupervisedBoundaries(
        args.num_buckets,
        target=target,
        objective=args.objective or "gain",
        fanout=args.fanout,
        **options,
    )
    with job.pipeline() as pipeline:
        summaries, stats = transform._fit.steps(inputs.read(pipeline, plan))
        blocks = job.collect(
            stats | "Merge" >> beam.Map(steps.supervised, transform._fit.constraints)
        )
        shards, collected = (
            job.collect(pcoll) if args.report else [] for pcoll in (summaries, stats)
        )
    result = Boundaries()._with_table(union.union([part for _, part in blocks]), ())
    inputs.report()
    for loss, _ in blocks[:1]:
        classes = loss.to_dict().get("classes")
        event = classes and classes[args.event is None or loss.is_event(args.event)]
        say(
            f"Target {target!r}: "
            + (f"two classes; the event is {event!r}" if classes else "numbers")
        )
    if args.report:
        merged = report.summaries(shards, transform._fit.fine.options)
        report.write(
            args.report, report.of_boundaries(result, merged, collected, report.about(args))
        )
    return result
