"""The commands `boundaries` and `quantiles`."""

import argparse
from collections import Counter
from collections.abc import Callable
from typing import Any

import apache_beam as beam

from beam_quantiles.cli import printing, report, steps
from beam_quantiles.cli.inputs import Inputs, flatten
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import say
from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.binning.results import FeatureQuantiles
from beam_quantiles.core.errors import DataError, UsageError
from beam_quantiles.core.summary.features import FeatureSummaries, warn_of_size
from beam_quantiles.transforms.summarize import BucketBoundaries, QuantilesAt, Summarize
from beam_quantiles.transforms.supervised import SupervisedBoundaries


def boundaries(args: argparse.Namespace, beam_args: list[str]) -> None:
    if args.target:
        result = _supervised(args, beam_args)
    elif args.min_share is not None or args.monotonic:
        raise UsageError("--min-share and --monotonic go with --target")
    else:
        result = _fit(args, beam_args, lambda **options: BucketBoundaries(args.num_buckets, **options), Boundaries())
    printing.deliver(args.output, result.to_json, lambda brief: printing.boundaries(result, brief))


def quantiles(args: argparse.Namespace, beam_args: list[str]) -> None:
    result = _fit(args, beam_args, lambda **options: QuantilesAt(args.at, **options), FeatureQuantiles(args.at))
    printing.deliver(args.output, result.to_json, lambda brief: printing.quantiles(result, brief))


def _fit(args: argparse.Namespace, beam_args: list[str], make: Callable[..., Any], nothing: Any) -> Any:
    make(epsilon=args.epsilon, fanout=args.fanout)  # bad arguments show before any file is read
    if 0 < (args.epsilon or 0) < 1e-7:
        warn_of_size(args.epsilon)
    job = Job(args, beam_args)
    inputs = Inputs(args, job, takes_summaries=True)
    if args.exact and inputs.saved:
        raise UsageError("--exact needs the rows themselves, and not saved summaries")
    # Saved summaries say how new rows beside them are to be read.
    saved = [steps.load_summaries(file) for file in inputs.saved]
    inputs.names += [name for each in saved for name in [*each._named(), *sorted(each._source_columns())]]
    inputs.names = list(dict.fromkeys(inputs.names))
    model = saved[0] if saved else FeatureSummaries()
    columns, by = inputs.named(args.columns), inputs.named(args.by or model.by) or []
    weight = inputs.name(args.weight) if args.weight is not None else model.weight
    options = {"columns": columns, "weight": weight, "by": by, "absent": args.absent or model.absent}
    numbers = [weight] if weight else []
    plan = inputs.features(columns, numbers, by) if inputs.plan else None
    transform = make(**options, epsilon=args.epsilon, exact=args.exact, fanout=args.fanout)
    wants_report = getattr(args, "report", None)

    with job.pipeline() as pipeline:
        table = inputs.read(pipeline, plan) if plan else None
        if saved:
            paths = pipeline | "Saved" >> beam.Create(inputs.saved)
            loaded = paths | "LoadSaved" >> beam.FlatMap(steps.saved_parts)
            table = flatten("AllInput", table, loaded) if table else loaded
        if args.save_summaries or wants_report:
            summarised = table | Summarize(**transform._options, fanout=args.fanout)
            summaries, table = job.collect(summarised), table if args.exact else summarised
        results = job.collect(table | transform)

    if args.save_summaries:
        merged = FeatureSummaries(**transform._options)
        for part in summaries:
            merged.merge(part)
        if inputs.replaced and _most_values(FeatureSummaries.load(inputs.replaced)) > _most_values(merged):
            raise DataError(
                f"{inputs.replaced} holds more values than the rows beside it, so it is not replaced; "
                "name it as an INPUT to add to it, or delete it"
            )
        merged.save(args.save_summaries)
    result = nothing._joined(results)
    inputs.report(result, plan if result else None, [*by, *numbers])
    if wants_report:
        report.write(args.report, report.of_boundaries(result, summaries, [], report.about(args)))
    return result


def _most_values(summaries: FeatureSummaries) -> int:
    counts: Counter[str] = Counter()
    for feature in summaries.quantiles([]).features:
        counts[feature.name] += feature.count + feature.missing
    return max(counts.values(), default=0)


def _supervised(args: argparse.Namespace, beam_args: list[str]) -> Boundaries:
    if args.by or args.exact or args.save_summaries or args.epsilon is not None:
        raise UsageError("--target does not go with --by, --exact, --epsilon or --save-summaries")
    job = Job(args, beam_args)
    inputs = Inputs(args, job)
    target, weight = inputs.name(args.target), args.weight and inputs.name(args.weight)
    options: dict[str, Any] = {
        "columns": inputs.named(args.columns),
        "weight": weight,
        "absent": args.absent or "missing",
    }
    plan = inputs.features(options["columns"], [weight] if weight else [], target=target)
    share = 0.05 if args.min_share is None else args.min_share
    transform = SupervisedBoundaries(
        args.num_buckets, target=target, min_share=share, monotonic=args.monotonic, fanout=args.fanout, **options
    )

    with job.pipeline() as pipeline:
        made = transform._expand(inputs.read(pipeline, plan))
        results, losses = job.collect(made["boundaries"]), job.collect(made["loss"])
        if args.report:
            summaries, stats = job.collect(made["features"] | Summarize(**options)), job.collect(made["stats"])

    result = Boundaries()._joined(results)
    inputs.report()
    classes = losses[0].to_dict().get("classes")
    say(f"Target {target!r}: " + (f"two classes; the event is {classes[1]!r}" if classes else "numbers"))
    if args.report:
        report.write(args.report, report.of_boundaries(result, summaries, stats, report.about(args)))
    return result
