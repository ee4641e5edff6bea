"""Awkward boundaries and values, and what each must give, worked out in exact arithmetic."""

import math
import sqlite3

import duckdb
import numpy as np
import pyarrow as pa
import pytest

import beam_quantiles as bq
from beam_quantiles.api import in_memory
from beam_quantiles.apply.encoding import labels
from beam_quantiles.columns.batch import Batch
from beam_quantiles.sketch.options import Options

ENCODINGS = [(name, None) for name in ("bucket", "label", "woe", "mean", "interpolated")]
ENCODINGS += [("bucket", "bucket"), ("label", "bucket")]
NAME = "a \"b\" 'c' `d`; -- \\ /* é\n"
TEXTS = [
    "it's",
    'a"b',
    "x\\",
    "'); DROP TABLE t; --",
    "%",
    "é\n\t",
    "${x}",
    "7",
    "",
    " ",
    "A",
    "a",
    "-",
]
FLOATS = [
    -math.inf,
    -1e308,
    -(2.0**63),
    -1.5,
    0.0,
    5e-324,
    1e-45,
    0.1,
    0.7,
    1 / 3,
    2.0**24,
    2.0**53,
    1e18,
    1e308,
    math.inf,
]
WHOLE = [
    -(2**63),
    -(2**62) - 1,
    -(2**53) - 1,
    -999,
    0,
    2**24 + 1,
    2**53,
    2**53 + 1,
    10**18,
    2**62 + 1,
    2**63 - 1,
]
NUMBERS = {
    "f8": pa.float64(),
    "f4": pa.float32(),
    "i8": pa.int64(),
    "i4": pa.int32(),
    "bool": pa.bool_(),
}
TIMES = {
    "zoned": pa.timestamp("us", "America/New_York"),
    "local": pa.timestamp("ms"),
    "day": pa.date32(),
}
SPANS = {"clock": pa.time64("us"), "span": pa.duration("us")}


def awkward(rng, kind, size):
    """Values that lie on, and next to, each other."""
    if kind == pa.bool_():
        return pa.array(rng.random(size) < 0.5, mask=rng.random(size) < 0.1)
    if pa.types.is_floating(kind):
        with np.errstate(over="ignore"):
            values = rng.choice(
                [*FLOATS, math.nan, -0.0, -999.0, *rng.normal(size=5)], size
            ).astype(kind.to_pandas_dtype())
            values = np.nextafter(
                values, values + rng.choice([-1, 0, 0, 1], size).astype(values.dtype) * 3e38
            )
        return pa.array(values, mask=rng.random(size) < 0.05)
    bits = kind.bit_width - 1
    centres = (
        WHOLE
        if pa.types.is_integer(kind)
        else [1, 1383458400 * 10**6]
        if kind == TIMES["zoned"]
        else [1, 20_000]
    )
    values = [
        min(max(int(rng.choice(centres)) + int(rng.integers(-1, 2)), -(2**bits)), 2**bits - 1)
        for _ in range(size)
    ]
    return pa.array(values, f"int{bits + 1}", mask=rng.random(size) < 0.05).view(kind)


def case(seed, kinds, by=None):
    """Boundaries with figures, and rows to serve.

    Numbers are also served in other types than they were fitted in.
    """
    rng, tables = np.random.default_rng(seed), []
    for keys in (TEXTS[:3], TEXTS[:4]):
        columns = {name: awkward(rng, kind, 160) for name, kind in kinds.items()}
        columns |= {NAME: awkward(rng, pa.float64(), 160), "text": rng.choice([*TEXTS, None], 160)}
        columns |= {
            "code": pa.array(rng.choice(WHOLE, 160), mask=rng.random(160) < 0.1),
            "y": rng.random(160) < 0.4,
        }
        tables.append(
            pa.table(columns | {"k": rng.choice([*keys, None], 160), "n": rng.integers(0, 2, 160)})
        )
    fitted, served = tables
    for name, kind in {"f4": "f8", "f8": "i8", "i8": "f4", "i4": "f8"}.items() if seed % 2 else ():
        served = served.set_column(
            served.column_names.index(name), name, awkward(rng, NUMBERS[kind], 160)
        )
    special = {"f8": [-999], "f4": [0.1], "i8": [-999, 10**18], "text": ["-"]}
    options = {"columns": [*kinds, NAME], "categorical": ["text", "code"], "special": special}
    summaries = bq.FeatureSummaries(by=by, **options)
    summaries.add(fitted)
    cuts = summaries.boundaries(int(rng.integers(8, 12 if by else 30)))
    return in_memory.measured(cuts, Batch(fitted), "y", Options(), None), served.drop_columns("y")


