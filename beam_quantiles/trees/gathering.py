"""Gathers the gradient statistics of a table's named features."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.apply.searching import ColumnSearch
from beam_quantiles.columns import features, sparse
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError, UsageError, about, about_column, listing
from beam_quantiles.kernels import segments, threads
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.collector import warn_of_absent
from beam_quantiles.tables import wire
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gradients import Rows, Shape, as_ids
from beam_quantiles.trees.histogram import HistogramAccumulator
from beam_quantiles.trees.losses import Loss

_BLOCK_BINS = 1 << 16  # about the most that one block of features has for one node
_ENTRIES = 1 << 21  # sparse entries handled at once, which bounds the temporary arrays
_NODES = 2**31


class Columns(NamedTuple):
    gradient: tuple[str, ...]
    hessian: tuple[str, ...]
    node: str | None
    weight: str | None
    # In the place of gradients and hessians, which the layout's loss then gives.
    target: str | None = None

    @property
    def names(self) -> list[str]:
        return [*self.gradient, *self.hessian, *filter(None, [self.node, self.weight, self.target])]


class Layout:
    """Numbers the features of some boundaries, dense ones first, and divides them into blocks.

    Attributes:
        loss: What gives the gradients of a target, if there is one.
        absent: What a left-out entry means, if the user has said.
        dense: The searches of the dense columns.
        sparse: Those of the sparse ones.
        table: The features' boundaries, in the order of their numbers.
        positions: Each feature's place in the user's table, by which ties are broken.
        slots: The most buckets that a feature has, and one for missing values.
        block_starts: The number of each block's first feature, and then that of all features.
        columns: The names of the features' columns.
    """

    def __init__(
        self,
        bucketizer: Bucketizer,
        loss: Loss | None,
        columns: Sequence[str] | None,
        left_out: Sequence[str],
        absent: str | None,
    ) -> None:
        """The features are `columns`, or else all but those `left_out`."""
        if bucketizer.by:
            raise UsageError(
                "split statistics need boundaries without keys; "
                "use `node` to keep groups of rows apart"
            )
        bucketizer.require(columns)
        searches = bucketizer.searches
        if columns:
            chosen = [search for name, search in searches.items() if name in columns]
        else:
            chosen = [search for name, search in searches.items() if name not in left_out]
        if searches and not chosen:
            raise UsageError(
                "no feature is left: "
                f"there are boundaries only for {listing(searches)}, which have other roles"
            )

        self.loss: Any = loss
        self.absent = absent
        self.dense = [search for search in chosen if not search.is_sparse]
        self.sparse = [search for search in chosen if search.is_sparse]
        if absent == "zero" and self.dense and not self.sparse:
            warn_of_absent()
        self.table = ResultTable.concat([search.table for search in self.dense + self.sparse])
        ranks = features.ranks(self.table.features)[self.table.feature_codes]
        self.positions = np.argsort(np.lexsort((ranks, self.table.positions)))
        self.slots = int(self.table.num_buckets().max(initial=1)) + 1
        first_bins = segments.offsets_of(self.table.num_buckets() + 1)
        is_first_of_a_block = segments.run_starts(first_bins[:-1] // _BLOCK_BINS)
        self.block_starts = np.append(np.flatnonzero(is_first_of_a_block), len(self.table))
        self.columns = [search.column for search in chosen]


class Partial(wire.Packable):
    """The touched bins of one node and one block of features, and the node's two totals."""

    def __init__(
        self, shape: Shape, touched: Bins, total: np.ndarray, products: np.ndarray
    ) -> None:
        self.shape = shape
        self.bins = touched
        self.total = total
        self.products = products

    @classmethod
    def merged(cls, parts: Iterable["Partial"]) -> "Partial":
        remaining = iter(parts)
        first = next(remaining)
        touched = Bins(first.shape.width, *first.bins.settled())
        merged = cls(first.shape, touched, first.total, first.products)
        for part in remaining:
            if part.shape != merged.shape:
                raise DataError("the rows differ in their number of gradients or hessian entries")
            merged.bins.merge(part.bins)
            with np.errstate(over="ignore", invalid="ignore"):  # of squares
                merged.total = merged.total + part.total
                merged.products = merged.products + part.products
        return merged

    @property
    def nbytes(self) -> int:
        return self.bins.nbytes

    def pack(self) -> bytes:
        header = [*self.shape, self.total.tolist(), self.products.tolist()]
        return wire.pack(self.bins.arrays(), header, "lz4")

    @classmethod
    def unpack(cls, data: bytes) -> "Partial":
        arrays, (logits, full, total, products) = wire.unpack(data)
        return cls(Shape(logits, full), Bins.of_arrays(arrays), np.array(total), np.array(products))


