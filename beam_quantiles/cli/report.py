"""The HTML report: one page that needs no network.

This gathers its data; `report.html` draws it.
"""

import argparse
import dataclasses
import itertools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from beam_quantiles import storage
from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.apply import buckets, encoding
from beam_quantiles.cli.axis import BARS, Axis, floats
from beam_quantiles.cli.main import say
from beam_quantiles.cli.printing import spell
from beam_quantiles.columns import types
from beam_quantiles.columns.feature_table import Finder
from beam_quantiles.errors import listing
from beam_quantiles.fit import distances, pairing
from beam_quantiles.fit.evidence import bucket_table
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature, drift_of
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.trees import splits
from beam_quantiles.trees.gain import Regularisers
from beam_quantiles.trees.losses import Loss
from beam_quantiles.trees.node_stats import NodeStats
from beam_quantiles.trees.splits import Split

_MOST = 5_000  # features on a page; it says so if there are more


def about(args: argparse.Namespace) -> str:
    """What the report is of."""
    named = {"target": args.target, "weighted by": args.weight}
    return "; ".join(
        [listing(args.inputs, 3), *(f"{role} {name!r}" for role, name in named.items() if name)]
    )


def summaries(shards: Sequence[Any], options: Options) -> FeatureSummaries:
    return FeatureSummaries._of(options, merge_tables([part for _, part in shards]))


def write(path: str, page: bytes) -> None:
    storage.write(path, page)
    say(f"Wrote {path}")


def of_boundaries(
    cuts: Boundaries, summaries: FeatureSummaries | None, stats: Sequence[NodeStats], about: str
) -> bytes:
    """With a target, `stats` are the fine statistics that the buckets were chosen from."""
    fine, cards = {name: each for each in stats for name in each}, []
    features = sorted(cuts.features, key=lambda feature: -(feature.gain or 0))
    for feature in features[:_MOST]:
        card: dict[str, Any] = {"gain": feature.gain, "iv": feature.information_value}
        if summaries is None:
            cards.append(
                card | _card_of_buckets(feature, feature.buckets or []) | _of_measured_rows(feature)
            )
            continue
        summary: Any = (summaries.for_key(*feature.key.values()) if feature.key else summaries)[
            feature.name
        ]
        table = feature.buckets or _estimates(summary, feature)
        if feature.type == "category":
            card |= _card_of_buckets(feature, table) | {"count": feature.count}
        else:
            axis = Axis(feature.values, summary._sketch)
            card |= _card(feature, summary, axis, feature.values) | {
                "buckets": _buckets(feature, table)
            }
            if feature.name in fine:
                card["curve"] = _curve(fine[feature.name], feature.name, Regularisers(l2=0), axis)
        cards.append(card | {"estimated": not feature.buckets and summary.rank_error > 0})
    return _page("Bucket boundaries", about, cards, len(features))


def _of_measured_rows(feature: Feature) -> dict[str, Any]:
    """Rows that `stats` has counted have no error. What the fit saw is said in words."""
    fit = feature.fit or {}
    if not fit.get("count"):
        return {"error": 0}
    note = f"These are the measured rows. The buckets were fitted on {fit['count']:,} values"
    if fit.get("min") is not None:
        note += f", from {fit['min']} to {fit['max']}"
    return {"error": 0, "note": f"{note}."}


