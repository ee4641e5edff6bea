"""Each kind of work in the other benchmarks, beside the last release. It needs no peers.

python benchmarks/last_release.py            # all
python benchmarks/last_release.py csv keys   # those whose names have one of these words

Two processes, one for each version, stay up and take turns on one core.
"""

import contextlib
import io
import os
import pickle
import runpy
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from measure import CACHE, LAST_RELEASE, Server, kernels, serve, show, source_of

ROWS = 1_000_000
FEATURES = [f"x{i}" for i in range(5)]
TURNS = 4
MORE_TURNS = 12  # for a line that seems to miss, as a busy moment can last for several turns
TARGET = 1.1


def write_inputs(folder):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=ROWS) for name in FEATURES}
    columns["few"] = rng.integers(0, 300, ROWS)
    columns["many"] = rng.integers(0, 20_000, ROWS)
    columns["w"] = rng.random(ROWS)
    columns["y"] = columns["x0"] + rng.normal(size=ROWS)
    table = pa.table(columns)
    pq.write_table(table, folder / "t.parquet")
    pyarrow.csv.write_csv(table[:300_000], folder / "t.csv")
    table[:40_000].to_pandas().to_json(folder / "t.jsonl", orient="records", lines=True)

    lines = []
    for indices in np.sort(rng.integers(0, 500, (40_000, 10)) * 10 + np.arange(10)):
        lines.append("1 " + " ".join(f"{i}:{rng.random():.4f}" for i in indices))
    (folder / "t.svm").write_text("\n".join(lines))
    (folder / "many").mkdir()
    for i in range(500):
        pyarrow.csv.write_csv(table.slice(100 * i, 100), folder / "many" / f"part-{i:05}.csv")


