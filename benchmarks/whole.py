"""Whole jobs beside what a user with one machine would pick, or beside the least that any job must
do.
"""

import bisect
import contextlib
import functools
import io
import os
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import xgboost
from measure import kernels, one_core, race, show, with_each_kernel

import beam_quantiles as bq

sys.path.append(str(Path(__file__).resolve().parent.parent / "pipelines"))
import boosted_trees

AT, NAMES = [0.5, 0.9, 0.99], [f"x{i}" for i in range(20)]
rng = np.random.default_rng(0)


def table(rows, width):
    return pa.table({name: rng.normal(size=rows) for name in NAMES[:width]})


def run(build):
    with beam.Pipeline("FnApiRunner") as pipeline:
        build(pipeline)


def check(found, rows):
    assert {(feature.count, len(feature.values)) for feature in found.features} == {(rows, len(AT))}


def quantiles(source, rows):
    return lambda: run(lambda p: p | source() | bq.QuantilesAt(AT) | beam.Map(check, rows))


def lines(work, ours, peers, repeats=5):
    """`peers` maps a name to a function and the target for our time over its."""
    s = race(
        with_each_kernel(ours) | {name: function for name, (function, _) in peers.items()}, repeats
    )
    for name, (_, target) in peers.items():
        yield line(work, s["numba"], name, s[name], target, s["numpy"])


def line(work, ours, peer, theirs, target, without=None):
    ratio = (
        f"**{ours / theirs:.2f}, missed**"
        if target and ours / theirs > target
        else f"{ours / theirs:.2f}"
    )
    return [
        work,
        f"{ours:.2f}",
        peer,
        f"{theirs:.2f}",
        target or "",
        ratio,
        f"{without / theirs:.2f}" if without else "",
    ]


@functools.cache
def spark():
    from pyspark.sql import SparkSession

    os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
    settings = {
        "spark.ui.enabled": "false",
        "spark.driver.host": "127.0.0.1",
        "spark.ui.showConsoleProgress": "false",
    }
    return (
        SparkSession.builder.master("local[1]")
        .config(map=settings | {"spark.log.level": "ERROR"})
        .getOrCreate()
    )


def parquet(folder):
    pq.write_table(table(10_000_000, 10), path := str(folder / "t.parquet"))
    query = (
        f"SELECT {', '.join(f'approx_quantile({name}, {AT})' for name in NAMES[:10])} FROM "
        "read_parquet(?)"
    )
    work, ours = "10M rows of 10, Parquet", quantiles(lambda: bq.ReadTable(path), 10_000_000)
    peers = {
        "DuckDB": (
            lambda: duckdb.connect(config={"threads": 1}).sql(query, params=[path]).fetchall(),
            None,
        )
    }
    peers["Spark, local mode"] = (
        lambda: spark().read.parquet(path).approxQuantile(NAMES[:10], AT, 0.001),
        None,
    )
    yield from lines(work, ours, peers, 1)
    spark().stop()


def read_all(folder, kind):
    return pyarrow.dataset.dataset(folder, format=kind).to_table()


def small_files(folder):
    for kind, write in {"csv": pyarrow.csv.write_csv, "parquet": pq.write_table}.items():
        (own := folder / kind).mkdir()
        for i in range(1_000):
            write(table(1_000, 5), own / f"{i}.{kind}")
        peers = {"Arrow only reading them": (functools.partial(read_all, own, kind), 3)}
        ours = quantiles(functools.partial(bq.ReadTable, own), 1_000_000)
        yield from lines(f"1,000 {kind} files of 1,000 rows of 5", ours, peers)


@functools.cache
def elements(kind):
    """Made once and kept here, so that neither making nor decoding them is timed."""
    if kind == "dicts":
        return table(600_000, 20).to_pylist()
    return [pa.concat_batches([batch]) for batch in table(2_000_000, 20).to_batches(kind)]


@beam.ptransform_fn
def held(pipeline, kind):
    return pipeline | beam.Create([kind]) | beam.FlatMap(lambda kind: elements(kind))


def dicts(_):
    cuts = bq.Boundaries({name: np.sort(rng.normal(size=9)) for name in NAMES})
    edges = [(name, f"{name}_bucket", cuts[name].tolist()) for name in NAMES]
    by_hand = beam.Map(
        lambda row: row | {new: bisect.bisect_right(own, row[name]) for name, new, own in edges}
    )
    peers = {
        "a `Map` with a `bisect` loop": (lambda: run(lambda p: p | held("dicts") | by_hand), 1)
    }
    yield from lines(
        "`Bucketize` on 600,000 dicts of 20",
        lambda: run(lambda p: p | held("dicts") | bq.Bucketize(cuts)),
        peers,
        3,
    )
    elements.cache_clear()


def small_batches(_):
    small, large = (quantiles(functools.partial(held, size), 2_000_000) for size in (100, 65_536))
    yield from lines(
        "2M rows of 20 in Arrow batches of 100",
        small,
        {"ourselves on 65,536": (kernels("numba")(large), 1.5)},
    )
    elements.cache_clear()


def trainer(folder):
    x = table(10_000_000, 10)
    y = np.sin(x["x0"]) + x["x1"].to_numpy() * x["x2"].to_numpy() + rng.normal(size=len(x))
    pq.write_table(x.append_column("y", [y]), path := str(folder / "train.parquet"))
    del x, y

    def ours():
        flags = ["--input", path, "--target", "y", "--trees", "10", "--runner", "FnApiRunner"]
        with tempfile.TemporaryDirectory() as work, contextlib.redirect_stdout(io.StringIO()):
            boosted_trees.main([*flags, "--output", f"{work}/model.json"])

    def theirs():
        rows = pq.read_table(path)
        data = xgboost.QuantileDMatrix(rows.drop_columns("y"), rows["y"].to_numpy(), nthread=1)
        xgboost.train({"max_depth": 6, "tree_method": "hist", "nthread": 1}, data, 10)

    s = race({"ours": kernels("numba")(ours), "theirs": theirs}, 1, warm_up=False)
    yield line(
        "The trainer, 10M rows of 10, 10 trees of depth 6",
        s["ours"],
        "XGBoost's `hist`",
        s["theirs"],
        4,
    )


HEADERS = ["work", "seconds", "against", "its seconds", "target", "ours over its", "without numba"]

if __name__ == "__main__":
    pa.set_cpu_count(1), pa.set_io_thread_count(1)
    with tempfile.TemporaryDirectory() as name, one_core():
        parts = [parquet, small_files, dicts, small_batches, trainer]
        chosen = [part for part in parts if part.__name__ in sys.argv[1:] or not sys.argv[1:]]
        show("Whole jobs", HEADERS, [each for part in chosen for each in part(Path(name))])
