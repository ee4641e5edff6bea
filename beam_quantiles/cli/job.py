"""Runs a command's pipeline on the chosen runner, and brings its results back."""

import argparse
import contextlib
import logging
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
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, StandardOptions
from apache_beam.portability.api import beam_provision_api_pb2
from apache_beam.runners.portability.fn_api_runner import fn_runner
from apache_beam.runners.portability.portable_runner import JobServiceHandle

from beam_quantiles.cli import steps
from beam_quantiles.cli.arguments import Parser
from beam_quantiles.cli.main import say
from beam_quantiles.core.errors import DataError, UsageError
from beam_quantiles.core.tables import METRICS
from beam_quantiles.io import files, read, write

_IN_PROCESS = ("", "direct", "switchingdirect", "fnapi")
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


def beam_parser() -> Parser:
    """A parser of every option that Beam has."""
    parser = Parser(add_help=False, conflict_handler="resolve")
    parser.add_value_provider_argument = parser.add_argument  # type: ignore[attr-defined]
    for options in PipelineOptions.__subclasses__():
        options._add_argparse_args(parser)
    return parser


class Job:
    """Beam's options, checked, and the means to run pipelines with them."""

    def __init__(self, args: argparse.Namespace, beam_args: list[str]) -> None:
        if unknown := beam_parser().parse_known_args(beam_args)[1]:
            raise UsageError(f"unrecognized arguments: {' '.join(unknown)}")
        self.options = PipelineOptions(beam_args)
        FileSystems.set_options(self.options)
        self.runner = (
            (self.options.view_as(StandardOptions).runner or "").rpartition(".")[2].lower().removesuffix("runner")
        )
        self.in_process = self.runner in _IN_PROCESS
        if self.runner == "dataflow" and not args.verbose:
            logging.disable(logging.NOTSET)
            logging.basicConfig(level=logging.WARNING, format="%(message)s", force=True)
            logging.getLogger("apache_beam.runners.dataflow").setLevel(logging.INFO)  # the job's address and progress
        self.counts: Counter[str] = Counter()
        self._verbose, self._wanted = args.verbose, list[tuple[str, list[Any]]]()
        self._scratch: list[str] = []
        self._folder = ""
        self.input_bytes = 0

    @contextlib.contextmanager
    def pipeline(self) -> Iterator[beam.Pipeline]:
        """A pipeline that is run on leaving the context."""
        base = self.options.view_as(GoogleCloudOptions).temp_location or tempfile.gettempdir()
        self._folder = FileSystems.join(files.absolute(base), f"beam-quantiles-{uuid.uuid4().hex}")
        self._wanted, self._scratch = [], [self._folder]
        try:
            pipeline = beam.Pipeline(self._in_process_runner() if self.in_process else None, self.options)
        except ValueError as error:
            raise UsageError(" ".join(str(error).split())) from None
        try:
            yield pipeline
            with self._progress():
                result = pipeline.run()
                state = result.wait_until_finish()
            self._fetch(result, state)
        finally:
            for folder in self._scratch:
                with contextlib.suppress(OSError):
                    write.discard(folder)

    def collect(self, pcoll: beam.PCollection) -> list[Any]:
        """A list that holds the elements once the pipeline has run."""
        label = f"Result{len(self._wanted)}"
        path, elements = FileSystems.join(self._folder, label), list[Any]()
        self._wanted.append((path, elements))
        once = pcoll.pipeline | f"{label}Once" >> beam.Create([None])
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
            if self.counts[name]:
                say(note.format(self.counts[name]))

    def _fetch(self, result: Any, state: str) -> None:
        if state != "DONE":
            raise DataError(f"the job ended in the state {state}")
        self.counts = Counter()
        with contextlib.suppress(Exception):  # not every runner serves metrics, and the result stands without them
            for counter in result.metrics().query(beam.metrics.MetricsFilter().with_namespace(METRICS))["counters"]:
                self.counts[counter.key.metric.name] += counter.result
        for path, elements in self._wanted:
            if not FileSystems.exists(path):
                raise DataError(f"the job left no result at {path}; give a --temp_location that the workers share")
            with files.open_raw(path) as stream, contextlib.suppress(EOFError):
                while True:
                    elements.append(pickle.load(stream))

    def _in_process_runner(self) -> Any:
        # Beam's DirectRunner would download Prism; a bare FnApiRunner would give worker processes no options.
        encoded = JobServiceHandle.encode_pipeline_options(
            {"default_sdk_harness_log_level": "INFO" if self._verbose else "CRITICAL"}
            | self.options.get_all_options(drop_default=True)
        )
        info = beam_provision_api_pb2.ProvisionInfo(pipeline_options=encoded)
        return fn_runner.FnApiRunner(provision_info=fn_runner.ExtendedProvisionInfo(info))

    @contextlib.contextmanager
    def _progress(self) -> Iterator[None]:
        if not (self.in_process and sys.stderr.isatty() and self.input_bytes):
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
