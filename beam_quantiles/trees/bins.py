"""Sums of vectors by a whole-number id, holding only the ids that were touched."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_quantiles import kernels, limits
from beam_quantiles.tables import wire

_CACHE_LINE = 8  # float64
_PART_OVERHEAD = 64  # what a part costs besides its ids, in ids
_WORTH_PACKING = 1_024  # bytes
_LEAST_TO_SETTLE = 1 << 16  # ids


def zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector of four straddles two."""
    size = math.prod(shape)
    limits.check_numbers("the dense statistics", size)
    padded = np.zeros(size + _CACHE_LINE)
    address = padded.ctypes.data // padded.itemsize
    start = -address % _CACHE_LINE
    return padded[start : start + size].reshape(shape)


class Bins(wire.Packable):
    """Parts of (ids, sums) pile up, and are added together when that pays or is asked for.

    Within a part the ids are distinct and rising, and so must be those that it starts with.
    """

    def __init__(
        self,
        width: int,
        ids: np.ndarray | None = None,
        sums: np.ndarray | None = None,
    ) -> None:
        self._width = width
        self.parts = [] if ids is None or sums is None else [(ids, sums)]

    def add(self, ids: np.ndarray, vectors: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Adds `vectors[rows[i]]`, or else `vectors[i]`, to the bin `ids[i]`.

        Ids are int64 and not negative.
        """
        if not len(ids):
            return
        if rows is None:
            rows = np.arange(len(ids))
        self._append([_summed(ids, vectors, rows)])

    def merge(self, other: "Bins") -> None:
        self._append(list(other.parts))

    def settled(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids in rising order, and their sums. The arrays are shared: do not change them."""
        if not self.parts:
            return np.empty(0, np.int64), np.empty((0, self._width))
        if len(self.parts) > 1:
            all_ids = np.concatenate([ids for ids, _ in self.parts])
            all_sums = np.concatenate([sums for _, sums in self.parts])
            self.parts = []  # frees them before the sums are made
            self.parts = [_summed(all_ids, all_sums, np.arange(len(all_ids)))]
        return self.parts[0]

    def at(self, ids: np.ndarray) -> np.ndarray:
        """The sums of these ids, with zeros for those that were not touched."""
        known_ids, sums = self.settled()
        wanted = np.zeros((len(ids), self._width))
        if len(known_ids):
            nearest = np.minimum(known_ids.searchsorted(ids), len(known_ids) - 1)
            is_known = known_ids[nearest] == ids
            wanted[is_known] = sums[nearest[is_known]]
        return wanted

    @property
    def nbytes(self) -> int:
        return sum(ids.nbytes + sums.nbytes for ids, sums in self.parts)

    def arrays(self) -> dict[str, np.ndarray]:
        """Ids as steps, and each statistic on its own: that compresses best."""
        ids, sums = self.settled()
        arrays = {"steps": np.diff(ids, prepend=0)}
        for statistic, column in enumerate(sums.T):
            arrays[str(statistic)] = column.copy()
        return arrays

    @classmethod
    def of_arrays(cls, arrays: dict[str, np.ndarray]) -> "Bins":
        steps, *columns = arrays.values()
        return cls(len(columns), np.cumsum(steps), np.column_stack(columns))

    def pack(self) -> bytes:
        return wire.pack(self.arrays(), None, "zstd")

    @classmethod
    def unpack(cls, data: bytes) -> "Bins":
        return cls.of_arrays(wire.unpack(data)[0])

    def __reduce__(self) -> tuple[Any, ...]:
        """A few bins are smaller as they are."""
        ids, sums = self.settled()
        if self.nbytes > _WORTH_PACKING:
            return super().__reduce__()
        return _of_bytes, (self._width, ids.astype(np.int64).tobytes(), sums.tobytes())

    def _append(self, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        """Settles when the later parts outgrow the first, so each id is sorted a few times only."""
        self.parts += [(ids, sums) for ids, sums in parts if len(ids)]
        sizes = [len(ids) + _PART_OVERHEAD for ids, _ in self.parts]
        if sizes and sum(sizes[1:]) > max(sizes[0], _LEAST_TO_SETTLE):
            self.settled()


def _of_bytes(width: int, ids: bytes, sums: bytes) -> Bins:
    return Bins(width, np.frombuffer(ids, np.int64), np.frombuffer(sums).reshape(-1, width))


def _summed(
    ids: np.ndarray,
    vectors: np.ndarray,
    rows: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The distinct ids in rising order, and for each the sum of the `vectors` of its `rows`."""
    kernel = kernels.choose(len(ids))
    highest_id = int(ids.max())
    if highest_id < 2 * len(ids):  # few enough to mark, which beats a sort
        is_touched = np.zeros(highest_id + 1, bool)
        is_touched[ids] = True
        distinct_ids = np.flatnonzero(is_touched)
        rank_of_id = np.cumsum(is_touched) - 1
        sums = zeros((len(distinct_ids), vectors.shape[1]))
        kernel.scatter(sums, rank_of_id[ids], rows, vectors)
        return distinct_ids, sums

    # Sorting an id and its row in one int64 is several times faster than an argsort.
    row_bits = len(vectors).bit_length()
    if highest_id.bit_length() + row_bits >= 63:  # too large for that, so their ranks stand in
        distinct_ids, ranks = np.unique(ids, return_inverse=True)
        _, sums = _summed(ranks, vectors, rows)
        return distinct_ids, sums
    packed = ids << row_bits
    packed |= rows
    packed.sort()
    distinct_ids, sums = kernel.sum_runs(packed, row_bits, vectors)
    return distinct_ids, sums
