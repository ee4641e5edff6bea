"""Hourly p99 of dict rows by 300 keys on a Flink cluster of yours, beside Beam's own transforms.

python benchmarks/streams.py rates --job_endpoint localhost:8099
python benchmarks/streams.py state --job_endpoint localhost:8099 --rest localhost:8081

The workers run in this process, and checkpointing is on. It needs no peers but Beam.
"""

import argparse
import collections
import json
import logging
import os
import sys
import threading
import time
import types
import urllib.request
import warnings

import apache_beam as beam
import numpy as np
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import trigger, window
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.transforms.stats import ApproximateQuantiles
from measure import show

import beam_quantiles as bq

JOB_NAME = "beam-quantiles-benchmark"
KEYS = 300
HOUR = 3_600
EVENTS_IN_A_TICK = 20_000
LATE = {
    "trigger": trigger.AfterWatermark(late=trigger.AfterCount(1)),
    "accumulation_mode": trigger.AccumulationMode.ACCUMULATING,
    "allowed_lateness": 600,
}
# A module is pickled by name, so the workers in this process share what it holds.
shared = sys.modules["benchmark_streams"] = types.ModuleType("benchmark_streams")
shared.num_sent = collections.Counter()  # by job
rng = np.random.default_rng(0)
shared.latencies = rng.lognormal(size=1_500_000).tolist()


def use_keys(num_keys):
    keys = rng.integers(0, num_keys, len(shared.latencies))
    shared.services = [f"service-{key}" for key in keys]


def row_of(number):
    source = sys.modules["benchmark_streams"]
    source.num_made += 1
    if not number % 1_000:
        source.times.append(time.perf_counter())
    return {"service": source.services[number], "latency": source.latencies[number]}


def note_the_time(_):
    sys.modules["benchmark_streams"].times.append(time.perf_counter())


def as_pair(row):
    return row["service"], row["latency"]


def in_pairs(rows):
    return rows | beam.Map(as_pair).with_output_types(tuple[str, float])


STEPS = {
    "only the source": lambda rows: rows,
    "QuantilesAt": lambda rows: rows | bq.QuantilesAt(0.99, columns="latency", by="service"),
    "ApproximateQuantiles": lambda rows: in_pairs(rows) | ApproximateQuantiles.PerKey(101),
    "Mean": lambda rows: in_pairs(rows) | beam.combiners.Mean.PerKey(),
}


def pipeline_of(bundle_size, *flags):
    shared.num_made = 0
    shared.times = []
    own = ["--runner=PortableRunner", "--environment_type=LOOPBACK", "--streaming"]
    own += [
        f"--job_name={JOB_NAME}",
        "--parallelism=1",
        "--checkpointing_interval=2000",
        f"--max_bundle_size={bundle_size}",
    ]
    return beam.Pipeline(options=PipelineOptions([*own, *flags, *BEAM_FLAGS]))


def hourly(numbers, step, firing):
    rows = numbers | beam.Map(row_of)
    rows.is_bounded = False
    return STEPS[step](rows | beam.WindowInto(window.FixedWindows(HOUR), **firing))


def seconds_of(step, num_events, bundle_size, firing):
    """From the first event to the last result, so without the job's start and end."""
    pipeline = pipeline_of(bundle_size, "--shutdown_sources_after_idle_ms=0")
    numbers = (
        pipeline
        | beam.Impulse()
        | beam.FlatMap(
            lambda _: (window.TimestampedValue((0, n), 5) for n in range(num_events))
        ).with_output_types(tuple[int, int])
        | beam.ParDo(Passing()).with_output_types(int)
    )
    results = hourly(numbers, step, firing)
    if step != "only the source":
        _ = results | beam.Map(note_the_time)
    pipeline.run().wait_until_finish()
    assert shared.num_made == num_events
    seconds = max(shared.times) - min(shared.times)
    print(f"{step}: {seconds:.1f} s", file=sys.stderr)
    return seconds


class Passing(beam.DoFn):
    """With state it starts a stage of its own, which the runner feeds in bundles."""

    UNUSED = beam.transforms.userstate.BagStateSpec("unused", beam.coders.BytesCoder())

    def process(self, pair, _state=beam.DoFn.StateParam(UNUSED)):  # noqa: B008
        return [pair[1]]