def of_splits(
    found: Sequence[Split],
    summaries: FeatureSummaries,
    stats: Sequence[NodeStats],
    loss: Loss | None,
    rules: Regularisers,
    about: str,
) -> bytes:
    best, cards = {(split.node, split.feature): split for split in found}, []
    listed = [
        (each, feature, best.get((each.node, feature.name)))
        for each in stats
        for feature in each._block.features
    ]
    listed.sort(
        key=lambda item: (-item[2].gain if item[2] else 0, item[0].node, item[1]._place.order())
    )
    for each, feature, split in listed[:_MOST]:
        sums, counted = each[feature.name], feature.type == "category"
        table = [{"count": count, "weight": count} for count in sums.counts.tolist()]
        if loss and loss.name != "softmax":
            table = bucket_table(
                np.column_stack([sums.gradients, sums.hessians, sums.counts]), loss
            )
        card = _card_of_buckets(feature, table) | {"gain": split and split.gain}
        side = (
            f"one of {listing(split.categories)}" if split and split.categories else "no category"
        )
        if not counted:
            summary = summaries.get(feature.name, QuantileSummary())
            drawn = (
                feature.values[feature.values == split.threshold]
                if split and split.threshold is not None
                else feature.values[:0]
            )
            axis, side = (
                Axis(drawn, summary._sketch),
                f"a value below {spell(drawn, feature.type)[0]}" if len(drawn) else "any value",
            )
            card |= _card(feature, summary, axis, drawn) | {
                name: card[name] for name in ("count", "missing")
            }
            card["curve"] = _curve(each, feature.name, rules, axis)
        if any(other.node for other in stats):
            card["key"] = f"node {each.node}"
        if split:
            card["note"] = (
                f"Best split: rows with {side} go left, and missing ones go {split.missing}."
            )
        cards.append(card)
    return _page("Best splits", about, cards, len(listed))


def of_drift(
    ranked: DriftTable,
    by: Sequence[str],
    before: SummaryTable,
    now: SummaryTable,
    num_buckets: int,
    about: str,
) -> bytes:
    shown, cards = ranked.slice(0, min(len(ranked), _MOST)), []
    found = [(side, Finder(side).rows_of(shown)) for side in (before, now)]
    for i, feature in enumerate(conversion.features_of(shown, by)):
        sides = [side.slice(at[i], at[i] + 1) for side, at in found if at[i] >= 0]
        card = _facts(feature) | {
            "drift": drift_of(feature),
            "marks": [],
            "beyond": [0, 0],
            "buckets": [],
        }
        if len(sides) == 2:
            pair, labels = (
                pairing.Pairs(sides[0], sides[1], num_buckets),
                _labels(dataclasses.replace(feature, special=None)),
            )
            sides, shares = (
                pair.sides,
                [list(map(_short, np.nan_to_num(distances.estimate(own)))) for own in pair.shares],
            )
            card["buckets"] = list(zip(labels, *shares, strict=True))
            card |= {
                "before": shares[0][:BARS],
                "bars": shares[1][:BARS],
                "ticks": _even_ticks(labels[:BARS]),
            }
        if feature.type != "category" and any(side.count[0] for side in sides):
            card |= (
                axis := Axis(feature.values, *(next(side.sketches()) for side in sides[::-1]))
            ).drawing()
            card["marks"] = axis.place(floats(feature.values)).tolist()
        cards.append(card)
    return _page("Drift", about, cards, len(ranked))


def _facts(feature: Feature) -> dict[str, Any]:
    ends, key = (
        [] if feature.min is None else [feature.min, feature.max],
        (feature.key or {}).items(),
    )
    order = (
        floats(np.array(ends, feature.values.dtype)).clip(-1e308, 1e308).tolist() if ends else []
    )
    facts = {
        "name": feature.name,
        "type": feature.type,
        "count": feature.count,
        "missing": feature.missing,
    }
    facts["key"] = ", ".join(
        f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in key
    )
    return facts | {
        "range": ends and spell(ends, feature.type),
        "rangeOrder": order,
        "error": feature.rank_error,
    }


def _card(
    feature: Feature, summary: QuantileSummary, axis: Axis, marks: np.ndarray
) -> dict[str, Any]:
    return (
        _facts(feature)
        | {"rough": summary.rank_error > 0, "marks": axis.place(floats(marks)).tolist()}
        | axis.drawing()
    )


