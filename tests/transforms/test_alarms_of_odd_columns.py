"""Columns that are empty, gone or of lists raise the alarms that they should, and no others."""

from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms import trigger
from support import Run

import beam_quantiles as bq


def summarised(rows, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(rows)
    return summaries


def alarms(before, now, **options):
    drift = bq.compare(summarised(before, **options), summarised(now, **options))
    return [feature.alarm for feature in drift.features if feature.alarm]


@pytest.mark.parametrize(
    "now", ["x,city\n" + "1,\n" * 200, "x\n" + "1\n" * 200], ids=["empty", "gone"]
)
@pytest.mark.sampled(2)
def test_a_lost_text_column_raises_an_alarm(now, command):
    Path("before.csv").write_text("x,city\n" + "1,A\n1,B\n" * 100)
    Path("now.csv").write_text(now)
    flags = ["--reference=before.csv", "--text-as-categories", "--fail-above=psi=0.2"]

    assert "city" in command("compare", "now.csv", *flags, status=3).err


def test_a_column_of_nulls_has_no_type_to_differ_in():
    rare = [{"c": "a"}] * 2 + [{"c": None}] * 198
    empty = [{"c": None}] * 20

    assert alarms(rare, empty, categorical=True) == alarms(empty, rare, categorical=True) == []
    assert alarms([{"c": "a"}] * 200, empty, categorical=True) == [("psi",)]


@pytest.mark.parametrize("options", [{}, {"weight": "w"}, {"categorical": "x"}])
@pytest.mark.slow
def test_a_list_is_one_rows_evidence(options):
    rng = np.random.default_rng(0)

    def lists(shift=0):
        items = rng.normal(shift, size=(50, 1)) + rng.normal(size=(50, 100)) / 10
        items = items.round().astype(int) if "categorical" in options else items
        return pa.table({"x": items.tolist(), "w": rng.integers(1, 3, 50)})

    assert sum(bool(alarms(lists(), lists(), columns="x", **options)) for _ in range(100)) <= 1
    assert alarms(lists(), lists(shift=4), columns="x", **options)


def test_a_key_of_one_long_list_may_be_gone_by_chance():
    common = [{"k": "a", "x": [1] * 100}] * 50
    before = summarised([*common, {"k": "rare", "x": [1] * 100}], by="k")

    for reference in (before, bq.FeatureSummaries.from_bytes(before.to_bytes())):
        drift = bq.compare(reference, summarised(common, by="k"))
        assert not any(feature.alarm for feature in drift.features)


@pytest.mark.parametrize("has_early_pane", [False, True])
@pytest.mark.sampled(2)
def test_an_early_pane_does_not_count_its_rows_again(has_early_pane):
    common = pa.table({"k": ["a"] * 1_000, "x": np.arange(1_000)})
    reference = summarised(common, by="k")
    reference.add([{"k": "rare", "x": 1}] * 9)
    stream = TestStream().advance_watermark_to(0).add_elements([common])
    early = trigger.AfterCount(1) if has_early_pane else None
    windows = beam.WindowInto(
        beam.window.FixedWindows(10),
        trigger.AfterWatermark(early=early),
        trigger.AccumulationMode.ACCUMULATING,
    )

    run = Run(
        lambda p: (
            p | stream.advance_watermark_to_infinity() | windows | bq.Compare(reference, by="k")
        ),
        "BundleBasedDirectRunner",
        ["--streaming"],
    )

    [gone] = [drift["x"] for drift in run.elements if drift["x"].only_in]
    [expected] = bq.compare(reference, summarised(common, by="k")).for_key("rare").features
    assert (gone.alarm, gone.p_value) == ((), expected.p_value)
