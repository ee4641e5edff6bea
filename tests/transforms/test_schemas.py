"""Types in, types out: typed rows keep their schema, and Beam's own transforms follow ours with no
glue.
"""
# ruff: noqa: UP006, UP035, UP045 - Beam's schemas know only the older spellings

import copy
import datetime
from typing import Dict, List, NamedTuple, Optional

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from apache_beam.typehints.schemas import named_fields_from_element_type
from apache_beam.utils.timestamp import Timestamp
from support import FLIGHTS, Run, create, stamped

import beam_quantiles as bq
from beam_quantiles import yaml
from beam_quantiles.steps import coders


class Plain(NamedTuple):
    k: int
    name: Optional[str]
    x: Optional[float]


class Coded(Plain):
    __annotations__ = Plain.__annotations__


class Nested(NamedTuple):
    items: List[float]
    entries: Dict[str, float]
    time: Timestamp


beam.coders.registry.register_coder(Coded, beam.coders.RowCoder)
VALUES = [(i % 2, None, None if i == 9 else float(i)) for i in range(10)]
CUTS = bq.Boundaries({"x": [4.0]})


def typed(pipeline, kind=Coded, values=VALUES):
    return create(pipeline, [kind(*row) for row in values]) | beam.Map(
        lambda row: row
    ).with_output_types(kind)


def fields(pcoll):
    return dict(named_fields_from_element_type(pcoll.element_type))


@pytest.mark.parametrize("kind", [Plain, Coded])
@pytest.mark.parametrize(
    "cuts",
    [
        lambda rows: bq.Bucketize(CUTS),
        lambda rows: bq.Bucketize(rows | bq.BucketBoundaries(2, by="k")),
        lambda rows: bq.Bucketize(rows | bq.SupervisedBoundaries(2, target="k", min_share=0.4)),
        lambda rows: bq.Bucketize(
            rows | bq.BucketBoundaries(2) | beam.Map(lambda cuts: cuts), columns="x"
        ),
    ],
)
@pytest.mark.sampled(7)
def test_beams_parquet_writer_follows(cuts, kind, tmp_path):
    def build(pipeline):
        rows = typed(pipeline, kind)
        rows = (
            rows
            | cuts(rows)
            | beam.Reshuffle()
            | bq.NthElement(0, columns=["k", "x"], reverse=True)
        )
        return rows | beam.io.WriteToParquet(str(tmp_path / "out"))

    table = pq.read_table(Run(build).only).sort_by("nth")
    assert table.schema.names == ["k", "name", "x", "x_bucket", "nth"]
    assert table.schema.types == [pa.int64(), pa.string(), pa.float64(), pa.int64(), pa.float64()]
    assert table["nth"].to_pylist() == [0, 1, 1, *range(2, 9)]
    assert table["x_bucket"].to_pylist()[::9] == [0, 1] and table["x_bucket"].null_count == 1


def test_select_and_group_by_follow():
    def build(pipeline):
        rows = typed(pipeline) | bq.Bucketize(CUTS) | beam.ParDo(bq.NthElementFn(0, columns="k"))
        chosen = rows | beam.Select("x_bucket", "nth")
        assert fields(chosen) == {"x_bucket": Optional[np.int64], "nth": Optional[np.int64]}
        return (
            chosen | beam.GroupBy("x_bucket").aggregate_field("nth", sum, "odd") | beam.Map(tuple)
        )

    assert dict(Run(build).elements) == {0: 2, 1: 2, None: 1}


def test_lists_dicts_and_times_survive_the_row_coder():
    def build(pipeline):
        rows = create(pipeline, [0]) | beam.Map(
            lambda i: beam.Row(items=[1.0, 3.0], entries={"a": 1.0}, time=Timestamp(5))
        ).with_output_types(
            beam.typehints.row_type.RowTypeConstraint.from_fields(
                list(Nested.__annotations__.items())
            )
        )
        rows = rows | bq.Bucketize(rows | bq.BucketBoundaries(2)) | bq.NthElement(0, columns="time")
        assert isinstance(beam.coders.registry.get_coder(rows.element_type), beam.coders.RowCoder)
        return rows | beam.Reshuffle() | beam.Map(lambda row: tuple(row)[3:])

    assert Run(build).only == (
        [0, 1],
        {"a": 0},
        0,
        datetime.datetime.fromtimestamp(5, datetime.UTC),
    )


