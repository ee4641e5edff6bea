"""The best split of each histogram, as users get it."""

import dataclasses
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import keys, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, as_table
from beam_quantiles.trees import gain
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gradients import Shape


@dataclasses.dataclass(frozen=True)
class Side:
    """The rows on one side of a split. With several logits the sums and the leaf are lists."""

    count: int
    gradient: Any
    hessian: Any
    leaf: Any


SIDE_COLUMNS = [
    f"{side}_{field.name}" for side in ("left", "right") for field in dataclasses.fields(Side)
]


@dataclasses.dataclass(frozen=True)
class Split:
    """Rows with `feature < threshold` go left, and those without a value go to the side `missing`.

    A threshold of None sends every present value left, unless `categories` lists those that go
    there. Special values go with the missing ones. Splits sort best first.

    Example:
        table | bq.SplitStats(cuts) | bq.BestSplits() | beam.Map(lambda s: (s.feature, s.threshold))
    """

    node: int
    feature: Any
    threshold: Any
    missing: str
    gain: float
    left: Side
    right: Side
    type: str = "int64"  # of the threshold
    _position: int = dataclasses.field(default=0, repr=False, compare=False)
    categories: list[Any] | None = dataclasses.field(
        default=None, kw_only=True, repr=False, hash=False
    )

    def to_dict(self) -> dict[str, Any]:
        """The split as it stands in JSON."""
        fields = {
            "node": self.node,
            "feature": self.feature,
            "threshold": _threshold_in_json(self),
            "missing": self.missing,
        }
        if self.categories is not None:
            fields["categories"] = self.categories
        fields["gain"] = self.gain
        fields["left"] = dict(vars(self.left))
        fields["right"] = dict(vars(self.right))
        return fields

    def __lt__(self, other: "Split") -> bool:
        rounding = gain.TIE * 100 * max(self.gain, other.gain)
        if abs(self.gain - other.gain) > rounding:
            return self.gain > other.gain
        return (self.node, self._position) < (other.node, other._position)


class Label(NamedTuple):
    """What a histogram is of."""

    node: int
    feature: Any
    position: int  # of the feature, which breaks ties
    boundaries: Any  # for the type "category", the categories of each bucket
    type: str


class Candidates(NamedTuple):
    """Every possible split. Each array starts [listed bucket, whether the missing go left]."""

    left: np.ndarray  # sums
    right: np.ndarray
    gain: np.ndarray  # -inf where it is not allowed
    rounding: np.ndarray  # how far off the gain may be


def candidates(histograms: Histograms, shape: Shape, rules: Regularisers) -> Candidates:
    def score(sums: np.ndarray) -> np.ndarray:
        _, scores = gain.leaves(sums, shape, rules.l1, rules.l2)
        return scores

    def is_large_enough(sums: np.ndarray) -> np.ndarray:
        has_rows = sums[..., shape.counter] >= max(rules.min_child_count, 1)
        has_weight = gain.hessian_weight(sums, shape) >= rules.min_child_weight * (1 - gain.TIE)
        return np.asarray(has_rows & has_weight)

    left, right = histograms.sides()
    children_scores = score(left) + score(right)

    is_first_bucket = segments.run_starts(histograms.owner)
    parent_scores = score(left[is_first_bucket, 0] + right[is_first_bucket, 0])
    parent_of_bucket = np.cumsum(is_first_bucket) - 1

    gains = children_scores - parent_scores[parent_of_bucket, None] - rules.tree_complexity
    is_allowed = is_large_enough(left) & is_large_enough(right)
    return Candidates(
        left,
        right,
        gain=np.where(is_allowed, gains, -np.inf),
        rounding=gain.TIE * np.abs(children_scores),
    )


def best_splits(
    histograms: Histograms,
    shape: Shape,
    rules: Regularisers,
    label: Callable[[int], Label],
    categorical: np.ndarray,
) -> list[Split]:
    """The best split of each histogram that has one with a positive gain, best first.

    Each histogram must list its bucket 0, so that the lowest of equal thresholds is among the
    candidates. The buckets of `categorical` ones are first ordered by gradient over hessian; for
    several logits, by each in turn.
    """
    if not categorical.any():
        return ranked(_best_in_order(histograms, shape, rules, label, categorical))

    splits = []
    for logit in range(shape.logits):
        reordered = _by_gradient_over_hessian(histograms, shape, logit, categorical)
        splits += _best_in_order(reordered, shape, rules, label, categorical)
    worst_first = reversed(ranked(splits))
    best_of_each = {(split.node, split.feature): split for split in worst_first}
    return ranked(best_of_each.values())


def ranked(splits: Iterable[Split]) -> list[Split]:
    """Best first. After a sort by the gain alone, few of the slow comparisons are left."""
    by_gain = sorted(splits, key=operator.attrgetter("gain"), reverse=True)
    return sorted(by_gain)


def _by_gradient_over_hessian(
    histograms: Histograms,
    shape: Shape,
    logit: int,
    categorical: np.ndarray,
) -> Histograms:
    """Reorders the buckets of the categorical histograms."""
    owner, bucket, sums, missing = histograms
    diagonal_step = shape.logits + 1 if shape.full else 1
    gradients = sums[:, logit]
    hessians = sums[:, shape.logits + logit * diagonal_step]
    angles = np.arctan2(gradients, hessians)  # in the ratio's order, also where a hessian is 0
    order = np.lexsort((angles * categorical[owner], owner))
    return Histograms(owner, bucket[order], sums[order], missing)


