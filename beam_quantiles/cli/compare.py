"""The command `compare`."""

import argparse
from typing import Any

import apache_beam as beam
import numpy as np

from beam_quantiles.api.drift import Drift
from beam_quantiles.cli import mixed, printing, report
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import Drifted
from beam_quantiles.errors import listing, warn
from beam_quantiles.fit import pairing
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.results import union
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.transforms import comparing
from beam_quantiles.transforms.fitting import Fit


def compare(args: argparse.Namespace, beam_args: list[str]) -> None:
    epsilon, job = epsilon_for(args.num_buckets, args.epsilon), Job(args, beam_args)
    sides = [
        mixed.Mixed(args, job),
        mixed.Mixed(argparse.Namespace(**vars(args) | {"inputs": args.reference}), job),
    ]
    fit, job.reads_apart = (
        Fit(Options.checked(**mixed.arguments(args, sides), epsilon=epsilon), args.fanout),
        True,
    )
    with job.pipeline() as pipeline:
        table, current = _summaries(pipeline, sides[0], fit, "Current")
        _, reference = _summaries(pipeline, sides[1], fit, "Reference")
        answers = job.collect(
            comparing.results(reference, current, fit, fit.sharding(table), args.num_buckets)
        )
        shards = [job.collect(side) for side in (reference, current)] if args.report else []

    result = Drift()._with_table(union.union(answers), fit.options.by)
    ranked = _worst_first(DriftTable.of(result._table), len(result.by))
    mixed.check_found(fit.options.columns, ranked, sides)
    sides[0].inputs.report(ranked)
    if len(ranked) and ranked.only_in.all():
        warn(
            "the two sides have no key and feature in common, so nothing was compared; "
            "do their keys differ in type?"
        )
    if args.report:
        before, now = (
            pairing.comparable(merge_tables([s for _, s in side]), fit.options.absent)
            for side in shards
        )
        about = f"{listing(args.inputs, 3)} against {listing(args.reference, 3)}"
        report.write(
            args.report, report.of_drift(ranked, result.by, before, now, args.num_buckets, about)
        )
    printing.deliver(
        args.output,
        result.to_json,
        result.to_arrow,
        lambda brief: printing.drift(ranked, result.by, brief),
    )
    lower_bounds = {"ks": ranked.ks_low, "psi": ranked.psi_low}
    for name, limit in args.fail_above:
        if len(above := np.flatnonzero(lower_bounds[name] > limit)):
            names = ranked.row_names.take(above).unique().to_pylist()
            raise Drifted(
                f"{name} is surely above {limit:g} in {len(above):,} of {len(ranked):,}: "
                f"{listing(names, 5)}"
            )


def _summaries(
    pipeline: beam.Pipeline, side: mixed.Mixed, both: Fit, label: str
) -> tuple[Any, Any]:
    """One side as it is read, and its sharded summaries."""
    fit = Fit(side.own(both.options), both.fanout)
    fit.optional, table = (
        set(fit.options.named) - set(fit.options.others),
        side.read(pipeline, fit.options, label),
    )
    return table, table | label >> comparing.summarised(fit)


def _worst_first(drift: DriftTable, width: int) -> DriftTable:
    """By `psi`, and then by `ks`. What only one side has comes last."""
    drift = drift.sorted_by_key(width)
    return drift.take(np.lexsort((-drift.ks, -drift.psi)))
