"""Rows, saved summaries and tables of summaries, as the input of one fit."""

import argparse
import functools
from collections.abc import Collection, Container, Sequence
from typing import Any, NamedTuple

import apache_beam as beam

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.cli import on_workers
from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.fields import Nameable
from beam_quantiles.errors import UsageError, about_file, unknown_column, warn
from beam_quantiles.io.plan import Plan, check_letter_case
from beam_quantiles.io.scan import Scan
from beam_quantiles.io.source import Reading
from beam_quantiles.results.table import DriftTable, ResultTable
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.coverage import WINDOW_COLUMNS
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import diagnostics
from beam_quantiles.steps.overlaps import UnlessOverlapping
from beam_quantiles.stored import overlaps, user_tables


class _FirstSummaries(NamedTuple):
    options: Options = Options()
    columns: Collection[str] = ()


class MixedInput:
    """The input of `boundaries` or `quantiles`, or one side of `compare`.

    Attributes:
        inputs: Its files.
        saved: The saved summaries among them.
        made_with: The options of each of those, and of its tables of summaries.
        first_summaries: What the first rows of its tables of summaries say.
        names: The columns of all of them, as far as they are known before the job.
    """

    def __init__(self, args: argparse.Namespace, job: Job) -> None:
        self._first_path = args.inputs[0]
        self.inputs = Inputs(args, job, takes_summaries=True)
        self.saved = [on_workers.load_summaries(file) for file in self.inputs.paths.saved]

        self.made_with = [summaries._options for summaries in self.saved]

        self.first_summaries = _FirstSummaries()

        names = list(self.inputs.names)
        for summaries in self.saved:
            names += summaries._options.named
            names += sorted(absences.source_columns(summaries._table))
        if self.inputs.summary_tables:
            self.first_summaries = _first_summaries(self.inputs.summary_tables)
            self.made_with.append(self.first_summaries.options)
            names += self.inputs.summary_tables.names
            job.steps_read_different_rows = True
        self.names = list(dict.fromkeys(names))
        self._check_letter_case()

    @property
    def known_columns(self) -> Container[str] | None:
        """The names of the input's columns. None if only the job can tell."""
        return None if self.inputs.summary_tables else Nameable(self.names)

    def read(
        self, pipeline: beam.Pipeline, options: Options, label: str = "", time: str | None = None
    ) -> beam.PCollection:
        """Arrow tables of its rows, with any `time`, and `SummaryTable`s of its summaries."""
        inputs = self.inputs
        self._require(inputs.rows, options.others)

        pcolls = []
        if inputs.rows:
            scan = inputs.scan(
                options.columns,
                numbers=[options.weight],
                keys=options.by,
                categorical=options.categorical,
                time=time,
            )
            pcolls.append(inputs.read(pipeline, scan, f"Read{label}", options.weight))
        if inputs.paths.saved:
            files = pipeline | f"Saved{label}" >> beam.Create(inputs.paths.saved)
            load = beam.FlatMap(on_workers.saved_parts, options, inputs.excluded)
            pcolls.append(files | f"LoadSaved{label}" >> load)
        if inputs.summary_tables:
            pcolls.append(
                self._read_summary_tables(pipeline, inputs.summary_tables, options, label)
            )
        return _flattened(f"AllInput{label}", pcolls)

    def _check_letter_case(self) -> None:
        """Refuses a feature of saved summaries that another input has only in another case."""
        paths = [file.path for file in self.inputs.paths.saved]
        columns = [set(absences.source_columns(summaries._table)) for summaries in self.saved]
        if self.saved and self.inputs.rows:
            paths.append(self.inputs.rows.sources[0].file.path)
            columns.append(set(self.inputs.rows.names))
        check_letter_case(self.names, list(zip(paths, columns, strict=True)))

    def _require(self, plan: Plan | None, names: Sequence[str]) -> None:
        with about_file(self._first_path):
            for name in names:
                if plan and name not in Nameable(plan.names):
                    raise unknown_column(name, plan.names)

    def _read_summary_tables(
        self,
        pipeline: beam.Pipeline,
        plan: Plan,
        options: Options,
        label: str,
    ) -> beam.PCollection:
        with about_file(self._first_path):
            overlaps.check_no_panes(plan.names)
            key_columns = user_tables.key_columns(options.by, plan.names)
        self._require(plan, key_columns)
        scan = _scan_of_summaries(plan, key_columns)
        table = self.inputs.read(pipeline, scan, f"ReadSummaries{label}")
        decoded = diagnostics.mapped(
            table,
            f"Decode{label}",
            on_workers.decoded_summaries,
            options,
            self.inputs.excluded,
            output=SummaryTable,
        )
        return decoded | f"Overlaps{label}" >> UnlessOverlapping(table, options.by, options.columns)


