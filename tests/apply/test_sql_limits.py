"""A query fits its engine, or is refused."""

import re
import sqlite3
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
import sqlglot

import beam_quantiles as bq


def wide(num_features, num_boundaries):
    values = np.random.default_rng(0).normal(size=(num_features, num_boundaries))
    return bq.Boundaries({f"feature_{number}": np.sort(row) for number, row in enumerate(values)})


@pytest.mark.parametrize("encode", ["bucket", "label"])
@pytest.mark.slow
def test_fifty_features_of_255_boundaries_fit_bigquery(encode):
    assert len(wide(50, 255).to_sql("bigquery", "t", encode=encode)) < 1_024_000


@pytest.mark.slow
def test_a_longer_query_is_refused():
    with pytest.raises(bq.UsageError, match="characters, and bigquery allows 1,024,000"):
        wide(50, 255).to_sql("bigquery", "t", encode="interpolated")


@pytest.mark.parametrize("encode", ["bucket", "label"])
def test_range_bucket_gives_pythons_buckets(encode):
    """BigQuery's query in DuckDB, with RANGE_BUCKET as BigQuery's documents define it."""
    boundaries = [-np.inf, *np.arange(-4, 5) / 3, 1e22, np.inf]
    cuts = bq.Boundaries({"x": boundaries})
    rows = pa.table({"x": [*boundaries, *np.nextafter(boundaries, -np.inf), np.nan, None]})
    query = cuts.to_sql("bigquery", "rows", encode=encode, missing="bucket")
    assert "RANGE_BUCKET" in query

    def as_in_duckdb(node):
        if isinstance(node, sqlglot.exp.RangeBucket):
            return sqlglot.exp.Anonymous(
                this="count_up_to", expressions=[node.this, node.expression]
            )
        if isinstance(node, sqlglot.exp.Bracket):  # OFFSET counts from 0, and DuckDB from 1
            assert node.args["offset"] == 0
            [position] = node.expressions
            return sqlglot.exp.Anonymous(this="list_extract", expressions=[node.this, position + 1])
        if isinstance(node, sqlglot.exp.Literal) and node.is_number and not node.is_int:
            return sqlglot.exp.cast(sqlglot.exp.Literal.string(node.this), "DOUBLE")
        return node

    tree = sqlglot.parse_one(query, "bigquery")
    for _ in range(3):  # a pass does not enter what it has replaced
        tree = tree.transform(as_in_duckdb)
    database = duckdb.connect()
    database.sql(
        "CREATE MACRO count_up_to(point, boundaries) AS len(list_filter(boundaries, lambda b: "
        "b <= point))"
    )
    database.register("rows", rows)
    found = [row[-1] for row in database.sql(tree.sql("duckdb")).fetchall()]
    assert found == cuts.apply(rows, encode=encode, missing="bucket")[f"x_{encode}"].to_pylist()


@pytest.mark.parametrize(
    ("dialect", "limit"), [("sqlite", "2,000"), ("postgres", "1,664"), ("bigquery", "10,000")]
)
@pytest.mark.sampled(3)
def test_more_columns_than_the_engine_allows(dialect, limit):
    with pytest.raises(bq.UsageError, match=f"columns, and {dialect} allows {limit}"):
        wide(int(limit.replace(",", "")) // 2 + 1, 1).to_sql(dialect, "t")


@pytest.mark.slow
def test_sqlite_takes_as_many_columns_as_we_allow():
    cuts = wide(1_000, 1)
    database = sqlite3.connect(":memory:")
    database.execute(f"CREATE TABLE t ({', '.join(cuts)})")
    assert len(database.execute(cuts.to_sql("sqlite", "t")).description) == 2_000


@pytest.mark.parametrize(
    ("name", "quoted"), [("a\\", r"`a\\`"), ("a`b", r"`a\`b`"), ("a\nb", r"`a\nb`")]
)
def test_bigquery_names_are_escaped_as_its_strings_are(name, quoted):
    """Older versions of sqlglot let such a name end its own quotes."""
    assert f"_rows.{quoted} IS NULL" in bq.Boundaries({name: [1]}).to_sql("bigquery", "t")


def test_bigquery_compares_a_float_key_of_a_text_file_by_value(command):
    Path("t.csv").write_text("k,x\n0.7999999999999999,1\n0.7999999999999999,2\n")
    command("boundaries", "t.csv", "--by=k", "--num-buckets=2", "--output=cuts.json")

    query = " ".join(bq.Boundaries.load("cuts.json").to_sql("bigquery").split())

    assert re.search(
        r"SAFE_CAST\(TO_JSON_STRING\(\S+\) AS FLOAT64\) IN \(CAST\('0.7999999999999999'", query
    )
