"""Buckets chosen by a target: the best merging of a fine histogram."""

import dataclasses
import functools
import itertools
import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from beam_quantiles.columns.keys import NO_KEY
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, building
from beam_quantiles.results.feature import Feature
from beam_quantiles.results.table import ResultTable
from beam_quantiles.scorecards import best_buckets, evidence
from beam_quantiles.scorecards.evidence import COUNT, GRADIENT, HESSIAN
from beam_quantiles.sketch.options import Options
from beam_quantiles.tables import labels
from beam_quantiles.trees import chance, gain
from beam_quantiles.trees.losses import TWO_CLASSES, Loss
from beam_quantiles.trees.node_stats import NodeStats

TRENDS = (*best_buckets.TRENDS, "auto")
_MOST_BUCKETS = 128
# For each objective, the number of fine buckets and the epsilon that finds them.
_FINE = {"gain": (256, 0.1 / 256), "iv": (2_048, 0.4 / 2_048)}
_FINE_CATEGORIES = 10_000


@dataclasses.dataclass(frozen=True)
class Constraints:
    """What the buckets must be like. `SupervisedBoundaries` describes each field."""

    num_buckets: int
    min_share: float
    monotonic: str | Mapping[str, str | None] | None
    objective: str = "gain"
    event: Any = None
    between: bool = False

    def __post_init__(self) -> None:
        if check_integer("num_buckets", self.num_buckets, 2) > _MOST_BUCKETS:
            raise UsageError(
                f"with a target, num_buckets can be at most {_MOST_BUCKETS}, not {self.num_buckets}"
            )
        if not isinstance(self.min_share, numbers.Real) or not 0 <= self.min_share <= 1:
            raise UsageError(f"min_share must be from 0 to 1, not {self.min_share!r}")
        if isinstance(self.monotonic, Mapping):
            trends = list(self.monotonic.values())
        else:
            trends = [self.monotonic]
        for trend in trends:
            if trend not in (None, *TRENDS):
                raise UsageError(f"monotonic must be None or one of {TRENDS}, not {trend!r}")
        if self.objective not in ("gain", "iv"):
            raise UsageError(f"objective must be 'gain' or 'iv', not {self.objective!r}")

    @property
    def loss(self) -> str | None:
        """The loss that these call for. None leaves the choice to the target's values."""
        needs_two_classes = self.objective == "iv" or self.event is not None
        return TWO_CLASSES if needs_two_classes else None

    @property
    def named(self) -> list[str]:
        """The columns that have a trend of their own."""
        return list(self.monotonic) if isinstance(self.monotonic, Mapping) else []

    def first_pass(self, target: str, options: Options) -> tuple[Options, Query]:
        """What finds the fine buckets."""
        for name in (*self.named, *options.categorical):
            has_another_role = name in (target, *options.others)
            is_left_out = options.columns and name not in options.columns
            if has_another_role or is_left_out:
                argument = "categorical" if name in options.categorical else "monotonic"
                raise UsageError(f"{argument} names {name!r}, which is no feature")
            if name in options.categorical and name in self.named:
                raise UsageError(f"monotonic names {name!r}, whose categories have no order")

        num_fine_buckets, epsilon = _FINE[self.objective]
        fine_options = options.replace(
            target=target, epsilon=epsilon, category_epsilon=1 / _FINE_CATEGORIES
        )
        query = Query(
            num_fine_buckets,
            special_values=options.special,
            num_category_buckets=_FINE_CATEGORIES,
            between=self.between,
        )
        return fine_options, query

    def trend_of(self, feature: Feature) -> str | None:
        if isinstance(self.monotonic, Mapping):
            trend = self.monotonic.get(feature._place.column)
        else:
            trend = self.monotonic
        if trend and feature.type == "category":
            return "increasing"  # which is the order that categories are put in
        return trend


def supervised_boundaries(stats: NodeStats, constraints: Constraints) -> ResultTable:
    """`stats` hold the gradients of a loss at its best constant, in fine buckets."""
    loss = stats._block.loss
    if loss.name == "softmax":
        raise DataError(
            "supervised buckets need a target of numbers or of two classes, "
            f"not of {len(loss.classes)}"
        )
    block = stats._block
    shape = block.partial.shape
    if not block.features:
        return ResultTable.empty()
    _, loss_of_event = evidence.oriented(np.zeros(3), loss, constraints.event)
    # The event is recorded, as later rows may have only one of the two classes.
    event = loss_of_event.to_dict().get("classes", [None])[-1]
    if constraints.event is None and not isinstance(event, str):
        event = None

    features = []
    merged_sums = []
    lucks = []
    for feature in block.features:
        fine = block.bucket_sums(feature.name)
        sums = np.column_stack([shape.gradients(fine), shape.hessians(fine), shape.counts(fine)])
        sums, _ = evidence.oriented(sums, loss, constraints.event)
        values, groups = _merged(feature, sums, loss_of_event, constraints)
        sums_of_groups = [sums[group].sum(axis=0) for group in groups]
        features.append((NO_KEY, dataclasses.replace(feature, values=values, event=event)))
        merged_sums.append(np.vstack([*sums_of_groups, sums[feature._num_ordinary_buckets :]]))
        lucks.append(_luck(block.noise(fine), feature, groups, constraints))

    table = labels.with_types_of(building.table_of(features), block._table)
    offsets = segments.offsets_of(list(map(len, merged_sums)))
    columns: dict[str, Any] = evidence.measured(np.vstack(merged_sums), offsets, loss_of_event)
    with np.errstate(all="ignore"):
        by_chance = np.array(lucks) * np.where(table.is_categorical, columns["gain"], 1.0)
    columns["adjusted_gain"] = chance.adjusted(columns["gain"], by_chance)
    columns["buckets_checksum"] = as_json.as_stored(as_json.checksums(table))
    return dataclasses.replace(table, **columns)


