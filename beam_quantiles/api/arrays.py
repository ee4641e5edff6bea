"""Exactly `num_buckets - 1` quantiles of arrays, as `tft.quantiles` gives them."""

import functools
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles import limits
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.columns import types
from beam_quantiles.columns.values import Values, as_values, weights_for
from beam_quantiles.errors import DataError, warn
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.sketch import ranks


class Weighted(NamedTuple):
    """Values with their weights: one per value, one per row, or one for all.

    Example:
        >>> bq.Weighted([1.5, 2.5], weights=[1, 3]).weights
        [1, 3]
    """

    values: Any
    weights: Any


def quantiles(
    x: Any,
    num_buckets: int,
    epsilon: float | None = None,
    weights: Any = None,
    reduce_instance_dims: bool = True,
) -> np.ndarray:
    """The quantiles at k / num_buckets for k = 1 .. num_buckets - 1, in the dtype of `x`.

    Repeats are kept.

    With `reduce_instance_dims` all elements are pooled. Without it the first axis is the batch,
    each position of a row has its own quantiles, and the result's shape is `x.shape[1:] +
    (num_buckets - 1,)`. Where there is no value the result is zeros, with a warning.

    Example:
        >>> bq.quantiles([1, 2, 3, 4, 5, 6, 7, 8], num_buckets=4).tolist()
        [3, 5, 7]
    """
    summaries = ArraySummaries(epsilon_for(num_buckets, epsilon), reduce_instance_dims)
    summaries.add(x, weights)
    return summaries.quantiles(num_buckets)


@functools.lru_cache(maxsize=8)
def evenly_spaced(num_buckets: int) -> tuple[float, ...]:
    """The probabilities that cut so many buckets."""
    return tuple((np.arange(1, num_buckets) / num_buckets).tolist())


class ArraySummaries:
    """One summary for all elements of some arrays, or one for each position of their rows."""

    def __init__(self, epsilon: float, pooled: bool) -> None:
        self.epsilon = epsilon
        self.pooled = pooled
        self.shape: tuple[int, ...] | None = None
        self.summaries: list[QuantileSummary] = []

    def add(self, x: Any, weights: Any = None) -> None:
        if self.pooled:
            self._take_shape(())
            self.summaries[0].add(x, weights)
            return
        values = as_values(x)
        if values.rows is not None:
            lengths = np.bincount(values.rows, minlength=len(x))
            if len(x) and (lengths != lengths[0]).any():
                raise DataError("without reduce_instance_dims, all rows must have the same shape")
            values = as_values(x.to_pylist() if hasattr(x, "to_pylist") else x)
        if values.data.shape == (0,):
            return  # an empty list says nothing of the shape of a row
        self._take_shape(values.data.shape[1:])
        shape = (len(values.data) if values.data.ndim else 1, len(self.summaries))
        if weights is not None:
            weights = weights_for(values, weights, 0).reshape(shape)
        missing = None if values.missing is None else values.missing.reshape(shape)
        columns = Values(values.data.reshape(shape), values.type, missing)
        for i, summary in enumerate(self.summaries):
            summary.add(columns.take(np.s_[:, i]), None if weights is None else weights[:, i])

    def merge(self, other: "ArraySummaries") -> None:
        if other.shape is not None:
            self._take_shape(other.shape)
            for ours, theirs in zip(self.summaries, other.summaries, strict=True):
                ours.merge(theirs)

    def quantiles(self, num_buckets: int) -> np.ndarray:
        if not self.summaries or not all(summary.count for summary in self.summaries):
            warn("there are no values to take quantiles of, so the boundaries are zeros")
        dtype = types.NULL
        for summary in self.summaries:
            dtype = dtype.common(summary._sketch.type)
        count = num_buckets - 1
        limits.check_numbers("the result", len(self.summaries) * count)

        result = np.zeros((*(self.shape or ()), count), dtype.public_dtype)
        at = np.array(evenly_spaced(num_buckets))
        for row, summary in zip(result.reshape(-1, count), self.summaries, strict=False):
            if summary.count:
                kept = summary._sketch.flushed()
                positions = ranks.select_in_one(kept.masses(), len(kept.values), at)
                row[:] = summary._sketch.type.to_public(kept.values[positions])
        return result

    def _take_shape(self, shape: tuple[int, ...]) -> None:
        if self.shape is None:
            self.shape = shape
            self.summaries = [QuantileSummary(self.epsilon) for _ in range(int(np.prod(shape)))]
        elif self.shape != shape:
            raise DataError(
                "without reduce_instance_dims, all rows must have one shape: "
                f"{self.shape} and {shape}"
            )
