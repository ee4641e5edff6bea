"""Batch jobs on Prism, or on a cluster of yours, beside the last release.

python benchmarks/prism.py --prism_location path/to/prism
python benchmarks/prism.py --jobs exact --runner PortableRunner --job_endpoint localhost:8099

Each job has a process of its own. CPU time and peak memory are those of that process and of Prism,
without imports; a cluster's own are not counted. Prism listens on all interfaces, so run this in a
network namespace with only loopback. That also keeps other traffic out of the last column.
"""

import argparse
import contextlib
import json
import logging
import os
import re
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import CACHE, LAST_RELEASE, show, source_of

ROWS = 5_000_000
FEATURES = list("abcde")
WEEK = 168 * 3_600
TABLE = str(CACHE / "prism.parquet")


def write_table():
    rng = np.random.default_rng(0)
    columns = {name: rng.lognormal(size=ROWS) for name in FEATURES}
    columns["few"] = rng.integers(0, 300, ROWS)
    columns["many"] = rng.integers(0, 30_000, ROWS)
    columns["at"] = pa.array(np.sort(rng.integers(0, WEEK, ROWS)), pa.timestamp("s"))
    pq.write_table(pa.table(columns), TABLE)


def jobs(new_pipeline, folder):
    import apache_beam as beam

    import beam_quantiles as bq
    from beam_quantiles.training import Settings, Training

    def on_the_table(build, *more_columns):
        def run():
            with new_pipeline() as pipeline:
                build(pipeline | bq.ReadTable(TABLE, [*FEATURES, *more_columns]))

        return run

    def quantiles(**options):
        return bq.QuantilesAt([0.25, 0.5, 0.75], columns=FEATURES, **options).as_tables()

    def by_hour(table):
        return table | bq.WindowBy("at", beam.window.FixedWindows(3_600)) | quantiles(by="few")

    def fit_and_apply(table):
        cuts = table | bq.BucketBoundaries(10, columns=FEATURES, by="few")
        return table | bq.Bucketize(cuts) | bq.WriteTable(f"{folder}/buckets.parquet")

    def splits(table):
        cuts = table | bq.BucketBoundaries(256, columns=FEATURES[2:])
        return table | bq.SplitStats(cuts, gradient="a", hessian="b") | bq.BestSplits()

    def compare(table):
        return table | bq.Compare(TABLE, columns=FEATURES, by="few").as_tables()

    def train():
        settings = Settings(TABLE, "a", f"{folder}/model.json", columns=FEATURES[1:], depth=4)
        Training(settings, new_pipeline).grow(2)

    return {
        "By 300 keys": on_the_table(lambda table: table | quantiles(by="few"), "few"),
        "By 30,000 keys": on_the_table(lambda table: table | quantiles(by="many"), "many"),
        "By 300 keys and 168 hours": on_the_table(by_hour, "few", "at"),
        "Fit, Bucketize and write": on_the_table(fit_and_apply, "few"),
        "SplitStats": on_the_table(splits),
        "Compare": on_the_table(compare, "few"),
        "exact": on_the_table(lambda table: table | quantiles(exact=True)),
        "The trainer": train,
    }


def run_one(source, name, flags):
    """In the job's own process. It prints what the job has used."""
    sys.path.insert(0, source)
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    import apache_beam as beam
    from apache_beam.options.pipeline_options import PipelineOptions

    with tempfile.TemporaryDirectory() as folder:
        job = jobs(lambda: beam.Pipeline(options=PipelineOptions(flags)), folder)[name]
        before = usage()
        job()
        print(json.dumps((usage() - before).tolist()), flush=True)


def usage():
    """The CPU seconds of this process and of its children, the time, and the bytes sent."""
    times = os.times()
    cpu_seconds = sum(times[:4])
    for child in children_of("self"):
        user, system = Path(f"/proc/{child}/stat").read_text().split()[13:15]
        cpu_seconds += (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")
    return np.array([cpu_seconds, times.elapsed, loopback_bytes()])


def children_of(pid):
    children = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):  # its thread has just ended
            children += path.read_text().split()
    return children


def loopback_bytes():
    return int(re.search(r"lo:\s*(\d+)", Path("/proc/self/net/dev").read_text())[1])


def memory_of(pid):
    """The resident bytes of a process and of its descendants."""
    try:
        num_pages = int(Path(f"/proc/{pid}/statm").read_text().split()[1])
        return num_pages * os.sysconf("SC_PAGE_SIZE") + sum(map(memory_of, children_of(pid)))
    except OSError:  # it has just ended
        return 0


def measured(source, name, flags):
    """CPU seconds, seconds, peak bytes, and bytes sent."""
    command = [sys.executable, __file__, "--source", str(source), "--jobs", name, *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as job:
        peak = 0
        while job.poll() is None:
            peak = max(peak, memory_of(job.pid))
            time.sleep(0.05)
        assert job.returncode == 0
        cpu_seconds, seconds, sent = json.loads(job.stdout.read().splitlines()[-1])
    return cpu_seconds, seconds, peak, sent


def lines(wanted, flags, repeats):
    sources = [CACHE.parent, source_of(LAST_RELEASE)]
    for name in jobs(None, None):
        if wanted and not any(word in name for word in wanted.split(",")):
            continue
        runs = [[measured(source, name, flags) for source in sources] for _ in range(repeats)]
        now, before = np.min(runs, axis=0) / [1, 1, 1e9, 1e6]
        digits = [1, 1, 2, 0]
        cells = zip(now, before, digits, strict=True)
        line = [name, *(f"{a:.{n}f} of {b:.{n}f} ({a / b:.2f})" for a, b, n in cells)]
        print(*line, file=sys.stderr)
        yield line


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--jobs", help="words in the names of those to run")
    parser.add_argument("--repeats", type=int, default=2, help="the least of each figure counts")
    parser.add_argument("--source", help=argparse.SUPPRESS)
    arguments, beam_flags = parser.parse_known_args()
    if arguments.source:
        own_flags = ["--runner=PrismRunner", "--environment_type=LOOPBACK"]
        run_one(arguments.source, arguments.jobs, [*own_flags, *beam_flags])
    elif not beam_flags:
        parser.error("name a Prism or a cluster, or Beam would download the first")
    else:
        CACHE.mkdir(exist_ok=True)
        if not os.path.exists(TABLE):
            write_table()
        headers = ["now, of the last release", "CPU, s", "time, s", "peak, GB", "sent, MB"]
        show("Batch jobs", headers, lines(arguments.jobs, beam_flags, arguments.repeats))
