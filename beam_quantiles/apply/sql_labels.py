"""Conditions in SQL on a column of keys or categories."""

import functools
from typing import Any

from sqlglot import exp

from beam_quantiles.apply.dialects import Dialect, Term
from beam_quantiles.columns import spelling, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError
from beam_quantiles.tables import labels

INFINITIES = ("Infinity", "-Infinity")


def among(sql: Dialect, column: Term, groups: list[list[Any]], label_type: ValueType) -> list[Term]:
    """For each group of JSON values, a condition that the column is one; None if it is empty.

    A group with a null holds nothing else. `label_type` is the one that the values were fitted in.
    """
    values = [value for group in groups for value in group if value is not None]
    classes = {type(value) for value in values if value not in INFINITIES}
    time_type = _time_type(values, label_type)
    readings = [spelling.read(value) if isinstance(value, str) else value for value in values]
    reads_as_text = all(isinstance(reading, str) for reading in readings)

    if time_type is not None:
        condition = functools.partial(_among_times, time_type)
    elif label_type.is_untyped and classes <= {str, int, float, bool} and not reads_as_text:
        has_numbers = any(type(reading) in (int, float) for reading in readings)
        condition = functools.partial(_among_cells, has_numbers)
    elif classes and classes <= {int, float}:
        condition = functools.partial(_among_numbers, label_type)
    elif classes in (set(), {str}, {bool}):
        condition = functools.partial(_among_literals, label_type)
    else:
        raise UsageError(
            "its values are nested or of several types, which no column of SQL can be; "
            "fit it as text"
        )
    return [condition(sql, column, group) if group else None for group in groups]


def _time_type(values: list[Any], label_type: ValueType) -> ValueType | None:
    """The type of timestamps or durations that they all are written as, unless they were text."""
    spelled = {labels.time_type_spelled_by(value) for value in values}
    return spelled.pop() if len(spelled) == 1 and label_type.typed() is not types.TEXT else None


def _among_times(time_type: ValueType, sql: Dialect, column: Term, group: list[Any]) -> Term:
    sql.check_has(time_type)
    if group == [None] or time_type.family != "duration":
        return _among_literals(time_type, sql, column, group)  # which the database reads as times
    all_ticks = time_type.from_json(group).astype("int64").tolist()
    return column.isin(*(sql.time(ticks, time_type) for ticks in all_ticks))


def _among_literals(label_type: ValueType, sql: Dialect, column: Term, group: list[Any]) -> Term:
    if group == [None]:
        return column.is_(exp.null())
    return column.isin(*map(sql.literal, _cells(group) if label_type.is_untyped else group))


def _among_numbers(label_type: ValueType, sql: Dialect, column: Term, group: list[Any]) -> Term:
    if group == [None]:
        return sql.is_missing(column)
    numbers = [float(value) if value in INFINITIES else value for value in group]
    if not label_type.is_narrow_float:
        return sql.is_among(column, numbers)
    ranges = [label_type.range_rounding_to(number) for number in numbers]
    return exp.or_(*(sql.is_between(column, least, greatest) for least, greatest in ranges))


def _among_cells(has_numbers: bool, sql: Dialect, column: Term, group: list[Any]) -> Term:
    """For values from a text file, which meet a column of text, of numbers or of booleans.

    Whole numbers and booleans are compared as text, and floats and decimals by value.
    """
    fraction = sql.if_fraction(column)  # null unless it is a float or a decimal
    if group == [None]:
        return exp.or_(column.is_(exp.null()), sql.is_nan(fraction))

    cells = _cells(group)
    readings = [spelling.read(cell) for cell in cells]
    if sql.name == "sqlite" and not has_numbers:  # it holds a boolean as 1 or 0
        cells += {str(int(reading)) for reading in readings if isinstance(reading, bool)}
    as_text = exp.cast(column, "TEXT").isin(*map(sql.literal, cells))

    numbers = [float(value) for value in group if value in INFINITIES]
    numbers += [each for each in readings if type(each) in (int, float) and float(each) == each]
    if not numbers:
        return as_text
    by_value = fraction.isin(*(sql.literal(float(number)) for number in dict.fromkeys(numbers)))
    return exp.Coalesce(this=by_value, expressions=[as_text])


def _cells(group: list[Any]) -> list[str]:
    """The texts that stand for any of some values."""
    cells = []
    for value in group:
        if isinstance(value, str):
            cells += [value, *spelling.usual_cells(spelling.read(value))]
        else:
            cells += spelling.usual_cells(value)
    return list(dict.fromkeys(cells))
