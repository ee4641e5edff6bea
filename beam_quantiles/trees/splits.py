"""The best split of each histogram, as users get it."""

import dataclasses
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import literals, types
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
        kind, threshold = types.from_name(self.type), self.threshold
        if threshold is not None and not (
            type(threshold) in (int, float) and math.isfinite(threshold)
        ):
            [threshold] = literals.to_json(np.array([threshold], types.public_dtype(kind)), kind)
        sides = {"left": dict(vars(self.left)), "right": dict(vars(self.right))}
        fields = {
            "node": self.node,
            "feature": self.feature,
            "threshold": threshold,
            "missing": self.missing,
        }
        fields |= {} if self.categories is None else {"categories": self.categories}
        return fields | {"gain": self.gain} | sides

    def __lt__(self, other: "Split") -> bool:
        if abs(self.gain - other.gain) > gain.TIE * 100 * max(self.gain, other.gain):
            return self.gain > other.gain
        return (self.node, self._position) < (other.node, other._position)


class Label(NamedTuple):
    """What a histogram is of."""

    node: int
    feature: Any
    position: int
    boundaries: Any
    type: str


def candidates(histograms: Histograms, shape: Shape, rules: Regularisers) -> tuple[np.ndarray, ...]:
    """Every candidate's left sums, right sums, gain and the gain's rounding error; -inf where it is
    not allowed.
    """
    left, right = histograms.sides()
    scores = sum(gain.leaves(side, shape, rules.l1, rules.l2)[1] for side in (left, right))
    starts = segments.run_starts(histograms.owner)
    parent = gain.leaves((left[starts, 0] + right[starts, 0]), shape, rules.l1, rules.l2)[1][
        np.cumsum(starts) - 1
    ]
    allowed = np.ones(left.shape[:2], bool)
    for side in (left, right):
        allowed &= side[..., shape.counter] >= max(rules.min_child_count, 1)
        allowed &= gain.hessian_weight(side, shape) >= rules.min_child_weight * (1 - gain.TIE)
    gains = np.where(allowed, scores - parent[:, None] - rules.tree_complexity, -np.inf)
    return left, right, gains, gain.TIE * np.abs(scores)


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
    (owner, bucket, sums, missing), found = histograms, []
    for logit in range(shape.logits):
        angles = np.arctan2(
            sums[:, logit], sums[:, shape.logits + logit * (1 + shape.logits * shape.full)]
        )
        order = np.lexsort((angles * categorical[owner], owner))
        found += _best_in_order(
            Histograms(owner, bucket[order], sums[order], missing), shape, rules, label, categorical
        )
    return ranked(
        {(split.node, split.feature): split for split in reversed(ranked(found))}.values()
    )


def _best_in_order(
    histograms: Histograms,
    shape: Shape,
    rules: Regularisers,
    label: Callable[[int], Label],
    categorical: np.ndarray,
) -> list[Split]:
    left, right, gains, rounding = candidates(histograms, shape, rules)
    best = gain.first_best(gains.ravel(), histograms.owner.repeat(2), rounding.ravel())
    rows, missing_left = np.divmod(best[gains.ravel()[best] > rounding.ravel()[best]], 2)
    sides = [_sides(side[rows, missing_left], shape, rules) for side in (left, right)]
    columns = (
        rows,
        histograms.owner[rows],
        histograms.bucket[rows],
        missing_left,
        gains[rows, missing_left],
    )
    splits = []
    for row, owner, bucket, goes_left, its_gain, *both in zip(
        *(c.tolist() for c in columns), *sides, strict=True
    ):
        node, feature, position, boundaries, kind = label(owner)
        threshold = listed = None
        if categorical[owner]:
            own = np.arange(*histograms.owner.searchsorted([owner, owner + 1]))
            own = own[histograms.sums[own, shape.counter] > 0]
            chosen = histograms.bucket[own[own <= row]]
            # What is not listed must go right.
            if kind == "category" and len(boundaries) - 1 in chosen:
                chosen, goes_left, both = (
                    histograms.bucket[own[own > row]],
                    not goes_left,
                    both[::-1],
                )
            listed = sorted(chosen.tolist())
            listed = (
                [each for number in listed for each in boundaries[number]]
                if kind == "category"
                else listed
            )
        elif bucket < len(boundaries):
            threshold = types.scalar(boundaries[bucket])
        side = "left" if goes_left else "right"
        splits.append(
            Split(
                node,
                feature,
                threshold,
                side,
                its_gain,
                both[0],
                both[1],
                kind,
                position,
                categories=listed,
            )
        )
    return splits


def ranked(splits: Iterable[Split]) -> list[Split]:
    """Best first. After a sort by the gain alone, few of the slow comparisons are left."""
    return sorted(sorted(splits, key=operator.attrgetter("gain"), reverse=True))


def to_json(splits: Sequence[Split], **about: Any) -> str:
    has_categories = any(split.categories is not None for split in splits)
    head = as_json.header("splits", version=2 if has_categories else 1)
    return as_json.document(head | about, "splits", (split.to_dict() for split in splits))


def to_flat(split: Split, lists: bool = False) -> dict[str, Any]:
    """The JSON's fields.

    The threshold is a float, and a time in seconds. With `lists`, sums and leaves are lists.
    """
    threshold = split.threshold
    if not isinstance(threshold, float | None):
        kind = types.from_name(split.type)
        stored = np.array([threshold], types.public_dtype(kind)).astype(types.storage_dtype(kind))
        floats, rounded = types.to_floats(stored, kind)
        as_table.warn_of_rounding(rounded)
        threshold = float(floats[0])
    row = {
        "node": split.node,
        "feature": str(split.feature),
        "threshold": threshold,
        "missing": split.missing,
    }
    sides = zip(
        SIDE_COLUMNS, [*vars(split.left).values(), *vars(split.right).values()], strict=True
    )
    row |= {
        "categories": split.categories and list(map(as_table.as_text, split.categories)),
        "gain": split.gain,
    }
    return row | {
        name: np.ravel(v).tolist() if lists and not name.endswith("count") else v
        for name, v in sides
    }


def to_arrow(splits: Sequence[Split]) -> pa.Table:
    lists = bool(splits) and isinstance(splits[0].left.leaf, list)
    kinds = {
        "node": pa.int64(),
        "feature": pa.string(),
        "threshold": pa.float64(),
        "missing": pa.string(),
    }
    sums = pa.list_(pa.float64()) if lists else pa.float64()
    kinds |= {"categories": pa.list_(pa.string())}
    kinds |= {"gain": pa.float64()} | {
        name: pa.int64() if name.endswith("count") else sums for name in SIDE_COLUMNS
    }
    return pa.Table.from_pylist([to_flat(split, lists) for split in splits], pa.schema(kinds))


def _sides(sums: np.ndarray, shape: Shape, rules: Regularisers) -> list[Side]:
    leaf = gain.leaves(sums, shape, rules.l1, rules.l2)[0]
    columns = shape.counts(sums), shape.gradients(sums), shape.hessians(sums), shape.gradients(leaf)
    return [Side(*fields) for fields in zip(*(column.tolist() for column in columns), strict=True)]
