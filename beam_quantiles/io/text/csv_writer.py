"""Arrow tables as CSV, quoted only where needed, and safe to open in a spreadsheet."""

import base64
import decimal
import json
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings, literals, types
from beam_quantiles.columns.values import as_values
from beam_quantiles.io.text.cells import is_number

_FORMULA = r"^[\t\r]|^\s*(?:[=@]|[-+].*[^-\s])"


class CsvWriter:
    """Has the methods of `ParquetWriter` that `WriteTable` uses.

    `escaped` counts the cells that got a `'`.
    """

    def __init__(self, stream: Any, names: list[str], delimiter: str, raw_cells: bool) -> None:
        self._stream, self._delimiter, self._raw_cells, self.escaped = (
            stream,
            delimiter,
            raw_cells,
            0,
        )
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
        if len(columns) == 1:
            # Or the row would be a blank line.
            columns = [pc.if_else(pc.equal(columns[0], ""), '""', columns[0])]
        lines = pc.binary_join_element_wise(*columns, self._delimiter)
        self._stream.write(
            pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "\n")[0]
            .as_buffer()
            .to_pybytes()
        )
        self._stream.write(b"\n")

    def close(self) -> None:
        pass

    def _cells(self, column: pa.Array) -> pa.Array:
        column = column if encodings.is_interval(column.type) else encodings.plain(column)
        text = _as_text(column).fill_null("")
        if types.family(column.type) not in (None, "duration"):
            return text
        if (
            not self._raw_cells
            and (risky := np.flatnonzero(np.asarray(pc.match_substring_regex(text, _FORMULA)))).size
        ):
            formulas = np.zeros(len(text), bool)
            formulas[risky] = ~is_number(pc.utf8_trim_whitespace(text.take(risky)))
            formulas &= not pa.types.is_duration(column.type)
            self.escaped += int(formulas.sum())
            text = pc.if_else(formulas, pc.binary_join_element_wise("'", text, ""), text)
        special = pc.match_substring_regex(text, f'["\r\n;\t{self._delimiter}]')
        if not pc.any(special).as_py():
            return text
        return pc.if_else(
            special,
            pc.binary_join_element_wise('"', pc.replace_substring(text, '"', '""'), '"', ""),
            text,
        )


def _as_text(column: pa.Array) -> pa.Array:
    if encodings.is_interval(column.type):
        parts = zip(*(part.tolist() for part in encodings.interval_parts(column)), strict=True)
        spelled = [
            f"P{f'{m}M' * bool(m)}{d}DT{decimal.Decimal(n).scaleb(-9).normalize():f}S"
            for m, d, n in parts
        ]
        return pa.array(spelled, pa.string(), mask=np.asarray(column.is_null()))
    if encodings.extension(column.type):
        return _as_text(column.storage)
    if "binary" in str(column.type) and not pa.types.is_nested(column.type):
        return pa.array([raw and _spelled(raw) for raw in column.to_pylist()], pa.string())
    if pa.types.is_nested(column.type):
        items = column.to_pylist(maps_as_pydicts="strict")
        return pa.array(
            [None if item is None else json.dumps(item, default=str) for item in items], pa.string()
        )
    if pa.types.is_timestamp(column.type) or pa.types.is_duration(column.type):
        data, kind, missing, _ = as_values(column)
        return pa.array(
            literals.to_json(types.to_public(data, kind), kind), pa.string(), mask=missing
        )
    return column.cast(pa.string())


def _spelled(raw: bytes) -> str:
    """Summaries must come back byte for byte, so they are base64."""
    is_summary = re.match(rb"BQ[QC]S[\x01-\x08]", raw)
    return base64.b64encode(raw).decode() if is_summary else raw.decode(errors="backslashreplace")
