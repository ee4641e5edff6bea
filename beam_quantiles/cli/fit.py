"""The commands `boundaries` and `quantiles`."""

import argparse
from collections.abc import Callable
from typing import Any

import apache_beam as beam

from beam_quantiles.cli import printing, steps
from beam_quantiles.cli.inputs import Inputs, flatten
from beam_quantiles.cli.job import Job, write_file
from beam_quantiles.core.boundaries import Boundaries
from beam_quantiles.core.features import FeatureSummaries
from beam_quantiles.core.results import FeatureQuantiles, Results
from beam_quantiles.transforms.summarize import BucketBoundaries, QuantilesAt, Summarize


def boundaries(args: argparse.Namespace, beam_args: list[str]) -> None:
    result = _fit(args, beam_args, lambda **options: BucketBoundaries(args.num_buckets, **options), Boundaries())
    printing.deliver(args.output, result.to_json, lambda brief: printing.boundaries(result, brief))


def quantiles(args: argparse.Namespace, beam_args: list[str]) -> None:
    result = _fit(args, beam_args, lambda **options: QuantilesAt(args.at, **options), FeatureQuantiles(args.at))
    printing.deliver(args.output, result.to_json, lambda brief: printing.quantiles(result, brief))


def _fit(args: argparse.Namespace, beam_args: list[str], make: Callable[..., Any], nothing: Results) -> Any:
    make(epsilon=args.epsilon, fanout=args.fanout)  # bad arguments show before any file is read
    job = Job(args, beam_args)
    inputs = Inputs(args, job, takes_summaries=True)
    # Saved summaries say how new rows beside them are to be read.
    saved = [steps.load_summaries(file.path) for file in inputs.saved]
    inputs.names += [name for each in saved for name in [*each._named(), *sorted(each._source_columns())]]
    inputs.names = list(dict.fromkeys(inputs.names))
    model = saved[0] if saved else FeatureSummaries()
    columns, by = inputs.named(args.columns), inputs.named(args.by or model.by) or []
    weight = inputs.name(args.weight) if args.weight is not None else model.weight
    options = {"columns": columns, "weight": weight, "by": by, "absent": args.absent or model.absent}
    numbers = [weight] if weight else []
    plan = inputs.features(columns, numbers, by) if inputs.plan else None
    transform = make(**options, epsilon=args.epsilon, fanout=args.fanout)

    with job.pipeline() as pipeline:
        table = inputs.read(pipeline, plan) if plan else None
        if saved:
            paths = pipeline | "Saved" >> beam.Create([file.path for file in inputs.saved])
            loaded = paths | "LoadSaved" >> beam.FlatMap(steps.saved_parts)
            table = flatten("AllInput", table, loaded) if table else loaded
        if args.save_summaries:
            table = table | Summarize(**transform._options, fanout=args.fanout)
            summaries = job.collect(table)
        results = job.collect(table | transform)

    if args.save_summaries:
        merged = FeatureSummaries(**transform._options)
        for part in summaries:
            merged.merge(part)
        write_file(args.save_summaries, merged.to_bytes())
    result = nothing._joined(results)
    inputs.report(result, plan if result else None, [*by, *numbers])
    return result
