"""CSV and TSV. Arrow parses each block; only the rows that it refuses are looked at one by one."""

import dataclasses
import math
import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beam_quantiles import limits
from beam_quantiles.errors import DataError, about
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading
from beam_quantiles.io.text import cells, dialect, quoting
from beam_quantiles.io.text.lines import (
    Block,
    TextSource,
    line_ends,
    may_have_changed,
    without_rows,
)

# The head grows only while it has too few rows, or leaves a date or a decimal mark open.
_HEAD_BYTES = (1 << 18, 1 << 22, 1 << 25)
_SEVERAL_LINES = re.compile(r"(?:\r\n?+|\n).*[\r\n]")
_TOTAL = re.compile(
    r"(?i)(grand |sub)?(totals?|sum|summe|gesamt|totale?|totaal|average|mean)\b.{0,20}"
)
_IS_TOTAL = re.compile(rb"\W*" + _TOTAL.pattern.removeprefix("(?i)").encode(), re.IGNORECASE).match


class Delimited(TextSource):
    options_used = tuple(field.name for field in dataclasses.fields(ReadOptions))

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        for size in _HEAD_BYTES:
            head, whole = self.head(size)
            if whole or head.count(b"\n") + head.count(b"\r") > 40 or size == _HEAD_BYTES[-1]:
                with about(file.path):
                    self._settle(head, whole)
                if whole or not any(spec.doubt for spec in self.specs.values()):
                    break

    def has_cells(self, name: str) -> bool:
        return True

    def last_row_end(self, data: bytes) -> int:
        if b'"' not in data:
            return super().last_row_end(data)
        return int(
            quoting.row_ends(data, self.dialect.delimiter, self.dialect.spaced).max(initial=0)
        )

    def first_row_start(self, window: bytes) -> int:
        return quoting.first_row_start(
            window, self.dialect.delimiter, self.dialect.spaced, self.dialect.width
        )

    def parse(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        block = self._squeezed(block)
        return super().parse(
            self._without_footer(block, reading) if block.last else block, columns, reading
        )

    def quickly(self, block: Block, columns: list[str]) -> pa.Table | None:
        names = list(dict.fromkeys(name.removesuffix(RAW) for name in columns))
        direct = {
            name for name in columns if name + RAW not in columns and self._arrow_can_type(name)
        }
        if (table := self._by_arrow(block, names, direct)) is None:
            return None
        text = {name: table.column(name).combine_chunks() for name in names if name not in direct}
        arrays, faults = self.typed(
            text, [name for name in columns if name not in direct], self.dialect.delimiter
        )
        arrays = {name: table.column(name) if name in direct else arrays[name] for name in columns}
        return None if faults else without_rows(arrays, table.num_rows, ())

    def read_alike(self, file: File, columns: list[str]) -> pa.Table | None:
        data, layout = file.content, self.dialect
        if (
            not (data and self._header and data.startswith(self._header) and data.isascii())
            or layout.aligned
        ):
            return None
        block = Block(data[self.data_start :], self.data_start, True)
        last = block.data.rstrip()[-4096:].splitlines()[-1:]
        # Only a last row without a first cell, or with such a word, can be a total.
        if (
            self.options.skip_footer
            or not last
            or re.match(rb'\W*[,;|\t]|[\s"]*$', last[0])
            or _IS_TOTAL(last[0])
        ):
            return None
        return self.quickly(block, columns)

    def carefully(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        names, layout = (
            list(dict.fromkeys(name.removesuffix(RAW) for name in columns)),
            self.dialect,
        )
        if (table := self._by_arrow(block, names, set())) is not None:
            text = {name: table.column(name).combine_chunks() for name in names}
            arrays, faults = self.typed(text, columns, layout.delimiter)
            if not faults:
                return without_rows(arrays, table.num_rows, ())
            edges = np.union1d(
                [0, len(block.data)], quoting.row_ends(block.data, layout.delimiter, False)
            )
            # Arrow passed over no blank line, so its rows can be found.
            if len(edges) == table.num_rows + 1:
                lines = line_ends(block.data).searchsorted(edges, "right")
                for i, fault in sorted(faults.items()):
                    row = quoting.Row(
                        list(layout.names),
                        int(lines[i]),
                        block.data[edges[i] : edges[i + 1]].decode(),
                    )
                    self._reject_cell(block, row, fault, reading)
                return without_rows(arrays, table.num_rows, faults)
        rows = self._rows(block, reading)
        arrays, faults = self.typed(self._text_columns(rows, names), columns, layout.delimiter)
        for i, fault in sorted(faults.items()):
            self._reject_cell(block, rows[i], fault, reading)
        return without_rows(arrays, len(rows), faults)

    def _settle(self, head: bytes, whole: bool) -> None:
        head = head if whole else head[: super().last_row_end(head)]
        text = head.decode().removeprefix("\ufeff")
        if "\0" in text[:4096]:
            raise DataError(
                "this is not a table in a format that can be read; name its format with --format"
            )
        self.dialect = dialect.sniff(text, self.options)
        limits.check_columns(self.dialect.width)
        ends = [3 * head.startswith(b"\xef\xbb\xbf"), *line_ends(head).tolist(), len(head)]
        self.data_start = ends[min(self.dialect.lines, len(ends) - 1)]
        self._header, block = (
            head[: self.data_start],
            Block(head[self.data_start :], self.data_start, whole),
        )
        block = (
            block
            if whole
            else block._replace(data=block.data[: self.last_row_end(block.data + b" ")])
        )
        block, self.row_names = (
            self._squeezed(block),
            self.dialect.names[0] if self.dialect.row_names else None,
        )
        if whole and self.options.skip_footer:
            block = self._without_footer(block, Reading(True))
        self._keep_blank, self._point, names = True, ".", list(self.dialect.names)
        table = self._by_arrow(block, names, set())
        columns = (
            self._text_columns(self._rows(block, Reading(True)), names) if table is None else table
        )
        sample = [
            pa.chunked_array(columns[name]).combine_chunks() if table is not None else columns[name]
            for name in names
        ]
        wanted = [self.options.types.get(name) for name in names]
        specs = [
            cells.infer(*pair, self.dialect.delimiter)
            for pair in zip(sample, [self.options] * len(names), wanted, strict=True)
        ]
        self.specs = dict(zip(names, cells.share_conventions(specs), strict=True))
        self._point = next(
            (s.convention for s in self.specs.values() if s.kind == "number" and s.convention), "."
        )
        self._keep_blank = self.options.blank_rows == "keep" or (
            not self.options.blank_rows and _all_have_gaps(sample)
        )

    def _squeezed(self, block: Block) -> Block:
        return (
            block._replace(data=quoting.squeezed(block.data.decode()).encode())
            if self.dialect.aligned
            else block
        )

    def _arrow_can_type(self, name: str) -> bool:
        spec = self.specs.get(name, cells.TEXT)
        if spec.kind == "number":
            return spec.convention == self._point or (
                spec.convention is None and pa.types.is_integer(spec.type)
            )
        # pyarrow 20 wraps a time that nanoseconds cannot hold around, without an error.
        return (
            spec.kind == "time"
            and spec.convention is None
            and getattr(spec.type, "unit", None) != "ns"
        )

    def _by_arrow(self, block: Block, names: list[str], typed: set[str]) -> pa.Table | None:
        """The columns `typed` in their types and the others as text, or None if the block needs a
        closer look.
        """
        layout, quoted = self.dialect, b'"' in block.data
        if layout.spaced or (
            block.last and quoted and self.last_row_end(block.data + b"\n") <= len(block.data)
        ):
            return None
        if quoted and not quoting.quoted_spans(block.data, layout.delimiter, False)[1]:
            return None
        spare = [f"\0{i}" for i in range(layout.width - len(layout.names))]
        kinds = {
            name: self.specs[name].type if name in typed else pa.string()
            for name in [*names, *spare]
        }
        kinds = kinds or {layout.names[0]: pa.binary()}  # something to count rows by
        single = layout.width == 1
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(block.data),
                pyarrow.csv.ReadOptions(
                    column_names=[*layout.names, *spare],
                    block_size=max(len(block.data) // 4, 1 << 20),
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=layout.delimiter,
                    newlines_in_values=quoted,
                    ignore_empty_lines=not single,
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=kinds,
                    include_columns=list(kinds),
                    null_values=cells.missing_words(self.options),
                    decimal_point=self._point,
                ),
            )
        except pa.ArrowInvalid:
            return None
        if any(pc.max(pc.binary_length(table.column(name))).as_py() for name in spare):
            return None
        if may_have_changed(table, block):
            return None
        if (single or not self._keep_blank) and all(map(_has_gaps, table.columns)):
            blank = rb"(?:\A|[\r\n])[ %b\"]%b(?:\r|\n|\Z)" % (
                re.escape(layout.delimiter.encode()),
                b"*" if single else b"+",
            )
            if single or re.search(blank, block.data):
                return None
        return table

    def _rows(self, block: Block, reading: Reading) -> list[quoting.Row]:
        """The rows with one cell for each name.

        Blank rows are counted, and malformed ones rejected.
        """
        rows, size = [], len(self.dialect.names)
        for row in quoting.split_rows(
            block.data.decode(), self.dialect.delimiter, self.dialect.spaced
        ):
            found, fault = row.cells, None
            if found is None:
                fault = "leaves a quote open"
            elif not "".join(found).strip() and not self._is_missing_row(row):
                reading.counts["blank_rows"] += bool(row.text.strip()) or size == 1
                continue
            elif len(found or "?") < size or "".join(found[size:]).strip():
                fault = f"has {len(found)} cells, but the header has {size}"
            elif _SEVERAL_LINES.search(row.text) and _swallows_rows(row, self.dialect):
                fault = "has a stray quote that swallows the lines after it"
            else:
                rows.append(row if found else row._replace(cells=[""]))
            if fault:
                reading.reject(
                    self.bad_row(block, row.line, row.text, ("", "", fault)),
                    self._advice(block, row),
                )
        return rows

    def _is_missing_row(self, row: quoting.Row) -> bool:
        """Whether a row of empty cells is data."""
        if len(self.dialect.names) == 1:
            return self.options.blank_rows == "keep" or (
                self.options.blank_rows is None and '"' in row.text
            )
        return self._keep_blank and len(row.cells or ()) >= len(self.dialect.names)

    def _text_columns(self, rows: list[quoting.Row], names: Iterable[str]) -> dict[str, pa.Array]:
        positions = {name: i for i, name in enumerate(self.dialect.names)}
        split = [row.cells or [] for row in rows]
        return {
            name: pa.array([row[positions[name]] for row in split], pa.string()) for name in names
        }

    def _reject_cell(
        self, block: Block, row: quoting.Row, fault: tuple[str, str, str], reading: Reading
    ) -> None:
        reading.reject(
            self.bad_row(block, row.line, row.text, fault),
            self._advice(block, row) or self.advice(fault[0]),
        )

    def _advice(self, block: Block, row: quoting.Row) -> str:
        if block.offset == self.data_start and row.line == 0:
            return (
                "pass --skip-after-header 1 if this row holds units, --skip-rows N if the header "
                "is further down"
            )
        if (
            block.last
            and row.text.encode() in block.data[-400 - len(row.text) :]
            and len(row.cells or ()) == 1
        ):
            return "pass --skip-footer N if the last N rows are notes"
        return ""

    def _without_footer(self, block: Block, reading: Reading) -> Block:
        """Drops the rows that the user named, or stops at a last row that looks like a total."""
        layout, count = self.dialect, self.options.skip_footer
        if count == 0:
            return block
        ends = [
            len(block.data),
            *quoting.row_ends(block.data, layout.delimiter, layout.spaced)[::-1].tolist(),
            0,
        ]
        filler, left = f' \r\n"{layout.delimiter}'.encode(), count or 1
        for end, start in zip(ends, ends[1:], strict=False):  # noqa: RUF007
            if block.data[start:end].strip(filler) and not (left := left - 1):
                break
        if count:
            reading.counts["footer_rows"] += count - left
            return block._replace(data=block.data[:start])
        last = next(quoting.split_rows(block.data[start:end].decode(), layout.delimiter), None)
        label = next((cell.strip() for cell in (last and last.cells) or () if cell.strip()), "")
        labelled = _TOTAL.fullmatch(label) and label.encode() not in block.data[:start]
        if last and (labelled or self._sums_up(last, block._replace(data=block.data[:start]))):
            raise DataError(
                f"{self.position(block, len(line_ends(block.data[:start] + b' ')))} looks like a "
                "total: "
                f"{last.text.strip()[:60]!r}; "
                "pass --skip-footer 1 to leave it out, or --skip-footer 0 if it is data"
            )
        return block

    def _sums_up(self, last: quoting.Row, above: Block) -> bool:
        """Whether a row without a label holds the sums of the rows above it.

        Only a file of one block is checked.
        """
        found = dict(zip(self.dialect.names, last.cells or (), strict=False))
        names = [name for name, cell in found.items() if cell.strip()]
        if above.offset != self.data_start or not names or names[0] == self.dialect.names[0]:
            return False
        if (
            any(self.specs[name].kind != "number" for name in names)
            or len(rows := self._rows(above, Reading(True))) < 3
        ):
            return False
        for name, text in self._text_columns(
            [*rows, last._replace(cells=[found.get(n, "") for n in self.dialect.names])], names
        ).items():
            *numbers, total = (
                cells.convert(text, self.specs[name], self.options)[0].fill_null(0).to_pylist()
            )
            if np.count_nonzero(numbers) < 3 or not math.isclose(sum(numbers), total, rel_tol=1e-6):
                return False
        return True


def _has_gaps(column: pa.ChunkedArray) -> bool:
    if column.type not in (pa.string(), pa.binary()):
        return bool(column.null_count)
    return (
        column.type == pa.binary()
        or pc.min(pc.binary_length(pc.ascii_trim_whitespace(column))).as_py() == 0
    )


def _all_have_gaps(columns: list[pa.Array]) -> bool:
    """Whether every column is empty in some row that is not blank, so that a row of only gaps is to
    be expected.
    """
    empty = np.array(
        [np.asarray(pc.equal(pc.utf8_trim_whitespace(column), "")) for column in columns]
    )
    return bool(empty[:, ~empty.all(axis=0)].any(axis=1).all())


def _swallows_rows(row: quoting.Row, layout: dialect.Dialect) -> bool:
    """Whether a row spans lines only because two stray quotes paired up."""
    tidy = re.sub(f'" +(?={re.escape(layout.delimiter)}|\\r|\\n|$)', '"', row.text)
    return (
        next(quoting.split_rows(tidy, layout.delimiter, layout.spaced, strict=True)).cells is None
    )
