import json

import apache_beam as beam
import pytest
import stream
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from support import Run, create, stamped

import beam_quantiles as bq
from beam_quantiles.streams import replaying

ACCUMULATING, DISCARDING = (
    trigger.AccumulationMode.ACCUMULATING,
    trigger.AccumulationMode.DISCARDING,
)

pytestmark = pytest.mark.filterwarnings("ignore:fanout has no effect")


def events(pipeline, windows, mode, width=1):
    """Values 0 to 3 at those times and 12 at 12; then, late, 100 and 101 at time 1; then one too
    late.
    """

    def rows(*pairs):
        return [
            window.TimestampedValue({f"x{i}": x for i in range(width)}, time) for x, time in pairs
        ]

    source = (
        test_stream.TestStream()
        .add_elements(rows((0, 0), (1, 1), (2, 2), (3, 3), (12, 12)))
        .advance_watermark_to(21)
    )
    source.add_elements(rows((100, 1))).advance_watermark_to(22).add_elements(
        rows((101, 1))
    ).advance_watermark_to(500)
    source.add_elements(rows((-5, 1))).advance_watermark_to_infinity()
    late = trigger.AfterWatermark(late=trigger.AfterCount(1))
    return (
        pipeline
        | source
        | beam.WindowInto(windows, trigger=late, accumulation_mode=mode, allowed_lateness=60)
    )


def run(build):
    return Run(build, "BundleBasedDirectRunner", ["--streaming"]).details


@pytest.mark.parametrize("windows", [window.FixedWindows(10), window.SlidingWindows(10, 5)])
@pytest.mark.parametrize(
    ("mode", "panes"),
    [(ACCUMULATING, [(4, [2]), (5, [2]), (6, [3])]), (DISCARDING, [(4, [2]), (1, []), (1, [])])],
)
@pytest.mark.sampled(3)
def test_late_rows_give_new_panes(mode, panes, windows):
    details = run(
        lambda pipeline: events(pipeline, windows, mode) | bq.BucketBoundaries(2, fanout=2)
    )
    first = sorted(
        (pane, cuts.features[0].count, cuts["x0"].tolist())
        for cuts, start, _, pane in details
        if start == 0
    )
    assert [pane[1:] for pane in first] == panes
    assert {start for _, start, *_ in details} == (
        {0, 10} if isinstance(windows, window.FixedWindows) else {-5, 0, 5, 10}
    )


def test_a_wide_table_has_whole_panes():
    columns = [f"x{i}" for i in range(150)]
    fit = bq.BucketBoundaries(2, columns=columns)
    details = run(
        lambda pipeline: events(pipeline, window.FixedWindows(10), ACCUMULATING, 150) | fit
    )
    panes = [cuts for cuts, start, _, _ in sorted(details, key=lambda each: each[3]) if start == 0]
    assert all(list(cuts) == columns for cuts in panes) and {
        feature.count for feature in panes[-1].features
    } == {6}


def test_the_latest_pane_is_applied():
    def build(pipeline):
        def at(*values):
            return [window.TimestampedValue({"x": x}, 1) for x in values]

        source = (
            test_stream.TestStream()
            .add_elements(at(0, 1))
            .advance_watermark_to(11)
            .add_elements(at(50, 60, 70))
        )
        source.advance_watermark_to(12).advance_processing_time(5).add_elements(
            at(2)
        ).advance_watermark_to_infinity()
        late = trigger.AfterWatermark(late=trigger.AfterCount(1))
        rows = (
            pipeline
            | source
            | beam.WindowInto(
                window.FixedWindows(10),
                trigger=late,
                accumulation_mode=ACCUMULATING,
                allowed_lateness=60,
            )
        )
        return rows | bq.Bucketize(rows | bq.BucketBoundaries(2))

    buckets = {row["x"]: row["x_bucket"] for row, *_ in run(build)}
    # Under the first pane's [1], 2 would be in bucket 1.
    assert (buckets[0], buckets[2], buckets[70]) == (0, 0, 1)


