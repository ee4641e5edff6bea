"""Gradient statistics of a table's named features: gathering them, and `NodeStats`, which holds some."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from beam_quantiles.core import threads
from beam_quantiles.core.binning.as_json import Feature
from beam_quantiles.core.binning.boundaries import Boundaries, Bucketizer
from beam_quantiles.core.errors import DataError, UsageError, about, listing
from beam_quantiles.core.table import sparse, types
from beam_quantiles.core.table.batch import Batch, segments
from beam_quantiles.core.trees import bins, histogram, splits
from beam_quantiles.core.trees.bins import Bins
from beam_quantiles.core.trees.gain import Histograms, Regularisers
from beam_quantiles.core.trees.gradients import Rows, Shape, as_ids
from beam_quantiles.core.trees.splits import Label, Split

_BLOCK_BINS = 1 << 16  # the most that one block of features can have for one node
_DENSE_BYTES = 64 << 20
_ENTRIES = 1 << 18  # sparse entries handled at once, which bounds the temporary arrays
_NODES = 2**31


class Columns(NamedTuple):
    gradient: tuple[str, ...]
    hessian: tuple[str, ...]
    node: str | None
    weight: str | None

    @property
    def names(self) -> list[str]:
        return [*self.gradient, *self.hessian, *filter(None, [self.node, self.weight])]


class Layout:
    """Numbers the features of some boundaries, dense ones first, and divides them into blocks."""

    def __init__(
        self, cuts: Boundaries, columns: Sequence[str] | None, left_out: Sequence[str], absent: str | None
    ) -> None:
        if cuts.by:
            raise UsageError("split statistics need boundaries without keys; use `node` to keep groups of rows apart")
        searches = Bucketizer(cuts).searches
        for name in columns or ():
            if name not in searches:
                raise UsageError(f"there are no boundaries for the column {name!r}")
        chosen = [s for name, s in searches.items() if (name in columns if columns else name not in left_out)]
        if searches and not chosen:
            raise UsageError(
                f"no feature is left: there are boundaries only for {listing(searches)}, which have other roles"
            )
        self.dense, self.sparse = ([s for s in chosen if s.is_sparse == kind] for kind in (False, True))
        self.features = [feature for search in self.dense + self.sparse for feature in search.features]
        self.slots = max((len(feature.values) for feature in self.features), default=0) + 2
        self.per_block, self.absent = max(_BLOCK_BINS // self.slots, 1), absent
        order = sorted(range(len(self.features)), key=lambda i: self.features[i]._place.order())
        self.positions = np.argsort(order).tolist()


class Partial:
    """The touched bins of one node and one block of features, and the node's total."""

    def __init__(self, shape: Shape, touched: Bins, total: np.ndarray) -> None:
        self.shape, self.bins, self.total = shape, touched, total

    def merge(self, other: "Partial") -> None:
        if self.shape != other.shape:
            raise DataError("the rows differ in their number of gradients or hessian entries")
        self.bins.merge(other.bins)
        self.total = self.total + other.total


