"""Which rows a summary may share with other summaries, so that a roll-up counts none twice.

Summaries of the global window and of sessions carry no windows: the sessions of two keys may
overlap and share no row.
"""

import dataclasses
import itertools
from collections.abc import Iterable

import numpy as np

from beam_quantiles.errors import DataError

Interval = tuple[int, int]  # a window's start and end, in microseconds since the epoch

# The columns in which a user's table of results or of summaries says the same.
WINDOW_COLUMNS = ("window_start", "window_end")
PANE_COLUMN = "accumulating_pane"

OVERLAP_ADVICE = "summarise in fixed windows of one size, which roll up into sliding ones too"
ACCUMULATING_PANES = (
    "summaries of accumulating panes cannot be rolled up, as each pane holds the earlier ones' "
    "rows again"
)
PANES_ADVICE = (
    "summarise with discarding panes, and apply the accumulating windows to the summaries"
)


@dataclasses.dataclass(frozen=True)
class Coverage:
    """Where the rows of some summaries came from.

    Attributes:
        windows: The fixed or sliding windows that they were summarised in.
        pane: The index of their pane, if the window's later panes hold the same rows again.
    """

    windows: frozenset[Interval] = frozenset()
    pane: int | None = None

    def check_no_overlap(self) -> None:
        """Raises if two of the windows can hold the same row."""
        for earlier, later in itertools.pairwise(sorted(self.windows)):
            if later[0] < earlier[1]:
                raise DataError(f"{describe_overlap(earlier, later)}; {OVERLAP_ADVICE}")

    def check_not_cut_by(self, window: Interval) -> None:
        """Raises if one of the windows lies partly in the one that the summaries are now in.

        One that lies wholly outside was moved there on purpose, such as yesterday's as a reference.
        """
        start, end = window
        for own_start, own_end in self.windows:
            overlaps = own_start < end and start < own_end
            if overlaps and (own_start < start or end < own_end):
                raise DataError(
                    f"summaries of {_describe((own_start, own_end))} cannot be rolled up into "
                    f"{_describe(window)}, whose edges would cut through them; summarise in fixed "
                    "windows that divide those"
                )

    def check_not_accumulating(self) -> None:
        """Raises if panes accumulate. For a step that adds up all the panes that reach it."""
        if self.pane is not None:
            raise DataError(f"{ACCUMULATING_PANES}; {PANES_ADVICE}")


NO_SHARED_ROWS = Coverage()


def union(coverages: Iterable[Coverage]) -> Coverage:
    distinct = set(coverages)
    if len(distinct) == 1:
        return distinct.pop()
    windows = frozenset(window for coverage in distinct for window in coverage.windows)
    panes = [coverage.pane for coverage in distinct if coverage.pane is not None]
    return Coverage(windows, max(panes, default=None))


def describe_overlap(earlier: Interval, later: Interval) -> str:
    return (
        "summaries of overlapping windows cannot be rolled up, as a row would count once for each: "
        f"{_describe(earlier)} overlaps {_describe(later)}"
    )


def _describe(window: Interval) -> str:
    start, end = (str(np.datetime64(micros, "us")).removesuffix(".000000") for micros in window)
    return f"[{start}, {end})"
