"""`CellType`: how the cells of one column of a text file are read, and which mean "missing"."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.errors import in_column
from beam_quantiles.io.options import ReadOptions

TIME_KINDS = ("time", "clock", "span")
MONTHS = "ym"  # the convention of dates without a day
_MISSING_WORDS = (
    *("NA", "N/A", "N.A.", "#N/A", "#NA", "#N/A N/A", "<NA>", "NaN", "-NaN", "NaT"),
    *("NULL", "(null)", "None", "nil", "missing", "\\N"),
    *("", "?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"),
)


@dataclasses.dataclass(frozen=True)
class CellType:
    """How a column's cells are read.

    Attributes:
        kind: "number", "time", "clock", "span", "bool", "text", "key" or "nested". It is "empty"
            while no cell has had a value.
        dtype: The Arrow type that they become.
        convention: The decimal mark, or the order of day and month, once the cells have shown it.
        ambiguous_cell: One that reads two ways, while the convention is open.
        padded: Whether they are whole numbers with leading zeros, which are more often codes than
            amounts.
        percent: Whether they are numbers with a percent sign.
        keeps_zeros: Whether a whole number with leading zeros, further down, stays text.
    """

    kind: str
    dtype: pa.DataType
    convention: str | None = None
    ambiguous_cell: str | None = None
    padded: bool = False
    percent: bool = False
    keeps_zeros: bool = False

    def with_convention(self, convention: str) -> "CellType":
        """With a convention from elsewhere, if the column's own cells showed none."""
        if self.convention:
            return self
        dtype = self.dtype
        if self.ambiguous_cell and self.kind == "number":
            is_fraction = convention in self.ambiguous_cell
            dtype = pa.float64() if is_fraction else pa.int64()
        return dataclasses.replace(self, dtype=dtype, convention=convention, ambiguous_cell=None)

    def check_unambiguous(self, column: str) -> None:
        if not self.ambiguous_cell:
            return
        if self.kind == "number":
            flags = "--decimal . or --decimal ,"
        else:
            flags = "--date-order dmy or mdy"
        raise in_column(column, f"{self.ambiguous_cell!r} reads two ways; pass {flags}")


TEXT = CellType("text", pa.string())
EMPTY = CellType("empty", pa.null())
JSON = CellType("nested", pa.json_())  # for a column that is only copied: whatever the JSON says


def share_conventions(cell_types: Sequence[CellType]) -> list[CellType]:
    """Settles open conventions from the other columns or files, where those agree."""
    agreed = {}
    for kind in ("number", "time"):
        shown = {cell_type.convention for cell_type in cell_types if cell_type.kind == kind}
        shown -= {None, MONTHS}
        if len(shown) == 1:
            agreed[kind] = shown.pop()

    settled = []
    for cell_type in cell_types:
        convention = agreed.get(cell_type.kind)
        settled.append(cell_type.with_convention(convention) if convention else cell_type)
    return settled


def missing_words(options: ReadOptions) -> list[str]:
    """The spellings of a missing value, in the usual letter cases."""
    return _in_all_cases((*_MISSING_WORDS, *options.na_values))


def cleaned(cells: pa.Array, options: ReadOptions) -> pa.Array:
    """Without padding, and null where a cell spells a missing value."""
    text = pc.utf8_trim_whitespace(cells)
    is_missing = pc.is_in(text, pa.array(missing_words(options)))
    return pc.if_else(is_missing, None, text)


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    """Which cells have a match of the regular expression. A null has none."""
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


@functools.lru_cache(maxsize=16)
def _in_all_cases(words: tuple[str, ...]) -> list[str]:
    spellings = set()
    for word in words:
        spellings |= {word, word.lower(), word.upper(), word.title()}
    return sorted(spellings)
