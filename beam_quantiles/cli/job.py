"""Runs a command's pipeline on the chosen runner, and brings its results back."""

import argparse
import contextlib
import pickle
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.io.filesystems import FileSystems

from beam_quantiles import storage
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.cli import on_workers, progress
from beam_quantiles.cli.main import NotRun, say
from beam_quantiles.cli.runners import Runner
from beam_quantiles.cli.unasked import Unasked
from beam_quantiles.errors import DataError, UsageError, one_line, warn
from beam_quantiles.io import output_files, read
from beam_quantiles.io.write import WriteTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import coders, diagnostics
from beam_quantiles.steps.bad_rows import TakesRows

_BAD_ROWS = 10_000  # in a table
_NOTES = {
    "invalid_weight_rows": "warning: rows left out for a null or NaN weight: {:,}",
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


class _Wanted(NamedTuple):
    pcoll: beam.PCollection
    elements: list[Any]  # filled when the job is done


class _Output(NamedTuple):
    path: str
    shard_paths: list[str]  # filled when the job is done
    # The files that were there before the run. If they still are, the workers wrote elsewhere.
    entries_before: set[storage.Entry | None]


class Job:
    """The means to run a command's pipeline.

    Results come back through one file under the runner's temporary location.

    Attributes:
        runner: Where it runs.
        unasked: What earlier tries have learnt of the columns.
        bad_rows: PCollections of the rows that could not be read, for --bad-rows.
        steps_read_different_rows: If not, several passes count the same rows.
    """

    def __init__(self, args: argparse.Namespace, beam_args: list[str], unasked: Unasked) -> None:
        self.unasked = unasked
        self.runner = Runner(args, beam_args)
        FileSystems.set_options(self.runner.options)
        self.bad_rows: list[beam.PCollection] = []
        self.steps_read_different_rows = False
        self._args = args
        self._result_stem = storage.join(self.runner.temp_location, "result")
        result_folder = storage.scratch_beside(self._result_stem)
        self._result_path = storage.join(result_folder, "all")
        self._scratch_folders = [result_folder]
        self._wanted: list[_Wanted] = []
        self._outputs: list[_Output] = []
        self._diagnostics = diagnostics.Diagnostics()

    @contextlib.contextmanager
    def pipeline(self) -> Iterator[beam.Pipeline]:
        """A pipeline that is run on leaving the context."""
        progress.phase("Preparing the job")
        try:
            pipeline = diagnostics.CommandPipeline(self.runner.prepare(), self.runner.options)
        except DataError:
            raise
        except ValueError as error:
            raise UsageError(one_line(error)) from None
        yield pipeline
        self._write_bad_rows()
        self._store_results(pipeline)
        self._run(pipeline)
        for message in sorted(self._diagnostics.warnings):
            warn(message)
        self._check_outputs()

    def collect(self, pcoll: beam.PCollection) -> list[Any]:
        """A list that holds the elements once the pipeline has run."""
        wanted = _Wanted(pcoll, [])
        self._wanted.append(wanted)
        return wanted.elements

    def write(self, table: beam.PCollection, label: str, transform: WriteTable) -> list[str]:
        """A list that holds the paths once they are written.

        A failed job leaves no temporary files beside them.
        """
        path = transform._path
        shard_paths = self.collect(table | label >> transform)
        self._scratch_folders.append(transform._scratch)
        entries_before = set()
        if storage.is_local(path) and not self.runner.in_process:
            entries_before = set(map(storage.entry, [path, *output_files.beside(path)]))
        self._outputs.append(_Output(path, shard_paths, entries_before))
        return shard_paths

    def set_aside(self, bad_rows: beam.PCollection, label: str) -> None:
        """Adds a transform's `BadRow`s to those that --bad-rows gets."""
        if not bad_rows.windowing.is_default():
            bad_rows |= f"Unwindow{label}" >> beam.WindowInto(beam.window.GlobalWindows())
        batches = bad_rows | f"Batch{label}" >> beam.BatchElements(_BAD_ROWS, _BAD_ROWS)
        self.bad_rows.append(
            diagnostics.mapped(batches, label, on_workers.counted_bad_rows, output=coders.Table)
        )

    def good_rows(self, rows: beam.PCollection, transform: TakesRows) -> beam.PCollection:
        """With --bad-rows, those that the transform can use. The others are set aside."""
        if self._args.bad_rows is None:
            return rows
        good, bad = rows | f"Screen{transform.label}" >> transform._screen(rows)
        self.set_aside(bad, f"BadFor{transform.label}")
        return good

    def report(self) -> None:
        """Says what was read, left out or changed."""
        rows_read = self._count("rows_read")
        if rows_read:
            say(f"Rows read: {rows_read:,}")
        bad_rows = self._count("bad_rows")
        if bad_rows:
            say(f"warning: bad rows set aside in {self._args.bad_rows}: {bad_rows:,}")
        for name, note in _NOTES.items():
            count = self._count(name)
            if count:
                say(note.format(count))

    def _count(self, name: str) -> int:
        """Several passes may count the same rows. Each cell and bad row is written only once."""
        by_step = self._diagnostics.by_step(name)
        by_step += self._diagnostics.by_step(f"split_{name}")  # as `transforms/splits.py` counts
        if self.steps_read_different_rows or name in ("escaped_cells", "bad_rows"):
            return sum(by_step)
        return max(by_step, default=0)

    def _write_bad_rows(self) -> None:
        if not self.bad_rows:
            return
        bad_rows = self.bad_rows[0]
        if len(self.bad_rows) > 1:
            bad_rows = self.bad_rows | "BadRows" >> beam.Flatten()
        raw_cells = getattr(self._args, "raw_cells", False)
        write = WriteTable(self._args.bad_rows, 1, raw_cells=raw_cells)
        self.write(bad_rows, "WriteBadRows", write)

    def _store_results(self, pipeline: diagnostics.CommandPipeline) -> None:
        # Diagnostics and results share one collection, so that a stage which gives both has one
        # output.
        numbered = [(number, wanted.pcoll) for number, wanted in enumerate(self._wanted)]
        numbered += [(on_workers.NOTES, pcoll) for pcoll in pipeline.diagnostics]
        packed = []
        for i, (number, pcoll) in enumerate(numbered):
            pcoll |= f"Pack{i}" >> beam.Map(on_workers.pack, number)
            if not pcoll.windowing.is_default():
                pcoll |= f"Unwindow{i}" >> beam.WindowInto(beam.window.GlobalWindows())
            packed.append(pcoll)
        everything = beam.pvalue.AsIter(packed | "Results" >> beam.Flatten())
        store = beam.Map(on_workers.store, everything, self._result_path)
        _ = pipeline | beam.Impulse() | "Store" >> store

    def _run(self, pipeline: beam.Pipeline) -> None:
        if self.runner.only_builds:
            pipeline.run()
            raise NotRun
        try:
            with self._showing_progress(pipeline):
                state = pipeline.run().wait_until_finish()
            if state != "DONE":
                raise DataError(f"the job ended in the state {state}")
            progress.phase("Gathering the results")
            self._fetch_results()
        except KeyboardInterrupt:
            if not self.runner.in_process:
                self._scratch_folders = []  # the job may still be using them
                say("warning: the job may still be running; cancel it on its runner")
            raise
        finally:
            for folder in self._scratch_folders:
                with contextlib.suppress(OSError):
                    storage.remove(folder)
            storage.remove_abandoned(self._result_stem)

    def _fetch_results(self) -> None:
        if not storage.exists(self._result_path):
            raise DataError(
                f"the job left no result at {self._result_path}; "
                "give a --temp_location that the workers share"
            )
        self._diagnostics, results = pickle.loads(storage.read(self._result_path))
        for number, pickled in results:
            self._wanted[number].elements.append(pickle.loads(pickled))

    def _check_outputs(self) -> None:
        for output in self._outputs:
            for path in output.shard_paths:
                entry = storage.entry(path)
                if entry is None or entry in output.entries_before:
                    raise DataError(
                        f"the workers wrote {path}, but not where this machine sees it; "
                        "give a shared path"
                    )

    @contextlib.contextmanager
    def _showing_progress(self, pipeline: beam.Pipeline) -> Iterator[None]:
        if self.runner.is_dataflow:
            progress.end()  # Beam logs the job's own
        elif self.runner.reads_in_this_process:
            progress.reading(read.bytes_to_read(pipeline))
        else:
            progress.phase("Waiting for the job")
        read.progress_listeners.append(progress.have_read)
        try:
            yield
        finally:
            read.progress_listeners.pop()


def merged_summaries(shards: Sequence[SummaryTable], options: Options) -> FeatureSummaries:
    """All the shards that a job has brought back, as one."""
    table = merge_tables(shards)
    return FeatureSummaries._of(options, table)
