"""What line-based formats share: ranges of a file, blocks of whole rows, and positions."""

import dataclasses
import itertools
import json
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles import limits
from beam_quantiles.columns import spelling
from beam_quantiles.columns.bad_rows import BadRow
from beam_quantiles.errors import (
    MIXED_COLUMN,
    NAME_THE_ENCODING,
    UNDECODED,
    DataError,
    about_column,
)
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Extent, Reading, Source
from beam_quantiles.io.text import cell_types, cells, decoding, numerals
from beam_quantiles.io.text.cell_types import CellType
from beam_quantiles.io.text.line_breaks import count_lines, last_line_end, line_ends

BLOCK_BYTES = 8 << 20
_CHECKED_FOR_NUL = 4_096  # the first bytes of a file
# In a range that starts further on, positions are given in bytes and not in lines.
_COUNT_LINES_UP_TO = 1 << 28
_NEAR_THE_TOP = 100  # lines
_A_WORD = re.compile(r"[^\W\d_]{2}")


class TextBlock(NamedTuple):
    data: bytes  # whole rows, in UTF-8
    offset: int  # in the file
    is_last: bool  # of the file
    line: int = 0  # the number of lines before it in its range


class Fault(NamedTuple):
    """What is wrong with a row. The column and value are empty if it is not one cell."""

    reason: str
    column: str = ""
    value: str = ""


Faults = dict[int, Fault]  # by row


