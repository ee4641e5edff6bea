"""Checks what a fit is asked for, and chooses how fine its summaries must be."""

import functools
from collections.abc import Iterable
from typing import Any

import numpy as np

from beam_quantiles import limits
from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, UsageError, check_epsilon
from beam_quantiles.fit.between import WIDENING
from beam_quantiles.sketch.options import DEFAULT_EPSILON

COARSE_EPSILON = 0.25  # for summaries of which only the ends and the moments are used
_DEFAULT_TAILS = 0.05


def epsilon_for(num_buckets: int, epsilon: float | None) -> float:
    """Checks both arguments. Without an `epsilon`, it is at most a tenth of a bucket."""
    limits.check_buckets(num_buckets)
    if epsilon is None:
        return min(DEFAULT_EPSILON, 0.1 / num_buckets)
    return check_epsilon(epsilon)


def epsilon_to_cut(num_buckets: int, epsilon: float | None, between: bool = False) -> float:
    """Like `epsilon_for`, but never so coarse that too few values are kept to cut at.

    Boundaries that are moved `between` values need some of the error to spare.
    """
    fine_enough = min(epsilon_for(num_buckets, epsilon), 0.5 / num_buckets)
    return fine_enough / WIDENING if between else fine_enough


def epsilon_to_list(num_buckets: int, epsilon: float | None) -> float:
    """For categories. By default, a hundred times as many are counted as get a bucket."""
    return 0.01 / num_buckets if epsilon is None else epsilon_to_cut(num_buckets, epsilon)


def tails_for(probabilities: Iterable[float]) -> float | None:
    """The `tails` for quantiles so far out that the default epsilon would blur them."""
    errors = [_DEFAULT_TAILS * min(p, 1 - p) for p in probabilities]
    return _DEFAULT_TAILS if any(0 < error < DEFAULT_EPSILON for error in errors) else None


def check_probabilities(probabilities: Any) -> np.ndarray:
    """The checked probabilities, as an array of the same shape."""
    try:
        checked = as_floats(probabilities, "probabilities")
    except DataError:
        raise UsageError(
            f"probabilities must be numbers from 0 to 1, not {probabilities!r}"
        ) from None
    is_outside = ~((checked >= 0) & (checked <= 1))
    if is_outside.any():
        raise UsageError(f"probabilities must be from 0 to 1, not {checked[is_outside].flat[0]}")
    return checked


def listed_probabilities(probabilities: Any) -> tuple[tuple[float, ...], tuple[int, ...]]:
    """The checked probabilities as a flat tuple, and their shape.

    A job asks the same of each of its keys, so plain ones are checked only once.
    """
    kind = type(probabilities)
    try:
        if kind is list or kind is tuple:
            return _listed(tuple(probabilities))
        if kind is np.ndarray and probabilities.ndim == 1:
            return _listed(tuple(probabilities.tolist()))
        if kind is float:
            return _listed(probabilities)
    except TypeError:  # nested lists have no hash
        pass
    return _listed.__wrapped__(probabilities)


@functools.lru_cache(maxsize=64)
def _listed(probabilities: Any) -> tuple[tuple[float, ...], tuple[int, ...]]:
    checked = check_probabilities(probabilities)
    return tuple(checked.ravel().tolist()), checked.shape