def _card_of_buckets(feature: Feature, table: list[dict[str, Any]]) -> dict[str, Any]:
    """With a bar for each bucket, where values have no axis or no summary."""
    rows = _buckets(feature, table)
    drawn = [row for row in rows if row[2] is not None][:BARS]
    ticks = _even_ticks([row[0] for row in drawn])
    counts = {
        "count": sum(bucket["count"] or 0 for bucket in table[:-1]),
        "missing": table[-1]["count"],
    }
    bars = {
        "bars": [row[2] for row in drawn],
        "ticks": ticks,
        "marks": [],
        "beyond": [0, 0],
        "buckets": rows,
    }
    return _facts(feature) | counts | bars


def _even_ticks(labels: list[str]) -> list[tuple[float, str]]:
    return [
        (i / (len(labels) - 1) if len(labels) > 1 else 0.5, label) for i, label in enumerate(labels)
    ]


def _labels(feature: Feature) -> list[str]:
    labels = [label[:500] for label in encoding.labels(feature)]
    if feature.type != "category":
        texts = spell(feature.values, feature.type)
        between = [f"{low} to < {high}" for low, high in itertools.pairwise(texts)]
        labels[: len(texts) + 1] = (
            [f"< {texts[0]}", *between, f"\N{GREATER-THAN OR EQUAL TO} {texts[-1]}"]
            if texts
            else ["all values"]
        )
    return labels


def _estimates(summary: Any, feature: Feature) -> list[dict[str, Any]]:
    if feature.type == "category":  # the heaviest, one in each bucket but the last
        weights = [weight for _, weight in summary.weights[: len(feature.values) - 1]]
        weights.append(max(summary.total_weight - sum(weights), 0.0))
    else:
        kept = summary._sketch.flushed()
        found = buckets.bucketize(
            types.to_public(kept.values, summary._sketch.type), feature.values
        )
        weights = np.bincount(found, kept.masses(), len(feature.values) + 1).tolist()
    table = [
        {"count": round(w) if summary.total_weight == summary.count else None, "weight": w}
        for w in weights
    ]
    special = feature.special or []  # a summary counts them all together
    return [
        *table,
        *({"count": feature.special_count if len(special) == 1 else None} for _ in special),
        {"count": feature.missing},
    ]


def _buckets(feature: Feature, table: list[dict[str, Any]]) -> list[list[Any]]:
    """Rows of label, count, share of the values' weight, target mean, and weight of evidence."""
    labels, ordinary = _labels(feature), len(table) - 1 - len(feature.special or ())
    total = sum(bucket["weight"] for bucket in table[:ordinary])
    shares = [
        bucket["weight"] / total if total and i < ordinary else None
        for i, bucket in enumerate(table)
    ]
    numbers = [
        [share, bucket.get("mean"), bucket.get("weight_of_evidence")]
        for share, bucket in zip(shares, table, strict=True)
    ]
    return [
        [label, bucket["count"], *map(_short, row)]
        for label, bucket, row in zip(labels, table, numbers, strict=True)
    ]


def _curve(
    stats: NodeStats, name: str, rules: Regularisers, axis: Axis
) -> list[list[float | None]]:
    """The gain at each threshold, with the missing rows on their better side."""
    histogram, boundaries = stats._block.histogram(name), stats[name].boundaries
    histogram = stats._block.without_special(histogram, [stats._block.numbers[name]])
    gains = splits.candidates(histogram, stats._block.partial.shape, rules).gain.max(axis=1)
    real = (histogram.bucket < len(boundaries)) & np.isfinite(gains)
    points = zip(
        axis.place(floats(boundaries[histogram.bucket[real]])).tolist(),
        gains[real].tolist(),
        strict=True,
    )
    return [[x, _short(max(gain, 0))] for x, gain in points if 0 <= x <= 1]


def _short(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.6g}")


def _page(title: str, about: str, cards: list[dict[str, Any]], total: int) -> bytes:
    data = json.dumps(
        {"title": title, "about": about, "total": total, "features": cards},
        allow_nan=False,
        separators=(",", ":"),
    )
    template = (
        resources.files("beam_quantiles.cli").joinpath("report.html").read_text(encoding="utf-8")
    )
    # Without a `<`, nothing in the data can end the element that holds it.
    return template.replace("DATA_GOES_HERE", data.replace("<", "\\u003c")).encode()
