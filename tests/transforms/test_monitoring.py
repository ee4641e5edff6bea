"""Tables of summaries, `Compare`, and their commands."""

import json

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms import window
from support import FLIGHTS, Run, apply, create, stamped

import beam_quantiles as bq

COLUMNS = ["dep_delay", "distance"]


def summarised(table, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(table)
    return summaries


def whole(parts):
    for part in parts[1:]:
        parts[0].merge(part)
    return parts[0]


@pytest.fixture
def halves(flights):
    table = flights.select(["origin", "dest", "carrier", *COLUMNS])
    return table.filter(pc.less(flights["month"], 7)), table.filter(pc.greater(flights["month"], 6))


@pytest.mark.parametrize("suffix", ["parquet", "csv"])
@pytest.mark.sampled(3)
@pytest.mark.slow
def test_a_table_of_summaries_rolls_up_over_keys(suffix, flights, command):
    options = {"columns": COLUMNS, "categorical": "carrier"}
    fine = bq.Summarize(by=["origin", "month"], tails=0.01, **options).as_tables()
    Run(lambda p: create(p, [flights]) | fine | bq.WriteTable(f"sums.{suffix}"))
    for by in ("origin", None):
        expected = summarised(flights, by=by, **options)
        found = whole(
            Run(
                lambda p, by=by: p | bq.ReadTable(f"sums.{suffix}") | bq.AsSummaries(by=by)
            ).elements
        )
        assert (found.tails, found.epsilon, found.categorical) == (0.01, 0.001, ("carrier",))
        assert found.boundaries(5) == expected.boundaries(5)
        out = command(
            "boundaries",
            f"sums.{suffix}",
            "--num-buckets=5",
            "--output=-",
            *[f"--by={by}"] * bool(by),
        ).out
        assert bq.Boundaries.from_json(out) == expected.boundaries(5)
    tails = Run(
        lambda p: (
            p
            | bq.ReadTable(f"sums.{suffix}")
            | bq.AsSummaries(by="month")
            | bq.QuantilesAt([0.999])
        )
    )
    assert tails.only == expected.quantiles([0.999])
    out = command(
        "quantiles", f"sums.{suffix}", FLIGHTS, "--at=0.5", "--columns=distance", "--output=-"
    ).out
    assert bq.FeatureQuantiles.from_json(out).features[0].count == 2 * len(flights)
    for flags, message in [
        (["--columns=nope"], "no summary of a feature 'nope'"),
        (["--by=dest"], "no column 'dest'"),
    ]:
        assert message in command("quantiles", f"sums.{suffix}", "--at=0.5", *flags, status=2).err
    assert (
        "only one side has weight='w'"
        in command("quantiles", f"sums.{suffix}", "--at=0.5", "--weight=w", status=2).err
    )


def test_typed_rows_of_summaries_roll_up_over_windows():
    def build(pipeline):
        hours = stamped(
            pipeline, [({"k": t % 2, "x": t}, t) for t in range(40)], window.FixedWindows(5)
        )
        rows = hours | bq.Summarize(by="k").as_rows()
        return (
            rows
            | "Days" >> beam.WindowInto(window.FixedWindows(20))
            | bq.AsSummaries()
            | bq.QuantilesAt([0, 1])
        )

    assert {start: q["x"].tolist() for start, q in Run(build).by_window.items()} == {
        0: [0, 19],
        20: [20, 39],
    }


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"feature": "x", "summary": b"BQQS\x01 cut short"}, "feature 'x': .*truncated or damaged"),
        ({"feature": "x", "summary": 7}, "7 is not a summary's bytes"),
        ({"feature": "x", "summary": "a few words"}, "nor their base64"),
        ({"feature": None, "summary": b"BQQS"}, "has no name"),
        ({"feature": "x"}, "no column 'summary'"),
    ],
)
def test_a_bad_table_of_summaries(row, message):
    with pytest.raises(ValueError, match=message):
        apply([row], bq.AsSummaries())


