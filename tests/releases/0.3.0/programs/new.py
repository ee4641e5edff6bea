"""The names and flags that this release added."""

import contextlib
import io
import json
import shlex
import sys
from pathlib import Path

import apache_beam as beam
import pandas as pd
import pyarrow.csv
from apache_beam.ml.transforms.base import MLTransform

import beam_quantiles as bq
from beam_quantiles import ml, yaml
from beam_quantiles.cli.main import main
from beam_quantiles.training import Settings, Training

FIELDS = "key name boundaries categories quantiles alarm".split()
LINES = """
quantiles t.csv --exclude at,y --output o.json
quantiles - --columns x --at 0.5 --window at=1h --output o.json
boundaries t.csv --num-buckets x=4,word=3 --text-as-categories --output cuts.json
bucketize t.csv --boundaries cuts.json --encode x=z_score,word=index --output o.jsonl
bucketize t.csv --boundaries cuts.json --encode zero_one --exclude word --output o.tfrecord.gz
quantiles o.tfrecord.gz --format tfrecord --columns x_zero_one --at 0,1 --output o.json
compare moved.csv --reference t.csv --columns x --fail-above p50=0.25,missing=0.1 --false-alarms 0.001 --output o.json
"""


def keep(*parts):
    with open("lines", "a") as file:
        print(*parts, file=file)


def write_rows(name, shift):
    lines = [f"{10 * i},{i % 50 + shift},{'aab'[i % 3]},{i % 50 // 10}\n" for i in range(720)]
    Path(name).write_text("".join(["at,x,word,y\n", *lines]))


write_rows("t.csv", 0)
write_rows("moved.csv", 30)
standard_input = sys.stdin
for line in LINES.strip().splitlines():
    sys.stdin = io.TextIOWrapper(io.BytesIO(Path("t.csv").read_bytes()))
    with contextlib.redirect_stdout(io.StringIO()):
        status = main(shlex.split(line))
    print("$", line, "gives", status)
    if line.endswith(".json"):
        for entry in json.loads(Path(line.split()[-1]).read_text())["features"]:
            print({name: entry[name] for name in FIELDS if name in entry})
sys.stdin = standard_input
print(list(json.loads(Path("o.jsonl").read_text().splitlines()[0])))

summary = bq.QuantileSummary()
summary.add([1, 2, 6], weights=[1, 1, 2])
print(summary.mean, f"{summary.std:.6f}")
print(bq.Boundaries.load("cuts.json").apply(pd.DataFrame({"x": [3, 40], "word": ["b", "z"]})).to_dict("list"))

with beam.Pipeline("FnApiRunner") as p:
    events = p | beam.Create([{"at": 1, "ms": 12}, {"at": 2, "ms": "oops"}, {"at": 3, "ms": 20}, {"at": 61, "ms": 31}])
    minutes = events | bq.WindowBy("at", beam.window.FixedWindows(60))
    good, bad = minutes | bq.QuantilesAt([1], columns="ms").with_bad_rows()
    _ = good | "Good" >> beam.Map(lambda result: keep("slowest", result["ms"].tolist()))
    _ = bad | "Bad" >> beam.Map(lambda row: keep("bad", row.column, row.value))

    steps = [ml.ScaleToZScore(["x"]), ml.ScaleTo01(["y"]), ml.ComputeAndApplyVocabulary(["word"])]
    rows = p | "Rows" >> beam.Create(pyarrow.csv.read_csv("t.csv").drop_columns("at")[10:13].to_pylist())
    scaled = rows | MLTransform(write_artifact_location="artifact", transforms=steps)
    _ = scaled | "Scaled" >> beam.Map(lambda row: keep(f"{row['x']:.4f} {row['y']:.4f}", row["word"]))
print(*sorted(Path("lines").read_text().splitlines()), sep="\n")
print([step.columns for step in steps], "Bucketize" in Path(yaml.PROVIDERS).read_text())

settings = Settings(input="t.csv", target="y", output="model.json", columns=["x"], depth=2)
training = Training(settings, lambda: beam.Pipeline("FnApiRunner"))
training.grow(2)
training.save(num_trees=2)
print(list(settings.datasets), training.notes, [f"{loss['training']:.4f}" for loss in training.losses])
