"""A table of summaries holds all that saved summaries do."""

import base64
import csv
from pathlib import Path

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import ROOT, Run, apply, create

import beam_quantiles as bq

ROWS = pa.table({"x": [-999, -999, 1, 2, 3], "w": [1, 1, 1, 1, 20], "c": list("aaabb")})
FIXTURES = ROOT / "tests" / "fixtures"


def summarised(rows, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(rows)
    return summaries


def as_of_version_1(summaries):
    """The table that 0.2.0 made, whose cells are only each summary's own bytes."""
    names = list(summaries)
    return pa.table({"feature": names, "summary": [summaries[name].to_bytes() for name in names]})


def written(table, path):
    apply([table], bq.WriteTable(path))
    return path


def test_an_escaped_key_comes_back(command):
    rows = [{"k": key, "=x": i} for i, key in enumerate(["@bob", "'@bob", " a ", "NA", "", "1.10"])]
    with pytest.warns(bq.DataWarning, match="formulas"):
        written(summarised(rows, by="k").to_arrow(), "t.csv")
    assert not any(
        row["k"].startswith("@") for row in csv.DictReader(Path("t.csv").read_text().splitlines())
    )
    out = command("quantiles", "t.csv", "--by=k", "--at=0", "--output=-").out
    assert bq.FeatureQuantiles.from_json(out) == summarised(rows, by="k").quantiles([0])


def test_keys_that_as_rows_gave_as_text_match_again():
    rows = [{"k": 7, "x": 1}, {"k": 8, "x": 2}]

    def build(pipeline):
        as_rows = create(pipeline, rows) | bq.Summarize(by="k").as_rows()
        return as_rows | bq.AsSummaries(by="k") | bq.Compare(summarised(rows, by="k"))

    assert {each.key["k"]: each["x"].ks for each in Run(build).elements} == {7: 0, 8: 0}


@pytest.mark.parametrize("name", ["type", "count", "feature", "summary"])
@pytest.mark.sampled(6)
def test_a_key_that_is_named_as_a_column_of_ours(name, command):
    summaries = summarised([{name: "a", "x": 1.0}, {name: "b", "x": 2.0}], by=name)
    pq.write_table(summaries.to_arrow(), "t.parquet")
    parts = apply([summaries.to_arrow()], bq.AsSummaries(by=name)).elements
    assert sorted(part.key[name] for part in parts) == ["a", "b"]
    out = command("quantiles", "t.parquet", f"--by={name}", "--at=0", "--output=-").out
    assert bq.FeatureQuantiles.from_json(out) == summaries.quantiles([0])


def test_what_the_user_has_changed_in_the_table_holds():
    table = summarised([{"k": "Oslo", "x": 1}, {"k": "Bergen", "x": 2}], by="k").to_arrow()
    rows = [row | {"k": "Norway", "feature": "y"} for row in table.to_pylist()]
    summaries = apply(rows, bq.AsSummaries(by="k")).only
    assert (summaries.key, summaries["y"].count) == ({"k": "Norway"}, 2)


@pytest.mark.parametrize("ending", ["parquet", "csv"])
@pytest.mark.slow
def test_no_drift_against_its_own_rows(ending, command):
    options = {"special": [-999], "weight": "w", "categorical": "c"}
    path = written(summarised(ROWS, **options).to_arrow(), f"t.{ending}")
    pq.write_table(ROWS, "rows.parquet")
    out = command("compare", "rows.parquet", f"--reference={path}", "--output=-").out
    for drift in (bq.Drift.from_json(out), apply([ROWS], bq.Compare(path)).only):
        assert [(each.name, each.psi, each.ks) for each in drift.features] == [
            ("x", 0, 0),
            ("c", 0, 0),
        ]


@pytest.mark.slow
def test_summaries_bring_their_options_to_the_next_fit():
    def build(pipeline, fit):
        return create(pipeline, [ROWS]) | bq.Summarize(special=[-999], columns="x") | fit

    assert Run(lambda p: build(p, bq.QuantilesAt([0.5]))).only["x"].tolist() == [2]
    [feature] = Run(lambda p: build(p, bq.BucketBoundaries(3))).only.features
    assert (feature.special, feature.special_count) == ([-999], 2)
    with pytest.raises(ValueError, match=r"as_rows\(\) must be told too"):
        Run(lambda p: build(p, bq.BucketBoundaries(3).as_rows()))
    with pytest.raises(ValueError, match=r"special=\[-999\].*special=None|None.*\[-999\]"):
        apply([summarised(ROWS, special=[-999]), ROWS], bq.QuantilesAt(0.5))


def test_weighted_summaries_do_not_meet_unweighted_ones():
    weighted, plain = (summarised(ROWS, columns="x", weight=weight) for weight in ("w", None))
    with pytest.raises(bq.UsageError, match="weight='w'"):
        bq.compare(weighted, plain)
    with pytest.raises(ValueError, match="weight='w'"):
        apply([weighted.to_arrow(), plain.to_arrow()], bq.AsSummaries())


def test_a_null_summary_adds_nothing():
    [row] = summarised(ROWS, columns="x").to_arrow().to_pylist()
    rows = [row, row | {"summary": None}, dict.fromkeys(row)]
    assert apply([pa.Table.from_pylist(rows)], bq.AsSummaries()).only["x"].count == 5


@pytest.mark.parametrize("absent", ["missing", "zero"])
@pytest.mark.sampled(2)
def test_a_roll_up_counts_the_rows_that_lacked_a_feature(absent):
    rows = [
        {"k": 1, "w": 2, "m": {"a": 5}, "x": 1},
        {"k": 1, "w": 3, "m": {"b": 1}, "x": 2},
        {"k": 2, "w": 4, "m": {"b": 7}, "x": 3},
    ]
    options = {"weight": "w", "absent": absent}
    rolled_up = apply([summarised(rows, by="k", **options).to_arrow()], bq.AsSummaries()).only
    direct = summarised(rows, columns=["m", "x"], **options)
    assert rolled_up.boundaries(4) == direct.boundaries(4)
    assert [feature.psi for feature in bq.compare(direct, rolled_up).features] == [0, 0, 0]


@pytest.mark.slow
def test_a_table_of_version_1_is_told_what_it_lacks(command):
    options = {"columns": "x", "special": [-999], "weight": "w"}
    old = as_of_version_1(summarised(ROWS, **options))
    pq.write_table(old, "old.parquet")
    pq.write_table(ROWS, "rows.parquet")
    compare = ["compare", "rows.parquet", "--reference=old.parquet", "--columns=x", "--output=-"]
    assert "pass weight=... to AsSummaries" in command(*compare, status=2).err
    assert bq.Drift.from_json(command(*compare, "--weight=w", "--special=-999").out)["x"].psi == 0

    unaware = apply([old], bq.AsSummaries(weight="w")).only
    with pytest.raises(bq.UsageError, match="pass special="):
        bq.compare(unaware, summarised(ROWS, **options))
    told = apply([old], bq.AsSummaries(weight="w", special=[-999])).only
    assert bq.compare(told, summarised(ROWS, **options))["x"].psi == 0


def test_the_fixture_of_version_2():
    path = FIXTURES / "v2.summaries.csv"

    def build(pipeline):
        summaries = pipeline | bq.ReadTable(path) | bq.AsSummaries(by="k")
        return summaries | beam.Map(lambda part: part.boundaries(3))

    cuts = Run(build).only
    rows = ROWS.append_column("k", [["007"] * 5])
    assert cuts == summarised(rows, by="k", special=[-999], weight="w", categorical="c").boundaries(
        3
    )
    first_cell = next(csv.DictReader(path.read_text().splitlines()))["summary"]
    assert bq.QuantileSummary.from_bytes(base64.b64decode(first_cell)).total_weight == 22
