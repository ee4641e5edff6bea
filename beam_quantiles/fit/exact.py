"""True quantiles and boundaries in two more passes over the data, given its summaries.

Each summary that is not exact gets some *pivots*. A pass *rounds* each value between two pivots to
just above the lower one, and keeps all that is then distinct: an exact summary, but a small one.
After the first pass, that shows which few gaps between pivots hold the results. Those are *open*
in the second pass, which leaves their values as they are.
"""

import dataclasses

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError
from beam_quantiles.fit import between, shares
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import absences, entries
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.merge import MergeBuffer, converted
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import is_given, per_value
from beam_quantiles.tables.feature_table import FeatureTable
from beam_quantiles.tables.finder import Finder
from beam_quantiles.tables.rows import TypeAndAccuracy

_PIVOTS_BETWEEN_RESULTS = 16  # so that no gap outweighs a bucket
_MOST_ADDED_PIVOTS = 32_768  # near the results of one feature


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class PivotTable(FeatureTable):
    """Each row's `values` are its pivots, rising. They need not be input values.

    Attributes:
        is_open: For each pivot, whether the values between it and the next are kept as they are.
    """

    is_open: np.ndarray = per_value(False, bool)


def first_pivots(summaries: SummaryTable, query: Query, absent: str) -> PivotTable:
    """The pivots that the first pass counts against."""
    chunks = absences.completed(summaries, absent).chunks()
    return PivotTable.concat([_pivots_of(chunk, query) for chunk in chunks])


class Pass:
    """What one worker sees of a pass over the table. It is in `buffer`."""

    def __init__(self, pivots: PivotTable, options: Options) -> None:
        self.buffer = MergeBuffer()
        self._pivots = pivots
        self._finder = Finder(pivots)
        self._columns = pivots.row_columns.unique().to_pylist()
        self._options = options.replace(epsilon=0.0)

    def add(self, batch: Batch) -> None:
        if not self._columns:
            return
        # A column without values in these rows may have any type, text too.
        columns = tuple(column for column in self._columns if batch.text_sample(column) is None)
        collector = Collector(self._options.replace(columns=columns), long_segment=np.inf)
        collector.add(batch)
        seen = collector.table()

        totals = absences.only_totals(seen)
        has_pivots = self._finder.key_codes(seen.keys, seen.key_types) >= 0
        rounded_chunks = [totals.filter(has_pivots[totals.key_codes])]

        pivot_rows = self._finder.rows_of(seen, seen.key_types)
        is_wanted = pivot_rows >= 0
        pivot_rows = pivot_rows[is_wanted]
        for chunk in seen.filter(is_wanted).chunks():
            rounded_chunks.append(_rounded(chunk, self._pivots.take(pivot_rows[: len(chunk)])))
            pivot_rows = pivot_rows[len(chunk) :]
        self.buffer.add(SummaryTable.concat(rounded_chunks))


def with_open_gaps(pivots: PivotTable, seen: SummaryTable, query: Query, absent: str) -> PivotTable:
    """The second pass's pivots: the gaps that hold a result are open, and those beside them."""
    kept = _aligned(seen, pivots, absent).entries()
    pivot_below = _pivot_below(kept, pivots)
    is_lump = kept.values != pivots.values[pivot_below]
    selection = query.select(pivots, kept, is_lump)

    # If frequent values leave so little weight that a gap might hide another, all are opened.
    is_near_a_result = selection.is_undecided.repeat(segments.sizes(kept.offsets))
    neighbours = selection.positions[:, None] + [-1, 0, 1]
    is_near_a_result[np.clip(neighbours, 0, len(is_near_a_result) - 1)] = True
    is_open = np.zeros(len(pivots.values), bool)
    is_open[pivot_below[is_near_a_result & is_lump]] = True
    return dataclasses.replace(pivots, is_open=is_open)


def finished(
    draft: ResultTable,
    pivots: PivotTable,
    seen: SummaryTable,
    query: Query,
    absent: str,
) -> ResultTable:
    """After the second pass: the results of `draft`, all exact."""
    if not len(pivots):
        return between.moved(draft)
    seen = _aligned(seen, pivots, absent)
    kept = seen.entries()
    selection = query.select(pivots, kept)
    values = kept.values[selection.positions]
    inexact = draft.take(Finder(draft).rows_of(pivots))
    mended = dataclasses.replace(inexact, offsets=selection.offsets, values=values)
    if query.gives_shares:
        mended = shares.of_numbers(mended, seen, selection.positions)
    if is_given(draft.previous):
        mended = dataclasses.replace(mended, previous=kept.values[selection.positions - 1])
    if is_given(draft.has_bounds):
        mended = dataclasses.replace(mended, low=values, high=values)

    results = ResultTable.concat([draft.filter(draft.rank_error == 0), mended])
    results = dataclasses.replace(results, rank_error=np.zeros(len(results)))
    return between.moved(results.ordered())