class Gathered:
    """The statistics of the rows that one worker has seen, for all nodes and features."""

    def __init__(self, layout: Layout, columns: Columns) -> None:
        self._layout, self._columns = layout, columns
        self._shape: Shape | None = None

    def add(self, batch: Batch) -> Mapping[str, int]:
        """Returns what became of the rows, for the metrics."""
        if not batch.num_rows:
            return {}
        rows, nodes = self._rows(batch)
        layout, vectors, unseen = self._layout, rows.vectors(), 0
        self._totals.add(nodes, vectors)
        self._add_dense(batch, rows, nodes, vectors)
        first = len(layout.dense)
        for search in layout.sparse:
            entries = sparse.read(batch, search.column)
            which = search.sparse_features(entries, None)
            known = which >= 0
            for start in range(0, len(which), _ENTRIES):
                part = start + np.flatnonzero(known[start : start + _ENTRIES])
                found = search.find(entries.values.take(part), which[part])
                self._add_bins(nodes, vectors, entries.rows[part], first + which[part], found)
            first, unseen = first + len(search.features), unseen + int(np.count_nonzero(~known))
        used = batch.num_rows if rows.usable is None else int(np.count_nonzero(rows.usable))
        left_out = {
            "invalid_weight_rows": rows.invalid_weights,
            "zero_weight_rows": rows.size - used - rows.invalid_weights,
        }
        return {"rows_used": used, "unseen_feature_entries": unseen} | left_out

    @property
    def nbytes(self) -> int:
        # Merging bins takes several times their size for a moment.
        return self._dense.nbytes + 4 * (self._bins.nbytes + self._totals.nbytes) if self._shape else 0

    def partials(self) -> Iterator[tuple[tuple[int, int], Partial]]:
        """For each node and block. A block without entries here still needs the node's total."""
        if self._shape is None:
            return
        layout, shape = self._layout, self._shape
        stride, span = len(layout.features) * layout.slots, layout.per_block * layout.slots
        for node, sums in zip(self._dense_nodes, self._dense, strict=False):
            flat = sums.reshape(-1, shape.width)
            touched = np.flatnonzero(flat[:, shape.counter])
            self._bins.merge(Bins(shape.width, node * stride + touched, flat[touched]))
        ids, sums = self._bins.settled()
        for node, total in zip(*self._totals.settled(), strict=True):
            bases = int(node) * stride + np.append(np.arange(0, stride, span), stride)
            for block, (low, high) in enumerate(itertools.pairwise(ids.searchsorted(bases))):
                if total[shape.counter]:
                    touched_bins = Bins(shape.width, ids[low:high] - bases[block], sums[low:high])
                    yield (int(node), block), Partial(shape, touched_bins, total)

    def _rows(self, batch: Batch) -> tuple[Rows, np.ndarray]:
        columns = self._columns
        gradients, hessians = (np.hstack([_numbers(batch, name) for name in names]) for names in columns[:2])
        weights = batch.floats(columns.weight) if columns.weight else None
        with about(
            "columns " + ", ".join(map(repr, [*columns.gradient, *columns.hessian, *filter(None, [columns.weight])]))
        ):
            if self._shape is None:
                self._start(Shape.of(gradients.shape[1], hessians.shape[1]))
            assert self._shape
            rows = Rows(self._shape, batch.num_rows, gradients, hessians, weights)
        if not columns.node:
            return rows, np.zeros(batch.num_rows, np.int64)
        nodes = batch.values(columns.node)
        with about(f"column {columns.node!r}"):
            if nodes.missing is not None:
                raise DataError("a row has no node")
            return rows, as_ids(nodes, "nodes", 1, _NODES).astype(np.int64)

    def _start(self, shape: Shape) -> None:
        self._shape, self._bins, self._totals = shape, Bins(shape.width), Bins(shape.width)
        self._dense_nodes: dict[int, int] = {}  # each node's row in `_dense`
        self._dense = bins.zeros((0, len(self._layout.dense), self._layout.slots, shape.width))

    def _add_dense(self, batch: Batch, rows: Rows, nodes: np.ndarray, vectors: np.ndarray) -> None:
        searches = self._layout.dense
        buckets = np.empty((len(searches), batch.num_rows), np.int16 if self._layout.slots < 2**15 else np.int32)

        def bucketize(i: int) -> None:
            values = batch.values(searches[i].column)
            if values.rows is not None:
                raise DataError(f"column {searches[i].column!r} holds lists, and a split needs one value in a row")
            buckets[i] = searches[i].find(values)

        threads.each(bucketize, range(len(searches)), batch.num_rows)
        order, slices = segments(nodes)
        present = dict(slices)
        needed = len(self._dense_nodes.keys() | present.keys())
        most = _DENSE_BYTES // max(8 * int(np.prod(self._dense.shape[1:])), 1)
        if needed > most:  # so many nodes and features that most bins stay empty
            features, row_numbers = np.indices(buckets.shape).reshape(2, -1)
            self._add_bins(nodes, vectors, row_numbers, features, buckets.ravel())
            return
        if needed > len(self._dense):
            old, self._dense = (
                self._dense,
                bins.zeros((min(max(needed, 2 * len(self._dense)), most), *self._dense.shape[1:])),
            )
            self._dense[: len(old)] = old
        places = np.empty(len(nodes), np.int64)
        for node, part in present.items():
            places[order[part]] = self._dense_nodes.setdefault(node, len(self._dense_nodes))
        histogram.accumulate(self._dense, buckets.T, places, rows)

    def _add_bins(
        self, nodes: np.ndarray, vectors: np.ndarray, rows: np.ndarray, features: np.ndarray, buckets: np.ndarray
    ) -> None:
        slots = self._layout.slots
        owners = nodes[rows] * len(self._layout.features) + features
        self._bins.add(owners * slots + np.where(buckets < 0, slots - 1, buckets), vectors, rows)


