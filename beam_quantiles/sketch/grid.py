"""Adding without sorting: values are dealt to cells that a sample has laid out.

A cell holds its weight, and its least and greatest value. Those two are input values, and all the
cell's weight lies from one to the other. So cells are `Entries`, whose gaps are their weights. A
cell with only one distinct value is exact, however heavy.

Nothing rests on the sample. A cell whose weight would go over the budget refuses its new values,
and those are sorted. `docs/reference/guarantee.md` has the argument.
"""

import dataclasses
from typing import Any, Self

import numpy as np

from beam_quantiles import kernels
from beam_quantiles.kernels import cells, segments
from beam_quantiles.kernels.cells import Layout, Limits
from beam_quantiles.sketch import entries
from beam_quantiles.sketch.entries import Entries

_SAMPLE = 4_096  # values, at least
_CELLS_PER_BUDGET = 2  # for the weight that one gap may hold, since few will be filled evenly
_CELLS_PER_VALUE = 4  # for a distinct one of the sample, at most, in the same unit
_COARSEST_SHARE = 1 / 400  # so that there are more cells than a summary keeps values exactly
_FARTHEST_TAIL = 0.002  # that gets cells as fine as `tails` asks for
_NEIGHBOURS = 32  # of the sample, that tell how dense a part of a slot is
_MARGIN = 0.05  # of what a slot's sampled values span, at least, beyond each end
_MOST_UNEVEN = 6  # how many times more cells a slot gets for its densest part
_A_HAIR = 2.0**-30  # of a cell
_COMMON = 0.05  # the share of the weight from which a value is put at the centre
_MOSTLY = 0.75  # and from which it is counted apart


def limits_of(epsilon: float, tails: float, count: int) -> Limits:
    """For the cells of a summary with so many values."""
    tail_share = np.inf
    if tails < entries.NO_TAILS:
        # A cell's tail includes what other cells refused, whose own gaps may take the other half.
        tail_share = float(entries.tail_share(tails, epsilon, count)) / 2
    share = float(entries.share(epsilon, count))
    return Limits(share, tail_share, float(entries.exact_up_to(epsilon)))


@dataclasses.dataclass(frozen=True)
class Grid:
    """Cells, and what has been dealt to them.

    Attributes:
        layout: Which cell each value is in.
        cells: See `kernels.cells.empty`. They are never changed.
        offered: See `kernels.cells.Dealt`.
        usual_value: One that most rows have, if there is one.
        least_weight: Of any value that was added, and so what each cell's ends are known to weigh.
    """

    layout: Layout
    cells: np.ndarray
    offered: np.ndarray
    usual_value: Any = None
    least_weight: float = np.inf

    @classmethod
    def laid_for(cls, values: np.ndarray, weights: np.ndarray | None, limits: Limits) -> Self:
        """An empty one, whose cells suit values like these."""
        sample_size = max(_SAMPLE, 2 / limits.share)
        step = int(len(values) / sample_size) | 1  # odd, as rows often come in a cycle of two
        sample_weights = None if weights is None else weights[::step].copy()
        sample = values[::step].copy()
        distinct = entries.distinct(sample, sample_weights, segments.whole(sample)).filled()

        layout = _layout_of(distinct, _cells_needed(distinct, limits))
        heaviest = distinct.values[distinct.weight.argmax()]
        is_usual = np.mean(sample == heaviest) > _MOSTLY
        empty = cells.empty(layout.num_cells, values.dtype)
        return cls(layout, empty, np.zeros(layout.num_cells), heaviest if is_usual else None)

    def with_values(
        self, values: np.ndarray, weights: np.ndarray | None, limits: Limits
    ) -> tuple["Grid", np.ndarray, np.ndarray | None]:
        """The grid with as many of the values as fit, and the others with their weights."""
        least_weight = min(self.least_weight, 1.0 if weights is None else float(weights.min()))
        deal = kernels.choose(len(values)).deal
        filled = self.cells
        offered = self.offered
        if self.usual_value is not None and weights is None:
            # Additions to one cell would each wait for the last.
            others = values[values != self.usual_value]
            count = np.array([len(values) - len(others)], np.float64)
            if 0 < len(others) < len(values):
                dealt = deal(
                    np.array([self.usual_value]), count, self.layout, filled, offered, limits
                )
                if not len(dealt.values):
                    filled, offered, values = dealt.cells, dealt.offered, others

        dealt = deal(values, weights, self.layout, filled, offered, limits)
        grid = Grid(self.layout, dealt.cells, dealt.offered, self.usual_value, least_weight)
        return grid, dealt.values, dealt.weights

    def entries(self) -> Entries:
        """All that the cells hold."""
        weight, low, high = (self.cells[name] for name in ("weight", "low", "high"))
        is_range = low < high
        at_an_end = np.where(is_range, self.least_weight, weight)
        between = np.maximum(weight - 2 * at_an_end, 0.0)
        zeros = np.zeros(len(weight))

        # Each cell gives its low value, and then its high one if that differs.
        ends = np.flatnonzero(_in_turn(weight > 0, is_range))
        values = _in_turn(low, high)[ends] + 0  # which turns -0.0 into 0.0
        return Entries(
            segments.whole(values),
            values,
            weight=at_an_end[ends >> 1],
            above=_in_turn(between, zeros)[ends],
            below=_in_turn(zeros, between)[ends],
        ).filled()

    @property
    def nbytes(self) -> int:
        return self.cells.nbytes + self.offered.nbytes + self.layout.slots.nbytes


