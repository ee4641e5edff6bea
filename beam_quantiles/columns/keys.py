"""Group keys.

A key is identified by its JSON text, so it means the same in Arrow, in rows and in a file.
"""

import contextlib
import datetime
import decimal
import functools
import itertools
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import json_texts, layouts, literals, spelling, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import (
    TIMES,
    Values,
    arrow_array,
    as_values,
    check_depth,
    encoded,
    is_missing,
    to_arrow,
)
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments

NO_KEY = "[]"
_AS_ARROW = {str, int, float, bool, datetime.date}  # Python values that mean the same there
_UNFIT = (pa.ArrowException, OverflowError, TypeError)
_LOOKS_LIKE_JSON = re.compile(r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?|true|false|[\[{\"].*", re.DOTALL)
_TYPES_BY_CLASS = {
    str: types.TEXT,
    int: types.INT64,
    float: types.FLOAT64,
    bool: types.BOOL,
    datetime.date: ValueType.named("date32"),
}


class Factorized(NamedTuple):
    """Some columns as keys."""

    keys: pa.Array  # the distinct ones, as text
    codes: np.ndarray  # which of them each row has
    types: list[ValueType]  # of the columns


class _OfOneColumn(NamedTuple):
    """Likewise for one column, without the brackets around a key."""

    texts: pa.Array
    codes: np.ndarray
    type: ValueType = types.MIXED


def encode(parts: Sequence[Any]) -> str:
    return "[" + ",".join(map(_text, parts)) + "]"


def decode(key: str, by: Sequence[str]) -> dict[str, Any]:
    return dict(zip(by, json.loads(key), strict=True))


def as_text(value: Any) -> str:
    """A JSON value for a column of text."""
    return value if isinstance(value, str) else json.dumps(value)


def type_of(part: Any) -> ValueType:
    """The type of one Python value, as a key or a category."""
    if type(part) in _TYPES_BY_CLASS:
        return _TYPES_BY_CLASS[type(part)]
    if isinstance(part, str):
        return types.TEXT
    is_a_time = isinstance(part, TIMES) or hasattr(part, "to_utc_datetime")
    if is_a_time or isinstance(part, np.number | np.bool_):
        return as_values([part]).type
    return types.MIXED


def sort_order(key: str) -> list[tuple[int, Any]]:
    """Numbers first, then text, then null."""
    order: list[tuple[int, Any]] = []
    for part in json.loads(key):
        if isinstance(part, int | float):
            order.append((0, part))
        elif part is not None:
            order.append((1, str(part)))
        else:
            order.append((2, ""))
    return order


def factorize(columns: Sequence[Any]) -> Factorized:
    """Finds the distinct keys in some columns, which are Arrow arrays or lists."""
    factorized = [_factorize(column) for column in columns]
    texts, codes, _ = factorized[0]
    for column in factorized[1:]:
        pairs, codes = segments.renumbered(codes * len(column.texts) + column.codes)
        left, right = np.divmod(pairs, len(column.texts))
        texts = pc.binary_join_element_wise(texts.take(left), column.texts.take(right), ",")
    keys = layouts.wrapped(texts, "[", "]")
    return Factorized(keys, codes, [column.type for column in factorized])


def projected(keys: pa.Array, width: int, kept: Sequence[int]) -> tuple[pa.Array, np.ndarray]:
    """The distinct keys that only the `kept` parts make, and which of them each key becomes."""
    if not kept:
        return pa.array([NO_KEY]), np.zeros(len(keys), np.int64)
    all_parts = parts(keys)
    factorized = factorize([all_parts[i::width] for i in kept])
    return factorized.keys, factorized.codes


def joined(first: pa.Array, second: pa.Array) -> pa.Array:
    """Each of the first keys, with the parts of the second one after its own."""
    beginnings = pc.utf8_slice_codeunits(first, 0, -1)
    separators = pc.if_else(pc.equal(first, NO_KEY), "", ",")
    return pc.binary_join_element_wise(
        beginnings, separators, pc.utf8_slice_codeunits(second, 1), ""
    )


def common_types(ours: Sequence[ValueType], theirs: Sequence[ValueType]) -> Sequence[ValueType]:
    """The types of `by` columns that have come in both forms."""
    if not ours or not theirs:
        return ours or theirs
    return [first.common_label(second) for first, second in zip(ours, theirs, strict=True)]


def shards(keys: pa.Array, count: int) -> np.ndarray:
    """For each key, which of `count` equal ranges its hash is in. Every worker agrees.

    Keys that may meet are in the same range.
    """
    keys = spelling.blurred(keys)
    characters = layouts.characters(keys)
    offsets = segments.offsets_of(pc.binary_length(keys).to_numpy())

    # Each character is mixed with its position, and a key's hash is the sum of those.
    positions = segments.ranges(1, segments.sizes(offsets)).astype(np.uint32)
    mixed = (characters + (positions << 8)) * np.uint32(0x9E3779B1)
    mixed ^= mixed >> 15
    hashes = segments.reduce(np.add, mixed * np.uint32(0x85EBCA6B), offsets)
    return np.asarray((hashes.astype(np.int64) * count) >> 32)


def to_columns(keys: pa.Array, width: int, key_types: Sequence[ValueType]) -> list[pa.Array]:
    """A column for each part: of its type if that is known, or of its values' type, or of text."""
    all_parts = parts(keys)
    key_types = key_types or [types.NULL] * width
    return [_column(all_parts[i::width], key_types[i]) for i in range(width)]


def ranks(keys: pa.Array, width: int) -> np.ndarray:
    """Each key's place in `sort_order`."""
    if not width:
        return np.arange(len(keys))
    all_parts = parts(keys)
    try:
        table = pa.table({str(i): pa.array(all_parts[i::width]) for i in range(width)})
        order = pc.sort_indices(table, [(name, "ascending") for name in table.column_names])
    except _UNFIT:  # a part has values of several types
        sort_orders = [sort_order(key) for key in keys.to_pylist()]
        order = sorted(range(len(keys)), key=sort_orders.__getitem__)
    return np.argsort(order)


def parts(keys: pa.Array) -> list[Any]:
    """The values of all the keys, one after another. They are parsed in one call."""
    with_commas = layouts.characters(layouts.wrapped(keys, "", ","))
    lists = json.loads(b"[" + with_commas[:-1].tobytes() + b"]")
    return list(itertools.chain.from_iterable(lists))


def _column(values: list[Any], key_type: ValueType) -> pa.Array:
    if key_type.typed() is not types.MIXED:
        with contextlib.suppress(*_UNFIT, DataError):
            column = _in_type(values, key_type.typed())
            if not pa.types.is_nested(column.type):
                return column
    spell = as_text if key_type.is_untyped else _as_cell
    return pa.array([None if value is None else spell(value) for value in values], pa.string())


def _in_type(values: list[Any], key_type: ValueType) -> pa.Array:
    if key_type is types.NULL:
        return pa.array(values)
    if key_type in (types.UINT64, types.TEXT):
        return pa.array(values, key_type.arrow)
    if not key_type.unit:
        return pa.array(values).cast(key_type.arrow)
    is_null = np.array([value is None for value in values], bool)
    ticks = np.zeros(len(values), np.int64)
    times = key_type.from_json([value for value in values if value is not None])
    ticks[~is_null] = times.astype(np.int64)
    return to_arrow(Values(ticks, key_type, is_null))


def _as_cell(value: Any) -> str:
    """Text that could be taken for a number keeps its quotes, so that 7 and "7" stay apart."""
    if type(value) is str and not _LOOKS_LIKE_JSON.fullmatch(value):
        return value
    return json.dumps(value)


def _factorize(column: Any) -> _OfOneColumn:
    column = _as_arrow_if_alike(column)
    if isinstance(column, list):
        return _OfOneColumn(*_distinct(column), _type_of_objects(column))
    if layouts.is_as_written(column.type) or layouts.is_mixed(column.type):
        return _OfOneColumn(*encoded(layouts.with_parts_converted(column, _texts_of)))
    try:
        distinct, codes = encoded(column)
    except pa.ArrowNotImplementedError:
        return _OfOneColumn(*_distinct(column.to_pylist()))

    if pa.types.is_integer(distinct.type):
        texts = distinct.cast(pa.string()).fill_null("null")
        return _OfOneColumn(texts, codes, ValueType.of(distinct.type))
    if distinct.type in (pa.string(), pa.large_string()):
        return _OfOneColumn(json_texts.of_strings(distinct), codes, types.TEXT)

    # Values that Arrow tells apart may be one key, as NaN and null are.
    texts, merged_codes = _distinct(_items(distinct) or [None])
    value_type = ValueType.of(distinct.type) if types.family(distinct.type) else types.MIXED
    return _OfOneColumn(texts, merged_codes[codes], value_type)


def _texts_of(column: pa.Array) -> pa.Array:
    """The text of each value."""
    if not len(column):
        return pa.array([], pa.string())
    texts, codes, _ = _factorize(column)
    return texts.take(codes)


def _type_of_objects(items: list[Any]) -> ValueType:
    """The type that all of them have as keys."""
    present = [item for item in items if not is_missing(item)]
    forms = {(type(item), getattr(item, "tzinfo", None) is None): item for item in present}
    return functools.reduce(ValueType.common_label, map(type_of, forms.values()), types.NULL)


def _as_arrow_if_alike(column: Any) -> pa.Array | list[Any]:
    """A list stays one if Arrow would change a value of it."""
    if isinstance(column, list):
        classes = check_depth(column) - {type(None)}
        if len(classes) > 1 or not classes <= _AS_ARROW:
            return column
        try:
            return pa.array(column)
        except OverflowError:
            return column
    if isinstance(column, pa.ChunkedArray):
        column = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    column = layouts.plain(column)
    return column.storage if layouts.extension(column.type) else column


def _distinct(items: list[Any]) -> tuple[pa.Array, np.ndarray]:
    return encoded(pa.array(map(_text, items), pa.string()))


def _items(array: pa.Array) -> list[Any]:
    """An array's items as Python values, with times as text."""
    if types.family(array.type) in (None, "number", "null"):
        return list(array.to_pylist())
    values = as_values(array)
    texts = values.type.to_json(values.type.to_public(values.data))
    # Without trailing zeros, one instant is one key whatever its unit.
    trimmed = [re.sub(r"\.0+(?=Z?$)|(\.\d*[1-9])0+(?=Z?$)", r"\1", text) for text in texts]
    are_valid = array.is_valid().to_pylist()
    return [text if is_valid else None for text, is_valid in zip(trimmed, are_valid, strict=True)]


def _text(item: Any) -> str:
    if type(item) is str:
        return json.encoder.encode_basestring_ascii(item)
    return str(item) if type(item) is int else json.dumps(_plain(item))


def _plain(item: Any) -> Any:
    """The JSON value that stands for it, and for all values that are equal to it."""
    if is_missing(item):
        return None
    if hasattr(item, "_asdict"):
        item = list(item)
    if isinstance(item, TIMES) or hasattr(item, "to_utc_datetime"):
        return _items(arrow_array([item]))[0]
    if isinstance(item, np.generic | np.ndarray):
        item = item.tolist()
    if isinstance(item, float | decimal.Decimal):
        return _plain_number(item)
    if isinstance(item, bytes):
        return _text_of_bytes(item)
    if isinstance(item, Mapping):
        return {str(name): _plain(item[name]) for name in sorted(item, key=str)}
    if isinstance(item, list | tuple):
        return [_plain(part) for part in item]
    return item if isinstance(item, bool | int | str | None) else str(item)


def _text_of_bytes(data: bytes) -> str:
    """TensorFlow holds all text as UTF-8 bytes. Of any others, each is one character."""
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _plain_number(number: float | decimal.Decimal) -> int | float | str | None:
    if number != number:
        return None
    if abs(number) != np.inf and number == int(number):
        return int(number)
    if isinstance(number, float) or decimal.Decimal(repr(float(number))) == number:
        return literals.number_to_json(float(number))
    digits, mark, exponent = str(number).partition("E")  # it has more digits than a float
    return digits.rstrip("0") + mark + exponent
