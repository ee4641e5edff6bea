"""True quantiles and boundaries in two more passes over the data, given its summaries.

A *plan* is a sheet of pivots for the summaries that are not exact. A pass *rounds* each value between two pivots to
just above the lower one, and keeps all that is then distinct: an exact summary, but a small one. After the first
pass that shows which few gaps hold the results. They are `open` in the second, which leaves their values as they are.
"""

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.sheet import Kind, Sheet
from beam_quantiles.errors import DataError
from beam_quantiles.fit import between
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences, entries, many
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.options import Options

_COARSE = 16  # pivots from one result to the next, so that no gap outweighs a bucket
_FINE = 32_768  # the most that are added near the results of one feature


def plan(summaries: Sheet, query: Query, absent: str) -> Sheet:
    return sheets.joined([_pivots(chunk, query) for chunk in absences.completed(summaries, absent).chunks()])


class Pass:
    """What one worker sees of a pass over the table."""

    def __init__(self, plans: Sheet, options: Options) -> None:
        self._plans, self._finder, self.pile = plans, sheets.Finder(plans), many.Pile()
        self._columns = plans.features.field("column").take(plans["feature"]).unique().to_pylist()
        self._options = options.replace(epsilon=0.0)

    def add(self, batch: Batch) -> None:
        if self._columns:
            # A column without values in these rows may have any type, text too.
            usable = tuple(column for column in self._columns if batch.text_sample(column) is None)
            collector = Collector(self._options.replace(columns=usable), long=np.inf)
            collector.add(batch)
            lines = self._finder.of(whole := collector.sheet())
            tallies = absences.is_tally(whole) & (self._finder.keys(whole.keys) >= 0)[whole["key"]]
            wanted = whole.with_numbers(plan=lines).filter((lines >= 0) | tallies)
            self.pile.add(sheets.joined([self._rounded(chunk) for chunk in wanted.chunks()]))

    def _rounded(self, sheet: Sheet) -> Sheet:
        numbers = dict(sheet.numbers)
        lines = numbers.pop("plan")
        own = self._plans.take(lines * (lines >= 0))  # a tally has no values, so any plan will do
        sheet = many.converted(sheet.replace(numbers=numbers), own.kinds, own["kind"])
        offsets, values, weight, _, _ = many.entries_of(sheet)
        # Values are many and pivots few, so the pivots are sought. They cut the values into runs that round alike.
        owner, pivots = segments.owners(own.offsets), own.lists["values"]
        after = offsets[owner] + _search(pivots, values, offsets[owner], offsets[owner + 1])
        starts = np.zeros(len(values) + 1, bool)
        starts[np.concatenate([offsets, after, np.maximum(after - 1, 0)])] = True
        opened = np.flatnonzero(own.lists["open"])
        starts[segments.ranges(after[opened], after[opened + 1] - after[opened])] = True
        edges = np.flatnonzero(starts)
        runs = Entries(edges.searchsorted(offsets), values[edges[:-1]], segments.sums(weight, edges))
        below = _pivot_below(runs, own)
        stays = (runs.values == pivots[below]) | own.lists["open"][below]
        rounded = np.where(stays, runs.values, pivots[below] + 1)
        return many.with_entries(sheet, entries.from_values(rounded, runs.weight, runs.offsets))


def narrowed(plans: Sheet, seen: Sheet, query: Query, absent: str) -> Sheet:
    """After the first pass: opens the gaps that hold a result, and their neighbours to allow for rounding."""
    kept = many.entries_of(_aligned(seen, plans, absent))
    below = _pivot_below(kept, plans)
    lumps = kept.values != plans.lists["values"][below]
    chosen, _, undecided = query.positions(kept, lumps)
    # If frequent values leave so little weight that a gap might hide another, all are opened.
    near = undecided.repeat(segments.sizes(kept.offsets))
    near[np.clip(chosen[:, None] + [-1, 0, 1], 0, len(near) - 1)] = True
    opened = np.zeros(plans.offsets[-1], bool)
    opened[below[near & lumps]] = True
    return plans.replace(lists=plans.lists | {"open": opened})


