"""The n-th smallest or largest element of each row."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from beam_quantiles import kernels
from beam_quantiles.columns import types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import Values, as_values, to_arrow
from beam_quantiles.errors import DataError, UsageError, about, about_column, check_integer
from beam_quantiles.kernels import reference, segments

# Row lengths. Beyond both, a partition is the fastest.
_NETWORK_UP_TO = 64
_SORT_UP_TO = 128
_COMPILED = {np.dtype(name) for name in ("float32", "float64", "int32", "int64")}


def nth_element(x: ArrayLike, n: int, reverse: bool = False) -> np.ndarray:
    """The element that would be at position `n`, from 0, if the last axis were sorted.

    With `reverse` it is sorted in descending order. The dtype is kept, the last axis is dropped,
    and `x` is unchanged. NaN counts as larger than every number. One row gives a NumPy scalar.

    Example:
        >>> bq.nth_element([[5, 1, 9], [2, 8, 4]], 1).tolist()
        [5, 4]
    """
    n = check_n(n)
    array = _as_array(x)
    if not array.ndim:
        raise UsageError("x must have at least one dimension")
    length = array.shape[-1]
    if n >= length:
        raise UsageError(f"n must be below the length of the last axis, {length}, not {n}")
    selected = _select(array.reshape(-1, length), length - 1 - n if reverse else n)
    return selected.reshape(array.shape[:-1])[()]


def check_n(n: Any) -> int:
    return check_integer("n", n[()] if isinstance(n, np.ndarray) and not n.ndim else n, 0)


def nth_of_columns(batch: Batch, columns: Sequence[str], n: int, reverse: bool) -> pa.Array:
    """Each row's n-th value, among those of these columns and of the lists in them.

    Null where it has too few.
    """
    dtype, parts = _in_one_type(batch, columns)
    is_a_matrix = all(part.rows is None and part.missing is None for part in parts)
    if is_a_matrix and n < len(parts):
        matrix = np.column_stack([part.data for part in parts])
        return to_arrow(Values(nth_element(matrix, n, reverse), dtype))

    all_values = [np.empty(0, dtype.storage_dtype)]
    all_rows = [np.empty(0, np.int64)]
    for part in parts:
        present = slice(None) if part.missing is None else ~part.missing
        rows = np.arange(batch.num_rows) if part.rows is None else part.rows
        all_values.append(part.data[present])
        all_rows.append(rows[present])
    owners = np.concatenate(all_rows)
    by_row = np.concatenate(all_values)[np.argsort(owners, kind="stable")]
    lengths = np.bincount(owners, minlength=batch.num_rows)
    starts = segments.offsets_of(lengths)

    # The rows of each length make a matrix.
    selected = np.zeros(batch.num_rows, by_row.dtype)
    order, distinct_lengths, offsets = segments.grouped(lengths)
    for length, rows in zip(
        distinct_lengths.tolist(), np.split(order, offsets[1:-1]), strict=False
    ):
        if length > n:
            matrix = by_row[starts[rows, None] + np.arange(length)]
            selected[rows] = nth_element(matrix, n, reverse)
    return to_arrow(Values(selected, dtype, missing=lengths <= n))


def _in_one_type(batch: Batch, columns: Sequence[str]) -> tuple[ValueType, list[Values]]:
    parts = [batch.values(name) for name in columns]
    dtype = types.NULL
    for name, part in zip(columns, parts, strict=True):
        with about_column(name):
            dtype = dtype.common(part.type)
    if dtype == types.UINT64 and any(part.data.min(initial=0) < 0 for part in parts):
        dtype = types.INT64

    converted = []
    with about(f"columns {', '.join(map(repr, columns[:9]))}"):
        for part in parts:
            source = dtype if part.type == types.NULL else part.type
            converted.append(part._replace(data=source.convert(part.data, dtype), type=dtype))
    return dtype, converted


def _as_array(x: Any) -> np.ndarray:
    if type(x) is np.ndarray and x.dtype.kind in "biufmM":
        return x
    if isinstance(x, pa.Array | pa.ChunkedArray) and x.type.num_fields:
        x = x.to_pylist()  # its lists are rows, and not to be pooled
    values = as_values(x)
    if values.rows is not None:
        raise DataError(
            "the rows differ in length; NthElement takes ragged lists as a column of a table"
        )
    array = values.type.to_public(values.data)
    if values.missing is None:
        return array
    if array.dtype.kind in "mM":
        return np.where(values.missing, array.dtype.type("NaT"), array)
    # A gap needs NaN, so these become floats, unless that would change one.
    if array.dtype.kind != "f":
        array = values.type.convert(values.data, types.FLOAT64)
    return np.where(values.missing, np.nan, array)


def _select(rows: np.ndarray, k: int) -> np.ndarray:
    length = rows.shape[1]
    if length <= _NETWORK_UP_TO and len(rows) >= 512 and rows.dtype != np.float16:
        # The reference is fast too, so it takes more values than usual to repay loading numba.
        kernel = kernels.choose(rows.size // 16) if rows.dtype in _COMPILED else reference
        if length <= kernel.LONGEST_NETWORK:
            return np.asarray(kernel.select(rows, k, _network(length, k)))
    if k in (0, length - 1):
        return np.asarray((np.fmin if k == 0 else np.maximum).reduce(rows, axis=1))
    # Piece by piece, so that the copy to work on stays in the cache.
    step = max(reference.CHUNK_BYTES // (length * rows.itemsize), 1)
    selected = np.empty(len(rows), rows.dtype)
    scratch = np.empty((min(step, len(rows)), length), rows.dtype)
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        copy = scratch[: len(piece)]
        copy[:] = piece
        if length <= _SORT_UP_TO:
            copy.sort()
        else:
            copy.partition(k)
        selected[start : start + step] = copy[:, k]
    return selected


@functools.cache
def _network(length: int, k: int) -> np.ndarray:
    """The comparisons that position k depends on, and which of their two results it needs."""
    needed = {k}
    kept = []
    for i, j in reversed(_merge_exchange(length)):
        if i in needed or j in needed:
            kept.append((i, j, i in needed, j in needed))
            needed |= {i, j}
    return np.array(kept[::-1], np.int64).reshape(-1, 4)


def _merge_exchange(length: int) -> list[tuple[int, int]]:
    """The comparisons of Batcher's sorting network, in Knuth's letters."""
    pairs = []
    highest_bit = 1 << max((length - 1).bit_length() - 1, 0)
    p = highest_bit
    while p:
        q = highest_bit
        r = 0
        d = p
        while d > 0:
            pairs += [(i, i + d) for i in range(length - d) if i & p == r]
            d = q - p
            q >>= 1
            r = p
        p >>= 1
    return pairs
