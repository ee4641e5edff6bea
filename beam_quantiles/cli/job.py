"""Runs a command's pipeline on the chosen runner, and brings its results back."""

import argparse
import contextlib
import os
import pickle
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems
from apache_beam.options.pipeline_options import GoogleCloudOptions

from beam_quantiles.cli import steps
from beam_quantiles.cli.main import NotRun, say
from beam_quantiles.cli.runners import Runner
from beam_quantiles.core.errors import DataError, UsageError
from beam_quantiles.core.tables import METRICS
from beam_quantiles.io import files, read, write

_NOTES = {
    "invalid_weight_rows": "warning: rows left out for a negative, null or NaN weight: {:,}",
    "zero_weight_rows": "Rows left out for a weight of zero: {:,}",
    "rows_without_target": "warning: rows left out for having no target: {:,}",
    "short_rows": "warning: rows with too few values, whose result is null: {:,}",
    "blank_rows": "Blank rows skipped: {:,} (--blank-rows keep reads them as missing values)",
    "footer_rows": "Footer rows skipped: {:,}",
    "unseen_key_rows": "warning: rows whose key has no boundaries, and so got no bucket: {:,}",
    "unseen_feature_entries": "warning: sparse entries whose feature has no boundaries: {:,}",
    "escaped_cells": "warning: formula-like cells that got a leading ' (--raw-cells keeps them): {:,}",
}


class Job:
    """The means to run a command's pipeline."""

    def __init__(self, args: argparse.Namespace, beam_args: list[str]) -> None:
        self.runner = Runner(beam_args, args.verbose)
        FileSystems.set_options(self.runner.options)
        base = self.runner.options.view_as(GoogleCloudOptions).temp_location or tempfile.gettempdir()
        self._folder = FileSystems.join(files.absolute(base), f"beam-quantiles-{uuid.uuid4().hex}")
        self._wanted: list[tuple[str, list[Any]]] = []
        self._scratch = [self._folder]
        self.counts: Counter[str] = Counter()
        self.input_bytes = 0

    @contextlib.contextmanager
    def pipeline(self) -> Iterator[beam.Pipeline]:
        """A pipeline that is run on leaving the context."""
        with tempfile.TemporaryDirectory() as local:
            try:
                pipeline = beam.Pipeline(self.runner.prepare(local), self.runner.options)
            except DataError:
                raise
            except ValueError as error:
                raise UsageError(" ".join(str(error).split())) from None
            yield pipeline
            if self.runner.only_builds:
                pipeline.run()
                raise NotRun
            try:
                with self._progress():
                    result = pipeline.run()
                    state = result.wait_until_finish()
                self._fetch(result, state)
            except KeyboardInterrupt:
                if not self.runner.in_process:
                    self._scratch = []  # the job may still be using them
                    say("warning: the job may still be running; cancel it on its runner")
                raise
            finally:
                for folder in self._scratch:
                    with contextlib.suppress(OSError):
                        write.discard(folder)

    def collect(self, pcoll: beam.PCollection) -> list[Any]:
        """A list that holds the elements once the pipeline has run."""
        label = f"Result{len(self._wanted)}"
        path, elements = FileSystems.join(self._folder, label), list[Any]()
        self._wanted.append((path, elements))
        once = pcoll.pipeline | f"{label}Once" >> beam.Impulse()
        _ = once | label >> beam.Map(
            steps.store, beam.pvalue.AsIter(pcoll | f"{label}Pack" >> beam.Map(steps.pack)), path
        )
        return elements

    def writing(self, transform: write.WriteTable) -> write.WriteTable:
        """Sees to it that a failed job leaves no temporary files beside the output."""
        self._scratch.append(transform._folder)
        return transform

    def report(self) -> None:
        """Says what was left out or changed."""
        for name, note in _NOTES.items():
            # Where statistics were gathered, that pass has the last word.
            if count := self.counts.get(f"split_{name}", self.counts[name]):
                say(note.format(count))

    def _fetch(self, result: Any, state: str) -> None:
        if state != "DONE":
            raise DataError(f"the job ended in the state {state}")
        with contextlib.suppress(Exception):  # not every runner serves metrics, and the result stands without them
            for counter in result.metrics().query(beam.metrics.MetricsFilter().with_namespace(METRICS))["counters"]:
                self.counts[counter.key.metric.name] += counter.result
        for path, elements in self._wanted:
            if not FileSystems.exists(path):
                raise DataError(f"the job left no result at {path}; give a --temp_location that the workers share")
            with files.open_raw(path) as stream, contextlib.suppress(EOFError):
                while True:
                    elements.append(pickle.load(stream))

    @contextlib.contextmanager
    def _progress(self) -> Iterator[None]:
        if not (self.runner.in_process and sys.stderr.isatty() and self.input_bytes):
            yield
            return
        from tqdm import tqdm

        with tqdm(total=self.input_bytes, desc="Reading", unit="B", unit_scale=True, leave=False) as bar:
            read.progress_listeners.append(lambda size: bar.update(int(size)))
            try:
                yield
            finally:
                read.progress_listeners.pop()


def check_output(path: str | None, inputs: list[files.File], what: str) -> None:
    """Refuses, before the job, an output that could not be written or that is one of the inputs."""
    if path in (None, "-") or path is None:
        return
    if files.absolute(path) in {file.path for file in inputs}:
        raise UsageError(f"{what} would overwrite the input {path}")
    if files.is_local(path):
        folder = os.path.dirname(os.path.abspath(path))
        while not os.path.exists(folder):
            folder = os.path.dirname(folder)
        if not path or os.path.isdir(path) or not os.path.isdir(folder) or not os.access(folder, os.W_OK):
            raise UsageError(f"{what} cannot be written at {path!r}")


def write_file(path: str, data: bytes) -> None:
    """Replaces the file only once the new one is whole."""
    path = files.absolute(path)
    direct = not files.is_local(path) or (os.path.exists(path) and not os.path.isfile(path))
    temporary = path if direct else f"{os.path.realpath(path)}.{uuid.uuid4().hex[:8]}.tmp"
    with files.create(temporary) as stream:
        stream.write(data)
    if not direct:
        os.replace(temporary, os.path.realpath(path))
