"""What line-based formats share: decoding, ranges of a file, blocks of whole rows, and positions."""

import codecs
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.core.errors import DataError
from beam_quantiles.io import cells
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, BadRow, Reading, Source

BLOCK_BYTES = 8 << 20
_LONGEST_ROW = 256 << 20
_COUNT_LINES_UP_TO = 1 << 28  # bytes; a position further on is given in bytes
_MARKS = {codecs.BOM_UTF32_LE: "utf-32", codecs.BOM_UTF16_LE: "utf-16", codecs.BOM_UTF16_BE: "utf-16"}


class Block(NamedTuple):
    data: bytes  # whole rows, in UTF-8 unless the file lied about it
    offset: int
    last: bool  # of the file


def detect_encoding(start: bytes) -> str:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    if start[:64].count(0) > len(start[:64]) // 4:
        return "utf-16-le" if start[1:64:2].count(0) > start[:64:2].count(0) else "utf-16-be"
    try:
        codecs.getincrementaldecoder("utf-8")().decode(start, final=len(start) < 4096)
    except UnicodeDecodeError:
        return "cp1252"
    return "utf-8"


def line_ends(data: bytes) -> np.ndarray:
    """The offset after each line break: LF, CR LF, or CR alone."""
    raw = np.frombuffer(data, np.uint8)
    ends = raw == 10
    if b"\r" in data:
        ends[:-1] |= (raw[:-1] == 13) & ~ends[1:]
    return np.flatnonzero(ends) + 1


def split_lines(text: str) -> pa.Array:
    """Without their line breaks, and without a byte order mark."""
    text = text.removeprefix("\ufeff")
    return pc.split_pattern(pa.array([text.replace("\r\n", "\n").replace("\r", "\n")]), "\n").flatten()


