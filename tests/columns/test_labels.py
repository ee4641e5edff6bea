"""Keys and categories mean the same in text files and in typed sources."""

import csv
import datetime
import json
import math
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms import trigger
from support import Run, apply, create, serving
from support.serving import assert_on_every_route

import beam_quantiles as bq


def counts_by_key(results, name="k"):
    features = [feature for result in results for feature in result.features]
    counts = {json.dumps(feature.key[name]): feature.count for feature in features}
    assert len(counts) == len(features)
    return counts


def fitted_on(paths, transform):
    return Run(lambda pipeline: pipeline | bq.ReadTable(paths) | transform).elements


@pytest.mark.slow
def test_a_scorecard_from_csv_applies_to_text_in_parquet(command):
    bad_of_ten = {"1": 2, "2": 5, "U": 8}
    rows = [f"{c},{int(i < bad)}" for c, bad in bad_of_ten.items() for i in range(10)]
    Path("fit.csv").write_text("\n".join(["c,bad", *rows]))
    pq.write_table(pa.table({"c": list(bad_of_ten)}), "new.parquet")
    command("boundaries", "fit.csv", "--target=bad", "--categorical=c", "--output=card.json")
    command(
        "bucketize", "new.parquet", "--boundaries=card.json", "--encode=woe", "--output=o.parquet"
    )
    evidence = pq.read_table("o.parquet")["c_woe"].to_pylist()
    assert evidence == pytest.approx([math.log(4), 0, -math.log(4)], abs=1e-12)


def test_boundaries_that_state_no_types_meet_text_too():
    """As every file of 0.2.0 is."""
    entry = {"name": "c", "type": "category", "categories": [[1], [2], ["U"], []]}
    document = {"format": "beam_quantiles.boundaries", "version": 2, "features": [entry]}
    cuts = bq.Boundaries.from_json(json.dumps(document))
    table = pa.table({"c": ["1", "2", "U", "01"]})
    assert cuts.apply(table)["c_bucket"].to_pylist() == [0, 1, 2, 3]
    assert [cuts.apply(row)["c_bucket"] for row in table.to_pylist()] == [0, 1, 2, 3]


def test_within_a_typed_source_a_number_is_not_its_text():
    rows = [{"k": 1, "c": 1}] * 3 + [{"k": "1", "c": "1"}] * 2 + [{"k": 1, "c": "1"}]
    summaries = bq.FeatureSummaries(by="k", categorical="c")
    summaries.add(rows)
    opened = bq.FeatureSummaries.from_bytes(summaries.to_bytes())
    cuts = bq.Boundaries.from_json(opened.boundaries(3).to_json())
    assert [cuts.for_key(key)["c"] for key in (1, "1")] == [[[1], ["1"], []], [["1"], []]]
    asked = [{"k": 1, "c": "1"}, {"k": "1", "c": 1}, {"k": "2", "c": 1}]
    assert [row["c_bucket"] for row in cuts.apply(asked)] == [1, 1, None]
    assert [cuts.apply(row)["c_bucket"] for row in asked] == [1, 1, None]


def test_versions_stay_apart(command):
    Path("t.csv").write_text("k,price\n1.1,1.10\n1.10,2.50\n1.10,3.00\n2.0,1\n2,1\n")
    expected = {"1.1": 1, '"1.10"': 2, "2": 2}
    out = command("quantiles", "t.csv", "--by=k", "--at=0", "--output=-").out
    assert counts_by_key([bq.FeatureQuantiles.from_json(out)]) == expected

    def build(pipeline):
        table = (
            pipeline | bq.ReadTable("t.csv", types={"k": "key"}) | beam.Map(lambda table: table[:])
        )
        return table | bq.QuantilesAt(0, by="k")

    results = Run(build).elements
    assert counts_by_key(results) == expected
    assert sorted(result["price"][0] for result in results) == [1, 1.1, 2.5]


