import json

import best_splits
import buckets
import numpy as np
import pyarrow.parquet as pq
import row_statistics
from support import FLIGHTS

OPTIONS = ["--input", FLIGHTS, "--runner", "FnApiRunner"]


def test_buckets(tmp_path):
    buckets.main([*OPTIONS, "--output", str(tmp_path / "out.parquet"), "--num-buckets", "4"])
    counts = np.bincount(pq.read_table(tmp_path / "out.parquet")["time_hour_bucket"])
    assert len(counts) == 4 and np.abs(counts / counts.sum() - 0.25).max() < 0.003


def test_best_splits(tmp_path):
    best_splits.main(
        [
            *OPTIONS,
            "--target",
            "arr_delay",
            "--columns",
            "hour,dep_delay",
            "--output",
            str(tmp_path / "s"),
        ]
    )
    gains = {
        split["feature"]: split["gain"]
        for split in map(json.loads, (tmp_path / "s").read_text().splitlines())
    }
    assert gains["dep_delay"] > 10 * gains["hour"] > 0


def test_row_statistics(tmp_path):
    row_statistics.main(
        [*OPTIONS, "--columns", "dep_delay,arr_delay", "--output", str(tmp_path / "out.parquet")]
    )
    for row in pq.read_table(tmp_path / "out.parquet").to_pylist():
        present = sorted(row[name] for name in ("dep_delay", "arr_delay") if row[name] is not None)
        assert [row["lowest"], row["second"], row["highest"]] == [
            *[*present, None, None][:2],
            max(present, default=None),
        ]
