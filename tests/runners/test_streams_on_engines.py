"""Streams on real engines, against a count in plain Python."""

import collections
import json
import random

import apache_beam as beam
import pytest
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms import trigger, window
from support import Run

import beam_quantiles as bq

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
MODES = {
    "once": None,
    "accumulating": trigger.AccumulationMode.ACCUMULATING,
    "discarding": trigger.AccumulationMode.DISCARDING,
}
GENERATOR = random.Random(0)
ON_TIME = [
    {"k": GENERATOR.choice("abc"), "t": GENERATOR.randrange(40), "x": GENERATOR.random()}
    for _ in range(300)
]
# Of a key that its window has, of one that it lacks, and of a window without any other row.
LATE = [{"k": k, "t": t, "x": 9.0} for k, t in [("a", 3), ("d", 3), ("a", 75)]]


@pytest.fixture
def flags(engine):
    if "--runner=FnApiRunner" in engine or any("harness_subprocess" in flag for flag in engine):
        pytest.skip("it runs no streams")
    return [*engine, "--streaming"]


def windowed(pipeline, windows, mode):
    def stamped(rows):
        return [window.TimestampedValue(json.dumps(row).encode(), row["t"]) for row in rows]

    source = Stream(coder=beam.coders.BytesCoder()).with_output_types(bytes)
    for first in range(0, len(ON_TIME), 50):
        source.add_elements(stamped(ON_TIME[first : first + 50]))
    source.advance_watermark_to(200)
    firing = {}
    if MODES[mode]:
        late = trigger.AfterWatermark(late=trigger.AfterCount(1))
        firing = {"trigger": late, "accumulation_mode": MODES[mode], "allowed_lateness": 1_000}
        for number, row in enumerate(LATE):
            source.add_elements(stamped([row])).advance_watermark_to(201 + number)
    rows = pipeline | source.advance_watermark_to_infinity() | beam.Map(json.loads)
    return rows | beam.WindowInto(windows, **firing)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(("by", "period"), [("k", 20), ("k", 10), (None, 20)])
def test_each_row_counts_once_in_each_window(flags, by, period, mode):
    windows = window.SlidingWindows(20, period) if period < 20 else window.FixedWindows(20)
    step = bq.QuantilesAt([0, 1], columns="x", by=by)
    truth = collections.defaultdict(list)
    for row in ON_TIME + (LATE if MODES[mode] else []):
        for start in range(-10 if period < 20 else 0, 100, period):
            if start <= row["t"] < start + 20:
                truth[start, row.get(by)].append(row["x"])

    details = Run(lambda pipeline: windowed(pipeline, windows, mode) | step, None, flags).details

    panes = collections.defaultdict(list)
    for result, start, _, _ in details:
        [feature] = result.features
        panes[start, (feature.key or {}).get(by)].append((feature.count, feature.max))
    total = sum if mode == "discarding" else max
    found = {
        group: (total(count for count, _ in each), max(largest for _, largest in each))
        for group, each in panes.items()
    }
    assert found == {group: (len(values), max(values)) for group, values in truth.items()}
    if by:  # a late row fires only its own key
        assert len(set(panes[0, "b"])) == 1


@pytest.mark.parametrize("mode", ["once", "accumulating"])
def test_a_saved_reference(flags, mode):
    reference = bq.FeatureSummaries(columns="x", by="k")
    reference.add([*ON_TIME, {"k": "gone", "x": 1.0}])

    def build(pipeline):
        rows = windowed(pipeline, window.FixedWindows(100), mode)
        return rows | bq.Compare(reference).as_rows()

    counts = collections.defaultdict(int)
    for row in Run(build, None, flags).elements:
        counts[row.k] = max(counts[row.k], row.count or 0)

    rows = ON_TIME + (LATE if MODES[mode] else [])
    assert counts == {"gone": 0, **collections.Counter(row["k"] for row in rows)}
