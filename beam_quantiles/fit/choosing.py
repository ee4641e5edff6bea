"""The rule that picks distinct boundaries which leave no bucket empty.

`docs/buckets.md` defines it.

It works on many features at once: each is a segment of masses, one for each distinct value.
"""

import numpy as np

from beam_quantiles.kernels import segments
from beam_quantiles.sketch.entries import running_sums
from beam_quantiles.sketch.ranks import select_ranks

_TOLERANCE = 1 + 1e-12  # a value must outweigh a bucket by more than rounding


def bucket_starts(
    masses: np.ndarray | None,
    offsets: np.ndarray,
    buckets: np.ndarray,
    lumps: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """True at each value that starts one of its segment's `buckets`, other than the first.

    No masses means equal ones.

    `lumps` marks masses that stand for any number of values. A bucket then starts somewhere within
    a chosen lump. Also returns which segments are *undecided*: the rule would have to know the
    values within a lump.
    """
    sizes, starts = segments.sizes(offsets), np.zeros(offsets[-1], bool)
    few, undecided = sizes <= buckets, np.zeros(len(sizes), bool)
    starts[segments.ranges(offsets[:-1][few] + 1, np.maximum(sizes[few] - 1, 0))] = True
    even, share = ~few, segments.sums(masses, offsets) / buckets
    if masses is not None:
        if lumps is not None:
            heaviest = segments.reduce(np.maximum, masses * lumps, offsets)
            undecided = (heaviest > share) | (few & (heaviest > 0))
        heaviest = segments.reduce(np.maximum, masses, offsets)
        uneven = np.flatnonzero(even & ~undecided & (heaviest > share * _TOLERANCE))
        # With two buckets, only a value at an end can have one to itself.
        at_an_end = (
            np.maximum(masses[offsets[uneven]], masses[offsets[uneven + 1] - 1]) == heaviest[uneven]
        )
        if len(uneven := uneven[(buckets[uneven] > 2) | at_an_end]):
            own, at = (
                segments.offsets_of(sizes[uneven]),
                segments.ranges(offsets[uneven], sizes[uneven]),
            )
            arguments = (
                masses[at],
                own,
                buckets[uneven],
                np.zeros(len(at), bool) if lumps is None else lumps[at],
            )
            starts[at], even[uneven], undecided[uneven] = _around_frequent(*arguments)
    starts[_even(masses, offsets, np.flatnonzero(even), buckets, share)] = True
    return starts, undecided


def _around_frequent(
    masses: np.ndarray, offsets: np.ndarray, buckets: np.ndarray, lumps: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sets frequent values apart, and cuts the runs between them.

    Also: where none could be, and what is undecided.
    """
    alone, undecided = _frequent(masses, offsets, buckets, lumps)
    untouched = segments.count(alone, offsets) == 0
    starts = segments.run_starts(alone, offsets) | alone
    runs = np.append(np.flatnonzero(starts), len(masses))
    first_runs = runs.searchsorted(offsets)
    shares = _apportion(
        segments.sums(masses, runs),
        segments.sizes(runs),
        segments.count(lumps, runs),
        first_runs,
        buckets,
    )
    starts[offsets[:-1]] = False
    owner = segments.owners(first_runs)
    if len(cut := np.flatnonzero((shares > 1) & ~untouched[owner])):
        sizes = segments.sizes(runs)[cut]
        at = segments.ranges(runs[cut], sizes)
        inner, unsure = bucket_starts(
            masses[at], segments.offsets_of(sizes), shares[cut], lumps[at] if lumps.any() else None
        )
        starts[at[inner]] = undecided[owner[cut[unsure]]] = True
    return starts, untouched, undecided


def _frequent(
    masses: np.ndarray, offsets: np.ndarray, buckets: np.ndarray, lumps: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values that get a bucket of their own.

    Each turn looks at the next heaviest of every segment.
    """
    order = _falling(masses, offsets)
    from_here = running_sums(masses[order[::-1]], len(masses) - offsets[::-1])[::-1]
    alone, undecided = np.zeros(len(masses) + 1, bool), np.zeros(len(buckets), bool)
    left, runs, passed_over = (
        buckets.copy(),
        np.ones(len(buckets), np.int64),
        np.zeros(len(buckets)),
    )
    going, rank = np.arange(len(buckets)), 0
    while len(going := going[rank < buckets[going]]):
        at = order[offsets[going] + rank]
        heavy = (
            masses[at]
            > (from_here[offsets[going] + rank] + passed_over[going]) / left[going] * _TOLERANCE
        )
        undecided[going[heavy & lumps[at]]] = True
        going, at, rank = going[heavy & ~lumps[at]], at[heavy & ~lumps[at]], rank + 1
        before, after = (
            (at > offsets[going]) & ~alone[at - 1],
            (at + 1 < offsets[going + 1]) & ~alone[at + 1],
        )
        new_runs = runs[going] - 1 + before + after
        alone[at] = fits = new_runs < left[going]
        runs[going[fits]] = new_runs[fits]
        left[going] -= fits
        passed_over[going] += masses[at] * ~fits
    return alone[:-1], undecided


def _apportion(
    weights: np.ndarray,
    sizes: np.ndarray,
    lumps: np.ndarray,
    offsets: np.ndarray,
    buckets: np.ndarray,
) -> np.ndarray:
    """A bucket for each run, then one more at a time for the run of its segment whose buckets are
    the heaviest.
    """
    spare = buckets - segments.sizes(offsets)
    # More buckets that a run could use.
    most = np.minimum(sizes - (lumps == 0), spare.repeat(segments.sizes(offsets)))
    run = np.arange(len(most)).repeat(most)
    bids = segments.offsets_of(most)[offsets]
    order = _falling(weights[run] / segments.ranges(1, most), bids)
    won = order[segments.ranges(bids[:-1], np.minimum(spare, segments.sizes(bids)))]
    return 1 + np.bincount(run[won], minlength=len(most))


def _even(
    masses: np.ndarray | None,
    offsets: np.ndarray,
    chosen: np.ndarray,
    buckets: np.ndarray,
    share: np.ndarray,
) -> np.ndarray:
    """The quantiles of the `chosen` segments, moved only where a frequent value could not have a
    bucket of its own.
    """
    which, steps = chosen.repeat(buckets[chosen] - 1), segments.ranges(1, buckets[chosen] - 1)
    cuts = select_ranks(masses, offsets, which, steps / buckets[which])
    if masses is None:
        return cuts
    if len(heavy := np.flatnonzero(masses[cuts] > share[which] * _TOLERANCE)):
        # Such a value goes to the side that it overlaps most.
        middles = running_sums(masses, offsets)[cuts[heavy]] - masses[cuts[heavy]] / 2
        cuts[heavy] += middles < steps[heavy] * share[which[heavy]]
    # Moved as little as it takes to leave no bucket empty. No segment's positions reach the next
    # one's.
    lowest = np.minimum(
        np.maximum(cuts - steps, offsets[which]), offsets[which + 1] - buckets[which]
    )
    return np.asarray(np.maximum.accumulate(lowest) + steps)


def _falling(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The positions of each segment from the heaviest down; of equal ones, the first first."""
    [order] = segments.along(lambda rows: [rows.argsort(kind="stable")], offsets, -weights)
    return np.asarray(order + offsets[:-1].repeat(segments.sizes(offsets)))
