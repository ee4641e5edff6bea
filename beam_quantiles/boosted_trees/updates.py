"""What one batch contributes to a split handler's round."""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.boosted_trees.stats import positions, shape_of
from beam_quantiles.boosted_trees.stream import bucketize, narrowed, row_weights
from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gradients import Rows, as_ids, as_nodes

PARTITIONS = 2**31
BIAS = -1


class DenseStatsUpdate(NamedTuple):
    quantile_values: np.ndarray
    quantile_weights: np.ndarray
    partition_ids: np.ndarray
    feature_ids: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray


class SparseStatsUpdate(NamedTuple):
    quantile_indices: np.ndarray
    quantile_values: np.ndarray
    quantile_shape: np.ndarray
    quantile_weights: np.ndarray
    partition_ids: np.ndarray
    feature_ids: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray


def dense_make_stats_update(
    is_active: Any,
    are_buckets_ready: bool,
    float_column: Any,
    quantile_buckets: Any,
    example_partition_ids: Any,
    gradients: Any,
    hessians: Any,
    weights: Any,
    empty_gradients: Any = None,
    empty_hessians: Any = None,
) -> DenseStatsUpdate:
    """The values for the next buckets; and each row's partition, [bucket, 0], gradient and hessian.

    `is_active` is [propose splits in this round, gather values for the next].

    Example:
        update = dense_make_stats_update([True, True], True, x, buckets, partitions, g, h, weights)
    """
    batch = _Batch(
        is_active,
        are_buckets_ready,
        quantile_buckets,
        example_partition_ids,
        gradients,
        hessians,
        weights,
    )
    values = as_floats(float_column, "float_column")
    if values.shape not in ((batch.size,), (batch.size, 1)):
        raise DataError(
            f"float_column must have one value for each of the {batch.size} rows, not the shape "
            f"{values.shape}"
        )
    gathered: tuple[np.ndarray, np.ndarray] = narrowed(values), batch.weights
    if not batch.gathers:
        gathered = np.empty(0, np.float32), np.empty(0, np.float32)
    if not batch.proposes:
        return DenseStatsUpdate(*gathered, *batch.nothing(empty_gradients, empty_hessians))
    [buckets] = bucketize([values.ravel()], [quantile_buckets])
    ids = np.column_stack([buckets, np.zeros(batch.size, np.int64)])
    return DenseStatsUpdate(*gathered, batch.partitions, ids, batch.gradients, batch.hessians)


def sparse_make_stats_update(
    is_active: Any,
    are_buckets_ready: bool,
    sparse_column_indices: Any,
    sparse_column_values: Any,
    sparse_column_shape: Any,
    quantile_buckets: Any,
    example_partition_ids: Any,
    gradients: Any,
    hessians: Any,
    weights: Any,
    empty_gradients: Any = None,
    empty_hessians: Any = None,
) -> SparseStatsUpdate:
    """As `dense_make_stats_update`, for each stored entry and with ids [bucket, dimension].

    First comes one entry [-1, 0] per partition, which holds the sums of all its rows.

    Example:
        column = indices, values, shape
        update = sparse_make_stats_update([True, True], True, *column, buckets, partitions, g, h, 1)
    """
    batch = _Batch(
        is_active,
        are_buckets_ready,
        quantile_buckets,
        example_partition_ids,
        gradients,
        hessians,
        weights,
    )
    rows, dimensions, size = positions(sparse_column_indices, sparse_column_shape, batch.size)
    values = as_floats(sparse_column_values, "sparse_column_values")
    if values.shape != rows.shape:
        raise DataError(
            f"there are {len(rows)} sparse indices, but the values have the shape {values.shape}"
        )
    gathered = np.column_stack([rows, dimensions]), narrowed(values), np.array(size), batch.weights
    if not batch.gathers:
        gathered = (
            np.empty((0, 2), np.int64),
            np.empty(0, np.float32),
            np.array([0, 1]),
            np.empty(0, np.float32),
        )
    if not batch.proposes:
        return SparseStatsUpdate(*gathered, *batch.nothing(empty_gradients, empty_hessians))

    partitions, bias_gradients, bias_hessians = batch.sums_by_partition()
    bias_ids = np.tile([BIAS, 0], (len(partitions), 1))
    [buckets] = bucketize([values], [quantile_buckets])
    return SparseStatsUpdate(
        *gathered,
        partition_ids=np.concatenate([partitions, batch.partitions[rows]]).astype(np.int32),
        feature_ids=np.concatenate([bias_ids, np.column_stack([buckets, dimensions])]),
        gradients=np.concatenate([bias_gradients, batch.gradients[rows]]),
        hessians=np.concatenate([bias_hessians, batch.hessians[rows]]),
    )


def flags(is_active: Any) -> tuple[bool, bool]:
    if np.shape(is_active) != (2,):
        raise UsageError(
            "is_active must be [propose splits in this round, gather values for the next]"
        )
    return bool(is_active[0]), bool(is_active[1])


def feature_id_columns(feature_ids: Any, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Buckets and dimensions.

    An update without statistics has one meaningless row, which is dropped.
    """
    if not size:
        feature_ids = np.empty((0, 2), np.int64)
    ids = as_ids(feature_ids, "feature_ids", 2, 2**62, lowest=BIAS).astype(np.int64)
    if ids.shape != (size, 2):
        raise DataError(f"feature_ids must have the shape {(size, 2)}, not {ids.shape}")
    return ids[:, 0], as_ids(ids[:, 1], "dimensions", 1, 2**62)


class _Batch:
    """The arguments that both updates share, checked."""

    def __init__(
        self,
        is_active: Any,
        ready: bool,
        buckets: Any,
        partitions: Any,
        gradients: Any,
        hessians: Any,
        weights: Any,
    ) -> None:
        proposes, self.gathers = flags(is_active)
        self.proposes = proposes and bool(ready) and len(buckets) > 0
        self.gradients = as_floats(gradients, "gradients")
        self.hessians = as_floats(hessians, "hessians")
        self.size = len(self.gradients)
        self.rows = Rows(shape_of(gradients, hessians), self.size, self.gradients, self.hessians)
        self.partitions = as_nodes(partitions, self.size, PARTITIONS).astype(np.int32)
        self.weights = narrowed(row_weights(weights, self.size))

    def sums_by_partition(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The partitions in the order that they first appear, with their gradients and hessians."""
        shape = self.rows.shape
        totals = Bins(shape.width)
        totals.add(self.partitions.astype(np.int64), self.rows.vectors())
        partitions, sums = totals.settled()
        _, first_rows = np.unique(self.partitions, return_index=True)
        order = np.argsort(first_rows)
        gradients = shape.gradients(sums[order]).reshape(-1, *self.gradients.shape[1:])
        hessians = shape.hessians(sums[order]).reshape(-1, *self.hessians.shape[1:])
        return partitions[order], gradients, hessians

    def nothing(
        self, empty_gradients: Any, empty_hessians: Any
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        gradients = self.gradients[:0] if empty_gradients is None else np.asarray(empty_gradients)
        hessians = self.hessians[:0] if empty_hessians is None else np.asarray(empty_hessians)
        return np.empty(0, np.int32), np.zeros((1, 2), np.int64), gradients, hessians
