"""The merging of neighbouring fine buckets that has the highest total score, by dynamic
programming.
"""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from beam_quantiles.trees import gain

# The directions that the target's mean takes from bucket to bucket, one after the other.
TRENDS = {"increasing": (1,), "decreasing": (-1,), "peak": (1, -1), "valley": (-1, 1)}
_CELLS = 6_000_000  # of the table of best scores
_LEAST_EDGES = 257


class Rating(NamedTuple):
    """Of each candidate bucket."""

    score: np.ndarray  # -inf where it is not allowed
    level: np.ndarray  # what a trend is of
    extreme: np.ndarray  # 1 where no bucket can have a higher mean, -1 where none can have a lower


def best_merging(
    sums: np.ndarray, rate: Callable[[np.ndarray], Rating], num_buckets: int, trend: str | None
) -> tuple[list[int], float]:
    """The fine buckets at which a new bucket starts, and the score over that of one.

    Ties go to fewer buckets.

    `sums` has a row for each fine bucket. If those are too many, evenly spaced edges are searched
    first, and then all near the best ones.
    """
    if trend == "auto":
        return max(
            (best_merging(sums, rate, num_buckets, each) for each in list(TRENDS)[:2]),
            key=lambda pair: pair[1],
        )
    if (size := len(sums)) < 2:
        return [], 0.0
    most, directions = (
        max(int((_CELLS / num_buckets) ** 0.5), _LEAST_EDGES),
        TRENDS.get(trend or "", (0,)),
    )

    def among(edges: np.ndarray) -> tuple[list[int], float]:
        starts, total = _search(np.add.reduceat(sums, edges), rate, num_buckets, directions)
        return edges[starts].tolist(), total

    if size <= most:
        return among(np.arange(size))
    shares = np.cumsum(sums[:, 1]) / sums[:, 1].sum()
    even = np.union1d(
        np.linspace(0, size, most // 2, False, dtype=int),
        shares.searchsorted(np.linspace(0, 1, most // 2, False)),
    )
    starts, _ = among(even)
    reach = most // (2 * len(starts) + 2)
    near = (np.array([0, *starts])[:, None] + np.arange(-reach, reach + 1)).clip(0, size - 1)
    return among(np.unique(near))


def _search(
    fine: np.ndarray,
    rate: Callable[[np.ndarray], Rating],
    num_buckets: int,
    directions: tuple[int, ...],
) -> tuple[list[int], float]:
    size = len(fine)
    # Each of these has, at [i, j], what holds for the bucket of the fine ones from i up to j.
    spread = (np.triu(np.broadcast_to(np.append(0, each), (size, size + 1)), 1) for each in fine.T)
    score, level, extreme = rate(np.stack([np.cumsum(each, axis=1) for each in spread], -1))
    # A step needs before[..] <= after[..]. None leads on from a bucket at that extreme, or into one
    # at the other.
    before = [np.where(extreme * way > 0, np.inf, level * way) for way in directions]
    after = [np.where(extreme * way < 0, -np.inf, level * way) for way in directions]
    # best[p, k, i, j]: the highest score of k + 1 buckets, of which the last is from i up to j, in
    # phase p or earlier.
    best = np.full((len(directions), min(num_buckets, size), size, size + 1), -np.inf)
    best[:, 0, 0] = score[0]
    for i, phase in itertools.product(range(1, size), range(len(directions))):
        order = np.argsort(before[phase][:i, i])
        so_far = np.full((best.shape[1] - 1, i + 1), -np.inf)
        np.maximum.accumulate(best[phase, :-1][:, order, i], axis=1, out=so_far[:, 1:])
        best[phase, 1:, i] = (
            so_far[:, before[phase][order, i].searchsorted(after[phase][i], "right")] + score[i]
        )
        if phase:
            np.maximum(best[phase, :, i], best[phase - 1, :, i], out=best[phase, :, i])
    totals, phase = best[-1, :, :, size].max(axis=1), len(directions) - 1
    k = int(np.argmax(totals >= totals.max() - abs(totals.max()) * gain.TIE * 100))
    starts, total = [int(best[-1, k, :, size].argmax()), size], float(totals[k] - totals[0])
    for count in reversed(range(k)):
        i, j = starts[:2]
        phase -= bool(phase and best[phase - 1, count + 1, i, j] == best[phase, count + 1, i, j])
        fits = before[phase][:i, i] <= after[phase][i, j]
        starts.insert(0, int(np.where(fits, best[phase, count, :i, i], -np.inf).argmax()))
    return starts[1:-1], total
