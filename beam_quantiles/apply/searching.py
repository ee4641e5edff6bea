"""One column's boundaries, laid out for searching many batches."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from beam_quantiles.apply import buckets
from beam_quantiles.columns import features, lists, sparse, special, types
from beam_quantiles.columns.batch import Batch, Categories
from beam_quantiles.columns.matching import Matcher
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import Values
from beam_quantiles.errors import DataError, about_column, in_column
from beam_quantiles.kernels import segments
from beam_quantiles.results.table import ResultTable
from beam_quantiles.tables.finder import Finder


class Found(NamedTuple):
    """The buckets of a batch's values of one column.

    Attributes:
        values: The values.
        rows: The input row that each comes from, or None if each row has one.
        table_rows: The row of the search's table that has each one's boundaries, below 0 where
            there are none. None if the table has only one.
        buckets: -1 for a missing value, and where there are no boundaries.
        shape: For a column of lists, an Arrow array of lists like its own.
    """

    values: Values
    rows: np.ndarray | None
    table_rows: np.ndarray | None
    buckets: np.ndarray
    shape: Any = None

    @property
    def num_unseen(self) -> int:
        """How many values are there, but have no boundaries."""
        if self.table_rows is None:
            return 0
        is_present = True if self.values.missing is None else ~self.values.missing
        return int(np.count_nonzero((self.table_rows < 0) & is_present))


class _Boundaries(NamedTuple):
    """Every row's boundaries, as values of the type that they are compared with."""

    values: np.ndarray
    offsets: np.ndarray


