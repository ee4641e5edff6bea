"""Folders whose files are not their table: a log says which of them still count.

Read as a plain folder, such a table would come with the rows that were deleted or overwritten.
"""

import contextlib
import re
from collections.abc import Collection, Iterable, Iterator

from beam_quantiles import storage
from beam_quantiles.errors import UsageError

# By the folder that holds its log: what a table is, and how to read it.
_FORMATS = {
    "_delta_log": "a Delta table; read it with beam.managed.Read(beam.managed.DELTA, ...)",
    "metadata": "an Iceberg table; read it with beam.managed.Read(beam.managed.ICEBERG, ...)",
    ".hoodie": "a Hudi table, which Beam has no reader for; export it with Spark",
    "_spark_metadata": "the output of a Spark stream, which Beam has no reader for; "
    "export it with Spark",
}
LOG_FOLDERS = tuple(_FORMATS)
# A folder called "metadata" may be anyone's, so there the file's name must tell.
_FILE_OF_A_LOG = re.compile(
    r"(?P<table>(?:.*/)?)"
    r"(?:(?P<log>_delta_log|\.hoodie|_spark_metadata)/.*|metadata/[^/]*\.metadata\.json(?:\.gz)?)"
)


def refuse_below(root: str, listed: Iterable[str], chosen: Collection[str]) -> None:
    """Raises if a chosen file is a table's. All names are within `root`, with forward slashes."""
    for table, log_folder in _tables(listed):
        if any(name.startswith(table) for name in chosen):
            raise _refusal(storage.join(root, table), log_folder)


def refuse_around(root: str) -> None:
    """Raises if the folder is a table's own, a partition, Iceberg's `data` or Delta's prefix."""
    for folder in _possible_tables(root):
        for log_folder in LOG_FOLDERS:
            with contextlib.suppress(OSError):  # a user may be allowed to list only a partition
                prefix = storage.join(storage.join(folder, log_folder), "")
                entries = storage.listing(prefix, descend=lambda _: False)
                if _tables(f"{log_folder}/{entry.path[len(prefix) :]}" for entry in entries):
                    raise _refusal(folder, log_folder)


def _possible_tables(folder: str) -> Iterator[str]:
    yield folder
    while inner := re.fullmatch(r"(.*[^/\\])[/\\](?:data|\w\w|[^/\\]*=[^/\\]*)[/\\]?", folder):
        folder = inner[1]
        yield folder


def _tables(names: Iterable[str]) -> set[tuple[str, str]]:
    """The folder of each table whose log is among some files, with the name of the log's."""
    matches = filter(None, map(_FILE_OF_A_LOG.fullmatch, names))
    return {(match["table"], match["log"] or "metadata") for match in matches}


def _refusal(folder: str, log_folder: str) -> UsageError:
    return UsageError(
        f"{folder.rstrip('/')}: its files may hold rows that were deleted, "
        f"as it is {_FORMATS[log_folder]}"
    )
