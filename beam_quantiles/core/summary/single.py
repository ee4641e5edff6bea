"""`QuantileSummary`: buffering, the error budget, and the public face of `entries`."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.core import kernels, limits, sorting
from beam_quantiles.core.binning import buckets
from beam_quantiles.core.errors import DataError, UsageError, check_epsilon
from beam_quantiles.core.summary import entries, stored
from beam_quantiles.core.summary.entries import Entries
from beam_quantiles.core.table import types
from beam_quantiles.core.table.values import as_floats, as_values, usable_weights, weights_for

DEFAULT_EPSILON = 0.001
_BLOCK = 65_536  # values summarised at once: they sort within the cache
_BUFFER = 8_192  # fewer values than this wait for more
_WAITING = 8_192  # merged entries that may wait, to be pruned together
_THINNING = 0.3  # of the budget, what a sorted block may spend before it meets the other entries
_HEADROOM = 0.8  # of the budget, what pruning spends while values arrive; the rest lets them in unsorted

_Block = tuple[np.ndarray, np.ndarray | None]


def epsilon_for(num_buckets: int, epsilon: float | None) -> float:
    """Checks both arguments, and gives the default epsilon where there is none."""
    limits.check_buckets(num_buckets)
    return min(DEFAULT_EPSILON, 0.1 / num_buckets) if epsilon is None else check_epsilon(epsilon)


def check_probabilities(probabilities: Any) -> np.ndarray:
    try:
        wanted = as_floats(probabilities, "probabilities")
    except DataError:
        raise UsageError(f"probabilities must be numbers from 0 to 1, not {probabilities!r}") from None
    if (outside := ~((wanted >= 0) & (wanted <= 1))).any():
        raise UsageError(f"probabilities must be from 0 to 1, not {wanted[outside].flat[0]}")
    return wanted


class QuantileSummary:
    """A deterministic, mergeable summary of weighted values, with a certified error in rank.

    Every quantile it returns is an input value whose rank is within `rank_error` of the one asked for, and
    `rank_error` is at most `epsilon`, whatever the order, weights, number of values and tree of merges. It
    is exact while it has seen at most 1 / epsilon distinct values, so always with epsilon 0.

    Attributes:
        count: The number of values used, whatever they weigh.
        missing: The number of null and NaN values, which are skipped.
        invalid_weights: The number of values left out for a negative, null or NaN weight.
        total_weight: The weight of the values used.
    """

    __slots__ = (
        "_blocks", "_buffered", "_entries", "_epsilon", "_parts", "_settled", "_type", "_waiting",
        "count", "invalid_weights", "missing", "total_weight",
    )  # fmt: skip

    def __init__(self, epsilon: float | None = DEFAULT_EPSILON) -> None:
        self._epsilon = DEFAULT_EPSILON if epsilon is None else check_epsilon(epsilon)
        self.count = self.missing = self.invalid_weights = 0
        self.total_weight = 0.0
        self._type = types.NULL
        self._entries = _NOTHING
        self._blocks: list[_Block] = []  # values that are not summarised yet
        self._parts: list[Entries] = []  # other summaries' entries that are not merged yet
        self._buffered = self._waiting = 0  # the sizes of those two
        self._settled: Entries | None = None  # all three as one, kept from one query to the next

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
        seen = len(data)
        if missing is not None:
            data, weights = data[~missing], None if weights is None else weights[~missing]
        total = self._total_with(len(data) if weights is None else _sum(weights))
        data = self._admit(data, parsed.type)
        self.total_weight, self._settled = total, None
        self.missing += seen - len(data)
        self.invalid_weights += invalid
        # Far into a stream few values need sorting, and larger blocks leave less to do under the GIL.
        step = _BLOCK if self.count < 32 * _BLOCK else 4 * _BLOCK
        for start in range(0, len(data), step):
            block = slice(start, start + step)
            self._add_block(data[block], None if weights is None else weights[block])

    def merge(self, other: "QuantileSummary") -> None:
        """Adds all that `other` has seen, and leaves it unchanged. The larger epsilon holds."""
        if not isinstance(other, QuantileSummary):
            raise TypeError(f"a QuantileSummary cannot merge a {type(other).__name__}")
        kind, part, total = self._type, other._settle(), self._total_with(other.total_weight)
        values = self._admit(part.values, other._type)
        if len(values) or self._type != kind:
            self._settled = None
        self.total_weight = total
        self._epsilon = max(self._epsilon, other._epsilon)
        self.count += other.count
        self.missing += other.missing
        self.invalid_weights += other.invalid_weights
        if len(values):
            self._queue(part if values is part.values else part._replace(values=values))

    def quantiles(self, probabilities: Any) -> np.ndarray:
        """For each p, the smallest value whose cumulative weight is above p of the total, or the maximum."""
        wanted, kept = check_probabilities(probabilities), self._filled()
        return types.to_public(kept.values[entries.select_ranks(kept.masses(), wanted)], self._type)

    def rank_bounds(self, values: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest possible fraction of the weight below each value; NaN for missing."""
        kept, asked = self._filled(), as_values(values)
        least, most = entries.weight_below(kept, buckets.count_below(asked, kept.values, self._type))
        slack = np.where(least < most, _ROUNDING, 0.0)
        blank = 0.0 if asked.missing is None else np.where(asked.missing, np.nan, 0.0)
        return (
            np.clip(least / self.total_weight - slack, 0, 1) + blank,
            np.clip(most / self.total_weight + slack, 0, 1) + blank,
        )

    @property
    def epsilon(self) -> float:
        """The limit of `rank_error`."""
        return self._epsilon

    @property
    def rank_error(self) -> float:
        """The most that any quantile can be off, as a fraction of the total weight. 0 means exact."""
        kept = self._settle()
        if kept.exact:
            return 0.0
        return min(float(kept.gaps().max()) / self.total_weight / 2 + _ROUNDING, self._epsilon)

    @property
    def min(self) -> Any:
        """The smallest value, exactly; None without values."""
        return self._end(0)

    @property
    def max(self) -> Any:
        """The largest value, exactly; None without values."""
        return self._end(-1)

    def to_bytes(self) -> bytes:
        """The summary in its versioned, checksummed format. Pickling uses the same bytes."""
        totals = stored.Totals(self._epsilon, self.total_weight, self.count, self.missing, self.invalid_weights)
        return stored.pack(totals, self._type, self._settle())

    @classmethod
    def from_bytes(cls, data: bytes) -> "QuantileSummary":
        """Reads what `to_bytes` wrote. Damaged bytes raise `DataError`."""
        totals, kind, kept = stored.unpack(data)
        summary = cls(totals.epsilon)
        _, summary.total_weight, summary.count, summary.missing, summary.invalid_weights = totals
        summary._type, summary._entries, summary._settled = kind, kept, kept
        return summary

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self.to_bytes(),)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, QuantileSummary) and self.to_bytes() == other.to_bytes()

    def __repr__(self) -> str:
        return (
            f"QuantileSummary(type={types.name_of(self._type)}, count={self.count}, missing={self.missing}, "
            f"min={self.min}, max={self.max}, rank_error={self.rank_error:.2g})"
        )

    def _nbytes(self) -> int:
        """Roughly the memory held."""
        return (
            1000
            + 32 * (len(self._entries.values) + self._waiting)
            + (8 if self.total_weight == self.count else 16) * self._buffered
        )

    def _end(self, position: int) -> Any:
        if not self.count:
            return None
        return types.scalar(types.to_public(self._settle().values[[position]], self._type)[0])

    def _filled(self) -> Entries:
        if not self.count:
            raise DataError("the summary has no values")
        return self._settle()

    def _total_with(self, weight: float) -> float:
        if not math.isfinite(total := self.total_weight + weight):
            raise DataError("the total weight overflows a float64; scale the weights down")
        return total

    def _admit(self, data: np.ndarray, kind: pa.DataType) -> np.ndarray:
        """Brings the summary and new values to one type, or raises and changes nothing."""
        if kind is self._type or kind == self._type:
            return data
        if not len(data) and self._type != types.NULL:
            return data
        if not self.count:
            self._type = kind
            return data
        common = types.common_type(self._type, kind)
        if common == pa.uint64() and min(self.min, data.min().item()) < 0:
            common = pa.int64()

        def converted(values: np.ndarray) -> np.ndarray:
            return types.convert(values, self._type, common)

        data = types.convert(data, kind, common)
        if common != self._type:
            blocks = [(converted(values), weights) for values, weights in self._blocks]
            parts = [Entries(converted(part.values), *part[1:]) for part in [self._entries, *self._parts]]
            self._type, self._blocks, self._entries, self._parts = common, blocks, parts[0], parts[1:]
        return data

    def _add_block(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.count += len(values)
        if len(values) >= _BUFFER:
            values, weights = self._sift(values, weights)
        elif self._buffered + len(values) >= _BUFFER:
            values, weights = self._sift(*_joined([*self._blocks, (values, weights)]))
            self._blocks, self._buffered = [], 0
        else:
            self._buffer(values, weights)
            return
        if self._buffered + len(values) < _BUFFER // 2:
            self._buffer(values, weights)
            return
        part = self._thinned(*_joined([*self._blocks, (values, weights)]))
        self._blocks, self._buffered = [], 0
        if len(self._entries.values) > _BLOCK:  # a tiny epsilon; merging at every block would be quadratic
            self._queue(part)
        else:
            self._entries = self._pruned([self._entries, part], _HEADROOM)

    def _queue(self, part: Entries) -> None:
        self._parts.append(part)
        self._waiting += len(part.values) + 32
        if self._waiting > max(_WAITING, len(self._entries.values)):
            self._entries = self._pruned([self._entries, *self._parts], 1.0)
            self._parts, self._waiting = [], 0

    def _buffer(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        if len(values):
            self._blocks.append((values.copy(), None if weights is None else weights.copy()))
            self._buffered += len(values) + 8  # an array's own overhead counts too

    def _sift(self, values: np.ndarray, weights: np.ndarray | None) -> _Block:
        """Takes in the values that fall on a kept value or in a gap with room to grow; returns the rest.

        In a long stream that is nearly all of them, and they need neither a sort nor a merge.
        """
        kept = self._entries
        if self.count < 3 * len(values) or not 0 < len(kept.values) <= _BLOCK or not self._epsilon:
            return values, weights
        if not (kept.values[0] <= values[len(values) // 2] <= kept.values[-1]):
            return values, weights  # the input drifts, so little would be taken
        room = np.zeros(2 * len(kept.values) + 1)
        room[1::2] = np.inf
        if len(kept.values) > self._exact_up_to() or not kept.exact:
            np.maximum(kept.budget(self._share()) - kept.gaps(), 0.0, out=room[2:-1:2])
        zones, values, weights = kernels.choose(len(values)).sift(values, weights, kept.values, room)
        self._entries = entries.absorb(kept, zones)
        return values, weights

    def _thinned(self, values: np.ndarray, weights: np.ndarray | None) -> Entries:
        part = entries.from_sorted(*sorting.sort(values, weights), _THINNING * self._share(), self._exact_up_to())
        # Adding 0 turns -0.0 into 0.0, and with the copy nothing is left of the caller's arrays.
        return Entries(part.values + 0, part.weight.copy(), *part[2:])

    def _pruned(self, parts: list[Entries], spend: float) -> Entries:
        merged = entries.merge(parts)
        if len(merged.values) <= self._exact_up_to() and merged.exact:
            return merged
        return entries.prune(merged, spend * self._share())

    def _exact_up_to(self) -> float:
        """So many distinct values are all kept. A few hundred cost too little to give up exactness for."""
        return max(1 / self._epsilon, 256) if self._epsilon else math.inf

    def _share(self) -> float:
        """The error budget: the widest gap that may be opened, as a share of the weight.

        A quantile is off by at most half a gap. The budget rises with the count and never reaches epsilon,
        so each merge finds room to prune that its inputs have not spent.
        """
        doublings = math.log2(2 + self._epsilon * self.count)
        return 2 * self._epsilon * doublings / (doublings + 16)

    def _settle(self) -> Entries:
        """All that was seen as one set of entries, leaving the state that later input meets as it is."""
        if self._settled is None:
            fresh = [self._thinned(*_joined(self._blocks))] if self._blocks else []
            if not len(self._entries.values) and not fresh and len(self._parts) == 1:
                return self._parts[0]  # merging into an empty summary changes nothing
            self._settled = self._pruned([self._entries, *self._parts, *fresh], 1.0)
        return self._settled


_NOTHING = entries.empty(np.dtype(np.float64))
_ROUNDING = 1e-12  # allowed for in an inexact summary's bounds, for its sums of float weights


def _unpickled(data: bytes) -> QuantileSummary:
    """Pickle finds a plain function sooner than a method."""
    return QuantileSummary.from_bytes(data)


@np.errstate(over="ignore")
def _sum(weights: np.ndarray) -> float:
    return float(np.add.reduce(weights))


def _joined(blocks: list[_Block]) -> _Block:
    if len(blocks) == 1:
        return blocks[0]
    values = np.concatenate([values for values, _ in blocks])
    if all(weights is None for _, weights in blocks):
        return values, None
    return values, np.concatenate([np.ones(len(part)) if weights is None else weights for part, weights in blocks])
