"""Holds `pipelines/preprocess.py`, and the corners of scaling, to the real tensorflow-transform.

python benchmarks/tft_outputs.py            # compares
python benchmarks/tft_outputs.py --record   # also writes the sample TFRecord files and the fixture

TensorFlow writes the input, and reads our output.
"""

import csv
import json
import runpy
import sys
import tempfile
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import tensorflow as tf
import tensorflow_transform as tft
import tensorflow_transform.beam as tft_beam
from measure import show
from tensorflow_transform.tf_metadata import dataset_metadata, schema_utils

import beam_quantiles as bq

ROOT = Path(__file__).resolve().parent.parent
EXAMPLE = runpy.run_path(str(ROOT / "pipelines" / "preprocess.py"))
ENCODE = EXAMPLE["ENCODE"]
FLOATS = ["dep_delay", "arr_delay", "air_time"]
INTEGERS = ["distance", "hour"]
TEXTS = ["carrier", "origin", "dest"]
SPEC = {
    name: tf.io.VarLenFeature(dtype)
    for names, dtype in ((FLOATS, tf.float32), (INTEGERS, tf.int64), (TEXTS, tf.string))
    for name in names
}
# For each, the values that are fitted, and those that are scaled.
CORNERS = {
    "constant": ([5.0, 5.0, 5.0], [5.0, 7.0, -1.0]),
    "zeros": ([0.0, 0.0], [0.0, 1.0]),
    "one value": ([-2.5], [-2.5, 0.0]),
    "outside the range": ([1.0, 2.0, 4.0], [-10.0, 1.0, 4.0, 100.0]),
}


def flights():
    """Every tenth flight of the sample to train on, and every hundredth to test."""
    with (ROOT / "sample_data" / "flights.csv").open() as file:
        rows = list(csv.DictReader(file))
    return {"train": rows[::10], "test": rows[5::100]}


def write_examples(path, rows):
    with tf.io.TFRecordWriter(str(path), "GZIP") as writer:
        for row in rows:
            example = tf.train.Example()
            for name in (name for name in SPEC if row[name] != "NA"):
                feature = example.features.feature[name]
                if name in FLOATS:
                    feature.float_list.value.append(float(row[name]))
                elif name in INTEGERS:
                    feature.int64_list.value.append(int(row[name]))
                else:
                    feature.bytes_list.value.append(row[name].encode())
            writer.write(example.SerializeToString(deterministic=True))


def read_examples(path):
    """Each row's features as lists, as TensorFlow reads them."""
    rows = []
    for record in tf.data.TFRecordDataset(str(path), "GZIP").as_numpy_iterator():
        features = tf.train.Example.FromString(record).features.feature
        kinds = {name: feature.WhichOneof("kind") for name, feature in features.items()}
        rows.append({name: list(getattr(features[name], kinds[name]).value) for name in features})
    return rows


def preprocessing_fn(inputs):
    functions = {
        "zero_one": tft.scale_to_0_1,
        "z_score": tft.scale_to_z_score,
        "index": tft.compute_and_apply_vocabulary,
    }
    return {name: functions[how](inputs[name]) for name, how in ENCODE.items() if how in functions}


def with_tft(function, spec, fitted_rows, served_rows):
    """For each output, its value in each served row, or None."""
    metadata = dataset_metadata.DatasetMetadata(schema_utils.schema_from_feature_spec(spec))
    with tempfile.TemporaryDirectory() as folder, tft_beam.Context(folder):
        with beam.Pipeline("FnApiRunner") as pipeline:
            rows = pipeline | beam.Create(fitted_rows).with_output_types(Any)
            transform = (rows, metadata) | tft_beam.AnalyzeDataset(function)
            _ = transform | tft_beam.WriteTransformFn(f"{folder}/fitted")
        layer = tft.TFTransformOutput(f"{folder}/fitted").transform_features_layer()
        columns = {name: [row.get(name, []) for row in served_rows] for name in spec}
        tensors = {
            name: tf.ragged.constant(column, spec[name].dtype).to_sparse()
            for name, column in columns.items()
        }
        outputs = layer(tensors)
    lists = {name: tf.RaggedTensor.from_sparse(each).to_list() for name, each in outputs.items()}
    return {name: [next(iter(row), None) for row in rows] for name, rows in lists.items()}


def corners_with_tft():
    def scale(inputs):
        x = inputs["x"]
        return {"z_score": tft.scale_to_z_score(x), "zero_one": tft.scale_to_0_1(x)}

    recorded = {}
    for name, (fitted, served) in CORNERS.items():
        rows = [[{"x": [x]} for x in values] for values in (fitted, served)]
        outputs = with_tft(scale, {"x": tf.io.VarLenFeature(tf.float32)}, *rows)
        recorded[name] = {"fitted": fitted, "served": served} | outputs
    return recorded


def differences(theirs, ours, train, test):
    """For each column, the largest difference. Categories that are tied may swap their indices."""
    for name, their_values in theirs.items():
        our_values = [row.get(name, [None])[0] for row in ours]
        if name in TEXTS:
            counts = [sum(each[name] == row[name] for each in train) for row in test]
            categories = {each[name][0] for each in train}
            all_counts = [sum(each[name] == [c] for each in train) for c in categories]
            is_compared = [all_counts.count(count) < 2 for count in counts]
        else:
            is_compared = [True] * len(ours)
        pairs = np.array([their_values, our_values], float)[:, is_compared]
        assert (np.isnan(pairs[0]) == np.isnan(pairs[1])).all()
        yield name, f"{sum(is_compared)}", f"{np.nanmax(np.abs(pairs[0] - pairs[1])):.1e}"


def corner_differences(corners):
    for name, corner in corners.items():
        summaries = bq.FeatureSummaries()
        summaries.add([{"x": x} for x in corner["fitted"]])
        for encode in ("z_score", "zero_one"):
            rows = summaries.boundaries(2).apply(
                [{"x": x} for x in corner["served"]], encode=encode
            )
            difference = np.abs(np.array([row[f"x_{encode}"] for row in rows]) - corner[encode])
            yield f"{name}, {encode}", f"{len(rows)}", f"{difference.max():.1e}"


def main(folder, records):
    inputs = ROOT / "sample_data" if records else folder
    paths = {split: inputs / f"{split}_tfrecord-00000-of-00001.gz" for split in ("train", "test")}
    for split, rows in flights().items():
        write_examples(paths[split], rows)
    train, test = map(read_examples, paths.values())
    with_every_name = [{name: row.get(name, []) for name in SPEC} for row in train]
    theirs = with_tft(preprocessing_fn, SPEC, with_every_name, test)
    corners = corners_with_tft()

    flags = [f"--{split}={path}" for split, path in paths.items()]
    EXAMPLE["main"]([*flags, f"--output={folder}", "--runner=FnApiRunner"])
    ours = read_examples(folder / "test.tfrecord.gz")
    lines = [*differences(theirs, ours, train, test), *corner_differences(corners)]
    show("The same outputs as tft", ["column", "rows", "largest difference"], lines)
    if records:
        recorded = {"versions": [tf.__version__, tft.__version__], "test": theirs} | corners
        entries = [f"{json.dumps(name)}: {json.dumps(entry)}" for name, entry in recorded.items()]
        fixture = ROOT / "tests" / "reference" / "preprocess.json"
        fixture.write_text("{\n" + ",\n".join(entries) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        main(Path(name), "--record" in sys.argv)
