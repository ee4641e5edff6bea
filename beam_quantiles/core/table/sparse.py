"""Sparse columns: an Arrow map, or a dict in each row, from feature name or index to number."""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.core import sorting
from beam_quantiles.core.errors import DataError, UsageError, about
from beam_quantiles.core.table.batch import ARROW_TABLES, Batch
from beam_quantiles.core.table.values import Values, arrow_array, as_values, encoded


class Sparse(NamedTuple):
    """The stored entries of a sparse column, row by row."""

    rows: np.ndarray  # each entry's row
    codes: np.ndarray  # each entry's position in `indices`
    indices: pa.Array  # the distinct feature names or numbers
    values: Values


def check_absent(absent: str) -> str:
    if absent not in ("missing", "zero"):
        raise UsageError(f"absent must be 'missing' or 'zero', not {absent!r}")
    return absent


def read(batch: Batch, name: str) -> Sparse:
    column = batch.raw(name)
    with about(f"column {name!r}"):
        if isinstance(column, list):
            lengths, indices, items = _from_dicts(column)
        else:
            lengths, indices, items = _from_arrow(column)
        rows, (distinct, codes) = np.repeat(np.arange(len(lengths)), lengths), encoded(indices)
        entries = Sparse(rows, codes, distinct, as_values(items))
        if entries.values.rows is not None:
            raise DataError("a sparse entry must be one number, not a list")
        pairs = sorting.sort(rows * len(entries.indices) + codes, None)[0]
        if len(repeated := pairs[1:][pairs[1:] == pairs[:-1]]):
            raise DataError(
                f"a row has the feature {entries.indices[repeated[0] % len(entries.indices)].as_py()!r} twice"
            )
    return entries


def like_column(batch: Batch, name: str, entries: Sparse, items: pa.Array) -> pa.Array | list[Any]:
    """A sparse column with the same stored entries as `name`, holding `items`."""
    column = batch.raw(name)
    if isinstance(column, list):
        flat = iter(items.to_pylist())
        return [dict(zip(row, flat, strict=False)) if isinstance(row, Mapping) else None for row in column]
    offsets = entries.rows.searchsorted(np.arange(batch.num_rows + 1))
    return _as_map(offsets, np.asarray(column.is_null()), _from_arrow(column)[1], items)


def to_arrow(batch: Batch, names: Iterable[str] | None = None) -> pa.Table:
    """The batch, or some of its columns, as an Arrow table, in which dicts of numbers are maps."""
    if isinstance(batch.source, ARROW_TABLES):
        return pa.table(batch.source if names is None else {name: batch.raw(name) for name in names})
    columns = {}
    for name in batch.names if names is None else names:
        if batch.is_sparse(name) and batch.text_sample(name) is None:
            with about(f"column {name!r}"):
                lengths, indices, items = _from_dicts(rows := batch.raw(name))
            columns[name] = _as_map(np.cumsum([0, *lengths]), np.array([row is None for row in rows]), indices, items)
        else:
            columns[name] = batch.array(name)
    return pa.table(columns)


def _as_map(offsets: np.ndarray, nulls: np.ndarray, indices: pa.Array, items: pa.Array) -> pa.Array:
    return pa.MapArray.from_arrays(pa.array(offsets.astype(np.int32), mask=np.append(nulls, False)), indices, items)


def _from_arrow(column: pa.Array | pa.ChunkedArray) -> tuple[np.ndarray, pa.Array, pa.Array]:
    array = column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    if array.null_count == len(array) and not pa.types.is_map(array.type):
        return np.zeros(len(array), np.int64), pa.array([], pa.int64()), pa.nulls(0)
    if not pa.types.is_map(array.type):
        raise DataError(f"expected a sparse column, not {array.type}")
    lists = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    indices, items = lists.flatten().flatten()
    indices = indices.dictionary_decode() if pa.types.is_dictionary(indices.type) else indices
    return pc.list_value_length(lists).fill_null(0).to_numpy(), _checked(indices), items


def _from_dicts(column: list[Any]) -> tuple[np.ndarray, pa.Array, pa.Array]:
    rows: list[Any] = [{} if row is None else row for row in column]
    if odd := [row for row in rows if not isinstance(row, Mapping)]:
        raise DataError(f"expected a dict from feature to number, not {odd[0]!r}")
    indices = list(itertools.chain.from_iterable(rows))
    if str in set(map(type, indices)):
        indices = list(map(str, indices))
    items = arrow_array(list(itertools.chain.from_iterable(row.values() for row in rows)))
    lengths = np.array(list(map(len, rows)), np.int64)
    return lengths, _checked(arrow_array(indices) if indices else pa.array([], pa.int64())), items


def _checked(indices: pa.Array) -> pa.Array:
    if indices.null_count or not (pa.types.is_integer(indices.type) or "string" in str(indices.type)):
        raise DataError(f"sparse features are named by text or whole numbers, not {indices.type} or null")
    return indices
