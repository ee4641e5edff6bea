"""What 100,000 files cost where the pipeline is built."""

import tempfile
import time
from pathlib import Path

import apache_beam as beam
from measure import show

import beam_quantiles as bq

COUNT = 100_000

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for i in range(COUNT):
            Path(folder, f"part-{i:06}-of-{COUNT}.csv").write_text(f"x,y\n{i},1\n")
        start, pipeline = time.perf_counter(), beam.Pipeline("FnApiRunner")
        _ = pipeline | bq.ReadTable(folder) | bq.QuantilesAt([0.5])
        seconds, size = time.perf_counter() - start, pipeline.to_runner_api().ByteSize()
    show(
        "Many files",
        ["files", "building, s", "graph, KB"],
        [[f"{COUNT:,}", f"{seconds:.1f}", f"{size / 1000:.0f}"]],
    )
