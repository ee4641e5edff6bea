"""The algebra of quantile summaries: build, merge and prune.

A summary keeps some input values. Each unit of input weight is either known to lie exactly at a
kept value, or is known only to lie between two of them. The second kind is counted twice: as
`above` the kept value at the lower end of its range, and as `below` the one at the upper end.
Merging adds these weights up, and pruning moves weight outwards, so no rank is ever computed by
subtraction from the total.

A *gap* is the most weight that can lie between two neighbours, and the *budget* is the widest gap
that a summary may open. Pruning cuts at round numbers, the *edges* of `kernels/edges.py`. So the
gaps of different summaries coincide, and do not add up when those are merged.

Every function works on any number of summaries at once, each a segment of the same arrays.
`docs/reference/guarantee.md` has the argument.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.kernels import edges, segments, sorting

ROUNDING = 1e-12  # allowed for in an inexact summary's bounds, for its sums of float weights
NO_TAILS = 1.0  # no summary is off by more than a whole tail, so this promises nothing
# The heaviest values take no part in the error budget, so they cannot starve the rest of
# resolution.
HEAVY = 8
_TINY = 2.0**-900
_WITHOUT_A_BUDGET = 4  # times 1 / epsilon values, which would hardly shrink
_DOUBLINGS_TO_HALF = 5  # after so many doublings of the count, the budget is half of its limit
_TAIL_SPEND = 0.5  # of the budget; the other half is for cells that meet sorted values


class Entries(NamedTuple):
    """The kept values of some summaries, and what is known of the weight around them.

    Attributes:
        offsets: Of each summary's segment.
        values: Distinct and rising in a segment. Its ends are the input's minimum and maximum.
        weight: Known to be exactly at the value. None if it is 1 everywhere.
        above: Of dropped rows whose closest known lower limit is this value. None if none is.
        below: Likewise, upper limit.
        under_edge: The part of `below` that is known to lie under the edge between this value and
            the one before. Only merging and pruning need it.
    """

    offsets: np.ndarray
    values: np.ndarray
    weight: Any = None
    above: Any = None
    below: Any = None
    under_edge: Any = None

    @property
    def exact(self) -> bool:
        return self.above is None or not np.count_nonzero(self.above)

    def filled(self) -> "Entries":
        """The same entries, with arrays in the place of None."""
        if self.under_edge is not None:
            return self
        zeros = np.zeros(len(self.values))
        if self.above is not None:
            return self._replace(under_edge=zeros)
        weight = zeros + 1 if self.weight is None else self.weight
        return Entries(self.offsets, self.values, weight, zeros, zeros, zeros)

    def gaps(self) -> np.ndarray:
        """The most weight that can lie strictly between each value and the next."""
        return running_sums(self.above - self.below, self.offsets)

    def masses(self, lower: float = 0.5) -> Any:
        """Each distribution up to a factor, or None if each value has a mass of 1.

        `lower` is the share of an uncertain weight that is put at the lower end of its range. A
        half gives the best estimate, and the truth lies between what 0 and 1 give.
        """
        if self.weight is None:
            return None
        arrays = [self.weight] if self.above is None else [self.weight, self.above, self.below]
        if self.weight.min(initial=1) <= _TINY:  # near the smallest float, only sums are exact
            largest = segments.reduce(np.maximum, np.maximum.reduce(arrays), self.offsets)
            factors = np.where(largest <= _TINY, 2.0**600, 1.0).repeat(segments.sizes(self.offsets))
            arrays = [array * factors for array in arrays]
        if self.above is None:
            return arrays[0]
        weight, above, below = arrays
        return weight + (above * lower + below * (1 - lower))

    def budgets(self, shares: Any) -> np.ndarray:
        """Each summary's: a share of the weight outside its heaviest values."""
        if self.weight is None:
            return shares * np.maximum(segments.sizes(self.offsets) - HEAVY, 0)
        [light] = segments.along(_without_heaviest, self.offsets, self.weight)
        if self.above is not None:
            light = light + self.above
        budgets = shares * segments.sums(light, self.offsets)
        # So small a product may be rounded far up.
        return np.where(budgets > _TINY, budgets, np.nextafter(budgets, 0))

    def allowances(self, budgets: np.ndarray, tail_shares: Any) -> np.ndarray:
        """The share of its budget that the gap after each value may take: less, far in a tail."""
        sure_weight = np.ones(len(self.values)) if self.weight is None else self.weight
        if self.below is not None:
            sure_weight = sure_weight + self.below
        tail_shares = np.broadcast_to(tail_shares, len(budgets))
        return kernels.choose(0).allowances(sure_weight, self.offsets, budgets, tail_shares)

    def rank_errors(self, total_weight: Any, epsilon: Any) -> np.ndarray:
        """Half of each summary's widest gap, as a share of its weight."""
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
    doublings = np.log2(1 + np.maximum(epsilon * count - _WITHOUT_A_BUDGET, 0))
    return 2 * epsilon * doublings / (doublings + _DOUBLINGS_TO_HALF)


