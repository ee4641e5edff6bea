"""SQL, scikit-learn, `MLTransform` and the transforms of Beam YAML."""

import sqlite3
from pathlib import Path

import apache_beam as beam
import duckdb
import numpy as np
import pandas as pd
from apache_beam.ml.transforms.base import MLTransform

import beam_quantiles as bq
from beam_quantiles import ml, yaml
from beam_quantiles.sklearn import Bucketizer


def keep(row, name, names):
    fields = row if isinstance(row, dict) else row._asdict()
    with open("lines", "a") as file:
        print(
            name, [round(fields[n], 6) if isinstance(fields[n], float) else fields[n] for n in names.split()], file=file
        )


cuts = bq.Boundaries({"x": [1.5, 4.0], "c": [["a"], []]}, special={"x": [-1]})
for dialect, database in (("duckdb", duckdb.connect()), ("sqlite", sqlite3.connect(":memory:"))):
    database.execute("CREATE TABLE events (x DOUBLE, c TEXT)")
    database.execute("INSERT INTO events VALUES (1, 'a'), (2, 'b'), (-1, NULL), (NULL, 'a')")
    for how in ({}, {"encode": "label", "missing": "bucket"}, {"encode": "interpolated", "columns": "x"}):
        print(database.execute(cuts.to_sql(dialect=dialect, table="events", **how)).fetchall())
print([cuts.to_sql(dialect, "t").split()[0] for dialect in ("bigquery", "postgres", "spark")])

frame = pd.DataFrame({"x": [-1 if i % 10 == 0 else i for i in range(40)], "c": ["pqq"[i % 3] for i in range(40)]})
y = np.array([i % 7 < i // 8 for i in range(40)])
plain = Bucketizer(num_buckets=3, epsilon=0.01, between=True, categorical=["c"], special={"x": [-1]}, missing="bucket")
plain.fit(frame[:20], sample_weight=np.full(20, 2)).partial_fit(frame[20:])
print(plain.boundaries_["x"].tolist(), plain.transform(frame[9:12]).tolist(), plain.get_feature_names_out().tolist())
card = Bucketizer(2, encode="woe", supervised=True, min_share=0.2, monotonic="auto", objective="iv", event=True)
print(card.fit(frame[["x"]], y).transform(frame[["x"]][::13]).round(6).tolist())
served = Bucketizer.from_boundaries(plain.boundaries_, encode="label").set_output(transform="pandas")
print(served.transform(frame[:2]).to_dict("list"), served.boundaries == plain.boundaries_)

ROWS = [{"k": "ab"[i % 2], "x": i, "z": 40 - 2 * i, "y": int(i > 12)} for i in range(20)]
step = ml.Bucketize(["x"], num_buckets=4, encode="label", missing="bucket", between=True)
cuts.save("cuts.json")
with beam.Pipeline("FnApiRunner") as p:
    dicts = p | beam.Create(ROWS)
    _ = dicts | MLTransform(write_artifact_location="artifacts").with_transform(step)
    rows = dicts | beam.Map(lambda r: beam.Row(k=str(r["k"]), x=int(r["x"]), z=int(r["z"]), y=int(r["y"])))
    few = rows | beam.Filter(lambda row: row.x in (3, 17))
    fitted = rows | yaml.BucketBoundaries(2, columns=["x"], by=["k"])
    shown = {
        "buckets": ({"rows": few, "boundaries": fitted} | yaml.Bucketize(columns=["x"]), "x x_bucket"),
        "path": (few | "Path" >> yaml.Bucketize(["x"], path="cuts.json", encode="label"), "x x_label"),
        "supervised": (rows | yaml.SupervisedBoundaries(2, "y", columns=["x"]), "feature boundaries gain"),
        "quantiles": (rows | yaml.QuantilesAt([0.5], columns=["z"], by=["k"], bounds=True), "k p50 p50_low"),
        "drift": ({"rows": few, "reference": rows} | yaml.Compare(num_buckets=2, columns=["x"]), "feature ks psi"),
        "nth": (few | yaml.NthElement(0, reverse=True, columns=["x", "z"], output="top"), "x top"),
    }
    for name, (pcoll, names) in shown.items():
        _ = pcoll | f"Keep {name}" >> beam.Map(keep, name, names)
with beam.Pipeline("FnApiRunner") as p:
    dicts = p | beam.Create([{"x": 7}, {"x": None}])
    _ = dicts | MLTransform(read_artifact_location="artifacts") | beam.Map(keep, "ml", "x")
print(step.columns, *sorted(Path("lines").read_text().splitlines()), sep="\n")
