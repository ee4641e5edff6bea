"""The same boundaries give the same answers on every route."""

import concurrent.futures
import datetime
import decimal
import pickle
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest
import sqlglot
from sqlglot import exp
from support import serving
from support.serving import ENCODINGS, NUMBERS, SPANS, TEXTS, TIMES

import beam_quantiles as bq
from beam_quantiles.sklearn import Bucketizer


@pytest.mark.parametrize(("seed", "by"), list(enumerate([None, None, "k", ["n", "k"]])))
@pytest.mark.slow
def test_arrow_rows_sql_and_scikit_learn_agree(seed, by):
    cuts, table = serving.case(seed, NUMBERS | TIMES | SPANS, by)
    for encode, missing in ENCODINGS:
        truth = serving.expected(cuts, table, encode, missing)
        how = {"encode": encode, "missing": missing, "columns": list(truth)}
        serving.assert_same(cuts.apply(table, **how).to_pydict(), truth, encode, "Arrow")
        rows = table.to_pylist()
        for row, narrow in zip(rows, table["f4"].to_numpy(), strict=True):
            row["f4"] = narrow  # as a Python float it would be a float64
        for row, narrow in zip(rows, table["i8"].to_numpy(), strict=True) if seed % 2 else ():
            row["i8"] = narrow
        rows = [cuts.apply(row, **how) for row in rows]
        serving.assert_same(
            {name: [row[name] for row in rows] for name in rows[0]}, truth, encode, "rows"
        )
        if encode != "interpolated":
            step = Bucketizer.from_boundaries(cuts, encode=encode, missing=missing)
            found = dict(zip(step.get_feature_names_out(), step.transform(table).T, strict=True))
            serving.assert_same(found, truth, encode, "scikit-learn")
    serving.check_sql(serving.on_duckdb(table), "duckdb", cuts, table)
    cuts, table = serving.case(seed, NUMBERS, by)
    wide = pa.schema(
        [
            field.with_type(pa.float64()) if field.type == pa.float32() else field
            for field in table.schema
        ]
    )
    # It has no float32.
    serving.check_sql(serving.on_sqlite(table), "sqlite", cuts, table.cast(wide))


@pytest.mark.parametrize("dialect", ["bigquery", "duckdb", "postgres", "spark"])
@pytest.mark.slow
def test_every_dialect_parses_and_keeps_text_as_text(dialect):
    cuts, _ = serving.case(0, NUMBERS | TIMES, "k")
    for encode in ("label", "interpolated"):
        columns = [name for name in cuts if encode == "label" or name not in ("text", "code")]
        [query] = sqlglot.parse(
            cuts.to_sql(dialect, ["a b", "t; --"], encode=encode, columns=columns), dialect
        )
        assert query.named_selects == ["*", *(f"{name}_{encode}" for name in columns)]
        assert [(table.db, table.name) for table in query.find_all(exp.Table)] == [("a b", "t; --")]
        assert {literal.this for literal in query.find_all(exp.Literal)} >= set(TEXTS[:3])


@pytest.mark.parametrize(
    ("given", "dialect", "message"),
    [
        ({"t": np.array([1], "M8[ns]")}, "duckdb", "feature 't': it has a time with nanoseconds"),
        ({"t": np.array([1], "M8[s]")}, "sqlite", "feature 't': sqlite has no type for timestamp"),
        ({"t": np.array([1], "m8[s]")}, "spark", "spark has no type for duration"),
        ({"t": np.array(["12000-01-01"], "M8[D]")}, "postgres", "outside the years"),
        ({"u": [2**64 - 1]}, "sqlite", "feature 'u': sqlite has no integer"),
        ({"c": [["a", 1], []]}, "duckdb", "feature 'c': .* several types"),
        ({"c": [["a\0"], []]}, "postgres", "NUL"),
        ({"x" * 60: [1]}, "postgres", "would cut the name"),
        ({"${x}": [1]}, "spark", "cannot have the name"),
        ({"x": [1]}, "oracle", "dialect must be one of"),
        ({"x": np.arange(100_001)}, "duckdb", "the limit is 100,000"),
    ],
)
def test_what_sql_cannot_do_is_refused_by_name(given, dialect, message):
    with pytest.raises(bq.UsageError, match=message):
        bq.Boundaries(given).to_sql(dialect, "t")