def rates():
    use_keys(KEYS)
    seconds_of("QuantilesAt", 50_000, 1_000, {})  # warms the cluster up
    for name, num_events, bundle_size, firing, peer in [
        ("Bundles of 1,000", 1_500_000, 1_000, {}, "ApproximateQuantiles"),
        ("With lateness and a late trigger", 1_500_000, 1_000, LATE, "ApproximateQuantiles"),
        ("Bundles of 10", 30_000, 10, {}, "Mean"),
    ]:
        source, ours, theirs = (
            seconds_of(step, num_events, bundle_size, firing)
            for step in ("only the source", "QuantilesAt", peer)
        )
        yield name, f"{num_events:,}", peer, *(f"{each:.1f}" for each in (source, ours, theirs))


def asked(path, method="GET"):
    request = urllib.request.Request(f"http://{REST}{path}", method=method)
    with urllib.request.urlopen(request) as answer:
        return json.load(answer)


def next_numbers(_, job, num_events):
    num_sent = sys.modules["benchmark_streams"].num_sent
    first = num_sent[job]
    num_sent[job] = min(first + EVENTS_IN_A_TICK, num_events)
    return list(range(first, num_sent[job]))


def state_bytes(step, num_events, firing):
    """Now and then a job's clock never ticks, so it is started anew."""
    for _ in range(5):
        if size := checkpoint_bytes(step, num_events, firing):
            return size
    raise RuntimeError("no event was made")


def checkpoint_bytes(step, num_events, firing):
    """Of a checkpoint after all events, in an hour that has not ended. None if no event came."""
    pipeline = pipeline_of(1_000)
    start = int(time.time()) - 1
    next_hour = (start // HOUR + 2) * HOUR
    numbers = (
        pipeline
        | PeriodicImpulse(start, next_hour, fire_interval=1)
        | beam.FlatMap(next_numbers, start, num_events)
        | beam.Map(lambda n: window.TimestampedValue((0, n), next_hour)).with_output_types(
            tuple[int, int]
        )
        | beam.ParDo(Passing()).with_output_types(int)
    )
    hourly(numbers, step, firing)
    pipeline.run()
    deadline = time.time() + 120 + num_events / 4_000
    try:
        while shared.num_made < num_events:
            if not shared.num_made and time.time() > start + 30:
                return None
            assert time.time() < deadline, f"only {shared.num_made} events were made"
            time.sleep(0.5)
        all_made = time.time() * 1_000
        [job] = jobs_in("RUNNING")
        while True:
            latest = asked(f"/jobs/{job}/checkpoints")["latest"]["completed"]
            if latest and latest["trigger_timestamp"] > all_made:
                print(f"{step}: {latest['state_size']:,} bytes", file=sys.stderr)
                return latest["state_size"]
            time.sleep(0.5)
    finally:
        for job in jobs_in("RUNNING"):
            asked(f"/jobs/{job}", "PATCH")  # which cancels it
        while jobs_in("RUNNING", "CANCELLING"):
            time.sleep(0.5)


def jobs_in(*states):
    """Of this benchmark."""
    jobs = asked("/jobs/overview")["jobs"]
    return [job["jid"] for job in jobs if job["state"] in states and job["name"] == JOB_NAME]


def state():
    use_keys(KEYS)
    of_the_source = state_bytes("only the source", 1_000, {})
    for name, step, firing, num_keys, sizes in [
        ("QuantilesAt", "QuantilesAt", {}, KEYS, [30_000]),
        ("With lateness and a late trigger", "QuantilesAt", LATE, KEYS, [30_000]),
        ("ApproximateQuantiles", "ApproximateQuantiles", {}, KEYS, [30_000]),
        ("QuantilesAt", "QuantilesAt", {}, 10, [100_000, 1_000_000]),
        ("ApproximateQuantiles", "ApproximateQuantiles", {}, 10, [100_000, 1_000_000]),
    ]:
        use_keys(num_keys)
        for num_events in sizes:
            size = state_bytes(step, num_events, firing) - of_the_source
            yield name, num_keys, f"{num_events:,}", f"{size / 1e6:.2f}", f"{size / num_events:.1f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("table", choices=["rates", "state"])
    parser.add_argument("--rest", default="localhost:8081")
    arguments, BEAM_FLAGS = parser.parse_known_args()
    REST = arguments.rest
    if arguments.table == "rates":
        headers = ["", "events", "peer", "only the source, s", "ours, s", "the peer, s"]
        show("Streams on Flink", headers, rates())
    else:
        # Beam's workers complain of each job that is cancelled.
        logging.disable(logging.ERROR)
        threading.excepthook = lambda _: None
        show("State on Flink", ["", "keys", "events", "MB", "bytes for each"], state())
        os._exit(0)  # Beam's client would wait for the cancelled jobs
