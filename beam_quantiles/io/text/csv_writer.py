"""Arrow tables as CSV, quoted only where needed, and safe to open in a spreadsheet."""

import base64
import decimal
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings, spelling, types
from beam_quantiles.columns.values import as_values
from beam_quantiles.io.text.cell_types import matches
from beam_quantiles.io.text.numerals import is_number

_FORMULA = f"^(?:{spelling.FORMULA})"


class CsvWriter:
    """Writes a header, and then tables.

    Attributes:
        num_escaped: The cells that got a leading `'`, which keeps them from being run as formulas.
    """

    def __init__(self, stream: Any, names: list[str], delimiter: str, raw_cells: bool) -> None:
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
            self._cells(encodings.column_of(table, name).combine_chunks())
            for name in table.column_names
        ]
        if len(columns) == 1:  # an empty cell would be a blank line
            columns = [pc.if_else(pc.equal(columns[0], ""), '""', columns[0])]
        lines = pc.binary_join_element_wise(*columns, self._delimiter)
        [text] = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")
        self._stream.write(text.as_buffer().to_pybytes())
        self._stream.write(b"\n")

    def close(self) -> None:
        """A CSV file has no footer."""

    def _cells(self, column: pa.Array) -> pa.Array:
        if not encodings.is_interval(column.type):
            column = encodings.plain(column)
        text = _as_text(column).fill_null("")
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


def _as_text(column: pa.Array) -> pa.Array:
    dtype = column.type
    if encodings.is_interval(dtype):
        months, days, nanoseconds = encodings.interval_parts(column)
        cells = list(map(_interval_text, months.tolist(), days.tolist(), nanoseconds.tolist()))
        return pa.array(cells, pa.string(), mask=np.asarray(column.is_null()))
    if encodings.extension(dtype):
        return _as_text(column.storage)
    if pa.types.is_nested(dtype):
        items = column.to_pylist(maps_as_pydicts="strict")
        texts = [None if item is None else json.dumps(item, default=str) for item in items]
        return pa.array(texts, pa.string())
    if "binary" in str(dtype):
        return pa.array([raw and _bytes_text(raw) for raw in column.to_pylist()], pa.string())
    if pa.types.is_timestamp(dtype) or pa.types.is_duration(dtype):
        values = as_values(column)
        cells = values.type.to_json(values.type.to_public(values.data))
        return pa.array(cells, pa.string(), mask=values.missing)
    return column.cast(pa.string())


def _interval_text(months: int, days: int, nanoseconds: int) -> str:
    """An interval as ISO 8601 writes it."""
    seconds = decimal.Decimal(nanoseconds).scaleb(-9).normalize()
    month_part = f"{months}M" if months else ""
    return f"P{month_part}{days}DT{seconds:f}S"


def _bytes_text(raw: bytes) -> str:
    """Summaries must come back byte for byte, so they are base64."""
    if re.match(rb"BQ[QCT]S[\x01-\x08]", raw):
        return base64.b64encode(raw).decode()
    return raw.decode(errors="backslashreplace")
