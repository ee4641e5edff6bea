"""Brings a batch's values together by key and feature."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import features, keys, sparse, special
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import Values, usable_weights
from beam_quantiles.errors import about
from beam_quantiles.kernels import segments


class LeftOut(NamedTuple):
    """For each segment of a column, what is not among its values. None where there is nothing.

    `SummaryTable` describes the fields.
    """

    missing: np.ndarray | None = None
    missing_weight: np.ndarray | None = None
    special_count: np.ndarray | None = None
    invalid_weights: np.ndarray | None = None
    left_out_weight: np.ndarray | None = None


class Column(NamedTuple):
    """A column's present values of positive weight, in a segment for each key and feature."""

    name: str
    type: pa.DataType
    entries: pa.Array | None  # of a sparse column, its features
    key: np.ndarray  # for each segment, a position in `Grouping.keys`
    entry: np.ndarray  # and one in `entries`
    offsets: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    left_out: LeftOut


class _Order(NamedTuple):
    places: np.ndarray | None  # where each value goes; None if they are in order already
    codes: np.ndarray
    offsets: np.ndarray
    weights: np.ndarray | None


class Grouping:
    """A batch's `keys`, and for each the number of `rows` that count and their `weight`.

    Several threads may take `columns` at once.
    """

    def __init__(
        self, batch: Batch, by: Sequence[str], weight: str | None, special_values: str
    ) -> None:
        self._special = special_values
        self._batch, self._weights = batch, batch.floats(weight) if weight else None
        self.keys, self._codes, self.key_types = batch.keys(by)
        if len(self.keys) > 1:  # so that the keys of a shard lie together
            order = segments.grouped(keys.shards(self.keys, 1 << 10))[0]
            self.keys, self._codes = (
                self.keys.take(order),
                _moved(np.arange(len(order)), order)[self._codes],
            )
        with about(f"column {weight!r}"):
            self._all_usable = self._weights is None or usable_weights(self._weights)[0] is None
        self._by_key = _, _, offsets, weights = self._ordered(self._codes, None)
        self.rows = segments.sizes(offsets)
        if weights is not None and not self._all_usable:
            self.rows, weights = (
                segments.count(weights > 0, offsets),
                np.where(weights > 0, weights, 0.0),
            )
        with np.errstate(over="ignore"):
            self.weight = segments.sums(weights, offsets)

    def columns(self, name: str) -> tuple[list[Column], dict[str, str]]:
        """One for each type that a nested column holds.

        Also its other entries, with a sample of each.
        """
        if not self._batch.is_sparse(name):
            return [self._dense(name)], {}
        groups, text = sparse.read(self._batch, name)
        return [self._sparse(name, group) for group in groups], text

    def categories(self, name: str) -> tuple[Column, pa.Array]:
        """With the categories that its values count in."""
        (texts, values), order = self._batch.categories(name), self._by_key
        listed = special.of_column(self._special, name, values.type)
        is_special = (special.among_categories(texts, listed) >= 0)[values.data] if listed else None
        return Column(
            name,
            values.type,
            None,
            order.codes,
            0 * order.codes,
            *self._kept(values, order, is_special),
        ), texts

    def _is_special(self, name: str, values: Values) -> np.ndarray | None:
        listed = self._special and special.of_column(self._special, name, values.type)
        return special.positions(values, listed) >= 0 if listed else None

    def _sparse(self, name: str, group: sparse.Sparse) -> Column:
        rows, codes, keys, values, _ = group
        order = self._ordered(
            codes if self._codes is None else self._codes[rows] * len(keys) + codes, rows
        )
        key, entry = np.divmod(order.codes, max(len(keys), 1))
        return Column(
            name,
            values.type,
            features.of_entries(name, group.indices),
            key,
            entry,
            *self._kept(values, order, self._is_special(name, values)),
        )

    def _dense(self, name: str) -> Column:
        values, order = self._batch.values(name), self._by_key
        if values.rows is not None:
            order = self._ordered(
                None if self._codes is None else self._codes[values.rows], values.rows
            )
            sizes = np.zeros(len(self.keys), np.int64)  # a key's lists may all be empty
            sizes[order.codes] = segments.sizes(order.offsets)
            order = order._replace(codes=self._by_key.codes, offsets=segments.offsets_of(sizes))
        return Column(
            name,
            values.type,
            None,
            order.codes,
            0 * order.codes,
            *self._kept(values, order, self._is_special(name, values)),
        )

    def _ordered(self, codes: np.ndarray | None, rows: np.ndarray | None) -> _Order:
        """For values that have these codes, or all 0, and come from these rows,
        or one from each.
        """
        weights = self._weights if self._weights is None or rows is None else self._weights[rows]
        if codes is None:
            size = self._batch.num_rows if rows is None else len(rows)
            return _Order(None, np.zeros(1, np.int64), np.array([0, size]), weights)
        order, codes, offsets = segments.grouped(codes)
        places = _moved(np.arange(len(order)), order)
        return _Order(places, codes, offsets, _moved(weights, places))

    def _kept(
        self, values: Values, order: _Order, is_special: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, LeftOut]:
        places, _, offsets, weights = order
        data, missing = _moved(values.data, places), _moved(values.missing, places)
        # They are left out as missing values are, and only counted apart.
        if is_special is not None:
            is_special = _moved(is_special, places)
            missing = is_special if missing is None else missing | is_special
        dropped, left_out = missing, {}
        if weights is not None and not self._all_usable:
            left_out["invalid_weights"], unusable = (
                segments.count(~(weights >= 0), offsets),
                ~(weights > 0),
            )
            dropped, missing = (
                (unusable, None) if missing is None else (missing | unusable, missing & ~unusable)
            )
        if missing is not None:
            edges = (blank := np.flatnonzero(missing)).searchsorted(offsets)
            left_out["missing"] = segments.sizes(edges)
            left_out["left_out_weight"] = segments.sums(
                None if weights is None else weights[blank], edges
            )
            left_out["missing_weight"] = left_out["left_out_weight"]
            if is_special is not None:
                left_out["special_count"] = segments.count(is_special[blank], edges)
                left_out["missing"] -= left_out["special_count"]
                own = ~is_special[blank] * (1.0 if weights is None else weights[blank])
                left_out["missing_weight"] = segments.sums(own, edges)
        if dropped is not None:
            offsets, kept = offsets - np.flatnonzero(dropped).searchsorted(offsets), ~dropped
            data, weights = data[kept], None if weights is None else weights[kept]
        return offsets, data, weights, LeftOut(**left_out)


def _moved(array: Any, places: np.ndarray | None) -> Any:
    """Writing each value to its segment is kinder to the cache than fetching each
    segment's values.
    """
    if array is None or places is None:
        return array
    moved = np.empty_like(array)
    moved[places] = array
    return moved
