"""The wanted values along the last axis of an array or a list."""

from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.apply.nth_wanted import NONE, Wanted
from beam_quantiles.columns import types
from beam_quantiles.columns.types import WHOLE_IN_A_FLOAT
from beam_quantiles.columns.values import as_values
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.kernels import selecting
from beam_quantiles.kernels.selecting import SORT_UP_TO

FLOATS_WITH_GAPS = {float, type(None)}


def of_list(x: list[Any], wanted: Wanted) -> Any:
    """As `of_array`. Arrow would take far longer to look at a short list than to select from it."""
    classes = set(map(type, x))
    if classes == {int} and min(x) >= -(2**63) and max(x) < 2**63:
        return of_array(np.array(x, np.int64), wanted)
    is_exact = classes == {int, float} and all(abs(each) < WHOLE_IN_A_FLOAT for each in x)
    if is_exact or (float in classes and classes <= FLOATS_WITH_GAPS):
        return of_array(np.array(x, np.float64), wanted)
    return of_array(x, wanted)


def of_array(x: Any, wanted: Wanted) -> Any:
    """NaN counts as the largest for a rank, and is skipped for a probability."""
    array = x if type(x) is np.ndarray and x.dtype.kind in "biufmM" else _as_array(x)
    index = wanted.index
    if index is not None and array.ndim == 1 and ~len(array) < index < len(array):
        ordered = array.copy()
        if len(array) <= SORT_UP_TO:
            ordered.sort()
        else:
            ordered.partition(index)
        return ordered[index]

    _check(array, wanted)
    length = array.shape[-1]
    rows = array.reshape(-1, length)
    if wanted.at and array.dtype.kind in "fmM" and np.count_nonzero(np.isnan(rows)):
        positions = wanted.positions(length - np.isnan(rows).sum(axis=1))
        selected = np.take_along_axis(np.sort(rows), positions, axis=1)  # `NONE` finds a NaN
    elif len(rows) == 1 and length <= SORT_UP_TO:
        selected = np.sort(rows[0])[wanted.positions_in(length)]
    else:
        selected = selecting.select(rows, wanted.positions_in(length))
    last_axis = selected.shape[-1:] if wanted.is_list else ()
    return selected.reshape(array.shape[:-1] + last_axis)[()]


def _check(array: np.ndarray, wanted: Wanted) -> None:
    if wanted.column:
        raise UsageError(f"n is the column {wanted.column!r}, but an array has no columns")
    if not array.ndim:
        raise UsageError("x must have at least one dimension")
    length = array.shape[-1]
    if NONE in wanted.positions_in(length):
        if wanted.at:
            raise UsageError("the last axis is empty, so it has no quantile")
        raise UsageError(
            f"n must be below the length of the last axis, {length}, not {max(wanted.n)}"
        )


def _as_array(x: Any) -> np.ndarray:
    if isinstance(x, pa.Array | pa.ChunkedArray) and x.type.num_fields:
        x = x.to_pylist()  # its lists are rows, and not to be pooled
    values = as_values(x)
    if values.rows is not None:
        raise DataError(
            "the rows differ in length; NthElement takes ragged lists as a column of a table"
        )
    array = values.type.to_public(values.data)
    if values.missing is None:
        return array
    if array.dtype.kind in "mM":
        return np.where(values.missing, array.dtype.type("NaT"), array)
    # A gap needs NaN, so these become floats, unless that would change one.
    if array.dtype.kind != "f":
        array = values.type.convert(values.data, types.FLOAT64)
    return np.where(values.missing, np.nan, array)
