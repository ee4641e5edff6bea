"""CSV and TSV. Arrow parses each block; only the rows that it refuses are looked at one by one."""

import codecs
import dataclasses
import re
from collections.abc import Container, Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.errors import DataError, about_file
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading
from beam_quantiles.io.text import arrow_csv, cell_types, cells, dialect, footers, quoting
from beam_quantiles.io.text.line_breaks import count_lines, last_line_end, line_ends
from beam_quantiles.io.text.lines import Fault, TextBlock, TextSource, table_of
from beam_quantiles.io.text.quoting import Row

# The head grows only while it has too few lines, or leaves a date or a decimal mark open.
_HEAD_BYTES = (1 << 18, 1 << 22, 1 << 25)
_ENOUGH_LINES = 40
# What a block that has a bad row is cut into, and then the piece that has it.
_PIECE_BYTES = (1 << 18, 1 << 15)
_SEVERAL_LINES = re.compile(r"(?:\r\n?+|\n).*[\r\n]")


class Delimited(TextSource):
    holds = "cells"
    options_used = tuple(field.name for field in dataclasses.fields(ReadOptions))

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        self._last_block_was_cut = False  # so that the next is likely to be
        for size in _HEAD_BYTES:
            head, is_all = self.head(size)
            has_enough_lines = head.count(b"\n") + head.count(b"\r") > _ENOUGH_LINES
            if not (is_all or has_enough_lines or size == _HEAD_BYTES[-1]):
                continue
            with about_file(file.path):
                sample = self._learn_layout(head, is_all)
                self._learn_types(sample)
            if is_all or not any(each.ambiguous_cell for each in self.cell_types.values()):
                break

    def last_row_end(self, data: bytes) -> int:
        if b'"' not in data:
            return last_line_end(data)
        ends = quoting.row_ends(data, self.dialect.delimiter, self.dialect.spaced)
        return int(ends.max(initial=0))

    def first_row_start(self, window: bytes) -> int:
        layout = self.dialect
        return quoting.first_row_start(window, layout.delimiter, layout.spaced, layout.width)

    def parse(self, block: TextBlock, columns: list[str], reading: Reading) -> pa.Table:
        block = self._squeezed(block)
        if block.is_last:
            block = self._without_footer(block, reading)
        if not self._last_block_was_cut:
            table = self._quickly(block, columns)
            if table is not None:
                return table

        # Care is spent only on the few kilobytes around each row that needs it.
        self._last_block_was_cut = False
        trial = Reading(reading.tolerant)
        try:
            tables = list(self._in_pieces(block, columns, trial, _PIECE_BYTES))
        except DataError:  # such as an open date order, which another piece may settle
            tables = []
        if not tables or any(table.schema != tables[0].schema for table in tables):
            return self._carefully(block, columns, reading)
        reading.bad_rows += trial.bad_rows
        reading.counts += trial.counts
        if not columns:  # Arrow would count no rows in them
            return table_of({}, sum(map(len, tables)))
        return pa.concat_tables(tables)

    def read_alike(self, file: File, columns: list[str]) -> pa.Table | None:
        """Another small file, with this one's header and types. None if it needs its own look."""
        data = file.content
        if not data or not self._header or self.dialect.aligned or self.options.skip_footer:
            return None
        if not data.startswith(self._header) or not data.isascii():
            return None
        block = TextBlock(data[self.data_start :], self.data_start, is_last=True)
        if footers.may_end_in_a_total(block.data):
            return None
        return self._quickly(block, columns)

    # The head of the file.

    def _learn_layout(self, head: bytes, is_all: bool) -> TextBlock:
        """Returns the head's whole rows of data."""
        if not is_all:
            head = head[: last_line_end(head)]
        text = head.decode().removeprefix("\ufeff")
        self.dialect = dialect.sniff(text, self.options)
        limits.check_columns(self.dialect.width)
        self.row_names = self.dialect.names[0] if self.dialect.has_row_names else None

        mark_size = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        line_starts = [mark_size, *line_ends(head).tolist(), len(head)]
        self.data_start = line_starts[min(self.dialect.lines_before_data, len(line_starts) - 1)]
        self._header = head[: self.data_start]

        data = head[self.data_start :]
        if not is_all:
            data = data[: self.last_row_end(data + b" ")]  # so that a last CR ends its line
        sample = self._squeezed(TextBlock(data, self.data_start, is_all))
        if is_all and self.options.skip_footer:
            sample = self._without_footer(sample, Reading(tolerant=True))
        return sample

    def _learn_types(self, sample: TextBlock) -> None:
        names = list(self.dialect.names)
        self._keeps_blank_rows = True
        self._decimal_mark = "."
        table = self._by_arrow(sample, names)
        if table is None:
            text = self._text_columns(self._rows(sample, Reading(tolerant=True)), names)
        else:
            text = {name: table[name].combine_chunks() for name in names}

        inferred = []
        for name in names:
            declared = self.options.types.get(name)
            inferred.append(cells.infer(text[name], self.options, declared, self.dialect.delimiter))
        settled = cell_types.share_conventions(inferred)
        self.cell_types = dict(zip(names, settled, strict=True))

        marks = [each.convention for each in settled if each.kind == "number" and each.convention]
        self._decimal_mark = marks[0] if marks else "."
        if self.options.blank_rows:
            self._keeps_blank_rows = self.options.blank_rows == "keep"
        else:
            self._keeps_blank_rows = _all_have_gaps(text.values())

    # Blocks.

    def _quickly(self, block: TextBlock, columns: list[str]) -> pa.Table | None:
        """The block's table, or None if some row may be bad or is unusual."""
        names = _names_in_file(columns)
        typed_by_arrow = {
            name for name in columns if name + RAW not in columns and self._arrow_can_type(name)
        }
        if arrow_csv.may_have_hexadecimals(block.data):
            typed_by_arrow = {
                name
                for name in typed_by_arrow
                if not pa.types.is_integer(self.cell_types[name].dtype)
            }
        if any(self.cell_types[name].keeps_zeros for name in typed_by_arrow):
            padded = arrow_csv.columns_with_leading_zeros(block.data, self.dialect)
            typed_by_arrow -= {name for name in padded if self.cell_types[name].keeps_zeros}
        table = self._by_arrow(block, names, typed_by_arrow)
        if table is None:
            return None
        text = {name: table[name].combine_chunks() for name in names if name not in typed_by_arrow}
        others = [name for name in columns if name not in typed_by_arrow]
        arrays, faults = self.typed(text, others, self.dialect.delimiter)
        if faults:
            return None
        arrays |= {name: table[name] for name in typed_by_arrow}
        return table_of({name: arrays[name] for name in columns}, table.num_rows)

    def _in_pieces(
        self,
        block: TextBlock,
        columns: list[str],
        reading: Reading,
        piece_sizes: tuple[int, ...],
    ) -> Iterator[pa.Table]:
        """A piece that cannot be read quickly is cut into pieces of the next size."""
        start = 0
        line = block.line
        num_tried = 0
        num_refused = 0
        while start < len(block.data):
            size = 0
            # Once half of the pieces are refused, Python is sooner done with all the rest.
            is_worth_cutting = piece_sizes and num_refused < 3 + num_tried // 2
            if is_worth_cutting:
                size = self.last_row_end(block.data[start : start + piece_sizes[0]])
            end = start + size if size else len(block.data)
            is_last = block.is_last and end == len(block.data)
            piece = TextBlock(block.data[start:end], block.offset + start, is_last, line)

            table = self._quickly(piece, columns) if size else None
            if table is not None:
                yield table
            elif size:
                self._last_block_was_cut = True
                num_refused += 1
                yield from self._in_pieces(piece, columns, reading, piece_sizes[1:])
            else:
                yield self._carefully(piece, columns, reading)
            start = end
            line += count_lines([piece.data])
            num_tried += 1

    def _carefully(self, block: TextBlock, columns: list[str], reading: Reading) -> pa.Table:
        """The table of the block's good rows. The others are rejected."""
        names = _names_in_file(columns)
        delimiter = self.dialect.delimiter
        table = self._by_arrow(block, names)
        if table is not None:
            text = {name: table[name].combine_chunks() for name in names}
            arrays, faults = self.typed(text, columns, delimiter)
            if not faults:
                return table_of(arrays, table.num_rows)
            edges = np.union1d([0, len(block.data)], quoting.row_ends(block.data, delimiter, False))
            # If Arrow passed over no blank line, its rows can be found.
            if len(edges) == table.num_rows + 1:
                lines = line_ends(block.data).searchsorted(edges, "right")
                for i, fault in sorted(faults.items()):
                    row_text = block.data[edges[i] : edges[i + 1]].decode()
                    # The names stand in for its cells, of which only the number is used.
                    row = Row(list(self.dialect.names), int(lines[i]), row_text)
                    self._reject(block, row, fault, reading)
                return table_of(arrays, table.num_rows, faults)

        rows = self._rows(block, reading)
        arrays, faults = self.typed(self._text_columns(rows, names), columns, delimiter)
        for i, fault in sorted(faults.items()):
            self._reject(block, rows[i], fault, reading)
        return table_of(arrays, len(rows), faults)

    def _squeezed(self, block: TextBlock) -> TextBlock:
        if not self.dialect.aligned:
            return block
        return block._replace(data=quoting.squeezed(block.data.decode()).encode())

    def _arrow_can_type(self, name: str) -> bool:
        cell_type = self.cell_types.get(name, cell_types.TEXT)
        if cell_type.percent:
            return False
        if cell_type.convention is not None:
            return cell_type.kind == "number" and cell_type.convention == self._decimal_mark
        if cell_type.kind == "number":
            return bool(pa.types.is_integer(cell_type.dtype))
        return cell_type.kind == "time"

    def _by_arrow(
        self, block: TextBlock, names: list[str], typed: Container[str] = ()
    ) -> pa.Table | None:
        """The `typed` columns in their types, and the others as text."""
        dtypes = {
            name: self.cell_types[name].dtype if name in typed else pa.string() for name in names
        }
        return arrow_csv.parse(
            block,
            self.dialect,
            dtypes,
            missing_words=cell_types.missing_words(self.options),
            decimal_mark=self._decimal_mark,
            keeps_blank_rows=self._keeps_blank_rows,
        )

    # Single rows.

    def _rows(self, block: TextBlock, reading: Reading) -> list[Row]:
        """The rows with a cell for each name. Blank ones are counted, malformed ones rejected."""
        layout = self.dialect
        rows = []
        for row in quoting.split_rows(block.data.decode(), layout.delimiter, layout.spaced):
            if self._is_blank(row):
                # An empty line is no row, except in a file of one column.
                reading.counts["blank_rows"] += bool(row.text.strip()) or len(layout.names) == 1
                continue
            reason = _why_malformed(row, layout)
            if reason:
                self._reject(block, row, Fault(reason), reading)
            else:
                rows.append(row if row.cells else row._replace(cells=[""]))
        return rows

    def _is_blank(self, row: Row) -> bool:
        """Whether it has only empty cells, and those are not missing values."""
        if row.cells is None or "".join(row.cells).strip():
            return False
        if len(self.dialect.names) > 1:
            return not self._keeps_blank_rows or row.width < len(self.dialect.names)
        if self.options.blank_rows:
            return self.options.blank_rows == "skip"
        return '"' not in row.text

    def _text_columns(self, rows: list[Row], names: Iterable[str]) -> dict[str, pa.Array]:
        positions = {name: i for i, name in enumerate(self.dialect.names)}
        cells_by_row = [row.cells or [] for row in rows]
        columns = {}
        for name in names:
            position = positions[name]
            columns[name] = pa.array([row[position] for row in cells_by_row], pa.string())
        return columns

    def _reject(self, block: TextBlock, row: Row, fault: Fault, reading: Reading) -> None:
        is_first = block.offset == self.data_start and row.line == 0
        is_near_the_end = block.is_last and row.text.encode() in block.data[-400 - len(row.text) :]
        if is_first:
            advice = (
                "pass --skip-after-header 1 if this row holds units, "
                "--skip-rows N if the header is further down"
            )
        elif is_near_the_end and row.width == 1:
            advice = "pass --skip-footer N if the last N rows are notes"
        else:
            advice = self.advice(fault.column) if fault.column else ""
        self.reject(reading, block, row.line, row.text, fault, advice)

    # The end of the file.

    def _without_footer(self, block: TextBlock, reading: Reading) -> TextBlock:
        """Drops the rows that the user named, or stops at a last row that looks like a total."""
        if self.options.skip_footer == 0:
            return block
        footer = footers.find(block.data, self.dialect, self.options.skip_footer or 1)
        above = block._replace(data=block.data[: footer.start])
        if self.options.skip_footer:
            reading.counts["footer_rows"] += footer.num_rows
            return above

        text = block.data[footer.start : footer.first_row_end].decode()
        last = next(quoting.split_rows(text, self.dialect.delimiter), None)
        if last and self._is_a_total(last, above):
            position = self.position(block, count_lines([above.data]))
            raise DataError(
                f"{position} looks like a total: {last.text.strip()[:60]!r}; "
                "pass --skip-footer 1 to leave it out, or --skip-footer 0 if it is data"
            )
        return block

    def _is_a_total(self, last: Row, above: TextBlock) -> bool:
        """Sums can only be checked in a file of one block."""
        is_whole_file = above.offset == self.data_start
        label = footers.label_of(last, above.data)
        if label and (footers.is_only_a_total(label, self.dialect.names) or not is_whole_file):
            return True
        last_cells = dict(zip(self.dialect.names, last.cells or (), strict=False))
        filled = [name for name, cell in last_cells.items() if cell.strip()]
        of_numbers = [name for name in filled if self.cell_types[name].kind == "number"]
        if label:  # it may be a name that starts alike, such as "Total Recall"
            columns = self._numbers_down_to(last, above, of_numbers)
            return any(footers.is_sum_or_mean(label, total, numbers) for *numbers, total in columns)

        may_be_sums = filled and filled == of_numbers and self.dialect.names[0] not in filled
        if not is_whole_file or not may_be_sums:
            return False
        columns = self._numbers_down_to(last, above, filled)
        return all(footers.is_sum(total, numbers) for *numbers, total in columns)

    def _numbers_down_to(
        self, last: Row, above: TextBlock, names: list[str]
    ) -> Iterator[list[float]]:
        """Each column's numbers in the rows above and in the last, with 0 for a gap."""
        rows = self._rows(above, Reading(tolerant=True))
        for name, text in self._text_columns([*rows, last], names).items():
            as_amounts = dataclasses.replace(self.cell_types[name], keeps_zeros=False)
            column, _ = cells.convert(text, as_amounts, self.options)
            yield column.fill_null(0).to_pylist()


