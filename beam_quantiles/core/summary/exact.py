"""True quantiles and boundaries in two more passes over the data, given its summaries.

The first tallies the exact weight at and between some pivots: the summary's values, and many more close to
where each result must lie. That shows which few gaps between pivots hold the results. The second pass keeps the
values in those gaps alone.
"""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from beam_quantiles.core import kernels, threads
from beam_quantiles.core.binning import choosing
from beam_quantiles.core.binning.results import Results
from beam_quantiles.core.summary import entries
from beam_quantiles.core.summary.features import FeatureSummaries, Query
from beam_quantiles.core.summary.single import QuantileSummary
from beam_quantiles.core.table import types
from beam_quantiles.core.table.batch import Batch
from beam_quantiles.core.table.grouping import Dealer
from beam_quantiles.core.table.sparse import feature_name
from beam_quantiles.core.table.values import Values

Address = tuple[str, int]  # a key, and a block of its features
_PIVOTS = 32_768  # added near the results, for one feature


class _Search:
    """One feature's state. Its zones are as in `sorting.zone_edges`: gap, pivot, gap, ..., pivot, gap."""

    def __init__(self, column: str, summary: QuantileSummary, query: Query, zeros: float) -> None:
        """`zeros` is the weight of a sparse feature's absent entries, which no pass will see."""
        self.column, kept, self._type = column, summary._settle(), summary._type
        self._pivots = np.union1d(
            _with_more_near(kept.values, query.positions(kept.masses()), summary.count),
            np.zeros(int(zeros > 0), kept.values.dtype),
        )
        self._zones = np.zeros(2 * len(self._pivots) + 1)
        if zeros:
            self._zones[2 * self._pivots.searchsorted(0) + 1] = zeros
        self._open: np.ndarray | None = None  # for each gap, whether the last pass keeps its values
        self._inside = QuantileSummary(0)

    @property
    def nbytes(self) -> int:
        return self._zones.nbytes + self._inside._nbytes()

    def blank(self) -> "_Search":
        """A copy that has seen nothing, to fill and merge back."""
        twin = copy.copy(self)
        twin._zones, twin._inside = np.zeros(len(self._zones) if self._open is None else 0), QuantileSummary(0)
        return twin

    def add(self, values: Values, weights: np.ndarray | None) -> None:
        used = np.ones(len(values.data), bool) if weights is None else weights > 0
        used = used if values.missing is None else used & ~values.missing
        data = values.data if used.all() else values.data[used]
        if not len(data):
            return
        data, weights = types.convert(data, values.type, self._type), None if weights is None else weights[used]
        kernel = kernels.choose(len(data))
        if self._open is None:
            self._zones += kernel.sift(data, weights, self._pivots, np.full(len(self._zones), np.inf))[0]
            return
        # Only the open gaps matter now, so their ends will do as pivots.
        gaps = np.flatnonzero(self._open)
        ends = np.union1d(self._pivots[gaps - 1], self._pivots[gaps])
        room = np.full(2 * len(ends) + 1, np.inf)
        room[2 * ends.searchsorted(self._pivots[gaps])] = 0.0
        if len(ends):
            _, inside, inside_weights = kernel.sift(data, weights, ends, room)
            self._inside.add(Values(inside, self._type), inside_weights)

    def merge(self, other: "_Search") -> None:
        if self._open is None:
            self._zones = self._zones + other._zones
        self._inside.merge(other._inside)

    def narrow(self, query: Query) -> None:
        """After the tally: opens the gaps that hold a result, and their neighbours to allow for rounding."""
        filled = np.flatnonzero(self._zones)
        try:
            chosen = query.positions(entries.magnified(self._zones[filled]), filled % 2 == 0)
            filled = filled[np.clip(chosen[:, None] + [-1, 0, 1], 0, len(filled) - 1).ravel()]
        except choosing.Undecided:
            pass  # the frequent values left so little weight that a gap might hide another; all are opened
        self._open = np.zeros(len(self._pivots) + 1, bool)
        self._open[filled[filled % 2 == 0] // 2] = True

    def result(self, query: Query) -> np.ndarray:
        assert self._open is not None
        inside, zones = self._inside._settle(), self._zones.copy()
        zones[::2][self._open] = 0.0
        # A closed gap stays one mass, and borrows the value of the pivot above it.
        values = np.append(self._pivots.repeat(2), inside.values.astype(self._pivots.dtype))
        masses = np.append(zones[:-1], inside.weight)
        order = np.argsort(values, kind="stable")
        order = order[masses[order] > 0]
        return types.to_public(values[order][query.positions(entries.magnified(masses[order]))] + 0, self._type)


class Refinement:
    """The results of one key and block of features, and the searches that will make the inexact ones exact."""

    def __init__(self, query: Query, result: Results | None = None) -> None:
        self._query, self._result = query, result
        self.searches: dict[str, _Search] = {}

    @classmethod
    def of(cls, summaries: FeatureSummaries, query: Query) -> "Refinement":
        refinement = cls(query, query.draft(summaries))
        for key, group in summaries._groups.items():
            for name, record in group.items():
                if (summary := summaries._view(key, record)).rank_error:
                    zeros = summary.total_weight - record.summary.total_weight
                    refinement.searches[name] = _Search(record.place.column, summary, query, zeros)
        return refinement

    def merge(self, other: "Refinement") -> None:
        for name, search in other.searches.items():
            if self.searches.setdefault(name, search) is not search:
                self.searches[name].merge(search)

    def narrow(self) -> None:
        for search in self.searches.values():
            search.narrow(self._query)

    def result(self) -> Results:
        assert self._result is not None
        for group in self._result._groups.values():
            for name, search in self.searches.items():
                group[name] = dataclasses.replace(group[name], values=search.result(self._query), rank_error=0.0)
        return self._result


class Pass:
    """What one worker sees of a pass over the table, for the searches of some refinements."""

    def __init__(
        self, refinements: Iterable[tuple[Address, Refinement]], by: Sequence[str], weight: str | None
    ) -> None:
        self._by, self._weight = by, weight
        self._wanted = {(address[0], name): (address, each) for address, each in refinements for name in each.searches}
        self._columns = sorted({each.searches[name].column for (_, name), (_, each) in self._wanted.items()})
        self._searches: dict[tuple[str, str], _Search] = {}

    @property
    def nbytes(self) -> int:
        return sum(search.nbytes for search in self._searches.values())

    def add(self, batch: Batch) -> None:
        dealer = Dealer(batch, self._by, self._weight)

        def add_column(column: str) -> None:
            for key, entry, values, weights in dealer.deal(column):
                if found := self._wanted.get((key, name := feature_name(column, entry))):
                    if (key, name) not in self._searches:
                        self._searches[key, name] = found[1].searches[name].blank()
                    self._searches[key, name].add(values, weights)

        # A column without values in these rows may have any type, text too.
        usable = [column for column in self._columns if batch.text_sample(column) is None]
        threads.each(add_column, usable, dealer.rows_per_key)

    def partials(self) -> Iterator[tuple[Address, Refinement]]:
        for (key, name), search in self._searches.items():
            address, whole = self._wanted[key, name]
            partial = Refinement(whole._query)
            partial.searches[name] = search
            yield address, partial


def _with_more_near(values: np.ndarray, positions: np.ndarray, count: int) -> np.ndarray:
    """The values, and evenly spaced ones in the gaps around the given positions. They need not be in the data."""
    gaps = np.unique(np.clip(positions[:, None] + [-2, -1, 0, 1], 0, len(values) - 2))
    low, high = values[gaps, None], values[gaps + 1, None]
    steps = np.linspace(0, 1, min(_PIVOTS, count // 256) // max(len(gaps), 1) + 2)[1:-1]
    with np.errstate(invalid="ignore", over="ignore"):
        between = (low * (1 - steps) + high * steps).astype(values.dtype)
    return np.append(values, between[(between > low) & (between < high)])
