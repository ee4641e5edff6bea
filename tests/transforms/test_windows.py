"""A row counts once in each of its windows, in every public transform.

The truth is `panes_of`, which assigns rows to windows and panes in plain Python. With `-m slow`
each transform meets every value of each setting, and BEAM_QUANTILES_ALL_CASES=1 runs all their
combinations.
"""

import collections
import itertools

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.transforms import window
from support import Run, create, stamped
from support.window_cases import (
    CUTS,
    WINDOWS,
    Case,
    cases_for,
    fill_batches,
    make_rows,
    outputs_of,
    panes_of,
    windowed,
    windows_of,
)
from support.window_transforms import (
    ADDED,
    AGGREGATIONS,
    ROW_WISE,
    as_beam_rows,
    extent,
    extents_of_results,
    extents_of_summaries,
    median,
    unless_one_pane,
)

import beam_quantiles as bq


@pytest.fixture
def rows(case, monkeypatch):
    if case.full_batches:
        fill_batches(monkeypatch)
    on_time, late = make_rows(str(case))
    return on_time, [] if case.panes == "once" else late


def test_every_public_transform_is_here():
    kinds = (beam.PTransform, beam.CombineFn, beam.DoFn)
    classes = {
        name: getattr(bq, name) for name in bq.__all__ if isinstance(getattr(bq, name), type)
    }
    public = {name for name, each in classes.items() if issubclass(each, kinds)}
    tested = {name.partition(".")[0] for name in [*AGGREGATIONS, *ROW_WISE, "Save", "WriteTable"]}
    # The first has no input, and the second replaces the windows: see `test_window_by.py`.
    assert public - tested == {"ReadTable", "WindowBy"}


@pytest.mark.parametrize(
    ("name", "case"),
    cases_for(AGGREGATIONS, lambda name, case: AGGREGATIONS[name].takes_keys or not case.keyed),
)
@pytest.mark.sampled(30)
@pytest.mark.filterwarnings("ignore:fanout has no effect")
def test_each_pane_holds_its_rows_once(name, case, rows):
    aggregation = AGGREGATIONS[name]

    def build(pipeline):
        return aggregation.apply(windowed(pipeline, *rows, case), case)

    if aggregation.is_refused(case):
        with pytest.raises((bq.UsageError, bq.DataError), match=r"pane|fire once|merging windows"):
            build(beam.Pipeline("BundleBasedDirectRunner"))
        return
    found = [
        (bounds, *pair)
        for bounds, output in outputs_of(build, case)
        for pair in aggregation.read(output)
    ]
    truth = [
        (bounds, key, aggregation.truth(values)) for bounds, key, values in panes_of(*rows, case)
    ]
    assert collections.Counter(found) == collections.Counter(
        pane for pane in truth if pane[2] is not None
    )


def rows_in(output):
    if isinstance(output, pa.Table):
        return output.to_pylist()
    return [output if isinstance(output, dict) else output._asdict()]


@pytest.mark.parametrize(("name", "case"), cases_for(ROW_WISE, lambda name, case: not case.fanout))
@pytest.mark.sampled(3)
def test_each_row_comes_out_once_in_each_window(name, case, rows):
    apply, column = ROW_WISE[name]
    outputs = outputs_of(lambda pipeline: apply(windowed(pipeline, *rows, case), case), case)
    found = [
        (bounds, row["x"], row[column]) for bounds, output in outputs for row in rows_in(output)
    ]
    truth = [
        (bounds, row["x"], ADDED[column](row))
        for row in itertools.chain(*rows)
        for bounds in windows_of(row, [], case.windows)  # sessions merge only when they are grouped
    ]
    assert sorted(found) == sorted(truth)


@pytest.mark.parametrize(
    ("name", "case"),
    cases_for(["Bucketize"], lambda name, case: not unless_one_pane(case) and not case.fanout),
)
@pytest.mark.slow
def test_each_window_is_cut_at_its_own_boundaries(name, case, rows):
    def build(pipeline):
        table = as_beam_rows(windowed(pipeline, *rows, case))
        return table | bq.Bucketize(table | bq.BucketBoundaries(2, **case.options))

    found = [(bounds, row.x, row.x_bucket) for bounds, row in outputs_of(build, case)]
    truth = [
        (bounds, x, int(x >= median(values) and len(values) > 1))
        for bounds, _, values in panes_of(*rows, case)
        for x in values
    ]
    assert sorted(found) == sorted(truth)


