"""Alarms: that they come for a change, and do not for chance."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pytest
import scipy.stats
from support import ROOT, simulation
from support.simulation import CHANGES, WEIGHINGS, alarms_of, summarised

import beam_quantiles as bq


def compared(before, now, alarm_above=None, **options):
    sides = summarised(before, **options), summarised(now, **options)
    return bq.compare(*sides, alarm_above=alarm_above)


@pytest.mark.filterwarnings("ignore:most of 'category'")
@pytest.mark.parametrize("weighing", WEIGHINGS)
@pytest.mark.parametrize(("num_rows", "num_keys"), [(30, 1), (5, 1), (5_000, 1), (3_000, 300)])
@pytest.mark.sampled(22)
def test_no_change_raises_no_alarm(num_rows, num_keys, weighing):
    rng = np.random.default_rng(0)
    trials = (simulation.has_false_alarm(rng, num_rows, num_keys, weighing) for _ in range(15))
    assert not any(trials)


@pytest.mark.parametrize("name", CHANGES)
@pytest.mark.sampled(3)
def test_a_change_raises_its_alarm(name):
    rng = np.random.default_rng(0)
    change = CHANGES[name]._replace(num_keys=min(CHANGES[name].num_keys, 20))
    assert all(simulation.is_caught(rng, change) for _ in range(5))


@pytest.mark.parametrize(
    ("pooled", "categorical"),
    [(range(16), None), ([0] * 8 + [1] * 7 + [None], None), ([0] * 7 + [1] * 8 + [2], "x")],
)
def test_a_p_value_is_never_too_small_over_all_ways_to_deal_the_rows(pooled, categorical):
    """Each way is a key of its own."""
    pooled = np.array(pooled, float)
    is_current = np.zeros((12_870, 16), bool)
    np.put_along_axis(is_current, np.array([*itertools.combinations(range(16), 8)]), True, axis=1)
    sides = [
        {"k": ways, "x": pooled[rows]} for ways, rows in map(np.nonzero, (~is_current, is_current))
    ]
    drift = compared(*sides, by="k", categorical=categorical)
    p_values = np.sort(drift.to_arrow()["p_value"].to_numpy())
    true_chances = p_values.searchsorted(p_values, "right") / len(p_values)
    assert (true_chances <= p_values).all() and p_values[0] < 1


@pytest.mark.parametrize("shift", [0.3, 0.6, 1])
def test_a_p_value_is_at_least_that_of_the_exact_tests(shift):
    rng = np.random.default_rng(1)
    before, now = rng.normal(size=200), rng.normal(shift, size=150)
    exact = scipy.stats.ks_2samp(before, now, method="exact").pvalue
    assert exact <= compared({"x": before}, {"x": now})["x"].p_value

    num_missing = int(shift * 60)
    drift = compared({"x": [1] * 195 + [None] * 5}, {"x": [1] * 100 + [None] * num_missing})
    assert scipy.stats.fisher_exact([[195, 5], [100, num_missing]]).pvalue <= drift["x"].p_value < 1


def test_a_constant_that_changes_falls_into_a_bucket_of_new_values():
    drift = compared({"x": [5] * 100}, {"x": [9] * 100})["x"]
    assert drift.psi == pytest.approx(2 * 0.9999 * np.log(10_000)) and drift.alarm == ("psi",)
    categories = compared({"x": list("ab") * 100}, {"x": list("ac") * 100}, categorical="x")
    assert categories["x"].psi == pytest.approx(2 * 0.4999 * np.log(5_000))
    sides = [summarised({"x": list(pair) * 100}, categorical="x") for pair in ("ab", "ac")]
    assert bq.compare(*sides, num_buckets=2)["x"].psi == categories["x"].psi


@pytest.mark.parametrize("categorical", [None, "x"])
def test_each_special_value_has_a_bucket_which_files_and_tables_keep(categorical):
    def side(num_first, num_second):
        values = [-1] * num_first + [-2] * num_second + [7] * (1_000 - num_first - num_second)
        whole = bq.FeatureSummaries(special=[-1, -2], categorical=categorical, weight="w")
        for part in (values[:5], values[5:]):
            options = {"special": [-1, -2], "categorical": categorical, "weight": "w"}
            summaries = summarised({"x": part, "w": [2] * len(part)}, **options)
            whole.merge(bq.FeatureSummaries.from_bytes(summaries.to_bytes()))
        return whole

    drift = bq.compare(side(400, 100), side(100, 400))["x"]
    assert drift.psi == pytest.approx(2 * 0.3 * np.log(4)) and drift.alarm == ("psi",)
    assert bq.compare(side(0, 0), side(900, 0))["x"].alarm == ("psi",)


def test_many_categories_that_are_all_replaced():
    before, now = ({"x": np.arange(first, first + 1_001).repeat(10)} for first in (0, 2_000))
    assert compared(before, now, categorical="x", epsilon=1e-4)["x"].alarm == ("replaced",)
    assert compared(before, before, categorical="x", epsilon=1e-4)["x"].alarm == ()
    with pytest.warns(bq.DataWarning, match="smaller epsilon"):
        low, high = compared(before, now, categorical="x")["x"].psi_bounds
    assert low <= compared(before, now, categorical="x", epsilon=1e-4)["x"].psi <= high

    identifiers = ({"x": np.arange(first, first + 900)} for first in (0, 2_000))
    assert compared(*identifiers, categorical="x")["x"].alarm == ()


def test_what_is_gone_unless_chance_explains_it():
    before = {"k": ["big"] * 500 + ["stays"] * 500 + ["rare"], "x": [1] * 1_001, "y": [2] * 1_001}
    drift = compared(before, {"k": ["stays"] * 300, "x": [1] * 300}, by="k")
    assert alarms_of(drift) == dict.fromkeys([("big", "x"), ("big", "y"), ("stays", "y")], "gone")
    assert not alarms_of(compared(before, {"k": ["stays"], "x": [1], "y": [2]}, by="k"))

    nothing = bq.compare(summarised(before, by="k"), bq.FeatureSummaries(by="k"))
    assert {feature.alarm for feature in nothing.features} == {("gone",)}


def test_keys_that_never_repeat_are_not_gone():
    before, now = ({"k": keys, "x": np.ones(len(keys))} for keys in (range(3), range(3, 20_000)))
    assert not alarms_of(compared(before, now, by="k"))


def test_a_column_of_another_type():
    numbers = summarised({"x": [1, 2], "y": [1, 2]})
    for other in (
        summarised({"x": ["1", "b"], "y": [1, 2]}),
        summarised({"x": [1, 2], "y": [1, 2]}, categorical="x"),
        summarised({"x": np.arange(2).astype("M8[s]"), "y": [1, 2]}),
    ):
        drift = bq.compare(numbers, other)
        assert alarms_of(drift) == {(None, "x"): "type"} and drift["x"].psi is None


def test_times_are_compared_only_if_they_are_named():
    before, now = (
        {
            "at": np.arange(first, first + 500).astype("M8[s]"),
            "took": np.arange(500).astype("m8[s]"),
        }
        for first in (0, 86_400)
    )
    assert list(compared(before, now)) == ["took"]
    assert compared(before, now, columns=["at"])["at"].alarm == ("psi",)


def test_each_reason_has_its_own_threshold():
    before = {"x": np.arange(1.0, 2_001)}
    now = {"x": np.append(1.5 * before["x"], [np.nan] * 500)}
    below = {"psi": 0.1, "ks": 0.3, "missing": 0.19, "p50": 0.49, "p99.9": 0.49}
    assert compared(before, now, below, epsilon=0)["x"].alarm == tuple(below)
    above = {"psi": 9, "ks": 0.34, "missing": 0.21, "p50": 0.51, "p99_9": 0.51}
    assert compared(before, now, above, epsilon=0)["x"].alarm == ()


@pytest.mark.parametrize("scale", [1, 1e-200, 1e200])
def test_one_heavy_row_is_one_row(scale):
    before = {"x": np.arange(1_000), "w": np.ones(1_000) * scale}
    now = {"x": np.arange(1_000), "w": np.append(np.ones(999), 1e4) * scale}
    sides = [summarised(side, weight="w") for side in (before, now)]
    drift = bq.compare(*(bq.FeatureSummaries.from_bytes(side.to_bytes()) for side in sides))["x"]
    assert drift.psi > 1 and (drift.p_value, drift.alarm) == (1, ())
    assert bq.compare(*sides, false_alarms=1)["x"].alarm == ("psi",)

    shifted = before | {"x": before["x"] + 300}
    unweighted = compared({"x": before["x"]}, {"x": shifted["x"]})["x"]
    assert compared(before, shifted, weight="w")["x"].p_value == pytest.approx(unweighted.p_value)


def test_old_weighted_summaries_do_not_know_their_effective_rows():
    old = bq.FeatureSummaries.load(ROOT / "tests/releases/0.1.0/stored/weighted.bqs")
    with pytest.warns(bq.DataWarning) as warned:
        assert bq.compare(old, old)["x"].p_value is None
    assert any("thresholds alone" in str(each.message) for each in warned)


def test_alarms_are_stored():
    drift = compared(
        {"x": [5] * 100, "y": [1] * 100}, {"x": [9] * 100, "y": [1] * 100}, {"psi": 1, "ks": 0}
    )
    assert json.loads(drift.to_json())["features"][0]["alarm"] == ["psi", "ks"]
    assert bq.Drift.from_json(drift.to_json())["x"].alarm == ("psi", "ks")
    assert drift.to_arrow()["alarm"] == pa.chunked_array([["psi,ks", None]])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alarm_above": {"kl": 1}}, "not for 'kl'"),
        ({"alarm_above": {"p100": 1}}, "not for 'p100'"),
        ({"alarm_above": {"psi": -1}}, "0 or more"),
        ({"alarm_above": {"missing": 5}}, "is a share"),
        ({"alarm_above": 0.2}, "must be a dict"),
        ({"false_alarms": 0}, "above 0"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(bq.UsageError, match=message):
        bq.compare(bq.FeatureSummaries(), bq.FeatureSummaries(), **arguments)


def test_one_heavy_row_in_a_rare_category_is_no_alarm():
    """It is 1% of the reference's weight, and hardly changes the effective number of its rows."""
    before = {"x": np.arange(10_000) == 0, "w": np.append(100, np.ones(9_999))}
    now = {"x": np.zeros(500_000, bool), "w": np.ones(500_000)}
    for categorical in ("x", None):
        drift = compared(before, now, {"ks": 0}, weight="w", categorical=categorical)
        assert drift["x"].alarm == ()


@pytest.mark.parametrize("now", [{"y": [1.0] * 50}, {"x": pa.array(range(50), pa.duration("s"))}])
def test_the_references_range_and_moments_are_not_given_as_current(now):
    drift = compared({"x": np.arange(50.0)}, now)

    for feature in (drift["x"], bq.Drift.from_json(drift.to_json())["x"]):
        assert feature.alarm
        assert (feature.min, feature.max, feature.mean, feature.std) == (None,) * 4
    [row] = [row for row in drift.to_arrow().to_pylist() if row["feature"] == "x"]
    assert (row["min"], row["max"], row["mean"], row["std"]) == (None,) * 4
