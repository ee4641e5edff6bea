"""An input file, opened whatever it is packed in."""

import contextlib
import dataclasses
import re
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.errors import DataError, about_file, listing, one_line
from beam_quantiles.io.tfrecord import framing

_SMALL_BYTES = 1 << 20
_PACKING_SIGNATURES = {
    "gzip": rb"\x1f\x8b\x08",
    "bz2": rb"BZh\d(1AY|\x17rE)",
    "zstd": rb"\x28\xb5\x2f\xfd",
    "zip": rb"PK\x03\x04",
}
_UNREADABLE = (
    OSError,
    EOFError,
    pa.ArrowException,
    zipfile.BadZipFile,
    zlib.error,
    NotImplementedError,
    UnicodeError,
)


@dataclasses.dataclass(frozen=True)
class File:
    """An input file.

    Attributes:
        path: Absolute, or a URI.
        size: In bytes, as it is stored.
        partitions: The key=value folders that it is in.
        packing: "gzip", "bz2", "zstd" or "zip", once it is `identified`.
        magic: Its first unpacked bytes, likewise.
        content: All its bytes, if it is `held`.
    """

    path: str
    size: int
    partitions: tuple[tuple[str, str], ...] = ()
    packing: str | None = None
    magic: bytes | None = None
    content: bytes | None = None

    def identified(self) -> "File":
        """The file with its `packing` and `magic` set."""
        if self.magic is not None or not self.size:
            return self
        with self.open() as stream:
            magic = stream.read(framing.HEADER)
        if self.packing is None:
            for packing, signature in _PACKING_SIGNATURES.items():
                # A record's length may spell a signature, but only a record has its checksum.
                if re.match(signature, magic) and not framing.starts_a_record(magic):
                    return dataclasses.replace(self, packing=packing).identified()
        return dataclasses.replace(self, magic=magic)

    def held(self) -> "File":
        """Identified; and if it is small, fetched whole, so that opening it again costs nothing."""
        if self.size > _SMALL_BYTES:
            return self.identified()
        with self.open() as stream:
            return File(self.path, self.size, content=stream.read()).identified()

    @contextlib.contextmanager
    def open(self, seekable: bool = False) -> Iterator[Any]:
        """A stream of the unpacked bytes. Any error while they are read names the file."""
        with about_file(self.path), contextlib.ExitStack() as stack:
            try:
                yield self._stream(stack, seekable)
            except _UNREADABLE as error:
                raise DataError(f"cannot be read: {one_line(error)}") from None

    def _stream(self, stack: contextlib.ExitStack, seekable: bool) -> Any:
        if self.content is None:
            buffer_size = 1 << 20 if self.packing else 1
            stored = stack.enter_context(storage.open_file(self.path, buffer_size))
        else:
            stored = pa.BufferReader(self.content)
        if not self.packing:
            return stored

        if self.packing == "zip":
            archive = stack.enter_context(zipfile.ZipFile(stored))
            unpacked = stack.enter_context(archive.open(_only_member(archive)))
        else:
            unpacked = stack.enter_context(pa.CompressedInputStream(stored, self.packing))
        if not seekable:
            return unpacked

        on_disk = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115, the stack closes it
        shutil.copyfileobj(unpacked, on_disk)
        on_disk.seek(0)
        return on_disk


def identified(files: Iterable[File]) -> list[File]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(File.identified, files))


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    if {"[Content_Types].xml", "mimetype"} & set(archive.namelist()):
        raise DataError("this is a spreadsheet; export it as CSV")
    is_hidden = re.compile(r"(^|/)[._]").search
    members = [
        member
        for member in archive.infolist()
        if not member.is_dir() and not is_hidden(member.filename)
    ]
    if len(members) != 1:
        names = listing(member.filename for member in members)
        raise DataError(f"a zip must hold one table, and this holds {names or 'none'}")
    [member] = members
    if member.flag_bits & 1:
        raise DataError("the zip is encrypted")
    return member
