"""Arrow tables as CSV, quoted only where needed, and safe to open in a spreadsheet."""

from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts, spelling, types
from beam_quantiles.io.text import cell_text
from beam_quantiles.io.text.cell_types import matches
from beam_quantiles.io.text.numerals import is_number

_FORMULA = f"^(?:{spelling.FORMULA})"


class CsvWriter:
    """Writes a header, and then tables.

    Attributes:
        num_escaped: The cells that got a leading `'`, which keeps them from being run as formulas.
    """

    def __init__(self, stream: BinaryIO, names: list[str], delimiter: str, raw_cells: bool) -> None:
        """With `raw_cells`, none is escaped."""
        self.num_escaped = 0
        self._stream = stream
        self._delimiter = delimiter
        self._raw_cells = raw_cells
        if names:
            self.write_table(pa.table({name: [name] for name in names}))
        else:
            stream.write(b"\n")  # an empty header; Beam cannot store an empty file on S3

    def write_table(self, table: pa.Table) -> None:
        if not table.num_rows or not table.num_columns:
            return
        columns = [
            self._cells(layouts.column_of(table, name).combine_chunks())
            for name in table.column_names
        ]
        if len(columns) == 1:  # an empty cell would be a blank line
            columns = [pc.if_else(pc.equal(columns[0], ""), '""', columns[0])]
        lines = pc.binary_join_element_wise(*columns, self._delimiter)
        self._stream.write(cell_text.as_lines(lines))

    def close(self) -> None:
        """A CSV file has no footer."""

    def _cells(self, column: pa.Array) -> pa.Array:
        if not layouts.is_interval(column.type):
            column = layouts.plain(column)
        text = cell_text.of(column).fill_null("")
        if types.family(column.type) is not None:  # numbers and times need no care
            return text
        if not self._raw_cells:
            text = self._escaped(text)
        return self._quoted(text)

    def _escaped(self, text: pa.Array) -> pa.Array:
        is_formula = matches(text, _FORMULA).copy()
        if not is_formula.any():
            return text
        trimmed = pc.utf8_trim_whitespace(text.filter(is_formula))
        is_formula[is_formula] = ~is_number(pc.replace_substring_regex(trimmed, "%$", ""))
        self.num_escaped += int(is_formula.sum())
        return pc.if_else(is_formula, pc.binary_join_element_wise("'", text, ""), text)

    def _quoted(self, text: pa.Array) -> pa.Array:
        needs_quotes = pc.match_substring_regex(text, f'["\r\n;\t{self._delimiter}]')
        if not pc.any(needs_quotes).as_py():
            return text
        quoted = pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', "")
        return pc.if_else(needs_quotes, quoted, text)
