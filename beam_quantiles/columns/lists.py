"""Columns of lists, whose items are pooled into one feature."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import layouts
from beam_quantiles.columns.values import Values, check_depth, is_list, is_missing
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments

_LISTS = (list, np.ndarray)


class Pooled(NamedTuple):
    """The items of a column of lists, at any depth."""

    items: Any  # an Arrow array, or Python's objects
    rows: np.ndarray  # which each came from
    shape: pa.Array  # lists like the column's


def holds_lists(column: Any) -> bool:
    """The column is an Arrow array, or a list of Python's objects."""
    if isinstance(column, list):
        return bool(check_depth(column) & set(_LISTS))
    return is_list(layouts.plain_type(column.type))


def pooled(column: Any) -> Pooled | None:
    """None unless the column `holds_lists`."""
    if not holds_lists(column):
        return None
    if isinstance(column, list):
        return _of_objects(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    items = layouts.plain(column)
    rows = np.arange(len(items))
    while is_list(items.type):
        rows = rows.repeat(items.value_lengths().fill_null(0).to_numpy())
        items = layouts.plain(items.flatten())
    return Pooled(items, rows, column)


def of_single_values(column: pa.Array) -> pa.Array:
    """Each value in a list of its own. A null stays null."""
    offsets = segments.offsets_of(np.asarray(column.is_valid())).astype(np.int32)
    return pa.ListArray.from_arrays(offsets, column.drop_null(), mask=column.is_null())


def with_empty_rows(values: Values, num_rows: int) -> Values:
    """Pooled values, with a missing one for each row whose list is null or empty."""
    if values.rows is None:
        return values
    empty_rows = np.flatnonzero(np.bincount(values.rows, minlength=num_rows) == 0)
    if not len(empty_rows):
        return values
    places = values.rows.searchsorted(empty_rows)
    missing = np.zeros(len(values.data), bool) if values.missing is None else values.missing
    return Values(
        np.insert(values.data, places, 0),
        values.type,
        missing=np.insert(missing, places, True),
        rows=np.insert(values.rows, places, empty_rows),
    )


def _of_objects(column: list[Any]) -> Pooled:
    for cell in column:
        if not isinstance(cell, _LISTS) and not is_missing(cell):
            raise DataError(f"it holds both lists and single values such as {cell!r:.40}")
    try:
        shape = pa.array([_emptied(cell) for cell in column])
    except pa.ArrowException:
        raise DataError("its lists are not all of one depth") from None
    lists = pooled(shape)
    assert lists is not None
    items = [item for cell in column if isinstance(cell, _LISTS) for item in _items_of(cell)]
    if len(items) != len(lists.rows):
        raise DataError("its lists are not all of one depth")
    return Pooled(items, lists.rows, shape)


def _emptied(value: Any) -> Any:
    """The same lists, with None for each item."""
    return [_emptied(item) for item in value] if isinstance(value, _LISTS) else None


def _items_of(items: Any) -> Iterator[Any]:
    holds_lists = any(isinstance(item, _LISTS) for item in items)
    for item in items:
        if isinstance(item, _LISTS):
            yield from _items_of(item)
        elif not (holds_lists and is_missing(item)):  # which is a null list
            yield item
