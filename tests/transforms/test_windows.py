"""A row counts once in each of its windows, in every public transform.

The truth is `panes_of`, which assigns rows to windows and panes in plain Python. With `-m slow`
each transform meets every value of each setting, and BEAM_QUANTILES_ALL_CASES=1 runs all their
combinations.
"""

import collections
import dataclasses
import itertools
import os
import random
from collections.abc import Callable

import apache_beam as beam
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.testing import test_stream
from apache_beam.transforms import trigger, window
from support import Run, create, stamped

import beam_quantiles as bq
from beam_quantiles.columns import gathering
from beam_quantiles.sketch import merge
from beam_quantiles.steps import adding, batching, panes, result_tables
from beam_quantiles.steps.waiting import WaitingFn
from beam_quantiles.tables import feature_table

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


# What the aggregating transforms say of a pane's sorted values, and how that is read from their
# output.


def extent(values):
    return len(values), values[0], values[-1]


def median(values):
    return values[len(values) // 2]


def bucket_counts(values):
    return sum(value < CUT for value in values), sum(value >= CUT for value in values)


def key_of_result(result):
    return int((result.key or {}).get("k", 0))


def extents_of_results(results):
    return [
        (key_of_result(each), (each.count, each.min, each.max))
        for each in results.features
        if each.count
    ]


def extents_of_summaries(summaries):
    return extents_of_results(summaries.quantiles(0.5))


def extents_of_rows(row):
    return [(int(getattr(row, "k", 0)), (row.count, row.min, row.max))]


def extents_of_tables(table):
    return [(row.get("k", 0), (row["count"], row["min"], row["max"])) for row in table.to_pylist()]


def paired(rows, case, value):
    return rows | "Pair" >> beam.Map(lambda row: (case.key_of(row), value(row)))


def array_quantiles(rows, case):
    pairs = paired(rows, case, lambda row: row["x"])
    if case.keyed:
        return pairs | bq.Quantiles.PerKey(2, fanout=case.fanout)
    return pairs | beam.Values() | bq.Quantiles.Globally(2, fanout=case.fanout) | beam.WithKeys(0)


def split_stats(rows, case):
    rows |= "Gradients" >> beam.Map(
        lambda row: row | {"g": 1.0 if row["x"] < CUT else -1.0, "h": 1.0}
    )
    return rows | bq.SplitStats(CUTS, node=case.by, fanout=case.fanout)


def cuts_for(case):
    """`CUTS`, for each key if there are keys."""
    summaries = bq.FeatureSummaries(by=case.by, columns="x")
    summaries.add([{"k": key, "x": x} for key in range(3) for x in (0, CUT)])
    return summaries


def supervised(rows, case):
    rows |= "Target" >> beam.Map(lambda row: row | {"y": float(row["x"])})
    return rows | bq.SupervisedBoundaries(2, target="y", columns="x", fanout=case.fanout)


def bucket_stats(rows, case, target=None):
    return rows | bq.BucketStats(cuts_for(case).boundaries(2), target, fanout=case.fanout)


def counts_of_buckets(cuts):
    counted = [
        (key_of_result(each), tuple(bucket["count"] for bucket in each.buckets[:2]))
        for each in cuts.features
    ]
    return [(key, counts) for key, counts in counted if sum(counts)]


def sparse_row(row):
    matrix = {"rows": [0], "features": [0], "buckets": [int(row["x"] >= CUT)]}
    return {"nodes": [0], **matrix, "gradients": [1.0], "hessians": [1.0]}


def never(case):
    return False


def unless_one_pane(case):
    return case.panes != "once" or case.windows == "sessions"


def if_accumulating(case):
    return case.panes == "accumulating"


@dataclasses.dataclass(frozen=True)
class Aggregation:
    apply: Callable  # (rows, case) to a PCollection
    read: Callable  # one of its elements to (key, figures) pairs
    truth: Callable  # a pane's values to its figures, or None if it gives nothing
    is_refused: Callable = never
    takes_keys: bool = True


AGGREGATIONS = {
    "Summarize": Aggregation(
        lambda rows, case: rows | bq.Summarize(**case.options), extents_of_summaries, extent
    ),
    "Summarize.as_tables": Aggregation(
        lambda rows, case: rows | bq.Summarize(**case.options).as_tables(),
        extents_of_tables,
        extent,
    ),
    "QuantilesAt": Aggregation(
        lambda rows, case: rows | bq.QuantilesAt(0.5, **case.options),
        lambda found: [(key_of_result(each), each.values[0]) for each in found.features],
        median,
    ),
    "QuantilesAt.exact": Aggregation(
        lambda rows, case: rows | bq.QuantilesAt(0.5, epsilon=0.2, exact=True, **case.options),
        lambda found: [(key_of_result(each), each.values[0]) for each in found.features],
        median,
        unless_one_pane,
    ),
    "QuantilesAt.of_summaries": Aggregation(
        lambda rows, case: (
            rows | bq.Summarize(**case.options) | bq.QuantilesAt(0.5, **case.options)
        ),
        extents_of_results,
        extent,
        if_accumulating,
    ),
    "BucketBoundaries.as_rows": Aggregation(
        lambda rows, case: rows | bq.BucketBoundaries(2, **case.options).as_rows(),
        extents_of_rows,
        extent,
    ),
    "AsSummaries": Aggregation(
        lambda rows, case: (
            rows | bq.Summarize(**case.options).as_rows() | bq.AsSummaries(**case.options)
        ),
        extents_of_summaries,
        extent,
        if_accumulating,
    ),
    "Compare": Aggregation(
        lambda rows, case: rows | bq.Compare(cuts_for(case), **case.options),
        lambda drift: [(key_of_result(each), each.count) for each in drift.features if each.count],
        len,
    ),
    "SupervisedBoundaries": Aggregation(
        supervised, extents_of_results, extent, unless_one_pane, takes_keys=False
    ),
    "BucketStats": Aggregation(bucket_stats, counts_of_buckets, bucket_counts),
    "BucketStats.target": Aggregation(
        lambda rows, case: bucket_stats(rows, case, "t"),
        counts_of_buckets,
        bucket_counts,
        unless_one_pane,
    ),
    "Quantiles": Aggregation(array_quantiles, lambda pair: [(pair[0], pair[1][0])], median),
    "SplitStats": Aggregation(
        split_stats, lambda stats: [(stats.node, tuple(stats["x"].counts[:2]))], bucket_counts
    ),
    "BestSplits": Aggregation(
        lambda rows, case: split_stats(rows, case) | bq.BestSplits(l2=0),
        lambda split: [(split.node, (split.left.count, split.right.count))],
        lambda values: bucket_counts(values) if all(bucket_counts(values)) else None,
    ),
    "QuantileSummaryCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, lambda row: row["x"])
            | beam.CombinePerKey(bq.QuantileSummaryCombineFn())
        ),
        lambda pair: [(pair[0], (pair[1].count, pair[1].min, pair[1].max))],
        extent,
    ),
    "FeatureSummariesCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, dict) | beam.CombinePerKey(bq.FeatureSummariesCombineFn(columns="x"))
        ),
        lambda pair: [(pair[0], figures) for _, figures in extents_of_summaries(pair[1])],
        extent,
    ),
    "GradientStatsCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, lambda row: ([int(row["x"] >= CUT)], 1.0, 1.0))
            | beam.CombinePerKey(bq.GradientStatsCombineFn(1, 1, 2))
        ),
        lambda pair: [(pair[0], tuple(pair[1].counts[0, 0, :2]))],
        bucket_counts,
    ),
    "SparseStatsCombineFn": Aggregation(
        lambda rows, case: (
            paired(rows, case, sparse_row) | beam.CombinePerKey(bq.SparseStatsCombineFn(1, 1, 2))
        ),
        lambda pair: [(pair[0], tuple(pair[1].to_dense().counts[0, 0, :2]))],
        bucket_counts,
    ),
}


def as_beam_rows(rows):
    return rows | beam.Map(lambda row: beam.Row(**row))


def as_tables(rows):
    return rows | beam.Map(lambda row: pa.Table.from_pylist([row]))


# Each adds a column to the rows: how it is applied, the column's name, and its value for a row.
ROW_WISE = {
    "Bucketize": (lambda rows, case: rows | bq.Bucketize(cuts_for(case).boundaries(2)), "x_bucket"),
    "Bucketize.rows": (
        lambda rows, case: as_beam_rows(rows) | bq.Bucketize(cuts_for(case).boundaries(2)),
        "x_bucket",
    ),
    "Bucketize.tables": (
        lambda rows, case: as_tables(rows) | bq.Bucketize(cuts_for(case).boundaries(2)),
        "x_bucket",
    ),
    "NthElement": (lambda rows, case: rows | bq.NthElement(1, columns=["x", "t"]), "nth"),
    "NthElementFn": (
        lambda rows, case: rows | beam.ParDo(bq.NthElementFn(1, columns=["x", "t"])),
        "nth",
    ),
}
ADDED = {"x_bucket": lambda row: int(row["x"] >= CUT), "nth": lambda row: max(row["x"], row["t"])}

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
