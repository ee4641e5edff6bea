"""The one formula for leaves and gains, and the scan of a histogram's candidate splits."""

import dataclasses
import math
import numbers
from typing import NamedTuple

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.errors import UsageError
from beam_quantiles.kernels import segments
from beam_quantiles.trees.gradients import Shape

# Gains this close, relative to the scores that they are differences of, are equal: the rest is
# rounding.
TIE = 1e-12
EQUAL_GAINS = 100 * TIE  # likewise, relative to the gains themselves


@dataclasses.dataclass(frozen=True)
class Regularisers:
    l1: float = 0.0
    l2: float = 1.0
    tree_complexity: float = 0.0
    min_child_weight: float = 0.0
    min_child_count: float = 1

    def __post_init__(self) -> None:
        for name, value in dataclasses.asdict(self).items():
            if not isinstance(value, numbers.Real) or not 0 <= float(value) < math.inf:
                raise UsageError(f"{name} must be a finite number of at least 0, not {value!r}")


def leaves(
    sums: np.ndarray,
    shape: Shape,
    l1: float,
    l2: float,
    singular: float = 1e-12,
) -> tuple[np.ndarray, np.ndarray]:
    """For each vector of sums, the best leaf (one value per logit) and its score.

    A full hessian's directions that are below `singular` of its largest get no step: that is the
    solution of least norm.
    """
    gradients = sums[..., : shape.logits]
    if shape.full:
        if l1:
            raise UsageError(
                "l1 has no closed solution with a full hessian; use a diagonal one, or l1=0"
            )
        hessians = shape.hessians(sums) + l2 * np.eye(shape.logits)
        inverses = np.linalg.pinv(hessians, singular)
        leaf = -(inverses @ gradients[..., None])[..., 0]
    else:
        if l1:
            gradients = np.sign(gradients) * np.maximum(np.abs(gradients) - l1, 0.0)
        hessians = sums[..., shape.logits : shape.counter] + l2
        leaf = np.zeros_like(gradients)
        np.divide(-gradients, hessians, out=leaf, where=hessians > 1e-15)
    score = -(gradients * leaf).sum(axis=-1)
    return leaf + 0.0, score  # adding turns -0.0 into 0.0


def hessian_weight(sums: np.ndarray, shape: Shape) -> np.ndarray:
    """The hessian of one logit; the Euclidean norm of all entries for several."""
    if shape.logits == 1:
        return sums[..., 1]
    entries = sums[..., shape.logits : shape.counter]
    return np.asarray(np.linalg.norm(entries, axis=-1))


class Histograms(NamedTuple):
    """Several features' histograms, each listing only some of its buckets."""

    owner: np.ndarray  # for each listed bucket, its histogram's number; rising
    bucket: np.ndarray  # rising within a histogram
    sums: np.ndarray  # for each listed bucket
    missing: np.ndarray  # for each histogram, the sums of the rows without a value

    @property
    def offsets(self) -> np.ndarray:
        """Where each histogram's listed buckets start, and where the last one's end."""
        return self.owner.searchsorted(np.arange(len(self.missing) + 1))

    def slice(self, first: int, end: int) -> "Histograms":
        """Those from `first` up to `end`, numbered from 0."""
        rows = slice(*self.owner.searchsorted([first, end]))
        return Histograms(
            self.owner[rows] - first, self.bucket[rows], self.sums[rows], self.missing[first:end]
        )

    def take(self, owners: np.ndarray) -> "Histograms":
        """These, numbered from 0."""
        starts = self.owner.searchsorted(owners)
        sizes = self.owner.searchsorted(owners, "right") - starts
        rows = segments.ranges(starts, sizes)
        new_owner = np.arange(len(owners)).repeat(sizes)
        return Histograms(new_owner, self.bucket[rows], self.sums[rows], self.missing[owners])

    def sides(self, num_statistics: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The left and the right sums of each candidate split, or the first few of them.

        Each is [listed bucket, whether the missing go left, statistic]. The bucket and those before
        it go left.
        """
        # In memory each statistic lies by itself, which is how the formulas read them.
        sums = np.ascontiguousarray(self.sums[:, :num_statistics].T)
        missing = self.missing[:, :num_statistics].T.take(self.owner, axis=1)
        left = np.empty((len(sums), 2, len(self.owner)))
        right = np.empty_like(left)
        offsets = np.append(np.flatnonzero(segments.run_starts(self.owner)), len(self.owner))

        left[:, 0] = _running_sums(sums, offsets)
        np.add(left[:, 0], missing, out=left[:, 1])
        # Added up from the other end, as a difference from the total would lose small sums.
        from_here_on = _running_sums(sums[:, ::-1], offsets[-1] - offsets[::-1])[:, ::-1]
        right[:, 1, :-1] = from_here_on[:, 1:]
        right[:, 1, offsets[1:] - 1] = 0.0
        np.add(right[:, 1], missing, out=right[:, 0])
        return left.T, right.T


def _running_sums(rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Along each row. They start again in each segment, so equal histograms get equal results."""
    starts = np.arange(len(rows))[:, None] * offsets[-1] + offsets[:-1]
    all_offsets = np.append(starts, rows.size)
    sums: np.ndarray = kernels.choose(0).running_sums(rows.ravel(), all_offsets)
    return sums.reshape(rows.shape)


def first_best(gains: np.ndarray, owner: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    """For each owner, the position of its first gain that is within `tolerance` of its highest."""
    if not len(gains):
        return np.empty(0, np.int64)
    is_start = segments.run_starts(owner)
    run_numbers = np.cumsum(is_start) - 1
    highest = np.maximum.reduceat(gains, np.flatnonzero(is_start))
    good_enough = np.flatnonzero(gains >= highest[run_numbers] - tolerance)
    return good_enough[segments.run_starts(owner[good_enough])]
