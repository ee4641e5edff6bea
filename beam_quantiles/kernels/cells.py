"""The kernel `deal` in NumPy, and what it works with: cells, and how values find theirs.

A value's *slot* is the sign, the exponent and the first two mantissa bits of its distance from a
centre, as a float32. So slots are narrow near the centre and wide far from it, and finding one
takes no search. Each slot is cut evenly into cells. Every step keeps the order of values, however
it rounds, so no value is in an earlier cell than a smaller one.
"""

from typing import NamedTuple

import numpy as np

from beam_quantiles.kernels import segments

SLOT_SHIFT = 21  # of a float32's bits
NUM_SLOTS = 1 << (32 - SLOT_SHIFT)
# All slots in the order of their values. The bits of a negative float rise as it falls.
SLOTS_IN_ORDER = np.append(np.arange(NUM_SLOTS // 2, NUM_SLOTS)[::-1], np.arange(NUM_SLOTS // 2))
# A distance d is in the cell `d * scale + offset`, but no less than `first` and at most `last`.
SLOT = np.dtype([("scale", "f8"), ("offset", "f8"), ("first", "f8"), ("last", "f8")])
MOST_ROUNDS = 8  # of refusing cells, each of which lowers the limit of the others
_CHUNK = 8_192  # values whose slots stay in the cache
_GLANCE = 512  # values, that show whether there are many ties


class Layout(NamedTuple):
    """Says which cell each value is in. All its numbers are finite, and each scale is positive."""

    centre: float
    slots: np.ndarray  # of `SLOT`
    num_cells: int


class Limits(NamedTuple):
    """How heavy a cell with several distinct values may be.

    Attributes:
        share: Of the weight in all cells, but for heavy ones that hold a single value.
        tail_share: Of the weight that came to the cells before it, and of that after it, whether
            they took it or not. It may be infinite.
        exact_up_to: The number of filled cells up to which there may be no such cell at all.
    """

    share: float
    tail_share: float
    exact_up_to: float


class Dealt(NamedTuple):
    """What `deal` gives."""

    cells: np.ndarray
    offered: np.ndarray  # the weight that has come to each cell; only counted under a `tail_share`
    values: np.ndarray  # that were refused, in any order
    weights: np.ndarray | None


def empty(count: int, dtype: np.dtype) -> np.ndarray:
    """Cells, each with its `weight`, its least value `low` and its greatest value `high`.

    The fields lie side by side, so that adding a value touches one line of the cache.
    """
    cells = np.zeros(count, [("weight", "f8"), ("low", dtype), ("high", dtype)])
    is_float = dtype.kind == "f"
    cells["low"] = np.inf if is_float else np.iinfo(dtype).max
    cells["high"] = -np.inf if is_float else np.iinfo(dtype).min
    return cells


@np.errstate(over="ignore")
def distances_of(values: np.ndarray, centre: float) -> np.ndarray:
    """A distance of 0 has no sign, even that of -0.0 from 0.0."""
    return np.add(values, -centre + 0.0, dtype=np.float64)


@np.errstate(over="ignore", under="ignore")
def slots_of(distances: np.ndarray) -> np.ndarray:
    return (distances.astype(np.float32).view(np.uint32) >> SLOT_SHIFT).astype(np.intp)


def deal(
    values: np.ndarray,
    weights: np.ndarray | None,
    layout: Layout,
    cells: np.ndarray,
    offered: np.ndarray,
    limits: Limits,
) -> Dealt:
    """Adds each value to its cell. One that would then be too heavy refuses all its new values.

    There is a value, none is NaN, and no argument is changed.
    """
    repeats = None
    if weights is None and _has_many_ties(values):  # which NumPy sorts faster than it looks them up
        values = np.sort(values)
        tie_edges = np.append(np.flatnonzero(segments.run_starts(values)), len(values))
        values = values[tie_edges[:-1]]
        repeats = segments.sizes(tie_edges)

    numbers, low, high = _placed(values, layout, cells)
    added = np.bincount(numbers, weights if repeats is None else repeats, len(cells))
    if limits.tail_share < np.inf:
        offered = offered + added
    is_refusing = _refusing(cells["weight"], added, low < high, offered, limits)

    filled = np.empty_like(cells)
    filled["weight"] = cells["weight"] + added
    filled["low"] = low
    filled["high"] = high
    refused = np.empty(0, np.intp)
    if is_refusing.any():
        filled[is_refusing] = cells[is_refusing]
        refused = np.flatnonzero(is_refusing.take(numbers, mode="wrap"))
    if repeats is not None:
        refused = refused.repeat(repeats[refused])
    return Dealt(filled, offered, values[refused], None if weights is None else weights[refused])


def _has_many_ties(values: np.ndarray) -> bool:
    glance = np.sort(values[:_GLANCE])
    return 4 * int(np.count_nonzero(segments.run_starts(glance))) < 3 * len(glance)


@np.errstate(over="ignore", under="ignore")
def _placed(values: np.ndarray, layout: Layout, cells: np.ndarray) -> tuple[np.ndarray, ...]:
    """The number of each value's cell, and each cell's least and greatest value with them."""
    numbers = np.empty(len(values), np.intp)
    low = cells["low"].copy()
    high = cells["high"].copy()
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK]
        chunk_numbers = numbers[start : start + _CHUNK]
        positions = distances_of(chunk, layout.centre)
        slots = layout.slots.take(slots_of(positions), mode="wrap")
        positions *= slots["scale"]
        positions += slots["offset"]
        np.maximum(positions, slots["first"], out=positions)
        chunk_numbers[:] = np.minimum(positions, slots["last"], out=positions)

        is_beyond = chunk < low.take(chunk_numbers, mode="wrap")
        is_beyond |= chunk > high.take(chunk_numbers, mode="wrap")
        beyond = np.flatnonzero(is_beyond)
        np.minimum.at(low, chunk_numbers[beyond], chunk[beyond])
        np.maximum.at(high, chunk_numbers[beyond], chunk[beyond])
    return numbers, low, high


def _refusing(
    held: np.ndarray, added: np.ndarray, is_range: np.ndarray, offered: np.ndarray, limits: Limits
) -> np.ndarray:
    """For each cell, whether it refuses what would be `added`."""
    weight = held + added
    is_at_risk = is_range & (added > 0)
    if np.count_nonzero(weight) <= limits.exact_up_to:
        return is_at_risk

    is_refusing = np.zeros(len(weight), bool)
    if limits.tail_share < np.inf:
        before = np.append(0.0, np.cumsum(offered[:-1]))
        after = np.append(np.cumsum(offered[:0:-1])[::-1], 0.0)
        is_refusing = is_at_risk & (weight >= limits.tail_share * np.minimum(before, after))

    # As in `Entries.budgets`, heavy values must not starve the rest of resolution.
    is_light = is_range | (weight <= limits.share * weight.sum())
    for _ in range(MOST_ROUNDS):
        light_weight = (np.where(is_refusing, held, weight) * is_light).sum()
        is_too_heavy = is_at_risk & ~is_refusing & (weight >= limits.share * light_weight)
        if not is_too_heavy.any():
            return is_refusing
        is_refusing |= is_too_heavy
    return is_at_risk
