"""One line of JSON Lines as an object."""

import json
import math
import re
from typing import Any

import numpy as np

from beam_quantiles import limits

MAY_OVERFLOW = r"\d[eE]\+?\d{3}|\d{200}"
STRING = r'"(?:[^"\\]++|\\.)*+"'


def new_decoder(may_overflow: bool) -> json.JSONDecoder:
    """Looking at each float takes time, so say whether a line matches `MAY_OVERFLOW`."""
    return json.JSONDecoder(
        object_pairs_hook=_with_distinct_fields,
        parse_float=_finite_float if may_overflow else None,
    )


def decoded(decoder: json.JSONDecoder, text: str) -> dict[str, Any]:
    """A `ValueError` says why a trimmed line is no object."""
    value, end = decoder.raw_decode(text)
    if end < len(text):
        raise ValueError("more follows it")
    if type(value) is not dict:
        raise ValueError(f"it is a {type(value).__name__}")
    if "\\ud" in text or "\\uD" in text:
        json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair
    return value


def is_too_deep(line: str) -> bool:
    if line.count("{") + line.count("[") <= limits.NESTING:
        return False
    without_strings = re.sub(f"{STRING}?", "", line)
    characters = np.frombuffer(without_strings.encode(), np.uint8)
    steps = np.isin(characters, list(b"{[")).astype(np.int8) - np.isin(characters, list(b"}]"))
    return bool(np.cumsum(steps[steps != 0]).max(initial=0) > limits.NESTING)


def _finite_float(text: str) -> float | str:
    """One that is too large stays text, and so becomes a bad cell."""
    number = float(text)
    return number if math.isfinite(number) else text


def _with_distinct_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it has a field twice")
    return fields
