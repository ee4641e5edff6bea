"""Finds the header among the first rows of delimited text, under any titles and comments."""

import itertools
import re
from collections import Counter
from typing import NamedTuple

from beam_quantiles.errors import DataError
from beam_quantiles.io.text.quoting import Row

_VALUE = re.compile(r"[-+\N{MINUS SIGN}]?[.,]?\d[-\d.,:/+ eETZ]*")  # a number or a time


class UsualWidth(NamedTuple):
    num_rows: int  # that have it
    width: int


def usual_width(rows: list[Row]) -> UsualWidth:
    """The commonest number of cells in a row."""
    rows = [row for row in rows if not _is_comment(row)] or rows
    first_wide = next((i for i, row in enumerate(rows) if row.width > 1), 0)
    # Lines of one cell above a table are titles, even if they outnumber its rows.
    if not any(map(has_values, rows[:first_wide])):
        rows = rows[first_wide:]
    counts = Counter(max(row.width, 1) for row in rows)
    return max(UsualWidth(count, width) for width, count in counts.items())


def filled_width(rows: list[Row], width: int) -> int:
    """How many columns hold something in the rows that have `width` cells."""
    return max((len(_stripped(row)) for row in rows if row.width == width), default=0)


def has_values(row: Row) -> bool:
    return any(_VALUE.fullmatch(cell) for cell in _stripped(row))


def completed(rows: list[Row], delimiter: str) -> list[Row]:
    """The rows, with one cell in the header for each column.

    R has none for the rows' names, and NumPy has one too many for its `#`.
    """
    # Comments end with the header, if it is written as one.
    position = next((i for i, below in enumerate(rows[1:]) if not _is_comment(below)), 0)
    header = rows[position]
    below = rows[position + 1 :]
    names = header.cells or []

    if delimiter == " " and names[:1] == ["#"]:
        if len(names) - 1 == usual_width(rows).width:
            return [header._replace(cells=names[1:]), *below]
    elif _lacks_cell_for_row_names(header, below, delimiter):
        return [*rows[:position], header._replace(cells=["", *names]), *below]
    return rows


def find(rows: list[Row], width: int, missing_words: list[str]) -> int:
    """The position of the header. `width` is the usual one."""
    has_usual_rows = any(row.width == width for row in rows)
    filled = filled_width(rows, width) if has_usual_rows else width
    candidates = [i for i, row in enumerate(rows) if not _is_title(row, width, filled)]

    first_data = None
    for i in candidates:
        if not _is_comment(rows[i]) and _looks_like_data(rows[i], rows[i + 1 :], missing_words):
            first_data = i
            break
    if first_data is not None:
        candidates = [i for i in candidates if i < first_data]
        if not candidates:
            raise _no_header(rows[first_data])

    uncommented = [i for i in candidates if not _is_comment(rows[i])]
    candidates = uncommented or candidates[-1:] or [0]
    complete = [
        i for i in candidates if len(_stripped(rows[i])) >= filled and rows[i].width <= width + 1
    ]
    candidates = complete or candidates

    if first_data is not None:
        # A blank line between two candidates sets a title apart.
        after_a_gap = [
            lower
            for upper, lower in itertools.pairwise(candidates)
            if lower == upper + 1 and rows[lower].line > rows[upper].line + 1
        ]
        if after_a_gap and not has_values(rows[after_a_gap[-1]]):
            return after_a_gap[-1]
    return candidates[0]


def names_in(header: Row, below: list[Row]) -> list[str]:
    """An unnamed column gets an empty name."""
    if header.cells is None:
        raise DataError(f"the header on line {header.line + 1} leaves a quote open")
    names = _stripped(header)
    if _is_comment(header) and names[0][1:2] == " ":
        names[0] = names[0][1:].strip()
    # Unnamed columns at the end are trailing separators, unless they hold something.
    num_unnamed = filled_width(below, header.width) - len(names)
    return names + [""] * num_unnamed


def _stripped(row: Row) -> list[str]:
    """Its cells without padding, and without empty ones at the end."""
    cells = [cell.strip() for cell in row.cells or ()]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def _is_comment(row: Row) -> bool:
    return row.text.lstrip('" ').startswith(("#", "//"))


def _is_title(row: Row, width: int, filled: int) -> bool:
    """A title has one cell or a few, though a spreadsheet pads it with separators."""
    cells = _stripped(row)
    shortest_header = filled - 1 if filled > 2 else filled
    lacks_only_one = len(cells) == width - 1 > 1
    if len(cells) < shortest_header and not lacks_only_one:
        return True
    # The first cell may be empty, above the rows' names.
    num_named = 1 + sum(map(bool, cells[1:]))
    return 2 * num_named <= filled


def _lacks_cell_for_row_names(header: Row, below: list[Row], delimiter: str) -> bool:
    names = header.cells or []
    data = [row.cells or [""] for row in below]
    if not data or any(len(cells) != len(names) + 1 for cells in data):
        return False
    if not any(cells[-1].strip() for cells in data):
        return False  # they only end in a separator

    labels = [cells[0] for cells in data]
    are_names_quoted = all(f'"{name}"' in header.text for name in names)
    looks_like_r = delimiter == " " or are_names_quoted or labels[:3] == ["1", "2", "3"]
    labels_differ = len(set(labels)) == len(labels)
    return looks_like_r and labels_differ and not has_values(header) and has_values(below[0])


def _looks_like_data(row: Row, below: list[Row], missing_words: list[str]) -> bool:
    """Whether it has numbers wherever the rows below do, and those are not years or indices."""
    cells = _stripped(row)
    numbers = [cell for cell in cells if _VALUE.fullmatch(cell)]
    if not numbers:
        return False

    numeric_columns = set()
    for other in below[:20]:
        numeric_columns |= {i for i, cell in enumerate(_stripped(other)) if _VALUE.fullmatch(cell)}
    for i, cell in enumerate(cells):
        if i in numeric_columns and cell not in missing_words and not _VALUE.fullmatch(cell):
            return False
    return not _are_years_or_indices(numbers)


def _are_years_or_indices(cells: list[str]) -> bool:
    if len(cells) < 2 or not all(cell.isdecimal() and len(cell) < 5 for cell in cells):
        return False
    numbers = list(map(int, cells))
    counts_up = all(second == first + 1 for first, second in itertools.pairwise(numbers))
    return counts_up and (cells[0] == "0" or 1900 <= numbers[0] <= 2100)


def _no_header(row: Row) -> DataError:
    return DataError(
        f"line {row.line + 1} looks like data and not like a header: {row.text.strip()[:60]!r}; "
        f"pass --no-header if it is data, or --skip-rows {row.line} if it is the header"
    )
