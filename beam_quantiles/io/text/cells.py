"""From cells of text to typed columns: guessing a column's type,
and converting to it without loss.
"""

import dataclasses
import functools
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import types
from beam_quantiles.errors import DataError
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text import dates, spans

_MISSING = [
    "",
    "NA",
    "N/A",
    "N.A.",
    "#N/A",
    "#NA",
    "#N/A N/A",
    "<NA>",
    "NaN",
    "-NaN",
    "NaT",
    "NULL",
    "None",
    "nil",
]
_MISSING += ["(null)", "missing", "\\N", "?", ".", "-", "--", "\N{EN DASH}", "\N{EM DASH}"]
_SPACES = (
    " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
)
_SIGN = "[-+\N{MINUS SIGN}\N{EN DASH}]?"
_NUMBER = {
    point: rf"(?i)^{_SIGN}(?:inf|infinity|\x{{221e}}|"
    rf"(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group}{_SPACES}]\d{{3}})+"
    rf"|[1-9]\d?(?:[{group}]\d\d)+[{group}]\d{{3}})(?:[{point}]\d*)?|[{point}]\d+)(?:e{_SIGN}\d+)?)$"
    for point, group in (".,", ",.")
}
_KINDS = {
    "number": "a number",
    "time": "a date or time",
    "clock": "a time of day",
    "span": "a span",
    "bool": "true or false",
}
TIMES = ("time", "clock", "span")
_DATE_HINT = r"\d[-/.]\d+[-/.]\d|\d.*[A-Za-z]{3}.*\d\d|[A-Za-z]{3}.*\d.*\d\d"
_UNITS = ["s", "ms", "us", "ns"]


@dataclasses.dataclass(frozen=True)
class Spec:
    """How a column's cells are read."""

    # Number, time, clock, span, bool, text, key, nested; or empty, if no cell had a value so far.
    kind: str
    type: pa.DataType
    # The decimal mark or the order of day and month, if the cells showed it.
    convention: str | None = None
    doubt: str | None = None  # a cell that reads two ways, while `convention` is open
    # Whole numbers with leading zeros, which are more often codes than amounts.
    padded: bool = False
    quoted: bool = False  # strings in JSON

    def settled(self, convention: str | None) -> "Spec":
        """With a convention from elsewhere, if the column's own cells showed none."""
        if self.convention or not convention:
            return self
        kind = self.type
        if self.doubt and self.kind == "number":
            kind = pa.float64() if convention in self.doubt else pa.int64()
        return dataclasses.replace(self, type=kind, convention=convention, doubt=None)

    def check(self, name: str) -> None:
        if self.doubt and self.kind == "number":
            raise DataError(
                f"column {name!r}: {self.doubt!r} reads two ways; pass --decimal . or --decimal ,"
            )
        if self.doubt:
            raise DataError(
                f"column {name!r}: {self.doubt!r} reads two ways; pass --date-order dmy or mdy"
            )

    def fault(self, cell: str) -> str:
        times = _parsed(pa.array([cell.strip()]), self) if self.kind in TIMES else None
        if (
            times
            and times.valid[0]
            and abs(times.seconds[0]) >= 2**63 // 10**9
            and times.zoned[0] == bool(getattr(self.type, "tz", None))
        ):
            return (
                "is outside the range of a column that has nanoseconds: "
                "the years 1678 to 2261, or spans of 292 years"
            )
        if self.kind == "time" and self.type != pa.date32():
            return f"is not a date or time {'with' if self.type.tz else 'without'} a zone"
        return f"is not {_KINDS[self.kind]}" + (
            " that the column can hold" if self.kind == "number" else ""
        )


TEXT, EMPTY = Spec("text", pa.string()), Spec("empty", pa.null())
JSON = Spec("nested", pa.json_())  # for a copy: whatever the JSON says


def missing_words(options: ReadOptions) -> list[str]:
    """The spellings of a missing value, in the usual letter cases."""
    return _spellings((*_MISSING, *options.na_values))


@functools.lru_cache(maxsize=16)
def _spellings(words: tuple[str, ...]) -> list[str]:
    return sorted(
        {spelled for word in words for spelled in (word, word.lower(), word.upper(), word.title())}
    )


def is_number(text: pa.Array) -> np.ndarray:
    return _matches(text, _NUMBER["."]) | _matches(text, _NUMBER[","])


