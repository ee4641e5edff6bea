"""Selection networks, run on many rows side by side."""

import numpy as np
from numba import uint64

from beam_quantiles.kernels.compiled.calling import kernel, readonly

LONGEST_NETWORK = 64
_LANES = 96  # rows at once


def select(rows: np.ndarray, k: int, network: np.ndarray) -> np.ndarray:
    num_wires = rows.shape[1] + 2  # one for each position, and two spares
    wires = np.zeros(num_wires * _LANES, rows.dtype)
    wire_starts = np.arange(0, len(wires), _LANES, dtype=np.uint64)
    selected = np.empty(len(rows), rows.dtype)
    _select(readonly(rows).reshape(-1), k, network, wire_starts, wires, selected)
    return selected


@kernel
def _select(
    flat: np.ndarray,
    k: int,
    network: np.ndarray,
    wire_starts: np.ndarray,
    wires: np.ndarray,
    selected: np.ndarray,
) -> None:
    """`wire_starts` says where in `wires` each position's lanes are at the moment."""
    length = len(wire_starts) - 2
    for start in range(0, len(selected), _LANES):
        num_rows = min(_LANES, len(selected) - start)
        for position in range(length):
            wire_starts[position] = position * _LANES
        for_minima = uint64(length * _LANES)
        for_maxima = uint64((length + 1) * _LANES)
        for lane in range(num_rows):
            for position in range(length):
                value = flat[uint64((start + lane) * length + position)]
                wires[uint64(position * _LANES + lane)] = value

        for step in range(len(network)):
            i = uint64(network[step, 0])
            j = uint64(network[step, 1])
            first = wire_starts[i]
            second = wire_starts[j]
            # The results go to the spares: written in place they become masked stores, which some
            # CPUs are slow at.
            for lane in range(uint64(_LANES)):
                a = wires[first + lane]
                b = wires[second + lane]
                swap = (b < a) | (a != a)
                wires[for_minima + lane] = b if swap else a
                wires[for_maxima + lane] = a if swap else b
            wire_starts[i] = for_minima
            wire_starts[j] = for_maxima
            for_minima = first
            for_maxima = second

        for lane in range(num_rows):
            selected[uint64(start + lane)] = wires[wire_starts[k] + uint64(lane)]
