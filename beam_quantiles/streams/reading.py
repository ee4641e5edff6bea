"""`ReadJson`: from messages to rows in windows. A message that is no such row is set aside."""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io import fileio
from apache_beam.transforms.periodicsequence import PeriodicImpulse
from apache_beam.transforms.window import WindowFn
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles.columns.bad_rows import BadRow
from beam_quantiles.errors import UsageError
from beam_quantiles.steps import diagnostics
from beam_quantiles.streams import replaying
from beam_quantiles.transforms.window_by import WindowBy

ORIGIN = "_origin"  # the field that says which message a row is from
_ARRIVED = "_arrived"
_Message = tuple[str, bytes]  # where it is from, which a restore does not change, and its JSON
_HEARTBEAT = "", b""
_FURTHEST_AHEAD = 86_400  # seconds
_BETWEEN_REPLAYED_BEATS = 3_600  # seconds


class Stream(NamedTuple):
    """What `ReadJson` gives.

    Attributes:
        rows: Dicts, in the windows of their times. The field `_origin` names each one's message.
        bad_rows: A `BadRow` for each message that is no JSON object, has no usable time, comes
            after its window has closed, or is over a day ahead of its arrival.
        heartbeats: If they were asked for, an element every few seconds, in the global window.
            Beam has no window in which nothing comes, and these show that time has passed.

    Example:
        rows, bad_rows, _ = p | streams.ReadJson(FixedWindows(60), watch="logs/*.jsonl")
    """

    rows: beam.PCollection
    bad_rows: beam.PCollection
    heartbeats: beam.PCollection


class ReadJson(beam.PTransform):
    """A `Stream` of rows, from one of three sources of JSON objects.

    Args:
        windows: Any of Beam's.
        subscription: Of Pub/Sub.
        watch: A pattern of JSON Lines files, which are read as they appear. Each must appear whole.
        replay: A JSON Lines file, to try a job on. Its clock is the latest minute that a row has
            had so far, and it has a heartbeat in each silent hour.
        time: The field of times, in seconds or ISO 8601. By default a row's time is when it
            arrives, and in a replay its field `time`.
        time_format: For other times in that field, as for `WindowBy`.
        heartbeats: Whether to give any.
        poll: The seconds between two looks for new files, and between two heartbeats.
        firing: `trigger`, `accumulation_mode` and `allowed_lateness`, as for `beam.WindowInto`.

    Example:
        stream = p | streams.ReadJson(FixedWindows(3600), subscription=name, time="at")
        stream.rows | bq.QuantilesAt([0.99], columns="ms").as_rows() | streams.WriteJson("hourly")
    """

    def __init__(
        self,
        windows: WindowFn,
        *,
        subscription: str | None = None,
        watch: str | None = None,
        replay: str | None = None,
        time: str | None = None,
        time_format: str | None = None,
        heartbeats: bool = False,
        poll: float = 10,
        **firing: Any,
    ) -> None:
        super().__init__()
        if sum(map(bool, [subscription, watch, replay])) != 1:
            raise UsageError("give one of subscription, watch and replay")
        self._subscription = subscription
        self._watch = watch
        self._replay = replay
        self._time = time or ("time" if replay else _ARRIVED)
        self._has_heartbeats = heartbeats
        self._poll = poll
        self._time_format = time_format
        if self._time == _ARRIVED:
            if time_format:
                raise UsageError("time_format needs time, the field that it is of")
            time_format = "s"
        self._window_by = WindowBy(self._time, windows, time_format=time_format, **firing)

    def expand(self, start: beam.pvalue.PBegin) -> Any:
        kinds = {"rows": Any, "bad": BadRow}
        parsed = diagnostics.with_typed_outputs(
            self._messages(start), "Parse", beam.Map(_parsed), kinds | {"heartbeats": bytes}
        )
        timed, untimely = parsed.rows | self._window_by.with_bad_rows()
        untimely |= beam.Map(_as_it_was_sent)
        checked = diagnostics.with_typed_outputs(timed, "NotEarly", beam.Map(_unless_early), kinds)
        early = checked.bad | "Unwindow" >> beam.WindowInto(beam.window.GlobalWindows())
        bad_rows = [parsed.bad, untimely, early] | "BadRows" >> beam.Flatten()
        return Stream(checked.rows, bad_rows, parsed.heartbeats)

    def _messages(self, start: beam.pvalue.PBegin) -> beam.PCollection:
        """Stamped with when they arrived, and with any heartbeats among them."""
        if self._replay:
            between_beats = _BETWEEN_REPLAYED_BEATS if self._has_heartbeats else None
            lines = start | replaying.replay(
                self._replay, self._time, self._time_format, between_beats
            )
            return lines | beam.Map(_replayed, self._replay)
        if self._watch:
            matches = start | fileio.MatchContinuously(self._watch, self._poll)
            messages = matches | fileio.ReadMatches() | beam.FlatMap(_lines_of)
        else:
            read = beam.io.ReadFromPubSub(subscription=self._subscription, with_attributes=True)
            messages = start | read | beam.Map(_published)
        if not self._has_heartbeats:
            return messages
        ticks = start | "Clock" >> PeriodicImpulse(fire_interval=self._poll)
        return [messages, ticks | beam.Map(_beat)] | "WithBeats" >> beam.Flatten()


def _replayed(numbered_line: bytes, path: str) -> _Message:
    number, _, line = numbered_line.partition(b" ")
    return (f"{path}, line {int(number)}", line) if number else _HEARTBEAT


def _lines_of(file: fileio.ReadableFile) -> Iterator[_Message]:
    for number, line in enumerate(file.read().splitlines(), start=1):
        yield f"{file.metadata.path}, line {number}", line


def _published(message: Any) -> _Message:
    return f"message {message.message_id} of {message.publish_time}", message.data


def _beat(_: Any) -> _Message:
    return _HEARTBEAT


def _parsed(message: _Message, arrived: Timestamp = beam.DoFn.TimestampParam) -> Any:
    if message == _HEARTBEAT:
        return beam.pvalue.TaggedOutput("heartbeats", b"")
    origin, line = message
    try:
        row = {**json.loads(line), _ARRIVED: arrived.micros / 1e6, ORIGIN: origin}
        json.dumps(row, ensure_ascii=False).encode()  # Beam cannot encode half a surrogate pair
    except (ValueError, TypeError, RecursionError):
        bad_row = BadRow("", origin, "", "", "is no JSON object", line.decode(errors="replace"))
        return beam.pvalue.TaggedOutput("bad", bad_row)
    return row


def _as_it_was_sent(bad_row: BadRow) -> BadRow:
    """Without the fields that were added to it."""
    fields = json.loads(bad_row.text)
    del fields[_ARRIVED]
    origin = fields.pop(ORIGIN)
    return bad_row._replace(position=origin, text=json.dumps(fields))


def _unless_early(row: dict[str, Any], time: Timestamp = beam.DoFn.TimestampParam) -> Any:
    """Beam would hold a row from the future until then."""
    if time <= row[_ARRIVED] + _FURTHEST_AHEAD:
        return {name: value for name, value in row.items() if name != _ARRIVED}
    bad_row = _as_it_was_sent(BadRow("", "", "", "", "is from the future", json.dumps(row)))
    return beam.pvalue.TaggedOutput("bad", bad_row)
