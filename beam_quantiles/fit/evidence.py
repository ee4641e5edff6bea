"""What buckets say of a target.

A bucket's *sums* are those of its rows' gradients and hessians, and their count.
"""

import dataclasses
from typing import Any

import numpy as np

from beam_quantiles.results.as_json import checksum_of_buckets
from beam_quantiles.results.feature import Feature
from beam_quantiles.trees import gain
from beam_quantiles.trees.gradients import Shape
from beam_quantiles.trees.losses import Loss


def oriented(sums: np.ndarray, loss: Loss, event: Any) -> tuple[np.ndarray, Loss]:
    """With that class as the event; with None, the greater."""
    if event is None or loss.is_event(event):
        return sums, loss
    return sums * [-1, 1, 1], Loss(loss.name, (1 - loss.prediction[0],), loss.classes[::-1])


def weights_and_means(sums: np.ndarray, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    [p], binary = loss.prediction, loss.name == "logistic"
    weights = sums[..., 1] / (p * (1 - p) if binary else 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        means = p - sums[..., 0] / weights
    return weights, means.round(13).clip(0, 1) if binary else means


def evidence(sums: np.ndarray, whole: np.ndarray, loss: Loss) -> tuple[np.ndarray, np.ndarray]:
    """Each bucket's weight of evidence and information value, among rows whose sums are `whole`."""
    (weights, means), (total, rate) = weights_and_means(sums, loss), weights_and_means(whole, loss)
    rate = np.where(abs(rate - loss.prediction[0]) < 1e-12, loss.prediction[0], rate)
    with np.errstate(divide="ignore", invalid="ignore"):
        # Half a row stands in for a class that the bucket lacks, whose evidence would be infinite.
        events, others = (
            np.where(share, share, 0.5 / sums[..., 2]) * weights / total
            for share in (means, 1 - means)
        )
        events, others = events / rate, others / (1 - rate)
        return (logs := np.log(others / events)), (others - events) * logs


def scores(sums: np.ndarray, scale: float) -> np.ndarray:
    """As for splits, without regularisers."""
    return np.asarray(gain.leaves(sums / scale, Shape(), 0.0, 0.0)[1] * scale)


def bucket_table(sums: np.ndarray, loss: Loss | None) -> list[dict[str, Any]]:
    """For each bucket its count and weight; with a target its mean; for two classes also its
    evidence.
    """
    weights, means = weights_and_means(sums, loss) if loss else (sums[:, 1], None)
    columns = {} if means is None else {"mean": means}
    if loss and loss.name == "logistic":
        columns["weight_of_evidence"], columns["information_value"] = evidence(
            sums, sums.sum(axis=0), loss
        )
    return [
        {"count": int(count), "weight": float(f"{weights[i]:.13g}")}
        | {
            name: float(column[i]) if count and np.isfinite(column[i]) else None
            for name, column in columns.items()
        }
        for i, count in enumerate(sums[:, 2])
    ]


def measured(feature: Feature, sums: np.ndarray, loss: Loss | None) -> Feature:
    """With `buckets` from the sums of each: the ordinary ones, the special ones, and that of the
    missing values.
    """
    table, ordinary = bucket_table(sums, loss), sums[: len(sums) - 1 - len(feature.special or ())]
    total = value = None
    if loss:
        scale = ordinary[:, 1].sum() or 1.0
        total = max(float(scores(ordinary, scale).sum() - scores(ordinary.sum(axis=0), scale)), 0.0)
        value = (
            sum(bucket["information_value"] or 0.0 for bucket in table)
            if loss.name == "logistic"
            else None
        )
    checksum = checksum_of_buckets(feature)
    return dataclasses.replace(
        feature, buckets=table, gain=total, information_value=value, buckets_checksum=checksum
    )
