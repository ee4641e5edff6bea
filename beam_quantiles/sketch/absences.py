"""The input rows that did not have a feature: they lack its column, or leave out a sparse entry.

No summary sees such rows. So a table also has *row totals* for each key: a row without values,
whose `count` and `total_weight` are those of all the key's input rows. What a feature lacks of
that was absent. Where columns are found and not named, a column may not be in every batch, so the
row totals and each dense feature also count their `rows_seen`.

Row totals are for all features, or for the sparse ones whose names hash to one *slot*. So the
features of some input rows can be handed out in parts and merged again, and no row counts twice.

They are rows of the table, so that they follow its keys through every merge, split and shuffle.
Only this file and the stored formats tell them from features. Others take `only_features`, or the
table that is `completed`.
"""

import dataclasses
import zlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import types
from beam_quantiles.columns.features import Place
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import is_given
from beam_quantiles.tables.feature_table import FeatureTable
from beam_quantiles.tables.rows import TypeAndAccuracy, labels_of

SLOTS = 64
_ALL_FEATURES = -1  # the position of the row totals for all features; slots' lie below it
COLUMNS_IN_A_PART = 64
_VALUES_IN_A_WHOLE_KEY = 1 << 16
_SMALLEST_WEIGHT = 5e-324


class RowTotals(NamedTuple):
    """The number and weight of one key's input rows, for one slot or, with None, for all."""

    key: str
    slot: int | None
    num_rows: float
    weight: float


def place_of_totals(slot: int | None = None) -> Place:
    """No column has such a name or position."""
    if slot is None:
        return Place(_ALL_FEATURES, "\0rows")
    return Place(_ALL_FEATURES - 1 - slot, f"\0rows {slot}")


def slot_of_totals(place: Place) -> int | None:
    """The reverse of `place_of_totals`."""
    return None if place.position == _ALL_FEATURES else _ALL_FEATURES - 1 - place.position


def is_row_totals(table: FeatureTable) -> np.ndarray:
    """Which rows of a table are row totals, and not features."""
    return table.positions <= _ALL_FEATURES


def check_places_of_totals(table: SummaryTable) -> None:
    """For a table from a file. Raises a `ValueError` if some row totals are misplaced."""
    for position in np.unique(table.positions[is_row_totals(table)]).tolist():
        slot = slot_of_totals(Place(position, ""))
        rows = np.flatnonzero(table.positions == position)
        names = table.features.field("name").take(table.feature_codes[rows]).unique().to_pylist()
        has_values = table.sizes[rows].any() or table.is_categorical[rows].any()
        if (slot or 0) >= SLOTS or names != [place_of_totals(slot).name] or has_values:
            raise ValueError("its row totals are out of place")


def only_features(table: SummaryTable) -> SummaryTable:
    return table.filter(~is_row_totals(table))


def only_totals(table: SummaryTable) -> SummaryTable:
    return table.filter(is_row_totals(table))


def selected(table: SummaryTable, is_wanted: np.ndarray) -> SummaryTable:
    """Some rows, with the row totals that tell what those lack."""
    return table.filter(is_wanted | is_row_totals(table))


def source_columns(table: FeatureTable) -> tuple[str, ...]:
    """The user's columns that a table's features come from."""
    feature_codes = table.feature_codes[~is_row_totals(table)]
    return tuple(table.features.field("column").take(feature_codes).unique().to_pylist())


def feature_names(table: SummaryTable) -> list[str]:
    """Under any key, in order."""
    return table.feature_names(~is_row_totals(table))


def num_values(table: SummaryTable) -> int:
    """That its features have used."""
    return int(table.count[~is_row_totals(table)].sum())


def table_of_totals(totals: Sequence[RowTotals]) -> SummaryTable:
    labels = labels_of(
        [(row.key, place_of_totals(row.slot), TypeAndAccuracy(types.NULL)) for row in totals]
    )
    return SummaryTable(
        **labels,
        offsets=np.zeros(len(totals) + 1, np.int64),
        values=np.empty(0, np.int64),
        count=np.array([row.num_rows for row in totals], np.float64).astype(np.int64),
        total_weight=np.array([row.weight for row in totals], np.float64),
    )


