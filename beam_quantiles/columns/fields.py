"""Fields of nested columns, named as their features are: `data[value]`, `data[tags][url]`.

A field that is named is a column of its own. A real column of that name comes first.
"""

import json
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts
from beam_quantiles.errors import DataError


class Field(NamedTuple):
    column: str
    path: list[str]  # the keys that lead from the column to it


class Nameable:
    """Some columns' names, and those of any fields that they may have."""

    def __init__(self, columns: Iterable[str]) -> None:
        self._columns = set(columns)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and column_of(name, self._columns) in self._columns


def named(name: str, columns: Container[str]) -> Field | None:
    """The field that a name stands for. None if it is a column's, or lies in none of them."""
    if not isinstance(name, str) or not name.endswith("]") or name in columns:
        return None
    bracket = name.rfind("[")
    while bracket > 0:
        if name[:bracket] in columns:
            return Field(name[:bracket], name[bracket + 1 : -1].split("]["))
        bracket = name.rfind("[", 0, bracket)
    return None


def column_of(name: str, columns: Container[str]) -> str:
    """The column that must be read for a name."""
    field = named(name, columns)
    return field.column if field else name


def columns_of(names: Iterable[str], columns: Container[str]) -> list[str]:
    return list(dict.fromkeys(column_of(name, columns) for name in names))


def type_in(dtype: pa.DataType, path: list[str]) -> pa.DataType | None:
    """A field's type: null if only the values can tell, and None if there is no such field."""
    for key in path:
        dtype = layouts.plain_type(dtype)
        if layouts.is_json(dtype) or dtype == pa.null():
            return pa.null()
        if pa.types.is_map(dtype):
            dtype = layouts.type_of(dtype.item_field)
        elif pa.types.is_struct(dtype) and dtype.get_field_index(key) >= 0:
            dtype = layouts.type_of(dtype.field(key))
        else:
            return None
    return dtype


def inside(holders: Any, key: str) -> Any:
    """What each nested value has under a key. Both are an Arrow array, or a list."""
    if isinstance(holders, list):
        number = _as_number(key)
        return [_item_of(holder, key, number) for holder in holders]
    dtype = holders.type
    if pa.types.is_struct(dtype) and dtype.get_field_index(key) >= 0:
        items = pc.struct_field(holders, [dtype.get_field_index(key)])
        item_type = layouts.type_of(dtype.field(key))
        return items if item_type == items.type else item_type.wrap_array(items)
    if pa.types.is_map(dtype):
        wanted = _as_number(key) if pa.types.is_integer(dtype.key_type) else key
        if wanted is not None:
            return pc.map_lookup(holders, pa.scalar(wanted, dtype.key_type), "last")
    return pa.nulls(len(holders))


def taken_out(row: dict[str, Any], field: Field) -> Any:
    """Removes a field from a row of parsed JSON, and returns its value."""
    *outer_keys, last_key = field.path
    holder = row.get(field.column)
    for key in outer_keys:
        holder = holder.get(key) if type(holder) is dict else None
    return holder.pop(last_key, None) if type(holder) is dict else None


def opened(column: Any) -> Any:
    """A column as one plain Arrow array, or as a list if it holds JSON or Python's objects."""
    if isinstance(column, list):
        return column
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    array = layouts.plain(column)
    return parsed_objects(array) if layouts.is_json(array.type) else array


def parsed_objects(array: pa.Array) -> list[Any]:
    """The objects among some JSON values."""
    try:
        values = [text and json.loads(text) for text in array.storage.to_pylist()]
    except (ValueError, RecursionError) as error:
        raise DataError(f"a value is not valid JSON ({error})") from None
    return [value if type(value) is dict else None for value in values]


def _item_of(holder: Any, key: str, number: int | None) -> Any:
    if hasattr(holder, "_asdict"):
        holder = holder._asdict()
    if not isinstance(holder, Mapping):
        return None
    return holder.get(key if number is None or key in holder else number)


def _as_number(key: str) -> int | None:
    return int(key) if key.isascii() and key.removeprefix("-").isdigit() else None
