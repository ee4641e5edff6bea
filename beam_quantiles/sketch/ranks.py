"""What summaries say of ranks: where a quantile is, what it lies between, and how far it is off.

Each probability of `at` is asked of the segment that stands beside it in `segment_numbers`.
"""

import functools

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.errors import warn
from beam_quantiles.kernels import segments
from beam_quantiles.sketch.entries import ROUNDING, Entries, running_sums

# Cumulative weight this close to a wanted rank counts as equal to it.
_ULPS = 4 * np.finfo(np.float64).eps


def select_ranks(
    masses: np.ndarray | None,
    offsets: np.ndarray,
    segment_numbers: np.ndarray,
    at: np.ndarray,
) -> np.ndarray:
    """The first position whose cumulative mass is above p of its segment's, or the last.

    Without `masses`, each value has a mass of 1.
    """
    first = offsets[segment_numbers]
    last = offsets[segment_numbers + 1] - 1
    if masses is None:
        ranks = at * (last - first + 1) * (1 + _ULPS)
        return np.minimum(first + ranks.astype(np.int64), last)
    cumulative = running_sums(masses, offsets)
    ranks = at * cumulative[last] * (1 + _ULPS)
    return first + kernels.choose(len(ranks)).search_segments(ranks, cumulative, first, last)


def select_in_one(masses: np.ndarray | None, size: int, at: np.ndarray) -> np.ndarray:
    """`select_ranks` in a single segment of so many values."""
    if masses is None:
        return select_ranks(None, np.array([0, size]), np.zeros(len(at), np.int64), at)
    cumulative = masses.cumsum(dtype=np.longdouble).astype(np.float64)
    return cumulative[:-1].searchsorted(at * cumulative[-1] * (1 + _ULPS), "right")


@functools.lru_cache(maxsize=4_096)
def select_in_few(size: int, at: tuple[float, ...]) -> np.ndarray:
    """The same without masses, for sizes that come again and again. Do not change the result."""
    return select_in_one(None, size, np.array(at))


def brackets(
    entries: Entries, segment_numbers: np.ndarray, at: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The positions of two values that the true quantile lies between."""
    slack = np.zeros(len(at))
    if not entries.exact:
        has_gaps = segments.sums(entries.above, entries.offsets) > 0
        is_an_extreme = at % 1 == 0  # those are always kept
        slack = ROUNDING * (has_gaps[segment_numbers] & ~is_an_extreme)
    low = select_ranks(entries.masses(1.0), entries.offsets, segment_numbers, at - slack)
    high = select_ranks(entries.masses(0.0), entries.offsets, segment_numbers, at + slack)
    return low, high


def shares_up_to(entries: Entries, lower: float) -> np.ndarray:
    """For each value, the share of `entries.masses(lower)` that is at or below it."""
    masses = entries.masses(lower)
    if masses is None:
        masses = np.ones(len(entries.values))
    cumulative = running_sums(masses, entries.offsets)
    sizes = segments.sizes(entries.offsets)
    totals = cumulative[entries.offsets[1:][sizes > 0] - 1]
    cumulative /= totals.repeat(sizes[sizes > 0])
    return cumulative


def weight_below(entries: Entries, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In one summary, the least and most weight below a value that so many entries are below."""
    least = np.append(0.0, running_sums(entries.weight + entries.below, entries.offsets))
    most = np.append(0.0, running_sums(entries.weight + entries.above, entries.offsets))
    return np.minimum(least, most)[positions], most[positions]


def warn_if_coarse(
    entries: Entries,
    segment_numbers: np.ndarray,
    at: np.ndarray,
    positions: np.ndarray,
    rank_errors: np.ndarray,
) -> None:
    """Warns if a quantile, found at one of the `positions`, may be off by over half of its tail."""
    if entries.exact:
        return
    tails = np.minimum(at, 1 - at)
    is_doubtful = (2 * rank_errors[segment_numbers] > tails) & (tails > 0)
    if not is_doubtful.any():
        return

    # A summary's error is its worst. Near this quantile it may be much smaller.
    is_first = positions == entries.offsets[segment_numbers]
    most_below = np.where(is_first, 0.0, shares_up_to(entries, 1.0)[positions - 1])
    least_up_to = shares_up_to(entries, 0.0)[positions]
    errors = np.maximum(most_below - at, at - least_up_to)
    coarse = at[is_doubtful & (2 * errors > tails + ROUNDING)]
    if len(coarse):
        farthest = coarse[np.argmax(abs(coarse - 0.5))]
        warn(
            f"a summary is too coarse for the quantile at {farthest:.10g}, which may be off by "
            "more than half of its tail; summarise with tails=0.01 (--tails 0.01)"
        )