def finished(draft: Sheet, plans: Sheet, seen: Sheet, query: Query, absent: str) -> Sheet:
    """After the second pass: the answers of `draft`, all exact."""
    if not len(plans):
        return between.moved(draft)
    kept = many.entries_of(_aligned(seen, plans, absent))
    chosen, offsets, _ = query.positions(kept)
    lines = sheets.Finder(draft).of(plans)
    lists = {name: kept.values[chosen - (name == "previous")] for name in draft.lists}
    mended = draft.take(lines).replace(offsets=offsets, lists=lists)
    whole = sheets.joined([draft.filter(draft["error"] == 0), mended])
    return between.moved(whole.with_numbers(error=np.zeros(len(whole))).ordered())


def _pivots(sheet: Sheet, query: Query) -> Sheet:
    """Of the inexact lines: some kept values, all near a result, and more between those. They need not be input."""
    sheet = sheet.filter(many.entries_of(sheet).rank_errors(sheet["total"], 1.0) > 0)
    offsets, values, *_ = kept = many.entries_of(sheet).filled()
    chosen, owner, masses = query.positions(kept)[0], segments.owners(offsets), kept.masses()
    edges = np.union1d(offsets, chosen)
    marked = entries.crossings(masses, edges, segments.sums(masses, edges) / _COARSE)
    gaps = np.unique(np.clip(chosen[:, None] + [-2, -1, 0, 1], 0, len(values) - 2))
    gaps = gaps[owner[gaps] == owner[gaps + 1]]
    marked[gaps] = marked[gaps + 1] = True
    # More pivots leave fewer values to keep, but each is an entry too. The root of a gap's count balances the two.
    balanced = np.sqrt(sheet["count"] / sheet.sizes / 4).astype(np.int64)
    each = np.minimum(balanced, _FINE // np.maximum(np.bincount(owner[gaps], minlength=len(sheet)), 1))[owner[gaps]]
    steps = (values[gaps + 1].view(np.uint64) - values[gaps].view(np.uint64)) // (each + 1).astype(np.uint64)
    more = values[gaps].repeat(each) + segments.ranges(1, each) * steps.view(np.int64).repeat(each)
    # No pass sees the zeros that stand for a sparse feature's absent entries, so they must not fall into a gap.
    zeros = absences.zero_words(list(sheet.kinds))[sheet["kind"][sparse := np.flatnonzero(sheet.is_sparse)]]
    order, _, offsets = segments.grouped(np.concatenate([owner[marked], owner[gaps].repeat(each), sparse]))
    pivots = entries.from_values(np.concatenate([values[marked], more, zeros])[order], None, offsets)
    numbers = {name: sheet[name] for name in ("key", "feature", "kind", "position")}
    lists = {"values": pivots.values, "open": np.zeros(len(pivots.values), bool)}
    kinds = [Kind(kind.type) for kind in sheet.kinds]
    return sheet.replace(kinds=kinds, numbers=numbers, offsets=pivots.offsets, lists=lists)


def _aligned(seen: Sheet, plans: Sheet, absent: str) -> Sheet:
    """What a pass saw, in the lines of the plans."""
    seen = absences.completed(seen, absent)
    if ((lines := sheets.Finder(seen).of(plans)) < 0).any():
        raise DataError("the table changed between two passes over it")
    return seen.take(lines)


def _pivot_below(kept: Entries, plans: Sheet) -> np.ndarray:
    """For each value, the position of its line's last pivot that is not above it."""
    owner = segments.owners(kept.offsets)
    first = plans.offsets[owner]
    return np.asarray(
        first + np.maximum(_search(kept.values, plans.lists["values"], first, plans.offsets[owner + 1]) - 1, 0)
    )


def _search(values: np.ndarray, pivots: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.asarray(kernels.choose(len(values)).search_segments(values, pivots, starts, ends))
