"""Rows in each kind of window, and the panes that they belong in, worked out in plain Python."""

import collections
import dataclasses
import itertools
import os
import random

import apache_beam as beam
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window

import beam_quantiles as bq
from beam_quantiles.columns import gathering
from beam_quantiles.sketch import merge
from beam_quantiles.steps import adding, batching, panes, result_tables
from beam_quantiles.steps.waiting import WaitingFn
from beam_quantiles.tables import feature_table
from support import Run, stamped

SIZE, PERIOD, GAP = 30, 10, 7
WINDOWS = {
    "fixed": window.FixedWindows(SIZE),
    "sliding": window.SlidingWindows(SIZE, PERIOD),
    "sessions": window.Sessions(GAP),
}
MODES = {
    "accumulating": trigger.AccumulationMode.ACCUMULATING,
    "discarding": trigger.AccumulationMode.DISCARDING,
}
CUT = 500
CUTS = bq.Boundaries({"x": [CUT]})


@dataclasses.dataclass(frozen=True)
class Case:
    windows: str
    panes: str  # "once", or a mode in which late rows fire again
    full_batches: bool
    keyed: bool
    fanout: int | None

    @property
    def by(self):
        return "k" if self.keyed else None

    @property
    def options(self):
        return {"columns": "x", "by": self.by, "fanout": self.fanout}

    def key_of(self, row):
        return row["k"] if self.keyed else 0

    def __str__(self):
        batches = "full" if self.full_batches else "short"
        return f"{self.windows}-{self.panes}-{batches}-by_{self.by}-fanout_{self.fanout}"


def make_rows(seed):
    """Rows that come on time, and some that come late, each at a time that its key already has."""
    generator = random.Random(seed)
    values = iter(generator.sample(range(2 * CUT), 100))
    times = [*range(12), *range(25, 41), *range(70, 74)]
    on_time = [
        {"k": generator.randrange(3), "t": generator.choice(times), "x": next(values)}
        for _ in range(90)
    ]
    late = [row | {"x": next(values)} for row in generator.sample(on_time, 2)]
    return on_time, late


def windows_of(row, peers, kind):
    """The (start, end) of each window of a row. A session is made of the times of its `peers`."""
    time = row["t"]
    if kind == "fixed":
        return [(time - time % SIZE, time - time % SIZE + SIZE)]
    if kind == "sliding":
        return [
            (start, start + SIZE)
            for start in range(-SIZE, 100, PERIOD)
            if start <= time < start + SIZE
        ]
    times = {peer["t"] for peer in peers}
    first = last = time
    while earlier := [other for other in times if first - GAP < other < first]:
        first = min(earlier)
    while later := [other for other in times if last < other < last + GAP]:
        last = max(later)
    return [(first, last + GAP)]


def panes_of(on_time, late, case):
    """(window, key, values) for each pane that must come out."""
    held = collections.defaultdict(list)

    def groups_of(row):
        peers = [peer for peer in on_time if case.key_of(peer) == case.key_of(row)]
        return [(bounds, case.key_of(row)) for bounds in windows_of(row, peers, case.windows)]

    for row in on_time:
        for group in groups_of(row):
            held[group].append(row["x"])
    found = [(*group, sorted(values)) for group, values in held.items()]
    for row in late:
        for group in groups_of(row):
            held[group].append(row["x"])
            found.append(
                (*group, sorted(held[group]) if case.panes == "accumulating" else [row["x"]])
            )
    return found


def windowed(pipeline, on_time, late, case):
    if case.panes == "once":
        return stamped(pipeline, [(row, row["t"]) for row in on_time], WINDOWS[case.windows])
    source = test_stream.TestStream().add_elements(
        [window.TimestampedValue(row, row["t"]) for row in on_time]
    )
    source.advance_watermark_to(200)
    for number, row in enumerate(late):
        source.add_elements([window.TimestampedValue(row, row["t"])]).advance_watermark_to(
            201 + number
        )
    fires = trigger.AfterWatermark(late=trigger.AfterCount(1))
    windows = beam.WindowInto(
        WINDOWS[case.windows], fires, MODES[case.panes], allowed_lateness=1000
    )
    return pipeline | source.advance_watermark_to_infinity() | windows


def outputs_of(build, case):
    """(window, output) pairs."""

    def with_window(output, bounds=beam.DoFn.WindowParam):
        return (int(bounds.start), int(bounds.end)), output

    runner = (
        ("FnApiRunner", [])
        if case.panes == "once"
        else ("BundleBasedDirectRunner", ["--streaming"])
    )
    return Run(
        lambda pipeline: build(pipeline) | "WithWindow" >> beam.Map(with_window), *runner
    ).elements


def fill_batches(monkeypatch):
    """Lowers every limit at which a step passes something on early, so that these few rows cross
    them all.
    """
    start = gathering.Gatherer.__init__
    monkeypatch.setattr(
        gathering.Gatherer, "__init__", lambda self, *_, **__: start(self, 16, 16, 1)
    )
    monkeypatch.setattr(batching, "_ROWS", 7)
    monkeypatch.setattr(batching, "_OPEN_WINDOWS", 8)
    monkeypatch.setattr(adding, "_OPEN_WINDOWS", 8)
    monkeypatch.setattr(adding, "MEMORY", 20_000)
    monkeypatch.setattr(panes, "_TOGETHER", 2)
    monkeypatch.setattr(WaitingFn, "_most_waiting", 5)
    monkeypatch.setattr(result_tables, "_ROWS", 1)
    monkeypatch.setattr(result_tables, "_RESULTS", 2)
    monkeypatch.setattr(feature_table, "_CHUNK_VALUES", 16)
    monkeypatch.setattr(merge, "_CHUNK_ENTRIES", 16)
    monkeypatch.setattr(merge, "_WAITING_BYTES", 0)


ALL_CASES = list(
    itertools.starmap(
        Case, itertools.product(WINDOWS, ["once", *MODES], [False, True], [False, True], [None, 3])
    )
)


def cases_for(names, usable=lambda name, case: True):
    """For each name, seeded cases that cover all `traits_of`.

    One, of full batches in sliding windows, is quick.
    """
    parameters = []
    for name in names:
        cases = [case for case in ALL_CASES if usable(name, case)]
        random.Random(name).shuffle(cases)
        cases.sort(key=lambda case: not case.full_batches)
        uncovered = {trait for case in cases for trait in traits_of(case)}
        has_quick_case = False
        while uncovered or (cases and os.environ.get("BEAM_QUANTILES_ALL_CASES")):
            case = max(cases, key=lambda case: len(uncovered & traits_of(case)))
            cases.remove(case)
            uncovered -= traits_of(case)
            is_quick = case.full_batches and case.windows == "sliding" and not has_quick_case
            has_quick_case |= is_quick
            marks = [] if is_quick else [pytest.mark.slow]
            parameters.append(pytest.param(name, case, id=f"{name}-{case}", marks=marks))
    return parameters


def traits_of(case):
    """Each of its settings, and its kind of window together with its size of batch."""
    return {*vars(case).items(), (case.windows, case.full_batches)}