def work_on_arrays(bq):
    rng = np.random.default_rng(1)
    values = rng.normal(size=4 * ROWS)
    rising = np.sort(values)
    weights = rng.random(len(values))
    boundaries = np.sort(rng.normal(size=255))
    buckets = rng.integers(0, 255, (ROWS // 2, 16), np.uint8)
    gradients = values[: len(buckets)]
    entries = np.arange(ROWS) // 2, rng.integers(0, 5_000, ROWS) * 2 + np.arange(ROWS) % 2

    def summary_of(parts, weights=None, **options):
        summary = bq.QuantileSummary(**options)
        for part in parts:
            summary.add(part, weights)
        return summary

    shards = [summary_of([part]) for part in np.split(values, 500)]

    def merge():
        merged = bq.QuantileSummary()
        for shard in shards:
            merged.merge(shard)
        merged.quantiles(0.5)

    def merge_serialised(size, epsilon):
        parts = (values[rng.integers(0, len(values), size)] for _ in range(1_000))
        serialised = [summary_of([part], epsilon=epsilon).to_bytes() for part in parts]

        def run():
            merged = bq.QuantileSummary(epsilon)
            for data in serialised:
                merged.merge(bq.QuantileSummary.from_bytes(data))
            merged.to_bytes()

        return run

    def dense_statistics():
        stats = bq.GradientStats(1, 16, 255)
        stats.add(buckets, gradients, weights[: len(buckets)])
        stats.best_splits()

    def sparse_statistics():
        stats = bq.SparseStats(1, 10_000, 255)
        stats.add(*entries, buckets.ravel()[:ROWS], gradients, weights[: len(buckets)])
        stats.best_splits()

    work = {
        "add values": lambda: summary_of([values]).quantiles(0.5),
        "add weighted values": lambda: summary_of([values], weights).quantiles(0.5),
        "add with tails": lambda: summary_of([values], tails=0.01).quantiles(0.5),
        "add 100 at a time": lambda: summary_of(np.split(values[:ROWS], 10_000)),
        "add sorted values": lambda: summary_of(np.split(rising, 64)).quantiles(0.5),
        "merge summaries": merge,
        "merge serialised summaries of 20,000": merge_serialised(20_000, 0.001),
        "merge serialised summaries of 100,000": merge_serialised(100_000, 0.001),
        "merge serialised summaries at 0.01": merge_serialised(20_000, 0.01),
        "pickle summaries": lambda: pickle.loads(pickle.dumps(shards)),
        "bucketize an array": lambda: bq.bucketize(values, boundaries),
        "dense statistics": dense_statistics,
        "sparse statistics": sparse_statistics,
        "n-th of 16": lambda: bq.nth_element(values.reshape(-1, 16), 5),
    }
    return {
        f"{name}, {kind}": kernels(kind)(function)
        for name, function in work.items()
        for kind in ("numba", "numpy")
    }


def work_on_tables(bq, folder):
    import apache_beam as beam

    table = pq.read_table(folder / "t.parquet")
    rows = table[:50_000].select([*FEATURES, "few"]).to_pylist()
    wide = pa.table({f"c{i}": table["x0"].slice(i, 2_000) for i in range(1_000)})
    sys.benchmark_rows = rows  # so that they are not pickled into the pipeline

    def summaries_of(table, **options):
        summaries = bq.FeatureSummaries(**options)
        summaries.add(table)
        return summaries

    saved = summaries_of(table, columns=FEATURES, by="few")
    reference = summaries_of(table[:100_000], columns=FEATURES, by="few")
    summary_table = folder / f"summaries-{os.getpid()}.parquet"
    pq.write_table(saved.to_arrow(), summary_table)
    keyed_cuts = saved.boundaries(10)
    cuts = summaries_of(table, columns=FEATURES).boundaries(10)
    categorical = pa.table({"code": table["many"], "word": table["few"].cast(pa.string())})
    category_cuts = summaries_of(categorical, categorical=["code", "word"]).boundaries(100)
    category_rows = categorical[:50_000].to_pylist()
    narrow = table.select(FEATURES).cast(pa.schema(dict.fromkeys(FEATURES, pa.float32())))
    narrow_cuts = summaries_of(narrow, special=[-0.1]).boundaries(10)
    cuts.save(folder / f"cuts-{os.getpid()}.json")

    def job(source, make):
        def run():
            with beam.Pipeline("FnApiRunner") as pipeline:
                _ = source(pipeline) | make()

        return run

    def file(name):
        return lambda pipeline: pipeline | bq.ReadTable(folder / name)

    def dicts(pipeline):
        return pipeline | beam.Create([0]) | beam.FlatMap(lambda _: sys.benchmark_rows)

    def in_windows(pipeline):
        stamped = dicts(pipeline) | beam.Map(lambda r: beam.window.TimestampedValue(r, r["few"]))
        return stamped | beam.WindowInto(beam.window.FixedWindows(3))

    parquet = file("t.parquet")
    chosen = {"columns": FEATURES}
    return {
        "boundaries": job(parquet, lambda: bq.BucketBoundaries(10, **chosen)),
        "300 keys, weighted": job(
            parquet, lambda: bq.BucketBoundaries(10, by="few", weight="w", **chosen)
        ),
        "20,000 keys, as tables": job(
            parquet, lambda: bq.QuantilesAt([0.5, 0.9], by="many", **chosen).as_tables()
        ),
        "exact quantiles": job(parquet, lambda: bq.QuantilesAt(0.5, exact=True, **chosen)),
        "supervised": job(parquet, lambda: bq.SupervisedBoundaries(8, target="y", **chosen)),
        "splits": job(
            parquet, lambda: bq.SplitStats(cuts, gradient="y", hessian="w") | bq.BestSplits()
        ),
        "drift by 300 keys": job(parquet, lambda: bq.Compare(reference, **chosen).as_tables()),
        "bucketize tables": job(parquet, lambda: bq.Bucketize(cuts)),
        "bucketize tables by keys": job(parquet, lambda: bq.Bucketize(keyed_cuts)),
        "boundaries of dicts": job(dicts, lambda: bq.BucketBoundaries(10)),
        "bucketize dicts": job(dicts, lambda: bq.Bucketize(cuts)),
        "100 windows": job(in_windows, lambda: bq.QuantilesAt(0.5)),
        "read csv": job(file("t.csv"), lambda: bq.BucketBoundaries(10)),
        "read 500 csv files": job(file("many"), lambda: bq.BucketBoundaries(10)),
        "read JSON Lines": job(file("t.jsonl"), lambda: bq.BucketBoundaries(10)),
        "read LibSVM": job(file("t.svm"), lambda: bq.BucketBoundaries(10)),
        "1,000 columns": lambda: summaries_of(wide).boundaries(10).to_json(),
        "store summaries": lambda: bq.FeatureSummaries.from_bytes(saved.to_bytes()),
        "summaries to a table": saved.to_arrow,
        "summaries from a table": job(file(summary_table.name), bq.AsSummaries),
        "apply categories": lambda: category_cuts.apply(categorical),
        "apply float32 to float64": lambda: narrow_cuts.apply(table),
        "serve one row of categories": lambda: [category_cuts.apply(row) for row in category_rows],
        "serve one row, float32": lambda: [narrow_cuts.apply(row) for row in rows],
        "serve one row": lambda: [cuts.apply(row) for row in rows],
        "serve one row by keys": lambda: [keyed_cuts.apply(row) for row in rows],
    }


def work_of_programs(folder, source):
    from beam_quantiles.cli.main import main

    parquet = folder / "t.parquet"
    features = f"--columns {','.join(FEATURES)}"
    out = folder / f"out-{os.getpid()}"
    cuts = folder / f"cuts-{os.getpid()}.json"
    commands = {
        "boundaries by keys": f"boundaries {parquet} {features} --by many --output {out}.parquet",
        "bucketize csv": f"bucketize {folder / 't.csv'} --boundaries {cuts} --output {out}.csv",
        "splits": f"splits {parquet} {features} --target y",
        "compare": f"compare {parquet} --reference {parquet} {features} --by few",
    }
    train = runpy.run_path(str(source / "pipelines" / "boosted_trees.py"))["main"]

    def command(line):
        def run():
            assert main(line.split()) == 0

        return run

    def trainer():
        flags = f"--input {parquet} {features} --target y --trees 1 --depth 4 --runner FnApiRunner"
        with tempfile.TemporaryDirectory() as work:
            train([*flags.split(), "--output", f"{work}/model.json"])

    return {f"command: {name}": command(line) for name, line in commands.items()} | {
        "trainer": trainer
    }


def timer(source, folder):
    """For a server: from a name to the seconds of that work, and from "names" to those."""
    warnings.simplefilter("ignore")
    import beam_quantiles as bq

    work = work_on_arrays(bq) | work_on_tables(bq, folder) | work_of_programs(folder, source)

    def answer(name):
        if name == "names":
            return list(work)
        with contextlib.redirect_stderr(io.StringIO()):
            start = time.process_time()
            work[name]()
            return time.process_time() - start

    return answer


def lines(folder, words):
    with contextlib.ExitStack() as stack:
        servers = []
        for source in (CACHE.parent, source_of(LAST_RELEASE)):
            servers.append(stack.enter_context(Server(__file__, source, folder)))
            names = servers[-1].ask("names")

        for name in names:
            if words and not any(word in name for word in words):
                continue
            # The fastest turn is the least disturbed, and never the one that warms up.
            turns = [[server.ask(name) for server in servers] for _ in range(TURNS)]
            now, before = np.min(turns, axis=0)
            if now > before * (1 + TARGET) / 2:
                turns += [[server.ask(name) for server in servers] for _ in range(MORE_TURNS)]
                now, before = np.min(turns, axis=0)
            ratio = now / before
            shown = f"**{ratio:.2f}, missed**" if ratio > TARGET else f"{ratio:.2f}"
            yield name, f"{now:.3f}", f"{before:.3f}", shown


if __name__ == "__main__":
    if sys.argv[1:2] == ["--serve"]:
        serve(sys.argv[2], lambda: timer(*map(Path, sys.argv[2:])))
    else:
        with tempfile.TemporaryDirectory() as name:
            write_inputs(Path(name))
            headers = ["work", "seconds", "the last release", "ours over its"]
            show("Beside the last release", headers, lines(Path(name), sys.argv[1:]))
