"""Buckets chosen by a target: the merging of a fine histogram that has the highest total gain."""

import dataclasses
import math
import numbers
from typing import Any

import numpy as np

from beam_quantiles.core.binning import catalogue
from beam_quantiles.core.errors import DataError, UsageError, check_integer
from beam_quantiles.core.table.keys import NO_KEY
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.trees import gain
from beam_quantiles.core.trees.gradients import Shape
from beam_quantiles.core.trees.losses import Loss
from beam_quantiles.core.trees.node_stats import NodeStats
from beam_quantiles.core.wrapping import inner

TRENDS = ("increasing", "decreasing", "auto")


@dataclasses.dataclass(frozen=True)
class Constraints:
    num_buckets: int
    min_share: float
    monotonic: str | None

    def __post_init__(self) -> None:
        if check_integer("num_buckets", self.num_buckets, 2) > 128:
            raise UsageError(f"with a target, num_buckets can be at most 128, not {self.num_buckets}")
        if not isinstance(self.min_share, numbers.Real) or not 0 <= self.min_share <= 1:
            raise UsageError(f"min_share must be from 0 to 1, not {self.min_share!r}")
        if self.monotonic not in (None, *TRENDS):
            raise UsageError(f"monotonic must be None or one of {TRENDS}, not {self.monotonic!r}")


def supervised_boundaries(stats: NodeStats, constraints: Constraints) -> Sheet:
    """`stats` hold the gradients of a loss at its best constant, in fine buckets."""
    loss = inner(stats).loss
    if loss.name == "softmax":
        raise DataError(f"supervised buckets need a target of numbers or of two classes, not of {len(loss.classes)}")
    found = []
    for feature in inner(stats).features:
        fine = stats[feature.name]
        filled = np.flatnonzero(fine.counts[:-1])
        starts, total = best_merging(fine.gradients[filled], fine.hessians[filled], constraints)
        first = np.concatenate([[0], filled[starts], [len(fine.counts) - 1]])
        counts, gradients, hessians = (np.add.reduceat(sums, first) for sums in fine[1:])
        table = bucket_table(counts, gradients, hessians, loss)
        value = sum(bucket["information_value"] or 0.0 for bucket in table) if loss.name == "logistic" else None
        values = feature.values[first[1:-1] - 1]
        found.append(dataclasses.replace(feature, values=values, buckets=table, gain=total, information_value=value))
    return catalogue.sheet_of([(NO_KEY, feature) for feature in found])


def best_merging(gradients: np.ndarray, hessians: np.ndarray, constraints: Constraints) -> tuple[list[int], float]:
    """The fine buckets at which a new bucket starts, and the gain over one bucket. Ties go to fewer buckets."""
    if constraints.monotonic == "auto":
        both = (
            best_merging(gradients, hessians, dataclasses.replace(constraints, monotonic=trend)) for trend in TRENDS[:2]
        )
        return max(both, key=lambda found: found[1])
    if (size := len(gradients)) < 2:
        return [], 0.0
    # For the bucket of the fine buckets from i up to j: its sums, leaf and score, at [i, j].
    sums = np.stack(
        [
            np.cumsum(np.triu(np.broadcast_to(np.append(0, each), (size, size + 1)), 1), axis=1)
            for each in (gradients, hessians)
        ],
        -1,
    )
    leaf, score = gain.leaves(sums / hessians.sum(), Shape(), 0.0, 0.0)
    heavy_enough = (sums[..., 1] >= constraints.min_share * hessians.sum() * (1 - gain.TIE)) & (sums[..., 1] > 0)
    score = np.where(heavy_enough, score * hessians.sum(), -np.inf)
    trend = leaf[..., 0] * {None: 0, "increasing": 1, "decreasing": -1}[constraints.monotonic]
    # best[k, i, j]: the highest score of k + 1 buckets, of which the last is from i up to j.
    best = np.full((min(constraints.num_buckets, size), size, size + 1), -np.inf)
    best[0, 0] = score[0]
    for i in range(1, size):
        order = np.argsort(trend[:i, i])
        before = np.pad(np.maximum.accumulate(best[:-1, order, i], axis=1), [(0, 0), (1, 0)], constant_values=-np.inf)
        best[1:, i] = before[:, trend[order, i].searchsorted(trend[i], "right")] + score[i]
    totals = best[:, :, size].max(axis=1)
    k = int(np.argmax(totals >= totals.max() * (1 - gain.TIE * 100)))
    starts, total = [int(best[k, :, size].argmax()), size], float(totals[k] - totals[0])
    for level in reversed(range(k)):
        i, j = starts[:2]
        starts.insert(0, int(np.where(trend[:i, i] <= trend[i, j], best[level, :i, i], -np.inf).argmax()))
    return starts[1:-1], total


def bucket_table(counts: np.ndarray, gradients: np.ndarray, hessians: np.ndarray, loss: Loss) -> list[dict[str, Any]]:
    """For each bucket its count, weight and target mean; for two classes also its evidence."""
    [p], binary = loss.prediction, loss.name == "logistic"
    weights, table = hessians / (p * (1 - p) if binary else 1), []
    for count, weight, gradient in zip(counts.tolist(), weights.tolist(), gradients.tolist(), strict=True):
        mean = p - gradient / weight if count else None
        bucket = {"count": count, "weight": float(f"{weight:.13g}"), "mean": mean}
        if binary:
            bucket |= {"weight_of_evidence": None, "information_value": None}
        if binary and mean is not None:
            bucket["mean"] = mean = min(max(round(mean, 13), 0.0), 1.0)
            # Half a row stands in for a class that the bucket lacks, whose evidence would be infinite.
            events, others = ((share or 0.5 / count) * weight / weights.sum() for share in (mean, 1 - mean))
            events, others = float(events / p), float(others / (1 - p))
            evidence = math.log(others / events)
            bucket |= {"weight_of_evidence": evidence, "information_value": (others - events) * evidence}
        table.append(bucket)
    return table
