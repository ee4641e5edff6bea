"""The command's input: which files and columns it means, and how they enter the pipeline."""

import argparse
import dataclasses
import itertools
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam

from beam_quantiles.cli import arguments
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import say
from beam_quantiles.cli.paths import Paths
from beam_quantiles.columns.batch import check_schema, is_feature_column, is_row_names
from beam_quantiles.columns.encodings import describe
from beam_quantiles.errors import UsageError, about, listing, unknown_column, warn
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import Plan, look_at
from beam_quantiles.io.read import ReadPlan
from beam_quantiles.io.text import cells
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import rollups


class Inputs:
    """The files that INPUT stands for: rows, and perhaps saved summaries and tables
    of summaries.
    """

    def __init__(self, args: argparse.Namespace, job: Job, takes_summaries: bool = False) -> None:
        self._args, self._job = args, job
        paths = Paths(args, job.runner)
        self._paths = paths
        self.saved, self.replaced, tables = paths.saved, paths.replaced, paths.tables
        if self.saved and not takes_summaries:
            raise UsageError(
                f"{self.saved[0].path}: {args.command} needs rows, and this holds saved summaries"
            )
        if self.saved and tables and not any(file.size for file in tables):
            warn(f"empty files are passed over: {listing((file.path for file in tables), 3)}")
            tables = []
        if bad := [pair for pair in args.types if "=" not in pair]:
            raise UsageError(f"--types takes NAME=TYPE, not {bad[0]!r}")
        given = {field.name: getattr(args, field.name) for field in dataclasses.fields(ReadOptions)}
        given["types"] = dict(pair.rsplit("=", 1) for pair in args.types)
        self.options = ReadOptions(**given)
        self._tables = tables
        self.plan, self.summed = self._plans(takes_summaries) if tables else (None, None)
        self.names = list(self.plan.names) if self.plan else []
        # Whether there may be features that only the job will find.
        self.is_open = bool(self.summed)
        self._left_out: dict[str, str] = {}  # what each such column is

    def _plans(self, takes_summaries: bool) -> tuple[Plan | None, Plan | None]:
        """For the rows, and for the tables of summaries."""
        found, every = look_at(self._tables, self.options)
        if not takes_summaries or not any(
            marks := [rollups.holds_summaries(each.types) for each in found]
        ):
            return Plan(found, every, self.options), None
        if every and not all(marks):
            found, every = look_at(self._tables, self.options, sampled=False)
        summed = [each for each in found if rollups.holds_summaries(each.types)]
        for source in summed:  # a feature may be named 7
            source.specs |= {name: cells.TEXT for name in rollups.COLUMNS if name in source.specs}
        rows = [each for each in found if each.types and not rollups.holds_summaries(each.types)]
        paths_of_summaries = {source.file.path for source in summed}
        paths_of_rows = {source.file.path for source in rows}
        for summaries_path, rows_path in self._paths.found_together(
            paths_of_summaries, paths_of_rows
        ):
            raise rollups.beside_rows(summaries_path, rows_path)
        return Plan(rows, every, self.options) if rows else None, Plan(summed, every, self.options)

    def require(self, names: Iterable[str]) -> None:
        for name in (
            name for name in names if name not in self.names and name not in self._all_names()
        ):
            raise self._about_input(unknown_column(name, self.names))

    def _all_names(self) -> list[str]:
        """Those of every file, and not only of a sample."""
        if self.plan and self.plan.is_sampled:
            self.plan = Plan(*look_at(self._tables, self.options, sampled=False), self.options)
            self.names = list(dict.fromkeys([*self.names, *self.plan.names]))
        return self.names

    def name(self, given: str) -> str:
        """The column that a name on the command line means: that very name, or the one in another
        letter case.
        """
        if given in self.names:
            return given
        known = (
            self.names if given.casefold() in map(str.casefold, self.names) else self._all_names()
        )
        alike = [name for name in known if name.casefold() == given.casefold()]
        if len(alike) > 1:
            raise UsageError(f"{given!r} could be any of the columns {listing(alike)}")
        if not alike and self.is_open:
            return given
        if not alike:
            raise self._about_input(unknown_column(given, self.names))
        return alike[0]

    def named(self, given: Iterable[str] | None) -> list[str] | None:
        return None if given is None else [self.name(name) for name in given]

    def kinds(self) -> dict[str, Any]:
        """The arguments `categorical` and `special`, where the command line has them."""
        given = vars(self._args)
        found = {"categorical": self.named(given.get("categorical"))}
        found["special"] = arguments.special_values(given.get("special", []), self.name)
        return {name: value for name, value in found.items() if value}

    def features(
        self,
        columns: Sequence[str] | None,
        numbers: Sequence[str],
        keys: Sequence[str] = (),
        target: str | None = None,
        categorical: Sequence[str] = (),
    ) -> Plan:
        """The plan that reads the features, and the other columns that are needed as `numbers`,
        `keys` or `target`.

        Categories are read as `keys` are. Without `columns`, those that cannot be features are
        listed and left out.
        """
        assert self.plan
        keys = [*keys, *(name for name in categorical if name in self.plan.names)]
        kinds = self.plan.types(set(self.plan.names) - set(keys))
        chosen = columns
        if chosen is None:
            rest = [name for name in kinds if name not in (*numbers, *keys, target)]
            self._left_out = {
                name: "row names" for name in rest if is_row_names(name, self.plan.row_names)
            }
            rest = [name for name in rest if name not in self._left_out]
            chosen = [name for name in rest if is_feature_column(kinds[name])]
            self._left_out |= {
                name: describe(kinds[name]) for name in rest if not is_feature_column(kinds[name])
            }
            if not chosen and not categorical:
                raise self._about_input(
                    UsageError(
                        f"no column holds numbers or times; the columns are {listing(kinds)}"
                    )
                )
        chosen = [name for name in chosen if name in kinds and name not in categorical]
        wanted = [*chosen, *numbers]
        order = (
            [name for name in kinds if name in chosen or name in categorical]
            if columns is None
            else []
        )
        names = list(dict.fromkeys([*order, *wanted, *keys, *filter(None, [target])]))
        plan = self.plan.select(names, wanted, keys=keys)
        plan.open_ended = columns is None
        self.check(plan, wanted)
        return plan

    def check(self, plan: Plan, numbers: Iterable[str]) -> None:
        with about(self._args.inputs[0]):
            check_schema(plan.schema, numbers)

    def read(
        self, pipeline: beam.Pipeline, plan: Plan, label: str = "Read", report: bool = True
    ) -> beam.PCollection:
        """The table.

        With --bad-rows, those are set aside, and written if this reading is to `report` them.
        """
        if not report:
            tolerant = self._args.bad_rows and "unsaid"
            return pipeline | label >> ReadPlan(plan, tolerant, counted=False)
        if self._args.bad_rows is None:
            return pipeline | label >> ReadPlan(plan)
        table, bad = pipeline | label >> ReadPlan(plan, "tables")
        self._job.bad_rows.append(bad)
        return table

    def report(self, answers: ResultTable | None = None) -> None:
        """Says how the rows and columns were used."""
        self._job.report()
        left_out = dict(self._left_out)
        if answers is not None:
            # Nested entries, and columns that were empty at the head of their file, are known only
            # now.
            holders = {
                name.rpartition("[")[0]
                for name in [*answers.features.field("name").to_pylist(), *answers.text_columns]
            }
            left_out |= {name: "text" for name in answers.text_columns if name not in holders}
        for what in dict.fromkeys(left_out.values()):
            say(
                f"Columns left out as {what}: "
                f"{listing((name for name in left_out if left_out[name] == what), 50)}"
            )

    def _about_input(self, error: UsageError) -> UsageError:
        return UsageError(f"{self._args.inputs[0]}: {error}")


def flatten(label: str, *pcolls: beam.PCollection) -> beam.PCollection:
    """Flattens collections of different types.

    Flink needs them to share a coder, so they all get the general one.
    """
    numbers = itertools.count()
    alike = [
        pcoll | f"{label}{next(numbers)}" >> beam.Map(_same).with_output_types(Any)
        for pcoll in pcolls
    ]
    return alike | label >> beam.Flatten()


def _same(element: Any) -> Any:
    return element
