"""Where rows of delimited text begin and end, given that a quoted cell can hold line breaks.

In all of these, `spaced` lets a quote open after padding, as in `1, "a"`.
"""

import importlib.util
import io
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.io.text.line_breaks import line_ends

_CUT_WINDOW = 1 << 17  # bytes; a window of this size may have been cut in mid-row


def _private_csv_module() -> Any:
    """A private copy of Python's CSV parser, which takes cells of up to 1 GB.

    Raising that limit in the shared module would raise it for the user's whole process.
    """
    spec: Any = importlib.util.find_spec("_csv")
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(1 << 30)
    return module


_csv = _private_csv_module()


class Row(NamedTuple):
    cells: list[str] | None  # None if its quotes are broken
    line: int  # counted from 0
    text: str

    @property
    def width(self) -> int:
        return len(self.cells or ())


class Quotes(NamedTuple):
    offsets: np.ndarray  # at which quoted text opens and closes, in turn
    are_well_placed: bool  # at the edges of cells


def split_rows(
    text: str,
    delimiter: str,
    spaced: bool = True,
    strict: bool = False,
) -> Iterator[Row]:
    """Every row, blank ones too. If `strict`, text after a closing quote breaks a row."""
    lines = io.StringIO(text, newline="").readlines()
    # The extra line shows whether the last row left a quote open.
    reader = _csv.reader(
        [*lines, "\n"], delimiter=delimiter, skipinitialspace=spaced, strict=strict
    )
    while reader.line_num < len(lines):
        first_line = reader.line_num
        try:
            cells = next(reader)
        except _csv.Error:
            cells = None
        if reader.line_num > len(lines):
            cells = None
        yield Row(cells, first_line, "".join(lines[first_line : reader.line_num]))


def squeezed(text: str) -> str:
    """Columns that are aligned with spaces, with one space between cells."""
    # The groups are what stays: quoted text, a line's CR at its end or start, and one space.
    padding = r'(?m)("[^"]*")|^ +| +(\r|$)|(\r) +|( ) +'
    scalar = pa.scalar(text, pa.large_string())
    return str(pc.replace_substring_regex(scalar, padding, r"\1\2\3\4").as_py())


def find_quotes(data: bytes, delimiter: str, spaced: bool) -> Quotes:
    """Finds the quotes in data that starts at a row."""
    characters = np.frombuffer(data, np.uint8)
    offsets = np.flatnonzero(characters == ord('"'))
    may_touch_a_quote = np.zeros(256, bool)
    may_touch_a_quote[list(f'{delimiter}\r\n"'.encode())] = True

    opening = offsets[::2]
    before_opening = characters[opening[opening > 0] - 1]
    if may_touch_a_quote[before_opening].all():
        closing = offsets[1::2]
        after_closing = characters[closing[closing < len(characters) - 1] + 1]
        return Quotes(offsets, bool(may_touch_a_quote[after_closing].all()))

    # A quote inside an unquoted cell (a 5" disk) is only a character, so counting would mislead.
    at_a_cells_start = rb"(?<![^%b\r\n])" % re.escape(delimiter.encode())
    padding = b" *" if spaced else b""
    quoted_text = rb'"(?:[^"]++|"")*+(?P<closing>"?)'
    edges = []
    for cell in re.finditer(at_a_cells_start + padding + quoted_text, data):
        edges.append(cell.start())
        if cell["closing"]:
            edges.append(cell.end() - 1)
    return Quotes(np.array(edges, np.int64), False)


def row_ends(data: bytes, delimiter: str, spaced: bool) -> np.ndarray:
    """The offset after each whole row, in data that starts at a row."""
    ends = line_ends(data)
    if b'"' not in data:
        return ends
    quotes_before = find_quotes(data, delimiter, spaced).offsets.searchsorted(ends - 1)
    return ends[quotes_before % 2 == 0]


def first_row_start(window: bytes, delimiter: str, spaced: bool, width: int) -> int:
    """Where the first row begins, in data after a line break that may be inside a quoted cell.

    It is read both ways, and the one with fewer malformed rows wins. The reader of the range before
    this one knows the truth when it gets here, and fails if the guess was wrong.
    """
    if b'"' not in window:
        return 0

    def count_faults(data: bytes, partial_rows: int) -> int:
        rows = list(split_rows(data.decode("latin-1"), delimiter, spaced, strict=True))
        if len(window) >= _CUT_WINDOW and len(rows) > 1:
            rows.pop()  # the window may end in the middle of it
        broken = sum(row.cells is None for row in rows)
        misshapen = sum(row.width not in (0, width) for row in rows[partial_rows:])
        has_stray_quotes = not find_quotes(data, delimiter, spaced).are_well_placed
        return broken + misshapen + has_stray_quotes

    faults_if_outside = count_faults(window, partial_rows=0)
    as_if_inside = b'"' + window
    if not faults_if_outside or count_faults(as_if_inside, partial_rows=1) >= faults_if_outside:
        return 0
    ends = row_ends(as_if_inside, delimiter, spaced)
    if not len(ends):
        return len(window)
    return int(ends[0]) - 1  # less the quote that was put in front
