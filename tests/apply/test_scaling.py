"""`z_score`, `zero_one` and vocabularies, and an encoding or a size for each column."""

import json

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT, serving

import beam_quantiles as bq

RECORDED = json.loads((ROOT / "tests" / "reference" / "preprocess.json").read_text())


def fitted(rows, num_buckets=2, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(rows)
    return summaries.boundaries(num_buckets)


def on_every_route(cuts, table, name, encode):
    how = {"encode": {name: encode}}
    new_name = f"{name}_{encode}"
    yield cuts.apply(table, **how)[new_name].to_pylist()
    yield [cuts.apply(row, **how)[new_name] for row in table.to_pylist()]
    yield serving.on_duckdb(table)(cuts.to_sql("duckdb", "t", **how))[new_name]
    yield list(serving.on_sqlite(table)(cuts.to_sql("sqlite", "t", **how))[new_name])


@pytest.mark.parametrize("encode", ["z_score", "zero_one"])
@pytest.mark.parametrize("corner", ["constant", "zeros", "one value", "outside the range"])
def test_corners_give_what_tft_gave(corner, encode):
    recorded = RECORDED[corner]
    cuts = fitted(pa.table({"x": recorded["fitted"]}))
    for scaled in on_every_route(cuts, pa.table({"x": recorded["served"]}), "x", encode):
        assert scaled == pytest.approx(recorded[encode], rel=2e-7)


def test_each_key_has_its_own_weighted_scale():
    rows = [("a", 0, 3), ("a", 4, 1), ("a", -999, 1), ("b", 10, 1), ("b", 20, 1), ("b", 99, 0)]
    table = pa.table(list(zip(*rows, strict=True)), ["k", "x", "w"])
    cuts = fitted(table, by="k", weight="w", special=[-999])
    served = pa.table({"k": list("abaac"), "x": [4, 5, -999, None, 1]})
    for scaled in on_every_route(cuts, served, "x", "z_score"):
        assert scaled == [pytest.approx(3**0.5, rel=1e-15), -2, None, None, None]
    for scaled in on_every_route(cuts, served, "x", "zero_one"):
        assert scaled == [1, -0.5, None, None, None]


def test_lists_and_times_are_scaled():
    days = np.array(["2024-01-01", "2024-01-05"], "M8[D]")
    table = pa.table({"x": [[0, 2], [8, None]], "day": days})
    scaled = fitted(table).apply(table, encode={"x": "zero_one", "day": "z_score"})
    assert scaled["x_zero_one"].to_pylist() == [[0, 0.25], [1, None]]
    assert scaled["day_z_score"].to_pylist() == [-1, 1]


def test_each_vocabulary_has_its_own_size():
    rows = [{"n": i, "word": word, "tokens": [word, "z"]} for i, word in enumerate("bbbaac")]
    cuts = fitted(rows, {"word": 2, "tokens": 100}, categorical=True)
    assert dict(cuts) == {"word": [["b"], []], "tokens": [["z"], ["b"], ["a"], ["c"], []]}
    row = cuts.apply({"word": "a", "tokens": ["a", "new", "z"]})
    assert (row["word_bucket"], row["tokens_bucket"]) == (1, [2, 4, 0])
    for indices in on_every_route(cuts, pa.table({"word": ["b", "a", None]}), "word", "index"):
        assert indices == [0, -1, None]


def test_the_last_bucket_has_no_index_even_if_it_lists_a_category():
    cuts = fitted([{"word": word} for word in "bbbaac"], 3, categorical=True)
    served = pa.table({"word": ["b", "a", "c", "new"]})
    for indices in on_every_route(cuts, served, "word", "index"):
        assert indices == [0, 1, -1, -1]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ({"encode": {"c": "z_score"}}, "categories of 'c' cannot be scaled"),
        ({"encode": {"x": "index"}}, "is for categories, and 'x' has none"),
        ({"encode": {"y": "bucket"}}, "'y'"),
        ({"encode": {"x": "zscore"}}, "encode must be one of"),
        ({"encode": {}}, "at least one column"),
        ({"encode": {"x": "z_score"}, "columns": ["c"]}, "not among the columns"),
        ({"encode": {"x": "z_score"}, "missing": "bucket"}, "does not go with"),
        ({"encode": {"wild": "zero_one"}}, "'wild'.*infinite values"),
    ],
)
def test_what_cannot_be_encoded_is_refused(how, message):
    row = {"x": 1, "c": "a", "wild": np.inf}
    with pytest.raises(bq.UsageError, match=message):
        fitted([row], categorical="c").apply(row, **how)


def test_boundaries_that_were_given_have_no_scale():
    with pytest.raises(bq.UsageError, match="not fitted on rows"):
        bq.Boundaries({"x": [1.0]}).apply({"x": 1}, encode="z_score")


@pytest.mark.parametrize("encode", ["z_score", "zero_one"])
def test_integers_that_float64_cannot_tell_apart_are_refused(encode):
    with pytest.raises(bq.UsageError, match="subtract an offset"):
        fitted([{"x": 2**60}, {"x": 2**60 + 2}]).apply({"x": 2**60}, encode=encode)
    cuts = fitted([{"x": 2**60}, {"x": 2**61}])
    assert cuts.apply({"x": 2**61}, encode=encode)[f"x_{encode}"] == 1
