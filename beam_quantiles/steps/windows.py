"""Which windows go together: for a side input, and for a roll-up.

What the graph shows is refused while it is built, so that a stream does not fail after it starts.
"""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.transforms.window import (
    BoundedWindow,
    FixedWindows,
    GlobalWindows,
    IntervalWindow,
    Sessions,
    SlidingWindows,
    WindowFn,
)

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.errors import UsageError
from beam_quantiles.sketch import coverage
from beam_quantiles.sketch.coverage import Coverage, Interval
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import combining
from beam_quantiles.steps.sharding import Sharded


class SummarisesWindows:
    """Marks a PTransform whose outputs each summarise a window of its input."""


class Grid(NamedTuple):
    """Windows of one size that start at regular times. All are in microseconds."""

    size: int
    period: int
    offset: int

    def stretches(self, micros: np.ndarray) -> np.ndarray:
        """For each time, a number that rises wherever a window starts or ends."""
        starts_passed = (micros - self.offset) // self.period
        if self.size % self.period == 0:
            return starts_passed
        return starts_passed + (micros - self.offset - self.size) // self.period


def can_overlap(window_fn: WindowFn) -> bool:
    """Whether one row can lie in several windows. A user's own windows might."""
    if isinstance(window_fn, GlobalWindows) or window_fn.is_merging():
        return False
    grid = grid_of(window_fn)
    return grid is None or grid.period < grid.size


def panes_accumulate(pcoll: beam.PCollection) -> bool:
    """Whether a window can fire again with rows that it has given before."""
    accumulates = pcoll.windowing.accumulation_mode == AccumulationMode.ACCUMULATING
    return accumulates and not combining.fires_once(pcoll)


def with_coverage(summaries: beam.PCollection) -> beam.PCollection:
    """Sharded summaries, marked with the windows and panes whose rows other summaries share."""
    records_window = has_shared_windows(summaries)
    records_pane = panes_accumulate(summaries)
    if not records_window and not records_pane:
        return summaries
    mark = beam.Map(_covered, records_window, records_pane)
    return summaries | "Coverage" >> mark.with_output_types(Sharded)


def has_shared_windows(pcoll: beam.PCollection) -> bool:
    """Whether it has windows, which are the same for all keys."""
    window_fn = pcoll.windowing.windowfn
    return not isinstance(window_fn, GlobalWindows) and not window_fn.is_merging()


def interval_of(window: BoundedWindow) -> Interval | None:
    """A window's start and end. None for one that has no start, such as the global one."""
    if isinstance(window, IntervalWindow):
        return window.start.micros, window.end.micros
    return None


def in_window(summaries: SummaryTable, window: BoundedWindow) -> SummaryTable:
    """Marked as being of one window."""
    interval = interval_of(window)
    if interval is None:
        return summaries
    marked = dataclasses.replace(summaries.coverage, windows=frozenset([interval]))
    return dataclasses.replace(summaries, coverage=marked)


def _covered(
    element: Sharded,
    records_window: bool,
    records_pane: bool,
    window: Any = beam.DoFn.WindowParam,
    pane: Any = beam.DoFn.PaneInfoParam,
) -> Sharded:
    shard, summaries = element
    if records_window:
        summaries = in_window(summaries, window)
    marked = Coverage(summaries.coverage.windows, pane.index if records_pane else None)
    return shard, dataclasses.replace(summaries, coverage=marked)


def check_side_input(side: beam.PCollection, rows: beam.PCollection, name: str) -> None:
    """Refuses a side input unless each window of the rows finds one that spans it.

    Beam looks a side input up by the end of the rows' window alone. A window that is longer
    than those of the side input would silently get only the last of them.
    """
    side_fn = side.windowing.windowfn
    rows_fn = rows.windowing.windowfn
    if side_fn == GlobalWindows() or side_fn == rows_fn:
        return
    side_grid = grid_of(side_fn)
    rows_grid = grid_of(rows_fn)
    if side_grid and rows_grid and _spans_each(side_grid, rows_grid):
        return
    raise UsageError(
        "the windows differ: "
        f"{name} in {describe(side_fn)} cannot serve rows in {describe(rows_fn)}; "
        f"window both alike, or put {name} in the global window"
    )