def _merged(
    feature: Feature, sums: np.ndarray, loss: Loss, constraints: Constraints
) -> tuple[Any, list[np.ndarray]]:
    """The feature's `values` with its fine buckets merged, and those of each ordinary bucket."""
    num_ordinary = feature._num_ordinary_buckets
    filled = np.flatnonzero(sums[:num_ordinary, COUNT])
    unlisted = filled[:0]  # the fine bucket of all other categories, if it has rows
    if feature.type == "category":
        is_unlisted = (filled == num_ordinary - 1) & (not feature.values[-1])
        unlisted = filled[is_unlisted]
        filled = filled[~is_unlisted]
        _, means = evidence.weights_and_means(sums[filled], loss)
        filled = filled[np.argsort(means, kind="stable")]

    rate = functools.partial(
        _rating,
        total_hessian=sums[:num_ordinary, HESSIAN].sum(),
        whole=sums.sum(axis=0),
        loss=loss,
        constraints=constraints,
        has_a_trend=bool(constraints.trend_of(feature)),
    )

    def best_merging(needs_both_classes: bool) -> best_buckets.Merging:
        return best_buckets.best_merging(
            sums[filled],
            functools.partial(rate, needs_both_classes=needs_both_classes),
            constraints.num_buckets,
            constraints.trend_of(feature),
        )

    # A bucket of one class has any information value that its size allows: it is the last resort.
    by_information_value = constraints.objective == "iv"
    best = best_merging(needs_both_classes=by_information_value)
    if by_information_value and not best.starts:
        best = best_merging(needs_both_classes=False)

    groups = np.split(filled, best.starts)
    if feature.type == "category":
        groups = [*(group for group in groups if len(group)), unlisted]
        values = [_categories_in(feature, group) for group in groups]
    else:
        values = feature.values[filled[best.starts] - 1]
    return values, groups


@np.errstate(all="ignore")
def _luck(
    noise: chance.Noise, feature: Feature, groups: list[np.ndarray], constraints: Constraints
) -> float:
    """What the merged buckets gain by chance; for categories, as a share of their gain.

    `noise` is of all the fine buckets.
    """
    if feature.type == "category":
        return float(noise.share_by_chance()[0])

    # Special and missing values stay in buckets of their own.
    bucket_of_fine = len(groups) + np.arange(len(noise.counts))
    for bucket, group in enumerate(groups):
        bucket_of_fine[group] = bucket
    [by_chance] = noise.of_fixed_groups(bucket_of_fine, l2=0.0)
    if len(groups) < 2:
        return float(by_chance)

    # Each boundary is the best cut of the two buckets beside it.
    [hessians] = noise.hessians
    least_hessian = constraints.min_share * hessians[np.concatenate(groups)].sum()
    running = [np.cumsum(hessians[np.concatenate(pair)]) for pair in itertools.pairwise(groups)]
    boundary_of_cut = np.arange(len(running)).repeat([len(each) - 1 for each in running])
    left = np.concatenate([each[:-1] for each in running])[:, None].repeat(2, axis=1)
    right = np.array([each[-1] for each in running])[boundary_of_cut, None] - left
    is_allowed = np.minimum(left, right) >= least_hessian
    of_picking = noise.of_picking(
        chance.independent_tries(left / right, is_allowed, boundary_of_cut)
    )
    # A trend leaves the cuts so little choice that all of them have the luck of one.
    has_a_trend = constraints.trend_of(feature)
    return float(by_chance + (of_picking.mean() if has_a_trend else of_picking.sum()))


def _categories_in(feature: Feature, fine_buckets: np.ndarray) -> list[Any]:
    return [category for bucket in fine_buckets for category in feature.values[bucket]]


@np.errstate(divide="ignore", invalid="ignore")
def _rating(
    sums: np.ndarray,
    *,
    total_hessian: float,
    whole: np.ndarray,
    loss: Loss,
    constraints: Constraints,
    has_a_trend: bool,
    needs_both_classes: bool,
) -> best_buckets.Rating:
    """Of candidate buckets. `total_hessian` is of the ordinary buckets, and `whole` of all rows."""
    hessians = sums[..., HESSIAN]
    least_hessian = constraints.min_share * total_hessian * (1 - gain.TIE)
    is_allowed = (hessians >= least_hessian) & (hessians > 0)

    score = evidence.scores(sums, total_hessian)
    level = -sums[..., GRADIENT] / hessians
    extreme = np.zeros(hessians.shape)
    if loss.name == "logistic" and (has_a_trend or constraints.objective == "iv"):
        weight_of_evidence, information_value = evidence.evidence(sums, whole, loss)
        if constraints.objective == "iv":
            score = information_value
        # A bucket of one class may rank otherwise by its weight of evidence than by its event
        # rate. Both must follow the trend, so the rates 0 and 1 are marked.
        _, event_rates = evidence.weights_and_means(sums, loss)
        level = -weight_of_evidence
        extreme = (event_rates == 1).astype(int) - (event_rates == 0)

    if needs_both_classes:
        is_only_a_part = hessians < total_hessian * (1 - gain.TIE)
        is_allowed &= ~((extreme != 0) & is_only_a_part)
    return best_buckets.Rating(
        score=np.where(is_allowed, score, -np.inf),
        level=np.where(is_allowed, level, 0.0),
        extreme=extreme,
    )
