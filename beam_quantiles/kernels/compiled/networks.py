"""Selection networks, run on many rows side by side."""

import numpy as np
from numba import uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly

LONGEST_NETWORK = 64
_LANES = 96  # rows at once


def select(rows: np.ndarray, k: int, network: np.ndarray) -> np.ndarray:
    found, wires = (
        np.empty(len(rows), rows.dtype),
        np.zeros((rows.shape[1] + 2) * _LANES, rows.dtype),
    )
    _select(
        readonly(rows).reshape(-1),
        k,
        network,
        np.arange(0, len(wires), _LANES, dtype=np.uint64),
        wires,
        found,
    )
    return found


@kernel
def _select(
    flat: np.ndarray,
    k: int,
    network: np.ndarray,
    places: np.ndarray,
    wires: np.ndarray,
    found: np.ndarray,
) -> None:
    """`places` says where in `wires` each position's lanes are,
    and then where two spare sets are.
    """
    length = len(places) - 2
    for start in range(0, len(found), _LANES):
        size = min(_LANES, len(found) - start)
        for position in range(length):
            places[position] = position * _LANES
        low, high = uint64(length * _LANES), uint64((length + 1) * _LANES)
        for lane in range(size):
            for position in range(length):
                wires[uint64(position * _LANES + lane)] = flat[
                    uint64((start + lane) * length + position)
                ]
        for step in range(len(network)):
            i, j = uint64(network[step, 0]), uint64(network[step, 1])
            first, second = places[i], places[j]
            # The results go to the spares: written in place they become masked stores, which some
            # CPUs are slow at.
            for lane in range(uint64(_LANES)):
                a, b = wires[first + lane], wires[second + lane]
                swap = (b < a) | (a != a)
                wires[low + lane], wires[high + lane] = b if swap else a, a if swap else b
            places[i], places[j], low, high = low, high, first, second
        for lane in range(size):
            found[uint64(start + lane)] = wires[places[k] + uint64(lane)]
