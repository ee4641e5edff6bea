"""Opens what this release stored: as the same program of 0.3.0 does, and then what is new."""

import json
import sys
from pathlib import Path

import beam_quantiles as bq
from beam_quantiles.training import Model

earlier = Path(sys.argv[0]).resolve().parents[2] / "0.3.0" / "programs" / "stored.py"
exec(earlier.read_text("utf-8"), {})  # which copies this release's files here

print([f"{share:.6f}" for share in bq.Boundaries.load("plain.boundaries.json").features[0].shares])
print([f"{feature.adjusted_gain:.4f}" for feature in bq.Boundaries.load("scorecard.boundaries.json").features])
print([f"{split['adjusted_gain']:.4f}" for split in json.loads(Path("numbers.splits.json").read_text())["splits"]])
print(bq.Boundaries.load("extended.boundaries.json")["c"])
print(f"{Model.load('model.json').predict({'x': 300.0, 'small': 1, 'c': 'never seen'}):.5f}")
