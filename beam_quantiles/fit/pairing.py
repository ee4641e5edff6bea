"""From two `SummaryTable`s to their drift, with a row for each key and feature that either has."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys, labels, types
from beam_quantiles.columns.finder import Finder
from beam_quantiles.errors import DataError, warn
from beam_quantiles.fit import distances
from beam_quantiles.fit.query import Query, facts_of
from beam_quantiles.kernels import segments
from beam_quantiles.results.table import COUNTS, FACTS, SIDES, DriftTable
from beam_quantiles.sketch import absences, categories, entries
from beam_quantiles.sketch.merge import in_common_dtypes
from beam_quantiles.sketch.table import SummaryTable, agreed_meaning

_CHUNK_ENTRIES = 1 << 19  # that are compared at once


def comparable(summaries: SummaryTable, absent: str) -> SummaryTable:
    """The features that have seen an input row, with their absences counted in.

    `absent` is for summaries that do not say what it means.
    """
    table = absences.completed(summaries, summaries.meaning.absent or absent)
    table = dataclasses.replace(table, meaning=table.meaning._replace(absent=None))
    has_seen_a_row = table.count + table.missing + table.special_count > 0
    is_feature = ~absences.is_row_totals(table) & ~absences.is_stand_in(table, table.count)
    return table.filter(has_seen_a_row & is_feature)


def drift(reference: SummaryTable, current: SummaryTable, num_buckets: int) -> DriftTable:
    """An `ordered` table. Both sides must be `comparable`."""
    agreed_meaning([reference, current])
    reference = labels.spelled_like(reference, current)
    partners = Finder(reference).rows_of(current)
    current_rows = np.flatnonzero(partners >= 0)
    reference_rows = partners[current_rows]
    is_categorical = current.is_categorical[current_rows]
    disagreeing = current_rows[is_categorical != reference.is_categorical[reference_rows]]
    if len(disagreeing):
        name = current.row_names[disagreeing[0]].as_py()
        raise DataError(f"{name!r} is categorical on one side only")
    _warn_of_spelling(reference.keys, current.keys, "key")
    _warn_of_spelling(reference.categories, current.categories, "category")

    lacks_a_partner = np.ones(len(reference), bool)
    lacks_a_partner[reference_rows] = False
    if lacks_a_partner.any():
        _warn_of_letter_case(reference.filter(lacks_a_partner), current.filter(partners < 0))
    parts = [
        _only_in_reference(rows, num_buckets)
        for rows in _by_kind(reference.filter(lacks_a_partner))
    ]
    parts += [_only_in_current(rows) for rows in _by_kind(current.filter(partners < 0))]
    for is_of_this_kind in (is_categorical, ~is_categorical):
        if not is_of_this_kind.any():
            continue
        before = reference_rows[is_of_this_kind]
        now = current_rows[is_of_this_kind]
        work = segments.offsets_of(reference.sizes[before] + current.sizes[now] + num_buckets)
        for start, end in segments.chunks(work, _CHUNK_ENTRIES):
            sides = reference.take(before[start:end]), current.take(now[start:end])
            parts.append(Pairs(*sides, num_buckets).drift())
    key_types = keys.common_types(reference.key_types, current.key_types)
    if not lacks_a_partner.any():
        key_types = current.key_types or key_types
    return dataclasses.replace(DriftTable.concat(parts), key_types=key_types).ordered()


class Pairs:
    """Each row of the reference beside that of the current side. All are categorical, or none is.

    Attributes:
        sides: The reference and the current side, with each pair's values in one type.
        shares: For each side, the range of its share in each of the reference's buckets, and in
            that of the missing values.
    """

    def __init__(self, reference: SummaryTable, current: SummaryTable, num_buckets: int) -> None:
        self.sides = _in_common_types(reference, current)
        self._boundaries = Query(num_buckets).of_each_row(self.sides[0])
        self._distributions: list[Any]
        if reference.is_categorical[0]:
            self._distributions = [_heaviest(side) for side in self.sides]
            listed, offsets = self._listed_categories()
            shares = [side.bucket_shares(listed, offsets) for side in self._distributions]
        else:
            self._distributions = [distances.Curves(side.entries()) for side in self.sides]
            offsets = self._boundaries.offsets
            shares = [
                distances.between(side.shares_below(self._boundaries.values, offsets), offsets)
                for side in self._distributions
            ]

        # A row has one more bucket than boundaries, and then that of the missing values.
        bucket_offsets = offsets + np.arange(len(offsets))
        self._share_offsets = bucket_offsets + np.arange(len(offsets))
        self._missing_shares = [_missing_shares(side) for side in self.sides]
        self.shares = [
            distances.with_missing(of_values, bucket_offsets, of_missing)
            for of_values, of_missing in zip(shares, self._missing_shares, strict=True)
        ]

    def drift(self) -> DriftTable:
        reference, current = self.sides
        have_values = (reference.count > 0) & (current.count > 0)
        have_rows = (reference.count + reference.missing > 0) & (
            current.count + current.missing > 0
        )
        ks = self._distributions[0].distance(self._distributions[1])
        ks = np.where(have_values, ks, np.nan)
        psi = distances.psi(self.shares[0], self.shares[1], self._share_offsets)
        psi = np.where(have_rows, psi, np.nan)

        of_current = facts_of(current)
        facts = {name: getattr(of_current, name) for name in FACTS}
        return dataclasses.replace(
            DriftTable.of(self._boundaries),
            positions=of_current.positions,
            **facts,
            ks_low=ks[0],
            ks=distances.estimate(ks),
            ks_high=ks[-1],
            psi_low=psi[0],
            psi=distances.estimate(psi),
            psi_high=psi[-1],
            reference_count=reference.count,
            reference_missing=reference.missing,
            reference_missing_share=distances.estimate(self._missing_shares[0]),
            missing_share=distances.estimate(self._missing_shares[1]),
        )

    def _listed_categories(self) -> tuple[np.ndarray, np.ndarray]:
        """The categories outside the last bucket, which takes all others; and their offsets."""
        boundaries = self._boundaries
        last_buckets = boundaries.num_category_buckets - 1
        is_listed = boundaries.category_buckets < last_buckets.repeat(boundaries.sizes)
        return boundaries.values[is_listed], segments.offsets_of(last_buckets)


def _by_kind(table: SummaryTable) -> tuple[SummaryTable, SummaryTable]:
    """Its categorical rows, and the others."""
    return table.filter(table.is_categorical), table.filter(~table.is_categorical)


def _only_in_reference(summaries: SummaryTable, num_buckets: int) -> DriftTable:
    """The drift of features that have gone. Their range and error stay the reference's."""
    no_rows: dict[str, Any] = dict.fromkeys(COUNTS, np.zeros(len(summaries), np.int64))
    return dataclasses.replace(
        DriftTable.of(Query(num_buckets).of_each_row(summaries)),
        only_in=np.full(len(summaries), SIDES.index("reference")),
        **no_rows,
        reference_count=summaries.count,
        reference_missing=summaries.missing,
        reference_missing_share=distances.estimate(_missing_shares(summaries)),
    )


