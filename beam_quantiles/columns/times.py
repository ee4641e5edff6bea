"""A column of times as microseconds since 1970, by which rows are put in windows."""

import datetime
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import Values, arrow_array, as_values
from beam_quantiles.errors import DataError, UsageError, about_column, data_error, one_line

UNITS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}  # in nanoseconds

# The years 1 and 9999 stand for "never", and the windows around them cannot be written as times.
_FIRST_SECOND = -30_610_224_000  # of the year 1000
_END_SECOND = 221_845_392_000  # of the year 8999
_HAS_ZONE = r"[T ].*(Z|[+-]\d\d(:?\d\d)?)$"
_BEYOND_MICROS = r"(\.\d{6})\d+"
_UTC = pa.timestamp("us", "UTC")
_SAMPLE = datetime.datetime(2011, 11, 12, 13, 14, 15, tzinfo=datetime.UTC)
_OPTION = "time_format (--time-format)"


def check_format(time_format: object) -> str | None:
    """It is None, one of the `UNITS`, or a pattern for `strptime`."""
    if time_format is None:
        return None
    if isinstance(time_format, str) and (time_format in UNITS or _is_a_pattern(time_format)):
        return time_format
    raise UsageError(
        f"{_OPTION} must be s, ms, us, ns, or a strptime pattern with a year and without %Z, "
        f"such as %d/%b/%Y:%H:%M:%S %z; not {time_format!r:.60}"
    )


def of_column(batch: Batch, name: str, time_format: str | None = None) -> np.ndarray:
    """Without a format it may hold timestamps, dates, ISO 8601 text, or seconds.

    A time without a zone is in UTC. A row without a time is an error.
    """
    column = batch.raw(name)
    with about_column(name):
        if not isinstance(column, list):
            return _of_array(column, time_format)

        # Each row says for itself what its time is, so they may come in several forms.
        objects = np.fromiter(column, object, len(column))
        forms = np.fromiter(map(_form_of, column), np.int64, len(column))
        micros = np.empty(len(column), np.int64)
        for form in np.unique(forms):
            has_form = forms == form
            micros[has_form] = _of_array(arrow_array(objects[has_form].tolist()), time_format)
        return micros


def _is_a_pattern(pattern: str) -> bool:
    """%Z would take the names of the worker's own zone for UTC."""
    try:
        parsed = datetime.datetime.strptime(_SAMPLE.strftime(pattern), pattern)
    except (ValueError, re.error):
        return False
    return parsed.year == _SAMPLE.year and "%Z" not in pattern


def _form_of(time: object) -> int:
    """A number that times of one class share, if they all have a zone or all have none."""
    return id(type(time)) + (getattr(time, "tzinfo", None) is None)


def _of_array(column: pa.Array | pa.ChunkedArray, time_format: str | None) -> np.ndarray:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    column = layouts.plain(column)
    if time_format and pa.types.is_temporal(column.type):
        raise DataError(
            f"holds times already, so {_OPTION} cannot apply; leave that out, "
            "or read the column as text"
        )

    values = as_values(_parsed(column, time_format))
    _check_type(values)
    if values.missing is not None and values.missing.any():
        raise data_error(
            "a row has no time, and so no window",
            advice="with_bad_rows() (--bad-rows FILE) sets such rows aside, and shows them",
        )
    if not values.type.unit and time_format is None:
        _check_not_dates(values.data)

    nanoseconds = values.type.tick if values.type.unit else UNITS[time_format or "s"]
    _check_range(values, nanoseconds)
    return _as_micros(values.data, nanoseconds)


def _parsed(column: pa.Array, time_format: str | None) -> pa.Array:
    """As times, or as numbers of the format's unit."""
    has_a_pattern = time_format is not None and time_format not in UNITS
    if has_a_pattern and column.type != pa.null() and not layouts.is_text(column.type):
        column = _with_leading_zeros(column, str(time_format))
    if not layouts.is_text(column.type):
        return column

    texts = pc.if_else(pc.equal(column, ""), None, column)
    if has_a_pattern:
        return _by_pattern(texts, str(time_format))
    return _as_numbers(texts) if time_format else _from_iso(texts)


def _with_leading_zeros(numbers: pa.Array, pattern: str) -> pa.Array:
    """Numbers as text for a pattern. As a number, 01022026 has lost its first digit."""
    try:
        texts = numbers.cast(pa.int64()).cast(pa.string())
    except pa.ArrowException:
        raise DataError(f"expected text or whole numbers for the {_OPTION} {pattern}") from None
    return pc.utf8_lpad(texts, len(_SAMPLE.strftime(pattern)), "0")


