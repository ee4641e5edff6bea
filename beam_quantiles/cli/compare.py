"""The command `compare`."""

import argparse
import functools
from collections.abc import Sequence

import numpy as np

from beam_quantiles.api.drift import Drift
from beam_quantiles.cli import mixed, printing, report
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import Drifted
from beam_quantiles.columns import labels
from beam_quantiles.errors import listing, warn
from beam_quantiles.fit import pairing
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.io.compare import Compare
from beam_quantiles.results import union
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms.sharding import Sharded


def compare(args: argparse.Namespace, beam_args: list[str]) -> None:
    epsilon = epsilon_for(args.num_buckets, args.epsilon)
    job = Job(args, beam_args)
    job.steps_read_different_rows = True
    reference_args = argparse.Namespace(**vars(args) | {"inputs": args.reference})
    current = mixed.MixedInput(args, job)
    reference = mixed.MixedInput(reference_args, job)
    arguments = mixed.arguments(args, [current, reference])
    options = Options.checked(**arguments, epsilon=epsilon)

    with job.pipeline() as pipeline:
        current_table = current.read(pipeline, options, "Current")
        reference_table = reference.read(pipeline, options, "Reference")
        transform = Compare(
            reference_table, args.num_buckets, epsilon=epsilon, fanout=args.fanout, **arguments
        )
        compared = current_table | transform._in_bulk(
            reference.known_columns, current.known_columns
        )
        drift_shards = job.collect(compared.drift)
        reference_shards = job.collect(compared.reference) if args.report else []
        current_shards = job.collect(compared.current) if args.report else []

    result = Drift()._with_table(union.union(drift_shards), options.by)
    ranked = _worst_first(DriftTable.of(result._table), len(options.by))
    mixed.check_columns_were_found(options.columns, ranked, [current, reference])
    current.inputs.report(ranked)
    if len(ranked) and ranked.only_in.all():
        warn(
            "the two sides have no key and feature in common, so nothing was compared; "
            "do their keys differ in type?"
        )
    if args.report:
        now = _comparable(current_shards, options)
        before = labels.spelled_like(_comparable(reference_shards, options), now)
        about = f"{listing(args.inputs, 3)} against {listing(args.reference, 3)}"
        page = report.of_drift(ranked, options.by, before, now, args.num_buckets, about)
        report.write(args.report, page)
    for_terminal = functools.partial(printing.drift, ranked, options.by)
    printing.deliver(args.output, result.to_json, result.to_arrow, for_terminal)
    _check_limits(ranked, args.fail_above)


def _comparable(shards: Sequence[Sharded], options: Options) -> SummaryTable:
    merged = merge_tables([summaries for _, summaries in shards])
    return pairing.comparable(merged, options.absent)


def _worst_first(drift: DriftTable, num_key_columns: int) -> DriftTable:
    """Orders the rows by `psi`, and then by `ks`. What only one side has comes last."""
    drift = drift.sorted_by_key(num_key_columns)
    return drift.take(np.lexsort((-drift.ks, -drift.psi)))


def _check_limits(drift: DriftTable, limits: Sequence[tuple[str, float]]) -> None:
    lower_bounds = {"ks": drift.ks_low, "psi": drift.psi_low}
    for figure, limit in limits:
        above = np.flatnonzero(lower_bounds[figure] > limit)
        if len(above):
            names = drift.row_names.take(above).unique().to_pylist()
            raise Drifted(
                f"{figure} is surely above {limit:g} in {len(above):,} of {len(drift):,}: "
                f"{listing(names, 5)}"
            )
