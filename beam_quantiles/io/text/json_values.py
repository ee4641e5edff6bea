"""Values that JSON has parsed, as Arrow columns. Each keeps the type that JSON gave it."""

import decimal
import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts, shapes, sparse
from beam_quantiles.columns.values import is_list, is_single_type
from beam_quantiles.errors import DataError
from beam_quantiles.io.text.lines import Fault, Faults

_SCALARS = {int, float, bool, type(None)}
# The parts of a mixed column. The last takes lists, objects, and whole numbers beyond 64 bits.
_PART_TYPES = (pa.string(), pa.int64(), pa.float64(), pa.bool_(), pa.uint64(), pa.json_())
_PART_OF_CLASS = {str: 0, type(None): 0, int: 1, float: 2, bool: 3}
_UNSIGNED_PART = 4
_JSON_PART = 5

_dumps = json.JSONEncoder(ensure_ascii=False).encode


def as_text(values: list[Any]) -> pa.Array:
    """Strings as they are, and other values as JSON."""
    texts = [value if isinstance(value, str | None) else _dumps(value) for value in values]
    return pa.array(texts, pa.string())


def unquoted(column: pa.Array) -> pa.Array:
    """The same, from a column of Arrow's JSON type."""
    texts = column.storage
    is_string = pc.starts_with(texts, '"').fill_null(False)
    strings = json.loads(f"[{','.join(texts.filter(is_string).to_pylist())}]")
    return pc.replace_with_mask(texts, is_string, pa.array(strings, pa.string()))


def as_cells(values: list[Any]) -> pa.Array:
    """For a column that is needed as numbers or times, and whose strings are read as cells are.

    A number is spelled without a decimal mark, 1.234 as 1234e-3, so it reads only one way.
    """
    return as_text([_without_mark(value) if type(value) is float else value for value in values])


def as_strings(values: list[Any]) -> pa.Array:
    """A column of text. If it has other values too, it is `mixed`."""
    if set(map(type, values)) <= {str, type(None)}:
        return pa.array(values, pa.string())
    return layouts.mixed(*_in_parts(values))


def each_in_its_type(values: list[Any]) -> pa.Array:
    """A column in which 1 and "1" stay two. It is `mixed` only if it has several types."""
    present = [value for value in values if value is not None]
    parts_in_use = set(map(_part_of, present))
    if len(parts_in_use) == 1 and _JSON_PART not in parts_in_use:
        return pa.array(values, _PART_TYPES[parts_in_use.pop()])
    return as_strings(values)


def nested_type(values: list[Any]) -> pa.DataType | None:
    """The type of a column of objects, or of lists of numbers. None for any other."""
    num_present = sum(value is not None for value in values)
    nested = [value for value in values if isinstance(value, list | dict)]
    if not nested or 2 * len(nested) < num_present:
        return None
    contents = (value.values() if isinstance(value, dict) else value for value in nested)
    items = list(itertools.chain.from_iterable(contents))
    item_type = pa.float64() if float in map(type, items) else pa.int64()

    if isinstance(nested[0], dict):
        if sparse.as_numbers(items) is None:
            return pa.json_()
        return pa.map_(pa.string(), item_type)

    while any(items) and all(isinstance(item, list | None) for item in items):
        items = list(itertools.chain.from_iterable(filter(None, items)))
    num_scalars = sum(type(item) in _SCALARS for item in items)
    return pa.list_(item_type) if 2 * num_scalars >= len(items) else None


def _words_in(column: str, entries: dict[str, Any]) -> Iterator[Fault]:
    for key, item in entries.items():
        if isinstance(item, str):
            yield Fault("is not a number", f"{column}[{key}]", item)


def as_nested(column: str, values: list[Any], dtype: pa.DataType, faults: Faults) -> pa.Array:
    """Adds to `faults` the rows whose values are not of a `nested_type`. Those become null."""
    array = _converted(values, dtype)
    if array is not None:
        return array

    if dtype == pa.json_():
        expected = "an object"
    elif is_list(dtype):
        expected = "a list of numbers"
    else:
        expected = "an object of numbers"
    for row, value in enumerate(values):
        if _converted([value], dtype) is None:
            fault = Fault(f"is not {expected}", column, _dumps(value))
            if pa.types.is_map(dtype) and isinstance(value, dict):
                fault = next(_words_in(column, value), fault)
            faults.setdefault(row, fault)

    good_values = [None if row in faults else value for row, value in enumerate(values)]
    array = _converted(good_values, dtype)
    if array is None:
        raise DataError(f"column {column!r} mixes values that no one type can hold")
    return array


def _converted(values: list[Any], dtype: pa.DataType) -> pa.Array | None:
    container = list if is_list(dtype) else dict
    if not all(isinstance(value, container | None) for value in values):
        return None
    if dtype == pa.json_():
        return as_json(values)
    try:
        array = shapes.from_objects(values)
    except DataError:
        return None
    if not any(values):  # nothing tells the items' type
        return pa.array(values, dtype)

    item_type = array.type.item_type if pa.types.is_map(array.type) else array.type
    while is_list(item_type):
        item_type = item_type.value_type
    return array if is_single_type(item_type) else None


def as_json(values: list[Any]) -> pa.Array:
    """A column of Arrow's JSON type."""
    texts = [None if value is None else _dumps(value) for value in values]
    return pa.json_().wrap_array(pa.array(texts, pa.string()))


def _in_parts(values: list[Any]) -> tuple[np.ndarray, list[pa.Array]]:
    codes = np.array(list(map(_part_of, values)), np.int8)
    *single, other = (
        list(itertools.compress(values, codes == code)) for code in range(len(_PART_TYPES))
    )
    return codes, [*map(pa.array, single, _PART_TYPES), as_json(other)]


def _part_of(value: Any) -> int:
    if type(value) is int and not -(2**63) <= value < 2**63:
        return _UNSIGNED_PART if 0 < value < 2**64 else _JSON_PART
    return _PART_OF_CLASS.get(type(value), _JSON_PART)


def _without_mark(number: float) -> str:
    if not math.isfinite(number):
        return _dumps(number)
    is_negative, digits, exponent = decimal.Decimal(repr(number)).as_tuple()
    return f"{'-' * is_negative}{''.join(map(str, digits))}e{exponent}"
