"""From raw values to entries within the budget, without a weight for each value that is dropped.

It cuts as `entries.prune` does: each *stretch* of sorted values that is too heavy for a gap is cut
at its edge. But it looks only at some stretches, each a little shorter than it could be, so that
every one that is too heavy holds one of those.
"""

from typing import Any

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.columns import types
from beam_quantiles.kernels import edges, segments, sorting
from beam_quantiles.sketch import entries
from beam_quantiles.sketch.entries import NO_TAILS, Entries

# Up to this multiple of epsilon, a promise for the tails reaches so far in that weights are summed.
_LONG_TAILS = 20
_STARTS_PER_BUDGET = 8
_BUDGET = 1 << 30  # in the whole units that weights are rounded up to

_Stretches = tuple[np.ndarray, np.ndarray]  # the first and the last position of each


def from_values(
    values: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
    epsilon: Any,
    count: Any,
    tails: Any = NO_TAILS,
    spend: float = 1.0,
    fewest_dropped: int = 1,
) -> Entries:
    """Sorts each segment, and keeps the first value of each round range that fits in a gap.

    `epsilon`, `count` and `tails` are one number, or one for each segment.

    Args:
        values: In any order.
        weights: Positive, or None for 1.
        offsets: Of the segments.
        epsilon: 0 keeps every distinct value.
        count: How many values the whole summary has, of which these may be a part.
        tails: The most error as a share of a tail.
        spend: The share of the budget that may be used now.
        fewest_dropped: A segment stays exact if a gap cannot hold so many of its values.
    """
    values, weights = sorting.sort(values, weights, offsets)
    ties = entries.ties_of(values, offsets)
    num_distinct = segments.sizes(offsets if ties is None else ties.searchsorted(offsets))
    shares = spend * entries.share(epsilon, count)
    # With unit weights, each distinct value adds at least 1 to the weight that makes the budget.
    most_dropped = (shares * (num_distinct - entries.HEAVY)).astype(np.int64)
    is_thinned = (most_dropped >= fewest_dropped) & (num_distinct > entries.exact_up_to(epsilon))
    if not is_thinned.any():
        return entries.of_sorted(values, weights, offsets, ties)

    has_tails = np.count_nonzero(tails < NO_TAILS)
    tail_shares = spend * entries.tail_share(tails, epsilon, count) if has_tails else np.inf
    has_few_ties = 2 * num_distinct.sum() > len(values)
    has_long_tails = has_tails and np.any((tails < NO_TAILS) & (tails <= _LONG_TAILS * epsilon))
    if weights is None and has_few_ties and not has_long_tails:
        most_dropped *= is_thinned
        keys = types.to_sort_keys(values)
        kept = _cuts(keys, offsets, _stretches_by_position(offsets, most_dropped))
        if has_tails:
            tail_sizes = np.ceil(most_dropped / np.where(is_thinned, tail_shares, 1.0))
            kept = _with_tails(kept, offsets, tail_sizes.astype(np.int64))
        return _counted(values, keys, offsets, ties, kept)

    exact = entries.of_sorted(values, weights, offsets, ties)
    budgets = exact.budgets(shares * is_thinned)
    allowances = exact.allowances(budgets, tail_shares) if has_tails else None
    weights = np.ones(len(exact.values)) if exact.weight is None else exact.weight
    stretches = _stretches_by_weight(weights, exact.offsets, budgets, allowances)
    keys = types.to_sort_keys(exact.values)
    kept = _cuts(keys, exact.offsets, stretches)
    dropped = weights.copy()
    dropped[kept] = 0.0
    gaps = np.add.reduceat(dropped, kept)
    return _with_gaps(exact.values, keys, exact.offsets, kept, weights[kept], gaps)


