"""Brings a batch's values together by key and feature."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import features, keys, lists, matching, sparse, special
from beam_quantiles.columns.batch import Batch, Categories
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import Values, usable_weights
from beam_quantiles.errors import about_column, in_column
from beam_quantiles.kernels import segments

# Weights whose sum lies between these can be squared in a float64.
_LEAST_TO_SQUARE = 1e-130
_MOST_TO_SQUARE = 1e150


class LeftOut(NamedTuple):
    """For each segment of a column, what its values do not tell. None where there is nothing.

    `SummaryTable` describes the fields.
    """

    missing: np.ndarray | None = None
    missing_weight: np.ndarray | None = None
    special_count: np.ndarray | None = None
    invalid_weights: np.ndarray | None = None
    left_out_weight: np.ndarray | None = None
    special_weights: np.ndarray | None = None
    weight_norm: np.ndarray | None = None
    weight_in_norm: np.ndarray | None = None
    largest_weight: np.ndarray | None = None
    further_items: np.ndarray | None = None


class Column(NamedTuple):
    """A column's present values of positive weight, in a segment for each key and feature."""

    name: str
    type: ValueType
    entries: pa.Array | None  # of a sparse column, its features
    key: np.ndarray  # for each segment, a position in `Grouping.keys`
    entry: np.ndarray  # and one in `entries`
    offsets: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    left_out: LeftOut


class _Order(NamedTuple):
    """How some values are brought into segments."""

    places: np.ndarray | None  # where each value goes; None if they are in order already
    codes: np.ndarray  # what each segment's values have in common
    offsets: np.ndarray
    weights: np.ndarray | None  # in the new order
    spread: dict[str, np.ndarray]  # the fields of `LeftOut` that tell how uneven those are


class _Kept(NamedTuple):
    """The last fields of a `Column`."""

    offsets: np.ndarray
    values: np.ndarray
    weights: np.ndarray | None
    left_out: LeftOut


