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


class Block:
    """A `Partial` with the features that it is of."""

    def __init__(self, number: int, partial: Partial, layout: Layout) -> None:
        start, end = (
            number * layout.per_block,
            min((number + 1) * layout.per_block, len(layout.table)),
        )
        self.partial, self.loss, self._slots, self._absent = (
            partial,
            layout.loss,
            layout.slots,
            layout.absent,
        )
        self._table, self._positions = (
            layout.table.slice(start, end),
            layout.positions[start:end].tolist(),
        )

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
            feature = self.features[numbers[owner]]
            return Label(
                node, feature.name, self._positions[numbers[owner]], feature.values, feature.type
            )

        return splits.best_splits(
            histograms, self.partial.shape, rules, label, self._table.is_categorical[numbers]
        )

    def without_special(self, histograms: Histograms, numbers: list[int]) -> Histograms:
        """Special values have no place in the order of a split, and go with the missing ones."""
        owner, bucket, sums, missing = histograms
        if not (special := bucket >= self._table.num_ordinary_buckets()[numbers][owner]).any():
            return histograms
        np.add.at(missing := missing.copy(), owner[special], sums[special])
        return Histograms(owner[~special], bucket[~special], sums[~special], missing)

    def histogram(self, name: str) -> Histograms:
        (ids, sums), base = self.partial.bins.settled(), self.numbers[name] * self._slots
        mine = slice(*ids.searchsorted([base, base + self._slots]))
        if mine.start == mine.stop:
            return self._histograms(np.array([base]), np.zeros((1, sums.shape[1])))[0]
        return self._histograms(ids[mine], sums[mine])[0]

    def _histograms(self, ids: np.ndarray, sums: np.ndarray) -> tuple[Histograms, list[int]]:
        owners = ids // self._slots
        numbers = owners[segments.run_starts(owners)]
        absent = self._table.absent_buckets(self._absent)[numbers] % self._slots
        found = histogram.completed(
            ids, sums, self._slots, self.partial.total, absent, self.partial.shape
        )
        return found, numbers.tolist()


class NodeStats(Mapping[str, BucketSums]):
    """The statistics of one `node` for a block of features: `stats["dep_delay"].gradients`.

    Only `SplitStats` makes these.
    """

    def __init__(self, node: int, block: Block) -> None:
        self.node, self._block = node, block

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
        shape, feature = self._block.partial.shape, self._block.features[self._block.numbers[name]]
        boundaries, size = (
            feature.values,
            len(feature.values) + (feature.type != "category") + len(feature.special or ()),
        )
        histograms, sums = self._block.histogram(name), np.zeros((size + 1, shape.width))
        sums[histograms.bucket], sums[-1] = histograms.sums, histograms.missing[0]
        return BucketSums(
            boundaries, shape.counts(sums), shape.gradients(sums), shape.hessians(sums)
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._block.numbers)

    def __len__(self) -> int:
        return len(self._block.numbers)

    __eq__ = object.__eq__

    def __repr__(self) -> str:
        return f"NodeStats(node={self.node}, features={len(self)})"
