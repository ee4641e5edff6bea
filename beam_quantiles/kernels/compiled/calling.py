"""How kernels are compiled, and how arrays are handed to them."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(nogil=True, error_model="numpy", cache=True)(function)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(nogil=True, error_model="numpy")(function)


def readonly(array: np.ndarray) -> np.ndarray:
    """Contiguous and read-only, so that a kernel is compiled per dtype and not per layout too."""
    view = array.view() if array.flags.c_contiguous and array.flags.aligned else array.copy()
    view.setflags(write=False)
    return view
