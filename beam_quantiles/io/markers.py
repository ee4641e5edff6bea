"""The user's own marks of a missing value, `na_values`, in columns that have a type.

They go by value, so -999 is also -999.0, in any format and width.
"""

import contextlib
import decimal
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts, sparse, types
from beam_quantiles.columns.shapes import as_map
from beam_quantiles.columns.values import is_list
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text import cells
from beam_quantiles.kernels import segments


def blanked(array: pa.Array, marks: Sequence[str]) -> pa.Array:
    """The array with null for each value that is marked, at any depth."""
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        is_kept = blanked(array.dictionary, marks).is_valid().take(array.indices)
        indices = pc.if_else(is_kept, array.indices, None)
        return pa.DictionaryArray.from_arrays(indices, array.dictionary, ordered=dtype.ordered)
    if pa.types.is_struct(dtype) and dtype.num_fields:
        children = [blanked(child, marks) for child in array.flatten()]
        fields = [field.with_nullable(True) for field in dtype]
        return pa.StructArray.from_arrays(children, fields=fields, mask=array.is_null())
    if pa.types.is_map(dtype):
        lengths, keys, items = sparse.map_entries(array)
        return as_map(lengths, np.asarray(array.is_null()), keys, blanked(items, marks))
    if is_list(dtype):
        lengths = array.value_lengths().fill_null(0).to_numpy()
        offsets = segments.offsets_of(lengths).astype(np.int32)
        items = blanked(array.flatten(), marks)
        return pa.ListArray.from_arrays(offsets, items, mask=array.is_null())
    if pa.types.is_union(dtype) and dtype.mode == "dense":
        children = [blanked(array.field(i), marks) for i in range(dtype.num_fields)]
        names = [field.name for field in dtype]
        return pa.UnionArray.from_dense(
            array.type_codes, array.offsets, children, names, dtype.type_codes
        )
    if layouts.is_json(dtype):
        return _blanked_json(array, marks)
    return _blanked_values(array, marks)


def _blanked_values(array: pa.Array, marks: Sequence[str]) -> pa.Array:
    dtype = array.type
    marked = _values_of(marks, dtype)
    if not marked:
        return array
    if pa.types.is_floating(dtype):
        floats = array.to_numpy(zero_copy_only=False)
        nearest = np.array(marked).astype(floats.dtype)  # as a float32 holds -999.9
        return pa.array(floats, mask=np.isin(floats, nearest) | np.asarray(array.is_null()))
    return pc.if_else(pc.is_in(array, pa.array(marked, dtype)), None, array)


def _blanked_json(array: pa.Array, marks: Sequence[str]) -> pa.Array:
    marked = {*marks, *_values_of(marks, pa.int64()), *_values_of(marks, pa.float64())}

    def without_marked(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: without_marked(item) for key, item in value.items()}
        return None if type(value) in (int, float, str) and value in marked else value

    texts = [
        text and json.dumps(without_marked(json.loads(text))) for text in array.storage.to_pylist()
    ]
    return array.type.wrap_array(pa.array(texts, array.type.storage_type))


def _values_of(marks: Sequence[str], dtype: pa.DataType) -> list[Any]:
    """The marks that a type can hold, as values of it."""
    if layouts.is_text(dtype) and not layouts.extension(dtype):
        return list(marks)
    values = []
    for mark in marks:
        with contextlib.suppress(ArithmeticError, ValueError, pa.ArrowException):
            values.append(_value_of(mark, dtype))
    return values


def _value_of(mark: str, dtype: pa.DataType) -> Any:
    """Raises an error if the type cannot hold it."""
    if pa.types.is_floating(dtype):
        return float(mark)
    if pa.types.is_decimal(dtype):
        return pa.scalar(decimal.Decimal(mark), dtype)
    if pa.types.is_integer(dtype):
        number = decimal.Decimal(mark)
        if number.adjusted() < 20 and number % 1 == 0:  # 1e999999 would take long to spell out
            return pa.scalar(int(number), dtype).as_py()
    if _is_time(dtype):
        text = pa.array([mark])
        cell_type = cells.infer(text, ReadOptions())
        if _is_time(cell_type.dtype):
            times, _ = cells.convert(text, cell_type, ReadOptions())
            return times.cast(dtype)[0]
    raise ValueError(mark)


def _is_time(dtype: pa.DataType) -> bool:
    return types.family(dtype) not in (None, "number", "null")
