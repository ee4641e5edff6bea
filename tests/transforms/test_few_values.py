"""A CombineFn's short ways for few values give what a summary of them gives, and refuse alike."""

import functools
import pickle

import numpy as np
import pytest

import beam_quantiles as bq
from beam_quantiles.transforms.combine_fns import QuantilesFn

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
AT = np.arange(101) / 100
VALUES = {
    "floats": lambda rng: rng.normal(),
    "ties": lambda rng: float(rng.choice([-0.0, 0.0, 1.5, np.inf])),
    "gaps": lambda rng: [None, float("nan"), rng.normal()][rng.integers(3)],
    "whole": lambda rng: 2**62 + int(rng.integers(9)),
    "whole with gaps": lambda rng: [None, float("nan"), int(rng.integers(9))][rng.integers(3)],
    "unsigned": lambda rng: 2**63 + int(rng.integers(-9, 9)),
    "mixed": lambda rng: [int, float][rng.integers(2)](rng.normal() * 9),
    "float32": lambda rng: np.float32(rng.normal()),
    "flags": lambda rng: bool(rng.integers(2)),
    "times": lambda rng: np.datetime64(int(rng.integers(10**9)), "s").item(),
}
WEIGHTS = {
    "none": None,
    "tenths": lambda rng: 0.1,
    "whole": lambda rng: int(rng.integers(1, 4)),
    "odd": lambda rng: [0, None, 2.5, 1e-310, 1][rng.integers(5)],
}


