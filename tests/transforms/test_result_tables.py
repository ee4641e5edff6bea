"""Results as tables: from a pipeline, from a result, in a file, and from the command."""

import datetime

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS, Run, apply, create, stamped

import beam_quantiles as bq

ROWS = [{"k": i % 3, "x": i, "y": None if i % 2 else i / 2} for i in range(30)]
FACTS = ["feature", "type", "count", "missing", "min", "max", "rank_error"]
MOMENTS = ["mean", "std"]


def rows_of(tables):
    return sorted((row for table in tables for row in table.to_pylist()), key=str)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.sampled(3)
def test_quantiles_of_many_keys_equal_a_sort(exact):
    rng = np.random.default_rng(0)
    key, x = rng.integers(0, 2_000, 40_000), rng.normal(size=40_000)
    batches = [
        pa.concat_batches([batch]) for batch in pa.table({"k": key, "x": x}).to_batches(9_000)
    ]
    tables = apply(batches, bq.QuantilesAt([0.5, 0.999], by="k", exact=exact).as_tables()).elements
    found = pa.concat_tables(tables).sort_by("k")
    assert len(tables) < 100 and found.column_names == ["k", *FACTS, "p50", "p99_9", *MOMENTS]
    own = np.split(x[np.lexsort((x, key))], np.cumsum(np.bincount(key))[:-1])
    assert found["p50"].to_pylist() == [values[len(values) // 2] for values in own]
    assert found["p99_9"].to_pylist() == found["max"].to_pylist() == [values[-1] for values in own]


@pytest.mark.parametrize(
    ("transform", "columns"),
    [
        (bq.QuantilesAt([0.5], by="k"), ["k", *FACTS, "p50"]),
        (bq.BucketBoundaries(2, by="k"), ["k", *FACTS, "boundaries"]),
        (bq.Summarize(by="k"), ["k", *FACTS, "summary"]),
        (
            bq.SupervisedBoundaries(2, target="k"),
            [*FACTS, "boundaries", "gain", "information_value"],
        ),
    ],
)
@pytest.mark.sampled(6)
def test_every_route_gives_the_same_table(transform, columns, tmp_path):
    tables = apply(ROWS, transform.as_tables()).elements
    last_columns = MOMENTS + ["gini", "adjusted_gain"] * ("gain" in columns)
    assert tables[0].column_names == columns + last_columns and len(rows_of(tables)) == (
        6 if "k" in columns else 2
    )
    assert rows_of(result.to_arrow() for result in apply(ROWS, transform).elements) == rows_of(
        tables
    )
    for step in (transform, transform.as_tables()):
        apply(ROWS, step | bq.WriteTable(tmp_path / "out.parquet"))
        assert rows_of([pq.read_table(tmp_path / "out.parquet")]) == rows_of(tables)


def test_the_column_of_summaries_opens():
    [row] = rows_of(apply(ROWS, bq.Summarize(columns="y").as_tables()).elements)
    summary = bq.QuantileSummary.from_bytes(row["summary"])
    assert (
        (summary.count, summary.missing, summary.max)
        == (row["count"], row["missing"], row["max"])
        == (15, 15, 14)
    )


@pytest.mark.parametrize("as_tables", [False, True])
def test_windows_have_columns(as_tables, tmp_path):
    fit = bq.QuantilesAt([0.5], columns="x")
    write = (fit.as_tables() if as_tables else fit) | bq.WriteTable(tmp_path / "out.parquet")
    Run(
        lambda p: (
            stamped(p, [(row, row["x"]) for row in ROWS], beam.window.FixedWindows(20)) | write
        )
    )
    rows = pq.read_table(tmp_path / "out.parquet").sort_by("window_start").to_pylist()
    found = [
        (row["window_start"].timestamp(), row["window_end"].timestamp(), row["p50"]) for row in rows
    ]
    assert found == [(0, 20, 10), (20, 40, 25)]


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([2**63 + 1, None], pa.uint64()),
        pa.array(["7", 'a"\n']),
        pa.array([False, True]),
        pa.array([0.5, 2.0]),
        pa.array([datetime.date(2020, 1, 1), None]),
        pa.array([1, 1_500], pa.timestamp("ms", "UTC")),
    ],
)
@pytest.mark.sampled(3)
def test_keys_keep_their_type(keys):
    tables = apply(
        [pa.table({"k": keys, "x": [1, 2]})], bq.QuantilesAt([0], by="k").as_tables()
    ).elements
    assert pa.concat_tables(tables).sort_by("p0")["k"].combine_chunks() == keys


