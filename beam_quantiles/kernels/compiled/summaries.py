"""Merging, pruning and decoding the entries of summaries."""

import numpy as np
from numba import int64, uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly
from beam_quantiles.kernels.edges import EXPONENT_BIAS, MANTISSA_BITS, with_last_before_holes
from beam_quantiles.kernels.reference import UNSIGNED, Decoded

# The rows of a matrix of weights.
_WEIGHT = 0
_ABOVE = 1
_BELOW = 2
_UNDER_EDGE = 3
_NUM_LEVELS = 64
_AT_ONCE = 4  # ranks that are compared without a branch, which could not be predicted


def merge(
    runs: np.ndarray,
    keys: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    under_edge: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, ...]:
    offsets = np.zeros(len(groups), np.int64)
    merged = np.empty_like(keys)
    sums = np.zeros((4, len(keys)))
    arrays = map(readonly, (runs, keys, weight, above, below, under_edge, groups))
    _merge(*arrays, offsets, merged, sums)
    count = offsets[-1]
    return offsets, merged[:count], *sums[:, :count]


def cuts(keys: np.ndarray, offsets: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    is_kept = np.zeros(len(keys), bool)
    _mark_cuts(*map(readonly, (keys, offsets, starts, ends)), is_kept)
    return np.flatnonzero(is_kept)


def prune(
    offsets: np.ndarray,
    keys: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    under_edge: np.ndarray,
    limits: np.ndarray,
    shares: np.ndarray | None,
) -> tuple[np.ndarray, ...]:
    offsets, keys, weight, above, below, under_edge, limits = map(
        readonly, (offsets, keys, weight, above, below, under_edge, limits)
    )
    starts, ends = _heavy_stretches(offsets, weight, above, below, limits, shares)
    kept = with_last_before_holes(keys, cuts(keys, offsets, starts, ends), below)
    weights = np.zeros((4, len(kept)))
    _drop(keys, weight, above, below, under_edge, kept, weights)
    return kept, *weights


def decode(planes: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    num_arrays, _, size = planes.shape
    values = np.empty(size, dtype)
    weights = np.empty((num_arrays - 1, size))
    sums = np.empty(num_arrays - 1)
    value_bits = values.view(UNSIGNED[dtype.itemsize])
    are_rising = _decode(planes, whole, values, value_bits, weights, weights.view(np.int64), sums)
    return values, weights, are_rising, sums.tolist()


@kernel
def _differing(low: int, high: int) -> int:
    """The bits in which two keys differ. Among neighbours, the higher level has the larger."""
    return uint64(low ^ high)


@kernel
def _level(low: int, high: int) -> int:
    """As `edges.levels`."""
    differing = _differing(low, high) | uint64(1)
    differing &= ~(differing >> uint64(1))
    exponent = np.float64(differing).view(np.uint64) >> uint64(MANTISSA_BITS)
    return exponent - uint64(EXPONENT_BIAS)


@kernel
def _merge(
    runs: np.ndarray,
    keys: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    under_edge: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    merged: np.ndarray,
    sums: np.ndarray,
) -> None:
    # Keys, and where each came from. The passes of the merge go back and forth between two rows.
    buffers = np.empty((2, len(keys)), np.int64)
    origins = np.empty((2, len(keys)), np.int64)
    for i in range(len(keys)):
        buffers[0, i] = keys[i]
        origins[0, i] = i
    # A key's edge is the latest of its level, so no search is needed to find it among the merged.
    latest_of_level = np.zeros(_NUM_LEVELS, np.uint64)

    count = uint64(0)
    for group in range(len(groups) - 1):
        run_offsets = runs[groups[group] : groups[group + 1] + 1]
        side = _merge_runs(buffers, origins, run_offsets)
        group_start = count
        previous_key = 0
        for i in range(uint64(run_offsets[0]), uint64(run_offsets[-1])):
            key = buffers[side, i]
            if count == group_start or key != previous_key:
                latest_of_level[_level(previous_key, key)] = count
                merged[count] = previous_key = key
                count += uint64(1)
            source = uint64(origins[side, i])
            target = count - uint64(1)
            sums[_WEIGHT, target] += weight[source]
            sums[_ABOVE, target] += above[source]
            sums[_BELOW, target] += below[source] - under_edge[source]
            # The first of a run has no edge, and nothing under it.
            key_before = keys[source - uint64(source > 0)]
            sums[_UNDER_EDGE, latest_of_level[_level(key_before, key)]] += under_edge[source]
        offsets[group + 1] = count

    for i in range(count):
        sums[_BELOW, i] += sums[_UNDER_EDGE, i]


@kernel
def _merge_runs(buffers: np.ndarray, origins: np.ndarray, offsets: np.ndarray) -> int:
    """Merges neighbouring runs until one is left. Returns the row of the buffers that has it."""
    num_runs = len(offsets) - 1
    side = 0
    width = 1  # of the runs that are merged in this pass, in original runs
    while width < num_runs:
        values = buffers[side]
        value_origins = origins[side]
        merged = buffers[1 - side]
        merged_origins = origins[1 - side]
        for run in range(0, num_runs, 2 * width):
            i = uint64(offsets[run])
            j = middle = uint64(offsets[min(run + width, num_runs)])
            end = uint64(offsets[min(run + 2 * width, num_runs)])
            for target in range(i, end):
                if (i < middle) & (j < end):
                    takes_right = uint64(values[j] < values[i])
                else:
                    takes_right = uint64(i == middle)
                # As arithmetic, because a branch here cannot be predicted.
                source = i + takes_right * (j - i)
                merged[target] = values[source]
                merged_origins[target] = value_origins[source]
                i = i + uint64(1) - takes_right
                j = j + takes_right
        side = 1 - side
        width *= 2
    return side


@kernel
def _heavy_stretches(
    offsets: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    limits: np.ndarray,
    shares: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """From each position, the shortest stretch that is too heavy for a gap, if there is one."""
    allowed_ranks = np.empty(len(weight))  # in units of the limit
    most_ranks = np.empty(len(weight) + _AT_ONCE)
    starts = np.empty(len(weight), np.int64)
    ends = np.empty(len(weight), np.int64)
    count = uint64(0)
    for segment in range(len(limits)):
        limit = limits[segment] if limits[segment] > 0 else np.nan  # within which nothing fits
        first = uint64(offsets[segment])
        beyond = uint64(offsets[segment + 1])
        least_rank = most_rank = 0.0
        for i in range(first, beyond):
            clipped = min(weight[i], 2 * limit)
            least_rank += (clipped + below[i]) / limit
            most_rank += (clipped + above[i]) / limit
            allowed_ranks[i] = least_rank + (1.0 if shares is None else shares[i])
            most_ranks[i] = most_rank

        most_ranks[beyond : beyond + uint64(_AT_ONCE)] = np.inf

        end = first
        for start in range(first, beyond):
            end = max(end, start + uint64(1))
            while end < beyond:
                num_fitting = uint64(0)
                for ahead in range(_AT_ONCE):
                    num_fitting += uint64(most_ranks[end + uint64(ahead)] <= allowed_ranks[start])
                end += num_fitting
                if num_fitting < _AT_ONCE:
                    break
            starts[count] = start
            ends[count] = end
            count += uint64(end < beyond)
    return starts[:count], ends[:count]


@kernel
def _mark_cuts(
    keys: np.ndarray, offsets: np.ndarray, starts: np.ndarray, ends: np.ndarray, is_kept: np.ndarray
) -> None:
    for segment in range(len(offsets) - 1):
        if offsets[segment] < offsets[segment + 1]:
            is_kept[offsets[segment]] = is_kept[offsets[segment + 1] - 1] = True

    # The stretches that do not share their edge with the one before.
    new = np.empty(len(starts), np.uint64)
    count = previous_bits = previous_end = uint64(0)
    for stretch in range(len(starts)):
        start = uint64(starts[stretch])
        end = uint64(ends[stretch])
        bits = _differing(keys[start], keys[end])
        new[count] = stretch
        count += uint64((bits ^ previous_bits >= bits & previous_bits) | (start >= previous_end))
        previous_bits = bits
        previous_end = end

    for stretch in new[:count]:
        position = uint64(starts[stretch])
        end = uint64(ends[stretch])
        level = int64(_level(keys[position], keys[end]))
        edge = keys[end] >> level << level
        length = end - position + uint64(1)
        while length > uint64(1):  # a binary search
            half = length >> uint64(1)
            position += half * uint64(keys[position + half - uint64(1)] < edge)
            length -= half
        is_kept[position] = True


@kernel
def _drop(
    keys: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    under_edge: np.ndarray,
    kept: np.ndarray,
    weights: np.ndarray,
) -> None:
    """Fills in the `weights` of the kept positions, with those of the others in the gaps."""
    previous = uint64(0)
    for number in range(len(kept)):
        position = uint64(kept[number])
        dropped_above = dropped_below = 0.0
        for i in range(previous + uint64(1), position):
            dropped_above += weight[i] + above[i]
            dropped_below += weight[i] + below[i]
        weights[_WEIGHT, number] = weight[position]
        weights[_ABOVE, number] = above[position]
        weights[_BELOW, number] = dropped_below + below[position]
        if number:
            weights[_ABOVE, number - 1] += dropped_above
            last_dropped = keys[position - uint64(1)]
            if _differing(last_dropped, keys[previous]) < _differing(last_dropped, keys[position]):
                over_edge = below[position] - under_edge[position]
                weights[_UNDER_EDGE, number] = weights[_BELOW, number] - over_edge
        previous = position


@kernel
def _word(planes: np.ndarray, array: int, i: int) -> int:
    word = uint64(0)
    for byte in range(8):
        word |= uint64(planes[array, byte, i]) << uint64(8 * byte)
    return word


@kernel
def _decode(
    planes: np.ndarray,
    whole: bool,
    values: np.ndarray,
    value_bits: np.ndarray,
    weights: np.ndarray,
    weight_bits: np.ndarray,
    sums: np.ndarray,
) -> bool:
    """The two `bits` are views of `values` and `weights`. Returns whether the values rise."""
    for array in range(len(weights)):
        for i in range(len(values)):
            weight_bits[array, i] = _word(planes, array + 1, i)
        total = 0.0
        signs = 0
        for i in range(len(values)):
            signs |= weight_bits[array, i]
            weight = np.float64(weight_bits[array, i]) if whole else weights[array, i]
            weights[array, i] = weight
            total += weight
        sums[array] = total if signs >= 0 else np.nan

    for i in range(len(values)):
        value_bits[i] = _word(planes, 0, i)
    word = uint64(0)
    for i in range(len(values)):
        word += value_bits[i]
        value_bits[i] = word
    num_rises = 0
    for i in range(len(values) - 1):
        num_rises += values[i + 1] > values[i]
    return not len(values) or (num_rises == len(values) - 1 and values[0] == values[0])