class Gathered:
    """The statistics of the rows that one worker has seen, for all nodes and features."""

    def __init__(self, layout: Layout, columns: Columns) -> None:
        self.layout = layout
        self._columns = columns
        self._histogram: HistogramAccumulator | None = None  # the first rows tell its shape

    def add(self, batch: Batch) -> Mapping[str, int]:
        """Returns what became of the rows, for the metrics."""
        if not batch.num_rows:
            return {}
        histogram, rows = self._read_gradients(batch)
        nodes = self._read_nodes(batch)
        vectors = rows.vectors()
        histogram.totals.add(nodes, vectors)
        histogram.add_products(nodes, rows)
        histogram.add_dense(self._dense_buckets(batch), nodes, rows)

        num_unseen = 0
        named = [*self._columns.names, *(search.column for search in self.layout.dense)]
        first_feature = len(self.layout.dense)
        for search in self.layout.sparse:
            for entries in _entries_in_pieces(batch, search, named):
                searched: Any = search.sparse(entries)
                known = np.flatnonzero(searched.table_rows >= 0)
                numbers = first_feature + searched.table_rows[known]
                buckets = searched.buckets[known]
                histogram.add_entries(entries.rows[known], numbers, buckets, nodes, vectors)
                num_unseen += searched.num_unseen
            first_feature += len(search.table)

        num_used = batch.num_rows if rows.usable is None else int(np.count_nonzero(rows.usable))
        return {
            "rows_used": num_used,
            "unseen_feature_entries": num_unseen,
            "invalid_weight_rows": rows.invalid_weights,
            "zero_weight_rows": rows.size - num_used - rows.invalid_weights,
        }

    @property
    def nbytes(self) -> int:
        if self._histogram is None:
            return 0
        dense_bytes = self._histogram.dense.nbytes
        # Merging bins takes several times their size for a moment.
        return dense_bytes + 4 * (self._histogram.nbytes - dense_bytes)

    def partials(self) -> Iterator[tuple[tuple[int, int], Partial]]:
        """For each node and block. A block without entries here still needs the node's total."""
        if self._histogram is None:
            return
        shape = self._histogram.shape
        ids, sums = self._histogram.all_bins()
        bins_per_node = len(self.layout.table) * self.layout.slots
        block_edges = self.layout.block_starts * self.layout.slots

        nodes, totals = self._histogram.totals.settled()
        all_products = self._histogram.products.at(nodes)
        for node, total, products in zip(nodes.tolist(), totals, all_products, strict=True):
            if not total[shape.counter]:
                continue
            first_ids = node * bins_per_node + block_edges
            for block, (start, end) in enumerate(itertools.pairwise(ids.searchsorted(first_ids))):
                touched = Bins(shape.width, ids[start:end] - first_ids[block], sums[start:end])
                yield (node, block), Partial(shape, touched, total, products)

    def _read_gradients(self, batch: Batch) -> tuple[HistogramAccumulator, Rows]:
        columns = self._columns
        layout = self.layout
        if columns.target:
            gradients, hessians = layout.loss.gradients(batch, columns.target)
            gradients = np.ascontiguousarray(gradients)
            hessians = np.ascontiguousarray(hessians)
        else:
            gradients = np.hstack([_as_matrix(batch, name) for name in columns.gradient])
            hessians = np.hstack([_as_matrix(batch, name) for name in columns.hessian])
        weights = batch.weights(columns.weight) if columns.weight else None

        names = ", ".join(repr(name) for name in columns.names if name != columns.node)
        with about(f"columns {names}"):
            if self._histogram is None:
                shape = Shape.of(gradients.shape[1], hessians.shape[1])
                self._histogram = HistogramAccumulator(
                    shape, len(layout.table), len(layout.dense), layout.slots
                )
            rows = Rows(self._histogram.shape, batch.num_rows, gradients, hessians, weights)
        return self._histogram, rows

    def _read_nodes(self, batch: Batch) -> np.ndarray:
        name = self._columns.node
        if not name:
            return np.zeros(batch.num_rows, np.int64)
        nodes = batch.values(name)
        with about_column(name):
            if nodes.missing is not None:
                raise DataError("a row has no node")
            return as_ids(nodes, "nodes", 1, _NODES).astype(np.int64)

    def _dense_buckets(self, batch: Batch) -> np.ndarray:
        """[rows, dense features], with each feature's side by side in memory."""
        searches = self.layout.dense
        dtype = np.int16 if self.layout.slots < 2**15 else np.int32
        buckets = np.empty((len(searches), batch.num_rows), dtype)

        def bucketize(number: int) -> None:
            search = searches[number]
            searched = search.dense(batch)
            if searched.rows is not None:
                raise DataError(
                    f"column {search.column!r} holds lists, and a split needs one value in a row"
                )
            buckets[number] = searched.buckets

        threads.each(bucketize, range(len(searches)), batch.num_rows)
        return buckets.T


def _entries_in_pieces(
    batch: Batch, search: ColumnSearch, without: list[str]
) -> Iterator[sparse.Sparse]:
    for entries in sparse.read(batch, search.column, without).groups:
        for start in range(0, len(entries.rows), _ENTRIES):
            piece = slice(start, start + _ENTRIES)
            yield entries._replace(
                rows=entries.rows[piece],
                codes=entries.codes[piece],
                values=entries.values.take(piece),
            )


def _as_matrix(batch: Batch, name: str) -> np.ndarray:
    """A column of numbers, or of equally long lists of them."""
    values = batch.values(name)
    with about_column(name):
        if values.rows is not None:
            lengths = np.bincount(values.rows, minlength=batch.num_rows)
            if (lengths != lengths[0]).any():
                raise DataError("its lists differ in length")
        if values.type.family not in ("number", "null"):
            raise DataError("gradients and hessians must be numbers")
    floats = values.data.astype(np.float64)
    if values.missing is not None:
        floats[values.missing] = np.nan
    return floats.reshape(batch.num_rows, -1)
