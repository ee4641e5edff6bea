"""Rows, saved summaries and tables of summaries, as the input of one fit."""

import argparse
from collections.abc import Sequence
from typing import Any

import apache_beam as beam

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.cli import steps
from beam_quantiles.cli.inputs import Inputs, flatten
from beam_quantiles.cli.job import Job
from beam_quantiles.errors import UsageError, about, unknown_column
from beam_quantiles.io.plan import Plan
from beam_quantiles.results.table import DriftTable, ResultTable
from beam_quantiles.sketch import overlaps, rollups
from beam_quantiles.sketch.coverage import WINDOW_COLUMNS
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms import diagnostics
from beam_quantiles.transforms.overlaps import UnlessOverlapping


class Mixed:
    def __init__(self, args: argparse.Namespace, job: Job) -> None:
        self._first, self.inputs = args.inputs[0], Inputs(args, job, takes_summaries=True)
        self.saved = [steps.load_summaries(file) for file in self.inputs.saved]
        held = [
            [*each._options.named, *sorted(rollups.source_columns(each._table))]
            for each in self.saved
        ]
        held.append(self.inputs.summed.names if self.inputs.summed else [])
        self.names = list(
            dict.fromkeys([*self.inputs.names, *(name for names in held for name in names)])
        )
        job.reads_apart |= bool(self.inputs.summed)

    def own(self, options: Options) -> Options:
        """Without the named columns that it lacks, which would otherwise count as missing in every
        row.
        """
        if options.columns is None or self.inputs.summed:
            return options
        return options.of_part(tuple(name for name in options.columns if name in self.names))

    def read(self, pipeline: beam.Pipeline, options: Options, label: str = "") -> beam.PCollection:
        """Arrow tables of its rows, and `SummaryTable`s of its summaries."""
        inputs, found = self.inputs, []
        with about(self._first):
            for plan, needed in ((inputs.plan, options.others), (inputs.summed, options.by)):
                for name in (name for name in needed if plan and name not in plan.names):
                    raise unknown_column(name, plan.names if plan else ())
        if inputs.plan:
            weights = [*filter(None, [options.weight])]
            plan = inputs.features(
                options.columns, weights, options.by, categorical=options.categorical
            )
            found.append(inputs.read(pipeline, plan, f"Read{label}"))
        if inputs.saved:
            paths = pipeline | f"Saved{label}" >> beam.Create(inputs.saved)
            found.append(paths | f"LoadSaved{label}" >> beam.FlatMap(steps.saved_parts, options))
        if inputs.summed:
            with about(self._first):
                overlaps.check_no_panes(inputs.summed.names)
            table = inputs.read(
                pipeline, _plan_of_summaries(inputs.summed, options.by), f"ReadSummaries{label}"
            )
            decoded = diagnostics.mapped(
                table, f"Decode{label}", steps.summed_parts, options, output=SummaryTable
            )
            found.append(
                decoded
                | f"Overlaps{label}" >> UnlessOverlapping(table, options.by, options.columns)
            )
        return flatten(f"AllInput{label}", *found) if found[1:] else found[0]


def _plan_of_summaries(plan: Plan, by: Sequence[str]) -> Plan:
    """Reads what a roll-up needs, and what tells whether its windows overlap."""
    keys = list(by)
    needed = list(rollups.COLUMNS)
    if overlaps.has_windows(plan.names):
        keys += [name for name in overlaps.series_columns(plan.names) if name not in (*by, *needed)]
        needed += WINDOW_COLUMNS
    return plan.select(list(dict.fromkeys([*keys, *needed])), keys=keys)


def arguments(args: argparse.Namespace, sides: Sequence[Mixed]) -> dict[str, Any]:
    """Those of `Options.checked` that say how rows are read.

    Saved summaries give what the command line does not.
    """
    inputs, saved = sides[0].inputs, [each for side in sides for each in side.saved]
    inputs.names = list(dict.fromkeys(name for side in sides for name in side.names))
    inputs.is_open = any(side.inputs.summed for side in sides)
    if not saved and not any(side.inputs.plan for side in sides):
        for flag in (
            flag for flag in ("weight", "absent", "categorical") if getattr(args, flag, None)
        ):
            raise UsageError(f"--{flag} is for rows, and the input is only summaries")
    model = min(saved, key=lambda each: len(each.by), default=FeatureSummaries())
    columns = inputs.named(args.columns)
    counted = dict.fromkeys(
        name for each in saved for name in each.categorical if name in (columns or [name])
    )
    return {
        "columns": columns,
        "weight": inputs.name(args.weight) if args.weight is not None else model.weight,
        "by": [] if args.no_by else inputs.named(args.by or model.by),
        "absent": args.absent or model.absent,
        "categorical": list(counted),
        "special": model.special,
    } | inputs.kinds()


def check_found(
    columns: Sequence[str] | None, answers: ResultTable, sides: Sequence[Mixed]
) -> None:
    """Only the job can tell which features a table of summaries has."""
    named = {name for side in sides if side.inputs.plan for name in side.inputs.plan.names}
    rows_seen = answers.count + answers.missing
    if isinstance(answers, DriftTable):
        rows_seen = rows_seen + answers.reference_count
    seen = answers.filter(rows_seen > 0)
    for name in columns or () if sides[0].inputs.is_open else ():
        if name not in named and name not in rollups.source_columns(seen):
            raise UsageError(f"the input has no summary of a feature {name!r}")