@np.errstate(all="ignore")
def _cells_needed(sample: Entries, limits: Limits) -> np.ndarray:
    """For each distinct value of a sample, how many cells its surroundings should have."""
    share = min(limits.share, _COARSEST_SHARE)
    is_light = sample.weight <= max(share * sample.weight.sum(), np.median(sample.weight))
    allowed = np.full(len(sample.values), share * sample.weight[is_light].sum())
    if limits.tail_share < np.inf:
        up_to = np.cumsum(sample.weight)
        tails = np.maximum(np.minimum(up_to, up_to[-1] - up_to), _FARTHEST_TAIL * up_to[-1])
        allowed = np.minimum(allowed, limits.tail_share * tails)
    return _CELLS_PER_BUDGET * np.fmin(sample.weight / allowed, _CELLS_PER_VALUE)


@np.errstate(all="ignore")
def _layout_of(sample: Entries, cells_needed: np.ndarray) -> Layout:
    """Each slot's cells span the values that the sample has in it.

    Their width is a power of two, and they start at its multiples. So pruning, which cuts at round
    numbers, has no need to cut through one.
    """
    centre = _best_centre(sample, cells_needed)
    distances = cells.distances_of(sample.values, centre)
    slots = cells.slots_of(distances)
    offsets = np.append(np.flatnonzero(segments.run_starts(slots)), len(slots))
    sampled_slots = slots[offsets[:-1]]

    lowest = distances[offsets[:-1]]
    highest = distances[offsets[1:] - 1]
    # Later values reach further than a sample does, by about one step between its values.
    margins = (highest - lowest) * (_MARGIN + 1 / segments.sizes(offsets))
    spans = highest - lowest + 2 * margins
    if_even = segments.sums(cells_needed, offsets)
    densest = segments.reduce(np.maximum, _densities(distances, slots, cells_needed), offsets)
    if_all_as_dense = np.fmin(densest * spans, _MOST_UNEVEN * if_even)
    scales = np.exp2(np.round(np.log2((np.fmax(if_even, if_all_as_dense) + 1) / spans)))
    phases = _phases(sample.values[offsets[:-1]], centre, scales)
    starts = np.floor((lowest - margins) * scales + phases) - phases
    counts = np.ceil((highest + margins) * scales - starts)
    can_be_cut = np.isfinite(counts) & (counts > 0) & (scales > 0)

    # Neighbouring slots without a sampled value share one cell.
    cells_of_slot = np.zeros(cells.NUM_SLOTS)
    cells_of_slot[sampled_slots] = np.where(can_be_cut, counts, 1)
    in_order = cells_of_slot[cells.SLOTS_IN_ORDER]
    is_unsampled = in_order == 0
    ends = np.cumsum(in_order + (is_unsampled & segments.run_starts(is_unsampled)))

    table = np.zeros(cells.NUM_SLOTS, cells.SLOT)
    table["first"][cells.SLOTS_IN_ORDER] = ends - np.maximum(in_order, 1)
    table["last"][cells.SLOTS_IN_ORDER] = ends - 1
    table["scale"] = 1.0
    cut_slots = sampled_slots[can_be_cut]
    table["scale"][cut_slots] = scales[can_be_cut]
    table["offset"][cut_slots] = table["first"][cut_slots] - starts[can_be_cut]
    return Layout(centre, table, int(ends[-1]))


def _phases(values: np.ndarray, centre: float, scales: np.ndarray) -> np.ndarray:
    """For the slots of some values, how far into a cell the centre is if cells start at edges."""
    # Among negative floats, an edge lies just above a round number, and not at it.
    is_mirrored = (values < 0) & (values.dtype.kind == "f")
    return np.asarray(centre * scales % 1 - is_mirrored * _A_HAIR)


def _densities(distances: np.ndarray, slots: np.ndarray, cells_needed: np.ndarray) -> np.ndarray:
    """The cells for each unit of distance that a value and its next neighbours need.

    0 where its slot has too few of those.
    """
    first = np.s_[:-_NEIGHBOURS]
    last = np.s_[_NEIGHBOURS:]
    needed_up_to = np.cumsum(cells_needed)
    in_runs = (needed_up_to[last] - needed_up_to[first]) / (distances[last] - distances[first])
    densities = np.zeros(len(distances))
    densities[first] = np.where(slots[first] == slots[last], in_runs, 0.0)
    return densities


def _best_centre(sample: Entries, cells_needed: np.ndarray) -> float:
    """The one that spreads the sample over the slots most evenly, unless one value is common.

    At the centre, a value has a slot to itself.
    """
    values = np.nan_to_num(sample.values.astype(np.float64))
    if sample.weight.max() > _COMMON * sample.weight.sum():
        return float(values[sample.weight.argmax()])

    def crowding(centre: float) -> float:
        slots = cells.slots_of(cells.distances_of(sample.values, centre))
        return float(np.bincount(slots, cells_needed).max())

    return min([float(values[len(values) // 2]), 0.0, float(values[0])], key=crowding)


def _in_turn(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.column_stack([first, second]).ravel()
