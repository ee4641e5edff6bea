"""Steps that prepare a table with a target column."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings, shapes
from beam_quantiles.columns.batch import Batch
from beam_quantiles.transforms import batching, coders, combining, noting, sources
from beam_quantiles.trees.losses import Loss, Target

_NO_CLASS = pa.array(["", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null"])


def with_target(table: pa.Table, counts: Counter[str], target: str) -> pa.Table:
    """The rows that have a target. The others are counted as `rows_without_target`."""
    column = encodings.plain(encodings.column_of(table, target).combine_chunks())
    missing = column.is_null(nan_is_null=True)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        missing = pc.or_(missing, pc.is_in(column, _NO_CLASS))
    if not (count := pc.sum(missing).as_py()):
        return table
    counts["rows_without_target"] += count
    return encodings.unpacked_table(table).filter(pc.invert(missing))


class _WithTargetFn(batching.ReduceFn):
    def __init__(self, target: str, needed: Sequence[str], only: bool, counted: bool) -> None:
        super().__init__([target, *needed])
        self._target, self._only, self._counted = target, only, counted

    def new_partial(self, window: Any, side: Any = None) -> list[Any]:
        return []

    def add(self, partial: list[Any], batch: Batch, counts: Counter[str]) -> int:
        names = list(dict.fromkeys(self._needed if self._only else [*batch.names, *self._needed]))
        table = shapes.to_arrow(batch, None if names == list(batch.names) else names)
        partial.append(with_target(table, counts if self._counted else Counter(), self._target))
        return batching.PASS_ON

    def outputs(self, partial: list[Any], counts: Counter[str]) -> Iterator[Any]:
        return iter(partial)


def two_passes(
    table: beam.PCollection, target: str, needed: Sequence[str], only: bool
) -> tuple[Any, Any]:
    """The rows that have a target, twice, as Arrow tables.

    With `only`, just the columns that are `needed`.
    """
    checked = sources.known_schema(table) is not None
    first = batching.apply(
        table, "FirstPass", _WithTargetFn(target, needed, only, True), None, coders.Table, checked
    )
    with noting.wanted(None):
        again, fn = sources.again(table, "ReadAgain"), _WithTargetFn(target, needed, only, False)
        return first, batching.apply(again, "SecondPass", fn, None, coders.Table, checked=True)


class _ProfileFn(batching.ReduceFn):
    def __init__(self, target: str, weight: str | None) -> None:
        super().__init__([target])
        self._target, self._weight = target, weight

    def new_partial(self, window: Any, side: Any = None) -> Target:
        return Target(self._target, self._weight)

    def add(self, partial: Target, batch: Batch, counts: Counter[str]) -> int:
        if self._target in batch.names:
            table = shapes.to_arrow(batch, [self._target, *filter(None, [self._weight])])
            partial.add(Batch(with_target(table, Counter(), self._target)))
        return 0

    def outputs(self, partial: Target, counts: Counter[str]) -> Iterator[Target]:
        yield partial


class _LossFn(combining.MergingFn):
    def __init__(self, target: str, loss: str | None) -> None:
        self._target, self._loss = target, loss

    def create_accumulator(self) -> Target:
        return Target(self._target, None)

    def add_input(self, accumulator: Target, partial: Target) -> Target:
        accumulator.merge(partial)
        return accumulator

    def extract_output(self, accumulator: Target) -> Loss:
        return accumulator.loss(self._loss)


@beam.ptransform_fn
def choose_loss(
    pcoll: beam.PCollection, target: str, weight: str | None, loss: str | None
) -> Iterable[Any]:
    """Table elements in; the `Loss` out, at its best constant, for each window."""
    partials = batching.apply(pcoll, "Profile", _ProfileFn(target, weight))
    return partials | "Choose" >> combining.globally(partials, _LossFn(target, loss))
