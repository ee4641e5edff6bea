"""Percentiles by hour and by day, drift and alarms, on files or on a stream of JSON rows.

python pipelines/monitor.py --input 'logs/*.parquet' --time at --by service --columns latency \\
    --reference last-week.bqs --output this-week

For a stream, give --subscription, --watch or --replay in place of --input.
docs/guides/drift.md describes what is written.
"""

import argparse
import json
from typing import Any

import apache_beam as beam
from apache_beam.transforms.trigger import AccumulationMode, AfterCount, AfterWatermark
from apache_beam.transforms.window import FixedWindows

import beam_quantiles as bq
from beam_quantiles import streams

HOUR, DAY = 3_600, 86_400
POLL = 10  # seconds between two looks at a stream's clock and files
LEVELS = [0.5, 0.99, 0.999]
TAILS = 0.01  # the error allowed, as a share of the tail beyond a level


def firing(lateness: int, mode: int = AccumulationMode.ACCUMULATING) -> dict[str, Any]:
    """The arguments for windows that fire again for each row that is at most so late."""
    trigger = AfterWatermark(late=AfterCount(1))
    arguments = {"trigger": trigger, "accumulation_mode": mode, "allowed_lateness": lateness}
    return arguments if lateness else {}


def windows(size: int, args: argparse.Namespace) -> beam.PTransform:
    return beam.WindowInto(FixedWindows(size), **firing(args.lateness))


def results(hours: beam.PCollection, silence: Any, args: argparse.Namespace) -> dict[str, Any]:
    """The rows of each kind. All are rolled up from the summaries of each hour."""
    quantiles = bq.QuantilesAt(LEVELS, columns=args.columns, by=args.by, tails=TAILS, bounds=True)
    rows = {
        "hourly": hours | "Hours" >> windows(HOUR, args) | "Hourly" >> quantiles.as_rows(),
        "daily": hours | "Days" >> windows(DAY, args) | "Daily" >> quantiles.as_rows(),
    }
    if args.reference:
        size = HOUR if args.compare_every == "hour" else DAY
        current = hours | "Compared" >> windows(size, args)
        if silence:  # so that a window in which nothing came is compared too
            current = [current, silence | "Silence" >> windows(size, args)] | beam.Flatten()
        false_alarms = 0.001 if args.false_alarms is None else args.false_alarms
        alarms = {"alarm_above": args.alarm_above, "false_alarms": false_alarms}
        rows["drift"] = current | bq.Compare(args.reference, **args.features, **alarms).as_rows()
        rows["alarms"] = rows["drift"] | beam.Filter(lambda row: row.alarm)
    return rows


