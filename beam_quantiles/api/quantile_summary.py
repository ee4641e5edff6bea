"""`QuantileSummary`: one summary, that takes values in any form that users have them in."""

import dataclasses
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from beam_quantiles.apply import buckets
from beam_quantiles.columns.values import as_values, usable_weights, weights_for
from beam_quantiles.errors import DataError, check_epsilon, check_tails
from beam_quantiles.fit.accuracy import check_probabilities, listed_probabilities
from beam_quantiles.sketch import entries, moments, ranks
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.few import Few
from beam_quantiles.sketch.options import DEFAULT_EPSILON
from beam_quantiles.sketch.sketch import Sketch
from beam_quantiles.sketch.snapshot import Snapshot
from beam_quantiles.stored import single_summary, summary_cells


class QuantileSummary:
    """A deterministic, mergeable summary of weighted values, with a certified error in rank.

    Every quantile it returns is an input value whose rank is within `rank_error` of the one asked
    for, and `rank_error` is at most `epsilon`, whatever the order, weights, number of values and
    tree of merges. It is exact while it has seen at most 1 / epsilon distinct values, so always
    with epsilon 0.

    With `tails`, the error at p is also at most `tails * min(p, 1 - p)`: 0.01 keeps p99.9 within 1%
    of its tail.

    Example:
        >>> summary = bq.QuantileSummary()
        >>> summary.add([1, 2, 3], weights=[1, 1, 10])
        >>> summary.quantiles([0.1, 0.5]).tolist()
        [2, 3]
    """

    # It holds a sketch, or else few values with their epsilon and tails, until it needs a sketch.
    __slots__ = ("_few", "_made")

    def __init__(self, epsilon: float | None = DEFAULT_EPSILON, tails: float | None = None) -> None:
        epsilon = DEFAULT_EPSILON if epsilon is None else check_epsilon(epsilon)
        self._made = Sketch(epsilon, tails=check_tails(tails) or entries.NO_TAILS)
        self._few: tuple[Few, float, float] | None = None

    def add(self, values: Any, weights: Any = None) -> None:
        """Adds a number, a list, or a NumPy or Arrow array of any shape.

        `weights` has one entry per value, one per row, or is one number. On an error nothing is
        added.
        """
        parsed = as_values(values)
        data = parsed.data.reshape(-1)
        is_missing = None if parsed.missing is None else parsed.missing.reshape(-1)
        num_invalid = 0
        if weights is not None:
            num_rows = 0 if parsed.rows is None else len(values)
            weights = weights_for(parsed, weights, num_rows).reshape(-1)
            is_usable, num_invalid = usable_weights(weights)
            if is_usable is not None:
                data = data[is_usable]
                weights = weights[is_usable]
                is_missing = None if is_missing is None else is_missing[is_usable]

        num_missing = 0
        missing_weight = 0.0
        if is_missing is not None:
            num_missing = int(np.count_nonzero(is_missing))
            missing_weight = float(num_missing if weights is None else weights[is_missing].sum())
            data = data[~is_missing]
            weights = None if weights is None else weights[~is_missing]
        sketch = self._sketch
        sketch.add(data, parsed.type, weights)
        sketch.missing += num_missing
        sketch.missing_weight += missing_weight
        sketch.invalid_weights += num_invalid

    def merge(self, other: "QuantileSummary") -> None:
        """Adds all that `other` has seen, and leaves it unchanged.

        Only what both promised still holds: the larger `epsilon`, and the larger `tails` or none.
        """
        if not isinstance(other, QuantileSummary):
            raise TypeError(f"a QuantileSummary cannot merge a {type(other).__name__}")
        self._sketch.merge(other._sketch)

    def quantiles(self, probabilities: ArrayLike) -> np.ndarray:
        """For each p, the smallest value whose cumulative weight is above p of the total.

        For 1 that is the maximum. Warns if one may be off by more than half of its tail.
        """
        if self._few:
            listed, shape = listed_probabilities(probabilities)
            found = self._few[0].quantiles(listed)
            return found if len(shape) == 1 else found.reshape(shape)[()]

        wanted = check_probabilities(probabilities)
        kept = self._filled()
        at = wanted.ravel()
        only_segment = np.zeros(len(at), np.int64)
        positions = ranks.select_ranks(kept.masses(), kept.offsets, only_segment, at)
        ranks.warn_if_coarse(kept, only_segment, at, positions, np.array([self.epsilon]))
        return self._sketch.type.to_public(kept.values[positions.reshape(wanted.shape)])

    def quantile_bounds(self, probabilities: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """For each p, two input values that the true quantile lies between, or is one of."""
        wanted = check_probabilities(probabilities)
        kept = self._filled()
        low, high = ranks.brackets(kept, np.zeros(wanted.size, np.int64), wanted.ravel())
        return (
            self._sketch.type.to_public(kept.values[low.reshape(wanted.shape)]),
            self._sketch.type.to_public(kept.values[high.reshape(wanted.shape)]),
        )

    def rank_bounds(self, values: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and highest possible share of the weight below each value; NaN for missing."""
        kept = self._filled()
        asked = as_values(values)
        entries_below = buckets.count_below(asked, kept.values, self._sketch.type)
        least, most = ranks.weight_below(kept, entries_below)
        is_inside = (entries_below > 0) & (entries_below < len(kept.values))
        slack = np.where(is_inside & (not kept.exact), entries.ROUNDING, 0.0)
        blank = 0.0 if asked.missing is None else np.where(asked.missing, np.nan, 0.0)
        return (
            np.clip(least / self.total_weight - slack, 0, 1) + blank,
            np.clip(most / self.total_weight + slack, 0, 1) + blank,
        )

    @property
    def count(self) -> int:
        """The number of values used, whatever they weigh."""
        return len(self._few[0].values) if self._few else self._sketch.count

    @property
    def missing(self) -> int:
        """The number of null and NaN values, which are skipped."""
        return self._sketch.missing

    @property
    def invalid_weights(self) -> int:
        """The number of values left out for a negative, null or NaN weight."""
        return self._sketch.invalid_weights

    @property
    def total_weight(self) -> float:
        """The weight of the values used."""
        return self._sketch.total_weight

    @property
    def epsilon(self) -> float:
        """The limit of `rank_error`."""
        return self._sketch.epsilon

    @property
    def tails(self) -> float | None:
        """The limit of the error at p, as a share of min(p, 1 - p). None if there is none."""
        return self._sketch.tails if self._sketch.tails < entries.NO_TAILS else None

    @property
    def rank_error(self) -> float:
        """The most that any quantile can be off, as a share of the weight. 0 means exact."""
        return float(self._sketch.flushed().rank_errors(self.total_weight, self.epsilon)[0])

    @property
    def min(self) -> Any:
        """The smallest value, exactly; None without values."""
        return self._sketch.end(0)

    @property
    def max(self) -> Any:
        """The largest value, exactly; None without values."""
        return self._sketch.end(-1)

    @property
    def mean(self) -> float | None:
        """The weighted mean, of times in seconds.

        None without values, with an infinite one, or if a stored summary lacked it.
        """
        mean, _ = self._sketch.moments().public()
        return mean

    @property
    def std(self) -> float | None:
        """The weighted standard deviation of the population. It is None where `mean` is."""
        _, std = self._sketch.moments().public()
        return std

    def to_bytes(self) -> bytes:
        """The summary in its versioned, checksummed format. Pickling uses the same bytes."""
        return single_summary.to_bytes(self._sketch.snapshot())

    @classmethod
    def from_bytes(cls, data: bytes) -> "QuantileSummary":
        """Reads what `to_bytes` wrote, or a table's `summary`. Damaged bytes raise `DataError`."""
        return cls._of(single_summary.from_bytes(summary_cells.summary_in(data)))

    def __copy__(self) -> "QuantileSummary":
        copied = object.__new__(type(self))
        copied._made = self._sketch.copy()
        copied._few = None
        return copied

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, QuantileSummary):
            return False
        if self._without_moments() != other._without_moments():
            return False
        return bool(moments.agree(self._sketch.moments(), other._sketch.moments()))

    def __repr__(self) -> str:
        return (
            f"QuantileSummary(type={self._sketch.type.name}, count={self.count}, "
            f"missing={self.missing}, "
            f"min={self.min}, max={self.max}, rank_error={self.rank_error:.2g})"
        )

    @classmethod
    def _of(cls, snapshot: Snapshot) -> "QuantileSummary":
        summary = object.__new__(cls)
        summary._made = Sketch.restored(snapshot)
        summary._few = None
        return summary

    @classmethod
    def _of_few(cls, few: Few, epsilon: float, tails: float) -> "QuantileSummary":
        summary = object.__new__(cls)
        summary._few = few, epsilon, tails
        return summary

    @property
    def _sketch(self) -> Sketch:
        if self._few:
            few, epsilon, tails = self._few
            self._made = Sketch.restored(few.snapshot(epsilon, tails))
            self._few = None
        return self._made

    def _without_moments(self) -> bytes:
        snapshot = dataclasses.replace(self._sketch.snapshot(), carried=moments.NOT_KNOWN)
        return single_summary.to_bytes(snapshot)

    def _filled(self) -> Entries:
        if not self.count:
            raise DataError("the summary has no values")
        return self._sketch.flushed()


def _unpickled(data: bytes) -> QuantileSummary:
    """Pickle finds a plain function sooner than a method."""
    return QuantileSummary._of(single_summary.from_bytes(data))
