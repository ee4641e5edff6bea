import datetime
import pickle
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pytest
from support import errors, true_quantile
from support.summaries import SHAPES, WEIGHTS, combine, reloaded

import beam_quantiles as bq

GRID = np.linspace(0, 1, 2001)

pytestmark = pytest.mark.filterwarnings("ignore:a summary is too coarse")


def summary_of(values, weights=None, epsilon=0.01):
    summary = bq.QuantileSummary(epsilon)
    summary.add(values, weights)
    return summary


def check(summary, values, weights):
    assert (
        errors(values, weights, summary.quantiles(GRID), GRID).max()
        <= summary.rank_error
        <= summary.epsilon
    )
    assert (summary.count, summary.min, summary.max) == (len(values), values.min(), values.max())
    weights = np.ones(len(values)) if weights is None else weights
    assert summary.total_weight == pytest.approx(weights.sum(), rel=1e-12)
    probes = values[:: len(values) // 25]
    truth = np.array([weights[values < probe].sum() for probe in probes]) / weights.sum()
    low, high = summary.rank_bounds(probes)
    assert (low <= truth + 1e-14).all() and (truth <= high + 1e-14).all()
    assert (high - low <= 2 * summary.rank_error + 1e-12).all()


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.sampled(31)
def test_guarantee_in_one_stream(shape, weighing, kernels):
    rng = np.random.default_rng(1)
    values, weights = SHAPES[shape](rng, 150_000), WEIGHTS[weighing](rng, 150_000)
    for epsilon in (0.3, 0.01, 0.001):
        summary = bq.QuantileSummary(epsilon)
        for part in np.split(np.arange(len(values)), np.sort(rng.integers(0, len(values), 25))):
            summary.add(values[part], None if weights is None else weights[part])
        check(summary, values, weights)


@pytest.mark.parametrize("tree", ["chain", "balanced", "random"])
@pytest.mark.parametrize(
    "shape", ["sorted", "reversed", "constant", "zeros", "heavy_tail", "big_int64"]
)
@pytest.mark.parametrize(
    ("kernels", "weighting"),
    [("numba", "unit"), ("numba", "wild"), ("numpy", "unit"), ("numpy", "wild")],
)
@pytest.mark.sampled(31)
def test_guarantee_in_any_merge_tree(shape, tree, kernels, weighting, monkeypatch):
    monkeypatch.setenv("BEAM_QUANTILES_KERNELS", kernels)
    rng = np.random.default_rng(2)
    values = SHAPES[shape](rng, 120_000)
    weights = WEIGHTS[weighting](rng, len(values))
    parts = np.array_split(np.arange(len(values)), 2000)
    shards = [
        summary_of(values[part], None if weights is None else weights[part], 0.02) for part in parts
    ]
    check(combine(shards, tree, rng), values, weights)


def test_exact_up_to_one_over_epsilon_distinct_values():
    rng = np.random.default_rng(5)
    values, weights = rng.integers(0, 100, 300_000), rng.integers(1, 9, 300_000)
    shards = [summary_of(values[i::3], weights[i::3]) for i in range(3)]
    merged = combine(shards, "chain", rng)
    totals = np.bincount(values, weights).astype(int).tolist()
    assert merged.rank_error == 0
    assert merged.quantiles(np.arange(101) / 100).tolist() == [
        true_quantile(range(100), totals, Fraction(k, 100)) for k in range(101)
    ]


def test_epsilon_zero_keeps_everything():
    values = np.random.default_rng(6).normal(size=400_000)
    summary = reloaded(summary_of(values, epsilon=0))
    assert summary.rank_error == 0
    assert (summary.quantiles(np.arange(1000) / 1000) == np.sort(values)[::400]).all()


@pytest.mark.parametrize("scale", [1e-300, 0.01, 0.1, 1, 3, 1e300])
def test_only_the_ratios_of_weights_matter(scale):
    summary = summary_of(np.arange(100), np.full(100, scale))
    assert summary.quantiles([k * 0.01 for k in range(100)]).tolist() == list(range(100))


def test_whole_weights_are_repeated_rows():
    rng = np.random.default_rng(7)
    values, weights = rng.normal(size=80), rng.integers(0, 6, 80)
    assert (
        summary_of(values, weights).quantiles(GRID)
        == summary_of(values.repeat(weights)).quantiles(GRID)
    ).all()


def test_merge_laws():
    rng = np.random.default_rng(8)
    values = rng.normal(size=30_000)
    a, b = summary_of(values[:20_000], epsilon=0.001), summary_of(values[20_000:], epsilon=0.02)
    before = a.to_bytes(), b.to_bytes()
    identity = bq.QuantileSummary(0.001)
    identity.merge(a)
    identity.merge(bq.QuantileSummary(0.001))
    assert identity.to_bytes() == before[0]
    for first, second in [(reloaded(a), b), (reloaded(b), a)]:
        first.merge(second)
        check(first, values, None)
        assert first.epsilon == 0.02
    assert (a.to_bytes(), b.to_bytes()) == before
    a.merge(a)
    check(a, np.tile(values[:20_000], 2), None)


def test_a_query_changes_nothing_and_input_is_not_kept():
    asked, quiet = bq.QuantileSummary(0.01), bq.QuantileSummary(0.01)
    for batch in np.random.default_rng(9).normal(size=(60, 700)):
        quiet.add(batch)
        asked.add(batch)
        batch[:] = 0
        asked.quantiles([0.5])
    assert asked.to_bytes() == quiet.to_bytes() == pickle.loads(pickle.dumps(quiet)).to_bytes()
    assert asked.quantiles(0.9) > 1


def test_missing_values_and_bad_weights():
    with pytest.warns(bq.DataWarning, match="negative"):
        summary = summary_of([1, None, 3, np.nan, 5, 6, 7, None], [1, 1, 0, 1, -1, None, 2, 0])
    assert (summary.count, summary.missing, summary.invalid_weights, summary.total_weight) == (
        2,
        2,
        2,
        3,
    )
    before = summary.to_bytes()
    for weights, message in [
        ([1, np.inf], "infinite"),
        ([1e308, 1e308], "overflows"),
        ([1], "one entry"),
    ]:
        with pytest.raises(ValueError, match=message):
            summary.add([1, 2], weights)
    assert summary.to_bytes() == before


@pytest.mark.parametrize(
    "values",
    [
        np.array([2**64 - 1, 2**64 - 3, 2**64 - 2], np.uint64),
        np.array([127, -128, 0], np.int8),
        np.array([1.5, -2, 0.25], np.float16),
        np.array([True, False, True]),
        np.array([3, 1, 2], "m8[ns]"),
        np.array(["2024-01-03", "2024-01-01", "2024-01-02"], "M8[D]"),
        np.array([2**62 + 3, 2**62 + 1, 2**62 + 2], "M8[ns]"),
    ],
)
def test_values_keep_their_type(values):
    for given in (values, pa.array(values), list(values)):
        found = reloaded(summary_of(given)).quantiles([0, 0.5, 1])
        assert found.dtype == values.dtype and (found == np.sort(values)).all()


def test_mixed_types_widen_or_fail():
    summary = summary_of(np.array([1, 2], np.int8))
    summary.add([2.5])
    assert summary.quantiles([0, 1]).tolist() == [1, 2.5]
    signed = summary_of([-1])
    signed.add(np.array([2**62 + 1], np.uint64))
    assert (signed.min, signed.max) == (-1, 2**62 + 1)
    for other in ([2**53 + 1], np.array([1], "M8[s]"), ["a"], [1, "a"]):
        with pytest.raises(bq.DataError):
            summary.add(other)
    assert summary.count == 3


def test_zero_has_no_sign_and_infinities_are_values():
    summary = summary_of([-np.inf, -0.0, np.inf])
    assert repr(summary.quantiles([0, 0.5, 1]).tolist()) == "[-inf, 0.0, inf]"


def test_empty_summary_and_bad_arguments():
    empty = reloaded(bq.QuantileSummary())
    assert (empty.count, empty.min, empty.rank_error) == (0, None, 0)
    with pytest.raises(bq.DataError, match="no values"):
        empty.quantiles([0.5])
    for epsilon in (-0.1, 1, np.nan, "a"):
        with pytest.raises(bq.UsageError, match="epsilon"):
            bq.QuantileSummary(epsilon)
    for p in (-0.1, 1.1, np.nan):
        with pytest.raises(bq.UsageError, match="probabilities"):
            summary_of([1]).quantiles([p])


def test_python_times_of_several_kinds_widen_or_fail():
    day = datetime.datetime(2020, 1, 1)
    for values in (
        [day.date(), None, day.replace(hour=5)],
        [day.replace(hour=5), np.datetime64("2020-01-01")],
    ):
        assert summary_of(values).quantiles([0, 1]).tolist() == [day, day.replace(hour=5)]
    for values in (
        [day, 5],
        [datetime.timedelta(1), 5],
        [day, day.replace(tzinfo=datetime.UTC)],
        [2**63, -1],
    ):
        with pytest.raises(bq.DataError):
            summary_of(values)
    assert summary_of([[2**63 + 1, 1]]).max == 2**63 + 1


@pytest.mark.slow
def test_guarantee_with_a_tiny_epsilon():
    values = np.random.default_rng(10).normal(size=1_500_000)
    summary = summary_of(values, epsilon=1e-5)
    check(summary, values, None)
    assert summary.rank_error > 0
