"""The parts of a *card*: what the report shows of one feature, as JSON for `report.js`."""

import itertools
import json
from collections.abc import Sequence
from typing import Any, TypedDict

import numpy as np

from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.apply import buckets, encoding
from beam_quantiles.report.axis import BARS, Axis, floats
from beam_quantiles.report.spelling import spell, spell_exactly
from beam_quantiles.results.feature import Feature
from beam_quantiles.trees import scanning
from beam_quantiles.trees.gain import Regularisers
from beam_quantiles.trees.node_stats import NodeStats

Card = dict[str, Any]
Buckets = Sequence[dict[str, Any]]  # as `Feature.buckets`: ordinary, then special, then missing

_LONGEST_LABEL = 500  # characters
_DECIMALS = 12


class BucketRow(TypedDict, total=False):
    """Shares are of all the feature's weight, that of special and missing values too."""

    label: str
    is_ordinary: bool
    num_rows: int | None
    share: float | None
    share_before: float | None  # at the fit, or in the reference
    mean: float | None
    mean_before: float | None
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
        "special": feature.special_count,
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
    drawn = [row for row in rows if row["is_ordinary"] or row["share"] or row["share_before"]]
    counts = [bucket["count"] or 0 for bucket in table]
    num_ordinary = feature._num_ordinary_buckets
    return bars_of(drawn) | {
        "count": sum(counts[:num_ordinary]),
        "special": sum(counts[num_ordinary:-1]),
        "missing": counts[-1],
        "marks": [],
        "beyond": [0, 0],  # no value lies off the chart, to the left or the right
        "buckets": rows,
    }


def bars_of(rows: Sequence[BucketRow]) -> Card:
    drawn = list(rows)
    if len(rows) > BARS:
        drawn[BARS - 1 :] = [_as_one(rows[BARS - 1 :])]
    bars: Card = {"bars": [row["share"] or 0 for row in drawn]}
    bars["ticks"] = even_ticks([row["label"] for row in drawn])
    if any(row["share_before"] is not None for row in drawn):
        bars["before"] = [row["share_before"] for row in drawn]
    return bars


def _as_one(rows: Sequence[BucketRow]) -> BucketRow:
    before = [row["share_before"] for row in rows if row["share_before"] is not None]
    return BucketRow(
        label=f"{len(rows):,} more",
        share=rounded(sum(row["share"] or 0 for row in rows)),
        share_before=rounded(sum(before)) if before else None,
    )


def bucket_rows(feature: Feature, table: Buckets) -> list[BucketRow]:
    shares = _shares(table)
    fit = feature.fit or {}
    at_the_fit = fit.get("buckets") or [{}] * len(table)
    shares_before = fit.get("shares") or _shares(at_the_fit)
    return [
        BucketRow(
            label=label,
            is_ordinary=number < feature._num_ordinary_buckets,
            num_rows=bucket["count"],
            share=shares[number],
            share_before=shares_before[number],
            mean=rounded(bucket.get("mean")),
            mean_before=rounded(at_the_fit[number].get("mean")),
            weight_of_evidence=rounded(_without_noise(bucket.get("weight_of_evidence"))),
        )
        for number, (label, bucket) in enumerate(zip(labels(feature), table, strict=True))
    ]


def _shares(table: Buckets) -> list[float | None]:
    weights = np.array([bucket.get("weight") for bucket in table], float)
    total = np.nansum(weights)
    return [share(weight / total) if total and weight >= 0 else None for weight in weights]


def estimated_buckets(feature: Feature, summary: Any, left_out_weights: list[float]) -> Buckets:
    """A feature's buckets, estimated from its summary of values or of categories.

    `left_out_weights` are those of each special value and of the missing ones, or NaN.
    """
    if feature.type == "category":  # the heaviest, one in each bucket but the last
        weights = [weight for _, weight in summary.weights[: len(feature.values) - 1]]
        weights.append(max(summary.total_weight - sum(weights), 0.0))
    else:
        entries = summary._sketch.flushed()
        values = summary._sketch.type.to_public(entries.values)
        numbers = buckets.bucketize(values, feature.values)
        weights = np.bincount(numbers, entries.masses(), len(feature.values) + 1).tolist()

    is_unweighted = summary.total_weight == summary.count
    table = [
        {"count": round(weight) if is_unweighted and weight >= 0 else None, "weight": weight}
        for weight in (*weights, *left_out_weights)
    ]
    if not is_unweighted:  # the summary tells only weights
        return table
    table[-1]["count"] = feature.missing
    if len(feature.special or ()) == 1:
        table[-2]["count"] = feature.special_count
    return table


def gain_curve(
    stats: NodeStats,
    name: str,
    rules: Regularisers,
    axis: Axis,
    monotonic: scanning.Monotonic = None,
) -> list[list[float | None]]:
    """The gain at each threshold, with the missing rows on their better side."""
    block = stats._block
    numbers = [block.numbers[name]]
    histogram = block.without_special(block.histogram(name), numbers)
    directions = block.directions(monotonic)[numbers]
    tried = scanning.candidates(histogram, block.partial.shape, rules, directions)
    gains = tried.gain.max(axis=1)
    boundaries = stats[name].boundaries
    is_a_threshold = (histogram.bucket < len(boundaries)) & np.isfinite(gains)
    places = axis.place(boundaries[histogram.bucket[is_a_threshold]])
    points = zip(places.tolist(), gains[is_a_threshold].tolist(), strict=True)
    return [[place, rounded(max(gain, 0))] for place, gain in points if 0 <= place <= 1]


def labels(feature: Feature) -> list[str]:
    """The labels of all a feature's buckets, in words."""
    *special, missing = encoding.labels(feature)[feature._num_ordinary_buckets :]
    left_out = [*(f"special: {listed([label])}" for label in special), missing]
    if feature.type == "category":
        *groups, last = encoding.category_texts(feature)
        others = f"{listed(last)}, other" if last else "other"
        return [*map(listed, groups), others, *left_out]

    edges = spell_exactly(feature.values, feature.type)
    ordinary = ["all values"]
    if feature.type == "bool" and feature.values.tolist() == [True]:
        ordinary = ["false", "true"]
    elif edges:
        inner = [f"{low} to < {high}" for low, high in itertools.pairwise(edges)]
        ordinary = [f"< {edges[0]}", *inner, f"\N{GREATER-THAN OR EQUAL TO} {edges[-1]}"]
    return ordinary + left_out


def listed(texts: Sequence[str]) -> str:
    """As many as fit into a label, and how many more there are."""
    ends = np.cumsum([len(text) + 2 for text in texts])
    num_shown = max(int(np.count_nonzero(ends <= _LONGEST_LABEL)), 1)
    shown = ", ".join(texts[:num_shown])
    if len(shown) > _LONGEST_LABEL:
        shown = shown[:_LONGEST_LABEL] + "\N{HORIZONTAL ELLIPSIS}"
    return shown if num_shown >= len(texts) else f"{shown} and {len(texts) - num_shown:,} more"


def even_ticks(texts: list[str]) -> list[tuple[float, str]]:
    if len(texts) == 1:
        return [(0.5, texts[0])]
    return [(i / (len(texts) - 1), text) for i, text in enumerate(texts)]


def share(number: float) -> float | None:
    return rounded(_without_noise(number))


def _without_noise(number: float | None) -> float | None:
    """Shares and evidence are differences of figures near 1, so their last digits are rounding."""
    return None if number is None else round(number, _DECIMALS) + 0.0


def rounded(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.6g}")
