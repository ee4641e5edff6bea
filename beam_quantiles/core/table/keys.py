"""Group keys. A key is identified by its JSON text, so it means the same in Arrow, in rows and in a file."""

import decimal
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.core.table import literals, types
from beam_quantiles.core.table.values import TIMES, arrow_array, as_values, check_depth

NO_KEY = "[]"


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


def factorize(columns: Sequence[Any]) -> tuple[list[str], np.ndarray]:
    """The distinct keys of some columns (Arrow arrays or lists), and for each row which of them it has."""
    keys, codes = _factorize(columns[0])
    for column in columns[1:]:
        more, more_codes = _factorize(column)
        pairs, codes = np.unique(codes * len(more) + more_codes, return_inverse=True)
        keys = [f"{keys[pair // len(more)]},{more[pair % len(more)]}" for pair in pairs.tolist()]
    return [f"[{key}]" for key in keys], codes


def _factorize(column: Any) -> tuple[list[str], np.ndarray]:
    if isinstance(column, list) and check_depth(column) - {type(None)} == {str}:
        column = pa.array(column)
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if isinstance(column, pa.Array) and pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if isinstance(column, list):
        items, rows = column, np.arange(len(column))
    else:
        try:
            encoded = column.dictionary_encode(null_encoding="encode")
            items, rows = _items(encoded.dictionary), encoded.indices.fill_null(0).to_numpy()
        except pa.ArrowNotImplementedError:
            items, rows = column.to_pylist(), np.arange(len(column))
    distinct: dict[str, int] = {}
    codes = np.array([distinct.setdefault(_text(item), len(distinct)) for item in items or [None]], np.int64)
    return list(distinct), codes[rows]


def _items(array: pa.Array) -> list[Any]:
    if types.family(array.type) in (None, "number", "null"):
        return list(array.to_pylist())
    values = as_values(array)
    texts = literals.to_json(types.to_public(values.data, values.type), values.type)
    # Without trailing zeros, one instant is one key whatever its unit.
    trimmed = [re.sub(r"\.0+(?=Z?$)|(\.\d*[1-9])0+(?=Z?$)", r"\1", text) for text in texts]
    return [text if valid else None for text, valid in zip(trimmed, array.is_valid().to_pylist(), strict=True)]


def _text(item: Any) -> str:
    return str(item) if type(item) is int else json.dumps(_plain(item))


def _plain(item: Any) -> Any:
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
