"""Nested values put together again: buckets in the shape of their column, and rows as Arrow."""

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import sparse
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES, as_mapping, as_table, is_row
from beam_quantiles.columns.notes import spelling_notes
from beam_quantiles.columns.sparse import Path, Sparse
from beam_quantiles.columns.values import arrow_array, is_single_type
from beam_quantiles.errors import about_column
from beam_quantiles.kernels import segments


def like_column(batch: Batch, name: str, groups: list[Sparse], results: list[pa.Array]) -> Any:
    """The nested column `name` with each entry replaced by its result, such as its bucket.

    `results[i]` has an item for each entry in `groups[i]`. Other entries are dropped.
    """
    column = batch.opened(name)
    if not isinstance(column, list):
        if pa.types.is_map(column.type) and is_single_type(column.type.item_type):
            lengths, keys, _ = sparse.map_entries(column)
            return as_map(lengths, np.asarray(column.is_null()), keys, results[0])
        if not pa.types.is_nested(column.type):
            return pa.nulls(len(column))
        if _is_fixed(column.type):
            by_path = {
                (*group.path, group.keys[0].as_py()): (group.rows, result)
                for group, result in zip(groups, results, strict=True)
            }
            return _like_struct(column, (), by_path)
        column = column.to_pylist(maps_as_pydicts="strict")

    results_by_row: list[dict[Path, Any]] = [{} for _ in column]
    for group, result in zip(groups, results, strict=True):
        paths = [tuple(map(str, (*group.path, key))) for key in group.keys.to_pylist()]
        entries = zip(group.rows.tolist(), group.codes.tolist(), result.to_pylist(), strict=True)
        for row, code, item in entries:
            results_by_row[row][paths[code]] = item
    for_rows = isinstance(batch.raw(name), list)
    mirrored = [
        _mirrored(value, (), row_results, for_rows)
        for value, row_results in zip(column, results_by_row, strict=True)
    ]
    return mirrored if for_rows else pa.array(mirrored)


def to_arrow(batch: Batch, names: Iterable[str] | None = None) -> pa.Table:
    """The batch, or some of its columns, as an Arrow table."""
    if isinstance(batch.source, ARROW_TABLES) and not batch.objects:
        if names is None:
            return as_table(batch.source)
        metadata = spelling_notes(batch.source.schema)
        return pa.table({name: _as_array(batch, name) for name in names}, metadata=metadata)
    names = batch.names if names is None else names
    return pa.table({name: _as_array(batch, name) for name in names})


def _as_array(batch: Batch, name: str) -> Any:
    column = batch.raw(name)
    with about_column(name):
        return from_objects(column) if isinstance(column, list) else column


def from_objects(objects: list[Any]) -> pa.Array:
    """Dicts of numbers become a map. Other dicts, and nested rows, become a struct."""
    are_dicts = all(isinstance(each, Mapping | None) for each in objects)
    if are_dicts and any(each is not None for each in objects):
        lengths, keys, items = sparse.flat_entries([each or {} for each in objects])
        numbers = sparse.as_numbers(items)
        if numbers is not None:
            return as_map(lengths, np.array([each is None for each in objects]), keys, numbers)
    return arrow_array(objects)


def as_map(lengths: np.ndarray, is_null: np.ndarray, keys: pa.Array, items: pa.Array) -> pa.Array:
    offsets = segments.offsets_of(lengths).astype(np.int32)
    with_nulls = pa.array(offsets, mask=np.append(is_null, False))
    return pa.MapArray.from_arrays(with_nulls, keys, items)


def _is_fixed(dtype: pa.DataType) -> bool:
    """Whether all rows have the same entries."""
    if pa.types.is_struct(dtype):
        return all(_is_fixed(field.type) for field in dtype)
    return not pa.types.is_map(dtype) and dtype != pa.json_()


def _like_struct(
    column: pa.Array,
    path: Path,
    results: dict[Path, tuple[np.ndarray, pa.Array]],
) -> pa.Array:
    """`results` has, for each entry, the rows that have it and a result for each of them."""
    children = {}
    for field, child in zip(column.type, column.flatten(), strict=True):
        child_path = (*path, field.name)
        if child_path in results:
            rows, result = results[child_path]
            positions = np.full(len(column), -1)
            positions[rows] = np.arange(len(rows))
            children[field.name] = result.take(pa.array(positions, mask=positions < 0))
        elif pa.types.is_struct(field.type):
            inner = _like_struct(child, child_path, results)
            if inner.type.num_fields:
                children[field.name] = inner
    if not children:
        return pa.nulls(len(column))
    return pa.StructArray.from_arrays(
        list(children.values()), list(children), mask=column.is_null()
    )


def _mirrored(value: Any, path: Path, results: dict[Path, Any], for_rows: bool) -> Any:
    """One row's nested value, with its `results` in the place of its entries."""
    if not is_row(value):
        return None
    is_dict = isinstance(value, Mapping)
    fields = {}
    for key, item in as_mapping(value).items():
        item_path = (*path, str(key))
        is_empty_field = item is None and not is_dict  # a named tuple keeps it
        if item_path in results or is_empty_field:
            fields[key] = results.get(item_path)
        elif is_row(item):
            inner = _mirrored(item, item_path, results, for_rows)
            if inner:
                fields[key] = inner

    if not for_rows:
        # Parquet has no struct without fields.
        return {str(key): item for key, item in fields.items()} or None
    return fields if is_dict else _named_tuple(tuple(fields))(*fields.values())


@functools.lru_cache(maxsize=256)
def _named_tuple(names: tuple[str, ...]) -> Any:
    """Made again by its names when it is unpickled."""
    base = collections.namedtuple("Buckets", names, rename=True)  # type: ignore[misc]
    return type("Buckets", (base,), {"__reduce__": lambda self: (_rebuilt, (names, tuple(self)))})


def _rebuilt(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _named_tuple(names)(*values)
