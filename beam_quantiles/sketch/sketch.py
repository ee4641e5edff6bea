"""One summary that values keep arriving at: what waits, what is sorted, and what needs no sort.

Values go through up to four places. Few *arrive* and wait for more. Enough of them are dealt to the
*grid*. What that refuses, or all while there is none, waits *unsorted*. Enough of those are sorted
and thinned to a *part*, and parts are merged into the entries.
"""

import copy
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns import types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import entries, moments, thinning
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.grid import Grid, limits_of
from beam_quantiles.sketch.moments import Moments, RunningMoments, concat_blocks
from beam_quantiles.sketch.snapshot import Snapshot

LONG = 8_192  # fewer values than this wait for more
OVERFLOW = "the total weight overflows a float64; scale the weights down"
_BLOCK = 262_144  # values that are added at once
_FEWEST_SORTED = 32_768  # at once; a summary of fewer would keep most of them
_WAITING = 16_384  # merged entries that may wait, to be pruned together
_THINNING = 0.75  # of the budget, what a sorted block may spend before it meets the other entries
_FEWEST_FOR_A_GRID = 65_536  # values; laying and reading one costs as much as sorting those
_FINEST_GRID = 2e-5  # the budget below which it would have more cells than a block has values
_MOST_REFUSED = 0.6  # of its first block, by a grid that is worth keeping
_WORSENING = 0.15  # of a later block, how much more it may refuse before it is replaced
_NOTHING = Entries(np.zeros(2, np.int64), np.empty(0)).filled()

_Block = tuple[np.ndarray, np.ndarray | None]


class _Buffer(NamedTuple):
    """Values that wait, in copies of the caller's arrays."""

    blocks: tuple[_Block, ...] = ()
    size: int = 0

    @property
    def nbytes(self) -> int:
        has_weights = bool(self.blocks) and self.blocks[-1][1] is not None
        return self.size * (16 if has_weights else 8)

    def adding(self, block: _Block, enough: int) -> tuple["_Buffer", _Block | None]:
        """The buffer with the block, and None; or once that is enough, an empty one and all."""
        values, weights = block
        if self.size + len(values) >= enough:
            return _Buffer(), concat_blocks([*self.blocks, block])
        if not len(values):
            return self, None
        own_block = values.copy(), None if weights is None else weights.copy()
        # An array's own overhead counts too.
        return _Buffer((*self.blocks, own_block), self.size + len(values) + 8), None

    def converted(self, convert: Callable[[np.ndarray], np.ndarray]) -> "_Buffer":
        blocks = tuple((convert(values), weights) for values, weights in self.blocks)
        return _Buffer(blocks, self.size)


_NO_VALUES = _Buffer()


class _GridInUse(NamedTuple):
    grid: Grid
    first_count: int  # of the summary, when the grid had taken its first block
    first_refused: float  # the share of that block


