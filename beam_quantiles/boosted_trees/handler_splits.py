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


class RoundStats:
    """Sums by (partition, dimension, bucket).

    The bucket after the last is for values above every boundary.
    """

    def __init__(self, num_buckets: int) -> None:
        self._slots = num_buckets + 2  # and the first slot is for the bias
        self._dimensions = 2**32 // self._slots
        self.form: tuple[Shape, bool] | None = None  # with whether the statistics are scalars
        self.bins = Bins(4)

    def add(self, partition_ids: Any, feature_ids: Any, gradients: Any, hessians: Any) -> None:
        if not (size := len(partition_ids)):
            return
        bucket, dimension = feature_id_columns(feature_ids, size)
        rows = Rows(shape_of(gradients, hessians), size, gradients, hessians)
        owners = as_nodes(partition_ids, size, PARTITIONS) * self._dimensions + as_ids(
            dimension, "dimensions", 1, self._dimensions
        )
        ids = owners * self._slots + as_ids(bucket, "buckets", 1, self._slots - 1, BIAS) + 1
        self._take_form((rows.shape, np.ndim(gradients) == 1))
        self.bins.add(ids, rows.vectors())

    def merge(self, other: "RoundStats") -> None:
        if other.form:
            self._take_form(other.form)
            self.bins.merge(other.bins)

    def splits(
        self,
        boundaries: np.ndarray,
        sparse: bool,
        batches: int,
        rules: Regularisers,
        class_id: int,
        column: int,
    ) -> Splits:
        if self.form is None or not len(boundaries):
            return no_splits(True)
        shape, scalar = self.form
        if class_id >= 0 and shape.logits > 1:
            raise UsageError("class_id goes with statistics of one logit")
        histograms, partition, dimension, parent, above = self._histograms(
            sparse, batches, len(boundaries)
        )
        left, right = (side[:, ::-1] for side in histograms.sides())  # default left comes first
        (left_leaf, left_score), (right_leaf, right_score), (_, parent_score) = (
            _leaves(sums, shape, rules) for sums in (left, right, parent)
        )
        scores, owner = left_score + right_score, histograms.owner
        tolerance = gain.TIE * np.abs(scores.ravel())
        scores[_is_negligible(histograms.missing, shape)[owner], 1] = -np.inf
        rows, ways = np.divmod(
            gain.first_best(scores.ravel(), partition[owner].repeat(2), tolerance), 2
        )

        def leaf(values: np.ndarray) -> Any:
            listed = ([0.0] if scalar else []) if np.isnan(values).any() else values.tolist()
            return {"index": [class_id], "value": listed or [0.0]} if class_id >= 0 else listed

        infos = []
        for row, way in zip(rows.tolist(), ways.tolist(), strict=True):
            bucket = histograms.bucket[row]
            unbounded = way == 1 and bucket == len(boundaries) - 1 and above[owner[row]]
            about_sparse = (
                (int(dimension[owner[row]]), ("left", "right")[way]) if sparse else (None, None)
            )
            threshold = np.inf if unbounded else float(boundaries[bucket])
            infos.append(
                SplitInfo(
                    column,
                    threshold,
                    leaf(left_leaf[row, way]),
                    leaf(right_leaf[row, way]),
                    *about_sparse,
                )
            )
        gains = scores[rows, ways] - parent_score[owner[rows]] - rules.tree_complexity
        return Splits(
            True, partition[owner[rows]].astype(np.int32), gains.astype(np.float32), infos
        )

    def _histograms(
        self, sparse: bool, batches: int, size: int
    ) -> tuple[Histograms, np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """With each one's partition, dimension, parent sums, and whether it has values above every
        boundary.
        """
        ids, sums = self.bins.settled()
        is_bias, is_above = ids % self._slots == 0, ids % self._slots == size + 1
        folded = Bins(sums.shape[1])
        folded.add((ids - is_above)[~is_bias], sums[~is_bias] / batches)
        bins, bin_sums = folded.settled()
        owners, owner = np.unique(bins // self._slots, return_inverse=True)
        partition, dimension = np.divmod(owners, self._dimensions)
        parent = present = (
            np.add.reduceat(bin_sums, np.flatnonzero(segments.run_starts(owner)))
            if len(owner)
            else bin_sums
        )
        if sparse:
            biased = ids[is_bias] // self._slots // self._dimensions
            if not np.isin(partition, biased).all():
                raise DataError("a partition has entries but no bias entry [-1, 0]")
            parent = sums[is_bias][biased.searchsorted(partition)] / batches
        histograms = Histograms(owner, bins % self._slots - 1, bin_sums, parent - present)
        return (
            histograms,
            partition,
            dimension,
            parent,
            np.isin(owners, ids[is_above] // self._slots),
        )

    def _take_form(self, form: tuple[Shape, bool]) -> None:
        if self.form is None:
            self.form, self.bins = form, Bins(form[0].width)
        elif self.form != form:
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
    """One split per partition, from the last four outputs of `dense_make_stats_update`, of one
    batch or of many.

    Gradients of shape [rows] are scalar statistics, and of shape [rows, logits] tensor ones. The
    sums are divided by `num_minibatches`, unless `loss_uses_sum_reduction`.
    """
    rules = Regularisers(
        l1_regularization, l2_regularization, tree_complexity_regularization, min_node_weight
    )
    stats, boundaries = _round_of(
        bucket_boundaries, partition_ids, feature_ids, gradients, hessians
    )
    return stats.splits(
        boundaries,
        False,
        divisor(num_minibatches, loss_uses_sum_reduction),
        rules,
        class_id,
        feature_column_id,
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
    """As `make_dense_split`, from `sparse_make_stats_update`.

    The bucket id `len(bucket_boundaries)` counts in the last bucket and marks a value above it; the
    threshold between present and missing is then infinity.
    """
    rules = Regularisers(
        l1_regularization, l2_regularization, tree_complexity_regularization, min_node_weight
    )
    stats, boundaries = _round_of(
        bucket_boundaries, partition_ids, feature_ids, gradients, hessians
    )
    return stats.splits(
        boundaries,
        True,
        divisor(num_minibatches, loss_uses_sum_reduction),
        rules,
        class_id,
        feature_column_id,
    )


def no_splits(ready: bool) -> Splits:
    return Splits(ready, np.empty(0, np.int32), np.empty(0, np.float32), [])


def divisor(batches: int, loss_uses_sum_reduction: bool) -> int:
    return 1 if loss_uses_sum_reduction else max(check_integer("num_minibatches", batches, 0), 1)


def _round_of(bucket_boundaries: Any, *update: Any) -> tuple[RoundStats, np.ndarray]:
    boundaries = core_buckets.check_boundaries(bucket_boundaries).data
    stats = RoundStats(len(boundaries))
    stats.add(*update)
    return stats, boundaries


def _is_negligible(sums: np.ndarray, shape: Shape) -> np.ndarray:
    norms = (
        np.linalg.norm(sums[..., : shape.logits], axis=-1),
        np.abs(gain.hessian_weight(sums, shape)),
    )
    return np.asarray(np.maximum(*norms) <= _NEGLIGIBLE)


def _leaves(sums: np.ndarray, shape: Shape, rules: Regularisers) -> tuple[np.ndarray, np.ndarray]:
    """A set of rows that is too light has no leaf, marked by NaN, and scores nothing."""
    leaf, score = gain.leaves(sums, shape, rules.l1, rules.l2, SINGULAR)
    light = (gain.hessian_weight(sums, shape) <= rules.min_child_weight) | _is_negligible(
        sums, shape
    )
    return np.where(light[..., None], np.nan, leaf), np.where(light, 0.0, score)
