"""Holds back the roll-up of a table of summaries until its windows are known not to overlap."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.columns.batch import Batch
from beam_quantiles.sketch import overlaps
from beam_quantiles.transforms import batching, combining, noting, sources

_ShardOfWindows = tuple[int, pa.Table]


class UnlessOverlapping(beam.PTransform):
    """What was decoded from a table of summaries in; the same out, or an error.

    No one bundle sees all the windows of a series, so the check takes a shuffle of its own.

    Args:
        table: The table that they were decoded from.
        by: The columns that are kept as keys.
        features: The features that are kept, or None for all.
    """

    def __init__(
        self, table: beam.PCollection, by: Sequence[str], features: Sequence[str] | None
    ) -> None:
        super().__init__()
        self._table = table
        self._fn = _WindowsFn(by, features)

    def expand(self, decoded: beam.PCollection) -> beam.PCollection:
        schema = sources.known_schema(self._table)
        if schema is not None and not overlaps.has_windows(schema.names):
            return decoded
        with noting.wanted(None):
            windows = batching.apply(
                self._table, "Windows", self._fn, output=_ShardOfWindows, checked=True
            )
        checked = windows | "Check" >> combining.Merged(overlaps.checked_union, fanout=None)
        if not decoded.is_bounded:
            return decoded  # a side input of all windows would never be complete
        finished = (
            checked
            | "Finished" >> beam.FlatMap(_nothing)
            | beam.WindowInto(beam.window.GlobalWindows())
        )
        wait = beam.Map(_after, beam.pvalue.AsIter(finished)).with_output_types(
            decoded.element_type
        )
        return decoded | "Wait" >> wait


class _WindowsFn(batching.ReduceFn):
    def __init__(self, by: Sequence[str], features: Sequence[str] | None) -> None:
        super().__init__(needed=())
        self._kept_keys = by
        self._features = features

    def new_partial(self, window: Any, side: Any = None) -> list[_ShardOfWindows]:
        return []

    def add(self, partial: list[_ShardOfWindows], batch: Batch, counts: Counter[str]) -> int:
        partial.extend(overlaps.windows_of(batch, self._kept_keys, self._features))
        return batching.PASS_ON if partial else 0

    def outputs(
        self, partial: list[_ShardOfWindows], counts: Counter[str]
    ) -> Iterator[_ShardOfWindows]:
        return iter(partial)


def _nothing(_: _ShardOfWindows) -> list[bytes]:
    return []


def _after(element: Any, _: Iterable[bytes]) -> Any:
    return element
