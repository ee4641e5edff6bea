"""The parts of a *card*: what the report shows of one feature, as JSON for `report.html`."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.apply import buckets, encoding
from beam_quantiles.cli.axis import BARS, Axis, floats
from beam_quantiles.cli.printing import spell
from beam_quantiles.results.feature import Feature
from beam_quantiles.trees import splits
from beam_quantiles.trees.gain import Regularisers
from beam_quantiles.trees.node_stats import NodeStats

Card = dict[str, Any]
Buckets = Sequence[dict[str, Any]]  # as `Feature.buckets`: ordinary, then special, then missing

_LONGEST_LABEL = 500  # characters


class BucketRow(NamedTuple):
    label: str
    num_rows: int | None
    share: float | None  # of the ordinary values' weight
    mean: float | None
    weight_of_evidence: float | None


def facts(feature: Feature) -> Card:
    extremes = [] if feature.min is None else [feature.min, feature.max]
    sortable = floats(np.array(extremes, feature.values.dtype)) if extremes else np.empty(0)
    key_parts = [
        f"{name} = {json.dumps(value, ensure_ascii=False)}"
        for name, value in (feature.key or {}).items()
    ]
    return {
        "name": feature.name,
        "type": feature.type,
        "count": feature.count,
        "missing": feature.missing,
        "key": ", ".join(key_parts),
        "range": spell(extremes, feature.type) if extremes else [],
        "rangeOrder": sortable.clip(-1e308, 1e308).tolist(),  # JSON has no infinity
        "error": feature.rank_error,
    }


def distribution(summary: QuantileSummary, axis: Axis, marks: np.ndarray) -> Card:
    """A chart of the values, with lines at the marks."""
    is_approximate = summary.rank_error > 0
    chart = {"rough": is_approximate, "marks": axis.place(marks).tolist()}
    return chart | axis.drawing()


def bucket_chart(feature: Feature, table: Buckets) -> Card:
    """A bar for each bucket, where values have no axis or no summary."""
    rows = bucket_rows(feature, table)
    drawn = [row for row in rows if row.share is not None][:BARS]
    *with_values, missing = table
    return {
        "count": sum(bucket["count"] or 0 for bucket in with_values),
        "missing": missing["count"],
        "bars": [row.share for row in drawn],
        "ticks": even_ticks([row.label for row in drawn]),
        "marks": [],
        "beyond": [0, 0],  # no value lies off the chart, to the left or the right
        "buckets": rows,
    }


def bucket_rows(feature: Feature, table: Buckets) -> list[BucketRow]:
    num_ordinary = len(table) - len(feature.special or ()) - 1
    total_weight = sum(bucket["weight"] for bucket in table[:num_ordinary])
    rows = []
    for number, (label, bucket) in enumerate(zip(labels(feature), table, strict=True)):
        has_share = total_weight and number < num_ordinary
        row = BucketRow(
            label=label,
            num_rows=bucket["count"],
            share=rounded(bucket["weight"] / total_weight) if has_share else None,
            mean=rounded(bucket.get("mean")),
            weight_of_evidence=rounded(bucket.get("weight_of_evidence")),
        )
        rows.append(row)
    return rows


def estimated_buckets(feature: Feature, summary: Any) -> Buckets:
    """A feature's buckets, estimated from its summary of values or of categories."""
    if feature.type == "category":  # the heaviest, one in each bucket but the last
        weights = [weight for _, weight in summary.weights[: len(feature.values) - 1]]
        weights.append(max(summary.total_weight - sum(weights), 0.0))
    else:
        entries = summary._sketch.flushed()
        values = summary._sketch.type.to_public(entries.values)
        numbers = buckets.bucketize(values, feature.values)
        weights = np.bincount(numbers, entries.masses(), len(feature.values) + 1).tolist()

    is_unweighted = summary.total_weight == summary.count
    ordinary = [{"count": round(w) if is_unweighted else None, "weight": w} for w in weights]
    num_special = len(feature.special or ())
    # A summary counts the special values all together.
    special = [{"count": feature.special_count if num_special == 1 else None}] * num_special
    return [*ordinary, *special, {"count": feature.missing}]


def gain_curve(
    stats: NodeStats, name: str, rules: Regularisers, axis: Axis
) -> list[list[float | None]]:
    """The gain at each threshold, with the missing rows on their better side."""
    block = stats._block
    histogram = block.without_special(block.histogram(name), [block.numbers[name]])
    gains = splits.candidates(histogram, block.partial.shape, rules).gain.max(axis=1)
    boundaries = stats[name].boundaries
    is_a_threshold = (histogram.bucket < len(boundaries)) & np.isfinite(gains)
    places = axis.place(boundaries[histogram.bucket[is_a_threshold]])
    points = zip(places.tolist(), gains[is_a_threshold].tolist(), strict=True)
    return [[place, rounded(max(gain, 0))] for place, gain in points if 0 <= place <= 1]


def labels(feature: Feature) -> list[str]:
    """The labels of all a feature's buckets, in words and with few digits."""
    exact = [label[:_LONGEST_LABEL] for label in encoding.labels(feature)]
    if feature.type == "category":
        return exact
    edges = spell(feature.values, feature.type)
    ordinary = ["all values"]
    if edges:
        inner = [f"{low} to < {high}" for low, high in itertools.pairwise(edges)]
        ordinary = [f"< {edges[0]}", *inner, f"\N{GREATER-THAN OR EQUAL TO} {edges[-1]}"]
    return ordinary + exact[len(ordinary) :]


def even_ticks(texts: list[str]) -> list[tuple[float, str]]:
    if len(texts) == 1:
        return [(0.5, texts[0])]
    return [(i / (len(texts) - 1), text) for i, text in enumerate(texts)]


def rounded(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.6g}")
