"""The weighted mean and the population standard deviation of a summary's values.

Squares are only ever taken of distances from a mean, and parts are combined after Chan, Golub and
LeVeque. So 1e9 plus small noise keeps its digits.

An exact summary still has all its values, and its moments are worked out from those when they are
asked for. Only a summary that has dropped values needs to carry them.
"""

import copy
import math
from typing import NamedTuple

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.columns.types import FLOAT64, ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.sketch.entries import Entries

_BLOCK = 65_536  # values whose distances stay in the cache
_MOST_CANCELLING = 32  # how much larger than the variance a mean square may be, at a loss of 5 bits
_WAITING = 8_192  # fewer values than this wait for more
# The square of a deviation between these is a float64 with all its digits.
_LEAST_SAFE = 1e-140
_MOST_SAFE = 1e140
_ORDER_MATTERS_BY = 1e-9  # at most, as a share of the values' size


class Moments(NamedTuple):
    """Both are NaN where they are not known, or a value is infinite. Times count in seconds."""

    mean: float
    std: float

    def public(self) -> tuple[float | None, float | None]:
        if math.isfinite(self.mean) and math.isfinite(self.std):
            return self.mean + 0.0, self.std
        return None, None


NOT_KNOWN = Moments(math.nan, math.nan)
IN_THE_ENTRIES = Moments(0.0, 0.0)  # what an exact summary carries, unless they are not known


class ManyMoments(NamedTuple):
    """`Moments` for each of some segments."""

    mean: np.ndarray
    std: np.ndarray


def to_carry(kept: Entries, found: Moments) -> Moments:
    """What a summary with these entries stores of its moments."""
    if not len(kept.values):
        return IN_THE_ENTRIES
    if math.isnan(found.mean):
        return NOT_KNOWN
    return IN_THE_ENTRIES if kept.exact else found


def agree(first: Moments, second: Moments) -> bool:
    """Whether they may be those of the same values, added up in another order."""
    size = abs(first.mean) + first.std
    distance = abs(first.mean - second.mean) + abs(first.std - second.std)
    return not distance > _ORDER_MATTERS_BY * size  # and so if either is not known


def all_agree(first: ManyMoments, second: ManyMoments) -> bool:
    size = np.abs(first.mean) + first.std
    distance = np.abs(first.mean - second.mean) + np.abs(first.std - second.std)
    return not (distance > _ORDER_MATTERS_BY * size).any()


@np.errstate(all="ignore")
def of_segments(
    values: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
    stds: np.ndarray | None = None,
) -> ManyMoments:
    """The moments of each segment of some float64. Those of an empty one are 0.

    With `stds`, each value is the mean of a part, and the parts of a segment are combined.
    """
    sizes = segments.sizes(offsets)
    totals = segments.sums(weights, offsets)
    shares = None
    if weights is not None:
        shares = weights / np.where(totals > 0, totals, 1).repeat(sizes)
    mean, std = _of_shares(values, shares, offsets, stds)

    is_safe = (std > _LEAST_SAFE) & (std < _MOST_SAFE)
    if stds is None:
        is_safe |= sizes < 2
    if not is_safe.all():
        # Dividing by a power of two changes no digit.
        magnitudes = np.abs(values) if stds is None else np.maximum(np.abs(values), stds)
        _, exponents = np.frexp(segments.reduce(np.maximum, magnitudes, offsets))
        down = -exponents.repeat(sizes)
        small_stds = None if stds is None else np.ldexp(stds, down)
        mean, std = _of_shares(np.ldexp(values, down), shares, offsets, small_stds)
        mean = np.ldexp(mean, exponents)
        std = np.ldexp(std, exponents)

    is_finite = np.isfinite(mean) & np.isfinite(std)
    return ManyMoments(np.where(is_finite, mean + 0.0, np.nan), np.where(is_finite, std, np.nan))


def of_values(values: np.ndarray, weights: np.ndarray | None) -> Moments:
    """The same for one segment."""
    [mean], [std] = of_segments(values, weights, segments.whole(values))
    return Moments(float(mean), float(std))