class BucketSums(NamedTuple):
    """One feature's statistics by bucket. The last entry of each array is for the rows without a value."""

    boundaries: np.ndarray
    counts: np.ndarray
    gradients: np.ndarray
    hessians: np.ndarray


class NodeStats(Mapping[str, BucketSums]):
    """The statistics of one `node` for a block of features: `stats["dep_delay"].gradients`.

    Only `SplitStats` makes these.
    """

    def __init__(self, node: int, block: int, partial: Partial, layout: Layout) -> None:
        mine = slice(block * layout.per_block, (block + 1) * layout.per_block)
        self.node, self._partial, self._slots, self._absent = node, partial, layout.slots, layout.absent
        self._features, self._positions = layout.features[mine], layout.positions[mine]
        self._numbers = {feature.name: number for number, feature in enumerate(self._features)}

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
        histograms, numbers = self._histograms(*self._partial.bins.settled())

        def label(owner: int) -> Label:
            feature = self._features[numbers[owner]]
            return Label(self.node, feature.name, self._positions[numbers[owner]], feature.values, feature.type)

        return splits.best_splits(histograms, self._partial.shape, rules, label)

    def __getitem__(self, name: str) -> BucketSums:
        shape, boundaries = self._partial.shape, self._features[self._numbers[name]].values
        histograms, sums = self._histogram(name), np.zeros((len(boundaries) + 2, shape.width))
        sums[histograms.bucket], sums[-1] = histograms.sums, histograms.missing[0]
        return BucketSums(boundaries, shape.counts(sums), shape.gradients(sums), shape.hessians(sums))

    def __iter__(self) -> Iterator[str]:
        return iter(self._numbers)

    def __len__(self) -> int:
        return len(self._numbers)

    __eq__ = object.__eq__

    def __repr__(self) -> str:
        return f"NodeStats(node={self.node}, features={len(self)})"

    def _histogram(self, name: str) -> Histograms:
        (ids, sums), base = self._partial.bins.settled(), self._numbers[name] * self._slots
        mine = slice(*ids.searchsorted([base, base + self._slots]))
        if mine.start == mine.stop:
            return self._histograms(np.array([base]), np.zeros((1, sums.shape[1])))[0]
        return self._histograms(ids[mine], sums[mine])[0]

    def _histograms(self, ids: np.ndarray, sums: np.ndarray) -> tuple[Histograms, list[int]]:
        numbers = np.unique(ids // self._slots).tolist()
        absent = np.array([self._absent_bucket(self._features[number]) for number in numbers], np.int64)
        return histogram.completed(ids, sums, self._slots, self._partial.total, absent, self._partial.shape), numbers

    def _absent_bucket(self, feature: Feature) -> int:
        if not feature.absent or (self._absent or feature.absent) == "missing":
            return self._slots - 1
        return int(feature.values.astype(types.storage_dtype(types.from_name(feature.type))).searchsorted(0, "right"))


def _numbers(batch: Batch, name: str) -> np.ndarray:
    """A column of numbers, or of equally long lists of them, as a matrix."""
    values = batch.values(name)
    with about(f"column {name!r}"):
        if values.rows is not None and len(set(np.bincount(values.rows, minlength=batch.num_rows).tolist())) > 1:
            raise DataError("its lists differ in length")
        if types.family(values.type) not in ("number", "null"):
            raise DataError("gradients and hessians must be numbers")
    floats = values.data.astype(np.float64)
    return (floats if values.missing is None else np.where(values.missing, np.nan, floats)).reshape(batch.num_rows, -1)
