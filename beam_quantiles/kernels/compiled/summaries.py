"""Merging, pruning and decoding the entries of summaries."""

import numpy as np
from numba import uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly
from beam_quantiles.kernels.reference import UNSIGNED, Decoded

# The rows of a matrix of weights.
_WEIGHT = 0
_ABOVE = 1
_BELOW = 2


def merge(
    runs: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    groups: np.ndarray,
) -> tuple[np.ndarray, ...]:
    offsets = np.zeros(len(groups), np.int64)
    merged = np.empty_like(values)
    sums = np.empty((3, len(values)))
    _merge(*map(readonly, (runs, values, weight, above, below, groups)), offsets, merged, sums)
    count = offsets[-1]
    return (
        offsets,
        merged[:count],
        sums[_WEIGHT, :count],
        sums[_ABOVE, :count],
        sums[_BELOW, :count],
    )


def prune(
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    shares: np.ndarray | None,
) -> tuple[np.ndarray, ...]:
    kept = np.empty(len(weight), np.int64)
    weights = np.empty((3, len(weight)))
    count = _prune(*map(readonly, (weight, above, below, offsets, limits)), shares, kept, weights)
    return kept[:count], *weights[:, :count].copy()


def decode(planes: np.ndarray, dtype: np.dtype, whole: bool) -> Decoded:
    num_arrays, _, size = planes.shape
    values = np.empty(size, dtype)
    weights = np.empty((num_arrays - 1, size))
    sums = np.empty(num_arrays - 1)
    value_bits = values.view(UNSIGNED[dtype.itemsize])
    are_rising = _decode(planes, whole, values, value_bits, weights, weights.view(np.int64), sums)
    return values, weights, are_rising, sums.tolist()


@kernel
def _merge(
    runs: np.ndarray,
    values: np.ndarray,
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    groups: np.ndarray,
    offsets: np.ndarray,
    merged: np.ndarray,
    sums: np.ndarray,
) -> None:
    # Values, and where each came from. The passes of the merge go back and forth between two rows.
    buffers = np.empty((2, len(values)), values.dtype)
    origins = np.empty((2, len(values)), np.int64)
    for i in range(len(values)):
        buffers[0, i] = values[i]
        origins[0, i] = i

    count = uint64(0)
    for group in range(len(groups) - 1):
        edges = runs[groups[group] : groups[group + 1] + 1]
        side = _merge_runs(buffers, origins, edges)
        group_start = count
        for i in range(uint64(edges[0]), uint64(edges[-1])):
            if count == group_start or buffers[side, i] != merged[count - uint64(1)]:
                merged[count] = buffers[side, i]
                sums[_WEIGHT, count] = 0.0
                sums[_ABOVE, count] = 0.0
                sums[_BELOW, count] = 0.0
                count += uint64(1)
            source = uint64(origins[side, i])
            target = count - uint64(1)
            sums[_WEIGHT, target] += weight[source]
            sums[_ABOVE, target] += above[source]
            sums[_BELOW, target] += below[source]
        offsets[group + 1] = count


@kernel
def _merge_runs(buffers: np.ndarray, origins: np.ndarray, edges: np.ndarray) -> int:
    """Merges neighbouring runs until one is left. Returns the row of the buffers that has it."""
    num_runs = len(edges) - 1
    side = 0
    width = 1  # of the runs that are merged in this pass, in original runs
    while width < num_runs:
        values = buffers[side]
        value_origins = origins[side]
        merged = buffers[1 - side]
        merged_origins = origins[1 - side]
        for run in range(0, num_runs, 2 * width):
            i = uint64(edges[run])
            j = middle = uint64(edges[min(run + width, num_runs)])
            end = uint64(edges[min(run + 2 * width, num_runs)])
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
def _prune(
    weight: np.ndarray,
    above: np.ndarray,
    below: np.ndarray,
    offsets: np.ndarray,
    limits: np.ndarray,
    shares: np.ndarray | None,
    kept: np.ndarray,
    weights: np.ndarray,
) -> int:
    count = 0
    for segment, limit in enumerate(limits):
        least_rank = most_rank = 0.0  # in units of the limit
        allowed_rank = -1.0
        dropped_above = dropped_below = 0.0  # since the last value that was kept
        end = uint64(offsets[segment + 1])
        for i in range(uint64(offsets[segment]), end):
            clipped = min(weight[i], 2 * limit) / limit
            least_rank += clipped + below[i] / limit
            most_rank += clipped + above[i] / limit
            # A limit of 0 makes the ranks NaN, so that nothing is dropped.
            if most_rank <= allowed_rank and i + uint64(1) != end:
                dropped_above += weight[i] + above[i]
                dropped_below += weight[i] + below[i]
                continue

            if count:
                weights[_ABOVE, count - 1] += dropped_above
            kept[count] = i
            weights[_WEIGHT, count] = weight[i]
            weights[_ABOVE, count] = above[i]
            weights[_BELOW, count] = dropped_below + below[i]
            count += 1
            allowed_rank = least_rank + (1.0 if shares is None else shares[i])
            dropped_above = dropped_below = 0.0
    return count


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