def check_roll_up(pcoll: beam.PCollection) -> None:
    """Refuses summaries that cannot be added up in the windows that they now have.

    This sees through `WindowInto` and `Flatten` only. Behind other steps, such as a filter,
    the summaries' own `Coverage` decides as they are merged.
    """
    window_fn = pcoll.windowing.windowfn
    for source, was_rewindowed in _sources(pcoll, was_rewindowed=False):
        if not _holds_fresh_summaries(source):
            continue
        if panes_accumulate(source):
            raise UsageError(f"{coverage.ACCUMULATING_PANES}; {coverage.PANES_ADVICE}")
        if was_rewindowed:
            _check_rewindowing(source.windowing.windowfn, window_fn)


def _check_rewindowing(source_fn: WindowFn, target_fn: WindowFn) -> None:
    source_grid = grid_of(source_fn)
    if source_grid is None:
        return
    if can_overlap(source_fn):
        raise UsageError(
            f"summaries of overlapping windows, here {describe(source_fn)}, cannot be rolled up, "
            f"as a row would count once for each; {coverage.OVERLAP_ADVICE}"
        )
    target_grid = grid_of(target_fn)
    if (
        target_grid
        and source_grid.size == source_grid.period
        and not _is_tiled(target_grid, source_grid)
    ):
        raise UsageError(
            f"summaries of {describe(source_fn)} cannot be rolled up into {describe(target_fn)}, "
            "whose edges would cut through them; summarise in windows that divide those"
        )


def _sources(
    pcoll: beam.PCollection, was_rewindowed: bool
) -> Iterator[tuple[beam.PCollection, bool]]:
    """The collections whose elements reach this one unchanged; and if they were windowed anew."""
    step = pcoll.producer
    if step is None or not isinstance(step.transform, beam.WindowInto | beam.Flatten):
        yield pcoll, was_rewindowed
        return
    was_rewindowed = was_rewindowed or isinstance(step.transform, beam.WindowInto)
    for step_input in step.inputs:
        yield from _sources(step_input, was_rewindowed)


def _holds_fresh_summaries(pcoll: beam.PCollection) -> bool:
    """Whether it is the output of a step that summarises each window."""
    step: Any = pcoll.producer
    while step is not None and pcoll in step.outputs.values():
        if isinstance(step.transform, SummarisesWindows):
            return True
        if isinstance(step.transform, beam.CombineGlobally):
            return pcoll.element_type is FeatureSummaries
        step = step.parent
    return False


def grid_of(window_fn: WindowFn) -> Grid | None:
    if type(window_fn) is FixedWindows:
        return Grid(window_fn.size.micros, window_fn.size.micros, window_fn.offset.micros)
    if type(window_fn) is SlidingWindows:
        return Grid(window_fn.size.micros, window_fn.period.micros, window_fn.offset.micros)
    return None


def _spans_each(outer: Grid, inner: Grid) -> bool:
    """Whether each inner window lies within the first outer window that ends no earlier."""
    step = math.gcd(outer.period, inner.period)
    least_overhang = (outer.offset + outer.size - inner.offset - inner.size) % step
    most_overhang = least_overhang + outer.period - step
    return most_overhang + inner.size <= outer.size


def _is_tiled(outer: Grid, tiles: Grid) -> bool:
    """Whether each outer window starts and ends between two tiles."""
    distances = (outer.size, outer.period, outer.offset - tiles.offset)
    return all(distance % tiles.size == 0 for distance in distances)


def describe(window_fn: WindowFn) -> str:
    if isinstance(window_fn, GlobalWindows):
        return "the global window"
    if isinstance(window_fn, Sessions):
        return "sessions"
    grid = grid_of(window_fn)
    if grid is None:
        return type(window_fn).__name__
    words = f"windows of {_seconds(grid.size)}"
    if grid.period != grid.size:
        words += f" every {_seconds(grid.period)}"
    if grid.offset:
        words += f" offset by {_seconds(grid.offset)}"
    return words


def _seconds(micros: int) -> str:
    return f"{micros / 1e6:,.15g} s"
