"""From raw rows to their weight of evidence, ready for a logistic regression.

python pipelines/scorecard.py --input sample_data/flights.csv --target arr_delay --above 15 \\
    --columns dep_delay,hour,distance --categorical carrier,origin --output scorecard \\
    --runner FnApiRunner

It writes OUTPUT.json (the buckets), OUTPUT.parquet (the rows, with NAME_woe for each feature) and
OUTPUT.html (a report of the buckets).
"""

import argparse
import subprocess
import sys

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

import beam_quantiles as bq


def with_event(table: pa.Table, target: str, above: float) -> pa.Table:
    is_event = pc.greater(table[target], above)
    return table.append_column(f"{target}_above", is_event)


def read(pipeline: beam.Pipeline, label: str, args: argparse.Namespace) -> beam.PCollection:
    tables = pipeline | label >> bq.ReadTable(
        args.input, types=dict.fromkeys(args.categorical, "key")
    )
    if args.above is None:
        return tables
    return tables | f"{label}Event" >> beam.Map(with_event, args.target, args.above)


def write_report(output: str, target: str, beam_args: list[str]) -> None:
    """The same command measures these buckets on later rows."""
    command = [sys.executable, "-m", "beam_quantiles", "stats", f"{output}.parquet"]
    flags = [f"--boundaries={output}.json", f"--target={target}", f"--report={output}.html"]
    subprocess.run([*command, *flags, *beam_args], check=True)


def names(text: str) -> list[str]:
    return text.split(",")


def numbers(text: str) -> list[float]:
    return [float(number) for number in text.split(",")]


def parse(argv: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--input", required=True)
    parser.add_argument("--output", required=True, help="the files' name, without an ending")
    parser.add_argument("--target", required=True, help="two classes, or numbers with --above")
    parser.add_argument("--above", type=float, help="the event is a target above this")
    parser.add_argument("--event", help="which class is the event (default: the greater)")
    parser.add_argument("--columns", type=names, help="the features of numbers (default: all)")
    parser.add_argument("--categorical", type=names, default=[])
    parser.add_argument("--special", type=numbers, help="codes, as in --special=-999,-1")
    parser.add_argument("--num-buckets", type=int, default=8)
    parser.add_argument("--monotonic", default="auto")
    args, beam_args = parser.parse_known_args(argv)
    if args.above is not None and not args.columns:
        parser.error("--above needs --columns, or the target itself would be a feature")
    return args, beam_args


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse(argv)
    options = bq.pipeline_options(beam_args)
    target = args.target if args.above is None else f"{args.target}_above"

    with beam.Pipeline(options=options) as pipeline:
        card = read(pipeline, "Fit", args) | bq.SupervisedBoundaries(
            args.num_buckets,
            target=target,
            event=args.event,
            columns=args.columns,
            categorical=args.categorical,
            special=args.special,
            objective="iv",
            monotonic=args.monotonic,
        )
        _ = card | bq.Save(f"{args.output}.json")

        evidence = read(pipeline, "Apply", args) | bq.Bucketize(card, encode="woe")
        _ = evidence | bq.WriteTable(f"{args.output}.parquet", 1)

    write_report(args.output, target, beam_args)


if __name__ == "__main__":
    main()
