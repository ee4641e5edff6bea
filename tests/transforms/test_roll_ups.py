"""What cannot be added up is refused by name, and what can counts each row once."""

import itertools
import pickle

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from support import Run, create, features, stamped

import beam_quantiles as bq
from beam_quantiles.steps import windows

TIMED = [({"k": key, "x": x}, time) for key, x, time in [("a", 1, 1), ("b", 2, 4), ("a", 3, 65)]]
SLIDING = window.SlidingWindows(60, 10)


def everything():
    return "Everything" >> beam.WindowInto(window.GlobalWindows())


def count_of(build):
    return Run(build).only.features[0].count


@pytest.mark.parametrize(
    "summarise",
    [
        bq.Summarize(columns="x"),
        bq.Summarize(columns="x").as_rows() | bq.AsSummaries(),
        beam.CombineGlobally(bq.FeatureSummariesCombineFn(columns="x")).without_defaults(),
    ],
)
@pytest.mark.parametrize(
    "roll_up", [bq.QuantilesAt(0.5), bq.BucketBoundaries(2).as_tables(), bq.Summarize()]
)
def test_overlapping_windows_are_refused_as_the_pipeline_is_built(summarise, roll_up):
    summaries = stamped(beam.Pipeline("FnApiRunner"), TIMED, SLIDING) | summarise
    with pytest.raises(bq.UsageError, match="overlapping windows, here windows of 60 s every 10 s"):
        summaries | everything() | "RollUp" >> roll_up


@pytest.mark.parametrize(
    "roll_up", [bq.QuantilesAt(0.5), beam.CombineGlobally(bq.FeatureSummariesCombineFn())]
)
@pytest.mark.sampled(2)
def test_summaries_know_their_windows_after_any_step(roll_up):
    steps = bq.Summarize(columns="x") | everything() | beam.Reshuffle() | roll_up
    with pytest.raises(Exception, match="overlapping windows cannot be rolled up"):
        Run(lambda pipeline: stamped(pipeline, TIMED, SLIDING) | steps)


def test_sliding_windows_that_do_not_overlap_roll_up():
    whole_minutes = beam.Filter(
        lambda _, bounds=beam.DoFn.WindowParam: bounds.start.micros % 60_000_000 == 0
    )
    steps = bq.Summarize(columns="x") | whole_minutes | everything() | bq.QuantilesAt(0.5)
    assert count_of(lambda pipeline: stamped(pipeline, TIMED, SLIDING) | steps) == 3


def test_fixed_windows_roll_up_into_sliding_ones():
    steps = bq.Summarize(columns="x") | "Sliding" >> beam.WindowInto(SLIDING) | bq.QuantilesAt(0.5)
    found = Run(
        lambda pipeline: stamped(pipeline, TIMED, window.FixedWindows(10)) | steps
    ).by_window
    truth = {
        start: sum(start <= time < start + 60 for _, time in TIMED) for start in range(-50, 70, 10)
    }
    assert {start: result.features[0].count for start, result in found.items()} == truth


@pytest.mark.parametrize(
    "target", [window.FixedWindows(15), window.FixedWindows(20, 5), window.FixedWindows(5)]
)
def test_a_roll_up_cannot_cut_through_a_window(target):
    summaries = (
        stamped(beam.Pipeline("FnApiRunner"), TIMED, window.FixedWindows(10)) | bq.Summarize()
    )
    with pytest.raises(bq.UsageError, match="would cut through them"):
        summaries | "Longer" >> beam.WindowInto(target) | bq.QuantilesAt(0.5)


@pytest.mark.slow
def test_saved_files_know_their_windows(command, tmp_path):
    steps = bq.Summarize(columns="x") | bq.Save(tmp_path / "sums" / "{window}.bqs")
    paths = Run(lambda pipeline: stamped(pipeline, TIMED, SLIDING) | steps).by_window
    assert "overlapping windows" in command("quantiles", "sums", "--at", 0.5, status=1).err
    done = command("quantiles", paths[0], paths[60], "--at", 0.5, "--output", "-")
    assert features(done.out)["x"]["count"] == 3

    merged = bq.FeatureSummaries.load(paths[0])
    with pytest.raises(
        bq.DataError, match=r"\[1969-12-31T23:59:50, 1970-01-01T00:00:50\) overlaps"
    ):
        merged.merge(bq.FeatureSummaries.load(paths[-10]))
    assert merged == bq.FeatureSummaries.load(paths[-10]) and merged["x"].count == 2


def write_table(path, window_fn):
    steps = bq.Summarize(columns="x", by="k").as_tables() | bq.WriteTable(path)
    Run(lambda pipeline: stamped(pipeline, TIMED, window_fn) | steps)


