"""TensorFlow's aggregation of gradients and hessians by (node, dimension, bucket)."""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, check_integer
from beam_quantiles.trees import histogram
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gradients import Shape, as_ids
from beam_quantiles.trees.histogram import GradientStats, SparseStats


class SparseStatsSummary(NamedTuple):
    stats_summary_indices: np.ndarray
    stats_summary_values: np.ndarray
    stats_summary_shape: np.ndarray


def aggregate_stats(
    node_ids: Any, gradients: Any, hessians: Any, feature: Any, max_splits: int, num_buckets: int
) -> np.ndarray:
    """Sums as float32 [max_splits, dimensions, num_buckets + 1, statistics]; the extra bucket is
    for missing.

    `feature` is [rows, dimensions] of bucket ids, with -1 or `num_buckets` for missing.
    """
    shape, buckets = shape_of(gradients, hessians), _bucket_ids(feature, "feature", 2, num_buckets)
    stats = GradientStats(max_splits, buckets.shape[1], num_buckets, shape.logits, shape.hessian)
    stats.add(buckets, gradients, hessians, node_ids)
    return stats._dense[..., : shape.counter].astype(np.float32)


def sparse_aggregate_stats(
    node_ids: Any,
    gradients: Any,
    hessians: Any,
    feature_indices: Any,
    feature_values: Any,
    feature_shape: Any,
    max_splits: int,
    num_buckets: int,
) -> SparseStatsSummary:
    """The same sums as a sparse tensor of the bins that got a row.

    Positions that are not stored are missing.
    """
    batch = node_ids, gradients, hessians, feature_indices, feature_values, feature_shape
    return summarised(gathered(*batch, max_splits=max_splits, num_buckets=num_buckets))


def gathered(
    node_ids: Any,
    gradients: Any,
    hessians: Any,
    feature_indices: Any,
    feature_values: Any,
    feature_shape: Any,
    *,
    max_splits: int,
    num_buckets: int,
) -> SparseStats:
    rows, dimensions, (_, width) = positions(feature_indices, feature_shape, len(gradients))
    if not (
        (rows[1:] > rows[:-1]) | ((rows[1:] == rows[:-1]) & (dimensions[1:] > dimensions[:-1]))
    ).all():
        raise DataError("feature_indices must be in row-major order, each position once")
    shape, buckets = (
        shape_of(gradients, hessians),
        _bucket_ids(feature_values, "feature_values", 1, num_buckets),
    )
    stats = SparseStats(max_splits, width, num_buckets, shape.logits, shape.hessian)
    stats.add(rows, dimensions, buckets, gradients, hessians, node_ids)
    return stats


def summarised(stats: SparseStats) -> SparseStatsSummary:
    shape, slots, (nodes, totals) = stats._shape, stats.num_buckets + 1, stats._totals.settled()
    # Every dimension of a node with rows has a histogram, if only of missing values.
    owners = (nodes[:, None] * stats.num_features + np.arange(stats.num_features)).ravel()
    bins = Bins(shape.width, owners * slots, np.zeros((len(owners), shape.width)))
    bins.merge(stats._bins)
    missing = np.full(len(owners), slots - 1)
    found = histogram.completed(
        *bins.settled(), slots, totals.repeat(stats.num_features, axis=0), missing, shape
    )
    ids = np.concatenate([owners[found.owner] * slots + found.bucket, owners * slots + missing])
    sums = np.concatenate([found.sums, found.missing])
    order = np.argsort(ids)
    order = order[sums[order, shape.counter] > 0]
    full = stats.num_nodes, stats.num_features, slots, shape.counter
    flat = (ids[order, None] * shape.counter + np.arange(shape.counter)).ravel()
    indices = np.column_stack(np.unravel_index(flat, full)).astype(np.int32)
    return SparseStatsSummary(
        indices, sums[order, : shape.counter].ravel().astype(np.float32), np.array(full, np.int32)
    )


def shape_of(gradients: Any, hessians: Any) -> Shape:
    arrays = as_floats(gradients, "gradients"), as_floats(hessians, "hessians")
    return Shape.of(*(int(np.prod(array.shape[1:])) for array in arrays))


def positions(indices: Any, shape: Any, num_rows: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """The rows and dimensions of a sparse matrix's entries, and its shape, checked."""
    size = as_ids(shape, "the sparse shape", 1, 2**62).tolist()
    pairs = as_ids(
        indices if len(indices) else np.empty((0, 2), np.int64), "the sparse indices", 2, 2**62
    ).astype(np.int64)
    if len(size) != 2 or pairs.shape[1] != 2 or size[0] != num_rows:
        raise DataError(
            f"the sparse column must be a matrix with {num_rows} rows, not of shape {size}"
        )
    return (
        as_ids(pairs[:, 0], "sparse rows", 1, size[0]),
        as_ids(pairs[:, 1], "sparse dimensions", 1, size[1]),
        size,
    )


def _bucket_ids(ids: Any, name: str, ndim: int, num_buckets: int) -> np.ndarray:
    buckets = as_ids(ids, name, ndim, check_integer("num_buckets", num_buckets, 1) + 1, -1).astype(
        np.int64
    )
    return np.where(buckets == num_buckets, -1, buckets)
