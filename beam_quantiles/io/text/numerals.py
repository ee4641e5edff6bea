"""Numbers as people spell them: `1,234.5`, `1.234,5`, `1 234`, `(5)`. None is read with a loss."""

import dataclasses
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns.types import ValueType
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text.cell_types import TEXT, CellType, matches

# They stand between thousands.
_SPACES = (
    " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
)
_AS_ASCII = {"\N{MINUS SIGN}": "-", "\N{EN DASH}": "-", "\N{INFINITY}": "inf"}
_THOUSANDS_MARK = {".": ",", ",": "."}  # by the decimal mark


def _pattern(point: str) -> str:
    """The regular expression of a number with this decimal mark."""
    mark = _THOUSANDS_MARK[point]
    sign = "[-+\N{MINUS SIGN}\N{EN DASH}]?"
    in_thousands = rf"[1-9]\d{{0,2}}(?:[{mark}{_SPACES}]\d{{3}})+"
    in_lakhs = rf"[1-9]\d?(?:[{mark}]\d\d)+[{mark}]\d{{3}}"
    whole = rf"(?:\d+|{in_thousands}|{in_lakhs})"
    finite = rf"(?:{whole}(?:[{point}]\d*)?|[{point}]\d+)(?:e{sign}\d+)?"
    return rf"(?i)^{sign}(?:inf|infinity|\x{{221e}}|{finite})$"


_NUMBER = {point: _pattern(point) for point in ".,"}


def is_number(text: pa.Array) -> np.ndarray:
    """Which cells are numbers, with either decimal mark."""
    return matches(text, _NUMBER["."]) | matches(text, _NUMBER[","])


def are_plain(text: pa.Array) -> bool:
    """Whether all are spelled as programs spell them."""
    return _cast(text, pa.float64()) is not None


def with_leading_signs(text: pa.Array) -> pa.Array:
    """Accountants write -5 as (5), or as 5-."""
    return pc.replace_substring_regex(text, r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2")


def infer(
    text: pa.Array,
    options: ReadOptions,
    delimiter: str,
    *,
    plain: bool,
    declared: bool,
) -> CellType:
    """The type of a column whose cells are mostly numbers.

    Args:
        text: Its cells, without the missing ones.
        options: What the user has said.
        delimiter: The file's, which hints at the decimal mark.
        plain: Whether the cells `are_plain`.
        declared: Whether the user has said that they are numbers.
    """
    if not plain:
        text = with_leading_signs(text)
    has_mark = pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ","))
    marked = text.filter(has_mark)

    point = options.decimal
    ambiguous_cell = None
    if point is None and len(marked):
        if plain and delimiter == ",":
            point = "."
        else:
            point, ambiguous_cell = _vote_on_point(marked)
    # Three decimals in every cell is a fixed format, unless semicolons speak for decimal commas.
    if ambiguous_cell and plain and delimiter != ";" and len(marked) == len(text):
        point = "."
        ambiguous_cell = None

    numbers, bad = convert(text, CellType("number", pa.int64(), point))
    cell_type = CellType("number", numbers.type, point, ambiguous_cell)
    if declared:
        return cell_type
    if bad.any() and not len(marked) and matches(text.filter(bad), r"^\d{19,}$").all():
        return TEXT  # identifiers too long for any number type
    if pa.types.is_integer(numbers.type) and has_leading_zeros(text):
        return dataclasses.replace(cell_type, padded=True)
    return cell_type


def convert(text: pa.Array, cell_type: CellType) -> tuple[pa.Array, np.ndarray]:
    """The numbers, in a wider type if they need it; and which cells cannot be read."""
    point = cell_type.convention or "."
    bad = np.zeros(len(text), bool)
    if point == "," or not are_plain(text):
        text = with_leading_signs(text)
        bad = ~matches(text, _NUMBER[point]) & np.asarray(text.is_valid())
        text = _made_plain(pc.if_else(bad, None, text), point)
    text = pc.utf8_ltrim(text, "+")

    if pa.types.is_integer(cell_type.dtype):
        for dtype in (cell_type.dtype, pa.int64(), pa.uint64()):
            integers = _cast(text, dtype)
            if integers is not None:
                return integers, bad

    floats = text.cast(pa.float64())
    too_large = changed_as_floats(text, floats)
    if not too_large.any():
        return floats, bad
    others = pc.if_else(too_large, None, text)
    numbers, _ = convert(others, dataclasses.replace(cell_type, convention="."))
    return numbers, bad | too_large


def as_integers(text: pa.Array) -> pa.Array | None:
    """Plain whole numbers as int64 or uint64. None if neither holds them all."""
    signed = _cast(text, pa.int64())
    return _cast(text, pa.uint64()) if signed is None else signed


def changed_as_floats(text: pa.Array, floats: pa.Array) -> np.ndarray:
    """Where a float has rounded a whole number, or is infinite for a finite one."""
    suspect = np.array(pc.greater_equal(pc.abs(floats), 2.0**53).fill_null(False))
    if not suspect.any():
        return suspect
    is_whole = matches(text, r"^[-+]?\d+$")
    has_overflowed = np.isinf(floats.fill_null(0)) & ~matches(text, "(?i)inf")
    suspect &= is_whole | has_overflowed

    cells = text.filter(suspect).to_pylist()
    numbers = floats.filter(suspect).to_pylist()
    suspect[suspect] = list(map(_differs, cells, numbers))
    return suspect


def check_no_large_integers(bad_cells: pa.Array, dtype: pa.DataType) -> None:
    """A large integer among floats is no bad cell.

    It gets the error that it would in a batch or file of its own.
    """
    if not pa.types.is_floating(dtype):
        return
    is_long = matches(bad_cells, r"^\s*[-+]?\d{16,20}\s*$")
    for cell in bad_cells.filter(is_long).to_pylist():
        if -(2**63) <= int(cell) < 2**64:
            integer = np.array([int(cell)])
            ValueType.named(integer.dtype.name).convert(integer, ValueType.of(dtype))


def _vote_on_point(marked: pa.Array) -> tuple[str | None, str | None]:
    """The decimal mark that more cells need; or, on a tie, a cell that reads both ways."""
    fits_dot = matches(marked, _NUMBER["."])
    fits_comma = matches(marked, _NUMBER[","])
    need_dot = np.count_nonzero(fits_dot & ~fits_comma)
    need_comma = np.count_nonzero(fits_comma & ~fits_dot)
    if need_dot > need_comma:
        return ".", None
    if need_comma > need_dot:
        return ",", None
    ambiguous = marked.filter(fits_dot & fits_comma)
    return None, ambiguous[0].as_py() if len(ambiguous) else None


def has_leading_zeros(text: pa.Array) -> bool:
    may_have = pc.any(pc.starts_with(text, "0")).as_py()  # far quicker than the pattern
    return bool(may_have and matches(text, r"^0\d").any())


def _made_plain(text: pa.Array, point: str) -> pa.Array:
    text = pc.replace_substring_regex(text, f"[{_THOUSANDS_MARK[point]}{_SPACES}]", "")
    for old, new in {point: ".", **_AS_ASCII}.items():
        text = pc.replace_substring(text, old, new)
    return text


def _differs(cell: str, number: float) -> bool:
    """Some programs print a large float as its shortest digits and then zeros, which is no loss."""
    return Decimal(cell) not in (Decimal(number), Decimal(repr(number)))


def _cast(text: pa.Array, dtype: pa.DataType) -> pa.Array | None:
    try:
        text[:16].cast(dtype)  # a failure costs as much as every failing cell's message
        return text.cast(dtype)
    except pa.ArrowInvalid:
        return None
