"""Many keys, beside DuckDB and Polars. All start from the same Parquet file."""

import functools
import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
from measure import command, kernels, one_core, race, show

import beam_quantiles as bq

AT = [0.5, 0.9, 0.99]
rng = np.random.default_rng(0)


def write(path, rows, width, keys=0, text=False):
    columns = {f"x{i}": rng.normal(size=rows) for i in range(width)}
    if keys:
        key = pa.array(rng.integers(0, keys, rows))
        columns["key"] = pa.array([f"user-{i}" for i in range(keys)]).take(key) if text else key
    pq.write_table(pa.table(columns), path)
    pq.write_table(pa.table(columns | {"w": rng.random(rows) + 0.1}), path.with_suffix(".weighted"))
    return [name for name in columns if name != "key"]


def ours(path, transform):
    rows = beam.metrics.Metrics.counter("benchmark", "rows")
    pipeline = beam.Pipeline("FnApiRunner")
    _ = (
        pipeline
        | bq.ReadTable(path)
        | transform.as_tables()
        | beam.Map(lambda table: rows.inc(len(table)))
    )
    [counter] = (
        pipeline.run()
        .metrics()
        .query(beam.metrics.MetricsFilter().with_namespace("benchmark"))["counters"]
    )
    return counter.result


def with_duckdb(path, names, keyed):
    quantiles = ", ".join(f"approx_quantile({name}, {AT})" for name in names)
    query = f"SELECT {'key, ' * keyed}{quantiles} FROM read_parquet(?) {'GROUP BY key' * keyed}"
    return duckdb.connect(config={"threads": 1}).sql(query, params=[str(path)]).to_arrow_table()


def with_polars(path, names):
    quantiles = [pl.col(name).quantile(p).alias(f"{name} {p}") for name in names for p in AT]
    return pl.scan_parquet(path).group_by("key").agg(quantiles).collect()


def by_keys(path):
    weighted = path.with_suffix(".weighted")
    for keys in (100, 10_000, 100_000):
        for text in (False, True):
            names = write(path, 2_000_000, 5, keys, text)
            quantiles = functools.partial(ours, path, bq.QuantilesAt(AT, by="key"))
            assert quantiles() == 5 * len(with_polars(path, names))
            others = {
                "boundaries": (path, bq.BucketBoundaries(10, by="key")),
                "weighted": (weighted, bq.QuantilesAt(AT, by="key", weight="w")),
                "both": (weighted, bq.BucketBoundaries(10, by="key", weight="w")),
            }
            runs = {"ours": kernels("numba")(quantiles), "numpy": kernels("numpy")(quantiles)}
            runs |= {
                name: kernels("numba")(functools.partial(ours, *each))
                for name, each in others.items()
            }
            runs["duckdb"] = functools.partial(with_duckdb, path, names, True)
            runs["polars"] = functools.partial(with_polars, path, names)
            s = race(runs, 5, warm_up=keys == 100 and not text)
            ratios = s["duckdb"] / s["ours"], s["duckdb"] / s["numpy"], s["ours"] / s["polars"]
            ratios += tuple(s[name] / s["ours"] for name in others)
            yield (
                f"{keys:,} {'text' if text else 'integer'}",
                *(f"{x:.2f}" for x in (s["ours"], *ratios)),
            )


def main():
    """One run of `million`, in a process whose memory is its own."""
    warm, path = sys.argv[1:]
    ours(warm, bq.QuantilesAt(AT, by="key", epsilon=0.1))
    start = time.perf_counter()
    ours(path, bq.QuantilesAt(AT, by="key"))
    print(time.perf_counter() - start)


def million(path):
    write(warm := path.with_name("warm"), 200_000, 2, 100)
    for rows in (2_000_000, 20_000_000):
        write(path, rows, 2, rows // 20)
        _, megabytes, out = kernels("numba")(command)(warm, path, main="keys")
        seconds = float(out)
        yield f"{rows:,}", f"{rows // 20:,}", f"{seconds:.2f}", f"{megabytes:,.0f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, one_core():
        file = Path(folder, "t.parquet")
        against = ["DuckDB's time over ours", "without numba", "ours over Polars'"]
        show(
            "2M rows of 5",
            ["keys", "seconds", *against, "boundaries", "weights", "both"],
            by_keys(file),
        )
        show("Rows of 2", ["rows", "keys", "seconds", "peak MB"], million(file))
