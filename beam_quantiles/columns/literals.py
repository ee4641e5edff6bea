"""Values as strict JSON: integers stay integers, floats round-trip, times are ISO 8601."""

import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import types
from beam_quantiles.errors import DataError

_INFINITIES = {"Infinity": math.inf, "-Infinity": -math.inf}


def to_json(values: np.ndarray, kind: pa.DataType) -> list[Any]:
    """JSON values for an array in the type's public dtype."""
    family = types.family(kind)
    if family in ("number", "null"):
        plain = values.tolist()
        return (
            [number_to_json(value) for value in plain]
            if math.inf in plain or -math.inf in plain
            else plain
        )
    if family == "duration":
        per_second = 10**9 // types.tick(kind)
        return [_duration(ticks, per_second) for ticks in values.astype(np.int64).tolist()]
    if family == "time of day":
        return [
            text[11:] for text in np.datetime_as_string(np.datetime64(0, "s") + values).tolist()
        ]
    return list(
        np.datetime_as_string(
            values, timezone="UTC" if family == "zoned time" else "naive"
        ).tolist()
    )


def number_to_json(value: float) -> float | str:
    return value if math.isfinite(value) else ("Infinity" if value > 0 else "-Infinity")


def from_json(items: list[Any], kind: pa.DataType) -> np.ndarray:
    """The inverse of `to_json`. Anything that the type cannot hold exactly is an error."""
    dtype, family = types.public_dtype(kind), types.family(kind)
    try:
        if family in ("number", "null"):
            numbers = [_INFINITIES[item] if isinstance(item, str) else item for item in items]
            with np.errstate(over="ignore"):
                values = np.array(numbers, dtype)
            exact = values.tolist() == numbers
        elif family == "duration":
            values = np.array(
                [_ticks(item, 10**9 // types.tick(kind)) for item in items], np.int64
            ).view(dtype)
            exact = True
        else:
            prefix = "1970-01-01T" if family == "time of day" else ""
            texts = [prefix + item.removesuffix("Z") for item in items]
            if not all(
                re.fullmatch(r"-?\d+-\d\d-\d\d(T\d\d:\d\d(:\d\d(\.\d{1,9})?)?)?", text)
                for text in texts
            ):
                raise ValueError
            stamps = np.array(texts, f"M8[{types.unit(kind)}]")
            values = stamps.view(dtype)
            exact = list(map(_trimmed, np.datetime_as_string(stamps).tolist())) == list(
                map(_trimmed, texts)
            )
    except (ValueError, TypeError, KeyError, OverflowError, AttributeError):
        exact = False
    if not exact or values.ndim != 1:
        raise DataError(f"not a list of {types.name_of(kind)} values: {str(items)[:80]}")
    return values


def _trimmed(text: str) -> str:
    return text.rstrip("0:.T") if "T" in text else text.rstrip("0")


def _duration(ticks: int, per_second: int) -> str:
    seconds, rest = divmod(abs(ticks), per_second)
    fraction = f".{rest + per_second}".replace(".1", ".", 1).rstrip("0") if rest else ""
    return f"{'-' if ticks < 0 else ''}PT{seconds}{fraction}S"


def _ticks(text: str, per_second: int) -> int:
    digits = len(str(per_second)) - 1
    match = re.fullmatch(r"(-?)PT(\d+)(?:\.(\d+))?S", text)
    if not match or len(match[3] or "") > digits:
        raise ValueError(text)
    return int(match[1] + match[2] + (match[3] or "").ljust(digits, "0"))
