"""Times of day and spans as programs spell them: `13:05:00`, `-1 days +23:00:00`,
`P1DT2H3M4.5S`.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.io.text.dates import Times

_FRACTION = r"(?:\.(?P<fraction>\d{1,9}))?"
OF_DAY = r"^(?P<hour>[01]?\d|2[0-3]):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d)" + _FRACTION + ")?$"
SPANS = (
    r"^(?:(?P<day>[-+]?\d{1,9}) days?,? ?)?"
    r"(?:(?P<sign>[-+]?)(?P<hour>\d{1,9}):(?P<minute>[0-5]\d):(?P<second>[0-5]\d)"
    + _FRACTION
    + ")?$",
    r"^(?P<all>-?)P(?:(?P<day>-?\d{1,9})D)?"
    r"(?:T(?:(?P<hour>\d{1,9})H)?(?:(?P<minute>\d{1,9})M)?(?:(?P<second>\d{1,15})"
    + _FRACTION
    + "S)?)?$",
)
# What a column must have to be taken for either, unless the user says so.
HINT = r"\d:\d\d:\d\d|\d days?$|^-?P.*T\d"


def parse(text: pa.Array, spellings: tuple[str, ...]) -> Times:
    times = Times(
        *(np.zeros(len(text), dtype) for dtype in (bool, np.int64, np.int64, np.int64, bool))
    )
    text = pc.if_else(pc.match_substring_regex(text, r"\d"), text, None)
    for found in (pc.extract_regex(text, spelling) for spelling in spellings):
        rows, found = np.asarray(found.is_valid()), found.drop_null()
        parts = dict.fromkeys(["all", "sign", "day"], pa.repeat("", len(found)))
        parts |= zip(found.type.names, found.flatten(), strict=True)
        day, hour, minute, second = (
            _number(parts[name]) for name in ("day", "hour", "minute", "second")
        )
        whole, clock = (
            np.where(np.asarray(pc.equal(parts[name], "-")), -1, 1) for name in ("all", "sign")
        )
        times.valid[rows], times.digits[rows] = (
            True,
            np.asarray(pc.binary_length(parts["fraction"])),
        )
        times.seconds[rows] = whole * (day * 86_400 + clock * (hour * 3_600 + minute * 60 + second))
        times.nanoseconds[rows] = whole * clock * _number(pc.utf8_rpad(parts["fraction"], 9, "0"))
    return times


def _number(text: pa.Array) -> np.ndarray:
    return np.asarray(pc.utf8_lpad(pc.utf8_ltrim(text, "+"), 1, "0").cast(pa.int64()))
