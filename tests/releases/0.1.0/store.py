"""Made the files in `stored/`. The test uses `rows` as the truth that they must still describe."""

import datetime
import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import beam_quantiles as bq
from beam_quantiles.cli.main import main

GRID = [0, 0.01, 0.25, 0.5, 0.75, 0.99, 1]
KINDS = {
    "inexact": {"columns": ["x", "small", "large", "time", "single", "empty"], "epsilon": 0.02},
    "weighted": {"columns": ["x", "small"], "weight": "w", "epsilon": 0.02},
    "keyed": {"columns": ["x", "time"], "by": ["k", "day"], "epsilon": 0.05},
    "sparse": {"columns": ["f"], "by": "k", "epsilon": 0.05},
    "sparse-zero": {"columns": ["f", "small"], "weight": "w", "absent": "zero", "epsilon": 0.05},
    "all-columns": {"epsilon": 0.1},
}


def rows(size=6000):
    i = np.arange(size)
    x = (i * 7919 % 10_007 - 5000) / 8
    entries = [{f"e{j}": (n * (j + 3)) % 701 / 4 - 20 for j in range(3) if n % (j + 2)} for n in range(size)]
    return pa.table(
        {
            "k": [["a", "ü", None][n % 3] for n in range(size)],
            "day": [datetime.date(2024, 1, 1 + n % 2) for n in range(size)],
            "x": np.where(i % 11 == 0, np.nan, x),
            "small": (i % 5).astype("i1"),
            "large": (i * 13 % 4001).astype("u8") + 2**63,
            "time": pa.array(i * 104_729 % 9973 * 10**9 + 1, pa.timestamp("ns", "Europe/Paris")),
            "single": x.astype("f4"),
            "empty": pa.nulls(size),
            "f": pa.array(entries, pa.map_(pa.string(), pa.float64())),
            "w": np.where(i % 500 == 0, -1, i % 7 / 10),
            "y": (x + i % 400 > 300).astype(int),
        }
    )


def facts(summaries):
    """All that a program can ask of some summaries."""
    return {
        "options": [summaries.columns, summaries.weight, summaries.by, summaries.epsilon, summaries.absent],
        "weights": [[part[name].total_weight for name in part] for part in summaries.groups()],
        "quantiles": json.loads(summaries.quantiles(GRID).to_json()),
    }


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    for name, options in KINDS.items():
        summaries = bq.FeatureSummaries(**options)
        summaries.add(rows())
        summaries.save(folder / f"{name}.bqs")
        (folder / f"{name}.bqs.json").write_text(json.dumps(facts(bq.FeatureSummaries.load(folder / f"{name}.bqs"))))
        summaries.boundaries(4).save(folder / f"{name}.boundaries.json")
        summaries.quantiles(GRID).save(folder / f"{name}.quantiles.json")
        if name in ("inexact", "weighted"):
            (folder / f"{name}.bqqs").write_bytes(summaries["x"].to_bytes())
    pq.write_table(rows(), "t.parquet")
    for name, target in {"supervised": "y", "supervised-numbers": "single"}.items():
        flags = ["--target", target, "--columns", "x,small", "--num-buckets", "3"]
        main(["boundaries", "t.parquet", *flags, "--output", str(folder / f"{name}.boundaries.json")])