@pytest.mark.parametrize(
    ("name", "case"), cases_for(["Save"], lambda name, case: case.panes != "discarding")
)
@pytest.mark.filterwarnings("ignore:fanout has no effect")
def test_each_saved_window_has_its_last_panes(name, case, rows, tmp_path):
    save = bq.Summarize(**case.options) | bq.Save(tmp_path / "{window}.bqs")
    paths = set(outputs_of(lambda pipeline: windowed(pipeline, *rows, case) | save, case))
    found = {
        (bounds, key): figures
        for bounds, path in paths
        for key, figures in extents_of_summaries(bq.FeatureSummaries.load(path))
    }
    assert found == {(bounds, key): extent(values) for bounds, key, values in panes_of(*rows, case)}


@pytest.mark.parametrize(
    ("name", "case"), cases_for(["WriteTable"], lambda name, case: case.panes == "once")
)
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:fanout has no effect")
def test_a_written_table_has_each_window_once(name, case, rows, tmp_path):
    write = bq.QuantilesAt(0.5, **case.options) | bq.WriteTable(tmp_path / "out.parquet")
    Run(lambda pipeline: windowed(pipeline, *rows, case) | write)
    found = [
        (
            (row["window_start"].timestamp(), row["window_end"].timestamp()),
            row.get("k", 0),
            row["count"],
        )
        for row in pq.read_table(tmp_path / "out.parquet").to_pylist()
    ]
    assert sorted(found) == sorted(
        (bounds, key, len(values)) for bounds, key, values in panes_of(*rows, case)
    )


# The same limits, at their real values.


def pairs_in_each_window(rows):
    """How many elements each window has."""
    starts = rows | "Start" >> beam.Map(lambda _, bounds=beam.DoFn.WindowParam: int(bounds.start))
    return (
        starts
        | "Global" >> beam.WindowInto(window.GlobalWindows())
        | beam.combiners.Count.PerElement()
    )


@pytest.mark.parametrize("name", ["Bucketize", "Bucketize.rows", "NthElement"])
@pytest.mark.slow
def test_a_full_batch_of_rows_in_sliding_windows(name):
    case = Case("sliding", "once", full_batches=True, keyed=name == "Bucketize", fanout=None)
    many_rows = [{"k": i % 3, "t": 1, "x": i} for i in range(4_096)]
    run = Run(
        lambda pipeline: pairs_in_each_window(
            ROW_WISE[name][0](windowed(pipeline, many_rows, [], case), case)
        )
    )
    assert sorted(run.elements) == [(-20, 4_096), (-10, 4_096), (0, 4_096)]


@pytest.mark.slow
@pytest.mark.parametrize(
    "transform", [bq.QuantilesAt(1, columns="x").as_rows(), bq.Bucketize(CUTS)]
)
def test_more_windows_than_a_bundle_keeps_open(transform):
    times = range(0, 10 * 1_100, 10)

    def build(pipeline):
        results = stamped(pipeline, [({"x": t}, t) for t in times], WINDOWS["sliding"]) | transform
        counts = results | beam.Map(
            lambda row, bounds=beam.DoFn.WindowParam: (int(bounds.start), getattr(row, "count", 1))
        )
        return (
            counts | "Global" >> beam.WindowInto(window.GlobalWindows()) | beam.CombinePerKey(sum)
        )

    truth = collections.Counter(start for t in times for start in (t, t - 10, t - 20))
    assert dict(Run(build).elements) == truth


@pytest.mark.slow
def test_more_rows_than_a_summary_gathers():
    def build(pipeline):
        numbers = create(pipeline, [70_000]) | beam.FlatMap(lambda size: list(range(size)))
        timed = numbers | beam.Map(lambda x: window.TimestampedValue({"x": x}, x % 10))
        return timed | beam.WindowInto(window.SlidingWindows(20, 10)) | bq.QuantilesAt([0, 1])

    found = {start: extents_of_results(result) for start, result in Run(build).by_window.items()}
    assert found == {start: [(0, (70_000, 0, 69_999))] for start in (-10, 0)}
