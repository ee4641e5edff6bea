"""`HistogramAccumulator`: sums of gradients and hessians by node, feature and bucket.

Each feature has `num_slots` *slots*: its buckets, and a last one for missing values. A *bin* is one
slot of one feature in one node, and its id counts through [node, feature, slot].
"""

import math
from typing import Any

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.kernels import segments
from beam_quantiles.trees import bins
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gain import Histograms
from beam_quantiles.trees.gradients import Rows, Shape

_DENSE_BYTES = 64 << 20  # that the array may grow to, where the nodes are not known beforehand


class HistogramAccumulator:
    """Dense features are summed in an array. Sparse ones keep only the bins that were touched.

    Args:
        shape: Of a bin's statistics.
        num_features: All of them. The dense ones have the first numbers.
        num_dense_features: Those that every row has a bucket of.
        num_slots: Of each feature.
        num_nodes: If given, the array has them all from the start. Otherwise it grows.

    Attributes:
        dense: The array, of [node, dense feature, slot, statistic].
        touched: All other bins.
        totals: The sums of all rows by node, which tell what the touched bins lack. Whoever
            adds sparse entries adds their rows here.
        products: By node, the `Rows.products` of all rows.
    """

    def __init__(
        self,
        shape: Shape,
        num_features: int,
        num_dense_features: int,
        num_slots: int,
        num_nodes: int | None = None,
    ) -> None:
        self.shape = shape
        self.num_features = num_features
        self.num_slots = num_slots
        self.dense = bins.zeros((num_nodes or 0, num_dense_features, num_slots, shape.width))
        self.touched = Bins(shape.width)
        self.totals = Bins(shape.width)
        self.products = Bins(shape.products_width)
        # Where each node is in the array, if that grows.
        self._dense_positions: dict[int, int] | None = None if num_nodes else {}

    def add_products(self, nodes: np.ndarray, rows: Rows) -> None:
        self.products.merge(Bins(self.shape.products_width, *rows.products(nodes)))

    def add_dense(self, buckets: np.ndarray, nodes: np.ndarray, rows: Rows) -> None:
        """`buckets` are [rows, dense features], with -1 for missing. All must be in range."""
        positions = self._positions_in_array(nodes)
        if positions is None:  # so many nodes and features that most bins stay empty
            features, entry_rows = np.indices(buckets.T.shape).reshape(2, -1)
            self.add_entries(entry_rows, features, buckets.T.ravel(), nodes, rows.vectors())
            return

        gradients, hessians = rows.weighted
        if rows.usable is not None:
            buckets = buckets[rows.usable]
            positions = positions[rows.usable]
            gradients = gradients[rows.usable]
            hessians = hessians[rows.usable]
        dtype = np.float32 if gradients.dtype == hessians.dtype == np.float32 else np.float64
        gradients = gradients.astype(dtype, copy=False)
        hessians = hessians.astype(dtype, copy=False)
        kernels.choose(buckets.size).histogram(self.dense, buckets, positions, gradients, hessians)

    def add_entries(
        self,
        entry_rows: np.ndarray,
        features: np.ndarray,
        buckets: np.ndarray,
        nodes: np.ndarray,
        vectors: np.ndarray,
    ) -> None:
        """The first three have an element for each stored entry, and the others for each row."""
        if nodes.any():
            features = nodes[entry_rows] * self.num_features + features
        ids = np.multiply(features, self.num_slots, dtype=np.int64)
        ids += buckets
        ids[buckets < 0] += self.num_slots  # -1 is the last slot
        self.touched.add(ids, vectors, entry_rows)

    @np.errstate(over="ignore")  # of squares
    def merge(self, other: "HistogramAccumulator") -> None:
        """Both must have been made with the same arguments, and with a `num_nodes` if dense."""
        self.dense += other.dense
        self.touched.merge(other.touched)
        self.totals.merge(other.totals)
        self.products.merge(other.products)

    def all_bins(self) -> tuple[np.ndarray, np.ndarray]:
        """The rising ids of those that have rows, and their sums. It empties the array."""
        bins_per_node = self.num_features * self.num_slots
        nodes = range(len(self.dense)) if self._dense_positions is None else self._dense_positions
        for node, node_sums in zip(nodes, self.dense, strict=False):
            sums = node_sums.reshape(-1, self.shape.width)
            filled = np.flatnonzero(sums[:, self.shape.counter])
            self.touched.merge(Bins(self.shape.width, node * bins_per_node + filled, sums[filled]))
            sums[filled] = 0
        return self.touched.settled()

    @property
    def nbytes(self) -> int:
        return self.dense.nbytes + self.touched.nbytes + self.totals.nbytes

    def __getstate__(self) -> dict[str, Any]:
        """Only the bins of the array that have rows."""
        sums = self.dense.reshape(-1, self.shape.width)
        filled = np.flatnonzero(sums[:, self.shape.counter] != 0)
        if 2 * len(filled) > len(sums):
            return vars(self) | {"dense": (self.dense.shape, slice(None), sums)}
        return vars(self) | {"dense": (self.dense.shape, filled, sums.take(filled, axis=0))}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        array_shape, filled, sums = state["dense"]
        self.dense = bins.zeros(array_shape)  # writable and aligned again
        self.dense.reshape(-1, self.shape.width)[filled] = sums

    def _positions_in_array(self, nodes: np.ndarray) -> np.ndarray | None:
        """Each row's position in the array. It makes room for new nodes, or returns None."""
        known = self._dense_positions
        if known is None:
            return nodes
        distinct, codes = segments.renumbered(nodes)
        num_needed = len(known.keys() | distinct.tolist())
        node_shape = self.dense.shape[1:]
        most_nodes = _DENSE_BYTES // max(self.dense.itemsize * math.prod(node_shape), 1)
        if num_needed > most_nodes:
            return None

        if num_needed > len(self.dense):
            capacity = min(max(num_needed, 2 * len(self.dense)), most_nodes)
            larger = bins.zeros((capacity, *node_shape))
            larger[: len(self.dense)] = self.dense
            self.dense = larger
        positions = [known.setdefault(node, len(known)) for node in distinct.tolist()]
        return np.array(positions)[codes]


