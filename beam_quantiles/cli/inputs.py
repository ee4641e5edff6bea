"""The command's input: which files and columns it means, and how they enter the pipeline."""

import argparse
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam

from beam_quantiles.cli import flag_values
from beam_quantiles.cli.job import Job
from beam_quantiles.cli.main import say
from beam_quantiles.cli.paths import Paths
from beam_quantiles.columns import fields
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.fields import Nameable
from beam_quantiles.columns.kinds import (
    check_schema,
    is_feature_column,
    is_row_names,
    is_text_column,
)
from beam_quantiles.columns.layouts import describe
from beam_quantiles.errors import UsageError, about_file, listing, unknown_column, warn
from beam_quantiles.io.contents import summaries_beside_rows
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import Heads, Plan, look_at
from beam_quantiles.io.read import BadRows, ReadScan
from beam_quantiles.io.scan import Scan
from beam_quantiles.io.text import cell_types
from beam_quantiles.results.table import ResultTable
from beam_quantiles.steps.bad_rows import Screen
from beam_quantiles.stored import user_tables


class Inputs:
    """The files that INPUT stands for: rows, and perhaps saved summaries and tables of summaries.

    Attributes:
        paths: All that the command reads and writes.
        options: How the files are read.
        rows: The plan of the files of rows, if there are any.
        summary_tables: Likewise for tables of summaries.
        compared_with: The `rows` of the other side, whose columns of text are categories here too.
        names: The columns that flags may name.
        left_out: The columns that are not read, as they cannot be features, each with what it is.
        may_have_others: Whether there may be more, which only the job will find.
    """

    def __init__(self, args: argparse.Namespace, job: Job, takes_summaries: bool = False) -> None:
        self._args = args
        self._job = job
        self.left_out: dict[str, str] = {}
        self.paths = Paths(args, job.runner)
        saved = self.paths.saved
        tables = self.paths.tables
        if saved and not takes_summaries:
            raise UsageError(
                f"{saved[0].path}: {args.command} needs rows, and this holds saved summaries"
            )
        if saved and tables and not any(file.size for file in tables):
            warn(f"empty files are passed over: {listing((file.path for file in tables), 3)}")
            tables = []

        self.options = _read_options(args, sorted(job.unasked.left_out))
        self._needed: list[str] = []  # columns that a first look at the files may not show
        self.rows: Plan | None = None
        self.summary_tables: Plan | None = None
        self.compared_with: list[Plan | None] = []
        if tables:
            self._make_plans(takes_summaries)
        self.names: list[str] = list(self.rows.names) if self.rows else []
        self.may_have_others = self.summary_tables is not None

    # Columns that flags name.

    def name(self, given: str) -> str:
        """The column that a flag means: that very name, or the one in another letter case."""
        name = self._column_meant_by(given)
        self._job.unasked.asked.add(name)
        return name

    def _column_meant_by(self, given: str) -> str:
        if given in Nameable(self.names):
            return given
        if given.casefold() not in map(str.casefold, self.names):
            self._look_further([given])
        alike = [name for name in self.names if name.casefold() == given.casefold()]
        if len(alike) > 1:
            raise UsageError(f"{given!r} could be any of the columns {listing(alike)}")
        if alike:
            return alike[0]
        if self.may_have_others:
            return given
        raise self._about_input(unknown_column(given, self.names))

    def optional_name(self, given: str | None) -> str | None:
        return given and self.name(given)

    def named(self, given: Iterable[str] | None) -> list[str] | None:
        return None if given is None else [self.name(name) for name in given]

    @functools.cached_property
    def excluded(self) -> list[str]:
        """The columns that --exclude names, if the command has that flag."""
        names = self.named(getattr(self._args, "exclude", [])) or []
        categorical = self.named(getattr(self._args, "categorical", [])) or []
        for name in names:
            if name in categorical:
                raise UsageError(f"{name!r} is named by both --exclude and --categorical")
            if name not in self.names and name in Nameable(self.names):
                raise UsageError(f"--exclude takes whole columns, and {name!r} is a field of one")
        return names

    def require(self, names: Iterable[str]) -> None:
        """Checks that the input has these columns. They come from a file, so case matters."""
        lacking = [name for name in names if name not in Nameable(self.names)]
        if lacking:
            self._look_further(lacking)
        for name in lacking:
            if name not in Nameable(self.names):
                raise self._about_input(unknown_column(name, self.names))

    def weight(self) -> str | None:
        """What --weight says, or else the column of the weights that the files' format has."""
        if self._args.weight is not None or not self.rows:
            return self.optional_name(self._args.weight)
        plans = filter(None, [self.rows, *self.compared_with])
        sources = [source for plan in plans for source in plan.sources]
        own_weights = {source.weight_column: source.file.path for source in sources}
        if len(own_weights) > 1:
            raise UsageError(f"{own_weights[None]} has no weights, and other files have")
        [name] = own_weights
        if name:
            say(f"Rows are weighted as the input says, by its column {name!r}")
        return name

    def categorical(self) -> list[str]:
        """What --categorical and --text-as-categories say, if the command has those flags."""
        named = self.named(getattr(self._args, "categorical", None)) or []
        if getattr(self._args, "text_as_categories", False):
            for plan in filter(None, [self.rows, *self.compared_with]):
                named += self._text_features(plan)
        return list(dict.fromkeys(named))

    def for_each_column(self, given: Any) -> Any:
        """A flag's value, with the input's own names if it is one for each column."""
        if not isinstance(given, dict):
            return given
        return {self.name(name): value for name, value in given.items()}

    def special(self) -> Any:
        """What --special says, under the input's own column names. None if it says nothing."""
        given = getattr(self._args, "special", [])
        return flag_values.special_values(given, self.name, self.categorical())

    # Reading.

    def scan(
        self,
        columns: Sequence[str] | None,
        *,
        numbers: Sequence[str | None] = (),
        keys: Sequence[str] = (),
        target: str | None = None,
        categorical: Sequence[str] = (),
        time: str | None = None,
    ) -> Scan:
        """A scan of the features, and of the other columns that a command needs.

        Args:
            columns: The features. If None, all that can be; `report` lists the others.
            numbers: Weights, gradients and nodes. A None among them stands for nothing.
            keys: Columns whose cells each keep their own type.
            target: Which may hold numbers or classes.
            categorical: Features that are read as keys are.
            time: Which puts the rows in windows.
        """
        assert self.rows
        other_numbers = [name for name in numbers if name]
        numeric = [name for name in columns or () if name not in categorical]
        self.read_as_columns([*numeric, *other_numbers, *filter(None, [target])])
        present = Nameable(self.rows.names)
        keys = [*keys, *(name for name in categorical if name in present)]
        dtypes = self.rows.types(numbers=set(self.rows.names) - set(keys))

        if columns is None:
            taken = {*other_numbers, *keys, target, time, *self.excluded}
            features = self._usable({n: dtype for n, dtype in dtypes.items() if n not in taken})
            if not features and not categorical:
                which = "that is not excluded " if self.excluded else ""
                message = (
                    f"no column {which}holds numbers or times; the columns are {listing(dtypes)}"
                )
                raise self._about_input(UsageError(message))
            self._job.unasked.taken.update(features)
            chosen = {*features, *categorical}
            in_order = [name for name in dtypes if name in chosen]
        else:
            features = [name for name in columns if name in present and name not in categorical]
            in_order = features

        all_numbers = [*features, *other_numbers]
        names = [*in_order, *other_numbers, *keys, *filter(None, [target, time])]
        scan = Scan(
            self.rows,
            list(dict.fromkeys(names)),
            numbers=all_numbers,
            keys=keys,
            keeps_late_columns=columns is None,
        )
        self.check_numbers(scan, all_numbers, others=names)
        return scan

    def read_as_columns(self, names: Iterable[str]) -> None:
        """Has the nested fields among these names read as columns are, their strings too."""
        assert self.rows
        named = [name for name in names if fields.named(name, self.rows.names)]
        if not named:
            return
        self.options = dataclasses.replace(self.options, fields=[*self.options.fields, *named])
        self._make_plans(takes_summaries=self.summary_tables is not None)

    def read_as_text(self, name: str) -> None:
        """Has a column of text files left as it is written, for a later step to read."""
        assert self.rows
        if any(source.is_text for source in self.rows.sources):
            self.options = dataclasses.replace(
                self.options, types={name: "text", **self.options.types}
            )
            self._make_plans(takes_summaries=self.summary_tables is not None)

    def check_numbers(self, scan: Scan, names: Iterable[str], others: Iterable[str] = ()) -> None:
        """Also checks that the `others` are there."""
        with about_file(self._args.inputs[0]):
            check_schema(scan.schema, names, others)

    def read(
        self, pipeline: beam.Pipeline, scan: Scan, label: str = "Read", weight: str | None = None
    ) -> beam.PCollection:
        """The table. With --bad-rows, the job writes those, and the rows of a negative weight."""
        if self._args.bad_rows is None:
            return pipeline | label >> ReadScan(scan)
        table, bad_rows = pipeline | label >> ReadScan(scan, BadRows.AS_TABLES)
        self._job.bad_rows.append(bad_rows)
        if weight:
            screen = Screen.of(Demands(lambda batch: batch.weights(weight), weight=weight))
            table, negative_rows = table | f"{label}Weights" >> screen
            self._job.set_aside(negative_rows, f"{label}BadWeights")
        return table

    def read_quietly(self, pipeline: beam.Pipeline, scan: Scan, label: str) -> beam.PCollection:
        """Reads the rows for a second pass, which neither counts them nor reports bad ones."""
        bad_rows = BadRows.DROPPED if self._args.bad_rows else BadRows.FAIL
        return pipeline | label >> ReadScan(scan, bad_rows, counted=False)

    def report(self, results: ResultTable | None = None) -> None:
        """Says how the rows and columns were used."""
        self._job.report()
        left_out = dict(self.left_out)
        if results is not None:
            # Nested entries, and columns that were empty at the head of their file, are known only
            # now. One that holds other entries is not listed itself.
            all_names = [*results.features.field("name").to_pylist(), *results.text_columns]
            parents = {name.rpartition("[")[0] for name in all_names}
            left_out |= {name: "text" for name in results.text_columns if name not in parents}
        for reason in dict.fromkeys(left_out.values()):
            names = [name for name in left_out if left_out[name] == reason]
            say(f"Columns left out as {reason}: {listing(names, 50)}")

    def _make_plans(self, takes_summaries: bool) -> None:
        heads = look_at(self.paths.tables, self.options, self._needed)
        are_summaries = [source.is_table_of_summaries for source in heads.sources]
        if not takes_summaries or not any(are_summaries):
            self.rows = Plan(heads, self.options)
            return
        if heads.sampled_from and not all(are_summaries):
            heads = look_at(self.paths.tables, self.options, may_sample=False)

        sources = [source for source in heads.sources if source.types]
        of_summaries = [source for source in sources if source.is_table_of_summaries]
        of_rows = [source for source in sources if not source.is_table_of_summaries]
        for source in of_summaries:
            for name in source.cell_types.keys() & set(user_tables.COLUMNS):
                source.cell_types[name] = cell_types.TEXT  # a feature may be named 7
        together = self.paths.found_together(
            {source.file.path for source in of_summaries},
            {source.file.path for source in of_rows},
        )
        if together:
            raise summaries_beside_rows(*together[0])

        if of_rows:
            self.rows = Plan(Heads(of_rows, heads.sampled_from), self.options)
        self.summary_tables = Plan(Heads(of_summaries, heads.sampled_from), self.options)

    def _look_further(self, lacking: list[str]) -> None:
        """Looks beyond the sample of files and their heads, for columns that those lack."""
        if self.rows and (self.rows.is_sampled or self.rows.sources[0].is_sparse):
            self._needed = [*self.names, *lacking]
            heads = look_at(self.paths.tables, self.options, self._needed, may_sample=False)
            self.rows = Plan(heads, self.options)
            self.names = list(dict.fromkeys([*self.names, *self.rows.names]))

    def _text_features(self, plan: Plan) -> list[str]:
        flags = vars(self._args)
        with_a_role = [*(flags.get("by") or ()), flags.get("target"), flags.get("node")]
        others = [*(self.named(filter(None, with_a_role)) or []), *self.excluded]
        chosen = self.named(self._args.columns)
        return [
            name
            for name, dtype in plan.types().items()
            if is_text_column(dtype)
            and name not in others
            and (name in chosen if chosen else not is_row_names(name, plan.row_names))
        ]

    def _usable(self, dtypes: dict[str, Any]) -> list[str]:
        """The columns that can be features. It notes the others."""
        assert self.rows
        row_names = [name for name in dtypes if is_row_names(name, self.rows.row_names)]
        self.left_out = dict.fromkeys(row_names, "row names")
        self.left_out |= {name: "text" for name in dtypes if name in self._job.unasked.left_out}
        for name, dtype in dtypes.items():
            if not is_feature_column(dtype):
                self.left_out.setdefault(name, describe(dtype))
        return [name for name in dtypes if name not in self.left_out]

    def _about_input(self, error: UsageError) -> UsageError:
        return UsageError(f"{self._args.inputs[0]}: {error}")


def _read_options(args: argparse.Namespace, own_fields: list[str]) -> ReadOptions:
    for pair in args.types:
        if "=" not in pair:
            raise UsageError(f"--types takes NAME=TYPE, not {pair!r}")
    flags = [field.name for field in dataclasses.fields(ReadOptions) if field.name in args]
    given = {flag: getattr(args, flag) for flag in flags}
    given["fields"] = own_fields
    given["types"] = dict(pair.rsplit("=", 1) for pair in args.types)
    return ReadOptions(**given)
