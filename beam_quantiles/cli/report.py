"""The HTML report: one page that needs no network. This gathers its data; `report.html` draws it."""

import argparse
import itertools
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from beam_quantiles import storage
from beam_quantiles.cli.main import say
from beam_quantiles.cli.printing import spell
from beam_quantiles.core.binning import buckets, encoding
from beam_quantiles.core.binning.as_json import Feature, place_of
from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.binning.evidence import bucket_table
from beam_quantiles.core.errors import listing
from beam_quantiles.core.summary import entries, many
from beam_quantiles.core.summary.features import FeatureSummaries, of
from beam_quantiles.core.summary.options import Options
from beam_quantiles.core.summary.single import QuantileSummary
from beam_quantiles.core.table import types
from beam_quantiles.core.trees import splits
from beam_quantiles.core.trees.gain import Regularisers
from beam_quantiles.core.trees.losses import Loss
from beam_quantiles.core.trees.node_stats import NodeStats
from beam_quantiles.core.trees.splits import Split
from beam_quantiles.core.wrapping import inner

_MOST = 5_000  # features on a page; it says so if there are more
_BARS = 48


def about(args: argparse.Namespace) -> str:
    """What the report is of."""
    named = {"target": args.target, "weighted by": args.weight}
    return "; ".join([listing(args.inputs, 3), *(f"{role} {name!r}" for role, name in named.items() if name)])


def summaries(shards: Sequence[Any], options: Options) -> FeatureSummaries:
    return of(options, many.merge([sheet for _, sheet in shards]))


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
            cards.append(card | _card_of_buckets(feature, feature.buckets or []))
            continue
        summary: Any = (summaries.for_key(*feature.key.values()) if feature.key else summaries)[feature.name]
        table = feature.buckets or _estimates(summary, feature)
        if feature.type == "category":
            card |= _card_of_buckets(feature, table) | {"count": feature.count}
        else:
            axis = _Axis(summary, feature.values)
            card |= _card(feature, summary, axis, feature.values) | {"buckets": _buckets(feature, table)}
            if feature.name in fine:
                card["curve"] = _curve(fine[feature.name], feature.name, Regularisers(l2=0), axis)
        cards.append(card | {"estimated": not feature.buckets and summary.rank_error > 0})
    return _page("Bucket boundaries", about, cards, len(features))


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
        (each, feature, best.get((each.node, feature.name))) for each in stats for feature in inner(each).features
    ]
    listed.sort(key=lambda item: (-item[2].gain if item[2] else 0, item[0].node, place_of(item[1]).order()))
    for each, feature, split in listed[:_MOST]:
        sums, counted = each[feature.name], feature.type == "category"
        table = [{"count": count, "weight": count} for count in sums.counts.tolist()]
        if loss and loss.name != "softmax":
            table = bucket_table(np.column_stack([sums.gradients, sums.hessians, sums.counts]), loss)
        card = _card_of_buckets(feature, table) | {"gain": split and split.gain}
        side = f"one of {listing(split.categories)}" if split and split.categories else "no category"
        if not counted:
            summary = summaries.get(feature.name, QuantileSummary())
            drawn = (
                feature.values[feature.values == split.threshold]
                if split and split.threshold is not None
                else feature.values[:0]
            )
            axis, side = (
                _Axis(summary, drawn),
                f"a value below {spell(drawn, feature.type)[0]}" if len(drawn) else "any value",
            )
            card |= _card(feature, summary, axis, drawn) | {name: card[name] for name in ("count", "missing")}
            card["curve"] = _curve(each, feature.name, rules, axis)
        if any(other.node for other in stats):
            card["key"] = f"node {each.node}"
        if split:
            card["note"] = f"Best split: rows with {side} go left, and missing ones go {split.missing}."
        cards.append(card)
    return _page("Best splits", about, cards, len(listed))