def infer(
    cells: pa.Array, options: ReadOptions, wanted: str | None = None, delimiter: str = ","
) -> Spec:
    """The type that most cells have. A few strays do not make a column text: they will be reported.

    `wanted` is the kind that the user gave, and `delimiter` hints at the decimal mark.
    """
    if wanted == "text":
        return TEXT
    text = _cleaned(cells, options).drop_null()
    if not len(text) and not wanted:
        return EMPTY

    def mostly(fits: np.ndarray) -> bool:
        strays = len(fits) - np.count_nonzero(fits)
        few = strays * 20 <= len(fits) or len(pc.unique(text.filter(~fits))) <= 3
        return bool(2 * strays <= len(fits) and few)

    if wanted in (None, "number"):
        plain = _cast(text, pa.float64()) is not None
        if plain or wanted or (is_number(text[:200]).any() and mostly(is_number(_signed(text)))):
            return _infer_number(
                text if plain else _signed(text), options, delimiter, plain, wanted is not None
            )
    if wanted == "bool" or (
        not wanted and mostly(np.asarray(pc.is_in(pc.utf8_lower(text), _BOOLEANS)))
    ):
        return Spec("bool", pa.bool_())

    def fits(spec: Spec) -> bool:
        _, bad, far = _to_times(
            text, dataclasses.replace(spec, convention=spec.convention or "dmy")
        )
        return mostly(~bad | far)

    if (
        wanted != "span"
        and (wanted or _matches(text[:200], _DATE_HINT).any())
        and fits(spec := _infer_time(pc.unique(text), options))
    ):
        return spec
    if wanted == "time" and mostly(_matches(text, dates.MONTH)):
        return Spec("time", pa.date32(), "ym")
    if wanted or _matches(text[:200], spans.HINT).any():
        is_span = (
            wanted == "span"
            or (spans.parse(text, spans.SPANS).valid & ~_matches(text, spans.OF_DAY)).any()
        )
        spec = Spec("span", pa.duration("s")) if is_span else Spec("clock", pa.time32("s"))
        if wanted == "span" or fits(spec):
            return dataclasses.replace(spec, type=_to_times(text, spec)[0].type)
    return _infer_time(pc.unique(text), options) if wanted else TEXT


def convert(cells: pa.Array, spec: Spec, options: ReadOptions) -> tuple[pa.Array, np.ndarray]:
    """The cells in the spec's type, or a wider one if they need it, and which of them cannot be
    read.
    """
    if spec.kind == "key":
        return _to_keys(cells, spec, options), np.zeros(len(cells), bool)
    if spec.kind == "text":
        text = pc.utf8_trim_whitespace(cells)
        return pc.if_else(pc.equal(text, ""), None, text), np.zeros(len(cells), bool)
    text = _cleaned(cells, options)
    if spec.kind == "number":
        return _to_numbers(text, spec)
    if spec.kind in TIMES:
        return _to_times(text, spec)[:2]
    if spec.kind == "bool":
        position = pc.index_in(pc.utf8_lower(text), _BOOLEANS)
        return position.cast(pa.bool_()), np.asarray(pc.and_(position.is_null(), text.is_valid()))
    return pa.nulls(len(cells)), np.asarray(text.is_valid())


_BOOLEANS = pa.array(["false", "true"])


def _cleaned(cells: pa.Array, options: ReadOptions) -> pa.Array:
    text = pc.utf8_trim_whitespace(cells)
    return pc.if_else(pc.is_in(text, pa.array(missing_words(options))), None, text)


def _signed(text: pa.Array) -> pa.Array:
    """Accountants write -5 as (5), or as 5-."""
    return pc.replace_substring_regex(text, r"^\(([\d.,' ]+)\)$|^([\d.,' ]+)-$", r"-\1\2")


def _matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern).fill_null(False))


def _cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    try:
        text[:16].cast(kind)  # a failure costs as much as every failing cell's message
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None


