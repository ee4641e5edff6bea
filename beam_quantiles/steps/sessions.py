"""Joins a bundle's rows into sessions before they are added up.

Beam gives each row a window of its own, and merges those of a key only in the shuffle. A part for
each row would cost a thousand times what the row does.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import IntervalWindow, Sessions
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES, is_row
from beam_quantiles.columns.gathering import Gatherer, Noting
from beam_quantiles.columns.types import ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.steps import combining, timestamps

_ROWS_AT_ONCE = 1 << 20
_Span = tuple[int, int, int]  # an element's start and end in microseconds, and its number of rows


class Joined(NamedTuple):
    """A batch, and the sessions that its rows make.

    Attributes:
        batch: The rows.
        session_of_row: A position in `windows`.
        windows: What each session spans.
        key_of_session: A position in `keys`.
        keys: The distinct ones, as text.
        key_types: The types of their columns.
    """

    batch: Batch
    session_of_row: np.ndarray
    windows: list[IntervalWindow]
    key_of_session: np.ndarray
    keys: pa.Array
    key_types: Sequence[ValueType]

    def pieces(self) -> Iterator[Batch]:
        """The rows of each session."""
        rows, _, offsets = segments.grouped(self.session_of_row)
        return map(Batch, self.batch.pieces(rows, offsets))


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
        gatherer = Gatherer(_ROWS_AT_ONCE, 16 * _ROWS_AT_ONCE, most_tables=_ROWS_AT_ONCE)
        self._gatherer: Noting[_Span] = Noting(gatherer)

    def add(self, element: Any, window: IntervalWindow) -> Iterable[Joined]:
        num_rows = len(element) if isinstance(element, ARROW_TABLES) else 1
        span = window.start.micros, window.end.micros, num_rows
        full = self._gatherer.add(element, num_rows, span)
        return itertools.starmap(self._joined, full) if full else ()

    def drain(self) -> Iterator[Joined]:
        return itertools.starmap(self._joined, self._gatherer.drain())

    def _joined(self, batch: Batch, spans: list[_Span]) -> Joined:
        starts, ends, sizes = np.array(spans).T
        with batch.blamed():
            keys, key_codes, key_types = batch.keys(self._by)
        if key_codes is None:
            key_codes = np.zeros(batch.num_rows, np.int64)
        session_of_row, windows = _sessions(key_codes, starts.repeat(sizes), ends.repeat(sizes))
        key_of_session = np.empty(len(windows), np.int32)
        key_of_session[session_of_row] = key_codes
        return Joined(batch, session_of_row, windows, key_of_session, keys, key_types)


def _sessions(
    key_codes: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, list[IntervalWindow]]:
    """Each row's session, and each session's window."""
    order = np.lexsort((starts, key_codes))
    starts = starts[order]
    # The latest end so far within each key. As ranks, each key's ends can lie above the last one's.
    distinct_ends, end_ranks = np.unique(ends[order], return_inverse=True)
    floors = key_codes[order] * len(distinct_ends)
    latest_ends = distinct_ends[np.maximum.accumulate(floors + end_ranks) - floors]

    is_first = segments.run_starts(floors)
    is_first[1:] |= starts[1:] >= latest_ends[:-1]
    is_last = np.append(is_first[1:], True)
    session_of_row = np.empty(len(order), np.int64)
    session_of_row[order] = is_first.cumsum() - 1
    spans = zip(starts[is_first].tolist(), latest_ends[is_last].tolist(), strict=True)
    windows = [
        IntervalWindow(Timestamp(micros=start), Timestamp(micros=end)) for start, end in spans
    ]
    return session_of_row, windows
