"""Boundaries, gradient statistics and best splits in one job: the first step of a regression tree.

python pipelines/best_splits.py --input sample_data/flights.csv --target arr_delay \\
    --columns dep_delay,distance,hour --output splits.jsonl --runner FnApiRunner
"""

import argparse
import json

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

import beam_quantiles as bq


def add_gradients(table: pa.Table, target: str) -> pa.Table:
    """Squared loss at a prediction of zero, for the rows that have a target."""
    table = table.filter(pc.is_valid(table[target]))
    gradients = pc.negate(table[target].cast(pa.float64()))
    return table.append_column("g", gradients).append_column("h", pa.repeat(1.0, len(table)))


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--input", required=True)
    parser.add_argument("--target", required=True)
    parser.add_argument("--columns", required=True, type=lambda text: text.split(","))
    parser.add_argument("--output", required=True)
    args, beam_args = parser.parse_known_args(argv)

    options = bq.pipeline_options(beam_args)
    with beam.Pipeline(options=options) as pipeline:
        table = pipeline | bq.ReadTable(args.input, [*args.columns, args.target])
        boundaries = table | bq.BucketBoundaries(256, columns=args.columns)
        _ = (
            table
            | beam.Map(add_gradients, args.target)
            | bq.SplitStats(boundaries, gradient="g", hessian="h")
            | bq.BestSplits(l2=1.0)
            | beam.Map(lambda split: json.dumps(split.to_dict()))
            | beam.io.WriteToText(args.output, shard_name_template="")
        )


if __name__ == "__main__":
    main()
