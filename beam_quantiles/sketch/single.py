"""One summary that values keep arriving at: what waits, what is sorted, and what needs no sort."""

import copy
import math
from typing import Any

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.columns import types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import entries, moments
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.moments import Moments, RunningMoments, concat_blocks

LONG = 8_192  # fewer values than this wait for more
OVERFLOW = "the total weight overflows a float64; scale the weights down"
_BLOCK = 65_536  # values summarised at once: they sort within the cache
_WAITING = 8_192  # merged entries that may wait, to be pruned together
_THINNING = 0.3  # of the budget, what a sorted block may spend before it meets the other entries
# Of the budget, what pruning spends while values arrive; the rest lets them in unsorted.
_HEADROOM = 0.8
_NOTHING = Entries(np.zeros(2, np.int64), np.empty(0)).filled()

_Block = tuple[np.ndarray, np.ndarray | None]


class Sketch:
    """Its entries always have all their weights, and values in the storage dtype of `type`."""

    __slots__ = (
        "_blocks",
        "_buffered",
        "_carried",
        "_entries",
        "_flushed",
        "_moments",
        "_parts",
        "_waiting",
        "count",
        "epsilon",
        "invalid_weights",
        "missing",
        "missing_weight",
        "tails",
        "total_weight",
        "type",
    )  # fmt: skip

    def __init__(
        self,
        epsilon: float,
        total_weight: float = 0.0,
        count: int = 0,
        missing: int = 0,
        invalid_weights: int = 0,
        dtype: ValueType = types.NULL,
        kept: Entries = _NOTHING,
        tails: float = entries.NO_TAILS,
        missing_weight: float = 0.0,  # NaN if it is not known
        carried: Moments = moments.IN_THE_ENTRIES,
    ) -> None:
        self.epsilon = epsilon
        self.tails = tails
        self.type = dtype
        self.total_weight = total_weight
        self.missing_weight = missing_weight
        self.count = count
        self.missing = missing
        self.invalid_weights = invalid_weights
        self._entries = kept
        self._blocks: list[_Block] = []  # values that are not summarised yet
        self._buffered = 0  # their number
        self._parts: list[Entries] = []  # other summaries' entries that are not merged yet
        self._waiting = 0  # their number
        self._flushed: Entries | None = kept  # all three as one, kept from one query to the next
        # Many summaries are only read or written. They never need more than what they carry.
        self._carried = carried if count else moments.IN_THE_ENTRIES
        self._moments: RunningMoments | None = None

    def add(self, values: np.ndarray, dtype: ValueType, weights: np.ndarray | None) -> None:
        """Adds values that are all present, with positive weights. On an error nothing is added."""
        total = self._total_with(len(values) if weights is None else _sum(weights))
        running_moments = self._running_moments()
        values = self._admit(values, dtype)
        self.total_weight = total
        self._flushed = None
        running_moments.add(values, self.type, weights)
        # Far into a stream few values need sorting, and larger blocks leave less to do under the
        # GIL.
        step = _BLOCK if self.count < 32 * _BLOCK else 4 * _BLOCK
        for start in range(0, len(values), step):
            block = slice(start, start + step)
            self._add_block(values[block], None if weights is None else weights[block])

    def merge(self, other: "Sketch") -> None:
        old_type = self.type
        part = other.flushed()
        carried = other.carried_moments()
        total = self._total_with(other.total_weight)
        running_moments = self._running_moments()
        values = self._admit(part.values, other.type)
        if len(values):
            running_moments.add_summary(part, other.type, carried, other.total_weight)
        if len(values) or self.type != old_type:
            self._flushed = None
        self.total_weight = total
        self.epsilon = max(self.epsilon, other.epsilon)
        self.tails = max(self.tails, other.tails)
        self.count += other.count
        self.missing += other.missing
        self.missing_weight += other.missing_weight
        self.invalid_weights += other.invalid_weights
        if len(values):
            self._queue(part if values is part.values else part._replace(values=values))

    def copy(self) -> "Sketch":
        """A copy that shares the arrays, which are never changed."""
        copied = copy.copy(self)
        copied._blocks = list(self._blocks)
        copied._parts = list(self._parts)
        copied._moments = self._moments and self._moments.copy()
        return copied

    def flushed(self) -> Entries:
        """All that was seen, as one set of entries. Asking changes no later result."""
        if self._flushed is None:
            fresh = [self._thinned(*concat_blocks(self._blocks))] if self._blocks else []
            if not len(self._entries.values) and not fresh and len(self._parts) == 1:
                return self._parts[0]  # merging into an empty summary changes nothing
            self._flushed = self._pruned([*self._parts, *fresh])
        return self._flushed

    def moments(self) -> Moments:
        """Not known without values."""
        kept = self.flushed()
        carried = self.carried_moments()
        if not self.count or math.isnan(carried.mean):
            return moments.NOT_KNOWN
        if kept.exact:
            return moments.of_values(self.type.amounts(kept.values), kept.weight)
        return carried

    def carried_moments(self) -> Moments:
        """What is stored, or put in a table."""
        is_known = self._moments.is_known if self._moments else not math.isnan(self._carried.mean)
        if not is_known:
            return moments.NOT_KNOWN
        if self.flushed().exact:
            return moments.IN_THE_ENTRIES
        return self._moments.result() if self._moments else self._carried

    def end(self, position: int) -> Any:
        """The minimum for 0, and the maximum for -1."""
        if not self.count:
            return None
        [value] = self.type.to_public(self.flushed().values[[position]])
        return types.scalar(value)

    @property
    def nbytes(self) -> int:
        """Roughly the memory held."""
        return 1000 + 32 * (len(self._entries.values) + self._waiting) + 16 * self._buffered

    def _running_moments(self) -> RunningMoments:
        """It must be called before anything is added."""
        if self._moments is None:
            self._moments = RunningMoments()
            if self.count:
                kept = self._entries
                self._moments.add_summary(kept, self.type, self._carried, self.total_weight)
        return self._moments

    def _total_with(self, weight: float) -> float:
        total = self.total_weight + weight
        if not math.isfinite(total):
            raise DataError(OVERFLOW)
        return total

    def _admit(self, data: np.ndarray, dtype: ValueType) -> np.ndarray:
        """Brings the summary and new values to one type, or raises and changes nothing."""
        if dtype is self.type or dtype == self.type:
            return data
        if not len(data) and self.type != types.NULL:
            return data
        if not self.count:
            self.type = dtype
            return data
        common = self.type.common(dtype)
        if common == types.UINT64 and min(self.end(0), data.min().item()) < 0:
            common = types.INT64

        def converted(values: np.ndarray) -> np.ndarray:
            return self.type.convert(values, common)

        data = dtype.convert(data, common)
        if common != self.type:
            blocks = [(converted(values), weights) for values, weights in self._blocks]
            parts = [part._replace(values=converted(part.values)) for part in self._parts]
            self._entries = self._entries._replace(values=converted(self._entries.values))
            self._blocks = blocks
            self._parts = parts
            self.type = common
        return data

    def _add_block(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.count += len(values)
        if len(values) >= LONG:
            values, weights = self._sift(values, weights)
        elif self._buffered + len(values) >= LONG:
            values, weights = self._sift(*self._with_buffered(values, weights))
        else:
            self._buffer(values, weights)
            return
        if self._buffered + len(values) < LONG // 2:
            self._buffer(values, weights)
            return
        part = self._thinned(*self._with_buffered(values, weights))
        # With a tiny epsilon, merging at every block would be quadratic.
        if len(self._entries.values) > _BLOCK:
            self._queue(part)
        else:
            self._entries = self._pruned([part], _HEADROOM)

    def _queue(self, part: Entries) -> None:
        self._parts.append(part)
        self._waiting += len(part.values) + 32
        if self._waiting > max(_WAITING, len(self._entries.values)):
            self._entries = self._pruned(self._parts)
            self._parts = []
            self._waiting = 0

    def _buffer(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        if len(values):
            self._blocks.append((values.copy(), None if weights is None else weights.copy()))
            self._buffered += len(values) + 8  # an array's own overhead counts too

    def _with_buffered(self, values: np.ndarray, weights: np.ndarray | None) -> _Block:
        """The values and weights together with the buffered ones. It empties the buffer."""
        block = concat_blocks([*self._blocks, (values, weights)])
        self._blocks = []
        self._buffered = 0
        return block

    def _sift(self, values: np.ndarray, weights: np.ndarray | None) -> _Block:
        """Takes in the values that fall on a kept value or in a gap with room. Returns the rest.

        In a long stream that is nearly all of them, and they need neither a sort nor a merge.
        """
        kept = self._entries
        pivots = kept.values
        if self.count < 3 * len(values) or not 0 < len(pivots) <= _BLOCK or not self.epsilon:
            return values, weights
        if not pivots[0] <= values[len(values) // 2] <= pivots[-1]:
            return values, weights  # the input drifts, so little would be taken

        # Even zones lie between pivots, and odd ones on them.
        room = np.zeros(2 * len(pivots) + 1)
        room[1::2] = np.inf
        if not kept.exact or len(pivots) > entries.exact_up_to(self.epsilon):
            widest = kept.budgets(entries.share(self.epsilon, self.count))
            if self.tails < entries.NO_TAILS:
                tail_share = entries.tail_share(self.tails, self.epsilon, self.count)
                widest = widest * kept.allowances(widest, tail_share)[:-1]
            np.maximum(widest - kept.gaps()[:-1], 0.0, out=room[2:-1:2])

        taken, values, weights = kernels.choose(len(values)).sift(values, weights, pivots, room)
        self._entries = Entries(
            kept.offsets,
            pivots,
            weight=kept.weight + taken[1::2],
            above=kept.above + taken[2::2],
            below=kept.below + taken[:-1:2],
        )
        return values, weights

    def _thinned(self, values: np.ndarray, weights: np.ndarray | None) -> Entries:
        part = entries.from_values(
            values, weights, segments.whole(values), self.epsilon, self.count, self.tails, _THINNING
        ).filled()
        # Adding 0 turns -0.0 into 0.0, and with the copy nothing is left of the caller's arrays.
        return part._replace(values=part.values + 0, weight=part.weight.copy())

    def _pruned(self, parts: list[Entries], spend: float = 1.0) -> Entries:
        parts = [part for part in [self._entries, *parts] if len(part.values)] or [self._entries]
        merged = parts[0]
        if len(parts) > 1:
            merged = entries.merge(entries.concat(parts), np.array([0, len(parts)]))
        return entries.prune(merged, self.epsilon, self.count, self.tails, spend)


@np.errstate(over="ignore")
def _sum(weights: np.ndarray) -> float:
    return float(np.add.reduce(weights))
