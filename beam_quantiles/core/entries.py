"""The algebra of a quantile summary: build, merge, prune and query. `docs/guarantee.md` has the argument.

A summary keeps some input values. Each unit of input weight is either known to lie exactly at a kept value,
or is known only to lie between two of them. The second kind is booked twice: as `above` the kept value at
the lower end of its range, and as `below` the one at the upper end. Merging adds these books up, and pruning
moves weight outwards, so no rank is ever computed by subtraction from the total.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beam_quantiles.core import sorting

# The heaviest values take no part in the error budget, so they cannot starve the rest of resolution.
_HEAVY = 8
# Cumulative weight this close to a wanted rank counts as equal to it.
_ULPS = 4 * np.finfo(np.float64).eps


class Entries(NamedTuple):
    values: np.ndarray  # distinct and rising; the first and last are the input's minimum and maximum
    weight: np.ndarray  # known to be exactly at the value
    above: np.ndarray  # of dropped rows that this value is the closest known lower limit of
    below: np.ndarray  # likewise, upper limit

    @property
    def exact(self) -> bool:
        return not self.above.any()

    def gaps(self) -> np.ndarray:
        """For each two neighbours, the most weight that can lie strictly between them."""
        return np.cumsum(self.above - self.below)[:-1]

    def masses(self) -> np.ndarray:
        """The best estimate of the distribution: half of each uncertain weight at each end of its range."""
        return self.weight + (self.above / 2 + self.below / 2)

    def light_weight(self) -> float:
        """The weight outside the heaviest values, which is what gaps are measured against."""
        lighter = np.partition(self.weight, -_HEAVY)[:-_HEAVY].sum() if len(self.weight) > _HEAVY else 0.0
        return float(lighter + self.above.sum())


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
        cells = sorting.range_sums(None, sorting.cell_edges(values, kept))
        return Entries(kept, cells[1::2], cells[2::2], cells[:-1:2])
    if distinct < len(values):
        first = np.flatnonzero(starts)
        values, weights = values[first], sorting.range_sums(weights, np.append(first, len(values)))
    zeros = np.zeros(distinct)
    whole = Entries(values, np.ones(distinct) if weights is None else weights, zeros, zeros)
    step = share * whole.light_weight() if distinct > keep and stride > 1 else 0.0
    if not step > 0:
        return whole
    # Clipped at 2, a weight above one step still forces its value to be kept.
    crossed = sorting.run_starts(np.cumsum(np.minimum(whole.weight, 2 * step) / step).astype(np.int64))
    crossed[-1] = True
    return _select(whole, np.flatnonzero(crossed))


def merge(parts: Sequence[Entries]) -> Entries:
    """The summary of all the parts' input. Its gaps are at most the sum of the parts' largest."""
    parts = [part for part in parts if len(part.values)] or parts[:1]
    if len(parts) == 1:
        return parts[0]
    values = np.concatenate([part.values for part in parts])
    order = np.argsort(values, kind="stable" if len(parts) < 16 else None)
    values = values[order]
    books = [np.concatenate([part[field] for part in parts])[order] for field in (1, 2, 3)]
    starts = sorting.run_starts(values)
    if starts.all():
        return Entries(values, *books)
    first = np.flatnonzero(starts)
    return Entries(values[first], *(np.add.reduceat(book, first) for book in books))


def prune(entries: Entries, share: float) -> Entries:
    """Drops as many values as possible without opening a gap above `share` of the light weight."""
    size, limit = len(entries.values), share * entries.light_weight()
    if size < 3 or not limit > 0:
        return entries
    # In units of the limit. Clipping keeps a huge weight from swamping the sums, and still keeps its value.
    weight = np.minimum(entries.weight, 2 * limit) / limit
    surely_through = np.cumsum(weight + entries.below / limit)
    maybe_through = np.cumsum(weight + entries.above / limit)
    reach = np.maximum(maybe_through.searchsorted(surely_through + 1, "right"), np.arange(1, size + 1))
    np.minimum(reach, size - 1, out=reach)
    # Follow `reach` from the first value to the last, doubling the length of the path at each turn.
    path = np.zeros(1, np.int64)
    while path[-1] < size - 1:
        path = np.concatenate([path, reach[path]])
        reach = reach[reach]
    return _select(entries, path[: path.searchsorted(size - 1) + 1])


def absorb(entries: Entries, cells: np.ndarray) -> Entries:
    """Adds weight that was tallied in the cells that the kept values make (see `sorting.cell_edges`)."""
    values, weight, above, below = entries
    return Entries(values, weight + cells[1::2], above + cells[2::2], below + cells[:-1:2])


def select_ranks(masses: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """For each p, the first position whose cumulative mass is above p of the total, or the last."""
    cumulative = np.cumsum(masses, dtype=np.longdouble)
    ranks = probabilities * cumulative[-1] * (1 + _ULPS)
    return np.minimum(cumulative.searchsorted(ranks, "right"), len(masses) - 1)


def weight_below(entries: Entries, positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The least and the most weight below any value that exactly `positions` kept values are below."""
    least = np.append(0.0, np.cumsum(entries.weight + entries.below))
    most = np.append(0.0, np.cumsum(entries.weight + entries.above))
    return np.minimum(least, most)[positions], most[positions]


def _select(entries: Entries, kept: np.ndarray) -> Entries:
    """Keeps the given positions, which include both ends, and books the others' weight on them."""
    values, weight, above, below = entries
    dropped = weight.copy()
    dropped[kept] = 0.0
    return Entries(
        values[kept],
        weight[kept],
        np.add.reduceat(dropped + above, kept),
        np.add.reduceat(dropped + below, np.append(0, kept[:-1] + 1)),
    )
