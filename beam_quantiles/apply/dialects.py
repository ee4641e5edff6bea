"""Values and comparisons that mean in each database what they do in Python. sqlglot spells them."""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import sqlglot
from sqlglot import exp

from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError

Term = Any  # an expression of sqlglot's
_EPOCH = dict.fromkeys(
    ["date", "local time", "zoned time", "time of day", "duration"], "EXTRACT(EPOCH FROM :x)"
)
_NTZ = (
    "TIMESTAMPDIFF(MICROSECOND, CAST('1970-01-01' AS TIMESTAMP_NTZ), CAST(:x AS TIMESTAMP_NTZ)) / "
    "1e6"
)
# The times that each dialect has, and their seconds.
_SECONDS = {
    "bigquery": dict.fromkeys(
        ["date", "local time", "zoned time"], "UNIX_MICROS(CAST(:x AS TIMESTAMP)) / 1e6"
    )
    | {"time of day": "TIME_DIFF(:x, TIME '00:00:00', MICROSECOND) / 1e6"},
    "duckdb": _EPOCH,
    "postgres": _EPOCH,
    "spark": {"date": _NTZ, "local time": _NTZ, "zoned time": "UNIX_MICROS(:x) / 1e6"},
    "sqlite": {},
}
_TIME_TYPES = {
    "date": "DATE",
    "zoned time": "TIMESTAMPTZ",
    "time of day": "TIME",
    "duration": "INTERVAL",
}
_LOCAL_TIME = {"bigquery": "DATETIME", "spark": "TIMESTAMPNTZ"}
_IS_FLOAT32 = {
    "duckdb": "TYPEOF(:x) = 'FLOAT'",
    "postgres": "CAST(PG_TYPEOF(:x) AS TEXT) = 'real'",
    "spark": "TYPEOF(:x) = 'float'",
}
# A float or a decimal as a double, and null for any other type. A float32 goes through its digits.
_THROUGH_TEXT = "CASE WHEN {} THEN CAST(CAST(:x AS {}) AS {}) END"
_IF_FRACTION = {
    # As JSON, text has quotes, and so has a decimal or a whole number that no double holds.
    "bigquery": "SAFE_CAST(TO_JSON_STRING(:x) AS FLOAT64)",
    "duckdb": _THROUGH_TEXT.format(
        "TYPEOF(:x) IN ('DOUBLE', 'FLOAT') OR TYPEOF(:x) LIKE 'DECIMAL%'", "TEXT", "DOUBLE"
    ),
    "postgres": _THROUGH_TEXT.format(
        "CAST(PG_TYPEOF(:x) AS TEXT) IN ('double precision', 'real', 'numeric')", "TEXT", "FLOAT8"
    ),
    "spark": _THROUGH_TEXT.format(
        "TYPEOF(:x) IN ('double', 'float') OR TYPEOF(:x) LIKE 'decimal%'", "STRING", "DOUBLE"
    ),
    "sqlite": "CASE WHEN TYPEOF(:x) = 'real' THEN :x END",
}

_MOST_COLUMNS = {"bigquery": 10_000, "postgres": 1_664, "sqlite": 2_000}  # in a query's result
_MOST_CHARACTERS = {"bigquery": 1_024_000}
_FEW_BOUNDARIES = 8  # so few are easier to read as cases

_YEARS_1_TO_9999 = range(-62_135_596_800, 253_402_300_800)  # in seconds since 1970


