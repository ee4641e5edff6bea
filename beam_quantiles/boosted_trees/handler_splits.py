"""How the split handlers turn a round's statistics into one split per partition."""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.apply import buckets as core_buckets
from beam_quantiles.boosted_trees.best_split import SINGULAR
from beam_quantiles.boosted_trees.stats import shape_of
from beam_quantiles.boosted_trees.updates import BIAS, PARTITIONS, feature_id_columns
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.kernels import segments
from beam_quantiles.trees import gain
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gradients import Rows, Shape, as_ids, as_nodes

_NEGLIGIBLE = 1e-6


class SplitInfo(NamedTuple):
    """Values at or below `threshold` go left.

    A leaf is a list, or {"index": [class_id], "value": [leaf]}.
    """

    feature_column: int
    threshold: float
    left: Any
    right: Any
    dimension_id: int | None = None  # these two only for a sparse column
    default_direction: str | None = None


class Splits(NamedTuple):
    are_splits_ready: bool
    partition_ids: np.ndarray
    gains: np.ndarray
    split_infos: list[SplitInfo]


class _Form(NamedTuple):
    shape: Shape
    is_scalar: bool  # gradients of [rows], and not of [rows, logits]


class _Round(NamedTuple):
    """A histogram for each partition and dimension, and what else is known of each."""

    histograms: Histograms
    partition: np.ndarray
    dimension: np.ndarray
    parent: np.ndarray  # the sums of all the partition's rows
    has_values_above: np.ndarray  # the last boundary


