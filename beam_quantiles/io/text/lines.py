"""What line-based formats share: ranges of a file, blocks of whole rows, and positions."""

import dataclasses
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.columns.values import is_list
from beam_quantiles.errors import DataError, about, warn
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, BadRow, Reading, Source
from beam_quantiles.io.text import cells
from beam_quantiles.io.text.decoding import Decoder

BLOCK_BYTES = 8 << 20
# What a block that has a bad row is cut into, and then the piece that has it.
_PIECE_BYTES = (1 << 18, 1 << 15)
# Bytes; in a range that starts further on, positions are given in bytes.
_COUNT_LINES_UP_TO = 1 << 28


class Block(NamedTuple):
    data: bytes  # whole rows, in UTF-8
    offset: int
    last: bool  # of the file
    line: int = 0  # the number of lines before it in its range


def line_ends(data: bytes) -> np.ndarray:
    """The offset after each line break: LF, CR LF, or CR alone."""
    return np.flatnonzero(_is_line_end(data)) + 1


def split_lines(text: str) -> pa.Array:
    """Without their line breaks, and without a byte order mark."""
    text = text.removeprefix("\ufeff")
    return pc.split_pattern(
        pa.array([text.replace("\r\n", "\n").replace("\r", "\n")]), "\n"
    ).flatten()


