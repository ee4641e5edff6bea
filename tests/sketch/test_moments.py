"""Mean and std, against exact arithmetic."""

import json
import math
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT

import beam_quantiles as bq

FIXTURES = ROOT / "tests" / "fixtures"
SHAPES = {
    "normal": lambda rng, size: rng.normal(size=size),
    "far from 0": lambda rng, size: 1e9 + rng.normal(size=size) / 100,
    "huge": lambda rng, size: rng.normal(size=size) * 1e300,
    "tiny": lambda rng, size: rng.normal(size=size) * 1e-300,
    "float32": lambda rng, size: rng.lognormal(size=size).astype(np.float32),
    "few integers": lambda rng, size: rng.integers(-5, 5, size),
    "constant": lambda rng, size: np.full(size, 0.1),
}


def assert_moments(found, values, weights=None):
    """The mean is good to a few of its last digits, and the std to a few of the mean's."""
    weights = [1] * len(values) if weights is None else list(map(Fraction, weights))
    scale = Fraction(float(np.abs(values).max()))
    pairs = [(Fraction(x) / scale, w) for x, w in zip(values.tolist(), weights, strict=True)]
    mean = sum(x * w for x, w in pairs) / sum(weights)
    variance = sum(x * x * w for x, w in pairs) / sum(weights) - mean * mean
    assert found.mean / scale == pytest.approx(float(mean), abs=1e-15)
    assert found.std / scale == pytest.approx(math.sqrt(variance), abs=1e-15 if variance else 0)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(7)
def test_through_merges_and_bytes(shape, is_weighted):
    rng = np.random.default_rng(0)
    values = SHAPES[shape](rng, 10_000)
    weights = rng.random(len(values)) if is_weighted else None
    whole = bq.QuantileSummary(0.01)
    for part in np.split(np.arange(len(values)), [1, 4, 100, 1_000]):
        summary = bq.QuantileSummary(0.01)
        summary.add(values[part], weights[part] if is_weighted else None)
        whole.merge(bq.QuantileSummary.from_bytes(summary.to_bytes()))
    assert_moments(whole, values, weights)


@pytest.mark.parametrize("weight", [None, "w"])
def test_by_key_without_missing_and_special_values_and_rolled_up(weight):
    rng = np.random.default_rng(1)
    keys = rng.choice(4, 12_000, p=[0.002, 0.048, 0.2, 0.75])
    values = rng.choice([np.nan, -999, 0, 0, 0], len(keys)) + 0.0
    is_ordinary = values == 0
    values[is_ordinary] = 1e9 + rng.normal(keys[is_ordinary])
    table = pa.table({"k": keys, "x": values, "w": rng.integers(1, 9, len(keys)) / 4})
    summaries = bq.FeatureSummaries(
        columns=["x"], weight=weight, by="k", epsilon=0.01, special=[-999]
    )
    summaries.add(table[:500])
    summaries.add(table[500:])
    summaries = bq.FeatureSummaries.from_bytes(summaries.to_bytes())

    def check(found, rows):
        assert_moments(found, values[rows], table["w"].to_numpy()[rows] if weight else None)

    cuts = bq.Boundaries.from_json(summaries.boundaries(4).to_json())
    for feature in cuts.features:
        check(feature, is_ordinary & (keys == feature.key["k"]))
    assert cuts.to_arrow()["std"].to_pylist() == [feature.std for feature in cuts.features]
    check(summaries.roll_up()["x"], is_ordinary)


@pytest.mark.parametrize("size", [10, 3_000])
def test_absent_entries_count_as_the_zeros_that_they_are(size):
    values = np.where(np.arange(size) % 3, 0, np.arange(size) + 1.5)
    summaries = bq.FeatureSummaries(absent="zero", epsilon=0.01)
    summaries.add([{"m": {"a": x} if x else {}} for x in values.tolist()])
    assert_moments(summaries["m[a]"], values)
    assert_moments(summaries.quantiles([0.5]).features[0], values)


def test_times_count_in_seconds():
    summary = bq.QuantileSummary()
    summary.add(np.array([1_000, 4_000], "M8[ms]"))
    assert (summary.mean, summary.std) == (2.5, 1.5)


