"""What buckets say of a target: its mean, the weight of evidence, the information value, the gain.

All of it follows from each bucket's *sums*: those of its rows' gradients and hessians at the loss's
best constant, and their count. They lie along an array's last axis, in that order.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_quantiles.drift import distances
from beam_quantiles.kernels import segments
from beam_quantiles.results.as_json import checksum_of_buckets
from beam_quantiles.results.feature import Feature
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


def scores(sums: np.ndarray, scale: float) -> np.ndarray:
    """Each bucket's score as a leaf, without regularisers.

    `scale` is about the total hessian, so that tiny weights do not pass for none.
    """
    _, scaled_scores = gain.leaves(sums / scale, Shape(), l1=0.0, l2=0.0)
    return np.asarray(scaled_scores * scale)


def bucket_table(sums: np.ndarray, loss: Loss | None) -> list[dict[str, Any]]:
    """Each bucket's count and weight; with a target its mean; for two classes its evidence."""
    statistics: dict[str, np.ndarray] = {}
    if loss is None:
        weights = sums[:, HESSIAN]
    else:
        weights, statistics["mean"] = weights_and_means(sums, loss)
        if loss.name == "logistic":
            weight_of_evidence, information_value = evidence(sums, sums.sum(axis=0), loss)
            statistics["weight_of_evidence"] = weight_of_evidence
            statistics["information_value"] = information_value

    table = []
    for bucket, count in enumerate(sums[:, COUNT]):
        rounded_weight = float(f"{weights[bucket]:.{_DIGITS}g}")
        row: dict[str, Any] = {"count": int(count), "weight": rounded_weight}
        for name, column in statistics.items():
            is_known = count and np.isfinite(column[bucket])
            row[name] = float(column[bucket]) if is_known else None
        table.append(row)
    return table


def num_ordinary_buckets(feature: Feature, sums: np.ndarray) -> int:
    """How many buckets come before those of the special values and the missing ones."""
    return len(sums) - len(feature.special or ()) - 1


def measured(feature: Feature, sums: np.ndarray, loss: Loss | None) -> Feature:
    """The feature with its table of `buckets`, and their gain and information value."""
    table = bucket_table(sums, loss)
    total_gain = None
    information_value = None
    gini = None
    if loss is not None:
        total_gain = _gain_over_one_bucket(sums)
        if loss.name == "logistic":
            shares = [bucket["information_value"] for bucket in table]
            known = [share for share in shares if share is not None]
            information_value = sum(known) if known else None  # one class alone has none
            gini = _gini(sums[sums[:, COUNT] > 0], loss) if known else None
    return dataclasses.replace(
        feature,
        buckets=table,
        gain=total_gain,
        information_value=information_value,
        gini=gini,
        adjusted_gain=None,
        buckets_checksum=checksum_of_buckets(feature),
    )


def stability_index(before: list[float], now: np.ndarray) -> float | None:
    """Between two sets of weights of the same buckets. None if one has none."""
    if not before:
        return None
    weights = np.array([before, now], float)
    totals = weights.sum(axis=1, keepdims=True)
    if not totals.all():
        return None
    shares = weights / totals
    [[psi]] = distances.psi(shares[:1], shares[1:], segments.whole(shares[0]))
    return float(psi) if psi > _NOISE_IN_PSI else 0.0


def _gini(sums: np.ndarray, loss: Loss) -> float:
    """How often an event is in a riskier bucket than a non-event, less how often in a safer one."""
    weights, event_rates = weights_and_means(sums, loss)
    rising = np.argsort(event_rates)
    events = (weights * event_rates)[rising]
    others = (weights * (1 - event_rates))[rising]
    events /= events.sum()
    others /= others.sum()
    others_below = np.cumsum(others) - others
    others_above = 1 - np.cumsum(others)
    return max(float(np.sum(events * (others_below - others_above))), 0.0)


def _gain_over_one_bucket(sums: np.ndarray) -> float:
    scale = sums[:, HESSIAN].sum() or 1.0
    score_apart = scores(sums, scale).sum()
    score_together = scores(sums.sum(axis=0), scale)
    return max(float(score_apart - score_together), 0.0)


def by_strength(features: Sequence[Feature]) -> list[Feature]:
    """The highest adjusted gain first; failing that, the highest information value, or gain."""

    def weakness(feature: Feature) -> list[float]:
        figures = feature.adjusted_gain, feature.information_value, feature.gain
        return [-(figure or 0) for figure in figures]

    return sorted(features, key=weakness)