def test_saved_summaries_by_finer_keys(flights, command):
    summarised(flights, by=["origin", "month"], columns=COLUMNS).save("fine.bqs")
    for flag, by in [("--by=origin", "origin"), ("--no-by", None)]:
        out = command("quantiles", "fine.bqs", "--at=0.9", flag, "--output=-").out
        assert bq.FeatureQuantiles.from_json(out) == summarised(
            flights, by=by, columns=COLUMNS
        ).quantiles([0.9])
    assert (
        "made with by="
        in command("quantiles", "fine.bqs", "--at=0.9", "--by=distance", status=2).err
    )


@pytest.mark.parametrize("by", [None, "dest"])
@pytest.mark.parametrize("form", ["object", "saved", "rows", "file of rows", "table of summaries"])
@pytest.mark.sampled(10)
def test_any_reference_gives_what_compare_does(form, by, halves, tmp_path):
    before, now = (half.drop_columns(["origin", "dest"][: 1 + (not by)]) for half in halves)
    options = {"by": by, "categorical": "carrier"}
    saved, path = summarised(before, **options), tmp_path / "reference.parquet"
    expected = bq.compare(saved, summarised(now, **options), 5)
    pq.write_table(saved.to_arrow() if form == "table of summaries" else before, path)
    saved.save(tmp_path / "saved")

    def build(pipeline):
        if form in ("object", "saved"):
            compare = bq.Compare(saved if form == "object" else tmp_path / "saved", 5)
        else:
            compare = bq.Compare(
                create(pipeline, [before], "Before") if form == "rows" else path, 5, **options
            )
        return create(pipeline, [now]) | compare | bq.Save(tmp_path / "drift.json")

    Run(build)
    facts = [
        {
            (json.dumps(f.key), f.name): (f.only_in, f.count, f.reference_count, f.ks, f.psi)
            for f in drift.features
        }
        for drift in (bq.Drift.load(tmp_path / "drift.json"), expected)
    ]
    assert facts[0].keys() == facts[1].keys() and (
        not by or {each[0] for each in facts[0].values()} > {None, "current"}
    )
    assert all(facts[0][pair] == pytest.approx(facts[1][pair]) for pair in facts[1])


