"""Arrow tables as a TFRecord file of Examples. `decoding.py` shows how those are laid out."""

import functools
from collections.abc import Callable
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.apply.encoding import TYPES
from beam_quantiles.columns import layouts, types
from beam_quantiles.columns.values import as_values, is_list
from beam_quantiles.errors import DataError, about_column, warn
from beam_quantiles.io.text import cell_text
from beam_quantiles.io.tfrecord import framing
from beam_quantiles.io.tfrecord.decoding import FIRST_FIELD, SECOND_FIELD, Kind
from beam_quantiles.kernels import segments

_ROWS_AT_ONCE = 8_192
_WHOLE_IN_A_FLOAT32 = 2**24  # it holds every whole number up to this
_NOTHING = pa.scalar(b"")


class TfRecordWriter:
    """A null is a feature that is left out. Times are ISO 8601 text, and booleans 0 and 1."""

    num_escaped = 0  # as `CsvWriter` has

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write_table(self, table: pa.Table) -> None:
        for first in range(0, table.num_rows, _ROWS_AT_ONCE):
            examples = examples_of(table.slice(first, _ROWS_AT_ONCE))
            self._stream.write(framing.framed(examples.to_numpy(zero_copy_only=False).tolist()))

    def close(self) -> None:
        """A TFRecord file has no footer."""


def examples_of(table: pa.Table) -> pa.Array:
    """Each row as the bytes of an Example."""
    pieces = [pa.repeat(_NOTHING, table.num_rows)]
    # Our own encodings are inputs of a model, whose float32 is no surprise.
    encoded = {f"{name}_{encode}" for name in table.column_names for encode in TYPES}
    for name in table.column_names:
        column = layouts.column_of(table, name).combine_chunks()
        with about_column(name):
            kind, values = _values_of_rows(None if name in encoded else name, column)
        headers = _headers(values, functools.partial(_entry_header, name.encode(), kind))
        pieces += [headers.fill_null(_NOTHING), values.fill_null(_NOTHING)]
    examples = _as_first_fields(pc.binary_join_element_wise(*pieces, _NOTHING))
    if (pc.max(pc.binary_length(examples)).as_py() or 0) > limits.ROW_BYTES:
        raise DataError(f"an Example {limits.TOO_LONG}")
    return examples


def _values_of_rows(name: str | None, column: pa.Array) -> tuple[Kind, pa.Array]:
    """Each row's values, as the bytes within its list. Without a `name`, any may be rounded."""
    column = layouts.plain(column)
    if is_list(column.type):
        items = layouts.plain(column.flatten())
        counts = column.value_lengths().fill_null(0).to_numpy()
    else:
        items = column.drop_null()
        counts = np.asarray(column.is_valid())
    kind, item_offsets, data = _encoded(name, items)

    offsets = item_offsets[segments.offsets_of(counts)].astype(np.int32)
    validity = column.is_valid().buffers()[1]
    buffers = [validity, pa.py_buffer(offsets), pa.py_buffer(data)]
    return kind, pa.Array.from_buffers(pa.binary(), len(column), buffers)


def _encoded(name: str | None, items: pa.Array) -> tuple[Kind, np.ndarray, Any]:
    """The kind of some values, the offsets of their bytes, and those bytes."""
    if pa.types.is_nested(items.type):
        raise DataError(
            f"an Example holds single values and flat lists, and not {items.type}; "
            "leave the column out, or write Parquet or JSON Lines"
        )
    if items.null_count and not pa.types.is_floating(items.type):
        raise DataError("a list holds a null, which an Example cannot; see `missing`")

    if types.family(items.type) != "number" and not pa.types.is_decimal(items.type):
        texts = items if "binary" in str(items.type) else cell_text.of(items)
        fields = _as_first_fields(texts.cast(pa.binary()))
        lengths = pc.binary_length(fields).to_numpy()
        return Kind.BYTES, segments.offsets_of(lengths), fields.buffers()[2] or b""
    numbers = as_values(items).data
    if numbers.dtype.kind == "f":
        return Kind.FLOAT, 4 * np.arange(len(numbers) + 1), _as_float32(name, numbers)
    if numbers.max(initial=0) > np.iinfo(np.int64).max:
        raise DataError(f"{numbers.max()} is too large for an Example's int64")
    return Kind.INT64, *_varints(numbers.astype(np.int64).view(np.uint64))


def _as_float32(name: str | None, numbers: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore"):
        narrow = numbers.astype("<f4")
    is_changed = (narrow != numbers) & ~np.isnan(numbers)
    if np.isinf(narrow[is_changed]).any():
        largest = np.abs(numbers[is_changed]).max()
        raise DataError(f"{largest:g} is too large for an Example's float32")
    if name is None or not is_changed.any():
        return narrow

    loses_digits = (np.abs(numbers) > _WHOLE_IN_A_FLOAT32) & (narrow != np.trunc(numbers))
    if loses_digits.any():
        raise DataError(
            f"{float(numbers[loses_digits][0])} would become {float(narrow[loses_digits][0]):.0f} "
            "in an Example's float32; make the column whole numbers or text, or leave it out"
        )
    warn(f"column {name!r} is rounded to float32, as an Example has no wider float")
    return narrow


def _varints(numbers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The offsets of each number's bytes, and the bytes: seven bits in each, the lowest first."""
    most_bytes = max(-(-int(numbers.max(initial=0)).bit_length() // 7), 1)
    remainders = numbers[:, None] >> np.arange(0, 7 * most_bytes, 7, dtype=np.uint64)
    is_needed = remainders > 0
    is_needed[:, 0] = True
    matrix = (remainders & 0x7F).astype(np.uint8)
    matrix[:, :-1] |= is_needed[:, 1:] * np.uint8(0x80)
    return segments.offsets_of(is_needed.sum(axis=1)), matrix[is_needed]


def _as_first_fields(contents: pa.Array) -> pa.Array:
    headers = _headers(contents, functools.partial(_field_header, FIRST_FIELD))
    return pc.binary_join_element_wise(headers, contents, _NOTHING)


def _headers(contents: pa.Array, header_of: Callable[[int], bytes]) -> pa.Array:
    """What comes before each of the contents depends only on its length, and lengths are few."""
    lengths = pc.binary_length(contents).dictionary_encode()
    headers = pa.array(map(header_of, lengths.dictionary.to_pylist()), pa.binary())
    return headers.take(lengths.indices)


@functools.lru_cache(maxsize=1 << 14)
def _entry_header(name: bytes, kind: Kind, length: int) -> bytes:
    """All of a feature's entry that comes before its values, built from the inside out."""
    header = b""
    if kind != Kind.BYTES and length:  # numbers are packed into one field
        header = _field_header(FIRST_FIELD, length)
    header = _field_header(kind, len(header) + length) + header
    header = _field_header(SECOND_FIELD, len(header) + length) + header
    header = _field_header(FIRST_FIELD, len(name)) + name + header
    return _field_header(FIRST_FIELD, len(header) + length) + header


@functools.lru_cache(maxsize=1 << 14)
def _field_header(tag: int, length: int) -> bytes:
    _, length_bytes = _varints(np.array([length], np.uint64))
    return bytes([tag]) + length_bytes.tobytes()
