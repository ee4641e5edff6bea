"""The algebra of a quantile summary: build, merge, prune and query. `docs/guarantee.md` has the argument.

A summary keeps some input values. Each unit of input weight is either known to lie exactly at a kept value,
or is known only to lie between two of them. The second kind is booked twice: as `above` the kept value at
the lower end of its range, and as `below` the one at the upper end. Merging adds these books up, and pruning
moves weight outwards, so no rank is ever computed by subtraction from the total.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beam_quantiles.core import kernels, sorting
from beam_quantiles.core.kernels.twins import rebook

# The heaviest values take no part in the error budget, so they cannot starve the rest of resolution.
_HEAVY = 8
# Cumulative weight this close to a wanted rank counts as equal to it.
_ULPS = 4 * np.finfo(np.float64).eps
_TINY = 2.0**-900


class Entries(NamedTuple):
    values: np.ndarray  # distinct and rising; the first and last are the input's minimum and maximum
    weight: np.ndarray  # known to be exactly at the value
    above: np.ndarray  # of dropped rows that this value is the closest known lower limit of
    below: np.ndarray  # likewise, upper limit

    @property
    def exact(self) -> bool:
        return not np.count_nonzero(self.above)

    def gaps(self) -> np.ndarray:
        """For each two neighbours, the most weight that can lie strictly between them."""
        return np.cumsum(self.above - self.below)[:-1]

    def masses(self) -> np.ndarray:
        """The best estimate of the distribution, up to a factor: half of each uncertain weight at each of its ends."""
        weight, above, below = magnified(np.array(self[1:]))
        return weight + (above / 2 + below / 2)

    def budget(self, share: float) -> float:
        """The widest gap that may be opened: a share of the weight outside the heaviest values."""
        # A partition would be ten times slower where nearly all weights are equal.
        limit = share * float(np.sort(self.weight)[:-_HEAVY].sum() + self.above.sum())
        return limit if limit > _TINY else math.nextafter(limit, 0)  # so small a product may be rounded far up


def magnified(weights: np.ndarray) -> np.ndarray:
    """Weights in the same ratios, large enough to be divided. Near the smallest float, only sums are exact."""
    return weights if weights.max(initial=0) > _TINY else weights * 2.0**600


def empty(dtype: np.dtype) -> Entries:
    return Entries(np.empty(0, dtype), np.empty(0), np.empty(0), np.empty(0))


def from_sorted(values: np.ndarray, weights: np.ndarray | None, share: float = 0.0, keep: float = 0.0) -> Entries:
    """Summarises sorted values, with gaps of at most `share` of the light weight.

    The result is exact if there are at most `keep` distinct values. This is a quick, coarse thinning that
    leaves the fine choice to `prune`.
    """
    starts = sorting.run_starts(values)
    distinct = int(np.count_nonzero(starts))
    stride = int(share * (distinct - _HEAVY))  # with unit weights, the light weight is at least that
    if weights is None and distinct > keep and stride > 1 and 2 * distinct > len(values):
        kept = np.append(values[::stride], values[-1])
        kept = kept[sorting.run_starts(kept)]
        zones = sorting.range_sums(None, sorting.zone_edges(values, kept))
        return Entries(kept, zones[1::2], zones[2::2], zones[:-1:2])
    if distinct < len(values):
        first = np.flatnonzero(starts)
        values, weights = values[first], sorting.range_sums(weights, np.append(first, len(values)))
    zeros = np.zeros(distinct)
    whole = Entries(values, np.ones(distinct) if weights is None else weights, zeros, zeros)
    step = whole.budget(share) if distinct > keep and stride > 1 else 0.0
    if not step > 0:
        return whole
    # Clipped at 2, a weight above one step still forces its value to be kept.
    crossed = sorting.run_starts(np.cumsum(np.minimum(whole.weight, 2 * step) / step).astype(np.int64))
    crossed[-1] = True
    kept = np.flatnonzero(crossed)
    return Entries(values[kept], *rebook(*whole[1:], kept))


def merge(parts: Sequence[Entries]) -> Entries:
    """The summary of all the parts' input. Its gaps are at most the sum of the parts' largest."""
    parts = [part for part in parts if len(part.values)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    sizes = np.array([len(part.values) for part in parts])
    columns = [np.concatenate(column) for column in zip(*parts, strict=True)]
    return Entries(*kernels.choose(len(columns[0])).merge(*columns, sizes))


def prune(entries: Entries, share: float) -> Entries:
    """Drops as many values as possible without opening a gap above `share` of the light weight."""
    size, limit = len(entries.values), entries.budget(share)
    if size < 3 or not limit > 0:
        return entries
    kept, *books = kernels.choose(size).prune(*entries[1:], limit)
    return Entries(entries.values[kept], *books)


def absorb(entries: Entries, zones: np.ndarray) -> Entries:
    """Adds weight that was tallied in the zones that the kept values make (see `sorting.zone_edges`)."""
    values, weight, above, below = entries
    return Entries(values, weight + zones[1::2], above + zones[2::2], below + zones[:-1:2])


def select_ranks(masses: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each p, the first position whose cumulative mass is above p of the total, or the last."""
    cumulative = np.add.accumulate(masses, dtype=np.longdouble)
    return cumulative[:-1].searchsorted(probabilities * cumulative[-1] * (1 + _ULPS), "right")


def weight_below(entries: Entries, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most weight below any value that exactly `positions` kept values are below."""
    least = np.append(0.0, np.cumsum(entries.weight + entries.below))
    most = np.append(0.0, np.cumsum(entries.weight + entries.above))
    return np.minimum(least, most)[positions], most[positions]
