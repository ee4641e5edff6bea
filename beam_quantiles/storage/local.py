"""Files on this machine. The package's `__init__` says what each function does."""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa


class Entry(NamedTuple):
    path: str
    size: int
    modified: float


def absolute(path: str) -> str:
    if ".." in Path(path).parts:  # after a link, it leads to the parent of where the link points
        folder, name = os.path.split(path)
        path = os.path.join(os.path.realpath(folder), name)
    return os.path.abspath(path)


def entry(path: str) -> Entry | None:
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return None if stat.S_ISDIR(status.st_mode) else Entry(path, status.st_size, status.st_mtime)


def listing(
    prefix: str, descend: Callable[[str], bool], above: tuple[object, ...] = ()
) -> Iterator[Entry]:
    folder = os.path.dirname(prefix)
    here = identity(folder)
    if not os.path.isdir(folder) or here in above:  # a link can lead back up
        return
    name_start = os.path.basename(prefix)
    for child in [child for child in os.scandir(folder) if child.name.startswith(name_start)]:
        if not child.is_dir():
            # A link that leads nowhere is listed, so that reading it fails and it is not passed
            # over.
            yield entry(child.path) or Entry(child.path, 1, 0.0)
        elif descend(child.path):
            yield from listing(child.path + os.sep, descend, (*above, here))


def identity(path: str) -> object:
    with contextlib.suppress(OSError):
        status = os.stat(path)
        if status.st_ino:  # some network drives number nothing
            return status.st_dev, status.st_ino
    return os.path.normcase(os.path.realpath(path))


def is_stream(path: str) -> bool:
    """Whether the path is a pipe or a device, which can be neither read twice nor replaced."""
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def pour(path: str, data: bytes) -> None:
    Path(path).write_bytes(data)


def check_writable(path: str) -> None:
    folder = Path(os.path.realpath(path)).parent
    folder = next(each for each in (folder, *folder.parents) if each.exists())
    if os.path.isdir(path) or not folder.is_dir():
        raise IsADirectoryError(errno.EISDIR, "it is a folder, or lies in a file", path)
    existing = [folder, Path(path)] if os.path.exists(path) else [folder]
    if not is_stream(path) and not all(os.access(each, os.W_OK) for each in existing):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)


def open_file(path: str, buffer_size: int) -> Any:
    # Arrow reads its own without the GIL.
    return pa.OSFile(path) if os.path.isfile(path) else open(path, "rb")


def create(path: str) -> Any:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return open(path, "xb")


def replace_all(moves: Sequence[tuple[str, str]]) -> None:
    for source, target in moves:
        _replace(source, target)


def _replace(source: str, target: str) -> None:
    check_writable(target)
    target = os.path.realpath(target)
    with open(source, "rb+") as file:
        os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
    if os.path.exists(target):
        # Not on Windows, and only as far as the user may.
        with contextlib.suppress(AttributeError, OSError):
            os.chown(source, -1, os.stat(target).st_gid)
            os.chown(source, os.stat(target).st_uid, -1)
        shutil.copymode(target, source)
    os.replace(source, target)


def remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        if os.path.isdir(path):
            shutil.rmtree(path)
        else:
            os.remove(path)
