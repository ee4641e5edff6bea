"""From the user's table to the values that XGBoost will compare, refusing what it cannot use."""

from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings
from beam_quantiles.columns.batch import is_row_names
from beam_quantiles.errors import DataError
from beam_quantiles.io.read import ReadTable
from beam_quantiles.training.settings import Settings

# The columns that are added to the features.
TARGET = "=target"
WEIGHT = "=weight"
_SAMPLE_ROWS = 10_000


def read(pipeline: beam.Pipeline, label: str, path: str, settings: Settings) -> Any:
    """Two outputs: tables as `rows`, and warnings for the user as `notes`."""
    needed = None
    if settings.columns:
        weight = [settings.weight] if settings.weight else []
        names = [*settings.columns, *settings.categorical, settings.target, *weight]
        needed = list(dict.fromkeys(names))
    convert = beam.FlatMap(_convert, settings).with_outputs("notes", main="rows")
    return pipeline | label >> ReadTable(path, needed) | f"{label}Float32" >> convert


def as_float32(table: pa.Table, settings: Settings) -> tuple[pa.Table, list[str]]:
    """The usable rows, with `TARGET`, `WEIGHT` and the features; and notes for the user."""
    notes = []
    target = table[settings.target].cast(pa.float64()).to_numpy()
    weights = np.ones(len(table))
    if settings.weight:
        weights = table[settings.weight].cast(pa.float64()).to_numpy()
    is_usable = ~np.isnan(target) & (weights > 0)
    if not is_usable.all():
        notes.append("rows without a target or a positive weight are left out")
        table = table.filter(is_usable)
    _check_target(target[is_usable], settings)

    names = settings.columns or _numeric_columns(table)
    if not settings.columns:
        for name in set(table.column_names) - {*names, *settings.categorical}:
            advice = "name it in `categorical` if it holds categories"
            notes.append(f"the column {name!r} is left out, as it holds no numbers; {advice}")

    columns = {TARGET: target[is_usable], WEIGHT: weights[is_usable]}
    for name in dict.fromkeys([*names, *settings.categorical]):
        if name in (settings.target, settings.weight) and name not in settings.categorical:
            continue
        if set(name) & set("[]<"):
            raise DataError(
                f"column {name!r}: XGBoost takes no name with [, ] or <; "
                "rename it, or see --columns"
            )
        if name in settings.categorical:
            columns[name] = table[name]
            continue
        columns[name] = _narrowed(name, table[name])
        # Rounding 0.1 does no harm; making distinct values equal does.
        if _count_distinct(columns[name]) < 0.99 * _count_distinct(table[name]):
            notes.append(f"float32 merges distinct values of the column {name!r}")
    return pa.table(columns), notes


def integer_types(table: pa.Table, settings: Settings) -> Iterator[tuple[str, str]]:
    """Each categorical column of whole numbers with its type, which XGBoost matches a frame by."""
    for name in settings.categorical:
        dtype = encodings.plain_type(table[name].type)
        if pa.types.is_integer(dtype):
            yield name, str(dtype)
        elif not encodings.is_text(dtype) and dtype != pa.null():
            raise DataError(
                f"column {name!r}: XGBoost's categories are text or whole numbers, not {dtype}"
            )


def _convert(table: pa.Table, settings: Settings) -> Iterator[Any]:
    converted, notes = as_float32(table, settings)
    for note in notes:
        yield beam.pvalue.TaggedOutput("notes", note)
    yield converted


def _check_target(target: np.ndarray, settings: Settings) -> None:
    is_no_probability = settings.loss == "logistic" and ((target < 0) | (target > 1)).any()
    if is_no_probability or np.isinf(target).any():
        raise DataError(
            f"column {settings.target!r}: a target is infinite, or outside 0 to 1 for logistic loss"
        )


def _numeric_columns(table: pa.Table) -> list[str]:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return [
        field.name
        for field in table.schema
        if any(test(field.type) for test in tests) and not is_row_names(field.name)
    ]


def _narrowed(name: str, column: pa.ChunkedArray) -> pa.ChunkedArray:
    floats = column.cast(pa.float32(), safe=False)
    if pc.any(pc.is_inf(floats)).as_py():
        raise DataError(
            f"column {name!r}: a value is infinite as a float32, which XGBoost does not take"
        )
    return floats


def _count_distinct(column: pa.ChunkedArray) -> int:
    return int(pc.count_distinct(column[:_SAMPLE_ROWS]).as_py())
