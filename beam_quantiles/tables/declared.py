"""How a table declares its columns.

A column that is not *given* has its default in every place, and takes no memory.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

_LONGEST_COLUMN = 1 << 48
_DEFAULT_VALUES: dict[int, np.ndarray] = {}  # by id, the scalars that default columns are views of


def per_row(default: Any = 0, dtype: Any = np.int64) -> Any:
    """Declares a column that has one entry for each row, or as a matrix several."""
    return _column("row", default, dtype)


def total(dtype: Any = np.int64, merge: np.ufunc = np.add) -> Any:
    """Declares a column `per_row` that is never negative, and says how two rows' entries merge."""
    return _column("row", 0, dtype, merge)


def per_value(default: Any = 0, dtype: Any = np.int64) -> Any:
    """Declares a column that has one entry for each of the rows' values."""
    return _column("value", default, dtype)


def is_given(column: np.ndarray) -> bool:
    """False for a column that was left to its default."""
    return id(column.base) not in _DEFAULT_VALUES


def as_matrix(column: np.ndarray, width: int) -> np.ndarray:
    """A column that is a matrix, or was left to its default, with zeros up to a width."""
    matrix = np.zeros((len(column), width))
    if column.ndim == 2:
        matrix[:, : column.shape[1]] = column
    return matrix


def width_of(*columns: np.ndarray) -> int:
    """That of the widest matrix among them, or 0."""
    return max((column.shape[1] for column in columns if column.ndim == 2), default=0)


def concat_columns(parts: Sequence[np.ndarray]) -> np.ndarray:
    width = width_of(*parts)
    return np.concatenate([as_matrix(part, width) for part in parts] if width else parts)


def _column(per: str, default: Any, dtype: Any, merge: np.ufunc | None = None) -> Any:
    value = np.array(default, dtype)
    _DEFAULT_VALUES[id(value)] = value
    endless = np.broadcast_to(value, _LONGEST_COLUMN)
    metadata = {"per": per, "default": endless, "merge": merge}
    return dataclasses.field(default_factory=lambda: endless, metadata=metadata)
