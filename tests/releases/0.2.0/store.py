"""Made the files in `stored/`. The test uses `rows` as the truth that they must still describe."""

import datetime
import json
import os
import runpy
import shutil
import sys
import tempfile
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from apache_beam.ml.transforms.base import MLTransform

import beam_quantiles as bq
from beam_quantiles import ml
from beam_quantiles.cli.main import main

GRID = [0, 0.01, 0.25, 0.5, 0.75, 0.99, 1]
SUMMARIES = {
    "plain": {"columns": ["x", "time"], "epsilon": 0.05},
    "tails": {"columns": ["x"], "epsilon": 0.02, "tails": 0.2},
    "weighted": {"columns": ["x", "small"], "weight": "w", "epsilon": 0.02},
    "categorical": {"columns": ["small"], "categorical": ["c", "id"], "by": "k", "epsilon": 0.05},
    "special": {"columns": ["small", "code"], "special": {"code": [-999, -1]}, "epsilon": 0.05},
    "keyed": {"columns": ["x", "f"], "by": ["k", "day"], "epsilon": 0.1},
}
COMMANDS = {
    "scorecard.boundaries.json": "boundaries --target y --event 0 --objective iv --columns x,code "
    "--categorical c --special code=-999,-1 --num-buckets 3",
    "measured.boundaries.json": "stats --boundaries scorecard.boundaries.json --target y --weight w",
    "between.boundaries.json": "boundaries --columns x,small --num-buckets 3 --between",
    "bounds.quantiles.json": "quantiles --columns x --at 0.5,0.99 --bounds --epsilon 0.02",
    "numbers.splits.json": "splits --target y --columns x,small",
    "categories.splits.json": "splits --target y --columns x --categorical c",
    "moved.drift.json": "compare --reference categorical.bqs --columns small,c,x",
}


def rows(size=6000):
    i = np.arange(size)
    x = (i * 7919 % 10_007 - 5000) / 8
    entries = [{f"e{j}": (n * (j + 3)) % 7 / 4 for j in range(2) if n % (j + 2)} for n in range(size)]
    return pa.table(
        {
            "k": [["a", "ü", None][n % 3] for n in range(size)],
            "day": [datetime.date(2024, 1, 1 + n % 2) for n in range(size)],
            "x": np.where(i % 11 == 0, np.nan, x),
            "small": (i % 5).astype("i1"),
            "code": np.where(i % 13 == 0, -999, np.where(i % 17 == 0, -1, i % 40)),
            "c": [["red", "grün", "a,b", None, "red"][n % 7 % 5] for n in range(size)],
            "id": np.where(i % 2 == 0, i % 6, i % 997),
            "time": pa.array(i * 104_729 % 9973 * 10**9 + 1, pa.timestamp("ns", "Europe/Paris")),
            "f": pa.array(entries, pa.map_(pa.string(), pa.float64())),
            "w": np.where(i % 500 == 0, -1, i % 7 / 10),
            "y": (x + i % 400 + i % 7 * 60 > 400).astype(int),
        }
    )


def facts(summaries):
    """All that a program can ask of some summaries."""
    names = "columns", "weight", "by", "epsilon", "absent", "categorical", "special", "tails"
    return {
        "options": [getattr(summaries, name) for name in names],
        "weights": [[part[name].total_weight for name in part] for part in summaries.groups()],
        "quantiles": json.loads(summaries.quantiles(GRID).to_json()),
    }


def store_summaries():
    for name, options in SUMMARIES.items():
        summaries = bq.FeatureSummaries(**options)
        summaries.add(rows())
        summaries.save(f"{name}.bqs")
        Path(f"{name}.bqs.json").write_text(json.dumps(facts(bq.FeatureSummaries.load(f"{name}.bqs"))))
        summaries.boundaries(4).save(f"{name}.boundaries.json")
        summaries.quantiles(GRID).save(f"{name}.quantiles.json")
        if name in ("tails", "weighted"):
            Path(f"{name}.bqqs").write_bytes(summaries["x"].to_bytes())
        if name == "categorical":
            Path("id.bqcs").write_bytes(summaries.for_key("a")["id"].to_bytes())


def store_tables():
    """By key, and by key and hour."""
    hours = [beam.window.TimestampedValue(rows().slice(2000 * hour, 2000), 3600 * hour) for hour in range(3)]
    summarize = bq.Summarize(columns=["small", "x"], categorical="c", by="k", epsilon=0.05)
    for ending in ("parquet", "csv"):
        with beam.Pipeline("FnApiRunner") as p:
            table = p | beam.Create([None]) | beam.FlatMap(lambda _: hours)
            hourly = table | beam.WindowInto(beam.window.FixedWindows(3600))
            _ = table | "All" >> summarize.as_tables() | "WriteAll" >> bq.WriteTable(f"summaries.{ending}")
            _ = hourly | "Hours" >> summarize.as_tables() | "WriteHours" >> bq.WriteTable(f"hourly.{ending}")


def store_artifact():
    steps = [ml.Bucketize(["small"], 3), ml.Bucketize(["code"], 2, encode="label", special=[-999])]
    with beam.Pipeline("FnApiRunner") as p:
        dicts = p | beam.Create(rows().select(["small", "code"]).to_pylist())
        _ = dicts | MLTransform(write_artifact_location="artifact", transforms=steps)


def store_model(table, root):
    flags = "--target y --loss logistic --columns x,small --categorical c --trees 2 --depth 2 --runner FnApiRunner"
    train = runpy.run_path(str(root / "pipelines" / "boosted_trees.py"))["main"]
    train(["--input", table, "--output", "model.json", *flags.split()])
    shutil.rmtree("model.json.work")


if __name__ == "__main__":
    root = Path(bq.__file__).parent.parent
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(rows(), table := f"{scratch}/rows.parquet")
        store_summaries()
        store_tables()
        store_artifact()
        store_model(table, root)
        for name, line in COMMANDS.items():
            command, *flags = line.split()
            assert main([command, table, *flags, "--output", name]) == 0
