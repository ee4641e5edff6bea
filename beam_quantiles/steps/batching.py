"""A DoFn whose single rows wait until there are enough for a vectorised pass.

Unlike in `Aggregate`, each row keeps its timestamp and its pane.
"""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import BoundedWindow, GlobalWindow, GlobalWindows
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns.elements import is_table
from beam_quantiles.steps import coders, diagnostics, timestamps

_ROWS = 4_096  # that may wait
_OPEN_WINDOWS = 1_000  # that rows may wait in
_WINDOWS_KEPT_PREPARED = 16


class _OpenWindow(NamedTuple):
    prepared: Any
    waiting: list[WindowedValue]


class BatchingFn(diagnostics.ReportingFn):
    """A subclass says what becomes of a table, and of a batch of rows."""

    def __init__(self, needed: Iterable[str] = ()) -> None:
        super().__init__(needed)
        self._rows_may_wait = False  # in a user's own ParDo they may not; see `released`

    def _prepare(self, window: BoundedWindow, side: Any) -> Any:
        """What the next three need for the elements of one window."""
        return None

    def _of_table(self, table: WindowedValue, prepared: Any) -> Iterable[Any]:
        """The outputs for an Arrow table or a frame."""
        raise NotImplementedError

    def _of_rows(self, rows: list[WindowedValue], prepared: Any) -> Iterable[Any]:
        """The outputs for some rows. Each must bring its own window and timestamp."""
        raise NotImplementedError

    def _at_once(self, row: dict[str, Any], prepared: Any) -> dict[str, Any] | None:
        """A row's output, if that is quicker than waiting for a batch."""
        return None

    def start_bundle(self) -> None:
        super().start_bundle()
        self._open_windows: dict[Any, _OpenWindow] = {}
        self._num_waiting = 0
        self._last_window = None  # so the first element sets `_last_state`, which is its window's

    def process(
        self,
        element: Any,
        whole: Any = beam.DoFn.WindowedValueParam,
        window: Any = beam.DoFn.WindowParam,
        side: Any = None,
    ) -> Iterable[Any]:
        # Asking for the window makes Beam call this once for each of the element's windows. It
        # would otherwise repeat all that is given back, a whole batch too, for each of them.
        # `is not` spares most rows a call. Equal windows may still be different objects.
        if window is not self._last_window and timestamps.is_another(window, self._last_window):
            if window not in self._open_windows:
                self._open_windows[window] = _OpenWindow(self._prepare(window, side), [])
            self._last_state = self._open_windows[window]
            self._last_window = window
        prepared, waiting = self._last_state

        if type(element) is dict:
            served = self._at_once(element, prepared)
            if served is not None:
                if len(self._open_windows) > _OPEN_WINDOWS:
                    return [served, *self._flush()]
                return [served]
        elif is_table(element):
            return self._of_table(whole, prepared)

        waiting.append(whole)
        self._num_waiting += 1
        if self._num_waiting >= _ROWS or not self._rows_may_wait:
            return self._flush()
        return ()

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flush()
        yield from super().finish_bundle()

    def _process_read(self, table: Any, side: Any) -> Iterable[Any]:
        whole = GlobalWindows.windowed_value(table)
        return self.process(table, whole, GlobalWindow(), side)

    def _flush(self) -> Iterator[Any]:
        """Yields the outputs of the waiting rows. Nothing is reset until it is iterated."""
        states = self._open_windows
        newest = list(states)[-_WINDOWS_KEPT_PREPARED:]
        self._open_windows = {window: _OpenWindow(states[window].prepared, []) for window in newest}
        self._num_waiting = 0
        self._last_window = None

        for prepared, waiting in states.values():
            if waiting:
                yield from self._of_rows(waiting, prepared)


def same_type(element_type: Any) -> Any:
    """To declare for a step that gives what it got. Tables get a coder that does not pickle."""
    return coders.Table if element_type is pa.Table else element_type


def released(outputs: beam.PCollection, label: str) -> beam.PCollection:
    """What a `BatchingFn` gave, made safe for any next step.

    Beam loses what `finish_bundle` gives if that step takes batches, as its Parquet writer does. A
    step between the two prevents that.
    """
    if outputs.element_type in (coders.Table, pa.RecordBatch):
        return outputs
    release = beam.Map(lambda row: row).with_output_types(outputs.element_type)
    return outputs | f"{label}Release" >> release
