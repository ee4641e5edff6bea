"""Gathers the gradient statistics of a table's named features."""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.columns import features, sparse, types, wire
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError, UsageError, about, listing
from beam_quantiles.kernels import segments, threads
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.collector import warn_of_absent
from beam_quantiles.trees import bins, histogram
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gradients import Rows, Shape, as_ids

_BLOCK_BINS = 1 << 16  # the most that one block of features can have for one node
_DENSE_BYTES = 64 << 20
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
    """Numbers the features of some boundaries, dense ones first, and divides them into blocks."""

    def __init__(
        self,
        bucketizer: Bucketizer,
        loss: Any,
        columns: Sequence[str] | None,
        left_out: Sequence[str],
        absent: str | None,
    ) -> None:
        self.loss = loss
        if bucketizer.by:
            raise UsageError(
                "split statistics need boundaries without keys; "
                "use `node` to keep groups of rows apart"
            )
        bucketizer.require(columns)
        searches = bucketizer.searches
        chosen = [
            s
            for name, s in searches.items()
            if (name in columns if columns else name not in left_out)
        ]
        if searches and not chosen:
            raise UsageError(
                "no feature is left: "
                f"there are boundaries only for {listing(searches)}, which have other roles"
            )
        self.dense, self.sparse = (
            [s for s in chosen if s.is_sparse == kind] for kind in (False, True)
        )
        if absent == "zero" and self.dense and not self.sparse:
            warn_of_absent()
        self.table = ResultTable.concat([search.table for search in self.dense + self.sparse])
        self.slots = int(self.table.num_buckets().max(initial=1)) + 1
        self.per_block, self.absent = max(_BLOCK_BINS // self.slots, 1), absent
        ranks = features.ranks(self.table.features)[self.table.feature_codes]
        self.positions = np.argsort(np.lexsort((ranks, self.table.positions)))


class Partial(wire.Packable):
    """The touched bins of one node and one block of features, and the node's total."""

    def __init__(self, shape: Shape, touched: Bins, total: np.ndarray) -> None:
        self.shape, self.bins, self.total = shape, touched, total

    @classmethod
    def merged(cls, parts: Iterable["Partial"]) -> "Partial":
        remaining = iter(parts)
        first = next(remaining)
        merged = cls(first.shape, Bins(first.shape.width, *first.bins.settled()), first.total)
        for part in remaining:
            if part.shape != merged.shape:
                raise DataError("the rows differ in their number of gradients or hessian entries")
            merged.bins.merge(part.bins)
            merged.total = merged.total + part.total
        return merged

    @property
    def nbytes(self) -> int:
        return self.bins.nbytes

    def pack(self) -> bytes:
        return wire.pack(self.bins.arrays(), [*self.shape, self.total.tolist()], "zstd")

    @classmethod
    def unpack(cls, data: bytes) -> "Partial":
        arrays, (logits, full, total) = wire.unpack(data)
        return cls(Shape(logits, full), Bins.of_arrays(arrays), np.array(total))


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
            for entries in sparse.read(batch, search.column).groups:
                for start in range(0, len(entries.rows), _ENTRIES):
                    part = slice(start, start + _ENTRIES)
                    own = entries._replace(
                        rows=entries.rows[part],
                        codes=entries.codes[part],
                        values=entries.values.take(part),
                    )
                    found: Any = search.sparse(own)
                    known, unseen = np.flatnonzero(found.table_rows >= 0), unseen + found.num_unseen
                    self._add_bins(
                        nodes,
                        vectors,
                        own.rows[known],
                        first + found.table_rows[known],
                        found.buckets[known],
                    )
            first += len(search.table)
        used = batch.num_rows if rows.usable is None else int(np.count_nonzero(rows.usable))
        left_out = {
            "invalid_weight_rows": rows.invalid_weights,
            "zero_weight_rows": rows.size - used - rows.invalid_weights,
        }
        return {"rows_used": used, "unseen_feature_entries": unseen} | left_out

    @property
    def nbytes(self) -> int:
        # Merging bins takes several times their size for a moment.
        return (
            self._dense.nbytes + 4 * (self._bins.nbytes + self._totals.nbytes) if self._shape else 0
        )

    def partials(self) -> Iterator[tuple[tuple[int, int], Partial]]:
        """For each node and block. A block without entries here still needs the node's total."""
        if self._shape is None:
            return
        layout, shape = self._layout, self._shape
        stride, span = len(layout.table) * layout.slots, layout.per_block * layout.slots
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
        if columns.target:
            gradients, hessians = map(
                np.ascontiguousarray, self._layout.loss.gradients(batch, columns.target)
            )
        else:
            gradients, hessians = (
                np.hstack([_numbers(batch, name) for name in names]) for names in columns[:2]
            )
        weights = batch.floats(columns.weight) if columns.weight else None
        with about(
            "columns " + ", ".join(repr(name) for name in columns.names if name != columns.node)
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
        buckets = np.empty(
            (len(searches), batch.num_rows), np.int16 if self._layout.slots < 2**15 else np.int32
        )

        def bucketize(i: int) -> None:
            if (found := searches[i].dense(batch)).rows is not None:
                raise DataError(
                    f"column {searches[i].column!r} holds lists, and a split needs one value in a "
                    "row"
                )
            buckets[i] = found.buckets

        threads.each(bucketize, range(len(searches)), batch.num_rows)
        present, places = segments.renumbered(nodes)
        needed = len(self._dense_nodes.keys() | present.tolist())
        most = _DENSE_BYTES // max(8 * int(np.prod(self._dense.shape[1:])), 1)
        if needed > most:  # so many nodes and features that most bins stay empty
            numbers, row_numbers = np.indices(buckets.shape).reshape(2, -1)
            self._add_bins(nodes, vectors, row_numbers, numbers, buckets.ravel())
            return
        if needed > len(self._dense):
            old, self._dense = (
                self._dense,
                bins.zeros((min(max(needed, 2 * len(self._dense)), most), *self._dense.shape[1:])),
            )
            self._dense[: len(old)] = old
        places = np.array(
            [
                self._dense_nodes.setdefault(node, len(self._dense_nodes))
                for node in present.tolist()
            ]
        )[places]
        histogram.accumulate(self._dense, buckets.T, places, rows)

    def _add_bins(
        self,
        nodes: np.ndarray,
        vectors: np.ndarray,
        rows: np.ndarray,
        numbers: np.ndarray,
        buckets: np.ndarray,
    ) -> None:
        slots = self._layout.slots
        owners = nodes[rows] * len(self._layout.table) + numbers
        self._bins.add(owners * slots + np.where(buckets < 0, slots - 1, buckets), vectors, rows)


def _numbers(batch: Batch, name: str) -> np.ndarray:
    """A column of numbers, or of equally long lists of them, as a matrix."""
    values = batch.values(name)
    with about(f"column {name!r}"):
        if (
            values.rows is not None
            and len(set(np.bincount(values.rows, minlength=batch.num_rows).tolist())) > 1
        ):
            raise DataError("its lists differ in length")
        if types.family(values.type) not in ("number", "null"):
            raise DataError("gradients and hessians must be numbers")
    floats = values.data.astype(np.float64)
    return (floats if values.missing is None else np.where(values.missing, np.nan, floats)).reshape(
        batch.num_rows, -1
    )
