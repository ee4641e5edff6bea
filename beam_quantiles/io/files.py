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
from beam_quantiles.errors import DataError, about, listing

SMALL = 1 << 20  # bytes
_PACKINGS = {
    rb"\x1f\x8b": "gzip",
    rb"BZh\d(1AY|\x17rE)": "bz2",
    rb"\x28\xb5\x2f\xfd": "zstd",
    rb"PK\x03\x04": "zip",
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
    path: str
    size: int
    partitions: tuple[tuple[str, str], ...] = ()  # the key=value folders that it is in
    packing: str | None = None
    magic: bytes | None = None  # its first unpacked bytes, once it is identified
    content: bytes | None = None  # all its bytes, if it is `held`

    def identified(self) -> "File":
        """The file with its `packing` and `magic` set."""
        if self.magic is not None or not self.size:
            return self
        with self.open() as stream:
            start = stream.read(8)
        if not self.packing and (
            packing := next((p for magic, p in _PACKINGS.items() if re.match(magic, start)), "")
        ):
            return dataclasses.replace(self, packing=packing).identified()
        return dataclasses.replace(self, magic=start)

    def held(self) -> "File":
        """Identified; and if it is small, fetched whole, so that opening it again costs nothing."""
        if self.size > SMALL:
            return self.identified()
        with self.open() as stream:
            return File(self.path, self.size, content=stream.read()).identified()

    @contextlib.contextmanager
    def open(self, seekable: bool = False) -> Iterator[Any]:
        """The unpacked bytes. Any error while they are read names the file."""
        with about(self.path), contextlib.ExitStack() as stack:
            try:
                if self.content is None:
                    stream = stack.enter_context(
                        storage.open_file(self.path, 1 << 20 if self.packing else 1)
                    )
                else:
                    stream = pa.BufferReader(self.content)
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
            except _UNREADABLE as error:
                raise DataError(f"cannot be read: {' '.join(str(error).split())}") from None


def identified(files: Iterable[File]) -> list[File]:
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(File.identified, files))


def _only_member(archive: zipfile.ZipFile) -> zipfile.ZipInfo:
    if "[Content_Types].xml" in archive.namelist() or "mimetype" in archive.namelist():
        raise DataError("this is a spreadsheet; export it as CSV")
    members = [
        m for m in archive.infolist() if not m.is_dir() and not re.search(r"(^|/)[._]", m.filename)
    ]
    if len(members) != 1:
        raise DataError(
            "a zip must hold one table, and this holds "
            f"{listing(m.filename for m in members) or 'none'}"
        )
    if members[0].flag_bits & 1:
        raise DataError("the zip is encrypted")
    return members[0]
