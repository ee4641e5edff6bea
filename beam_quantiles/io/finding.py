"""Which files some paths, folders and globs stand for."""

import os
import re
import urllib.parse
from collections.abc import Iterable

from apache_beam.io.filesystem import FileSystem

from beam_quantiles import storage
from beam_quantiles.errors import UsageError, listing, one_line, warn
from beam_quantiles.io import table_formats
from beam_quantiles.io.files import File

_EVERYTHING = "**"


class Pattern:
    """An input: one file, a folder with all that is under it, or a glob.

    Attributes:
        given: As the user wrote it.
        files: Those that it stands for, in order.
    """

    def __init__(self, given: str) -> None:
        self.given = given
        self._root = storage.absolute(given)  # the file, or the folder above any wildcard
        self._glob = _EVERYTHING  # within that folder
        try:
            self.files = self._find()
        except OSError as error:
            raise UsageError(f"{given}: cannot be listed: {one_line(error)}") from None
        if not self.files:
            raise UsageError(f"{given}: no such file, and no file matches it")

    @property
    def names_a_file(self) -> bool:
        return self.files[0].path == self._root

    def would_find(self, path: str) -> bool:
        """Whether a file that is written at `path` would be input the next time."""
        root = storage.identity(self._root)
        names = path.replace(os.sep, "/").split("/")
        shortest_folder = 1 if storage.is_local(path) else 3  # scheme://bucket
        for depth in range(shortest_folder, len(names)):
            folder = "/".join(names[:depth]) or "/"
            name = "/".join(names[depth:])
            is_in_root = storage.identity(folder) == root
            if is_in_root and _is_visible(name) and _is_found_by(self._glob, name):
                return True
        return False

    def _find(self) -> list[File]:
        entry = storage.entry(self._root)
        if entry and entry.size:
            return [File(entry.path, entry.size)]
        # An empty object may only mark a folder of that name.
        in_folder = self._matching(_EVERYTHING)
        if in_folder:
            return in_folder
        if entry:
            return [File(entry.path, entry.size)]

        spelled = self.given.replace(os.sep, "/")
        wildcard = re.search(r"[*?\[]", spelled)
        if not wildcard:
            return []
        folder_end = spelled.rfind("/", 0, wildcard.start()) + 1
        self._root = storage.absolute(spelled[:folder_end])
        glob = spelled[folder_end:]
        return self._matching(glob + _EVERYTHING if glob.endswith("/") else glob)

    def _matching(self, glob: str) -> list[File]:
        """The files under the root that a glob matches, and those in folders that it does."""
        root = storage.join(self._root, "")
        glob_parts = glob.split("/")

        def name_of(path: str) -> str:
            return path[len(root) :].replace(os.sep, "/")

        def may_hold_matches(folder: str) -> bool:
            names = name_of(folder).split("/")
            is_any_depth = _EVERYTHING in "/".join(glob_parts[: len(names)])
            fits = is_any_depth or all(map(_matches, glob_parts, names))
            is_a_log = names[-1] in table_formats.LOG_FOLDERS
            return is_a_log or (fits and _is_visible(f"{names[-1]}/"))

        literal_start = re.split(r"[*?\[/]", glob)[0]
        entries = storage.listing(root + literal_start, may_hold_matches)
        sizes = {name_of(entry.path): entry.size for entry in entries}
        found = [name for name in sizes if _is_visible(name) and _is_found_by(glob, name)]

        table_formats.refuse_below(root, sizes, found)
        if found:
            table_formats.refuse_around(self._root)

        self._glob = glob
        return [File(storage.join(root, name), sizes[name], _partitions(name)) for name in found]


def find(patterns: Iterable[str]) -> list[File]:
    """The files that some inputs stand for, each once, in order."""
    return distinct([Pattern(given) for given in patterns])


def distinct(patterns: list[Pattern]) -> list[File]:
    """Their files, each once however many names it has."""
    if not patterns:
        raise UsageError("no input was given")
    by_identity: dict[object, dict[str, File]] = {}
    for pattern in patterns:
        for file in pattern.files:
            if storage.is_local(file.path) and storage.local.is_stream(file.path):
                raise UsageError(
                    f"{file.path}: input is read more than once, "
                    "so it must be a file and not a pipe"
                )
            by_path = by_identity.setdefault(storage.identity(file.path), {})
            by_path.setdefault(file.path, file)

    aliased = [by_path for by_path in by_identity.values() if len(by_path) > 1]
    if aliased:
        more = f"; so are {len(aliased) - 1:,} more" if len(aliased) > 1 else ""
        warn(f"one file has the names {listing(aliased[0], 3)}, and is read once{more}")
    # The name that says most of the file's rows is kept: `year=2024/a.csv`, and not `latest/a.csv`.
    return [
        max(by_path.values(), key=lambda file: len(file.partitions))
        for by_path in by_identity.values()
    ]


def _is_found_by(glob: str, name: str) -> bool:
    return _matches(glob, name) or _matches(f"{glob}/{_EVERYTHING}", name)


def _matches(glob: str, name: str) -> bool:
    return glob == _EVERYTHING or re.match(FileSystem.translate_pattern(glob), name) is not None


def _is_visible(name: str) -> bool:
    """Names that start with a dot or an underscore are hidden, except key=value folders."""
    *folders, last = name.split("/")
    plain_folders = [folder for folder in folders if "=" not in folder]
    return not any(part.startswith((".", "_")) for part in [*plain_folders, last])


def _partitions(name: str) -> tuple[tuple[str, str], ...]:
    pairs = []
    for folder in name.split("/")[:-1]:
        key, is_partition, value = folder.partition("=")
        if is_partition:
            pairs.append((urllib.parse.unquote(key), urllib.parse.unquote(value)))
    return tuple(pairs)
