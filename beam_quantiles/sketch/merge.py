"""Merges tables of summaries: all the rows of one key and feature become one."""

import copy
import dataclasses
import functools
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import features, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import MIXED_COLUMN, DataError, about_column, data_error
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import categories, entries, moments, thinning
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables import labels
from beam_quantiles.tables.declared import is_given
from beam_quantiles.tables.rows import TypeAndAccuracy

_CHUNK_ENTRIES = 1 << 18  # that are merged at once
_ROW_OVERHEAD = 2  # a row costs about as much work as so many entries
_WAITING_BYTES = 32 << 20  # that may wait to be merged together


def merge_tables(parts: Sequence[SummaryTable], spend: float = 1.0) -> SummaryTable:
    """A table with one row for each key and feature that any of the parts has.

    `spend` is the share of the budget that pruning may use. With 0 it drops no value.
    """
    features.check_names_differ([part.features for part in parts if not part.from_table])
    table = labels.with_keys_united(_without_text(SummaryTable.concat(parts)))
    table.coverage.check_no_overlap()

    order, _, group_offsets = segments.grouped(table.addresses)
    num_groups = len(group_offsets) - 1
    if num_groups == len(table):
        return table

    table = _with_one_kind_in_a_group(table, order, group_offsets)
    is_categorical = table.is_categorical
    if is_categorical.any() and not is_categorical.all():
        numeric = merge_tables([table.filter(~is_categorical)], spend)
        categorical = merge_tables([table.filter(is_categorical)])
        return SummaryTable.concat([numeric, categorical])

    work_before_group = segments.offsets_of(table.sizes[order] + _ROW_OVERHEAD)[group_offsets]
    merged_chunks = []
    for first_group, end_group in segments.chunks(work_before_group, _CHUNK_ENTRIES):
        offsets = group_offsets[first_group : end_group + 1]
        chunk = table.take(order[offsets[0] : offsets[-1]])
        merged_chunks.append(_merge_groups(chunk, offsets - offsets[0], spend))
    return SummaryTable.concat(merged_chunks)


def thinned(table: SummaryTable) -> SummaryTable:
    """The table, with the exact rows thinned that have enough values for it."""
    is_long = table.sizes > entries.exact_up_to(table.epsilons)
    if not is_long.any():
        return table
    could_drop = entries.share(table.epsilons, table.count) * (table.sizes - entries.HEAVY) >= 1
    is_due = is_long & could_drop & table.is_exact & ~table.is_categorical
    if not is_due.any():
        return table
    due = table.filter(is_due)
    due = due.with_entries(due.entries())  # which leaves out the gaps that it does not have
    chunks = [due.slice(*rows) for rows in segments.chunks(due.offsets, _CHUNK_ENTRIES)]
    thinned_chunks = [_merge_groups(chunk, np.arange(len(chunk) + 1)) for chunk in chunks]
    return SummaryTable.concat([table.filter(~is_due), *thinned_chunks])


class MergeBuffer:
    """Tables that wait, and are merged once enough have come for that to be worth it."""

    def __init__(self, parts: Iterable[SummaryTable] = ()) -> None:
        self.parts: list[SummaryTable] = []
        self.nbytes = 0
        self._first_part_bytes = 0
        for part in parts:
            self.add(part)

    def add(self, part: SummaryTable) -> None:
        # The first part is what was merged so far. Waiting in proportion to it keeps the total
        # work linear.
        if self.nbytes > 2 * self._first_part_bytes + _WAITING_BYTES:
            self.merged()
        self.parts.append(part)
        self.nbytes += part.nbytes
        self._first_part_bytes = self._first_part_bytes or self.nbytes

    def merged(self) -> SummaryTable:
        """All that was added, as one table."""
        if len(self.parts) != 1:
            # Those without gaps are merged far faster among themselves.
            exact = [part for part in self.parts if not is_given(part.above)]
            inexact = [part for part in self.parts if is_given(part.above)]
            if inexact and len(exact) > 1:
                exact = [merge_tables(exact)]
            self.parts = [merge_tables([*inexact, *exact])]
            self.nbytes = self.parts[0].nbytes
            self._first_part_bytes = self.nbytes
        return self.parts[0]

    def copy(self) -> "MergeBuffer":
        copied = copy.copy(self)
        copied.parts = list(self.parts)
        return copied


