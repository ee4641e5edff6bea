"""Searching among boundaries, and tallying what falls between them."""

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
    found, padded = (
        np.empty(len(values), np.int32),
        np.empty(3 * len(boundaries) + 2, boundaries.dtype),
    )
    starts = np.empty(min(4 * len(boundaries), len(values)) + 2, np.int32)
    _search(readonly(values), readonly(boundaries), padded, starts, found)
    return found


def sift(
    values: np.ndarray, weights: np.ndarray | None, pivots: np.ndarray, room: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    zone_of, zones = search(values, pivots), np.empty(len(room))
    count = _tally(
        readonly(values),
        None if weights is None else readonly(weights),
        readonly(pivots),
        room,
        zone_of,
        zones,
    )
    refused = zone_of[:count]
    return zones, values[refused], None if weights is None else weights[refused]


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
    """Fills in how many boundaries are before each slot.

    The grid is bent around `centre`, if that is finite.

    Returns its origin and scale, the most boundaries in a slot, and how many are in slots with over
    two.
    """
    count, last, bends = len(boundaries), len(starts) - 2, np.isfinite(centre)
    low, high = (
        np.float64(boundaries[count // 128]),
        np.float64(boundaries[count - 1 - count // 128]),
    )
    origin, end = (_bent(low, centre), _bent(high, centre)) if bends else (low, high)
    scale = last / (end - origin) if end > origin else 0.0
    for slot in range(len(starts)):
        starts[slot] = 0
    for boundary in boundaries:
        starts[
            _slot(_bent(boundary, centre) if bends else np.float64(boundary), origin, scale, last)
            + 1
        ] += 1
    crowd = crowded = 0
    for slot in range(last + 1):
        crowd = max(crowd, starts[slot + 1])
        crowded += starts[slot + 1] if starts[slot + 1] > 2 else 0
        starts[slot + 1] += starts[slot]
    return origin, scale, crowd, crowded


@kernel
def _search(
    values: np.ndarray,
    boundaries: np.ndarray,
    padded: np.ndarray,
    starts: np.ndarray,
    found: np.ndarray,
) -> None:
    # A grid over the boundaries says where each search starts. That leaves a binary search among
    # the boundaries of one slot, which has no branch and takes each step for many values side by
    # side.
    count, last = len(boundaries), len(starts) - 2
    for i in range(len(padded)):
        padded[i] = boundaries[min(i, count - 1)]
    # Long tails crowd an even grid, so it may be bent around the low end, or else around the
    # middle.
    centre, fewest = np.nan, count + 1
    for candidate in (np.nan, np.float64(boundaries[0]), np.float64(boundaries[count // 2])):
        origin, scale, crowd, crowded = _lay_grid(boundaries, candidate, starts)
        if crowded < fewest:
            centre, fewest = candidate, crowded
        if 16 * crowded < count:
            break
    else:
        origin, scale, crowd, crowded = _lay_grid(boundaries, centre, starts)
    depth = 0
    while (1 << depth) <= crowd:
        depth += 1
    for first in range(0, len(values), _CHUNK):
        x, at = values[first : first + _CHUNK], found[first : first + _CHUNK]
        if np.isfinite(centre):
            for i in range(len(x)):
                at[i] = _slot(_bent(x[i], centre), origin, scale, last)
        else:
            for i in range(len(x)):
                at[i] = _slot(x[i], origin, scale, last)
        if 16 * crowded < count:
            _finish_nearby(x, at, starts, padded)
            continue
        for i in range(len(x)):
            at[i] = starts[uint32(at[i])]
        for bit in range(depth - 1, -1, -1):
            ahead = padded[(1 << bit) - 1 :]
            for i in range(len(x)):
                at[i] += int32(ahead[uint32(at[i])] <= x[i]) << int32(bit)
        for i in range(len(x)):
            at[i] = min(at[i], count)


@kernel
def _finish_nearby(
    values: np.ndarray, at: np.ndarray, starts: np.ndarray, padded: np.ndarray
) -> None:
    """From slots in `at` to search results, where few slots have more than two boundaries."""
    for i in range(len(values)):
        value, slot = values[i], uint32(at[i])
        first = uint64(starts[slot])
        if padded[first + uint64(2)] <= value:
            low, high = np.int64(first), np.int64(starts[slot + 1])
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if padded[middle] <= value else (low, middle)
            at[i] = low
        else:
            at[i] = (
                first + uint64(padded[first] <= value) + uint64(padded[first + uint64(1)] <= value)
            )


@kernel
def _tally(
    values: np.ndarray,
    weights: np.ndarray | None,
    pivots: np.ndarray,
    room: np.ndarray,
    zone_of: np.ndarray,
    zones: np.ndarray,
) -> int:
    """Fills `zones` from the search results in `zone_of`, which ends up starting with the refused
    positions.
    """
    for zone in range(len(zones)):
        zones[zone] = 0.0
    for i in range(len(values)):
        at_or_below = zone_of[i]
        found = uint64(2 * at_or_below - (pivots[uint64(max(at_or_below - 1, 0))] == values[i]))
        zone_of[i] = found
        zones[found] += 1.0 if weights is None else weights[i]
    full = refused = 0
    for zone in range(len(zones)):
        if zones[zone] > room[zone]:
            zones[zone], full = -1.0, full + 1
    for i in range(len(values) if full else 0):
        if zones[uint64(zone_of[i])] < 0.0:
            zone_of[uint64(refused)] = i
            refused += 1
    for zone in range(len(zones)):
        zones[zone] = max(zones[zone], 0.0)
    return refused