@pytest.mark.parametrize("odd_file", [32, 0])
@pytest.mark.sampled(2)
def test_a_zero_in_one_of_many_files_stays(odd_file, tmp_path):
    (tmp_path / "in").mkdir()
    for i in range(70):
        code = "02134" if i == odd_file else "2134"
        (tmp_path / "in" / f"{i:02}.csv").write_text(f"k,x\n10001,{i}\n{code},{i}\n")
    counts = counts_by_key(fitted_on(tmp_path / "in", bq.QuantilesAt(0, by="k")))
    assert {key.strip('"'): count for key, count in counts.items()} == {
        "10001": 70,
        "2134": 69,
        "02134": 1,
    }
    fitted_on(tmp_path / "in", bq.WriteTable(tmp_path / "copy.parquet"))
    copied = pq.read_table(tmp_path / "copy.parquet")["k"].to_pylist()
    assert copied[1::2] == ["02134" if i == odd_file else "2134" for i in range(70)]


def test_a_late_zero_is_kept_and_is_still_a_number_as_a_feature(tmp_path):
    rows = [f'"a, 07",{1000 + i % 900}' for i in range(30_000)]
    (tmp_path / "t.csv").write_text("\n".join(["note,hhmm", *rows, "b,0930"]))
    last_cells = fitted_on(tmp_path / "t.csv", beam.Map(lambda t: t["hhmm"][-2:].to_pylist()))
    assert last_cells == [[1299, "0930"]]
    [result] = fitted_on(tmp_path / "t.csv", bq.QuantilesAt([0, 1]))
    assert result["hhmm"].tolist() == [930, 1899]


@pytest.mark.parametrize("typed_keys", [["7", "8"], [7, 8]])
@pytest.mark.sampled(2)
def test_a_fit_over_a_text_file_and_a_typed_one(typed_keys, command):
    Path("a.csv").write_text("k,c,x\n7,7,1\n8,8,2\n8,8,3\n")
    pq.write_table(pa.table({"k": typed_keys, "c": typed_keys, "x": [4, 5]}), "b.parquet")
    flags = ["--by=k", "--categorical=c", "--output=-"]
    by_command = bq.Boundaries.from_json(command("boundaries", "a.csv", "b.parquet", *flags).out)

    def fit():
        return bq.BucketBoundaries(10, by="k", categorical="c")

    def two_readers(pipeline):
        tables = [pipeline | name >> bq.ReadTable(name) for name in ("a.csv", "b.parquet")]
        return tables | beam.Flatten() | fit()

    one_reader = fitted_on(["a.csv", "b.parquet"], fit())
    for results in (by_command.groups(), one_reader, Run(two_readers).elements):
        assert sorted(result["x"].tolist() for result in results) == [[3, 5], [4]]
        assert [len(result["c"]) for result in results] == [2, 2]
    assert by_command.for_key("7") == by_command.for_key(7)


def test_a_text_file_cannot_choose_between_two_spellings(command):
    bq.Boundaries({"c": [["1"], ["1.0"], []]}).save("cuts.json")
    Path("t.csv").write_text("c\n1.0\n1\n")
    flags = ["bucketize", "t.csv", "--boundaries=cuts.json", "--output=o.csv"]
    assert '"1" and "1.0" are one value in one source' in command(*flags, status=1).err
    command(*flags, "--types=c=text")
    assert [row["c_bucket"] for row in csv.DictReader(Path("o.csv").read_text().splitlines())] == [
        "1",
        "0",
    ]


def test_keys_meet_where_each_has_its_own_panes(tmp_path):
    (tmp_path / "t.csv").write_text("k,x\n7,1\n8,1\n")
    [first, second] = fitted_on(tmp_path / "t.csv", bq.Summarize(by="k"))
    first.merge(second)
    early = beam.WindowInto(
        beam.window.FixedWindows(10),
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
    )
    rows = [beam.window.TimestampedValue({"k": "7", "x": 1}, 0)]
    results = Run(lambda p: create(p, rows) | early | bq.Compare(first)).elements
    assert {each.key["k"]: each["x"].only_in for each in results} == {"7": None, 8: "reference"}


def test_a_date_key_is_a_date_after_a_shuffle_and_a_file():
    day = datetime.date(2024, 2, 29)

    def build(pipeline):
        summaries = create(pipeline, [{"k": day, "x": 1}]) | bq.Summarize(by="k") | beam.Reshuffle()
        return summaries | bq.BucketBoundaries(2, by="k")

    cuts = Run(build).only
    for each in (cuts, bq.Boundaries.from_json(cuts.to_json())):
        assert each.to_arrow()["k"].to_pylist() == [day]
    assert cuts.apply({"k": datetime.datetime(2024, 2, 29), "x": 1})["x_bucket"] == 0


