"""Values as people read them, in reports and on the terminal."""

from typing import Any

import numpy as np

from beam_quantiles.columns.types import ValueType


def spell_exactly(values: Any, type_name: str) -> list[str]:
    """Thresholds, with all the digits that decide which rows lie below them."""
    values = np.asarray(values, ValueType.named(type_name).public_dtype)
    if values.dtype.kind != "f":
        return spell(values, type_name)
    return [str(value).removesuffix(".0") for value in values]


def spell(values: Any, type_name: str) -> list[str]:
    """Values with as few digits as tell them apart, six at least."""
    dtype = ValueType.named(type_name)
    values = np.asarray(values, dtype.public_dtype)
    if values.dtype.kind != "f":
        return list(map(str, dtype.to_json(values)))
    floats = values.tolist()
    for digits in range(6, 18):
        texts = [_float_text(value, digits) for value in floats]
        if len(set(texts)) == len(set(floats)):
            break
    return texts


def _float_text(value: float, digits: int) -> str:
    is_better_whole = digits == 6 and 1e5 <= abs(value) < 1e15
    return f"{value:.0f}" if is_better_whole else f"{value:.{digits}g}"