@pytest.mark.parametrize("name", ["sums.parquet", "sums.csv"])
@pytest.mark.slow
def test_a_table_of_overlapping_windows_is_refused(name, command):
    write_table(name, SLIDING)
    assert "overlapping windows" in command("quantiles", name, "--at", 0.5, status=1).err
    with pytest.raises(Exception, match="overlapping windows"):
        Run(lambda pipeline: pipeline | bq.ReadTable(name) | bq.AsSummaries(by="k"))
    done = command(
        "quantiles", name, "--at", 0.5, "--by", "window_start", "--output", "by-window.parquet"
    )
    assert sum(pq.read_table("by-window.parquet")["count"].to_pylist()) == 18, done.err


@pytest.mark.slow
def test_overlaps_are_found_across_files(command, tmp_path):
    (tmp_path / "sums").mkdir()
    write_table("sums/minutes.parquet", window.FixedWindows(60))
    write_table("sums/hours.parquet", window.FixedWindows(3600))
    assert (
        "overlapping windows"
        in command("quantiles", "sums", "--at", 0.5, "--output", "out.json", status=1).err
    )
    assert not (tmp_path / "out.json").exists()


def test_rows_of_overlapping_windows_are_refused():
    steps = bq.Summarize(columns="x").as_rows() | everything() | bq.AsSummaries()
    with pytest.raises(Exception, match="overlapping windows"):
        Run(lambda pipeline: stamped(pipeline, TIMED, SLIDING) | steps)


@pytest.mark.slow
def test_sessions_of_different_keys_may_overlap(command):
    write_table("sums.parquet", window.Sessions(10))
    assert (
        features(command("quantiles", "sums.parquet", "--at", 0.5, "--output", "-").out)["x"][
            "count"
        ]
        == 3
    )
    assert (
        count_of(
            lambda pipeline: (
                pipeline | bq.ReadTable("sums.parquet") | bq.AsSummaries() | bq.QuantilesAt(1)
            )
        )
        == 3
    )


def late_panes(pipeline, mode):
    """Three rows of one window, of which two are late."""
    source = test_stream.TestStream()
    for x in range(3):
        source.add_elements([window.TimestampedValue({"x": x}, 1)]).advance_watermark_to(11 + x)
    fires = trigger.AfterWatermark(late=trigger.AfterCount(1))
    panes = beam.WindowInto(window.FixedWindows(10), fires, mode, allowed_lateness=60)
    return pipeline | source.advance_watermark_to_infinity() | panes


def run_stream(mode, steps):
    return Run(
        lambda pipeline: late_panes(pipeline, mode) | steps,
        "BundleBasedDirectRunner",
        ["--streaming"],
    )


def longer():
    return "Longer" >> beam.WindowInto(window.FixedWindows(100))


def test_discarding_panes_roll_up():
    run = run_stream(
        trigger.AccumulationMode.DISCARDING, bq.Summarize() | longer() | bq.QuantilesAt(0.5)
    )
    assert run.only.features[0].count == 3


@pytest.mark.parametrize(
    "steps",
    [
        bq.Summarize() | longer() | bq.QuantilesAt(0.5),
        bq.Summarize()
        | beam.Map(lambda pane: pickle.loads(pickle.dumps(pane)))
        | longer()
        | bq.QuantilesAt(0.5),
        bq.Summarize()
        | longer()
        | beam.CombineGlobally(bq.FeatureSummariesCombineFn()).without_defaults(),
        bq.Summarize().as_rows() | longer() | bq.AsSummaries(),
        bq.Summarize().as_tables() | longer() | bq.AsSummaries(),
    ],
)
@pytest.mark.sampled(3)
def test_accumulating_panes_are_refused(steps):
    with pytest.raises(Exception, match="accumulating panes cannot be rolled up"):
        run_stream(trigger.AccumulationMode.ACCUMULATING, steps)


def test_a_table_of_accumulating_panes_says_which_to_keep(command):
    table = pa.concat_tables(
        run_stream(trigger.AccumulationMode.ACCUMULATING, bq.Summarize().as_tables()).elements
    )
    pq.write_table(table, "panes.parquet")
    assert (
        "highest 'accumulating_pane'"
        in command("quantiles", "panes.parquet", "--at", 0.5, status=1).err
    )

    last = table.filter(pc.field("accumulating_pane") == pc.max(table["accumulating_pane"]))
    pq.write_table(last.drop_columns("accumulating_pane"), "last.parquet")
    assert (
        features(command("quantiles", "last.parquet", "--at", 0.5, "--output", "-").out)["x"][
            "count"
        ]
        == 3
    )


def in_windows(pipeline, label, window_fn):
    timed = create(pipeline, range(100), label) | f"{label}Times" >> beam.Map(
        lambda x: window.TimestampedValue({"x": x}, x)
    )
    return timed | f"{label}Windows" >> beam.WindowInto(window_fn)


