"""`WindowBy`: windows from a column of times."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.core import Windowing
from apache_beam.transforms.window import WindowFn
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns import bad_rows, times
from beam_quantiles.columns.bad_rows import BadRow, Demands, Fault
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import is_table
from beam_quantiles.columns.gathering import Gatherer, Noting
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.errors import UsageError, in_column, unknown_column
from beam_quantiles.kernels import segments
from beam_quantiles.steps import batching, combining, diagnostics, upstream, windows
from beam_quantiles.steps.bad_rows import Outputs, Screen, TakesRows, WithBadRows
from beam_quantiles.steps.display import display

_LATE = "late"  # the tag of an output
_CAME_LATE = "came after its window had closed"


class WindowBy(TakesRows, upstream.KeepsColumns):
    """Rows or tables in; the same out, with each row in the windows of its own time.

    An Arrow table or a frame is cut where windows start and end, and each piece is stamped with
    its earliest time. A row without a time is a bad row. In a stream, so is one whose element is
    stamped after one of its windows has closed. Once `allowed_lateness` says when that is, such a
    row does not fail the job: it is counted in the metric `late_rows`, and Beam drops it.

    Args:
        column: Timestamps, dates, ISO 8601 text, or seconds since 1970. Times without a zone count
            as UTC.
        windows: Any of Beam's, such as `FixedWindows(3600)`.
        time_format: For other times. What numbers count since 1970: "s", "ms", "us" or "ns". Or a
            `strptime` pattern, such as "%d/%b/%Y:%H:%M:%S %z".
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
        time_format: str | None = None,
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
        self._clock = _Clock(column, times.check_format(time_format))
        self._window_into = beam.WindowInto(
            windows, trigger, accumulation_mode, allowed_lateness=allowed_lateness
        )

    def with_bad_rows(self) -> WithBadRows:
        """Sets aside the rows without a usable time, and those of a stream that come too late.

        The result is then `(good, bad)`, and the second is of `BadRow`s.
        """
        return _WithLateRows(self)

    def display_data(self) -> dict[str, Any]:
        window_fn = self._window_into.windowing.windowfn
        return display(self._clock._asdict() | {"windows": windows.describe(window_fn)})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        [stamped] = self._stamped(table, sets_late_aside=False)
        return self._windowed(stamped)

    def _windowed(self, stamped: beam.PCollection) -> beam.PCollection:
        """Beam notes the type of its input on a `WindowInto`, so each use gets its own."""
        return stamped | "Window" >> copy.copy(self._window_into)

    def _check(self, table: beam.PCollection) -> None:
        schema = upstream.known_schema(table)
        if schema is not None:
            check_schema(schema, (), [self._clock.column])
            self._clock.micros(Batch(schema.empty_table()))

    def _stamped(self, table: beam.PCollection, sets_late_aside: bool) -> list[beam.PCollection]:
        """The rows at their own times, and then any late ones that are set aside."""
        self._check(table)
        windowing = self._window_into.windowing
        deadline = None if table.is_bounded else _Deadline(windowing, sets_late_aside)
        grid = windows.grid_of(windowing.windowfn)
        gathers = table.is_bounded and combining.is_one_window(table)
        return diagnostics.apply(
            table,
            "Stamp",
            _StampFn(self._clock, grid, deadline, gathers),
            output=batching.same_type(table.element_type),
            tagged={_LATE: BadRow} if sets_late_aside else None,
            reports=False,
        )

    def _again(self) -> Self:
        return copy.copy(self)

    def _screen(self, rows: beam.PCollection) -> Screen:
        return Screen.of(Demands(self._clock.micros, required=[self._clock.column]))


class _WithLateRows(WithBadRows):
    def expand(self, rows: beam.PCollection) -> Any:
        if rows.is_bounded:
            return super().expand(rows)
        window_by: WindowBy = self._transform
        timed, timeless = rows | "Screen" >> window_by._screen(rows)
        stamped, late = window_by._stamped(timed, sets_late_aside=True)
        bad = [timeless, late] | "BadRows" >> beam.Flatten()
        return Outputs(window_by._windowed(stamped), bad)


class _Clock(NamedTuple):
    """Where the rows' times are."""

    column: str
    time_format: str | None

    def micros(self, batch: Batch) -> np.ndarray:
        with batch.blamed():
            if batch.num_rows and not batch.has(self.column):
                raise unknown_column(self.column, batch.names)
            return times.of_column(batch, self.column, self.time_format)


