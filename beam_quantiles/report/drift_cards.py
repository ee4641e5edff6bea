"""The report's cards for drift."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from beam_quantiles.columns import keys, special
from beam_quantiles.columns.types import ValueType
from beam_quantiles.drift import alarms, distances
from beam_quantiles.drift.partners import Pairs
from beam_quantiles.fit.query import Query
from beam_quantiles.report import cards
from beam_quantiles.report.axis import Axis
from beam_quantiles.report.cards import BucketRow, Card
from beam_quantiles.report.spelling import spell
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import DRIFT_FIELDS, Feature, FeatureDrift
from beam_quantiles.sketch.table import SummaryTable


def card_of(feature: FeatureDrift, sides: Sequence[SummaryTable], num_buckets: int) -> Card:
    """`sides` are the feature's summary before and now, or the only one that it has."""
    figures = {name: getattr(feature, name) for name in DRIFT_FIELDS}
    card = cards.facts(feature) | {"drift": figures}
    card |= {"marks": [], "beyond": [0, 0], "buckets": [], "quantiles": []}
    if "type" in feature.alarm:
        return card
    if len(sides) == 2:
        pair = Pairs(sides[0], sides[1], num_buckets)
        sides = pair.sides
        rows = _bucket_rows(feature, pair)
        card |= cards.bars_of(rows) | {"buckets": rows}
        if feature.type == "category":
            card["new"] = _new_categories(*sides)
        if feature.type != "category" and feature.ks is not None:
            card["quantiles"] = _moves_of_quantiles(feature, sides)
    if feature.type != "category" and any(side.count[0] for side in sides):
        newest_first = [next(side.snapshots()) for side in reversed(sides)]
        axis = Axis(feature.values, *newest_first)
        card |= axis.drawing()
        card["marks"] = axis.place(feature.values).tolist()
    return card


def _bucket_rows(feature: Feature, pair: Pairs) -> list[BucketRow]:
    before, now = (np.nan_to_num(distances.estimate(shares)).tolist() for shares in pair.shares)
    return [
        BucketRow(label=label, share_before=cards.share(share_before), share=cards.share(share))
        for label, share_before, share in zip(_labels(feature, pair), before, now, strict=True)
        if label is not None
    ]


def _new_categories(before: SummaryTable, now: SummaryTable) -> Card | None:
    """Those that only the current side's summary has, heaviest first, with their share."""
    is_new = ~np.isin(now.values, before.values)
    if not is_new.any():
        return None
    weights = now.weight[is_new].astype(np.float64)
    heaviest_first = now.values[is_new][np.argsort(-weights, kind="stable")]
    names = keys.parts(now.categories.take(heaviest_first))
    return {
        "names": cards.listed([f"\u201c{keys.as_text(name)}\u201d" for name in names]),
        "share": cards.share(weights.sum() / now.total_weight[0]),
        "may_have_been_rare": bool(before.shed_weight[0]),
    }


def _moves_of_quantiles(feature: FeatureDrift, sides: Sequence[SummaryTable]) -> list[Card]:
    """Of the median, and of any that raised an alarm."""
    probabilities = {reason: alarms.probability_of(reason) for reason in feature.alarm}
    named = {"The median": 0.5} | {n: p for n, p in probabilities.items() if p not in (None, 0.5)}
    moves = []
    for name, probability in named.items():
        assert probability is not None
        results = [Query(at=(probability,)).of_each_row(side) for side in sides]
        before, now = (next(conversion.features_of(each, None)).values[0] for each in results)
        direction = "rose" if now > before else "fell" if now < before else None
        text_before, text_now = spell([before, now], feature.type)
        moves.append({"name": name, "direction": direction, "before": text_before, "now": text_now})
    return moves


def _labels(feature: Feature, pair: Pairs) -> list[str | None]:
    """One for each of the pair's shares. None for a special value that it has no name for."""
    *ordinary, missing = cards.labels(dataclasses.replace(feature, special=None))
    reference = pair.sides[0]
    if pair.shares[0].shape[1] > len(ordinary) + pair.num_special + 1:
        if feature.type == "category":
            ordinary[-1] = ordinary[-1].removesuffix(", other")
        else:
            [summary] = reference.snapshots()
            ordinary = spell(summary.type.to_public(summary.kept.values), feature.type)
        ordinary.append("new values")
    special_values = reference.meaning.special or ""
    listed = special.of_column(special_values, feature._place.column, ValueType.named(feature.type))
    of_special: list[str | None] = [f"special: {keys.as_text(value)}" for value in listed]
    of_special += [None] * pair.num_special
    return [*ordinary, *of_special[: pair.num_special], missing]