def converted(
    table: SummaryTable,
    dtypes: Sequence[TypeAndAccuracy],
    dtype_codes: np.ndarray,
) -> SummaryTable:
    """The table with each row in a new dtype. A value that this would change is an error."""
    conversions = table.dtype_codes.astype(np.int64) * len(dtypes) + dtype_codes
    for conversion in np.unique(conversions[table.sizes > 0]).tolist():
        old_code, new_code = divmod(conversion, len(dtypes))
        source = table.dtypes[old_code].type
        target = dtypes[new_code].type
        if source != target:
            convert = functools.partial(
                _converted_keys, table, conversions == conversion, source, target
            )
            table = table.with_entries(entries.converted(table.entries(), convert))
    return dataclasses.replace(table, dtypes=dtypes, dtype_codes=dtype_codes)


def _converted_keys(
    table: SummaryTable,
    is_converted: np.ndarray,
    source: ValueType,
    target: ValueType,
    sort_keys: np.ndarray,
) -> np.ndarray:
    """A sort key for each of the table's values, with those of some rows converted."""
    sort_keys = sort_keys.copy()
    # One column at a time, so that an error can name it.
    for position in np.unique(table.positions[is_converted]):
        rows = np.flatnonzero(is_converted & (table.positions == position))
        span = segments.ranges(table.offsets[rows], table.sizes[rows])
        with about_column(_column_of(table, rows[0])):
            sort_keys[span] = source.convert_sort_keys(sort_keys[span], target)
    return sort_keys


def in_common_dtypes(table: SummaryTable, group_offsets: np.ndarray) -> SummaryTable:
    """Gives all the rows of each group the type that holds their values, and the weakest promises.

    Args:
        table: Rows, of which those of one group lie together.
        group_offsets: Where each group starts, and where the last one ends.
    """
    first_rows = group_offsets[:-1]
    group_of_row = segments.owners(group_offsets)
    if (table.dtype_codes == table.dtype_codes[first_rows][group_of_row]).all():
        return table

    value_types, type_codes = _common_types(table, group_offsets)
    epsilons = np.maximum.reduceat(table.epsilons, first_rows)
    tails = np.maximum.reduceat(table.tails, first_rows)
    # A complex number is the quickest way to have NumPy find distinct pairs.
    promises, promise_codes = np.unique(epsilons + 1j * tails, return_inverse=True)

    codes_by_dtype: dict[TypeAndAccuracy, int] = {}
    dtype_codes = np.empty((len(value_types), len(promises)), np.int32)
    for type_code, value_type in enumerate(value_types):
        for promise_code, promise in enumerate(promises.tolist()):
            dtype = TypeAndAccuracy(value_type, epsilon=promise.real, tails=promise.imag)
            dtype_code = codes_by_dtype.setdefault(dtype, len(codes_by_dtype))
            dtype_codes[type_code, promise_code] = dtype_code
    group_dtype_codes = dtype_codes[type_codes, promise_codes]
    return converted(table, list(codes_by_dtype), group_dtype_codes[group_of_row])


def _common_types(
    table: SummaryTable,
    group_offsets: np.ndarray,
) -> tuple[list[ValueType], np.ndarray]:
    """Some types, and which of them each group needs. A row without values follows the others."""
    group_of_row = segments.owners(group_offsets)
    has_values = table.sizes > 0
    group_is_empty = segments.count(has_values, group_offsets) == 0
    has_a_say = has_values | group_is_empty[group_of_row]
    has_negative = np.zeros(len(table), bool)
    has_negative[has_values] = table.values[table.offsets[:-1][has_values]] < 0

    value_types = [types.NULL]
    type_codes = np.zeros(len(group_offsets) - 1, np.int64)
    for value_type, has_type in table.by_type():
        if value_type == types.UINT64:
            has_negative[has_type] = False  # the sign of their sort keys is not theirs
        for code_so_far in np.unique(type_codes[group_of_row[has_type & has_a_say]]).tolist():
            rows = np.flatnonzero(has_type & has_a_say & (type_codes[group_of_row] == code_so_far))
            if code_so_far:
                rows = rows[has_values[rows]]
            if len(rows):
                with about_column(_column_of(table, rows[0])):
                    value_types.append(value_types[code_so_far].common(value_type))
                type_codes[group_of_row[rows]] = len(value_types) - 1

    is_unsigned = np.array([value_type == types.UINT64 for value_type in value_types])
    needs_a_sign = is_unsigned[type_codes] & (segments.count(has_negative, group_offsets) > 0)
    value_types.append(types.INT64)
    type_codes[needs_a_sign] = len(value_types) - 1
    return value_types, type_codes


