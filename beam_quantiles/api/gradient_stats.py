"""`GradientStats` and `SparseStats`: histograms of gradients, from the numbers of buckets."""

from collections.abc import Iterable, Sized
from typing import Any, Self, cast

import numpy as np
from numpy.typing import ArrayLike

from beam_quantiles import limits
from beam_quantiles.columns.sparse import check_absent
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.trees import scanning
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gradients import Rows, Shape, as_ids, as_nodes
from beam_quantiles.trees.histogram import HistogramAccumulator, completed
from beam_quantiles.trees.scanning import Label, Monotonic, Subjects
from beam_quantiles.trees.splits import Split

_ROUNDING = 1e-12  # as a share of the largest sum


class _Stats:
    _histogram: HistogramAccumulator

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_buckets: int,
        logits: int = 1,
        hessian: str = "diagonal",
    ) -> None:
        self.num_nodes = check_integer("num_nodes", num_nodes, 1)
        self.num_features = check_integer("num_features", num_features, 0)
        self.num_buckets = limits.check_buckets(num_buckets, 1)
        self.invalid_weights = 0
        self._shape = Shape.named(logits, hessian)

    def best_splits(
        self,
        *,
        l1: float = 0.0,
        l2: float = 1.0,
        tree_complexity: float = 0.0,
        min_child_weight: float = 0.0,
        min_child_count: int = 1,
        categorical: Iterable[int] = (),
        monotonic: Monotonic = None,
        top: int | None = None,
    ) -> list[Split]:
        """The best split of each (node, feature) that has one, best first.

        Features are numbered, and thresholds are bucket numbers: buckets below the threshold go
        left. The buckets of `categorical` features have no order, and a split's `categories` are
        those that go left. See `BestSplits` for the other arguments.
        """
        rules = Regularisers(l1, l2, tree_complexity, min_child_weight, min_child_count)
        histograms, owners = self._histograms()
        nodes, features = self._nodes_and_features(owners)
        listed = list(categorical) or np.zeros(0, int)
        is_categorical = np.isin(features, as_ids(listed, "categorical", 1, self.num_features))

        def is_named(feature: Any) -> np.ndarray:
            check_integer("a feature in monotonic", feature, 0, limit=self.num_features - 1)
            return np.asarray(features == feature)

        monotonic = scanning.check_monotonic(monotonic)
        directions = scanning.directions_of(monotonic, is_categorical, is_named)
        products = self._histogram.products.at(nodes)
        subjects = Subjects(nodes, features, features, is_categorical, directions, products)
        top = scanning.check_top(top)
        return scanning.best_splits(histograms, subjects, self._shape, rules, self._labels, top)

    def __eq__(self, other: object) -> bool:
        """Whether they have the same rows in each bin, and sums that differ only by rounding."""
        if not isinstance(other, _Stats) or self._settings() != other._settings():
            return False
        pairs = zip(self._bins(), other._bins(), strict=True)
        are_alike = all(self._agree(ours, theirs) for ours, theirs in pairs)
        return are_alike and self.invalid_weights == other.invalid_weights

    def __repr__(self) -> str:
        histograms, _ = self._histograms()
        sums = histograms.sums.sum(axis=0) + histograms.missing.sum(axis=0)
        return (
            f"{type(self).__name__}({self.num_nodes}, {self.num_features}, {self.num_buckets}, "
            f"counts={self._shape.counts(sums)}, gradients={self._shape.gradients(sums)}, "
            f"hessians={self._shape.hessians(sums).tolist()})"
        )

    def _labels(self, features: np.ndarray, last_left_buckets: np.ndarray) -> list[Label]:
        thresholds = last_left_buckets + 1
        thresholds = np.where(thresholds < self.num_buckets, thresholds, np.array(None))
        pairs = zip(features.tolist(), thresholds.tolist(), strict=True)
        return [Label(feature, "int64", threshold, None) for feature, threshold in pairs]

    def _bins(self) -> list[np.ndarray]:
        """Arrays of ids and of sums, that say all that it holds."""
        histograms, owners = self._histograms()
        return [owners, *histograms, *self._histogram.totals.settled()]

    def _agree(self, ours: np.ndarray, theirs: np.ndarray) -> bool:
        if ours.shape != theirs.shape or ours.dtype.kind != "f":
            return np.array_equal(ours, theirs)
        have_equal_counts = np.array_equal(self._shape.counts(ours), self._shape.counts(theirs))
        our_sums = ours[:, : self._shape.counter]
        differences = np.abs(our_sums - theirs[:, : self._shape.counter])
        largest = np.abs(our_sums).max(initial=0.0)
        return have_equal_counts and bool((differences <= _ROUNDING * largest).all())

    def _settings(self) -> tuple[Any, ...]:
        return type(self), self.num_nodes, self.num_features, self.num_buckets, self._shape

    def _nodes_and_features(self, owners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.divmod(owners, max(self.num_features, 1))

    def _histograms(self) -> tuple[Histograms, np.ndarray]:
        """The histograms that have rows, and for each its node * num_features + feature."""
        raise NotImplementedError

    def _check_same_shape(self, other: Self) -> None:
        ours = self._settings()
        theirs = other._settings()
        if ours != theirs:
            raise DataError(
                f"statistics of different shapes cannot be combined: {ours[1:]} and {theirs[1:]}"
            )


class GradientStats(_Stats):
    """Sums of gradients and hessians in float64, and row counts, by node, feature and bucket.

    `counts`, `gradients` and `hessians` have the shape [nodes, features, num_buckets + 1], in which
    the last bucket holds the rows without a value. With several logits, the last two have one more
    axis, or two for a full hessian.

    Args:
        logits: The number of gradients in a row.
        hessian: "diagonal" (one entry per logit) or "full" (logits by logits).

    Example:
        >>> stats = bq.GradientStats(num_nodes=1, num_features=1, num_buckets=2)
        >>> stats.add([[0], [0], [1]], gradients=[-1, -1, 2], hessians=[1, 1, 1])
        >>> stats.counts.tolist()
        [[[2, 1, 0]]]
        >>> [split] = stats.best_splits(l2=0)
        >>> split.threshold, split.left.leaf, split.right.leaf
        (1, 1.0, -2.0)
    """

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_buckets: int,
        logits: int = 1,
        hessian: str = "diagonal",
    ) -> None:
        super().__init__(num_nodes, num_features, num_buckets, logits, hessian)
        self._histogram = HistogramAccumulator(
            self._shape,
            num_features=self.num_features,
            num_dense_features=self.num_features,
            num_slots=self.num_buckets + 1,
            num_nodes=self.num_nodes,
        )

    def add(
        self,
        buckets: Any,
        gradients: ArrayLike,
        hessians: ArrayLike,
        nodes: Any = None,
        weights: Any = None,
    ) -> None:
        """Adds rows. On an error nothing is added.

        Args:
            buckets: [rows, features] of any integer type, with -1 for missing.
            gradients: [rows], or [rows, logits].
            hessians: [rows], [rows, logits], or [rows, logits, logits].
            nodes: Each row's node; all in node 0 if None.
            weights: Multiply the gradients and hessians, but not the counts.
        """
        buckets = as_ids(buckets, "buckets", 2, self.num_buckets, -1)
        if buckets.shape[1] != self.num_features:
            raise DataError(
                f"buckets must have {self.num_features} columns, one per feature, not "
                f"{buckets.shape[1]}"
            )
        rows = Rows(self._shape, len(buckets), gradients, hessians, weights)
        nodes = as_nodes(nodes, len(buckets), self.num_nodes)
        self._histogram.add_dense(buckets, nodes, rows)
        self._histogram.add_products(nodes, rows)
        self.invalid_weights += rows.invalid_weights

    def merge(self, other: "GradientStats") -> None:
        """Adds all that `other` has seen, and leaves it unchanged."""
        self._check_same_shape(other)
        self._histogram.merge(other._histogram)
        self.invalid_weights += other.invalid_weights

    def subtract(self, other: "GradientStats") -> None:
        """Takes away rows that were added here and to `other`.

        From a parent and one child, this leaves the other.
        """
        self._check_same_shape(other)
        if (other.counts > self.counts).any():
            raise DataError("the statistics to subtract have rows that these do not")
        self._dense[...] = self._shape.remainder(self._dense, other._dense)
        nodes, products = other._histogram.products.settled()
        self._histogram.products.merge(Bins(self._shape.products_width, nodes, -products))

    def node(self, node: int) -> "GradientStats":
        """A copy of one node's statistics, as node 0 of a single one."""
        if check_integer("node", node, 0) >= self.num_nodes:
            raise UsageError(f"node must be below {self.num_nodes}, not {node}")
        single = GradientStats(
            1, self.num_features, self.num_buckets, self._shape.logits, self._shape.hessian
        )
        single._dense[0] = self._dense[node]
        products = self._histogram.products.at(np.array([node]))
        single._histogram.products.add(np.zeros(1, np.int64), products)
        return single

    @property
    def counts(self) -> np.ndarray:
        return self._shape.counts(self._dense)

    @property
    def gradients(self) -> np.ndarray:
        return self._shape.gradients(self._dense).copy()

    @property
    def hessians(self) -> np.ndarray:
        return self._shape.hessians(self._dense).copy()

    @property
    def _dense(self) -> np.ndarray:
        return self._histogram.dense

    def _histograms(self) -> tuple[Histograms, np.ndarray]:
        sums = self._dense.reshape(-1, *self._dense.shape[2:])
        is_listed = sums[:, :-1, self._shape.counter] > 0
        owners = np.flatnonzero(sums[..., self._shape.counter].any(axis=1))
        is_listed[:, 0] = True  # as `scanning.best_splits` asks
        owner, bucket = np.nonzero(is_listed[owners])
        return Histograms(owner, bucket, sums[owners[owner], bucket], sums[owners, -1]), owners


