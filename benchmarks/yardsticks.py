"""Lines that set our CPU time beside a yardstick's: on one core, warm, and in the same run."""

import contextlib
import gc
import io
import os
import re
import sys
import time
import warnings
from collections.abc import Callable
from typing import NamedTuple

os.environ.update(OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1")

import apache_beam as beam
import pyarrow as pa
from measure import one_core, show

import beam_quantiles as bq
from beam_quantiles.cli.main import main

_ENOUGH_SECONDS = 1  # of one contender's runs


class Contest(NamedTuple):
    ours: Callable[[], object]
    yardstick: str
    theirs: Callable[[], object]
    case: object = None  # if given, lines with the same case and yardstick share its time


def run(build):
    """Runs what `build` adds to a pipeline, in this process."""
    with beam.Pipeline("FnApiRunner") as pipeline:
        build(pipeline)


def read(path):
    run(lambda pipeline: pipeline | bq.ReadTable(path) | beam.Map(len))


def command(*arguments):
    """Runs the command in this process, so that its imports do not count."""
    said = io.StringIO()
    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(said):
        status = main(list(map(str, arguments)))
    if status not in (0, 3):
        raise RuntimeError(said.getvalue())


def cpu_seconds(function, fewest_runs):
    """The least of up to three runs."""
    times = []
    while len(times) < fewest_runs or (len(times) < 3 and sum(times) < _ENOUGH_SECONDS):
        start = time.process_time()
        function()
        times.append(time.process_time() - start)
    return min(times)


def report(title, makers, fewest_runs=2):
    """`makers` gives each line's `Contest` by name. The first argument is a pattern for those."""
    pa.set_cpu_count(1)
    pa.set_io_thread_count(1)
    warnings.simplefilter("ignore")
    gc.set_threshold(100_000)  # as the command has it in a process of its own
    pattern = sys.argv[1] if len(sys.argv) > 1 else ""
    lines = []
    seconds_of_yardsticks = {}
    with one_core():
        for work, make in makers.items():
            if not re.search(pattern, work):
                continue
            contest = make()
            shared = contest.case or work, contest.yardstick
            if shared not in seconds_of_yardsticks:
                seconds_of_yardsticks[shared] = cpu_seconds(contest.theirs, fewest_runs=2)
            theirs = seconds_of_yardsticks[shared]
            ours = cpu_seconds(contest.ours, fewest_runs)
            lines.append((ours / theirs, work, ours, contest.yardstick, theirs))
            print(f"{ours / theirs:6.2f} {ours:7.3f} {theirs:7.3f}  {work}", file=sys.stderr)
    rows = [
        [work, f"{ours:.3g}", yardstick, f"{theirs:.3g}", f"{ratio:.2f}"]
        for ratio, work, ours, yardstick, theirs in sorted(lines, reverse=True)
    ]
    show(title, ["Work", "Seconds", "Yardstick", "Its seconds", "Ours over its"], rows)