class ColumnSearch:
    """Finds the buckets of one column's values.

    Attributes:
        column: The column's name.
        table: Its boundaries, with a row for each key, and for each entry of a sparse column.
        num_buckets: For each of those rows; it is also the number of its missing values' bucket.
    """

    def __init__(self, column: str, table: ResultTable, first_row: int, finder: Finder) -> None:
        """The `finder` is of all columns' boundaries, among which `table` starts at `first_row`."""
        self.column = column
        self.table = table
        self.is_sparse = bool(table.is_sparse.any())
        self.is_categorical = bool(table.is_categorical.any())
        self.num_buckets = table.num_buckets()
        self._first_row = first_row
        self._finder = finder
        self._num_ordinary_buckets = table.num_ordinary_buckets()
        self._special_lists = list(table.special_lists())
        self._rows_by_type = list(table.by_type())
        self._boundaries_by_type: dict[ValueType, _Boundaries] = {}
        if self.is_categorical:
            self.category_type = table.category_types.get(column, types.NULL)
            own = table.compacted()
            self._categories = own.categories
            self._matcher = Matcher(own.categories, [self.category_type])
            addresses = segments.owners(own.offsets) * len(own.categories) + own.values
            order = np.argsort(addresses)
            # An address above all others ends every search.
            self._category_addresses = np.append(addresses[order], 2**62)
            self._category_buckets = np.append(table.category_buckets[order], 0)

    def dense(
        self, batch: Batch, key_codes: np.ndarray | None = None, counts_empty_lists: bool = False
    ) -> Found:
        """The buckets of a column's values, or of the items of its lists.

        Args:
            batch: The rows.
            key_codes: The finder's code for the key of each.
            counts_empty_lists: Whether a null or empty list gives a missing value.
        """
        categories = batch.categories(self.column) if self.is_categorical else None
        values = categories.values if categories else batch.values(self.column)
        shape = None
        if values.rows is not None:
            shape = categories.shape if categories else batch.array(self.column)
            self._check_not_whole_lists()
        if counts_empty_lists:
            values = lists.with_empty_rows(values, batch.num_rows)
            categories = categories and categories._replace(values=values)

        table_rows = None
        if key_codes is not None:
            key_of_value = key_codes if values.rows is None else key_codes[values.rows]
            distinct_keys, codes = segments.renumbered(key_of_value)
            table_rows = self._rows(distinct_keys, self.table.feature_codes[0])[codes]
        numbers = self._buckets(values, table_rows, categories)
        return Found(values, values.rows, table_rows, numbers, shape)

    def sparse(self, group: sparse.Sparse, key_codes: np.ndarray | None = None) -> Found:
        """The buckets of those entries of a sparse column that have one type."""
        names = features.of_entries(self.column, group.indices).field("name")
        feature_codes = self._finder.feature_codes(names)
        if key_codes is None:
            table_rows = self._rows(self.table.key_codes[0], feature_codes)[group.codes]
        else:
            table_rows = self._rows(key_codes[group.rows], feature_codes[group.codes])
        if group.values.type != types.NULL:
            self._check_comparable(group.values.type, table_rows)
        return Found(group.values, group.rows, table_rows, self._buckets(group.values, table_rows))

    def _rows(self, key_codes: np.ndarray, feature_codes: np.ndarray) -> np.ndarray:
        rows = self._finder.rows(key_codes, feature_codes) - self._first_row
        # An entry that was named as a field has its boundaries in another search.
        return np.where(rows < len(self.table), rows, -1)

    def _buckets(
        self,
        values: Values,
        table_rows: np.ndarray | None,
        categories: Categories | None = None,
    ) -> np.ndarray:
        # Values without boundaries are searched in the first row, and marked afterwards.
        rows = np.zeros(1, np.int64) if table_rows is None else np.maximum(table_rows, 0)
        may_be_special: Any = True
        if categories is not None:
            numbers, is_listed = self._buckets_of_categories(categories, rows)
            may_be_special = ~is_listed
        elif table_rows is None:
            numbers = buckets.search(values, self._boundaries(values.type).values)
        else:
            boundaries, offsets = self._boundaries(values.type)
            numbers = buckets.search_segments(values, boundaries, offsets[rows], offsets[rows + 1])

        for special_values, has_them in self._special_lists:
            if categories is None:
                which = self._special_positions(values, special_values, rows)
            else:
                which = special.among_categories(categories.texts, categories.type, special_values)
                which = which[values.data]
            is_special = (which >= 0) & (has_them[rows] & may_be_special)
            special_buckets = self._num_ordinary_buckets[rows] + which
            numbers = np.where(is_special, special_buckets, numbers).astype(np.int32)
        if table_rows is not None:
            numbers[table_rows < 0] = -1
        return numbers

    def _special_positions(self, values: Values, listed: list[Any], rows: np.ndarray) -> np.ndarray:
        """For each value, which of the listed ones it is in its own type or the fitted one."""
        which = special.positions(values, listed)
        for fitted_type, has_type in self._rows_by_type:
            if fitted_type.rounds(values.type):
                rounded = values._replace(data=fitted_type.nearest(values.data), type=fitted_type)
                is_open = (which < 0) & has_type[rows]
                which = np.where(is_open, special.positions(rounded, listed), which)
        return which

    def _buckets_of_categories(
        self, categories: Categories, rows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each value's bucket, and where there are special values, whether its row lists it."""
        values = categories.values
        # With one row of boundaries, each distinct category is looked up once.
        has_one_row = len(rows) == 1
        looked_up = slice(None) if has_one_row else values.data
        equals = np.asarray(pc.index_in(categories.texts, self._categories).fill_null(-1))
        numbers, is_listed = self._listed_buckets(equals[looked_up], rows)
        with about_column(self.column):
            layers = self._matcher.alike(equals, categories.texts, [categories.type])
        for alike in layers:
            buckets_of_alike, alike_is_listed = self._listed_buckets(alike[looked_up], rows)
            numbers = np.where(is_listed, numbers, buckets_of_alike)
            is_listed |= alike_is_listed
        numbers = numbers.astype(np.int32)
        if has_one_row:
            numbers = numbers.take(values.data)
            is_listed = is_listed.take(values.data) if self._special_lists else is_listed
        if values.missing is not None:
            numbers[values.missing] = -1
        return numbers, is_listed

    def _listed_buckets(self, codes: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Likewise, for positions in this column's categories."""
        addresses = np.where(codes < 0, -1, rows * len(self._categories) + codes)
        nearest = self._category_addresses.searchsorted(addresses)
        is_listed = self._category_addresses[nearest] == addresses
        bucket_of_others = self._num_ordinary_buckets[rows] - 1
        return np.where(is_listed, self._category_buckets[nearest], bucket_of_others), is_listed

    def _check_not_whole_lists(self) -> None:
        if not self.is_categorical:
            return
        is_a_list = pc.match_substring_regex(self._categories, r'^\[(\[|"\[\\")')  # or its JSON
        if pc.any(is_a_list).as_py():
            raise DataError(
                f"the categories of {self.column!r} are whole lists, and a list's items are now "
                "categories each; fit it again"
            )

    def _check_comparable(self, value_type: ValueType, table_rows: np.ndarray) -> None:
        for boundary_type, has_type in self._rows_by_type:
            is_comparable = boundary_type.family in ("null", value_type.family)
            if not is_comparable and has_type[table_rows[table_rows >= 0]].any():
                raise in_column(
                    self.column,
                    f"{value_type.name} values cannot be compared with {boundary_type.name} ones",
                )

    def _boundaries(self, value_type: ValueType) -> _Boundaries:
        if value_type not in self._boundaries_by_type:
            self._boundaries_by_type[value_type] = self._converted(value_type)
        return self._boundaries_by_type[value_type]

    def _converted(self, value_type: ValueType) -> _Boundaries:
        """The boundaries in another type, without those that are above all its values."""
        table = self.table
        if all(boundary_type == value_type for boundary_type, _ in table.by_type()):
            return _Boundaries(value_type.from_sort_keys(table.values), table.offsets)

        converted = np.zeros(len(table.values), value_type.storage_dtype)
        is_kept = np.ones(len(table.values), bool)
        for boundary_type, rows in table.by_type():
            has_type = rows.repeat(table.sizes)
            if self.is_sparse and boundary_type.family != value_type.family:
                is_kept[has_type] = False  # they are other entries'; see `_check_comparable`
                continue
            distinct, codes = np.unique(table.values[has_type], return_inverse=True)
            boundaries = boundary_type.from_sort_keys(distinct)
            with about_column(self.column):
                reachable = boundary_type.thresholds(boundaries, value_type)
            is_reachable = codes < len(reachable)
            is_kept[has_type] = is_reachable
            converted[has_type & is_kept] = reachable[codes[is_reachable]]
        return _Boundaries(converted[is_kept], np.flatnonzero(is_kept).searchsorted(table.offsets))
