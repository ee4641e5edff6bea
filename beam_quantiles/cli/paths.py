"""Every file that a command will read or write, known and checked before any work."""

import argparse
import os
import re
from collections.abc import Container, Iterator

from beam_quantiles import storage
from beam_quantiles.cli.runners import Runner
from beam_quantiles.errors import DataError, UsageError, warn
from beam_quantiles.io import files, finding, shards, sharing
from beam_quantiles.sketch import rollups, stored

_OUTPUTS = ("--output", "--bad-rows", "--save-summaries", "--report")
_TABLE_NAME = re.compile(
    r"(?i)\.(parquet|arrow|feather|csv|tsv|txt|jsonl?|ndjson|(lib)?svm|gz|bz2|zst|zip)$|\d{5}"
)


class Paths:
    """`tables` and `saved` summaries are the input.

    `replaced` is an earlier run's summaries of the same folder.
    """

    def __init__(self, args: argparse.Namespace, runner: Runner) -> None:
        given = {flag: getattr(args, flag[2:].replace("-", "_"), None) for flag in _OUTPUTS}
        self._given = {
            flag: path
            for flag, path in given.items()
            if path is not None and (flag, path) != _TO_STDOUT
        }
        self._outputs = {flag: storage.absolute(path) for flag, path in self._given.items()}
        self._writes_table = hasattr(args, "num_shards")
        self._check_shared(args.inputs, runner)
        self._check_writable(remote=not runner.only_builds)
        patterns = [finding.Pattern(each) for each in args.inputs]
        self._sort(patterns)
        self._check_clashes(getattr(args, "boundaries", None), getattr(args, "num_shards", None))
        for flag, path in self._outputs.items():
            if pattern := next((each for each in patterns if each.would_find(path)), None):
                warn(
                    f"{flag} {self._given[flag]} lies within the input {pattern.given}, where "
                    "later runs will find it"
                )

    def _check_shared(self, inputs: list[str], runner: Runner) -> None:
        """Workers read the input and the result's folder, and write the tables.

        The other outputs are written here.
        """
        if runner.may_share_disk:
            return
        advice = "give a path that they share with you, such as gs://... or s3://..."
        for flag in ("--bad-rows", *["--output"] * self._writes_table):
            if flag in self._outputs and storage.is_local(self._outputs[flag]):
                raise UsageError(
                    f"{flag} {self._given[flag]} would be written on a worker's own disk; {advice}"
                )
        for given in (each for each in inputs if storage.is_local(storage.absolute(each))):
            if not runner.may_have_files:
                raise UsageError(f"the workers cannot read the local input {given}; {advice}")
            warn(
                f"the workers can read the local input {given} only if they have it at the same "
                "path"
            )
        if not runner.is_dataflow and storage.is_local(runner.temp_location):
            raise UsageError(f"the workers leave their results under --temp_location; {advice}")

    def _check_writable(self, remote: bool) -> None:
        for flag, path in self._outputs.items():
            try:
                if storage.is_local(path):
                    storage.local.check_writable(path)
                elif path.endswith("/") or (
                    remote and not storage.entry(path) and storage.listing(f"{path}/")
                ):
                    raise IsADirectoryError("it is a folder")
            except OSError as error:
                raise UsageError(
                    f"{flag} cannot be written at {self._given[flag]!r}: {error.strerror or error}"
                ) from None

    def _sort(self, patterns: list[finding.Pattern]) -> None:
        self._patterns = patterns
        self._named = {
            storage.identity(each.files[0].path) for each in patterns if each.names_a_file
        }
        saving = "--save-summaries" in self._outputs and storage.identity(
            self._outputs["--save-summaries"]
        )
        self.tables, self.saved, self.replaced = list[files.File](), list[files.File](), ""
        for file in _identified(finding.distinct(patterns)):
            is_saved = file.path.endswith(".bqs") or stored.holds_summaries(file.magic or b"")
            if not file.size:
                here, name = storage.identity(file.path), os.path.basename(file.path)
                if (
                    is_saved
                    or here == saving
                    or (here in self._named and not _TABLE_NAME.search(name))
                ):
                    raise DataError(f"{file.path}: the file is empty")
            (self.saved if is_saved else self.tables).append(file)
        rows = {file.path for file in self.tables if file.size}
        saved = {file.path: file for file in self.saved}
        for summaries_path, rows_path in list(self.found_together(saved, rows)):
            if storage.identity(summaries_path) != saving:
                raise rollups.beside_rows(summaries_path, rows_path)
            self.replaced = summaries_path
            self.saved.remove(saved[summaries_path])
            warn(
                f"{summaries_path} is made anew from the rows beside it; "
                "name it as an INPUT to add to it instead"
            )

    def found_together(
        self, summaries: Container[str], rows: Container[str]
    ) -> Iterator[tuple[str, str]]:
        """Each of `summaries` that only a folder or glob gave, with one of the `rows` that the same
        one gave.
        """
        seen = set(self._named)
        for pattern in self._patterns:
            paths = [file.path for file in pattern.files]
            rows_path = next((path for path in paths if path in rows), None)
            for path in paths:
                if rows_path and path in summaries and storage.identity(path) not in seen:
                    seen.add(storage.identity(path))
                    yield path, rows_path

    def _check_clashes(self, boundaries: str | None, num_shards: int | None) -> None:
        read = [file.path for file in [*self.tables, *self.saved]] + [
            storage.absolute(boundaries or "")
        ] * bool(boundaries)
        taken = {storage.identity(path): f"the input {path}" for path in read}
        updated = {storage.identity(file.path) for file in self.saved}
        for flag, path in self._outputs.items():
            if storage.is_local(path) and storage.local.is_stream(path):
                continue
            names = [path]
            if flag == "--output" and self._writes_table:
                # With their number left open, any name of a shard may be used.
                names += (
                    shards.names(path, num_shards)
                    if num_shards
                    else shards.among(path, [*read, *self._outputs.values()])
                )
                names += shards.beside(path) if storage.is_local(path) and not num_shards else []
            for name, here in {name: storage.identity(name) for name in names}.items():
                if here in taken and not (flag == "--save-summaries" and here in updated):
                    advice = (
                        ""
                        if name == path or num_shards
                        else " with a shard; pass --num-shards 1 or another name"
                    )
                    raise UsageError(f"{flag} would overwrite {taken[here]}{advice}")
                taken[here] = f"what {flag} writes, {name}"
                updated.discard(here)


def _identified(found: list[files.File]) -> list[files.File]:
    """Of many files, only those are opened whose names do not tell a table from summaries, if these
    are few.
    """
    if len(found) <= sharing.MANY:
        return files.identified(found)
    unclear = [file for file in found if not _TABLE_NAME.search(os.path.basename(file.path))]
    opened = {
        file.path: file
        for file in files.identified(unclear if len(unclear) <= _MOST_OPENED else [])
    }
    return [opened.get(file.path, file) for file in found]


_MOST_OPENED = 1_000
_TO_STDOUT = "--output", "-"