def _with_one_kind_in_a_group(
    table: SummaryTable, order: np.ndarray, group_offsets: np.ndarray
) -> SummaryTable:
    """A row that has seen nothing but nulls is categorical, if others of its group are."""
    is_categorical = table.is_categorical[order]
    if not is_categorical.any():
        return table
    group_has_categories = segments.count(is_categorical, group_offsets) > 0
    odd_rows = order[group_has_categories.repeat(segments.sizes(group_offsets)) & ~is_categorical]
    if not len(odd_rows):
        return table
    with_values = odd_rows[table.count[odd_rows] > 0]
    if len(with_values):
        with about_column(_column_of(table, with_values[0])):
            raise DataError("it is categorical in some summaries, and not in others")
    dtype_codes = table.dtype_codes.copy()
    dtype_codes[odd_rows] = len(table.dtypes)
    dtypes = [*table.dtypes, TypeAndAccuracy(types.CATEGORY)]
    return dataclasses.replace(table, dtypes=dtypes, dtype_codes=dtype_codes)


def _merge_groups(
    table: SummaryTable, group_offsets: np.ndarray, spend: float = 1.0
) -> SummaryTable:
    """One row for each group of neighbouring rows. They are all categorical, or none is."""
    table = in_common_dtypes(table, group_offsets)
    first_rows = group_offsets[:-1]
    totals: dict[str, Any] = {}
    for name, merge in table.totals().items():
        column = getattr(table, name)
        if is_given(column):
            with np.errstate(over="ignore"):
                totals[name] = merge.reduceat(column, first_rows)

    # So far each row has its group's entries end to end, and not merged.
    merged = dataclasses.replace(
        table,
        offsets=table.offsets[group_offsets],
        key_codes=table.key_codes[first_rows],
        feature_codes=table.feature_codes[first_rows],
        dtype_codes=table.dtype_codes[first_rows],
        positions=np.minimum.reduceat(table.positions, first_rows),
        carried_mean=SummaryTable.empty().carried_mean,
        carried_std=SummaryTable.empty().carried_std,
        carried_rest=SummaryTable.empty().carried_rest,
        **totals,
    )
    merged.check_no_overflow()
    if table.is_categorical[0]:
        return categories.pruned(labels.with_categories_united(merged))
    parts = table.entries()
    accuracy = merged.epsilons, merged.count, merged.tails, spend
    if parts.above is None:  # which one sort merges
        weights = None if np.all(parts.weight == 1) else parts.weight
        kept = thinning.from_values(parts.values, weights, merged.offsets, *accuracy)
        merged = merged.with_entries(kept)
    elif segments.count(table.sizes > 0, group_offsets).max() > 1:
        kept = entries.merge(parts, group_offsets)
        kept = entries.prune(kept, *accuracy)
        merged = merged.with_entries(kept)
    is_exact = not is_given(merged.above) or not merged.above.any()
    if is_exact and not np.isnan(table.carried_mean).any():
        return merged
    mean, std, rest = table.moments()
    return merged.carrying(moments.of_segments(mean, table.total_weight, group_offsets, std, rest))


def _without_text(table: SummaryTable) -> SummaryTable:
    """A column that is text in some rows and numbers in others must not quietly lose either."""
    if not table.text_columns:
        return table
    is_text = np.asarray(pc.is_in(table.row_names, pa.array(list(table.text_columns))))
    mixed_rows = np.flatnonzero(is_text & (table.count > 0))
    if len(mixed_rows):
        name = table.row_names[mixed_rows[0]].as_py()
        raise data_error(
            f"column {name!r} holds both numbers and text such as {table.text_columns[name]}",
            advice="see --columns",
            column=name,
            kind=MIXED_COLUMN,
        )
    return table.filter(~is_text)


def _column_of(table: SummaryTable, row: int) -> str:
    """The column that a row is of."""
    return str(table.features.field("column")[table.feature_codes[row]].as_py())
