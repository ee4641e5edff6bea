"""The algebra of quantile summaries: build, merge and prune. `docs/guarantee.md` has the argument.

A summary keeps some input values. Each unit of input weight is either known to lie exactly at a
kept value, or is known only to lie between two of them. The second kind is booked twice: as `above`
the kept value at the lower end of its range, and as `below` the one at the upper end. Merging adds
these books up, and pruning moves weight outwards, so no rank is ever computed by subtraction from
the total.

Every function works on any number of summaries at once, each a segment of the same arrays.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.kernels import segments, sorting

ROUNDING = 1e-12  # allowed for in an inexact summary's bounds, for its sums of float weights
NO_TAILS = 1.0  # no summary is off by more than a whole tail, so this promises nothing
# The heaviest values take no part in the error budget, so they cannot starve the rest of
# resolution.
_HEAVY = 8
_TINY = 2.0**-900
_TAIL_SPEND = 0.625  # of the budget; the tails are what such a summary is for, and cost few values


class Entries(NamedTuple):
    offsets: np.ndarray
    # Distinct and rising in a segment; its first and last are the input's minimum and maximum.
    values: np.ndarray
    weight: Any = None  # known to be exactly at the value; None if it is 1 everywhere
    # Of dropped rows that this value is the closest known lower limit of; None if there are none.
    above: Any = None
    below: Any = None  # likewise, upper limit

    @property
    def exact(self) -> bool:
        return self.above is None or not np.count_nonzero(self.above)

    def filled(self) -> "Entries":
        """With all books as arrays."""
        if self.above is not None:
            return self
        zeros = np.zeros(len(self.values))
        return Entries(
            self.offsets,
            self.values,
            zeros + 1 if self.weight is None else self.weight,
            zeros,
            zeros,
        )

    def gaps(self) -> np.ndarray:
        """The most weight that can lie strictly between each value and the next."""
        return running_sums(self.above - self.below, self.offsets)

    def masses(self, lower: float = 0.5) -> Any:
        """Each distribution up to a factor, with so much of an uncertain weight at the `lower` end
        of its range.

        A half gives the best estimate. The truth lies between what 0 and 1 give.
        """
        books = [book for book in self[2:] if book is not None]
        # Near the smallest float, only sums are exact.
        if books and self.weight.min(initial=1) <= _TINY:
            tiny = segments.reduce(np.maximum, np.maximum.reduce(books), self.offsets) <= _TINY
            books = [
                book * np.where(tiny, 2.0**600, 1.0).repeat(segments.sizes(self.offsets))
                for book in books
            ]
        return (
            books[0] + (books[1] * lower + books[2] * (1 - lower))
            if len(books) > 1
            else next(iter(books), None)
        )

    def budgets(self, shares: Any) -> np.ndarray:
        """The widest gap that each summary may open: a share of the weight outside its heaviest
        values.
        """
        if self.weight is None:
            return shares * np.maximum(segments.sizes(self.offsets) - _HEAVY, 0)
        [light] = segments.along(_without_heaviest, self.offsets, self.weight)
        limits = shares * segments.sums(
            light if self.above is None else light + self.above, self.offsets
        )
        # So small a product may be rounded far up.
        return np.where(limits > _TINY, limits, np.nextafter(limits, 0))

    def allowances(self, budgets: np.ndarray, tail_shares: Any) -> np.ndarray:
        """How much of its summary's budget the gap after each value may take: less, where it is far
        out in a tail.
        """
        sizes = segments.sizes(self.offsets)
        before = running_sums(
            surely := self.filled().weight + (0 if self.below is None else self.below), self.offsets
        )
        after = running_sums(surely[::-1], len(surely) - self.offsets[::-1])[::-1] - surely
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            parts = (
                np.minimum(before, after)
                / budgets.repeat(sizes)
                * (tail_shares + 0 * sizes).repeat(sizes)
            )
        return np.asarray(np.fmin(parts, 1.0))

    def rank_errors(self, total_weight: Any, epsilon: Any) -> np.ndarray:
        if self.exact:
            return np.zeros(len(self.offsets) - 1)
        widest = segments.reduce(np.maximum, self.gaps(), self.offsets)
        errors = widest / np.where(widest > 0, total_weight, 1) / 2
        return np.where(widest > 0, np.minimum(errors + ROUNDING, epsilon), 0.0)


def share(epsilon: Any, count: Any) -> Any:
    """The error budget: the widest gap that may be opened, as a share of the weight.

    A quantile is off by at most half a gap. The budget rises with the count and never reaches
    epsilon, so each merge finds room to prune that its inputs have not spent.
    """
    doublings = np.log2(2 + epsilon * count)
    return 2 * epsilon * doublings / (doublings + 16)


def tail_share(tails: Any, epsilon: Any, count: Any) -> Any:
    """Likewise, as a share of the smaller of the weights up to a gap's start and beyond it; that
    includes the gap.
    """
    own = _TAIL_SPEND * share(epsilon, count) * tails / np.maximum(epsilon, 1e-300)
    return np.where(tails < NO_TAILS, own / (1 + own), np.inf)


def exact_up_to(epsilon: Any) -> Any:
    """So many distinct values are all kept.

    A few hundred cost too little to give up exactness for.
    """
    return np.maximum(1 / np.maximum(epsilon, 1e-300), 256)


def from_values(
    values: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
    epsilon: float = 0.0,
    count: Any = 0,
    tails: float = NO_TAILS,
    spend: float = 1.0,
) -> Entries:
    """Summarises values that are among `count`, keeping one for each budget of weight, or the part
    of it to `spend`.
    """
    values, weights = sorting.sort(values, weights, offsets)
    starts, edges = segments.run_starts(values, offsets), None
    if np.count_nonzero(starts) < len(values):
        edges = np.append(np.flatnonzero(starts), len(values))
    runs = offsets if edges is None else edges.searchsorted(offsets)
    distinct, shares = segments.sizes(runs), spend * share(epsilon, count)
    # The light weight of unit weights is at least that.
    strides = (shares * (distinct - _HEAVY)).astype(np.int64) + 1
    thinned = (strides > 1) & (distinct > exact_up_to(epsilon))
    if (
        weights is None
        and thinned.any()
        and 2 * runs[-1] > len(values)
        and (tails == NO_TAILS or tails > 20 * epsilon)
    ):
        strides = np.where(thinned, strides, 1)
        ends = (
            0
            if tails == NO_TAILS
            else np.ceil((strides - 1) / (spend * tail_share(tails, epsilon, count)))
        )
        return _strided(values, offsets, edges, strides, np.asarray(ends, np.int64))
    if edges is not None:
        values, weights = values[edges[:-1]], segments.sums(weights, edges)
    whole = Entries(runs, values, weights)
    if not thinned.any():
        return whole
    dropped = np.ones(len(values)) if weights is None else weights.copy()
    budgets = whole.budgets(shares * thinned)
    parts = (
        None
        if tails == NO_TAILS
        else whole.allowances(budgets, spend * tail_share(tails, epsilon, count))
    )
    kept = np.flatnonzero(crossings(dropped, runs, budgets, parts))
    weight, dropped[kept] = dropped[kept], 0.0
    between = np.append(0.0, np.add.reduceat(dropped, kept))
    return Entries(kept.searchsorted(runs), values[kept], weight, between[1:], between[:-1])


def crossings(
    weights: np.ndarray, offsets: np.ndarray, steps: np.ndarray, parts: Any = None
) -> np.ndarray:
    """True at each segment's ends, and where its weight passes a multiple of its step; everywhere
    for a step of 0.

    Each value may have only some of the `parts` of a step.
    """
    step = steps if len(steps) == 1 else steps.repeat(segments.sizes(offsets))
    with np.errstate(divide="ignore", over="ignore"):
        passed = weights / (step if parts is None else step * parts)
    np.minimum(passed, 2.0, out=passed)  # a weight above one step is still marked
    crossed = segments.run_starts(running_sums(passed, offsets).astype(np.int64), offsets)
    crossed[offsets[offsets > 0] - 1] = True
    return crossed


def concat(parts: Sequence[Entries]) -> Entries:
    """The parts' summaries, one after another."""
    if len(parts) == 1:
        return parts[0]
    if any(part.above is not None for part in parts):
        parts = [part.filled() for part in parts]
    elif any(part.weight is not None for part in parts):
        parts = [Entries(*part.filled()[:3]) for part in parts]
    offsets, *columns = zip(*parts, strict=True)
    sizes = np.concatenate(list(map(segments.sizes, offsets)))
    return Entries(
        segments.offsets_of(sizes),
        *(np.concatenate(each) for each in columns if each[0] is not None),
    )


