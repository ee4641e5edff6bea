"""The n-th smallest or largest element of each row."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles import kernels
from beam_quantiles.columns import types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import Values, as_values, to_arrow
from beam_quantiles.errors import DataError, UsageError, about, check_integer
from beam_quantiles.kernels import reference, segments

_NETWORK_UP_TO, _SORT_UP_TO = 64, 128  # row lengths; beyond them a partition is the fastest
_COMPILED = {np.dtype(name) for name in ("float32", "float64", "int32", "int64")}


def nth_element(x: Any, n: int, reverse: bool = False) -> Any:
    """The element that would be at position `n`, from 0, if the last axis were sorted; descending
    if `reverse`.

    The dtype is kept, the last axis is dropped, and `x` is unchanged. NaN counts as larger than
    every number.
    """
    n, array = check_n(n), _as_array(x)
    if not array.ndim:
        raise UsageError("x must have at least one dimension")
    length = array.shape[-1]
    if n >= length:
        raise UsageError(f"n must be below the length of the last axis, {length}, not {n}")
    found = _select(array.reshape(-1, length), length - 1 - n if reverse else n)
    return found.reshape(array.shape[:-1])[()]


def check_n(n: Any) -> int:
    return check_integer("n", n[()] if isinstance(n, np.ndarray) and not n.ndim else n, 0)


def nth_of_columns(batch: Batch, columns: Sequence[str], n: int, reverse: bool) -> pa.Array:
    """For each row, among the values of these columns and of the lists in them.

    Null where it has too few.
    """
    parts, kind = [batch.values(name) for name in columns], types.NULL
    for name, part in zip(columns, parts, strict=True):
        with about(f"column {name!r}"):
            kind = types.common_type(kind, part.type)
    if kind == pa.uint64() and any(part.data.min(initial=0) < 0 for part in parts):
        kind = pa.int64()
    with about(f"columns {', '.join(map(repr, columns[:9]))}"):
        data = [
            types.convert(part.data, part.type, kind)
            if part.type != types.NULL
            else part.data.astype(types.storage_dtype(kind))
            for part in parts
        ]
    if n < len(parts) and all(part.rows is None and part.missing is None for part in parts):
        return to_arrow(Values(nth_element(np.column_stack(data), n, reverse), kind))
    values, rows = [np.empty(0, types.storage_dtype(kind))], [np.empty(0, np.int64)]
    for part, converted in zip(parts, data, strict=True):
        present = slice(None) if part.missing is None else ~part.missing
        values.append(converted[present])
        rows.append((np.arange(batch.num_rows) if part.rows is None else part.rows)[present])
    owners = np.concatenate(rows)
    pooled, lengths = (
        np.concatenate(values)[np.argsort(owners, kind="stable")],
        np.bincount(owners, minlength=batch.num_rows),
    )
    found, starts = np.zeros(batch.num_rows, pooled.dtype), np.cumsum(lengths) - lengths
    order, distinct, groups = segments.grouped(lengths)
    for length, which in zip(distinct.tolist(), np.split(order, groups[1:-1]), strict=False):
        if length > n:
            found[which] = nth_element(pooled[starts[which, None] + np.arange(length)], n, reverse)
    return to_arrow(Values(found, kind, lengths <= n))


def _as_array(x: Any) -> np.ndarray:
    if type(x) is np.ndarray and x.dtype.kind in "biufmM":
        return x
    values = as_values(
        x.to_pylist() if isinstance(x, pa.Array | pa.ChunkedArray) and x.type.num_fields else x
    )
    if values.rows is not None:
        raise DataError(
            "the rows differ in length; NthElement takes ragged lists as a column of a table"
        )
    array = types.to_public(values.data, values.type)
    if values.missing is None:
        return array
    if array.dtype.kind in "mM":
        return np.where(values.missing, array.dtype.type("NaT"), array)
    # A gap needs NaN, so these become floats, unless that would change one.
    if array.dtype.kind != "f":
        array = types.convert(values.data, values.type, pa.float64())
    return np.where(values.missing, np.nan, array)


def _select(rows: np.ndarray, k: int) -> np.ndarray:
    length = rows.shape[1]
    if length <= _NETWORK_UP_TO and len(rows) >= 512 and rows.dtype != np.float16:
        # The twin is fast too, so it takes many more values than usual to repay loading numba.
        kernel = kernels.choose(rows.size // 16) if rows.dtype in _COMPILED else reference
        if length <= kernel.LONGEST_NETWORK:
            return np.asarray(kernel.select(rows, k, _network(length, k)))
    if k in (0, length - 1):
        return np.asarray((np.fmin if k == 0 else np.maximum).reduce(rows, axis=1))
    # Piece by piece, so that the copy to work on stays in the cache.
    step, found = (
        max(reference.CHUNK_BYTES // (length * rows.itemsize), 1),
        np.empty(len(rows), rows.dtype),
    )
    scratch = np.empty((min(step, len(rows)), length), rows.dtype)
    for start in range(0, len(rows), step):
        piece = rows[start : start + step]
        copy = scratch[: len(piece)]
        copy[:] = piece
        if length <= _SORT_UP_TO:
            copy.sort()
        else:
            copy.partition(k)
        found[start : start + step] = copy[:, k]
    return found


@functools.cache
def _network(length: int, k: int) -> np.ndarray:
    """The comparisons of Batcher's merge exchange that position k depends on, and which of their
    two results.
    """
    pairs, top = [], 1 << max((length - 1).bit_length() - 1, 0)
    for p in (top >> shift for shift in range(top.bit_length())):
        q, r, d = top, 0, p
        while d > 0:
            pairs += [(i, i + d) for i in range(length - d) if i & p == r]
            q, r, d = q >> 1, p, q - p
    needed, kept = {k}, []
    for i, j in reversed(pairs):
        if i in needed or j in needed:
            kept.append((i, j, i in needed, j in needed))
            needed |= {i, j}
    return np.array(kept[::-1], np.int64).reshape(-1, 4)
