"""Deals a batch's values out by key and feature."""

from collections.abc import Iterator, Sequence

import numpy as np

from beam_quantiles.core.errors import about
from beam_quantiles.core.table import sparse
from beam_quantiles.core.table.batch import Batch, segments
from beam_quantiles.core.table.values import Values, usable_weights

# A key, the entry of a sparse column (None for a dense one), and their values and weights.
Share = tuple[str, int | str | None, Values, np.ndarray | None]


class Dealer:
    """`keys` are those that the batch has. Several threads may deal out a column each."""

    def __init__(self, batch: Batch, by: Sequence[str], weight: str | None) -> None:
        self._batch, self._weights = batch, batch.floats(weight) if weight else None
        self.keys, self._codes = batch.groups(by)
        with about(f"column {weight!r}"):
            self._usable = None if self._weights is None else usable_weights(self._weights)[0]
        self._rows = _Segments(self._codes, self._weights)

    @property
    def rows_per_key(self) -> int:
        return self._batch.num_rows // max(len(self.keys), 1)

    def totals(self) -> np.ndarray:
        """For each key, the number and the weight of its rows that count."""
        size, weights = self._batch.num_rows, self._weights
        if weights is not None and self._usable is not None:
            weights = np.where(self._usable, weights, 0)
        if self._codes is None:
            return np.array([[size, size] if weights is None else [np.count_nonzero(weights), weights.sum()]], float)
        return np.column_stack([np.bincount(self._codes, each, len(self.keys)) for each in (self._usable, weights)])

    def deal(self, column: str) -> Iterator[Share]:
        """Reads the column at once, so that what is raised while iterating is the caller's own."""
        if self._batch.is_sparse(column):
            stored = sparse.read(self._batch, column)
            codes = (
                stored.codes if self._codes is None else self._codes[stored.rows] * len(stored.indices) + stored.codes
            )
            return self._shares(_Segments(codes, self._weights, stored.rows), stored.values, stored.indices)
        values = self._batch.values(column)
        if values.rows is None:
            return self._shares(self._rows, values, [None])
        codes = None if self._codes is None else self._codes[values.rows]
        return self._shares(_Segments(codes, self._weights, values.rows), values, [None])

    def _shares(self, parts: "_Segments", values: Values, entries: Sequence[int | str | None]) -> Iterator[Share]:
        values = values if parts.order is None else values.take(parts.order)
        for code, part in parts.slices:
            key, entry = divmod(code, len(entries))
            yield (
                self.keys[key],
                entries[entry],
                values.take(part),
                None if parts.weights is None else parts.weights[part],
            )


class _Segments:
    """An order that brings equal codes together, their slices of it, and the weights in that order.

    With no codes, all values have code 0. `rows` says which of the weights each value has.
    """

    def __init__(self, codes: np.ndarray | None, weights: np.ndarray | None, rows: np.ndarray | None = None) -> None:
        self.order: np.ndarray | None
        self.order, slices = (None, [(0, slice(None))]) if codes is None else segments(codes)
        self.slices = list(slices)
        for index in (rows, self.order):
            weights = weights if weights is None or index is None else weights[index]
        self.weights = weights
