"""The DoFns that gather a bundle's rows into batches, and add those up for each window.

A lifted CombineFn could do that too. But slices of tables would then cross the pipeline's edges,
where Beam pickles them whole just to sample their size.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.timestamp import MIN_TIMESTAMP
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.sketch.parts import Cut, Loose
from beam_quantiles.steps import (
    combining,
    diagnostics,
    sessions,
    timestamps,
    windows,
)
from beam_quantiles.steps.aggregation import MEMORY, Aggregation

_OPEN_WINDOWS = 10_000  # of one bundle; beyond it they are passed on early
# Beam is quicker with None than with an empty list, but warns of a `return None` that it can see.
_NOTHING = None


def fn_for(
    rows: beam.PCollection, aggregation: Aggregation[Any, Any], has_side_input: bool
) -> diagnostics.ReportingFn:
    """The one that asks Beam the least about each of these rows."""
    fn_type: type[_AddFn] = _AddFn
    if combining.is_one_window(rows):
        fn_type = _AddInOneWindowFn
    elif not has_side_input and sessions.can_join(rows):
        fn_type = _AddInSessionsFn
    elif not has_side_input and not windows.can_overlap(rows.windowing.windowfn):
        fn_type = _AddInSeparateWindowsFn
    return fn_type(aggregation, timestamps.pick_of(rows))


@dataclasses.dataclass(slots=True)
class _OpenWindow:
    """What a bundle holds for one window."""

    gatherer: Gatherer
    accumulator: Any
    timestamp: Any
    accumulator_bytes: int = 0
    is_untouched: bool = True  # whether nothing has been added to the accumulator
    # Summaries that wait to be added together.
    cuts: list[Cut | Loose] = dataclasses.field(default_factory=list)
    timestamps_by_key: dict[str | None, Any] = dataclasses.field(default_factory=dict)

    @property
    def nbytes(self) -> int:
        return self.accumulator_bytes + self.gatherer.nbytes


class _AddFn(diagnostics.ReportingFn):
    def __init__(self, aggregation: Aggregation[Any, Any], pick: timestamps.Pick | None) -> None:
        super().__init__(aggregation.needed)
        self._aggregation = aggregation
        self._pick_timestamp = pick

    def start_bundle(self) -> None:
        super().start_bundle()
        self._open_windows: dict[Any, _OpenWindow] = {}
        self._nbytes = 0  # of all those
        self._last_window = None  # which `_last_state` is of

    def process(
        self,
        element: Any,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
        side: Any = None,
    ) -> Iterable[Any] | None:
        return self._add(element, window, timestamp, side)

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flush()
        yield from super().finish_bundle()

    def _process_read(self, table: Any, side: Any) -> Iterable[Any] | None:
        return self._add(table, beam.window.GlobalWindow(), MIN_TIMESTAMP, side)

    def _add(
        self, element: Any, window: BoundedWindow, timestamp: Any, side: Any
    ) -> Iterable[Any] | None:
        """Returns the outputs, if it is time to pass them on."""
        # `is not` spares most rows a call. Equal windows may still be different objects.
        if window is not self._last_window and timestamps.is_another(window, self._last_window):
            self._last_state = self._state_of(window, timestamp, side)
            self._last_window = window
        state = self._last_state
        if self._pick_timestamp:
            self._note_timestamp(state, element, timestamp, self._pick_timestamp)
        if state.gatherer.takes_quietly(element):
            return _NOTHING

        bytes_before = state.nbytes
        if type(element) in self._aggregation.summary_types:
            self._gather_summaries(state, element, window)
        else:
            self._add_batches(state, state.gatherer.add(element))
        self._nbytes += state.nbytes - bytes_before

        if len(self._open_windows) > _OPEN_WINDOWS or self._nbytes > MEMORY:
            return self._flush()
        return _NOTHING

    def _state_of(self, window: BoundedWindow, timestamp: Any, side: Any) -> _OpenWindow:
        if window not in self._open_windows:
            accumulator = self._aggregation.create(window, side)
            self._seen_columns.need(self._aggregation.also_needed(accumulator))
            gatherer = self._aggregation.new_gatherer()
            self._open_windows[window] = _OpenWindow(gatherer, accumulator, timestamp)
        return self._open_windows[window]

    def _note_timestamp(
        self,
        state: _OpenWindow,
        element: Any,
        timestamp: Any,
        pick: timestamps.Pick,
    ) -> None:
        state.timestamp = pick(state.timestamp, timestamp)
        for key in self._aggregation.keys_of(state.accumulator, element):
            so_far = state.timestamps_by_key.get(key, timestamp)
            state.timestamps_by_key[key] = pick(so_far, timestamp)

    def _gather_summaries(self, state: _OpenWindow, element: Any, window: BoundedWindow) -> None:
        """One key's summaries wait for the others that were cut from the same table."""
        cut = element._cut if isinstance(element, FeatureSummaries) else None
        if state.cuts and (cut is None or cut.origin != state.cuts[0].origin):
            self._add_waiting_summaries(state, window)
        if cut is None:
            self._add_summaries(state, element, window)
        else:
            state.cuts.append(cut)

    def _add_waiting_summaries(self, state: _OpenWindow, window: BoundedWindow) -> None:
        if state.cuts:
            self._add_summaries(state, FeatureSummaries._joined(state.cuts), window)
            state.cuts = []

    def _add_summaries(self, state: _OpenWindow, element: Any, window: BoundedWindow) -> None:
        self._seen_columns.see(self._aggregation.columns_of_summaries(element))
        with self._counting() as counts:
            nbytes = self._aggregation.add_summaries(state.accumulator, element, window, counts)
        state.accumulator_bytes = nbytes
        state.is_untouched = False

    def _add_batches(self, state: _OpenWindow, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._seen_columns.see_batch(batch)
            with batch.blamed(), self._counting() as counts:
                state.accumulator_bytes = self._aggregation.add(state.accumulator, batch, counts)
            state.is_untouched = False

    def _outputs(self, state: _OpenWindow) -> Iterable[Any]:
        rows = state.gatherer.only_rows
        if rows and state.is_untouched:
            with self._counting() as counts:
                outputs = self._aggregation.outputs_of_rows(rows, counts)
            if outputs is not None:
                return outputs
        self._add_batches(state, state.gatherer.drain())
        with self._counting():
            return self._aggregation.outputs(state.accumulator)

    def _flush(self) -> Iterator[WindowedValue]:
        self._last_window = None
        self._nbytes = 0
        while self._open_windows:
            window, state = self._open_windows.popitem()
            self._add_waiting_summaries(state, window)
            outputs = self._outputs(state)
            state.accumulator = None  # or `_last_state` would keep it in memory
            for output in outputs:
                key = self._aggregation.key_of(output)
                timestamp = state.timestamps_by_key.get(key, state.timestamp)
                yield WindowedValue(output, timestamp, [window])


class _AddInSeparateWindowsFn(_AddFn):
    """For windows that do not overlap.

    Beam hands over a whole windowed value in a third of the time that it takes for its window.
    """

    def start_bundle(self) -> None:
        super().start_bundle()
        self._quiet_windows = None  # those of the last element, if more may go to its gatherer

    def process(  # type: ignore[override]
        self, element: Any, whole: Any = beam.DoFn.WindowedValueParam
    ) -> Iterable[Any] | None:
        is_like_the_last = whole.windows == self._quiet_windows
        if is_like_the_last and self._last_state.gatherer.takes_quietly(element):
            return _NOTHING
        [window] = whole.windows
        outputs = self._add(element, window, whole.timestamp, None)
        may_go_on = outputs is _NOTHING and not self._pick_timestamp
        self._quiet_windows = whole.windows if may_go_on else None
        return outputs


class _AddInSessionsFn(_AddFn):
    """For a batch job's sessions. The rows of each are added together; see `sessions`."""

    def start_bundle(self) -> None:
        super().start_bundle()
        self._joiners: dict[type, sessions.Joiner] = {}  # for each class of element

    def process(  # type: ignore[override]
        self, element: Any, whole: Any = beam.DoFn.WindowedValueParam
    ) -> Iterable[Any] | None:
        [window] = whole.windows
        if type(element) in self._aggregation.summary_types or not sessions.takes(element):
            return self._add(element, window, whole.timestamp, None)
        if type(element) not in self._joiners:
            by = self._aggregation.key_columns(self._aggregation.create(window, None))
            self._joiners[type(element)] = sessions.Joiner(by)
        joined = self._joiners[type(element)].add(element, window)
        return self._outputs_of(joined) if joined else _NOTHING

    def finish_bundle(self) -> Iterator[Any]:
        for joiner in self._joiners.values():
            yield from self._outputs_of(joiner.drain())
        yield from super().finish_bundle()

    def _outputs_of(self, batches: Iterable[sessions.Joined]) -> Iterator[WindowedValue]:
        for joined in batches:
            with joined.batch.blamed(), self._counting() as counts:
                outputs = self._aggregation.outputs_of_sessions(joined, counts)
            if outputs is None:
                yield from self._one_by_one(joined)
                continue
            self._seen_columns.see_batch(joined.batch)
            for number, output in outputs:
                window = joined.windows[number]
                yield WindowedValue(output, window.start, [window])

    def _one_by_one(self, joined: sessions.Joined) -> Iterator[WindowedValue]:
        for window, batch in zip(joined.windows, joined.pieces(), strict=True):
            self._add_batches(self._state_of(window, window.start, None), [batch])
            yield from self._flush()


class _AddInOneWindowFn(_AddFn):
    """For a batch job's global window.

    Asking Beam for each row's window takes longer than the row.
    """

    def start_bundle(self) -> None:
        super().start_bundle()
        self._window = beam.window.GlobalWindow()
        self._gatherer: Gatherer | None = None  # the window's, while it is open

    def process(self, element: Any, **side_inputs: Any) -> Iterable[Any] | None:  # type: ignore[override]
        if self._gatherer and self._gatherer.takes_quietly(element):
            return _NOTHING
        outputs = self._add(element, self._window, MIN_TIMESTAMP, side_inputs.get("side"))
        is_flushed = outputs is not _NOTHING
        self._gatherer = None if is_flushed else self._last_state.gatherer
        return outputs
