"""Dates and times as people spell them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_CLOCK = (
    r"(?:(?:T|,?\s+)(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:[.,](?P<fraction>\d{1,9}))?)?"
    r"\s?(?P<half>[AP]M)?\s?(?P<zone>Z|UTC|GMT|[+-]\d\d(?::?\d\d)?)?)?$"
)
_WEEKDAY = r"^(?:(?:MON|TUE|WED|THU|FRI|SAT|SUN)[A-Z]*,?\s+)?"
_SPELLINGS = [
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?|[A-Z]{3,9})[-/.](?P<day>\d\d?)",
    _WEEKDAY
    + r"(?P<day>\d\d?)(?:ST|ND|RD|TH|\.)?[-/ ]?(?P<month>[A-Z]{3,9})\.?[-/ ,]*(?P<year>\d{4}|\d\d)",
    _WEEKDAY
    + r"(?P<month>[A-Z]{3,9})\.?[-/ ](?P<day>\d\d?)(?:ST|ND|RD|TH)?[-/ ,]+(?P<year>\d{4}|\d\d)",
    # Nobody writes the month first with dots.
    r"^(?P<day>\d\d?)\. ?(?P<month>\d\d?)\. ?(?P<year>\d{4})",
    r"^(?P<day>\d\d)\.(?P<month>\d\d)\.(?P<year>\d\d)",
]
# Read as its first day, and only on request.
MONTH = r"^(?P<year>\d{4})[-/](?P<month>\d\d?)(?P<day>)$"
_OPEN_ORDER = {
    "ym": MONTH[:-1],
    "dmy": r"^(?P<day>\d\d?)[-/](?P<month>\d\d?)[-/](?P<year>\d{4}|\d\d)",
    "mdy": r"^(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.](?P<year>\d{4}|\d\d)",
}
_MONTHS = [
    "JANUARY",
    "FEBRUARY",
    "MARCH",
    "APRIL",
    "MAY",
    "JUNE",
    "JULY",
    "AUGUST",
    "SEPTEMBER",
    "OCTOBER",
    "NOVEMBER",
    "DECEMBER",
]
_MONTH_NUMBERS = {
    name[:size]: number for number, name in enumerate(_MONTHS, 1) for size in (3, 4, 9)
}
_MONTH_NUMBERS |= {
    text: number for number in range(1, 13) for text in (str(number), f"{number:02}")
}


class Times(NamedTuple):
    valid: np.ndarray
    seconds: np.ndarray  # since 1970, in UTC where there is a zone
    nanoseconds: np.ndarray
    digits: np.ndarray  # of the second's fraction; -1 for a date without a time
    zoned: np.ndarray


def parse(text: pa.Array, order: str | None) -> Times:
    """Reads each cell in the first spelling that fits. Without `order`, 03/04/2024 is not valid."""
    text = pc.utf8_upper(text.fill_null(""))
    times = Times(
        *(np.zeros(len(text), dtype) for dtype in (bool, np.int64, np.int64, np.int64, bool))
    )
    spellings = [
        *_SPELLINGS[: 3 if order == "mdy" else None],
        *([_OPEN_ORDER[order]] if order else []),
    ]
    for spelling in spellings:
        open_rows = np.flatnonzero(~times.valid)
        found = pc.extract_regex(text.take(open_rows), spelling + _CLOCK)
        if found.null_count < len(found):
            rows = open_rows[found.is_valid().to_numpy(zero_copy_only=False)]
            for field, values in zip(times, _assemble(found.drop_null()), strict=True):
                field[rows] = values
    return times


def _assemble(found: pa.StructArray) -> Times:
    def number(text: pa.Array) -> np.ndarray:
        return np.array(pc.utf8_lpad(text, 1, "0").cast(pa.int64()))

    def length(name: str) -> np.ndarray:
        return np.asarray(pc.binary_length(found.field(name)))

    year, day, hour, minute, second = (
        number(found.field(n)) for n in ("year", "day", "hour", "minute", "second")
    )
    day += length("day") == 0
    # As POSIX has it.
    year = np.where(length("year") == 2, year + np.where(year < 69, 2000, 1900), year)
    spelled = pc.index_in(found.field("month"), pa.array(list(_MONTH_NUMBERS))).fill_null(-1)
    month = np.array([*_MONTH_NUMBERS.values(), 0])[np.asarray(spelled)]
    months = ((year - 1970) * 12 + month - 1).astype("M8[M]")
    days = months.astype("M8[D]") + (day - 1).astype("m8[D]")
    twelve = length("half") > 0
    valid = (month > 0) & (days.astype("M8[M]") == months) & (hour <= np.where(twelve, 12, 23))
    hour = np.where(twelve, hour % 12 + 12 * np.asarray(pc.equal(found.field("half"), "PM")), hour)
    offset = number(
        pc.utf8_rpad(pc.replace_substring_regex(found.field("zone"), r"\D", ""), 4, "0")
    )
    sign = np.where(np.asarray(pc.starts_with(found.field("zone"), "-")), -1, 1)
    minutes = (
        days.astype(np.int64) * 1440
        + hour * 60
        + minute
        - sign * (offset // 100 * 60 + offset % 100)
    )
    return Times(
        valid & (minute < 60) & (second < 60) & (offset // 100 < 24) & (offset % 100 < 60),
        minutes * 60 + second,
        number(pc.utf8_rpad(found.field("fraction"), 9, "0")),
        np.where(length("hour") > 0, length("fraction"), -1),
        length("zone") > 0,
    )
