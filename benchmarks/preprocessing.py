"""tensorflow-transform's everyday job on TFRecord, the readers alone, and what moments cost."""

import functools
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import apache_beam as beam
import fastavro
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from measure import against, command, one_core, show, show_lines

import beam_quantiles as bq
from beam_quantiles.io import writers
from beam_quantiles.sketch.moments import RunningMoments

ROWS = 1_000_000
RUNS = 9
FLOATS = [f"x{i}" for i in range(7)]
INTEGERS = [f"n{i}" for i in range(3)]
VOCABULARIES = {"t0": 5, "t1": 50, "t2": 200, "t3": 1_000, "t4": 5_000}
ENCODE = dict.fromkeys(FLOATS[:4], "z_score") | dict.fromkeys(FLOATS[4:], "bucket")
ENCODE |= dict.fromkeys(INTEGERS, "zero_one") | dict.fromkeys(VOCABULARIES, "index")


def table_of(seed):
    rng = np.random.default_rng(seed)
    columns = {name: rng.lognormal(size=ROWS).astype(np.float32) for name in FLOATS}
    columns |= {name: rng.integers(0, 100 ** (i + 1), ROWS) for i, name in enumerate(INTEGERS)}
    for name, size in VOCABULARIES.items():
        words = pa.array([f"word {i}" for i in range(size)])
        columns[name] = words.take((size * rng.random(ROWS) ** 2).astype(int))
    return pa.table(columns)


def with_ours(pipeline, source, folder):
    def model_inputs(table):
        new_names = [f"{name}_{encode}" for name, encode in ENCODE.items()]
        return table.select(new_names)

    num_buckets = {name: size + 1 for name, size in VOCABULARIES.items()}
    fit = bq.BucketBoundaries(num_buckets, columns=list(ENCODE), categorical=True)
    fitted = pipeline | "Fit" >> bq.ReadTable(source) | fit
    _ = fitted | bq.Save(f"{folder}/transform.json")
    encoded = pipeline | "Apply" >> bq.ReadTable(source) | bq.Bucketize(fitted, encode=ENCODE)
    _ = encoded | beam.Map(model_inputs) | bq.WriteTable(f"{folder}/out.tfrecord")


def examples_io(source):
    import tensorflow as tf
    from tensorflow_transform.tf_metadata import schema_utils
    from tfx_bsl.public import tfxio

    dtypes = dict.fromkeys(FLOATS, tf.float32) | dict.fromkeys(INTEGERS, tf.int64)
    dtypes |= dict.fromkeys(VOCABULARIES, tf.string)
    spec = {name: tf.io.FixedLenFeature([], dtype) for name, dtype in dtypes.items()}
    schema = schema_utils.schema_from_feature_spec(spec)
    return tfxio.TFExampleRecord(str(source), schema=schema, telemetry_descriptors=["benchmark"])


def with_tft(pipeline, source, folder):
    import tensorflow_transform as tft
    import tensorflow_transform.beam as tft_beam

    functions = {
        "z_score": tft.scale_to_z_score,
        "zero_one": tft.scale_to_0_1,
        "bucket": lambda x: tft.bucketize(x, 10),
        "index": tft.compute_and_apply_vocabulary,
    }

    def preprocessing_fn(inputs):
        return {name: functions[encode](inputs[name]) for name, encode in ENCODE.items()}

    examples = examples_io(source)
    dataset = pipeline | examples.BeamSource(), examples.TensorAdapterConfig()
    with tft_beam.Context(f"{folder}/temporary"):
        step = tft_beam.AnalyzeAndTransformDataset(preprocessing_fn, output_record_batches=True)
        transformed, transform = dataset | step
    _ = transform | tft_beam.WriteTransformFn(f"{folder}/transform")
    encoded = transformed | tft_beam.EncodeTransformedDataset()
    _ = encoded | beam.io.WriteToTFRecord(f"{folder}/out")


def main():
    """One whole job, in a process of its own."""
    who, source = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder, beam.Pipeline("FnApiRunner") as pipeline:
        {"ours": with_ours, "tft": with_tft}[who](pipeline, source, folder)


