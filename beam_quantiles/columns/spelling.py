"""What a cell of a text file stands for, as a key or a category.

A text file has no types. A cell that a program would write for a number or a boolean is that
value. Any other is text, so `02134`, `1.10` and `+7` stay as they are written.
"""

import datetime
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts

INTEGER = r"-?(0|[1-9]\d{0,19})"
# What a spreadsheet would run. Our CSV files put an apostrophe before such a cell.
FORMULA = r"[\t\r]|\s*(?:[=@]|[-+].*[^-\s])"
MIDNIGHT = "T00:00:00"
_BOOLEANS = {
    **dict.fromkeys(["true", "True", "TRUE"], True),
    **dict.fromkeys(["false", "False", "FALSE"], False),
}


def fraction_pattern(point: str = ".") -> str:
    """The regular expression of a float as programs write it, such as 1.5, 2.0 or 1e-05."""
    positional = rf"-?(0|[1-9]\d{{0,14}})[{point}](0|\d*[1-9])"
    scientific = rf"-?[1-9]([{point}](0|\d*[1-9]))?[eE][-+][12]?\d?\d"
    return f"({positional}|{scientific})"


# In the text of a key: a part that starts as a number, a date, a boolean or a formula does.
_NOT_A_PLAIN_WORD = r"""(?i)[\[,]"?([-+=@' \d]|\\[tr]|(true|false)\b)"""
_SPACE_IN_A_TIME = re.compile(r"^(\d{4}-\d\d-\d\d) (?=\d\d:\d\d:\d\d)")
_ISO_TIME = re.compile(
    r"(?P<day>\d{4}-\d\d-\d\d)[T ](?P<clock>\d\d:\d\d:\d\d)(?P<fraction>\.\d+)?"
    r"(?: ?(?P<offset>Z|UTC|[-+]\d\d(?::?\d\d)?))?"
)
_TIME_IN_ANOTHER_FORM = r"\d:\d\d:\d\d(\.\d*0\D|[.\d]*( Z| ?UTC| ?[-+]\d))"
_INTEGER = re.compile(INTEGER, re.ASCII)
_FRACTION = re.compile(fraction_pattern(), re.ASCII)
_FORMULA = re.compile(FORMULA)


def read(cell: str) -> int | float | bool | str:
    """The value that a cell stands for."""
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _FRACTION.fullmatch(cell):
        number = float(cell)
        return int(number) if number.is_integer() else number
    return _BOOLEANS.get(cell, unescaped(cell))


def unescaped(cell: str) -> str:
    """The cell without the apostrophe that keeps a spreadsheet from running it."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell, 1) else cell


def in_iso_form(text: str) -> str:
    """A timestamp with a T in the place of its space. Other text stays as it is."""
    return _SPACE_IN_A_TIME.sub(r"\1T", text)


def as_time(text: str) -> str:
    """A timestamp of ISO 8601 as a typed time's key has it. Other text stays as it is."""
    match = _ISO_TIME.fullmatch(text)
    return _as_a_key(match) if match else text


def usual_cells(value: Any) -> list[str]:
    """The commonest cells that `read` as a value."""
    if isinstance(value, bool):
        return [cell for cell, boolean in _BOOLEANS.items() if boolean is value]
    if isinstance(value, int):
        return [cell for cell in (str(value), f"{value}.0") if read(cell) == value]
    if isinstance(value, float):
        return list(dict.fromkeys([repr(value), np.format_float_positional(value)]))
    return [value, f"'{value}"] if _FORMULA.match(value) else [value]


def has_one_cell(value: Any) -> bool:
    """Whether it is text that no other cell meets: not a number, a formula or a date."""
    if not isinstance(value, str) or read(value) != value:
        return False
    return not _FORMULA.match(value) and not re.match(r"\d{4}-\d\d-\d\d", value)


def may_have_others(keys: pa.Array) -> bool:
    """A quick look at the texts of keys. False if each can only be written as it is."""
    as_one = pa.array([layouts.characters(keys).tobytes()], pa.binary())
    return bool(pc.match_substring_regex(as_one, _NOT_A_PLAIN_WORD)[0].as_py())


def blurred(keys: pa.Array) -> pa.Array:
    """The texts of keys, changed so that any two which could meet are equal.

    Some that never meet become equal too, so this only narrows a search.
    """
    characters = keys.buffers()[-1].to_pybytes() if len(keys) else b""
    if b":" in characters:
        keys = _with_times_as_keys(keys)
    if b'"' in characters:
        keys = pc.ascii_lower(pc.replace_substring(keys, '"', ""))
    if b":" in characters:
        keys = pc.replace_substring_regex(keys, r"(-\d\d) (\d\d:)", r"\1t\2")
    for ignored in ("'", MIDNIGHT.lower()):
        if ignored[-3:].encode() in characters:
            keys = pc.replace_substring(keys, ignored, "")
    may_have_floats = any(mark in characters for mark in (b".", b"e-", b"e+", b"E-", b"E+"))
    return _with_floats_rounded(keys) if may_have_floats else keys


def _with_times_as_keys(keys: pa.Array) -> pa.Array:
    """The keys with each timestamp in them written `as_time`."""
    has_one = pc.match_substring_regex(keys, _TIME_IN_ANOTHER_FORM)
    respelled = [_ISO_TIME.sub(_as_a_key, key) for key in keys.filter(has_one).to_pylist()]
    return pc.replace_with_mask(keys, has_one, pa.array(respelled, keys.type))


def _as_a_key(time: re.Match[str]) -> str:
    """In UTC if it has a zone, and without zeros at the end of its fraction."""
    whole_seconds = f"{time['day']}T{time['clock']}"
    fraction = (time["fraction"] or "").rstrip("0").rstrip(".")
    if not time["offset"]:
        return whole_seconds + fraction
    try:
        zoned = datetime.datetime.fromisoformat(whole_seconds + time["offset"].replace("UTC", "Z"))
        in_utc = zoned.astimezone(datetime.UTC).replace(tzinfo=None)
    except (ValueError, OverflowError):
        return time[0]
    return f"{in_utc.isoformat()}{fraction}Z"


def _with_floats_rounded(keys: pa.Array) -> pa.Array:
    """The keys with each float in them written as its nearest float32 is."""
    without_brackets = pc.utf8_slice_codeunits(keys, 1, -1)
    lists = pc.split_pattern(without_brackets, ",")
    parts = pc.replace_substring_regex(lists.flatten(), r"^(-?\d+)\.0$", r"\1")
    is_float = pc.match_substring_regex(parts, f"^{fraction_pattern()}$")
    nearest = parts.filter(is_float).cast(pa.float64()).cast(pa.float32(), safe=False)
    parts = pc.replace_with_mask(parts, is_float, nearest.cast(pa.string()))
    joined = pc.binary_join(pa.ListArray.from_arrays(lists.offsets, parts), ",")
    return pc.binary_join_element_wise("[", joined, "]", "")