class Dialect:
    def __init__(self, name: str) -> None:
        self.name = {"postgresql": "postgres"}.get(name, name)
        if self.name not in _SECONDS:
            raise UsageError(f"dialect must be one of {tuple(_SECONDS)}, not {name!r}")

    def check_columns(self, count: int) -> None:
        """`count` is the least that the result has: the columns that are read, and the new ones."""
        limit = _MOST_COLUMNS.get(self.name)
        if limit is not None and count > limit:
            raise UsageError(
                f"the result would have at least {count:,} columns, and {self.name} allows "
                f"{limit:,}; "
                "make several queries with `columns`"
            )

    def check_names_differ(self, used: Sequence[str], others: Sequence[str]) -> None:
        """Only postgres tells two names apart by their letter case."""
        if self.name == "postgres":
            return
        by_lower_case: dict[str, str] = {}
        for name in [*others, *used]:
            by_lower_case.setdefault(name.lower(), name)
        for name in [*used, *others]:
            first = by_lower_case[name.lower()]
            if first != name and (first in used or name in used):
                raise UsageError(
                    f"{self.name} takes the columns {first!r} and {name!r} for one; "
                    "rename one of them, and fit again"
                )

    def check_has(self, time_type: ValueType) -> None:
        if time_type.family not in _SECONDS[self.name]:
            raise UsageError(f"{self.name} has no type for a {time_type.family}")

    def check_length(self, length: int) -> None:
        limit = _MOST_CHARACTERS.get(self.name)
        if limit is not None and length > limit:
            raise UsageError(
                f"the query would have at least {length:,} characters, and {self.name} allows "
                f"{limit:,}; "
                "make several queries with `columns`"
            )

    def can_search(self, boundaries: Sequence[int | float]) -> bool:
        """Whether `bucket_of` can take the place of a case for each of these boundaries."""
        compare_as_floats = not any(2**53 <= abs(boundary) <= 2**64 for boundary in boundaries)
        return self.name == "bigquery" and len(boundaries) > _FEW_BOUNDARIES and compare_as_floats

    def bucket_of(self, x: Term, boundaries: Sequence[int | float]) -> Term:
        """The number of boundaries at or below x."""
        floats = [float(boundary) for boundary in boundaries]
        # To BigQuery a literal with a point or an exponent is a FLOAT64 from the start.
        literals = [
            exp.Literal.number(repr(each)) if math.isfinite(each) else self._double(each)
            for each in floats
        ]
        return exp.Anonymous(
            this="RANGE_BUCKET", expressions=[self.number(x), exp.Array(expressions=literals)]
        )

    def item_at(self, items: Sequence[Term], position: Term) -> Term:
        """Counted from 0. For BigQuery."""
        offset = exp.Anonymous(this="OFFSET", expressions=[position])
        array = exp.Array(expressions=list(items))
        return exp.Bracket(this=array, expressions=[offset])

    def identifier(self, name: str) -> Term:
        if not name or "\0" in name or (self.name == "spark" and "${" in name):
            raise UsageError(f"{self.name} cannot have the name {name!r}")
        if self.name == "postgres" and len(name.encode()) > 63:
            raise UsageError(f"postgres would cut the name {name!r} to 63 bytes")
        return exp.to_identifier(name, quoted=True)

    def literal(self, value: Any) -> Term:
        if isinstance(value, str):
            return self._text(value)
        if value is None or isinstance(value, bool):
            return exp.convert(value)
        return self._whole(value) if isinstance(value, int) else self._double(value)

    def number(self, x: Term) -> Term:
        """SQLite compares integers with floats exactly.

        In the others, a float32 would round what it meets.
        """
        return exp.paren(x + 0) if self.name == "sqlite" else _cast(x, "DOUBLE")

    def is_missing(self, x: Term) -> Term:
        """The condition that a number is missing."""
        is_null = x.is_(exp.null())
        if self.name == "sqlite":  # it has no NaN
            return is_null
        return exp.or_(is_null, self.is_nan(self.number(x)))

    def is_nan(self, double: Term) -> Term:
        if self.name == "sqlite":
            return exp.false()
        if self.name == "bigquery":
            return exp.IsNan(this=double)
        return double.eq(self._double(math.nan))

    def if_fraction(self, x: Term) -> Term:
        """x as a double where it is a float or a decimal, and otherwise null."""
        return self._spelled(_IF_FRACTION[self.name], x)

    def is_below(self, x: Term, limit: int | float) -> Term:
        if self.name == "sqlite" or not 2**53 <= abs(limit) <= 2**64:
            return self.number(x) < self.literal(limit)
        # Either side may be rounded here, whichever type the column has. Neither clause is then
        # true by mistake.
        whole = int(limit)
        under = float(whole) if float(whole) < whole else math.nextafter(whole, -math.inf)
        up_to = exp.and_(self.number(x) <= self._double(under), x <= self._whole(int(under)))
        return exp.or_(up_to, x < self._whole(whole))

    def is_among(self, x: Term, numbers: Sequence[int | float]) -> Term:
        are_integers = all(isinstance(number, int) for number in numbers)
        would_round = self.name != "sqlite" and are_integers and max(map(abs, numbers)) >= 2**53
        operand = x if would_round else self.number(x)
        return operand.isin(*map(self.literal, numbers))

    def is_between(self, x: Term, least: float, greatest: float) -> Term:
        return exp.Between(
            this=self.number(x), low=self._double(least), high=self._double(greatest)
        )

    def is_special(self, x: Term, value: int | float) -> Term:
        """The condition that `x` is a special value; in float32, the nearest one there."""
        with np.errstate(over="ignore"):
            nearest = float(np.float32(value))
        if self.name not in _IS_FLOAT32 or nearest == value or math.isinf(nearest):
            return self.is_among(x, [value])
        narrow = exp.and_(self._spelled(_IS_FLOAT32[self.name], x), self.is_among(x, [nearest]))
        return exp.or_(self.is_among(x, [value]), narrow)

    def time(self, ticks: int, dtype: ValueType) -> Term:
        family = self._family(dtype)
        microseconds, finer = divmod(ticks * dtype.tick, 1000)
        if finer:
            raise UsageError(
                f"it has a time with nanoseconds, and {self.name} compares microseconds"
            )
        if family == "duration":
            seconds, rest = divmod(microseconds, 10**6)
            return _cast(self._text(f"{seconds} seconds {rest} microseconds"), "INTERVAL")
        if microseconds // 10**6 not in _YEARS_1_TO_9999:
            raise UsageError("it has a time outside the years 1 to 9999")

        day, clock = str(np.datetime64(microseconds, "us")).removesuffix(".000000").split("T")
        texts = {
            "date": day,
            "time of day": clock,
            "local time": f"{day} {clock}",
            "zoned time": f"{day} {clock}+00:00",
        }
        type_name = _TIME_TYPES.get(family) or _LOCAL_TIME.get(self.name, "TIMESTAMP")
        return _cast(self._text(texts[family]), type_name)

    def seconds(self, x: Term, dtype: ValueType) -> Term:
        return _cast(self._spelled(_SECONDS[self.name][self._family(dtype)], x), "DOUBLE")

    def _family(self, dtype: ValueType) -> str:
        family = "date" if dtype.unit == "D" else str(dtype.family)
        if family not in _SECONDS[self.name]:
            raise UsageError(f"{self.name} has no type for {dtype.name} values")
        return family

    def _spelled(self, template: str, x: Term) -> Term:
        """The template's SQL, with `x` in the place of `:x`."""

        def substitute(node: Term) -> Term:
            is_placeholder = isinstance(node, exp.Column) and node.name == "_x"
            return x.copy() if is_placeholder else node

        return _parsed(template, self.name).transform(substitute)

    def _text(self, text: str) -> Term:
        if "\0" in text:
            raise UsageError(f"SQL cannot hold the NUL character in {text!r:.40}")
        # Spark would put a variable there, even between quotes.
        if self.name == "spark" and "${" in text:
            first, *others = text.split("${")
            parts = itertools.chain([first], *(("$", "{" + part) for part in others))
            return exp.Concat(expressions=list(map(exp.Literal.string, parts)))
        return exp.Literal.string(text)

    def _whole(self, value: int) -> Term:
        if -(2**63) < value < 2**63:
            return exp.Literal.number(value)
        if self.name != "sqlite":
            type_name = "DECIMAL" if self.name == "bigquery" else "DECIMAL(38, 0)"
            return _cast(self._text(str(value)), type_name)
        if float(value) != value and value != -(2**63):
            raise UsageError(f"sqlite has no integer as large as {value}")
        return self._double(float(value))

    def _double(self, value: float) -> Term:
        """A plain literal would be a decimal first, and may then be rounded twice."""
        if self.name == "sqlite":
            return _sqlite_double(value)
        text = repr(value).replace("inf", "Infinity").replace("nan", "NaN")
        return _cast(self._text(text), "DOUBLE")


def _sqlite_double(value: float) -> Term:
    """Its parser can be an ulp off, so a long float is an integer and some powers of two."""
    if math.isinf(value):
        infinity = exp.Literal.number("9e999")
        return infinity if value > 0 else -infinity
    numerator, denominator = value.as_integer_ratio()
    if abs(numerator) < 2**30 and denominator <= 64:
        return exp.Literal.number(repr(value))

    trailing_zeros = max(abs(numerator).bit_length() - 53, 0)
    operation = exp.Mul if trailing_zeros else exp.Div
    exponent = trailing_zeros or denominator.bit_length() - 1
    term = _cast(exp.Literal.number(numerator >> trailing_zeros), "DOUBLE")
    for remaining in range(exponent, 0, -62):  # each power must fit an integer
        power = exp.Literal.number(1 << min(remaining, 62))
        term = operation(this=term, expression=power)
    return exp.paren(term) if exponent else term


@functools.cache
def _parsed(template: str, dialect: str) -> Term:
    return sqlglot.parse_one(template.replace(":x", "_x"), dialect)


def _cast(term: Term, name: str) -> Term:
    return exp.Cast(this=term.copy(), to=_type_named(name).copy())


_type_named = functools.cache(exp.DataType.build)
