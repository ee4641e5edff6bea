"""The algebra of quantile summaries: build, merge and prune.

A summary keeps some input values. Each unit of input weight is either known to lie exactly at a
kept value, or is known only to lie between two of them. The second kind is counted twice: as
`above` the kept value at the lower end of its range, and as `below` the one at the upper end.
Merging adds these weights up, and pruning moves weight outwards, so no rank is ever computed by
subtraction from the total.

A *gap* is the most weight that can lie between two neighbours, and the *budget* is the widest gap
that a summary may open.

Every function works on any number of summaries at once, each a segment of the same arrays.
`docs/reference/guarantee.md` has the argument.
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
_DOUBLINGS_TO_HALF = 16  # after so many doublings of the count, the budget is half of its limit
# Up to this multiple of epsilon, a promise for the tails reaches so far in that weights are summed.
_LONG_TAILS = 20
_TAIL_SPEND = 0.625  # of the budget; the tails are what such a summary is for, and cost few values


class Entries(NamedTuple):
    """The kept values of some summaries, and what is known of the weight around them.

    Attributes:
        offsets: Of each summary's segment.
        values: Distinct and rising in a segment. Its ends are the input's minimum and maximum.
        weight: Known to be exactly at the value. None if it is 1 everywhere.
        above: Of dropped rows whose closest known lower limit is this value. None if none is.
        below: Likewise, upper limit.
    """

    offsets: np.ndarray
    values: np.ndarray
    weight: Any = None
    above: Any = None
    below: Any = None

    @property
    def exact(self) -> bool:
        return self.above is None or not np.count_nonzero(self.above)

    def filled(self) -> "Entries":
        """The same entries, with arrays in the place of None."""
        if self.above is not None:
            return self
        zeros = np.zeros(len(self.values))
        weight = zeros + 1 if self.weight is None else self.weight
        return Entries(self.offsets, self.values, weight, zeros, zeros)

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
            return shares * np.maximum(segments.sizes(self.offsets) - _HEAVY, 0)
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
    doublings = np.log2(2 + epsilon * count)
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


def from_values(
    values: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
    epsilon: float = 0.0,
    count: Any = 0,
    tails: float = NO_TAILS,
    spend: float = 1.0,
) -> Entries:
    """Sorts each segment, and keeps one value for each budget of weight.

    Args:
        values: In any order.
        weights: Positive, or None for 1.
        offsets: Of the segments.
        epsilon: 0 keeps every distinct value.
        count: How many values the whole summary has, of which these may be a part.
        tails: The most error as a share of a tail.
        spend: The share of the budget that may be used now.
    """
    values, weights = sorting.sort(values, weights, offsets)
    is_new_value = segments.run_starts(values, offsets)
    tie_edges = None  # the offsets of equal values, if there are any
    distinct_offsets = offsets
    if np.count_nonzero(is_new_value) < len(values):
        tie_edges = np.append(np.flatnonzero(is_new_value), len(values))
        distinct_offsets = tie_edges.searchsorted(offsets)

    num_distinct = segments.sizes(distinct_offsets)
    shares = spend * share(epsilon, count)
    # With unit weights, each distinct value adds at least 1 to the weight that makes the budget.
    strides = (shares * (num_distinct - _HEAVY)).astype(np.int64) + 1
    is_thinned = (strides > 1) & (num_distinct > exact_up_to(epsilon))
    has_tails = tails != NO_TAILS

    # Unweighted values with few ties are thinned by position alone, and no weight is summed.
    has_few_ties = 2 * distinct_offsets[-1] > len(values)
    has_short_tails = not has_tails or tails > _LONG_TAILS * epsilon
    if weights is None and has_few_ties and has_short_tails and is_thinned.any():
        strides = np.where(is_thinned, strides, 1)
        tail_sizes = np.zeros(len(strides))
        if has_tails:
            tail_sizes = np.ceil((strides - 1) / (spend * tail_share(tails, epsilon, count)))
        return _strided(values, offsets, tie_edges, strides, tail_sizes.astype(np.int64))

    if tie_edges is not None:
        values = values[tie_edges[:-1]]
        weights = segments.sums(weights, tie_edges)
    exact = Entries(distinct_offsets, values, weights)
    if not is_thinned.any():
        return exact
    budgets = exact.budgets(shares * is_thinned)
    allowances = None
    if has_tails:
        allowances = exact.allowances(budgets, spend * tail_share(tails, epsilon, count))
    return _thinned(exact, budgets, allowances)


def crossings(
    weights: np.ndarray,
    offsets: np.ndarray,
    steps: np.ndarray,
    allowances: np.ndarray | None = None,
) -> np.ndarray:
    """True at each segment's ends, and where its weight passes a multiple of its step.

    A step of 0 marks every value. With `allowances`, each value has only that share of a step.
    """
    step = steps if len(steps) == 1 else steps.repeat(segments.sizes(offsets))
    if allowances is not None:
        step = step * allowances
    with np.errstate(divide="ignore", over="ignore"):
        steps_passed = weights / step
    np.minimum(steps_passed, 2.0, out=steps_passed)  # a weight above one step is still marked
    whole_steps = running_sums(steps_passed, offsets).astype(np.int64)
    is_crossing = segments.run_starts(whole_steps, offsets)
    is_crossing[offsets[offsets > 0] - 1] = True
    return is_crossing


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
    """A summary for each segment of parts. Its gaps are at most the sum of those parts' largest."""
    if parts.above is None:
        return from_values(parts.values, parts.weight, parts.offsets[groups])
    return Entries(*kernels.choose(len(parts.values)).merge(*parts, groups))


