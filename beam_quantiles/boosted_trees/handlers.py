"""The split handlers: state that lives through rounds, with the buckets one round behind."""

import copy
from typing import Any, ClassVar, Self

import numpy as np

from beam_quantiles import limits
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.boosted_trees import stream, updates
from beam_quantiles.boosted_trees.handler_splits import RoundStats, Splits, divisor_for, no_splits
from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.trees.gain import Regularisers


class InequalitySplitHandler:
    """What the dense and the sparse handler share.

    A round is any number of `update_stats`, then `make_splits`.

    The values of one round become the `buckets` of the next, so the first round proposes nothing.

    Args:
        feature_column_group_id: Copied into each split.
        num_quantiles: About how many buckets to make.
        gradient_shape: If given, the shape that one row's gradient must have; likewise
            `hessian_shape`.
        loss_uses_sum_reduction: If false, a round's sums are divided by its number of batches.
    """

    _SPARSE: ClassVar[bool]

    def __init__(
        self,
        *,
        l1_regularization: float = 0.0,
        l2_regularization: float = 0.0,
        tree_complexity_regularization: float = 0.0,
        min_node_weight: float = 0.0,
        feature_column_group_id: int = 0,
        epsilon: float = 0.001,
        num_quantiles: int = 100,
        gradient_shape: Any = None,
        hessian_shape: Any = None,
        loss_uses_sum_reduction: bool = False,
    ) -> None:
        self._rules = Regularisers(
            l1_regularization, l2_regularization, tree_complexity_regularization, min_node_weight
        )
        self._column = feature_column_group_id
        self._uses_sums = bool(loss_uses_sum_reduction)
        self._epsilon = stream.check_positive_epsilon(epsilon)
        self._num_quantiles = limits.check_buckets(num_quantiles, 1, "num_quantiles")
        self._gradient_shape = None if gradient_shape is None else tuple(gradient_shape)
        self._hessian_shape = None if hessian_shape is None else tuple(hessian_shape)
        self.buckets: np.ndarray = np.empty(0, np.float32)
        self.round = 0
        self._start_round()

    def make_splits(self, class_id: int = -1) -> Splits:
        """Ends the round: proposes a split for each partition, and makes the next buckets."""
        splits = self._stats.splits(
            self.buckets,
            is_sparse=self._SPARSE,
            divisor=divisor_for(self._batches, self._uses_sums),
            rules=self._rules,
            class_id=class_id,
            column=self._column,
        )
        self.buckets = stream.narrowed(
            stream.thinned(self._values, self._num_quantiles, trim=False)
        )
        self.round += 1
        self._start_round()
        return splits if self.round > 1 else no_splits(False)

    def merge(self, other: Self) -> None:
        """Adds the batches that `other` got in the same round, and leaves it unchanged."""
        if (
            type(other) is not type(self)
            or other.round != self.round
            or not np.array_equal(other.buckets, self.buckets)
        ):
            raise UsageError(
                "only handlers of one kind, in the same round and with the same buckets, can merge"
            )
        self._stats.merge(other._stats)
        self._values.merge(other._values)
        self._batches += other._batches

    def _start_round(self) -> None:
        self._values = QuantileSummary(self._epsilon)
        self._stats = RoundStats(len(self.buckets))
        self._batches = 0

    def _take(self, update: Any, weights: np.ndarray) -> None:
        _check_row_shape("gradients", update.gradients, self._gradient_shape)
        _check_row_shape("hessians", update.hessians, self._hessian_shape)
        # Apart, so that a bad weight leaves the round as it was.
        values = QuantileSummary(self._epsilon)
        values.add(update.quantile_values.ravel().astype(np.float64), weights)
        self._stats.add(update.partition_ids, update.feature_ids, update.gradients, update.hessians)
        self._values.merge(values)
        self._batches += 1


class DenseSplitHandler(InequalitySplitHandler):
    """Proposes splits of a dense column.

    Example:
        >>> handler = bq.boosted_trees.DenseSplitHandler()
        >>> for _ in range(2):
        ...     handler.update_stats([1, 2], [0, 0], gradients=[-1, 1], hessians=[1, 1])
        ...     splits = handler.make_splits()
        >>> splits.split_infos[0].threshold
        1.0
    """

    _SPARSE = False

    def update_stats(
        self,
        float_column: Any,
        example_partition_ids: Any,
        gradients: Any,
        hessians: Any,
        weights: Any = None,
        is_active: Any = (True, True),
    ) -> None:
        """Adds a batch to the round.

        `weights` move the next buckets only; they never scale the statistics.
        """
        update = updates.dense_make_stats_update(
            is_active,
            self.round > 0,
            float_column,
            self.buckets,
            example_partition_ids,
            gradients,
            hessians,
            weights,
        )
        self._take(update, update.quantile_weights)


class SparseSplitHandler(InequalitySplitHandler):
    """Proposes splits of a sparse column, whose dimensions share one set of buckets.

    Example:
        handler = SparseSplitHandler(num_quantiles=16)
        handler.update_stats(indices, values, shape, partition_ids, gradients, hessians)
        splits = handler.make_splits()
    """

    _SPARSE = True

    def update_stats(
        self,
        sparse_column_indices: Any,
        sparse_column_values: Any,
        sparse_column_shape: Any,
        example_partition_ids: Any,
        gradients: Any,
        hessians: Any,
        weights: Any = None,
        is_active: Any = (True, True),
    ) -> None:
        """Adds a batch to the round.

        `weights` move the next buckets only; they never scale the statistics.
        """
        update = updates.sparse_make_stats_update(
            is_active,
            self.round > 0,
            sparse_column_indices,
            sparse_column_values,
            sparse_column_shape,
            self.buckets,
            example_partition_ids,
            gradients,
            hessians,
            weights,
        )
        if len(update.partition_ids):
            # A value above every boundary is marked by the bucket after the last.
            is_above = as_floats(sparse_column_values, "values") > self.buckets[-1]
            num_bias_entries = len(update.feature_ids) - len(is_above)
            update.feature_ids[num_bias_entries:, 0] += is_above
        self._take(update, update.quantile_weights[update.quantile_indices[:, 0]])


def without_batches(handler: InequalitySplitHandler) -> InequalitySplitHandler:
    """A copy at the start of the same round."""
    fresh = copy.copy(handler)
    fresh._start_round()
    return fresh


def _check_row_shape(name: str, array: np.ndarray, wanted: tuple[int, ...] | None) -> None:
    if wanted is not None and array.shape[1:] != wanted:
        raise DataError(f"the {name} of a row must have the shape {wanted}, not {array.shape[1:]}")
