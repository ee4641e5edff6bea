"""Adding values: dealing them to cells, and summing their distances from a point.

`kernels/cells.py` explains cells, `Limits` and `offered`, and has `deal` in NumPy. Each loop here
does one thing to a chunk of values, so that the processor can overlap their steps.
"""

import numpy as np
from numba import int32, uint32, uint64

from beam_quantiles.kernels.cells import MOST_ROUNDS, SLOT_SHIFT, Dealt, Layout, Limits
from beam_quantiles.kernels.compiled.calling import kernel, readonly
from beam_quantiles.kernels.reference import LANES

_CHUNK = 1_024


def deal(
    values: np.ndarray,
    weights: np.ndarray | None,
    layout: Layout,
    cells: np.ndarray,
    offered: np.ndarray,
    limits: Limits,
) -> Dealt:
    if weights is not None:
        weights = readonly(weights)
    filled = np.empty_like(cells)
    _without_weights(cells, filled)  # small weights are summed before they meet a large one
    numbers = np.empty(len(values), np.int32)
    _tally(readonly(values), weights, -layout.centre + 0.0, layout.slots, filled, numbers)

    if limits.tail_share < np.inf:
        offered = offered.copy()
    num_refused = _refuse(cells, filled, offered, *limits, numbers)
    refused = numbers[:num_refused]
    return Dealt(filled, offered, values[refused], None if weights is None else weights[refused])


def distance_sums(values: np.ndarray, weights: np.ndarray | None, origin: float) -> np.ndarray:
    sums = np.zeros((2, LANES))
    if weights is not None:
        weights = readonly(weights)
    _distance_sums(readonly(values), weights, origin, sums[0], sums[1])
    return sums


@kernel
def _without_weights(cells: np.ndarray, emptied: np.ndarray) -> None:
    for i in range(len(cells)):
        emptied[i].weight = 0.0
        emptied[i].low = cells[i].low
        emptied[i].high = cells[i].high


@kernel
def _tally(
    values: np.ndarray,
    weights: np.ndarray | None,
    shift: float,
    slots: np.ndarray,
    cells: np.ndarray,
    numbers: np.ndarray,
) -> None:
    distances = np.empty(_CHUNK)
    slot_numbers = np.empty(_CHUNK, np.uint32)
    for first in range(0, len(values), _CHUNK):
        chunk = values[first : first + _CHUNK]
        chunk_numbers = numbers[first : first + _CHUNK]
        for i in range(len(chunk)):
            distances[i] = np.float64(chunk[i]) + shift
            slot_numbers[i] = np.float32(distances[i]).view(np.uint32) >> uint32(SLOT_SHIFT)

        for i in range(len(chunk)):
            slot = slots[slot_numbers[i]]
            position = distances[i] * slot.scale + slot.offset
            position = position if position > slot.first else slot.first
            position = position if position < slot.last else slot.last
            chunk_numbers[i] = int32(position)

        for i in range(len(chunk)):
            value = chunk[i]
            cell = cells[uint32(chunk_numbers[i])]
            cell.weight += 1.0 if weights is None else weights[uint64(first + i)]
            cell.low = value if value < cell.low else cell.low
            cell.high = value if value > cell.high else cell.high


@kernel
def _refuse(
    cells: np.ndarray,
    filled: np.ndarray,
    offered: np.ndarray,
    share: float,
    tail_share: float,
    exact_up_to: float,
    numbers: np.ndarray,
) -> int:
    """Gives the `filled` cells their old weight too, and puts back those that refuse.

    Returns the number of refused values, and overwrites the start of `numbers` with their indices.
    """
    weight = np.empty(len(cells))
    is_at_risk = np.empty(len(cells), np.bool_)
    is_range = np.empty(len(cells), np.bool_)
    for i in range(len(cells)):
        added = filled[i].weight
        weight[i] = filled[i].weight = cells[i].weight + added
        is_range[i] = filled[i].low < filled[i].high
        is_at_risk[i] = is_range[i] & (added > 0)
        if tail_share < np.inf:
            offered[i] += added

    is_refusing = np.zeros(len(cells), np.bool_)
    if tail_share < np.inf:
        _mark_in_tail(weight, offered, tail_share, is_at_risk, is_refusing)
        _mark_in_tail(weight[::-1], offered[::-1], tail_share, is_at_risk[::-1], is_refusing[::-1])

    if np.count_nonzero(weight) <= exact_up_to:
        is_refusing = is_at_risk
    else:
        has_settled = _mark_heavy(cells, weight, share, is_range, is_at_risk, is_refusing)
        if not has_settled:
            is_refusing = is_at_risk
    if not is_refusing.any():
        return 0

    for i in range(len(cells)):
        if is_refusing[i]:
            filled[i] = cells[i]
    count = 0
    for i in range(len(numbers)):
        if is_refusing[uint32(numbers[i])]:
            numbers[uint64(count)] = i
            count += 1
    return count


@kernel
def _mark_in_tail(
    weight: np.ndarray,
    offered: np.ndarray,
    tail_share: float,
    is_at_risk: np.ndarray,
    is_refusing: np.ndarray,
) -> None:
    """The cells that are too heavy for the weight before them."""
    heaviest = weight.max()
    before = 0.0
    for i in range(len(weight)):
        if tail_share * before > heaviest:
            break
        is_refusing[i] |= is_at_risk[i] & (weight[i] >= tail_share * before)
        before += offered[i]


@kernel
def _mark_heavy(
    cells: np.ndarray,
    weight: np.ndarray,
    share: float,
    is_range: np.ndarray,
    is_at_risk: np.ndarray,
    is_refusing: np.ndarray,
) -> bool:
    """The cells that are too heavy for the others. Returns False if its rounds ran out."""
    most_for_a_value = share * _sum(weight)
    light = np.empty(len(weight))
    for _ in range(MOST_ROUNDS):
        for i in range(len(weight)):
            is_light = is_range[i] | (weight[i] <= most_for_a_value)
            light[i] = (cells[i].weight if is_refusing[i] else weight[i]) * is_light
        limit = share * _sum(light)
        num_too_heavy = 0
        for i in range(len(weight)):
            is_too_heavy = is_at_risk[i] & ~is_refusing[i] & (weight[i] >= limit)
            is_refusing[i] |= is_too_heavy
            num_too_heavy += is_too_heavy
        if not num_too_heavy:
            return True
    return False


@kernel
def _sum(numbers: np.ndarray) -> float:
    """In lanes, as one running sum would wait for each addition."""
    lanes = np.zeros(64)
    for first in range(0, len(numbers), len(lanes)):
        row = numbers[first : first + len(lanes)]
        for lane in range(len(row)):
            lanes[lane] += row[lane]
    return lanes.sum()


@kernel
def _distance_sums(
    values: np.ndarray,
    weights: np.ndarray | None,
    origin: float,
    sums: np.ndarray,
    sums_of_squares: np.ndarray,
) -> None:
    for first in range(0, len(values), LANES):
        row = values[first : first + LANES]
        for lane in range(len(row)):
            distance = np.float64(row[lane]) - origin
            weighted = distance if weights is None else distance * weights[uint64(first + lane)]
            sums[lane] += weighted
            sums_of_squares[lane] += weighted * distance
