"""Results as rows with a Beam schema."""

import math
import sys
import typing
from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles.columns import keys
from beam_quantiles.errors import UsageError, warn
from beam_quantiles.results import as_table
from beam_quantiles.sketch.coverage import PANE_COLUMN, WINDOW_COLUMNS
from beam_quantiles.sketch.options import Options
from beam_quantiles.steps import schemas, windows
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.result_tables import bounds_of
from beam_quantiles.steps.schemas import Fields, optional
from beam_quantiles.trees import splits
from beam_quantiles.trees.splits import Split

_NUMBERS = typing.Sequence[float]
_FLOAT_LISTS = pa.list_(pa.float64())
_TEXTS = typing.Sequence[str]
MEASURED: Fields = dict.fromkeys(["gain", "information_value"], optional(float))
SUPERVISED: Fields = dict.fromkeys(["gini", "adjusted_gain"], optional(float))  # which come last


def fields_for(columns: dict[str, Any]) -> Fields:
    """Some of `as_table`'s columns, with their types as Beam's schemas spell them."""
    nullable = {float | None: optional(float), str | None: optional(str)}
    return {name: nullable.get(kind, kind) for name, kind in columns.items()}


def boundary_fields(options: Options) -> Fields:
    fields: Fields = {"boundaries": _NUMBERS}
    if options.has_categories:
        fields["categories"] = typing.Sequence[_TEXTS]
    if options.special:
        fields["special"] = _TEXTS
    return fields


class _Typed(beam.PTransform):
    def __init__(self, owner: beam.PTransform) -> None:
        super().__init__(f"{owner.label}.as_rows")
        self._shown = owner.display_data()

    def display_data(self) -> dict[str, Any]:
        return dict(self._shown)


class AsRows(_Typed, TakesRows):
    """The rows of the `tables` that a transform gives. `value_fields` follow the common ones."""

    def __init__(
        self,
        owner: beam.PTransform,
        tables: TakesRows,
        by: Sequence[str],
        value_fields: Fields,
        last_fields: Fields | None = None,
    ) -> None:
        super().__init__(owner)
        self._last_fields = fields_for(as_table.LAST_COLUMNS) | (last_fields or {})
        self._tables = tables
        self._by = by
        self._value_fields = value_fields
        for name in by:
            if not schemas.is_field_name(name):
                raise UsageError(
                    f"a Beam schema cannot have a field {name!r}; "
                    "rename that column, or use as_tables()"
                )

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        result_fields = (
            _window_fields(table) | fields_for(as_table.FIRST_COLUMNS) | self._own_fields(table)
        )
        result_fields |= self._last_fields
        input_fields = schemas.fields_of(table.element_type) or {}
        key_types = [_key_type(schemas.arrow_type(input_fields.get(name))) for name in self._by]
        key_names = as_table.key_names(self._by, result_fields)
        fields = dict(zip(key_names, map(_key_hint, key_types), strict=True)) | result_fields
        to_rows = beam.FlatMap(_rows, key_types, list(fields))
        return table | self._tables | "Rows" >> to_rows.with_output_types(schemas.row_type(fields))

    def _own_fields(self, table: beam.PCollection) -> Fields:
        return self._value_fields

    def _screen(self, rows: beam.PCollection) -> Screen:
        return self._tables._screen(rows)


class SummariesAsRows(AsRows):
    """The rows of summaries, which also tell their pane where panes accumulate."""

    def _own_fields(self, table: beam.PCollection) -> Fields:
        if windows.panes_accumulate(table):
            return self._value_fields | {PANE_COLUMN: int}
        return self._value_fields


