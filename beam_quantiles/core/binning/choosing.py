"""The rule that picks distinct boundaries which leave no bucket empty. `docs/boundaries.md` defines it."""

import bisect
import heapq

import numpy as np

from beam_quantiles.core.summary.entries import select_ranks

_TOLERANCE = 1 + 1e-12  # a value must outweigh a bucket by more than rounding


class Undecided(Exception):
    """The rule would have to know the values within a lump."""


def choose_cuts(masses: np.ndarray, num_buckets: int, lumps: np.ndarray | None = None) -> np.ndarray:
    """The positions, among distinct values with these weights, at which a new bucket starts.

    `lumps` marks masses that stand for any number of values. A bucket then starts somewhere within a chosen lump.
    """
    size = len(masses)
    if lumps is not None and lumps.any() and (size <= num_buckets or masses[lumps].max() > masses.sum() / num_buckets):
        raise Undecided
    if size <= num_buckets:
        return np.arange(1, size)
    if np.maximum.reduce(masses) <= np.add.reduce(masses) / num_buckets * _TOLERANCE:
        return _distinct(select_ranks(masses, np.arange(1, num_buckets) / num_buckets), size)
    lumps = np.zeros(size, bool) if lumps is None else lumps
    alone = _frequent(masses, num_buckets, lumps) if num_buckets > 2 or np.argmax(masses) in (0, size - 1) else []
    if not alone:
        return _even(masses, num_buckets)
    edges = [-1, *alone, size]
    runs = [(low + 1, high) for low, high in zip(edges, edges[1:], strict=False) if high > low + 1]  # noqa: RUF007
    sizes = [num_buckets if lumps[start:end].any() else end - start for start, end in runs]
    shares = _apportion([float(masses[start:end].sum()) for start, end in runs], sizes, num_buckets - len(alone))
    starts = [np.array(alone + [start for start, _ in runs])]
    for (start, end), share in zip(runs, shares, strict=True):
        if share > 1:
            starts.append(start + choose_cuts(masses[start:end], share, lumps[start:end]))
    return np.sort(np.concatenate(starts))[1:]


def _frequent(masses: np.ndarray, num_buckets: int, lumps: np.ndarray) -> list[int]:
    """The values that get a bucket of their own, in rising order."""
    order = np.argsort(-masses, kind="stable")
    from_here = np.cumsum(masses[order][::-1])[::-1]
    alone: list[int] = []
    runs, passed_over = 1, 0.0
    for rank, position in enumerate(order[:num_buckets].tolist()):
        if masses[position] <= (from_here[rank] + passed_over) / (num_buckets - len(alone)) * _TOLERANCE:
            break
        if lumps[position]:
            raise Undecided
        place = bisect.bisect(alone, position)
        low, high = alone[place - 1] if place else -1, alone[place] if place < len(alone) else len(masses)
        new_runs = runs - 1 + (position > low + 1) + (position < high - 1)
        if len(alone) + 1 + new_runs <= num_buckets:
            alone.insert(place, position)
            runs = new_runs
        else:
            passed_over += masses[position]
    return alone


def _apportion(weights: list[float], sizes: list[int], num_buckets: int) -> list[int]:
    """A bucket for each run, then one more at a time for the run whose buckets are the heaviest."""
    shares = [1] * len(sizes)
    queue = [(-weights[i], i) for i, size in enumerate(sizes) if size > 1]
    heapq.heapify(queue)
    for _ in range(num_buckets - len(sizes)):
        _, i = heapq.heappop(queue)
        shares[i] += 1
        if shares[i] < sizes[i]:
            heapq.heappush(queue, (-weights[i] / shares[i], i))
    return shares


def _even(masses: np.ndarray, num_buckets: int) -> np.ndarray:
    """The quantiles, moved only where a frequent value could not have a bucket of its own."""
    steps = np.arange(1, num_buckets)
    cuts = select_ranks(masses, steps / num_buckets)
    bucket = masses.sum() / num_buckets
    # Such a value goes to the side that it overlaps most.
    middles = np.cumsum(masses)[cuts] - masses[cuts] / 2
    cuts += (masses[cuts] > bucket * _TOLERANCE) & (middles < steps * bucket)
    return _distinct(cuts, len(masses))


def _distinct(cuts: np.ndarray, size: int) -> np.ndarray:
    """Rising positions among `size`, moved as little as it takes to leave no bucket empty."""
    if cuts[0] > 0 and cuts[-1] < size and not np.count_nonzero(cuts[1:] <= cuts[:-1]):
        return cuts
    steps = np.arange(1, len(cuts) + 1)
    return np.clip(np.maximum.accumulate(cuts - steps), 0, size - len(cuts) - 1) + steps