def _stretches_by_position(offsets: np.ndarray, most_dropped: np.ndarray) -> _Stretches:
    """Of values that weigh 1, and may have ties."""
    steps = most_dropped // _STARTS_PER_BUDGET + 1
    lengths = most_dropped + 2 - steps
    counts = (segments.sizes(offsets) - 1 - lengths) // steps + 1
    counts = np.maximum(counts, 0)
    if len(counts) == 1:
        starts = np.arange(0, counts[0] * steps[0], steps[0])
        ends = starts + lengths[0]
    else:
        starts = segments.ranges(0, counts) * steps.repeat(counts) + offsets[:-1].repeat(counts)
        ends = starts + lengths.repeat(counts)
    return starts, ends


@np.errstate(divide="ignore", over="ignore")
def _stretches_by_weight(
    weights: np.ndarray, offsets: np.ndarray, budgets: np.ndarray, allowances: np.ndarray | None
) -> _Stretches:
    """Of distinct values. With `allowances`, each has only that share of its budget."""
    sizes = segments.sizes(offsets)
    allowed = budgets if len(budgets) == 1 else budgets.repeat(sizes)
    if allowances is not None:
        allowed = allowed * allowances
    # Whole units are summed exactly, so one sum serves all segments. Above a budget, no value is
    # dropped, however heavy it is.
    units = np.minimum(weights / allowed, 2.0)
    units *= _BUDGET
    up_to = np.ceil(units, out=units).astype(np.int64).cumsum()

    in_segment = up_to
    if len(sizes) > 1:
        in_segment = up_to - np.append(0, up_to)[offsets[:-1]].repeat(sizes)
    steps = in_segment // (_BUDGET // _STARTS_PER_BUDGET)
    step_offsets = np.append(np.flatnonzero(segments.run_starts(steps, offsets)), len(steps))
    # The stretch of a step starts at its last value, and is measured from its first.
    starts = step_offsets[1:] - 1
    ends = up_to.searchsorted(up_to[step_offsets[:-1]] + _BUDGET, "right")
    segment_ends = offsets[1:].repeat(segments.sizes(starts.searchsorted(offsets)))
    is_whole = ends < segment_ends
    return starts[is_whole], ends[is_whole]


def _cuts(keys: np.ndarray, offsets: np.ndarray, stretches: _Stretches) -> np.ndarray:
    return edges.with_last_before_holes(keys, kernels.choose(0).cuts(keys, offsets, *stretches))


def _with_tails(kept: np.ndarray, offsets: np.ndarray, tail_sizes: np.ndarray) -> np.ndarray:
    """The kept positions, and so many more at both ends of each segment."""
    tail_sizes = np.minimum(tail_sizes, segments.sizes(offsets))
    is_kept = np.zeros(offsets[-1], bool)
    is_kept[kept] = True
    is_kept[segments.ranges(offsets[:-1], tail_sizes)] = True
    is_kept[segments.ranges(offsets[1:] - tail_sizes, tail_sizes)] = True
    return np.flatnonzero(is_kept)


def _counted(
    values: np.ndarray,
    keys: np.ndarray,
    offsets: np.ndarray,
    ties: np.ndarray | None,
    kept: np.ndarray,
) -> Entries:
    """The kept positions of values that weigh 1. Each stands for all that are equal to it."""
    ends = kept + 1
    if ties is not None:
        runs = ties.searchsorted(kept, "right")
        runs = runs[segments.run_starts(runs)]
        kept = ties[runs - 1]
        ends = ties[runs]
    gaps = np.zeros(len(kept))
    gaps[:-1] = kept[1:] - ends[:-1]
    return _with_gaps(values, keys, offsets, kept, (ends - kept).astype(np.float64), gaps)


def _with_gaps(
    values: np.ndarray,
    keys: np.ndarray,
    offsets: np.ndarray,
    kept: np.ndarray,
    weight: np.ndarray,
    gaps: np.ndarray,
) -> Entries:
    """The kept positions, each with its own weight and that of the gap after it."""
    below = np.zeros(len(gaps))
    below[1:] = gaps[:-1]
    under_edge = below * edges.are_past_dropped(keys, kept)
    return Entries(kept.searchsorted(offsets), values[kept], weight, gaps, below, under_edge)