def test_the_program(tmp_path, capsys):
    (tmp_path / "events").write_text(
        "\n".join(json.dumps({"time": t, "x": t % 60}) for t in range(0, 120, 10))
    )
    stream.main(
        [
            "--replay",
            str(tmp_path / "events"),
            "--columns",
            "x",
            "--num-buckets",
            "2",
            "--runner",
            "BundleBasedDirectRunner",
        ]
    )
    rows = list(map(json.loads, capsys.readouterr().out.splitlines()))
    assert len(rows) == 12 and all(row["x_bucket"] == (row["x"] >= 30) for row in rows)


COMBINING = {
    "quantiles": lambda: beam.Map(lambda row: row["x"]) | bq.Quantiles.Globally(2, fanout=2),
    "per_key": lambda: (
        beam.Map(lambda row: (row["k"], row["x"])) | bq.Quantiles.PerKey(2, fanout=2)
    ),
    "boundaries": lambda: bq.BucketBoundaries(2, columns="x", fanout=2),
    "keyed": lambda: bq.QuantilesAt(0.5, columns="x", by="k"),
    "tables": lambda: bq.QuantilesAt(0.5, columns="x", by="k").as_rows(),
    "summaries": lambda: bq.Summarize(columns="x", by="k"),
    "nodes": lambda: bq.SplitStats(bq.Boundaries({"x": [3]}), gradient="k", hessian="k", node="k"),
}
ONE_PANE = {
    "exact": lambda: bq.QuantilesAt(0.5, columns="x", by="k", exact=True),
    "supervised": lambda: bq.SupervisedBoundaries(2, target="k", columns="x"),
}
KEYED = {"per_key", "keyed", "tables", "summaries", "nodes", "exact"}
TIMES = [(0, 5), (0, 1), (1, 7), (0, 9), (1, 3), (1, 12), (0, 14)]


@pytest.mark.parametrize("combiner", ["OUTPUT_AT_EARLIEST", "OUTPUT_AT_LATEST", "OUTPUT_AT_EOW"])
@pytest.mark.parametrize("name", COMBINING | ONE_PANE)
@pytest.mark.slow
def test_timestamps_are_those_of_beams_own_combine(name, combiner):
    stamp = getattr(window.TimestampCombiner, combiner)

    def times(transform):
        def build(pipeline):
            rows = create(pipeline, TIMES) | beam.MapTuple(
                lambda k, t: window.TimestampedValue({"k": k, "x": t}, t)
            )
            return (
                rows
                | beam.WindowInto(window.FixedWindows(10), timestamp_combiner=stamp)
                | transform
            )

        return sorted(time for _, _, time, _ in Run(build).details)

    theirs = beam.Map(lambda row: (row["k"] * (name in KEYED), 1)) | beam.CombinePerKey(sum)
    assert times((COMBINING | ONE_PANE)[name]()) == times(theirs)


