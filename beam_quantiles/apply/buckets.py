"""Which bucket a value is in: the number of boundaries at or below it, compared exactly across
types.
"""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles import kernels
from beam_quantiles.columns import encodings, types
from beam_quantiles.columns.values import Values, as_values, is_list
from beam_quantiles.errors import DataError, UsageError, check_integer


def bucketize(values: Any, boundaries: Any, missing: int = -1) -> Any:
    """For each value, the number of boundaries at or below it, as int32 in the shape of `values`.

    Null and NaN get `missing`. Arrow input gives an Arrow array, in which they are null unless
    `missing` is set to something else than -1.
    """
    if check_integer("missing", missing, -(2**31)) >= 2**31:
        raise UsageError(f"missing must fit an int32, and {missing} does not")
    edges, parsed = check_boundaries(boundaries), as_values(values)
    found = search(
        parsed, comparable(edges.data, _zoned_like(edges.type, parsed.type), parsed.type), missing
    )
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return like_arrow(values, pa.array(found, mask=parsed.missing if missing == -1 else None))
    if parsed.rows is not None:
        raise UsageError("values must be a rectangular array; pass ragged lists as an Arrow array")
    return found


def check_boundaries(boundaries: Any) -> Values:
    edges = as_values(boundaries)
    if edges.data.ndim != 1 or edges.rows is not None:
        raise UsageError(f"boundaries must be one flat list, not of shape {edges.data.shape}")
    if edges.missing is not None or (edges.data[1:] < edges.data[:-1]).any():
        raise UsageError("boundaries must be in rising order, without null or NaN")
    return edges


def search(values: Values, boundaries: np.ndarray, missing: int = -1) -> np.ndarray:
    """Buckets for boundaries that are `comparable` with the values."""
    flat = values.data.reshape(-1)
    found = kernels.choose(flat.size).search(flat, boundaries).reshape(values.data.shape)
    if values.missing is not None:
        found[values.missing] = missing
    return found


def search_segments(
    values: Values, boundaries: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """Buckets where each value has boundaries of its own: `boundaries[start:end]`.

    Missing values get -1.
    """
    found = (
        kernels.choose(len(starts))
        .search_segments(values.data, boundaries, starts, ends)
        .astype(np.int32)
    )
    if values.missing is not None:
        found[values.missing] = -1
    return found


def comparable(boundaries: np.ndarray, source: pa.DataType, target: pa.DataType) -> np.ndarray:
    """Sorted boundaries in the storage dtype of `target`, dividing its values exactly as before.

    Each is rounded up to the next value that the dtype holds; those above all such values are
    dropped.
    """
    dtype = types.storage_dtype(target)
    if types.NULL in (source, target) or not len(boundaries):
        return np.empty(0, dtype)
    if source == target:
        return boundaries
    if types.family(source) != types.family(target):
        raise DataError(
            f"{types.name_of(target)} values cannot be compared with {types.name_of(source)} ones"
        )
    exact = boundaries.tolist()  # Python compares integers with floats without rounding either
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            nearest = boundaries.astype(dtype)
        low = [
            rounded < boundary for rounded, boundary in zip(nearest.tolist(), exact, strict=True)
        ]
        return np.where(low, np.nextafter(nearest, dtype.type(np.inf)), nearest)
    if types.family(source) != "number":
        exact = [-(-ticks * types.tick(source) // types.tick(target)) for ticks in exact]
    limits = np.iinfo(dtype)
    return np.array(
        [math.ceil(max(value, limits.min)) for value in exact if value <= limits.max], dtype
    )


def count_below(values: Values, kept: np.ndarray, kind: pa.DataType) -> np.ndarray:
    """How many of the sorted values `kept`, of type `kind`, are strictly below each value."""
    distinct, inverse = np.unique(
        values.data if values.missing is None else _blanked(values), return_inverse=True
    )
    limits = comparable(distinct, _zoned_like(values.type, kind), kind)
    below = np.append(
        kept.searchsorted(limits, "left"), np.full(len(distinct) - len(limits), len(kept))
    )
    return below[inverse].reshape(values.data.shape)


def like_arrow(source: pa.Array | pa.ChunkedArray, flat: pa.Array) -> pa.Array:
    """One result per pooled value of `source`, in lists again if that had lists."""
    if not is_list(encodings.plain_type(source.type)):
        return flat
    lists = encodings.plain(
        source.combine_chunks() if isinstance(source, pa.ChunkedArray) else source
    )
    offsets = np.append(0, np.cumsum(lists.value_lengths().fill_null(0).to_numpy())).astype(
        np.int32
    )
    return pa.ListArray.from_arrays(
        offsets, like_arrow(lists.flatten(), flat), mask=lists.is_null()
    )


def _blanked(values: Values) -> np.ndarray:
    return np.where(values.missing, 0, values.data)  # type: ignore[arg-type]


def _zoned_like(kind: pa.DataType, other: pa.DataType) -> pa.DataType:
    """NumPy has no zones, and zoned times are handed out in UTC,
    so they are taken back as UTC too.
    """
    if pa.types.is_timestamp(kind) and not kind.tz and types.family(other) == "zoned time":
        return pa.timestamp(kind.unit, "UTC")
    return kind
