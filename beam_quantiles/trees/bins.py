"""Sums of vectors by a whole-number id, holding only the ids that were touched."""

import math
from collections.abc import Sequence

import numpy as np

from beam_quantiles import kernels, limits
from beam_quantiles.columns import wire


def zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Zeros that start on a cache line, so that no vector of four straddles two."""
    limits.check_numbers("the dense statistics", size := math.prod(shape))
    spare = np.zeros(size + 8)
    start = -spare.ctypes.data // 8 % 8
    return spare[start : start + size].reshape(shape)


class Bins(wire.Packable):
    def __init__(
        self, width: int, ids: np.ndarray | None = None, sums: np.ndarray | None = None
    ) -> None:
        """`ids`, if given, are distinct and rising."""
        self._width = width
        self.parts = [] if ids is None or sums is None else [(ids, sums)]

    def add(self, ids: np.ndarray, vectors: np.ndarray, rows: np.ndarray | None = None) -> None:
        """Adds `vectors[rows[i]]`, or else `vectors[i]`, to the bin `ids[i]`.

        Ids are int64 and not negative.
        """
        if len(ids):
            self._append([_summed(ids, vectors, np.arange(len(ids)) if rows is None else rows)])

    def merge(self, other: "Bins") -> None:
        self._append(list(other.parts))

    def settled(self) -> tuple[np.ndarray, np.ndarray]:
        """The ids in rising order, and their sums.

        The arrays are shared, so must not be changed.
        """
        if len(self.parts) > 1:
            ids, sums = (np.concatenate(arrays) for arrays in zip(*self.parts, strict=True))
            self.parts = []  # frees them before the sums are made
            self.parts = [_summed(ids, sums, np.arange(len(ids)))]
        return self.parts[0] if self.parts else (np.empty(0, np.int64), np.empty((0, self._width)))

    @property
    def nbytes(self) -> int:
        return sum(ids.nbytes + sums.nbytes for ids, sums in self.parts)

    def arrays(self) -> dict[str, np.ndarray]:
        """Ids as steps, and each statistic on its own, which compress to a fraction
        of their size.
        """
        ids, sums = self.settled()
        return {"steps": np.diff(ids, prepend=0)} | {
            str(i): column.copy() for i, column in enumerate(sums.T)
        }

    @classmethod
    def of_arrays(cls, arrays: dict[str, np.ndarray]) -> "Bins":
        steps, *columns = arrays.values()
        return cls(len(columns), np.cumsum(steps), np.column_stack(columns))

    def pack(self) -> bytes:
        return wire.pack(self.arrays(), None, "zstd")

    @classmethod
    def unpack(cls, data: bytes) -> "Bins":
        return cls.of_arrays(wire.unpack(data)[0])

    def _append(self, parts: Sequence[tuple[np.ndarray, np.ndarray]]) -> None:
        self.parts += [part for part in parts if len(part[0])]
        sizes = [len(ids) + 64 for ids, _ in self.parts]
        if sum(sizes[1:]) > max(sum(sizes[:1]), 1 << 16):
            self.settled()


def _summed(
    ids: np.ndarray, vectors: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    bits, top = len(vectors).bit_length(), int(ids.max())
    kernel = kernels.choose(len(ids))
    if top < 2 * len(ids):  # few enough to mark, which beats a sort
        touched = np.zeros(top + 1, bool)
        touched[ids] = True
        distinct = np.flatnonzero(touched)
        sums = zeros((len(distinct), vectors.shape[1]))
        kernel.scatter(sums, (np.cumsum(touched) - 1)[ids], rows, vectors)
        return distinct, sums
    # Too large to share a word with the row, so their ranks stand in.
    if top.bit_length() + bits >= 63:
        distinct, ranks = np.unique(ids, return_inverse=True)
        return distinct, _summed(ranks, vectors, rows)[1]
    packed = ids << bits
    packed |= rows
    packed.sort()  # several times faster than an argsort
    return tuple(kernel.sum_runs(packed, bits, vectors))
