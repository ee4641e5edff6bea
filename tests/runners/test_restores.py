"""The monitor on a Flink cluster of yours, through a lost task manager and a savepoint.

It needs the three variables that `docs/reference/runners.md` names, and takes some minutes.
"""

import collections
import datetime
import json
import os
import random
import shlex
import subprocess
import sys
import time
import urllib.request

import pytest
from support import monitored

import beam_quantiles as bq

FLAGS = shlex.split(os.environ.get("BEAM_QUANTILES_RUNNER_FLAGS", ""))
KILL = os.environ.get("BEAM_QUANTILES_KILL_WORKER")
REST = os.environ.get("BEAM_QUANTILES_FLINK_REST")
pytestmark = pytest.mark.skipif(not (FLAGS and KILL and REST), reason="no Flink cluster is named")
HOUR, DAY = 20, 120  # in `monitored.HURRIED`


def asked(path, body=None, method=None):
    data = body and json.dumps(body).encode()
    request = urllib.request.Request(f"http://{REST}{path}", data, method=method)
    with urllib.request.urlopen(request, timeout=30) as answer:
        return json.load(answer)


def wait_for(condition, seconds=150):
    deadline = time.monotonic() + seconds
    while not (found := condition()) and time.monotonic() < deadline:
        time.sleep(1)
    return found


class Job:
    def __init__(self, name, flags, program=monitored.HURRIED, checkpoint_millis=7_000):
        self.name = name
        command = [sys.executable, "-c", program, *flags, *FLAGS, f"--job_name={name}"]
        self.client = subprocess.Popen([*command, f"--checkpointing_interval={checkpoint_millis}"])

    def wait_until_running(self):
        def running():
            jobs = asked("/jobs/overview")["jobs"]
            return [job for job in jobs if (job["name"], job["state"]) == (self.name, "RUNNING")]

        [job] = wait_for(running)
        self.path = f"/jobs/{job['jid']}"
        assert wait_for(lambda: self.checkpoints()["completed"])

    def checkpoints(self):
        return asked(f"{self.path}/checkpoints")["counts"]

    def stop_with_a_savepoint(self, folder):
        body = {"cancel-job": True, "target-directory": folder.as_uri()}
        request = asked(f"{self.path}/savepoints", body)["request-id"]
        done = wait_for(lambda: asked(f"{self.path}/savepoints/{request}").get("operation"))
        return done["location"]

    def end(self):
        for job in asked("/jobs/overview")["jobs"]:
            if job["name"] == self.name and job["state"] in ("RUNNING", "RESTARTING"):
                asked(f"/jobs/{job['jid']}", method="PATCH")
        self.client.kill()
        self.client.wait()


