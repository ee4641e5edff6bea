"""Works out how a file of delimited text is laid out, from its first rows."""

import dataclasses
import itertools
import re
from collections import Counter

import pyarrow as pa

from beam_quantiles.errors import DataError
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text.cells import infer, missing_words
from beam_quantiles.io.text.quoting import Row, split_rows, squeezed

_DELIMITERS = "\t;|,"  # on a tie the first wins, since commas also stand in numbers and prose
_ROWS = 200
_VALUE = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[-\d.,:/+ eETZ]*")
_COMMA_NUMBER = re.compile(r"[-+\N{MINUS SIGN}]?\d[\d.]*(,\d+|(,\d{3})+(\.\d+)?)?")


@dataclasses.dataclass(frozen=True)
class Dialect:
    delimiter: str
    names: tuple[str, ...]
    # The number of cells that most rows have; trailing separators make it differ from the names'.
    width: int
    lines: int  # before the first row of data
    spaced: bool  # whether quotes open after padding
    aligned: bool  # whether any number of spaces is one delimiter
    # Whether the first column has no name in the header, as R and pandas write the rows' own.
    row_names: bool


def sniff(head: str, options: ReadOptions) -> Dialect:
    """`head` is the start of the file, in whole lines."""
    lines = re.findall(r"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+", head[: 1 << 22])
    declared = re.fullmatch(r'"?sep=(.)"?[,;\t]*\s*', lines[0], re.IGNORECASE) if lines else None
    declared = declared if declared and declared[1].isascii() and declared[1] != '"' else None
    skipped = max(options.skip_rows or 0, bool(declared))
    text = "".join(lines[skipped:])
    delimiter = options.delimiter or (declared[1] if declared else _delimiter(text, options))
    aligned = _is_aligned(text, delimiter, options)
    if aligned:
        text, delimiter = squeezed(text), " "
    if not (rows := _first_rows(text, delimiter, delimiter != " ")):
        raise DataError("it has no header row")
    if options.header:
        rows = _with_full_header(rows, delimiter)
    width, at = _modal_width(rows)[1], 0
    if not options.header:
        names, first = (
            [""]
            * len(max((_stripped(row) for row in rows if len(row.cells or ()) == width), key=len)),
            0,
        )
    else:
        at = 0 if options.skip_rows is not None else _header(rows, width, missing_words(options))
        names, first = _names(rows[at], rows[at + 1 :], width), at + 1
        width = _modal_width(rows[first:] or rows[at:])[1]
    first += options.skip_after_header
    before = rows[min(first, len(rows)) - 1] if first else None
    skipped += before.line + len(re.findall(r"\r\n?|\n|[^\r\n]\Z", before.text)) if before else 0
    spaced = delimiter != " " and re.search(f'(?m)(^|{re.escape(delimiter)}) +"', text) is not None
    spaced = spaced and any(
        a.cells != b.cells and '"' in "".join(b.cells or '"')
        for a, b in zip(rows, _first_rows(text, delimiter, False), strict=False)
    )
    row_names = options.header and len(names) > 1 and not names[0]
    return Dialect(
        delimiter, _distinct(names), max(width, len(names)), skipped, spaced, aligned, row_names
    )


def _is_aligned(text: str, delimiter: str, options: ReadOptions) -> bool:
    """Spaces part the cells if nothing else does, and the lines are not one column of numbers or of
    times.
    """
    if " " not in text or options.delimiter not in (None, " "):
        return False
    as_it_is = _first_rows(text, delimiter, False)
    if not (rows := _first_rows(squeezed(text), " ", False)):
        return False
    count, width = _modal_width(rows)
    if options.delimiter:
        return count > _modal_width(as_it_is)[0] or all(
            row.text.startswith(" ") for row in as_it_is[1:] or as_it_is
        )
    lines = pa.array([row.text for row in as_it_is[1:] or as_it_is])
    regular = (
        width > 1
        and _modal_width(as_it_is)[1] == 1
        and 2 * count >= len(rows)
        and _has_values(rows[-1])
    )
    return regular and infer(lines, options).kind == "text"


def _with_full_header(rows: list[Row], delimiter: str) -> list[Row]:
    """R has no cell in the header for the rows' names, and NumPy has one for its `#`."""
    at = next((i for i, row in enumerate(rows[:-1]) if not _is_comment(rows[i + 1])), 0)
    names, below = rows[at].cells or [], [row.cells or [""] for row in rows[at + 1 :]]
    if delimiter == " " and names[:1] == ["#"]:
        return (
            [rows[at]._replace(cells=names[1:]), *rows[at + 1 :]]
            if len(names) - 1 == _modal_width(rows)[1]
            else rows
        )
    labels = [each[0] for each in below]
    short = (
        below
        and all(len(each) == len(names) + 1 for each in below)
        and any(each[-1].strip() for each in below)
    )
    as_r_does = (
        delimiter == " "
        or all(f'"{name}"' in rows[at].text for name in names)
        or labels[:3] == ["1", "2", "3"]
    )
    if (
        short
        and as_r_does
        and len(set(labels)) == len(labels)
        and not _has_values(rows[at])
        and _has_values(rows[at + 1])
    ):
        return [*rows[:at], rows[at]._replace(cells=["", *names]), *rows[at + 1 :]]
    return rows


def _first_rows(text: str, delimiter: str, spaced: bool = True) -> list[Row]:
    """The first rows that are not blank."""
    rows = (
        row
        for row in split_rows(text, delimiter, spaced)
        if row.cells is None or "".join(row.cells).strip()
    )
    return list(itertools.islice(rows, _ROWS))