def _by_pattern(texts: pa.Array, pattern: str) -> pa.Array:
    """Arrow's own `strptime` has no %f, and takes 31 February for 3 March."""
    encoded = texts.dictionary_encode()
    times = []
    for text in encoded.dictionary.to_pylist():
        try:
            time = datetime.datetime.strptime(text, pattern)
        except ValueError:
            raise DataError(f"{text!r:.60} is no time in the {_OPTION} {pattern}") from None
        times.append(time if time.tzinfo else time.replace(tzinfo=datetime.UTC))
    return pa.array(times, _UTC).take(encoded.indices)


def _as_numbers(texts: pa.Array) -> pa.Array:
    has_fractions = pc.any(pc.match_substring_regex(texts, "[.eE]")).as_py()
    try:
        return texts.cast(pa.float64() if has_fractions else pa.int64())
    except pa.ArrowInvalid as error:
        raise DataError(f"expected a number, by {_OPTION}: {one_line(error)[:160]}") from None


def _from_iso(texts: pa.Array) -> pa.Array:
    texts = pc.replace_substring_regex(texts, _BEYOND_MICROS, r"\1")
    texts = pc.replace_substring(texts, " UTC", "Z")  # as BigQuery writes it
    has_zone = pc.match_substring_regex(texts, _HAS_ZONE)
    try:
        zoned = pc.if_else(has_zone, texts, None).cast(_UTC)
        local = pc.if_else(has_zone, None, texts).cast(pa.timestamp("us"))
    except pa.ArrowInvalid as error:
        raise DataError(
            f"expected a time such as 2026-01-31T12:00:00Z, or give a {_OPTION}: "
            f"{one_line(error)[:160]}"
        ) from None
    return pc.coalesce(zoned, local.cast(_UTC))


def _check_type(values: Values) -> None:
    is_time = values.type.family in ("zoned time", "local time", "number", "null")
    if not is_time or values.type == types.BOOL or values.rows is not None:
        contents = values.type.name if values.rows is None else "lists"
        raise DataError(f"expected timestamps, dates or seconds since 1970, not {contents}")


def _check_range(values: Values, nanoseconds: int) -> None:
    if not len(values.data):
        return
    ends = np.array([values.data.min(), values.data.max()])
    seconds = ends * (nanoseconds / UNITS["s"])
    is_outside = ~np.logical_and(seconds >= _FIRST_SECOND, seconds < _END_SECOND)
    if is_outside.any():
        [time, *_] = values.type.to_public(ends[is_outside])
        advice = "" if values.type.unit else f"; {_OPTION} says what a number counts, such as ms"
        raise DataError(f"the time {time} is not in the years 1000 to 8999{advice}")


def _check_not_dates(numbers: np.ndarray) -> None:
    """20260131 may be a date, or a second of 1970. Only the user knows.

    With fewer than eight digits, seconds since the start of some recording are the likelier.
    """
    with np.errstate(invalid="ignore"):  # what is too large for that is no date
        digits = numbers.astype(np.int64)
    fits_by_pattern = {
        "%Y%m%d": _is_date(digits, years=(1000, 9999)),
        "%Y%m%d%H": _is_date(digits // 100, years=(2000, 2099)),
        "%Y%m%d%H%M": _is_date(digits // 10_000, years=(1900, 2099)),
    }
    day_and_month, year = np.divmod(digits, 10_000)
    first, second = np.divmod(day_and_month, 100)
    for pattern, month, day in (("%d%m%Y", second, first), ("%m%d%Y", first, second)):
        fits = _is_date(10_000 * year + 100 * month + day, years=(1900, 2099))
        fits_by_pattern[pattern] = fits & (first >= 10)

    for pattern, fits in fits_by_pattern.items():
        if fits.any():
            raise DataError(
                f"{digits[fits][0]} looks like a date; give the {_OPTION} {pattern} if it is one, "
                "or s if it counts seconds since 1970"
            )


def _is_date(digits: np.ndarray, years: tuple[int, int]) -> np.ndarray:
    """Which numbers are a year in the range, and then two digits each of a month and a day."""
    year, month_and_day = np.divmod(digits, 10_000)
    month, day = np.divmod(month_and_day, 100)
    first_year, last_year = years
    is_a_year = (first_year <= year) & (year <= last_year)
    return is_a_year & (month >= 1) & (month <= 12) & (day >= 1) & (day <= 31)


def _as_micros(ticks: np.ndarray, nanoseconds: int) -> np.ndarray:
    """`nanoseconds` is the length of a tick."""
    if ticks.dtype.kind == "f":
        return np.floor(ticks.astype(np.float64) * (nanoseconds / 1_000)).astype(np.int64)
    if nanoseconds == 1:
        return (ticks // 1_000).astype(np.int64)
    return ticks.astype(np.int64) * (nanoseconds // 1_000)
