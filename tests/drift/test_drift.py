"""`compare`, against the rows themselves."""

import json
import pickle
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import scipy.stats
from support import ROOT, as_released
from support.summaries import SHAPES, WEIGHTS

import beam_quantiles as bq

ULPS = 1e-14  # of the tests' own sums


def summarised(data, parts=1, **options):
    """From a tree of merges."""
    table, found = pa.table(data), []
    for rows in np.array_split(np.arange(len(table)), parts):
        found.append(bq.FeatureSummaries(**options))
        found[-1].add(table.take(rows))
    while len(found) > 1:
        found[0].merge(found.pop(1))
        found.append(bq.FeatureSummaries.from_bytes(found.pop(0).to_bytes()))
    return found[0]


def true_ks(a, b):
    points, curves = np.union1d(a[0], b[0]), []
    for values, weights in (a, b):
        order = np.argsort(values)
        sums = np.append(0, np.cumsum(weights[order], dtype=np.longdouble))
        curves.append(sums[values[order].searchsorted(points, "right")] / sums[-1])
    return float(np.abs(curves[0] - curves[1]).max())


def true_psi(sides, size):
    """From each side's buckets and weights. The last bucket is that of missing values."""
    a, b = (
        np.maximum(np.bincount(found, weights, size) / weights.sum(), 1e-4)
        for found, weights in sides
    )
    return ((a - b) * np.log(a / b)).sum()


def within(truth, estimate, bounds):
    return bounds[0] - ULPS * (1 + 100 * truth) <= truth <= bounds[1] + ULPS * (
        1 + 100 * truth
    ) and (bounds[0] <= estimate <= bounds[1])


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(15)
def test_bounds_hold_the_truth(shape, weighing, kernels):
    rng, sides, summaries = np.random.default_rng(1), [], []
    for size, epsilon, parts, tails in [(20_000, 0.02, 4, None), (9_000, 0.005, 1, 0.1)]:
        values, weights = SHAPES[shape](rng, size), WEIGHTS[weighing](rng, size)
        missing = (rng.random(size) < 0.1) | (
            (values > np.median(values)) & (rng.random(size) < 0.3 / parts)
        )
        columns = {"x": pa.array(values, mask=missing)} | (
            {} if weights is None else {"w": weights}
        )
        options = {"weight": None if weights is None else "w", "epsilon": epsilon, "tails": tails}
        summaries.append(summarised(columns, parts, **options))
        sides.append((values, np.ones(size) if weights is None else weights, missing))
    drift = bq.compare(*summaries, num_buckets=7)["x"]
    assert within(
        true_ks(*((x[~gone], w[~gone]) for x, w, gone in sides)), drift.ks, drift.ks_bounds
    )
    assert drift.ks_bounds[1] - drift.ks_bounds[0] <= 2 * sum(
        each["x"].rank_error for each in summaries
    )
    assert drift.boundaries.tolist() == summaries[0].boundaries(7)["x"].tolist()
    last = len(drift.boundaries) + 1
    buckets = [
        (np.where(gone, last, drift.boundaries.searchsorted(x, "right")), w) for x, w, gone in sides
    ]
    assert within(true_psi(buckets, last + 1), drift.psi, drift.psi_bounds)
    shares = [w[gone].sum() / w.sum() for _, w, gone in sides]
    assert [drift.reference_missing_share, drift.missing_share] == pytest.approx(shares, rel=1e-12)
    assert [drift.reference_count, drift.count] == [(~gone).sum() for _, _, gone in sides]


def test_exact_summaries_give_scipys_ks_for_every_key(kernels):
    rng = np.random.default_rng(2)
    a, b = (
        {"k": rng.integers(0, 40, 4000), "x": rng.normal(shift, size=4000).round(2)}
        for shift in (0, 0.3)
    )
    a["k"][:2000], b["k"][:2000] = 0, 0  # that one is inexact, beside the others
    a["x"][:2000], b["x"][:2000] = rng.normal(size=(2, 2000))
    drift = bq.compare(summarised(a, by="k", epsilon=0.01), summarised(b, by="k", epsilon=0.01))
    for feature in drift.features:
        truth = scipy.stats.ks_2samp(
            *(side["x"][side["k"] == feature.key["k"]] for side in (a, b))
        ).statistic
        assert within(truth, feature.ks, feature.ks_bounds)
        if feature.key["k"]:
            assert (
                feature.ks == pytest.approx(truth, abs=1e-15)
                and feature.ks_bounds == (feature.ks,) * 2
            )
            assert feature.psi_bounds == (feature.psi,) * 2
    assert len(drift.features) == 40


