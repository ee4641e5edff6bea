"""Group keys.

A key is identified by its JSON text, so it means the same in Arrow, in rows and in a file.
"""

import contextlib
import datetime
import decimal
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings, literals, types
from beam_quantiles.columns.values import (
    TIMES,
    arrow_array,
    as_values,
    check_depth,
    encoded,
    is_missing,
)
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments

NO_KEY = "[]"
_MIXED = "mixed"  # in the place of a type's name
_AS_ARROW = {str, int, float, bool, datetime.date}  # Python values that mean the same there
_UNFIT = (pa.ArrowException, OverflowError, TypeError)


def encode(parts: Sequence[Any]) -> str:
    return "[" + ",".join(_text(part) for part in parts) + "]"


def decode(key: str, by: Sequence[str]) -> dict[str, Any]:
    return dict(zip(by, json.loads(key), strict=True))


def sort_order(key: str) -> list[tuple[int, Any]]:
    """Numbers first, then text, then null."""
    return [
        (0, part) if isinstance(part, int | float) else (2, "") if part is None else (1, str(part))
        for part in json.loads(key)
    ]


def factorize(columns: Sequence[Any]) -> tuple[pa.Array, np.ndarray, list[str]]:
    """The distinct keys of some columns (Arrow arrays or lists), which of them each row has, and
    the columns' types.
    """
    (texts, codes, _), *others = found = list(map(_factorize, columns))
    for more, more_codes, _ in others:
        pairs, codes = segments.renumbered(codes * len(more) + more_codes)
        texts = pc.binary_join_element_wise(
            texts.take(pairs // len(more)), more.take(pairs % len(more)), ","
        )
    return pc.binary_join_element_wise("[", texts, "]", ""), codes, [kind for _, _, kind in found]


def projected(keys: pa.Array, width: int, at: Sequence[int]) -> tuple[pa.Array, np.ndarray]:
    """The distinct keys that the parts `at` some positions make, and which of them each key
    becomes.
    """
    if not at:
        return pa.array([NO_KEY]), np.zeros(len(keys), np.int64)
    every = parts(keys)
    return factorize([every[i::width] for i in at])[:2]


def common_types(ours: Sequence[str], theirs: Sequence[str]) -> Sequence[str]:
    """The types of `by` columns that have come in both forms."""
    if not ours or not theirs:
        return ours or theirs
    return [
        a if b in (a, "null") else b if a == "null" else _common_type(a, b)
        for a, b in zip(ours, theirs, strict=True)
    ]


def shards(keys: pa.Array, count: int) -> np.ndarray:
    """For each key, which of `count` equal ranges the hash of its text is in.

    Every worker agrees.
    """
    offsets = np.frombuffer(keys.buffers()[1], np.int32)[keys.offset : keys.offset + len(keys) + 1]
    data, offsets = (
        np.frombuffer(keys.buffers()[2], np.uint8)[offsets[0] : offsets[-1]],
        offsets - offsets[0],
    )
    mixed = (
        data + (segments.ranges(1, segments.sizes(offsets)).astype(np.uint32) << 8)
    ) * np.uint32(0x9E3779B1)
    mixed ^= mixed >> 15
    return np.asarray(
        segments.reduce(np.add, mixed * np.uint32(0x85EBCA6B), offsets).astype(np.int64) * count
        >> 32
    )


def to_columns(keys: pa.Array, width: int, kinds: Sequence[str]) -> list[pa.Array]:
    """Keys as a column for each part: of its type if that is known, of what its values are if not,
    or else text.
    """
    every = parts(keys)
    return [_column(every[i::width], kinds[i] if kinds else "null") for i in range(width)]


def ranks(keys: pa.Array, width: int) -> np.ndarray:
    """Each key's place in `sort_order`."""
    every, names = parts(keys), list(map(str, range(width)))
    try:
        table = pa.table([pa.array(every[i::width]) for i in range(width)], names)
        order = (
            pc.sort_indices(table, [(name, "ascending") for name in names])
            if width
            else np.arange(len(keys))
        )
    except _UNFIT:
        order = sorted(range(len(keys)), key=list(map(sort_order, keys.to_pylist())).__getitem__)
    return np.argsort(order)


def parts(keys: pa.Array) -> list[Any]:
    """The values of all the keys, one after another."""
    inner = pc.utf8_slice_codeunits(keys, 1, -1).filter(pc.not_equal(keys, NO_KEY))
    return list(
        json.loads(
            f"[{pc.binary_join(pa.ListArray.from_arrays([0, len(inner)], inner), ',')[0].as_py()}]"
        )
    )


def _column(parts: list[Any], kind: str) -> pa.Array:
    if kind != _MIXED:
        with contextlib.suppress(*_UNFIT):
            column = pa.array(
                parts,
                pa.uint64() if kind == "uint64" else pa.string() if kind == "string" else None,
            )
            if not pa.types.is_nested(column.type):
                return column if kind in ("null", "string") else column.cast(types.from_name(kind))
    # Text that could be taken for a number keeps its quotes, so that 7 and "7" stay apart.
    quoted = re.compile(
        r"-?(0|[1-9]\d*)(\.\d+)?(e[-+]\d+)?|true|false|[\[{\"].*", re.DOTALL
    ).fullmatch
    plain = (
        part if part is None or (type(part) is str and not quoted(part)) else json.dumps(part)
        for part in parts
    )
    return pa.array(plain, pa.string())


def _common_type(a: str, b: str) -> str:
    try:
        return types.name_of(types.common_type(types.from_name(a), types.from_name(b)))
    except DataError:
        return _MIXED


def _factorize(column: Any) -> tuple[pa.Array, np.ndarray, str]:
    if (
        isinstance(column, list)
        and len(kinds := check_depth(column) - {type(None)}) < 2
        and kinds <= _AS_ARROW
    ):
        with contextlib.suppress(OverflowError):
            column = pa.array(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, pa.Array) and encodings.extension(
        (column := encodings.plain(column)).type
    ):
        column = column.storage
    if isinstance(column, list):
        return *_distinct(column), _MIXED
    try:
        items, codes = encoded(column)
    except pa.ArrowNotImplementedError:
        return *_distinct(column.to_pylist()), _MIXED
    if pa.types.is_integer(items.type):
        return items.cast(pa.string()).fill_null("null"), codes, types.name_of(items.type)
    if items.type in (pa.string(), pa.large_string()):
        lines = json.dumps(items.to_numpy(zero_copy_only=False).tolist(), separators=("\n", ""))[
            1:-1
        ]
        return pc.split_pattern(pa.array([lines]), "\n").flatten(), codes, "string"
    texts, merged = _distinct(_items(items) or [None])
    return texts, merged[codes], types.name_of(items.type) if types.family(items.type) else _MIXED


def _distinct(items: list[Any]) -> tuple[pa.Array, np.ndarray]:
    return encoded(pa.array(map(_text, items), pa.string()))


def _items(array: pa.Array) -> list[Any]:
    if types.family(array.type) in (None, "number", "null"):
        return list(array.to_pylist())
    values = as_values(array)
    texts = literals.to_json(types.to_public(values.data, values.type), values.type)
    # Without trailing zeros, one instant is one key whatever its unit.
    trimmed = [re.sub(r"\.0+(?=Z?$)|(\.\d*[1-9])0+(?=Z?$)", r"\1", text) for text in texts]
    return [
        text if valid else None
        for text, valid in zip(trimmed, array.is_valid().to_pylist(), strict=True)
    ]


def _text(item: Any) -> str:
    return str(item) if type(item) is int else json.dumps(_plain(item))


def _plain(item: Any) -> Any:
    if is_missing(item):
        return None
    if hasattr(item, "_asdict"):
        item = list(item)
    if isinstance(item, TIMES) or hasattr(item, "to_utc_datetime"):
        return _items(arrow_array([item]))[0]
    if isinstance(item, np.generic | np.ndarray):
        item = item.tolist()
    if isinstance(item, float | decimal.Decimal):
        if item != item:
            return None
        if abs(item) != np.inf and item == int(item):
            return int(item)
        exact = isinstance(item, float) or decimal.Decimal(repr(float(item))) == item
        return literals.number_to_json(float(item)) if exact else str(item).rstrip("0")
    if isinstance(item, bytes):
        return item.decode("latin-1")
    if isinstance(item, Mapping):
        return {str(name): _plain(item[name]) for name in sorted(item, key=str)}
    if isinstance(item, list | tuple):
        return [_plain(part) for part in item]
    return item if isinstance(item, bool | int | str | None) else str(item)
