"""The HTML report: one page that needs no network. This gathers its cards; `report.js` draws."""

import json
from collections.abc import Callable, Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.api.results import Results
from beam_quantiles.drift import alarms
from beam_quantiles.drift.alarms import Rules
from beam_quantiles.errors import listing
from beam_quantiles.report import cards, drift_cards
from beam_quantiles.report.axis import Axis
from beam_quantiles.report.cards import Card
from beam_quantiles.report.spelling import spell_exactly
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature, FeatureDrift
from beam_quantiles.results.table import DriftTable
from beam_quantiles.scorecards.evidence import bucket_table, by_strength
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import as_matrix, width_of
from beam_quantiles.tables.finder import Finder
from beam_quantiles.trees.gain import Regularisers
from beam_quantiles.trees.losses import Loss
from beam_quantiles.trees.node_stats import NodeStats
from beam_quantiles.trees.scanning import Monotonic
from beam_quantiles.trees.splits import Split

_MOST_CARDS = 5_000  # on a page; it says so if there are more


def of_boundaries(
    cuts: Results[Any],
    summaries: FeatureSummaries | None,
    fine_stats: Sequence[NodeStats],
    about: str,
    event: str | None = None,
) -> bytes:
    """A report on boundaries, measured if there are no `summaries`.

    `fine_stats` need a target. `event` says in words which class that is.
    """
    stats_by_name = {name: stats for stats in fine_stats for name in stats}
    features = list(conversion.features_of(by_strength(cuts._in_order), cuts.by))
    if summaries is None:  # what has moved comes first
        features.sort(key=lambda feature: -(feature.psi or 0))
    shown = []
    for feature in features[:_MOST_CARDS]:
        card = {"gain": feature.gain, "iv": feature.information_value, "gini": feature.gini}
        card |= cards.facts(feature) | {"adjusted_gain": feature.adjusted_gain}
        if summaries is None:
            shown.append(card | _measured_card(feature))
        else:
            shown.append(card | _fitted_card(feature, summaries, stats_by_name))
    title = "Measured buckets" if summaries is None else "Bucket boundaries"
    return _page(title, about, shown, len(features), event)


def _measured_card(feature: Feature) -> Card:
    """Rows that were counted have no error. What the fit saw is said in words."""
    card = cards.bucket_chart(feature, feature.buckets or []) | {"error": 0}
    fit = feature.fit or {}
    card |= {
        "psi": feature.psi,
        "fit_iv": fit.get("information_value"),
        "fit_gini": fit.get("gini"),
    }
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
    table = feature.buckets or cards.estimated_buckets(
        feature, summary, _left_out_weights(feature, summaries)
    )
    if feature.type == "category":
        card = cards.bucket_chart(feature, table) | cards.facts(feature)
    else:
        axis = Axis(feature.values, summary._sketch.snapshot())
        card = cards.distribution(summary, axis, feature.values)
        card["buckets"] = cards.bucket_rows(feature, table)
        if feature.name in stats_by_name:
            stats = stats_by_name[feature.name]
            card["curve"] = cards.gain_curve(stats, feature.name, Regularisers(l2=0), axis)
    card["estimated"] = not feature.buckets and summary.rank_error > 0
    return card


def _left_out_weights(feature: Feature, summaries: FeatureSummaries) -> list[float]:
    """Of each special value, and of the missing ones. The summaries are of one key."""
    num_special = len(feature.special or ())
    if not num_special and not summaries.weight:
        return [feature.missing]
    table = summaries._table
    is_of_feature = np.asarray(pc.equal(table.row_names, feature.name))
    row = absences.completed(absences.selected(table, is_of_feature), summaries.absent)
    width = max(num_special, width_of(row.special_weights))
    [special_weights] = as_matrix(row.special_weights, width)
    if np.isnan(special_weights).any():
        special_weights[:] = np.nan
    return [*special_weights[:num_special].tolist(), float(row.missing_weight[0])]


class _Candidate(NamedTuple):
    """A feature in one node, with its best split if it has one."""

    stats: NodeStats
    feature: Feature
    split: Split | None

    def order(self) -> tuple[object, ...]:
        adjusted_gain = self.split.adjusted_gain if self.split else -np.inf
        return -adjusted_gain, self.stats.node, self.feature._place.order()


