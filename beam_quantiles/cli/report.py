"""The HTML report: one page that needs no network. This gathers its cards; `report.html` draws."""

import argparse
import dataclasses
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import NamedTuple

import numpy as np

from beam_quantiles import storage
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.api.results import Results
from beam_quantiles.cli import cards
from beam_quantiles.cli.axis import BARS, Axis
from beam_quantiles.cli.cards import Card
from beam_quantiles.cli.main import say
from beam_quantiles.cli.printing import spell
from beam_quantiles.columns.finder import Finder
from beam_quantiles.errors import listing
from beam_quantiles.fit import distances, pairing
from beam_quantiles.fit.evidence import bucket_table
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature, drift_of
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.trees.gain import Regularisers
from beam_quantiles.trees.losses import Loss
from beam_quantiles.trees.node_stats import NodeStats
from beam_quantiles.trees.splits import Split

_MOST_CARDS = 5_000  # on a page; it says so if there are more


def about(args: argparse.Namespace) -> str:
    """What the report is of."""
    parts = [listing(args.inputs, 3)]
    if args.target:
        parts.append(f"target {args.target!r}")
    if args.weight:
        parts.append(f"weighted by {args.weight!r}")
    return "; ".join(parts)


def write(path: str, page: bytes) -> None:
    storage.write(path, page)
    say(f"Wrote {path}")


def of_boundaries(
    cuts: Results,
    summaries: FeatureSummaries | None,
    fine_stats: Sequence[NodeStats],
    about: str,
) -> bytes:
    """A report on boundaries, measured if there are no `summaries`. `fine_stats` need a target."""
    stats_by_name = {name: stats for stats in fine_stats for name in stats}
    features = sorted(cuts.features, key=lambda feature: -(feature.gain or 0))
    shown = []
    for feature in features[:_MOST_CARDS]:
        card = {"gain": feature.gain, "iv": feature.information_value} | cards.facts(feature)
        if summaries is None:
            shown.append(card | _measured_card(feature))
        else:
            shown.append(card | _fitted_card(feature, summaries, stats_by_name))
    return _page("Bucket boundaries", about, shown, len(features))


def _measured_card(feature: Feature) -> Card:
    """Rows that were counted have no error. What the fit saw is said in words."""
    card = cards.bucket_chart(feature, feature.buckets or []) | {"error": 0}
    fit = feature.fit or {}
    if fit.get("count"):
        note = f"These are the measured rows. The buckets were fitted on {fit['count']:,} values"
        if fit.get("min") is not None:
            note += f", from {fit['min']} to {fit['max']}"
        card["note"] = f"{note}."
    return card


def _fitted_card(
    feature: Feature,
    summaries: FeatureSummaries,
    stats_by_name: Mapping[str, NodeStats],
) -> Card:
    if feature.key:
        summaries = summaries.for_key(*feature.key.values())
    summary = summaries[feature.name]
    table = feature.buckets or cards.estimated_buckets(feature, summary)
    if feature.type == "category":
        card = cards.bucket_chart(feature, table) | {"count": feature.count}
    else:
        axis = Axis(feature.values, summary._sketch)
        card = cards.distribution(summary, axis, feature.values)
        card["buckets"] = cards.bucket_rows(feature, table)
        if feature.name in stats_by_name:
            stats = stats_by_name[feature.name]
            card["curve"] = cards.gain_curve(stats, feature.name, Regularisers(l2=0), axis)
    card["estimated"] = not feature.buckets and summary.rank_error > 0
    return card


class _Candidate(NamedTuple):
    """A feature in one node, with its best split if it has one."""

    stats: NodeStats
    feature: Feature
    split: Split | None

    def order(self) -> tuple[object, ...]:
        gain = self.split.gain if self.split else 0
        return -gain, self.stats.node, self.feature._place.order()


