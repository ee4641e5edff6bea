"""What buckets say of a target: its mean, the weight of evidence, the information value, the gain.

All of it follows from each bucket's *sums*: those of its rows' gradients and hessians at the loss's
best constant, and their count. They lie along an array's last axis, in that order.
"""

import json
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import json_texts
from beam_quantiles.drift import distances
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.entries import running_sums
from beam_quantiles.trees import gain
from beam_quantiles.trees.gradients import Shape
from beam_quantiles.trees.losses import Loss

GRADIENT, HESSIAN, COUNT = range(3)
_NOISE_IN_PSI = 1e-12  # which the rounding of saved shares gives
_DIGITS = 13  # that survive the way from gradients back to weights and means


def oriented(sums: np.ndarray, loss: Loss, event: Any) -> tuple[np.ndarray, Loss]:
    """The sums and the loss with that class as the event. None leaves the greater class as it."""
    if event is None or loss.is_event(event):
        return sums, loss
    [event_rate] = loss.prediction
    swapped_loss = Loss(loss.name, (1 - event_rate,), loss.classes[::-1])
    swapped_sums = sums.copy()
    swapped_sums[..., GRADIENT] *= -1
    return swapped_sums, swapped_loss


def weights_and_means(sums: np.ndarray, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    """Each bucket's weight, and its mean of the target: for two classes, the event's share."""
    [prediction] = loss.prediction
    is_binary = loss.name == "logistic"
    hessian_per_weight = prediction * (1 - prediction) if is_binary else 1
    weights = sums[..., HESSIAN] / hessian_per_weight
    with np.errstate(divide="ignore", invalid="ignore"):
        means = prediction - sums[..., GRADIENT] / weights
    if is_binary:
        means = means.round(_DIGITS).clip(0, 1)
    return weights, means


@np.errstate(divide="ignore", invalid="ignore")
def evidence(sums: np.ndarray, whole: np.ndarray, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    """Each bucket's weight of evidence and information value, among rows whose sums are `whole`."""
    weights, event_rates = weights_and_means(sums, loss)
    total_weight, overall_rate = weights_and_means(whole, loss)
    [fitted_rate] = loss.prediction
    is_only_rounded = abs(overall_rate - fitted_rate) < 1e-12
    overall_rate = np.where(is_only_rounded, fitted_rate, overall_rate)

    # Half a row stands in for a class that the bucket lacks, whose evidence would be infinite.
    half_a_row = 0.5 / sums[..., COUNT]
    other_rates = np.where(event_rates == 1, half_a_row, 1 - event_rates)
    event_rates = np.where(event_rates == 0, half_a_row, event_rates)

    share_of_events = event_rates * weights / total_weight / overall_rate
    share_of_others = other_rates * weights / total_weight / (1 - overall_rate)
    weight_of_evidence = np.log(share_of_others / share_of_events)
    information_value = (share_of_others - share_of_events) * weight_of_evidence
    return weight_of_evidence, information_value


def scores(sums: np.ndarray, scale: Any) -> np.ndarray:
    """Each bucket's score as a leaf, without regularisers.

    `scale` is about the total hessian, so that tiny weights do not pass for none.
    """
    _, scaled_scores = gain.leaves(sums / np.expand_dims(scale, -1), Shape(), l1=0.0, l2=0.0)
    return np.asarray(scaled_scores * scale)


def bucket_table(sums: np.ndarray, loss: Loss | None) -> list[dict[str, Any]]:
    """Each bucket's count and weight; with a target its mean; for two classes its evidence."""
    [text] = measured(sums, segments.whole(sums), loss)["buckets"]
    return list(json.loads(text))


def measured(sums: np.ndarray, offsets: np.ndarray, loss: Loss | None) -> dict[str, np.ndarray]:
    """Some columns of a `ResultTable` that has a row for each segment of buckets."""
    statistics = _statistics(sums, offsets, loss)
    figures = {
        name: np.full(len(offsets) - 1, np.nan) for name in ("gain", "information_value", "gini")
    }
    if loss is not None:
        figures["gain"] = _gains_over_one_bucket(sums, offsets)
    if loss is not None and loss.name == "logistic":
        shares = statistics["information_value"]
        is_known = ~np.isnan(shares)
        has_both_classes = segments.count(is_known, offsets) > 0
        totals = segments.sums(np.where(is_known, shares, 0.0), offsets)
        figures["information_value"] = np.where(has_both_classes, totals, np.nan)
        figures["gini"] = np.where(has_both_classes, _ginis(sums, offsets, loss), np.nan)

    buckets = json_texts.lists(_bucket_texts(sums, statistics), offsets)
    return figures | {"buckets": as_json.as_stored(buckets)}


@np.errstate(divide="ignore", invalid="ignore")
def stability_indices(before: np.ndarray, now: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """For each segment of buckets, between two sets of weights. NaN where one has none."""
    sizes = segments.sizes(offsets)
    shares = [(each / segments.sums(each, offsets).repeat(sizes))[None] for each in (before, now)]
    [psi] = distances.psi(shares[0], shares[1], offsets)
    return np.where(psi <= _NOISE_IN_PSI, 0.0, psi)


def _statistics(sums: np.ndarray, offsets: np.ndarray, loss: Loss | None) -> dict[str, np.ndarray]:
    """Of each bucket. One that is not known is NaN."""
    if loss is None:
        return {"weight": sums[:, HESSIAN]}
    statistics = {}
    weights, statistics["mean"] = weights_and_means(sums, loss)
    if loss.name == "logistic":
        wholes = np.add.reduceat(sums, offsets[:-1]).repeat(segments.sizes(offsets), axis=0)
        statistics["weight_of_evidence"], statistics["information_value"] = evidence(
            sums, wholes, loss
        )
    has_rows = sums[:, COUNT] > 0
    known = {
        name: np.where(has_rows & np.isfinite(each), each, np.nan)
        for name, each in statistics.items()
    }
    return {"weight": weights} | known


def _bucket_texts(sums: np.ndarray, statistics: dict[str, np.ndarray]) -> pa.Array:
    """The JSON object of each bucket."""
    members = {"count": json_texts.of_numbers(sums[:, COUNT].astype(np.int64))}
    for name, column in statistics.items():
        digits = _DIGITS if name == "weight" else None
        members[name] = json_texts.of_few_floats(column, digits).fill_null("null")
    return json_texts.objects(members)


@np.errstate(divide="ignore", invalid="ignore")
def _ginis(sums: np.ndarray, offsets: np.ndarray, loss: Loss) -> np.ndarray:
    """How often an event is in a riskier bucket than a non-event, less how often in a safer one."""
    sizes = segments.sizes(offsets)
    weights, event_rates = weights_and_means(sums, loss)
    event_rates = np.where(sums[:, COUNT] > 0, event_rates, 0.0)
    rising = np.lexsort((event_rates, segments.owners(offsets)))
    events = (weights * event_rates)[rising]
    others = (weights * (1 - event_rates))[rising]
    events /= segments.sums(events, offsets).repeat(sizes)
    others /= segments.sums(others, offsets).repeat(sizes)
    others_up_to_here = running_sums(others, offsets)
    others_below = others_up_to_here - others
    others_above = 1 - others_up_to_here
    return np.maximum(segments.sums(events * (others_below - others_above), offsets), 0.0)


def _gains_over_one_bucket(sums: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    wholes = np.add.reduceat(sums, offsets[:-1])
    scales = np.where(wholes[:, HESSIAN] > 0, wholes[:, HESSIAN], 1.0)
    scores_apart = segments.sums(scores(sums, scales.repeat(segments.sizes(offsets))), offsets)
    return np.maximum(scores_apart - scores(wholes, scales), 0.0)


def by_strength(results: ResultTable) -> ResultTable:
    """The highest adjusted gain first; failing that, the highest information value, or gain."""
    last_to_first = np.array([results.gain, results.information_value, results.adjusted_gain])
    return results.take(np.lexsort(-np.nan_to_num(last_to_first)))
