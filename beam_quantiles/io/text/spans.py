"""Times of day and spans as programs spell them: `13:05:00`, `-1 days +23:00:00`, `P1DT2H4.5S`."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.io.text import dates
from beam_quantiles.io.text.dates import Times

_FRACTION = r"(?:\.(?P<fraction>\d{1,9}))?"
TIME_OF_DAY = rf"^(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d){_FRACTION})?$"
_DAYS_AND_CLOCK = (
    r"^(?:(?P<day>[-+]?\d{1,9}) days?,? ?)?"
    r"(?:(?P<clock_sign>[-+]?)(?P<hour>\d{1,9}):(?P<minute>[0-5]\d)"
    rf":(?P<second>[0-5]\d){_FRACTION})?$"
)
_ISO_8601 = (
    r"^(?P<sign>-?)P(?:(?P<day>-?\d{1,9})D)?"
    r"(?:T(?:(?P<hour>\d{1,9})H)?(?:(?P<minute>\d{1,9})M)?"
    rf"(?:(?P<second>\d{{1,15}}){_FRACTION}S)?)?$"
)
SPANS = (_DAYS_AND_CLOCK, _ISO_8601)
# What a column must have to be taken for either, unless the user says so.
HINT = r"\d:\d\d:\d\d|\d days?$|^-?P.*T\d"


def parse(text: pa.Array, spellings: Sequence[str]) -> Times:
    """`spellings` are `SPANS`, or only `TIME_OF_DAY`."""
    times = Times.invalid(len(text))
    # Each part of a spelling may be left out, but not all of them.
    text = pc.if_else(pc.match_substring_regex(text, r"\d"), text, None)
    for spelling in spellings:
        matched = pc.extract_regex(text, spelling)
        rows = np.asarray(matched.is_valid())
        matched = matched.drop_null()
        groups = dict.fromkeys(["sign", "clock_sign", "day"], pa.repeat("", len(matched)))
        groups |= zip(matched.type.names, matched.flatten(), strict=True)

        sign = _signs(groups["sign"])
        clock_sign = _signs(groups["clock_sign"])
        days = dates.integers(pc.utf8_ltrim(groups["day"], "+"))
        minutes = dates.integers(groups["hour"]) * 60 + dates.integers(groups["minute"])
        clock_seconds = minutes * 60 + dates.integers(groups["second"])

        times.valid[rows] = True
        times.seconds[rows] = sign * (days * 86_400 + clock_sign * clock_seconds)
        times.nanoseconds[rows] = sign * clock_sign * dates.nanoseconds_of(groups["fraction"])
        times.digits[rows] = np.asarray(pc.binary_length(groups["fraction"]))
    return times


def _signs(text: pa.Array) -> np.ndarray:
    return np.where(np.asarray(pc.equal(text, "-")), -1, 1)
