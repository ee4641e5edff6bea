"""From a sheet of summaries to a sheet of answers.

An answer's `values` are its boundaries or quantiles. Its numbers are those of a `Feature`: `count`, `missing`,
`invalid`, the rank `error`, the words `min` and `max` if it is `ranged`, and `zeros` if absent entries were those.
It may list `special_values`, and count how many were `special`. A categorical answer has so many `groups`, and for each
of its values a `bucket`. Quantiles that are `bounded` each have a `low` and a `high`.
"""

import dataclasses
import json

import numpy as np

from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns import special
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import warn
from beam_quantiles.fit import between, choosing
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences, categories, many, ranks
from beam_quantiles.sketch.collector import warn_of_size
from beam_quantiles.sketch.entries import Entries

_KEPT = ("key", "feature", "kind", "position", "count", "missing", "invalid", "special")


@dataclasses.dataclass(frozen=True)
class Query:
    """What is asked of each feature: boundaries for `num_buckets`, or else the quantiles `at` some probabilities."""

    num_buckets: int = 0
    at: tuple[float, ...] = ()
    special_values: str = ""
    num_groups: int = 0  # for categories, if not `num_buckets`
    bounds: bool = False
    between: bool = False

    def answer(self, summaries: Sheet, absent: str) -> Sheet:
        """In order, for all the features of each key."""
        found = self.draft(summaries, absent, final=True)
        if ((found["error"] > 0) & (found.sizes < self.num_buckets - 1) & ~found.is_categorical).any():
            wanted = self.num_buckets
            warn(f"some summaries are too coarse for {wanted} buckets, and give fewer; a smaller epsilon gives more")
        return between.moved(found)

    def draft(self, summaries: Sheet, absent: str, final: bool = False) -> Sheet:
        """The same without warnings, for when its values are yet to be made exact."""
        whole = absences.completed(summaries, absent)
        counted = whole.is_categorical
        parts = [self._answers(chunk, final) for chunk in whole.filter(~counted).chunks()]
        parts += [self._groups(whole.filter(counted))] if counted.any() and not self.at else []
        found = (
            (every := sheets.joined(parts)).filter(~absences.is_tally(every) & ~absences.is_stand_in(every)).ordered()
        )
        found = found.with_numbers(special_values=self._special_values(found)) if self.special_values else found
        return found.with_numbers(zeros=np.ones(len(found), bool)) if absent == "zero" else found

    def of_lines(self, sheet: Sheet) -> Sheet:
        """An answer for each line, in their order. They are all categorical or none."""
        return self._groups(sheet) if sheet.is_categorical.any() else self._answers(sheet)

    def positions(self, kept: Entries, lumps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which entries are the answers, their offsets, and the summaries that `lumps` leave undecided."""
        sizes = segments.sizes(kept.offsets)
        if self.num_buckets:
            buckets = np.full(len(sizes), self.num_buckets)
            starts, undecided = choosing.bucket_starts(kept.masses(), kept.offsets, buckets, lumps)
            return (chosen := np.flatnonzero(starts)), chosen.searchsorted(kept.offsets), undecided
        chosen = ranks.select_ranks(kept.masses(), kept.offsets, *self._asked(kept))
        return chosen, segments.offsets_of((sizes > 0) * len(self.at)), np.zeros(len(sizes), bool)

    def _asked(self, kept: Entries) -> tuple[np.ndarray, np.ndarray]:
        filled = np.flatnonzero(segments.sizes(kept.offsets))
        return filled.repeat(len(self.at)), np.tile(self.at, len(filled))

    def _groups(self, sheet: Sheet) -> Sheet:
        """The heaviest categories get a bucket each, and the last is for all others."""
        most = self.num_groups or self.num_buckets
        sizes = np.where((sheet.sizes == most) & (sheet["shed"] == 0), most, np.minimum(sheet.sizes, max(most - 1, 0)))
        chosen = categories.falling(sheet)[segments.ranges(sheet.offsets[:-1], sizes)]
        numbers = facts(sheet) | {"groups": np.minimum(sizes + 1, max(most, 1))}
        lists = {"values": sheet.lists["values"][chosen], "bucket": segments.ranges(0, sizes)}
        return sheet.replace(numbers=numbers, offsets=segments.offsets_of(sizes), lists=lists)

    def _special_values(self, found: Sheet) -> np.ndarray:
        columns = found.features.field("column").dictionary_encode()
        pairs, codes = segments.renumbered(
            columns.indices.to_numpy()[found["feature"]] * len(found.kinds) + found["kind"]
        )
        named = (divmod(pair, len(found.kinds)) for pair in pairs.tolist())
        lists = (
            special.of_column(self.special_values, columns.dictionary[i].as_py(), found.kinds[k].type) for i, k in named
        )
        return np.array([json.dumps(each) if each else "" for each in lists], object)[codes]

    def _answers(self, sheet: Sheet, final: bool = False) -> Sheet:
        kept, numbers = many.entries_of(sheet), facts(sheet)
        for epsilon in sheet.epsilons[(sheet.sizes > 1 << 20) & (sheet.epsilons < 1e-5)][:1]:
            warn_of_size(epsilon)
        chosen, offsets, _ = self.positions(kept)
        lists = {"values": kept.values[chosen]} | ({"previous": kept.values[chosen - 1]} if self.between else {})
        if self.at and final:
            ranks.warn_if_coarse(kept, *self._asked(kept), chosen, numbers["error"])
        if self.bounds:
            low, high = ranks.brackets(kept, *self._asked(kept))
            lists |= {"low": kept.values[low], "high": kept.values[high]}
            numbers["bounded"] = np.ones(len(sheet), bool)
        return sheet.replace(numbers=numbers, offsets=offsets, lists=lists)


def facts(sheet: Sheet) -> dict[str, np.ndarray]:
    """The numbers that any answer has, for summaries that are all categorical or none."""
    numbers = {name: sheet[name] for name in _KEPT if name in sheet.numbers or name == "missing"}
    if sheet.is_categorical.any():
        return numbers | {"error": categories.errors(sheet)}
    kept, ranged, ends = many.entries_of(sheet), sheet.sizes > 0, np.zeros((2, len(sheet)), np.int64)
    ends[:, ranged] = kept.values[kept.offsets[:-1][ranged]], kept.values[kept.offsets[1:][ranged] - 1]
    errors = kept.rank_errors(sheet["total"], sheet.epsilons)
    return numbers | {"error": errors, "min": ends[0], "max": ends[1], "ranged": ranged}
