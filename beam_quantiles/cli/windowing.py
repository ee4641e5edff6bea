"""`--window`. Each row's window is two more keys of the job."""

import argparse
import dataclasses
from typing import Any, TypeVar

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.columns import keys, times
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError, warn
from beam_quantiles.sketch.coverage import WINDOW_COLUMNS
from beam_quantiles.sketch.options import Options
from beam_quantiles.steps import coders, windows
from beam_quantiles.tables.feature_table import FeatureTable
from beam_quantiles.transforms.window_by import WindowBy

Table = TypeVar("Table", bound=FeatureTable)
_TIME = ValueType.named("timestamp[us, tz=UTC]")
_ADDED = tuple(f"={name}" for name in WINDOW_COLUMNS)  # which no file's columns are called
_WEEK = 7 * 86_400
_FIRST_MONDAY = 4 * 86_400  # of 1970


class Windowing:
    """What the flag asks for. Without it, the methods change nothing.

    Attributes:
        column: The name of the column of times, or None without --window.
        by: The keys of the results.
        added: The columns that `applied_to` adds, which are the last of those keys.
    """

    def __init__(
        self, args: argparse.Namespace, job: Job, inputs: Inputs, options: Options
    ) -> None:
        self.column: str | None = None
        self._seconds = 0
        self._is_a_feature = False
        self._job = job
        self._sets_rows_aside = args.bad_rows is not None
        self.by = options.by
        self.added: tuple[str, ...] = ()
        self._num_own_keys = len(options.by)
        self._time_format = times.check_format(getattr(args, "time_format", None))
        if getattr(args, "window", None) is None:
            if self._time_format:
                raise UsageError("--time-format needs --window")
            return
        if inputs.paths.saved or inputs.summary_tables:
            raise UsageError(
                "--window needs rows, and not summaries; those that were made in windows keep "
                "them with --by window_start,window_end"
            )
        for name in WINDOW_COLUMNS:
            if name in options.by:
                raise UsageError(
                    f"--window adds the key {name!r}, which is one already; see --by and --no-by"
                )
        given_name, self._seconds = args.window
        self.column = inputs.name(given_name)
        if self._time_format and self._time_format not in times.UNITS:
            inputs.read_as_text(self.column)
        self.by += WINDOW_COLUMNS
        self.added = _ADDED
        self._is_a_feature = self.column in (options.columns or ())

    def applied_to(self, table: beam.PCollection) -> beam.PCollection:
        if self.column is None:
            return table
        offset = _FIRST_MONDAY if self._seconds % _WEEK == 0 else 0
        window_fn = beam.window.FixedWindows(self._seconds, offset)
        window_by = _WindowsAsColumns(self.column, window_fn, time_format=self._time_format)
        if not self._sets_rows_aside:
            return table | window_by
        windowed, bad_rows = table | window_by.with_bad_rows()
        self._job.set_aside(bad_rows, "BadTimes")
        return windowed

    def without_times(self, table: Table) -> Table:
        """The column of times is no feature, unless it was named as one."""
        if self.column is None or self._is_a_feature:
            return table
        text_columns = {n: text for n, text in table.text_columns.items() if n != self.column}
        others = table.filter(~table.is_from([self.column]))
        return dataclasses.replace(others, text_columns=text_columns)

    def without_windows(self, table: Table) -> Table:
        """The same rows under the user's keys alone, of which several may then be alike."""
        if self.column is None:
            return table
        own_parts = range(self._num_own_keys)
        own_keys, new_codes = keys.projected(table.keys, len(self.by), own_parts)
        return dataclasses.replace(
            table,
            keys=own_keys,
            key_codes=new_codes[table.key_codes],
            key_types=table.key_types[: self._num_own_keys],
        )

    def warn_of_gaps(self, table: FeatureTable) -> None:
        """Windows without a row have no result, which is easy to overlook."""
        if self.column is None:
            return
        distinct, _ = keys.projected(table.keys, len(self.by), [self._num_own_keys])
        starts = np.sort(_TIME.from_json(keys.parts(distinct))).astype("M8[s]")
        ends = starts + self._seconds
        gaps = (starts[1:] - ends[:-1]).astype(np.int64)
        if gaps.any():
            num_empty = int(gaps.sum()) // self._seconds
            first = ends[(gaps > 0).argmax()]
            warn(f"windows without any row, and so without a result: {num_empty:,}, from {first}Z")


class _WindowsAsColumns(WindowBy):
    """Each row's window as two more columns. As keys, all windows share a table's fixed costs."""

    _added_fields = tuple(pa.field(name, _TIME.arrow) for name in _ADDED)

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        self._check(table)
        grid = windows.grid_of(self._window_into.windowing.windowfn)
        return table | "Add" >> beam.Map(_with_windows, self._clock, grid).with_output_types(
            coders.Table
        )


def _with_windows(table: pa.Table, clock: Any, grid: Any) -> pa.Table:
    micros = clock.micros(Batch(table)) if len(table) else np.zeros(0, np.int64)
    starts = grid.stretches(micros) * grid.size + grid.offset
    for name, edges in zip(_ADDED, (starts, starts + grid.size), strict=True):
        table = table.append_column(name, pa.array(edges, _TIME.arrow))
    return table
