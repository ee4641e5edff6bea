"""The last rows of delimited text, which may be notes or a total and not data."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beam_quantiles.io.text import quoting
from beam_quantiles.io.text.dialect import Dialect

_TOTAL = r"(grand |sub)?(totals?|sum|summe|gesamt|totale?|totaal|average|mean)\b.{0,20}"
FEWEST_SUMMED = 3  # rows; the sum of fewer could be chance


class Footer(NamedTuple):
    """Where its first row is, and how many of its rows are not blank."""

    start: int
    first_row_end: int
    num_rows: int


def find(data: bytes, dialect: Dialect, num_rows: int) -> Footer:
    """The last rows that are not blank, or as many as there are."""
    ends = quoting.row_ends(data, dialect.delimiter, dialect.spaced).tolist()
    filler = f' \r\n"{dialect.delimiter}'.encode()
    num_found = 0
    for end, start in itertools.pairwise([len(data), *reversed(ends), 0]):
        if data[start:end].strip(filler):
            num_found += 1
            if num_found == num_rows:
                break
    return Footer(start, end, num_found)


def may_end_in_a_total(data: bytes) -> bool:
    """A quick look. Only a last row without a first cell, or with such a word, can be a total."""
    last_lines = data.rstrip()[-4096:].splitlines()
    if not last_lines:
        return True
    lacks_first_cell = re.match(rb'\W*[,;|\t]|[\s"]*$', last_lines[-1])
    has_such_a_word = re.match(rb"\W*" + _TOTAL.encode(), last_lines[-1], re.IGNORECASE)
    return bool(lacks_first_cell or has_such_a_word)


def is_labelled_as_total(row: quoting.Row, data_above: bytes) -> bool:
    """Whether its first filled cell is a word such as "Total", which no row above has."""
    filled_cells = [cell.strip() for cell in row.cells or () if cell.strip()]
    if not filled_cells:
        return False
    label = filled_cells[0]
    return bool(re.fullmatch(_TOTAL, label, re.IGNORECASE)) and label.encode() not in data_above


def is_sum(total: float, numbers: Sequence[float]) -> bool:
    if np.count_nonzero(numbers) < FEWEST_SUMMED:
        return False
    return math.isclose(sum(numbers), total, rel_tol=1e-6)