def completed(
    ids: np.ndarray,
    sums: np.ndarray,
    slots: int,
    totals: np.ndarray,
    absent_buckets: np.ndarray,
    shape: Shape,
) -> Histograms:
    """Histograms from the bins that were touched, with the rows that no bin holds counted in.

    Args:
        ids: Rising, each histogram * slots + bucket. The last slot is for missing values.
        totals: For each histogram that has a bin, the sums of all its rows.
        absent_buckets: Likewise, the bucket of the rows that no bin holds.
    """
    owners, buckets = np.divmod(ids, slots)
    is_first_bin = segments.run_starts(owners)
    first_bins = np.flatnonzero(is_first_bin)
    if not len(first_bins):
        return Histograms(owners, buckets, sums, sums)
    absent_sums = shape.remainder(totals, np.add.reduceat(sums, first_bins))

    # Histograms are numbered anew from 0. Each lists its bucket 0, even if that is empty.
    owners = np.cumsum(is_first_bin) - 1
    is_absent_missing = absent_buckets == slots - 1
    missing = np.where(is_absent_missing[:, None], absent_sums, 0.0)
    is_missing = buckets == slots - 1
    missing[owners[is_missing]] += sums[is_missing]

    has_value = np.flatnonzero(~is_missing)
    stored_ids = owners[has_value] * slots + buckets[has_value]
    first_ids = np.arange(len(first_bins)) * slots
    absent_ids = (first_ids + absent_buckets)[~is_absent_missing]
    all_ids = np.concatenate([stored_ids, first_ids, absent_ids])
    all_ids.sort()
    listed_ids = all_ids[segments.run_starts(all_ids)]
    listed_sums = np.zeros((len(listed_ids), shape.width))
    listed_sums[listed_ids.searchsorted(stored_ids)] = sums.take(has_value, axis=0)
    listed_sums[listed_ids.searchsorted(absent_ids)] += absent_sums[~is_absent_missing]
    owner, bucket = np.divmod(listed_ids, slots)
    return Histograms(owner, bucket, listed_sums, missing)
