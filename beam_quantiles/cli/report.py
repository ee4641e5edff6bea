"""The HTML report: one page that needs no network. This gathers its data; `report.html` draws it."""

import argparse
import json
from collections.abc import Sequence
from importlib import resources
from typing import Any

import numpy as np

from beam_quantiles import storage
from beam_quantiles.cli.main import say
from beam_quantiles.cli.printing import spell
from beam_quantiles.core.binning import buckets
from beam_quantiles.core.binning.as_json import Feature, place_of
from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.binning.supervised import bucket_table
from beam_quantiles.core.errors import listing
from beam_quantiles.core.summary import entries, many
from beam_quantiles.core.summary.collector import Options
from beam_quantiles.core.summary.features import FeatureSummaries, of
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


def summaries(shards: Sequence[Any], weight: str | None, absent: str) -> FeatureSummaries:
    return of(Options(weight=weight, absent=absent), many.merge([sheet for _, sheet in shards]))


def write(path: str, page: bytes) -> None:
    storage.write(path, page)
    say(f"Wrote {path}")


def of_boundaries(cuts: Boundaries, summaries: FeatureSummaries, stats: Sequence[NodeStats], about: str) -> bytes:
    """With a target, `stats` are the fine statistics that the buckets were chosen from."""
    fine, cards = {name: each for each in stats for name in each}, []
    features = sorted(cuts.features, key=lambda feature: -(feature.gain or 0))
    for feature in features[:_MOST]:
        summary = (summaries.for_key(*feature.key.values()) if feature.key else summaries)[feature.name]
        axis = _Axis(summary, feature.values)
        card = _card(feature, summary, axis, feature.values) | {"gain": feature.gain, "iv": feature.information_value}
        card["buckets"] = _buckets(feature, feature.buckets or _estimates(summary, feature))
        card["estimated"] = not feature.buckets and summary.rank_error > 0
        if feature.name in fine:
            card["curve"] = _curve(fine[feature.name], feature.name, Regularisers(l2=0), axis)
        cards.append(card)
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
        summary, sums = summaries.get(feature.name, QuantileSummary()), each[feature.name]
        drawn = (
            feature.values[feature.values == split.threshold]
            if split and split.threshold is not None
            else feature.values[:0]
        )
        axis = _Axis(summary, drawn)
        card = _card(feature, summary, axis, drawn) | {"gain": split and split.gain, "estimated": False}
        card |= {"count": int(sums.counts[:-1].sum()), "missing": int(sums.counts[-1])}
        if any(other.node for other in stats):
            card["key"] = f"node {each.node}"
        if split:
            side = "any value" if split.threshold is None else f"a value below {spell(drawn, feature.type)[0]}"
            card["note"] = f"Best split: rows with {side} go left, and missing ones go {split.missing}."
        counted = [{"count": count, "weight": count} for count in sums.counts.tolist()]
        card["buckets"] = _buckets(
            feature, bucket_table(*sums[1:], loss) if loss and loss.name != "softmax" else counted
        )
        cards.append(card | {"curve": _curve(each, feature.name, rules, axis)})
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


def _card(feature: Feature, summary: QuantileSummary, axis: _Axis, marks: np.ndarray) -> dict[str, Any]:
    ends = [] if feature.min is None else [feature.min, feature.max]
    return {
        "name": feature.name,
        "key": ", ".join(
            f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in (feature.key or {}).items()
        ),
        "type": feature.type,
        "count": feature.count,
        "missing": feature.missing,
        "range": spell(ends, feature.type),
        "rangeOrder": _floats(np.array(ends, feature.values.dtype)).clip(-1e308, 1e308).tolist(),
        "error": feature.rank_error,
        "rough": summary.rank_error > 0,
        "marks": axis.place(_floats(marks)).tolist(),
        **axis.drawing(),
    }


def _estimates(summary: QuantileSummary, feature: Feature) -> list[dict[str, Any]]:
    kept = inner(summary).settled()
    found = buckets.bucketize(types.to_public(kept.values, inner(summary).type), feature.values)
    weights = np.bincount(found, kept.masses(), len(feature.values) + 1).tolist()
    unweighted = summary.total_weight == summary.count
    return [*({"count": round(w) if unweighted else None, "weight": w} for w in weights), {"count": feature.missing}]


def _buckets(feature: Feature, table: list[dict[str, Any]]) -> list[list[Any]]:
    """Rows of label, count, share of the values' weight, target mean, and weight of evidence."""
    texts, total = spell(feature.values, feature.type), sum(bucket["weight"] for bucket in table[:-1])
    inner = [f"{low} to < {high}" for low, high in zip(texts, texts[1:], strict=False)]  # noqa: RUF007
    labels = [f"< {texts[0]}", *inner, f"\N{GREATER-THAN OR EQUAL TO} {texts[-1]}"] if texts else ["all values"]
    shares = [*(bucket["weight"] / total if total else None for bucket in table[:-1]), None]
    numbers = [
        [share, bucket.get("mean"), bucket.get("weight_of_evidence")]
        for share, bucket in zip(shares, table, strict=True)
    ]
    return [
        [label, bucket["count"], *map(_short, row)]
        for label, bucket, row in zip([*labels, "missing"], table, numbers, strict=True)
    ]


def _curve(stats: NodeStats, name: str, rules: Regularisers, axis: _Axis) -> list[list[float | None]]:
    """The gain at each threshold, with the missing rows on their better side."""
    histogram, boundaries = inner(stats).histogram(name), stats[name].boundaries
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
