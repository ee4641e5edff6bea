"""`SummaryTable`: many summaries in columns, with a row for each key and feature."""

import dataclasses
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np

from beam_quantiles.columns import types
from beam_quantiles.columns.features import Place
from beam_quantiles.errors import DataError, in_column
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import coverage as coverages
from beam_quantiles.sketch import entries, moments
from beam_quantiles.sketch.coverage import NO_SHARED_ROWS, Coverage
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.meaning import NOT_KNOWN, Meaning
from beam_quantiles.sketch.moments import ManyMoments, Moments
from beam_quantiles.sketch.sketch import OVERFLOW
from beam_quantiles.sketch.snapshot import Snapshot
from beam_quantiles.tables import wire
from beam_quantiles.tables.counts import CountedTable
from beam_quantiles.tables.declared import is_given, per_row, per_value, total
from beam_quantiles.tables.rows import TypeAndAccuracy, labels_of

_SNAPSHOTS_AT_ONCE = 128  # whose entries stay in the cache while they are converted


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class SummaryTable(CountedTable):
    """Each row is a summary: its `Entries`, and the totals of what it has seen.

    Attributes:
        weight: For each kept value, as in `Entries`.
        above: Likewise.
        below: Likewise.
        under_edge: Likewise.
        total_weight: The weight of the values that were used.
        missing_weight: That of the missing ones, or NaN if it is not known.
        special_weights: A matrix with that of each special value, up to the last that has come. NaN
            in a row means that they are not known.
        weight_norm: The root of the sum of the squares of the weights, those of missing and special
            values too. It tells how many rows of equal weight would be as good a sample. The
            items of a list count as one row here, with the weight of them all.
        weight_in_norm: The sum of those same weights. It leaves out rows that lacked the feature,
            and those of summaries that were stored without a norm. 0 without weights and lists.
        largest_weight: The largest of those weights.
        further_items: How many of the values came after the first of their row's list.
        left_out_weight: The weight of the nulls and special values that were stored. With it,
            `absences` can tell what the rows without a sparse entry weigh.
        rows_seen: The number of input rows that had the feature's column. It is given only
            where columns are found and not named; see `absences`.
        rows_seen_weight: Their weight, if they have weights.
        shed_weight: For categories, what pruning has taken from each of them.
        carried_mean: With `carried_std`, the moments of a row that is not exact. NaN in any row
            means that they are not known. `moments` has those of every row.
        carried_rest: What rounding has taken from that mean.
        coverage: Which input rows these summaries may share with others.
        meaning: The options that they were made with.
        from_table: Whether they were read from a user's table of summaries, whose features may
            have been renamed, or have lost their columns.
    """

    weight: np.ndarray = per_value(1, np.int8)
    above: np.ndarray = per_value(0, np.int8)
    below: np.ndarray = per_value(0, np.int8)
    under_edge: np.ndarray = per_value(0, np.int8)
    total_weight: np.ndarray = total(np.float64)
    missing_weight: np.ndarray = total(np.float64)
    special_weights: np.ndarray = total(np.float64)
    weight_norm: np.ndarray = total(np.float64, merge=np.hypot)
    weight_in_norm: np.ndarray = total(np.float64)
    largest_weight: np.ndarray = total(np.float64, merge=np.maximum)
    further_items: np.ndarray = total()
    left_out_weight: np.ndarray = total(np.float64)
    rows_seen: np.ndarray = total()
    rows_seen_weight: np.ndarray = total(np.float64)
    shed_weight: np.ndarray = total(np.float64)
    carried_mean: np.ndarray = per_row(dtype=np.float64)
    carried_std: np.ndarray = per_row(dtype=np.float64)
    carried_rest: np.ndarray = per_row(dtype=np.float64)
    coverage: Coverage = NO_SHARED_ROWS
    meaning: Meaning = NOT_KNOWN
    from_table: bool = False

    @classmethod
    def from_snapshots(cls, rows: Iterable[tuple[str, Place, Snapshot]]) -> Self:
        """A table from the key, the place and the summary of each row."""
        remaining = iter(rows)
        tables = []
        while chunk := list(itertools.islice(remaining, _SNAPSHOTS_AT_ONCE)):
            tables.append(cls._from_few_snapshots(chunk))
        return cls.concat(tables)

    @classmethod
    def _from_few_snapshots(cls, rows: list[tuple[str, Place, Snapshot]]) -> Self:
        summaries = [summary for _, _, summary in rows]
        labels = labels_of(
            [
                (key, place, TypeAndAccuracy(each.type, each.epsilon, each.tails))
                for key, place, each in rows
            ]
        )
        runs = []
        parts = (each.kept for each in summaries)
        for _, of_one_dtype in itertools.groupby(parts, lambda part: part.values.dtype):
            run = entries.concat(list(of_one_dtype))
            runs.append(run._replace(values=types.to_sort_keys(run.values)))
        return cls(
            **labels,
            **entry_columns(entries.concat(runs)),
            carried_mean=np.array([each.carried.mean for each in summaries]),
            carried_std=np.array([each.carried.std for each in summaries]),
            carried_rest=np.array([each.carried.rest for each in summaries]),
            count=np.array([each.count for each in summaries]),
            total_weight=np.array([each.total_weight for each in summaries]),
            missing=np.array([each.missing for each in summaries]),
            missing_weight=np.array([each.missing_weight for each in summaries]),
            invalid_weights=np.array([each.invalid_weights for each in summaries]),
        )

    @property
    def epsilons(self) -> np.ndarray:
        """The limit of each row's rank error."""
        return np.array([dtype.epsilon for dtype in self.dtypes])[self.dtype_codes]

    @property
    def tails(self) -> np.ndarray:
        """The limit of each row's error as a share of the tail."""
        return np.array([dtype.tails for dtype in self.dtypes])[self.dtype_codes]

    @property
    def num_counted(self) -> np.ndarray:
        """Each row's number of values, with the missing and the special ones."""
        return np.asarray(self.count + self.missing + self.special_count)

    @property
    def shows_weights(self) -> bool:
        """Whether some row's values do not all weigh 1."""
        return bool((self.total_weight != self.count).any())

    @property
    def is_exact(self) -> np.ndarray:
        """For each row, whether it has no gaps."""
        if not is_given(self.above):
            return np.ones(len(self), bool)
        return np.asarray(segments.reduce(np.maximum, self.above, self.offsets) == 0)

    @property
    def has_moments_in_entries(self) -> np.ndarray:
        """For each row, whether it is exact and its moments are known, so that it carries none."""
        return self.is_exact & ~np.isnan(self.carried_mean)

    def entries(self) -> Entries:
        """All the rows' entries, for the functions of `entries` and `ranks`."""
        if not is_given(self.weight):
            return Entries(self.offsets, self.values)
        weight = self.weight.astype(np.float64, copy=False)
        if not is_given(self.above):
            return Entries(self.offsets, self.values, weight)
        above = self.above.astype(np.float64, copy=False)
        below = self.below.astype(np.float64, copy=False)
        under_edge = self.under_edge.astype(np.float64, copy=False)
        return Entries(self.offsets, self.values, weight, above, below, under_edge)

    def moments(self) -> ManyMoments:
        """Of each row's values, which are not categories. 0 for a row without any."""
        is_in_entries = self.has_moments_in_entries
        figures = np.array([self.carried_mean, self.carried_std, self.carried_rest], np.float64)
        if is_in_entries.any():
            exact = self.filter(is_in_entries)
            figures[:, is_in_entries] = exact.moments_of(exact.entries())
        return ManyMoments(*figures)

    def moments_of(self, values: Entries) -> ManyMoments:
        """Of some sort keys for each row, with their weights."""
        sizes = segments.sizes(values.offsets)
        amounts = self.amounts(values.values, sizes)
        rests = self.rests(values.values, sizes)
        return moments.of_segments(amounts, values.weight, values.offsets, rests=rests)

    def carrying(self, carried: ManyMoments) -> Self:
        rest = carried.rest if carried.rest.any() else self.empty().carried_rest
        return dataclasses.replace(
            self, carried_mean=carried.mean, carried_std=carried.std, carried_rest=rest
        )

    def with_entries(self, kept: Entries) -> Self:
        """The same rows and totals, with other entries."""
        return dataclasses.replace(self, **entry_columns(kept))

    def snapshots(self) -> Iterator[Snapshot]:
        """Each row as a summary of its own."""
        for chunk in self.chunks():
            offsets, sort_keys, *all_weights = chunk.entries()
            for row, (start, end) in enumerate(itertools.pairwise(offsets.tolist())):
                dtype = chunk.dtypes[chunk.dtype_codes[row]]
                values = dtype.type.from_sort_keys(sort_keys[start:end])
                weights = [array[start:end] for array in all_weights if array is not None]
                kept = Entries(segments.whole(values), values, *weights)
                carried = Moments(
                    float(chunk.carried_mean[row]),
                    float(chunk.carried_std[row]),
                    float(chunk.carried_rest[row]),
                )
                yield Snapshot(
                    type=dtype.type,
                    kept=kept,
                    carried=moments.to_carry(kept, carried),
                    count=int(chunk.count[row]),
                    total_weight=float(chunk.total_weight[row]),
                    epsilon=dtype.epsilon,
                    tails=dtype.tails,
                    missing=int(chunk.missing[row]),
                    missing_weight=float(chunk.missing_weight[row]),
                    invalid_weights=int(chunk.invalid_weights[row]),
                )

    def check_no_overflow(self) -> None:
        """Raises if some row's total weight is beyond a float64."""
        is_finite = np.isfinite(self.total_weight)
        if not is_finite.all():
            row = is_finite.argmin()
            if self.positions[row] < 0:  # of all of a key's input rows
                raise DataError(OVERFLOW)
            raise in_column(self.row_columns[row].as_py(), OVERFLOW)

    @classmethod
    def _concat_notes(cls, tables: Sequence[Self]) -> dict[str, Any]:
        return {
            "meaning": agreed_meaning(tables),
            "coverage": coverages.union(table.coverage for table in tables),
            "from_table": any(table.from_table for table in tables),
        }

    def _notes_as_json(self) -> Any:
        return [sorted(self.coverage.windows), self.coverage.pane, self.meaning, self.from_table]

    @classmethod
    def _notes_from_json(cls, notes: Any) -> dict[str, Any]:
        windows, pane, meaning, from_table = notes
        return {
            "coverage": Coverage(frozenset(map(tuple, windows)), pane),
            "meaning": Meaning(*meaning),
            "from_table": from_table,
        }


def agreed_meaning(tables: Sequence[SummaryTable]) -> Meaning:
    """What those that have rows say together. Raises if they disagree."""
    meanings = [table.meaning for table in tables if len(table)]
    return functools.reduce(Meaning.agreed_with, meanings, NOT_KNOWN)


def entry_columns(kept: Entries) -> dict[str, Any]:
    """The fields of a `SummaryTable` that hold some entries, in as little memory as they fit."""
    unset = SummaryTable.empty()
    is_exact = kept.exact
    return {
        "offsets": kept.offsets,
        "values": kept.values,
        "weight": unset.weight if kept.weight is None else wire.narrowed(kept.weight),
        "above": unset.above if is_exact else wire.narrowed(kept.above),
        "below": unset.below if is_exact else wire.narrowed(kept.below),
        "under_edge": unset.under_edge if is_exact else wire.narrowed(kept.filled().under_edge),
    }
