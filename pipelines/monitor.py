"""p50, p99 and p99.9 for each key and hour, the same for each day, and each day's drift from a
reference.

From files, into OUTPUT-hourly.parquet, -daily, -drift, and -summaries, which can be the next
reference:

python pipelines/monitor.py --input 'logs/*.parquet' --time at --by service --columns latency \\
    --reference last-week-summaries.parquet --output this-week

From a stream of JSON rows, into a topic. `--replay` takes a file in its place, as `stream.py` does,
and prints:

python pipelines/monitor.py --subscription projects/P/subscriptions/S --topic projects/P/topics/T \\
    --by service --columns latency --reference last-week-summaries.parquet --runner DataflowRunner
    ...
"""

import argparse
import json
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.transforms import trigger, window
from stream import replay

import beam_quantiles as bq

HOUR, DAY = 3_600, 86_400
AT = [0.5, 0.99, 0.999]


def by_hour(table: pa.Table, time: str) -> Iterator[window.TimestampedValue]:
    """An Arrow table belongs to one window, so it is cut at each hour.

    Times are timestamps, or seconds.
    """
    if table[time].null_count:
        raise bq.DataError(f"column {time!r}: a row has no time")
    times = table[time].to_numpy()
    hours = (
        times.astype("M8[h]").view(np.int64) if times.dtype.kind == "M" else times // HOUR
    ).astype(np.int64)
    order = np.argsort(hours)
    distinct, starts = np.unique(hours[order], return_index=True)
    for hour, rows in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
        yield window.TimestampedValue(table.take(rows), hour * HOUR)


def windows(
    size: int, lateness: int, mode: Any = trigger.AccumulationMode.ACCUMULATING
) -> beam.PTransform:
    if not lateness:
        return beam.WindowInto(window.FixedWindows(size))
    late = trigger.AfterWatermark(late=trigger.AfterCount(1))
    return beam.WindowInto(
        window.FixedWindows(size), trigger=late, accumulation_mode=mode, allowed_lateness=lateness
    )


def monitor(
    rows: beam.PCollection, args: argparse.Namespace, lateness: int
) -> dict[str, beam.PCollection]:
    """Typed rows of each kind.

    The input is summarised once, and all else is rolled up from that.
    """
    by, columns = args.by, args.columns
    # A late pane holds only its own rows here, or the windows below would count the earlier ones
    # twice.
    summaries = (
        rows
        | "Panes" >> windows(HOUR, lateness, trigger.AccumulationMode.DISCARDING)
        | bq.Summarize(columns=columns, by=by, tails=0.01)
    )
    hours, days = (
        summaries | "Hours" >> windows(HOUR, lateness),
        summaries | "Days" >> windows(DAY, lateness),
    )
    tails = bq.QuantilesAt(AT, columns=columns, by=by, tails=0.01, bounds=True)
    found = {
        "hourly": hours | "Hourly" >> tails.as_rows(),
        "daily": days | "Daily" >> tails.as_rows(),
    }
    if args.reference:
        found["drift"] = days | bq.Compare(args.reference, columns=columns, by=by).as_rows()
    if args.input:
        found["summaries"] = (
            days | "Keep" >> bq.Summarize(columns=columns, by=by, tails=0.01).as_rows()
        )
    return found


def as_json(row: Any, kind: str) -> str:
    return json.dumps({"kind": kind} | row._asdict(), default=lambda time: time.to_rfc3339())


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    source = parser.add_mutually_exclusive_group(required=True)
    source.add_argument("--input")
    source.add_argument("--subscription")
    source.add_argument("--replay")
    parser.add_argument("--time", help="with --input: the column of times")
    parser.add_argument("--output", help="with --input: what the names of the files start with")
    parser.add_argument(
        "--topic", help="for a stream: where the rows go; they are printed without it"
    )
    parser.add_argument(
        "--lateness",
        type=int,
        default=600,
        help="for a stream: seconds for which late rows are taken",
    )
    parser.add_argument("--columns", required=True, type=lambda text: text.split(","))
    parser.add_argument("--by", default=[], type=lambda text: text.split(","))
    parser.add_argument("--reference", help="saved summaries, a table of them, or rows")
    args, beam_args = parser.parse_known_args(argv)
    if not bool(args.input) == bool(args.time) == bool(args.output) or (args.input and args.topic):
        parser.error("--input goes with --time and --output, and a stream with --topic")

    options = PipelineOptions(beam_args, streaming=not args.input)
    bq.stage_package(options)
    with beam.Pipeline(options=options) as pipeline:
        if args.input:
            table = pipeline | bq.ReadTable(
                args.input, list(dict.fromkeys([args.time, *args.by, *args.columns]))
            )
            for kind, rows in monitor(table | beam.FlatMap(by_hour, args.time), args, 0).items():
                _ = rows | f"Write {kind}" >> bq.WriteTable(f"{args.output}-{kind}.parquet")
            return
        read = (
            replay(args.replay)
            if args.replay
            else beam.io.ReadFromPubSub(subscription=args.subscription)
        )
        for kind, rows in monitor(
            pipeline | read | beam.Map(json.loads), args, args.lateness
        ).items():
            lines = rows | f"Format {kind}" >> beam.Map(as_json, kind)
            if args.topic:
                messages = lines | f"Encode {kind}" >> beam.Map(lambda line: line.encode())
                _ = messages | f"Publish {kind}" >> beam.io.WriteToPubSub(args.topic)
            else:
                _ = lines | f"Print {kind}" >> beam.Map(lambda line: print(line))


if __name__ == "__main__":
    main()
