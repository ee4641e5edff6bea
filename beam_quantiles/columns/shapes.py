"""Nested values put together again: buckets in the shape of their column, and rows as Arrow."""

import collections
import functools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import sparse
from beam_quantiles.columns.batch import ARROW_TABLES, Batch, as_mapping, is_row
from beam_quantiles.columns.sparse import Path, Sparse
from beam_quantiles.columns.values import arrow_array, is_single_type
from beam_quantiles.errors import about


def like_column(batch: Batch, name: str, groups: list[Sparse], results: list[pa.Array]) -> Any:
    """A column of the same shape as `name`, with a result for each entry of each group, and without
    other entries.
    """
    column, is_rows = sparse.objects_of(batch, name), isinstance(batch.raw(name), list)
    if not isinstance(column, list):
        if pa.types.is_map(column.type) and is_single_type(column.type.item_type):
            lengths, keys, _ = sparse.map_entries(column)
            return as_map(lengths, np.asarray(column.is_null()), keys, results[0])
        if not pa.types.is_nested(column.type):
            return pa.nulls(len(column))
        if _is_fixed(column.type):
            return _like_struct(
                column,
                (),
                {
                    (*g.path, g.keys[0].as_py()): (g.rows, r)
                    for g, r in zip(groups, results, strict=True)
                },
            )
        column = column.to_pylist(maps_as_pydicts="strict")
    found: list[dict[Path, Any]] = [{} for _ in column]
    for group, result in zip(groups, results, strict=True):
        paths = [tuple(map(str, (*group.path, key))) for key in group.keys.to_pylist()]
        for row, code, item in zip(
            group.rows.tolist(), group.codes.tolist(), result.to_pylist(), strict=True
        ):
            found[row][paths[code]] = item
    mirrored = [
        _mirrored(value, (), own, is_rows) for value, own in zip(column, found, strict=True)
    ]
    return mirrored if is_rows else pa.array(mirrored)


def to_arrow(batch: Batch, names: Iterable[str] | None = None) -> pa.Table:
    """The batch, or some of its columns, as an Arrow table."""
    if isinstance(batch.source, ARROW_TABLES):
        return pa.table(
            batch.source if names is None else {name: batch.raw(name) for name in names}
        )
    columns = {}
    for name in batch.names if names is None else names:
        with about(f"column {name!r}"):
            columns[name] = from_objects(batch.raw(name))
    return pa.table(columns)


def from_objects(items: list[Any]) -> pa.Array:
    """Dicts of numbers become a map. Other dicts, and nested rows, become a struct."""
    first = next((item for item in items if item is not None), None)
    if all(isinstance(item, Mapping | None) for item in items) and first is not None:
        lengths, keys, inner = sparse.flat_entries([item or {} for item in items])
        if (numbers := sparse.as_numbers(inner)) is not None:
            return as_map(lengths, np.array([item is None for item in items]), keys, numbers)
    return arrow_array(items)


def as_map(lengths: np.ndarray, nulls: np.ndarray, keys: pa.Array, items: pa.Array) -> pa.Array:
    offsets = pa.array(
        np.append(0, np.cumsum(lengths)).astype(np.int32), mask=np.append(nulls, False)
    )
    return pa.MapArray.from_arrays(offsets, keys, items)


def _is_fixed(kind: pa.DataType) -> bool:
    """Whether all rows have the same entries."""
    return (
        all(_is_fixed(field.type) for field in kind)
        if pa.types.is_struct(kind)
        else not pa.types.is_map(kind) and kind != pa.json_()
    )


def _like_struct(
    column: pa.Array, path: Path, found: dict[Path, tuple[np.ndarray, pa.Array]]
) -> pa.Array:
    fields = {}
    for field, items in zip(column.type, column.flatten(), strict=True):
        if (own := (*path, field.name)) in found:
            at = np.full(len(column), -1)
            at[found[own][0]] = np.arange(len(found[own][0]))
            fields[field.name] = found[own][1].take(pa.array(at, mask=at < 0))
        elif (
            pa.types.is_struct(field.type)
            and (inner := _like_struct(items, own, found)).type.num_fields
        ):
            fields[field.name] = inner
    if not fields:
        return pa.nulls(len(column))
    return pa.StructArray.from_arrays(list(fields.values()), list(fields), mask=column.is_null())


def _mirrored(value: Any, path: Path, found: dict[Path, Any], is_rows: bool) -> Any:
    if not is_row(value):
        return None
    fields = {}
    for key, item in as_mapping(value).items():
        if (own := (*path, str(key))) in found or (item is None and not isinstance(value, Mapping)):
            fields[key] = found.get(own)
        elif is_row(item) and (inner := _mirrored(item, own, found, is_rows)):
            fields[key] = inner
    if not is_rows:
        # Parquet has no struct without fields.
        return {str(key): item for key, item in fields.items()} or None
    if isinstance(value, Mapping):
        return fields
    return _named_tuple(tuple(fields))(*fields.values())


@functools.lru_cache(maxsize=256)
def _named_tuple(names: tuple[str, ...]) -> Any:
    """Made again by its names when it is unpickled."""
    base = collections.namedtuple("Buckets", names, rename=True)  # type: ignore[misc]
    return type("Buckets", (base,), {"__reduce__": lambda self: (_rebuilt, (names, tuple(self)))})


def _rebuilt(names: tuple[str, ...], values: tuple[Any, ...]) -> Any:
    return _named_tuple(names)(*values)
