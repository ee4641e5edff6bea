"""Values that JSON has parsed, as Arrow columns: as cells of text, or as lists and objects."""

import itertools
import json
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings, shapes, sparse
from beam_quantiles.columns.values import is_list, is_single_type
from beam_quantiles.errors import DataError
from beam_quantiles.io.text.lines import Fault, Faults

_SCALARS = {int, float, bool, type(None)}
_TYPE_CODES = {int: 1, float: 2, bool: 3}  # all else is text, with the code 0
_dumps = json.JSONEncoder(ensure_ascii=False).encode


def as_cells(values: list[Any]) -> pa.Array:
    """Strings as they are, and other values as JSON."""
    if values and set(map(type, values)) <= _SCALARS:
        listed = json.dumps(values)[1:-1]  # in one call, as none has a comma in it
        text = pc.split_pattern(pa.array([listed]), ", ").flatten()
        return pc.if_else(pc.equal(text, "null"), None, text)
    cells = [value if isinstance(value, str | None) else _dumps(value) for value in values]
    return pa.array(cells, pa.string())


def each_in_its_type(values: list[Any], tidy: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """A column in which 1 and "1" stay two. `tidy` gets the values that are text."""
    codes = np.array(list(map(_type_code, values)), np.int8)
    words, *others = (list(itertools.compress(values, codes == code)) for code in range(4))
    parts = [tidy(as_cells(words)), *map(pa.array, others, (pa.int64(), pa.float64(), pa.bool_()))]
    if len(np.unique(codes)) < 2:
        return parts[codes[0] if len(codes) else 0]
    return encodings.as_written(codes, parts)


def nested_type(values: list[Any]) -> pa.DataType | None:
    """The type of a column of objects, or of lists of numbers. Any other nesting is text."""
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
            faults.setdefault(row, Fault(f"is not {expected}", column, _dumps(value)))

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
        return dtype.wrap_array(as_cells(values))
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


def _type_code(value: Any) -> int:
    if type(value) is int and not -(2**63) <= value < 2**63:
        return 0
    return _TYPE_CODES.get(type(value), 0)