def _names_in_file(columns: list[str]) -> list[str]:
    return list(dict.fromkeys(name.removesuffix(RAW) for name in columns))


def _all_have_gaps(columns: Iterable[pa.Array]) -> bool:
    """Whether each column is empty in some row that is not blank.

    Then a row of nothing but gaps is to be expected, and is data.
    """
    is_empty = np.array(
        [np.asarray(pc.equal(pc.utf8_trim_whitespace(column), "")) for column in columns]
    )
    is_blank_row = is_empty.all(axis=0)
    return bool(is_empty[:, ~is_blank_row].any(axis=1).all())


def _why_malformed(row: Row, layout: dialect.Dialect) -> str | None:
    if row.cells is None:
        return "leaves a quote open"
    num_names = len(layout.names)
    if max(row.width, 1) < num_names or "".join(row.cells[num_names:]).strip():
        return f"has {row.width} cells, but the header has {num_names}"
    if _SEVERAL_LINES.search(row.text) and _has_stray_quotes(row, layout):
        return "has a stray quote that swallows the lines after it"
    return None


def _has_stray_quotes(row: Row, layout: dialect.Dialect) -> bool:
    """Whether more than padding follows a closing quote."""
    padding_after_quote = f'" +(?={re.escape(layout.delimiter)}|\\r|\\n|$)'
    unpadded = re.sub(padding_after_quote, '"', row.text)
    strictly = next(quoting.split_rows(unpadded, layout.delimiter, layout.spaced, strict=True))
    return strictly.cells is None
