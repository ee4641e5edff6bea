"""Holds back the roll-up of a table of summaries until its windows are known not to overlap."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.columns.batch import Batch
from beam_quantiles.steps import upstream
from beam_quantiles.steps.aggregate import Aggregate
from beam_quantiles.steps.aggregation import PASS_ON, Aggregation
from beam_quantiles.stored import overlaps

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
        self._aggregation = _FindingWindows(by, features)

    def expand(self, decoded: beam.PCollection) -> beam.PCollection:
        schema = upstream.known_schema(self._table)
        if schema is not None and not overlaps.has_windows(schema.names):
            return decoded
        check = Aggregate(self._aggregation, columns_checked=True, reports=False)
        checked = self._table | "Check" >> check
        if not decoded.is_bounded:
            return decoded  # a side input of all windows would never be complete
        finished = (
            checked
            | "Finished" >> beam.FlatMap(_nothing)
            | beam.WindowInto(beam.window.GlobalWindows())
        )
        wait = beam.Map(_after, beam.pvalue.AsIter(finished))
        return decoded | "Wait" >> wait.with_output_types(decoded.element_type)


class _FindingWindows(Aggregation[list[_ShardOfWindows], _ShardOfWindows]):
    output_type = _ShardOfWindows
    merge = staticmethod(overlaps.checked_union)

    def __init__(self, by: Sequence[str], features: Sequence[str] | None) -> None:
        self._by = by
        self._features = features

    def create(self, window: BoundedWindow, side: Any) -> list[_ShardOfWindows]:
        return []

    def add(self, accumulator: list[_ShardOfWindows], batch: Batch, counts: Counter[str]) -> int:
        accumulator.extend(overlaps.windows_of(batch, self._by, self._features))
        return PASS_ON if accumulator else 0

    def outputs(self, accumulator: list[_ShardOfWindows]) -> list[_ShardOfWindows]:
        return accumulator


def _nothing(_: _ShardOfWindows) -> list[bytes]:
    return []


def _after(element: Any, _: Iterable[bytes]) -> Any:
    return element
