"""`ReadTable` and `WriteTable`."""

import csv

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS, Run, apply

import beam_quantiles as bq


def read(*arguments, **options):
    return Run(lambda pipeline: pipeline | bq.ReadTable(*arguments, **options))


def test_a_split_csv_has_each_row_once(flights):
    run = read(FLIGHTS, ["time_hour", "flight", "dep_delay"], split_bytes=100_000)
    order = [(name, "ascending") for name in ("time_hour", "flight", "dep_delay")]
    assert len(run.elements) > 15 and run.counter("rows_read") == flights.num_rows
    assert pa.concat_tables(run.elements).sort_by(order) == flights.select(
        [name for name, _ in order]
    ).sort_by(order)


def test_parquet_is_projected_bounded_and_split(tmp_path):
    table = pa.table({"x": np.arange(800_000), "y": np.zeros(800_000)})
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=400_000)
    batches = read(tmp_path / "t.parquet", "x", split_bytes=1000).elements
    assert (
        max(map(len, batches)) <= 262_144
        and len({batch.schema.metadata[b"beam_quantiles.part"].split()[0] for batch in batches})
        == 2
    )
    assert pa.concat_tables(batches).sort_by("x") == table.select(["x"])


@pytest.mark.parametrize("held", [1, 1 << 30])
@pytest.mark.slow
def test_a_wide_parquet_file(held, tmp_path, monkeypatch):
    monkeypatch.setattr("beam_quantiles.io.parquet._HELD_BYTES", held)
    table = pa.table(
        {f"c{i}": np.arange(25_000, dtype="i4") + i for i in range(300)}
        | {"s": ["a", None] * 12_500}
    )
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=24_000)
    assert pa.concat_tables(read(tmp_path / "t.parquet").elements).sort_by("c0") == table


def test_wrong_columns_fail_before_the_job_starts():
    with pytest.raises(bq.UsageError, match="did you mean 'dep_delay'"):
        _ = beam.Pipeline("FnApiRunner") | bq.ReadTable(FLIGHTS, ["dep_dealy"])
    with pytest.raises(bq.UsageError, match="'carrier' holds text"):
        _ = beam.Pipeline("FnApiRunner") | bq.ReadTable(FLIGHTS) | bq.Summarize(columns=["carrier"])


@pytest.mark.parametrize("num_shards", [None, 1, 3])
@pytest.mark.sampled(3)
def test_a_copy_keeps_its_order(num_shards, flights, tmp_path):
    write = bq.WriteTable(tmp_path / "out.parquet", num_shards)
    run = Run(
        lambda pipeline: (
            pipeline | bq.ReadTable(FLIGHTS, ["flight", "dest"], split_bytes=200_000) | write
        )
    )
    names = (
        [f"out-0000{i}-of-00003.parquet" for i in range(3)] if num_shards == 3 else ["out.parquet"]
    )
    assert (
        sorted(run.elements)
        == sorted(map(str, tmp_path.iterdir()))
        == [str(tmp_path / name) for name in names]
    )
    assert pa.concat_tables(map(pq.read_table, sorted(run.elements))) == flights.select(
        ["flight", "dest"]
    )


def test_rows_and_batches_of_different_types_are_written_together(tmp_path):
    elements = [
        pa.table({"x": [1], "m": [None]}),
        pa.record_batch({"x": [2.5]}),
        {"m": {3: 1.0}, "s": "a"},
    ]
    found = pq.read_table(apply(elements, bq.WriteTable(tmp_path / "out.parquet")).only).to_pydict()
    assert found == {"x": [1, 2.5, None], "m": [None, None, [(3, 1.0)]], "s": [None, None, "a"]}


def test_csv_output_is_read_back_by_a_peer(tmp_path):
    texts = ['say "hi"', "a,b", "two\nlines", "", "-5", "ünï"]
    path = apply(
        [pa.table({"t": texts, "x": [0.1 + 0.2] * 6})], bq.WriteTable(tmp_path / "out.csv")
    ).only
    with open(path, newline="", encoding="utf-8") as file:
        assert list(csv.reader(file)) == [
            ["t", "x"],
            *([text, "0.30000000000000004"] for text in texts),
        ]
