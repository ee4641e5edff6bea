"""Boundaries for each window of a stream of JSON rows, applied to that window's rows.

python pipelines/stream.py --subscription projects/P/subscriptions/S --topic projects/P/topics/T \\
    --columns latency --runner DataflowRunner ...

To try it, replay a JSON Lines file whose rows have a field `time`, in seconds; the rows are
printed:

python pipelines/stream.py --replay events.jsonl --columns latency --runner BundleBasedDirectRunner

A message that cannot be used goes to --bad-row-topic, or else to the workers' log.
"""

import argparse
import json
import logging
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms import trigger, window

import beam_quantiles as bq


def replay(path: str) -> TestStream:
    """A JSON Lines file as a stream, with each row at its `time`.

    The watermark follows the latest time, so a row out of order may be late.
    """
    stream = TestStream(coder=beam.coders.BytesCoder()).with_output_types(bytes)
    watermark = 0.0
    for line in Path(path).read_bytes().splitlines():
        try:
            time = float(json.loads(line)["time"])
        except (ValueError, KeyError, TypeError, RecursionError):
            time = watermark
        if time > watermark:
            watermark = time
            stream.advance_watermark_to(watermark)
        stream.add_elements([window.TimestampedValue(line, time)])
    return stream.advance_watermark_to_infinity()


def parsed(message: bytes, columns: list[str]) -> Any:
    text = message.decode(errors="replace")
    try:
        row = {**json.loads(message)}
        json.dumps(row, ensure_ascii=False).encode()  # Beam cannot encode half a surrogate pair
    except (ValueError, TypeError, RecursionError):
        return beam.pvalue.TaggedOutput("bad", bq.BadRow("", "", "", "", "is no JSON object", text))

    for name in columns:
        if f"{name}_bucket" in row:
            bad_row = bq.BadRow("", "", f"{name}_bucket", "", "is the name of a new field", text)
            return beam.pvalue.TaggedOutput("bad", bad_row)
        value = row.get(name)
        is_a_number = type(value) is float or (type(value) is int and abs(value) <= 2**53)
        if value is not None and not is_a_number:
            reason = "is not a number that a float holds"
            bad_row = bq.BadRow("", "", name, json.dumps(value), reason, text)
            return beam.pvalue.TaggedOutput("bad", bad_row)
    return row


def report(bad_rows: beam.PCollection, topic: str | None) -> None:
    lines = bad_rows | "Describe" >> beam.Map(lambda row: json.dumps(row._asdict()))
    if topic:
        messages = lines | "Encode" >> beam.Map(lambda line: line.encode())
        _ = messages | "Publish" >> beam.io.WriteToPubSub(topic)
    else:
        _ = lines | "Log" >> beam.Map(lambda line: logging.warning("bad row: %s", line))


def windows(args: argparse.Namespace) -> beam.PTransform:
    """Each late row brings new boundaries, which cover all of the window's rows so far."""
    if args.every:
        window_fn = window.SlidingWindows(args.window, args.every)
    else:
        window_fn = window.FixedWindows(args.window)
    return beam.WindowInto(
        window_fn,
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
        allowed_lateness=args.lateness,
    )


def parse(argv: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--subscription")
    source.add_argument("--replay")
    parser.add_argument("--topic", help="where the rows go; they are printed without it")
    parser.add_argument("--bad-row-topic")
    parser.add_argument("--columns", required=True, type=lambda text: text.split(","))
    parser.add_argument("--num-buckets", type=int, default=10)
    parser.add_argument("--window", type=int, default=60, help="seconds")
    parser.add_argument("--every", type=int, help="seconds between windows, to make them slide")
    parser.add_argument("--lateness", type=int, default=600, help="seconds to wait for late rows")
    return parser.parse_known_args(argv)


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse(argv)
    options = PipelineOptions(beam_args, streaming=True)
    bq.stage_package(options)

    with beam.Pipeline(options=options) as pipeline:
        if args.replay:
            messages = pipeline | replay(args.replay)
        else:
            messages = pipeline | beam.io.ReadFromPubSub(subscription=args.subscription)
        rows, bad_rows = messages | beam.Map(parsed, args.columns).with_outputs("bad", main="rows")
        report(bad_rows, args.bad_row_topic)
        if args.replay:  # the direct runner fails if a step with a side input gets an empty bundle
            rows |= beam.Reshuffle()

        rows |= windows(args)
        boundaries = rows | bq.BucketBoundaries(args.num_buckets, columns=args.columns)
        lines = rows | bq.Bucketize(boundaries) | beam.Map(json.dumps)
        if args.topic:
            _ = lines | beam.Map(lambda line: line.encode()) | beam.io.WriteToPubSub(args.topic)
        else:
            _ = lines | beam.Map(lambda line: print(line))


if __name__ == "__main__":
    main()