def expected(cuts, table, encode, missing):
    """For each feature that the encoding is for, its new column."""
    features = {(tuple((f.key or {}).values()), f.name): f for f in cuts.features}
    keys = [tuple(row[name] for name in cuts.by) for row in table.to_pylist()]
    found = {}
    for name in (name for name in cuts if encode != "interpolated" or name not in ("text", "code")):
        column = table[name].combine_chunks()
        plain = (
            column.view(f"int{column.type.bit_width}")
            if pa.types.is_temporal(column.type)
            else column
        )
        pairs = zip(keys, plain.to_pylist(), strict=True)
        found[name] = [
            _truth(features.get((key, name)), x, column.type, encode, missing) for key, x in pairs
        ]
    return found


def _figure(buckets, bucket, field):
    """A bucket that had no rows gives no evidence, and the mean of all rows."""
    known = [each for each in buckets if each[field] is not None]
    if buckets[bucket]["count"] or not known:
        return buckets[bucket][field]
    if field != "mean":
        return 0
    total = sum(each["weight"] * each["mean"] for each in known)
    return pytest.approx(total / sum(each["weight"] for each in known), rel=1e-14)


def _truth(feature, x, kind, encode, missing):
    if feature is None:
        return None
    special, counted = feature.special or [], feature.type == "category"
    special = [float(np.float32(v)) if kind == pa.float32() else v for v in special]
    exact_x = x
    if feature.type == "float32" and x is not None:
        with np.errstate(over="ignore"):
            x, *special = (float(np.float32(v)) for v in (x, *special))
    edges = (
        feature.values
        if counted
        else (
            feature.values.view("i8") if feature.values.dtype.kind in "mM" else feature.values
        ).tolist()
    )
    size = len(edges) + (not counted)
    if x is None or x != x:
        bucket = size + len(special) if missing or encode in ("woe", "mean") else None
    elif x in special:
        bucket = size + special.index(x)
    else:
        bucket = (
            next((i for i, own in enumerate(edges) if x in own), size - 1)
            if counted
            else sum(e <= x for e in edges)
        )
    if bucket is None or encode == "bucket":
        return bucket
    if encode != "interpolated":
        field = {"woe": "weight_of_evidence", "mean": "mean"}.get(encode)
        return _figure(feature.buckets, bucket, field) if field else labels(feature)[bucket]
    if not 0 < bucket < len(edges):
        return None if bucket > len(edges) else float(bucket > 0) if edges else 0.5
    # Those are large enough for seconds to be rounded.
    unit = 10**6 if kind == TIMES["zoned"] else 1
    low, width = edges[bucket - 1] / unit, edges[bucket] / unit - edges[bucket - 1] / unit
    return (bucket - 1 + (max(exact_x / unit - low, 0) / width if 0 < width < math.inf else 0)) / (
        len(edges) - 1
    )


def assert_same(found, truth, encode, route):
    for name, values in truth.items():
        own = [None if x is None or x != x else x for x in found[f"{name}_{encode}"]]
        assert own == (pytest.approx(values, abs=1e-9) if encode == "interpolated" else values), (
            route,
            name,
        )


def check_sql(run, dialect, cuts, table):
    """`run(query)` gives the columns of its result, in the order of the rows."""
    for encode, missing in ENCODINGS:
        truth = expected(cuts, table, encode, missing)
        query = cuts.to_sql(dialect, "t", encode=encode, missing=missing, columns=list(truth))
        assert_same(run(query), truth, encode, dialect)


def columns_of(cursor):
    return dict(
        zip(
            [each[0] for each in cursor.description],
            zip(*cursor.fetchall(), strict=True),
            strict=True,
        )
    )


def on_duckdb(table):
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET TimeZone = 'Asia/Kolkata'")
    connection.from_arrow(table).create("t")
    return lambda query: pa.table(connection.sql(query)).to_pydict()


def on_sqlite(table):
    connection = sqlite3.connect(":memory:")
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in table.column_names)
    connection.execute(f"CREATE TABLE t ({names})")
    rows = zip(*table.to_pydict().values(), strict=True)
    connection.executemany(f"INSERT INTO t VALUES ({', '.join('?' * table.num_columns)})", rows)
    return lambda query: columns_of(connection.execute(query))


def assert_on_every_route(cuts, table, name, expected):
    new_name = f"{name}_bucket"
    assert cuts.apply(table)[new_name].to_pylist() == expected
    assert [cuts.apply(row)[new_name] for row in table.to_pylist()] == expected
    assert on_duckdb(table)(cuts.to_sql("duckdb", "t"))[new_name] == expected
    assert list(on_sqlite(table)(cuts.to_sql("sqlite", "t"))[new_name]) == expected
