"""Opens what this release stored: as the same program of 0.2.0 does, and then what is new."""

import sys
from pathlib import Path

import apache_beam as beam
from apache_beam.ml.transforms.base import MLTransform

import beam_quantiles as bq
from beam_quantiles.cli.main import main

earlier = Path(sys.argv[0]).resolve().parents[2] / "0.2.0" / "programs" / "stored.py"
exec(earlier.read_text("utf-8"), {})  # which copies this release's files here


def keep(row):
    Path("scaled").write_text(str({name: round(value, 6) for name, value in sorted(row.items())}))


for name in ("plain", "weighted"):
    for summary in (
        bq.FeatureSummaries.load(f"{name}.bqs")["x"],
        bq.Boundaries.load(f"{name}.boundaries.json").features[0],
    ):
        print(name, f"{summary.mean:.6f} {summary.std:.6f}")
print([(feature.name, feature.alarm) for feature in bq.Drift.load("moved.drift.json").features if feature.alarm])
print([f"{feature.gini:.6f} {feature.psi:.6f}" for feature in bq.Boundaries.load("measured.boundaries.json").features])

with beam.Pipeline("FnApiRunner") as p:
    rows = p | beam.Create([{"x": 100.0, "small": 1, "c": "grün"}])
    _ = rows | MLTransform(read_artifact_location="scales") | beam.Map(keep)
print(Path("scaled").read_text())
print("overlapping windows give the status", main(["quantiles", "windows"]))
