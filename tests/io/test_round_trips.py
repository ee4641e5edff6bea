"""One table of awkward types, as pandas, polars, DuckDB and pyarrow write it in each of their
formats.
"""

import datetime as dt
import decimal
import uuid
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
from polars.testing import assert_frame_equal
from support import features

import beam_quantiles as bq

LARGE = 2**53 + 1
MIDDLE = {
    "big": LARGE,
    "real": 0.25,
    "amount": decimal.Decimal("1.25"),
    "day": dt.date(2024, 2, 29),
    "moment": dt.datetime(2024, 2, 29, 1, 2, 3, 4000, dt.UTC),
    "clock": dt.time(13, 5, 0, 250_000),
    "span": dt.timedelta(1, 7384.5),
}
STEPS = {
    "big": 2,
    "real": 1.5,
    "amount": 2,
    "day": dt.timedelta(40),
    "moment": dt.timedelta(400),
    "span": dt.timedelta(1),
}
COLUMNS = {
    name: [MIDDLE[name] + step, None, MIDDLE[name], MIDDLE[name] - step]
    for name, step in STEPS.items()
}
COLUMNS["clock"] = [dt.time(23, 59, 59), None, MIDDLE["clock"], dt.time(0)]
COLUMNS |= {"word": ["a", "b b", None, "größe"], "n": [4, 3, 2, 1]}
NESTED = [{"age": age, "city": "A", "home": {"lat": age / 2}} for age in (10, 20, 30)]
TABLE = pa.table(COLUMNS | {"user": [*NESTED, None], "tags": [["a"], [], None, ["b", "c"]]})
FLAT = TABLE.drop_columns(["user", "tags"])
SECONDS = {
    "real": 0.25,
    "amount": 1.25,
    "day": 1709164800,
    "moment": 1709168523.004,
    "clock": 47100.25,
    "span": 93784.5,
}


def frame(table):
    """Filtered, so that it has an index of its own."""
    made = (
        table.to_pandas()
        .astype({"word": "category"} | dict.fromkeys({"span"} & {*table.column_names}, "m8[ns]"))
        .assign(big=pd.array(table["big"].to_pylist(), "Int64"))
    )
    return made.set_axis([7, 3, 9, 4])


def duck(table, path):
    connection = duckdb.connect()
    connection.register("t", table)
    connection.sql(f"COPY t TO '{path}'")


def duck_rows(path, names):
    connection = duckdb.connect()
    found = connection.sql(f"SELECT {', '.join(names)} FROM '{path}'")
    return list(map(str, found.types)), found.project("COLUMNS(*)::VARCHAR").fetchall()


def categorical(table):
    return pl.from_arrow(table).with_columns(pl.col("word").cast(pl.Categorical))


