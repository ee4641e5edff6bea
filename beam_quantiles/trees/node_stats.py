"""`NodeStats`: the gradient statistics of one node, for some named features."""

import functools
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from beam_quantiles.kernels import segments
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature
from beam_quantiles.trees import histogram, splits
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gathering import Layout, Partial
from beam_quantiles.trees.splits import Label, Split


class BucketSums(NamedTuple):
    """One feature's statistics by bucket.

    The last entry of each array is for the rows without a value.
    """

    boundaries: np.ndarray
    counts: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray


class NodeBlock:
    """A `Partial` with the features that it is of."""

    def __init__(self, number: int, partial: Partial, layout: Layout) -> None:
        start = number * layout.per_block
        end = min(start + layout.per_block, len(layout.table))
        self.partial = partial
        self.loss = layout.loss
        self._slots = layout.slots
        self._absent = layout.absent
        self._table = layout.table.slice(start, end)
        self._positions = layout.positions[start:end].tolist()

    @functools.cached_property
    def features(self) -> list[Feature]:
        return list(conversion.features_of(self._table, ()))

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        return {feature.name: number for number, feature in enumerate(self.features)}

    def best_splits(self, node: int, rules: Regularisers) -> list[Split]:
        histograms, numbers = self._histograms(*self.partial.bins.settled())
        histograms = self.without_special(histograms, numbers)

        def label(owner: int) -> Label:
            number = numbers[owner]
            feature = self.features[number]
            return Label(node, feature.name, self._positions[number], feature.values, feature.type)

        is_categorical = self._table.is_categorical[numbers]
        return splits.best_splits(histograms, self.partial.shape, rules, label, is_categorical)

    def without_special(self, histograms: Histograms, numbers: list[int]) -> Histograms:
        """Special values have no place in the order of a split, and go with the missing ones."""
        owner, bucket, sums, missing = histograms
        num_ordinary = self._table.num_ordinary_buckets()[numbers]
        is_special = bucket >= num_ordinary[owner]
        if not is_special.any():
            return histograms
        missing = missing.copy()
        np.add.at(missing, owner[is_special], sums[is_special])
        return Histograms(owner[~is_special], bucket[~is_special], sums[~is_special], missing)

    def histogram(self, name: str) -> Histograms:
        """That of one feature."""
        ids, sums = self.partial.bins.settled()
        first_id = self.numbers[name] * self._slots
        start, stop = ids.searchsorted([first_id, first_id + self._slots])
        if start < stop:
            histograms, _ = self._histograms(ids[start:stop], sums[start:stop])
        else:  # no row has the feature, and an empty bin stands for it
            histograms, _ = self._histograms(np.array([first_id]), np.zeros((1, sums.shape[1])))
        return histograms

    def _histograms(self, ids: np.ndarray, sums: np.ndarray) -> tuple[Histograms, list[int]]:
        """The histograms of the features that have a bin, and these features' numbers."""
        owners = ids // self._slots
        numbers = owners[segments.run_starts(owners)]
        absent_buckets = self._table.absent_buckets(self._absent)[numbers] % self._slots
        histograms = histogram.completed(
            ids,
            sums,
            self._slots,
            self.partial.total,
            absent_buckets,
            self.partial.shape,
        )
        return histograms, numbers.tolist()


class NodeStats(Mapping[str, BucketSums]):
    """The statistics of one `node` for a block of features: `stats["dep_delay"].gradients`.

    Only `SplitStats` makes these.

    Example:
        table | bq.SplitStats(cuts) | beam.Map(lambda stats: (stats.node, stats["age"].counts))
    """

    def __init__(self, node: int, block: NodeBlock) -> None:
        self.node = node
        self._block = block

    def best_splits(
        self,
        *,
        l1: float = 0.0,
        l2: float = 1.0,
        tree_complexity: float = 0.0,
        min_child_weight: float = 0.0,
        min_child_count: int = 1,
    ) -> list[Split]:
        """The best split of each feature that has one, best first."""
        rules = Regularisers(l1, l2, tree_complexity, min_child_weight, min_child_count)
        return self._block.best_splits(self.node, rules)

    def __getitem__(self, name: str) -> BucketSums:
        shape = self._block.partial.shape
        feature = self._block.features[self._block.numbers[name]]
        num_ordinary = feature._num_ordinary_buckets
        num_special = len(feature.special or ())

        listed = self._block.histogram(name)
        sums = np.zeros((num_ordinary + num_special + 1, shape.width))
        sums[listed.bucket] = listed.sums
        sums[-1] = listed.missing[0]
        return BucketSums(
            feature.values,
            shape.counts(sums),
            shape.gradients(sums),
            shape.hessians(sums),
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._block.numbers)

    def __len__(self) -> int:
        return len(self._block.numbers)

    __eq__ = object.__eq__

    def __repr__(self) -> str:
        return f"NodeStats(node={self.node}, features={len(self)})"
