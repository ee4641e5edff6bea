"""Ranking features, one level of a tree, and the trainer's first and last steps."""

import json
import shutil
from pathlib import Path

import yardsticks  # first, as it limits the peers' threads

# isort: split
import apache_beam as beam
import inputs
import lightgbm
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xgboost
from measure import CACHE
from yardsticks import Contest, command, run

import beam_quantiles as bq
from beam_quantiles import training

STUMP = {"max_depth": 1, "tree_method": "hist", "nthread": 1, "verbosity": 0}


def ranking():
    path = inputs.libsvm(300_000, 50_000)

    def stump():
        matrix = xgboost.DMatrix(f"{path}?format=libsvm", nthread=1)
        xgboost.train(STUMP | {"objective": "binary:logistic"}, matrix, 1)

    return Contest(lambda: command("splits", path, "--target", "label"), "XGBoost's stump", stump)


def sparse_level():
    rng = np.random.default_rng(1)
    size = 30_000
    offsets, indices, values = inputs.sparse_entries(rng, size, 50_000, per_row=100)
    table = pa.table(
        {
            "f": pa.MapArray.from_arrays(offsets.astype(np.int32), indices, values),
            "g": list(1 / 3 - np.eye(3)[rng.integers(0, 3, size)]),
            "h": list(np.full((size, 3), 2 / 9)),
            "node": rng.integers(0, 4, size),
        }
    )
    summaries = bq.FeatureSummaries(columns="f")
    summaries.add(table)
    cuts = summaries.boundaries(256)

    path = inputs.cached("sparse-level.parquet", lambda path: pq.write_table(table, path))

    def level(**top):
        stats = bq.SplitStats(cuts, node="node")
        run(lambda p: p | bq.ReadTable(path) | stats | bq.BestSplits(**top))

    return Contest(lambda: level(top=1), "the same without `top`", level)


def dense_level():
    def make(path):
        rng = np.random.default_rng(2)
        size = 2_000_000
        columns = {f"x{i}": rng.lognormal(size=size).astype(np.float32) for i in range(39)}
        columns |= {"g": rng.normal(size=size), "h": rng.random(size)}
        pq.write_table(pa.table(columns | {"node": rng.integers(0, 8, size)}), path)

    path = inputs.cached("level.parquet", make)
    summaries = bq.FeatureSummaries(columns=[f"x{i}" for i in range(39)])
    summaries.add(next(pq.ParquetFile(path).iter_batches()))
    cuts = summaries.boundaries(256)

    def level(p):
        _ = p | bq.ReadTable(path) | bq.SplitStats(cuts, node="node") | bq.BestSplits(top=1)

    return Contest(lambda: run(level), "only `ReadTable`", lambda: yardsticks.read(path))


def loading():
    def make(path):
        command("boundaries", inputs.libsvm(300_000, 50_000), "--output", path)

    path = inputs.cached("sparse-cuts.json", make)
    text = Path(path).read_text()
    return Contest(lambda: bq.Boundaries.load(path), "`json.loads`", lambda: json.loads(text))


def trainer(path, **settings):
    output = CACHE / "model.json"
    shutil.rmtree(f"{output}.work", ignore_errors=True)
    chosen = training.Settings(
        path, "label", str(output), inputs.NUMBERS, inputs.TEXTS, loss="logistic", **settings
    )
    return training.Training(chosen, lambda: beam.Pipeline("FnApiRunner"))


def preparing():
    path = inputs.clicks(2_000_000)

    def dataset():
        columns = [*inputs.NUMBERS, *inputs.TEXTS, "label"]
        frame = pq.read_table(path, columns=columns, read_dictionary=inputs.TEXTS).to_pandas()
        label = frame.pop("label")
        lightgbm.Dataset(frame, label, params={"num_threads": 1, "verbose": -1}).construct()

    return Contest(lambda: trainer(path), "LightGBM's `Dataset`", dataset)


def predicting():
    path = inputs.clicks(200_000)
    grown = trainer(path)
    for _ in range(10):
        grown.grow(3)
    grown.save(30)
    model = training.Model.load(CACHE / "model.json")
    booster = xgboost.Booster({"nthread": 1}, model_file=CACHE / "model.json")
    table = pq.read_table(inputs.clicks(200_000), columns=booster.feature_names)
    categories = {
        name: pa.array(each) for name, each in json.loads(booster.attr("categories")).items()
    }

    def theirs():
        columns = [
            pa.compute.index_in(table[name], categories[name])
            if name in categories
            else table[name]
            for name in booster.feature_names
        ]
        floats = [column.cast(pa.float32(), safe=False).to_numpy() for column in columns]
        return booster.inplace_predict(np.column_stack(floats))

    np.testing.assert_allclose(model.predict(table), theirs(), rtol=1e-5)
    return Contest(lambda: model.predict(table), "XGBoost, given numbered categories", theirs)


LINES = {
    "Rank 300,000 LibSVM rows of 50,000 features": ranking,
    "A level of 4 nodes and 3 classes on 30,000 sparse rows, `top=1`": sparse_level,
    "A level of 8 nodes on 2M rows of 39, from Parquet": dense_level,
    "Load the boundaries of 50,000 sparse features": loading,
    "Prepare 2M rows with 26 categorical columns for training": preparing,
    "Predict 200,000 rows with 30 trees": predicting,
}

if __name__ == "__main__":
    yardsticks.report("Choosing features", LINES)
