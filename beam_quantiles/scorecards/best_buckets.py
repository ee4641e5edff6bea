"""Finds the best way to merge neighbouring fine buckets, by dynamic programming.

A *candidate* is the bucket made of the fine ones from `start` up to `stop`. Arrays about candidates
are indexed [start, stop]. A merging's score is the sum of its buckets' scores.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beam_quantiles.scorecards.evidence import HESSIAN
from beam_quantiles.trees import gain

# The directions that the target's mean takes from bucket to bucket, one phase after the other.
TRENDS = {"increasing": (1,), "decreasing": (-1,), "peak": (1, -1), "valley": (-1, 1)}
_ANY_DIRECTION = (0,)
_CELLS = 6_000_000  # of the table of best scores
_LEAST_EDGES = 257


class Rating(NamedTuple):
    """What each candidate is worth."""

    score: np.ndarray  # -inf where it is not allowed
    level: np.ndarray  # what a trend is of
    extreme: np.ndarray  # 1 where no bucket can have a higher mean, -1 where none can have a lower


class Merging(NamedTuple):
    starts: list[int]  # the fine buckets at which a new bucket starts, without the first
    gain: float  # its score over that of a single bucket


class _Phase(NamedTuple):
    """One candidate may follow another if the earlier's `leaving` is at most its `entering`."""

    leaving: np.ndarray
    entering: np.ndarray


def best_merging(
    sums: np.ndarray,
    rate: Callable[[np.ndarray], Rating],
    num_buckets: int,
    trend: str | None,
) -> Merging:
    """The best merging into at most `num_buckets`. Ties go to fewer buckets.

    Args:
        sums: A row for each fine bucket. If those are too many, evenly spaced edges are searched
            first, and then all near the best ones.
        rate: From the sums of candidates to their rating.
        trend: One of `TRENDS`, "auto" for the better of increasing and decreasing, or None.
    """
    if trend == "auto":
        increasing = best_merging(sums, rate, num_buckets, "increasing")
        decreasing = best_merging(sums, rate, num_buckets, "decreasing")
        return decreasing if decreasing.gain > increasing.gain else increasing
    num_fine = len(sums)
    if num_fine < 2:
        return Merging([], 0.0)
    directions = TRENDS[trend] if trend else _ANY_DIRECTION

    def best_among(edges: np.ndarray) -> Merging:
        coarser_sums = np.add.reduceat(sums, edges)
        best = _search(coarser_sums, rate, num_buckets, directions)
        return Merging(edges[best.starts].tolist(), best.gain)

    most_edges = max(int((_CELLS / num_buckets) ** 0.5), _LEAST_EDGES)
    if num_fine <= most_edges:
        return best_among(np.arange(num_fine))

    rough = best_among(_even_edges(sums[:, HESSIAN], most_edges))
    rough_edges = np.array([0, *rough.starts])
    reach = most_edges // (2 * len(rough_edges))
    near_edges = rough_edges[:, None] + np.arange(-reach, reach + 1)
    return best_among(np.unique(near_edges.clip(0, num_fine - 1)))


def _even_edges(weights: np.ndarray, num_edges: int) -> np.ndarray:
    """Half of them evenly spaced by position, and half by weight."""
    half = num_edges // 2
    by_position = np.linspace(0, len(weights), half, endpoint=False, dtype=int)
    shares_so_far = np.cumsum(weights) / weights.sum()
    by_weight = shares_so_far.searchsorted(np.linspace(0, 1, half, endpoint=False))
    return np.union1d(by_position, by_weight)


