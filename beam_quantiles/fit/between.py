"""Moves boundaries off the values, to numbers that read well and that no rounding crosses."""

import dataclasses

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import types
from beam_quantiles.results.table import ResultTable
from beam_quantiles.tables.declared import is_given
from beam_quantiles.tables.rows import TypeAndAccuracy

WIDENING = 3  # of the rank error: a move may cross all that a gap hides, which is twice the error


def moved(results: ResultTable) -> ResultTable:
    """Moves the boundaries of a table that has each one's `previous` value. They become float64.

    Times stay as they are, and so do integers that are too large to have a half between them.
    """
    if not is_given(results.previous):
        return results
    values = results.values.copy()
    lowest = results.min.copy()
    highest = results.max.copy()
    is_moved = np.zeros(len(results), bool)
    for value_type, rows in results.by_type():
        if value_type.family != "number":
            continue
        min_floats = value_type.from_sort_keys(np.ascontiguousarray(results.min)) * 1.0
        max_floats = value_type.from_sort_keys(np.ascontiguousarray(results.max)) * 1.0
        if value_type.public_dtype.kind != "f":
            rows &= np.maximum(-min_floats, max_floats) < 2.0**52
        mask = rows.repeat(results.sizes)
        lower = value_type.from_sort_keys(results.previous[mask])
        upper = value_type.from_sort_keys(results.values[mask])
        values[mask] = types.to_sort_keys(shortest_between(lower, upper))
        lowest[rows] = types.to_sort_keys(min_floats[rows])
        highest[rows] = types.to_sort_keys(max_floats[rows])
        is_moved |= rows

    float64_code = len(results.dtypes)
    return dataclasses.replace(
        results,
        dtypes=[*results.dtypes, TypeAndAccuracy(types.FLOAT64)],
        dtype_codes=np.where(is_moved, float64_code, results.dtype_codes),
        values=values,
        previous=ResultTable.empty().previous,
        min=lowest,
        max=highest,
        rank_error=np.minimum(np.where(is_moved, WIDENING, 1) * results.rank_error, 1.0),
    )


@np.errstate(all="ignore")
def shortest_between(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The shortest decimal in the middle half of each interval, or else its upper end."""
    # Between neighbouring float32, only the middle has what rounds to each on its own side.
    rounding: np.ndarray | float = 0.0
    if lower.dtype == np.float32:
        rounding = np.spacing(np.maximum(abs(lower), abs(upper))) / 2
    lower = lower.astype(np.float64)
    upper = upper.astype(np.float64)
    middle = lower / 2 + upper / 2
    quarter = upper / 4 - lower / 4
    reach = 2 * quarter - np.maximum(quarter, rounding)  # how far from the middle it may lie
    shortest = np.where(np.isfinite(middle) & (lower < middle), middle, upper)

    # The range holds a multiple of this power of ten, and at most one of the next.
    power = np.nan_to_num(np.floor(np.log10(2 * reach)), posinf=0, neginf=0).astype(np.int64)
    for exponent in (power, power + 1):
        digits = np.nan_to_num(np.rint(middle / 10.0**exponent)).clip(-1e18, 1e18)
        candidate = _decimal(digits.astype(np.int64), exponent)
        fits = (abs(candidate - middle) <= reach) & (lower < candidate) & np.isfinite(middle)
        shortest = np.where(fits, candidate, shortest)
    return shortest


def _decimal(digits: np.ndarray, exponents: np.ndarray) -> np.ndarray:
    """The float nearest to each `digits * 10**exponent`. Multiplying would round twice."""
    digit_texts = pa.array(digits).cast(pa.string())
    exponent_texts = pa.array(exponents).cast(pa.string())
    texts = pc.binary_join_element_wise(digit_texts, exponent_texts, "e")
    return texts.cast(pa.float64()).to_numpy()
