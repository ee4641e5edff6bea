"""From two `SummaryTable`s to their drift, with a row for each key and feature that either has."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys, types
from beam_quantiles.drift import alarms, distances
from beam_quantiles.drift.alarms import Census, Rules
from beam_quantiles.drift.partners import Pairs, left_out_of
from beam_quantiles.errors import warn
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.results.table import SIDES, DriftTable
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.table import SummaryTable, agreed_meaning
from beam_quantiles.tables import labels
from beam_quantiles.tables.counts import COUNTS
from beam_quantiles.tables.finder import Finder
from beam_quantiles.tables.rows import TypeAndAccuracy

_CHUNK_ENTRIES = 1 << 19  # that are compared at once
_DRIFTING_BY_NATURE = ("zoned time", "local time")


def comparable(summaries: SummaryTable, absent: str) -> SummaryTable:
    """The features that have seen an input row, with their absences counted in.

    `absent` is for summaries that do not say what it means.
    """
    table = absences.completed(summaries, summaries.meaning.absent or absent)
    table = dataclasses.replace(table, meaning=table.meaning._replace(absent=None))
    has_seen_a_row = table.num_counted > 0
    return table.filter(has_seen_a_row & ~absences.is_stand_in(table, table.count))


def drift(
    reference: SummaryTable,
    current: SummaryTable,
    rules: Rules,
    wholes: tuple[Census, Census] | None = None,
) -> DriftTable:
    """An `ordered` table. Both sides must be `comparable`.

    Args:
        reference: Summaries of how the data was.
        current: Summaries of how it is now.
        rules: What is asked for.
        wholes: The sizes of the two sides, if these summaries are only some of their keys.
    """
    agreed_meaning([reference, current])
    reference = labels.spelled_like(reference, current)
    wholes = wholes or (Census.of(reference), Census.of(current))
    _warn_of_spelling(reference.keys, current.keys, "key")
    _warn_of_spelling(reference.categories, current.categories, "category")

    partners = Finder(reference).rows_of(current)
    current_rows = np.flatnonzero(partners >= 0)
    reference_rows = partners[current_rows]
    is_gone = np.ones(len(reference), bool)
    is_gone[reference_rows] = False
    new = current.filter(partners < 0)
    if is_gone.any():
        _warn_of_letter_case(reference.filter(is_gone), new)

    parts = [_only_in_current(rows) for rows in _by_kind(new) if len(rows)]
    for is_of_kind in (reference.is_categorical, ~reference.is_categorical):
        if (is_gone & is_of_kind).any():
            parts.append(_gone(reference, is_gone & is_of_kind, current, rules, wholes))
    parts += _of_partners(reference, reference_rows, current, current_rows, rules, wholes[0])
    parts = parts or [_only_in_current(new)]  # which has no rows

    key_types = keys.common_types(reference.key_types, current.key_types)
    if not is_gone.any():
        key_types = current.key_types or key_types
    table = dataclasses.replace(DriftTable.concat(parts), key_types=key_types)
    is_time = np.isin(_families(table), _DRIFTING_BY_NATURE)
    is_wanted = ~is_time | table.is_from(rules.named_columns) | (table.alarm == "type")
    return table.filter(is_wanted).ordered()


def _of_partners(
    reference: SummaryTable,
    reference_rows: np.ndarray,
    current: SummaryTable,
    current_rows: np.ndarray,
    rules: Rules,
    whole: Census,
) -> Iterator[DriftTable]:
    """The drift of the rows that both sides have."""
    reference = _of_the_kind_of(current, current_rows, reference, reference_rows)
    current = _of_the_kind_of(reference, reference_rows, current, current_rows)
    is_categorical = reference.is_categorical[reference_rows]
    have_values = (reference.sizes[reference_rows] > 0) & (current.sizes[current_rows] > 0)
    differ_in_type = have_values & (
        _families(reference)[reference_rows] != _families(current)[current_rows]
    )
    differ_in_type |= is_categorical != current.is_categorical[current_rows]

    for is_of_kind in (is_categorical, ~is_categorical):
        is_mismatch = is_of_kind & differ_in_type
        if is_mismatch.any():
            sides = (
                reference.take(reference_rows[is_mismatch]),
                current.take(current_rows[is_mismatch]),
            )
            yield _of_another_type(*sides, rules)

        before = reference_rows[is_of_kind & ~differ_in_type]
        now = current_rows[is_of_kind & ~differ_in_type]
        if not len(before):
            continue
        sizes = reference.sizes[before] + current.sizes[now] + rules.num_buckets
        for start, end in segments.chunks(segments.offsets_of(sizes), _CHUNK_ENTRIES):
            sides = reference.take(before[start:end]), current.take(now[start:end])
            yield Pairs(*sides, rules.num_buckets).drift(rules, whole.num_pairs)


def _of_the_kind_of(
    other: SummaryTable, other_rows: np.ndarray, table: SummaryTable, rows: np.ndarray
) -> SummaryTable:
    """A row without values is categorical if its partner in the other table is, and else not."""
    wants_categories = other.is_categorical[other_rows]
    is_odd = (table.count[rows] == 0) & (table.is_categorical[rows] != wants_categories)
    if not is_odd.any():
        return table
    dtypes = [*table.dtypes, TypeAndAccuracy(types.NULL), TypeAndAccuracy(types.CATEGORY)]
    dtype_codes = table.dtype_codes.copy()
    dtype_codes[rows[is_odd]] = len(table.dtypes) + wants_categories[is_odd]
    return dataclasses.replace(table, dtypes=dtypes, dtype_codes=dtype_codes)


def _gone(
    reference: SummaryTable,
    is_gone: np.ndarray,
    current: SummaryTable,
    rules: Rules,
    wholes: tuple[Census, Census],
) -> DriftTable:
    """The drift of some rows that the current side lacks. All are categorical, or none is."""
    gone = reference.filter(is_gone)
    table = _only_in_reference(gone, rules.num_buckets)

    # Of each one's key: its rows on both sides, and its pairs now. -1 finds the 0 at the end.
    keys_now = Finder(current).key_codes(reference.keys, reference.key_types)[gone.key_codes]
    key_rows_before = alarms.rows_by_key(reference)[gone.key_codes]
    key_rows_now = np.append(alarms.rows_by_key(current), 0)[keys_now]
    key_pairs_now = np.bincount(current.key_codes, minlength=len(current.keys) + 1)[keys_now]

    rows_with_feature = np.clip(
        gone.count + gone.special_count - gone.further_items, 0, key_rows_before
    )
    of_feature = alarms.p_values_of_gone(
        rows_with_feature, key_rows_before, key_rows_now, key_pairs_now
    )
    all_rows_now, all_pairs_now = (
        np.broadcast_to(each, len(is_gone))[is_gone] for each in wholes[1]
    )
    of_key = alarms.p_values_of_gone(
        key_rows_before, wholes[0].num_rows, all_rows_now, all_pairs_now
    )
    p_values = np.where(key_rows_now > 0, of_feature, of_key)
    p_values[all_rows_now == 0] = np.nan  # which no chance explains

    is_text_now = gone.is_from(list(current.text_columns)) & (gone.count > 0)
    is_beyond_chance = rules.is_beyond_chance(p_values, wholes[0].num_pairs)
    reasons = {"type": is_text_now, "gone": is_beyond_chance & ~is_text_now}
    return alarms.with_reasons(dataclasses.replace(table, p_value=p_values), reasons)


def _of_another_type(reference: SummaryTable, current: SummaryTable, rules: Rules) -> DriftTable:
    """Such pairs have the counts of both sides, and are otherwise as if they had gone."""
    counts: dict[str, Any] = {name: getattr(current, name) for name in COUNTS}
    table = dataclasses.replace(
        _only_in_reference(reference, rules.num_buckets),
        only_in=np.full(len(reference), SIDES.index(None)),
        missing_share=_missing_shares(current),
        **counts,
    )
    return alarms.with_reasons(table, {"type": np.ones(len(table), bool)})


def _families(table: SummaryTable | DriftTable) -> np.ndarray:
    """For each row, which values its own can be compared with."""
    return np.array([str(dtype.type.family) for dtype in table.dtypes], str)[table.dtype_codes]


def _by_kind(table: SummaryTable) -> tuple[SummaryTable, SummaryTable]:
    """Its categorical rows, and the others."""
    return table.filter(table.is_categorical), table.filter(~table.is_categorical)


def _only_in_reference(summaries: SummaryTable, num_buckets: int) -> DriftTable:
    """The drift of features that have gone. Their boundaries and error are the reference's."""
    no_rows: dict[str, Any] = dict.fromkeys(COUNTS, np.zeros(len(summaries), np.int64))
    return dataclasses.replace(
        DriftTable.of(Query(num_buckets).of_each_row(summaries)),
        only_in=np.full(len(summaries), SIDES.index("reference")),
        **no_rows,
        has_range=np.zeros(len(summaries), bool),
        min=np.zeros(len(summaries), np.int64),
        max=np.zeros(len(summaries), np.int64),
        mean=np.full(len(summaries), np.nan),
        std=np.full(len(summaries), np.nan),
        reference_count=summaries.count,
        reference_missing=summaries.missing,
        reference_missing_share=_missing_shares(summaries),
    )