class RunningMoments:
    """The moments of values, and of other summaries, that keep arriving."""

    __slots__ = ("_moments", "_num_waiting", "_waiting", "_weight", "is_known")

    def __init__(self) -> None:
        self.is_known = True  # until a summary comes that was stored without them
        self._moments = Moments(0.0, 0.0)
        self._weight = 0.0
        self._waiting: list[tuple[np.ndarray, np.ndarray | None]] = []
        self._num_waiting = 0

    def add(self, values: np.ndarray, dtype: ValueType, weights: np.ndarray | None) -> None:
        """Adds stored values that are all present, with positive weights."""
        if len(values) >= _WAITING:
            for start in range(0, len(values), _BLOCK):
                block = slice(start, start + _BLOCK)
                block_weights = None if weights is None else weights[block]
                self._add_block(values[block], block_weights, dtype)
        elif len(values):
            own_weights = None if weights is None else weights.copy()
            self._waiting.append((dtype.amounts(values), own_weights))
            self._num_waiting += len(values) + 8  # an array's own overhead counts too
            if self._num_waiting >= _WAITING:
                self._add_waiting()

    def add_summary(self, kept: Entries, dtype: ValueType, carried: Moments, weight: float) -> None:
        if math.isnan(carried.mean):
            self.is_known = False
        elif kept.exact:
            self.add(kept.values, dtype, kept.weight)
        else:
            self.merge(carried, weight)

    def merge(self, other: Moments, weight: float) -> None:
        """Adds the moments of values that weigh so much together."""
        total = self._weight + weight
        ours = self._moments
        our_share = self._weight / total
        their_share = weight / total
        distance = other.mean - ours.mean
        # Going from the heavier side loses fewer digits.
        if our_share >= their_share:
            mean = ours.mean + distance * their_share
        else:
            mean = other.mean - distance * our_share
        std = math.hypot(
            ours.std * math.sqrt(our_share),
            other.std * math.sqrt(their_share),
            distance * math.sqrt(our_share) * math.sqrt(their_share),
        )
        self._moments = Moments(mean, std)
        self._weight = total

    def result(self) -> Moments:
        """Asking changes no later result."""
        whole = self.copy() if self._waiting else self
        whole._add_waiting()
        mean, std = whole._moments
        is_finite = math.isfinite(mean) and math.isfinite(std)
        return whole._moments if self.is_known and is_finite else NOT_KNOWN

    def copy(self) -> "RunningMoments":
        copied = copy.copy(self)
        copied._waiting = list(self._waiting)
        return copied

    def _add_waiting(self) -> None:
        if self._waiting:
            self._add_block(*concat_blocks(self._waiting))
            self._waiting = []
            self._num_waiting = 0

    @np.errstate(all="ignore")
    def _add_block(
        self, stored: np.ndarray, weights: np.ndarray | None, dtype: ValueType = FLOAT64
    ) -> None:
        """What `of_segments` does, in one pass if the first value is not far from the mean."""
        total = float(len(stored) if weights is None else np.add.reduce(weights))
        mean = float(stored[0])
        for _ in range(2):
            lanes = kernels.choose(0).distance_sums(stored, weights, mean)
            correction, mean_square = (np.add.reduce(lanes, axis=1) / total).tolist()
            mean += correction
            variance = mean_square - correction * correction
            if variance * _MOST_CANCELLING >= mean_square:
                break

        std = math.sqrt(max(variance, 0.0))
        if _LEAST_SAFE < std < _MOST_SAFE and std * math.sqrt(total) > _LEAST_SAFE:
            found = Moments(mean, std)
        elif stored.min() == stored.max():
            found = Moments(float(stored[0]), 0.0)
        else:
            found = of_values(stored.astype(np.float64), weights)
        self.merge(Moments(*dtype.amounts(np.array(found)).tolist()), total)


def concat_blocks(
    blocks: list[tuple[np.ndarray, np.ndarray | None]],
) -> tuple[np.ndarray, np.ndarray | None]:
    """One pair of values and weights, from several. Weights of None are all 1."""
    if len(blocks) == 1:
        return blocks[0]
    values = np.concatenate([values for values, _ in blocks])
    if all(weights is None for _, weights in blocks):
        return values, None
    all_weights = [np.ones(len(part)) if weights is None else weights for part, weights in blocks]
    return values, np.concatenate(all_weights)


def _of_shares(
    values: np.ndarray,
    shares: np.ndarray | None,
    offsets: np.ndarray,
    stds: np.ndarray | None,
) -> ManyMoments:
    """The second pass also mends what rounding has done to the mean of the first.

    Without `shares` of their segment's weight, all values count alike.
    """
    sizes = segments.sizes(offsets)

    def averages(terms: np.ndarray) -> np.ndarray:
        if shares is None:
            return segments.sums(terms, offsets) / np.maximum(sizes, 1)
        return segments.sums(terms * shares, offsets)

    rough_mean = averages(values)
    distances = rough_mean.repeat(sizes)
    np.subtract(values, distances, out=distances)
    correction = averages(distances)
    squares = np.square(distances, out=distances)
    if stds is not None:
        squares += stds * stds
    variance = averages(squares) - correction * correction
    return ManyMoments(rough_mean + correction, np.sqrt(np.maximum(variance, 0.0)))