@pytest.mark.parametrize(
    "transform",
    [
        bq.Compare,
        lambda side: bq.Bucketize(side | bq.BucketBoundaries(2)),
        lambda side: bq.BucketStats(side | bq.BucketBoundaries(2)),
        lambda side: bq.SplitStats(side | bq.BucketBoundaries(2)),
    ],
)
def test_short_windows_cannot_serve_a_long_one(transform):
    pipeline = beam.Pipeline("FnApiRunner")
    side = in_windows(pipeline, "Side", window.FixedWindows(10))
    with pytest.raises(
        bq.UsageError, match="in windows of 10 s cannot serve rows in windows of 100 s"
    ):
        in_windows(pipeline, "Rows", window.FixedWindows(100)) | transform(side)


def test_a_long_window_serves_those_within_it():
    def build(pipeline):
        reference = in_windows(pipeline, "Reference", window.FixedWindows(100))
        return in_windows(pipeline, "Rows", window.FixedWindows(50)) | bq.Compare(reference)

    assert [(drift["x"].reference_count, drift["x"].count) for drift in Run(build).elements] == [
        (100, 50)
    ] * 2


def test_side_windows_are_allowed_just_where_beam_finds_one_that_spans_the_rows():
    grids = [
        window.SlidingWindows(*grid) for grid in itertools.product([2, 3, 4, 6], [1, 2], [0, 1])
    ]
    grids += [window.FixedWindows(*grid) for grid in itertools.product([2, 3, 6], [0, 1])]
    pipeline = beam.Pipeline("FnApiRunner")
    pcolls = [in_windows(pipeline, str(number), grid) for number, grid in enumerate(grids)]
    for side, rows in itertools.product(pcolls, repeat=2):
        find = beam.transforms.sideinputs.default_window_mapping_fn(side.windowing.windowfn)
        contexts = [window.WindowFn.AssignContext(time) for time in range(12)]
        wanted = [each for context in contexts for each in rows.windowing.windowfn.assign(context)]
        if all(find(each).start <= each.start for each in wanted):
            windows.check_side_input(side, rows, "boundaries")
        else:
            with pytest.raises(bq.UsageError, match="the windows differ"):
                windows.check_side_input(side, rows, "boundaries")


@pytest.mark.parametrize(
    "summarise",
    [
        bq.Summarize(columns="x"),
        beam.CombineGlobally(bq.FeatureSummariesCombineFn(columns="x")).without_defaults(),
    ],
)
@pytest.mark.slow
def test_files_of_minutes_and_of_hours_are_not_added_up(summarise, command, tmp_path):
    steps = summarise | bq.Save(tmp_path / "sums" / "{window}.bqs")
    Run(lambda pipeline: stamped(pipeline, TIMED, window.FixedWindows(60)) | steps)
    done = command("quantiles", "sums", "--at", 0.5, "--output", "-")
    assert features(done.out)["x"]["count"] == 3
    Run(lambda pipeline: stamped(pipeline, TIMED, window.FixedWindows(3600)) | steps)
    assert "overlapping windows" in command("quantiles", "sums", "--at", 0.5, status=1).err


@pytest.mark.parametrize("source", [SLIDING, window.FixedWindows(60)])
def test_no_step_hides_that_a_window_would_be_cut(source):
    shorter = "Shorter" >> beam.WindowInto(window.FixedWindows(10))
    steps = bq.Summarize(columns="x") | beam.Filter(bool) | shorter | bq.QuantilesAt(0.5)
    with pytest.raises(Exception, match="would cut through them"):
        Run(lambda pipeline: stamped(pipeline, TIMED, source) | steps)


def test_summaries_may_be_moved_to_a_later_window():
    later = beam.Map(
        lambda each, at=beam.DoFn.TimestampParam: window.TimestampedValue(each, at + 600)
    )
    minutes = "Later" >> beam.WindowInto(window.FixedWindows(60))
    steps = bq.Summarize(columns="x") | later | minutes | bq.QuantilesAt(0.5)
    run = Run(lambda pipeline: stamped(pipeline, TIMED, window.FixedWindows(60)) | steps)
    assert {start: each.features[0].count for start, each in run.by_window.items()} == {
        600: 2,
        660: 1,
    }


@pytest.mark.parametrize(
    "spelling", ["1970-01-01 0{}:00:00 UTC", "1970-01-01 0{}:00:00", "1970-01-01T0{}:00:00+02:00"]
)
@pytest.mark.sampled(3)
def test_the_edges_of_windows_may_be_text(spelling):
    summary = bq.QuantileSummary()
    summary.add([1, 2])

    def count(*hours):
        shared = {"feature": "x", "summary": summary.to_bytes()}
        rows = [
            shared | {"window_start": spelling.format(start), "window_end": spelling.format(end)}
            for start, end in hours
        ]
        return count_of(lambda p: create(p, rows) | bq.AsSummaries() | bq.QuantilesAt(0.5))

    assert count((1, 2), (2, 3)) == 4
    with pytest.raises(Exception, match="overlapping windows"):
        count((1, 3), (2, 4))
