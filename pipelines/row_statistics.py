"""Adds each row's lowest, second lowest and highest value among some columns.

python pipelines/row_statistics.py --input sample_data/flights.csv --columns dep_delay,arr_delay \\
    --output rows.parquet --runner FnApiRunner
"""

import argparse

import apache_beam as beam

import beam_quantiles as bq


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--input", required=True)
    parser.add_argument("--columns", required=True, type=lambda text: text.split(","))
    parser.add_argument("--output", required=True)
    args, beam_args = parser.parse_known_args(argv)

    options = bq.pipeline_options(beam_args)
    with beam.Pipeline(options=options) as pipeline:
        _ = (
            pipeline
            | bq.ReadTable(args.input)
            | "Lowest" >> bq.NthElement(0, columns=args.columns, output="lowest")
            | "Second" >> bq.NthElement(1, columns=args.columns, output="second")
            | "Highest" >> bq.NthElement(0, reverse=True, columns=args.columns, output="highest")
            | bq.WriteTable(args.output)
        )


if __name__ == "__main__":
    main()
