import json

import apache_beam as beam
import pytest
import stream
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from support import Run

import beam_quantiles as bq

ACCUMULATING, DISCARDING = trigger.AccumulationMode.ACCUMULATING, trigger.AccumulationMode.DISCARDING


def events(pipeline, windows, mode, width=1):
    """Values 0 to 3 at those times and 12 at 12; then, late, 100 and 101 at time 1; then one too late."""

    def rows(*pairs):
        return [window.TimestampedValue({f"x{i}": x for i in range(width)}, time) for x, time in pairs]

    source = (
        test_stream.TestStream().add_elements(rows((0, 0), (1, 1), (2, 2), (3, 3), (12, 12))).advance_watermark_to(21)
    )
    source.add_elements(rows((100, 1))).advance_watermark_to(22).add_elements(rows((101, 1))).advance_watermark_to(500)
    source.add_elements(rows((-5, 1))).advance_watermark_to_infinity()
    late = trigger.AfterWatermark(late=trigger.AfterCount(1))
    return pipeline | source | beam.WindowInto(windows, trigger=late, accumulation_mode=mode, allowed_lateness=60)


def run(build):
    return Run(build, "BundleBasedDirectRunner", ["--streaming"]).details


@pytest.mark.parametrize("windows", [window.FixedWindows(10), window.SlidingWindows(10, 5)])
@pytest.mark.parametrize(
    ("mode", "panes"), [(ACCUMULATING, [(4, [2]), (5, [2]), (6, [3])]), (DISCARDING, [(4, [2]), (1, []), (1, [])])]
)
def test_late_rows_give_new_panes(mode, panes, windows):
    details = run(lambda pipeline: events(pipeline, windows, mode) | bq.BucketBoundaries(2, fanout=2))
    first = sorted(
        (pane, cuts.features[0].count, cuts["x0"].tolist()) for cuts, start, _, pane in details if start == 0
    )
    assert [pane[1:] for pane in first] == panes
    assert {start for _, start, *_ in details} == (
        {0, 10} if isinstance(windows, window.FixedWindows) else {-5, 0, 5, 10}
    )


def test_a_wide_table_has_whole_panes():
    columns = [f"x{i}" for i in range(150)]
    fit = bq.BucketBoundaries(2, columns=columns)
    details = run(lambda pipeline: events(pipeline, window.FixedWindows(10), ACCUMULATING, 150) | fit)
    panes = [cuts for cuts, start, _, _ in sorted(details, key=lambda each: each[3]) if start == 0]
    assert all(list(cuts) == columns for cuts in panes) and {feature.count for feature in panes[-1].features} == {6}


def test_the_latest_pane_is_applied():
    def build(pipeline):
        def at(*values):
            return [window.TimestampedValue({"x": x}, 1) for x in values]

        source = test_stream.TestStream().add_elements(at(0, 1)).advance_watermark_to(11).add_elements(at(50, 60, 70))
        source.advance_watermark_to(12).advance_processing_time(5).add_elements(at(2)).advance_watermark_to_infinity()
        late = trigger.AfterWatermark(late=trigger.AfterCount(1))
        rows = (
            pipeline
            | source
            | beam.WindowInto(
                window.FixedWindows(10), trigger=late, accumulation_mode=ACCUMULATING, allowed_lateness=60
            )
        )
        return rows | bq.Bucketize(rows | bq.BucketBoundaries(2))

    buckets = {row["x"]: row["x_bucket"] for row, *_ in run(build)}
    assert (buckets[0], buckets[2], buckets[70]) == (0, 0, 1)  # under the first pane's [1], 2 would be in bucket 1


def test_the_program(tmp_path, capsys):
    (tmp_path / "events").write_text("\n".join(json.dumps({"time": t, "x": t % 60}) for t in range(0, 120, 10)))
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
