"""The statistics of a row, as one vector that histograms add up: its gradients, its hessian
entries, and a 1.
"""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns.values import as_floats, as_values, usable_weights
from beam_quantiles.errors import DataError, UsageError, check_integer


class Shape(NamedTuple):
    """Where each statistic is in the vector."""

    logits: int = 1
    full: bool = False

    @classmethod
    def named(cls, logits: int, hessian: str) -> "Shape":
        if hessian not in ("diagonal", "full"):
            raise UsageError(f"hessian must be 'diagonal' or 'full', not {hessian!r}")
        return cls(check_integer("logits", logits, 1), hessian == "full" and logits > 1)

    @classmethod
    def of(cls, gradients: int, hessians: int) -> "Shape":
        """From the number of gradients and of hessian entries in a row."""
        if gradients < 1 or hessians not in (gradients, gradients**2):
            raise DataError(
                f"a row with {gradients} gradients needs {gradients} hessian entries (diagonal) "
                f"or {gradients**2} (full), not {hessians}"
            )
        return cls(gradients, hessians != gradients)

    @property
    def hessian(self) -> str:
        return "full" if self.full else "diagonal"

    @property
    def counter(self) -> int:
        """The position of the row count, which is also the number of statistics before it."""
        return self.logits + self.logits ** (1 + self.full)

    @property
    def width(self) -> int:
        """Padded to a multiple of four, which the compiled kernel adds in one instruction."""
        return (self.counter + 4) // 4 * 4

    def gradients(self, sums: np.ndarray) -> np.ndarray:
        """With a last axis of logits, unless there is only one."""
        return sums[..., 0] if self.logits == 1 else sums[..., : self.logits]

    def hessians(self, sums: np.ndarray) -> np.ndarray:
        if self.logits == 1:
            return sums[..., 1]
        entries = sums[..., self.logits : self.counter]
        return entries.reshape(*sums.shape[:-1], self.logits, self.logits) if self.full else entries

    def counts(self, sums: np.ndarray) -> np.ndarray:
        return sums[..., self.counter].astype(np.int64)

    def remainder(self, whole: np.ndarray, part: np.ndarray) -> np.ndarray:
        """The sums of the rows in `whole` but not in `part`: exactly 0 where no row is left."""
        rest = whole - part
        return np.where(rest[..., self.counter, None] > 0, rest, 0.0)


class Rows:
    """Some rows' gradients, hessians and weights, checked."""

    def __init__(
        self, shape: Shape, size: int, gradients: Any, hessians: Any, weights: Any = None
    ) -> None:
        self.shape, self.size, self.invalid_weights = shape, size, 0
        given = (
            _matrix(gradients, "gradients", size, shape.logits),
            _matrix(hessians, "hessians", size, shape.counter - shape.logits),
        )
        self.weighted, self.usable = list(given), None
        if weights is not None:
            column = _matrix(weights, "weights", size, 1).astype(np.float64, copy=False)
            self.usable, self.invalid_weights = usable_weights(column[:, 0])
            with np.errstate(over="ignore", invalid="ignore"):
                self.weighted = [matrix * column for matrix in given]
        for name, matrix, weighted in zip(
            ("gradient", "hessian"), given, self.weighted, strict=True
        ):
            self._check_finite(name, matrix, weighted)

    def vectors(self) -> np.ndarray:
        """The statistics of each row; all zeros for one that its weight leaves out."""
        shape, vectors = self.shape, np.zeros((self.size, self.shape.width))
        vectors[:, : shape.logits], vectors[:, shape.logits : shape.counter] = self.weighted
        vectors[:, shape.counter] = 1.0
        if self.usable is not None:
            vectors[~self.usable] = 0.0
        return vectors

    def _check_finite(self, name: str, matrix: np.ndarray, weighted: np.ndarray) -> None:
        used = weighted if self.usable is None else weighted[self.usable]
        if not used.size or float(max(used.max(), -used.min())) * len(used) < np.inf:
            return
        bad = ~np.isfinite(matrix).all(axis=1) & (True if self.usable is None else self.usable)
        if not bad.any():
            raise DataError(f"the sum of the {name}s overflows a float64")
        row = int(bad.argmax())
        raise DataError(
            f"a {name} is null or not finite: "
            f"{matrix[row].squeeze().tolist()} in row {row} of its batch"
        )


def as_ids(ids: Any, name: str, ndim: int, limit: int, lowest: int = 0) -> np.ndarray:
    """Whole numbers from `lowest` up to but not including `limit`.

    Nulls are -1, if that is allowed.
    """
    if isinstance(ids, np.ndarray) and type(ids) is np.ndarray and ids.dtype.kind in "iu":
        array = ids if ids.dtype.isnative else ids.astype(ids.dtype.newbyteorder("="))
    else:
        values = as_values(ids)
        array = values.data if values.missing is None else np.where(values.missing, -1, values.data)
        if values.rows is not None or values.data.dtype.kind not in "iu":
            whole = (
                values.rows is None
                and (np.abs(array) < 2**53).all()
                and (array == np.floor(array)).all()
            )
            if not whole:
                raise DataError(f"{name} must be a rectangular array of whole numbers")
            array = array.astype(np.int64)
    if array.ndim != ndim:
        raise DataError(
            f"{name} must have {ndim} dimension{'s' * (ndim > 1)}, not the shape {array.shape}"
        )
    kind = np.iinfo(array.dtype)
    low = int(array.min()) if array.size and kind.min < lowest else lowest
    high = int(array.max()) if array.size and kind.max >= limit else limit - 1
    if low < lowest or high >= limit:
        raise DataError(
            f"{name} must be from {lowest} to {limit - 1}, but {low if low < lowest else high} is "
            "among them"
        )
    return array


def as_nodes(nodes: Any, size: int, num_nodes: int) -> np.ndarray:
    if nodes is None:
        return np.broadcast_to(np.int64(0), size)
    nodes = as_ids(nodes, "nodes", 1, num_nodes).astype(np.int64, copy=False)
    if len(nodes) != size:
        raise DataError(f"there are {size} rows but {len(nodes)} nodes")
    return nodes


def _matrix(given: Any, name: str, size: int, width: int) -> np.ndarray:
    is_float = type(given) is np.ndarray and given.dtype.kind == "f"
    array = given if is_float else as_floats(given, name)
    if array.shape[:1] != (size,) or (size and array.size != size * width):
        raise DataError(
            f"{name} must have the shape {(size, width) if width > 1 else (size,)}, not "
            f"{array.shape}"
        )
    return array.reshape(size, width)
