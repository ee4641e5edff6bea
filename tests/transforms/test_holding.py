"""A stream's state under `TestStream`, and what comes out of it."""

import collections

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream as Stream
from apache_beam.transforms import trigger, window
from support import Run, errors

import beam_quantiles as bq
from beam_quantiles.steps import holding

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")
ACCUMULATING = trigger.AccumulationMode.ACCUMULATING
LATE = {
    "trigger": trigger.AfterWatermark(late=trigger.AfterCount(1)),
    "accumulation_mode": ACCUMULATING,
    "allowed_lateness": 60,
}
TENS = window.FixedWindows(10)


@pytest.fixture
def held_bytes(monkeypatch):
    """The size of the state after each part that is "held", and the parts "passed on"."""
    sizes = collections.defaultdict(list)
    stamped = holding._stamped
    merged_if_due = holding._HoldFn._merged_if_due

    def noting_a_part(fn, parts, progress, added_bytes):
        progress = merged_if_due(fn, parts, progress, added_bytes)
        sizes["held"].append(sum(map(len, parts.read())))
        return progress

    def noting_the_output(parts, slot):
        sizes["passed on"] += parts
        return stamped(parts, slot)

    monkeypatch.setattr(holding._HoldFn, "_merged_if_due", noting_a_part)
    monkeypatch.setattr(holding, "_stamped", noting_the_output)
    return sizes


def rows_of_bundle(number, size, num_keys):
    rng = np.random.default_rng(number)
    keys = rng.integers(0, num_keys, size).tolist()
    values = rng.normal(size=size).tolist()
    return [{"k": f"service-{key}", "x": x} for key, x in zip(keys, values, strict=True)]


def streamed(step, num_bundles, size, num_keys, firing):
    def build(pipeline):
        source = Stream()
        for number in range(num_bundles):
            source.add_elements([window.TimestampedValue(number, 5)])
        numbers = pipeline | source.advance_watermark_to_infinity()
        rows = numbers | beam.FlatMap(rows_of_bundle, size, num_keys)
        return rows | beam.WindowInto(TENS, **firing) | step

    return Run(build, "BundleBasedDirectRunner", ["--streaming"]).elements


@pytest.mark.parametrize("firing", [{}, LATE], ids=["once", "late"])
@pytest.mark.slow
def test_while_keys_have_few_events_each_costs_20_bytes_at_most(firing, held_bytes):
    step = bq.QuantilesAt(0.99, columns="x", by="k")

    results = streamed(step, 10, 1_000, 300, firing)

    assert sum(result.features[0].count for result in results) == 10_000
    assert 0 < held_bytes["held"][-1] <= 20 * 10_000
    assert len(held_bytes["passed on"]) == 1


@pytest.mark.slow
@pytest.mark.parametrize("firing", [{}, LATE], ids=["once", "late"])
def test_once_keys_have_many_the_state_stops_growing(firing, held_bytes, monkeypatch):
    monkeypatch.setattr(holding, "_FEWEST_BYTES", 1)
    step = bq.Summarize(columns="x", by="k", epsilon=0.02)

    results = streamed(step, 200, 1_000, 30, firing)

    sizes = held_bytes["held"]
    assert len(sizes) == 200 and max(sizes[180:]) <= 1.2 * max(sizes[15:20])
    rows = [row for number in range(200) for row in rows_of_bundle(number, 1_000, 30)]
    at = np.arange(11) / 10
    assert len(results) == 30
    for summaries in results:
        key = summaries.quantiles(0.5).features[0].key["k"]
        summary = summaries.for_key(key)["x"]
        values = np.array([row["x"] for row in rows if row["k"] == key])
        assert summary.count == len(values)
        assert errors(values, None, summary.quantiles(at), at).max() <= summary.rank_error <= 0.02


@pytest.mark.parametrize("fanout", [None, 3])
@pytest.mark.sampled(2)
def test_panes_come_when_they_would_without_it(fanout):
    def at(time, *keys):
        return [window.TimestampedValue({"k": key, "x": 1.0}, time) for key in keys]

    def build(pipeline):
        source = Stream().add_elements(at(1, "a", "b")).add_elements(at(2, "a") + at(12, "a"))
        source.advance_watermark_to(15).add_elements(at(3, "b") + at(13, "a"))
        source.advance_watermark_to(45).add_elements(at(33, "c"))  # in a window that had no rows
        source.advance_watermark_to(75).add_elements(at(4, "a") + at(14, "a"))  # one is too late
        source.advance_watermark_to(76).advance_watermark_to_infinity()
        rows = pipeline | source | beam.WindowInto(TENS, **LATE)
        return rows | bq.QuantilesAt(0.5, columns="x", by="k", fanout=fanout)

    counts = collections.defaultdict(list)
    details = Run(build, "BundleBasedDirectRunner", ["--streaming"]).details
    for result, start, _, _ in sorted(details, key=lambda detail: detail[3]):
        [feature] = result.features
        counts[start, feature.key["k"]].append(feature.count)

    assert counts == {(0, "a"): [2], (0, "b"): [1, 2], (10, "a"): [2, 3], (30, "c"): [1]}


@pytest.mark.parametrize(
    ("windows", "is_held"),
    [
        (beam.WindowInto(TENS), True),
        (beam.WindowInto(TENS, **LATE), True),
        (beam.WindowInto(TENS, trigger.AfterWatermark(trigger.AfterCount(5)), ACCUMULATING), False),
        (beam.WindowInto(TENS, trigger.Repeatedly(trigger.AfterCount(5)), ACCUMULATING), False),
        (beam.WindowInto(TENS, timestamp_combiner="OUTPUT_AT_EARLIEST"), False),
        (beam.WindowInto(window.SlidingWindows(10, 5)), False),
        (beam.WindowInto(window.Sessions(10)), False),
    ],
)
def test_only_fixed_windows_that_wait_for_their_end_are_held(windows, is_held):
    pipeline = beam.Pipeline("PortableRunner", PipelineOptions(["--streaming"]))
    rows = pipeline | Stream() | windows

    results = rows | bq.QuantilesAt(0.5, columns="x", by="k")

    assert holding.can_hold(rows) == is_held
    assert results.windowing == (rows | beam.WithKeys(0) | beam.GroupByKey()).windowing