def whole_jobs(folder):
    def job(who, pattern):
        seconds, megabytes, _ = command(who, folder / pattern, main="preprocessing")
        return seconds, megabytes

    job("ours", "0.tfrecord")  # so that numba has compiled
    figures = {"ours": job("ours", "0.tfrecord"), "tft": job("tft", "0.tfrecord")}
    for seed in range(1, 10):
        writers.write_whole(str(folder / f"{seed}.tfrecord"), table_of(seed))
    figures["ours, ten times the rows"] = job("ours", "*.tfrecord")
    rows = [[name, f"{seconds:.1f}", f"{peak:,.0f}"] for name, (seconds, peak) in figures.items()]
    show("Fit and apply 1M Examples, with start-up", ["", "seconds", "peak MB"], rows)


def reads(source):
    def run():
        with beam.Pipeline("FnApiRunner") as pipeline:
            _ = pipeline | source()

    return run


def as_dict(record, example_class):
    features = example_class.FromString(record).features.feature
    return {
        name: getattr(feature, feature.WhichOneof("kind")).value[0]
        for name, feature in features.items()
    }


def tfrecord_lines(path):
    import tensorflow as tf

    def by_protobuf():
        to_dicts = beam.Map(functools.partial(as_dict, example_class=tf.train.Example))
        return beam.io.ReadFromTFRecord(str(path)) | to_dicts

    peers = {
        "tfx-bsl": (reads(lambda: examples_io(path).BeamSource()), 1),
        "ReadFromTFRecord, FromString": (reads(by_protobuf), 2),
    }
    return against("Reading 1M Examples", ROWS, reads(lambda: bq.ReadTable(path)), peers, 1)


def avro_lines(path, table):
    kinds = {pa.float32(): "float", pa.int64(): "long", pa.string(): "string"}
    fields = [{"name": field.name, "type": ["null", kinds[field.type]]} for field in table.schema]
    with path.open("wb") as file:
        schema = {"type": "record", "name": "Row", "fields": fields}
        fastavro.writer(file, schema, table.to_pylist(), codec="deflate")

    def by_fastavro():
        with path.open("rb") as file:
            for _ in fastavro.reader(file):
                pass

    peers = {"fastavro, outside a pipeline": (by_fastavro, 1 / 1.2)}
    return against("Reading Avro", len(table), reads(lambda: bq.ReadTable(path)), peers, 2)


def cost_of_moments(path):
    """The CPU time within their additions, beside that of the rest of the same job."""
    rng = np.random.default_rng(0)
    pq.write_table(pa.table({f"x{i}": rng.normal(size=5 * ROWS) for i in range(10)}), path)
    job = reads(lambda: bq.ReadTable(path) | bq.QuantilesAt([0.5, 0.99]))

    add = RunningMoments.add
    seconds_of_calls = []

    def timed_add(*arguments):
        start = time.thread_time()
        add(*arguments)
        seconds_of_calls.append(time.thread_time() - start)

    job()  # so that numba is loaded
    with mock.patch.object(RunningMoments, "add", timed_add):
        start = time.process_time()
        for _ in range(RUNS):
            job()
        whole = time.process_time() - start
    own = sum(seconds_of_calls)
    cells = [f"{own / RUNS:.2f}", f"{(whole - own) / RUNS:.2f}", f"{own / (whole - own):.1%}"]
    show("Mean and std, in quantiles of 5M rows of 10", ["seconds", "the rest", "cost"], [cells])


if __name__ == "__main__":
    parts = sys.argv[1:] or ["whole", "reading", "moments"]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table = table_of(0)
        writers.write_whole(str(folder / "0.tfrecord"), table)
        if "whole" in parts:
            whole_jobs(folder)
        with one_core():
            if "reading" in parts:
                lines = [*tfrecord_lines(folder / "0.tfrecord")]
                lines += avro_lines(folder / "rows.avro", table[:500_000])
                show_lines("Reading, in rows", lines)
            if "moments" in parts:
                cost_of_moments(folder / "rows.parquet")