def _pivots_of(summaries: SummaryTable, query: Query) -> PivotTable:
    """The inexact rows' pivots: all kept values near a result, and some between those."""
    is_inexact = summaries.entries().rank_errors(summaries.total_weight, 1.0) > 0
    summaries = summaries.filter(is_inexact)
    kept = summaries.entries().filled()
    row_of_value = segments.owners(kept.offsets)
    results = query.select(summaries, kept).positions

    masses = kept.masses()
    stretches = np.union1d(kept.offsets, results)
    is_pivot = _evenly_spread(masses, stretches)

    # A gap is known by the position of the value before it.
    near_gaps = np.unique(np.clip(results[:, None] + [-2, -1, 0, 1], 0, len(kept.values) - 2))
    near_gaps = near_gaps[row_of_value[near_gaps] == row_of_value[near_gaps + 1]]
    is_pivot[near_gaps] = True
    is_pivot[near_gaps + 1] = True
    added_rows, added_pivots = _pivots_within_gaps(summaries, near_gaps, row_of_value[near_gaps])

    # No pass sees the zeros that stand for a sparse feature's absent entries, so they must not fall
    # into a gap.
    sparse_rows = np.flatnonzero(summaries.is_sparse)
    zeros = absences.sort_keys_of_zero(summaries.dtypes)[summaries.dtype_codes[sparse_rows]]

    rows = np.concatenate([row_of_value[is_pivot], added_rows, sparse_rows])
    values = np.concatenate([kept.values[is_pivot], added_pivots, zeros])
    order, _, offsets = segments.grouped(rows)
    distinct = entries.distinct(values[order], None, offsets)
    labels = summaries.labels
    labels["dtypes"] = [TypeAndAccuracy(dtype.type) for dtype in summaries.dtypes]
    return PivotTable(**labels, offsets=distinct.offsets, values=distinct.values)


@np.errstate(divide="ignore", over="ignore")
def _evenly_spread(masses: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """True at each segment's ends, and at some values that cut its mass into equal steps."""
    steps = segments.sums(masses, offsets) / _PIVOTS_BETWEEN_RESULTS
    steps_passed = np.minimum(masses / steps.repeat(segments.sizes(offsets)), 2.0)
    whole_steps = entries.running_sums(steps_passed, offsets).astype(np.int64)
    is_chosen = segments.run_starts(whole_steps, offsets)
    is_chosen[offsets[offsets > 0] - 1] = True
    return is_chosen


def _pivots_within_gaps(
    summaries: SummaryTable,
    gaps: np.ndarray,
    row_of_gap: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Evenly spaced sort keys in each gap, and the row of each."""
    # More pivots leave fewer values to keep, but each is an entry too. The root of a gap's count
    # balances the two.
    balanced = np.sqrt(summaries.count / summaries.sizes / 4).astype(np.int64)
    gaps_in_row = np.bincount(row_of_gap, minlength=len(summaries))
    affordable = _MOST_ADDED_PIVOTS // np.maximum(gaps_in_row, 1)
    num_added = np.minimum(balanced, affordable)[row_of_gap]

    lower = summaries.values[gaps]
    widths = summaries.values[gaps + 1].view(np.uint64) - lower.view(np.uint64)
    steps = (widths // (num_added + 1).astype(np.uint64)).view(np.int64)
    pivots = lower.repeat(num_added) + segments.ranges(1, num_added) * steps.repeat(num_added)
    return row_of_gap.repeat(num_added), pivots


def _rounded(seen: SummaryTable, pivots: PivotTable) -> SummaryTable:
    """Exact summaries with their values rounded. `pivots` has a row for each of their rows."""
    seen = converted(seen, pivots.dtypes, pivots.dtype_codes)
    kept = seen.entries()

    # Values are many and pivots few, so the pivots are sought among the values. They cut the values
    # into runs that round alike.
    row_of_pivot = segments.owners(pivots.offsets)
    row_starts = kept.offsets[row_of_pivot]
    row_ends = kept.offsets[row_of_pivot + 1]
    after_pivot = row_starts + _count_up_to(pivots.values, kept.values, row_starts, row_ends)
    starts_a_run = np.zeros(len(kept.values) + 1, bool)
    starts_a_run[np.concatenate([kept.offsets, after_pivot, np.maximum(after_pivot - 1, 0)])] = True
    open_gaps = np.flatnonzero(pivots.is_open)
    open_sizes = after_pivot[open_gaps + 1] - after_pivot[open_gaps]
    starts_a_run[segments.ranges(after_pivot[open_gaps], open_sizes)] = True

    run_offsets = np.flatnonzero(starts_a_run)
    runs = Entries(
        run_offsets.searchsorted(kept.offsets),
        kept.values[run_offsets[:-1]],
        segments.sums(kept.weight, run_offsets),
    )
    pivot_below = _pivot_below(runs, pivots)
    stays = (runs.values == pivots.values[pivot_below]) | pivots.is_open[pivot_below]
    rounded = np.where(stays, runs.values, pivots.values[pivot_below] + 1)
    return seen.with_entries(entries.distinct(rounded, runs.weight, runs.offsets))


def _aligned(seen: SummaryTable, pivots: PivotTable, absent: str) -> SummaryTable:
    """What a pass saw, with the rows of the pivots."""
    seen = absences.completed(seen, absent)
    rows = Finder(seen).rows_of(pivots, pivots.key_types)
    if (rows < 0).any():
        raise DataError("the table changed between two passes over it")
    return seen.take(rows)


def _pivot_below(kept: Entries, pivots: PivotTable) -> np.ndarray:
    """For each value, the position of its row's last pivot that is not above it."""
    row_of_value = segments.owners(kept.offsets)
    starts = pivots.offsets[row_of_value]
    ends = pivots.offsets[row_of_value + 1]
    return starts + np.maximum(_count_up_to(kept.values, pivots.values, starts, ends) - 1, 0)


def _count_up_to(
    sought: np.ndarray,
    rising: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
) -> np.ndarray:
    """For each sought value, how many of its own `rising[start:end]` are not above it."""
    return kernels.choose(len(sought)).search_segments(sought, rising, starts, ends)
