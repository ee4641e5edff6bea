"""Summaries, kernels and jobs beside their peers, and the cost of a trillion rows."""

import gc
import tempfile
from pathlib import Path

import jobs
import kernels
import summaries
from measure import one_core, show, show_lines

if __name__ == "__main__":
    gc.freeze()  # or the collector would walk all of TensorFlow during everybody's turns
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        with one_core():
            lines = [
                *summaries.lines(),
                *kernels.lines(),
                *jobs.parquet_lines(folder / "5M.parquet"),
                *jobs.row_lines(),
                *jobs.keyed_lines(),
            ]
            awkward = [*summaries.awkward_lines()]
            trillion = list(jobs.trillion(folder / "5M.parquet"))
    show_lines("Beside the peers", lines)
    show_lines("Awkward input", awkward)
    each = ["read and summarise a bundle, ms", "merge it, ms", "its summaries, KB"]
    show("A trillion rows", ["kernels", *each, "shuffled, GB", "core-hours"], trillion)
