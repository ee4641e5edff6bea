"""The user's own marks of a missing value.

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

from beam_quantiles.columns import encodings, sparse, types
from beam_quantiles.columns.batch import is_json
from beam_quantiles.columns.shapes import as_map
from beam_quantiles.columns.values import is_list
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text import cells


def blanked(array: pa.Array, marks: Sequence[str]) -> pa.Array:
    """With null for each value that is marked, at any depth."""
    kind = array.type
    if pa.types.is_dictionary(kind):
        kept = blanked(array.dictionary, marks).is_valid().take(array.indices)
        return pa.DictionaryArray.from_arrays(
            pc.if_else(kept, array.indices, None), array.dictionary, ordered=kind.ordered
        )
    if pa.types.is_struct(kind) and kind.num_fields:
        fields = [field.with_nullable(True) for field in kind]
        return pa.StructArray.from_arrays(
            [blanked(a, marks) for a in array.flatten()], fields=fields, mask=array.is_null()
        )
    if pa.types.is_map(kind):
        lengths, keys, items = sparse.map_entries(array)
        return as_map(lengths, np.asarray(array.is_null()), keys, blanked(items, marks))
    if is_list(kind):
        inner = array.flatten()
        offsets = np.append(0, np.cumsum(array.value_lengths().fill_null(0).to_numpy())).astype(
            np.int32
        )
        return pa.ListArray.from_arrays(offsets, blanked(inner, marks), mask=array.is_null())
    if pa.types.is_union(kind) and kind.mode == "dense":
        parts = [blanked(array.field(i), marks) for i in range(kind.num_fields)]
        return pa.UnionArray.from_dense(
            array.type_codes, array.offsets, parts, None, kind.type_codes
        )
    if is_json(kind):
        marked = {*marks, *_values(marks, pa.int64()), *_values(marks, pa.float64())}
        texts = [
            text and json.dumps(_without(json.loads(text), marked))
            for text in array.storage.to_pylist()
        ]
        return kind.wrap_array(pa.array(texts, kind.storage_type))
    if not (
        values := list(marks)
        if encodings.is_text(kind) and not encodings.extension(kind)
        else _values(marks, kind)
    ):
        return array
    if pa.types.is_floating(kind):  # as a float32 holds -999.9
        return pa.array(
            data := array.to_numpy(zero_copy_only=False),
            mask=np.isin(data, np.array(values).astype(data.dtype)) | np.asarray(array.is_null()),
        )
    return pc.if_else(pc.is_in(array, pa.array(values, kind)), None, array)


def _values(marks: Sequence[str], kind: pa.DataType) -> list[Any]:
    """Those of the marks that the type can hold."""
    found = []
    for mark in marks:
        with contextlib.suppress(ArithmeticError, ValueError, pa.ArrowException):
            if pa.types.is_floating(kind):
                found.append(float(mark))
            elif pa.types.is_decimal(kind):
                found.append(pa.scalar(decimal.Decimal(mark), kind))
            elif (
                pa.types.is_integer(kind)
                and (number := decimal.Decimal(mark)).adjusted() < 20
                and number % 1 == 0
            ):
                found.append(pa.scalar(int(number), kind).as_py())
            elif types.family(kind) not in (None, "number", "null"):
                spec = cells.infer(text := pa.array([mark]), ReadOptions())
                if types.family(spec.type) not in (None, "number", "null"):
                    found.append(cells.convert(text, spec, ReadOptions())[0].cast(kind)[0])
    return found


def _without(value: Any, marked: set[Any]) -> Any:
    if isinstance(value, dict):
        return {key: _without(item, marked) for key, item in value.items()}
    return None if type(value) in (int, float, str) and value in marked else value
