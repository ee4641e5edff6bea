"""Which files some paths, folders and globs stand for."""

import os
import re
import urllib.parse
from collections.abc import Iterable

from apache_beam.io.filesystem import FileSystem

from beam_quantiles import storage
from beam_quantiles.errors import UsageError, listing, warn
from beam_quantiles.io.files import File


class Pattern:
    """An input: one file, a folder with all that is under it, or a glob."""

    def __init__(self, given: str) -> None:
        self.given, self._root, self._glob = given, storage.absolute(given), "**"
        try:
            self.files = self._find()
        except OSError as error:
            raise UsageError(f"{given}: cannot be listed: {' '.join(str(error).split())}") from None
        if not self.files:
            raise UsageError(f"{given}: no such file, and no file matches it")

    @property
    def names_a_file(self) -> bool:
        return self.files[0].path == self._root

    def would_find(self, path: str) -> bool:
        """Whether a file that is written at `path` would be input the next time."""
        root, names = storage.identity(self._root), path.replace(os.sep, "/").split("/")
        first = 1 if storage.is_local(path) else 3
        inside = (
            i
            for i in range(first, len(names))
            if storage.identity("/".join(names[:i]) or "/") == root
        )
        return any(
            _is_visible(name := "/".join(names[i:])) and _matches(self._glob, name) for i in inside
        )

    def _find(self) -> list[File]:
        entry = storage.entry(self._root)
        # An empty object may only mark a folder of that name.
        files = [] if entry and entry.size else self._matching("**")
        if entry and not files:
            return [File(entry.path, entry.size)]
        if files or not (
            special := re.search(r"[*?\[]", spelled := self.given.replace(os.sep, "/"))
        ):
            return files
        cut = spelled.rfind("/", 0, special.start()) + 1
        self._root = storage.absolute(spelled[:cut])
        return self._matching(spelled[cut:] + "**" * spelled.endswith("/"))

    def _matching(self, glob: str) -> list[File]:
        """The files that a glob matches under the root, or else those in the folders that it
        matches.
        """
        root, parts = storage.join(self._root, ""), glob.split("/")

        def name_of(path: str) -> str:
            return path[len(root) :].replace(os.sep, "/")

        def descend(folder: str) -> bool:
            names = name_of(folder).split("/")
            fits = "**" in "/".join(parts[: len(names)]) or all(map(_matches, parts, names))
            return fits and _is_visible(f"{names[-1]}/")

        literal = re.split(r"[*?\[/]", glob)[0]
        sizes = {name_of(each.path): each.size for each in storage.listing(root + literal, descend)}
        matched = [name for name in sizes if _is_visible(name) and _matches(glob, name)]
        below = [name for name in sizes if _is_visible(name) and _matches(f"{glob}/**", name)]
        if matched and (passed_over := sorted(set(below) - set(matched))):
            warn(
                f"{self.given} also matches folders, whose files are left out: "
                f"{listing(passed_over, 3)}"
            )
        self._glob = glob if matched else f"{glob}/**"
        return [
            File(storage.join(root, name), sizes[name], _partitions(name))
            for name in matched or below
        ]


def find(patterns: Iterable[str]) -> list[File]:
    """The files that some inputs stand for, each once, in order."""
    return distinct([Pattern(given) for given in patterns])


def distinct(patterns: list[Pattern]) -> list[File]:
    if not patterns:
        raise UsageError("no input was given")
    names: dict[object, dict[str, File]] = {}
    for file in (file for pattern in patterns for file in pattern.files):
        if storage.is_local(file.path) and storage.local.is_stream(file.path):
            raise UsageError(
                f"{file.path}: input is read more than once, so it must be a file and not a pipe"
            )
        names.setdefault(storage.identity(file.path), {}).setdefault(file.path, file)
    if twins := [list(paths) for paths in names.values() if len(paths) > 1]:
        more = f"; so are {len(twins) - 1:,} more" if len(twins) > 1 else ""
        warn(f"one file has the names {listing(twins[0], 3)}, and is read once{more}")
    # The name that says most of the file's rows is kept: `year=2024/a.csv`, and not `latest/a.csv`.
    return [max(files.values(), key=lambda file: len(file.partitions)) for files in names.values()]


def _matches(glob: str, name: str) -> bool:
    return re.match(FileSystem.translate_pattern(glob) if glob != "**" else "", name) is not None


def _is_visible(name: str) -> bool:
    *folders, last = name.split("/")
    return not any(
        part.startswith((".", "_"))
        for part in [last, *(each for each in folders if "=" not in each)]
    )


def _partitions(name: str) -> tuple[tuple[str, str], ...]:
    pairs = (folder.split("=", 1) for folder in name.split("/")[:-1] if "=" in folder)
    return tuple((urllib.parse.unquote(key), urllib.parse.unquote(value)) for key, value in pairs)
