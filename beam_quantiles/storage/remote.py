"""Files on Beam's file systems: GCS, S3, Azure, HDFS and any other.

`storage/__init__.py` says what each function does, and `stores.py` how each kind of storage does
it.
"""

import contextlib
import io
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from apache_beam.io.filesystem import CompressionTypes
from apache_beam.io.filesystems import FileSystems

from beam_quantiles import beam_internals
from beam_quantiles.storage import stores
from beam_quantiles.storage.local import Entry


def entry(path: str) -> Entry | None:
    with _store(path) as store:
        return None if path.endswith("/") else store.entry(path)


def listing(prefix: str, descend: Callable[[str], bool]) -> list[Entry]:
    with _store(prefix) as store:
        return store.listing(prefix, descend)


def identity(path: str) -> object:
    with _store(path) as store:
        return store.identity(path)


def open_file(path: str, buffer_size: int) -> Any:
    with _store(path) as store:
        stream = store.system.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
    # Beam's readers fetch 16 MiB or more after every seek, many times what a column of Parquet
    # needs.
    if isinstance(stream, io.BufferedReader):
        return io.BufferedReader(stream.detach(), buffer_size)
    beam_internals.set_read_size(stream, buffer_size)
    return (
        stream if isinstance(stream, io.BufferedIOBase) else io.BufferedReader(stream, buffer_size)
    )


@contextlib.contextmanager
def create(path: str) -> Iterator[Any]:
    with _store(path) as store:
        stream = store.system.create(path, compression_type=CompressionTypes.UNCOMPRESSED)
    try:
        yield stream
    except BaseException:
        with contextlib.suppress(Exception):  # the first error is the one to tell
            stream.close()
        raise
    with _as_os_error(path):
        stream.close()


def replace_all(moves: Sequence[tuple[str, str]]) -> None:
    with _store(moves[0][1]) as store:
        stores.in_parallel(lambda move: store.replace(*move), moves)


def remove(path: str) -> None:
    with _store(path) as store:
        store.remove(path)


@contextlib.contextmanager
def _store(path: str) -> Iterator[stores.Store]:
    with _as_os_error(path):
        system = beam_internals.with_options(FileSystems.get_filesystem(path))
        yield stores.of(system, path)


@contextlib.contextmanager
def _as_os_error(path: str) -> Iterator[None]:
    """Each client raises errors of its own."""
    try:
        yield
    except OSError:
        raise
    except Exception as error:
        raise OSError(f"{path}: {' '.join(str(error).split())}") from error