def on_files(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    columns = list(dict.fromkeys([args.time, *args.by, *args.columns]))
    reader = bq.ReadTable(args.input, columns, types=dict.fromkeys(args.by, "key"))
    tables, unreadable = pipeline | reader.with_bad_rows()
    by_hour = bq.WindowBy(args.time, FixedWindows(HOUR), time_format=args.time_format)
    timed, timeless = tables | by_hour.with_bad_rows()
    summarize = bq.Summarize(**args.features, tails=TAILS)
    hours = timed | summarize

    outputs = results(hours, None, args)
    outputs["summaries"] = hours | "Kept" >> windows(DAY, args) | summarize.as_rows()
    outputs["bad-rows"] = [unreadable, timeless] | "BadRows" >> beam.Flatten()
    for kind, rows in outputs.items():
        _ = rows | f"Write {kind}" >> bq.WriteTable(f"{args.output}-{kind}.parquet")


def on_a_stream(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    names = "subscription", "watch", "replay", "time", "time_format"
    source = {name: getattr(args, name) for name in names}
    # A late pane must hold only its own rows, or the roll-ups would count the earlier ones twice.
    source |= firing(args.lateness, AccumulationMode.DISCARDING)
    stream = pipeline | streams.ReadJson(FixedWindows(HOUR), heartbeats=True, poll=POLL, **source)
    hours, unusable = stream.rows | bq.Summarize(**args.features, tails=TAILS).with_bad_rows()
    no_rows = beam.Map(lambda _, features: bq.FeatureSummaries(**features), args.features)
    silence = stream.heartbeats | "NoRows" >> no_rows.with_output_types(bq.FeatureSummaries)
    if args.output:
        _ = (
            hours
            | "Kept" >> windows(HOUR, args)
            | streams.KeepSummaries(f"{args.output}-summaries")
        )

    outputs = results(hours, silence, args)
    unusable |= "Unwindow" >> beam.WindowInto(beam.window.GlobalWindows())
    outputs["bad-rows"] = [stream.bad_rows, unusable] | "BadRows" >> beam.Flatten()
    for kind, rows in outputs.items():
        topic = {"alarms": args.alarm_topic, "bad-rows": args.bad_row_topic}.get(kind, args.topic)
        folder = f"{args.output}-{kind}" if args.output and not topic else None
        _ = rows | streams.WriteJson(kind, topic=topic, folder=folder)


def codes(text: str) -> tuple[str, list[float]]:
    column, _, numbers = text.rpartition("=")
    return column, json.loads(f"[{numbers}]")


def thresholds(text: str) -> dict[str, float]:
    pairs = (pair.split("=") for pair in text.split(","))
    return {name: float(threshold) for name, threshold in pairs}


def parse(argv: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    add_source = parser.add_mutually_exclusive_group(required=True).add_argument
    add_source("--input", help="files of rows")
    add_source("--subscription", help="of Pub/Sub")
    add_source("--watch", help="a pattern of JSON Lines files, each of which must appear whole")
    add_source("--replay", help="a JSON Lines file, whose --time is by default the field `time`")
    add = parser.add_argument
    add("--columns", required=True, type=lambda text: text.split(","))
    add("--by", default=[], type=lambda text: text.split(","))
    add("--special", type=codes, action="append", help="-999,-1 or, for each column, age=-1")
    add("--time", help="the column of times; a live stream's default is when each row arrives")
    add("--time-format", help="for other times than seconds or ISO 8601, such as ms")
    add("--output", help="what the names of the files start with")
    add("--reference", help="saved summaries, a table of them, or rows")
    add("--compare-every", choices=["hour", "day"], help="default: day")
    add("--alarm-above", type=thresholds, help="such as psi=0.2,p99=0.25")
    add("--false-alarms", type=float, help="the chance of one in each window (default 0.001)")
    add("--lateness", type=int, help="seconds that a stream waits for late rows (default 600)")
    for topic in ("--topic", "--alarm-topic", "--bad-row-topic"):
        add(topic, help="of Pub/Sub, in place of a stream's files")
    args, beam_args = parser.parse_known_args(argv)

    for_streams = args.topic or args.alarm_topic or args.bad_row_topic or args.lateness
    if args.input and (for_streams or not (args.time and args.output)):
        parser.error("--input needs --time and --output, and takes no topic or --lateness")
    for_drift = args.compare_every or args.alarm_above or args.false_alarms or args.alarm_topic
    if for_drift and not args.reference:
        parser.error("--compare-every and the flags of alarms need --reference")
    if args.special:
        columns = [column for column, _ in args.special]
        if len(columns) > 1 and ("" in columns or len(set(columns)) < len(columns)):
            parser.error("give --special once for all columns, or once for each")
        args.special = dict(args.special).get("", dict(args.special))
    if args.lateness is None:
        args.lateness = 0 if args.input else 600
    return args, beam_args


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse(argv)
    options = bq.pipeline_options(beam_args, streaming=not args.input)
    with beam.Pipeline(options=options) as pipeline:
        if args.special is None and str(args.reference).endswith(".bqs"):
            args.special = bq.FeatureSummaries.load(args.reference).special
            if isinstance(args.special, dict):  # a list for each of the reference's columns
                args.special = {n: own for n, own in args.special.items() if n in args.columns}
        args.features = {"columns": args.columns, "by": args.by, "special": args.special}
        (on_files if args.input else on_a_stream)(pipeline, args)


if __name__ == "__main__":
    try:
        main()
    except (bq.UsageError, bq.DataError) as error:
        raise SystemExit(f"error: {error}") from None