def _only_in_current(summaries: SummaryTable) -> DriftTable:
    """The drift of new features. They have no boundaries, as only the reference gives those."""
    return dataclasses.replace(
        DriftTable.of(Query().of_each_row(summaries)),
        only_in=np.full(len(summaries), SIDES.index("current")),
        missing_share=distances.estimate(_missing_shares(summaries)),
    )


def _in_common_types(reference: SummaryTable, current: SummaryTable) -> list[SummaryTable]:
    """Both sides with each pair of rows in one type, and categories in the same codes."""
    is_categorical = reference.is_categorical[0]
    is_same_type = np.array(
        [[before.type == now.type for now in current.dtypes] for before in reference.dtypes]
    )
    if not is_categorical and is_same_type[reference.dtype_codes, current.dtype_codes].all():
        return [reference, current]

    num_rows = 2 * len(reference)
    both = SummaryTable.concat([reference.compacted(), current.compacted()])
    side_by_side = both.take(np.arange(num_rows).reshape(2, -1).T.ravel())
    if not is_categorical:
        side_by_side = _in_narrower_floats(side_by_side)
        side_by_side = in_common_dtypes(side_by_side, np.arange(0, num_rows + 1, 2))
    return [side_by_side.take(np.arange(side, num_rows, 2)) for side in (0, 1)]


def _in_narrower_floats(pairs: SummaryTable) -> SummaryTable:
    """Where neighbouring rows hold floats of two widths, the wider is rounded to the narrower."""
    partners = np.arange(len(pairs)) ^ 1
    values = pairs.values.copy()
    dtypes = list(pairs.dtypes)
    dtype_codes = pairs.dtype_codes.copy()
    for narrow_type, is_narrow in pairs.by_type():
        for code, wide in enumerate(pairs.dtypes):
            if wide.type.public_dtype.kind != "f" or not narrow_type.rounds(wide.type):
                continue
            rows = (pairs.dtype_codes == code) & (is_narrow & (pairs.sizes > 0))[partners]
            is_rounded = rows.repeat(pairs.sizes)
            floats = wide.type.from_sort_keys(values[is_rounded])
            values[is_rounded] = types.to_sort_keys(narrow_type.nearest(floats))
            dtype_codes[rows] = len(dtypes)
            dtypes.append(wide._replace(type=narrow_type))
    if len(dtypes) == len(pairs.dtypes):
        return pairs
    rounded = dataclasses.replace(pairs, values=values, dtypes=dtypes, dtype_codes=dtype_codes)
    return rounded.with_entries(entries.with_ties_joined(rounded.entries()))


def _missing_shares(summaries: SummaryTable) -> np.ndarray:
    """The range of each row's. Where only their number is known, that gives the estimate."""
    is_unknown = np.isnan(summaries.missing_weight)
    missing = np.where(is_unknown, summaries.missing, summaries.missing_weight)
    present = np.where(is_unknown, summaries.count, summaries.total_weight)
    with np.errstate(invalid="ignore"):
        share = missing / (missing + present)
    if not is_unknown.any():
        return share[None]
    warn(
        "some weighted summaries were saved without the weight of their missing values, so psi has "
        "wide bounds"
    )
    return np.array([np.where(is_unknown, 0, share), share, np.where(is_unknown, 1, share)])


def _heaviest(summaries: SummaryTable) -> distances.Heaviest:
    shares = summaries.weight.astype(np.float64) / summaries.total_weight.repeat(summaries.sizes)
    rank_errors = categories.rank_errors(summaries)
    return distances.Heaviest(summaries.values, shares, summaries.offsets, rank_errors)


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
