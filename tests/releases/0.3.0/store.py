"""Made the files in `stored/`: each kind that 0.2.0 stored, and those that are new."""

import os
import runpy
import sys
from pathlib import Path

import apache_beam as beam
import joblib
from apache_beam.ml.transforms.base import MLTransform

import beam_quantiles as bq
from beam_quantiles import ml
from beam_quantiles.sklearn import Bucketizer

EARLIER = str(Path(__file__).resolve().parent.parent / "0.2.0" / "store.py")
rows, facts = map(runpy.run_path(EARLIER).get, ["rows", "facts"])


def store_scales():
    steps = [ml.ScaleToZScore(["x"]), ml.ScaleTo01(["small"]), ml.ComputeAndApplyVocabulary(["c"], top_k=2)]
    with beam.Pipeline("FnApiRunner") as p:
        dicts = p | beam.Create(rows().select(["x", "small", "c"]).to_pylist())
        _ = dicts | MLTransform(write_artifact_location="scales", transforms=steps)


def store_windows():
    """Two that overlap, which their files remember."""
    with beam.Pipeline("FnApiRunner") as p:
        table = p | beam.Create([{"at": 7200, "x": 1.0}])
        windows = table | bq.WindowBy("at", beam.window.SlidingWindows(7200, 3600))
        _ = windows | bq.Summarize(columns="x") | bq.Save("windows/{window}.bqs")


def store_bucketizers():
    """Each beside the boundaries that it held."""
    table = rows()
    features = table.select(["x", "code", "c"]).to_pandas()
    options = {"categorical": ["c"], "special": {"code": [-999, -1]}}
    plain = Bucketizer(4, **options).fit(features)
    supervised = Bucketizer(3, encode="woe", supervised=True, **options).fit(features, table["y"].to_numpy())
    given = Bucketizer.from_boundaries(plain.boundaries_, encode="label")
    for name, model in {"plain": plain, "supervised": supervised, "given": given}.items():
        joblib.dump(model, f"{name}.joblib")
        model.boundaries_.save(f"{name}.joblib.json")


if __name__ == "__main__":
    folder = Path(sys.argv[1]).resolve()
    runpy.run_path(EARLIER, run_name="__main__")
    os.chdir(folder)
    store_scales()
    store_windows()
    store_bucketizers()
