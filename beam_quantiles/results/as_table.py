"""Results as Arrow tables, with a row for each key and feature.

So that the schema is known in advance, values are float64 there, and times are in seconds.
`docs/reference/rules.md` lists the columns.
"""

import decimal
import json
from collections.abc import Container, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys
from beam_quantiles.errors import UsageError, warn
from beam_quantiles.kernels import segments
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import FIGURES
from beam_quantiles.results.table import SIDES, DriftTable, ResultTable
from beam_quantiles.sketch.coverage import WINDOW_COLUMNS, Interval
from beam_quantiles.tables.declared import is_given

KEY_METADATA = {b"beam_quantiles": b"key"}  # that marks a key's column
BOUND_SUFFIXES = ("_low", "_high")

# The columns that every table has, each with its Python type: before the values, and after them.
_SHOWN = {figure.name: figure for figure in FIGURES if figure.in_tables}
_BEFORE = {name: each.kind for name, each in _SHOWN.items() if each.in_tables == "before"}
_COUNTS = {name: kind for name, kind in _BEFORE.items() if kind is int}
FIRST_COLUMNS: dict[str, Any] = {"feature": str, "type": str, **_COUNTS}
FIRST_COLUMNS |= {"min": float | None, "max": float | None} | _BEFORE
LAST_COLUMNS: dict[str, Any] = {
    name: each.kind | None if each.default is None else each.kind
    for name, each in _SHOWN.items()
    if each.in_tables == "after"
}
# Likewise, those that drift adds.
DRIFT_COLUMNS: dict[str, Any] = {
    "only_in": str | None,
    **dict.fromkeys(["ks", "ks_low", "ks_high", "psi", "psi_low", "psi_high"], float | None),
    **dict.fromkeys(["missing_share", "reference_missing_share"], float | None),
    **dict.fromkeys(["reference_count", "reference_missing"], int),
}
ALARM_COLUMNS: dict[str, Any] = {"p_value": float | None, "alarm": str | None}

_TIME = pa.timestamp("us", "UTC")
_TEXTS = pa.list_(pa.string())


class Tabulated(NamedTuple):
    table: pa.Table
    num_rounded: int  # values that float64 cannot hold exactly