class Sketch:
    """Its entries always have all their weights, and values in the storage dtype of `type`."""

    __slots__ = (
        "_arriving",
        "_carried",
        "_entries",
        "_flushed",
        "_grid",
        "_moments",
        "_next_grid_at",
        "_parts",
        "_unsorted",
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

    def __init__(self, epsilon: float, tails: float = entries.NO_TAILS) -> None:
        self.epsilon = epsilon
        self.tails = tails
        self.type = types.NULL
        self.total_weight = 0.0
        self.missing_weight = 0.0  # NaN if it is not known
        self.count = 0
        self.missing = 0
        self.invalid_weights = 0
        self._entries = _NOTHING
        self._arriving = _NO_VALUES
        self._grid: _GridInUse | None = None
        self._next_grid_at = _FEWEST_FOR_A_GRID  # a count of values
        self._unsorted = _NO_VALUES
        self._parts: list[Entries] = []  # other summaries' entries that are not merged yet
        self._waiting = 0  # their number
        self._flushed: Entries | None = _NOTHING  # all of those as one, kept between queries
        # Many summaries are only read or written. They never need more than what they carry.
        self._carried = moments.IN_THE_ENTRIES
        self._moments: RunningMoments | None = None

    @classmethod
    def restored(cls, snapshot: Snapshot) -> "Sketch":
        sketch = cls(snapshot.epsilon, snapshot.tails)
        sketch.type = snapshot.type
        sketch.total_weight = snapshot.total_weight
        sketch.missing_weight = snapshot.missing_weight
        sketch.count = snapshot.count
        sketch.missing = snapshot.missing
        sketch.invalid_weights = snapshot.invalid_weights
        sketch._entries = sketch._flushed = snapshot.kept.filled()
        sketch._carried = snapshot.carried
        return sketch

    def snapshot(self) -> Snapshot:
        return Snapshot(
            type=self.type,
            kept=self.flushed(),
            carried=self._carried_moments(),
            count=self.count,
            total_weight=self.total_weight,
            epsilon=self.epsilon,
            tails=self.tails,
            missing=self.missing,
            missing_weight=self.missing_weight,
            invalid_weights=self.invalid_weights,
        )

    def add(self, values: np.ndarray, dtype: ValueType, weights: np.ndarray | None) -> None:
        """Adds values that are all present, with positive weights. On an error nothing is added."""
        total = self._total_with(len(values) if weights is None else _sum(weights))
        running_moments = self._running_moments()
        values = self._admit(values, dtype)
        self.total_weight = total
        self._flushed = None
        running_moments.add(values, self.type, weights)
        for start in range(0, len(values), _BLOCK):
            block = slice(start, start + _BLOCK)
            self._add_block(values[block], None if weights is None else weights[block])

    def merge(self, other: "Sketch") -> None:
        old_type = self.type
        part = other.flushed()
        carried = other._carried_moments()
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
            self._queue(_converted(part, other.type, self.type))

    def copy(self) -> "Sketch":
        """A copy that shares the arrays, which are never changed."""
        copied = copy.copy(self)
        copied._parts = list(self._parts)
        copied._moments = self._moments and self._moments.copy()
        return copied

    def flushed(self) -> Entries:
        """All that was seen, as one set of entries. Asking changes no later result."""
        if self._flushed is None:
            self._flushed = self._all_as_one()
        return self._flushed

    def moments(self) -> Moments:
        """Not known without values."""
        kept = self.flushed()
        carried = self._carried_moments()
        if not self.count or math.isnan(carried.mean):
            return moments.NOT_KNOWN
        if kept.exact:
            return moments.of_values(kept.values, self.type, kept.weight)
        return carried

    def _carried_moments(self) -> Moments:
        """What is stored, or put in a table."""
        if self._moments is None:
            return self._carried
        if not self._moments.is_known:
            return moments.NOT_KNOWN
        return moments.IN_THE_ENTRIES if self.flushed().exact else self._moments.result()

    def end(self, position: int) -> Any:
        """The minimum for 0, and the maximum for -1."""
        if not self.count:
            return None
        [value] = self.type.to_public(self.flushed().values[[position]])
        return types.scalar(value)

    @property
    def nbytes(self) -> int:
        """Roughly the memory held."""
        num_entries = len(self._entries.values) + self._waiting
        of_values = self._arriving.nbytes + self._unsorted.nbytes
        of_grid = self._grid.grid.nbytes if self._grid else 0
        return 1000 + 40 * num_entries + of_values + of_grid

    def _all_as_one(self) -> Entries:
        blocks = [*self._unsorted.blocks, *self._arriving.blocks]
        has_entries = len(self._entries.values) or self._grid
        if not has_entries and not blocks and len(self._parts) == 1:
            return self._parts[0]  # merging into an empty summary changes nothing
        if not has_entries and blocks and not self._parts:
            return self._thinned(*concat_blocks(blocks), spend=1.0)

        parts = list(self._parts)
        if blocks:
            parts.append(self._thinned(*concat_blocks(blocks)))
        if self._grid:
            parts.append(self._grid.grid.entries())
        return self._pruned(parts)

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
            arriving = self._arriving.converted(converted)
            unsorted = self._unsorted.converted(converted)
            parts = [*self._parts, self._grid.grid.entries()] if self._grid else self._parts
            parts = [_converted(part, self.type, common) for part in parts]
            self._entries = _converted(self._entries, self.type, common)
            self._arriving = arriving
            self._unsorted = unsorted
            self._grid = None
            self._parts = parts
            self.type = common
        return data

    def _add_block(self, values: np.ndarray, weights: np.ndarray | None) -> None:
        self.count += len(values)
        self._arriving, block = self._arriving.adding((values, weights), LONG)
        if block is None:
            return
        is_time_for_a_grid = self.count >= self._next_grid_at
        if is_time_for_a_grid and entries.share(self.epsilon, self.count) >= _FINEST_GRID:
            block = self._dealt(*block)
        self._unsorted, block = self._unsorted.adding(block, _FEWEST_SORTED)
        if block is not None:
            self._queue(self._thinned(*block, self._spend_on(*block)))

    def _spend_on(self, values: np.ndarray, weights: np.ndarray | None) -> float:
        """The share of their own budget that some values may use.

        Where no other entry lies, as in sorted input, they may use that of the entries too.
        """
        kept = self._entries
        if weights is not None or self.tails < entries.NO_TAILS or kept.exact:
            return _THINNING
        parts = [kept, *self._parts]
        is_above = values[0] > kept.values[-1] and values.min() > max(
            part.values[-1] for part in parts
        )
        is_below = values[0] < kept.values[0] and values.max() < min(
            part.values[0] for part in parts
        )
        if not is_above and not is_below:
            return _THINNING
        [light_weight] = kept.budgets(1.0)
        return _THINNING * (1 + light_weight / len(values))

    def _dealt(self, values: np.ndarray, weights: np.ndarray | None) -> _Block:
        """Deals values to the grid, and returns those that it refuses."""
        limits = limits_of(self.epsilon, self.tails, self.count)
        grid = self._grid.grid if self._grid else Grid.laid_for(values, weights, limits)
        grid, refused, refused_weights = grid.with_values(values, weights, limits)
        refused_share = len(refused) / len(values)

        in_use = self._grid or _GridInUse(grid, self.count, refused_share)
        self._grid = in_use._replace(grid=grid)
        if (
            in_use.first_refused > _MOST_REFUSED
            or refused_share > in_use.first_refused + _WORSENING
        ):
            self._grid = None
            self._queue(grid.entries())
            # Values that drift need a new grid. Where that did not last, none is tried for long.
            has_lasted = self.count - len(values) > in_use.first_count
            self._next_grid_at = 0 if has_lasted else 4 * self.count
        return refused, refused_weights

    def _queue(self, part: Entries) -> None:
        if not len(part.values):
            return
        self._parts.append(part)
        self._waiting += len(part.values) + 32
        if self._waiting > max(_WAITING, len(self._entries.values)):
            self._entries = self._pruned(self._parts)
            self._parts = []
            self._waiting = 0

    def _thinned(
        self, values: np.ndarray, weights: np.ndarray | None, spend: float = _THINNING
    ) -> Entries:
        part = thinning.from_values(
            values, weights, segments.whole(values), self.epsilon, self.count, self.tails, spend
        ).filled()
        # Adding 0 turns -0.0 into 0.0, and with the copy nothing is left of the caller's arrays.
        return part._replace(values=part.values + 0, weight=part.weight.copy())

    def _pruned(self, parts: list[Entries]) -> Entries:
        parts = [part for part in [self._entries, *parts] if len(part.values)] or [self._entries]
        merged = entries.concat(parts)
        merged = merged._replace(values=types.to_sort_keys(merged.values))
        if len(parts) > 1:
            merged = entries.merge(merged, np.array([0, len(parts)]))
        pruned = entries.prune(merged, self.epsilon, self.count, self.tails)
        return pruned._replace(values=self.type.from_sort_keys(pruned.values))


def _converted(part: Entries, source: ValueType, target: ValueType) -> Entries:
    if source is target or source == target:
        return part
    as_keys = part._replace(values=types.to_sort_keys(part.values))
    widened = entries.converted(as_keys, functools.partial(source.convert_sort_keys, target=target))
    return widened._replace(values=target.from_sort_keys(widened.values))


@np.errstate(over="ignore")
def _sum(weights: np.ndarray) -> float:
    return float(np.add.reduce(weights))
