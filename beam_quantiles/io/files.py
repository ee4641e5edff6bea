"""Finds input files, and opens them whatever they are packed in."""

import contextlib
import dataclasses
import io
import os
import re
import shutil
import tempfile
import urllib.parse
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
from apache_beam.io.filesystem import BeamIOError, CompressionTypes
from apache_beam.io.filesystems import FileSystems

from beam_quantiles.core.errors import DataError, UsageError, about, listing

_PACKINGS = {rb"\x1f\x8b": "gzip", rb"BZh\d(1AY|\x17rE)": "bz2", rb"\x28\xb5\x2f\xfd": "zstd", rb"PK\x03\x04": "zip"}


@dataclasses.dataclass(frozen=True)
class File:
    path: str
    size: int
    partitions: tuple[tuple[str, str], ...] = ()  # the key=value folders that it is in
    packing: str | None = None

    def identified(self) -> "File":
        """The file with its `packing` set from its first bytes."""
        with self.open() as stream:
            start = stream.read(8)
        packing = next((name for magic, name in _PACKINGS.items() if re.match(magic, start)), None)
        return dataclasses.replace(self, packing=packing)

    @contextlib.contextmanager
    def open(self, seekable: bool = False) -> Iterator[Any]:
        """The unpacked bytes. Any error while they are read names the file."""
        with about(self.path), contextlib.ExitStack() as stack:
            try:
                stream = stack.enter_context(open_raw(self.path))
                if self.packing == "zip":
                    archive = stack.enter_context(zipfile.ZipFile(stream))
                    stream = stack.enter_context(archive.open(_only_member(archive)))
                elif self.packing:
                    stream = stack.enter_context(pa.CompressedInputStream(stream, self.packing))
                if self.packing and seekable:
                    packed, stream = stream, stack.enter_context(tempfile.TemporaryFile())
                    shutil.copyfileobj(packed, stream)
                    stream.seek(0)
                yield stream
            except (OSError, EOFError, pa.ArrowException, zipfile.BadZipFile, zlib.error, NotImplementedError) as error:
                raise DataError(f"cannot be read: {' '.join(str(error).split())}") from None


def is_local(path: str) -> bool:
    return FileSystems.get_scheme(path) is None


def open_raw(path: str) -> Any:
    if is_local(path):
        return pa.OSFile(path) if os.path.isfile(path) else open(path, "rb")  # Arrow reads its own without the GIL
    stream = FileSystems.open(path, compression_type=CompressionTypes.UNCOMPRESSED)
    return stream if isinstance(stream, io.BufferedIOBase) else io.BufferedReader(stream)


def create(path: str) -> Any:
    return FileSystems.create(path, compression_type=CompressionTypes.UNCOMPRESSED)


def absolute(path: str) -> str:
    """Workers in other processes have other working folders."""
    return os.path.abspath(path) if is_local(path) else path


def find(patterns: Iterable[str]) -> list[File]:
    """The files that some paths, folders and globs stand for, each once, in order."""
    found: dict[str, File] = {}
    for pattern in patterns:
        try:
            files = _find(absolute(pattern))
        except (BeamIOError, ValueError, OSError) as error:
            raise UsageError(f"{pattern}: cannot be listed: {' '.join(str(error).split())}") from None
        if not files:
            raise UsageError(f"{pattern}: no such file, and no file matches it")
        found |= {file.path: file for file in files if file.path not in found}
    if not found:
        raise UsageError("no input was given")
    return list(found.values())


def _find(pattern: str) -> list[File]:
    if is_local(pattern) and os.path.exists(pattern) and not os.path.isdir(pattern):
        if not os.path.isfile(pattern):
            raise ValueError("input is read more than once, so it must be a file and not a pipe")
        return [File(pattern, os.path.getsize(pattern))]
    if is_local(pattern) and os.path.isdir(pattern):
        root = pattern
        paths = [os.path.join(folder, name) for folder, _, names in os.walk(root, followlinks=True) for name in names]
        matches = [(path, os.path.getsize(path)) for path in paths]
    else:
        is_glob = re.search(r"[*?\[]", pattern)
        root = pattern[: is_glob.start()].rpartition("/")[0] if is_glob else pattern.rstrip("/")
        matches = _match(pattern)
        if matches and not is_glob:
            return [File(*matches[0])]
        matches = matches or _match(pattern.rstrip("/") + "/**")
    files = []
    for path, size in sorted(matches):
        *folders, name = path[len(root) :].replace(os.sep, "/").strip("/").split("/")
        if not _is_hidden(name) and not any(_is_hidden(folder) and "=" not in folder for folder in folders):
            pairs = [tuple(map(urllib.parse.unquote, folder.split("=", 1))) for folder in folders if "=" in folder]
            files.append(File(path, size, tuple((key, value) for key, value in pairs)))
    return files


def _match(pattern: str) -> list[tuple[str, int]]:
    matches = FileSystems.match([pattern])[0].metadata_list
    return [(m.path, m.size_in_bytes) for m in matches if not m.path.endswith("/") and not os.path.isdir(m.path)]


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "_"))


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    if "[Content_Types].xml" in archive.namelist() or "mimetype" in archive.namelist():
        raise DataError("this is a spreadsheet; export it as CSV")
    members = [m for m in archive.infolist() if not m.is_dir() and not any(map(_is_hidden, m.filename.split("/")))]
    if len(members) != 1:
        raise DataError(f"a zip must hold one table, and this holds {listing(m.filename for m in members) or 'none'}")
    if members[0].flag_bits & 1:
        raise DataError("the zip is encrypted")
    return members[0]