def _search(
    fine_sums: np.ndarray,
    rate: Callable[[np.ndarray], Rating],
    num_buckets: int,
    directions: tuple[int, ...],
) -> Merging:
    rating = rate(_sums_of_candidates(fine_sums))
    phases = [_phase(rating, direction) for direction in directions]
    num_buckets = min(num_buckets, len(fine_sums))
    if directions == _ANY_DIRECTION:
        best = _best_scores_without_a_trend(rating.score, num_buckets)
    else:
        best = _best_scores(rating.score, phases, num_buckets)

    # In the last phase and up to the last fine bucket, by the number of cuts.
    totals = best[-1, :, :, -1].max(axis=1)
    rounding = abs(totals.max()) * gain.TIE * 100
    num_cuts = int(np.argmax(totals >= totals.max() - rounding))
    starts = _trace_back(best, phases, num_cuts)
    return Merging(starts, float(totals[num_cuts] - totals[0]))


def _sums_of_candidates(fine_sums: np.ndarray) -> np.ndarray:
    """Sums as [start, stop, statistic], each added up from its start: differences round."""
    num_fine = len(fine_sums)
    is_after_start = np.arange(num_fine + 1) > np.arange(num_fine)[:, None]
    by_stop = np.vstack([np.zeros(fine_sums.shape[1]), fine_sums]).T
    after_start = np.where(is_after_start, by_stop[:, None, :], 0.0)
    return np.moveaxis(after_start.cumsum(axis=2), 0, -1)  # each statistic stays in one piece


def _phase(rating: Rating, direction: int) -> _Phase:
    """No step leads on from a bucket at the direction's extreme, or into one at the other."""
    level = rating.level * direction
    extreme = rating.extreme * direction
    return _Phase(
        leaving=np.where(extreme > 0, np.inf, level),
        entering=np.where(extreme < 0, -np.inf, level),
    )


def _best_scores(scores: np.ndarray, phases: list[_Phase], num_buckets: int) -> np.ndarray:
    """The table [phase, cuts, start, stop].

    Each cell is the highest score of a merging with that many cuts, which ends in that candidate,
    in that phase or an earlier one.
    """
    num_fine = len(scores)
    best = np.full((len(phases), num_buckets, num_fine, num_fine + 1), -np.inf)
    best[:, 0, 0] = scores[0]
    for start, phase in itertools.product(range(1, num_fine), range(len(phases))):
        leaving, entering = phases[phase]
        # The candidates that stop here, so ordered that those which may be followed come first.
        order = np.argsort(leaving[:start, start])
        best_of_the_first = np.full((num_buckets - 1, start + 1), -np.inf)
        np.maximum.accumulate(
            best[phase, :-1][:, order, start],
            axis=1,
            out=best_of_the_first[:, 1:],
        )
        num_allowed = leaving[order, start].searchsorted(entering[start], "right")
        best[phase, 1:, start] = best_of_the_first[:, num_allowed] + scores[start]
        if phase:
            in_this_phase = best[phase, :, start]
            np.maximum(in_this_phase, best[phase - 1, :, start], out=in_this_phase)
    return best


def _best_scores_without_a_trend(scores: np.ndarray, num_buckets: int) -> np.ndarray:
    """The same table where any candidate may follow any other, so that none need be ordered."""
    best = np.full((num_buckets, *scores.shape), -np.inf)
    best[0, 0] = scores[0]
    for cuts in range(1, num_buckets):
        best_up_to_start = best[cuts - 1, :, :-1].max(axis=0)
        np.add(best_up_to_start[:, None], scores, out=best[cuts])
    return best[None]


def _trace_back(best: np.ndarray, phases: list[_Phase], num_cuts: int) -> list[int]:
    """The starts of the best merging that has so many cuts, found from the last to the first."""
    phase = len(phases) - 1
    stop = best.shape[2]
    start = int(best[phase, num_cuts, :, stop].argmax())
    starts = []
    for cuts in range(num_cuts, 0, -1):
        starts.append(start)
        if phase and best[phase - 1, cuts, start, stop] == best[phase, cuts, start, stop]:
            phase -= 1
        leaving, entering = phases[phase]
        may_precede = leaving[:start, start] <= entering[start, stop]
        earlier_scores = np.where(may_precede, best[phase, cuts - 1, :start, start], -np.inf)
        stop = start
        start = int(earlier_scores.argmax())
    return starts[::-1]
