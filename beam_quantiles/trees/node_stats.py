"""`NodeStats`: the gradient statistics of one node, for some named features."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns import types
from beam_quantiles.errors import UsageError, listing
from beam_quantiles.kernels import segments
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature
from beam_quantiles.trees import histogram, scanning
from beam_quantiles.trees.chance import Noise
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gathering import Layout, Partial
from beam_quantiles.trees.scanning import Label, Monotonic, Subjects
from beam_quantiles.trees.splits import Split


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
        start, end = layout.block_starts[number : number + 2]
        self.partial = partial
        self.loss = layout.loss
        self._slots = layout.slots
        self._absent = layout.absent
        self._table = layout.table.slice(start, end)
        self._positions = layout.positions[start:end]
        self._all_columns = layout.columns
        self.has_all_features = len(layout.block_starts) <= 2

    @functools.cached_property
    def features(self) -> list[Feature]:
        return list(conversion.features_of(self._table, ()))

    @functools.cached_property
    def numbers(self) -> dict[str, int]:
        return {feature.name: number for number, feature in enumerate(self.features)}

    @functools.cached_property
    def _absent_buckets(self) -> np.ndarray:
        return np.asarray(self._table.absent_buckets(self._absent) % self._slots)

    def best_splits(
        self, node: int, rules: Regularisers, monotonic: Monotonic, top: int | None
    ) -> list[Split]:
        histograms, numbers = self._histograms(*self.partial.bins.settled())
        histograms = self.without_special(histograms, numbers)
        products = self.partial.products
        subjects = Subjects(
            nodes=np.full(len(numbers), node),
            features=numbers,
            positions=self._positions[numbers],
            is_categorical=self._table.is_categorical[numbers],
            directions=self.directions(monotonic)[numbers],
            products=np.broadcast_to(products, (len(numbers), len(products))),
        )
        shape = self.partial.shape
        return scanning.best_splits(histograms, subjects, shape, rules, self._labels, top)

    def directions(self, monotonic: Monotonic) -> np.ndarray:
        """For each feature."""

        def is_named(name: Any) -> np.ndarray:
            check_is_feature(name, self._all_columns)
            return self._table.is_from([name])

        return scanning.directions_of(monotonic, self._table.is_categorical, is_named)

    def bucket_sums(self, name: str) -> np.ndarray:
        """For every bucket of one feature, and last for its missing values."""
        feature = self.features[self.numbers[name]]
        listed = self.histogram(name)
        sums = np.zeros((feature._num_all_buckets, self.partial.shape.width))
        sums[listed.bucket] = listed.sums
        sums[-1] = listed.missing[0]
        return sums

    def noise(self, sums: np.ndarray) -> Noise:
        """In each of a feature's `bucket_sums`."""
        buckets = np.arange(len(sums) - 1)
        whole = Histograms(np.zeros_like(buckets), buckets, sums[:-1], missing=sums[-1:])
        return Noise.of(whole, self.partial.products[None], self.partial.shape)

    def without_special(self, histograms: Histograms, numbers: Any) -> Histograms:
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

    def _histograms(self, ids: np.ndarray, sums: np.ndarray) -> tuple[Histograms, np.ndarray]:
        """The histograms of the features that have a bin, and these features' numbers."""
        owners = ids // self._slots
        numbers = owners[segments.run_starts(owners)]
        histograms = histogram.completed(
            ids,
            sums,
            self._slots,
            self.partial.total,
            self._absent_buckets[numbers],
            self.partial.shape,
        )
        return histograms, numbers

    def _labels(self, numbers: np.ndarray, last_left_buckets: np.ndarray) -> list[Label]:
        table = self._table
        type_names = np.empty(len(numbers), object)
        thresholds = np.full(len(numbers), None)
        categories = np.full(len(numbers), None)
        has_a_boundary = last_left_buckets < table.sizes[numbers]
        for value_type, rows in table.by_type():
            has_type = rows[numbers]
            type_names[has_type] = value_type.name
            if value_type == types.CATEGORY:
                listed = conversion.categories_by_bucket(table.take(numbers[has_type]))
                categories[has_type] = np.fromiter(listed, object, len(listed))
                continue
            wanted = np.flatnonzero(has_type & has_a_boundary)
            sort_keys = table.values[table.offsets[numbers[wanted]] + last_left_buckets[wanted]]
            values = value_type.to_public(value_type.from_sort_keys(sort_keys))
            thresholds[wanted] = np.fromiter(map(types.scalar, values), object, len(values))
        names = table.features.field("name").take(table.feature_codes[numbers]).to_pylist()
        return list(map(Label, names, type_names, thresholds, categories))


def check_is_feature(name: Any, columns: Sequence[str]) -> None:
    """Refuses a name in `monotonic` that is neither one of the columns nor an entry of one."""
    is_an_entry = isinstance(name, str) and name.startswith(tuple(f"{each}[" for each in columns))
    if name not in columns and not is_an_entry:
        raise UsageError(f"monotonic names {name!r}, which is none of {listing(columns)}")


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
        monotonic: Monotonic = None,
        top: int | None = None,
    ) -> list[Split]:
        """The best split of each feature that has one, best first. See `BestSplits`."""
        rules = Regularisers(l1, l2, tree_complexity, min_child_weight, min_child_count)
        monotonic = scanning.check_monotonic(monotonic)
        return self._block.best_splits(self.node, rules, monotonic, scanning.check_top(top))

    def __getitem__(self, name: str) -> BucketSums:
        shape = self._block.partial.shape
        feature = self._block.features[self._block.numbers[name]]
        sums = self._block.bucket_sums(name)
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