def _stripped(row: Row) -> list[str]:
    """Without padding, and without empty cells at the end."""
    cells = [cell.strip() for cell in row.cells or ()]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_comment(row: Row) -> bool:
    return row.text.lstrip('" ').startswith(("#", "//"))


def _modal_width(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells, and that number."""
    rows = [row for row in rows if not _is_comment(row)] or rows
    wide = next((i for i, row in enumerate(rows) if len(row.cells or ()) > 1), 0)
    # Lines of one cell above a table are titles, even if they outnumber its rows.
    rows = rows if any(map(_has_values, rows[:wide])) else rows[wide:]
    widths = Counter(len(row.cells or "?") for row in rows)
    return max((count, width) for width, count in widths.items())


def _delimiter(text: str, options: ReadOptions) -> str:
    best, most = None, (0, 0)
    for delimiter in _DELIMITERS:
        if delimiter in text and (rows := _first_rows(text, delimiter)):
            count, width = _modal_width(rows)
            # Under the wrong delimiter, quotes end up in the middle of cells.
            cell = f' *"(?:[^"]|"")*+" *|[^"{re.escape(delimiter)}]*+'
            tidy = re.compile(f"(?:{cell})(?:{re.escape(delimiter)}(?:{cell})){{{width - 1}}}\\s*")
            score = count + sum(bool(tidy.fullmatch(row.text)) for row in rows), count
            if (
                width > 1
                and score > most
                and not (delimiter == "," and _one_column_of_commas(rows, options))
            ):
                best, most = delimiter, score
    # For one column, any character that is not in it will do, but a later row with more cells
    # should show.
    return best or next(
        (delimiter for delimiter in ",;\t" if delimiter not in text), "\x1f" if "," in text else ","
    )


def _one_column_of_commas(rows: list[Row], options: ReadOptions) -> bool:
    """Whether rows such as 1,5 under a header of one cell are numbers, and not pairs."""
    if len(rows[0].cells or ()) > 1 and options.decimal != ",":
        return False
    wide = [row.text.strip() for row in rows if len(row.cells or ()) > 1]
    return all(_COMMA_NUMBER.fullmatch(text) for text in wide)


def _has_values(row: Row) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in _stripped(row))


def _looks_like_data(row: Row, later: list[Row], missing: list[str]) -> bool:
    """Whether the row has numbers wherever the rows under it do, unless those count up like years
    or indices.
    """
    cells = _stripped(row)
    numbers = [cell for cell in cells if _VALUE.fullmatch(cell)]
    if not numbers:
        return False
    below = [_stripped(other) for other in later[:20]]
    numeric = [
        i
        for i in range(len(cells))
        if any(i < len(other) and _VALUE.fullmatch(other[i]) for other in below)
    ]
    if any(cells[i] not in missing and not _VALUE.fullmatch(cells[i]) for i in numeric):
        return False
    counts_up = len(numbers) > 1 and all(n.isdecimal() and len(n) < 5 for n in numbers)
    counts_up = counts_up and all(int(b) == int(a) + 1 for a, b in itertools.pairwise(numbers))
    return not (counts_up and (numbers[0] == "0" or 1900 <= int(numbers[0]) <= 2100))


def _header(rows: list[Row], width: int, missing: list[str]) -> int:
    """The position of the header, under any titles and comments."""
    filled = max(
        (len(_stripped(row)) for row in rows if len(row.cells or ()) == width), default=width
    )
    # A title has one cell or a few, though a spreadsheet pads it with separators.
    full = [
        i
        for i, row in enumerate(rows)
        if len(cells := _stripped(row)) >= filled - (filled > 2) or len(cells) == width - 1 > 1
        if 2 * (sum(map(bool, cells)) + (not cells[0])) > filled
    ]
    data = next(
        (
            i
            for i in full
            if not _is_comment(rows[i]) and _looks_like_data(rows[i], rows[i + 1 :], missing)
        ),
        None,
    )
    above = [i for i in full if data is None or i < data]
    if data is not None and not above:
        raise DataError(
            f"line {rows[data].line + 1} looks like data and not like a header: "
            f"{rows[data].text.strip()[:60]!r}; pass "
            f"--no-header if it is data, or --skip-rows {rows[data].line} if it is the header"
        )
    plain = [i for i in above if not _is_comment(rows[i])] or above[-1:] or [0]
    plain = [
        i
        for i in plain
        if len(_stripped(rows[i])) >= filled and len(rows[i].cells or ()) <= width + 1
    ] or plain
    # A blank line between two candidates above the data sets a title apart.
    apart = [
        b
        for a, b in itertools.pairwise(plain)
        if data is not None and rows[b].line > rows[a].line + 1 and b == a + 1
    ]
    return apart[-1] if apart and not _has_values(rows[apart[-1]]) else plain[0]


def _names(header: Row, rows: list[Row], width: int) -> list[str]:
    if header.cells is None:
        raise DataError(f"the header on line {header.line + 1} leaves a quote open")
    names = _stripped(header)
    if _is_comment(header) and len(names[0]) > 1 and names[0][1] == " ":
        names[0] = names[0][1:].strip()
    # Unnamed columns at the end are trailing separators, unless they hold something.
    used = max(
        (len(_stripped(row)) for row in rows if len(row.cells or ()) == len(header.cells)),
        default=0,
    )
    return names + [""] * (used - len(names))


def _distinct(names: list[str]) -> tuple[str, ...]:
    named = [
        name.replace("\0", "") or f"column_{position}" for position, name in enumerate(names, 1)
    ]
    if repeated := [name for name, count in Counter(named).items() if count > 1]:
        raise DataError(
            f"two columns are named {repeated[0]!r}; rename one, or pass --no-header --skip-rows 1"
        )
    return tuple(named)
