"""Whole pipelines on Beam's local runner, beside TensorFlow Transform and Beam's own quantiles."""

import functools
import tempfile

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from measure import against
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

import beam_quantiles as bq

NAMES, NUM_BUCKETS, EPSILON = [f"x{i}" for i in range(20)], 10, 0.001
rng = np.random.default_rng(0)


def table(rows):
    return pa.table({name: rng.normal(size=rows) for name in NAMES})


def run(build):
    with beam.Pipeline("FnApiRunner") as pipeline:
        build(pipeline)


def check(cuts, rows):
    assert [(feature.count, len(feature.values)) for feature in cuts.features] == [(rows, NUM_BUCKETS - 1)] * len(NAMES)


def ours(source, rows):
    return lambda: run(lambda p: p | source | bq.BucketBoundaries(NUM_BUCKETS, epsilon=EPSILON) | beam.Map(check, rows))


def batches(path):
    return pq.ParquetFile(path).iter_batches(65_536)


def read_and_sort(path):
    for batch in batches(path):
        for column in batch.columns:
            np.sort(column.to_numpy())


def as_lists(path):
    """tft takes each value as a list of one."""
    for batch in batches(path):
        offsets = pa.array(np.arange(batch.num_rows + 1))
        yield pa.record_batch([pa.LargeListArray.from_arrays(offsets, column) for column in batch.columns], NAMES)


def analyse(path, pipeline):
    def preprocess(inputs):
        return {name: tft.bucketize(inputs[name], NUM_BUCKETS, epsilon=EPSILON) for name in NAMES}

    tensors = {name: schema_pb2.TensorRepresentation(dense_tensor={"column_name": name, "shape": {}}) for name in NAMES}
    config = TensorAdapterConfig(pa.schema({name: pa.large_list(pa.float64()) for name in NAMES}), tensors)
    data = pipeline | beam.Create([path]) | beam.FlatMap(as_lists)
    return (data, config) | tft_beam.AnalyzeDataset(preprocess)


def with_tft(path):
    with tempfile.TemporaryDirectory() as folder, tft_beam.Context(folder):
        run(functools.partial(analyse, path))


def parquet_lines(path, rows=5_000_000):
    pq.write_table(table(rows), path)
    peers = {
        "tft.bucketize analysis": (lambda: with_tft(path), 7),
        "only reading and sorting": (lambda: run(lambda p: p | beam.Create([path]) | beam.Map(read_and_sort)), 1 / 1.3),
    }
    return against("Pipeline, Parquet, 5M rows of 20", rows * len(NAMES), ours(bq.ReadTable(path), rows), peers, 3)


@functools.cache
def elements(kind):
    """Made once and kept here, so that neither making nor decoding them is timed."""
    if kind == "rows":
        return table(200_000).to_pylist()
    return [pa.concat_batches([batch]) for batch in table(2_000_000).to_batches(int(kind))]


@beam.ptransform_fn
def held(pipeline, kind):
    return pipeline | beam.Create([kind]) | beam.FlatMap(lambda kind: elements(kind))


def approximate_quantiles(pipeline):
    rows = pipeline | held("rows")
    for name in NAMES:
        column = rows | f"Pick {name}" >> beam.Map(lambda row, name=name: row[name])
        _ = column | name >> beam.ApproximateQuantiles.Globally(NUM_BUCKETS + 1)


def row_lines():
    rows, peers = len(elements("rows")), {"ApproximateQuantiles": (lambda: run(approximate_quantiles), 5)}
    return against("Pipeline, 200,000 dicts of 20", rows * len(NAMES), ours(held("rows"), rows), peers, 3)


def small_batch_lines():
    peers = {"itself on batches of 65,536": (ours(held("65536"), 2_000_000), None)}
    work, size = "Pipeline, 2M rows of 20 in Arrow batches of 100", 2_000_000 * len(NAMES)
    return against(work, size, ours(held("100"), 2_000_000), peers, 3)
