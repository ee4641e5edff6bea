"""Sinks for a stream, whose output stays right through retries, late rows and restores."""

import hashlib
import json
import time
from collections.abc import Iterable
from typing import Any

import apache_beam as beam
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles import storage
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns.bad_rows import BadRow
from beam_quantiles.errors import UsageError
from beam_quantiles.sketch.coverage import WINDOW_COLUMNS
from beam_quantiles.steps import combining, schemas
from beam_quantiles.streams.reading import ORIGIN


class WriteJson(beam.PTransform):
    """Writes each row of `as_rows()`, or each `BadRow` of a `Stream`'s rows, as a line of JSON.

    A late row or a restore writes a line again. So each has a `line_id`: its window, key and
    feature, or the message that a bad row came from. Of the lines of one `kind` with one `line_id`,
    keep the one with the largest `count`.

    Args:
        kind: A word that each line has in its field `kind`.
        topic: Of Pub/Sub.
        folder: For JSON Lines files, without a topic. Without either, the lines are printed.

    Example:
        alarms | streams.WriteJson("alarms", folder="gs://bucket/alarms")
    """

    def __init__(
        self,
        kind: str,
        *,
        topic: str | None = None,
        folder: storage.PathLike | None = None,
    ) -> None:
        super().__init__(f"Write {kind}")
        self._kind = kind
        self._topic = topic
        self._folder = folder and storage.absolute(folder)
        if topic and folder:
            raise UsageError("give a topic or a folder, and not both")

    def expand(self, rows: beam.PCollection) -> Any:
        if {"kind", "line_id"} & set(schemas.fields_of(rows.element_type) or ()):
            raise UsageError("no key may be named `kind` or `line_id`, as each line has its own")
        lines = rows | beam.Map(_as_line, self._kind)
        if self._topic:
            return lines | beam.io.WriteToPubSub(self._topic)
        if self._folder:
            return lines | beam.ParDo(_WriteLinesFn(str(self._folder)))
        return lines | beam.Map(_print)


class KeepSummaries(beam.PTransform):
    """Saves each window's `FeatureSummaries` in a folder, as `START-RUN.bqs`.

    `RUN` is the first run of the job that the window has rows of. So a job that is restored or
    updated replaces its files, and one that starts anew adds to them. Windows that fire again must
    accumulate their panes.

    Example:
        hours | bq.Summarize(by="service") | streams.KeepSummaries("gs://bucket/summaries")
    """

    def __init__(self, folder: storage.PathLike) -> None:
        super().__init__()
        self._folder = storage.absolute(folder)

    def expand(self, summaries: beam.PCollection) -> Any:
        windowing = summaries.windowing
        if windowing.windowfn == beam.window.GlobalWindows() or windowing.windowfn.is_merging():
            raise UsageError("a file is named by its window's start, so use fixed windows")
        accumulates = windowing.accumulation_mode == AccumulationMode.ACCUMULATING
        if not combining.fires_once(summaries) and not accumulates:
            raise UsageError(
                "a later pane would replace the file with only its own rows; "
                "summarise with discarding panes, and window the summaries into accumulating ones"
            )
        with_run = beam.Map(_with_run, f"{time.time_ns():020}")
        return summaries | with_run | beam.GroupByKey() | beam.Map(save_window, self._folder)


def _with_run(summaries: FeatureSummaries, run: str) -> tuple[str, Any]:
    return "", (run, summaries)


def save_window(
    group: tuple[str, Iterable[Any]], folder: str, window: Any = beam.DoFn.WindowParam
) -> None:
    _, runs_and_parts = group
    kept = list(runs_and_parts)
    if not kept:  # Flink closes a window with an empty pane
        return
    runs, parts = zip(*kept, strict=True)
    start = window.start.to_utc_datetime()
    combining.merged_copy(parts).save(f"{folder}/{start:%Y%m%dT%H%M%SZ}-{min(runs)}.bqs")


def _as_line(row: Any, kind: str) -> bytes:
    own_fields = row._asdict()
    if isinstance(row, BadRow):
        line_id = row.position or json.loads(row.text)[ORIGIN]
    else:  # whose first fields are its keys and its window
        names = list(own_fields)[: list(own_fields).index("feature")]
        window = [own_fields[name].to_rfc3339() for name in names if name == "window_start"]
        key = [own_fields[name] for name in names if name not in WINDOW_COLUMNS]
        line_id = json.dumps([*window, *key, row.feature], default=Timestamp.to_rfc3339)
    fields = {"kind": kind, "line_id": line_id} | own_fields
    return json.dumps(fields, default=Timestamp.to_rfc3339).encode()


def _print(line: bytes) -> None:
    print(line.decode())


class _WriteLinesFn(beam.DoFn):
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