class _Columns:
    """Arrow columns that are being made of a table of results."""

    def __init__(self, results: ResultTable) -> None:
        self.results = results
        self.arrays: dict[str, pa.Array] = {}
        self.num_rounded = 0
        self._last_arrays = {name: _array(getattr(results, name)) for name in LAST_COLUMNS}

    def add_facts(self, window: Interval | None) -> None:
        """The columns that every kind of result has."""
        results = self.results
        if window is not None:
            for name, micros in zip(WINDOW_COLUMNS, window, strict=True):
                self.arrays[name] = pa.repeat(pa.scalar(micros, _TIME), len(results))
        type_names = pa.array([dtype.type.name for dtype in results.dtypes], pa.string())
        own = {"feature": results.row_names, "type": type_names.take(results.dtype_codes)}
        for name, sort_keys in (("min", results.min), ("max", results.max)):
            known = np.where(results.has_range, sort_keys, 0)  # the rest must not count as rounded
            own[name] = pa.array(self._floats(known, 1), mask=~results.has_range)
        self.arrays |= self._named(FIRST_COLUMNS, own)

    def add_drift(self, drift: DriftTable) -> None:
        only_in = pa.array(SIDES).take(_array(drift.only_in))
        alarm = pa.array(drift.alarm.copy(), pa.string(), drift.alarm == "")
        self.arrays |= self._named(DRIFT_COLUMNS, {"only_in": only_in})
        self._last_arrays |= self._named(ALARM_COLUMNS, {"alarm": alarm})

    def add_boundaries(self) -> None:
        results = self.results
        is_numeric = ~results.is_categorical
        floats = self._floats(results.values, results.sizes)[is_numeric.repeat(results.sizes)]
        offsets = segments.offsets_of(results.sizes * is_numeric).astype(np.int32)
        self.arrays["boundaries"] = pa.ListArray.from_arrays(offsets, floats)
        if not is_numeric.all():
            self.arrays["categories"] = _categories(results)
        if results.special_values.any():
            self.arrays["special"] = _special_values(results)

    def add_quantiles(self, probabilities: Sequence[float]) -> None:
        results = self.results
        by_suffix = {"": pa.array(self._floats(results.values, results.sizes))}
        if is_given(results.has_bounds):
            lacks_bounds = (~results.has_bounds).repeat(results.sizes)
            for suffix, sort_keys in zip(BOUND_SUFFIXES, (results.low, results.high), strict=True):
                floats = self._floats(sort_keys, results.sizes)
                by_suffix[suffix] = pa.array(floats, mask=lacks_bounds)

        first_values = pa.array(results.offsets[:-1], mask=results.sizes == 0)
        for number, probability in enumerate(probabilities):
            for suffix, floats in by_suffix.items():
                name = quantile_name(probability) + suffix
                self.arrays[name] = floats.take(pc.add(first_values, number))

    def add_evidence(self) -> None:
        last_names = ["gini", "psi" if is_given(self.results.fit) else "adjusted_gain"]
        self.arrays |= self._named(["gain", "information_value"], {})
        self._last_arrays |= self._named(last_names, {})

    def build(self, by: Sequence[str]) -> Tabulated:
        """The table of the key columns, and all that were added."""
        results = self.results
        self.arrays |= self._last_arrays  # so that the older columns keep their positions
        distinct_keys = keys.to_columns(results.keys, len(by), results.key_types)
        key_columns = [column.take(results.key_codes) for column in distinct_keys]
        key_fields = [
            pa.field(name, column.type, metadata=KEY_METADATA)
            for name, column in zip(key_names(by, self.arrays), key_columns, strict=True)
        ]
        other_fields = [pa.field(name, array.type) for name, array in self.arrays.items()]
        schema = pa.schema(key_fields + other_fields)
        table = pa.Table.from_arrays([*key_columns, *self.arrays.values()], schema=schema)
        return Tabulated(table, self.num_rounded)

    def _named(self, names: Iterable[str], own: dict[str, pa.Array]) -> dict[str, pa.Array]:
        """The results' columns of these names, unless `own` has them."""
        return {
            name: own[name] if name in own else _array(getattr(self.results, name))
            for name in names
        }

    def _floats(self, sort_keys: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
        floats, num_rounded = self.results.as_floats(sort_keys, sizes)
        self.num_rounded += num_rounded
        return floats


def of_results(
    results: ResultTable,
    by: Sequence[str],
    probabilities: Sequence[float] | None,
    window: Interval | None = None,
) -> Tabulated:
    """The table of quantiles at some `probabilities`; if those are None, of boundaries or drift."""
    columns = _Columns(results)
    columns.add_facts(window)
    if isinstance(results, DriftTable):
        columns.add_drift(results)
    if probabilities is None:
        columns.add_boundaries()
    else:
        columns.add_quantiles(probabilities)
    if results.has_evidence:
        columns.add_evidence()
    return columns.build(by)


def of_facts(
    results: ResultTable,
    by: Sequence[str],
    window: Interval | None,
    own_columns: dict[str, pa.Array],
) -> Tabulated:
    """A table with some columns of the caller's in the place of the values."""
    columns = _Columns(results)
    columns.add_facts(window)
    columns.arrays |= own_columns
    return columns.build(by)


def key_names(by: Sequence[str], other_columns: Container[str]) -> list[str]:
    """What the key columns are named beside some others."""
    names = [f"key_{name}" if name in other_columns else name for name in by]
    for name, new_name in zip(by, names, strict=True):
        if new_name != name and new_name in by:
            raise UsageError(f"the keys {name!r} and {new_name!r} would share a column; rename one")
    return names


def quantile_name(probability: float) -> str:
    """p50 for 0.5, and p99_9 for 0.999."""
    percent = (decimal.Decimal(repr(float(probability))) * 100).normalize()
    return f"p{percent:f}".replace(".", "_")


def with_agreed_keys(schemas: list[pa.Schema]) -> list[pa.Schema]:
    """A key that is text in some tables is so in all."""
    text_keys = {
        field.name
        for schema in schemas
        for field in schema
        if field.metadata == KEY_METADATA and field.type == pa.string()
    }

    def agreed(field: pa.Field) -> pa.Field:
        return field.with_type(pa.string()) if field.name in text_keys else field

    return [pa.schema(map(agreed, schema), schema.metadata) for schema in schemas]


def warn_of_rounding(count: int) -> None:
    if count:
        warn(
            f"values rounded to fit the table's float64: {count:,}; "
            "result objects and JSON are exact"
        )


def _array(column: np.ndarray) -> pa.Array:
    """A column as an Arrow array, with null for NaN."""
    return pa.array(np.ascontiguousarray(column), from_pandas=True)


def _categories(results: ResultTable) -> pa.Array:
    rows = [
        [list(map(keys.as_text, bucket)) for bucket in buckets]
        for buckets in conversion.categories_by_bucket(results)
    ]
    return pa.array(rows, pa.list_(_TEXTS))


def _special_values(results: ResultTable) -> pa.Array:
    encoded = pa.array(results.special_values).dictionary_encode()
    lists = [json.loads(text or "[]") for text in encoded.dictionary.to_pylist()]
    texts = [[keys.as_text(value) for value in values] for values in lists]
    return pa.array(texts, _TEXTS).take(encoded.indices)
