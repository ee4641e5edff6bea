"""What `fit/test_supervised.py` leaves to pipelines and to the command."""

import itertools
import math

import numpy as np
import pyarrow as pa
import pytest
from support import FLIGHTS, apply, features

import beam_quantiles as bq


def gain_of(x, y, w, boundaries, min_share, monotonic):
    """The fall in squared error, or -1 where the buckets are not allowed."""
    buckets = np.searchsorted(boundaries, x, "right")
    weights = np.bincount(buckets, w)
    means = np.bincount(buckets, w * y) / weights
    rises, falls = (np.diff(means) >= 0).all(), (np.diff(means) <= 0).all()
    allowed = {None: True, "increasing": rises, "decreasing": falls, "auto": rises or falls}[
        monotonic
    ]
    return (
        weights @ (means - np.average(y, weights=w)) ** 2
        if allowed and weights.min() >= min_share * w.sum()
        else -1
    )


@pytest.mark.parametrize("monotonic", [None, "increasing", "decreasing", "auto"])
@pytest.mark.parametrize(("num_buckets", "min_share"), [(2, 0), (4, 0.13), (6, 0)])
@pytest.mark.sampled(22)
def test_equal_to_an_exhaustive_search(num_buckets, min_share, monotonic):
    rng = np.random.default_rng(num_buckets)
    columns = {f"x{i}": rng.integers(0, 9, 80) for i in range(12)}
    y, w = rng.normal(size=80) + 1000, rng.integers(1, 4, 80)
    fit = bq.SupervisedBoundaries(
        num_buckets, target="y", weight="w", min_share=min_share, monotonic=monotonic
    )
    cuts = apply(pa.table(columns | {"y": y, "w": w}).to_batches(30), fit).only
    assert list(cuts) == list(columns)
    for feature, x in zip(cuts.features, columns.values(), strict=True):
        choices = [
            c
            for size in range(num_buckets)
            for c in itertools.combinations(np.unique(x)[1:].tolist(), size)
        ]
        gain, best = max(
            (gain_of(x, y, w, choice, min_share, monotonic), choice) for choice in choices
        )
        assert tuple(feature.values) == best and feature.gain == pytest.approx(gain, abs=1e-8)


def test_evidence_for_two_classes():
    counts = {
        (1, "bad"): 1,
        (1, "good"): 3,
        (5, "bad"): 4,
        (5, "good"): 2,
        (None, "good"): 2,
        (1, None): 7,
    }
    rows = [{"x": x, "y": y, "note": "a"} for (x, y), count in counts.items() for _ in range(count)]
    run = apply(rows, bq.SupervisedBoundaries(3, target="y"))
    [feature] = bq.Boundaries.from_json(run.only.to_json()).features
    assert feature.values.tolist() == [5] and run.counter("rows_without_target") == 7
    assert [(bucket["count"], bucket["mean"]) for bucket in feature.buckets] == [
        (4, 0.75),
        (6, pytest.approx(1 / 3)),
        (2, 1),
    ]
    shares = [(1 / 5, 3 / 7), (4 / 5, 2 / 7), (0.5 / 5, 2 / 7)]
    assert [bucket["weight_of_evidence"] for bucket in feature.buckets] == pytest.approx(
        [math.log(a / b) for a, b in shares]
    )
    assert feature.information_value == pytest.approx(
        sum((a - b) * math.log(a / b) for a, b in shares)
    )


@pytest.mark.slow
def test_command(command):
    flags = [
        "boundaries",
        FLIGHTS,
        "--target",
        "arr_delay",
        "--num-buckets",
        5,
        "--monotonic",
        "increasing",
    ]
    found = features(command(*flags, "--output", "-").out)
    means = [bucket["mean"] for bucket in found["dep_delay"]["buckets"][:-1]]
    assert "arr_delay" not in found and len(means) == 5 and means == sorted(means)
    assert (
        min(bucket["count"] for bucket in found["dep_delay"]["buckets"][:-1])
        >= 0.05 * found["dep_delay"]["count"]
    )
    assert (
        "two classes, not of 3"
        in command("boundaries", FLIGHTS, "--target", "origin", status=1).err
    )
    assert "--by" in command(*flags, "--by", "origin", status=2).err
