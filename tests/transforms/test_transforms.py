import pickle
from typing import NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
from apache_beam.transforms.display import DisplayData
from support import Run, apply, create, errors, stamped

import beam_quantiles as bq


class Point(NamedTuple):
    x: int
    name: str


ROWS = [{"x": i, "name": "ab"[i % 2]} for i in range(100)]
KINDS = {
    "dicts": ROWS,
    "rows": [beam.Row(**row) for row in ROWS],
    "tuples": [Point(**row) for row in ROWS],
    "tables": [pa.Table.from_pylist(ROWS[i : i + 10]) for i in range(0, 100, 10)],
    "batches": [pa.RecordBatch.from_pylist(ROWS)],
}


@pytest.mark.parametrize("fanout", [None, 3])
def test_quantiles_of_numbers_arrays_and_weighted(fanout):
    elements = [
        1,
        2.0,
        None,
        np.array([3, 4]),
        [5, 6],
        bq.Weighted(7, 3),
        bq.Weighted(np.array([8, 9]), [1, 0]),
    ]
    assert apply(elements, bq.Quantiles.Globally(5, fanout=fanout)).only.tolist() == [3, 5, 7, 7]
    keyed = [(key, key * 100 + i) for key in (1, 2) for i in range(10)]
    found = dict(apply(keyed, bq.Quantiles.PerKey(2, fanout=fanout)).elements)
    assert {key: value.tolist() for key, value in found.items()} == {1: [105], 2: [205]}


def test_quantiles_per_position():
    x = np.random.default_rng(0).normal(size=(40, 2, 3))
    found = apply(
        list(x.reshape(4, 10, 2, 3)), bq.Quantiles.Globally(4, reduce_instance_dims=False)
    ).only
    assert (found == np.moveaxis(np.sort(x, axis=0)[[10, 20, 30]], 0, -1)).all()
    with pytest.raises(bq.DataError, match="one shape"):
        apply(
            [np.ones((1, 2)), np.ones((1, 3))], bq.Quantiles.Globally(4, reduce_instance_dims=False)
        )


def test_no_data():
    with pytest.warns(bq.DataWarning, match="zeros"):
        assert apply([], bq.Quantiles.Globally(3)).only.tolist() == [0, 0]
    assert apply([], bq.Quantiles.Globally(3).without_defaults()).elements == []
    assert [
        (f.name, f.count) for f in apply([], bq.BucketBoundaries(3, columns=["x"])).only.features
    ] == [("x", 0)]


