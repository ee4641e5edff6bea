"""TensorFlow's aggregation of gradients and hessians by (node, dimension, bucket)."""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.api.gradient_stats import GradientStats, SparseStats, is_row_major
from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, check_integer
from beam_quantiles.trees import histogram
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gradients import Shape, as_ids


class SparseStatsSummary(NamedTuple):
    stats_summary_indices: np.ndarray
    stats_summary_values: np.ndarray
    stats_summary_shape: np.ndarray


def aggregate_stats(
    node_ids: Any, gradients: Any, hessians: Any, feature: Any, max_splits: int, num_buckets: int
) -> np.ndarray:
    """Sums as float32 [max_splits, dimensions, num_buckets + 1, statistics].

    `feature` is [rows, dimensions] of bucket ids. -1 and `num_buckets` stand for a missing value,
    which goes to the extra bucket.

    Example:
        >>> bq.boosted_trees.aggregate_stats([0], [[0.5]], [[2.0]], [[1]], 1, 2).tolist()
        [[[[0.0, 0.0], [0.5, 2.0], [0.0, 0.0]]]]
    """
    shape = shape_of(gradients, hessians)
    buckets = _bucket_ids(feature, "feature", 2, num_buckets)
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

    Example:
        >>> column = [[0, 0]], [1], [1, 1]
        >>> summary = bq.boosted_trees.sparse_aggregate_stats([0], [[0.5]], [[2.0]], *column, 1, 2)
        >>> summary.stats_summary_values.tolist()
        [0.5, 2.0]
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
    """The first half of `sparse_aggregate_stats`, whose results can be merged."""
    rows, dimensions, (_, width) = positions(feature_indices, feature_shape, len(gradients))
    if not is_row_major(rows, dimensions):
        raise DataError("feature_indices must be in row-major order, each position once")
    shape = shape_of(gradients, hessians)
    buckets = _bucket_ids(feature_values, "feature_values", 1, num_buckets)
    stats = SparseStats(max_splits, width, num_buckets, shape.logits, shape.hessian)
    stats.add(rows, dimensions, buckets, gradients, hessians, node_ids)
    return stats


def summarised(stats: SparseStats) -> SparseStatsSummary:
    """The sparse tensor of the bins. A missing bucket is its node's total less the stored ones."""
    shape = stats._shape
    num_slots = stats.num_buckets + 1
    nodes, node_totals = stats._histogram.totals.settled()

    # Every dimension of a node with rows has a histogram, if only of missing values.
    owners = (nodes[:, None] * stats.num_features + np.arange(stats.num_features)).ravel()
    bins = Bins(shape.width, owners * num_slots, np.zeros((len(owners), shape.width)))
    bins.merge(stats._histogram.touched)
    totals = node_totals.repeat(stats.num_features, axis=0)
    last_slots = np.full(len(owners), num_slots - 1)
    whole = histogram.completed(*bins.settled(), num_slots, totals, last_slots, shape)

    ids_of_values = owners[whole.owner] * num_slots + whole.bucket
    ids = np.concatenate([ids_of_values, owners * num_slots + last_slots])
    sums = np.concatenate([whole.sums, whole.missing])
    order = np.argsort(ids)
    with_rows = order[sums[order, shape.counter] > 0]

    num_statistics = shape.counter  # all that come before the count
    dense_shape = (stats.num_nodes, stats.num_features, num_slots, num_statistics)
    flat_positions = (ids[with_rows, None] * num_statistics + np.arange(num_statistics)).ravel()
    return SparseStatsSummary(
        np.column_stack(np.unravel_index(flat_positions, dense_shape)).astype(np.int32),
        sums[with_rows, :num_statistics].ravel().astype(np.float32),
        np.array(dense_shape, np.int32),
    )


def shape_of(gradients: Any, hessians: Any) -> Shape:
    gradients_per_row = np.prod(as_floats(gradients, "gradients").shape[1:])
    hessians_per_row = np.prod(as_floats(hessians, "hessians").shape[1:])
    return Shape.of(int(gradients_per_row), int(hessians_per_row))


def positions(indices: Any, shape: Any, num_rows: int) -> tuple[np.ndarray, np.ndarray, list[int]]:
    """The rows and dimensions of a sparse matrix's entries, and its shape, checked."""
    shape = as_ids(shape, "the sparse shape", 1, 2**62).tolist()
    if not len(indices):
        indices = np.empty((0, 2), np.int64)
    pairs = as_ids(indices, "the sparse indices", 2, 2**62).astype(np.int64)
    if len(shape) != 2 or pairs.shape[1] != 2 or shape[0] != num_rows:
        raise DataError(
            f"the sparse column must be a matrix with {num_rows} rows, not of shape {shape}"
        )
    rows = as_ids(pairs[:, 0], "sparse rows", 1, shape[0])
    dimensions = as_ids(pairs[:, 1], "sparse dimensions", 1, shape[1])
    return rows, dimensions, shape


def _bucket_ids(ids: Any, name: str, ndim: int, num_buckets: int) -> np.ndarray:
    """The checked bucket ids, with -1 for missing."""
    limit = check_integer("num_buckets", num_buckets, 1) + 1
    buckets = as_ids(ids, name, ndim, limit, lowest=-1).astype(np.int64)
    return np.where(buckets == num_buckets, -1, buckets)
