"""Works out how a file of delimited text is laid out, from its first rows."""

import dataclasses
import itertools
import re
from collections import Counter

import pyarrow as pa

from beam_quantiles.errors import DataError
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text import cells, header
from beam_quantiles.io.text.cell_types import missing_words
from beam_quantiles.io.text.quoting import Row, split_rows, squeezed

_DELIMITERS = "\t;|,"  # on a tie the first wins, since commas also stand in numbers and prose
_SAMPLE_ROWS = 200
_SAMPLE_CHARACTERS = 1 << 22
_LINE = re.compile(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")
_COMMA_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d[\d.]*(,\d+|(,\d{3})+(\.\d+)?)?")


@dataclasses.dataclass(frozen=True)
class Dialect:
    """How a file of delimited text is laid out.

    Attributes:
        delimiter: What stands between cells.
        names: Of the columns.
        width: The number of cells that most rows have. Trailing separators add to the names'.
        lines_before_data: Titles, comments, the header and units.
        spaced: Whether quotes open after padding.
        aligned: Whether any number of spaces is one delimiter.
        has_row_names: Whether the first column has no name, as R and pandas write the rows' own.
    """

    delimiter: str
    names: tuple[str, ...]
    width: int
    lines_before_data: int
    spaced: bool
    aligned: bool
    has_row_names: bool


def sniff(head: str, options: ReadOptions) -> Dialect:
    """`head` is the start of the file, in whole lines."""
    lines = _LINE.findall(head[:_SAMPLE_CHARACTERS])
    declared = _declared_delimiter(lines[0]) if lines else None
    lines_before_data = max(options.skip_rows or 0, 1 if declared else 0)
    text = "".join(lines[lines_before_data:])

    delimiter = options.delimiter or declared or _likeliest_delimiter(text, options)
    aligned = _is_aligned(text, delimiter, options)
    if aligned:
        text = squeezed(text)
        delimiter = " "
    rows = _first_rows(text, delimiter, spaced=delimiter != " ")
    if not rows:
        raise DataError("it has no header row")

    if options.header:
        rows = header.completed(rows, delimiter)
        position = 0
        if options.skip_rows is None:
            position = header.find(rows, header.usual_width(rows).width, missing_words(options))
        rows_before_data = position + 1
        below = rows[rows_before_data:]
        names = header.names_in(rows[position], below)
        width = header.usual_width(below or [rows[position]]).width
    else:
        rows_before_data = 0
        width = header.usual_width(rows).width
        names = [""] * header.filled_width(rows, width)

    rows_before_data += options.skip_after_header
    if rows_before_data:
        last_skipped = rows[:rows_before_data][-1]
        lines_before_data += last_skipped.line + len(_LINE.findall(last_skipped.text))

    return Dialect(
        delimiter=delimiter,
        names=_distinct(names),
        width=max(width, len(names)),
        lines_before_data=lines_before_data,
        spaced=_has_padded_quotes(text, delimiter, rows),
        aligned=aligned,
        has_row_names=options.header and len(names) > 1 and not names[0],
    )


def _declared_delimiter(first_line: str) -> str | None:
    """Excel takes it from a line such as `sep=;`."""
    match = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', first_line, re.IGNORECASE)
    if match and match[1].isascii() and match[1] != '"':
        return match[1]
    return None


def _likeliest_delimiter(text: str, options: ReadOptions) -> str:
    best_delimiter = None
    best_score = (0, 0)
    for delimiter in _DELIMITERS:
        rows = _first_rows(text, delimiter, spaced=True) if delimiter in text else []
        if not rows:
            continue
        num_usual, width = header.usual_width(rows)
        if width == 1 or (delimiter == "," and _are_numbers_with_commas(rows, options)):
            continue
        score = (num_usual + _count_tidy(rows, delimiter, width), num_usual)
        if score > best_score:
            best_delimiter = delimiter
            best_score = score
    if best_delimiter:
        return best_delimiter

    # For one column any character that is not in it will do, but a later row with more cells
    # should show.
    for delimiter in ",;\t":
        if delimiter not in text:
            return delimiter
    return "\x1f"


def _count_tidy(rows: list[Row], delimiter: str, width: int) -> int:
    """Under the wrong delimiter, quotes end up in the middle of cells."""
    mark = re.escape(delimiter)
    cell = f'(?: *"(?:[^"]|"")*+" *|[^"{mark}]*+)'
    tidy_row = re.compile(rf"{cell}(?:{mark}{cell}){{{width - 1}}}\s*")
    return sum(bool(tidy_row.fullmatch(row.text)) for row in rows)


def _are_numbers_with_commas(rows: list[Row], options: ReadOptions) -> bool:
    """Whether rows such as 1,5 under a header of one cell are numbers, and not pairs."""
    if rows[0].width > 1 and options.decimal != ",":
        return False
    return all(_COMMA_NUMBER.fullmatch(row.text.strip()) for row in rows if row.width > 1)


def _is_aligned(text: str, delimiter: str, options: ReadOptions) -> bool:
    """Spaces part the cells if nothing else does, unless the lines are numbers or times."""
    if " " not in text or options.delimiter not in (None, " "):
        return False
    squeezed_rows = _first_rows(squeezed(text), " ", spaced=False)
    if not squeezed_rows:
        return False
    rows = _first_rows(text, delimiter, spaced=False)
    data_lines = [row.text for row in rows[1:] or rows]
    if_aligned = header.usual_width(squeezed_rows)

    if options.delimiter:
        is_more_regular = if_aligned.num_rows > header.usual_width(rows).num_rows
        return is_more_regular or all(line.startswith(" ") for line in data_lines)
    if if_aligned.width == 1 or header.usual_width(rows).width > 1:
        return False
    if 2 * if_aligned.num_rows < len(squeezed_rows) or not header.has_values(squeezed_rows[-1]):
        return False
    return cells.infer(pa.array(data_lines), options).kind == "text"


def _has_padded_quotes(text: str, delimiter: str, rows: list[Row]) -> bool:
    """Whether some of the `rows` would keep its quotes if padding were not passed over."""
    if delimiter == " " or not re.search(f'(?m)(^|{re.escape(delimiter)}) +"', text):
        return False
    for row, unspaced in zip(rows, _first_rows(text, delimiter, spaced=False), strict=False):
        keeps_quotes = not unspaced.cells or '"' in "".join(unspaced.cells)
        if keeps_quotes and row.cells != unspaced.cells:
            return True
    return False


def _first_rows(text: str, delimiter: str, spaced: bool) -> list[Row]:
    """The first that are not blank."""
    rows = split_rows(text, delimiter, spaced)
    filled = (row for row in rows if row.cells is None or "".join(row.cells).strip())
    return list(itertools.islice(filled, _SAMPLE_ROWS))


def _distinct(names: list[str]) -> tuple[str, ...]:
    """The header's names, with one made up for each column that has none."""
    names = [name.replace("\0", "") or f"column_{number}" for number, name in enumerate(names, 1)]
    for name, count in Counter(names).items():
        if count > 1:
            raise DataError(
                f"two columns are named {name!r}; rename one, or pass --no-header --skip-rows 1"
            )
    return tuple(names)