class SplitsAsRows(_Typed):
    def __init__(self, owner: beam.PTransform, lists: bool) -> None:
        super().__init__(owner)
        self._owner = owner
        self._lists = lists

    def expand(self, stats: beam.PCollection) -> beam.PCollection:
        fields = {"node": int, "feature": str, "threshold": optional(float), "missing": str}
        fields |= {"categories": optional(_TEXTS), "gain": float}
        sum_type = _NUMBERS if self._lists else float
        for name in splits.SIDE_COLUMNS:
            fields[name] = int if name.endswith("count") else sum_type
        fields["adjusted_gain"] = float
        row_type = schemas.row_type(_window_fields(stats) | fields)
        step = beam.Map(_split_row, self._lists).with_output_types(row_type)
        return stats | self._owner | "Rows" >> step


def _window_fields(pcoll: beam.PCollection) -> Fields:
    is_global = pcoll.windowing.windowfn == beam.window.GlobalWindows()
    return {} if is_global else dict.fromkeys(WINDOW_COLUMNS, Timestamp)


def _key_type(declared: pa.DataType | None) -> pa.DataType:
    """Other keys are known by their JSON text alone."""
    if declared is None or declared == pa.binary() or pa.types.is_nested(declared):
        return pa.string()
    return declared


def _key_hint(dtype: pa.DataType) -> Any:
    return optional(Timestamp) if dtype == schemas.TIME else schemas.hint_of(dtype)


def _rows(table: pa.Table, key_types: list[pa.DataType], names: list[str]) -> Iterator[Any]:
    for name, option in (("special", "special"), ("categories", "categorical")):
        if name in table.column_names[len(key_types) :] and name not in names:
            raise UsageError(
                f"the summaries were made with `{option}`, which as_rows() must be told too, as "
                "its schema is fixed before the job starts"
            )
    columns = [_values(_as_key(table[i], dtype)) for i, dtype in enumerate(key_types)]
    for name in names[len(key_types) :]:
        # A table leaves out the lists that none of its rows has anything in.
        columns.append(_values(table[name]) if name in table.column_names else [[]] * len(table))
    rows = zip(*columns, strict=True)
    return (beam.Row(**dict(zip(names, row, strict=True))) for row in rows)


def _as_key(column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    if dtype != pa.string() or not pa.types.is_duration(column.type):
        return column.cast(dtype)
    # Arrow would write a bare number of ticks.
    distinct, codes, _ = keys.factorize([column])
    return pa.chunked_array([pa.array(keys.parts(distinct), dtype).take(codes)])


def _values(column: pa.ChunkedArray) -> list[Any]:
    if column.type in (pa.float64(), _FLOAT_LISTS) and _has_infinity(column):
        return [_finite(value) for value in column.to_pylist()]
    if column.type != schemas.TIME:
        return list(column.to_pylist())
    return [
        None if micros is None else Timestamp(micros=micros)
        for micros in column.cast(pa.int64()).to_pylist()
    ]


def _has_infinity(column: pa.ChunkedArray) -> bool:
    floats = pc.list_flatten(column) if column.type == _FLOAT_LISTS else column
    return bool(pc.any(pc.is_inf(floats)).as_py())


def _finite(value: Any) -> Any:
    """Rows are for sinks, and those that write JSON refuse an infinity, as BigQuery's does."""
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if not isinstance(value, float) or not math.isinf(value):
        return value
    warn(
        "as_rows() gives an infinity as the largest float64; as_tables() and result objects keep it"
    )
    return math.copysign(sys.float_info.max, value)


def _split_row(split: Any, lists: bool, window: Any = beam.DoFn.WindowParam) -> Any:
    if not isinstance(split, Split):
        raise UsageError("as_rows() has no column for a key; apply beam.Values() to the statistics")
    if isinstance(split.left.leaf, list) and not lists:
        raise UsageError("these splits have several logits, so need as_rows(lists=True)")
    times = {
        name: Timestamp(micros=at)
        for name, at in zip(WINDOW_COLUMNS, bounds_of(window) or (), strict=False)
    }
    fields = {name: _finite(value) for name, value in splits.to_flat(split, lists).items()}
    return beam.Row(**times, **fields)