def combined(fn, elements):
    """Through two bundles and a shuffle."""
    halves = (elements[: len(elements) // 2], elements[len(elements) // 2 :])
    bundles = [functools.reduce(fn.add_input, half, fn.create_accumulator()) for half in halves]
    shuffled = pickle.loads(pickle.dumps(list(map(fn.compact, bundles))))
    return fn.extract_output(fn.merge_accumulators(shuffled))


def samples(kind, weighing):
    rng = np.random.default_rng(0)
    for size in (1, 2, 3, 10, 100):
        values = [VALUES[kind](rng) for _ in range(size)]
        yield values, WEIGHTS[weighing] and [WEIGHTS[weighing](rng) for _ in values]


def assert_same(found, truth):
    if truth.count:  # asked first, as it is before anything else that has a short way
        for at in (AT, 0.5, [[0.1], [1]]):
            assert repr(found.quantiles(at)) == repr(truth.quantiles(at))
    facts = ("count", "missing", "invalid_weights", "min", "max", "rank_error", "epsilon", "tails")
    assert [getattr(found, name) for name in facts] == [getattr(truth, name) for name in facts]
    for name in ("total_weight", "mean", "std"):
        expected = getattr(truth, name)
        assert getattr(found, name) == (expected and pytest.approx(expected, rel=1e-12))


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.sampled(3)
def test_values(kind, weighing):
    for values, weights in samples(kind, weighing):
        elements = list(map(bq.Weighted, values, weights)) if weights else values
        truth = bq.QuantileSummary(0.01, tails=0.1)
        truth.add(values, weights)

        assert_same(combined(bq.QuantileSummaryCombineFn(0.01, tails=0.1), elements), truth)
        [found] = combined(QuantilesFn(10, None, pooled=True), elements)
        assert repr(found) == repr(bq.quantiles(values, 10, weights=weights))


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("columns", [None, ["x", "n"]])
@pytest.mark.sampled(19)
def test_rows(columns, kind, weighing):
    for values, weights in samples(kind, weighing):
        options = {"columns": columns, "weight": weights and "w", "epsilon": 0.01}
        rows = [{"note": "a", "x": x, "__index_level_0__": 1, "n": n} for n, x in enumerate(values)]
        for row, weight in zip(rows, weights or (), strict=False):
            row["w"] = weight
        truth = bq.FeatureSummaries(**options)
        truth.add(rows)

        found = combined(bq.FeatureSummariesCombineFn(**options), rows)

        assert list(found) == list(truth)
        for name in truth:
            assert_same(found[name], truth[name])
        assert found == truth
        found.add(rows)
        assert found["n"].count == 2 * truth["n"].count


def test_a_summary_of_few_takes_more():
    summary = combined(bq.QuantileSummaryCombineFn(), [1.0, 2.0])
    summary.quantiles([0, 1])[:] = 0
    summary.add([3, 4, 5])

    assert (summary.count, summary.quantiles([0, 0.5]).tolist()) == (5, [1, 3])
    with pytest.raises(bq.UsageError, match="probabilities"):
        combined(bq.QuantileSummaryCombineFn(), [1.0]).quantiles([2])


DENSE = bq.GradientStatsCombineFn(2, 2, 3)
SPARSE = bq.SparseStatsCombineFn(2, 2, 3)
ROW = ([0, 1], 1.0, 1.0)
ENTRY = ([0], [1], [2], [1.0], [1.0])


@pytest.mark.parametrize(
    ("fn", "elements", "error"),
    [
        (bq.QuantileSummaryCombineFn(), [0.5, 2**53 + 1], "one type"),
        (bq.QuantileSummaryCombineFn(), [1, 2**70], "neither int64 nor uint64"),
        (bq.QuantileSummaryCombineFn(), [bq.Weighted(1, np.inf)], "infinite"),
        (bq.QuantileSummaryCombineFn(), [bq.Weighted(1, 1e308)] * 2, "overflows"),
        (bq.FeatureSummariesCombineFn(columns="x"), [{"x": "a"}], "column 'x'"),
        (bq.FeatureSummariesCombineFn(), [{"x": 1}, {"x": "a"}], "column 'x'"),
        (bq.FeatureSummariesCombineFn(weight="w"), [{"x": 1, "w": -1}], "negative weight"),
        (bq.FeatureSummariesCombineFn(), [{1: 1}], "must be text"),
        (DENSE, [ROW, ([0, 3], 1.0, 1.0)], "buckets must be from -1 to 2"),
        (DENSE, [ROW, ([0], 1.0, 1.0)], "2 columns"),
        (DENSE, [ROW, ([0, 1], None, 1.0)], "gradients"),
        (DENSE, [([[0, 1]], [1, 1], [1]), ([[0, 1]] * 2, [1], [1, 1])], "gradients must have"),
        (SPARSE, [([1], [1], [2], [1.0], [1.0]), ENTRY], "rows must be from 0 to 0"),
        (
            SPARSE,
            [([0, 0], [1], [2], [1], [1]), ([0], [0, 1], [2, 2], [1], [1])],
            "differ in length",
        ),
        (SPARSE, [ENTRY, ([0, 0], [1, 1], [2, 2], [1.0], [1.0])], "row 0 has feature 1 twice"),
    ],
)
def test_refusals(fn, elements, error):
    with pytest.raises(bq.DataError, match=error):
        combined(fn, elements)


@pytest.mark.parametrize(
    ("fn", "element", "most_bytes"),
    [
        (bq.FeatureSummariesCombineFn(), dict.fromkeys("abcde", 0.1), 150),
        (bq.FeatureSummariesCombineFn(columns="x"), {"x": 0.1, "image": bytes(9_999)}, 150),
        (bq.FeatureSummariesCombineFn(), {"x": 0.1, "image": bytes(9_999)}, 2_000),
        (bq.FeatureSummariesCombineFn(), {"x": 0.1, "unpicklable": lambda: None}, 2_000),
        (bq.GradientStatsCombineFn(8, 30, 256), (np.arange(30), 0.5, 1.0), 2_000),
        (
            bq.GradientStatsCombineFn(8, 30, 256),
            (np.ones((99, 30), int), [1] * 99, [1] * 99),
            6_000,
        ),
        (bq.SparseStatsCombineFn(8, 30, 256), ([0] * 30, range(30), [5] * 30, [0.5], [1]), 2_000),
    ],
)
def test_a_bundle_of_one_element_is_small(fn, element, most_bytes):
    accumulator = fn.compact(fn.add_input(fn.create_accumulator(), element))

    assert len(pickle.dumps(accumulator)) <= most_bytes


def test_values_of_several_classes_wait_together():
    fn = bq.QuantileSummaryCombineFn()

    assert combined(fn, [np.array([1, 2]), np.float16(0.5)]).min == 0.5
    with pytest.raises(bq.DataError, match="not all of one type"):
        combined(fn, [np.datetime64("2020-01-01"), np.float32(0.1)])


def test_waiting_elements_do_not_take_the_options_of_another_bundles_summary():
    coarse = bq.FeatureSummaries(epsilon=0.1)
    coarse.add({"a": 1.0})
    weighted = bq.FeatureSummaries(weight="w")
    weighted.add({"a": 1.0, "w": 2.0})
    fn = bq.FeatureSummariesCombineFn()

    assert combined(fn, [coarse, {"b": 2.0}])["b"].epsilon == 0.001
    assert combined(bq.QuantileSummaryCombineFn(), [bq.QuantileSummary(0.1), 1.0]).epsilon == 0.001
    with pytest.raises(bq.UsageError, match="weighted"):
        combined(fn, [weighted, {"a": 2.0, "w": 3.0}])


def test_an_array_may_be_filled_again_while_it_waits():
    buckets = np.zeros(2, int)
    accumulator = DENSE.add_input(DENSE.create_accumulator(), (buckets, 1.0, 1.0))
    buckets[:] = 1

    assert DENSE.extract_output(accumulator).counts[0, 0].tolist() == [1, 0, 0, 0]


@pytest.mark.parametrize(
    ("fn", "element", "repeats"),
    [
        (bq.FeatureSummariesCombineFn(columns="v"), lambda: {"v": np.arange(2_000.0)}, 300),
        (
            bq.GradientStatsCombineFn(1, 63, 4),
            lambda: (np.ones((32, 63), int), [1] * 32, [1] * 32),
            500,
        ),
    ],
)
def test_few_wide_elements_wait(fn, element, repeats):
    accumulator = fn.create_accumulator()
    for _ in range(repeats):
        accumulator = fn.add_input(accumulator, element())

    assert len(pickle.dumps(accumulator)) < 3_500_000
    assert len(pickle.dumps(fn.compact(accumulator))) < 30_000


def test_an_accumulator_that_is_compacted_again_and_again_stays_small():
    fn = bq.QuantileSummaryCombineFn()
    accumulator = fn.create_accumulator()
    for values in np.random.default_rng(0).normal(size=(100, 500)).tolist():
        accumulator = fn.compact(functools.reduce(fn.add_input, values, accumulator))

    assert len(pickle.dumps(accumulator)) < 100_000
    assert fn.extract_output(accumulator).count == 50_000


def test_statistics_are_equal_but_for_rounding():
    forwards, backwards = bq.GradientStats(1, 1, 2), bq.GradientStats(1, 1, 2)
    forwards.add([[0]] * 3, [0.1, 0.2, -0.3], [1] * 3)
    backwards.add([[0]] * 3, [-0.3, 0.2, 0.1], [1] * 3)
    without_entries = bq.SparseStats(1, 1, 2)
    without_entries.add([], [], [], [5.0], [1.0])

    assert forwards == backwards and without_entries != bq.SparseStats(1, 1, 2)