class TextSource(Source):
    """A file of rows of text. It is split across workers unless compressed or transcoded.

    Attributes:
        data_start: The offset of the first row of data.
    """

    options_used: tuple[str, ...] = (
        *Source.options_used,
        "encoding",
        "types",
        "decimal",
        "date_order",
    )

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        """`start` is the file's first bytes."""
        super().__init__(file, options)
        self.data_start = 0
        self._encoding = decoding.encoding_of(options.encoding, start)
        # Of the range that is being read. The last two are found when a row is first reported.
        self._range_start = 0
        self._range_end = 0
        self._lines_before_range: int | None = None
        self._line_offsets: np.ndarray | None = None
        self._respelled: frozenset[str] = frozenset()

    def parse(self, block: TextBlock, columns: list[str], reading: Reading) -> pa.Table:
        """The table of the block's good rows. The others are rejected."""
        raise NotImplementedError

    def last_row_end(self, data: bytes) -> int:
        """Where the last whole row ends in data that starts at a row; 0 if none does."""
        return last_line_end(data)

    def first_row_start(self, window: bytes) -> int:
        """Where the first row begins in data that starts after a line break."""
        return 0

    def head(self, size: int) -> tuple[bytes, bool]:
        """The first bytes as UTF-8, and whether that is all."""
        with self.file.open() as stream:
            raw = stream.read(size)
            is_all = len(raw) < size or not stream.read(1)
            # A character that is cut in two would be marked in the decoder's last chunk.
            chunks = decoding.as_utf8([raw], self._encoding)
            data = b"".join(itertools.islice(chunks, None if is_all else 1))
            self._check_is_text(data[:_CHECKED_FOR_NUL])
            if not is_all and size >= limits.ROW_BYTES and not last_line_end(data):
                raise DataError(f"line 1 {limits.TOO_LONG}")
        return data, is_all

    def parts(self) -> list[Extent]:
        data_size = self.file.size - self.data_start
        count = 1
        if self.options.split_bytes and self._is_seekable and not self.options.skip_footer:
            count = max(round(data_size / self.options.split_bytes), 1)
        inner_edges = [self.data_start + data_size * i // count for i in range(1, count)]
        edges = [0, *inner_edges, self.file.size]
        return [Extent(start, end, end - start) for start, end in itertools.pairwise(edges)]

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        with self.file.open() as stream:
            size = None  # a compressed file's is not known
            if start > 0 or end < self.file.size:
                # Neighbours find their common edge by the same rule, so no row is lost or read
                # twice.
                start = self._first_row_after(stream, start)
                end = self._first_row_after(stream, end)
                size = end - start
                stream.seek(start)
            self._range_start = start
            self._range_end = end

            chunks = decoding.as_utf8(_chunks(stream, size), self._encoding)
            for block in self._blocks(chunks, start, reaches_end=end >= self.file.size):
                if self._is_seekable:
                    bytes_read = block.offset + len(block.data) - start
                    reading.done = bytes_read / max(end - start, 1)
                table = self.parse(block, columns, reading)
                self._check_decoded(table, block)
                yield table

    def position(self, block: TextBlock, line: int) -> str:
        """Where a line of a block is in its file, for a message. `line` counts from 0."""
        start = self._range_start
        line_in_range = block.line + line
        if start > _COUNT_LINES_UP_TO:
            if self._line_offsets is None:
                with self.file.open() as stream:
                    stream.seek(start)
                    ends = line_ends(stream.read(self._range_end - start))
                self._line_offsets = start + np.append(0, ends)
            return f"byte {self._line_offsets[line_in_range]}"

        if start and self._lines_before_range is None:
            with self.file.open() as stream:
                self._lines_before_range = count_lines(_chunks(stream, start))
        return f"line {(self._lines_before_range or 0) + line_in_range + 1}"

    def typed(
        self,
        text: Mapping[str, pa.Array],
        columns: list[str],
        delimiter: str = ",",
    ) -> tuple[dict[str, pa.Array], Faults]:
        """Columns of cells in their types, and the first fault of each row that has a bad cell."""
        arrays = {}
        faults: Faults = {}
        for name in columns:
            if name.endswith(RAW):
                arrays[name] = text[name.removesuffix(RAW)]
                continue
            at_head = self.cell_types.get(name, cell_types.EMPTY)
            cell_type = cells.refine(text[name], at_head, name, self.options, delimiter)
            arrays[name], bad = cells.convert(text[name], cell_type, self.options)
            if self._loses_spelling(text[name], arrays[name]):
                self._respelled |= {name}
            if not bad.any():
                continue

            cell_type = dataclasses.replace(cell_type, dtype=arrays[name].type)
            bad_cells = text[name].filter(bad)
            with about_column(name):
                numerals.check_no_large_integers(bad_cells, cell_type.dtype)
            for row, cell in zip(np.flatnonzero(bad).tolist(), bad_cells.to_pylist(), strict=True):
                faults.setdefault(row, Fault(cells.why_bad(cell, cell_type), name, cell))
        return arrays, faults

    def reject(
        self,
        reading: Reading,
        block: TextBlock,
        line: int,
        text: str,
        fault: Fault,
        advice: str = "",
    ) -> None:
        """Rejects the row whose `text` starts at a line of a block."""
        if UNDECODED in fault.value:
            raise self._not_decoded(f"column {fault.column!r}", fault.value)
        row = BadRow(
            file=self.file.path,
            position=self.position(block, line),
            column=fault.column,
            value=fault.value,
            reason=fault.reason,
            text=text.rstrip("\r\n"),
        )
        reading.reject(row, advice, self._kind_of(fault, block, line))

    def is_respelled(self, name: str) -> bool:
        """Whether reading may have made one value of cells that differ, as 1.1 and 1.10 do.

        Such a column is refused as a key or a category, as those would merge.
        """
        cell_type = self.cell_types.get(name, cell_types.EMPTY)
        if cell_type.kind == "key" or name in self.options.types:
            return False
        return name in self._respelled or self._head_is_respelled(name, cell_type)

    def _head_is_respelled(self, name: str, cell_type: CellType) -> bool:
        """Arrow's parser does not tell 1.1 from 1.10, so that goes for all fractions."""
        return bool(pa.types.is_floating(cell_type.dtype))

    def _loses_spelling(self, text: pa.Array, column: pa.Array) -> bool:
        """Whether these cells are respelled: fractions, or whole numbers such as 007."""
        if not pa.types.is_integer(column.type):
            return bool(pa.types.is_floating(column.type))
        numbers = text.filter(column.is_valid())
        return not cell_types.matches(numbers, rf"^\s*{spelling.INTEGER}\s*$").all()

    def _kind_of(self, fault: Fault, block: TextBlock, line: int) -> str | None:
        """`MIXED_COLUMN` lets the command leave the column out, if nobody asked for it.

        A word near the top of a file is more likely a fault that the user wants to mend.
        """
        is_far_down = self._range_start > 0 or block.line + line >= _NEAR_THE_TOP
        is_a_word = _A_WORD.search(fault.value) is not None
        is_among_percentages = self.cell_types.get(fault.column, cell_types.TEXT).percent
        return MIXED_COLUMN if (is_far_down and is_a_word) or is_among_percentages else None

    def advice(self, name: str) -> str:
        """For a cell that does not fit its column."""
        return (
            f"pass --na-values if it means missing, --types {name}=text if it is text, "
            f"--columns to leave {name} out"
        )

    @property
    def _is_seekable(self) -> bool:
        return not self.file.packing and self._encoding == "utf-8"

    def _check_is_text(self, start: bytes) -> None:
        if b"\0" not in start:
            return
        line = count_lines([start[: start.index(b"\0")]]) + 1
        advice = "for UTF-16 pass --encoding utf-16-le"
        if not self.options.format:
            advice += ", and if this is not text name its format with --format"
        raise DataError(f"line {line} has a NUL character; {advice}")

    def _check_decoded(self, table: pa.Table, block: TextBlock) -> None:
        """The names and cells that are used must all be valid in the file's encoding."""
        for name in table.column_names:
            if UNDECODED in name:
                raise self._not_decoded("the header", name.removesuffix(RAW))
        if UNDECODED.encode() not in block.data:
            return

        for name, column in zip(table.column_names, table.columns, strict=True):
            if pa.types.is_primitive(column.type):
                continue
            for cell in column.to_pylist():
                text = json.dumps(cell, ensure_ascii=False, default=str)
                if UNDECODED in text:
                    raise self._not_decoded(f"column {name.removesuffix(RAW)!r}", text.strip('"'))

    def _not_decoded(self, where: str, text: str) -> DataError:
        shown = text.replace(UNDECODED, "\N{REPLACEMENT CHARACTER}")
        return DataError(
            f"{where}: {shown!r:.80} is not valid {self._encoding}; {NAME_THE_ENCODING}"
        )

    def _first_row_after(self, stream: BinaryIO, offset: int) -> int:
        if not 0 < offset < self.file.size:
            return offset
        size = 1 << 18
        while size <= 2 * limits.ROW_BYTES:
            stream.seek(offset)
            window = stream.read(size)
            reaches_end = len(window) < size
            if b"\n" in window or b"\r" in window:  # far quicker than a search that fails
                line_break = re.search(rb"\r?\n|\r(?=[^\n])", window)
                # Half of the window is kept to tell rows from quoted text.
                if line_break and (reaches_end or line_break.end() <= size // 2):
                    line_start = line_break.end()
                    return offset + line_start + self.first_row_start(window[line_start:])
            if reaches_end:
                return self.file.size
            size *= 4
        raise DataError(f"the line at byte {offset} {limits.TOO_LONG}")

    def _blocks(
        self, chunks: Iterator[bytes], offset: int, reaches_end: bool
    ) -> Iterator[TextBlock]:
        """The blocks in the chunks of a range that starts at `offset`, without the header."""
        data = next(chunks, b"")
        line = 0
        header_size = self.data_start - offset
        if header_size > 0:
            while len(data) < header_size and (chunk := next(chunks, b"")):
                data += chunk
            line = count_lines([data[:header_size]])
            data = data[header_size:]
            offset = self.data_start

        for chunk in chunks:
            # A short last chunk joins the block before it, so that a footer is within one block.
            rows_end = self.last_row_end(data) if len(chunk) > BLOCK_BYTES // 4 else 0
            if rows_end:
                whole_rows = data[:rows_end]
                yield TextBlock(whole_rows, offset, False, line)
                data = data[rows_end:]
                offset += rows_end
                line += count_lines([whole_rows])
            data += chunk
            self._check_first_row(TextBlock(data, offset, False, line))

        if not data:
            return
        # With the space, a last CR ends its line.
        if not reaches_end and self.last_row_end(data + b" ") != len(data):
            raise DataError(
                f"near byte {offset + len(data)}, quoted text could not be told from rows, "
                "so the file cannot be split across workers; pass --split-bytes 0"
            )
        yield TextBlock(data, offset, reaches_end, line)

    def _check_first_row(self, block: TextBlock) -> None:
        if len(block.data) <= limits.ROW_BYTES:
            return
        longest_row = block.data[: limits.ROW_BYTES + len(b"\r\n")]
        if not self.last_row_end(longest_row):
            raise DataError(f"{self.position(block, 0)} {limits.TOO_LONG}; is a quote left open?")


def table_of(arrays: Mapping[str, Any], num_rows: int, dropped: Collection[int] = ()) -> pa.Table:
    """A table that has its number of rows even without columns, less the `dropped` ones."""
    if arrays and not dropped:
        return pa.table(arrays)
    keep = np.ones(num_rows, bool)
    keep[list(dropped)] = False
    table = pa.table({"": keep, **arrays})
    if dropped:
        table = table.filter(keep)
    return table.remove_column(0)


def _chunks(stream: BinaryIO, size: int | None) -> Iterator[bytes]:
    """The next `size` bytes, or all that are left."""
    while size is None or size > 0:
        chunk = stream.read(BLOCK_BYTES if size is None else min(BLOCK_BYTES, size))
        if not chunk:
            return
        if size is not None:
            size -= len(chunk)
        yield chunk
