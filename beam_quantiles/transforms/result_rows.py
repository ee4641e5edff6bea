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

from beam_quantiles.errors import UsageError, warn
from beam_quantiles.results import as_table
from beam_quantiles.sketch.coverage import PANE_COLUMN, WINDOW_COLUMNS
from beam_quantiles.sketch.options import Options
from beam_quantiles.transforms import schemas, windows
from beam_quantiles.transforms.result_tables import bounds_of
from beam_quantiles.transforms.schemas import Fields, optional
from beam_quantiles.trees import splits
from beam_quantiles.trees.splits import Split

_NUMBERS = typing.Sequence[float]
_FLOAT_LISTS = pa.list_(pa.float64())
_TEXTS = typing.Sequence[str]
MEASURED: Fields = dict.fromkeys(["gain", "information_value"], optional(float))
_FACTS: Fields = {"feature": str, "type": str, "count": int, "missing": int}
_FACTS |= {"min": optional(float), "max": optional(float), "rank_error": float}


def boundary_fields(options: Options) -> Fields:
    fields: Fields = {"boundaries": _NUMBERS} | (
        {"categories": typing.Sequence[_TEXTS]} if options.categorical else {}
    )
    return fields | ({"special": _TEXTS} if options.special else {})


class _Typed(beam.PTransform):
    def __init__(self, owner: beam.PTransform) -> None:
        super().__init__(f"{owner.label}.as_rows")
        self._shown = owner.display_data()

    def display_data(self) -> dict[str, Any]:
        return dict(self._shown)


class AsRows(_Typed):
    """The rows of the `tables` that a transform gives, whose last columns are its `own`."""

    def __init__(
        self, owner: beam.PTransform, tables: beam.PTransform, by: Sequence[str], own: Fields
    ) -> None:
        super().__init__(owner)
        self._tables, self._by, self._own = tables, by, own
        for name in (name for name in by if not schemas.is_field_name(name)):
            raise UsageError(
                f"a Beam schema cannot have a field {name!r}; "
                "rename that column, or use as_tables()"
            )

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        fields, given = (
            _window_fields(table) | _FACTS | self._last_fields(table),
            schemas.fields_of(table.element_type) or {},
        )
        kinds = [_key_type(schemas.arrow_type(given.get(name))) for name in self._by]
        hints = (
            optional(Timestamp) if kind == schemas.TIME else schemas.hint_of(kind) for kind in kinds
        )
        keys = dict(zip(as_table.key_names(self._by, fields), hints, strict=True))
        step = beam.FlatMap(_rows, kinds, list(keys | fields)).with_output_types(
            schemas.row_type(keys | fields)
        )
        return table | self._tables | "Rows" >> step

    def _last_fields(self, table: beam.PCollection) -> Fields:
        return self._own


class SummariesAsRows(AsRows):
    """The rows of summaries, which also tell their pane where panes accumulate."""

    def _last_fields(self, table: beam.PCollection) -> Fields:
        if windows.panes_accumulate(table):
            return self._own | {PANE_COLUMN: int}
        return self._own


class SplitsAsRows(_Typed):
    def __init__(self, owner: beam.PTransform, lists: bool) -> None:
        super().__init__(owner)
        self._owner, self._lists = owner, lists

    def expand(self, stats: beam.PCollection) -> beam.PCollection:
        fields = {"node": int, "feature": str, "threshold": optional(float), "missing": str}
        fields |= {"categories": optional(_TEXTS), "gain": float}
        for name in splits.SIDE_COLUMNS:
            fields[name] = int if name.endswith("count") else _NUMBERS if self._lists else float
        step = beam.Map(_split_row, self._lists).with_output_types(
            schemas.row_type(_window_fields(stats) | fields)
        )
        return stats | self._owner | "Rows" >> step


def _window_fields(pcoll: beam.PCollection) -> Fields:
    is_global = pcoll.windowing.windowfn == beam.window.GlobalWindows()
    return {} if is_global else dict.fromkeys(WINDOW_COLUMNS, Timestamp)


def _key_type(declared: pa.DataType | None) -> pa.DataType:
    """Other keys are known by their JSON text alone."""
    return (
        pa.string()
        if declared is None or declared == pa.binary() or pa.types.is_nested(declared)
        else declared
    )


def _rows(table: pa.Table, key_types: list[pa.DataType], names: list[str]) -> Iterator[Any]:
    keys = [column.cast(kind) for column, kind in zip(table.columns, key_types, strict=False)]
    # A table leaves out the lists that none of its rows has anything in.
    rest = (
        _values(table[name]) if name in table.column_names else [[]] * len(table)
        for name in names[len(keys) :]
    )
    return (
        beam.Row(**dict(zip(names, row, strict=True)))
        for row in zip(*map(_values, keys), *rest, strict=True)
    )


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
    """Rows are for sinks, and those that write JSON, as `WriteToBigQuery` does,
    refuse an infinity.
    """
    if isinstance(value, list):
        return [_finite(item) for item in value]
    if not isinstance(value, float) or not math.isinf(value):
        return value
    warn(
        "as_rows() gives an infinity as the largest float64; as_tables() and result objects keep it"
    )
    return math.copysign(sys.float_info.max, value)


def _split_row(split: Split, lists: bool, window: Any = beam.DoFn.WindowParam) -> Any:
    if isinstance(split.left.leaf, list) and not lists:
        raise UsageError("these splits have several logits, so need as_rows(lists=True)")
    times = {
        name: Timestamp(micros=at)
        for name, at in zip(WINDOW_COLUMNS, bounds_of(window) or (), strict=False)
    }
    fields = {name: _finite(value) for name, value in splits.to_flat(split, lists).items()}
    return beam.Row(**times, **fields)
