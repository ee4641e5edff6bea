"""The rule that picks distinct boundaries which leave no bucket empty.

`docs/reference/boundaries.md` defines it.

It works on many features at once: each is a segment of masses, one for each distinct value.
"""

import itertools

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
    """Where each segment's buckets start.

    Args:
        masses: The weight of each value. None means equal ones.
        offsets: Where each segment starts, and where the last ends.
        buckets: How many each segment is to have.
        lumps: Marks masses that stand for any number of values. A bucket then starts somewhere
            within a chosen lump.

    Returns:
        For each value, whether it starts a bucket other than its segment's first. For each segment,
        whether it is *undecided*: the rule would have to know the values within a lump.
    """
    sizes = segments.sizes(offsets)
    bucket_masses = segments.sums(masses, offsets) / buckets
    is_start = np.zeros(offsets[-1], bool)
    is_undecided = np.zeros(len(sizes), bool)

    # With no more values than buckets, each value has its own.
    has_few = sizes <= buckets
    second_values = offsets[:-1][has_few] + 1
    is_start[segments.ranges(second_values, np.maximum(sizes[has_few] - 1, 0))] = True
    is_even = ~has_few

    if masses is not None:
        if lumps is not None:
            heaviest_lump = segments.reduce(np.maximum, masses * lumps, offsets)
            is_undecided = (heaviest_lump > bucket_masses) | (has_few & (heaviest_lump > 0))
        uneven = _with_frequent_values(
            masses,
            offsets,
            buckets,
            bucket_masses,
            among=is_even & ~is_undecided,
        )
        if len(uneven):
            positions = segments.ranges(offsets[uneven], sizes[uneven])
            their_lumps = np.zeros(len(positions), bool) if lumps is None else lumps[positions]
            is_start[positions], is_even[uneven], is_undecided[uneven] = _around_frequent(
                masses[positions],
                segments.offsets_of(sizes[uneven]),
                buckets[uneven],
                their_lumps,
            )

    even = np.flatnonzero(is_even)
    is_start[_even_starts(masses, offsets, even, buckets, bucket_masses)] = True
    return is_start, is_undecided


def _with_frequent_values(
    masses: np.ndarray,
    offsets: np.ndarray,
    buckets: np.ndarray,
    bucket_masses: np.ndarray,
    among: np.ndarray,
) -> np.ndarray:
    """The segments in which a value outweighs a bucket, and could have one to itself."""
    heaviest = segments.reduce(np.maximum, masses, offsets)
    uneven = np.flatnonzero(among & (heaviest > bucket_masses * _TOLERANCE))
    # With two buckets, only a value at an end can have one to itself.
    first_masses = masses[offsets[uneven]]
    last_masses = masses[offsets[uneven + 1] - 1]
    is_at_an_end = np.maximum(first_masses, last_masses) == heaviest[uneven]
    return uneven[(buckets[uneven] > 2) | is_at_an_end]


