"""Runs a command's pipeline on the chosen runner, and brings its results back."""

import argparse
import contextlib
import pickle
import sys
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems

from beam_quantiles import storage
from beam_quantiles.cli import steps
from beam_quantiles.cli.main import NotRun, say
from beam_quantiles.cli.runners import Runner
from beam_quantiles.errors import DataError, UsageError, warn
from beam_quantiles.io import read, shards
from beam_quantiles.io.write import WriteTable
from beam_quantiles.transforms import diagnostics

_NOTES = {
    "invalid_weight_rows": "warning: rows left out for a negative, null or NaN weight: {:,}",
    "zero_weight_rows": "Rows left out for a weight of zero: {:,}",
    "rows_without_target": "warning: rows left out for having no target: {:,}",
    "short_rows": "warning: rows with too few values, whose result is null: {:,}",
    "blank_rows": "Blank rows skipped: {:,} (--blank-rows keep reads them as missing values)",
    "footer_rows": "Footer rows skipped: {:,}",
    "unseen_key_rows": "warning: rows whose key has no boundaries, and so got no bucket: {:,}",
    "unseen_feature_entries": "warning: sparse entries whose feature has no boundaries: {:,}",
    "escaped_cells": (
        "warning: formula-like cells that got a leading ' (--raw-cells keeps them): {:,}"
    ),
}


class Job:
    """The means to run a command's pipeline."""

    def __init__(self, args: argparse.Namespace, beam_args: list[str]) -> None:
        self.runner = Runner(args, beam_args)
        FileSystems.set_options(self.runner.options)
        self._result = storage.scratch_beside(storage.join(self.runner.temp_location, "result"))
        self._scratch = [self._result]
        self._wanted: list[tuple[beam.PCollection, list[Any]]] = []
        self._written: dict[str, tuple[list[str], set[storage.Entry | None]]] = {}
        self._args, self._notes = args, diagnostics.Diagnostics()
        self.bad_rows: list[beam.PCollection] = []
        # Whether its steps count different rows, and not the same in several passes.
        self.reads_apart = False

    @contextlib.contextmanager
    def pipeline(self) -> Iterator[beam.Pipeline]:
        """A pipeline that is run on leaving the context."""
        try:
            pipeline = diagnostics.CommandPipeline(self.runner.prepare(), self.runner.options)
        except DataError:
            raise
        except ValueError as error:
            raise UsageError(" ".join(str(error).split())) from None
        yield pipeline
        if self.bad_rows:
            bad_rows = self.bad_rows[0]
            if len(self.bad_rows) > 1:
                bad_rows = self.bad_rows | "BadRows" >> beam.Flatten()
            raw_cells = getattr(self._args, "raw_cells", False)
            write = WriteTable(self._args.bad_rows, 1, raw_cells=raw_cells)
            self.write(bad_rows, "WriteBadRows", write)
        # Diagnostics and results share one collection, so that a stage which gives both has one
        # output.
        numbered = [
            *enumerate(pcoll for pcoll, _ in self._wanted),
            *((steps.NOTES, pcoll) for pcoll in pipeline.diagnostics),
        ]
        packed = [
            pcoll | f"Pack{i}" >> beam.Map(steps.pack, number)
            for i, (number, pcoll) in enumerate(numbered)
        ]
        results = beam.pvalue.AsIter(packed | "Results" >> beam.Flatten())
        _ = (
            pipeline
            | beam.Impulse()
            | "Store" >> beam.Map(steps.store, results, storage.join(self._result, "all"))
        )
        self._run(pipeline)
        for message in sorted(self._notes.warnings):
            warn(message)
        self._check_written()

    def collect(self, pcoll: beam.PCollection) -> list[Any]:
        """A list that holds the elements once the pipeline has run."""
        self._wanted.append((pcoll, elements := list[Any]()))
        return elements

    def write(self, table: beam.PCollection, label: str, transform: WriteTable) -> list[str]:
        """A list that holds the paths once they are written.

        A failed job leaves no temporary files beside them.
        """
        path = transform._path
        paths = self.collect(table | label >> transform)
        self._scratch.append(transform._scratch)
        before = (
            [path, *shards.beside(path)]
            if storage.is_local(path) and not self.runner.in_process
            else []
        )
        self._written[path] = paths, set(map(storage.entry, before))
        return paths

    def count(self, name: str) -> int:
        """Several passes may count the same rows. Each cell is written only once."""
        counts = self._notes.by_step(name) + self._notes.by_step(f"split_{name}")
        return (
            sum(counts) if name == "escaped_cells" or self.reads_apart else max(counts, default=0)
        )

    def report(self) -> None:
        """Says what was read, left out or changed."""
        if count := self.count("rows_read"):
            say(f"Rows read: {count:,}")
        if count := self.count("bad_rows"):
            say(f"warning: bad rows set aside in {self._args.bad_rows}: {count:,}")
        for name, note in _NOTES.items():
            if count := self.count(name):
                say(note.format(count))

    def _run(self, pipeline: beam.Pipeline) -> None:
        if self.runner.only_builds:
            pipeline.run()
            raise NotRun
        try:
            with self._progress(pipeline):
                state = pipeline.run().wait_until_finish()
            if state != "DONE":
                raise DataError(f"the job ended in the state {state}")
            if not storage.exists(path := storage.join(self._result, "all")):
                raise DataError(
                    f"the job left no result at {path}; "
                    "give a --temp_location that the workers share"
                )
            self._notes, results = pickle.loads(storage.read(path))
            for number, packed in results:
                self._wanted[number][1].append(pickle.loads(packed))
        except KeyboardInterrupt:
            if not self.runner.in_process:
                self._scratch = []  # the job may still be using them
                say("warning: the job may still be running; cancel it on its runner")
            raise
        finally:
            for folder in self._scratch:
                with contextlib.suppress(OSError):
                    storage.remove(folder)
            storage.remove_abandoned(storage.join(self.runner.temp_location, "result"))

    def _check_written(self) -> None:
        for path, (paths, before) in self._written.items():
            for name in paths:
                if storage.entry(name) in {None, *before}:
                    raise DataError(
                        f"the workers wrote {name}, but not where this machine sees it; "
                        "give a shared path"
                    )
            shards.warn_of_stale(path, paths)

    @contextlib.contextmanager
    def _progress(self, pipeline: beam.Pipeline) -> Iterator[None]:
        if not (
            self.runner.in_process
            and sys.stderr.isatty()
            and (total := read.bytes_to_read(pipeline))
        ):
            yield
            return
        from tqdm import tqdm

        with tqdm(total=total, desc="Reading", unit="B", unit_scale=True, leave=False) as bar:
            read.progress_listeners.append(lambda size: bar.update(int(size)))
            try:
                yield
            finally:
                read.progress_listeners.pop()