@pytest.mark.parametrize("mode", [ACCUMULATING, DISCARDING])
@pytest.mark.parametrize("name", COMBINING)
@pytest.mark.sampled(11)
def test_early_and_late_panes_come_for_each_key(name, mode):
    def panes(transform):
        def build(pipeline):
            source = test_stream.TestStream()
            for number, (key, time) in enumerate(TIMES[:5]):
                source.add_elements([window.TimestampedValue({"k": key, "x": time}, time)])
                source.advance_watermark_to(number if number < 2 else 10 + number)
            fires = trigger.AfterWatermark(early=trigger.AfterCount(1), late=trigger.AfterCount(1))
            windows = beam.WindowInto(window.FixedWindows(10), fires, mode, allowed_lateness=60)
            return pipeline | source.advance_watermark_to_infinity() | windows | transform

        return run(build)

    def count(result):
        if isinstance(result, bq.NodeStats):
            return result["x"].counts.sum()
        return (
            result["x"].count
            if name == "summaries"
            else getattr(result, "features", [result])[0].count
        )

    keyed = beam.Map(lambda row: (row["k"] * (name in KEYED), row["x"])) | beam.GroupByKey()
    truth = sorted((pane, sorted(values)) for (_, values), _, _, pane in panes(keyed) if values)
    found = panes(COMBINING[name]())
    if name in ("quantiles", "per_key"):
        medians = sorted(
            (pane, int(each[-1][0] if name == "per_key" else each[0])) for each, _, _, pane in found
        )
        assert medians == sorted((pane, values[len(values) // 2]) for pane, values in truth)
    else:
        assert sorted((pane, count(each)) for each, _, _, pane in found) == sorted(
            (p, len(v)) for p, v in truth
        )


class WithEmptyPanes(beam.PTransform):
    """`GroupByKey` and a combiner as Flink runs them: every window that allows lateness ends with
    an empty pane.
    """

    def __init__(self, fn):
        super().__init__()
        self.fn = fn

    def expand(self, keyed):
        groups = (
            keyed
            | beam.GroupByKey()
            | beam.FlatMapTuple(lambda key, values: [(key, list(values)), (key, [])])
        )
        return groups | beam.MapTuple(lambda key, values, fn=self.fn: (key, fn.apply(values)))


@pytest.mark.parametrize("name", COMBINING)
@pytest.mark.sampled(3)
def test_an_empty_pane_gives_nothing(name, monkeypatch):
    def build(pipeline):
        rows = create(pipeline, TIMES[:5]) | beam.MapTuple(
            lambda k, t: window.TimestampedValue({"k": k, "x": t}, t)
        )
        return (
            rows | beam.WindowInto(window.FixedWindows(10), allowed_lateness=60) | COMBINING[name]()
        )

    applied = []
    monkeypatch.setattr(
        beam.CombinePerKey,
        "expand",
        lambda self, p: applied.append(1) or p | WithEmptyPanes(self.fn),
    )
    monkeypatch.setattr(
        beam.CombinePerKey, "to_runner_api_parameter", beam.PTransform.to_runner_api_parameter
    )
    assert len(Run(build).elements) == (2 if name in KEYED else 1) and applied


@pytest.mark.parametrize(
    ("fn", "size"),
    [
        (bq.QuantileSummaryCombineFn(), lambda summary: summary.count),
        (bq.FeatureSummariesCombineFn(columns="x"), lambda summaries: summaries["x"].count),
        (bq.GradientStatsCombineFn(1, 1, 2), lambda stats: stats.counts.sum()),
        (bq.SparseStatsCombineFn(1, 1, 2), lambda stats: stats.to_dense().counts.sum()),
    ],
)
def test_a_fresh_accumulator_gives_an_empty_result(fn, size):
    fresh = fn.create_accumulator
    for accumulator in (
        fresh(),
        fn.compact(fresh()),
        fn.merge_accumulators([]),
        fn.merge_accumulators([fresh()]),
    ):
        assert size(fn.extract_output(accumulator)) == 0


def test_sessions_are_each_keys_own():
    pairs = [({"k": k, "x": t}, t) for k, t in [(0, 0), (1, 4), (0, 8), (1, 7), (0, 9)]]
    found = Run(
        lambda p: stamped(p, pairs, window.Sessions(5)) | bq.QuantilesAt(1, by="k").as_rows()
    ).elements
    assert sorted((row.k, row.window_start, row.window_end, row.count) for row in found) == [
        ("0", 0, 5, 1),
        ("0", 8, 14, 2),
        ("1", 4, 12, 2),
    ]


def test_a_replay_has_a_coder_that_every_runner_knows(tmp_path):
    (tmp_path / "events").write_text('{"time": 1}')
    assert (
        replaying.replay(str(tmp_path / "events"), "time", None, None).coder
        == beam.coders.BytesCoder()
    )
