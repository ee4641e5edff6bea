"""From cells of text to typed columns: inferring a column's type, and converting to it."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts, spelling
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text import dates, numerals, spans, times
from beam_quantiles.io.text.cell_types import (
    EMPTY,
    MONTHS,
    TEXT,
    TIME_KINDS,
    CellType,
    cleaned,
    matches,
)

_BOOLEANS = pa.array(["false", "true"])
_DATE_HINT = r"\d[-/.]\d+[-/.]\d|\d.*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}.*\d.*\d\d"
_PERCENT_SIGN = "[ \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}]?%(\\)?)$"  # also in (5%)
_GLANCE = 200  # cells, among which one must hint at a type before all are tried
# A stray is a cell that does not fit its column's type. Many are tolerated only if spelt alike.
_CELLS_PER_RARE_STRAY = 20
_FEW_SPELLINGS = 3
_EXPECTED = {
    "number": "a number that the column can hold",
    "time": "a date or time",
    "clock": "a time of day",
    "span": "a span",
    "bool": "true or false",
}


def infer(
    cells: pa.Array,
    options: ReadOptions,
    declared: str | None = None,
    delimiter: str = ",",
) -> CellType:
    """The type that most cells have. A few strays do not make a column text: they will be reported.

    Args:
        cells: Some of a column's.
        options: What the user has said of the file.
        declared: The kind that the user has given the column.
        delimiter: The file's, which hints at the decimal mark.
    """
    if declared == "text":
        return TEXT
    text = cleaned(cells, options).drop_null()
    if declared:
        return _as_declared(text, options, declared, delimiter)
    if not len(text):
        return EMPTY

    plain = numerals.are_plain(text)
    if not plain and _are_mostly_percentages(text):
        return _as_percentages(text, options, delimiter)
    if plain or _are_mostly_numbers(text):
        return numerals.infer(text, options, delimiter, plain=plain, declared=False)
    if _mostly(text, np.asarray(pc.is_in(pc.utf8_lower(text), _BOOLEANS))):
        return CellType("bool", pa.bool_())
    if matches(text[:_GLANCE], _DATE_HINT).any():
        as_dates = times.infer_dates(text, options)
        if _are_mostly_times(text, as_dates):
            return as_dates
    if matches(text[:_GLANCE], spans.HINT).any():
        return _as_span_or_clock(text) or TEXT
    return TEXT


def refine(
    cells: pa.Array,
    cell_type: CellType,
    column: str,
    options: ReadOptions,
    delimiter: str = ",",
) -> CellType:
    """Settles, from later cells, a type, decimal mark or date order that the head left open."""
    if cell_type.kind == "empty":
        shown = infer(cells, options, None, delimiter)
        cell_type = dataclasses.replace(shown, keeps_zeros=cell_type.keeps_zeros)
    elif cell_type.kind in ("number", "time") and cell_type.convention is None:
        shown = infer(cells, options, cell_type.kind, delimiter)
        cell_type = dataclasses.replace(
            cell_type,
            convention=shown.convention,
            ambiguous_cell=shown.ambiguous_cell,
        )
    cell_type.check_unambiguous(column)
    return cell_type


def convert(
    cells: pa.Array,
    cell_type: CellType,
    options: ReadOptions,
) -> tuple[pa.Array, np.ndarray]:
    """The cells in their type, or a wider one if they need it; and which cannot be read."""
    none_bad = np.zeros(len(cells), bool)
    if cell_type.kind == "key":
        return _to_keys(cells, cell_type, options), none_bad
    if cell_type.kind == "text":
        return _to_text(cells), none_bad

    text = cleaned(cells, options)
    if cell_type.kind == "number":
        return _to_numbers(text, cell_type)
    if cell_type.kind in TIME_KINDS:
        converted = times.convert(text, cell_type)
        return converted.column, converted.bad
    if cell_type.kind == "bool":
        booleans = pc.index_in(pc.utf8_lower(text), _BOOLEANS).cast(pa.bool_())
        return booleans, np.asarray(pc.and_(booleans.is_null(), text.is_valid()))
    return pa.nulls(len(cells)), np.asarray(text.is_valid())


def why_bad(cell: str, cell_type: CellType) -> str:
    """The end of a sentence that starts with the cell."""
    if cell_type.kind in TIME_KINDS and times.is_beyond_nanoseconds(cell, cell_type):
        return (
            "is outside the range of a column that has nanoseconds: "
            "the years 1678 to 2261, or spans of 292 years"
        )
    if cell_type.kind == "time" and cell_type.dtype != pa.date32():
        return f"is not a date or time {'with' if cell_type.dtype.tz else 'without'} a zone"
    if cell_type.percent:
        return "is not a percentage"
    return f"is not {_EXPECTED[cell_type.kind]}"


def _key_text(cells: pa.Array, cell_type: CellType, options: ReadOptions) -> pa.Array:
    """Among numbers NA is a missing key, but among words it is a word."""
    return _to_text(cells) if cell_type.dtype == pa.string() else cleaned(cells, options)


def _as_declared(text: pa.Array, options: ReadOptions, kind: str, delimiter: str) -> CellType:
    if kind == "number" and _are_mostly_percentages(text):
        return _as_percentages(text, options, delimiter)
    if kind == "number":
        plain = numerals.are_plain(text)
        return numerals.infer(text, options, delimiter, plain=plain, declared=True)
    if kind == "bool":
        return CellType("bool", pa.bool_())
    if kind == "span":
        return _in_needed_unit(text, CellType("span", pa.duration("s")))

    as_dates = times.infer_dates(text, options)
    if _are_mostly_times(text, as_dates):
        return as_dates
    if _mostly(text, matches(text, dates.ONLY_A_MONTH)):
        return CellType("time", pa.date32(), MONTHS)
    return _as_span_or_clock(text) or as_dates


def _as_span_or_clock(text: pa.Array) -> CellType | None:
    """The type of cells like 1:30. They are times of day, unless one can only be a span."""
    is_only_a_span = spans.parse(text, spans.SPANS).valid & ~matches(text, spans.TIME_OF_DAY)
    if is_only_a_span.any():
        cell_type = CellType("span", pa.duration("s"))
    else:
        cell_type = CellType("clock", pa.time32("s"))
    return _in_needed_unit(text, cell_type) if _are_mostly_times(text, cell_type) else None


def _in_needed_unit(text: pa.Array, cell_type: CellType) -> CellType:
    return dataclasses.replace(cell_type, dtype=times.convert(text, cell_type).column.type)


def _are_mostly_numbers(text: pa.Array) -> bool:
    if not numerals.is_number(text[:_GLANCE]).any():
        return False
    return _mostly(text, numerals.is_number(numerals.with_leading_signs(text)))


def _are_mostly_percentages(text: pa.Array) -> bool:
    if not matches(text[:_GLANCE], _PERCENT_SIGN).any():
        return False
    numbers = numerals.with_leading_signs(_without_percent_signs(text))
    return _mostly(text, numerals.is_number(numbers) & ~_lacks_percent_sign(text))


def _as_percentages(text: pa.Array, options: ReadOptions, delimiter: str) -> CellType:
    numbers = _without_percent_signs(text)
    plain = numerals.are_plain(numbers)
    cell_type = numerals.infer(numbers, options, delimiter, plain=plain, declared=True)
    return dataclasses.replace(cell_type, percent=True)


def _without_percent_signs(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, _PERCENT_SIGN, r"\1")


def _lacks_percent_sign(text: pa.Array) -> np.ndarray:
    """Among percentages, a bare 0.5 could be 50% or 0.5%. Only a zero needs no sign."""
    is_fine = matches(text, _PERCENT_SIGN) | matches(text, r"^0([.,]0*)?$")
    return ~is_fine & np.asarray(text.is_valid())


def _are_mostly_times(text: pa.Array, cell_type: CellType) -> bool:
    converted = times.convert(text, cell_type)
    return _mostly(text, ~converted.bad | converted.out_of_range)


def _mostly(text: pa.Array, fits: np.ndarray) -> bool:
    """Whether at least half fit, and the strays are rare or have very few spellings."""
    strays = int(np.count_nonzero(~fits))
    if 2 * strays > len(fits):
        return False
    if strays * _CELLS_PER_RARE_STRAY <= len(fits):
        return True
    spellings = pc.unique(text.filter(~fits))
    return len(spellings) <= _FEW_SPELLINGS


def _to_text(cells: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.equal(text, ""), None, text)


def _to_numbers(text: pa.Array, cell_type: CellType) -> tuple[pa.Array, np.ndarray]:
    if cell_type.percent:
        lacks_sign = _lacks_percent_sign(text)
        without_signs = pc.if_else(lacks_sign, None, _without_percent_signs(text))
        numbers, bad = numerals.convert(without_signs, cell_type)
        return numbers, bad | lacks_sign

    numbers, bad = numerals.convert(text, cell_type)
    is_watched = cell_type.keeps_zeros and pa.types.is_integer(numbers.type)
    if not is_watched or not numerals.has_leading_zeros(text):
        return numbers, bad
    is_number = ~matches(text, r"^0\d+$")
    parts = [text.filter(~is_number), numbers.filter(is_number)]
    return layouts.as_written(is_number.astype(np.int8), parts), bad


def _to_keys(cells: pa.Array, cell_type: CellType, options: ReadOptions) -> pa.Array:
    """Each cell as `spelling.read` has it, if that is a number, and else as text.

    So 7, 007 and A7 are three keys, wherever they stand, and so are 1.1, 1.10 and +1.1.
    """
    text = _key_text(cells, cell_type, options)
    point = cell_type.convention or "."
    is_integer = matches(text, f"^{spelling.INTEGER}$")
    integers = numerals.as_integers(text.filter(is_integer))
    if integers is None:  # some are too long, and stay text
        is_integer = is_integer & ~matches(text, r"\d{19}")
        integers = text.filter(is_integer).cast(pa.int64())
    is_present = np.asarray(text.is_valid())
    if not is_present.any():
        return pa.nulls(len(text), cell_type.dtype)
    if (is_integer == is_present).all():
        return text.cast(integers.type)

    is_fraction = matches(text, f"^{spelling.fraction_pattern(point)}$")
    with_points = pc.replace_substring(text, point, ".")
    are_all_numbers = ((is_integer | is_fraction) == is_present).all()
    are_short = (pc.max(pc.abs(integers)).as_py() or 0) < 2**53
    if is_fraction.any() and are_all_numbers and are_short:
        return with_points.cast(pa.float64())

    codes = (is_integer + 2 * is_fraction).astype(np.int8)  # 0: word, 1: integer, 2: fraction
    fractions = with_points.filter(is_fraction).cast(pa.float64())
    if cell_type.dtype == pa.string() and not codes.any():
        return text
    return layouts.as_written(codes, [text.filter(codes == 0), integers, fractions])
