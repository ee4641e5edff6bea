"""Boundaries for each window of a stream of JSON rows, applied to that window's rows.

python pipelines/stream.py --subscription projects/P/subscriptions/S --topic projects/P/topics/T \\
    --columns latency --runner DataflowRunner ...

To try it, replay a JSON Lines file whose rows have a field `time`, in seconds; the rows are
printed:

python pipelines/stream.py --replay events.jsonl --columns latency --runner BundleBasedDirectRunner
"""

import argparse
import json
from pathlib import Path

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms import trigger, window

import beam_quantiles as bq


def replay(path: str) -> TestStream:
    """The file's rows in its order.

    The watermark follows the latest time, so a row out of order may be late.
    """
    stream, watermark = (
        TestStream(coder=beam.coders.BytesCoder()).with_output_types(bytes),
        float("-inf"),
    )
    for row in map(json.loads, Path(path).read_text().splitlines()):
        if row["time"] > watermark:
            stream.advance_watermark_to(watermark := row["time"])
        stream.add_elements([window.TimestampedValue(json.dumps(row).encode(), row["time"])])
    return stream.advance_watermark_to_infinity()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--subscription")
    source.add_argument("--replay")
    parser.add_argument("--topic", help="where the rows go; they are printed without it")
    parser.add_argument("--columns", required=True, type=lambda text: text.split(","))
    parser.add_argument("--num-buckets", type=int, default=10)
    parser.add_argument("--window", type=int, default=60, help="seconds")
    parser.add_argument(
        "--every", type=int, help="seconds between sliding windows; fixed windows without it"
    )
    parser.add_argument(
        "--lateness", type=int, default=600, help="seconds for which late rows are taken"
    )
    args, beam_args = parser.parse_known_args(argv)

    options = PipelineOptions(beam_args, streaming=True)
    bq.stage_package(options)
    with beam.Pipeline(options=options) as pipeline:
        messages = pipeline | (
            replay(args.replay)
            if args.replay
            else beam.io.ReadFromPubSub(subscription=args.subscription)
        )
        rows = (
            messages
            | beam.Map(json.loads)
            | beam.WindowInto(
                window.SlidingWindows(args.window, args.every)
                if args.every
                else window.FixedWindows(args.window),
                # Each late row brings new boundaries, which cover all of the window's rows so far.
                trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
                accumulation_mode=trigger.AccumulationMode.ACCUMULATING,
                allowed_lateness=args.lateness,
            )
        )
        cuts = rows | bq.BucketBoundaries(args.num_buckets, columns=args.columns)
        lines = rows | bq.Bucketize(cuts) | beam.Map(json.dumps)
        if args.topic:
            _ = lines | beam.Map(lambda line: line.encode()) | beam.io.WriteToPubSub(args.topic)
        else:
            _ = lines | beam.Map(lambda line: print(line))


if __name__ == "__main__":
    main()
