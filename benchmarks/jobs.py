"""Whole pipelines on Beam's local runner, beside TensorFlow Transform and Beam's own quantiles."""

import functools
import tempfile

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from measure import against, race, with_each_kernel
from tensorflow_metadata.proto.v0 import schema_pb2
from tfx_bsl.tfxio.tensor_adapter import TensorAdapterConfig

import beam_quantiles as bq

NAMES, NUM_BUCKETS, EPSILON = [f"x{i}" for i in range(20)], 10, 0.001
BUNDLE = 1_000_000
rng = np.random.default_rng(0)


def table(rows):
    return pa.table({name: rng.normal(size=rows) for name in NAMES})


def run(build):
    with beam.Pipeline("FnApiRunner") as pipeline:
        build(pipeline)


def check(cuts, rows):
    assert [(feature.count, len(feature.values)) for feature in cuts.features] == [
        (rows, NUM_BUCKETS - 1)
    ] * len(NAMES)


def ours(source, name, rows):
    return lambda: run(
        lambda p: (
            p
            | source(name)
            | bq.BucketBoundaries(NUM_BUCKETS, epsilon=EPSILON)
            | beam.Map(check, rows)
        )
    )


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
        yield pa.record_batch(
            [pa.LargeListArray.from_arrays(offsets, column) for column in batch.columns], NAMES
        )


def analyse(path, pipeline):
    def preprocess(inputs):
        return {name: tft.bucketize(inputs[name], NUM_BUCKETS, epsilon=EPSILON) for name in NAMES}

    tensors = {
        name: schema_pb2.TensorRepresentation(dense_tensor={"column_name": name, "shape": {}})
        for name in NAMES
    }
    config = TensorAdapterConfig(
        pa.schema({name: pa.large_list(pa.float64()) for name in NAMES}), tensors
    )
    data = pipeline | beam.Create([str(path)]) | beam.FlatMap(as_lists)
    return (data, config) | tft_beam.AnalyzeDataset(preprocess)


def with_tft(path):
    with tempfile.TemporaryDirectory() as folder, tft_beam.Context(folder):
        run(functools.partial(analyse, path))


def parquet_lines(path, rows=5_000_000):
    pq.write_table(table(rows), path)
    peers = {
        "tft.bucketize analysis": (lambda: with_tft(path), 7),
        "only reading and sorting": (
            lambda: run(lambda p: p | beam.Create([str(path)]) | beam.Map(read_and_sort)),
            1 / 1.3,
        ),
    }
    return against(
        "Pipeline, Parquet, 5M rows of 20",
        rows * len(NAMES),
        ours(bq.ReadTable, path, rows),
        peers,
        3,
    )


@functools.cache
def elements(kind):
    """Made once and kept here, so that neither making nor decoding them is timed."""
    if kind == "rows":
        return table(200_000).to_pylist()
    return (
        table(500_000)
        .select(NAMES[:5])
        .append_column("key", [rng.integers(0, 10_000, 500_000)])
        .to_pylist()
    )


@beam.ptransform_fn
def held(pipeline, kind):
    return pipeline | beam.Create([kind]) | beam.FlatMap(lambda kind: elements(kind))


def approximate_quantiles(pipeline):
    rows = pipeline | held("rows")
    for name in NAMES:
        column = rows | f"Pick {name}" >> beam.Map(lambda row, name=name: row[name])
        _ = column | name >> beam.ApproximateQuantiles.Globally(NUM_BUCKETS + 1)


def row_lines():
    rows, peers = (
        len(elements("rows")),
        {"ApproximateQuantiles": (lambda: run(approximate_quantiles), 5)},
    )
    return against(
        "Pipeline, 200,000 dicts of 20", rows * len(NAMES), ours(held, "rows", rows), peers, 3
    )


def keyed_lines():
    names, rows = NAMES[:5], len(elements("keyed"))

    def theirs(pipeline):
        keyed = pipeline | held("keyed")
        for name in names:
            pairs = keyed | f"Pick {name}" >> beam.Map(
                lambda row, name=name: (row["key"], row[name])
            )
            _ = pairs | name >> beam.ApproximateQuantiles.PerKey(NUM_BUCKETS + 1)

    def by_key():
        run(lambda p: p | held("keyed") | bq.BucketBoundaries(NUM_BUCKETS, columns=names, by="key"))

    peers = {"ApproximateQuantiles": (lambda: run(theirs), 5)}
    return against(
        "Pipeline, 500,000 dicts of 5, by 10,000 keys", rows * len(names), by_key, peers, 3
    )


def trillion(path):
    """A trillion rows of these columns, if each bundle had a million and sent on its
    own summaries.
    """

    def summarise():
        packed = []
        for batch in pq.ParquetFile(path).iter_batches(BUNDLE):
            summaries = bq.FeatureSummaries(epsilon=EPSILON)
            summaries.add(batch)
            packed.append(summaries.to_bytes())
        return packed

    def merge():
        merged = bq.FeatureSummaries(epsilon=EPSILON)
        for each in packed * 40:
            merged.merge(bq.FeatureSummaries.from_bytes(each))

    packed, bundles = summarise(), 1e12 / BUNDLE
    reading, merging = race(with_each_kernel(summarise), 3), race(with_each_kernel(merge), 3)
    size = sum(map(len, packed)) / len(packed)
    for kind in reading:
        seconds = reading[kind] / len(packed), merging[kind] / len(packed) / 40
        yield [
            kind,
            *(f"{1e3 * each:,.1f}" for each in seconds),
            f"{size / 1e3:,.0f}",
            f"{size * bundles / 1e9:,.0f}",
            f"{sum(seconds) * bundles / 3600:,.0f}",
        ]
