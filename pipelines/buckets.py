"""Finds each feature's boundaries, and writes the table with its buckets.

python pipelines/buckets.py --input sample_data/flights.csv --output buckets.parquet \\
    --runner FnApiRunner
"""

import argparse

import apache_beam as beam

import beam_quantiles as bq


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--input", required=True)
    parser.add_argument("--output", required=True)
    parser.add_argument("--num-buckets", type=int, default=10)
    args, beam_args = parser.parse_known_args(argv)

    options = bq.pipeline_options(beam_args)
    with beam.Pipeline(options=options) as pipeline:
        table = pipeline | bq.ReadTable(args.input)
        boundaries = table | bq.BucketBoundaries(args.num_buckets)
        _ = table | bq.Bucketize(boundaries) | bq.WriteTable(args.output)


if __name__ == "__main__":
    main()