def of_splits(
    splits: Sequence[Split],
    summaries: FeatureSummaries,
    node_stats: Sequence[NodeStats],
    loss: Loss | None,
    rules: Regularisers,
    about: str,
) -> bytes:
    best = {(split.node, split.feature): split for split in splits}
    candidates = [
        _Candidate(stats, feature, best.get((stats.node, feature.name)))
        for stats in node_stats
        for feature in stats._block.features
    ]
    candidates.sort(key=_Candidate.order)
    has_nodes = any(stats.node for stats in node_stats)
    shown = []
    for candidate in candidates[:_MOST_CARDS]:
        card = _split_card(candidate, summaries, loss, rules)
        if has_nodes:
            card["key"] = f"node {candidate.stats.node}"
        shown.append(card)
    return _page("Best splits", about, shown, len(candidates))


def _split_card(
    candidate: _Candidate,
    summaries: FeatureSummaries,
    loss: Loss | None,
    rules: Regularisers,
) -> Card:
    stats, feature, split = candidate
    sums = stats[feature.name]
    if loss and loss.name != "softmax":
        table = bucket_table(np.column_stack([sums.gradients, sums.hessians, sums.counts]), loss)
    else:
        table = [{"count": count, "weight": count} for count in sums.counts.tolist()]
    card = cards.facts(feature) | cards.bucket_chart(feature, table)
    card["gain"] = split.gain if split else None

    if feature.type == "category":
        categories = split.categories if split else None
        goes_left = f"one of {listing(categories)}" if categories else "no category"
    else:
        threshold = feature.values[:0]
        if split and split.threshold is not None:
            threshold = feature.values[feature.values == split.threshold]
        summary = summaries.get(feature.name, QuantileSummary())
        axis = Axis(threshold, summary._sketch)
        card |= cards.distribution(summary, axis, threshold)
        card["curve"] = cards.gain_curve(stats, feature.name, rules, axis)
        spelled = spell(threshold, feature.type)
        goes_left = f"a value below {spelled[0]}" if spelled else "any value"
    if split:
        card["note"] = (
            f"Best split: rows with {goes_left} go left, and missing ones go {split.missing}."
        )
    return card


def of_drift(
    ranked: DriftTable,
    by: Sequence[str],
    before: SummaryTable,
    now: SummaryTable,
    num_buckets: int,
    about: str,
) -> bytes:
    worst = ranked.slice(0, min(len(ranked), _MOST_CARDS))
    rows_before = Finder(before).rows_of(worst)
    rows_now = Finder(now).rows_of(worst)
    shown = []
    for i, feature in enumerate(conversion.features_of(worst, by)):
        rows = [(before, rows_before[i]), (now, rows_now[i])]
        sides = [side.slice(row, row + 1) for side, row in rows if row >= 0]
        shown.append(_drift_card(feature, sides, num_buckets))
    return _page("Drift", about, shown, len(ranked))


def _drift_card(feature: Feature, sides: Sequence[SummaryTable], num_buckets: int) -> Card:
    """`sides` are the feature's summary before and now, or the only one that it has."""
    card = cards.facts(feature)
    card |= {"drift": drift_of(feature), "marks": [], "beyond": [0, 0], "buckets": []}
    if len(sides) == 2:
        pair = pairing.Pairs(sides[0], sides[1], num_buckets)
        sides = pair.sides
        labels = cards.labels(dataclasses.replace(feature, special=None))
        shares_before, shares_now = (
            list(map(cards.rounded, np.nan_to_num(distances.estimate(shares))))
            for shares in pair.shares
        )
        card["buckets"] = list(zip(labels, shares_before, shares_now, strict=True))
        card["before"] = shares_before[:BARS]
        card["bars"] = shares_now[:BARS]
        card["ticks"] = cards.even_ticks(labels[:BARS])
    if feature.type != "category" and any(side.count[0] for side in sides):
        newest_first = [next(side.sketches()) for side in reversed(sides)]
        axis = Axis(feature.values, *newest_first)
        card |= axis.drawing()
        card["marks"] = axis.place(feature.values).tolist()
    return card


def _page(title: str, about: str, shown: list[Card], total: int) -> bytes:
    contents = {"title": title, "about": about, "total": total, "features": shown}
    data = json.dumps(contents, allow_nan=False, separators=(",", ":"))
    template = resources.files("beam_quantiles.cli").joinpath("report.html")
    # Without a `<`, nothing in the data can end the element that holds it.
    safe_data = data.replace("<", "\\u003c")
    return template.read_text(encoding="utf-8").replace("DATA_GOES_HERE", safe_data).encode()
