"""`tails` and `quantile_bounds`, against full sorts."""

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT, as_released
from support.summaries import SHAPES, WEIGHTS, combine, reloaded
from support.tails_cases import AT, check, check_bounds, summary_of

import beam_quantiles as bq

FIXTURES = ROOT / "tests" / "fixtures"


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(31)
def test_in_one_stream(shape, weighing, kernels):
    rng = np.random.default_rng(1)
    values, weights = SHAPES[shape](rng, 120_000), WEIGHTS[weighing](rng, 120_000)
    for epsilon, tails in [(0.3, 0.5), (0.01, 0.02), (0.01, 0.3)]:
        summary = bq.QuantileSummary(epsilon, tails)
        for part in np.split(np.arange(len(values)), np.sort(rng.integers(0, len(values), 25))):
            summary.add(values[part], None if weights is None else weights[part])
        check(summary, values, weights)


@pytest.mark.parametrize("tree", ["chain", "balanced", "random"])
@pytest.mark.parametrize(
    ("shape", "weighing"),
    [("sorted", "unit"), ("ties", "wild"), ("heavy_tail", "rising"), ("narrowing", "unit")],
)
@pytest.mark.sampled(7)
def test_in_any_merge_tree(shape, weighing, tree, kernels):
    rng = np.random.default_rng(2)
    values, weights = SHAPES[shape](rng, 60_000), WEIGHTS[weighing](rng, 60_000)
    parts = np.array_split(np.arange(len(values)), 128)
    shards = [
        summary_of(values[part], None if weights is None else weights[part], 0.05, 0.2)
        for part in parts
    ]
    check(combine(shards, tree, rng), values, weights)


@pytest.mark.parametrize(("weighing", "tails"), [("unit", 0.1), ("unit", 0.5), ("wild", 0.1)])
@pytest.mark.sampled(3)
def test_many_keys_in_shared_arrays(weighing, tails, kernels):
    rng = np.random.default_rng(3)
    values, weights, keys = (
        rng.lognormal(size=200_000),
        WEIGHTS[weighing](rng, 200_000),
        rng.zipf(1.5, 200_000) % 9,
    )
    table = pa.table({"x": values, "k": keys} | ({} if weights is None else {"w": weights}))
    summaries = bq.FeatureSummaries(
        by="k", weight=None if weights is None else "w", epsilon=0.02, tails=tails
    )
    for start in range(0, len(table), 30_000):
        summaries.add(table.slice(start, 30_000))
    for part in bq.FeatureSummaries.from_bytes(summaries.to_bytes()).groups():
        own = keys == part.key["k"]
        assert part.tails == part["x"].tails == tails and part["x"].rank_error > 0
        check(part["x"], values[own], None if weights is None else weights[own])
    check(summaries.roll_up()["x"], values, weights)


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("shape", ["normal", "zeros", "ties"])
@pytest.mark.sampled(3)
def test_bounds_without_tails(shape, weighing, kernels):
    rng = np.random.default_rng(4)
    values, weights = SHAPES[shape](rng, 50_000), WEIGHTS[weighing](rng, 50_000)
    parts = np.array_split(np.arange(len(values)), 16)
    shards = [
        summary_of(values[part], None if weights is None else weights[part], 0.02, None)
        for part in parts
    ]
    check_bounds(combine(shards, "balanced", rng), values, weights)


def test_bounds_of_an_exact_summary_meet_in_its_own_type():
    times = np.arange(100).astype("M8[ns]")
    low, high = summary_of(times).quantile_bounds([[0.29], [1]])
    assert low.dtype == times.dtype and low.tolist() == high.tolist() == [[29], [99]]


@pytest.mark.filterwarnings("error")
def test_no_warning_where_the_tail_is_known():
    values = np.random.default_rng(0).normal(size=100_000)
    assert summary_of(values, None, 0.01, None).quantiles([0, 0.5, 0.9, 1])[-1] == values.max()
    assert summary_of(values, None, 0.3, 0.5).quantiles(AT)[0] == values.min()


def test_a_merge_promises_what_both_did():
    values = np.random.default_rng(5).normal(size=20_000)
    fine, coarse = summary_of(values, tails=0.01), summary_of(values, tails=0.1)
    fine.merge(coarse)
    assert reloaded(fine).tails == 0.1
    fine.merge(summary_of(values, tails=None))
    assert fine.tails is None and reloaded(fine).tails is None
    old = bq.FeatureSummaries.load(ROOT / "tests/releases/0.1.0/stored/inexact.bqs")
    new = bq.FeatureSummaries(epsilon=0.001, tails=0.01)
    new.add(pa.table({"x": values, "other": values}))
    count = old["x"].count
    new.merge(old)
    assert (new.tails, new["x"].tails, new["other"].tails) == (None, None, 0.01)
    assert (new["x"].count, new["x"].epsilon) == (count + len(values), old.epsilon)


def test_version_2_opens():
    summary = bq.QuantileSummary.from_bytes((FIXTURES / "v2.summary").read_bytes())
    assert (summary.tails, summary.count, summary.missing) == (0.1, 5000, 1)
    check(summary, np.arange(5000.0), np.full(5000, 2.0))
    found = bq.FeatureQuantiles.load(FIXTURES / "v2.quantiles.json")
    assert as_released(found.to_json()) == as_released((FIXTURES / "v2.quantiles.json").read_text())
    assert found.bounds("x")[0] <= 2500 <= found.bounds("x")[1]


@pytest.mark.parametrize("tails", [0, 0.6, -1, "0.1", float("nan")])
def test_bad_tails(tails):
    with pytest.raises(bq.UsageError, match="tails must be"):
        bq.QuantileSummary(tails=tails)


def test_what_cannot_apply_is_refused():
    with pytest.raises(bq.UsageError, match="tails does not go with exact"):
        bq.QuantilesAt([0.5], tails=0.1, exact=True)
    summaries = bq.FeatureSummaries()
    summaries.add({"x": 1})
    with pytest.raises(bq.UsageError, match="bounds=True"):
        summaries.quantiles([0.5]).bounds("x")


def test_a_column_of_nulls_beside_one_that_is_thinned():
    values = np.arange(20_000.0)
    summaries = bq.FeatureSummaries(tails=0.1)
    summaries.add(pa.table({"a": values, "b": pa.nulls(len(values), pa.float64())}))

    check(summaries["a"], values, None)
    assert summaries["b"].missing == len(values)
