"""`QuantileSummary`, the public face of a `Stream`."""

from typing import Any

import numpy as np

from beam_quantiles import limits
from beam_quantiles.apply import buckets
from beam_quantiles.columns import types
from beam_quantiles.columns.values import as_floats, as_values, usable_weights, weights_for
from beam_quantiles.errors import DataError, UsageError, check_epsilon, check_tails
from beam_quantiles.fit.between import WIDENING
from beam_quantiles.sketch import entries, ranks, stored
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.stream import Stream
from beam_quantiles.wrapping import Wrapper, forwarded, inner, wrap

DEFAULT_EPSILON = 0.001


def epsilon_for(num_buckets: int, epsilon: float | None) -> float:
    """Checks both arguments, and gives the default epsilon where there is none."""
    limits.check_buckets(num_buckets)
    return min(DEFAULT_EPSILON, 0.1 / num_buckets) if epsilon is None else check_epsilon(epsilon)


def epsilon_to_cut(num_buckets: int, epsilon: float | None, between: bool = False) -> float:
    """A coarser summary would keep too few values to cut at, or have no error to spare for moving the boundaries."""
    return min(epsilon_for(num_buckets, epsilon), 0.5 / num_buckets) / (WIDENING if between else 1)


def check_probabilities(probabilities: Any) -> np.ndarray:
    try:
        wanted = as_floats(probabilities, "probabilities")
    except DataError:
        raise UsageError(f"probabilities must be numbers from 0 to 1, not {probabilities!r}") from None
    if (outside := ~((wanted >= 0) & (wanted <= 1))).any():
        raise UsageError(f"probabilities must be from 0 to 1, not {wanted[outside].flat[0]}")
    return wanted


