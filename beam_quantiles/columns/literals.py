"""Values as strict JSON: integers stay integers, floats round-trip, times are ISO 8601.

`ValueType` calls these with its family and unit.
"""

import math
import re
from typing import Any

import numpy as np

_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}
_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}  # of a second
_EPOCH_DAY = "1970-01-01T"  # a time of day is spelled as a time on it
_TIME = re.compile(r"-?\d+-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d{1,9})?)?)?")
_DURATION = re.compile(r"(?P<sign>-?)PT(?P<seconds>\d+)(?:\.(?P<fraction>\d+))?S")


def to_json(values: np.ndarray, family: str | None, unit: str) -> list[Any]:
    """JSON values for an array in the type's public dtype."""
    if family in ("number", "null"):
        numbers = values.tolist()
        if math.inf in numbers or -math.inf in numbers:
            return [number_to_json(number) for number in numbers]
        return numbers
    if family == "duration":
        decimals = _DECIMALS[unit]
        return [_duration_text(ticks, decimals) for ticks in values.astype(np.int64).tolist()]
    if family == "time of day":
        texts = np.datetime_as_string(np.datetime64(0, "s") + values).tolist()
        return [text[len(_EPOCH_DAY) :] for text in texts]
    zone: Any = "UTC" if family == "zoned time" else "naive"
    return list(np.datetime_as_string(values, timezone=zone).tolist())


def number_to_json(value: float) -> float | str:
    if math.isfinite(value):
        return value
    return "Infinity" if value > 0 else "-Infinity"


def from_json(items: list[Any], family: str | None, unit: str, dtype: np.dtype) -> np.ndarray:
    """The inverse of `to_json`. It raises one of Python's errors unless `dtype` holds them all."""
    if family in ("number", "null"):
        return _exact_numbers(items, dtype)
    if family == "duration":
        ticks = [_duration_ticks(item, _DECIMALS[unit]) for item in items]
        return np.array(ticks, np.int64).view(dtype)
    prefix = _EPOCH_DAY if family == "time of day" else ""
    texts = [prefix + item.removesuffix("Z") for item in items]
    return _exact_times(texts, unit).view(dtype)


def _exact_numbers(items: list[Any], dtype: np.dtype) -> np.ndarray:
    numbers = list(items)
    if str in set(map(type, items)):
        numbers = [_INFINITIES[item] if isinstance(item, str) else item for item in items]
    with np.errstate(over="ignore"):
        values = np.array(numbers, dtype)
    if values.ndim != 1 or values.tolist() != numbers:
        raise ValueError
    return values


def _exact_times(texts: list[str], unit: str) -> np.ndarray:
    if not all(map(_TIME.fullmatch, texts)):
        raise ValueError
    times = np.array(texts, f"M8[{unit}]")
    spelled_again = np.datetime_as_string(times).tolist()
    if list(map(_trimmed, spelled_again)) != list(map(_trimmed, texts)):
        raise ValueError
    return times


def _trimmed(time: str) -> str:
    """The text of a time without the zeros at its end, which depend on the unit."""
    return time.rstrip("0:.T") if "T" in time else time.rstrip("0")


def _duration_text(ticks: int, decimals: int) -> str:
    sign = "-" if ticks < 0 else ""
    seconds, rest = divmod(abs(ticks), 10**decimals)
    fraction = f".{rest:0{decimals}}".rstrip("0") if rest else ""
    return f"{sign}PT{seconds}{fraction}S"


def _duration_ticks(text: str, decimals: int) -> int:
    match = _DURATION.fullmatch(text)
    if not match or len(match["fraction"] or "") > decimals:
        raise ValueError(text)
    fraction = (match["fraction"] or "").ljust(decimals, "0")
    return int(match["sign"] + match["seconds"] + fraction)