@pytest.mark.parametrize("values", [[], [np.nan], [1, np.inf], [*range(5_000), -np.inf]])
def test_none_where_they_are_not_defined(values):
    summaries = bq.FeatureSummaries(columns=["x"])
    summaries.add(pa.table({"x": np.array(values, float)}))
    assert (summaries["x"].mean, summaries["x"].std) == (None, None)
    assert "mean" not in json.loads(summaries.boundaries(2).to_json())["features"][0]


def test_a_summary_that_was_stored_without_them_never_gives_those_of_a_part():
    old = bq.FeatureSummaries.load(ROOT / "tests/releases/0.1.0/stored/inexact.bqs")
    old.add(pa.table({"x": np.arange(10.0)}))
    assert bq.FeatureSummaries.from_bytes(old.to_bytes())["x"].mean is None
    with pytest.raises(bq.UsageError, match=r"'x'.*no mean and std.*fit it again"):
        old.boundaries(2).apply({"x": 1}, encode={"x": "z_score"})


def test_version_3_opens():
    """All hold 0 to 4,999 as `x`."""
    summary = bq.QuantileSummary.from_bytes((FIXTURES / "v3.summary").read_bytes())
    summaries = bq.FeatureSummaries.load(FIXTURES / "v3.summaries")
    holders = [summary, summaries["x"]]
    for kind, name in (
        (bq.Boundaries, "v3.json"),
        (bq.FeatureQuantiles, "v3.quantiles.json"),
        (bq.Drift, "v2.drift.json"),
    ):
        results = kind.load(FIXTURES / name)
        assert json.loads(results.to_json())["features"][0].items() >= (
            json.loads((FIXTURES / name).read_text())["features"][0].items()
        )
        holders.append(results.features[0])
    for holder in holders:
        assert holder.count == 5_000
        assert_moments(holder, np.arange(5_000))
    assert summaries["c"].weights == [("a", 3_000), ("b", 2_000)]


@pytest.mark.parametrize(
    ("first", "dtype", "ticks_in_an_amount"),
    [
        (2**62, "int64", 1),
        (-(2**63), "int64", 1),
        (2**64 - 10**6, "uint64", 1),
        (1_772_323_200 * 10**9, "M8[ns]", 10**9),
        (1_772_323_200 * 10**6, "M8[us]", 10**6),
    ],
)
@pytest.mark.parametrize("size", [3, 100, 30_000])
def test_values_with_more_digits_than_a_float_keep_their_spread(
    first, dtype, ticks_in_an_amount, size
):
    steps = 2 * np.arange(size) + 1
    values = np.array([first + step for step in steps.tolist()], dtype)
    whole = bq.QuantileSummary()
    whole.add(values)
    merged = bq.QuantileSummary()
    merged_tables = bq.FeatureSummaries()
    for part in np.array_split(values, 7 if size > 7 else 1):
        summary = bq.QuantileSummary()
        summary.add(part)
        merged.merge(bq.QuantileSummary.from_bytes(summary.to_bytes()))
        table = bq.FeatureSummaries()
        table.add(pa.table({"x": part}))
        merged_tables.merge(bq.FeatureSummaries.from_bytes(table.to_bytes()))

    for result in (whole, merged, *merged_tables.quantiles([0.5]).features):
        assert result.std == pytest.approx(steps.std() / ticks_in_an_amount, rel=1e-9, abs=0)


def test_the_largest_floats_of_both_signs_merge():
    values = np.linspace(1.6e308, 1.7e308, 20_000)
    merged = bq.QuantileSummary()
    for sign in (1, -1):
        part = bq.QuantileSummary()
        part.add(sign * values)
        merged.merge(part)

    assert merged.std == pytest.approx(np.sqrt(np.mean((values / 1e308) ** 2)) * 1e308, rel=1e-9)
    assert abs(merged.mean) <= 1e-9 * merged.std


def test_the_files_of_version_4_open():
    summary = bq.QuantileSummary.from_bytes((FIXTURES / "v4.summary").read_bytes())
    [feature] = bq.Boundaries.load(FIXTURES / "v4.json").features

    assert (summary.count, summary.min) == (5_000, 2**62)
    summary.add(2**62 + np.arange(5_000, 10_000))
    assert summary.std == pytest.approx(np.arange(10_000).std(), rel=1e-9)
    assert (feature.values.tolist(), feature.shares) == ([3], [0.4, 0.4, 0.2])