class TextSource(Source):
    """A file of rows of text. It is split across workers if it is neither packed nor transcoded."""

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options)
        self.encoding = codecs.lookup(options.encoding or detect_encoding(start)).name.removesuffix("-sig")
        self.data_start = 0  # the offset of the first row of data
        self._may_be_cp1252 = options.encoding is None and start.isascii()
        self._lines_before: tuple[int, int] = (0, 0)

    def head(self, size: int) -> tuple[bytes, bool]:
        """The first bytes as UTF-8, and whether that is all."""
        with self.file.open() as stream:
            chunks = self._chunks(stream, size)
            data = next(chunks, b"")
            return data, len(data) < size // 4 or not next(chunks, b"")

    def last_row_end(self, data: bytes) -> int:
        """Where the last whole row ends in data that starts at a row; 0 if none does."""
        return max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data) - 1)) + 1

    def first_row_start(self, window: bytes) -> int:
        """Where the first row begins in data that starts after a line break."""
        return 0

    def parse(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        raise NotImplementedError

    def parts(self) -> list[tuple[int, int, int]]:
        size, count = self.file.size, 1
        if self.options.split_bytes and self._seekable and not self.options.skip_footer:
            count = max(round((size - self.data_start) / self.options.split_bytes), 1)
        edges = [0, *(self.data_start + (size - self.data_start) * i // count for i in range(1, count)), size]
        return [(start, end, end - start) for start, end in itertools.pairwise(edges)]

    def read(self, start: int, end: int, columns: list[str], reading: Reading) -> Iterator[pa.Table]:
        with self.file.open() as stream:
            at_end, limit = end >= self.file.size, None
            if start or not at_end:
                # Neighbours find their common edge by the same rule, so no row is lost or read twice.
                start, limit = (self._edge(stream, offset) for offset in (start, end))
                at_end = limit >= self.file.size
                stream.seek(start)
            chunks = self._chunks(stream, BLOCK_BYTES, None if limit is None else limit - start)
            for block in self._blocks(chunks, start, at_end):
                if self._seekable:
                    reading.done = (block.offset + len(block.data) - start) / max((limit or end) - start, 1)
                yield self.parse(block, columns, reading)

    def decoded(self, block: Block) -> str:
        try:
            return block.data.decode()
        except UnicodeDecodeError as error:
            if self._may_be_cp1252:  # its head was plain ASCII, which is both
                return block.data.decode("cp1252", "backslashreplace")
            where = self.position(block, len(line_ends(block.data[: error.start + 1])))
            raise DataError(f"{where} is not valid UTF-8; name the file's encoding with --encoding") from None

    def position(self, block: Block, line: int) -> str:
        """For a line of a block, counted from 0."""
        if block.offset > _COUNT_LINES_UP_TO:
            return f"byte {block.offset + (int(line_ends(block.data)[line - 1]) if line else 0)}"
        if self._lines_before[0] != block.offset:
            with self.file.open() as stream:
                count, left, after_cr = 0, block.offset, False
                for chunk in self._chunks(stream, BLOCK_BYTES):
                    piece, left = chunk[:left], left - len(chunk)
                    count += piece.count(b"\n") + piece.count(b"\r") - piece.count(b"\r\n")
                    count, after_cr = count - (after_cr and piece.startswith(b"\n")), piece.endswith(b"\r")
                    if left <= 0:
                        break
            self._lines_before = block.offset, count
        return f"line {self._lines_before[1] + line + 1}"

    def typed(
        self, text: dict[str, pa.Array], columns: list[str], delimiter: str = ","
    ) -> tuple[dict[str, Any], dict[int, Any]]:
        """Columns of cells in their types, and for each row with a bad cell: its column, value and fault."""
        arrays, faults = {}, dict[int, Any]()
        for name in columns:
            if name.endswith(RAW):
                arrays[name] = text[name.removesuffix(RAW)]
                continue
            spec = cells.refine(text[name], self.specs.get(name, cells.EMPTY), name, self.options, delimiter)
            arrays[name], bad = cells.convert(text[name], spec, self.options)
            for row in np.flatnonzero(bad).tolist():
                faults.setdefault(row, (name, text[name][row].as_py(), spec.fault))
        return arrays, faults

    def bad_row(self, block: Block, line: int, text: str, fault: tuple[str, str, str]) -> BadRow:
        return BadRow(self.file.path, self.position(block, line), *fault, text.rstrip("\r\n"))

    @property
    def _seekable(self) -> bool:
        return not self.file.packing and self.encoding == "utf-8"

    def _chunks(self, stream: Any, size: int, limit: int | None = None) -> Iterator[bytes]:
        decoder = None if self.encoding == "utf-8" else codecs.getincrementaldecoder(self.encoding)()
        try:
            while chunk := stream.read(size if limit is None else max(min(size, limit), 0)):
                limit = None if limit is None else limit - len(chunk)
                yield decoder.decode(chunk).encode() if decoder else chunk
            if decoder:
                decoder.decode(b"", final=True)
        except UnicodeError:
            raise DataError(f"it is not valid {self.encoding} text; name its encoding with --encoding") from None

    def _edge(self, stream: Any, offset: int) -> int:
        """The start of the first row after `offset`."""
        if not 0 < offset < self.file.size:
            return offset
        size = 1 << 18
        while True:
            stream.seek(offset)
            window = stream.read(size)
            found = re.search(rb"\r?\n|\r(?=[^\n])", window)
            if found and (len(window) < size or found.end() < size // 2):
                return offset + found.end() + self.first_row_start(window[found.end() :])
            if len(window) < size:
                return self.file.size
            size *= 4

    def _blocks(self, chunks: Iterator[bytes], offset: int, at_end: bool) -> Iterator[Block]:
        data = next(chunks, b"")
        while offset + len(data) < self.data_start and (more := next(chunks, b"")):
            data += more
        if offset < self.data_start:
            data, offset = data[self.data_start - offset :], self.data_start
        for chunk in chunks:
            # A short last chunk joins the block before it, so that a footer is within one block.
            if len(chunk) > BLOCK_BYTES // 4 and (cut := self.last_row_end(data)):
                yield Block(data[:cut], offset, False)
                data, offset = data[cut:], offset + cut
            data += chunk
            if len(data) > _LONGEST_ROW:
                raise DataError(f"{self.position(Block(data, offset, False), 0)} does not end; is a quote left open?")
        if data and not at_end and self.last_row_end(data + b" ") != len(data):
            raise DataError(
                f"near byte {offset + len(data)}, quoted text could not be told from rows, "
                "so the file cannot be split across workers; pass --split-bytes 0"
            )
        if data:
            yield Block(data, offset, at_end)


def without_rows(arrays: dict[str, Any], size: int, dropped: Any) -> pa.Table:
    """A table of `size` rows, even if it has no columns, less some of them."""
    keep = np.ones(size, bool)
    keep[list(dropped)] = False
    table = pa.table({"": keep, **arrays})
    return (table if keep.all() else table.filter(keep)).remove_column(0)


def has_infinity(column: pa.ChunkedArray) -> bool:
    """Arrow reads 1e999 as infinity, so such a column needs a closer look."""
    return pa.types.is_floating(column.type) and bool(pc.any(pc.is_inf(column)).as_py())
