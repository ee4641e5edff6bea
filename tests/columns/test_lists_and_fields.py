"""Lists are pooled, and a nested field can be named wherever a column can."""

import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import apply, features

import beam_quantiles as bq
from beam_quantiles.sklearn import Bucketizer

LISTS = [{"c": ["a", "b"], "x": [1, 2]}, {"c": ["a"], "x": []}, {"c": None, "x": None}]
LOG = [
    {"data": {"value": i, "w": 1 + i % 2, "y": int(i > 5), "tags": {"url": f"/{'ab'[i % 2]}"}}}
    for i in range(12)
]
as_rows_and_arrow = pytest.mark.parametrize("form", [list, pa.Table.from_pylist])


@as_rows_and_arrow
def test_lists_of_categories_are_pooled_and_empty_ones_are_missing(form):
    summaries = bq.FeatureSummaries(categorical="c")
    summaries.add(form(LISTS))
    cuts = summaries.boundaries(3)
    assert cuts["c"] == [["a"], ["b"], []]
    assert [(feature.count, feature.missing) for feature in cuts.features] == [(3, 1), (2, 2)]
    applied = cuts.apply(form(LISTS))
    for rows in (applied if form is list else applied.to_pylist(), map(cuts.apply, LISTS)):
        assert [row["c_bucket"] for row in rows] == [[0, 1], [0], None]
    measured = apply([pa.Table.from_pylist(LISTS)], bq.BucketStats(cuts)).only
    assert [feature.missing for feature in measured.features] == [1, 2]


def test_categories_that_were_whole_lists_are_refused():
    with pytest.raises(bq.DataError, match=r"whole lists.*fit it again"):
        bq.Boundaries({"c": [[["a", "b"]], []]}).apply(LISTS)


def test_lists_have_no_place_in_a_matrix():
    step = Bucketizer.from_boundaries(bq.Boundaries({"x": [2]}))
    with pytest.raises(bq.DataError, match="'x_bucket' would hold several values"):
        step.transform(pa.table({"x": [[[1, 2]], [[3, 4]]]}))


@pytest.mark.slow
def test_fields_of_a_json_log_on_the_command_line(command):
    Path("log.jsonl").write_text("\n".join(map(json.dumps, LOG)))
    flags = ["--columns=data[value]", "--by=data[tags][url]", "--at=0,1", "--output=-"]
    result = bq.FeatureQuantiles.from_json(command("quantiles", "log.jsonl", *flags).out)
    assert [(f.key, f.name, f.values.tolist()) for f in result.features] == [
        ({"data[tags][url]": "/a"}, "data[value]", [0, 10]),
        ({"data[tags][url]": "/b"}, "data[value]", [1, 11]),
    ]
    exact = command("quantiles", "log.jsonl", *flags, "--exact", "--epsilon=0.4").out
    assert bq.FeatureQuantiles.from_json(exact) == result
    misspelt = command("quantiles", "log.jsonl", "--at=0", "--by=data[tags][uri]", status=2)
    assert "no column 'data[tags][uri]'" in misspelt.err


@as_rows_and_arrow
def test_a_field_with_a_role_is_no_entry_of_its_column(form):
    summaries = bq.FeatureSummaries(
        weight="data[w]", categorical="data[tags][url]", special={"data[value]": [0]}
    )
    summaries.add(form(LOG))
    cuts = summaries.boundaries(20)
    assert sorted(cuts) == ["data[tags][url]", "data[value]", "data[y]"]
    assert cuts["data[tags][url]"] == [["/b"], ["/a"], []]
    assert cuts["data[value]"].tolist() == list(range(2, 12))
    served = cuts.apply(LOG[0])
    assert (served["data[value]_bucket"], served["data[tags][url]_bucket"]) == (11, 1)


@pytest.mark.parametrize("name", ["log.jsonl", "log.parquet"])
@pytest.mark.slow
def test_a_nested_target_is_no_feature(name, command):
    Path("log.jsonl").write_text("\n".join(map(json.dumps, LOG)))
    pq.write_table(pa.Table.from_pylist(LOG), "log.parquet")
    roles = [name, "--target=data[y]", "--weight=data[w]"]
    command("boundaries", *roles, "--num-buckets=2", "--output=card.json")
    assert {n: f["boundaries"] for n, f in features(Path("card.json").read_text()).items()} == {
        "data[value]": [6]
    }
    [measured] = features(
        command("stats", *roles, "--boundaries=card.json", "--output=-").out
    ).values()
    assert [bucket["mean"] for bucket in measured["buckets"]] == [0, 1, None]
    splits = json.loads(command("splits", *roles, "--output=-").out)["splits"]
    assert [(split["feature"], split["threshold"]) for split in splits] == [("data[value]", 6)]


def test_an_entry_of_a_map_and_of_saved_summaries():
    table = pa.table({"m": pa.array([{3: 1.0}, {4: 2.0}], pa.map_(pa.int64(), pa.float64()))})
    [feature] = apply([table], bq.QuantilesAt(0, columns="m[3]")).only.features
    assert (feature.name, feature.count, feature.missing) == ("m[3]", 1, 1)
    saved = bq.FeatureSummaries()
    saved.add(table)
    assert list(apply([saved], bq.QuantilesAt(0, columns="m[3]")).only) == ["m[3]"]
    with pytest.raises(bq.UsageError, match=r"absent='zero'.*'m\[3\]'"):
        bq.FeatureSummaries(columns="m[3]", absent="zero").add(table)
