"""A row's statistics as one vector that histograms add up.

It has the gradients, the hessian entries, a 1 that counts the row, and the gradients' squares.
"""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns.values import as_floats, as_values, usable_weights
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.kernels import segments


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
        """The shape for so many gradients and hessian entries in a row."""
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
        num_hessian_entries = self.logits**2 if self.full else self.logits
        return self.logits + num_hessian_entries

    @property
    def diagonal(self) -> slice:
        """Where each logit's own hessian entry is."""
        return slice(self.logits, self.counter, self.logits + 1 if self.full else 1)

    @property
    def squares(self) -> slice:
        return slice(self.counter + 1, self.counter + 1 + self.logits)

    @property
    def width(self) -> int:
        """Padded to a multiple of four, which the compiled kernel adds in one instruction."""
        return (self.squares.stop + 3) // 4 * 4

    @property
    def products_width(self) -> int:
        """Of `Rows.products`, padded likewise."""
        return (2 * self.logits + 3) // 4 * 4

    def gradients(self, sums: np.ndarray) -> np.ndarray:
        """The gradients among some sums, with a last axis of logits unless there is only one."""
        return sums[..., 0] if self.logits == 1 else sums[..., : self.logits]

    def hessians(self, sums: np.ndarray) -> np.ndarray:
        if self.logits == 1:
            return sums[..., 1]
        entries = sums[..., self.logits : self.counter]
        return entries.reshape(*sums.shape[:-1], self.logits, self.logits) if self.full else entries

    def counts(self, sums: np.ndarray) -> np.ndarray:
        return sums[..., self.counter].astype(np.int64)

    @np.errstate(invalid="ignore")  # squares may be infinite
    def remainder(self, whole: np.ndarray, part: np.ndarray) -> np.ndarray:
        """The sums of the rows in `whole` but not in `part`: exactly 0 where no row is left."""
        rest = whole - part
        return np.where(rest[..., self.counter, None] > 0, rest, 0.0)