def _around_frequent(
    masses: np.ndarray,
    offsets: np.ndarray,
    buckets: np.ndarray,
    lumps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sets frequent values apart, and cuts the runs of values between them.

    Returns the starts, the segments in which no value could be set apart, and the undecided ones.
    """
    is_alone, is_undecided = _frequent(masses, offsets, buckets, lumps)
    has_none_alone = segments.count(is_alone, offsets) == 0

    is_start = segments.run_starts(is_alone, offsets) | is_alone
    run_offsets = np.append(np.flatnonzero(is_start), len(masses))
    run_sizes = segments.sizes(run_offsets)
    first_runs = run_offsets.searchsorted(offsets)
    segment_of_run = segments.owners(first_runs)
    buckets_of_run = _apportion(
        segments.sums(masses, run_offsets),
        run_sizes,
        segments.count(lumps, run_offsets),
        first_runs,
        buckets,
    )
    is_start[offsets[:-1]] = False

    runs_to_cut = np.flatnonzero((buckets_of_run > 1) & ~has_none_alone[segment_of_run])
    if len(runs_to_cut):
        positions = segments.ranges(run_offsets[runs_to_cut], run_sizes[runs_to_cut])
        is_inner_start, is_run_undecided = bucket_starts(
            masses[positions],
            segments.offsets_of(run_sizes[runs_to_cut]),
            buckets_of_run[runs_to_cut],
            lumps[positions] if lumps.any() else None,
        )
        is_start[positions[is_inner_start]] = True
        is_undecided[segment_of_run[runs_to_cut[is_run_undecided]]] = True
    return is_start, has_none_alone, is_undecided


def _frequent(
    masses: np.ndarray,
    offsets: np.ndarray,
    buckets: np.ndarray,
    lumps: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The values that get a bucket of their own, and the segments that are undecided.

    Each turn looks at the next heaviest value of every segment that is still active.
    """
    order = _heaviest_first(masses, offsets)
    reversed_offsets = len(masses) - offsets[::-1]
    mass_from_here_on = running_sums(masses[order[::-1]], reversed_offsets)[::-1]

    is_alone = np.zeros(len(masses) + 1, bool)  # one more, as the last value's neighbour
    is_undecided = np.zeros(len(buckets), bool)
    buckets_left = buckets.copy()
    num_runs = np.ones(len(buckets), np.int64)  # of values that are not alone
    mass_passed_over = np.zeros(len(buckets))

    active = np.arange(len(buckets))
    for rank in itertools.count():
        active = active[rank < buckets[active]]
        if not len(active):
            break
        in_order = offsets[active] + rank
        values = order[in_order]
        mass_left = mass_from_here_on[in_order] + mass_passed_over[active]
        is_heavy = masses[values] > mass_left / buckets_left[active] * _TOLERANCE
        is_undecided[active[is_heavy & lumps[values]]] = True
        is_frequent = is_heavy & ~lumps[values]
        active = active[is_frequent]
        values = values[is_frequent]

        # It gets a bucket if that leaves one for each run of values beside it.
        has_run_before = (values > offsets[active]) & ~is_alone[values - 1]
        has_run_after = (values + 1 < offsets[active + 1]) & ~is_alone[values + 1]
        new_num_runs = num_runs[active] - 1 + has_run_before + has_run_after
        fits = new_num_runs < buckets_left[active]
        is_alone[values] = fits
        num_runs[active[fits]] = new_num_runs[fits]
        buckets_left[active] -= fits
        mass_passed_over[active] += masses[values] * ~fits
    return is_alone[:-1], is_undecided


def _apportion(
    run_masses: np.ndarray,
    run_sizes: np.ndarray,
    run_lumps: np.ndarray,
    first_runs: np.ndarray,
    buckets: np.ndarray,
) -> np.ndarray:
    """How many of its segment's buckets each run gets.

    Each gets one. The spare ones go, one at a time, to the run whose buckets are then the heaviest.
    So a run bids its mass, half of it, a third and so on, and the highest bids win.
    """
    runs_per_segment = segments.sizes(first_runs)
    spare_buckets = buckets - runs_per_segment
    usable_buckets = run_sizes - (run_lumps == 0)
    num_bids = np.minimum(usable_buckets, spare_buckets.repeat(runs_per_segment))

    bidders = np.arange(len(num_bids)).repeat(num_bids)
    bids = run_masses[bidders] / segments.ranges(1, num_bids)
    bid_offsets = segments.offsets_of(num_bids)[first_runs]
    order = _heaviest_first(bids, bid_offsets)
    num_winning = np.minimum(spare_buckets, segments.sizes(bid_offsets))
    winning_bids = order[segments.ranges(bid_offsets[:-1], num_winning)]
    return 1 + np.bincount(bidders[winning_bids], minlength=len(num_bids))


def _even_starts(
    masses: np.ndarray | None,
    offsets: np.ndarray,
    chosen: np.ndarray,
    buckets: np.ndarray,
    bucket_masses: np.ndarray,
) -> np.ndarray:
    """The positions of the `chosen` segments' quantiles.

    They are moved only where a frequent value could not have a bucket of its own.
    """
    num_cuts = buckets[chosen] - 1
    segment = chosen.repeat(num_cuts)
    buckets_before = segments.ranges(1, num_cuts)
    cuts = select_ranks(masses, offsets, segment, buckets_before / buckets[segment])
    if masses is None:
        return cuts

    heavy = np.flatnonzero(masses[cuts] > bucket_masses[segment] * _TOLERANCE)
    if len(heavy):
        # Such a value goes to the side that it overlaps most.
        middles = running_sums(masses, offsets)[cuts[heavy]] - masses[cuts[heavy]] / 2
        ideal_ranks = buckets_before[heavy] * bucket_masses[segment[heavy]]
        cuts[heavy] += middles < ideal_ranks

    # No bucket is empty if `cuts - buckets_before` never falls, and leaves room at both ends.
    # Those of one segment do not reach the next one's, so one running maximum serves all.
    lowest = offsets[segment]
    highest = offsets[segment + 1] - buckets[segment]
    shifted = np.minimum(np.maximum(cuts - buckets_before, lowest), highest)
    return np.asarray(np.maximum.accumulate(shifted) + buckets_before)


def _heaviest_first(weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """The positions of each segment from the heaviest down. Equal ones keep their order."""
    [within] = segments.along(lambda rows: [rows.argsort(kind="stable")], offsets, -weights)
    segment_starts = offsets[:-1].repeat(segments.sizes(offsets))
    return np.asarray(within + segment_starts)