@pytest.mark.parametrize("weighing", ["unit", "uniform", "wild"])
@pytest.mark.parametrize(
    ("kinds", "skew"), [(3, 2.0), (6, 1.5), (200, 1.3), (5000, 1.3), (5000, 1.01)]
)
@pytest.mark.sampled(7)
@pytest.mark.filterwarnings("ignore:most of 'c' is in categories")
def test_categories(kinds, skew, weighing, kernels):
    rng, sides, summaries = np.random.default_rng(3), [], []
    for shift in (0, 1):
        codes, weights = (rng.zipf(skew, 12_000) + shift * rng.integers(0, 2, 12_000)) % kinds, None
        weights, missing = WEIGHTS[weighing](rng, 12_000), rng.random(12_000) < 0.05 * (1 + shift)
        columns = {"c": pa.array(codes.astype(str), mask=missing)} | (
            {} if weights is None else {"w": weights}
        )
        summaries.append(
            summarised(
                columns, 4, categorical="c", epsilon=0.01, weight=None if weights is None else "w"
            )
        )
        sides.append((codes, np.ones(12_000) if weights is None else weights, missing))
    drift = bq.compare(*summaries, num_buckets=6)["c"]
    a, b = (np.bincount(codes[~gone], w[~gone], kinds) / w[~gone].sum() for codes, w, gone in sides)
    assert within(np.abs(a - b).sum() / 2, drift.ks, drift.ks_bounds)
    assert drift.boundaries == summaries[0].boundaries(6)["c"]
    bucket_of = np.full(kinds, len(drift.boundaries) - 1)
    for bucket, listed in enumerate(drift.boundaries):
        bucket_of[list(map(int, listed))] = bucket
    buckets = [
        (np.where(gone, len(drift.boundaries), bucket_of[codes]), w) for codes, w, gone in sides
    ]
    assert within(true_psi(buckets, len(drift.boundaries) + 1), drift.psi, drift.psi_bounds)
    assert kinds > 256 or (
        drift.ks_bounds == (drift.ks,) * 2 and drift.psi_bounds == (drift.psi,) * 2
    )


def test_what_only_one_side_has():
    before = summarised({"k": ["a", "a", "b"], "x": [1, 2, 3], "old": [1, None, 1]}, by="k")
    now = summarised({"k": ["a", "c"], "x": [2, 5], "new": ["p", "q"]}, by="k", categorical="new")
    drift = bq.compare(before, now)
    assert {(f.key["k"], f.name): f.only_in for f in drift.features} == {
        ("a", "x"): None,
        ("a", "old"): "reference",
        ("a", "new"): "current",
        ("b", "x"): "reference",
        ("b", "old"): "reference",
        ("c", "x"): "current",
        ("c", "new"): "current",
    }
    old = drift.for_key("a")["old"]
    assert (
        old.ks,
        old.psi_bounds,
        old.count,
        old.reference_count,
        old.reference_missing_share,
    ) == (
        None,
        None,
        0,
        1,
        0.5,
    )
    assert Counter(drift.to_arrow()["only_in"].to_pylist()) == {
        None: 1,
        "reference": 3,
        "current": 3,
    }


def test_a_side_without_values_has_psi_alone():
    drift = bq.compare(summarised({"x": [1.0, 2.0]}), summarised({"x": pa.nulls(3)}), 2)["x"]
    assert drift.ks is None and drift.missing_share == 1
    assert drift.psi == pytest.approx(2 * 0.4999 * np.log(5000) + 0.9999 * np.log(10_000))
    assert bq.compare(summarised({"x": pa.nulls(3)}), summarised({"x": pa.nulls(1)}))["x"].psi == 0
    assert not bq.compare(bq.FeatureSummaries(), bq.FeatureSummaries())


