"""The n-th smallest or largest element of each row."""

import numpy as np
from numpy.typing import ArrayLike

from beam_quantiles.apply import nth_arrays
from beam_quantiles.apply.nth_wanted import Ranks, Wanted
from beam_quantiles.errors import UsageError


def nth_element(x: ArrayLike, n: Ranks, reverse: bool = False) -> np.ndarray:
    """The element that would be at position `n`, from 0, if the last axis were sorted.

    With `reverse` it is sorted in descending order. The dtype is kept, the last axis is dropped,
    and `x` is unchanged. NaN counts as larger than every number. One row gives a NumPy scalar.
    A list of positions gives a last axis with one element for each.

    Example:
        >>> bq.nth_element([[5, 1, 9], [2, 8, 4]], 1).tolist()
        [5, 4]
        >>> bq.nth_element([5, 1, 9], [0, 2]).tolist()
        [1, 9]
    """
    if n is None or isinstance(n, str):
        raise UsageError(f"n must be a whole number or a list of them, not {n!r}")
    selected: np.ndarray = nth_arrays.of_array(x, Wanted.checked(n, None, reverse))
    return selected