def with_missing(table: SummaryTable) -> SummaryTable:
    """Dense features count the rows that lacked their column as missing.

    Doing so again changes nothing.
    """
    if not is_given(table.rows_seen):
        return table
    is_dense = ~is_row_totals(table) & ~table.is_sparse
    all_rows = _totals_of_key(table, table.rows_seen).astype(np.int64)
    lacking = np.maximum(all_rows * is_dense - table.rows_seen, 0)
    if not lacking.any():
        return table

    lacking_weight = lacking.astype(np.float64)
    rows_seen_weight = table.rows_seen_weight
    if is_given(rows_seen_weight):
        all_weight = _totals_of_key(table, rows_seen_weight)
        lacking_weight = np.maximum(all_weight - rows_seen_weight, 0) * (lacking > 0)
        rows_seen_weight = rows_seen_weight + lacking_weight
    return dataclasses.replace(
        table,
        missing=table.missing + lacking,
        missing_weight=table.missing_weight + lacking_weight,
        rows_seen=table.rows_seen + lacking,
        rows_seen_weight=rows_seen_weight,
    )


def with_all_rows_seen(table: SummaryTable, is_weighted: bool) -> SummaryTable:
    """Restores `rows_seen`, which files leave out, as they were written after `with_missing`."""
    counts_rows = (table.positions >= _ALL_FEATURES) & ~table.is_sparse
    rows_seen = _totals_of_key(table, table.count).astype(np.int64) * counts_rows
    table = dataclasses.replace(table, rows_seen=rows_seen)
    if not is_weighted:
        return table
    rows_seen_weight = _totals_of_key(table, table.total_weight) * counts_rows
    return dataclasses.replace(table, rows_seen_weight=rows_seen_weight)


def completed(table: SummaryTable, absent: str) -> SummaryTable:
    """The table's features, with the absent rows counted in as "missing" or as "zero".

    The result must not be merged with summaries of more rows.
    """
    return only_features(_with_absent(table, absent))


def _with_absent(table: SummaryTable, absent: str) -> SummaryTable:
    table = with_missing(table)
    is_sparse = table.is_sparse
    if not is_sparse.any():
        return table

    all_rows = _totals_of_slot(table, table.count).astype(np.int64)
    absent_count = np.maximum(all_rows - table.num_counted, 0) * is_sparse

    all_weight = _totals_of_slot(table, table.total_weight)
    absent_weight = all_weight - table.total_weight - table.left_out_weight
    # Rounding may take all of a tiny weight, but rows that are there must weigh something.
    least_weight = np.maximum(all_weight * 1e-16, _SMALLEST_WEIGHT)
    absent_weight = np.maximum(absent_weight, least_weight) * (absent_count > 0)

    if absent == "missing":
        return dataclasses.replace(
            table,
            missing=table.missing + absent_count,
            missing_weight=table.missing_weight + absent_weight,
            left_out_weight=table.left_out_weight + absent_weight,
        )
    # The result is only asked, so nothing is gained by pruning it.
    return merge_tables([table, _zeros(table, absent_count, absent_weight)], spend=0.0)


def sort_keys_of_zero(dtypes: Sequence[TypeAndAccuracy]) -> np.ndarray:
    """For each dtype, the sort key of its 0."""
    zeros = [np.zeros(1, dtype.type.storage_dtype) for dtype in dtypes]
    return np.array([types.to_sort_keys(zero)[0] for zero in zeros], np.int64)


def is_stand_in(table: FeatureTable, count: np.ndarray) -> np.ndarray:
    """Which rows only stand in for a sparse column, given how many values each has seen.

    Input rows that hold only nulls of a sparse column make it look like an empty dense one.
    """
    is_sparse = table.is_sparse
    is_empty_and_dense = ~is_sparse & (count == 0)
    if not is_sparse.any() or not is_empty_and_dense.any():
        return np.zeros(len(table), bool)
    column_codes = table.features.field("column").dictionary_encode().indices.to_numpy()
    key_and_column = table.key_codes.astype(np.int64) * len(table.features)
    key_and_column += column_codes[table.feature_codes]
    return is_empty_and_dense & np.isin(key_and_column, key_and_column[is_sparse])


def blocks(table: SummaryTable) -> np.ndarray:
    """For each row, which of its key's parts it is in.

    The parts from `SLOTS` on hold some dense columns each. Those before hold one slot each, the
    last slot first.
    """
    dense_blocks = SLOTS + np.maximum(table.positions, 0) // COLUMNS_IN_A_PART
    is_sparse = table.is_sparse
    if not is_sparse.any():
        return dense_blocks
    return np.where(is_sparse, SLOTS - 1 - _slots(table), dense_blocks)


def is_one_part(table: SummaryTable) -> np.ndarray:
    """For each row, whether its key has a feature, and few enough to stay whole.

    Many sparse features may, if together they are small.
    """
    is_feature = ~is_row_totals(table)
    num_features = np.bincount(table.key_codes, is_feature)
    num_dense = np.bincount(table.key_codes, is_feature & ~table.is_sparse)
    is_small = np.bincount(table.key_codes, table.sizes + 1) <= _VALUES_IN_A_WHOLE_KEY
    has_few = np.where(is_small, num_dense, num_features) <= COLUMNS_IN_A_PART
    return np.asarray(((num_features > 0) & has_few)[table.key_codes])


