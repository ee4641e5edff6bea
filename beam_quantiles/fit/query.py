"""From a `SummaryTable` to a `ResultTable` of quantiles or boundaries."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from beam_quantiles import limits
from beam_quantiles.columns import special
from beam_quantiles.columns.names import names_of
from beam_quantiles.errors import UsageError, about_column, warn
from beam_quantiles.fit import between, choosing, extending, shares
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.kernels import segments
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import absences, categories, ranks
from beam_quantiles.sketch.collector import warn_of_size
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.counts import COUNTS
from beam_quantiles.tables.feature_table import FeatureTable

NumBuckets = int | Mapping[str, int]  # for all columns, or for each
DEFAULT_BUCKETS = 10


class Selection(NamedTuple):
    """Which of some summaries' entries a query picks."""

    positions: np.ndarray  # among all the entries
    offsets: np.ndarray  # where each summary's positions start
    is_undecided: np.ndarray  # for each summary; see `choosing.bucket_starts`


@dataclasses.dataclass(frozen=True)
class Query:
    """What is asked of each feature: boundaries, or quantiles. With neither, its counts and range.

    Attributes:
        num_buckets: For boundaries, the most buckets that they may make.
        buckets_by_column: For the columns that have a number of their own.
        at: For quantiles, their probabilities.
        special_values: Those of the summaries, as `special.checked` gives them.
        num_category_buckets: The most buckets for categories, if not `num_buckets`.
        bounds: Whether each quantile comes with two values that the true one lies between.
        between: Whether boundaries are moved off the values.
        gives_shares: Whether boundaries come with each bucket's share.
        extend: Earlier boundaries, whose categories keep their places.
    """

    num_buckets: int = 0
    at: tuple[float, ...] = ()
    special_values: str = ""
    num_category_buckets: int = 0
    bounds: bool = False
    between: bool = False
    buckets_by_column: Mapping[str, int] = dataclasses.field(default_factory=dict)
    gives_shares: bool = False
    extend: ResultTable | None = None

    @classmethod
    def for_buckets(
        cls, num_buckets: NumBuckets, special_values: str = "", between: bool = False
    ) -> "Query":
        """From the argument `num_buckets`, which it checks."""
        query = cls(
            DEFAULT_BUCKETS, special_values=special_values, between=bool(between), gives_shares=True
        )
        if not isinstance(num_buckets, Mapping):
            return dataclasses.replace(query, num_buckets=limits.check_buckets(num_buckets))
        by_column = {}
        for name in names_of(num_buckets, "the keys of num_buckets") or ():
            with about_column(name):
                by_column[name] = limits.check_buckets(num_buckets[name])
        if not by_column:
            raise UsageError("num_buckets must name at least one column")
        return dataclasses.replace(query, buckets_by_column=by_column)

    def extending(self, old: ResultTable, by: Sequence[str], options: Options) -> "Query":
        """The query that goes on from some boundaries, which have the keys `by`."""
        if not options.has_categories:
            raise UsageError("extend keeps the places of categories, so it goes with categorical")
        extending.check(old, by, options, self.buckets_of_rows(old))
        return dataclasses.replace(self, extend=old)

    def buckets_of_column(self, name: str) -> int:
        return self.buckets_by_column.get(name, self.num_buckets)

    def buckets_of_rows(self, table: FeatureTable) -> np.ndarray:
        if not self.buckets_by_column:
            return np.full(len(table), self.num_buckets)
        columns = table.features.field("column").dictionary_encode()
        numbers = np.array(list(map(self.buckets_of_column, columns.dictionary.to_pylist())), int)
        return numbers[columns.indices.to_numpy()[table.feature_codes]]

    def results(self, summaries: SummaryTable, absent: str) -> ResultTable:
        """An `ordered` table with a row for each key and feature."""
        if self.extend is not None:
            extending.check_kinds(self.extend, summaries)
        results = self.draft(summaries, absent, warns=True)
        self._check_categories_were_kept(summaries)
        num_buckets = self.buckets_of_rows(results)
        has_too_few = ~results.is_categorical & (results.sizes < num_buckets - 1)
        unreached = num_buckets[has_too_few & (results.rank_error > 0)]
        if len(unreached):
            warn(
                f"some summaries are too coarse for {unreached[0]} buckets, and give fewer; "
                "a smaller epsilon gives more"
            )
        return between.moved(results)

    def draft(self, summaries: SummaryTable, absent: str, warns: bool = False) -> ResultTable:
        """The same before any boundary is moved, for when the values are yet to be made exact."""
        summaries = absences.completed(summaries, absent)
        is_categorical = summaries.is_categorical
        numeric_chunks = summaries.filter(~is_categorical).chunks()
        parts = [self._of_numbers(chunk, warns) for chunk in numeric_chunks]
        if is_categorical.any() and not self.at:
            parts.append(self._of_categories(summaries.filter(is_categorical)))

        results = ResultTable.concat(parts)
        results = results.filter(~absences.is_stand_in(results, results.count)).ordered()

        if self.special_values:
            results = dataclasses.replace(results, special_values=self._special_lists(results))
        if absent == "zero":
            results = dataclasses.replace(results, absent_is_zero=np.ones(len(results), bool))
        return results

    def of_each_row(self, summaries: SummaryTable) -> ResultTable:
        """A result for each row, in their order. They are all categorical, or none is."""
        if summaries.is_categorical.any():
            return self._of_categories(summaries)
        return self._of_numbers(summaries, warns=False)

    def select(
        self, table: FeatureTable, kept: Entries, is_lump: np.ndarray | None = None
    ) -> Selection:
        """Those entries of a table's rows that are the results.

        `is_lump` marks the entries that stand for several values.
        """
        sizes = segments.sizes(kept.offsets)
        if not self.num_buckets:
            positions = ranks.select_ranks(kept.masses(), kept.offsets, *self._questions(kept))
            offsets = segments.offsets_of((sizes > 0) * len(self.at))
            return Selection(positions, offsets, np.zeros(len(sizes), bool))

        num_buckets = self.buckets_of_rows(table)
        is_start, is_undecided = choosing.bucket_starts(
            kept.masses(), kept.offsets, num_buckets, is_lump
        )
        positions = np.flatnonzero(is_start)
        return Selection(positions, positions.searchsorted(kept.offsets), is_undecided)

    def _check_categories_were_kept(self, summaries: SummaryTable) -> None:
        """A summary keeps only the categories that are heavier than its epsilon."""
        wanted = self.buckets_of_rows(summaries)
        has_too_few = (summaries.shed_weight > 0) & (summaries.sizes < wanted - 1)
        if self.num_category_buckets or not has_too_few.any():
            return
        row = has_too_few.argmax()
        name = summaries.row_names[row].as_py()
        epsilon = summaries.epsilons[row]
        num_buckets = int(wanted[row])
        needed = epsilon_for(num_buckets, None)
        kept = f"the summary of {name!r} kept {summaries.sizes[row]:,} of its many categories"
        if epsilon * num_buckets > 0.5:
            raise UsageError(
                f"{kept}, as its epsilon is {epsilon:g}; for {num_buckets:,} buckets, "
                f"summarise the rows with epsilon={needed:g}"
            )
        warn(
            f"{kept}, as the others are too rare for epsilon {epsilon:g}; a smaller one keeps more"
        )

    def _questions(self, kept: Entries) -> tuple[np.ndarray, np.ndarray]:
        """A summary and a probability for each quantile that is wanted."""
        with_values = np.flatnonzero(segments.sizes(kept.offsets))
        return with_values.repeat(len(self.at)), np.tile(self.at, len(with_values))

    def _of_numbers(self, summaries: SummaryTable, warns: bool) -> ResultTable:
        is_huge = (summaries.sizes > 1 << 20) & (summaries.epsilons < 1e-5)
        if is_huge.any():
            warn_of_size(summaries.epsilons[is_huge][0])

        kept = summaries.entries()
        selection = self.select(summaries, kept)
        results = dataclasses.replace(
            facts_of(summaries),
            offsets=selection.offsets,
            values=kept.values[selection.positions],
        )
        if self.gives_shares and self.num_buckets:
            results = shares.of_numbers(results, summaries, selection.positions)
        if self.between:
            results = dataclasses.replace(results, previous=kept.values[selection.positions - 1])
        if self.at and warns:
            ranks.warn_if_coarse(
                kept, *self._questions(kept), selection.positions, results.rank_error
            )
        if self.bounds:
            low, high = ranks.brackets(kept, *self._questions(kept))
            results = dataclasses.replace(
                results,
                has_bounds=np.ones(len(results), bool),
                low=kept.values[low],
                high=kept.values[high],
            )
        return results

    def _of_categories(self, summaries: SummaryTable) -> ResultTable:
        """The heaviest categories get a bucket each, and the last bucket is for all others."""
        most_buckets = self.num_category_buckets or self.buckets_of_rows(summaries)
        if self.extend is None:
            order = categories.heaviest_first(summaries)
            num_old = np.zeros(len(summaries), np.int64)
        else:
            summaries, order, num_old = extending.old_ones_first(summaries, self.extend)
        fill_the_buckets = (summaries.sizes == most_buckets) & (summaries.shed_weight == 0)
        room = np.where(fill_the_buckets, most_buckets, np.maximum(most_buckets - 1, 0))
        num_listed = np.clip(room, num_old, summaries.sizes)
        first_of_each_row = segments.ranges(summaries.offsets[:-1], num_listed)
        listed = order[first_of_each_row]
        results = dataclasses.replace(
            facts_of(summaries),
            offsets=segments.offsets_of(num_listed),
            values=summaries.values[listed],
            category_buckets=segments.ranges(0, num_listed),
            num_category_buckets=np.minimum(num_listed + 1, np.maximum(most_buckets, 1)),
        )
        return shares.of_categories(results, summaries, listed) if self.gives_shares else results

    def _special_lists(self, results: ResultTable) -> np.ndarray:
        """For each row, the JSON of those special values that are for its column and its type."""
        columns = results.features.field("column").dictionary_encode()
        column_codes = columns.indices.to_numpy()[results.feature_codes]
        num_dtypes = len(results.dtypes)
        pairs, pair_of_row = segments.renumbered(column_codes * num_dtypes + results.dtype_codes)
        texts = []
        for pair in pairs.tolist():
            column_code, dtype_code = divmod(pair, num_dtypes)
            column = columns.dictionary[column_code].as_py()
            values = special.of_column(self.special_values, column, results.dtypes[dtype_code].type)
            texts.append(json.dumps(values) if values else "")
        return np.array(texts, object)[pair_of_row]


def facts_of(summaries: SummaryTable) -> ResultTable:
    """All that results say of each row but its values. All are categorical, or none is."""
    counts = {name: getattr(summaries, name) for name in COUNTS}
    facts = ResultTable(
        **summaries.labels,
        **counts,
        offsets=np.zeros(len(summaries) + 1, np.int64),
        values=np.empty(0, np.int64),
    )
    if summaries.is_categorical.any():
        return dataclasses.replace(facts, rank_error=categories.rank_errors(summaries))

    has_range = summaries.sizes > 0
    lowest = np.zeros(len(summaries), np.int64)
    highest = np.zeros(len(summaries), np.int64)
    lowest[has_range] = summaries.values[summaries.offsets[:-1][has_range]]
    highest[has_range] = summaries.values[summaries.offsets[1:][has_range] - 1]
    rank_error = summaries.entries().rank_errors(summaries.total_weight, summaries.epsilons)
    mean, std, _ = summaries.moments()
    return dataclasses.replace(
        facts,
        mean=np.where(has_range, mean, np.nan),
        std=np.where(has_range, std, np.nan),
        rank_error=rank_error,
        has_range=has_range,
        min=lowest,
        max=highest,
    )