class QuantileSummary(Wrapper[Stream]):
    """A deterministic, mergeable summary of weighted values, with a certified error in rank.

    Every quantile it returns is an input value whose rank is within `rank_error` of the one asked for, and
    `rank_error` is at most `epsilon`, whatever the order, weights, number of values and tree of merges. It
    is exact while it has seen at most 1 / epsilon distinct values, so always with epsilon 0.

    With `tails`, the error at p is also at most `tails * min(p, 1 - p)`: 0.01 keeps p99.9 within 1% of its tail.

    Attributes:
        count: The number of values used, whatever they weigh.
        missing: The number of null and NaN values, which are skipped.
        invalid_weights: The number of values left out for a negative, null or NaN weight.
        total_weight: The weight of the values used.
    """

    __slots__ = ("_inner",)
    count, missing = forwarded("count"), forwarded("missing")
    invalid_weights, total_weight = forwarded("invalid_weights"), forwarded("total_weight")

    def __init__(self, epsilon: float | None = DEFAULT_EPSILON, tails: float | None = None) -> None:
        epsilon = DEFAULT_EPSILON if epsilon is None else check_epsilon(epsilon)
        self._inner = Stream(epsilon, tails=check_tails(tails) or entries.NO_TAILS)

    def add(self, values: Any, weights: Any = None) -> None:
        """Adds values: a number, a list, or a NumPy or Arrow array, pooled if it has several dimensions.

        `weights` has one entry per value, one per row, or is one number. On an error nothing is added.
        """
        parsed = as_values(values)
        data, missing, invalid = parsed.data.reshape(-1), parsed.missing, 0
        missing = None if missing is None else missing.reshape(-1)
        if weights is not None:
            weights = weights_for(parsed, weights, 0 if parsed.rows is None else len(values)).reshape(-1)
            usable, invalid = usable_weights(weights)
            if usable is not None:
                data, weights = data[usable], weights[usable]
                missing = None if missing is None else missing[usable]
        seen, blank = len(data), 0.0
        if missing is not None:
            blank = float(missing.sum() if weights is None else weights[missing].sum())
            data, weights = data[~missing], None if weights is None else weights[~missing]
        self._inner.add(data, parsed.type, weights)
        self._inner.missing += seen - len(data)
        self._inner.missing_weight += blank
        self._inner.invalid_weights += invalid

    def merge(self, other: "QuantileSummary") -> None:
        """Adds all that `other` has seen, and leaves it unchanged. Only what both promised still holds."""
        if not isinstance(other, QuantileSummary):
            raise TypeError(f"a QuantileSummary cannot merge a {type(other).__name__}")
        self._inner.merge(inner(other))

    def quantiles(self, probabilities: Any) -> np.ndarray:
        """For each p, the smallest value whose cumulative weight is above p of the total, or the maximum.

        Warns if one may be off by more than half of its tail.
        """
        wanted, kept = check_probabilities(probabilities), self._filled()
        asked = np.zeros(wanted.size, np.int64), wanted.ravel()
        found = ranks.select_ranks(kept.masses(), kept.offsets, *asked)
        ranks.warn_if_coarse(kept, *asked, found, np.array([self.epsilon]))
        return types.to_public(kept.values[found.reshape(wanted.shape)], self._inner.type)

    def quantile_bounds(self, probabilities: Any) -> tuple[np.ndarray, np.ndarray]:
        """For each p, two input values that the true quantile lies between; it may be either of them."""
        wanted, kept = check_probabilities(probabilities), self._filled()
        low, high = (
            types.to_public(kept.values[found.reshape(wanted.shape)], self._inner.type)
            for found in ranks.brackets(kept, np.zeros(wanted.size, np.int64), wanted.ravel())
        )
        return low, high

    def rank_bounds(self, values: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest possible fraction of the weight below each value; NaN for missing."""
        kept, asked = self._filled(), as_values(values)
        least, most = ranks.weight_below(kept, buckets.count_below(asked, kept.values, self._inner.type))
        slack = np.where(least < most, entries.ROUNDING, 0.0)
        blank = 0.0 if asked.missing is None else np.where(asked.missing, np.nan, 0.0)
        return (
            np.clip(least / self.total_weight - slack, 0, 1) + blank,
            np.clip(most / self.total_weight + slack, 0, 1) + blank,
        )

    @property
    def epsilon(self) -> float:
        """The limit of `rank_error`."""
        return self._inner.epsilon

    @property
    def tails(self) -> float | None:
        """The limit of the error at p as a share of min(p, 1 - p); None if there is no such promise."""
        return self._inner.tails if self._inner.tails < entries.NO_TAILS else None

    @property
    def rank_error(self) -> float:
        """The most that any quantile can be off, as a fraction of the total weight. 0 means exact."""
        return float(self._inner.settled().rank_errors(self.total_weight, self.epsilon)[0])

    @property
    def min(self) -> Any:
        """The smallest value, exactly; None without values."""
        return self._inner.end(0)

    @property
    def max(self) -> Any:
        """The largest value, exactly; None without values."""
        return self._inner.end(-1)

    def to_bytes(self) -> bytes:
        """The summary in its versioned, checksummed format. Pickling uses the same bytes."""
        return stored.to_bytes(self._inner)

    @classmethod
    def from_bytes(cls, data: bytes) -> "QuantileSummary":
        """Reads what `to_bytes` wrote. Damaged bytes raise `DataError`."""
        return wrap(cls, stored.from_bytes(data))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantileSummary) and self.to_bytes() == other.to_bytes()

    def __repr__(self) -> str:
        return (
            f"QuantileSummary(type={types.name_of(self._inner.type)}, count={self.count}, missing={self.missing}, "
            f"min={self.min}, max={self.max}, rank_error={self.rank_error:.2g})"
        )

    def _filled(self) -> Entries:
        if not self.count:
            raise DataError("the summary has no values")
        return self._inner.settled()


def _unpickled(data: bytes) -> QuantileSummary:
    """Pickle finds a plain function sooner than a method."""
    return wrap(QuantileSummary, stored.from_bytes(data))
