"""Where rows of delimited text begin and end, given that a quoted cell can hold line breaks."""

import importlib.util
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.io.text.lines import line_ends

# A copy of Python's parser for ourselves, since its limit on a cell's size would hold for the whole
# process.
_SPEC: Any = importlib.util.find_spec("_csv")
_SPEC.loader.exec_module(csv := importlib.util.module_from_spec(_SPEC))
csv.field_size_limit(1 << 30)


class Row(NamedTuple):
    cells: list[str] | None  # None if its quotes are broken
    line: int  # counted from 0
    text: str


def split_rows(
    text: str, delimiter: str, spaced: bool = True, strict: bool = False
) -> Iterator[Row]:
    """Every row, blank ones too. `spaced` lets a quote open after padding."""
    lines = io.StringIO(text, newline="").readlines()
    # The extra line shows whether the last row left a quote open.
    reader = csv.reader([*lines, "\n"], delimiter=delimiter, skipinitialspace=spaced, strict=strict)
    while (first := reader.line_num) < len(lines):
        try:
            cells: list[str] | None = next(reader)
        except csv.Error:
            cells = None
        yield Row(
            cells if reader.line_num <= len(lines) else None,
            first,
            "".join(lines[first : reader.line_num]),
        )


def squeezed(text: str) -> str:
    """Columns that are aligned with spaces, with one space between cells."""
    padding = r'(?m)("[^"]*")|^ +| +(\r|$)|(\r) +|( ) +'
    return str(
        pc.replace_substring_regex(pa.scalar(text, pa.large_string()), padding, r"\1\2\3\4").as_py()
    )


def quoted_spans(data: bytes, delimiter: str, spaced: bool) -> tuple[np.ndarray, bool]:
    """The offsets at which quoted text opens and closes, in turn, and whether all quotes are well
    placed.
    """
    raw = np.frombuffer(data, np.uint8)
    quotes = np.flatnonzero(raw == 34)
    beside = np.zeros(256, bool)
    beside[list(f'{delimiter}\r\n"'.encode())] = True
    opening, closing = quotes[::2], quotes[1::2]
    if beside[raw[opening[opening > 0] - 1]].all():
        return quotes, bool(beside[raw[closing[closing < len(raw) - 1] + 1]].all())
    # A quote inside an unquoted cell (a 5" disk) is only a character, so counting quotes would
    # mislead.
    mark = re.escape(delimiter.encode())
    cell = rb"(?<![^%b\r\n])%b\"(?:[^\"]++|\"\")*+(\"?)" % (mark, b" *" if spaced else b"")
    spans = [(m.start(), m.end() - 1) if m[1] else (m.start(),) for m in re.finditer(cell, data)]
    return np.array([offset for span in spans for offset in span], np.int64), False


def row_ends(data: bytes, delimiter: str, spaced: bool) -> np.ndarray:
    """The offset after each whole row, in data that starts at a row."""
    ends = line_ends(data)
    if b'"' not in data:
        return ends
    return ends[quoted_spans(data, delimiter, spaced)[0].searchsorted(ends - 1) % 2 == 0]


def first_row_start(window: bytes, delimiter: str, spaced: bool, width: int) -> int:
    """Where the first row begins, in data after a line break that may be inside a quoted cell.

    It is read both ways, and the one with fewer malformed rows wins. The reader of the range before
    this one knows the truth when it gets here, and fails if the guess was wrong.
    """
    if b'"' not in window:
        return 0

    def faults(data: bytes, skip: int) -> int:
        rows = list(split_rows(data.decode("latin-1"), delimiter, spaced, strict=True))
        # The window may have cut it.
        rows = rows[:-1] if len(window) >= 1 << 17 and len(rows) > 1 else rows
        odd = sum(row.cells is None or len(row.cells) not in (0, width) for row in rows[skip:])
        return (
            odd
            + sum(row.cells is None for row in rows[:skip])
            + (not quoted_spans(data, delimiter, spaced)[1])
        )

    outside = faults(window, 0)
    if not outside or faults(b'"' + window, 1) >= outside:
        return 0
    ends = row_ends(b'"' + window, delimiter, spaced)
    return int(ends[0]) - 1 if len(ends) else len(window)