class _Axis:
    """Places values from 0 to 1. It covers the central 99% and all marks, and compresses tails that are heavy."""

    def __init__(self, summary: QuantileSummary, marks: np.ndarray) -> None:
        kept, self._type = inner(summary).settled(), inner(summary).type
        self.values, self.masses = kept.values.astype(np.float64), kept.masses() / (kept.masses().sum() or 1)
        finite = np.isfinite(self.values)
        self.low = self.high = self._middle = 0.0
        self._scale: float | None = None
        if finite.any():
            at, values = np.array([0.005, 0.25, 0.5, 0.75, 0.995]), self.values[finite]
            shown = values[entries.select_ranks(self.masses[finite], np.array([0, len(values)]), np.zeros(5, int), at)]
            ends = np.append(shown, _floats(marks)[np.isfinite(_floats(marks))]).clip(-1e300, 1e300)
            self.low, self.high, self._middle = float(ends.min()), float(ends.max()), float(ends[2])
            if 0 < 30 * (ends[3] - ends[1]) < self.high - self.low:
                self._scale = float(ends[3] - ends[1]) / 2

    def place(self, values: np.ndarray) -> np.ndarray:
        """Values off the axis are below 0 or above 1."""
        low, high = self._bent(np.array([self.low, self.high]))
        with np.errstate(over="ignore"):
            placed = (self._bent(values) - low) / (high - low) if high > low else 0.5 + np.sign(values - self.low)
        return np.asarray(placed.clip(-1, 2).round(4))

    def drawing(self) -> dict[str, Any]:
        # Few whole numbers get a bar each, or the bars would hold one and two of them by turns.
        whole = not self._scale and (self.values == np.floor(self.values)).all() and self.high - self.low < 4 * _BARS
        size, placed = int(self.high - self.low) + 1 if whole else _BARS + 1, self.place(self.values)
        inside = (placed >= 0) & (placed <= 1)
        bars = np.bincount(np.rint(placed[inside] * (size - 1)).astype(int), self.masses[inside], size)
        ticks = (
            np.unique(self.values[inside][np.abs(placed[inside, None] - np.linspace(0, 1, 5)).argmin(axis=0)])
            if inside.any()
            else self.values[:0]
        )
        with np.errstate(invalid="ignore"):
            labels = spell(ticks.astype(types.public_dtype(self._type)), types.name_of(self._type))
        return {
            "bars": bars.round(5).tolist(),
            "ticks": list(zip(self.place(ticks).tolist(), labels, strict=True)),
            "beyond": [float(self.masses[placed < 0].sum()), float(self.masses[placed > 1].sum())],
            "compressed": self._scale is not None,
        }

    def _bent(self, values: np.ndarray) -> np.ndarray:
        with np.errstate(over="ignore"):
            return np.arcsinh((values - self._middle) / self._scale) if self._scale else values


def _floats(values: np.ndarray) -> np.ndarray:
    return (values.view(np.int64) if values.dtype.kind in "mM" else values).astype(np.float64)


def _facts(feature: Feature) -> dict[str, Any]:
    ends, key = [] if feature.min is None else [feature.min, feature.max], (feature.key or {}).items()
    order = _floats(np.array(ends, feature.values.dtype)).clip(-1e308, 1e308).tolist() if ends else []
    facts = {"name": feature.name, "type": feature.type, "count": feature.count, "missing": feature.missing}
    facts["key"] = ", ".join(f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in key)
    return facts | {"range": ends and spell(ends, feature.type), "rangeOrder": order, "error": feature.rank_error}


def _card(feature: Feature, summary: QuantileSummary, axis: _Axis, marks: np.ndarray) -> dict[str, Any]:
    return (
        _facts(feature)
        | {"rough": summary.rank_error > 0, "marks": axis.place(_floats(marks)).tolist()}
        | axis.drawing()
    )


