"""Buckets chosen by a target: the best merging of a fine histogram."""

import dataclasses
import functools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from beam_quantiles.columns.keys import NO_KEY
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.fit import evidence, merging
from beam_quantiles.fit.query import Query
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.options import Options
from beam_quantiles.trees import gain
from beam_quantiles.trees.losses import Loss
from beam_quantiles.trees.node_stats import NodeStats

TRENDS = (*merging.TRENDS, "auto")
# Buckets, and the epsilon that finds them.
_FINE = {"gain": (256, 0.1 / 256), "iv": (2_048, 0.4 / 2_048)}
_FINE_CATEGORIES = 10_000


@dataclasses.dataclass(frozen=True)
class Constraints:
    num_buckets: int
    min_share: float
    monotonic: str | Mapping[str, str | None] | None
    objective: str = "gain"
    event: Any = None
    between: bool = False

    def __post_init__(self) -> None:
        if check_integer("num_buckets", self.num_buckets, 2) > 128:
            raise UsageError(
                f"with a target, num_buckets can be at most 128, not {self.num_buckets}"
            )
        if not isinstance(self.min_share, numbers.Real) or not 0 <= self.min_share <= 1:
            raise UsageError(f"min_share must be from 0 to 1, not {self.min_share!r}")
        for trend in (
            self.monotonic.values() if isinstance(self.monotonic, Mapping) else [self.monotonic]
        ):
            if trend not in (None, *TRENDS):
                raise UsageError(f"monotonic must be None or one of {TRENDS}, not {trend!r}")
        if self.objective not in ("gain", "iv"):
            raise UsageError(f"objective must be 'gain' or 'iv', not {self.objective!r}")

    @property
    def loss(self) -> str | None:
        return "logistic" if self.objective == "iv" or self.event is not None else None

    @property
    def named(self) -> list[str]:
        return list(self.monotonic) if isinstance(self.monotonic, Mapping) else []

    def first_pass(self, target: str, options: Options) -> tuple[Options, Query]:
        """What finds the fine buckets."""
        for name in (*self.named, *options.categorical):
            if name in (target, *options.others) or name not in (options.columns or [name]):
                role = "categorical" if name in options.categorical else "monotonic"
                raise UsageError(f"{role} names {name!r}, which is no feature")
            if name in options.categorical and name in self.named:
                raise UsageError(f"monotonic names {name!r}, whose categories have no order")
        buckets, epsilon = _FINE[self.objective]
        query = Query(
            buckets,
            special_values=options.special,
            num_category_buckets=_FINE_CATEGORIES,
            between=self.between,
        )
        return options.replace(epsilon=epsilon, category_epsilon=1 / _FINE_CATEGORIES), query

    def trend_of(self, feature: Feature) -> str | None:
        trend = (
            self.monotonic.get(feature._place.column)
            if isinstance(self.monotonic, Mapping)
            else self.monotonic
        )
        # Categories are put in that order.
        return trend and ("increasing" if feature.type == "category" else trend)


def supervised_boundaries(stats: NodeStats, constraints: Constraints) -> ResultTable:
    """`stats` hold the gradients of a loss at its best constant, in fine buckets."""
    if (loss := stats._block.loss).name == "softmax":
        raise DataError(
            "supervised buckets need a target of numbers or of two classes, not of "
            f"{len(loss.classes)}"
        )
    found = []
    for feature in stats._block.features:
        fine = stats[feature.name]
        sums = np.column_stack([fine.gradients, fine.hessians, fine.counts])
        found.append(
            (
                NO_KEY,
                _merged(feature, *evidence.oriented(sums, loss, constraints.event), constraints),
            )
        )
    return conversion.table_of(found)


def _merged(feature: Feature, sums: np.ndarray, loss: Loss, constraints: Constraints) -> Feature:
    ordinary = len(sums) - 1 - len(feature.special or ())
    filled = np.flatnonzero(sums[:ordinary, 2])
    if feature.type == "category":
        filled = filled[
            np.argsort(evidence.weights_and_means(sums[filled], loss)[1], kind="stable")
        ]
    rate = functools.partial(_rating, sums[:ordinary, 1].sum(), sums.sum(axis=0), loss, constraints)
    # A bucket of one class has whatever information value its size allows, so it is the last
    # resort.
    for mixed in (True, False)[constraints.objective != "iv" :]:
        rated, trend = functools.partial(rate, mixed), constraints.trend_of(feature)
        starts, total = merging.best_merging(sums[filled], rated, constraints.num_buckets, trend)
        if starts:
            break
    groups = np.split(filled, starts)
    if feature.type == "category":
        # The one that took those that are not listed goes last.
        groups.sort(key=lambda group: ordinary - 1 in group)
        values = [[category for i in group for category in feature.values[i]] for group in groups]
    else:
        values = feature.values[filled[starts] - 1]
    merged = np.vstack([*(sums[group].sum(axis=0) for group in groups), sums[ordinary:]])
    event = None if constraints.event is None else loss.to_dict()["classes"][1]
    result = evidence.measured(
        dataclasses.replace(feature, values=values, event=event), merged, loss
    )
    return dataclasses.replace(result, gain=total) if constraints.objective == "gain" else result


def _rating(
    hessian: float,
    whole: np.ndarray,
    loss: Loss,
    constraints: Constraints,
    mixed: bool,
    sums: np.ndarray,
) -> merging.Rating:
    allowed = (sums[..., 1] >= constraints.min_share * hessian * (1 - gain.TIE)) & (
        sums[..., 1] > 0
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        score, level, extreme = (
            evidence.scores(sums, hessian),
            -sums[..., 0] / sums[..., 1],
            np.zeros(allowed.shape),
        )
    if loss.name == "logistic":
        # The evidence of a bucket of one class is not in step with its mean, and both must follow a
        # trend.
        (logs, values), means = (
            evidence.evidence(sums, whole, loss),
            evidence.weights_and_means(sums, loss)[1],
        )
        score, level, extreme = (
            values if constraints.objective == "iv" else score,
            -logs,
            (means == 1) * 1 - (means == 0),
        )
    allowed &= ~(mixed & (extreme != 0) & (sums[..., 1] < hessian * (1 - gain.TIE)))
    return merging.Rating(np.where(allowed, score, -np.inf), np.where(allowed, level, 0.0), extreme)