class TextSource(Source):
    """A file of rows of text. It is split across workers if it is neither packed nor transcoded."""

    options_used: tuple[str, ...] = (
        *Source.options_used,
        "encoding",
        "types",
        "decimal",
        "date_order",
    )

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options)
        self._decoder = Decoder(options.encoding, start)
        self.data_start = 0  # the offset of the first row of data
        self._range = 0, 0  # the part that is being read
        self._known: Any = None  # the number of lines before it, or the offset of each line in it
        # Whether the last block had to be cut up, so that the next is likely to be.
        self._wary = False

    def head(self, size: int) -> tuple[bytes, bool]:
        """The first bytes as UTF-8, and whether that is all."""
        with self.file.open() as stream:
            raw = stream.read(size)
            whole = len(raw) < size or not stream.read(1)
            chunks = itertools.islice(self._decoder.chunks([raw]), None if whole else 1)
            data = b"".join(data for data, _ in chunks)
            if not whole and size >= limits.ROW_BYTES and not TextSource.last_row_end(self, data):
                raise DataError(f"line 1 {limits.TOO_LONG}")
        return data, whole

    def last_row_end(self, data: bytes) -> int:
        """Where the last whole row ends in data that starts at a row; 0 if none does."""
        return max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data) - 1)) + 1

    def first_row_start(self, window: bytes) -> int:
        """Where the first row begins in data that starts after a line break."""
        return 0

    def quickly(self, block: Block, columns: list[str]) -> pa.Table | None:
        """The block's table, or None if some row may be bad or is unusual."""
        raise NotImplementedError

    def carefully(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        """The table of the block's good rows. The others are rejected."""
        raise NotImplementedError

    def parse(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        """As `carefully`, which is spent only on the few kilobytes around each row
        that needs it.
        """
        if not self._wary and (table := self.quickly(block, columns)) is not None:
            return table
        trial, self._wary = Reading(reading.tolerant), False
        try:
            tables = list(self._in_pieces(block, columns, trial, _PIECE_BYTES))
        except DataError:  # such as an open date order, which another piece may settle
            tables = []
        if not tables or any(table.schema != tables[0].schema for table in tables):
            return self.carefully(block, columns, reading)
        reading.bad_rows += trial.bad_rows
        reading.counts += trial.counts
        # Arrow counts no rows in tables without columns that it joins.
        return (
            pa.concat_tables(tables)
            if tables[0].num_columns
            else without_rows({}, sum(map(len, tables)), ())
        )

    def parts(self) -> list[tuple[int, int, int]]:
        size, count = self.file.size, 1
        if self.options.split_bytes and self._seekable and not self.options.skip_footer:
            count = max(round((size - self.data_start) / self.options.split_bytes), 1)
        edges = [
            0,
            *(self.data_start + (size - self.data_start) * i // count for i in range(1, count)),
            size,
        ]
        return [(start, end, end - start) for start, end in itertools.pairwise(edges)]

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        with self.file.open() as stream:
            at_end, limit = end >= self.file.size, None
            if start or not at_end:
                # Neighbours find their common edge by the same rule, so no row is lost or read
                # twice.
                start, limit = (self._edge(stream, offset) for offset in (start, end))
                at_end = limit >= self.file.size
                stream.seek(start)
            self._range = start, limit or end
            chunks = self._decoded(_read(stream, None if limit is None else limit - start))
            for block in self._blocks(chunks, start, at_end):
                if self._seekable:
                    reading.done = (block.offset + len(block.data) - start) / max(
                        (limit or end) - start, 1
                    )
                yield self.parse(block, columns, reading)

    def position(self, block: Block, line: int) -> str:
        """For a line of a block, counted from 0.

        What it takes to tell is read once for each range.
        """
        (start, end), line = self._range, block.line + line
        if self._known is None and start:
            with self.file.open() as stream:
                if start > _COUNT_LINES_UP_TO:
                    stream.seek(start)
                    self._known = start + np.append(0, line_ends(stream.read(end - start)))
                else:
                    self._known = _count_lines(_read(stream, start))
        return (
            f"byte {self._known[line]}"
            if start > _COUNT_LINES_UP_TO
            else f"line {(self._known or 0) + line + 1}"
        )

    def typed(
        self, text: dict[str, pa.Array], columns: list[str], delimiter: str = ","
    ) -> tuple[dict[str, Any], dict[int, Any]]:
        """Columns of cells in their types, and for each row with a bad cell: its column, value and
        fault.
        """
        arrays, faults = {}, dict[int, Any]()
        for name in columns:
            if name.endswith(RAW):
                arrays[name] = text[name.removesuffix(RAW)]
                continue
            spec = cells.refine(
                text[name], self.specs.get(name, cells.EMPTY), name, self.options, delimiter
            )
            arrays[name], bad = cells.convert(text[name], spec, self.options)
            if bad.any():
                spelled = text[name].filter(bad)
                with about(f"column {name!r}"):
                    cells.check_mixing(spelled, arrays[name].type)
                for row, cell in zip(
                    np.flatnonzero(bad).tolist(), spelled.to_pylist(), strict=True
                ):
                    faults.setdefault(
                        row,
                        (name, cell, dataclasses.replace(spec, type=arrays[name].type).fault(cell)),
                    )
        return arrays, faults

    def bad_row(self, block: Block, line: int, text: str, fault: tuple[str, str, str]) -> BadRow:
        return BadRow(self.file.path, self.position(block, line), *fault, text.rstrip("\r\n"))

    @property
    def _seekable(self) -> bool:
        return not self.file.packing and self._decoder.encoding == "utf-8"

    def _decoded(self, raw: Iterator[bytes]) -> Iterator[bytes]:
        for data, mended in self._decoder.chunks(raw):
            if mended:
                warn(
                    f"{self.file.path}: what is not UTF-8 in it is read as Windows-1252; "
                    "--encoding names another"
                )
            yield data

    def _in_pieces(
        self, block: Block, columns: list[str], reading: Reading, sizes: tuple[int, ...]
    ) -> Iterator[pa.Table]:
        start, line, tried, refused = 0, block.line, 0, 0
        while start < len(block.data):
            worthwhile = bool(sizes) and refused < 3 + tried // 2
            size = self.last_row_end(block.data[start : start + sizes[0]]) if worthwhile else 0
            data = block.data[start : start + size if size else None]
            piece = Block(
                data,
                block.offset + start,
                block.last and start + len(data) == len(block.data),
                line,
            )
            if not size:
                yield self.carefully(piece, columns, reading)
            elif (table := self.quickly(piece, columns)) is not None:
                yield table
            else:
                self._wary, refused = True, refused + 1
                yield from self._in_pieces(piece, columns, reading, sizes[1:])
            start, line, tried = start + len(data), line + _count_lines([data]), tried + 1

    def _edge(self, stream: Any, offset: int) -> int:
        """The start of the first row after `offset`."""
        if not 0 < offset < self.file.size:
            return offset
        size = 1 << 18
        while size <= 2 * limits.ROW_BYTES:
            stream.seek(offset)
            window = stream.read(size)
            found = (
                re.search(rb"\r?\n|\r(?=[^\n])", window)
                if b"\n" in window or b"\r" in window
                else None
            )
            if found and (len(window) < size or found.end() <= size // 2):
                return offset + found.end() + self.first_row_start(window[found.end() :])
            if len(window) < size:
                return self.file.size
            size *= 4
        raise DataError(f"the line at byte {offset} {limits.TOO_LONG}")

    def _blocks(self, chunks: Iterator[bytes], offset: int, at_end: bool) -> Iterator[Block]:
        data, line = next(chunks, b""), 0
        while offset + len(data) < self.data_start and (more := next(chunks, b"")):
            data += more
        if offset < self.data_start:
            line = _count_lines([data[: self.data_start - offset]])
            data, offset = data[self.data_start - offset :], self.data_start
        for chunk in chunks:
            # A short last chunk joins the block before it, so that a footer is within one block.
            if len(chunk) > BLOCK_BYTES // 4 and (cut := self.last_row_end(data)):
                yield Block(whole_rows := data[:cut], offset, False, line)
                data, offset, line = data[cut:], offset + cut, line + _count_lines([whole_rows])
            data += chunk
            self._check_length(Block(data, offset, False, line))
        if data and not at_end and self.last_row_end(data + b" ") != len(data):
            raise DataError(
                f"near byte {offset + len(data)}, quoted text could not be told from rows, "
                "so the file cannot be split across workers; pass --split-bytes 0"
            )
        if data:
            yield Block(data, offset, at_end, line)

    def _check_length(self, block: Block) -> None:
        """Refuses a block whose first row is too long."""
        if len(block.data) > limits.ROW_BYTES and not self.last_row_end(
            block.data[: limits.ROW_BYTES + 2]
        ):
            raise DataError(f"{self.position(block, 0)} {limits.TOO_LONG}; is a quote left open?")


def without_rows(arrays: dict[str, Any], size: int, dropped: Any) -> pa.Table:
    """A table of `size` rows, even if it has no columns, less some of them."""
    if arrays and not dropped:
        return pa.table(arrays)
    keep = np.ones(size, bool)
    keep[list(dropped)] = False
    table = pa.table({"": keep, **arrays})
    return (table if keep.all() else table.filter(keep)).remove_column(0)


def may_have_changed(table: pa.Table, block: Block) -> bool:
    """Arrow reads 1e999 as infinity, and rounds a whole number among floats."""
    largest = max(map(_largest_float, table.columns), default=0.0)
    if not 2**53 <= largest < np.inf:
        return largest == np.inf
    return bool(
        pc.match_substring_regex(
            pa.scalar(block.data, pa.large_binary()), r"(^|[^.\d])\d{16}"
        ).as_py()
    )


def _largest_float(column: pa.ChunkedArray) -> float:
    if is_list(column.type):
        return _largest_float(pc.list_flatten(column))
    if not pa.types.is_floating(column.type):
        return 0.0
    arrays = (chunk.to_numpy(zero_copy_only=False) for chunk in getattr(column, "chunks", [column]))
    return max(
        (max(np.fmax.reduce(each, initial=0), -np.fmin.reduce(each, initial=0)) for each in arrays),
        default=0,
    )


def _read(stream: Any, limit: int | None) -> Iterator[bytes]:
    while chunk := stream.read(BLOCK_BYTES if limit is None else max(min(BLOCK_BYTES, limit), 0)):
        limit = None if limit is None else limit - len(chunk)
        yield chunk


def _is_line_end(data: bytes) -> np.ndarray:
    raw = np.frombuffer(data, np.uint8)
    ends = raw == 10
    if b"\r" in data:
        ends[:-1] |= (raw[:-1] == 13) & ~ends[1:]
    return ends


def _count_lines(chunks: Any) -> int:
    """In chunks that together end where a line does."""
    count, after_cr = 0, False
    for chunk in chunks:
        count += int(np.count_nonzero(_is_line_end(chunk))) - (after_cr and chunk.startswith(b"\n"))
        count += (after_cr := chunk.endswith(b"\r"))
    return count
