"""Choosing some columns of summaries leaves behind the special values of the others."""

import json
from pathlib import Path

import monitor
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import apply

import beam_quantiles as bq

ROWS = [{"at": i, "x": i % 10, "score": -999 if i % 4 == 0 else i % 5} for i in range(40)]


@pytest.fixture
def reference(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    summaries = bq.FeatureSummaries(columns=["x", "score"], special={"score": [-999]})
    summaries.add(ROWS)
    summaries.save("reference.bqs")
    pq.write_table(summaries.to_arrow(), "reference.parquet")
    pq.write_table(pa.Table.from_pylist(ROWS), "rows.parquet")
    return summaries


@pytest.mark.parametrize("path", ["reference.bqs", "reference.parquet"])
@pytest.mark.parametrize(("column", "count"), [("x", 40), ("score", 30)])
@pytest.mark.sampled(3)
def test_compare(path, column, count, reference, command):
    [drift] = apply(ROWS, bq.Compare(path, columns=column)).elements
    assert (drift[column].count, drift[column].psi) == (count, 0)

    command("compare", "rows.parquet", "--reference", path, "--columns", column, "--output=d.json")
    [entry] = json.loads(Path("d.json").read_text())["features"]
    assert (entry["count"], entry["reference_count"], entry["psi"]) == (count, count, 0)


def test_a_fit_beside_new_rows(reference, command):
    [cuts] = apply([reference, *ROWS], bq.BucketBoundaries(2, columns="x")).elements
    assert [(feature.count, feature.special) for feature in cuts.features] == [(80, None)]

    command("quantiles", "reference.bqs", "rows.parquet", "--columns=x", "--output=q.json")
    assert bq.FeatureQuantiles.load("q.json").features[0].count == 80


@pytest.mark.slow
def test_the_monitor(reference):
    flags = ["--input=rows.parquet", "--time=at", "--runner=FnApiRunner"]
    monitor.main([*flags, "--columns=x", "--reference=reference.bqs", "--output=one"])
    monitor.main([*flags, "--columns=x,score", "--reference=reference.bqs", "--output=both"])
    flags += ["--columns=x,score", "--special=score=-999"]
    monitor.main([*flags, "--reference=both-summaries.parquet", "--output=next"])

    assert pq.read_table("one-drift.parquet")["psi"].to_pylist() == [0]
    assert sorted(pq.read_table("next-drift.parquet")["count"].to_pylist()) == [30, 40]