def tail_share(tails: Any, epsilon: Any, count: Any) -> Any:
    """The error allowed, as a share of a gap's tail: the lesser weight up to it or from it on."""
    without_gap = _TAIL_SPEND * share(epsilon, count) * tails / np.maximum(epsilon, 1e-300)
    return np.where(tails < NO_TAILS, without_gap / (1 + without_gap), np.inf)


def exact_up_to(epsilon: Any) -> Any:
    """The number of distinct values up to which a summary keeps them all.

    A few hundred cost too little to give up exactness for.
    """
    return np.maximum(1 / np.maximum(epsilon, 1e-300), 256)


def distinct(values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray) -> Entries:
    """Exact summaries of each segment's values, which may come in any order and with repeats."""
    values, weights = sorting.sort(values, weights, offsets)
    return of_sorted(values, weights, offsets, ties_of(values, offsets))


def ties_of(values: np.ndarray, offsets: np.ndarray) -> np.ndarray | None:
    """The offsets of the runs of equal sorted values, or None if all are distinct."""
    is_new_value = segments.run_starts(values, offsets)
    if np.count_nonzero(is_new_value) == len(values):
        return None
    return np.append(np.flatnonzero(is_new_value), len(values))


def of_sorted(
    values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray, ties: np.ndarray | None
) -> Entries:
    if ties is None:
        return Entries(offsets, values, weights)
    return Entries(ties.searchsorted(offsets), values[ties[:-1]], segments.sums(weights, ties))


def concat(parts: Sequence[Entries]) -> Entries:
    """The parts' summaries, one after another."""
    if len(parts) == 1:
        return parts[0]
    if any(part.above is not None for part in parts):
        parts = [part.filled() for part in parts]
    elif any(part.weight is not None for part in parts):
        parts = [Entries(part.offsets, part.values, part.filled().weight) for part in parts]
    offsets, *columns = zip(*parts, strict=True)
    sizes = np.concatenate(list(map(segments.sizes, offsets)))
    arrays = [np.concatenate(column) for column in columns if column[0] is not None]
    return Entries(segments.offsets_of(sizes), *arrays)


def merge(parts: Entries, groups: np.ndarray) -> Entries:
    """A summary for each segment of parts. Its gaps are at most the sum of those parts' largest.

    The values are sort keys.
    """
    return Entries(*kernels.choose(len(parts.values)).merge(*parts.filled(), groups))


def prune(
    entries: Entries, epsilon: Any, count: Any, tails: Any = NO_TAILS, spend: float = 1.0
) -> Entries:
    """Keeps only the first value of each round range that fits in a gap. They are sort keys."""
    may_drop = segments.sizes(entries.offsets) > exact_up_to(epsilon)
    if entries.above is not None and not may_drop.all():
        may_drop |= segments.sums(entries.above, entries.offsets) > 0  # it is not exact anyway
    if not may_drop.any():
        return entries
    budgets = entries.budgets(spend * share(epsilon, count) * may_drop)
    if not budgets.any():
        return entries

    allowances = None
    if np.count_nonzero(tails < NO_TAILS):
        allowances = entries.allowances(budgets, spend * tail_share(tails, epsilon, count))
    kernel = kernels.choose(len(entries.values)).prune
    kept, *kept_weights = kernel(*entries.filled(), budgets, allowances)
    return Entries(kept.searchsorted(entries.offsets), entries.values[kept], *kept_weights)


@np.errstate(over="ignore")  # the edge before an infinity may be beyond a float32
def converted(entries: Entries, convert: Callable[[np.ndarray], np.ndarray]) -> Entries:
    """Entries of sort keys, with those of a wider type, in which other numbers may be round."""
    keys = convert(entries.values)
    if entries.under_edge is None:
        return entries._replace(values=keys)
    old_edges = convert(edges.before(entries.values, entries.offsets))
    still_holds = old_edges <= edges.before(keys, entries.offsets)
    return entries._replace(values=keys, under_edge=entries.under_edge * still_holds)


def with_ties_joined(entries: Entries) -> Entries:
    """Entries whose values were rounded, with neighbours that have become equal as one."""
    offsets, values, weight, above, below, _ = entries.filled()
    runs = np.append(np.flatnonzero(segments.run_starts(values, offsets)), len(values))
    joined_weights = [segments.sums(column, runs) for column in (weight, above, below)]
    return Entries(runs.searchsorted(offsets), values[runs[:-1]], *joined_weights)


def running_sums(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The cumulative weights in each segment."""
    return np.asarray(kernels.choose(0).running_sums(weights, offsets))


def _without_heaviest(weights: np.ndarray) -> list[np.ndarray]:
    # A partition would be ten times slower where nearly all weights are equal.
    light = np.sort(weights)
    light[:, -HEAVY:] = 0.0
    return [light]