def test_keys_of_mixed_types_stay_apart_and_no_column_is_named_twice():
    summaries = bq.FeatureSummaries(by="count")
    summaries.add([{"count": 7, "x": 1}, {"count": "7", "x": 2}])
    table = summaries.quantiles([0]).to_arrow()
    assert table.select(["key_count", "count"]).to_pydict() == {
        "key_count": ["7", '"7"'],
        "count": [1, 1],
    }


def test_times_are_seconds_and_rounding_is_counted():
    table = pa.table({"t": pa.array([1_500], pa.timestamp("ms")), "n": [2**53 + 1]})
    with pytest.warns(bq.DataWarning, match="rounded.*: 3"):
        run = apply([table], bq.QuantilesAt([0.5]).as_tables())
    assert run.only["p50"].to_pylist() == [1.5, 2.0**53] and run.counter("rounded_values") == 3


def test_a_map_after_reading_changes_nothing():
    def build(pipeline, step):
        table = pipeline | bq.ReadTable(FLIGHTS, ["origin", "dep_delay"])
        return (table | step if step else table) | bq.BucketBoundaries(4, by="origin").as_tables()

    plain, mapped = (
        Run(lambda p, step=step: build(p, step)) for step in (None, beam.Map(lambda table: table))
    )
    assert rows_of(plain.elements) == rows_of(mapped.elements) and len(rows_of(plain.elements)) == 3


def test_missing_counts_rows_of_other_bundles():
    def build(pipeline):
        parts = (
            create(pipeline, [{"a": 1}] * 2, "A"),
            create(pipeline, [pa.table({"b": [1, 2, 3]})], "B"),
        )
        return parts | beam.Flatten() | bq.QuantilesAt([0.5])

    assert {f.name: (f.count, f.missing) for f in Run(build).only.features} == {
        "a": (2, 3),
        "b": (3, 2),
    }


@pytest.mark.parametrize(
    ("name", "read"), [("out.parquet", pq.read_table), ("out.csv", pyarrow.csv.read_csv)]
)
@pytest.mark.slow
def test_the_command_writes_tables(name, read, command, flights):
    command(
        "quantiles", FLIGHTS, "--at", 1, "--columns", "distance", "--by", "origin", "--output", name
    )
    truth = flights.group_by("origin").aggregate([("distance", "max")]).sort_by("origin")
    assert [read(name)[column].to_pylist() for column in ("origin", "p100")] == [
        c.to_pylist() for c in truth.columns
    ]
    command(
        "splits", FLIGHTS, "--target", "arr_delay", "--columns", "dep_delay,hour", "--output", name
    )
    best = read(name).to_pylist()[0]
    assert best["feature"] == "dep_delay"
    assert best["left_count"] + best["right_count"] == len(flights["arr_delay"].drop_null())


def test_the_terminal_shows_the_top_of_a_large_result(command, flights):
    lines = command(
        "quantiles", FLIGHTS, "--at", 1, "--columns", "distance", "--by", "flight"
    ).out.splitlines()
    assert len(lines) < 70 and f"of {len(flights['flight'].unique()):,};" in lines[-1]


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.slow
def test_in_bulk_gives_the_same_results_in_few_elements(exact):
    table = pa.table({"k": np.arange(3_000) % 1_000, "x": np.arange(3_000)})

    def build(pipeline):
        fit = bq.QuantilesAt([0.5], by="k", exact=exact).in_bulk(summaries=True)
        return create(pipeline, [table]) | fit | beam.Flatten()

    elements = Run(build).elements
    medians = {
        feature.key["k"]: feature.values[0]
        for element in elements
        if isinstance(element, bq.FeatureQuantiles)
        for feature in element.features
    }
    summaries = [element for element in elements if isinstance(element, bq.FeatureSummaries)]
    assert len(elements) <= 64 and medians == {key: key + 1_000 for key in range(1_000)}
    assert sum(part["x"].count for each in summaries for part in each.groups()) == 3_000
