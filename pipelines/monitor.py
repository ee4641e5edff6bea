"""Watches distributions over time: percentiles by hour and by day, drift, and alarms.

On files, into OUTPUT-hourly.parquet, -daily, -summaries, -drift, -alarms and -bad-rows:

python pipelines/monitor.py --input 'logs/*.parquet' --time at --by service --columns latency \\
    --reference last-week-summaries.parquet --output this-week

On a stream of JSON rows, from Pub/Sub, or with --watch from JSON Lines files as they appear:

python pipelines/monitor.py --subscription projects/P/subscriptions/S --time at --by service \\
    --columns latency --reference gs://bucket/reference.bqs --compare-every hour \\
    --output gs://bucket/monitor --alarm-topic projects/P/topics/alarms --runner DataflowRunner ...

A stream keeps each hour's summaries in the folder OUTPUT-summaries, in a file for each run that saw
the hour. Every other kind of row goes to its topic if it has one, or else to JSON Lines files in a
folder such as OUTPUT-alarms. Without --output it is printed.
To try that, --replay takes a JSON Lines file.

A late row or a restore writes a line again. Of the lines of one kind with one `line_id`, keep the
one with the largest `count`.

Last week's summaries become the next reference with:

python pipelines/monitor.py --roll-up 'gs://bucket/monitor-summaries/2026010[1-7]T*' \\
    --by service --columns latency --output gs://bucket/reference.bqs
"""

import argparse
import datetime
import hashlib
import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.testing.test_stream import TestStream
from apache_beam.transforms import trigger, window
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.utils.timestamp import Timestamp

import beam_quantiles as bq
from beam_quantiles import storage

HOUR = 3_600
DAY = 86_400
LONGEST_SILENCE = 31 * DAY  # in a replay; a row that is further ahead is bad
POLL = 10  # seconds between two looks for new files, and between two heartbeats
LEVELS = [0.5, 0.99, 0.999]
TAILS = 0.01  # the error allowed, as a share of the tail beyond a level
HEARTBEAT = "", b""  # a message that only says that time has passed
ARRIVED = "_arrived"  # two fields that are added to a stream's rows
ORIGIN = "_origin"
ACCUMULATING = trigger.AccumulationMode.ACCUMULATING
DISCARDING = trigger.AccumulationMode.DISCARDING

Outputs = dict[str, beam.PCollection]  # by their kind
Message = tuple[str, bytes]  # where it is from, which a restore does not change, and its JSON


# What is computed, for files and streams alike.


def firing(lateness: int, mode: int = ACCUMULATING) -> dict[str, Any]:
    """The arguments for windows that fire again for each row that is at most so late."""
    if not lateness:
        return {}
    return {
        "trigger": trigger.AfterWatermark(late=trigger.AfterCount(1)),
        "accumulation_mode": mode,
        "allowed_lateness": lateness,
    }


def windows(size: int, args: argparse.Namespace) -> beam.PTransform:
    return beam.WindowInto(window.FixedWindows(size), **firing(args.lateness))


def summarize(args: argparse.Namespace) -> bq.Summarize:
    return bq.Summarize(columns=args.columns, by=args.by, special=args.special, tails=TAILS)


def percentiles(summaries: beam.PCollection, args: argparse.Namespace) -> Outputs:
    """The input is summarised once, by hour. All else is rolled up from that."""
    quantiles = bq.QuantilesAt(LEVELS, columns=args.columns, by=args.by, tails=TAILS, bounds=True)
    return {
        "hourly": summaries | "Hours" >> windows(HOUR, args) | "Hourly" >> quantiles.as_rows(),
        "daily": summaries | "Days" >> windows(DAY, args) | "Daily" >> quantiles.as_rows(),
    }


def drift(
    summaries: beam.PCollection, heartbeats: beam.PCollection | None, args: argparse.Namespace
) -> Outputs:
    """A key that sent nothing is "gone". With heartbeats, so are all keys of a silent window."""
    if not args.reference:
        return {}
    size = HOUR if args.compare_every == "hour" else DAY
    current = summaries | "Compared" >> windows(size, args)
    if heartbeats is not None:
        options = {"columns": args.columns, "by": args.by, "special": args.special}
        no_rows = beam.Map(lambda _: bq.FeatureSummaries(**options))
        nothing = heartbeats | "NoRows" >> no_rows.with_output_types(bq.FeatureSummaries)
        current = [
            current,
            nothing | "Beats" >> windows(size, args),
        ] | "WithBeats" >> beam.Flatten()

    rows = (
        current
        | bq.Compare(
            args.reference,
            columns=args.columns,
            by=args.by,
            special=args.special,
            alarm_above=args.alarm_above,
            false_alarms=args.false_alarms,
        ).as_rows()
    )
    return {"drift": rows, "alarms": rows | "Alarms" >> beam.Filter(lambda row: row.alarm)}