def _infer_number(
    text: pa.Array, options: ReadOptions, delimiter: str, plain: bool, wanted: bool
) -> Spec:
    point, doubt = options.decimal, None
    marked = text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))
    if point is None and len(marked) and plain and delimiter == ",":
        point = "."
    elif point is None and len(marked):
        dot, comma = _matches(marked, _NUMBER["."]), _matches(marked, _NUMBER[","])
        votes = int(np.count_nonzero(dot & ~comma)) - int(np.count_nonzero(comma & ~dot))
        if votes or not (dot & comma).any():
            point = "." if votes > 0 else "," if votes else None
        else:
            doubt = marked.filter(dot & comma)[0].as_py()
            # Three decimals in every cell is a fixed format, unless semicolons speak for decimal
            # commas.
            if plain and delimiter != ";" and len(marked) == len(text):
                point, doubt = ".", None
    spec = Spec("number", pa.int64(), point, doubt)
    numbers, bad = _to_numbers(text, dataclasses.replace(spec, convention=point or "."))
    if (
        not wanted
        and bad.any()
        and not len(marked)
        and _matches(text.filter(bad), r"^\d{19,}$").all()
    ):
        return TEXT  # identifiers too long for any number type
    padded = (
        not wanted
        and pa.types.is_integer(numbers.type)
        and bool(pc.any(pc.starts_with(text, "0")).as_py())
    )
    return dataclasses.replace(
        spec, type=numbers.type, padded=padded and bool(_matches(text, r"^0\d").any())
    )


def _to_numbers(text: pa.Array, spec: Spec) -> tuple[pa.Array, np.ndarray]:
    point, bad = spec.convention or ".", np.zeros(len(text), bool)
    if point == "," or _cast(text, pa.float64()) is None:
        bad = ~_matches(text := _signed(text), _NUMBER[point]) & np.asarray(text.is_valid())
        text = pc.if_else(bad, None, text)
        text = pc.replace_substring_regex(text, f"[{',' if point == '.' else '.'}{_SPACES}]", "")
        for old, new in {
            point: ".",
            "\N{MINUS SIGN}": "-",
            "\N{EN DASH}": "-",
            "\N{INFINITY}": "inf",
        }.items():
            text = pc.replace_substring(text, old, new)
    text = pc.utf8_ltrim(text, "+")
    if pa.types.is_integer(spec.type):
        for kind in (spec.type, pa.int64(), pa.uint64()):
            if (whole := _cast(text, kind)) is not None:
                return whole, bad
    numbers = text.cast(pa.float64())
    if (unheld := changed(text, numbers)).any():
        return _to_numbers(
            pc.if_else(unheld, None, text), dataclasses.replace(spec, convention=".")
        )[0], bad | unheld
    return numbers, bad


def changed(text: pa.Array, numbers: pa.Array) -> np.ndarray:
    """Where a float stands in for a whole number that it cannot hold,
    or infinity for a finite one.
    """
    suspect = np.array(pc.greater_equal(pc.abs(numbers), 2.0**53).fill_null(False))
    if suspect.any():
        suspect &= _matches(text, r"^[-+]?\d+$") | (
            np.isinf(numbers.fill_null(0)) & ~_matches(text, "(?i)inf")
        )
        pairs = zip(
            text.filter(suspect).to_pylist(), numbers.filter(suspect).to_pylist(), strict=True
        )
        # Some programs print a large float as its shortest digits and then zeros.
        suspect[suspect] = [
            Decimal(cell) not in (Decimal(number), Decimal(repr(number))) for cell, number in pairs
        ]
    return suspect


def check_mixing(bad_cells: pa.Array, kind: pa.DataType) -> None:
    """A large integer among floats is no bad cell.

    It gets the error that it would in a batch or file of its own.
    """
    if pa.types.is_floating(kind):
        for cell in bad_cells.filter(_matches(bad_cells, r"^\s*[-+]?\d{16,20}\s*$")).to_pylist():
            if -(2**63) <= int(cell) < 2**64:
                whole = np.array([int(cell)])
                types.convert(whole, pa.from_numpy_dtype(whole.dtype), kind)


def key_words(cells: pa.Array, spec: Spec, options: ReadOptions) -> pa.Array:
    """Among numbers NA is a missing key, but among words it is a word."""
    return (
        convert(cells, TEXT, options)[0] if spec.type == pa.string() else _cleaned(cells, options)
    )


def mixed(codes: np.ndarray, parts: list[pa.Array]) -> pa.Array:
    """One column of values of several types. Each code says which part has the next."""
    if len(np.unique(codes)) < 2:
        return parts[codes[0] if len(codes) else 0]
    offsets = np.choose(codes, [np.cumsum(codes == code) - 1 for code in range(len(parts))])
    return pa.UnionArray.from_dense(pa.array(codes), pa.array(offsets, pa.int32()), parts)


