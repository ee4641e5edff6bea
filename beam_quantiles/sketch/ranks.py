"""What summaries say of ranks: where a quantile is, between which values it must be, and how far it
can be off.

Each probability of `at` is asked of the segment that stands beside it in `which`.
"""

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.errors import warn
from beam_quantiles.kernels import segments
from beam_quantiles.sketch.entries import ROUNDING, Entries, running_sums

# Cumulative weight this close to a wanted rank counts as equal to it.
_ULPS = 4 * np.finfo(np.float64).eps


def select_ranks(
    masses: np.ndarray | None, offsets: np.ndarray, which: np.ndarray, at: np.ndarray
) -> np.ndarray:
    """The first position whose cumulative mass is above p of its segment's, or the last."""
    first, last = offsets[which], offsets[which + 1] - 1
    if masses is None:
        return np.minimum(first + (at * (last - first + 1) * (1 + _ULPS)).astype(np.int64), last)
    cumulative = running_sums(masses, offsets)
    ranks = at * cumulative[last] * (1 + _ULPS)
    return first + kernels.choose(len(ranks)).search_segments(ranks, cumulative, first, last)


def brackets(kept: Entries, which: np.ndarray, at: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The positions of two values that the true quantile lies between."""
    slack = (
        0.0
        if kept.exact
        else ROUNDING * (segments.sums(kept.above, kept.offsets) > 0)[which] * (at % 1 > 0)
    )
    return (
        select_ranks(kept.masses(1.0), kept.offsets, which, at - slack),
        select_ranks(kept.masses(0.0), kept.offsets, which, at + slack),
    )


def shares_up_to(kept: Entries, lower: float) -> np.ndarray:
    """For each value, the share of `kept.masses(lower)` that is at or below it."""
    masses, sizes = kept.masses(lower), segments.sizes(kept.offsets)
    sums = running_sums(np.ones(len(kept.values)) if masses is None else masses, kept.offsets)
    return np.asarray(
        np.divide(sums, sums[kept.offsets[1:][sizes > 0] - 1].repeat(sizes[sizes > 0]), out=sums)
    )


def weight_below(entries: Entries, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """In one summary, the least and the most weight below any value that exactly `positions` kept
    values are below.
    """
    least = np.append(0.0, np.cumsum(entries.weight + entries.below))
    most = np.append(0.0, np.cumsum(entries.weight + entries.above))
    return np.minimum(least, most)[positions], most[positions]


def warn_if_coarse(
    kept: Entries, which: np.ndarray, at: np.ndarray, found: np.ndarray, errors: np.ndarray
) -> None:
    """Warns if a quantile that was `found` may be off by over half of its tail.

    `errors` limit each summary's.
    """
    tails = np.minimum(at, 1 - at)
    if kept.exact or not (doubtful := (2 * errors[which] > tails) & (tails > 0)).any():
        return
    maybe_below = np.where(found > kept.offsets[which], shares_up_to(kept, 1.0)[found - 1], 0.0)
    off = np.maximum(maybe_below - at, at - shares_up_to(kept, 0.0)[found])
    if len(coarse := at[doubtful & (2 * off > tails + ROUNDING)]):
        warn(
            "a summary is too coarse for the quantile at "
            f"{coarse[np.argmax(abs(coarse - 0.5))]:.10g}, which may be "
            "off by more than half of its tail; summarise with tails=0.01 (--tails 0.01)"
        )
