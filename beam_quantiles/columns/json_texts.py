"""JSON written a column at a time.

Every function gives an Arrow array with the JSON text of each value, spelled as `json.dumps` would
spell it. A null in such an array stands for a value that is left out.
"""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts

_STRICT = json.JSONEncoder(allow_nan=False)
_AS_THEY_ARE = bytes(range(0x20, 0x7F)).translate(None, b'"\\')  # in JSON's strings
# Between these, neither Arrow nor Python writes a float with an exponent.
_LEAST_PLAIN = 1e-4
_MOST_PLAIN = 1e9


def of_each(values: Iterable[Any]) -> pa.Array:
    """Of Python's values, one at a time. For the few distinct ones of a column."""
    return pa.array(map(_STRICT.encode, values), pa.string())


def of_numbers(numbers: np.ndarray) -> pa.Array:
    """Of integers, booleans or floats. NaN is left out."""
    if numbers.dtype.kind != "f":
        return pa.array(np.ascontiguousarray(numbers)).cast(pa.string())
    floats = numbers.astype(np.float64)
    texts = of_floats(pa.array(floats, from_pandas=True))
    sizes = np.abs(floats)
    is_tiny = (sizes > 0) & (sizes < _LEAST_PLAIN)
    is_huge = (sizes > _MOST_PLAIN) & (sizes < np.inf)
    is_far = is_tiny | is_huge
    if not is_far.any():
        return texts
    in_python = pa.array(map(repr, floats[is_far].tolist()), pa.string())
    return pc.replace_with_mask(texts, pa.array(is_far), in_python)


def of_few_floats(floats: np.ndarray, digits: int | None = None) -> pa.Array:
    """The same for some float64 of which many are equal. They may be rounded to some `digits`."""
    encoded = pa.array(np.ascontiguousarray(floats).view(np.int64)).dictionary_encode()
    distinct = encoded.dictionary.to_numpy().view(np.float64)
    if digits:
        distinct = np.array([float(f"{each:.{digits}g}") for each in distinct.tolist()])
    return of_numbers(distinct).take(encoded.indices)


def of_floats(column: pa.Array) -> pa.Array:
    """With Arrow's exponents. A whole one keeps its point, and an infinity is a string."""
    texts = column.cast(pa.string())
    is_whole = pc.ascii_is_decimal(pc.ascii_ltrim(texts, "-"))
    texts = joined(texts, pc.if_else(is_whole, ".0", ""))
    if pc.any(pc.ends_with(texts, "inf")).as_py():
        texts = pc.if_else(pc.equal(texts, "inf"), '"Infinity"', texts)
        texts = pc.if_else(pc.equal(texts, "-inf"), '"-Infinity"', texts)
    return texts


def of_strings(strings: pa.Array) -> pa.Array:
    """In ASCII, and with "null" for a null. Few have a character that must be escaped."""
    strings = strings.cast(pa.string())
    if not layouts.characters(strings).tobytes().translate(None, _AS_THEY_ARE):
        quoted = layouts.wrapped(strings.fill_null(""), '"', '"')
        return pc.if_else(strings.is_valid(), quoted, "null") if strings.null_count else quoted
    as_list = strings.to_numpy(zero_copy_only=False).tolist()
    one_per_line = json.dumps(as_list, separators=("\n", ""))[1:-1]  # in one call
    return pc.split_pattern(pa.array([one_per_line]), "\n").flatten()


def lists(items: pa.Array, offsets: np.ndarray) -> pa.Array:
    """A list of each segment of the items."""
    return joined("[", between_commas(items, offsets), "]")


def objects(members: Mapping[str, pa.Array]) -> pa.Array:
    """An object for each row. The first member must never be left out."""
    (first_name, first_texts), *others = members.items()
    pieces: list[Any] = [f"{{{json.dumps(first_name)}: ", first_texts]
    for name, texts in others:
        label = f", {json.dumps(name)}: "
        if texts.null_count < len(texts):
            pieces += [
                pc.if_else(texts.is_valid(), label, "") if texts.null_count else label,
                texts,
            ]
    return pc.binary_join_element_wise(*pieces, "}", "", null_handling="replace")


def only_where(is_wanted: np.ndarray, texts: pa.Array) -> pa.Array:
    """The others are left out."""
    return pc.if_else(pa.array(np.ascontiguousarray(is_wanted)), texts, None)


def between_commas(items: pa.Array, offsets: np.ndarray) -> pa.Array:
    return pc.binary_join(pa.ListArray.from_arrays(offsets.astype(np.int32), items), ", ")


def joined(*pieces: Any) -> pa.Array:
    """Arrays of text and single strings, side by side."""
    return pc.binary_join_element_wise(*pieces, "")
