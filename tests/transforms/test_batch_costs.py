"""What a batch job sends through its runner."""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import Run

import beam_quantiles as bq
from beam_quantiles.columns.batch import Batch
from beam_quantiles.io import read
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import coders

VALUES = {
    "lognormal": lambda rng, size: rng.lognormal(size=size),
    "any bits": lambda rng, size: rng.integers(-(2**63), 2**63 - 1, size),
}


def part_of(values, num_keys):
    collector = Collector(Options.checked("x", None, "k", None, "missing"))
    collector.add(Batch(pa.table({"k": np.arange(len(values)) % num_keys, "x": values})))
    return collector.part()


@pytest.mark.parametrize("kind", VALUES)
@pytest.mark.parametrize("per_key", [30, 1_000, 4_500, 5_500, 7_000, 17_000])
def test_a_part_is_at_most_a_tenth_above_its_values_and_comes_back_whole(per_key, kind):
    num_keys = 200_000 // per_key
    values = VALUES[kind](np.random.default_rng(0), per_key * num_keys)
    part = part_of(values, num_keys)

    packed = part.pack()

    assert len(packed) <= 1.1 * values.nbytes
    if per_key == 17_000 and kind == "lognormal":
        assert len(packed) <= 0.1 * values.nbytes
    for sent, received in zip(part.entries(), SummaryTable.unpack(packed).entries(), strict=True):
        assert np.array_equal(sent, received)


STEPS = {
    "Bucketize": lambda cuts: bq.Bucketize(cuts),
    "SplitStats": lambda cuts: bq.SplitStats(cuts, gradient="g", hessian="h"),
    "BucketStats": lambda cuts: bq.BucketStats(cuts),
    "exact": lambda _: bq.QuantilesAt(0.5, columns="x", exact=True),
}


@pytest.fixture
def path(tmp_path):
    table = pa.table({"x": np.arange(900.0), "g": np.ones(900), "h": np.ones(900)})
    pq.write_table(table, tmp_path / "in.parquet", row_group_size=100)
    return tmp_path / "in.parquet"


@pytest.mark.parametrize("name", STEPS)
def test_no_table_goes_to_a_step_with_a_side_input(name, path):
    pipeline = beam.Pipeline("PortableRunner")
    table = pipeline | bq.ReadTable(path)
    _ = table | STEPS[name](table | bq.BucketBoundaries(3, columns="x"))
    input_types = []

    class Visitor(beam.pipeline.PipelineVisitor):
        def visit_transform(self, step):
            if step.side_inputs:
                input_types.extend(pcoll.element_type for pcoll in step.inputs)

    pipeline.visit(Visitor())

    assert input_types and coders.Table not in input_types


def test_rows_that_are_read_again_count_once_and_keep_their_order(path, tmp_path):
    def build(pipeline):
        table = pipeline | bq.ReadTable(path, split_bytes=1)
        buckets = table | bq.Bucketize(table | bq.BucketBoundaries(3, columns="x"))
        return buckets | bq.WriteTable(tmp_path / "out.parquet")

    run = Run(build)

    written = pq.read_table(tmp_path / "out.parquet")
    assert written["x_bucket"].to_pylist() == [0] * 300 + [1] * 300 + [2] * 300
    assert run.counter("rows_read") == run.counter("rows_bucketized") == 900


def test_a_table_that_is_only_bucketized_is_read_once(path):
    pipeline = beam.Pipeline("PortableRunner")
    cuts = pipeline | "Train" >> bq.ReadTable(path) | bq.BucketBoundaries(3, columns="x")

    _ = pipeline | "Test" >> bq.ReadTable(path) | bq.Bucketize(cuts)

    assert read.paths_to_read(pipeline) == [str(path)] * 2


def test_a_key_that_was_read_as_a_fraction_is_still_refused_after_a_second_reading(tmp_path):
    (tmp_path / "in.csv").write_text("version,x\n1.1,1\n1.10,2\n")
    table = beam.Pipeline("FnApiRunner") | bq.ReadTable(tmp_path / "in.csv")
    buckets = table | bq.Bucketize(table | bq.BucketBoundaries(2, columns="x"))
    rows = buckets | beam.FlatMap(lambda batch: batch.to_pylist())

    with pytest.raises(bq.UsageError, match="types"):
        _ = rows | bq.QuantilesAt(0.5, columns="x", by="version")
