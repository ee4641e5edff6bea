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
    sums: np.ndarray, shape: Shape, l1: float, l2: float, singular: float = 1e-12
) -> tuple[np.ndarray, np.ndarray]:
    """For each vector of sums, the best leaf (one value per logit) and its score.

    A full hessian's directions that are below `singular` of its largest get no step: that is the
    solution of least norm.
    """
    gradients, hessians = sums[..., : shape.logits], sums[..., shape.logits : shape.counter]
    if shape.full:
        if l1:
            raise UsageError(
                "l1 has no closed solution with a full hessian; use a diagonal one, or l1=0"
            )
        inverse = np.linalg.pinv(shape.hessians(sums) + l2 * np.eye(shape.logits), singular)
        leaf = -(inverse @ gradients[..., None])[..., 0]
    else:
        gradients = (
            np.sign(gradients) * np.maximum(np.abs(gradients) - l1, 0.0) if l1 else gradients
        )
        leaf = np.divide(
            -gradients, hessians + l2, out=np.zeros_like(gradients), where=hessians + l2 > 1e-15
        )
    return leaf + 0.0, -(gradients * leaf).sum(axis=-1)


def hessian_weight(sums: np.ndarray, shape: Shape) -> np.ndarray:
    """The hessian of one logit; the Euclidean norm of all entries for several."""
    return (
        sums[..., 1]
        if shape.logits == 1
        else np.linalg.norm(sums[..., shape.logits : shape.counter], axis=-1)
    )


class Histograms(NamedTuple):
    """Several features' histograms, each listing only some of its buckets."""

    owner: np.ndarray  # for each listed bucket, its histogram's number; rising
    bucket: np.ndarray  # rising within a histogram
    sums: np.ndarray  # for each listed bucket
    missing: np.ndarray  # for each histogram, the sums of the rows without a value

    def sides(self) -> tuple[np.ndarray, np.ndarray]:
        """The left and right sums of each candidate, as [listed bucket, missing goes right or left,
        statistic].

        The bucket and those before it go left.
        """
        through = running_sums(self.sums, self.owner)
        after = np.zeros_like(through)
        after[:-1] = running_sums(self.sums[::-1], self.owner[::-1])[-2::-1]
        after[:-1][self.owner[1:] != self.owner[:-1]] = 0.0
        missing = self.missing[self.owner]
        return np.stack([through, through + missing], axis=1), np.stack(
            [after + missing, after], axis=1
        )


def running_sums(sums: np.ndarray, owner: np.ndarray) -> np.ndarray:
    """Cumulative sums that start again with each owner,
    so that equal histograms get equal results.
    """
    offsets, running = (
        np.append(np.flatnonzero(segments.run_starts(owner)), len(owner)),
        np.zeros_like(sums),
    )
    for statistic, column in enumerate(np.ascontiguousarray(sums.T)):
        if column.any():
            running[:, statistic] = kernels.choose(0).running_sums(column, offsets)
    return running


def first_best(gains: np.ndarray, owner: np.ndarray, tolerance: np.ndarray | float) -> np.ndarray:
    """For each run of equal owners, the position of the first gain within `tolerance` of the run's
    highest.
    """
    if not len(gains):
        return np.empty(0, np.int64)
    starts = segments.run_starts(owner)
    highest = np.maximum.reduceat(gains, np.flatnonzero(starts))[np.cumsum(starts) - 1]
    best = np.flatnonzero(gains >= highest - tolerance)
    return best[segments.run_starts(owner[best])]
