"""A JSON Lines file as a stream, to try a streaming job on one machine."""

import json

import apache_beam as beam
from apache_beam.testing.test_stream import TestStream

from beam_quantiles import storage
from beam_quantiles.columns import times
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError, one_line, unknown_column

_MINUTE = 60
_LONGEST_SILENCE = 31 * 86_400  # a row that is further ahead does not move the clock


def replay(
    path: str, time_field: str, time_format: str | None, seconds_between_beats: int | None
) -> TestStream:
    """Its clock is the latest minute that a row has had so far, so one out of order may be late.

    Each element is a line after its number and a space. An empty one is a heartbeat.
    """
    lines_by_minute: dict[int, list[bytes]] = {}
    now = None
    first_fault = ""
    for number, line in enumerate(storage.read(path).splitlines(), start=1):
        try:
            minute = _minute_of(line, time_field, time_format)
        except (ValueError, TypeError, RecursionError) as error:  # the job sets it aside
            first_fault = first_fault or f"line {number}: {one_line(error)}"
            minute = None
        if minute is not None and (now is None or now < minute < now + _LONGEST_SILENCE):
            if now is not None and seconds_between_beats:
                beats = range(now + seconds_between_beats, minute, seconds_between_beats)
                lines_by_minute |= {beat: [b""] for beat in beats}
            now = minute
        lines_by_minute.setdefault(now or 0, []).append(b"%d %s" % (number, line))
    if now is None and first_fault:
        raise DataError(f"{path}: no line has a usable time (see time, or --time); {first_fault}")

    # Flink takes a test stream only of bytes.
    stream = TestStream(coder=beam.coders.BytesCoder()).with_output_types(bytes)
    for minute, lines in lines_by_minute.items():
        stream.advance_watermark_to(minute)
        stream.add_elements([beam.window.TimestampedValue(line, minute) for line in lines])
    return stream.advance_watermark_to_infinity()


def _minute_of(line: bytes, time_field: str, time_format: str | None) -> int:
    """Its start, in seconds."""
    row = {**json.loads(line)}
    if time_field not in row:
        raise unknown_column(time_field, list(row))
    [micros] = times.of_column(Batch([row]), time_field, time_format).tolist()
    return int(micros // 1_000_000 // _MINUTE * _MINUTE)