def all_of(bad_rows: list[beam.PCollection]) -> beam.PCollection:
    """From several steps, and so in different windows."""
    unwindowed = [
        rows | f"Unwindow{number}" >> beam.WindowInto(window.GlobalWindows())
        for number, rows in enumerate(bad_rows)
    ]
    return unwindowed | "BadRows" >> beam.Flatten()


# Files.


def monitor_files(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    needed_columns = list(dict.fromkeys([args.time, *args.by, *args.columns]))
    reader = bq.ReadTable(args.input, needed_columns, types=dict.fromkeys(args.by, "key"))
    tables, unreadable = pipeline | reader.with_bad_rows()
    hours, timeless = tables | bq.WindowBy(args.time, window.FixedWindows(HOUR)).with_bad_rows()
    summaries = hours | summarize(args)

    outputs = percentiles(summaries, args) | drift(summaries, None, args)
    days = summaries | "KeptDays" >> windows(DAY, args)
    outputs["summaries"] = days | "Keep" >> summarize(args).as_rows()
    outputs["bad-rows"] = all_of([unreadable, timeless])
    for kind, rows in outputs.items():
        _ = rows | f"Write {kind}" >> bq.WriteTable(f"{args.output}-{kind}.parquet")


def roll_up(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    """Makes one reference of the summaries that a stream has kept."""
    files = pipeline | fileio.MatchFiles(args.roll_up, fileio.EmptyMatchTreatment.DISALLOW)
    hours = files | beam.Reshuffle() | beam.Map(lambda file: bq.FeatureSummaries.load(file.path))
    _ = hours | summarize(args) | bq.Save(args.output)


# Streams.


def replay(path: str, time_field: str) -> TestStream:
    """A JSON Lines file as a stream, whose clock is the latest minute that a row has had so far.

    So a row that is out of order may be late. Each line has its number before it, and an empty
    element is a heartbeat.
    """
    lines_by_minute: dict[int, list[bytes]] = {}
    now = None
    for number, line in enumerate(Path(path).read_bytes().splitlines(), start=1):
        minute = minute_of(line, time_field)
        if minute is not None and (now is None or now < minute < now + LONGEST_SILENCE):
            for beat in range((minute if now is None else now) + HOUR, minute, HOUR):
                lines_by_minute[beat] = [b""]
            now = minute
        lines_by_minute.setdefault(now or 0, []).append(b"%d %s" % (number, line))

    stream = TestStream(coder=beam.coders.BytesCoder()).with_output_types(bytes)
    for minute, lines in lines_by_minute.items():
        stream.advance_watermark_to(minute)
        stream.add_elements([window.TimestampedValue(line, minute) for line in lines])
    return stream.advance_watermark_to_infinity()


def minute_of(line: bytes, time_field: str) -> int | None:
    """Its start, in seconds."""
    try:
        seconds = json.loads(line)[time_field]
        if isinstance(seconds, str):
            written = datetime.datetime.fromisoformat(seconds)
            seconds = written.replace(tzinfo=written.tzinfo or datetime.UTC).timestamp()
        return int(seconds) // 60 * 60
    except (ValueError, KeyError, TypeError, OverflowError):
        return None


def replayed(numbered_line: bytes, path: str) -> Message:
    number, _, line = numbered_line.partition(b" ")
    return (f"{path}, line {int(number)}", line) if number else HEARTBEAT


def lines_of(file: fileio.ReadableFile) -> Iterator[Message]:
    for number, line in enumerate(file.read().splitlines(), start=1):
        yield f"{file.metadata.path}, line {number}", line


def published(message: beam.io.PubsubMessage) -> Message:
    return f"message {message.message_id} of {message.publish_time}", message.data


def messages(pipeline: beam.Pipeline, args: argparse.Namespace) -> beam.PCollection:
    """Rows as JSON, stamped with when they arrived, and heartbeats among them."""
    if args.replay:
        return pipeline | replay(args.replay, args.time) | beam.Map(replayed, args.replay)
    if args.watch:
        files = pipeline | fileio.MatchContinuously(args.watch, POLL) | fileio.ReadMatches()
        rows = files | beam.FlatMap(lines_of)
    else:
        read = beam.io.ReadFromPubSub(subscription=args.subscription, with_attributes=True)
        rows = pipeline | read | beam.Map(published)
    beats = pipeline | "Clock" >> PeriodicImpulse(fire_interval=POLL)
    beats |= "Beat" >> beam.Map(lambda _: HEARTBEAT).with_output_types(Message)
    return [rows, beats] | "Messages" >> beam.Flatten()


def parsed(message: Message, arrived: Timestamp = beam.DoFn.TimestampParam) -> Iterator[Any]:
    if message == HEARTBEAT:
        yield beam.pvalue.TaggedOutput("heartbeats", b"")
        return
    origin, line = message
    try:
        row = {**json.loads(line), ARRIVED: arrived.micros / 1e6, ORIGIN: origin}
        json.dumps(row, ensure_ascii=False).encode()  # Beam cannot encode half a surrogate pair
    except (ValueError, TypeError, RecursionError):
        bad_row = bq.BadRow("", origin, "", "", "is no JSON object", line.decode(errors="replace"))
        yield beam.pvalue.TaggedOutput("bad", bad_row)
    else:
        yield row


def unless_early(row: dict[str, Any], hour: Any = beam.DoFn.WindowParam) -> Any:
    """Beam would hold a row from the future until then."""
    if row[ARRIVED] >= hour.start - DAY:
        return row
    bad_row = bq.BadRow("", "", "", "", "is from the future", json.dumps(row))
    return beam.pvalue.TaggedOutput("bad", bad_row)


def keep_hours(summaries: beam.PCollection, args: argparse.Namespace) -> None:
    """An hour's file is named after the first run that its summaries hold rows of.

    So a job that is restored or updated replaces its files, and one that starts anew adds to them.
    """
    run = f"{time.time_ns():020}"
    merge = bq.FeatureSummariesCombineFn(
        columns=args.columns, by=args.by, special=args.special, tails=TAILS
    )
    _ = (
        summaries
        | "KeptHours" >> windows(HOUR, args)
        | "WithRun" >> beam.Map(lambda part: ("", (run, part)))
        | "Keep" >> beam.GroupByKey()
        | "Save" >> beam.Map(save_hour, merge, f"{args.output}-summaries")
    )


def save_hour(group: Any, merge: Any, folder: str, hour: Any = beam.DoFn.WindowParam) -> None:
    _, runs_and_parts = group
    kept = list(runs_and_parts)
    if not kept:  # Flink closes a window with an empty pane
        return
    runs, parts = zip(*kept, strict=True)
    start = hour.start.to_utc_datetime()
    merge.apply(parts).save(f"{folder}/{start:%Y%m%dT%H%M%SZ}-{min(runs)}.bqs")


class WriteLines(beam.DoFn):
    """Writes each bundle to a file that is named by its lines, so a retry adds no other."""

    def __init__(self, folder: str) -> None:
        self._folder = folder

    def start_bundle(self) -> None:
        self._lines: list[bytes] = []

    def process(self, line: bytes) -> None:
        self._lines.append(line + b"\n")

    def finish_bundle(self) -> None:
        if self._lines:
            content = b"".join(sorted(self._lines))
            name = hashlib.sha256(content).hexdigest()[:32]
            storage.write(f"{self._folder}/{name}.jsonl", content)


def line_id(row: Any, by: list[str]) -> str:
    """What a line is about: a message, or one feature of one key in one window."""
    if isinstance(row, bq.BadRow):
        return str(row.position or json.loads(row.text)[ORIGIN])
    key = [getattr(row, name) for name in by]
    return json.dumps([row.window_start.to_rfc3339(), *key, row.feature])


def as_json(row: Any, kind: str, by: list[str]) -> bytes:
    fields = {"kind": kind, "line_id": line_id(row, by)} | row._asdict()
    return json.dumps(fields, default=Timestamp.to_rfc3339).encode()


def sink(kind: str, args: argparse.Namespace) -> beam.PTransform:
    topic = {"alarms": args.alarm_topic, "bad-rows": args.bad_row_topic}.get(kind, args.topic)
    if topic:
        return beam.io.WriteToPubSub(topic)
    if args.output:
        return beam.ParDo(WriteLines(f"{args.output}-{kind}"))
    return beam.Map(lambda line: print(line.decode()))


def monitor_stream(pipeline: beam.Pipeline, args: argparse.Namespace) -> None:
    parse = beam.FlatMap(parsed).with_outputs("heartbeats", "bad", main="rows")
    events, heartbeats, unreadable = messages(pipeline, args) | parse

    # A late pane must hold only its own rows, or the roll-ups would count the earlier ones twice.
    by_hour = bq.WindowBy(
        args.time or ARRIVED, window.FixedWindows(HOUR), **firing(args.lateness, DISCARDING)
    )
    hours, untimely = events | by_hour.with_bad_rows()
    hours, early = hours | beam.Map(unless_early).with_outputs("bad", main="rows")
    summaries, unusable = hours | summarize(args).with_bad_rows()

    if args.output:
        keep_hours(summaries, args)

    outputs = percentiles(summaries, args) | drift(summaries, heartbeats, args)
    for bad_rows in (unreadable, early):
        bad_rows.element_type = bq.BadRow
    outputs["bad-rows"] = all_of([unreadable, untimely, early, unusable])
    for kind, rows in outputs.items():
        lines = rows | f"Format {kind}" >> beam.Map(as_json, kind, args.by)
        _ = lines | f"Write {kind}" >> sink(kind, args)


# The command line.


def names(text: str) -> list[str]:
    return text.split(",")


def numbers(text: str) -> list[float]:
    return [json.loads(number) for number in names(text)]


def thresholds(text: str) -> dict[str, float]:
    pairs = (pair.split("=") for pair in names(text))
    return {name: float(threshold) for name, threshold in pairs}


def parse_arguments(argv: list[str] | None) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    add_source = parser.add_mutually_exclusive_group(required=True).add_argument
    add_source("--input", help="files of rows")
    add_source("--subscription", help="of Pub/Sub")
    add_source("--watch", help="a pattern of JSON Lines files, each of which must appear whole")
    add_source("--replay", help="a JSON Lines file whose times are seconds, or ISO 8601")
    add_source("--roll-up", help="a pattern of the summaries that a stream has kept")
    add = parser.add_argument
    add("--columns", required=True, type=names)
    add("--by", default=[], type=names)
    add("--special", type=numbers, help="codes to set apart (default: those of a .bqs reference)")
    add("--time", help="the column of times; a live stream's default is when each row arrives")
    add("--output", help="what the names of the files start with")
    add("--reference", help="saved summaries, a table of them, or rows")
    add("--compare-every", choices=["hour", "day"], help="default: day")
    add("--alarm-above", type=thresholds, help="such as psi=0.2,p99=0.25")
    add("--false-alarms", type=float, help="the chance of one in each window (default 0.001)")
    add("--lateness", type=int, help="seconds that a stream waits for late rows (default 600)")
    add("--topic", help="for a stream's percentiles and drift")
    add("--alarm-topic")
    add("--bad-row-topic")
    args, beam_args = parser.parse_known_args(argv)

    def refuse(*flags: str, why: str) -> None:
        for flag in flags:
            if getattr(args, flag.replace("-", "_")) is not None:
                parser.error(f"--{flag} {why}")

    args.is_stream = not (args.input or args.roll_up)
    if not args.is_stream:
        refuse("topic", "alarm-topic", "bad-row-topic", "lateness", why="is for a stream")
        if not args.output or (args.input and not args.time):
            parser.error("--input needs --time and --output, and --roll-up needs --output")
    if args.roll_up:
        refuse("time", "reference", why="does not go with --roll-up")
    if not args.reference:
        refuse(
            "compare-every", "alarm-above", "false-alarms", "alarm-topic", why="needs --reference"
        )

    if {"kind", "line_id"} & set(args.by) and args.is_stream:
        parser.error("--by cannot name `kind` or `line_id`, as each line of the output has its own")

    if args.lateness is None:
        args.lateness = 600 if args.is_stream else 0
    if args.false_alarms is None:
        args.false_alarms = 0.001
    if args.replay and not args.time:
        args.time = "time"
    return args, beam_args


def main(argv: list[str] | None = None) -> None:
    args, beam_args = parse_arguments(argv)
    options = PipelineOptions(beam_args, streaming=args.is_stream)
    bq.stage_package(options)

    with beam.Pipeline(options=options) as pipeline:
        if args.special is None and args.reference and args.reference.endswith(".bqs"):
            args.special = bq.FeatureSummaries.load(args.reference).special
        if args.input:
            monitor_files(pipeline, args)
        elif args.roll_up:
            roll_up(pipeline, args)
        else:
            monitor_stream(pipeline, args)


if __name__ == "__main__":
    main()