def arguments(args: argparse.Namespace, sides: Sequence[MixedInput]) -> dict[str, Any]:
    """The transforms' arguments that say how rows are read.

    Summaries give what the command line does not.
    """
    inputs = sides[0].inputs
    inputs.names = list(dict.fromkeys(name for side in sides for name in side.names))
    inputs.may_have_others = any(side.inputs.summary_tables for side in sides)
    for side in sides[1:]:
        side.inputs.excluded = inputs.excluded
        inputs.compared_with.append(side.inputs.rows)
    _warn_of_needless_exclusions(inputs.excluded, sides)
    saved = [summaries for side in sides for summaries in side.saved]
    if not saved and not any(side.inputs.rows for side in sides):
        for flag in ("categorical", "text-as-categories"):
            if getattr(args, flag.replace("-", "_"), None):
                raise UsageError(f"--{flag} is for rows, and the input is only summaries")

    # The others can be rolled up to the fewest keys.
    fewest_keys = min((summaries.by for summaries in saved), key=len, default=())
    if len(sides) > 1 and inputs.rows:  # rows have no columns for the windows of a reference
        lacking = set(WINDOW_COLUMNS) - set(inputs.rows.names)
        fewest_keys = tuple(name for name in fewest_keys if name not in lacking)
    columns = inputs.named(args.columns)
    if columns is None and not inputs.may_have_others:
        beside_rows = [summaries for side in sides if side.inputs.rows for summaries in side.saved]
        columns = _named_when_saved(beside_rows, inputs.excluded)
    model = Options(columns=tuple(columns) if columns else None)
    for side in sides:
        model = functools.reduce(Options.completed_by, side.made_with, model)
    saved_categorical = [name for name in model.categorical if name not in inputs.excluded]
    return {
        "columns": columns,
        "weight": inputs.weight() or model.weight,
        "by": [] if args.no_by else inputs.named(args.by or fewest_keys),
        "absent": args.absent or model.absent,
        "categorical": list(dict.fromkeys([*inputs.categorical(), *saved_categorical])),
        "special": inputs.special() or specials.parsed(model.special),
    }


def check_columns_were_found(
    columns: Sequence[str] | None,
    results: ResultTable,
    sides: Sequence[MixedInput],
) -> None:
    """Checks the named columns after the job: only it can tell what a table of summaries has."""
    if not columns or not sides[0].inputs.may_have_others:
        return
    rows_seen = results.count + results.missing
    if isinstance(results, DriftTable):
        rows_seen = rows_seen + results.reference_count
    found = results.filter(rows_seen > 0)
    known = {*absences.source_columns(found), *found.row_names.to_pylist()}
    for side in sides:
        if side.inputs.rows:
            known.update(side.inputs.rows.names)
    for name in columns:
        if name not in known:
            raise UsageError(f"the input has no summary of a feature {name!r}")


def _named_when_saved(
    saved: Sequence[FeatureSummaries], excluded: Sequence[str]
) -> list[str] | None:
    """The features of summaries that were made of only some columns. No other has all the rows."""
    if not any(summaries.columns is not None for summaries in saved):
        return None
    names = [
        name for each in saved for name in each.columns or absences.source_columns(each._table)
    ]
    return [name for name in dict.fromkeys(names) if name not in excluded]


def _warn_of_needless_exclusions(excluded: Sequence[str], sides: Sequence[MixedInput]) -> None:
    """Beside a table of summaries, a misspelt name is no error, as a later row may have it."""
    known = {name for side in sides for name in [*side.names, *side.first_summaries.columns]}
    for name in excluded:
        if name not in known:
            warn(f"--exclude names {name!r}, but the first summaries have no such column")


def _first_summaries(plan: Plan) -> _FirstSummaries:
    """The job checks that the other rows agree."""
    scan = Scan(plan, user_tables.COLUMNS)
    tables = scan.read(0, Reading(tolerant=True)) if plan.parts else ()
    for table in tables:
        if table.num_rows:
            batch = Batch(table)
            features = set(map(str, batch.cells("feature")))
            columns = features | {name.partition("[")[0] for name in features}
            with batch.blamed():
                return _FirstSummaries(user_tables.options_of(batch), columns)
    return _FirstSummaries()


def _scan_of_summaries(plan: Plan, by: Sequence[str]) -> Scan:
    """Reads what a roll-up needs, and what tells whether its windows overlap."""
    keys = list(by)
    needed = list(user_tables.COLUMNS)
    if overlaps.has_windows(plan.names):
        keys += [name for name in overlaps.series_columns(plan.names) if name not in (*by, *needed)]
        needed += WINDOW_COLUMNS
    return Scan(plan, list(dict.fromkeys([*keys, *needed])), keys=keys)


def _flattened(label: str, pcolls: list[beam.PCollection]) -> beam.PCollection:
    """Flink needs them to share a coder, so they all get the general one."""
    if len(pcolls) == 1:
        return pcolls[0]
    untyped = [
        pcoll | f"{label}{number}" >> beam.Map(on_workers.unchanged).with_output_types(Any)
        for number, pcoll in enumerate(pcolls)
    ]
    return untyped | label >> beam.Flatten()
