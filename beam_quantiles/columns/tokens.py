"""Splits text at each of some characters, and drops the empty tokens, as TensorFlow does."""

import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts, lists
from beam_quantiles.columns.values import is_missing
from beam_quantiles.errors import DataError


def of_value(value: Any, delimiters: str) -> list[str] | None:
    """The tokens of some text, or of all the texts in a list."""
    if is_missing(value):
        return None
    if isinstance(value, list | np.ndarray):
        return [token for text in value for token in of_value(text, delimiters) or ()]
    if isinstance(value, bytes):
        value = value.decode()
    if not isinstance(value, str):
        raise DataError(f"only text can be split into tokens, not {value!r:.40}")
    return re.findall(f"[^{re.escape(delimiters)}]+", value)


def of_column(column: pa.Array | pa.ChunkedArray, delimiters: str) -> pa.Array:
    """The same for each row of a column."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    pooled = lists.pooled(column)
    texts = layouts.plain(column) if pooled is None else pooled.items
    if not layouts.is_text(texts.type) and texts.type != pa.null():
        raise DataError(f"only text can be split into tokens, not {layouts.describe(texts.type)}")

    any_delimiter = "".join(f"\\x{{{ord(character):x}}}" for character in delimiters)
    pieces = pc.split_pattern_regex(texts.cast(pa.string()), f"[{any_delimiter}]")
    rows = np.arange(len(column)) if pooled is None else pooled.rows
    rows = rows.repeat(pieces.value_lengths().fill_null(0).to_numpy())
    is_a_token = np.asarray(pc.not_equal(pieces.flatten(), ""))
    offsets = rows[is_a_token].searchsorted(np.arange(len(column) + 1)).astype(np.int32)
    items = pieces.flatten().filter(is_a_token)
    return pa.ListArray.from_arrays(offsets, items, mask=column.is_null())


def fits_a_vocabulary(token: Any) -> bool:
    """TensorFlow's is a file with a token on each line, so no text may be empty or break one."""
    return not isinstance(token, str) or (token != "" and "\n" not in token and "\r" not in token)
