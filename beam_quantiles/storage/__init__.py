"""The one way to files, on a local disk or on any of Beam's file systems.

`local` and `remote` have the same functions, and only `remote` imports Beam. Whatever fails raises
`OSError`.
"""

import contextlib
import errno
import importlib
import os
import re
import urllib.parse
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from beam_quantiles.storage import local, scratch
from beam_quantiles.storage.local import Entry

__all__ = ["exists", "read", "write"]

PathLike = str | os.PathLike[str]
_READ_BYTES = 16 << 20


def exists(path: PathLike) -> bool:
    """Whether there is a file at the path.

    Example:
        storage.exists("gs://bucket/cuts.json")
    """
    return entry(absolute(path)) is not None


def read(path: PathLike) -> bytes:
    """A whole file.

    Example:
        model = json.loads(storage.read("s3://bucket/model.json"))
    """
    path = absolute(path)
    if not is_local(path) and not entry(path):
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
    with open_file(path) as stream:
        return b"".join(iter(lambda: stream.read(_READ_BYTES), b""))


def write(path: PathLike, data: bytes) -> None:
    """Makes or replaces a file, whole or not at all.

    A file that is replaced keeps its permissions.

    Example:
        storage.write("s3://bucket/model.json", json.dumps(model).encode())
    """
    path = absolute(path)
    if is_local(path) and local.is_stream(path):
        return local.pour(path, data)
    temporary = scratch_beside(path)
    try:
        with create(temporary) as stream:
            stream.write(data)
        replace(temporary, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            remove(temporary)
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, path) from None
        raise
    remove_abandoned(path)


def is_local(path: str) -> bool:
    return not re.match(r"[a-zA-Z][-a-zA-Z0-9+.]*://", path)


def absolute(path: PathLike) -> str:
    """The path as the functions below take it.

    Workers in other processes have other working folders.
    """
    path = os.fspath(path)
    if path.startswith("file://"):
        path = urllib.parse.unquote(urllib.parse.urlsplit(path).path).removeprefix(
            "/" if os.name == "nt" else ""
        )
    return local.absolute(path) if is_local(path) else path


def join(folder: str, name: str) -> str:
    return os.path.join(folder, name) if is_local(folder) else f"{folder.rstrip('/')}/{name}"


def scratch_beside(path: str) -> str:
    """An unused hidden name, from which a file can `replace` the path."""
    folder, name = _folder_and_name(path)
    return join(folder, scratch.new_name(name))


def remove_abandoned(path: str) -> None:
    """Deletes what killed writers of this path left beside it, as far as the user may."""
    folder, name = _folder_and_name(path)
    prefix = join(folder, scratch.prefix_for(name))
    with contextlib.suppress(OSError):
        last_changes: dict[str, float] = {}
        for file in listing(prefix):
            owner = re.split(r"[/\\]", file.path.removeprefix(prefix))[0]
            last_changes[owner] = max(last_changes.get(owner, 0.0), file.modified)
        for owner, last_change in last_changes.items():
            if scratch.is_abandoned(owner, last_change):
                remove(prefix + owner)


def entry(path: str) -> Entry | None:
    """What is known of the file at a path. None for a folder, and where there is nothing."""
    return _store(path).entry(path)


def listing(prefix: str, descend: Callable[[str], bool] = lambda _: True) -> list[Entry]:
    """The files whose paths start with `prefix`, in order.

    Folders that fail `descend` need not be looked into.
    """
    return sorted(
        {each for each in _store(prefix).listing(prefix, descend) if each.path.startswith(prefix)}
    )


def identity(path: str) -> object:
    """Equal for two paths that lead to one file or folder, whether or not it is there yet."""
    return _store(path).identity(path)


def open_file(path: str, buffer_size: int = 1) -> Any:
    """A seekable stream that fetches only what is read, `buffer_size` bytes or more at a time."""
    return _store(path).open_file(path, buffer_size)


def create(path: str) -> Any:
    """A stream to a new file. It must not be left empty, which Beam's S3 client cannot store."""
    return _store(path).create(path)


def replace(source: str, target: str) -> None:
    """Moves a finished file into place. If that fails, the target is as it was."""
    replace_all([(source, target)])


def replace_all(moves: Sequence[tuple[str, str]]) -> None:
    """`replace` for each (source, target), all on one kind of storage.

    Remote ones go in parallel.
    """
    if moves:
        _store(moves[0][1]).replace_all(moves)


def remove(path: str) -> None:
    """Deletes a file or a folder, if it is there."""
    _store(path).remove(path)


def _store(path: str) -> ModuleType:
    return local if is_local(path) else importlib.import_module("beam_quantiles.storage.remote")


def _folder_and_name(path: str) -> tuple[str, str]:
    if is_local(path):
        return os.path.split(os.path.realpath(path))
    folder, _, name = path.rpartition("/")
    return folder, name
