"""The best split of each histogram, as users get it."""

import dataclasses
import math
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import json_texts, keys
from beam_quantiles.columns.types import ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, as_table
from beam_quantiles.trees import gain


@dataclasses.dataclass(frozen=True)
class Side:
    """The rows on one side of a split. With several logits the sums and the leaf are lists."""

    count: int
    gradient: Any
    hessian: Any
    leaf: Any

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the names of its fields, which would be most of it."""
        return Side, (self.count, self.gradient, self.hessian, self.leaf)


SIDE_COLUMNS = [
    f"{side}_{field.name}" for side in ("left", "right") for field in dataclasses.fields(Side)
]


@dataclasses.dataclass(frozen=True)
class Split:
    """Rows with `feature < threshold` go left, and those without a value go to the side `missing`.

    A threshold of None sends every present value left, unless `categories` lists those that go
    there. Special values go with the missing ones. Splits sort by `gain`, best first.

    `adjusted_gain` is the gain less what such a feature would reach by chance. It is near 0 or
    below for noise, however many buckets that has, so choose among features by it.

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
    adjusted_gain: float = dataclasses.field(default=0.0, kw_only=True, repr=False, compare=False)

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
        fields["adjusted_gain"] = self.adjusted_gain
        fields["left"] = dict(vars(self.left))
        fields["right"] = dict(vars(self.right))
        return fields

    def __lt__(self, other: "Split") -> bool:
        rounding = gain.EQUAL_GAINS * max(self.gain, other.gain)
        if abs(self.gain - other.gain) > rounding:
            return self.gain > other.gain
        return (self.node, self._position) < (other.node, other._position)


def ranked(splits: Iterable[Split], top: int | None = None) -> list[Split]:
    """As `sorted` gives them, with at most `top` for each node."""
    splits = list(splits)
    gains = np.array([split.gain for split in splits])
    nodes = np.array([split.node for split in splits], np.int64)
    positions = np.array([split._position for split in splits], np.int64)
    order = _highest_first(gains, gains, nodes, positions)
    if top is not None:
        by_node, _, offsets = segments.grouped(np.unique(nodes, return_inverse=True)[1][order])
        kept = segments.ranges(offsets[:-1], np.minimum(segments.sizes(offsets), top))
        order = order[np.sort(by_node[kept])]
    return [splits[i] for i in order.tolist()]


def by_adjusted_gain(splits: Sequence[Split]) -> list[Split]:
    """The highest first. Equal ones are as `sorted` gives them."""
    splits = ranked(splits)
    gains = np.array([split.gain for split in splits])
    adjusted_gains = np.array([split.adjusted_gain for split in splits])
    order = _highest_first(adjusted_gains, gains, np.arange(len(splits)))
    return [splits[i] for i in order.tolist()]


def _highest_first(figures: np.ndarray, scales: np.ndarray, *ties: np.ndarray) -> np.ndarray:
    """An order in which figures that differ only by rounding go by the lowest of the `ties`."""
    order = np.argsort(-figures)
    falls = -np.diff(figures[order], prepend=np.inf)
    levels = np.cumsum(falls > gain.EQUAL_GAINS * scales[order])
    return order[np.lexsort([*(tie[order] for tie in reversed(ties)), levels])]


# Splits in files and tables.


def to_json(splits: Sequence[Split], **about: Any) -> str:
    header = as_json.header("splits") | about
    texts = json_texts.of_each(split.to_dict() for split in splits)
    return as_json.document(header, "splits", texts.to_pylist())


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
    row["adjusted_gain"] = split.adjusted_gain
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
    columns["adjusted_gain"] = pa.float64()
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