def test_unsigned_and_empty_columns_in_sql():
    summaries = bq.FeatureSummaries(columns=["u", "none"], special=[-1])
    summaries.add(
        pa.table({"u": pa.array([1, 2**63 + 1, 2**64 - 1], pa.uint64()), "none": pa.nulls(3)})
    )
    cuts = summaries.boundaries(3)
    table = pa.table(
        {
            "u": pa.array([2**63, 2**63 + 1, 2**64 - 2, 2**64 - 1], pa.uint64()),
            "none": [1, None, -1, np.nan],
        }
    )
    assert repr(serving.on_duckdb(table)(cuts.to_sql("duckdb", "t"))) == repr(
        cuts.apply(table).to_pydict()
    )
    assert cuts.apply(table)["u_bucket"].to_pylist() == [0, 1, 1, 2]


@pytest.mark.slow
def test_the_command_prints_sql_without_beam(command):
    (cuts := bq.Boundaries({"x": [1.5], "c": [["é"], []]})).save("cuts.json")
    code = (
        "import sys; from beam_quantiles.cli.main import main; main(); "
        "assert 'apache_beam' not in sys.modules"
    )
    flags = ["sql", "cuts.json", "--dialect=bigquery", "--table=p.d.events", "--encode=label"]
    printed = subprocess.check_output([sys.executable, "-c", code, *flags]).decode()
    assert printed == cuts.to_sql("bigquery", "p.d.events", encode="label") + "\n"
    assert "has no weight_of_evidence" in command(*flags[:-1], "--encode=woe", status=2).err
    assert "unrecognized" in command(*flags, "--runner=x", status=2).err


@pytest.mark.slow
def test_one_row_needs_no_beam():
    code = (
        "import sys, beam_quantiles as bq; assert bq.Boundaries({'x': [1]}).apply({'x': "
        "2})['x_bucket'] == 1"
    )
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'apache_beam' not in sys.modules"], check=True
    )


def test_rows_from_many_threads():
    cuts, table = serving.case(0, NUMBERS | TIMES, "k")
    rows, interval = table.to_pylist() * 4, sys.getswitchinterval()
    alone = [repr(cuts.apply(row)) for row in rows]
    sys.setswitchinterval(1e-6)
    try:
        with concurrent.futures.ThreadPoolExecutor(8) as pool:
            assert list(map(repr, pool.map(pickle.loads(pickle.dumps(cuts)).apply, rows))) == alone
    finally:
        sys.setswitchinterval(interval)


def test_unusual_values_in_a_row_go_the_way_of_a_batch():
    summaries = bq.FeatureSummaries()
    summaries.add(
        [{"x": i, "m": {"a": i}, "t": datetime.datetime(2026, 1, 1 + i)} for i in range(4)]
    )
    cuts, row = (
        summaries.boundaries(2),
        {"x": 3, "m": {"a": 0, "b": 1}, "t": datetime.date(2026, 1, 3)},
    )
    assert cuts.apply(row) == row | {"x_bucket": 1, "m_bucket": {"a": 0, "b": None}, "t_bucket": 1}
    for x in ([1, 2], decimal.Decimal("2.5"), np.uint8(1), True, None):
        own = row | {"x": x, "t": np.datetime64("2026-01-02T23:59:59.999999999")}
        assert cuts.apply(own) == cuts.apply([own])[0]
    for change, message in [
        ({"x": "3"}, "column 'x'.*text"),
        ({"t": 1}, "cannot be compared"),
        ({"x_bucket": 1}, "already has"),
    ]:
        with pytest.raises(ValueError, match=message):
            cuts.apply(row | change)
    with pytest.raises(bq.UsageError, match="no column 'x'"):
        cuts.apply({"m": {}, "t": None})


def test_results_cannot_be_edited_but_a_row_sees_a_merge():
    cuts = bq.Boundaries({"x": [1.0, 2.0], "c": [["a"], []]})
    row = {"x": 1.5, "c": "b", "y": 1}
    assert cuts.apply(row) == row | {"x_bucket": 1, "c_bucket": 1}
    with pytest.raises(ValueError, match="read-only"):
        cuts["x"][0] = 1.75
    with pytest.raises(AttributeError):
        cuts.features[0].values = np.array([0.0])
    cuts["c"][0].append("b")
    assert cuts["c"] == [["a"], []]
    cuts.merge(bq.Boundaries({"y": [0]}))
    assert cuts.apply(row) == row | {"x_bucket": 1, "c_bucket": 1, "y_bucket": 1}