# For each file: its table, and how it is written. Not every tool can put a span into text.
WRITERS = {
    "pandas.parquet": (TABLE, lambda t, path: frame(t).to_parquet(path)),
    "pandas.arrow": (TABLE, lambda t, path: frame(t).to_feather(path)),
    "pandas.csv": (FLAT, lambda t, path: frame(t).to_csv(path)),
    "pandas.jsonl": (
        TABLE,
        lambda t, path: frame(t).to_json(path, orient="records", lines=True, date_format="iso"),
    ),
    "polars.parquet": (TABLE, lambda t, path: categorical(t).write_parquet(path)),
    "polars.arrow": (TABLE, lambda t, path: categorical(t).write_ipc(path)),
    "polars.csv": (FLAT.drop_columns("span"), lambda t, path: categorical(t).write_csv(path)),
    "polars.jsonl": (TABLE, lambda t, path: categorical(t).write_ndjson(path)),
    "duckdb.parquet": (TABLE, duck),
    "duckdb.csv": (FLAT, duck),
    "duckdb.jsonl": (TABLE, duck),
    "pyarrow.parquet": (TABLE, pq.write_table),
    "pyarrow.arrow": (TABLE, pyarrow.feather.write_feather),
    "pyarrow.csv": (FLAT.drop_columns("span"), pyarrow.csv.write_csv),
}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.sampled(11)
def test_the_quantiles_agree(name, command):
    table, write = WRITERS[name]
    write(table, name)
    found = bq.FeatureQuantiles.from_json(
        command("quantiles", name, "--at", 0.5, "--output", "-").out
    )
    expected = {column: SECONDS[column] for column in table.column_names if column in SECONDS} | {
        "n": 3
    }
    expected |= {"user[age]": 20, "user[home][lat]": 10} if table is TABLE else {}
    with pytest.warns(bq.DataWarning, match="rounded"):
        rows = {row["feature"]: row for row in found.to_arrow().to_pylist()}
    assert found["big"].tolist() == [LARGE] and rows.pop("big")["count"] == 3
    assert {column: row["p50"] for column, row in rows.items()} == expected
    assert {column for column, row in rows.items() if row["missing"] != 1} == {"n"}


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.slow
def test_what_bucketize_writes_reads_back_equal(name, command):
    (table, write), (tool, suffix) = WRITERS[name], name.split(".")
    write(table, name)
    command("boundaries", name, "--num-buckets", 2, "--output", "cuts.json")
    command(
        "bucketize",
        name,
        "--boundaries",
        "cuts.json",
        "--output",
        out := "o.csv" if suffix == "csv" else "o.parquet",
        "--raw-cells",
    )
    written = pyarrow.csv.read_csv(out) if suffix == "csv" else pq.read_table(out)
    assert written[
        "span_bucket" if "span" in table.column_names else "clock_bucket"
    ].to_pylist() == [1, None, 1, 0]
    if suffix == "jsonl":  # JSON has no types of its own for the others
        names = ["big", "real", "word", "n", "user", "tags"]
        assert written.select(names).to_pylist() == table.select(names).to_pylist()
    elif tool == "pandas":
        read = {"csv": pd.read_csv, "parquet": pd.read_parquet, "arrow": pd.read_feather}
        before, after = read[suffix](name), read[out[2:]](out)
        pd.testing.assert_frame_equal(after[before.columns], before)
    elif tool == "polars":
        read = {"csv": pl.read_csv, "parquet": pl.read_parquet, "arrow": pl.read_ipc}
        assert_frame_equal(read[out[2:]](out).select(table.column_names), read[suffix](name))
    elif tool == "duckdb":
        assert duck_rows(out, table.column_names) == duck_rows(name, table.column_names)
    else:
        assert written.select(table.column_names) == (
            pyarrow.csv.read_csv(name) if suffix == "csv" else table
        )
    if table is TABLE:
        assert written["user_bucket"].to_pylist()[::3] == [{"age": 0, "home": {"lat": 0}}, None]


def interval(*parts):
    return pa.array([pa.MonthDayNano(each) for each in parts], pa.month_day_nano_interval())


def extension(kind, values):
    return kind.wrap_array(pa.array(values, kind.storage_type))


# Each with its largest value if it is a feature, or else what the message calls it.
TYPES = {
    "null": (pa.nulls(2), None),
    "float16": (pa.array(np.array([1, 2], "f2")), 2),
    "decimal32": (pa.array([1, 2], pa.decimal32(5, 1)), 2),
    "decimal256": (pa.array([1, 2**64 - 1], pa.decimal256(50, 0)), 2**64 - 1),
    "whole_decimal": (pa.array([-1, LARGE], pa.decimal128(38, 0)), LARGE),
    "date64": (pa.array([0, 86_400_000], pa.date64()), "1970-01-02T00:00:00.000"),
    "time32": (pa.array([1, 2], pa.time32("ms")), "00:00:00.002"),
    "interval": (interval([0, 0, 1], [0, 1, 0]), "PT86400S"),
    "runs": (pa.compute.run_end_encode(pa.array([1, 2])), 2),
    "list_view": (pa.array([[1], [3, 2]], pa.list_view(pa.int8())), 3),
    "large_list_view": (pa.array([[1], [3, 2]], pa.large_list_view(pa.int8())), 3),
    "fixed_list": (pa.array([[1, 0], [3, 2]], pa.list_(pa.int8(), 2)), 3),
    "tensor": (extension(pa.fixed_shape_tensor(pa.int8(), [2]), [[1, 0], [3, 2]]), 3),
    "bool8": (extension(pa.bool8(), [0, 1]), True),
    "string_view": (pa.array(["a", "b"], pa.string_view()), "text"),
    "large_string": (pa.array(["a", "b"], pa.large_string()), "text"),
    "views": (
        pa.DictionaryArray.from_arrays(
            pa.array([0, 1], "uint32"), pa.array(["a", "b"], pa.string_view())
        ),
        "text",
    ),
    "uuid": (extension(pa.uuid(), [uuid.UUID(int=i).bytes for i in (1, 2)]), "text"),
    "binary": (pa.array([b"\xff", b"b"]), "binary"),
    "binary_view": (pa.array([b"a", b"b"], pa.binary_view()), "binary"),
    "fixed_binary": (pa.array([b"a", b"b"], pa.binary(1)), "fixed_size_binary[1]"),
    "words": (pa.array([["a"], ["b"]]), "list<item: string>"),
    "records": (pa.array([[{"a": 1}], [{"a": 2}]]), "list<item: struct<a: int64>>"),
    "labels": (pa.array([{"a": "x"}, {"a": "y"}]), "struct<a: string>"),
    "opaque": (extension(pa.opaque(pa.int8(), "money", "vendor"), [1, 2]), "vendor"),
    "union": (
        pa.UnionArray.from_sparse(
            pa.array([0, 1], "int8"), [pa.array([1, 2]), pa.array(["a", "b"])]
        ),
        "sparse_union",
    ),
}


