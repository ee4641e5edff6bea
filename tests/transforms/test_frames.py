"""pandas' and polars' frames go in, and come out as the kind that they were."""

import duckdb
import pandas as pd
import polars
import pyarrow.parquet as pq
import pytest
from support import apply

import beam_quantiles as bq

COLUMNS = {"k": list("aabb"), "x": [1.0, 2.0, None, 4.0], "y": [9, 0, 3, 3]}
frame_classes = pytest.mark.parametrize("frame_class", [pd.DataFrame, polars.DataFrame])


def cells(column):
    return [None if pd.isna(cell) else cell for cell in column]


@frame_classes
def test_row_wise_steps_give_back_the_same_kind(frame_class):
    frame = frame_class(COLUMNS)
    cuts = apply([frame, frame], bq.BucketBoundaries(3)).only
    assert cuts["x"].tolist() == [2, 4] and cuts.features[0].missing == 2
    steps = bq.Bucketize(cuts) | bq.NthElement(0, columns=["x", "y"])
    in_a_job = apply([frame], steps).only
    for result in (in_a_job, cuts.apply(frame)):
        assert type(result) is frame_class and cells(result["x_bucket"]) == [0, 1, None, 2]
    assert cells(in_a_job["nth"]) == [1, 0, 3, 3]
    assert list(frame.columns) == list(COLUMNS)


@frame_classes
def test_frames_are_written(frame_class, tmp_path):
    [path] = apply([frame_class(COLUMNS)], bq.WriteTable(tmp_path / "out.parquet")).elements
    assert pq.read_table(path).to_pydict() == COLUMNS


def test_a_pandas_frame_keeps_its_index_and_its_own_columns():
    odd = ["a", 1, None, object()]
    frame = pd.DataFrame(COLUMNS | {"odd": odd}, index=[7, 7, 3, 5]).astype({"k": "category"})
    summaries = bq.FeatureSummaries(columns=["x", "y"], by="k")
    summaries.add(frame)
    assert list(summaries.for_key("a")) == ["x", "y"]
    result = summaries.boundaries(2).apply(frame)
    pd.testing.assert_frame_equal(result[frame.columns], frame)
    assert result["y_bucket"].tolist() == [1, 0, 0, 0] and result["x_bucket"].dtype == "Int32"


def test_results_are_taken_as_they_are():
    summaries = bq.FeatureSummaries(columns=["y"], by="k")
    summaries.add(polars.DataFrame(COLUMNS))
    quantiles = summaries.quantiles([0.5])
    for results in (
        quantiles,
        summaries,
        summaries.boundaries(2),
        bq.compare(summaries, summaries),
    ):
        assert polars.from_dataframe(results)["mean"].to_list() == [4.5, 3]
        assert duckdb.sql("SELECT k, std FROM results").fetchall() == [("a", 4.5), ("b", 0)]
    assert polars.from_dataframe(quantiles)["p50"].to_list() == [9, 3]
    if hasattr(pd.DataFrame, "from_arrow"):  # since pandas 3
        assert pd.DataFrame.from_arrow(quantiles)["p50"].tolist() == [9, 3]
