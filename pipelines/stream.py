"""Boundaries for each window of a stream of JSON rows, applied to that window's rows.

python pipelines/stream.py --subscription projects/P/subscriptions/S --topic projects/P/topics/T \\
    --columns latency --runner DataflowRunner ...

To try it, replay a JSON Lines file whose rows have a field `time`, in seconds:

python pipelines/stream.py --replay events.jsonl --columns latency --runner BundleBasedDirectRunner
"""

import argparse
import json
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger, window

import beam_quantiles as bq
from beam_quantiles import streams


def checked(row: dict[str, Any], columns: list[str]) -> Any:
    """The row, unless it would fail the fit or `Bucketize`."""
    origin = row["_origin"]
    row = {name: value for name, value in row.items() if name != "_origin"}
    for name in columns:
        value = row.get(name)
        is_a_number = type(value) is float or (type(value) is int and abs(value) <= 2**53)
        if f"{name}_bucket" in row:
            reason = "has a bucket already"
        elif value is not None and not is_a_number:
            reason = "is not a number that a float holds"
        else:
            continue
        bad_row = bq.BadRow("", origin, name, json.dumps(value), reason, json.dumps(row))
        return beam.pvalue.TaggedOutput("bad", bad_row)
    return row


def parse(argv: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--subscription")
    source.add_argument("--replay")
    parser.add_argument("--topic", help="where the rows go; they are printed without it")
    parser.add_argument("--bad-row-topic", help="likewise, for messages that cannot be used")
    parser.add_argument("--columns", required=True, type=lambda text: text.split(","))
    parser.add_argument("--num-buckets", type=int, default=10)
    parser.add_argument("--window", type=int, default=60, help="seconds")
    parser.add_argument("--every", type=int, help="seconds between windows, to make them slide")
    parser.add_argument("--lateness", type=int, default=600, help="seconds to wait for late rows")
    return parser.parse_known_args(argv)


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse(argv)
    options = bq.pipeline_options(beam_args, streaming=True)
    windows = window.FixedWindows(args.window)
    if args.every:
        windows = window.SlidingWindows(args.window, args.every)
    # Each late row brings new boundaries, which cover all of the window's rows so far.
    read = streams.ReadJson(
        windows,
        subscription=args.subscription,
        replay=args.replay,
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
        allowed_lateness=args.lateness,
    )

    with beam.Pipeline(options=options) as pipeline:
        rows, unreadable, _ = pipeline | read
        rows, unusable = rows | beam.Map(checked, args.columns).with_outputs("bad", main="rows")
        for label, bad_rows in (("Unreadable", unreadable), ("Unusable", unusable)):
            _ = bad_rows | label >> streams.WriteJson("bad-rows", topic=args.bad_row_topic)
        if args.replay:  # the direct runner fails if a step with a side input gets an empty bundle
            rows |= beam.Reshuffle()

        boundaries = rows | bq.BucketBoundaries(args.num_buckets, columns=args.columns)
        lines = rows | bq.Bucketize(boundaries) | beam.Map(json.dumps)
        if args.topic:
            _ = lines | beam.Map(lambda line: line.encode()) | beam.io.WriteToPubSub(args.topic)
        else:
            _ = lines | beam.Map(lambda line: print(line))


if __name__ == "__main__":
    main()