class RoundStats:
    """Sums by partition, dimension and slot.

    The slots are the bias, the buckets, and one for values above every boundary.
    """

    def __init__(self, num_buckets: int) -> None:
        self._num_slots = num_buckets + 2
        self._most_dimensions = 2**32 // self._num_slots
        self._form: _Form | None = None
        self._bins = Bins(4)

    def add(self, partition_ids: Any, feature_ids: Any, gradients: Any, hessians: Any) -> None:
        size = len(partition_ids)
        if not size:
            return
        buckets, dimensions = feature_id_columns(feature_ids, size)
        rows = Rows(shape_of(gradients, hessians), size, gradients, hessians)
        partitions = as_nodes(partition_ids, size, PARTITIONS)
        dimensions = as_ids(dimensions, "dimensions", 1, self._most_dimensions)
        slots = as_ids(buckets, "buckets", 1, self._num_slots - 1, BIAS) + 1
        owners = partitions * self._most_dimensions + dimensions
        self._take_form(_Form(rows.shape, np.ndim(gradients) == 1))
        self._bins.add(owners * self._num_slots + slots, rows.vectors())

    def merge(self, other: "RoundStats") -> None:
        if other._form:
            self._take_form(other._form)
            self._bins.merge(other._bins)

    def splits(
        self,
        boundaries: np.ndarray,
        *,
        is_sparse: bool,
        divisor: int,
        rules: Regularisers,
        class_id: int,
        column: int,
    ) -> Splits:
        """The best of each partition. All sums are first divided by `divisor`."""
        if self._form is None or not len(boundaries):
            return no_splits(True)
        shape, is_scalar = self._form
        if class_id >= 0 and shape.logits > 1:
            raise UsageError("class_id goes with statistics of one logit")
        whole = self._round(is_sparse, divisor)
        histograms = whole.histograms
        owner = histograms.owner

        # At each bucket, missing values first go left and then right.
        left, right = (side[:, ::-1] for side in histograms.sides())
        left_leaf, left_score = _leaves(left, shape, rules)
        right_leaf, right_score = _leaves(right, shape, rules)
        _, parent_score = _leaves(whole.parent, shape, rules)
        scores = left_score + right_score
        tolerance = gain.TIE * np.abs(scores.ravel())
        scores[_is_negligible(histograms.missing, shape)[owner], 1] = -np.inf
        best = gain.first_best(scores.ravel(), whole.partition[owner].repeat(2), tolerance)
        rows, ways = np.divmod(best, 2)

        infos = []
        for row, way in zip(rows.tolist(), ways.tolist(), strict=True):
            bucket = histograms.bucket[row]
            direction = ("left", "right")[way]
            parts_missing_from_all = direction == "right" and bucket == len(boundaries) - 1
            is_unbounded = parts_missing_from_all and whole.has_values_above[owner[row]]
            info = SplitInfo(
                feature_column=column,
                threshold=np.inf if is_unbounded else float(boundaries[bucket]),
                left=_leaf_as_given(left_leaf[row, way], is_scalar, class_id),
                right=_leaf_as_given(right_leaf[row, way], is_scalar, class_id),
                dimension_id=int(whole.dimension[owner[row]]) if is_sparse else None,
                default_direction=direction if is_sparse else None,
            )
            infos.append(info)
        gains = scores[rows, ways] - parent_score[owner[rows]] - rules.tree_complexity
        partitions = whole.partition[owner[rows]]
        return Splits(True, partitions.astype(np.int32), gains.astype(np.float32), infos)

    def _round(self, is_sparse: bool, divisor: int) -> _Round:
        ids, sums = self._bins.settled()
        is_bias = ids % self._num_slots == 0
        is_above = ids % self._num_slots == self._num_slots - 1
        folded = Bins(sums.shape[1])  # values above every boundary count in the last bucket
        folded.add((ids - is_above)[~is_bias], sums[~is_bias] / divisor)
        bin_ids, bin_sums = folded.settled()

        owners, owner = np.unique(bin_ids // self._num_slots, return_inverse=True)
        partition, dimension = np.divmod(owners, self._most_dimensions)
        present = bin_sums
        if len(owner):
            present = np.add.reduceat(bin_sums, np.flatnonzero(segments.run_starts(owner)))
        parent = present
        if is_sparse:
            with_bias = ids[is_bias] // self._num_slots // self._most_dimensions
            if not np.isin(partition, with_bias).all():
                raise DataError("a partition has entries but no bias entry [-1, 0]")
            parent = sums[is_bias][with_bias.searchsorted(partition)] / divisor

        buckets = bin_ids % self._num_slots - 1
        histograms = Histograms(owner, buckets, bin_sums, missing=parent - present)
        has_values_above = np.isin(owners, ids[is_above] // self._num_slots)
        return _Round(histograms, partition, dimension, parent, has_values_above)

    def _take_form(self, form: _Form) -> None:
        if self._form is None:
            self._form = form
            self._bins = Bins(form.shape.width)
        elif self._form != form:
            raise DataError(
                "the batches of a round differ in the shape of their gradients or hessians"
            )


def make_dense_split(
    bucket_boundaries: Any,
    partition_ids: Any,
    feature_ids: Any,
    gradients: Any,
    hessians: Any,
    *,
    l1_regularization: float = 0.0,
    l2_regularization: float = 0.0,
    tree_complexity_regularization: float = 0.0,
    min_node_weight: float = 0.0,
    class_id: int = -1,
    feature_column_id: int = 0,
    num_minibatches: int = 1,
    loss_uses_sum_reduction: bool = False,
) -> Splits:
    """One split per partition, from the last four outputs of `dense_make_stats_update`.

    Those may be of one batch or of many.
    Gradients of shape [rows] are scalar statistics, and of shape [rows, logits] tensor ones. The
    sums are divided by `num_minibatches`, unless `loss_uses_sum_reduction`.

    Example:
        splits = make_dense_split(buckets, *update[-4:], l2_regularization=1.0)
    """
    rules = Regularisers(
        l1_regularization, l2_regularization, tree_complexity_regularization, min_node_weight
    )
    stats, boundaries = _round_of(
        bucket_boundaries, partition_ids, feature_ids, gradients, hessians
    )
    return stats.splits(
        boundaries,
        is_sparse=False,
        divisor=divisor_for(num_minibatches, loss_uses_sum_reduction),
        rules=rules,
        class_id=class_id,
        column=feature_column_id,
    )


def make_sparse_split(
    bucket_boundaries: Any,
    partition_ids: Any,
    feature_ids: Any,
    gradients: Any,
    hessians: Any,
    *,
    l1_regularization: float = 0.0,
    l2_regularization: float = 0.0,
    tree_complexity_regularization: float = 0.0,
    min_node_weight: float = 0.0,
    class_id: int = -1,
    feature_column_id: int = 0,
    num_minibatches: int = 1,
    loss_uses_sum_reduction: bool = False,
) -> Splits:
    """Finds splits as `make_dense_split` does, from `sparse_make_stats_update`.

    The bucket id `len(bucket_boundaries)` counts in the last bucket and marks a value above it; the
    threshold between present and missing is then infinity.

    Example:
        splits = make_sparse_split(buckets, *update[-4:], l2_regularization=1.0)
    """
    rules = Regularisers(
        l1_regularization, l2_regularization, tree_complexity_regularization, min_node_weight
    )
    stats, boundaries = _round_of(
        bucket_boundaries, partition_ids, feature_ids, gradients, hessians
    )
    return stats.splits(
        boundaries,
        is_sparse=True,
        divisor=divisor_for(num_minibatches, loss_uses_sum_reduction),
        rules=rules,
        class_id=class_id,
        column=feature_column_id,
    )


def no_splits(ready: bool) -> Splits:
    return Splits(ready, np.empty(0, np.int32), np.empty(0, np.float32), [])


def divisor_for(num_batches: int, loss_uses_sum_reduction: bool) -> int:
    if loss_uses_sum_reduction:
        return 1
    return max(check_integer("num_minibatches", num_batches, 0), 1)


def _round_of(bucket_boundaries: Any, *update: Any) -> tuple[RoundStats, np.ndarray]:
    boundaries = core_buckets.check_boundaries(bucket_boundaries).data
    stats = RoundStats(len(boundaries))
    stats.add(*update)
    return stats, boundaries


def _is_negligible(sums: np.ndarray, shape: Shape) -> np.ndarray:
    gradient_norm = np.linalg.norm(sums[..., : shape.logits], axis=-1)
    hessian_norm = np.abs(gain.hessian_weight(sums, shape))
    return np.asarray(np.maximum(gradient_norm, hessian_norm) <= _NEGLIGIBLE)


def _leaves(sums: np.ndarray, shape: Shape, rules: Regularisers) -> tuple[np.ndarray, np.ndarray]:
    """A set of rows that is too light has no leaf, marked by NaN, and scores nothing."""
    leaf, score = gain.leaves(sums, shape, rules.l1, rules.l2, SINGULAR)
    is_light = gain.hessian_weight(sums, shape) <= rules.min_child_weight
    is_light |= _is_negligible(sums, shape)
    return np.where(is_light[..., None], np.nan, leaf), np.where(is_light, 0.0, score)


def _leaf_as_given(leaf: np.ndarray, is_scalar: bool, class_id: int) -> Any:
    """A leaf in the form that `SplitInfo` describes."""
    values = leaf.tolist()
    if np.isnan(leaf).any():
        values = [0.0] if is_scalar else []
    if class_id >= 0:
        return {"index": [class_id], "value": values or [0.0]}
    return values