def _card_of_buckets(feature: Feature, table: list[dict[str, Any]]) -> dict[str, Any]:
    """With a bar for each bucket, where values have no axis or no summary."""
    rows = _buckets(feature, table)
    drawn = [row for row in rows if row[2] is not None][:_BARS]
    ticks = [[i / (len(drawn) - 1) if len(drawn) > 1 else 0.5, row[0]] for i, row in enumerate(drawn)]
    counts = {"count": sum(bucket["count"] or 0 for bucket in table[:-1]), "missing": table[-1]["count"]}
    bars = {"bars": [row[2] for row in drawn], "ticks": ticks, "marks": [], "beyond": [0, 0], "buckets": rows}
    return _facts(feature) | counts | bars


def _estimates(summary: Any, feature: Feature) -> list[dict[str, Any]]:
    if feature.type == "category":  # the heaviest, one in each bucket but the last
        weights = [weight for _, weight in summary.weights[: len(feature.values) - 1]]
        weights.append(max(summary.total_weight - sum(weights), 0.0))
    else:
        kept = inner(summary).settled()
        found = buckets.bucketize(types.to_public(kept.values, inner(summary).type), feature.values)
        weights = np.bincount(found, kept.masses(), len(feature.values) + 1).tolist()
    table = [{"count": round(w) if summary.total_weight == summary.count else None, "weight": w} for w in weights]
    special = feature.special or []  # a summary counts them all together
    return [
        *table,
        *({"count": feature.special_count if len(special) == 1 else None} for _ in special),
        {"count": feature.missing},
    ]


def _buckets(feature: Feature, table: list[dict[str, Any]]) -> list[list[Any]]:
    """Rows of label, count, share of the values' weight, target mean, and weight of evidence."""
    labels, ordinary = encoding.labels(feature), len(table) - 1 - len(feature.special or ())
    if feature.type != "category":
        texts = spell(feature.values, feature.type)
        between = [f"{low} to < {high}" for low, high in itertools.pairwise(texts)]
        labels[:ordinary] = (
            [f"< {texts[0]}", *between, f"\N{GREATER-THAN OR EQUAL TO} {texts[-1]}"] if texts else ["all values"]
        )
    total = sum(bucket["weight"] for bucket in table[:ordinary])
    shares = [bucket["weight"] / total if total and i < ordinary else None for i, bucket in enumerate(table)]
    numbers = [
        [share, bucket.get("mean"), bucket.get("weight_of_evidence")]
        for share, bucket in zip(shares, table, strict=True)
    ]
    return [
        [label[:500], bucket["count"], *map(_short, row)]
        for label, bucket, row in zip(labels, table, numbers, strict=True)
    ]


def _curve(stats: NodeStats, name: str, rules: Regularisers, axis: _Axis) -> list[list[float | None]]:
    """The gain at each threshold, with the missing rows on their better side."""
    histogram, boundaries = inner(stats).histogram(name), stats[name].boundaries
    histogram = inner(stats).without_special(histogram, [inner(stats).numbers[name]])
    gains = splits.candidates(histogram, inner(stats).partial.shape, rules)[2].max(axis=1)
    real = (histogram.bucket < len(boundaries)) & np.isfinite(gains)
    points = zip(axis.place(_floats(boundaries[histogram.bucket[real]])).tolist(), gains[real].tolist(), strict=True)
    return [[x, _short(max(gain, 0))] for x, gain in points if 0 <= x <= 1]


def _short(number: float | None) -> float | None:
    return None if number is None else float(f"{number:.6g}")


def _page(title: str, about: str, cards: list[dict[str, Any]], total: int) -> bytes:
    data = json.dumps(
        {"title": title, "about": about, "total": total, "features": cards}, allow_nan=False, separators=(",", ":")
    )
    template = resources.files("beam_quantiles.cli").joinpath("report.html").read_text(encoding="utf-8")
    # Without a `<`, nothing in the data can end the element that holds it.
    return template.replace("DATA_GOES_HERE", data.replace("<", "\\u003c")).encode()
