import shutil
import sys

import apache_beam as beam
import pandas as pd
import pyarrow as pa
import pytest
from apache_beam.ml.transforms.base import MLTransform
from support import ROOT, Run, apply, create

import beam_quantiles as bq
import beam_quantiles.ml
from beam_quantiles.ml import Bucketize, ComputeAndApplyVocabulary, ScaleTo01, ScaleToZScore

ROWS = [{"id": i, "x": i * 10, "c": "aab"[i % 3]} for i in range(8)]


@pytest.mark.slow
def test_it_fits_and_later_applies(tmp_path):
    fit = MLTransform(write_artifact_location=str(tmp_path)).with_transform(
        Bucketize(["x"], num_buckets=4)
    )
    fit.with_transform(Bucketize(["c"], 2, encode="label", categorical=["c"], missing="bucket"))
    found = sorted(apply(ROWS, fit).elements, key=lambda row: row["id"])
    assert found == [{"id": i, "x": i // 2, "c": ["a", "a", "b, other"][i % 3]} for i in range(8)]
    later = MLTransform(read_artifact_location=str(tmp_path))
    assert apply([{"x": 41.5, "c": None}], later).only == {"x": 2, "c": "missing"}
    assert apply([pa.table({"x": [None, 99], "c": ["a", "z"]})], later).only.to_pydict() == {
        "x": [None, 3],
        "c": ["a", "b, other"],
    }
    assert "tensorflow" not in sys.modules


def test_typed_rows_keep_a_schema(tmp_path):
    step = MLTransform(write_artifact_location=str(tmp_path), transforms=[Bucketize("x", 2)])
    typed = beam.Map(lambda row: beam.Row(id=int(row["id"]), x=float(row["x"])))
    found = Run(
        lambda p: (
            create(p, ROWS) | typed | step | beam.GroupBy("x").aggregate_field("id", sum, "total")
        )
    )
    assert sorted(map(tuple, found.elements)) == [(0, 6), (1, 22)]


def test_a_stored_artifact_opens(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "tests" / "fixtures" / "v1.artifact", tmp_path / "v1.artifact")
    monkeypatch.chdir(tmp_path)
    assert apply([{"x": 45}], MLTransform(read_artifact_location="v1.artifact")).only == {"x": 2}


def test_what_cannot_apply_is_refused(tmp_path):
    with pytest.raises(bq.UsageError, match="needs a target"):
        Bucketize("x", encode="woe")
    with pytest.raises(bq.UsageError, match="elementwise"):
        Bucketize("x", elementwise=True)
    step = MLTransform(
        write_artifact_location=str(tmp_path), transforms=[Bucketize("x")]
    ).with_exception_handling()
    with pytest.raises(bq.UsageError, match="with_exception_handling"):
        apply(ROWS, step)


def test_artifacts_are_read_where_they_are_now(tmp_path):
    def fit(folder, values):
        step = MLTransform(
            write_artifact_location=str(tmp_path / folder), transforms=[Bucketize("x", 2)]
        )
        apply([{"x": x} for x in values], step)

    fit("first", range(10))
    shutil.copytree(tmp_path / "first", tmp_path / "moved")
    [stale] = (tmp_path / "first").glob("*/boundaries.json")
    stale.write_text("no longer these")
    assert apply([{"x": 7}], MLTransform(read_artifact_location=str(tmp_path / "moved"))).only == {
        "x": 1
    }


def test_a_moved_artifact_of_an_earlier_release_opens():
    moved = ROOT / "tests" / "releases" / "0.2.0" / "stored" / "artifact"
    row = apply([{"small": 0, "code": -999}], MLTransform(read_artifact_location=str(moved))).only
    assert row == {"small": 0, "code": "-999"}


@pytest.mark.slow
def test_scaling_and_vocabularies_fit_and_later_apply(tmp_path):
    rows = [
        {"age": 20, "income": [0.0, 50.0], "city": "b", "review": "good, good film"},
        {"age": 40, "income": [200.0], "city": "a", "review": " good film,bad"},
        {"age": None, "income": [], "city": "b", "review": None},
    ]
    steps = [
        ScaleToZScore(["age"]),
        ScaleTo01(["income"]),
        ComputeAndApplyVocabulary(["city"], top_k=1, num_oov_buckets=1),
        ComputeAndApplyVocabulary(["review"], split_string_by_delimiter=", "),
    ]
    fit = MLTransform(write_artifact_location=str(tmp_path), transforms=steps)
    assert sorted(apply(rows, fit).elements, key=str) == [
        {"age": -1, "income": [0, 0.25], "city": 0, "review": [0, 0, 1]},
        {"age": 1, "income": [1], "city": 1, "review": [0, 1, 2]},
        {"age": None, "income": [], "city": 0, "review": None},
    ]

    later = {"age": [50], "income": [400.0], "city": ["new"], "review": ["bad news"]}
    expected = {"age": [2], "income": [2], "city": [1], "review": [[2, -1]]}
    for table in (pa.table(later), pd.DataFrame(later)):
        result = apply([table], MLTransform(read_artifact_location=str(tmp_path))).only
        assert type(result) is type(table) and pa.table(result).to_pydict() == expected


def test_a_vocabulary_of_top_k_leaves_out_the_next_category(tmp_path):
    step = ComputeAndApplyVocabulary(["c"], top_k=1)
    fit = MLTransform(write_artifact_location=str(tmp_path), transforms=[step])
    assert sorted(row["c"] for row in apply(ROWS[:3], fit).elements) == [-1, 0, 0]


def test_a_stored_artifact_of_version_2_opens():
    stored = MLTransform(read_artifact_location=str(ROOT / "tests" / "fixtures" / "v2.artifact"))
    assert apply([{"text": "a b c"}], stored).only == {"text": [1, 0, -1]}


@pytest.mark.parametrize(
    ("step", "argument"),
    [
        (ScaleToZScore, {"elementwise": True}),
        (ScaleTo01, {"elementwise": True}),
        (ComputeAndApplyVocabulary, {"default_value": 0}),
        (ComputeAndApplyVocabulary, {"frequency_threshold": 2}),
        (ComputeAndApplyVocabulary, {"num_oov_buckets": 2}),
        (ComputeAndApplyVocabulary, {"vocab_filename": "words"}),
    ],
)
def test_an_argument_of_beams_steps_that_we_lack_is_refused_by_name(step, argument):
    [name] = argument
    with pytest.raises(bq.UsageError, match=f"{name}=.* is not supported"):
        step(["x"], **argument)


def test_no_column_is_in_the_way_of_one_that_is_replaced(tmp_path):
    steps = [ComputeAndApplyVocabulary(["page"]), Bucketize(["x"], 2, name="Cut")]
    fit = MLTransform(write_artifact_location=str(tmp_path), transforms=steps)
    row = {"page": "a", "page_index": 7, "x": 5, "x_bucket": "kept"}
    assert apply([row], fit).only == row | {"page": 0, "x": 0}


@pytest.mark.parametrize(("top_k", "b"), [(None, 1), (1, -1)])
@pytest.mark.sampled(2)
def test_a_vocabulary_has_no_empty_token_and_none_with_a_line_break(top_k, b, tmp_path):
    words = [""] * 3 + ["x\ny"] * 4 + ["a", "a", "b"]
    step = beam_quantiles.ml.ComputeAndApplyVocabulary(["id"], top_k=top_k)
    transform = MLTransform(write_artifact_location=str(tmp_path)).with_transform(step)

    rows = apply([{"word": word, "id": word} for word in words], transform).elements

    assert {row["word"]: row["id"] for row in rows} == {"": -1, "x\ny": -1, "a": 0, "b": b}
