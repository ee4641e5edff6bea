"""From raw rows to their weight of evidence, ready for a logistic regression, and a report of the
buckets.

python pipelines/scorecard.py --input sample_data/flights.csv --target arr_delay --above 15 \\
    --columns dep_delay,hour,distance --categorical carrier,origin --output scorecard --runner
    FnApiRunner

It writes OUTPUT.json (the buckets), OUTPUT.parquet (the rows, with NAME_woe for each feature) and
OUTPUT.html.
"""

import argparse
import subprocess
import sys

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.options.pipeline_options import PipelineOptions

import beam_quantiles as bq


def with_event(table: pa.Table, target: str, above: float) -> pa.Table:
    return table.append_column(f"{target}_above", pc.greater(table[target], above))


def main(argv: list[str] | None = None) -> None:
    def names(text: str) -> list[str]:
        return text.split(",")

    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add = parser.add_argument
    add("--input", required=True)
    add("--output", required=True, help="the files' name, without an ending")
    add("--target", required=True, help="a column of two classes, or of numbers with --above")
    add("--above", type=float, help="the event is a target above this")
    add("--event", help="which of the two classes is the event (default: the greater)")
    add("--columns", type=names, help="the features of numbers (default: all)")
    add("--categorical", type=names, default=[])
    add(
        "--special",
        type=lambda text: list(map(float, names(text))),
        help="codes, as in --special=-999,-1",
    )
    add("--num-buckets", type=int, default=8)
    add("--monotonic", default="auto")
    args, beam_args = parser.parse_known_args(argv)
    if args.above is not None and not args.columns:
        parser.error("--above needs --columns, or the target itself would be a feature")

    bq.stage_package(options := PipelineOptions(beam_args))
    target = args.target if args.above is None else f"{args.target}_above"
    with beam.Pipeline(options=options) as pipeline:

        def read(label: str) -> beam.PCollection:
            table = pipeline | label >> bq.ReadTable(args.input)
            return (
                table
                if args.above is None
                else table | f"{label}Event" >> beam.Map(with_event, args.target, args.above)
            )

        cuts = read("Fit") | bq.SupervisedBoundaries(
            args.num_buckets,
            target=target,
            event=args.event,
            columns=args.columns,
            categorical=args.categorical,
            special=args.special,
            objective="iv",
            monotonic=args.monotonic,
        )
        _ = cuts | bq.Save(f"{args.output}.json")
        _ = (
            read("Apply")
            | bq.Bucketize(cuts, encode="woe")
            | bq.WriteTable(f"{args.output}.parquet", 1)
        )

    # The same command measures these buckets on later rows.
    stats = [
        "stats",
        f"{args.output}.parquet",
        "--boundaries",
        f"{args.output}.json",
        "--target",
        target,
    ]
    subprocess.run(
        [
            sys.executable,
            "-m",
            "beam_quantiles",
            *stats,
            "--report",
            f"{args.output}.html",
            *beam_args,
        ],
        check=True,
    )


if __name__ == "__main__":
    main()
