"""Files on Beam's file systems: GCS, S3, HDFS and any other. The package's `__init__` says what each function does.

Object stores have no folders, and replace a file in one step. HDFS has folders, and renames onto nothing that exists.
"""

import contextlib
import importlib.util
import io
import posixpath
from collections.abc import Callable, Iterator
from typing import Any

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from beam_quantiles import beam_internals
from beam_quantiles.storage.local import Entry

_CLIENTS = {"s3": "boto3", "gs": "google.cloud.storage"}


def serves(path: str) -> bool:
    """Whether Beam has a file system for the path, with its client and its options."""
    try:
        FileSystems.get_filesystem(path)
        return importlib.util.find_spec(_CLIENTS.get(FileSystems.get_scheme(path), "apache_beam")) is not None
    except (ValueError, OSError, ImportError):
        return False


def entry(path: str) -> Entry | None:
    with _system(path) as system:
        is_bucket = not system.has_dirs() and "/" not in path.partition("://")[2]
        if is_bucket or path.endswith("/") or not system.exists(path):
            return None
        found = _entry(system.metadata(path))
        return None if system.has_dirs() and _children(system, found) is not None else found


def listing(prefix: str, descend: Callable[[str], bool]) -> Iterator[Entry]:
    with _system(prefix) as system:
        if not system.has_dirs():
            # Consoles and Hadoop leave empty objects in the place of folders.
            yield from (each for each in _list(system, prefix) if not each.path.endswith(("/", "_$folder$")))
            return
        folder = prefix.rpartition("/")[0]
        waiting = _list(system, folder) if system.exists(folder) and not entry(folder) else []
        while waiting:
            if (children := _children(system, each := waiting.pop())) is None:
                yield each
            elif descend(each.path):
                waiting += children


def identity(path: str) -> object:
    scheme, _, rest = path.partition("://")
    with _system(path) as system:
        return scheme, posixpath.normpath("/" + rest.lstrip("/")) if system.has_dirs() else rest.rstrip("/")


def open_file(path: str, buffer_size: int) -> Any:
    with _system(path) as system:
        stream = system.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
    # Beam's readers fetch 16 MiB or more after every seek, many times what a column of Parquet needs.
    if isinstance(stream, io.BufferedReader):
        return io.BufferedReader(stream.detach(), buffer_size)
    beam_internals.set_read_size(stream, buffer_size)
    return stream if isinstance(stream, io.BufferedIOBase) else io.BufferedReader(stream, buffer_size)


@contextlib.contextmanager
def create(path: str) -> Iterator[Any]:
    with _system(path) as system:
        stream = system.create(path, compression_type=CompressionTypes.UNCOMPRESSED)
    try:
        yield stream
    except BaseException:
        with contextlib.suppress(Exception):  # the first error is the one to tell
            stream.close()
        raise
    with _system(path):
        stream.close()


def replace(source: str, target: str) -> None:
    with _system(target) as system:
        if not system.has_dirs() or not system.exists(target):
            system.rename([source], [target])
            return
        if not entry(target):
            raise IsADirectoryError(f"{target} is a folder")
        beam_internals.copy_permissions(system, target, source)
        system.rename([target], [aside := f"{source}.old"])
        try:
            system.rename([source], [target])
        except BaseException:
            system.rename([aside], [target])
            raise
        system.delete([aside])


def remove(path: str) -> None:
    with _system(path) as system:
        paths = [] if system.has_dirs() else [each.path for each in _list(system, f"{path}/")]
        if paths := paths or ([path] if system.exists(path) else []):
            system.delete(paths)


@contextlib.contextmanager
def _system(path: str) -> Iterator[Any]:
    """The path's file system. Each client raises errors of its own, which leave here as `OSError`."""
    try:
        yield beam_internals.with_options(FileSystems.get_filesystem(path))
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{path}: {' '.join(str(error).split())}") from error


def _list(system: Any, prefix: str) -> list[Entry]:
    return list(map(_entry, beam_internals.list_files(system, prefix)))


def _children(system: Any, each: Entry) -> list[Entry] | None:
    """None for a file. Beam shows a folder as an empty file, and only listing it tells them apart."""
    if each.size:
        return None
    try:
        children = _list(system, each.path)
    except OSError as error:
        if "denied" in str(error).lower():  # a folder that we may not read
            raise
        return None
    return None if children == [each] else children


def _entry(metadata: Any) -> Entry:
    return Entry(metadata.path, metadata.size_in_bytes, metadata.last_updated_in_seconds)
