"""Prepares Examples for a model, as the census example of tensorflow-transform does.

It scales numbers, buckets one of them, and indexes text. All of that is fitted in one pass over
the training rows, saved as one file, and applied to the training and the test rows alike.

python pipelines/preprocess.py --train 'sample_data/train_tfrecord-*' \\
    --test 'sample_data/test_tfrecord-*' --output prepared --runner FnApiRunner
"""

import argparse
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

import beam_quantiles as bq

ENCODE: dict[str, Any] = {
    "distance": "zero_one",
    "air_time": "zero_one",
    "dep_delay": "z_score",
    "hour": "bucket",
    "carrier": "index",
    "origin": "index",
    "dest": "index",
}
NUM_BUCKETS = {"hour": 4, "carrier": 100, "origin": 100, "dest": 1_000}
LATE_MINUTES = 15


def model_inputs(table: pa.Table) -> pa.Table:
    """Each encoded column under its own name, and the label."""
    inputs = {}
    for name, encode in ENCODE.items():
        encoded = table[f"{name}_{encode}"]
        is_scaled = encode in ("zero_one", "z_score")
        inputs[name] = encoded.cast(pa.float32()) if is_scaled else encoded
    is_late = pc.greater(table["arr_delay"], LATE_MINUTES)
    return pa.table(inputs | {"is_late": is_late}, metadata=table.schema.metadata)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--train", required=True)
    parser.add_argument("--test", required=True)
    parser.add_argument("--output", required=True, help="a folder")
    args, beam_args = parser.parse_known_args(argv)

    options = bq.pipeline_options(beam_args)
    with beam.Pipeline(options=options) as pipeline:
        rows_to_fit = pipeline | "Fit" >> bq.ReadTable(args.train, list(ENCODE))
        fit = bq.BucketBoundaries(NUM_BUCKETS, columns=list(ENCODE), categorical=True)
        fitted = rows_to_fit | fit
        _ = fitted | bq.Save(f"{args.output}/transform.json")

        for split, path in {"train": args.train, "test": args.test}.items():
            _ = (
                pipeline
                | f"Read {split}" >> bq.ReadTable(path)
                | f"Encode {split}" >> bq.Bucketize(fitted, encode=ENCODE)
                | f"Select {split}" >> beam.Map(model_inputs)
                | f"Write {split}" >> bq.WriteTable(f"{args.output}/{split}.tfrecord.gz")
            )
    print(f"Wrote the transform and the Examples to {args.output}")


if __name__ == "__main__":
    main()