class _Deadline(NamedTuple):
    """When a stream's windows close.

    The watermark follows the timestamps that elements came with, such as when they were published.
    So those tell whether Beam would drop a row.
    """

    windowing: Windowing
    sets_late_aside: bool

    def was_missed(self, time: Timestamp, arrival: Timestamp) -> bool:
        lateness = self.windowing.allowed_lateness
        if arrival <= time + lateness:
            return False
        own_windows = self.windowing.windowfn.assign(WindowFn.AssignContext(time))
        return any(arrival >= window.end + lateness for window in own_windows)


class _Gathered(NamedTuple):
    """What is kept of a table that waits. Its times are read while its file is still known."""

    micros: np.ndarray
    without_value: WindowedValue


class _StampFn(batching.BatchingFn):
    def __init__(
        self, clock: _Clock, grid: windows.Grid | None, deadline: _Deadline | None, gathers: bool
    ) -> None:
        """It `gathers` tables only where all are in one window."""
        super().__init__()
        self._rows_may_wait = True
        self._clock = clock
        self._grid = grid
        self._deadline = deadline
        self._gathers = gathers

    def start_bundle(self) -> None:
        super().start_bundle()
        # Rows that are in no order would otherwise make a tiny piece of each table for each window.
        self._gatherer: Noting[_Gathered] = Noting(Gatherer.for_keys([self._clock.column]))

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._pieces_of_all(self._gatherer.drain())
        yield from super().finish_bundle()

    def _of_rows(self, rows: list[WindowedValue], prepared: Any) -> Iterator[Any]:
        all_micros = self._clock.micros(Batch([row.value for row in rows]))
        for row, micros in zip(rows, all_micros.tolist(), strict=True):
            yield from self._stamped(row.value, micros, like=row)

    def _of_table(self, table: WindowedValue, prepared: Any) -> Iterator[Any]:
        batch = Batch(table.value)
        if not batch.num_rows:
            return iter(())
        micros = self._clock.micros(batch)
        if not self._gathers or not isinstance(table.value, pa.Table):
            return self._pieces(table, batch, micros)

        gathered = _Gathered(micros, table.with_value(None))
        return self._pieces_of_all(self._gatherer.add(table.value, len(micros), gathered))

    def _pieces_of_all(self, batches: list[tuple[Batch, list[_Gathered]]]) -> Iterator[Any]:
        for batch, gathered in batches:
            table = gathered[-1].without_value.with_value(batch.source)
            micros = np.concatenate([each.micros for each in gathered])
            yield from self._pieces(table, batch, micros)

    def _pieces(self, table: WindowedValue, batch: Batch, micros: np.ndarray) -> Iterator[Any]:
        # Without a grid, only rows of the very same time are sure to share their windows.
        stretches = micros if self._grid is None else self._grid.stretches(micros)
        order, _, offsets = segments.grouped(stretches - stretches.min())
        earliest = segments.reduce(np.minimum, micros[order], offsets).tolist()

        pieces = [table.value] if len(earliest) == 1 else batch.pieces(order, offsets)
        for piece, piece_micros in zip(pieces, earliest, strict=True):
            yield from self._stamped(piece, piece_micros, like=table)

    def _stamped(self, value: Any, micros: int, like: WindowedValue) -> list[Any]:
        time = Timestamp(micros=micros)
        stamped = WindowedValue(value, time, like.windows, like.pane_info)
        if self._deadline is None or not self._deadline.was_missed(time, like.timestamp):
            return [stamped]

        batch = Batch(value if is_table(value) else [value])
        if self._deadline.sets_late_aside:
            return self._as_bad_rows(batch, like)
        if not self._deadline.windowing.allowed_lateness.micros:
            raise in_column(
                self._clock.column,
                f"a row of {time.to_rfc3339()} {_CAME_LATE}; "
                "say with allowed_lateness how late rows may be, or use with_bad_rows()",
            )
        with self._counting() as counts:
            counts["late_rows"] += batch.num_rows
        return [stamped]

    def _as_bad_rows(self, batch: Batch, like: WindowedValue) -> list[Any]:
        with self._counting() as counts:
            counts["bad_rows"] += batch.num_rows
        faults = dict.fromkeys(range(batch.num_rows), Fault(self._clock.column, _CAME_LATE))
        return [
            beam.pvalue.TaggedOutput(_LATE, like.with_value(row))
            for _, row in bad_rows.of_batch(batch, faults)
        ]
