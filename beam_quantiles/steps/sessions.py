"""Joins a bundle's rows into sessions before they are added up.

Beam gives each row a window of its own, and merges those of a key only in the shuffle. A part for
each row would cost a thousand times what the row does.
"""

import collections
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
from apache_beam.transforms.window import IntervalWindow, Sessions
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES, is_row
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.kernels import segments
from beam_quantiles.steps import combining, timestamps

_ROWS_AT_ONCE = 1 << 20
Session = tuple[IntervalWindow, Batch]  # some rows of one key, and the window that they span
_Span = tuple[int, int, int]  # an element's start and end in microseconds, and its number of rows


def can_join(rows: beam.PCollection) -> bool:
    """Whether nothing but the whole sessions shows in the results."""
    are_sessions = type(rows.windowing.windowfn) is Sessions
    is_plain = combining.fires_once(rows) and timestamps.pick_of(rows) is None
    return are_sessions and is_plain and bool(rows.is_bounded)


def takes(element: Any) -> bool:
    return (isinstance(element, ARROW_TABLES) and len(element) > 0) or is_row(element)


class Joiner:
    """Gathers elements of one kind: single rows, or Arrow tables."""

    def __init__(self, by: Sequence[str]) -> None:
        self._by = by
        self._gatherer = Gatherer(_ROWS_AT_ONCE, 16 * _ROWS_AT_ONCE, most_tables=_ROWS_AT_ONCE)
        self._spans: collections.deque[_Span] = collections.deque()

    def add(self, element: Any, window: IntervalWindow) -> Iterable[Session]:
        num_rows = len(element) if isinstance(element, ARROW_TABLES) else 1
        self._spans.append((window.start.micros, window.end.micros, num_rows))
        batches = self._gatherer.add(element)
        return self._sessions_of(batches) if batches else ()

    def drain(self) -> Iterator[Session]:
        return self._sessions_of(self._gatherer.drain())

    def _sessions_of(self, batches: Iterable[Batch]) -> Iterator[Session]:
        """Each batch is the next few of the elements."""
        for batch in batches:
            spans = []
            num_rows = 0
            while num_rows < batch.num_rows:
                spans.append(self._spans.popleft())
                num_rows += spans[-1][2]
            starts, ends, sizes = np.array(spans).T
            with batch.blamed():
                _, key_codes, _ = batch.keys(self._by)
            if key_codes is None:
                key_codes = np.zeros(batch.num_rows, np.int64)
            yield from _sessions(batch, key_codes, starts.repeat(sizes), ends.repeat(sizes))


def _sessions(
    batch: Batch, key_codes: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> Iterator[Session]:
    order = np.lexsort((starts, key_codes))
    starts = starts[order]
    # The latest end so far within each key. As ranks, each key's ends can lie above the last one's.
    distinct_ends, end_ranks = np.unique(ends[order], return_inverse=True)
    floors = key_codes[order] * len(distinct_ends)
    latest_ends = distinct_ends[np.maximum.accumulate(floors + end_ranks) - floors]

    is_first = segments.run_starts(floors)
    is_first[1:] |= starts[1:] >= latest_ends[:-1]
    offsets = np.append(np.flatnonzero(is_first), len(order))
    rows = order[np.lexsort((order, np.cumsum(is_first)))]  # rising within each session
    spans = zip(starts[is_first].tolist(), latest_ends[offsets[1:] - 1].tolist(), strict=True)
    for (start, end), piece in zip(spans, batch.pieces(rows, offsets), strict=True):
        yield IntervalWindow(Timestamp(micros=start), Timestamp(micros=end)), Batch(piece)