@pytest.mark.parametrize("name", TYPES)
@pytest.mark.slow
def test_every_arrow_type_is_a_feature_or_named_and_is_a_key_and_is_copied(name, command):
    column, largest = TYPES[name]
    pyarrow.feather.write_feather(pa.table({"x": [1, 2], "c": column}), "t.arrow")
    done = command("quantiles", "t.arrow", "--at", 1, "--output", "-")
    if "c" in (found := features(done.out)):
        assert found["c"]["quantiles"] == [largest] * (name != "null")
    else:
        assert f"Columns left out as {largest}" in done.err
    keyed = bq.FeatureQuantiles.from_json(
        command("quantiles", "t.arrow", "--at", 1, "--by", "c", "--output", "-").out
    )
    assert sorted(f.max for f in keyed.features) == ([2] if name == "null" else [1, 2])
    command("boundaries", "t.arrow", "--output", "cuts.json")
    for output in ("o.csv", "o.parquet"):
        command("bucketize", "t.arrow", "--boundaries", "cuts.json", "--output", output)
    assert len(Path("o.csv").read_text().splitlines()) == 3
    spelled = {
        "interval": [{"months": 0, "days": d, "nanoseconds": 1 - d} for d in (0, 1)],
        "union": ["1", '"b"'],
    }
    assert pq.read_table("o.parquet")["c"].to_pylist() == spelled.get(name, column.to_pylist())


@pytest.mark.slow
def test_parquets_own_types_come_back_to_duckdb(command):
    columns = (
        '1 AS x, INTERVAL 14 MONTH AS age, uuid() AS id, \'{"a": '
        "1}'::JSON AS doc, 'a'::ENUM ('a') AS choice"
    )
    duckdb.connect().sql(f"COPY (SELECT {columns}) TO 't.parquet'")
    assert "'age': a span counts months" in command("boundaries", "t.parquet", status=1).err
    for output in ("o.parquet", "o.csv"):
        command("nth", "t.parquet", "--n", 0, "--columns", "x", "--output", output)
    names = ["age", "choice", "id", "doc"]
    assert (
        duck_rows("o.parquet", names) == duck_rows("t.parquet", names)
        and "P14M0DT0S" in Path("o.csv").read_text()
    )


@pytest.mark.parametrize(
    ("frequency", "start"), [("M", "2024-02-01"), ("Q", "2024-01-01"), ("W", "2024-02-12")]
)
@pytest.mark.sampled(3)
def test_a_period_is_the_time_that_it_starts_at(frequency, start, command):
    before = pd.DataFrame(
        {"p": pd.period_range("2024-02-14", periods=2, freq=frequency), "x": [1, 2]}
    )
    before.to_parquet("t.parquet")
    kind = (table := pq.read_table("t.parquet"))["p"].type
    notes = {
        "ARROW:extension:name": "pandas.period",
        "ARROW:extension:metadata": kind.__arrow_ext_serialize__(),
    }
    unregistered = pa.table(
        [table["p"].chunk(0).storage], pa.schema([pa.field("p", pa.int64(), metadata=notes)])
    )
    (summaries := bq.FeatureSummaries()).add(unregistered)
    assert str(summaries["p"].min) == start
    command("boundaries", "t.parquet", "--output", "cuts.json")
    assert features(Path("cuts.json").read_text())["p"]["min"] == start
    command("bucketize", "t.parquet", "--boundaries", "cuts.json", "--output", "o.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("o.parquet")[["p", "x"]], before)


def test_pandas_missing_markers_are_null():
    summaries = bq.FeatureSummaries(by="k")
    summaries.add(
        [
            {"k": k, "x": x, "m": {"a": x}}
            for k, x in [(pd.NA, pd.NA), (pd.NaT, 1), (None, pd.NaT), (np.nan, 2)]
        ]
    )
    assert summaries.key == {"k": None}
    assert [(each.count, each.missing) for each in summaries.values()] == [(2, 2), (2, 2)]
