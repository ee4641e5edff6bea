"""A JSON Lines file as a stream, to try a streaming job on one machine."""

import datetime
import json

import apache_beam as beam
from apache_beam.testing.test_stream import TestStream

from beam_quantiles import storage

_MINUTE = 60
_LONGEST_SILENCE = 31 * 86_400  # a row that is further ahead does not move the clock


def replay(path: str, time_field: str, seconds_between_beats: int | None) -> TestStream:
    """Its clock is the latest minute that a row has had so far, so one out of order may be late.

    Each element is a line after its number and a space. An empty one is a heartbeat.
    """
    lines_by_minute: dict[int, list[bytes]] = {}
    now = None
    for number, line in enumerate(storage.read(path).splitlines(), start=1):
        minute = minute_of(line, time_field)
        if minute is not None and (now is None or now < minute < now + _LONGEST_SILENCE):
            if now is not None and seconds_between_beats:
                beats = range(now + seconds_between_beats, minute, seconds_between_beats)
                lines_by_minute |= {beat: [b""] for beat in beats}
            now = minute
        lines_by_minute.setdefault(now or 0, []).append(b"%d %s" % (number, line))

    # Flink takes a test stream only of bytes.
    stream = TestStream(coder=beam.coders.BytesCoder()).with_output_types(bytes)
    for minute, lines in lines_by_minute.items():
        stream.advance_watermark_to(minute)
        stream.add_elements([beam.window.TimestampedValue(line, minute) for line in lines])
    return stream.advance_watermark_to_infinity()


def minute_of(line: bytes, time_field: str) -> int | None:
    """Its start, in seconds. None if the line has no time."""
    try:
        seconds = json.loads(line)[time_field]
        if isinstance(seconds, str):
            written = datetime.datetime.fromisoformat(seconds)
            seconds = written.replace(tzinfo=written.tzinfo or datetime.UTC).timestamp()
        return int(seconds) // _MINUTE * _MINUTE
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