@pytest.mark.slow
def test_each_window_is_compared_and_lists_the_keys_that_it_lacks():
    reference = summarised([{"k": k, "x": x} for k in range(50) for x in (0, 1)], by="k")
    rows = [({"k": 0, "x": 0}, 1), ({"k": 99, "x": 0}, 2), ({"k": 1, "x": 5}, 11)]
    found = Run(
        lambda p: stamped(p, rows, window.FixedWindows(10)) | bq.Compare(reference).as_rows()
    ).elements
    both = {
        (row.window_start.micros // 10**6, row.k): row.ks for row in found if row.only_in is None
    }
    assert both == {(0, "0"): 0.5, (10, "1"): 1.0} and len(found) == 101
    assert [row.k for row in found if row.only_in == "current"] == ["99"]
    nothing = Run(lambda p: create(p, []) | bq.Compare(reference)).elements
    assert len(nothing) == 50 and {drift["x"].only_in for drift in nothing} == {"reference"}


def test_a_reference_in_the_same_windows():
    def build(pipeline):
        rows = stamped(
            pipeline, [({"x": t, "y": t % 10}, t) for t in range(20)], window.FixedWindows(10)
        )
        return rows | beam.Map(lambda row: row | {"x": row["y"]}) | bq.Compare(rows)

    assert {start: drift["x"].ks for start, drift in Run(build).by_window.items()} == {0: 0, 10: 1}
    with pytest.raises(bq.UsageError, match="the windows differ"):
        Run(lambda p: create(p, [], "Now") | bq.Compare(stamped(p, [], window.FixedWindows(10))))


@pytest.mark.slow
def test_the_command(halves, command):
    before, now = halves
    pq.write_table(before, "before.parquet")
    late = pc.add(now["dep_delay"], 30)
    pyarrow.csv.write_csv(
        now.drop_columns("dep_delay").append_column("dep_delay", late).append_column("new", late),
        "now.csv",
    )
    flags = ["--by=origin", "--categorical=carrier", "--columns=dep_delay,distance,new"]
    done = command(
        "compare",
        "now.csv",
        "--reference=before.parquet",
        *flags,
        "--output=d.json",
        "--report=r.html",
    )
    assert f"Rows read: {len(before) + len(now):,}" in done.err
    lines = [line.split() for line in done.out.splitlines()[2:]]
    assert [line[1] for line in lines[:3] + lines[-3:]] == ["dep_delay"] * 3 + ["new"] * 3
    drift = bq.Drift.load("d.json").for_key("JFK")
    assert (
        drift["dep_delay"].psi > 1 > 0.1 > drift["carrier"].psi
        and drift["new"].only_in == "current"
    )

    command("boundaries", "before.parquet", *flags[:2], "--save-summaries=before.bqs")
    limits = "--fail-above=ks=0.95,psi=0.2"
    done = command(
        "compare", "now.csv", "--reference=before.bqs", limits, "--output=d.parquet", status=3
    )
    assert "alarms in 3 of 12: 'dep_delay (psi) for " in done.err
    assert drift["dep_delay"].psi in pq.read_table("d.parquet")["psi"].to_pylist()
    assert command(
        "compare", "before.bqs", "--reference=before.parquet", "--fail-above=psi=0", "--no-by"
    ).out
    assert (
        "expected psi=X"
        in command("compare", "now.csv", "--reference=x", "--fail-above=kl=1", status=2).err
    )
    assert (
        "nowhere: no such file"
        in command("compare", "now.csv", "--reference=nowhere", status=2).err
    )
    assert (
        "overwrite"
        in command(
            "compare", "now.csv", "--reference=before.parquet", "--output=before.parquet", status=2
        ).err
    )


def test_bad_rows_of_both_sides_are_set_aside(command):
    for name in "ab":
        with open(f"{name}.csv", "w") as file:
            file.write("x,y\n" + "1,2\n" * 50 + "1,2,3\n")
    assert (
        "bad.csv: 2" in command("compare", "a.csv", "--reference=b.csv", "--bad-rows=bad.csv").err
    )
    assert sorted(path[-5:] for path in pyarrow.csv.read_csv("bad.csv")["file"].to_pylist()) == [
        "a.csv",
        "b.csv",
    ]


@pytest.mark.slow
def test_keys_and_categories_of_two_types_are_warned_of(command):
    pq.write_table(table := pa.table({"code": ["1", "2"], "x": [1, 2]}), "a.parquet")
    pq.write_table(table.cast(pa.schema({"code": pa.int64(), "x": pa.int64()})), "b.parquet")
    both = ["compare", "b.parquet", "--reference=a.parquet", "--columns=x"]
    assert "no key and feature in common" in command(*both, "--by=code").err
    assert "a category is text on one side" in command(*both, "--categorical=code").err


@pytest.mark.slow
def test_tables_of_summaries_of_both_formats_and_of_no_rows(command):
    rows = pa.table({"k": np.arange(20_000) % 2, "x": np.arange(20_000)})
    names = ["a.csv", "a.parquet", "none.csv", "none.parquet"]
    for name in names:
        step, own = bq.Summarize(by="k", epsilon=0.02).as_tables(), [rows] * name.startswith("a")
        Run(lambda p, step=step, own=own, name=name: create(p, own) | step | bq.WriteTable(name))
    done = command("quantiles", *names, "--at=0.5", "--by=k", "--tails=0.01", "--output=-")
    assert [feature.count for feature in bq.FeatureQuantiles.from_json(done.out).features] == [
        20_000
    ] * 2
    assert "made with epsilon 0.02" in done.err and "do not promise tails=0.01" in done.err