def _to_keys(cells: pa.Array, spec: Spec, options: ReadOptions) -> pa.Array:
    """Each cell as a number if it plainly is one, else as text: 7, 007 and A7 are three keys,
    wherever they stand.
    """
    text, point = key_words(cells, spec, options), spec.convention or "."
    whole, fraction = (
        _matches(text, r"^-?(0|[1-9]\d{0,17})$"),
        _matches(text, rf"^-?(0|[1-9]\d{{0,14}})[{point}]\d+$"),
    )
    codes = (whole + 2 * fraction).astype("i1")
    floats = pc.replace_substring(text.filter(fraction), point, ".").cast(pa.float64())
    return mixed(codes, [text.filter(codes == 0), text.filter(whole).cast(pa.int64()), floats])


def _infer_time(text: pa.Array, options: ReadOptions) -> Spec:
    order, doubt = options.date_order, None
    times = dates.parse(text, order)
    if order is None and not times.valid.all():
        day_first, month_first = dates.parse(text, "dmy"), dates.parse(text, "mdy")
        votes = int(day_first.valid.sum()) - int(month_first.valid.sum())
        differ = (
            day_first.valid
            & month_first.valid
            & (day_first.seconds != month_first.seconds)
            & ~times.valid
        )
        times, order = (month_first, "mdy") if votes < 0 else (day_first, "dmy" if votes else None)
        if not votes and differ.any():
            doubt = text.filter(differ)[0].as_py()
    timed = times.valid & (times.digits >= 0)
    if not timed.any():
        return Spec("time", pa.date32(), order, doubt)
    zone = "UTC" if 2 * times.zoned[timed].sum() >= timed.sum() else None
    return Spec(
        "time", pa.timestamp(_UNITS[(times.digits[timed].max() + 2) // 3], zone), order, doubt
    )


def _parsed(text: pa.Array, spec: Spec) -> dates.Times:
    if spec.kind == "time":
        # With the order open, the only such dates here are those that read the same both ways.
        return dates.parse(text, spec.convention or "dmy")
    return spans.parse(text, spans.SPANS if spec.kind == "span" else (spans.OF_DAY,))


def _to_times(text: pa.Array, spec: Spec) -> tuple[pa.Array, np.ndarray, np.ndarray]:
    """The column, which cells are bad, and which of those only lie too far from 1970."""
    encoded = text.dictionary_encode(null_encoding="encode")
    times, kind = _parsed(encoded.dictionary, spec), spec.type
    valid = times.valid & (times.zoned == (types.family(kind) == "zoned time"))
    if (digits := times.digits[valid].max(initial=-1)) >= 0:
        kind = types.common_type(kind, _in_unit(kind, _UNITS[(digits + 2) // 3]))
    if (
        types.unit(kind) == "ns"
        and (np.abs(times.seconds[valid]) >= 2**63 // 10**9).any()
        and not (times.nanoseconds % 1000).any()
    ):
        kind = _in_unit(kind, "us")
    far = valid & (np.abs(times.seconds) >= (2**63 - 1) // max(10**9 // types.tick(kind), 1))
    if kind == pa.date32():
        ticks = times.seconds // 86_400
    else:
        ticks = times.seconds * (10**9 // types.tick(kind)) + times.nanoseconds // types.tick(kind)
    column = (
        pa.array(ticks.astype(f"i{kind.byte_width}"), mask=~valid | far)
        .view(kind)
        .take(encoded.indices)
    )
    return (
        column,
        np.asarray(pc.and_(column.is_null(), text.is_valid())),
        far[np.asarray(encoded.indices)],
    )


def _in_unit(kind: pa.DataType, unit: str) -> pa.DataType:
    if pa.types.is_time(kind):
        return pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
    return (
        pa.duration(unit)
        if pa.types.is_duration(kind)
        else pa.timestamp(unit, getattr(kind, "tz", None))
    )


def refine(
    cells: pa.Array, spec: Spec, name: str, options: ReadOptions, delimiter: str = ","
) -> Spec:
    """The spec for a block of cells further down, where what the head left open may show."""
    if spec.kind == "empty":
        spec = infer(cells, options, None, delimiter)
    elif spec.kind in ("number", "time") and spec.convention is None:
        found = infer(cells, options, spec.kind, delimiter)
        spec = dataclasses.replace(spec, convention=found.convention, doubt=found.doubt)
    spec.check(name)
    return spec


def share_conventions(specs: Sequence[Spec]) -> list[Spec]:
    """Settles open conventions from the other columns or files, where those agree."""
    shown = {
        kind: {spec.convention for spec in specs if spec.kind == kind} - {None}
        for kind in ("number", "time")
    }
    shown["time"] -= {"ym"}
    return [
        spec.settled(next(iter(shown[spec.kind]))) if len(shown.get(spec.kind, ())) == 1 else spec
        for spec in specs
    ]
