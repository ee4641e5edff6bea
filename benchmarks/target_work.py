"""The work that `targets.py` times.

Each function in `WORK` prepares its input, and returns the function that is timed.
"""

import functools
import pickle
import sys

import apache_beam as beam
import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.json
import pyarrow.parquet as pq
from measure import CACHE

import beam_quantiles as bq

AT = [0.5, 0.9, 0.99]
SIZE = 10_000_000
BATCH = 65_536
FIVE = [f"x{i}" for i in range(5)]


def normal_table(rows, width, **others):
    """Each of the `others` is a column of whole numbers below that."""
    rng = np.random.default_rng(0)
    columns = {f"x{i}": rng.normal(size=rows) for i in range(width)}
    return pa.table(columns | {name: rng.integers(0, end, rows) for name, end in others.items()})


def cached(name, write):
    """The path of an input, which is written the first time."""
    path = CACHE / "targets" / name
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        write(path.with_name("unfinished"))
        path.with_name("unfinished").rename(path)
    return str(path)


def parquet_file(rows, width, **others):
    name = "-".join(map(str, [rows, width, *others, *others.values()]))
    return cached(
        f"{name}.parquet", lambda path: pq.write_table(normal_table(rows, width, **others), path)
    )


def job(build):
    def run():
        with beam.Pipeline("FnApiRunner") as pipeline:
            build(pipeline)

    return run


def quantiles_of(path, **options):
    return job(lambda p: p | bq.ReadTable(path) | bq.QuantilesAt(AT, **options).as_tables())


# Adding.


def adding_to_features(is_read):
    batches = normal_table(2_000_000, 20).to_batches(10_000)

    def run():
        summaries = bq.FeatureSummaries()
        for batch in batches:
            summaries.add(batch)
            if is_read:
                summaries["x0"].quantiles(0.5)
        summaries.quantiles(AT)

    return run


# Parquet.


def with_polars(path, by=None):
    names = [name for name in pq.read_schema(path).names if name != by]
    quantiles = [pl.col(name).quantile(p).alias(f"{name} {p}") for name in names for p in AT]
    if by:
        return lambda: pl.scan_parquet(path).group_by(by).agg(quantiles).collect()
    return lambda: pl.scan_parquet(path).select(quantiles).collect()


def with_duckdb(path):
    quantiles = ", ".join(f"approx_quantile({name}, {AT})" for name in pq.read_schema(path).names)
    query = f"SELECT {quantiles} FROM read_parquet(?)"
    return lambda: duckdb.connect(config={"threads": 1}).sql(query, params=[path]).fetchall()


def small_files(has_times):
    def write(folder):
        folder.mkdir()
        table = normal_table(1_000_000, 5, at=10**15)
        if has_times:
            table = table.set_column(5, "at", table["at"].cast(pa.timestamp("us")))
        for i in range(1_000):
            pq.write_table(table.slice(1_000 * i, 1_000), folder / f"{i}.parquet")

    return quantiles_of(cached(f"small-{has_times}", write))


# Text and dicts.


def csv_file():
    return cached("t.csv", lambda path: pyarrow.csv.write_csv(normal_table(SIZE, 5), path))


def json_file():
    def write(path):
        table = normal_table(2_000_000, 5, n=1_000, service=20)
        names = pa.array([f"service-{i}" for i in range(20)]).take(table["service"])
        pl.from_arrow(table.set_column(6, "service", names)).write_ndjson(path)

    return cached("t.jsonl", write)


def only_reading(open_file, path):
    """In batches, as a whole table's time would depend on how fast the machine gives memory."""
    return lambda: sum(len(batch) for batch in open_file(path))


def dict_rows():
    sys.benchmark_rows = normal_table(600_000, 20).to_pylist()  # so that they are not pickled
    return sys.benchmark_rows


def quantiles_of_dicts():
    dict_rows()
    rows = beam.FlatMap(lambda _: sys.benchmark_rows).with_output_types(dict)
    return job(lambda p: p | beam.Create([0]) | rows | bq.QuantilesAt(AT))


def converting_dicts():
    rows = dict_rows()
    return lambda: [pa.Table.from_pylist(rows[i : i + 10_000]) for i in range(0, len(rows), 10_000)]


# Windows.


def in_windows(count):
    """A window has 40,000 rows where there are 50, and 1,000 where there are more."""
    path = windowed_file(count)
    windows = beam.window.FixedWindows(1)
    window_by = bq.WindowBy("at", windows)
    quantiles = bq.QuantilesAt(AT, columns=FIVE, by="key").as_tables()
    return job(lambda p: p | bq.ReadTable(path) | window_by | quantiles)


def windowed_file(count):
    return parquet_file(2_000_000 if count == 50 else 1_000 * count, 5, key=20, at=count)


# Results that were saved.