def test_keys_that_are_times_in_sql():
    spans = [datetime.timedelta(seconds=90), datetime.timedelta(days=1)]
    table = pa.table({"span": spans, "at": pa.array([0, 60], pa.timestamp("s")), "x": [1, 2]})
    for key in ("span", "at"):
        summaries = bq.FeatureSummaries(by=key, columns="x")
        summaries.add(table[:1])
        cuts = bq.Boundaries.from_json(summaries.boundaries(2).to_json())
        with pytest.raises(bq.UsageError, match=f"key '{key}': sqlite has no type"):
            cuts.to_sql("sqlite", "t")
        buckets = serving.on_duckdb(table)(cuts.to_sql("duckdb", "t", columns="x"))["x_bucket"]
        assert buckets == cuts.apply(table)["x_bucket"].to_pylist() and buckets.count(0) == 1


def test_a_special_value_on_the_command_line_meets_text(command):
    table = pa.table({"c": ["a", "a", "b", "7", "1.10", "1.1"]})
    pq.write_table(table, "t.parquet")
    flags = ["--categorical=c", "--special=c=7,1.10", "--output=-"]
    cuts = bq.Boundaries.from_json(command("boundaries", "t.parquet", *flags).out)
    assert (cuts["c"], cuts.features[0].special_count) == ([["a"], ["1.1"], ["b"], []], 2)
    assert_on_every_route(cuts, table, "c", [0, 0, 2, 4, 5, 1])


def test_a_float32_key_meets_the_float64_that_rounds_to_it():
    narrow = pa.table({"k": np.float32([0.1, 0.1, 0.7, 0.7]), "x": [1, 2, 3, 4]})
    wide = narrow.set_column(0, "k", [[0.1, 0.1, 0.7, 0.7]])
    summaries = bq.FeatureSummaries(by="k")
    summaries.add(narrow)
    cuts = bq.Boundaries.from_json(summaries.boundaries(2).to_json())
    assert_on_every_route(cuts, wide, "x", [0, 1, 0, 1])
    assert [each["x"].ks for each in apply([wide], bq.Compare(summaries)).elements] == [0, 0]


def test_a_copy_keeps_versions_apart(command):
    Path("t.csv").write_text("k,n,x\n1.1,1,1\n1.10,2,30\n")
    command("boundaries", "t.csv", "--by=k,n", "--output=cuts.json")
    command("bucketize", "t.csv", "--boundaries=cuts.json", "--output=o.parquet")
    copied = pq.read_table("o.parquet").select(["k", "n"]).to_pydict()
    assert copied == {"k": ["1.1", "1.10"], "n": [1, 2]}


@pytest.mark.slow
def test_a_decimal_that_is_written_as_text_does_not_meet_its_number_unnoticed(command):
    bq.Boundaries({"c": [[1.5], [2], []]}).save("cuts.json")
    Path("t.csv").write_text("c\n1.50\n2.00\n")
    flags = ["bucketize", "t.csv", "--boundaries=cuts.json", "--output=o.parquet"]
    assert "--types NAME=number" in command(*flags, status=1).err
    command(*flags, "--types=c=number")
    assert pq.read_table("o.parquet")["c_bucket"].to_pylist() == [0, 1]


def test_a_time_in_a_text_file_meets_the_same_text(command):
    Path("a.csv").write_text("t,x\n2020-01-01 10:00:00,1\n")
    pq.write_table(pa.table({"t": ["2020-01-01 10:00:00"], "x": [1]}), "b.parquet")
    out = command("compare", "a.csv", "--reference=b.parquet", "--by=t", "--output=-").out
    assert bq.Drift.from_json(out)["x"].ks == 0


def test_a_category_is_not_labelled_as_the_others_or_the_missing_are():
    cuts = bq.Boundaries({"c": [["other"], ["missing"], []]})
    rows = [{"c": c} for c in ("other", "missing", "new", None)]

    labels = [row["c_label"] for row in cuts.apply(rows, encode="label", missing="bucket")]

    assert labels == ['"other"', '"missing"', "other", "missing"]
