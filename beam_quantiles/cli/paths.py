"""Every file that a command will read or write, known and checked before any work."""

import argparse
import os
import re
from collections.abc import Container

from beam_quantiles import storage
from beam_quantiles.cli.runners import Runner
from beam_quantiles.errors import DataError, UsageError, warn
from beam_quantiles.io import files, finding, input_parts, output_files
from beam_quantiles.io.contents import Contents, contents_of, summaries_beside_rows
from beam_quantiles.io.files import File

_OUTPUT_FLAGS = {
    "--output": "output",
    "--bad-rows": "bad_rows",
    "--save-summaries": "save_summaries",
    "--report": "report",
}
_TABLE_SUFFIX = re.compile(
    r"(?i)\.(parquet|arrow|feather|csv|tsv|txt|jsonl?|ndjson|(lib)?svm|gz|bz2|zst|zip)$"
)
_SHARD_NUMBER = re.compile(r"\d{5}")  # as in part-00000, which Spark and Beam give no suffix
_MOST_OPENED = 1_000  # files, only to tell tables from saved summaries


class Paths:
    """The files of one command.

    Attributes:
        tables: The input files that hold rows, or tables of summaries.
        saved: Those that hold saved summaries.
        replaced: The summaries that an earlier run made of the same folder, which are no input.
    """

    def __init__(self, args: argparse.Namespace, runner: Runner) -> None:
        self._as_given: dict[str, str] = {}  # the outputs, by their flags
        for flag, attribute in _OUTPUT_FLAGS.items():
            path = getattr(args, attribute, None)
            if path is not None and (flag, path) != ("--output", "-"):
                self._as_given[flag] = path
        self._outputs = {flag: storage.absolute(path) for flag, path in self._as_given.items()}
        self._workers_write_output = hasattr(args, "num_shards")  # only such commands have it
        self._check_shared(args.inputs, runner)
        self._check_writable(looks_at_remote=not runner.only_builds)

        self._patterns = [finding.Pattern(given) for given in args.inputs]
        self._named_files = {
            storage.identity(pattern.files[0].path)
            for pattern in self._patterns
            if pattern.names_a_file
        }
        self.tables: list[File] = []
        self.saved: list[File] = []
        self.replaced: str | None = None
        self._sort_inputs()
        self._set_earlier_summaries_aside()
        self._check_clashes(getattr(args, "boundaries", None), getattr(args, "num_shards", None))
        self._warn_of_outputs_among_inputs()

    def found_together(
        self, summary_paths: Container[str], row_paths: Container[str]
    ) -> list[tuple[str, str]]:
        """Summaries that only a folder or glob gave, each with rows that the same one gave."""
        pairs = []
        seen = set(self._named_files)
        for pattern in self._patterns:
            paths = [file.path for file in pattern.files]
            rows_path = next((path for path in paths if path in row_paths), None)
            for path in paths:
                if rows_path and path in summary_paths and storage.identity(path) not in seen:
                    seen.add(storage.identity(path))
                    pairs.append((path, rows_path))
        return pairs

    def _check_shared(self, inputs: list[str], runner: Runner) -> None:
        """Workers read the input and write the tables. The other outputs are written here."""
        if runner.may_share_disk:
            return
        advice = "give a path that they share with you, such as gs://... or s3://..."
        flags = ["--bad-rows", "--output"] if self._workers_write_output else ["--bad-rows"]
        for flag in flags:
            if flag in self._outputs and storage.is_local(self._outputs[flag]):
                raise UsageError(
                    f"{flag} {self._as_given[flag]} would be written on a worker's own disk; "
                    f"{advice}"
                )
        for given in inputs:
            if not storage.is_local(storage.absolute(given)):
                continue
            if not runner.may_have_files:
                raise UsageError(f"the workers cannot read the local input {given}; {advice}")
            warn(
                f"the workers can read the local input {given} "
                "only if they have it at the same path"
            )
        if not runner.is_dataflow and storage.is_local(runner.temp_location):
            raise UsageError(f"the workers leave their results under --temp_location; {advice}")

    def _check_writable(self, looks_at_remote: bool) -> None:
        for flag, path in self._outputs.items():
            try:
                if storage.is_local(path):
                    storage.local.check_writable(path)
                elif path.endswith("/") or (looks_at_remote and _is_remote_folder(path)):
                    raise IsADirectoryError("it is a folder")
            except OSError as error:
                reason = error.strerror or error
                raise UsageError(
                    f"{flag} cannot be written at {self._as_given[flag]!r}: {reason}"
                ) from None

    def _sort_inputs(self) -> None:
        for file in _identified(finding.distinct(self._patterns)):
            is_saved = contents_of(file) is Contents.SAVED_SUMMARIES
            if not file.size and (is_saved or self._may_be_meant_as_summaries(file.path)):
                raise DataError(f"{file.path}: the file is empty")
            if is_saved:
                self.saved.append(file)
            else:
                self.tables.append(file)

    def _may_be_meant_as_summaries(self, path: str) -> bool:
        is_named = storage.identity(path) in self._named_files
        return self._is_saved_to(path) or (is_named and not _has_name_of_table(path))

    def _is_saved_to(self, path: str) -> bool:
        target = self._outputs.get("--save-summaries")
        return target is not None and storage.identity(target) == storage.identity(path)

    def _set_earlier_summaries_aside(self) -> None:
        saved = {file.path: file for file in self.saved}
        row_paths = {file.path for file in self.tables if file.size}
        for summaries_path, rows_path in self.found_together(saved, row_paths):
            if not self._is_saved_to(summaries_path):
                raise summaries_beside_rows(summaries_path, rows_path)
            self.replaced = summaries_path
            self.saved.remove(saved[summaries_path])
            warn(
                f"{summaries_path} is made anew from the rows beside it; "
                "name it as an INPUT to add to it instead"
            )

    def _check_clashes(self, boundaries: str | None, num_shards: int | None) -> None:
        """No output may overwrite an input or another output, except that summaries are updated."""
        read_paths = [file.path for file in [*self.tables, *self.saved]]
        if boundaries:
            read_paths.append(storage.absolute(boundaries))
        taken = {storage.identity(path): f"the input {path}" for path in read_paths}
        updatable = {storage.identity(file.path) for file in self.saved}

        for flag, path in self._outputs.items():
            if storage.is_local(path) and storage.local.is_stream(path):
                continue
            written = [path]
            if flag == "--output" and self._workers_write_output:
                written += self._possible_shards(path, num_shards, read_paths)
            for name in dict.fromkeys(written):
                identity = storage.identity(name)
                is_an_update = flag == "--save-summaries" and identity in updatable
                if identity in taken and not is_an_update:
                    message = f"{flag} would overwrite {taken[identity]}"
                    if name != path and not num_shards:
                        message += " with a shard; pass --num-shards 1 or another name"
                    raise UsageError(message)
                taken[identity] = f"what {flag} writes, {name}"
                updatable.discard(identity)

    def _possible_shards(self, path: str, count: int | None, read_paths: list[str]) -> list[str]:
        if count:
            return output_files.names(path, count)
        # With their number left open, any name of a shard may be used.
        in_use = output_files.among(path, [*read_paths, *self._outputs.values()])
        if storage.is_local(path):
            return in_use + output_files.beside(path)
        return in_use

    def _warn_of_outputs_among_inputs(self) -> None:
        for flag, path in self._outputs.items():
            finders = [pattern for pattern in self._patterns if pattern.would_find(path)]
            if finders:
                warn(
                    f"{flag} {self._as_given[flag]} lies within the input {finders[0].given}, "
                    "where later runs will find it"
                )


def _identified(inputs: list[File]) -> list[File]:
    """The inputs with their formats. Of many, only a few with unclear names are opened."""
    if len(inputs) <= input_parts.MANY:
        return files.identified(inputs)
    unclear = [file for file in inputs if not _has_name_of_table(file.path)]
    if len(unclear) > _MOST_OPENED:
        return inputs
    opened = {file.path: file for file in files.identified(unclear)}
    return [opened.get(file.path, file) for file in inputs]


def _has_name_of_table(path: str) -> bool:
    name = os.path.basename(path)
    return bool(_TABLE_SUFFIX.search(name) or _SHARD_NUMBER.search(name))


def _is_remote_folder(path: str) -> bool:
    return not storage.entry(path) and bool(storage.listing(f"{path}/"))
