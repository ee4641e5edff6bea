"""Opens what this release stored, and prints what it finds."""

import base64
import json
import shutil
import sys
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import xgboost
from apache_beam.ml.transforms.base import MLTransform

import beam_quantiles as bq
from beam_quantiles.cli.main import main

shutil.copytree(Path(sys.argv[0]).parent.parent / "stored", ".", dirs_exist_ok=True)


def keep(line):
    with open("lines", "a", encoding="utf-8") as file:
        print(line, file=file)


def counts(result):
    return [(f.key, f.name, f.count, f.missing, f.min, f.max) for f in result.features]


def heaviest(summaries):
    return summaries["id"].count, [(category, round(weight)) for category, weight in summaries["id"].weights[:3]]


for name in ("scorecard", "measured"):
    card = bq.Boundaries.load(f"{name}.boundaries.json")
    for feature in card.features:
        print(name, feature.name, feature.special, feature.event, feature.information_value, feature.buckets)
    for encode in ("bucket", "label", "woe", "mean"):
        print(card.apply({"x": 3.5, "code": -1, "c": "grün"}, encode=encode))

for feature in bq.Drift.load("moved.drift.json").features:
    print(feature.key, feature.name, feature.only_in, feature.ks_bounds, feature.psi_bounds, feature.reference_count)
print([end.tolist() for end in bq.FeatureQuantiles.load("bounds.quantiles.json").bounds("x")])
for name in ("numbers", "categories"):
    document = json.loads(Path(f"{name}.splits.json").read_text("utf-8"))
    print(document["version"], [(s["feature"], s["threshold"], s.get("categories")) for s in document["splits"]])

for name in ("summaries.parquet", "summaries.csv", "hourly.parquet", "hourly.csv"):
    for by in ([], ["--by", "k"]):
        assert main(["quantiles", name, "--at", "0.5", "--epsilon", "0.05", *by, "--output", "q.json"]) == 0
        print(name, counts(bq.FeatureQuantiles.load("q.json")))

blob = Path("id.bqcs").read_bytes()
with beam.Pipeline("FnApiRunner") as p:
    for name in ("summaries.parquet", "summaries.csv", "hourly.parquet", "hourly.csv"):
        summaries = p | f"Read {name}" >> bq.ReadTable(name) | f"Open {name}" >> bq.AsSummaries(columns="c")
        _ = summaries | f"Keep {name}" >> beam.Map(lambda s, name=name: keep(f"{name} {s['c'].weights}"))
    table = p | "Blobs" >> beam.Create([pa.table({"feature": ["id"], "summary": [base64.b64encode(blob).decode()]})])
    _ = table | bq.AsSummaries() | "Keep id" >> beam.Map(lambda summaries: keep(heaviest(summaries)))
    dicts = p | "Rows" >> beam.Create([{"small": 4, "code": -999}, {"small": 0, "code": 30}])
    _ = dicts | MLTransform(read_artifact_location="artifact") | "Keep rows" >> beam.Map(keep)
print(*sorted(Path("lines").read_text("utf-8").splitlines()), sep="\n")

booster = xgboost.Booster(model_file="model.json")
listed = json.loads(booster.attr("categories"))["c"]
values = np.array([[x, 1, code] for x in (-300, 100, np.nan) for code in (*range(len(listed)), np.nan)])
data = xgboost.DMatrix(values, feature_names=booster.feature_names, feature_types=booster.feature_types)
print(listed, [f"{p:.4f}" for p in booster.predict(data)])