class SparseStats(_Stats):
    """The same sums for sparse features.

    It stores only the bins that got an entry, and each node's total.

    What a feature's bins lack of the total is the rows that left it out. With `absent="missing"`
    those count as missing. With `absent="zero"` they count in the bucket `zero_buckets[feature]`,
    which is 0 by default.

    Example:
        >>> stats = bq.SparseStats(num_nodes=1, num_features=1, num_buckets=2, absent="zero")
        >>> entries = {"rows": [2], "features": [0], "buckets": [1]}
        >>> stats.add(**entries, gradients=[-1, -1, 2], hessians=[1, 1, 1])
        >>> stats.to_dense().counts.tolist()
        [[[2, 1, 0]]]
    """

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_buckets: int,
        logits: int = 1,
        hessian: str = "diagonal",
        absent: str = "missing",
        zero_buckets: Any = None,
    ) -> None:
        super().__init__(num_nodes, num_features, num_buckets, logits, hessian)
        if self.num_nodes * self.num_features * (self.num_buckets + 1) >= 2**63:
            raise UsageError("nodes times features times buckets must be below 2**63")
        self.absent = check_absent(absent)
        self._zero_buckets: Any = None
        if zero_buckets is not None:
            zero_buckets = as_ids(zero_buckets, "zero_buckets", 1, self.num_buckets)
            if absent != "zero" or len(zero_buckets) != self.num_features:
                raise UsageError(
                    "zero_buckets goes with absent='zero', and has one bucket per feature"
                )
            self._zero_buckets = zero_buckets.astype(np.int64)
        self._histogram = HistogramAccumulator(
            self._shape,
            num_features=self.num_features,
            num_dense_features=0,
            num_slots=self.num_buckets + 1,
        )

    def add(
        self,
        rows: Any,
        features: Any,
        buckets: Any,
        gradients: ArrayLike,
        hessians: ArrayLike,
        nodes: Any = None,
        weights: Any = None,
    ) -> None:
        """Adds rows whose stored entries are (rows[i], features[i], buckets[i]).

        A row has each feature at most once. The other arguments have one entry per row, as for
        `GradientStats.add`. On an error nothing is added.
        """
        size = len(cast(Sized, gradients))
        rows = as_ids(rows, "rows", 1, size).astype(np.int64, copy=False)
        features = as_ids(features, "features", 1, self.num_features).astype(np.int64, copy=False)
        buckets = as_ids(buckets, "buckets", 1, self.num_buckets, -1).astype(np.int64, copy=False)
        if not len(rows) == len(features) == len(buckets):
            raise DataError(
                "rows, features and buckets differ in length: "
                f"{len(rows)}, {len(features)}, {len(buckets)}"
            )
        _check_distinct(rows, features)
        checked = Rows(self._shape, size, gradients, hessians, weights)
        nodes = as_nodes(nodes, size, self.num_nodes)
        if checked.usable is not None:
            is_usable = checked.usable[rows]
            rows = rows[is_usable]
            features = features[is_usable]
            buckets = buckets[is_usable]

        vectors = checked.vectors()
        self._histogram.add_entries(rows, features, buckets, nodes, vectors)
        self._histogram.totals.add(nodes, vectors)
        self._histogram.add_products(nodes, checked)
        self.invalid_weights += checked.invalid_weights

    def merge(self, other: "SparseStats") -> None:
        """Adds all that `other` has seen, and leaves it unchanged."""
        self._check_same_shape(other)
        same_zero_buckets = np.array_equal(self._zero_buckets, other._zero_buckets)
        if self.absent != other.absent or not same_zero_buckets:
            raise DataError(
                "statistics that differ in what an absent entry means cannot be combined"
            )
        self._histogram.merge(other._histogram)
        self.invalid_weights += other.invalid_weights

    def to_dense(self) -> GradientStats:
        """The same statistics with every bin stored, the absent entries counted in."""
        dense = GradientStats(
            self.num_nodes,
            self.num_features,
            self.num_buckets,
            self._shape.logits,
            self._shape.hessian,
        )
        ids, sums = self._histogram.all_bins()
        dense._dense.reshape(-1, self._shape.width)[ids] = sums
        features = np.arange(self.num_features)
        for node, total in zip(*self._histogram.totals.settled(), strict=True):
            rest = self._shape.remainder(total, dense._dense[node].sum(axis=1))
            dense._dense[node, features, self._absent_buckets(features)] += rest
        dense._histogram.products.merge(self._histogram.products)
        dense.invalid_weights = self.invalid_weights
        return dense

    def _absent_buckets(self, features: np.ndarray) -> np.ndarray:
        if self._zero_buckets is not None:
            return self._zero_buckets[features]
        return np.full(len(features), 0 if self.absent == "zero" else self.num_buckets)

    def _histograms(self) -> tuple[Histograms, np.ndarray]:
        ids, sums = self._histogram.all_bins()
        slots = self.num_buckets + 1
        owners = np.unique(ids // slots)
        nodes, features = self._nodes_and_features(owners)
        totals = self._histogram.totals.at(nodes)
        absent_buckets = self._absent_buckets(features)
        return completed(ids, sums, slots, totals, absent_buckets, self._shape), owners


def is_row_major(rows: np.ndarray, features: np.ndarray) -> bool:
    """Whether some entries are in that order, each position once."""
    is_later_row = rows[1:] > rows[:-1]
    is_later_feature = (rows[1:] == rows[:-1]) & (features[1:] > features[:-1])
    return bool((is_later_row | is_later_feature).all())


def _check_distinct(rows: np.ndarray, features: np.ndarray) -> None:
    if is_row_major(rows, features):
        return
    order = np.lexsort((features, rows))
    is_repeat = (np.diff(rows[order]) == 0) & (np.diff(features[order]) == 0)
    if is_repeat.any():
        entry = order[is_repeat.argmax()]
        raise DataError(f"row {rows[entry]} has feature {features[entry]} twice")