@pytest.mark.parametrize(
    ("fn", "element", "summary"),
    [
        (bq.QuantileSummaryCombineFn(0.01), float, lambda output: output),
        (
            bq.FeatureSummariesCombineFn(epsilon=0.01),
            lambda x: {"x": float(x)},
            lambda output: output["x"],
        ),
    ],
)
def test_combine_fns_obey_the_laws_and_stay_small(fn, element, summary):
    def filled(values):
        accumulator = fn.create_accumulator()
        for value in values:
            accumulator = fn.add_input(accumulator, element(value))
        return accumulator

    assert len(pickle.dumps(fn.compact(filled([1, 2, 3])))) < 700
    values, grid = np.random.default_rng(1).normal(size=50_000), np.linspace(0, 1, 101)
    parts = [filled(part) for part in (values[:3], values[3:30_000], [], values[30_000:])]
    assert len(pickle.dumps(fn.compact(parts[1]))) < 4_000
    for order in ([0, 1, 2, 3], [2, 3, 1, 0]):
        first = pickle.loads(pickle.dumps(parts[order[0]]))
        merged = summary(
            fn.extract_output(fn.merge_accumulators(iter([first, *(parts[i] for i in order[1:])])))
        )
        assert merged.count == len(values)
        assert errors(values, None, merged.quantiles(grid), grid).max() <= merged.rank_error <= 0.01


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.sampled(3)
def test_fit_and_apply_on_every_kind_of_table(kind):
    def build(pipeline):
        table = create(pipeline, KINDS[kind])
        return table | bq.Bucketize(table | bq.BucketBoundaries(4))

    outputs = Run(build).elements
    assert {type(output) for output in outputs} == {
        beam.Row if kind == "tuples" else type(KINDS[kind][0])
    }
    rows = [
        row
        for output in outputs
        for row in (
            output.to_pylist()
            if kind in ("tables", "batches")
            else [output if kind == "dicts" else output._asdict()]
        )
    ]
    assert sorted(rows, key=lambda row: row["x"]) == [
        row | {"x_bucket": row["x"] // 25} for row in ROWS
    ]


def test_keys_weights_and_metrics():
    rows = [row | {"w": {0: None, 1: 0}.get(row["x"], 1 + (row["x"] > 79) * 3)} for row in ROWS]
    with pytest.warns(bq.DataWarning):
        run = apply(rows, bq.QuantilesAt([0.5], by="name", weight="w", fanout=2))
    assert {result.key["name"]: result["x"].tolist() for result in run.elements} == {
        "a": [80],
        "b": [81],
    }
    counts = [
        run.counter(name)
        for name in ("rows_used", "zero_weight_rows", "invalid_weight_rows", "values_used")
    ]
    assert counts == [98, 1, 1, 98]


def test_an_unseen_key_is_missing_and_counted():
    def build(pipeline):
        cuts = create(pipeline, ROWS) | bq.BucketBoundaries(2, by="name")
        return create(
            pipeline, [{"x": 99, "name": "a"}, {"x": 99, "name": "z"}], "New"
        ) | bq.Bucketize(cuts)

    run = Run(build)
    assert {row["name"]: row["x_bucket"] for row in run.elements} == {"a": 1, "z": None}
    assert run.counter("unseen_key_rows") == 1


@pytest.mark.parametrize("fanout", [None, 2])
def test_sliding_windows(fanout):
    def build(pipeline):
        table = stamped(
            pipeline, [({"x": t}, t) for t in range(20)], beam.window.SlidingWindows(10, 5)
        )
        return table | bq.Bucketize(table | bq.BucketBoundaries(2, fanout=fanout))

    details = Run(build).details
    assert len(details) == 40
    for row, start, time, _ in details:
        inside = [t for t in range(20) if start <= t < start + 10]
        assert time == row["x"] and row["x_bucket"] == (row["x"] >= inside[len(inside) // 2])


def test_sessions_can_be_fitted_but_not_applied():
    pairs = [({"x": t}, t) for t in (0, 1, 2, 50, 51)]
    run = Run(
        lambda pipeline: stamped(pipeline, pairs, beam.window.Sessions(5)) | bq.BucketBoundaries(2)
    )
    assert {start: cuts["x"].tolist() for start, cuts in run.by_window.items()} == {
        0: [1],
        50: [51],
    }
    table = stamped(beam.Pipeline("FnApiRunner"), pairs, beam.window.Sessions(5))
    with pytest.raises(bq.UsageError, match="merging"):
        bq.Bucketize(table | bq.BucketBoundaries(2))


@pytest.mark.slow
def test_a_wide_table_is_summarised_in_blocks_on_a_graph_of_the_same_size():
    def steps(width, fanout=None):
        pipeline = beam.Pipeline("FnApiRunner")
        _ = create(pipeline, [{}]) | bq.BucketBoundaries(
            2, columns=[f"c{i}" for i in range(width)], fanout=fanout
        )
        return len(pipeline.to_runner_api().components.transforms)

    assert steps(3) == steps(3000) < steps(3, fanout=4)
    table = pa.table({f"c{i}": [i, i + 1] for i in range(500)})
    parts = apply([table], bq.Summarize()).elements
    assert (
        sorted(name for part in parts for name in part) == sorted(table.column_names)
        and max(map(len, parts)) < 65
    )
    cuts = apply(parts, bq.BucketBoundaries(2)).only
    assert list(cuts) == table.column_names and cuts["c499"].tolist() == [500]


def test_a_column_that_some_rows_lack_is_missing_but_a_typo_fails():
    [feature] = apply([{"x": 1}, {}], bq.BucketBoundaries(2, columns="x")).only.features
    assert (feature.count, feature.missing) == (1, 1)
    for options in ({"columns": ["nmae"]}, {"by": "nmae"}):
        with pytest.raises(Exception, match="no column 'nmae'; did you mean 'name'"):
            apply(ROWS, bq.BucketBoundaries(2, **options))
    with pytest.raises(bq.DataError, match="column 'name'"):
        apply(ROWS, bq.BucketBoundaries(2, columns="name"))


def test_arguments_are_checked_and_displayed():
    for make in (
        lambda: bq.BucketBoundaries(1),
        lambda: bq.BucketBoundaries(2, epsilon=1),
        lambda: bq.Quantiles.Globally(2.5),
        lambda: bq.QuantilesAt([50]),
        lambda: bq.Summarize(fanout=0),
        lambda: bq.Summarize(columns=["a", "a"]),
    ):
        with pytest.raises(bq.UsageError):
            make()
    shown = {
        item.key: item.value
        for item in DisplayData.create_from(bq.BucketBoundaries(500, by="k")).items
    }
    assert shown == {"num_buckets": 500, "epsilon": 0.0002, "by": "k", "absent": "missing"}
