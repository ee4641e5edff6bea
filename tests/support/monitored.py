"""A stream with the troubles that `pipelines/monitor.py` must get through, and its results."""

import json
from pathlib import Path

import numpy as np

import beam_quantiles as bq
from support import ROOT

HOUR = 3_600
FLAGS = ["--by=service", "--columns=ms", "--compare-every=hour"]
BAD_LINES = [
    "not JSON",
    "[1, 2]",
    '{"service": "a", "ms": 1}',
    '{"time": "noon", "service": "a", "ms": 1}',
    '{"time": 7300, "service": "a", "ms": "oops"}',
    '{"time": 7300, "service": "a", "ms": 9223372036854775807}',
    '{"time": 5, "service": "a", "ms": 1.5}',  # far too late
    '{"time": 7300000, "service": "a", "ms": 1.5}',
    '{"time": "9999-12-31T23:59:59Z", "service": "a", "ms": 1.5}',
    '{"time": 7300, "service": "a", "ms": [900, 900]}',
]


def rows_of(hour, service, count, factor=1):
    values = factor * np.random.default_rng([hour, ord(service)]).lognormal(size=count)
    return [{"time": hour * HOUR + 10, "service": service, "ms": ms} for ms in values.tolist()]


def prepare(folder):
    """Writes the stream and its reference. Returns the monitor's flags, and the good rows.

    In hour 1 "a" is slow, in hour 2 "b" sends nothing, and in hour 3 nothing comes at all.
    """
    reference = bq.FeatureSummaries(columns="ms", by="service")
    reference.add([*rows_of(9, "a", 2_000), *rows_of(9, "b", 2_000)])
    reference.save(folder / "reference.bqs")

    before = [*rows_of(0, "a", 80), *rows_of(0, "b", 80), *rows_of(1, "a", 80, factor=10)]
    before += [*rows_of(0, "a", 1), *rows_of(1, "b", 80), *rows_of(2, "a", 80)]  # the first is late
    after = [*rows_of(4, "a", 80), *rows_of(4, "b", 80)]
    lines = [*map(json.dumps, before), *BAD_LINES, *map(json.dumps, after)]
    (folder / "events").write_text("\n".join(lines))
    flags = [f"--replay={folder / 'events'}", f"--reference={folder / 'reference.bqs'}"]
    return [*flags, f"--output={folder / 'out'}", *FLAGS], before + after


def written(folder, kind):
    paths = Path(f"{folder / 'out'}-{kind}").glob("*.jsonl")
    return [json.loads(line) for path in paths for line in path.read_text().splitlines()]


def without_repeats(folder, kind):
    """By the manual's rule."""
    largest_last = sorted(written(folder, kind), key=lambda row: row.get("count") or 0)
    return list({row["line_id"]: row for row in largest_last}.values())


def hour_of(row):
    return int(row["window_start"][11:13])


def check(folder, good_rows):
    alarms = {(hour_of(row), row["service"], row["alarm"]) for row in written(folder, "alarms")}
    assert alarms == {(1, "a", "psi"), (2, "b", "gone"), (3, "a", "gone"), (3, "b", "gone")}
    lines = (folder / "events").read_text().splitlines()
    assert sorted(row["line_id"] for row in written(folder, "bad-rows")) == sorted(
        f"{folder / 'events'}, line {lines.index(line) + 1}" for line in BAD_LINES
    )

    values = {}
    for row in good_rows:
        values.setdefault((row["time"] // HOUR, row["service"]), []).append(row["ms"])
    hourly = without_repeats(folder, "hourly")
    medians = {(hour_of(row), row["service"]): (row["count"], row["p50"]) for row in hourly}
    assert len(hourly) == len(medians)
    assert medians == {key: (len(own), sorted(own)[len(own) // 2]) for key, own in values.items()}

    kept = sorted((folder / "out-summaries").iterdir())
    assert len(kept) == 4
    assert bq.FeatureSummaries.load(kept[0]).for_key("a")["ms"].count == 81


# The monitor with hours of 20 seconds.
HURRIED = f"""
import sys
sys.path.append({str(ROOT / "pipelines")!r})
import monitor
from apache_beam.internal.cloudpickle import cloudpickle
cloudpickle.register_pickle_by_value(monitor)
monitor.HOUR, monitor.DAY, monitor.POLL = 20, 120, 2
monitor.main()
"""
