"""Searching among boundaries.

A grid over the boundaries says where each search starts. That leaves a binary search among the
boundaries of one slot of the grid, which has no branch and takes each step for many values at once.
"""

from typing import Any

import numpy as np
from numba import int32, uint32, uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly

_CHUNK = 512  # values searched side by side


def search(values: np.ndarray, boundaries: np.ndarray) -> np.ndarray:
    if not len(boundaries):
        return np.zeros(len(values), np.int32)
    # Nothing is filled in here: each NumPy call would hand the GIL to another thread and wait to
    # get it back.
    buckets = np.empty(len(values), np.int32)
    padded = np.empty(3 * len(boundaries) + 2, boundaries.dtype)
    starts = np.empty(min(4 * len(boundaries), len(values)) + 2, np.int32)
    _search(readonly(values), readonly(boundaries), padded, starts, buckets)
    return buckets


@kernel
def _bent(value: float, centre: float) -> float:
    """The fourth root of the distance from the centre, with its sign.

    Each step keeps the order of values.
    """
    distance: Any = np.float32(np.float64(value) - centre)
    return np.float64(np.copysign(np.sqrt(np.sqrt(abs(distance))), distance))


@kernel
def _slot(value: float, origin: float, scale: float, last: float) -> int:
    """The value's slot on an even grid.

    It never falls as the value rises, and is in range even for NaN.
    """
    position: Any = (np.float64(value) - origin) * scale
    position = position if position > 0.0 else 0.0
    return int32(position if position < last else last)


@kernel
def _lay_grid(
    boundaries: np.ndarray, centre: float, starts: np.ndarray
) -> tuple[float, float, int, int]:
    """Fills in how many boundaries are before each slot. A finite `centre` bends the grid.

    Returns its origin and scale, the most boundaries in a slot, and how many are in *crowded*
    slots, which have over two.
    """
    count = len(boundaries)
    last_slot = len(starts) - 2
    is_bent = np.isfinite(centre)
    num_outliers = count // 128  # at each end
    origin: Any = np.float64(boundaries[num_outliers])
    end: Any = np.float64(boundaries[count - 1 - num_outliers])
    if is_bent:
        origin = _bent(origin, centre)
        end = _bent(end, centre)
    scale = last_slot / (end - origin) if end > origin else 0.0

    for slot in range(len(starts)):
        starts[slot] = 0
    for boundary in boundaries:
        position = _bent(boundary, centre) if is_bent else np.float64(boundary)
        starts[_slot(position, origin, scale, last_slot) + 1] += 1

    most_in_a_slot = 0
    num_crowded = 0
    for slot in range(last_slot + 1):
        in_slot = starts[slot + 1]
        most_in_a_slot = max(most_in_a_slot, in_slot)
        if in_slot > 2:
            num_crowded += in_slot
        starts[slot + 1] += starts[slot]
    return origin, scale, most_in_a_slot, num_crowded


@kernel
def _search(
    values: np.ndarray,
    boundaries: np.ndarray,
    padded: np.ndarray,
    starts: np.ndarray,
    buckets: np.ndarray,
) -> None:
    count = len(boundaries)
    last_slot = len(starts) - 2
    for i in range(len(padded)):  # so that no step needs to check for the end
        padded[i] = boundaries[min(i, count - 1)]

    # Long tails crowd an even grid, so it may be bent around the low end, or else around the
    # middle.
    centre = np.nan
    fewest_crowded = count + 1
    for candidate in (np.nan, np.float64(boundaries[0]), np.float64(boundaries[count // 2])):
        origin, scale, most_in_a_slot, num_crowded = _lay_grid(boundaries, candidate, starts)
        if num_crowded < fewest_crowded:
            centre = candidate
            fewest_crowded = num_crowded
        if 16 * num_crowded < count:
            break
    else:
        origin, scale, most_in_a_slot, num_crowded = _lay_grid(boundaries, centre, starts)
    num_steps = 0
    while (1 << num_steps) <= most_in_a_slot:
        num_steps += 1

    for first in range(0, len(values), _CHUNK):
        chunk = values[first : first + _CHUNK]
        positions = buckets[first : first + _CHUNK]  # slots at first
        if np.isfinite(centre):
            for i in range(len(chunk)):
                positions[i] = _slot(_bent(chunk[i], centre), origin, scale, last_slot)
        else:
            for i in range(len(chunk)):
                positions[i] = _slot(chunk[i], origin, scale, last_slot)
        if 16 * num_crowded < count:
            _finish_nearby(chunk, positions, starts, padded)
            continue

        for i in range(len(chunk)):
            positions[i] = starts[uint32(positions[i])]
        for bit in range(num_steps - 1, -1, -1):
            ahead = padded[(1 << bit) - 1 :]
            for i in range(len(chunk)):
                can_advance = ahead[uint32(positions[i])] <= chunk[i]
                positions[i] += int32(can_advance) << int32(bit)
        for i in range(len(chunk)):
            positions[i] = min(positions[i], count)


@kernel
def _finish_nearby(
    values: np.ndarray, positions: np.ndarray, starts: np.ndarray, padded: np.ndarray
) -> None:
    """Turns the slots in `positions` into buckets, where few slots are crowded."""
    for i in range(len(values)):
        value = values[i]
        slot = uint32(positions[i])
        first = uint64(starts[slot])
        if padded[first + uint64(2)] <= value:
            low = np.int64(first)
            high = np.int64(starts[slot + 1])
            while low < high:
                middle = (low + high) >> 1
                if padded[middle] <= value:
                    low = middle + 1
                else:
                    high = middle
            positions[i] = low
        else:
            passes_first = uint64(padded[first] <= value)
            passes_second = uint64(padded[first + uint64(1)] <= value)
            positions[i] = first + passes_first + passes_second
