"""From a sheet of summaries to a sheet of answers.

An answer's `values` are its boundaries or quantiles. Its numbers are those of a `Feature`: `count`, `missing`,
`invalid`, the rank `error`, the words `min` and `max` if it is `ranged`, and `zeros` if absent entries were those.
"""

import dataclasses

import numpy as np

from beam_quantiles.core import segments
from beam_quantiles.core.binning import choosing
from beam_quantiles.core.errors import warn
from beam_quantiles.core.summary import absences, entries, many
from beam_quantiles.core.summary.collector import warn_of_size
from beam_quantiles.core.summary.entries import Entries
from beam_quantiles.core.table import sheet as sheets
from beam_quantiles.core.table.sheet import Sheet

_KEPT = ("key", "feature", "kind", "position", "count", "missing", "invalid")


@dataclasses.dataclass(frozen=True)
class Query:
    """What is asked of each feature: boundaries for `num_buckets`, or else the quantiles `at` some probabilities."""

    num_buckets: int = 0
    at: tuple[float, ...] = ()

    def answer(self, summaries: Sheet, absent: str) -> Sheet:
        """In order, for all the features of each key."""
        found = self.draft(summaries, absent)
        if ((found["error"] > 0) & (found.sizes < self.num_buckets - 1)).any():
            wanted = self.num_buckets
            warn(f"some summaries are too coarse for {wanted} buckets, and give fewer; a smaller epsilon gives more")
        return found

    def draft(self, summaries: Sheet, absent: str) -> Sheet:
        """The same without a warning, for when its values are yet to be made exact."""
        found = sheets.joined([self._answers(chunk) for chunk in absences.completed(summaries, absent).chunks()])
        found = found.filter(~absences.is_tally(found) & ~absences.is_stand_in(found)).ordered()
        return found.with_numbers(zeros=np.ones(len(found), bool)) if absent == "zero" else found

    def positions(self, kept: Entries, lumps: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Which entries are the answers, their offsets, and the summaries that `lumps` leave undecided."""
        sizes = segments.sizes(kept.offsets)
        if self.num_buckets:
            buckets = np.full(len(sizes), self.num_buckets)
            starts, undecided = choosing.bucket_starts(kept.masses(), kept.offsets, buckets, lumps)
            return (chosen := np.flatnonzero(starts)), chosen.searchsorted(kept.offsets), undecided
        filled = np.flatnonzero(sizes)
        chosen = entries.select_ranks(
            kept.masses(), kept.offsets, filled.repeat(len(self.at)), np.tile(self.at, len(filled))
        )
        return chosen, segments.offsets_of((sizes > 0) * len(self.at)), np.zeros(len(sizes), bool)

    def _answers(self, sheet: Sheet) -> Sheet:
        kept, epsilons, ranged = many.entries_of(sheet), many.epsilons(sheet), sheet.sizes > 0
        for epsilon in epsilons[(sheet.sizes > 1 << 20) & (epsilons < 1e-5)][:1]:
            warn_of_size(epsilon)
        chosen, offsets, _ = self.positions(kept)
        ends = np.zeros((2, len(sheet)), np.int64)
        ends[0, ranged], ends[1, ranged] = (
            kept.values[kept.offsets[:-1][ranged]],
            kept.values[kept.offsets[1:][ranged] - 1],
        )
        numbers = {name: sheet.numbers[name] for name in _KEPT if name in sheet.numbers}
        numbers |= {
            "error": kept.rank_errors(sheet["total"], epsilons),
            "min": ends[0],
            "max": ends[1],
            "ranged": ranged,
        }
        return sheet.replace(numbers=numbers, offsets=offsets, lists={"values": kept.values[chosen]})