def test_rows_that_never_fitted_their_type_still_pass():
    run = Run(
        lambda pipeline: (
            typed(pipeline, Plain, [(None, 7, 5)]) | bq.Bucketize(CUTS) | beam.Reshuffle()
        )
    )
    assert run.only == beam.Row(k=None, name=7, x=5, x_bucket=1)


@pytest.mark.parametrize("values", [[], [(1, None, None)]])
def test_declared_types_are_written_without_values(values, tmp_path):
    Run(
        lambda p: (
            typed(p, values=values) | bq.Bucketize(CUTS) | bq.WriteTable(tmp_path / "out.parquet")
        )
    )
    table = pq.read_table(tmp_path / "out.parquet")
    assert len(table) == len(values) and table.schema.types == [
        pa.int64(),
        pa.string(),
        pa.float64(),
        pa.int64(),
    ]


def test_typed_rows_without_boundaries_get_nulls():
    def build(pipeline):
        none = create(pipeline, [], "None") | bq.BucketBoundaries(2, columns="x", by="k")
        return (
            typed(pipeline)
            | bq.Bucketize(none)
            | beam.Reshuffle()
            | beam.Map(lambda row: row.x_bucket)
        )

    with pytest.warns(bq.DataWarning, match="no boundaries"):
        assert Run(build).elements == [None] * 10


def test_columns_choose_among_the_boundaries(tmp_path):
    bq.Boundaries({"other": [1], "x": [4.0]}).save(path := str(tmp_path / "cuts.json"))
    for transform in (bq.Bucketize(path, columns="x"), yaml.Bucketize(["x"], path)):
        run = Run(lambda pipeline, step=transform: typed(pipeline, values=VALUES[5:6]) | step)
        assert run.only == beam.Row(k=1, name=None, x=5.0, x_bucket=1)
    for columns, message in (
        ("k", "no boundaries for the column 'k'"),
        ("other", "no column 'other'"),
    ):
        with pytest.raises(bq.UsageError, match=message):
            _ = typed(beam.Pipeline("FnApiRunner")) | bq.Bucketize(path, columns=columns)


def test_a_copy_keeps_its_cuts():
    def build(pipeline):
        rows = typed(pipeline)
        fitted = bq.Bucketize(rows | bq.BucketBoundaries(2, columns="k"))
        return (
            rows | "Fixed" >> copy.deepcopy(bq.Bucketize(CUTS)) | "Fitted" >> copy.deepcopy(fitted)
        )

    assert {(row.x_bucket, row.k_bucket) for row in Run(build).elements if row.x in (0, 5)} == {
        (0, 0),
        (1, 1),
    }


@pytest.mark.parametrize(
    "transform",
    [
        bq.QuantilesAt([0.5, 0.999], by="k"),
        bq.BucketBoundaries(2, by=["k", "name"]),
        bq.Summarize(by="k", columns="x"),
        bq.SupervisedBoundaries(2, target="k", columns="x"),
    ],
)
@pytest.mark.sampled(6)
def test_rows_of_results_are_those_of_the_tables(transform, tmp_path):
    path = Run(
        lambda p: (
            typed(p)
            | transform.as_rows()
            | beam.Reshuffle()
            | beam.io.WriteToParquet(str(tmp_path / "o"))
        )
    )
    tables = Run(lambda pipeline: typed(pipeline) | transform.as_tables()).elements
    truth = sorted((row for table in tables for row in table.to_pylist()), key=str)
    assert sorted(pq.read_table(path.only).to_pylist(), key=str) == truth != []


def test_keys_are_text_without_a_schema_and_windows_are_timestamps():
    rows = [({"count": 7, "day": datetime.date(2020, 1, 2), "x": 1}, 15)]
    step = (
        bq.QuantilesAt(0.5, by=["count", "day"]).as_rows()
        | beam.Reshuffle()
        | beam.Map(lambda row: row._asdict())
    )
    found = Run(lambda pipeline: stamped(pipeline, rows, beam.window.FixedWindows(10)) | step).only
    assert list(found.items())[:5] == [
        ("key_count", "7"),
        ("day", "2020-01-02"),
        ("window_start", Timestamp(10)),
        ("window_end", Timestamp(20)),
        ("feature", "x"),
    ]
    with pytest.raises(bq.UsageError, match="cannot have a field 'a b'"):
        bq.QuantilesAt(0.5, by="a b").as_rows()


