"""p50, p99 and p99.9 for each key by hour and by day, and each day's drift from a reference.

From files, into OUTPUT-hourly.parquet, -daily, -drift and -summaries. The last can be the next
reference:

python pipelines/monitor.py --input 'logs/*.parquet' --time at --by service --columns latency \\
    --reference last-week-summaries.parquet --output this-week

From a stream of JSON rows, into a topic:

python pipelines/monitor.py --subscription projects/P/subscriptions/S \\
    --topic projects/P/topics/T --by service --columns latency \\
    --reference last-week-summaries.parquet --runner DataflowRunner ...

To try that, `--replay` takes a JSON Lines file whose rows have a field `time`, in seconds.
"""

import argparse
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms import trigger, window

import beam_quantiles as bq

HOUR = 3_600
DAY = 86_400
LEVELS = [0.5, 0.99, 0.999]
TAILS = 0.01  # the error allowed, as a share of the tail beyond a level


def by_hour(table: pa.Table, time_column: str) -> Iterator[window.TimestampedValue]:
    """An Arrow table belongs to one window, so it is cut at each hour.

    Times are timestamps, or seconds.
    """
    if table[time_column].null_count:
        raise bq.DataError(f"column {time_column!r}: a row has no time")
    times = table[time_column].to_numpy()
    if np.issubdtype(times.dtype, np.datetime64):
        hours = times.astype("datetime64[h]").astype(np.int64)
    else:
        hours = (times // HOUR).astype(np.int64)

    order = np.argsort(hours)
    distinct_hours, starts = np.unique(hours[order], return_index=True)
    rows_of_hours = np.split(order, starts[1:])
    for hour, rows in zip(distinct_hours.tolist(), rows_of_hours, strict=False):
        yield window.TimestampedValue(table.take(rows), hour * HOUR)


def replay(path: str) -> TestStream:
    """A JSON Lines file as a stream, with each row at its `time`.

    The watermark follows the latest time, so a row out of order may be late.
    """
    stream = TestStream(coder=beam.coders.BytesCoder()).with_output_types(bytes)
    watermark = float("-inf")
    for line in Path(path).read_bytes().splitlines():
        time = json.loads(line)["time"]
        if time > watermark:
            watermark = time
            stream.advance_watermark_to(watermark)
        stream.add_elements([window.TimestampedValue(line, time)])
    return stream.advance_watermark_to_infinity()


def windows(
    size: int,
    lateness: int,
    mode: int = trigger.AccumulationMode.ACCUMULATING,
) -> beam.PTransform:
    """Fixed windows, which fire again for each row that is at most `lateness` seconds late."""
    if not lateness:
        return beam.WindowInto(window.FixedWindows(size))
    return beam.WindowInto(
        window.FixedWindows(size),
        trigger=trigger.AfterWatermark(late=trigger.AfterCount(1)),
        accumulation_mode=mode,
        allowed_lateness=lateness,
    )


def monitor(
    rows: beam.PCollection,
    args: argparse.Namespace,
    lateness: int,
) -> dict[str, beam.PCollection]:
    """Typed rows of each kind. The input is summarised once, and all else is rolled up."""
    summarize = bq.Summarize(columns=args.columns, by=args.by, tails=TAILS)
    quantiles = bq.QuantilesAt(LEVELS, columns=args.columns, by=args.by, tails=TAILS, bounds=True)

    # A late pane must hold only its own rows, or the roll-ups would count the earlier ones twice.
    panes = rows | "Panes" >> windows(HOUR, lateness, trigger.AccumulationMode.DISCARDING)
    summaries = panes | summarize
    hours = summaries | "Hours" >> windows(HOUR, lateness)
    days = summaries | "Days" >> windows(DAY, lateness)

    outputs = {
        "hourly": hours | "Hourly" >> quantiles.as_rows(),
        "daily": days | "Daily" >> quantiles.as_rows(),
    }
    if args.reference:
        compare = bq.Compare(args.reference, columns=args.columns, by=args.by)
        outputs["drift"] = days | compare.as_rows()
    if args.input:
        outputs["summaries"] = days | "Keep" >> summarize.as_rows()
    return outputs


def monitor_files(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    needed_columns = list(dict.fromkeys([args.time, *args.by, *args.columns]))
    tables = pipeline | bq.ReadTable(args.input, needed_columns)
    hourly_tables = tables | beam.FlatMap(by_hour, args.time)

    for kind, rows in monitor(hourly_tables, args, lateness=0).items():
        _ = rows | f"Write {kind}" >> bq.WriteTable(f"{args.output}-{kind}.parquet")


def as_json(row: Any, kind: str) -> str:
    fields = {"kind": kind} | row._asdict()
    return json.dumps(fields, default=lambda time: time.to_rfc3339())


def monitor_stream(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    if args.replay:
        messages = pipeline | replay(args.replay)
    else:
        messages = pipeline | beam.io.ReadFromPubSub(subscription=args.subscription)
    events = messages | beam.Map(json.loads)

    for kind, rows in monitor(events, args, args.lateness).items():
        lines = rows | f"Format {kind}" >> beam.Map(as_json, kind)
        if args.topic:
            encoded = lines | f"Encode {kind}" >> beam.Map(lambda line: line.encode())
            _ = encoded | f"Publish {kind}" >> beam.io.WriteToPubSub(args.topic)
        else:
            _ = lines | f"Print {kind}" >> beam.Map(lambda line: print(line))


def parse(argv: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input")
    source.add_argument("--subscription")
    source.add_argument("--replay")
    parser.add_argument("--time", help="with --input: the column of times")
    parser.add_argument("--output", help="with --input: what the names of the files start with")
    parser.add_argument("--topic", help="for a stream: where the rows go, or they are printed")
    parser.add_argument("--lateness", type=int, default=600, help="seconds to wait for late rows")
    parser.add_argument("--columns", required=True, type=lambda text: text.split(","))
    parser.add_argument("--by", default=[], type=lambda text: text.split(","))
    parser.add_argument("--reference", help="saved summaries, a table of them, or rows")
    args, beam_args = parser.parse_known_args(argv)

    if args.input:
        flags_agree = args.time and args.output and not args.topic
    else:
        flags_agree = not args.time and not args.output
    if not flags_agree:
        parser.error("--input goes with --time and --output, and a stream with --topic")
    return args, beam_args


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse(argv)
    options = PipelineOptions(beam_args, streaming=not args.input)
    bq.stage_package(options)

    with beam.Pipeline(options=options) as pipeline:
        if args.input:
            monitor_files(pipeline, args)
        else:
            monitor_stream(pipeline, args)


if __name__ == "__main__":
    main()