def in_parts(table: SummaryTable) -> Iterator[SummaryTable]:
    """One key's summaries in parts of bounded width, which merge back into the whole."""
    table = with_missing(table)
    is_feature = ~is_row_totals(table)
    if np.count_nonzero(is_feature) <= COLUMNS_IN_A_PART:
        yield table
        return

    key_code = table.key_codes[0]
    key = table.keys[key_code].as_py()
    num_rows = _by_key_and_slot(table, table.count)[key_code]
    weights = _by_key_and_slot(table, table.total_weight)[key_code]
    unset = SummaryTable.empty()
    features = dataclasses.replace(
        table.filter(is_feature),
        rows_seen=unset.rows_seen,
        rows_seen_weight=unset.rows_seen_weight,
    )
    block_of_row = blocks(features)
    block_of_slot = _blocks_of_totals(block_of_row)
    for block, part in features.split(block_of_row):
        slots = np.flatnonzero(block_of_slot == block).tolist()
        totals = [RowTotals(key, slot, num_rows[slot], weights[slot]) for slot in slots]
        yield SummaryTable.concat([part.compacted(), table_of_totals(totals)])


def _blocks_of_totals(block_of_row: np.ndarray) -> np.ndarray:
    """For each slot, the block that carries its row totals. Empty if no feature is sparse.

    A slot without features may get some from other rows, so its totals go with a neighbour's.
    """
    used_slots = np.unique(SLOTS - 1 - block_of_row[block_of_row < SLOTS])
    if not len(used_slots):
        return used_slots
    next_used = np.minimum(used_slots.searchsorted(np.arange(SLOTS)), len(used_slots) - 1)
    return SLOTS - 1 - used_slots[next_used]


def _zeros(table: SummaryTable, count: np.ndarray, weight: np.ndarray) -> SummaryTable:
    """For each row with a `count`, a summary of so many zeros."""
    rows = np.flatnonzero(count)
    # A feature that never had a value has no type yet, so its zeros are whole numbers.
    whole_number_dtypes = [dtype._replace(type=types.INT64) for dtype in table.dtypes]
    dtypes = [*table.dtypes, *whole_number_dtypes]
    dtype_codes = table.dtype_codes[rows] + len(table.dtypes) * (table.count[rows] == 0)
    return SummaryTable(
        keys=table.keys,
        key_codes=table.key_codes[rows],
        features=table.features,
        feature_codes=table.feature_codes[rows],
        positions=table.positions[rows],
        dtypes=dtypes,
        dtype_codes=dtype_codes,
        offsets=np.arange(len(rows) + 1),
        values=sort_keys_of_zero(dtypes)[dtype_codes],
        weight=weight[rows],
        count=count[rows],
        total_weight=weight[rows],
    )


def _slots(table: SummaryTable) -> np.ndarray:
    """The slot of each row's feature. Every worker agrees."""
    names = table.features.field("name").cast(pa.binary()).to_numpy(zero_copy_only=False)
    hashes = np.fromiter(map(zlib.crc32, names), np.int64, len(names))
    return (hashes % SLOTS)[table.feature_codes]


def _by_key_and_slot(table: SummaryTable, column: np.ndarray) -> np.ndarray:
    """What the row totals have in one of the table's columns, as [key, slot]."""
    rows = np.flatnonzero(is_row_totals(table))
    totals = np.zeros((len(table.keys), 1 + SLOTS))
    totals[table.key_codes[rows], _ALL_FEATURES - table.positions[rows]] = column[rows]
    for_all_slots = totals[:, :1]
    return for_all_slots + totals[:, 1:]


def _totals_of_key(table: SummaryTable, column: np.ndarray) -> np.ndarray:
    """For each row, what its key's row totals for all features have in one of the columns."""
    is_totals = table.positions == _ALL_FEATURES
    by_key = np.bincount(table.key_codes[is_totals], column[is_totals], len(table.keys))
    return by_key[table.key_codes]


def _totals_of_slot(table: SummaryTable, column: np.ndarray) -> np.ndarray:
    """What `_totals_of_key` gives, with the totals of the row's own slot added."""
    if not (table.positions < _ALL_FEATURES).any():
        return _totals_of_key(table, column)
    return _by_key_and_slot(table, column)[table.key_codes, _slots(table)]
