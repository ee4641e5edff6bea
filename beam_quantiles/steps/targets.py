"""Steps that prepare a table with a target column."""

import functools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.columns import claims, fields, layouts, shapes
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.kinds import is_text_column
from beam_quantiles.steps import aggregate, coders, combining, schemas, upstream
from beam_quantiles.steps.aggregation import PASS_ON, Aggregation
from beam_quantiles.trees.losses import Loss, Target

_NO_CLASS = pa.array(claims.NO_CLASS)


def with_target(table: pa.Table, counts: Counter[str], target: str) -> pa.Table:
    """The rows that have a target. The others are counted as `rows_without_target`."""
    column = Batch(table).array(target)
    column = layouts.plain(
        column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    )
    is_missing = column.is_null(nan_is_null=True)
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
        is_missing = pc.or_(is_missing, pc.is_in(column, _NO_CLASS))
    num_missing = pc.sum(is_missing).as_py()
    if not num_missing:
        return table
    counts["rows_without_target"] += num_missing
    return layouts.unpacked_table(table).filter(pc.invert(is_missing))


def two_passes(
    rows: beam.PCollection,
    target: str,
    needed: Sequence[str],
    only_needed: bool,
) -> tuple[beam.PCollection, beam.PCollection]:
    """The rows that have a target, twice, as Arrow tables. The first pass checks the columns.

    Args:
        rows: Table elements.
        target: The target's column.
        needed: The other columns that some row must have.
        only_needed: Whether to leave out all the rest.
    """
    first = aggregate.unmerged(
        rows,
        "FirstPass",
        _WithTarget(target, needed, only_needed, counts_rows=True),
        columns_checked=upstream.known_schema(rows) is not None,
    )
    second = aggregate.unmerged(
        upstream.again(rows, "ReadAgain"),
        "SecondPass",
        _WithTarget(target, needed, only_needed, counts_rows=False),
        columns_checked=True,
        reports=False,
    )
    return first, second


@beam.ptransform_fn
def choose_loss(
    rows: beam.PCollection,
    target: str,
    weight: str | None,
    loss_name: str | None,
) -> beam.PCollection:
    """Table elements whose columns were checked in; the `Loss` out for each window.

    The loss is at its best constant. Without a `loss_name`, the target's values decide which it is.
    """
    return profiled(rows, target, weight) | "Choose" >> beam.Map(_loss_of, loss_name)


def profiled(rows: beam.PCollection, target: str, weight: str | None) -> beam.PCollection:
    """Likewise, but gives the `Target` that the loss is chosen from."""
    parts = aggregate.unmerged(rows, "Profile", _Profiling(target, weight), columns_checked=True)
    return parts | "WholeProfile" >> combining.globally(parts, _TargetFn(target))


def may_hold_text(rows: beam.PCollection, target: str) -> bool:
    """False if the rows' types are known, and that of the target is another."""
    schema = upstream.known_schema(rows)
    if schema is not None:
        dtypes = dict(zip(schema.names, schema.types, strict=True))
    else:
        dtypes = schemas.arrow_types(schemas.fields_of(rows.element_type)) or {}
    return target not in dtypes or is_text_column(dtypes[target])


def try_target(batch: Batch, target: str, weight: str | None) -> None:
    """Raises what the passes above would raise for these rows alone."""
    profiling = _Profiling(target, weight)
    profiling.add(profiling.create(None, None), batch, Counter())


def _loss_of(profile: Target, loss_name: str | None) -> Loss:
    return profile.loss(loss_name)


class _WithTarget(Aggregation[list[pa.Table], pa.Table]):
    """Only gathers rows into tables, and passes each on."""

    output_type = coders.Table

    def __init__(
        self,
        target: str,
        needed: Sequence[str],
        only_needed: bool,
        counts_rows: bool,
    ) -> None:
        self.needed = [target, *needed]
        self._target = target
        self._only_needed = only_needed
        self._counts_rows = counts_rows

    def create(self, window: BoundedWindow, side: Any) -> list[pa.Table]:
        return []

    def add(self, accumulator: list[pa.Table], batch: Batch, counts: Counter[str]) -> int:
        others = () if self._only_needed else batch.names
        names = list(dict.fromkeys([*others, *self.needed]))
        # A field is left in its column, if that is kept anyway.
        columns = batch.names.keys() & names
        names = [name for name in names if not fields.named(name, columns)]
        table = shapes.to_arrow(batch, None if names == list(batch.names) else names)
        counts = counts if self._counts_rows else Counter()
        accumulator.append(with_target(table, counts, self._target))
        return PASS_ON

    def outputs(self, accumulator: list[pa.Table]) -> list[pa.Table]:
        return accumulator


class _Profiling(Aggregation[Target, Target]):
    def __init__(self, target: str, weight: str | None) -> None:
        self._target = target
        self._weight = weight

    def create(self, window: BoundedWindow, side: Any) -> Target:
        return Target(self._target, self._weight)

    def add(self, accumulator: Target, batch: Batch, counts: Counter[str]) -> int:
        if batch.has(self._target):
            names = [self._target, self._weight] if self._weight else [self._target]
            table = with_target(shapes.to_arrow(batch, names), Counter(), self._target)
            accumulator.add(Batch(table))
        return 0

    def outputs(self, accumulator: Target) -> list[Target]:
        return [accumulator]


class _TargetFn(beam.CombineFn):
    def __init__(self, target: str) -> None:
        self._target = target

    def create_accumulator(self) -> Target:
        return Target(self._target, None)

    def add_input(self, accumulator: Target, profile: Target) -> Target:
        accumulator.merge(profile)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[Target]) -> Target:
        return functools.reduce(self.add_input, accumulators, self.create_accumulator())

    def extract_output(self, accumulator: Target) -> Target:
        return accumulator
