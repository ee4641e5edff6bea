"""`QuantileArray`: what `Quantiles` gives, which Beam's `equal_to` can compare."""

from collections.abc import Callable
from typing import Any

import numpy as np


class _Plain(np.ndarray):
    """An array that prints as NumPy's own, and whose arithmetic gives NumPy's own."""

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        plain = array.view(np.ndarray)
        return plain if plain.ndim else plain[()]

    def __repr__(self) -> str:
        return repr(self.view(np.ndarray))


class _Comparison(_Plain):
    """The result for each element. In an `if` it has the `verdict` on the whole."""

    verdict: bool | None = None  # a slice of it has none

    def __bool__(self) -> bool:
        return bool(self.view(np.ndarray)) if self.verdict is None else self.verdict


class QuantileArray(_Plain):
    """A NumPy array whose comparison with a whole list or array also has a truth value."""

    def __eq__(self, other: object) -> Any:
        return self._compared(np.ndarray.__eq__, other, is_true_of_any=False)

    def __ne__(self, other: object) -> Any:
        return self._compared(np.ndarray.__ne__, other, is_true_of_any=True)

    def __lt__(self, other: Any) -> Any:
        """`equal_to` first tries to sort."""
        return self._compared(np.ndarray.__lt__, other, is_true_of_any=False)

    def _compared(self, compare: Callable[..., Any], other: Any, is_true_of_any: bool) -> Any:
        plain = self.view(np.ndarray)
        if not isinstance(other, list | tuple | np.ndarray) or not np.ndim(other):
            return compare(plain, other)
        other = np.asarray(other)
        has_its_shape = other.shape == plain.shape
        try:
            each = compare(plain, other).view(_Comparison)
        except ValueError:  # the shapes do not even broadcast
            if compare is np.ndarray.__lt__:
                raise
            return is_true_of_any
        if not has_its_shape:
            each.verdict = is_true_of_any
        else:
            each.verdict = bool(each.any() if is_true_of_any else each.all())
        return each