class Grouping:
    """One batch's rows by key. Several threads may take its columns at once.

    Attributes:
        keys: The distinct ones, as text.
        key_types: The types of their columns.
        rows: For each key, the number of rows that count.
        weight: The weight of those.
    """

    def __init__(
        self,
        batch: Batch,
        by: Sequence[str],
        weight: str | None,
        special_values: str,
        row_keys: keys.Factorized | None = None,
    ) -> None:
        self._batch = batch
        self._by = by
        self._special = special_values
        self._weights = batch.weights(weight) if weight else None
        factorized: tuple[pa.Array, Any, Sequence[ValueType]] = row_keys or batch.keys(by)
        self.keys, self._key_codes, self.key_types = factorized
        united = matching.united(self.keys, self.key_types)
        if united is not None:
            self.keys, new_codes = united
            self._key_codes = new_codes[self._key_codes]
        if len(self.keys) > 1:  # so that the keys of a shard lie together
            order, _, _ = segments.grouped(keys.shards(self.keys, 1 << 10))
            self.keys = self.keys.take(order)
            self._key_codes = _inverse(order)[self._key_codes]

        self._all_usable = True
        if self._weights is not None:
            with about_column(str(weight)):
                is_usable, _ = usable_weights(self._weights)
            self._all_usable = is_usable is None

        self._by_key = self._ordered(self._key_codes, rows=None)
        _, _, offsets, weights, spread = self._by_key
        self.rows = segments.sizes(offsets)
        if weights is not None and not self._all_usable:
            self.rows = segments.count(weights > 0, offsets)
        self.weight = spread["weight_in_norm"] if spread else self.rows.astype(np.float64)

    @functools.cached_property
    def key_texts(self) -> np.ndarray:
        """The `keys` as Python's strings."""
        return self.keys.to_numpy(zero_copy_only=False)

    def columns(self, name: str, without: Sequence[str]) -> tuple[list[Column], dict[str, str]]:
        """One for each type that a nested column holds.

        Also its other entries, with a sample of each. Those in `without` are in neither.
        """
        if not self._batch.is_sparse(name):
            return [self._dense(name)], {}
        groups, text = sparse.read(self._batch, name, without)
        return [self._sparse(name, group) for group in groups], text

    def categories(self, name: str) -> tuple[Column, Categories]:
        """A categorical column as codes, and the categories that they stand for."""
        categories = self._batch.categories(name)
        values = categories.values
        united = matching.united(categories.texts, [categories.type])
        if united is not None:
            texts, new_codes = united
            values = values._replace(data=new_codes[values.data])
            categories = categories._replace(texts=texts, values=values)

        values = lists.with_empty_rows(values, self._batch.num_rows)
        listed = special.of_column(self._special, name, values.type)
        specials = None
        if listed:
            positions = special.among_categories(categories.texts, categories.type, listed)
            specials = positions[values.data]
            if values.missing is not None:
                specials[values.missing] = -1
        return self._one_feature(name, values, specials), categories

    def _dense(self, name: str) -> Column:
        values = lists.with_empty_rows(self._batch.values(name), self._batch.num_rows)
        return self._one_feature(name, values, self._specials(name, values))

    def _one_feature(self, name: str, values: Values, specials: np.ndarray | None) -> Column:
        order = self._by_key
        if values.rows is not None:
            key_codes = None if self._key_codes is None else self._key_codes[values.rows]
            order = self._as_lists(name, self._ordered(key_codes, values.rows), values.rows)
        kept = self._kept(values, order, specials)
        return Column(name, values.type, None, order.codes, np.zeros_like(order.codes), *kept)

    def _as_lists(self, name: str, order: _Order, rows: np.ndarray) -> _Order:
        """A list's items may move together, so as a sample they are one row of all their weight."""
        lengths = np.bincount(rows, minlength=self._batch.num_rows)
        if lengths.max(initial=0) <= 1:
            return order
        for key in self._by:
            if lists.holds_lists(self._batch.raw(key)):
                raise in_column(
                    name,
                    f"its lists cannot be grouped by {key!r}, which holds lists "
                    "too; give each pair of items a row of its own",
                )

        places, _, offsets, weights, _ = self._by_key
        lengths = _moved(lengths, places)
        weights = np.ones(len(lengths)) if weights is None else weights
        with np.errstate(over="ignore"):
            spread = self._spread(lengths * weights, offsets)
        further_items = segments.sums((lengths - 1.0) * (weights > 0), offsets).astype(np.int64)
        return order._replace(spread=spread | {"further_items": further_items})

    def _sparse(self, name: str, group: sparse.Sparse) -> Column:
        num_entries = len(group.keys)
        codes = group.codes
        if self._key_codes is not None:
            codes = self._key_codes[group.rows] * num_entries + codes
        order = self._ordered(codes, group.rows)
        key, entry = np.divmod(order.codes, max(num_entries, 1))
        entries = features.of_entries(name, group.indices)
        kept = self._kept(group.values, order, self._specials(name, group.values))
        return Column(name, group.values.type, entries, key, entry, *kept)

    def _specials(self, name: str, values: Values) -> np.ndarray | None:
        """For each value, which special one it is, or -1."""
        listed = self._special and special.of_column(self._special, name, values.type)
        return special.positions(values, listed) if listed else None

    def _ordered(self, codes: np.ndarray | None, rows: np.ndarray | None) -> _Order:
        """Without `codes` there is one segment. Without `rows`, each row has one value."""
        weights = self._weights
        if weights is not None and rows is not None:
            weights = weights[rows]
        if codes is None:
            size = self._batch.num_rows if rows is None else len(rows)
            offsets = np.array([0, size])
            spread = self._spread(weights, offsets)
            return _Order(None, np.zeros(1, np.int64), offsets, weights, spread)
        order, distinct_codes, offsets = segments.grouped(codes)
        places = _inverse(order)
        weights = _moved(weights, places)
        return _Order(places, distinct_codes, offsets, weights, self._spread(weights, offsets))

    @np.errstate(over="ignore", under="ignore")
    def _spread(self, weights: np.ndarray | None, offsets: np.ndarray) -> dict[str, np.ndarray]:
        if weights is None:
            return {}
        if not self._all_usable:
            weights = np.where(weights > 0, weights, 0.0)
        sums = segments.sums(weights, offsets)
        can_be_squared = (sums == 0) | ((sums > _LEAST_TO_SQUARE) & (sums < _MOST_TO_SQUARE))
        if can_be_squared.all():
            norms = np.sqrt(segments.sums(weights * weights, offsets))
        else:
            norms = segments.reduce(np.hypot, weights, offsets)
        largest = segments.reduce(np.maximum, weights, offsets)
        return {"weight_norm": norms, "weight_in_norm": sums, "largest_weight": largest}

    def _kept(self, values: Values, order: _Order, specials: np.ndarray | None) -> _Kept:
        """The values in their new order, without those that are missing, special or weightless."""
        places, _, offsets, weights, spread = order
        data = _moved(values.data, places)
        is_blank = _moved(values.missing, places)  # missing, or special
        if specials is not None:
            specials = _moved(specials, places)
            is_special = specials >= 0
            is_blank = is_special if is_blank is None else is_blank | is_special

        is_dropped = is_blank
        invalid_weights = None
        if weights is not None and not self._all_usable:
            invalid_weights = segments.count(~(weights >= 0), offsets)
            is_weightless = ~(weights > 0)
            is_dropped = is_weightless if is_blank is None else is_blank | is_weightless
            is_blank = None if is_blank is None else is_blank & ~is_weightless

        left_out = LeftOut()
        if is_blank is not None:
            left_out = _count_blanks(is_blank, specials, weights, offsets)
        if is_dropped is not None:
            offsets = offsets - np.flatnonzero(is_dropped).searchsorted(offsets)
            is_kept = ~is_dropped
            data = data[is_kept]
            weights = None if weights is None else weights[is_kept]
        left_out = left_out._replace(invalid_weights=invalid_weights, **spread)
        return _Kept(offsets, data, weights, left_out)


def _count_blanks(
    is_blank: np.ndarray,
    specials: np.ndarray | None,
    weights: np.ndarray | None,
    offsets: np.ndarray,
) -> LeftOut:
    blanks = np.flatnonzero(is_blank)
    blank_offsets = blanks.searchsorted(offsets)
    blank_weights = None if weights is None else weights[blanks]
    count = segments.sizes(blank_offsets)
    weight = segments.sums(blank_weights, blank_offsets)
    if specials is None:
        return LeftOut(missing=count, missing_weight=weight, left_out_weight=weight)

    kinds = specials[blanks] + 1  # 0 for a missing value
    num_kinds = int(kinds.max(initial=1)) + 1
    cells = segments.owners(blank_offsets) * num_kinds + kinds
    by_kind = np.bincount(cells, blank_weights, len(count) * num_kinds).astype(np.float64)
    by_kind = by_kind.reshape(-1, num_kinds)
    special_count = segments.count(kinds > 0, blank_offsets)
    return LeftOut(
        missing=count - special_count,
        missing_weight=by_kind[:, 0],
        special_count=special_count,
        special_weights=by_kind[:, 1:],
        left_out_weight=weight,
    )


def _inverse(order: np.ndarray) -> np.ndarray:
    return _moved(np.arange(len(order)), order)


def _moved(array: Any, places: np.ndarray | None) -> Any:
    """Writing each value to its place is kinder to the cache than fetching each place's value."""
    if array is None or places is None:
        return array
    moved = np.empty_like(array)
    moved[places] = array
    return moved
