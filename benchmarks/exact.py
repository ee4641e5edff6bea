"""`--exact` beside the approximate run, checked against a full sort under three shardings."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from measure import all_flights, command, show

import beam_quantiles as bq


def without_moments(text):
    """Their last digits depend on the order of the rows."""
    return [entry | {"mean": None, "std": None} for entry in json.loads(text)["features"]]


def line(name, path, table, sizes):
    """`sizes` are three values of --split-bytes."""
    everything = bq.FeatureSummaries(epsilon=0)  # sorts and keeps every value
    everything.add(table)
    seconds, megabytes, _ = command("boundaries", path, "--output", "-")
    runs = [
        command("boundaries", path, "--output", "-", "--exact", "--split-bytes", size)
        for size in sizes
    ]
    truth = without_moments(everything.boundaries(10).to_json())
    assert all(without_moments(output) == truth for _, _, output in runs)
    return [
        name,
        f"{seconds:.1f}",
        f"{runs[0][0]:.1f}",
        f"{runs[0][0] / seconds:.1f}",
        f"{megabytes:.0f}",
        f"{runs[0][1]:.0f}",
    ]


def lines(folder):
    yield line(
        "All flights, CSV",
        all_flights(),
        pyarrow.csv.read_csv(all_flights()),
        [32 << 20, 5 << 20, 1 << 20],
    )
    rng = np.random.default_rng(0)
    for size in (5_000_000, 50_000_000):
        # A third are zeros, a third whole numbers with a Zipf tail, and a third all different.
        kind = rng.integers(0, 3, size)
        table = pa.table(
            {"x": np.choose(kind, [0.0, rng.zipf(1.5, size), 100 * rng.normal(size=size)])}
        )
        pq.write_table(table, folder / "t.parquet", row_group_size=500_000)
        yield line(
            f"{size:,} values with heavy ties", folder / "t.parquet", table, [32 << 20, 0, 1 << 20]
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        show(
            "Exact boundaries",
            ["data", "approximate, s", "exact, s", "times", "approximate, MB", "exact, MB"],
            lines(Path(name)),
        )