class Rows:
    """Some rows' gradients, hessians and weights, checked.

    Attributes:
        weighted: The gradients and the hessian entries, each [rows, entries], times the weights.
        usable: Which rows have a weight that counts. None if all do.
    """

    def __init__(
        self,
        shape: Shape,
        size: int,
        gradients: Any,
        hessians: Any,
        weights: Any = None,
    ) -> None:
        self.shape = shape
        self.size = size
        gradients = _matrix(gradients, "gradients", size, shape.logits)
        hessians = _matrix(hessians, "hessians", size, shape.counter - shape.logits)

        self.weighted = [gradients, hessians]
        self.usable = None
        self.invalid_weights = 0
        if weights is not None:
            weights = _matrix(weights, "weights", size, 1).astype(np.float64, copy=False)
            self.usable, self.invalid_weights = usable_weights(weights[:, 0])
            with np.errstate(over="ignore", invalid="ignore"):
                self.weighted = [gradients * weights, hessians * weights]

        weighted_gradients, weighted_hessians = self.weighted
        self._check_finite("gradient", gradients, weighted_gradients)
        self._check_finite("hessian", hessians, weighted_hessians)

    @np.errstate(over="ignore")
    def vectors(self) -> np.ndarray:
        """The statistics of each row; all zeros for one that its weight leaves out."""
        shape = self.shape
        gradients, hessians = self.weighted
        vectors = np.zeros((self.size, shape.width))
        vectors[:, : shape.logits] = gradients
        vectors[:, shape.logits : shape.counter] = hessians
        vectors[:, shape.counter] = 1.0
        np.square(vectors[:, : shape.logits], out=vectors[:, shape.squares])
        if self.usable is not None:
            vectors[~self.usable] = 0.0
        return vectors

    @np.errstate(over="ignore", invalid="ignore")
    def products(self, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The distinct nodes, and two sums over the rows of each, which `chance` needs.

        Those are of gradient times hessian for each logit, and then of the hessian's square.
        """
        gradients, hessians = self.weighted
        hessians = hessians[:, :: self.shape.diagonal.step]
        if self.usable is not None:
            gradients = gradients[self.usable]
            hessians = hessians[self.usable]
            nodes = nodes[self.usable]
        pairs = list(zip([*gradients.T, *hessians.T], [*hessians.T, *hessians.T], strict=True))
        is_one_node = not len(nodes) or nodes.min() == nodes.max()
        distinct, codes = (nodes[:1].copy(), None) if is_one_node else segments.renumbered(nodes)
        sums = np.zeros((len(distinct), self.shape.products_width))
        for statistic, pair in enumerate(pairs):
            if codes is None:
                sums[:, statistic] = np.einsum("i,i", *pair, dtype=np.float64)
            else:
                sums[:, statistic] = np.bincount(codes, np.multiply(*pair, dtype=np.float64))
        return distinct, sums

    def _check_finite(self, name: str, given: np.ndarray, weighted: np.ndarray) -> None:
        used = weighted if self.usable is None else weighted[self.usable]
        if not used.size:
            return
        largest = float(max(used.max(), -used.min()))
        if largest * len(used) < np.inf:
            return

        is_bad = ~np.isfinite(given).all(axis=1)
        if self.usable is not None:
            is_bad &= self.usable
        if not is_bad.any():
            raise DataError(f"the sum of the {name}s overflows a float64")
        row = int(is_bad.argmax())
        value = given[row].squeeze().tolist()
        raise DataError(f"a {name} is null or not finite: {value} in row {row} of its batch")


def as_ids(ids: Any, name: str, ndim: int, limit: int, lowest: int = 0) -> np.ndarray:
    """Whole numbers from `lowest` up to but not including `limit`.

    Nulls are -1, if that is allowed.
    """
    array = _whole_numbers(ids, name)
    if array.ndim != ndim:
        dimensions = "dimensions" if ndim > 1 else "dimension"
        raise DataError(f"{name} must have {ndim} {dimensions}, not the shape {array.shape}")
    if not array.size:
        return array

    # The values are only looked at where their type could hold one that is out of range.
    of_type = np.iinfo(array.dtype)
    if of_type.min < lowest and int(array.min()) < lowest:
        outlier = array.min()
    elif of_type.max >= limit and int(array.max()) >= limit:
        outlier = array.max()
    else:
        return array
    raise DataError(f"{name} must be from {lowest} to {limit - 1}, but {outlier} is among them")


def _whole_numbers(ids: Any, name: str) -> np.ndarray:
    if type(ids) is np.ndarray and ids.dtype.kind in "iu":
        return ids if ids.dtype.isnative else ids.astype(ids.dtype.newbyteorder("="))
    values = as_values(ids)
    array = values.data if values.missing is None else np.where(values.missing, -1, values.data)
    if values.rows is None:  # no lists of differing lengths
        if values.data.dtype.kind in "iu":
            return array
        if (np.abs(array) < 2**53).all() and (array == np.floor(array)).all():
            return array.astype(np.int64)
    raise DataError(f"{name} must be a rectangular array of whole numbers")


def as_nodes(nodes: Any, size: int, num_nodes: int) -> np.ndarray:
    if nodes is None:
        return np.broadcast_to(np.int64(0), size)
    nodes = as_ids(nodes, "nodes", 1, num_nodes).astype(np.int64, copy=False)
    if len(nodes) != size:
        raise DataError(f"there are {size} rows but {len(nodes)} nodes")
    return nodes


def _matrix(given: Any, name: str, size: int, width: int) -> np.ndarray:
    """The given numbers as floats of the shape [size, width]."""
    is_float = type(given) is np.ndarray and given.dtype.kind == "f"
    array = given if is_float else as_floats(given, name)
    if array.shape[:1] != (size,) or array.size != size * width:
        expected = (size, width) if width > 1 else (size,)
        raise DataError(f"{name} must have the shape {expected}, not {array.shape}")
    return array.reshape(size, width)
