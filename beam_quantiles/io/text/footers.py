"""The last rows of delimited text, which may be notes or a total and not data."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from beam_quantiles.io.text import quoting
from beam_quantiles.io.text.dialect import Dialect

_TOTAL_WORD = r"(grand |sub)?(totals?|sum|summe|gesamt|totale?|totaal|average|mean)\b"
_TOTAL = _TOTAL_WORD + ".{0,20}"
_AFTER_A_TOTAL = {
    *("of", "for", "all", "the", "to", "date", "ytd", "year", "period", "overall"),
    *("amount", "value", "values", "count", "rows", "records", "items", "result"),
    *("general", "général", "generale", "complessivo", "geral"),
}
_ROUNDING = 0.01  # of a labelled total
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


def label_of(row: quoting.Row, data_above: bytes) -> str | None:
    """Its first filled cell, if that starts with a word such as "Total" and no row above has it."""
    filled_cells = [cell.strip() for cell in row.cells or () if cell.strip()]
    if not filled_cells or not re.fullmatch(_TOTAL, filled_cells[0], re.IGNORECASE):
        return None
    label = filled_cells[0]
    return None if label.encode() in data_above else label


def is_only_a_total(label: str, column_names: Sequence[str]) -> bool:
    """Whether what follows its first word is no name, as in "Total:" and "Mean of score"."""
    rest = re.sub(f"^{_TOTAL_WORD}", "", label, flags=re.IGNORECASE)
    without_remarks = re.sub(r"\(.*\)", "", rest)
    header_words = _words(" ".join(column_names))
    return _words(without_remarks) <= header_words | _AFTER_A_TOTAL or label.endswith(":")


def is_sum(total: float, numbers: Sequence[float]) -> bool:
    if np.count_nonzero(numbers) < FEWEST_SUMMED:
        return False
    return math.isclose(sum(numbers), total, rel_tol=1e-6)


def is_sum_or_mean(label: str, total: float, numbers: Sequence[float]) -> bool:
    """Whether a number is what its label's first word says, as far as rounding leaves it so."""
    is_a_mean = re.match("average|mean", label, re.IGNORECASE)
    if len(numbers) < (FEWEST_SUMMED if is_a_mean else 2) or not total:
        return False
    expected = sum(numbers) / len(numbers) if is_a_mean else sum(numbers)
    return math.isclose(expected, total, rel_tol=_ROUNDING)


def _words(text: str) -> set[str]:
    return set(re.findall(r"[^\W\d_]+", text.lower()))