def _best_in_order(
    histograms: Histograms,
    shape: Shape,
    rules: Regularisers,
    label: Callable[[int], Label],
    categorical: np.ndarray,
) -> list[Split]:
    """The best of the splits that leave each histogram's buckets in their order."""
    all_candidates = candidates(histograms, shape, rules)
    gains = all_candidates.gain.ravel()
    rounding = all_candidates.rounding.ravel()
    best = gain.first_best(gains, histograms.owner.repeat(2), rounding)
    best = best[gains[best] > rounding[best]]
    rows, missing_go_left = np.divmod(best, 2)

    winners = zip(
        rows.tolist(),
        histograms.owner[rows].tolist(),
        histograms.bucket[rows].tolist(),
        missing_go_left.tolist(),
        gains[best].tolist(),
        _sides(all_candidates.left[rows, missing_go_left], shape, rules),
        _sides(all_candidates.right[rows, missing_go_left], shape, rules),
        strict=True,
    )
    splits = []
    for row, owner, bucket, is_missing_left, split_gain, left, right in winners:
        about = label(owner)
        threshold = None
        categories = None
        if categorical[owner]:
            categories, is_mirrored = _left_categories(histograms, shape, row, about)
            if is_mirrored:
                left, right = right, left
                is_missing_left = not is_missing_left
        elif bucket < len(about.boundaries):
            threshold = types.scalar(about.boundaries[bucket])
        split = Split(
            about.node,
            about.feature,
            threshold,
            "left" if is_missing_left else "right",
            split_gain,
            left,
            right,
            about.type,
            about.position,
            categories=categories,
        )
        splits.append(split)
    return splits


def _left_categories(
    histograms: Histograms,
    shape: Shape,
    last_left_row: int,
    about: Label,
) -> tuple[list[Any], bool]:
    """The categories that go left, and whether the sides had to be swapped.

    They are swapped if the bucket of the unlisted categories is on the left: those must go right.
    A histogram that does not know its categories gives the numbers of its buckets.
    """
    owner = histograms.owner[last_left_row]
    start, stop = histograms.owner.searchsorted([owner, owner + 1])
    rows = start + np.flatnonzero(histograms.sums[start:stop, shape.counter] > 0)
    left_buckets = sorted(histograms.bucket[rows[rows <= last_left_row]].tolist())
    if about.type != "category":
        return left_buckets, False

    bucket_of_unlisted = len(about.boundaries) - 1
    is_mirrored = bucket_of_unlisted in left_buckets
    if is_mirrored:
        left_buckets = sorted(histograms.bucket[rows[rows > last_left_row]].tolist())
    categories = [category for bucket in left_buckets for category in about.boundaries[bucket]]
    return categories, is_mirrored


def _sides(sums: np.ndarray, shape: Shape, rules: Regularisers) -> list[Side]:
    leaves, _ = gain.leaves(sums, shape, rules.l1, rules.l2)
    fields = zip(
        shape.counts(sums).tolist(),
        shape.gradients(sums).tolist(),
        shape.hessians(sums).tolist(),
        shape.gradients(leaves).tolist(),  # leaves are laid out as gradients are
        strict=True,
    )
    return [Side(*side_fields) for side_fields in fields]


# Splits in files and tables.


def to_json(splits: Sequence[Split], **about: Any) -> str:
    header = as_json.header("splits") | about
    return as_json.document(header, "splits", (split.to_dict() for split in splits))


def to_flat(split: Split, lists: bool = False) -> dict[str, Any]:
    """The split as a row of a table. With `lists`, sums and leaves are lists."""
    categories = None
    if split.categories is not None:
        categories = [keys.as_text(category) for category in split.categories]
    row = {
        "node": split.node,
        "feature": str(split.feature),
        "threshold": _threshold_as_float(split),
        "missing": split.missing,
        "categories": categories,
        "gain": split.gain,
    }
    side_values = [*vars(split.left).values(), *vars(split.right).values()]
    for name, value in zip(SIDE_COLUMNS, side_values, strict=True):
        is_list = lists and not name.endswith("count")
        row[name] = np.ravel(value).tolist() if is_list else value
    return row


def to_arrow(splits: Sequence[Split]) -> pa.Table:
    has_several_logits = bool(splits) and isinstance(splits[0].left.leaf, list)
    type_of_sums = pa.list_(pa.float64()) if has_several_logits else pa.float64()
    columns = {
        "node": pa.int64(),
        "feature": pa.string(),
        "threshold": pa.float64(),
        "missing": pa.string(),
        "categories": pa.list_(pa.string()),
        "gain": pa.float64(),
    }
    for name in SIDE_COLUMNS:
        columns[name] = pa.int64() if name.endswith("count") else type_of_sums
    rows = [to_flat(split, has_several_logits) for split in splits]
    return pa.Table.from_pylist(rows, pa.schema(columns))


def _threshold_in_json(split: Split) -> Any:
    threshold = split.threshold
    is_plain_number = type(threshold) in (int, float) and math.isfinite(threshold)
    if threshold is None or is_plain_number:
        return threshold
    value_type = ValueType.named(split.type)
    [literal] = value_type.to_json(np.array([threshold], value_type.public_dtype))
    return literal


def _threshold_as_float(split: Split) -> float | None:
    """A time is in seconds."""
    if isinstance(split.threshold, float | None):
        return split.threshold
    value_type = ValueType.named(split.type)
    threshold = np.array([split.threshold], value_type.public_dtype)
    stored = threshold.astype(value_type.storage_dtype)
    floats, rounded = value_type.to_floats(stored)
    as_table.warn_of_rounding(rounded)
    return float(floats[0])
