"""The weighted mean and the population standard deviation of a summary's values.

Squares are only ever taken of distances from a mean, and parts are combined after Chan, Golub and
LeVeque. So 1e9 plus small noise keeps its digits. Long whole numbers and fine times have more
digits than a float64, so they and their means come with a *rest*: what rounding has taken.

An exact summary still has all its values, and its moments are worked out from those when they are
asked for. Only a summary that has dropped values needs to carry them.
"""

import copy
import math
from typing import Any, NamedTuple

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
    rest: float = 0.0  # of the mean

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
    rest: np.ndarray


def to_carry(kept: Entries, found: Moments) -> Moments:
    """What a summary with these entries stores of its moments."""
    if not len(kept.values):
        return IN_THE_ENTRIES
    if math.isnan(found.mean):
        return NOT_KNOWN
    return IN_THE_ENTRIES if kept.exact else found


@np.errstate(over="ignore", invalid="ignore")
def agree(first: Any, second: Any) -> np.ndarray:
    """Whether they may be the moments of the same values, added up in another order.

    Each has a `mean` and a `std`, which are numbers or arrays. One that is not known agrees.
    """
    size = np.abs(first.mean) + first.std
    distance = np.abs(first.mean - second.mean) + np.abs(first.std - second.std)
    return np.asarray(~(distance > _ORDER_MATTERS_BY * size))


@np.errstate(all="ignore")
def of_segments(
    values: np.ndarray,
    weights: np.ndarray | None,
    offsets: np.ndarray,
    stds: np.ndarray | None = None,
    rests: np.ndarray | None = None,
) -> ManyMoments:
    """The moments of each segment of some float64. Those of an empty one are 0.

    With `stds`, each value is the mean of a part, and the parts of a segment are combined.
    """
    mean, std = _of_floats(values, weights, offsets, stds)
    no_rests = np.zeros(len(mean))
    if rests is None or not rests.any():
        return ManyMoments(mean, std, no_rests)

    distances = (values - mean.repeat(segments.sizes(offsets))) + rests
    correction, fine_std = _of_floats(distances, weights, offsets, stds)
    fine_mean, rest = _sum_and_rest(mean, correction)
    has_rests = segments.count(rests != 0, offsets) > 0
    return ManyMoments(*np.where(has_rests, [fine_mean, fine_std, rest], [mean, std, no_rests]))


def _sum_and_rest(first: Any, second: Any) -> tuple[Any, Any]:
    """Their sum, and what rounding has taken from it. This is Knuth's TwoSum."""
    total = first + second
    second_as_added = total - first
    first_as_added = total - second_as_added
    return total, (first - first_as_added) + (second - second_as_added)


def _of_floats(
    values: np.ndarray, weights: np.ndarray | None, offsets: np.ndarray, stds: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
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
    return np.where(is_finite, mean + 0.0, np.nan), np.where(is_finite, std, np.nan)


def of_values(stored: np.ndarray, dtype: ValueType, weights: np.ndarray | None) -> Moments:
    """The same for one segment, of stored values."""
    amounts = dtype.amounts(stored, copy=False)
    found = of_segments(amounts, weights, segments.whole(stored), rests=dtype.rests(stored))
    return Moments(*(float(figure) for [figure] in found))


class RunningMoments:
    """The moments of values, and of other summaries, that keep arriving."""

    __slots__ = ("_keeps_rest", "_moments", "_num_waiting", "_waiting", "_weight", "is_known")

    def __init__(self) -> None:
        self.is_known = True  # until a summary comes that was stored without them
        self._moments = Moments(0.0, 0.0)
        self._keeps_rest = False  # until values come that have one
        self._weight = 0.0
        self._waiting: list[tuple[np.ndarray, np.ndarray | None]] = []
        self._num_waiting = 0

    def add(self, values: np.ndarray, dtype: ValueType, weights: np.ndarray | None) -> None:
        """Adds stored values that are all present, with positive weights."""
        if dtype.has_rests(values):
            self._add_long(values, dtype, weights)
        elif len(values) >= _WAITING:
            for start in range(0, len(values), _BLOCK):
                block = slice(start, start + _BLOCK)
                block_weights = None if weights is None else weights[block]
                self.merge(*_of_block(values[block], block_weights, dtype))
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
        self._keeps_rest |= bool(other.rest)
        evenness = math.sqrt(our_share) * math.sqrt(their_share)
        distance = (other.mean - ours.mean) + (other.rest - ours.rest)
        if not math.isfinite(distance):  # the means may still be
            mean = ours.mean * our_share + other.mean * their_share
            rest = 0.0
            between = other.mean * evenness - ours.mean * evenness
        else:
            # Going from the heavier side loses fewer digits.
            if our_share >= their_share:
                mean, rest = _sum_and_rest(ours.mean, ours.rest + distance * their_share)
            else:
                mean, rest = _sum_and_rest(other.mean, other.rest - distance * our_share)
            between = distance * evenness

        std = math.hypot(
            ours.std * math.sqrt(our_share), other.std * math.sqrt(their_share), between
        )
        self._moments = Moments(mean, std, rest if self._keeps_rest else 0.0)
        self._weight = total

    def result(self) -> Moments:
        """Asking changes no later result."""
        whole = self.copy() if self._waiting else self
        whole._add_waiting()
        mean, std, _ = whole._moments
        is_finite = math.isfinite(mean) and math.isfinite(std)
        return whole._moments if self.is_known and is_finite else NOT_KNOWN

    def copy(self) -> "RunningMoments":
        copied = copy.copy(self)
        copied._waiting = list(self._waiting)
        return copied

    def _add_waiting(self) -> None:
        if self._waiting:
            self.merge(*_of_block(*concat_blocks(self._waiting), FLOAT64))
            self._waiting = []
            self._num_waiting = 0

    def _add_long(self, stored: np.ndarray, dtype: ValueType, weights: np.ndarray | None) -> None:
        """The distances from the least value are taken before any of them is rounded."""
        self._keeps_rest = True
        for start in range(0, len(stored), _BLOCK):
            block = slice(start, start + _BLOCK)
            least = stored[block].min(keepdims=True)
            distances = (stored[block] - least).view(np.uint64)
            block_weights = None if weights is None else weights[block]
            found, total = _of_block(distances, block_weights, dtype)

            [origin] = dtype.amounts(least).tolist()
            rests = dtype.rests(least)
            origin_rest = 0.0 if rests is None else float(rests[0])
            mean, rest = _sum_and_rest(origin, origin_rest + found.mean)
            self.merge(Moments(mean, found.std, rest), total)


@np.errstate(all="ignore")
def _of_block(
    stored: np.ndarray, weights: np.ndarray | None, dtype: ValueType
) -> tuple[Moments, float]:
    """The moments and the weight, in one pass if the first value is not far from the mean."""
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
        found = of_values(stored.astype(np.float64), FLOAT64, weights)
    return Moments(*dtype.amounts(np.array(found)).tolist()), total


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
) -> tuple[np.ndarray, np.ndarray]:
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
    return rough_mean + correction, np.sqrt(np.maximum(variance, 0.0))