def _only_in_current(summaries: SummaryTable) -> DriftTable:
    """The drift of new features. They have no boundaries, as only the reference gives those."""
    return dataclasses.replace(
        DriftTable.of(Query().of_each_row(summaries)),
        only_in=np.full(len(summaries), SIDES.index("current")),
        missing_share=_missing_shares(summaries),
    )


def _missing_shares(summaries: SummaryTable) -> np.ndarray:
    [left_out] = left_out_of(summaries)
    return distances.estimate(left_out.missing)


def _warn_of_letter_case(gone: SummaryTable, new: SummaryTable) -> None:
    new_names = {name.casefold(): name for name in new.row_names.unique().to_pylist()}
    for name in gone.row_names.unique().to_pylist():
        new_name = new_names.get(name.casefold(), name)
        if new_name != name:
            warn(f"the reference's {name!r} is {new_name!r} now, so the two are not compared")


def _warn_of_spelling(before: pa.Array, now: pa.Array, what: str) -> None:
    """Two typed sources may differ only in whether 7 is a number."""
    if before.equals(now):
        return
    only_before = before.filter(pc.invert(pc.is_in(before, now)))
    only_now = now.filter(pc.invert(pc.is_in(now, before)))
    unquoted_before = pc.replace_substring(only_before, '"', "")
    unquoted_now = pc.replace_substring(only_now, '"', "")
    if pc.any(pc.is_in(unquoted_before, unquoted_now)).as_py():
        warn(
            f"a {what} is text on one side and a number on the other, so they differ; "
            "give the column one type"
        )
