"""Alarms in pipelines, where no worker sees all keys, and from the command."""

import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms.window import FixedWindows, TimestampCombiner
from support import Run, create
from support.simulation import summarised

import beam_quantiles as bq


@pytest.mark.parametrize(
    "windows",
    [None, {}, {"timestamp_combiner": TimestampCombiner.OUTPUT_AT_LATEST}],
    ids=["global", "fixed", "a shard for each key"],
)
@pytest.mark.slow
def test_each_shard_allows_for_all_keys(windows):
    """Key 0 has moved, key 1 only by what chance does among 100 keys, and 2 and 99 are gone."""
    sizes = [100] * 99 + [2]
    before = pa.table({"k": np.arange(100).repeat(sizes), "x": np.arange(sum(sizes)) % 100})
    shifts = np.array([90, 40, *[0] * 98]).repeat(sizes)
    now = before.set_column(1, "x", pc.add(before["x"], shifts))
    now = now.filter(~pc.field("k").isin([2, 99]))
    reference = summarised(before, by="k")
    expected = bq.compare(reference, summarised(now, by="k")).to_arrow()

    def job(pipeline):
        table = create(pipeline, [now])
        if windows is not None:
            table |= beam.Map(beam.window.TimestampedValue, 0)
            table |= beam.WindowInto(FixedWindows(60), **windows)
        return table | bq.Compare(reference).as_rows()

    rows = sorted(Run(job).elements, key=lambda row: int(row.k))
    assert {int(row.k): row.alarm for row in rows if row.alarm} == {0: "psi", 2: "gone"}
    assert rows[1].psi_low > 0.2 and rows[1].p_value < 0.01 / 3
    assert [row.p_value for row in rows] == pytest.approx(
        expected["p_value"].to_pylist(), abs=0, rel=1e-9
    )


@pytest.mark.slow
def test_halves_of_the_flights_differ_only_where_one_is_changed(command, flights):
    is_first = np.random.default_rng(0).random(len(flights)) < 0.5
    second = flights.filter(~is_first)
    delays = pc.add(second["dep_delay"], pc.if_else(pc.equal(second["carrier"], "DL"), 30, 0))
    position = second.column_names.index("dep_delay")
    pq.write_table(flights.filter(is_first), "first.parquet")
    pq.write_table(second, "second.parquet")
    pq.write_table(second.set_column(position, "dep_delay", delays), "late.parquet")

    flags = ["--reference=first.parquet", "--by=carrier,origin", "--fail-above=psi=0.2,p99=0.25"]
    assert "alarm" not in command("compare", "second.parquet", *flags).out
    done = command("compare", "late.parquet", *flags, "--output=drift.json", status=3)
    assert "alarms in 3 of" in done.err and "dep_delay (psi" in done.err
    alarmed = [
        each for each in json.loads(Path("drift.json").read_text())["features"] if each["alarm"]
    ]
    assert {(each["key"]["carrier"], each["name"]) for each in alarmed} == {("DL", "dep_delay")}


@pytest.mark.parametrize(
    ("now", "flags", "reason"),
    [
        ({"x": [9] * 300}, [], "psi"),
        ({"x": ["five"] * 300}, [], "type"),
        ({}, [], "gone"),
        ({"x": [-1] * 270 + [5] * 30}, ["--special=-1"], "psi"),
        ({"x": [5] * 300, "k": ["a"] * 300}, ["--by=k"], "gone"),
        ({"x": [5] * 300, "k": ["a", "b"] * 150, "y": []}, ["--by=k"], "gone"),
        ({"x": [5] * 300, "y": []}, [], "gone"),
    ],
    ids=["constant", "text", "no column", "special", "no key", "no rows by key", "no rows"],
)
@pytest.mark.slow
def test_the_command_fails(now, flags, reason, command):
    pq.write_table(pa.table({"x": [5] * 300, "y": [1] * 300, "k": ["a", "b"] * 150}), "a.parquet")
    table = pa.table(now | {"y": [1] * 300})
    pq.write_table(table[:0] if "y" in now else table, "b.parquet")
    flags = [*flags, "--reference=a.parquet", "--report=drift.html"]
    done = command("compare", "b.parquet", *flags, "--fail-above=psi=0.2", status=3)
    assert f"x ({reason})" in done.err and reason in done.out
    assert reason in command("compare", "b.parquet", *flags).out


@pytest.mark.slow
def test_the_command_sees_1001_categories_replaced(command):
    for name in "ab":
        pq.write_table(
            pa.table({"c": [f"{name}{i}" for i in range(1_001)] * 10}), f"{name}.parquet"
        )
    flags = ["--reference=a.parquet", "--categorical=c", "--fail-above=psi=0.2"]
    assert "c (replaced)" in command("compare", "b.parquet", *flags, status=3).err
