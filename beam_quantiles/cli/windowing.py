"""`--window`. The job runs in Beam's windows, which then become two more keys of its results."""

import argparse
import dataclasses
from collections.abc import Iterable
from typing import TypeVar

import apache_beam as beam
import numpy as np

from beam_quantiles.cli.inputs import Inputs
from beam_quantiles.cli.job import Job
from beam_quantiles.columns import keys, times, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError, warn
from beam_quantiles.sketch.coverage import NO_SHARED_ROWS, WINDOW_COLUMNS, Interval
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.feature_table import FeatureTable
from beam_quantiles.transforms.window_by import WindowBy

Table = TypeVar("Table", bound=FeatureTable)
_TIME = ValueType.named("timestamp[us, tz=UTC]")
_WEEK = 7 * 86_400
_FIRST_MONDAY = 4 * 86_400  # of 1970


class Windowing:
    """What the flag asks for. Without it, the methods change nothing.

    Attributes:
        column: The name of the column of times, or None without --window.
        by: The keys of the results.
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
        self._is_a_feature = self.column in (options.columns or ())

    def applied_to(self, table: beam.PCollection) -> beam.PCollection:
        if self.column is None:
            return table
        offset = _FIRST_MONDAY if self._seconds % _WEEK == 0 else 0
        window_fn = beam.window.FixedWindows(self._seconds, offset)
        window_by = WindowBy(self.column, window_fn, time_format=self._time_format)
        if not self._sets_rows_aside:
            return table | window_by
        windowed, bad_rows = table | window_by.with_bad_rows()
        self._job.set_aside(bad_rows, "BadTimes")
        return windowed

    def keyed(self, window: Interval | None, table: Table) -> Table:
        """A window's table with its start and end as the last keys, and without the times."""
        if window is None or self.column is None:
            return table
        if not self._is_a_feature:
            table = table.filter(~table.is_from([self.column]))
            text_columns = {n: text for n, text in table.text_columns.items() if n != self.column}
            table = dataclasses.replace(table, text_columns=text_columns)
        if isinstance(table, SummaryTable):  # its key says which window it is of
            table = dataclasses.replace(table, coverage=NO_SHARED_ROWS)
        own_types = table.key_types or [types.NULL] * self._num_own_keys
        return dataclasses.replace(
            table,
            keys=keys.extended(table.keys, _as_times(window)),
            key_types=[*own_types, _TIME, _TIME],
        )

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

    def warn_of_gaps(self, windows: Iterable[Interval | None]) -> None:
        """Windows without a row have no result, which is easy to overlook."""
        present = np.array(sorted(set(filter(None, windows)))).reshape(-1, 2)
        gaps = present[1:, 0] - present[:-1, 1]
        if gaps.any():
            num_empty = int(gaps.sum()) // (self._seconds * 10**6)
            first = np.datetime64(int(present[(gaps > 0).argmax(), 1]) // 10**6, "s")
            warn(f"windows without any row, and so without a result: {num_empty:,}, from {first}Z")


def _as_times(window: Interval) -> list[str]:
    """As keys write them."""
    return [f"{np.datetime64(micros // 10**6, 's')}Z" for micros in window]