class Feed:
    """Writes files of good, late and bad rows, and remembers them."""

    def __init__(self, folder, lateness):
        self.folder = folder
        self.lateness = lateness
        self.generator = random.Random(0)
        self.good_rows = {}  # by the id of their line
        self.bad_lines = set()
        (folder / "in").mkdir()

    def run(self, seconds):
        end = time.time() + seconds
        while (now := time.time()) < end:
            # A row from the last moments of an hour may or may not be on time.
            self.write(now if now % HOUR < HOUR / 2 else now + HOUR / 2)
            time.sleep(2)

    def write(self, now):
        times = [now] * 300 + ([now - HOUR] * 5 if self.lateness else [])
        rows = [
            {"time": at, "service": self.generator.choice("abc"), "ms": self.generator.random()}
            for at in times
        ]
        too_late = {"time": now - 5_000, "service": "a", "ms": 1.0}
        bad_lines = ["oops", json.dumps(too_late), json.dumps(rows[0] | {"ms": "slow"})]
        path = self.folder / "in" / f"{len(self.good_rows)}.jsonl"
        (self.folder / "draft").write_text("\n".join([*bad_lines, *map(json.dumps, rows)]))
        (self.folder / "draft").rename(path)
        self.good_rows |= {f"{path}, line {number}": row for number, row in enumerate(rows, 4)}
        self.bad_lines |= {f"{path}, line {number}" for number in (1, 2, 3)}

    def used_rows(self):
        """Without lateness, those that come while the job is down are rightly bad rows."""
        bad_rows = [] if self.lateness else monitored.written(self.folder, "bad-rows")
        too_late = {row["line_id"] for row in bad_rows if "had closed" in row["reason"]}
        return {line: row for line, row in self.good_rows.items() if line not in too_late}

    def counts(self, size):
        rows = self.used_rows().values()
        return collections.Counter((row["time"] // size * size, row["service"]) for row in rows)


def written_counts(folder, kind):
    counts = collections.Counter()
    for row in monitored.without_repeats(folder, kind):
        start = datetime.datetime.fromisoformat(row["window_start"]).timestamp()
        counts[start, row["service"]] += row["count"] or 0
    return +counts


@pytest.mark.parametrize("lateness", [0, 600])
def test_every_row_counts_once(lateness, tmp_path):
    monitored.prepare(tmp_path)
    feed = Feed(tmp_path, lateness)
    flags = [f"--watch={tmp_path}/in/*", f"--reference={tmp_path}/reference.bqs", "--time=time"]
    flags += [f"--output={tmp_path}/out", f"--lateness={lateness}", *monitored.FLAGS]
    name = f"restore-{time.time_ns()}"

    job = Job(name, flags)
    try:
        job.wait_until_running()
        feed.run(30)
        subprocess.run(KILL, shell=True, check=True)
        feed.run(30)
        assert wait_for(lambda: job.checkpoints()["restored"])
        completed = job.checkpoints()["completed"]
        assert wait_for(lambda: job.checkpoints()["completed"] > completed)
        feed.run(10)

        savepoint = job.stop_with_a_savepoint(tmp_path / "savepoints")
        job.end()
        job = Job(f"{name}-again", [*flags, f"--savepoint_path={savepoint}"])
        feed.run(25)
        job.wait_until_running()
        sizes = {"hourly": HOUR, "drift": HOUR, "daily": DAY}.items()
        wait_for(lambda: all(written_counts(tmp_path, k) == feed.counts(n) for k, n in sizes), 200)
        time.sleep(5)  # for the summaries
    finally:
        job.end()

    used_rows = feed.used_rows()
    assert len(used_rows) > len(feed.good_rows) / 2
    for kind, size in sizes:
        assert written_counts(tmp_path, kind) == feed.counts(size)
    bad_lines = {row["line_id"] for row in monitored.written(tmp_path, "bad-rows")}
    assert bad_lines == feed.bad_lines | (feed.good_rows.keys() - used_rows.keys())
    kept = bq.FeatureSummaries(columns="ms", by="service", tails=0.01)
    for path in (tmp_path / "out-summaries").glob("*.bqs"):
        kept.merge(bq.FeatureSummaries.load(path))
    by_service = {service: kept.for_key(service)["ms"].count for service in "abc"}
    assert by_service == collections.Counter(row["service"] for row in used_rows.values())


def test_no_window_is_lost_while_a_checkpoint_is_taken(tmp_path):
    """With hours of two seconds, most of them end during a checkpoint."""
    monitored.prepare(tmp_path)
    (tmp_path / "in").mkdir()
    flags = [f"--watch={tmp_path}/in/*", f"--reference={tmp_path}/reference.bqs", "--time=time"]
    flags += [f"--output={tmp_path}/out", "--lateness=0", *monitored.FLAGS]
    program = monitored.HURRIED.replace("20, 120, 2", "2, 120, 1")

    job = Job(f"checkpoints-{time.time_ns()}", flags, program, checkpoint_millis=700)
    try:
        job.wait_until_running()
        first = int(time.time()) // 2 * 2 + 4
        hours = set(range(first, first + 60, 2))

        def compared():
            starts = (row["window_start"] for row in monitored.written(tmp_path, "drift"))
            return {datetime.datetime.fromisoformat(start).timestamp() for start in starts}

        wait_for(lambda: hours <= compared(), 85)
    finally:
        job.end()

    assert hours - compared() == set()
