"""A column of times as microseconds since 1970, by which rows are put in windows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import Values, arrow_array, as_values
from beam_quantiles.errors import DataError, about, one_line

_MICROS = 10**6  # in a second
# The years 1 and 9999 stand for "never", and the windows around them cannot be written as times.
_FIRST_SECOND = -30_610_224_000  # of the year 1000
_END_SECOND = 221_845_392_000  # of the year 8999
_FIRST_DATE_IN_DIGITS = 1900_01_01
_LAST_DATE_IN_DIGITS = 2099_12_31
_HAS_ZONE = r"[T ].*(Z|[+-]\d\d(:?\d\d)?)$"
_BEYOND_MICROS = r"(\.\d{6})\d+"
_UTC = pa.timestamp("us", "UTC")


class Times(NamedTuple):
    """Of the rows that have a time."""

    rows: np.ndarray
    micros: np.ndarray


def of_column(batch: Batch, name: str) -> Times:
    """It may hold timestamps, dates, ISO 8601 text, or seconds. A time without a zone is in UTC."""
    column = batch.raw(name)
    with about(f"column {name!r}"):
        if not isinstance(column, list):
            return _of_array(column)
        # Each row says for itself what its time is, so they may come in several forms.
        objects = np.fromiter(column, object, len(column))
        classes = np.fromiter(map(id, map(type, column)), np.int64, len(column))
        all_rows = []
        all_micros = []
        for each_class in np.unique(classes):
            rows = np.flatnonzero(classes == each_class)
            found = _of_array(arrow_array(objects[rows].tolist()))
            all_rows.append(rows[found.rows])
            all_micros.append(found.micros)
    rows = np.concatenate(all_rows)
    order = np.argsort(rows)
    return Times(rows[order], np.concatenate(all_micros)[order])


def _of_array(array: pa.Array | pa.ChunkedArray) -> Times:
    values = as_values(_parsed(array) if encodings.is_text(array.type) else array)
    _check_type(values)
    rows = np.arange(len(array))
    if values.missing is not None:
        rows = rows[~values.missing]
        values = values.take(rows)
    _check_range(values)
    _check_not_dates(values)
    return Times(rows, _as_micros(values))


def _parsed(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    texts = pc.replace_substring_regex(encodings.plain(column), _BEYOND_MICROS, r"\1")
    texts = pc.replace_substring(texts, " UTC", "Z")  # as BigQuery writes it
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    has_zone = pc.match_substring_regex(texts, _HAS_ZONE)
    try:
        zoned = pc.if_else(has_zone, texts, None).cast(_UTC)
        local = pc.if_else(has_zone, None, texts).cast(pa.timestamp("us"))
    except pa.ArrowInvalid as error:
        raise DataError(
            f"expected a time such as 2026-01-31T12:00:00Z: {one_line(error)[:160]}"
        ) from None
    return pc.coalesce(zoned, local.cast(_UTC))


def _check_type(values: Values) -> None:
    is_time = values.type.family in ("zoned time", "local time", "number", "null")
    if not is_time or values.type == types.BOOL or values.rows is not None:
        contents = values.type.name if values.rows is None else "lists"
        raise DataError(f"expected timestamps, dates or seconds since 1970, not {contents}")


def _check_range(values: Values) -> None:
    if not len(values.data):
        return
    ends = np.array([values.data.min(), values.data.max()])
    seconds = values.type.amounts(ends)
    is_outside = ~np.logical_and(seconds >= _FIRST_SECOND, seconds < _END_SECOND)
    if is_outside.any():
        [time, *_] = values.type.to_public(ends[is_outside])
        advice = "" if values.type.unit else "; a number counts seconds since 1970"
        raise DataError(f"the time {time} is not in the years 1000 to 8999{advice}")


def _check_not_dates(values: Values) -> None:
    """As seconds, 20260131 and all such dates would fall into a few days of 1970."""
    numbers = values.data
    if values.type.unit or not len(numbers):
        return
    if numbers.min() < _FIRST_DATE_IN_DIGITS or numbers.max() > _LAST_DATE_IN_DIGITS:
        return
    months, days = np.divmod(numbers % 10_000, 100)
    if np.isin(months, range(1, 13)).all() and np.isin(days, range(1, 32)).all():
        example = f"{int(numbers[0])}"
        raise DataError(
            f"{example} looks like a date, but a number counts seconds since 1970; "
            f"give it as a date, or as text such as {example[:4]}-{example[4:6]}-{example[6:]}"
        )


def _as_micros(values: Values) -> np.ndarray:
    if values.data.dtype.kind == "f":
        return np.floor(values.data.astype(np.float64) * _MICROS).astype(np.int64)
    ticks = values.data.astype(np.int64, copy=False)
    nanoseconds = values.type.tick if values.type.unit else 1_000 * _MICROS  # in a tick
    return ticks // 1_000 if nanoseconds == 1 else ticks * (nanoseconds // 1_000)
