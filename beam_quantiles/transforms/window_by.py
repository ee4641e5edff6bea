"""`WindowBy`: windows from a column of times."""

import collections
import copy
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import WindowFn
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns import times
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch, check_schema
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.errors import DataError, UsageError, warn
from beam_quantiles.kernels import segments
from beam_quantiles.transforms import batching, column_checks, combining, sources, windows
from beam_quantiles.transforms.bad_rows import Screen, TakesRows
from beam_quantiles.transforms.display import display


class WindowBy(TakesRows, sources.KeepsColumns):
    """Rows or tables in; the same out, with each row in the windows of its own time.

    An Arrow table or a frame is cut where windows start and end, and each piece is stamped with
    its earliest time. A row without a time is left out, counted in the metric `rows_without_time`,
    and warned of.

    Args:
        column: Timestamps, dates, ISO 8601 text, or seconds since 1970. Times without a zone count
            as UTC.
        windows: Any of Beam's, such as `FixedWindows(3600)`.
        trigger: As for `beam.WindowInto`.
        accumulation_mode: Likewise.
        allowed_lateness: Likewise.

    Example:
        hours = table | bq.WindowBy("at", beam.window.FixedWindows(3600))
        hours | bq.QuantilesAt([0.99], columns="latency").as_tables()
    """

    def __init__(
        self,
        column: str,
        windows: WindowFn,
        *,
        trigger: Any = None,
        accumulation_mode: Any = None,
        allowed_lateness: Any = 0,
    ) -> None:
        super().__init__()
        if not isinstance(column, str):
            raise UsageError(f"column must be the name of one, not {column!r:.40}")
        if not isinstance(windows, WindowFn):
            raise UsageError(
                f"windows must be Beam's, such as FixedWindows(3600), not {windows!r:.40}"
            )
        self._column = column
        self._window_into = beam.WindowInto(
            windows, trigger, accumulation_mode, allowed_lateness=allowed_lateness
        )
        self._is_counted = True

    def display_data(self) -> dict[str, Any]:
        window_fn = self._window_into.windowing.windowfn
        return display({"column": self._column, "windows": windows.describe(window_fn)})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        schema = sources.known_schema(table)
        if schema is not None:
            check_schema(schema, (), [self._column])
            times.of_column(Batch(schema.empty_table()), self._column)
        grid = windows.grid_of(self._window_into.windowing.windowfn)
        stamped = column_checks.apply(
            table,
            "Stamp",
            _StampFn(self._column, grid, self._is_counted, combining.is_one_window(table)),
            side=None,
            output=batching.same_type(table.element_type),
            columns_checked=schema is not None or not self._is_counted,
            reports=self._is_counted,
        )
        return stamped | "Window" >> self._window_into

    def _again(self) -> Self:
        transform = copy.copy(self)
        transform._is_counted = False
        return transform

    def _screen(self, rows: beam.PCollection) -> Screen:
        column = self._column

        def trial(batch: Batch) -> None:
            if len(times.of_column(batch, column).rows) < batch.num_rows:
                raise DataError(f"column {column!r}: is missing")

        return Screen.of(Demands(trial, required=[column]))


class _Gathered(NamedTuple):
    """What is kept of a table that waits. Its times are read while its file is still known."""

    num_rows: int
    found: times.Times
    without_value: WindowedValue


class _StampFn(batching.BatchingFn):
    def __init__(
        self, column: str, grid: windows.Grid | None, is_counted: bool, gathers: bool
    ) -> None:
        """It `gathers` tables only where all are in one window."""
        super().__init__([column])
        self._rows_may_wait = True
        self._column = column
        self._grid = grid
        self._is_counted = is_counted
        self._gathers = gathers

    def start_bundle(self) -> None:
        super().start_bundle()
        # Rows that are in no order would otherwise make a tiny piece of each table for each window.
        self._gatherer = Gatherer.for_keys([self._column]) if self._gathers else None
        self._gathered: collections.deque[_Gathered] = collections.deque()

    def finish_bundle(self) -> Iterator[Any]:
        if self._gatherer:
            yield from self._pieces_of_all(self._gatherer.drain())
        yield from super().finish_bundle()

    def _of_rows(self, rows: list[WindowedValue], prepared: Any) -> Iterator[WindowedValue]:
        timed_rows, all_micros = self._times(Batch([row.value for row in rows]))
        for number, micros in zip(timed_rows.tolist(), all_micros.tolist(), strict=True):
            yield _stamped(rows[number].value, micros, like=rows[number])

    def _of_table(self, table: WindowedValue, prepared: Any) -> Iterator[WindowedValue]:
        batch = Batch(table.value)
        found = self._times(batch)
        if self._gatherer is None or not isinstance(table.value, pa.Table):
            return self._pieces(table, batch, found)
        if not batch.num_rows:
            return iter(())
        self._gathered.append(_Gathered(batch.num_rows, found, table.with_value(None)))
        return self._pieces_of_all(self._gatherer.add(table.value))

    def _pieces_of_all(self, batches: Iterable[Batch]) -> Iterator[WindowedValue]:
        """Each batch is the next few of the gathered tables."""
        for batch in batches:
            rows = []
            micros = []
            first_row = 0
            while first_row < batch.num_rows:
                gathered = self._gathered.popleft()
                rows.append(first_row + gathered.found.rows)
                micros.append(gathered.found.micros)
                first_row += gathered.num_rows
            table = gathered.without_value.with_value(batch.source)
            found = times.Times(np.concatenate(rows), np.concatenate(micros))
            yield from self._pieces(table, batch, found)

    def _pieces(
        self, table: WindowedValue, batch: Batch, found: times.Times
    ) -> Iterator[WindowedValue]:
        timed_rows, micros = found
        if not len(micros):
            return
        # Without a grid, only rows of the very same time are sure to share their windows.
        stretches = micros if self._grid is None else self._grid.stretches(micros)
        order, _, offsets = segments.grouped(stretches - stretches.min())
        earliest = segments.reduce(np.minimum, micros[order], offsets).tolist()
        if len(earliest) == 1 and len(timed_rows) == batch.num_rows:
            pieces = [table.value]
        else:
            pieces = batch.pieces(timed_rows[order], offsets)
        for piece, piece_micros in zip(pieces, earliest, strict=True):
            yield _stamped(piece, piece_micros, like=table)

    def _times(self, batch: Batch) -> times.Times:
        self._seen_columns.see_batch(batch)
        with batch.blamed(), self._counting(in_metrics=self._is_counted) as counts:
            found = times.of_column(batch, self._column)
            counts["rows_without_time"] += batch.num_rows - len(found.rows)
            if counts["rows_without_time"]:
                warn(f"rows without a time in {self._column!r} are left out")
        return found


def _stamped(value: Any, micros: int, like: WindowedValue) -> WindowedValue:
    return WindowedValue(value, Timestamp(micros=micros), like.windows, like.pane_info)
