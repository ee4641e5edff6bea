"""Tests for a cluster of your own, such as Flink.

They need `BEAM_QUANTILES_RUNNER_FLAGS`; see `docs/reference/runners.md`.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from support import FLIGHTS, ROOT, Run, create, monitored, suite
from support.workers import kill_once

import beam_quantiles as bq

FLAGS = shlex.split(os.environ.get("BEAM_QUANTILES_RUNNER_FLAGS", ""))
# A shell command that kills a task manager and starts another.
KILL = os.environ.get("BEAM_QUANTILES_KILL_WORKER")
pytestmark = pytest.mark.skipif(not FLAGS, reason="no cluster is named")


def python(*arguments, cwd=None):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=cwd, capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.parametrize(
    "arguments",
    [
        "boundaries --epsilon 0 --by origin --output o.json --report r.html --save-summaries s.bqs",
        "boundaries --target arr_delay --columns dep_delay,hour --output o.csv",
        "quantiles --at 0.1,0.5 --exact --output o.json",
        "quantiles --at 0.5 --window time_hour=13w --by origin --epsilon 0 --output o.json",
        "compare --reference ../in.csv --by origin --columns day --categorical dest --output "
        "o.json",
        "stats --boundaries ../cuts.json --target arr_delay --output o.csv",
        "splits --target origin --columns dep_delay,hour --output o.csv",
        "bucketize --boundaries ../cuts.json --output o.parquet",
        "nth --n 0 --columns dep_delay,arr_delay --output o.csv",
    ],
)
def test_every_command_does_what_it_does_in_process(arguments, tmp_path):
    bq.Boundaries({"dep_delay": [0, 15]}).save(tmp_path / "cuts.json")
    name, *flags = arguments.split()
    lines = Path(FLIGHTS).read_text().splitlines()
    if name != "splits" and "--target" not in flags:
        lines[3_000::1_000] = [f"bad row {i}" for i in range(len(lines[3_000::1_000]))]
        flags += ["--bad-rows", "bad.csv"]
    (tmp_path / "in.csv").write_text("\n".join(lines))
    found = []
    for folder, engine in ((tmp_path / "here", []), (tmp_path / "there", FLAGS)):
        folder.mkdir()
        done = python(
            "-m",
            "beam_quantiles",
            name,
            "../in.csv",
            *flags,
            "--split-bytes",
            300_000,
            *engine,
            cwd=folder,
        )
        files = {path.name: path.read_bytes() for path in folder.iterdir()}
        if "--bad-rows" not in flags:
            files["o.csv"] = files["o.csv"].count(b"\n")  # sums of floats depend on their order
        if "--exact" in flags:  # and so do the last digits of the moments
            files["o.json"] = re.sub(rb'("(?:mean|std)": [-\d.]{12})\d+', rb"\1", files["o.json"])
        found.append((done.stdout, done.stderr, files))
    assert found[0] == found[1]


def test_the_runners_own_flags(tmp_path):
    own = (
        "--number_of_execution_retries 3 --execution_mode_for_batch BATCH_FORCED "
        "--checkpointing_interval 60000"
    )
    done = python(
        "-m",
        "beam_quantiles",
        "quantiles",
        FLIGHTS,
        "--at",
        1,
        "--columns",
        "day",
        *FLAGS,
        *own.split(),
    )
    assert done.stdout.split()[-1] == "31"


def test_the_stream_program_with_late_rows(tmp_path):
    times = [*range(0, 120, 10), 35, 130, 5]
    (tmp_path / "events").write_text("\n".join(json.dumps({"time": t, "x": t % 60}) for t in times))
    flags = "--replay", tmp_path / "events", "--columns", "x", "--num-buckets", 2
    out = python(ROOT / "pipelines" / "stream.py", *flags, *FLAGS).stdout
    rows = list(map(json.loads, re.findall("{.*?}", out)))
    assert sorted(row["time"] for row in rows) == sorted(times)
    assert all(row["x_bucket"] == (row["x"] >= 30) for row in rows if row["time"] < 120)


def test_the_monitor_on_a_troubled_stream(tmp_path):
    flags, good_rows = monitored.prepare(tmp_path)
    python(ROOT / "pipelines" / "monitor.py", *flags, *FLAGS)
    monitored.check(tmp_path, good_rows)


def test_the_monitor_on_live_files_notices_when_they_stop(tmp_path):
    """Its job never ends, so cancel it on your cluster afterwards."""
    monitored.prepare(tmp_path)
    (tmp_path / "in").mkdir()
    rows = [*monitored.rows_of(0, "a", 80), {"service": "a", "ms": "oops"}]
    (tmp_path / "in" / "0.jsonl").write_text("\n".join(map(json.dumps, rows)))
    flags = [f"--watch={tmp_path}/in/*", f"--reference={tmp_path}/reference.bqs", "--lateness=5"]
    flags += [f"--output={tmp_path}/out", *monitored.FLAGS, *FLAGS]

    def gone():
        return {row["service"] for row in monitored.written(tmp_path, "alarms")}

    with subprocess.Popen([sys.executable, "-c", monitored.HURRIED, *flags]) as job:
        deadline = time.monotonic() + 150
        while job.poll() is None and time.monotonic() < deadline:
            if gone() == {"a", "b"} and monitored.written(tmp_path, "hourly"):
                break
            time.sleep(1)
        job.terminate()
    assert gone() == {"a", "b"}
    assert [row["count"] for row in monitored.written(tmp_path, "hourly")] == [80]
    assert [row["value"] for row in monitored.written(tmp_path, "bad-rows")] == ["oops"]


@pytest.mark.parametrize("mode", ["ACCUMULATING", "DISCARDING"])
def test_the_pane_that_closes_a_window_is_not_made_up(mode):
    def build(pipeline):
        def at(*values):
            return [window.TimestampedValue(str(x).encode(), 1) for x in values]

        source = test_stream.TestStream(coder=beam.coders.BytesCoder()).with_output_types(bytes)
        source.add_elements(at(5, 6, 7)).advance_watermark_to(11).add_elements(
            at(8)
        ).advance_watermark_to_infinity()
        late, accumulation = (
            trigger.AfterWatermark(late=trigger.AfterCount(1)),
            getattr(trigger.AccumulationMode, mode),
        )
        windows = beam.WindowInto(window.FixedWindows(10), late, accumulation, allowed_lateness=60)
        values = pipeline | source | beam.Map(int) | windows
        rows = values | beam.Map(lambda x: {f"x{i}": x for i in range(150)})
        lows = [
            values
            | bq.Quantiles.Globally(2)
            | "Median" >> beam.Map(lambda found: ["median", int(found[0])]),
            rows
            | bq.BucketBoundaries(2)
            | "Count" >> beam.Map(lambda cuts: [len(cuts), cuts.features[-1].count]),
        ]
        return lows | beam.Flatten()

    found = Run(build, None, [*FLAGS, "--streaming"]).elements
    assert {kind for kind, _ in found} == {"median", 150} and all(value > 0 for _, value in found)
    counts = [count for kind, count in found if kind == 150]
    assert (max(counts) if mode == "ACCUMULATING" else sum(counts)) == 4


def test_typed_rows_and_saved_results(tmp_path):
    def build(pipeline):
        rows = create(pipeline, [beam.Row(k=i % 2, x=float(i)) for i in range(8)])
        cuts = rows | bq.BucketBoundaries(2, by="k")
        _ = cuts | bq.Save(tmp_path / "cuts.json")
        return (
            rows
            | bq.Bucketize(cuts)
            | beam.Reshuffle()
            | bq.QuantilesAt(1, by="x_bucket", columns="x").as_rows()
            | beam.Map(lambda row: (row.x_bucket, row.p100))
        )

    assert dict(Run(build, None, FLAGS).elements) == {0: 3, 1: 7}
    assert bq.Boundaries.load(tmp_path / "cuts.json").for_key(1)["x"].tolist() == [5]


@pytest.mark.skipif(not KILL, reason="no way to kill a worker is given")
def test_a_task_manager_is_killed_halfway(tmp_path, tmp_path_factory):
    marker = tmp_path_factory.mktemp("marks") / "killed"
    step = beam.Map(kill_once, str(marker), KILL)
    pairs = Run(lambda pipeline: suite.build(pipeline, tmp_path, step), None, FLAGS).elements
    assert marker.exists()
    suite.check(list({repr(pair): pair for pair in pairs}.values()), tmp_path)
