"""The command `compare`."""

import argparse
import dataclasses
import functools
import json
from collections.abc import Sequence

import numpy as np

from beam_quantiles.api.drift import Drift
from beam_quantiles.cli import mixed, pipes, printing, reporting
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import Drifted
from beam_quantiles.cli.windowing import Windowing
from beam_quantiles.columns import keys
from beam_quantiles.drift import alarms, pairing
from beam_quantiles.drift.alarms import Rules
from beam_quantiles.errors import DataError, listing, warn
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.io.compare import Compare
from beam_quantiles.report import pages
from beam_quantiles.results import union
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables import labels


def compare(args: argparse.Namespace, job: Job) -> None:
    epsilon = epsilon_for(args.num_buckets, args.epsilon)
    alarm_above = _thresholds(args.fail_above)
    rules = Rules.checked(args.num_buckets, alarm_above, args.false_alarms)
    job.steps_read_different_rows = True
    reference_args = argparse.Namespace(**vars(args) | {"inputs": args.reference})
    current = mixed.MixedInput(args, job)
    reference = mixed.MixedInput(reference_args, job)
    arguments = mixed.arguments(args, [current, reference])
    options = Options.checked(**arguments, epsilon=epsilon)
    if not options.by and not args.no_by:
        _warn_of_merged_keys(
            [*reference.first_summaries.options.by, *current.first_summaries.options.by]
        )
    arguments |= {"alarm_above": alarm_above, "false_alarms": args.false_alarms}
    windowing = Windowing(args, job, current.inputs, options)

    with job.pipeline() as pipeline:
        current_table = current.read(pipeline, options, "Current", windowing.column)
        current_table = windowing.applied_to(current_table)
        reference_table = reference.read(pipeline, options, "Reference")
        transform = Compare(
            reference_table, args.num_buckets, epsilon=args.epsilon, fanout=args.fanout, **arguments
        )
        compared = current_table | transform._in_bulk(
            reference.known_columns, current.known_columns, windowing.added
        )
        drift_shards = job.collect(compared.drift)
        reference_shards = job.collect(compared.reference) if args.report else []
        current_shards = job.collect(compared.current) if args.report else []

    drift = DriftTable.of(union.union(list(map(windowing.without_times, drift_shards))))
    if windowing.column:
        if not drift_shards:
            raise DataError("there are no rows, and so there is no window")
        drift = alarms.as_one_comparison(drift, rules)
    drift = _with_changes_of_type(drift, list(current.inputs.left_out))
    result = Drift()._with_table(drift, windowing.by)
    ranked = _worst_first(DriftTable.of(result._table), len(windowing.by))
    mixed.check_columns_were_found(options.columns, ranked, [current, reference])
    current.inputs.report(ranked)
    windowing.warn_of_gaps(drift)
    if len(ranked) and ranked.only_in.all():
        warn(
            "the two sides have no key and feature in common, so nothing was compared; "
            "do their keys differ in type?"
        )
    if args.report:
        parts_now = [windowing.without_times(part) for _, part in current_shards]
        now = _comparable(parts_now, options)
        before = _comparable([part for _, part in reference_shards], options)
        before = labels.spelled_like(before, windowing.without_windows(now))
        sides = (map(pipes.with_their_names, paths) for paths in (args.inputs, args.reference))
        about = " against ".join(listing(names, 3) for names in sides)
        page = pages.of_drift(
            ranked, windowing.by, windowing.without_windows, before, now, rules, about
        )
        reporting.write(args.report, page)
    for_terminal = functools.partial(printing.drift, ranked, windowing.by)
    printing.deliver(args.output, result.to_json, result.to_arrow, for_terminal)
    if args.fail_above:
        _fail_on_alarms(ranked)


def _warn_of_merged_keys(names: list[str]) -> None:
    """A change in one key may vanish among the others."""
    if names:
        warn(
            f"a table of summaries is merged over its keys {listing(dict.fromkeys(names))}; "
            "--by compares each on its own, and --no-by says that all are meant together"
        )


def _thresholds(given: Sequence[tuple[str, float]]) -> dict[str, float] | None:
    """Of two for one figure, the lower counts."""
    thresholds: dict[str, float] = {}
    for name, threshold in given:
        thresholds[name] = min(threshold, thresholds.get(name, threshold))
    return thresholds or None


def _with_changes_of_type(drift: DriftTable, unread_columns: list[str]) -> DriftTable:
    """To the job, a column that was not read seems to be gone."""
    has_changed = drift.is_from(unread_columns) & (drift.reference_count > 0)
    return dataclasses.replace(drift, alarm=np.where(has_changed, "type", drift.alarm))


def _comparable(parts: Sequence[SummaryTable], options: Options) -> SummaryTable:
    return pairing.comparable(merge_tables(parts), options.absent)


def _worst_first(drift: DriftTable, num_key_columns: int) -> DriftTable:
    """Alarms first. Then by `psi`, and then by `ks`; what only one side has comes last."""
    drift = drift.sorted_by_key(num_key_columns)
    return drift.take(np.lexsort((-drift.ks, -drift.psi, drift.alarm == "")))


def _fail_on_alarms(drift: DriftTable) -> None:
    alarmed = drift.filter(drift.alarm != "")
    if len(alarmed):
        names = alarmed.row_names.to_pylist()
        key_texts = alarmed.keys.take(alarmed.key_codes).to_pylist()
        reasons = list(map(_reason, names, key_texts, alarmed.alarm))
        raise Drifted(f"alarms in {len(alarmed):,} of {len(drift):,}: {listing(reasons, 5)}")


def _reason(name: str, key_text: str, alarm: str) -> str:
    key = ", ".join(map(keys.as_text, json.loads(key_text)))
    return f"{name} ({alarm}) for {key}" if key else f"{name} ({alarm})"