def of_splits(
    splits: Sequence[Split],
    summaries: FeatureSummaries,
    node_stats: Sequence[NodeStats],
    loss: Loss | None,
    rules: Regularisers,
    monotonic: Monotonic,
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
        card = _split_card(candidate, summaries, loss, rules, monotonic)
        if has_nodes:
            card["key"] = f"node {candidate.stats.node}"
        shown.append(card)
    return _page("Best splits", about, shown, len(candidates), event_in(loss))


def event_in(loss: Loss | None, given: Any = None) -> str | None:
    """Which of two classes is the event, in words. It is the greater, unless one is `given`."""
    if loss is None or loss.name != "logistic" or not loss.classes:
        return None
    lesser, greater = loss.to_dict()["classes"]
    return f"the event is {greater if given is None or loss.is_event(given) else lesser!r}"


def _split_card(
    candidate: _Candidate,
    summaries: FeatureSummaries,
    loss: Loss | None,
    rules: Regularisers,
    monotonic: Monotonic,
) -> Card:
    stats, feature, split = candidate
    sums = stats[feature.name]
    if loss and loss.name != "softmax":
        table = bucket_table(np.column_stack([sums.gradients, sums.hessians, sums.counts]), loss)
    else:
        table = [{"count": count, "weight": count} for count in sums.counts.tolist()]
    card = cards.facts(feature) | cards.bucket_chart(feature, table)
    card["gain"] = split.gain if split else None
    card["adjusted_gain"] = split.adjusted_gain if split else None

    first_right = None  # of the buckets
    if feature.type == "category":
        categories = split.categories if split else None
        rule = f"one of {listing(categories)}" if categories else "no category"
    else:
        threshold = feature.values[:0]
        if split and split.threshold is not None:
            is_threshold = feature.values == split.threshold
            threshold = feature.values[is_threshold]
            first_right = int(is_threshold.argmax()) + 1
        summary = summaries.get(feature.name, QuantileSummary())
        axis = Axis(threshold, summary._sketch.snapshot())
        card |= cards.distribution(summary, axis, threshold)
        card["curve"] = cards.gain_curve(stats, feature.name, rules, axis, monotonic)
        spelled = spell_exactly(threshold, feature.type)
        rule = f"a value below {spelled[0]}" if spelled else "any value"
        if spelled and feature.type == "bool":
            rule = "false"
    if split:
        card["split"] = {
            "rule": rule,
            "missing": split.missing,
            "num_left": split.left.count,
            "num_right": split.right.count,
            "first_right": first_right,
        }
    return card


def of_drift(
    ranked: DriftTable,
    by: Sequence[str],
    without_windows: Callable[[Any], Any],
    before: SummaryTable,
    now: SummaryTable,
    rules: Rules,
    about: str,
) -> bytes:
    """`without_windows` gives a table with the keys that the reference has."""
    worst = ranked.slice(0, min(len(ranked), _MOST_CARDS))
    rows_before = Finder(before).rows_of(without_windows(worst))
    rows_now = Finder(now).rows_of(worst)
    now = without_windows(now)
    num_pairs = max(len(before), alarms.num_tested(ranked))
    is_beyond_chance = rules.is_beyond_chance(worst.p_value, num_pairs).tolist()
    shown = []
    for i, feature in enumerate(conversion.features_of(worst, by)):
        assert isinstance(feature, FeatureDrift)
        rows = [(before, rows_before[i]), (now, rows_now[i])]
        sides = [side.slice(row, row + 1) for side, row in rows if row >= 0]
        card = drift_cards.card_of(feature, sides, rules.num_buckets)
        shown.append(card | {"is_beyond_chance": is_beyond_chance[i]})

    num_alarms = np.count_nonzero(ranked.alarm != "")
    verdict = (
        f"Alarms in {num_alarms:,} of {len(ranked):,} features." if num_alarms else "No alarm."
    )
    thresholds = ", ".join(f"{name} {limit:g}" for name, limit in rules.thresholds.items())
    about += f"; thresholds: {thresholds}; chance of a false alarm: at most {rules.false_alarms:g}"
    return _page("Drift", about, shown, len(ranked), verdict=verdict)


def _page(
    title: str,
    about: str,
    shown: list[Card],
    total: int,
    event: str | None = None,
    verdict: str = "",
) -> bytes:
    contents = {"title": title, "about": about, "event": event, "verdict": verdict}
    data = json.dumps(
        contents | {"total": total, "features": shown}, allow_nan=False, separators=(",", ":")
    )
    folder = resources.files("beam_quantiles.report")
    page = folder.joinpath("report.html").read_text("utf-8")
    page = page.replace("STYLE_GOES_HERE", folder.joinpath("report.css").read_text("utf-8"))
    page = page.replace("SCRIPT_GOES_HERE", folder.joinpath("report.js").read_text("utf-8"))
    # Without a `<`, nothing in the data can end the element that holds it.
    return page.replace("DATA_GOES_HERE", data.replace("<", "\\u003c")).encode()