def test_types_meet_exactly():
    seconds = np.arange(10).astype("M8[s]")
    sides = (summarised({"t": t}, columns="t") for t in (seconds, seconds.astype("M8[ns]") + 1))
    drift = bq.compare(*sides, 2)["t"]
    assert drift.ks == pytest.approx(0.1) and drift.psi == 0 and drift.boundaries[0] == seconds[5]
    assert (
        bq.compare(summarised({"x": [2**62, 2**62 + 1]}), summarised({"x": [2**62 + 1]}))["x"].ks
        == 0.5
    )
    assert bq.compare(summarised({"x": [1, 2]}), summarised({"x": [1.0, 2.0]}))["x"].ks == 0
    assert bq.compare(summarised({"t": seconds}), summarised({"t": [1]}))["t"].alarm == ("type",)


def test_weight_three_means_three_rows_for_missing_values_too():
    rows = [
        {"x": 1, "m": {"a": 1}, "w": 2},
        {"x": None, "m": {}, "w": 3},
        {"x": -9, "m": {"a": 2}, "w": 4},
    ]
    lacking, sides = {"m": {"a": None}, "w": 5}, []
    for is_repeated in (False, True):
        sides.append(bq.FeatureSummaries(weight="w", special={"x": [-9]}))
        for part in (rows, [lacking]):
            sides[-1].add(
                [{**row, "w": 1} for row in part for _ in range(row["w"])] if is_repeated else part
            )
            sides[-1] = bq.FeatureSummaries.from_bytes(sides[-1].to_bytes())
    drift = bq.compare(*sides)
    assert drift["x"].reference_missing_share == drift["x"].missing_share == 8 / 14
    assert (
        drift["m[a]"].reference_missing_share == pytest.approx(8 / 14) and drift["m[a]"].psi < 1e-15
    )


@pytest.mark.filterwarnings("ignore:both sides are weighted")
def test_an_old_weighted_summary_does_not_know_its_missing_weight():
    old = bq.FeatureSummaries.load(ROOT / "tests/releases/0.1.0/stored/weighted.bqs")
    with pytest.warns(bq.DataWarning, match="without the weight of their missing values"):
        drift = bq.compare(old, old)["x"]
    assert (
        drift.psi == drift.psi_bounds[0] == 0
        and drift.psi_bounds[1] > 1
        and drift.ks_bounds[1] <= 0.08
    )


def test_finer_keys_roll_up():
    rng = np.random.default_rng(4)
    columns = {
        "a": rng.integers(0, 3, 200),
        "b": rng.choice(["p", "q"], 200),
        "x": rng.normal(size=200),
    }
    fine = summarised(columns, by=["a", "b"], columns="x")
    for by in (["b"], ["b", "a"], None):
        coarse = summarised(columns, by=by, columns="x")
        assert fine.roll_up(by) == coarse
        for drift in (bq.compare(fine, coarse), bq.compare(coarse, fine)):
            assert set(drift.by) == set(by or ()) and {
                feature.ks for feature in drift.features
            } == {0}
    with pytest.raises(bq.UsageError, match="made with by="):
        bq.compare(summarised(columns, by="a"), summarised(columns, by="b"))


def test_a_roll_up_counts_what_a_key_lacked():
    rows = [{"k": 1, "x": 1.0, "m": {"a": 5}}], [{"k": 2, "y": 2.0, "m": {"b": 1}}] * 3
    fine, whole = bq.FeatureSummaries(by="k", absent="zero"), bq.FeatureSummaries(absent="zero")
    for part in rows:
        fine.add(part)
        whole.add([{name: row[name] for name in row if name != "k"} for row in part])
    for summaries in (fine.roll_up(), whole):
        assert (summaries["x"].missing, summaries["y"].missing, summaries["m[a]"].count) == (
            3,
            1,
            4,
        )


def test_stored_form():
    path = ROOT / "tests" / "fixtures" / "v1.drift.json"
    drift = bq.Drift.load(path)
    assert as_released(drift.to_json()) == as_released(path.read_text())
    assert pickle.loads(pickle.dumps(drift)) == drift
    assert drift.for_key("a")["x"].ks == 0.5 and drift.for_key("b")["c"].only_in == "reference"
    assert drift.to_arrow()["ks_high"].to_pylist()[0] == 0.5 and "only_in" in drift._repr_html_()
    for name, value in [
        ("ks", "high"),
        ("ks_bounds", [1]),
        ("only_in", "both"),
        ("reference_count", None),
    ]:
        document = json.loads(path.read_text())
        document["features"][0][name] = value
        with pytest.raises(bq.DataError, match="malformed"):
            bq.Drift.from_json(json.dumps(document))
    with pytest.raises(bq.DataError, match="not a boundaries file"):
        bq.Boundaries.load(path)