def merge(parts: Entries, groups: np.ndarray) -> Entries:
    """A summary for each segment of parts. Its gaps are at most the sum of those parts' largest."""
    if parts.above is None:
        return from_values(parts.values, parts.weight, parts.offsets[groups])
    return Entries(*kernels.choose(len(parts.values)).merge(*parts, groups))


def prune(
    entries: Entries, epsilon: Any, count: Any, tails: Any = NO_TAILS, spend: float = 1.0
) -> Entries:
    """Drops as many values as it can without opening a gap above the budget, or above the part of
    it to `spend`.
    """
    free = segments.sizes(entries.offsets) > exact_up_to(epsilon)
    if entries.above is not None and not free.all():
        free |= segments.sums(entries.above, entries.offsets) > 0
    if (
        not free.any()
        or not (limits := entries.budgets(spend * share(epsilon, count) * free)).any()
    ):
        return entries
    offsets, values, *books = entries.filled()
    parts = None
    if np.count_nonzero(tails < NO_TAILS):
        parts = entries.allowances(limits, spend * tail_share(tails, epsilon, count))
    kept, *books = kernels.choose(len(values)).prune(*books, offsets, limits, parts)
    return Entries(kept.searchsorted(offsets), values[kept], *books)


def running_sums(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.asarray(kernels.choose(0).running_sums(weights, offsets))


def _without_heaviest(weights: np.ndarray) -> list[np.ndarray]:
    # A partition would be ten times slower where nearly all weights are equal.
    light = np.sort(weights)
    light[:, -_HEAVY:] = 0.0
    return [light]


def _strided(
    values: np.ndarray,
    offsets: np.ndarray,
    edges: np.ndarray | None,
    strides: np.ndarray,
    ends: np.ndarray,
) -> Entries:
    """Of sorted values that weigh 1, keeps each segment's last, every so many, and all of so many
    at both `ends`.

    `edges` are those of equal ones.
    """
    sizes = segments.sizes(offsets)
    taken = np.where(sizes > 0, (sizes + strides - 2) // strides + 1, 0)
    picks = offsets[:-1].repeat(taken) + segments.ranges(0, taken) * strides.repeat(taken)
    start = np.minimum(picks, (offsets[1:] - 1).repeat(taken))
    if (ends := np.minimum(ends, sizes)).any():
        kept = np.zeros(len(values), bool)
        kept[start] = kept[segments.ranges(offsets[:-1], ends)] = kept[
            segments.ranges(offsets[1:] - ends, ends)
        ] = True
        start = np.flatnonzero(kept)
    end = start + 1
    if edges is not None:
        runs = edges.searchsorted(start, "right")
        runs = runs[segments.run_starts(runs)]
        start, end = edges[runs - 1], edges[runs]
    between = np.zeros(len(start) + 1)
    between[1:-1] = start[1:] - end[:-1]
    return Entries(
        start.searchsorted(offsets), values[start], (end - start) * 1.0, between[1:], between[:-1]
    )