def prune(
    entries: Entries, epsilon: Any, count: Any, tails: Any = NO_TAILS, spend: float = 1.0
) -> Entries:
    """Drops as many values as it can without a gap above the share of the budget to `spend`."""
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
    offsets, values, *weights = entries.filled()
    kept, *kept_weights = kernels.choose(len(values)).prune(*weights, offsets, budgets, allowances)
    return Entries(kept.searchsorted(offsets), values[kept], *kept_weights)


def with_ties_joined(entries: Entries) -> Entries:
    """Entries whose values were rounded, with neighbours that have become equal as one."""
    offsets, values, *weights = entries.filled()
    starts_a_run = segments.run_starts(values)
    starts_a_run[offsets[:-1][segments.sizes(offsets) > 0]] = True
    runs = np.append(np.flatnonzero(starts_a_run), len(values))
    joined_weights = [segments.sums(column, runs) for column in weights]
    return Entries(runs.searchsorted(offsets), values[runs[:-1]], *joined_weights)


def running_sums(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The cumulative weights in each segment."""
    return np.asarray(kernels.choose(0).running_sums(weights, offsets))


def _without_heaviest(weights: np.ndarray) -> list[np.ndarray]:
    # A partition would be ten times slower where nearly all weights are equal.
    light = np.sort(weights)
    light[:, -_HEAVY:] = 0.0
    return [light]


def _thinned(exact: Entries, budgets: np.ndarray, allowances: np.ndarray | None) -> Entries:
    dropped = np.ones(len(exact.values)) if exact.weight is None else exact.weight.copy()
    kept = np.flatnonzero(crossings(dropped, exact.offsets, budgets, allowances))
    weight = dropped[kept]
    dropped[kept] = 0.0
    gaps = np.append(0.0, np.add.reduceat(dropped, kept))
    return Entries(
        kept.searchsorted(exact.offsets), exact.values[kept], weight, gaps[1:], gaps[:-1]
    )


def _strided(
    values: np.ndarray,
    offsets: np.ndarray,
    tie_edges: np.ndarray | None,
    strides: np.ndarray,
    tail_sizes: np.ndarray,
) -> Entries:
    """Of sorted values that weigh 1, keeps every so many, each segment's last, and its tails."""
    sizes = segments.sizes(offsets)
    # Each segment is three runs of picks: its lower tail, its middle, and its upper tail.
    lower_sizes = np.minimum(tail_sizes, sizes)
    upper_sizes = np.minimum(np.maximum(tail_sizes, 1), sizes - lower_sizes)
    middle_sizes = sizes - lower_sizes - upper_sizes
    ones = np.ones(len(sizes), np.int64)
    firsts = np.column_stack([offsets[:-1], offsets[:-1] + lower_sizes, offsets[1:] - upper_sizes])
    counts = np.column_stack([lower_sizes, -(-middle_sizes // strides), upper_sizes]).ravel()
    steps = np.column_stack([ones, strides, ones]).ravel()
    starts = firsts.ravel().repeat(counts) + segments.ranges(0, counts) * steps.repeat(counts)

    # A kept value stands for all that are equal to it.
    ends = starts + 1
    if tie_edges is not None:
        ties = tie_edges.searchsorted(starts, "right")
        ties = ties[segments.run_starts(ties)]
        starts = tie_edges[ties - 1]
        ends = tie_edges[ties]
    weight = (ends - starts).astype(np.float64)
    gaps = np.zeros(len(starts) + 1)
    gaps[1:-1] = starts[1:] - ends[:-1]
    return Entries(starts.searchsorted(offsets), values[starts], weight, gaps[1:], gaps[:-1])