def keyed_summaries():
    summaries = bq.FeatureSummaries(by="key")
    summaries.add(pq.read_table(parquet_file(2_000_000, 5, key=3_000)))
    return summaries


def comparing(on_summaries):
    """Both sides are the rows, or the table of their summaries."""
    path = parquet_file(2_000_000, 5, key=3_000)
    if on_summaries:
        name = f"summaries-{bq.__version__}.parquet"
        path = cached(name, lambda path: pq.write_table(keyed_summaries().to_arrow(), path))

    def build(pipeline):
        current = pipeline | bq.ReadTable(path)
        if on_summaries:
            current |= bq.AsSummaries(by="key")
        return current | bq.Compare(path, by="key").as_tables()

    return job(build)


def applying(is_loaded):
    cuts = keyed_summaries().boundaries(10)
    if is_loaded:
        cuts = bq.Boundaries.from_json(cuts.to_json())
    batches = pq.read_table(parquet_file(2_000_000, 5, key=3_000)).to_batches(BATCH)
    return lambda: [cuts.apply(batch) for batch in batches]


# The parts that those jobs cannot avoid.


def decoding(path):
    def run():
        for _ in pq.ParquetFile(path, pre_buffer=False).iter_batches(4 * BATCH):
            pass

    return run


def grouping_and_sorting():
    table = pq.read_table(parquet_file(SIZE, 5, key=300)).combine_chunks()

    def run():
        order = table["key"].to_numpy().astype(np.int16).argsort(kind="stable")
        for name in FIVE:
            by_key = table[name].to_numpy()[order]
            by_key[: SIZE // 300 * 300].reshape(300, -1).sort()

    return run


def handing_over_dicts():
    dict_rows()
    rows = beam.FlatMap(lambda _: sys.benchmark_rows).with_output_types(dict)
    return job(lambda p: p | beam.Create([0]) | rows | beam.FlatMap(lambda _: None))


def reading_one_summary():
    """As often as `adding_to_features` does."""
    summary = bq.QuantileSummary()
    summary.add(np.random.default_rng(0).normal(size=1_000_000))

    def run():
        for _ in range(200):
            summary.add(0.0)
            summary.quantiles(0.5)

    return run


def pickling():
    return functools.partial(pickle.dumps, keyed_summaries())


def unpickling():
    return functools.partial(pickle.loads, pickle.dumps(keyed_summaries()))


WORK = {
    "parquet": lambda: quantiles_of(parquet_file(SIZE, 10)),
    "parquet by Polars": lambda: with_polars(parquet_file(SIZE, 10)),
    "300 keys": lambda: quantiles_of(parquet_file(SIZE, 5, key=300), by="key"),
    "300 keys by Polars": lambda: with_polars(parquet_file(SIZE, 5, key=300), "key"),
    "30,000 keys": lambda: quantiles_of(parquet_file(SIZE, 5, key=30_000), by="key"),
    "30,000 keys by Polars": lambda: with_polars(parquet_file(SIZE, 5, key=30_000), "key"),
    "wide": lambda: quantiles_of(parquet_file(10_000, 1_000)),
    "wide by DuckDB": lambda: with_duckdb(parquet_file(10_000, 1_000)),
    "csv": lambda: quantiles_of(csv_file()),
    "csv read": lambda: only_reading(pyarrow.csv.open_csv, csv_file()),
    "json": lambda: quantiles_of(json_file()),
    "json read": lambda: only_reading(pyarrow.json.open_json, json_file()),
    "dicts": quantiles_of_dicts,
    "dicts converted": converting_dicts,
    "50 windows": lambda: in_windows(50),
    "50 windows as keys": lambda: quantiles_of(windowed_file(50), columns=FIVE, by=["key", "at"]),
    "2,000 windows": lambda: in_windows(2_000),
    "200 windows": lambda: in_windows(200),
    "compare summaries": lambda: comparing(on_summaries=True),
    "compare rows": lambda: comparing(on_summaries=False),
    "apply loaded": lambda: applying(is_loaded=True),
    "apply fitted": lambda: applying(is_loaded=False),
    "small files with times": lambda: small_files(has_times=True),
    "small files": lambda: small_files(has_times=False),
    "add and read": lambda: adding_to_features(is_read=True),
    "add only": lambda: adding_to_features(is_read=False),
    "ten rows": lambda: quantiles_of(parquet_file(10, 10)),
    "parquet decoded": lambda: decoding(parquet_file(SIZE, 10)),
    "300 keys decoded": lambda: decoding(parquet_file(SIZE, 5, key=300)),
    "300 keys sorted": grouping_and_sorting,
    "dicts handed over": handing_over_dicts,
    "one summary read": reading_one_summary,
    "summaries pickled": pickling,
    "summaries unpickled": unpickling,
}
