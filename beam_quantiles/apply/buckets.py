"""Which bucket a value is in: the number of boundaries at or below it.

These functions take plain arrays, and compare values and boundaries of different types exactly.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles import kernels
from beam_quantiles.columns import layouts
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import Values, as_values, is_list
from beam_quantiles.errors import UsageError, check_integer


def bucketize(values: Any, boundaries: Any, missing: int = -1) -> Any:
    """For each value, the number of boundaries at or below it, as int32 in the shape of `values`.

    Null and NaN get `missing`. Arrow input gives an Arrow array, in which they are null unless
    `missing` is set to something else than -1. Different types are compared exactly, as
    `tft.apply_buckets` does; `Boundaries.apply` also knows which type was fitted on.

    Example:
        >>> bq.bucketize([0.5, 1.0, 7.0, None], boundaries=[1, 5]).tolist()
        [0, 1, 2, -1]
    """
    if check_integer("missing", missing, -(2**31)) >= 2**31:
        raise UsageError(f"missing must fit an int32, and {missing} does not")
    edges = check_boundaries(boundaries)
    parsed = as_values(values)
    edge_type = _zoned_like(edges.type, parsed.type)
    buckets = search(parsed, edge_type.rounded_up(edges.data, parsed.type), missing)

    if isinstance(values, pa.Array | pa.ChunkedArray):
        is_null = parsed.missing if missing == -1 else None
        return like_arrow(values, pa.array(buckets, mask=is_null))
    if parsed.rows is not None:
        raise UsageError("values must be a rectangular array; pass ragged lists as an Arrow array")
    return buckets


def check_boundaries(boundaries: Any) -> Values:
    edges = as_values(boundaries)
    if edges.data.ndim != 1 or edges.rows is not None:
        raise UsageError(f"boundaries must be one flat list, not of shape {edges.data.shape}")
    if edges.missing is not None or (edges.data[1:] < edges.data[:-1]).any():
        raise UsageError("boundaries must be in rising order, without null or NaN")
    return edges


def search(values: Values, boundaries: np.ndarray, missing: int = -1) -> np.ndarray:
    """Buckets for boundaries that are in the storage dtype of the values."""
    flat = values.data.reshape(-1)
    buckets = kernels.choose(flat.size).search(flat, boundaries).reshape(values.data.shape)
    if values.missing is not None:
        buckets[values.missing] = missing
    return buckets


def search_segments(
    values: Values,
    boundaries: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """Buckets where each value has boundaries of its own: `boundaries[start:end]`.

    Missing values get -1.
    """
    kernel = kernels.choose(len(starts))
    buckets = kernel.search_segments(values.data, boundaries, starts, ends).astype(np.int32)
    if values.missing is not None:
        buckets[values.missing] = -1
    return buckets


def count_below(values: Values, kept: np.ndarray, kept_type: ValueType) -> np.ndarray:
    """How many of the sorted values `kept` are strictly below each value."""
    data = values.data if values.missing is None else np.where(values.missing, 0, values.data)
    value_type = _zoned_like(values.type, kept_type)
    if kept_type.rounds(value_type):
        data = kept_type.nearest(data)
        value_type = kept_type
    distinct, inverse = np.unique(data, return_inverse=True)
    limits = value_type.rounded_up(distinct, kept_type)
    # Those that were dropped are above all.
    num_below = np.full(len(distinct), len(kept))
    num_below[: len(limits)] = kept.searchsorted(limits, "left")
    return num_below[inverse].reshape(values.data.shape)


def like_arrow(source: pa.Array | pa.ChunkedArray, flat: pa.Array) -> pa.Array:
    """One result per pooled value of `source`, in lists again if that had lists."""
    if not is_list(layouts.plain_type(source.type)):
        return flat
    if isinstance(source, pa.ChunkedArray):
        source = source.combine_chunks()
    lists = layouts.plain(source)
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    items = like_arrow(lists.flatten(), flat)
    return pa.ListArray.from_arrays(offsets, items, mask=lists.is_null())


def _zoned_like(value_type: ValueType, other: ValueType) -> ValueType:
    """NumPy has no zones. Zoned times are handed out in UTC, so they are taken back as UTC too."""
    has_no_zone = pa.types.is_timestamp(value_type.arrow) and not value_type.arrow.tz
    if has_no_zone and other.family == "zoned time":
        return ValueType.of(pa.timestamp(value_type.unit, "UTC"))
    return value_type
