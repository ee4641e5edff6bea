"""Dates and times as people spell them: `2024-03-04T13:05Z`, `4 March 2024`, `03/04/24 1:05 PM`."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CLOCK = (
    r"(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)"
    r"(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"\s?(?P<am_pm>[AP]M)?"
    r"\s?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$"
)
_WEEKDAY = r"(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,?\s+)?"
_DAY = r"(?P<day>\d\d?)"
_MONTH = r"(?P<month>\d\d?)"
_MONTH_NAME = r"(?P<month>[A-Z]{3,9})\.?"
_YEAR = r"(?P<year>\d{4}|\d\d)"
_UNAMBIGUOUS = [
    rf"^(?P<year>\d{{4}})[-/.](?P<month>\d\d?|[A-Z]{{3,9}})[-/.]{_DAY}",
    rf"^{_WEEKDAY}{_DAY}(?:ST|ND|RD|TH|\.)?[-/ ]?{_MONTH_NAME}[-/ ,]*{_YEAR}",
    rf"^{_WEEKDAY}{_MONTH_NAME}[-/ ]{_DAY}(?:ST|ND|RD|TH)?[-/ ,]+{_YEAR}",
]
# Nobody writes the month first with dots, unless they say so.
_DOTTED = [
    rf"^{_DAY}\. ?{_MONTH}\. ?(?P<year>\d{{4}})",
    r"^(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
]
# Read as its first day, and only on request. `day` is empty, as every spelling needs that group.
_YEAR_AND_MONTH = rf"^(?P<year>\d{{4}})[-/]{_MONTH}(?P<day>)"
ONLY_A_MONTH = _YEAR_AND_MONTH + "$"
_SPELLINGS_BY_ORDER = {
    None: [*_UNAMBIGUOUS, *_DOTTED],
    "ym": [*_UNAMBIGUOUS, *_DOTTED, _YEAR_AND_MONTH],
    "dmy": [*_UNAMBIGUOUS, *_DOTTED, rf"^{_DAY}[-/]{_MONTH}[-/]{_YEAR}"],
    "mdy": [*_UNAMBIGUOUS, rf"^{_MONTH}[-/.]{_DAY}[-/.]{_YEAR}"],
}
_MONTH_NAMES = (
    *("JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE"),
    *("JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER"),
)
_MONTH_NUMBERS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES, 1)
    for spelling in (name, name[:3], name[:4], str(number), f"{number:02}")
}


class Times(NamedTuple):
    """What some cells spell: each array has an item for each cell."""

    valid: np.ndarray  # whether it spells a date at all
    seconds: np.ndarray  # since 1970, in UTC where there is a zone
    nanoseconds: np.ndarray
    digits: np.ndarray  # of the second's fraction; -1 for a date without a time
    zoned: np.ndarray  # whether it names a zone or an offset

    @classmethod
    def invalid(cls, size: int) -> "Times":
        return cls(
            valid=np.zeros(size, bool),
            seconds=np.zeros(size, np.int64),
            nanoseconds=np.zeros(size, np.int64),
            digits=np.zeros(size, np.int64),
            zoned=np.zeros(size, bool),
        )


def parse(text: pa.Array, order: str | None) -> Times:
    """Reads each cell in the first spelling that fits. Without `order`, 03/04/2024 is not valid."""
    text = pc.utf8_upper(text.fill_null(""))
    times = Times.invalid(len(text))
    for spelling in _SPELLINGS_BY_ORDER[order]:
        unread_rows = np.flatnonzero(~times.valid)
        groups = pc.extract_regex(text.take(unread_rows), spelling + _CLOCK)
        if groups.null_count == len(groups):
            continue
        rows = unread_rows[np.asarray(groups.is_valid())]
        for field, values in zip(times, _assembled(groups.drop_null()), strict=True):
            field[rows] = values
    return times


def integers(digits: pa.Array) -> np.ndarray:
    """0 for a group of a pattern that has matched nothing."""
    return np.array(pc.utf8_lpad(digits, 1, "0").cast(pa.int64()))


def nanoseconds_of(fraction: pa.Array) -> np.ndarray:
    return integers(pc.utf8_rpad(fraction, 9, "0"))


def _assembled(groups: pa.StructArray) -> Times:
    days, is_a_day = _days(groups)
    hour, is_an_hour = _hours(groups)
    zone_minutes, is_a_zone = _zone_offsets(groups.field("zone"))
    minute = integers(groups.field("minute"))
    second = integers(groups.field("second"))
    minutes_since_1970 = (days * 24 + hour) * 60 + minute - zone_minutes
    has_clock = _lengths(groups.field("hour")) > 0
    return Times(
        valid=is_a_day & is_an_hour & is_a_zone & (minute < 60) & (second < 60),
        seconds=minutes_since_1970 * 60 + second,
        nanoseconds=nanoseconds_of(groups.field("fraction")),
        digits=np.where(has_clock, _lengths(groups.field("fraction")), -1),
        zoned=_lengths(groups.field("zone")) > 0,
    )


def _days(groups: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """Since 1970; and whether the calendar has each."""
    year = integers(groups.field("year"))
    century = np.where(year < 69, 2000, 1900)  # as POSIX has it
    year = np.where(_lengths(groups.field("year")) == 2, century + year, year)

    spelling = pc.index_in(groups.field("month"), pa.array(list(_MONTH_NUMBERS))).fill_null(-1)
    month = np.array([*_MONTH_NUMBERS.values(), 0])[np.asarray(spelling)]  # 0 if it is no month
    day = np.where(_lengths(groups.field("day")) == 0, 1, integers(groups.field("day")))

    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    is_in_its_month = days.astype("M8[M]") == months
    return days.astype(np.int64), (month > 0) & is_in_its_month


def _hours(groups: pa.StructArray) -> tuple[np.ndarray, np.ndarray]:
    """The hours, from 0 to 23; and whether each is valid."""
    hour = integers(groups.field("hour"))
    counts_to_twelve = _lengths(groups.field("am_pm")) > 0
    is_afternoon = np.asarray(pc.equal(groups.field("am_pm"), "PM"))
    valid = hour <= np.where(counts_to_twelve, 12, 23)
    return np.where(counts_to_twelve, hour % 12 + 12 * is_afternoon, hour), valid


def _zone_offsets(zones: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The zones in minutes east of UTC; and whether each is valid."""
    digits = pc.replace_substring_regex(zones, r"\D", "")
    hours, minutes = np.divmod(integers(pc.utf8_rpad(digits, 4, "0")), 100)
    sign = np.where(np.asarray(pc.starts_with(zones, "-")), -1, 1)
    return sign * (hours * 60 + minutes), (hours < 24) & (minutes < 60)


def _lengths(text: pa.Array) -> np.ndarray:
    return np.asarray(pc.binary_length(text))