def test_a_time_as_a_key_stays_one():
    step = (
        bq.QuantilesAt(0.5, by="time", columns="items").as_rows()
        | beam.Reshuffle()
        | beam.Map(lambda row: row.time)
    )
    assert Run(
        lambda pipeline: typed(pipeline, Nested, [([1.0], {}, Timestamp(5.25))]) | step
    ).only == Timestamp(5.25)


@pytest.mark.slow
def test_splits_as_rows(tmp_path):
    def best(names, **options):
        rows = [{"x": x, "a": 1 - 2 * (x > 3), "b": 1, "c": 1} for x in range(8)]
        steps = bq.SplitStats(CUTS, gradient=names, hessian=["b", "c"][: len(names)])
        steps |= bq.BestSplits(l2=0).as_rows(**options) | beam.io.WriteToParquet(
            str(tmp_path / "o")
        )
        return pq.read_table(Run(lambda pipeline: create(pipeline, rows) | steps).only).to_pylist()

    left = {"left_count": 4, "left_gradient": 4, "left_hessian": 4, "left_leaf": -1}
    right = {"right_count": 4, "right_gradient": -4, "right_hessian": 4, "right_leaf": 1}
    assert best(["a"]) == [
        {
            "node": 0,
            "feature": "x",
            "threshold": 4,
            "missing": "right",
            "categories": None,
            "gain": 8,
            "adjusted_gain": pytest.approx(4, abs=4),
        }
        | left
        | right
    ]
    assert best(["a", "b"], lists=True)[0]["left_gradient"] == [4, 4]
    with pytest.raises(Exception, match="lists=True"):
        best(["a", "b"])


@pytest.mark.parametrize(
    ("transform", "kind"),
    [
        (beam.Map(lambda table: table), pa.Table),
        (bq.Bucketize(bq.Boundaries({"hour": [9]})) | bq.NthElement(0, columns="hour"), pa.Table),
        (bq.Summarize(), bq.FeatureSummaries),
        (bq.Summarize().as_tables(), pa.Table),
        (bq.QuantilesAt(0.5), bq.FeatureQuantiles),
        (bq.BucketBoundaries(2), bq.Boundaries),
        (bq.SupervisedBoundaries(2, target="hour"), bq.Boundaries),
        (beam.CombineGlobally(bq.FeatureSummariesCombineFn()), bq.FeatureSummaries),
        (
            bq.SplitStats(bq.Boundaries({"day": [9]}), gradient="hour", hessian="month"),
            bq.NodeStats,
        ),
        (
            bq.SplitStats(bq.Boundaries({"day": [9]}), gradient="hour", hessian="month")
            | bq.BestSplits(l2=0),
            bq.Split,
        ),
        (beam.Map(lambda table: table["hour"]) | bq.Quantiles.Globally(2), np.ndarray),
        (
            beam.Map(lambda table: table["hour"])
            | beam.CombineGlobally(bq.QuantileSummaryCombineFn()),
            bq.QuantileSummary,
        ),
    ],
)
@pytest.mark.sampled(11)
def test_every_output_is_declared_and_has_a_coder(transform, kind):
    def build(pipeline):
        found = pipeline | bq.ReadTable(FLIGHTS, ["month", "day", "hour"]) | transform
        assert issubclass(found.element_type, kind)
        assert isinstance(beam.coders.registry.get_coder(found.element_type), coders.Coder)
        return found | beam.Reshuffle()

    assert {isinstance(element, kind) for element in Run(build).elements} == {True}


def test_a_runner_that_mixes_tagged_outputs_into_the_rows_gets_none():
    class DaskRunner(beam.runners.runner.PipelineRunner):
        pass

    pipeline = beam.Pipeline(DaskRunner())
    _ = create(pipeline, [{"x": 1}]) | bq.Bucketize(CUTS) | bq.NthElement(0, columns="x")
    assert (
        max(len(step.outputs) for step in pipeline.to_runner_api().components.transforms.values())
        == 1
    )
