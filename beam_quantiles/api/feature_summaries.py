"""`FeatureSummaries`: a quantile summary for each feature of a table, under each key."""

import dataclasses
import functools
import os
import zlib
from collections.abc import Callable, Collection, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from beam_quantiles import storage
from beam_quantiles.api.boundaries import Boundaries, to_extend
from beam_quantiles.api.keyed import Keyed
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.api.results import FeatureQuantiles
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.names import Names, names_of
from beam_quantiles.columns.special import Special
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import about_file, unknown_column
from beam_quantiles.fit import extending, summary_rows
from beam_quantiles.fit.accuracy import check_probabilities
from beam_quantiles.fit.query import NumBuckets, Query
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_table
from beam_quantiles.sketch import absences, moments, parts, rollups
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.coverage import Coverage
from beam_quantiles.sketch.few_rows import FewRows
from beam_quantiles.sketch.meaning import NOT_KNOWN, Meaning
from beam_quantiles.sketch.options import ABSENT_BY_DEFAULT, Categorical, Options
from beam_quantiles.sketch.parts import Cut, Loose
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import category_summary, summary_sets


class FeatureSummaries(Keyed[QuantileSummary]):
    """A `QuantileSummary` for each feature of a table: `summaries["dep_delay"]` is a copy of one.

    The arguments can be read as attributes of the same names.

    Args:
        columns: The columns to summarise. None means every numeric and temporal one but the weight
            and the keys.
        weight: The column of row weights.
        by: One or more columns; each combination of their values gets summaries of its own.
        epsilon: The limit of every summary's rank error; 0.001 if None.
        absent: What an entry left out of a sparse column means: "missing" or "zero".
        categorical: Columns of text or whole numbers whose values are counted as categories. True
            takes every column of text.
        special: Values that are counted apart and get buckets of their own: one list, or a list for
            each column.
        tails: Also limits the error at p to this share of min(p, 1 - p).

    Example:
        >>> summaries = bq.FeatureSummaries(by="city")
        >>> summaries.add([{"city": "Oslo", "rent": rent} for rent in (900, 1100, 1500)])
        >>> summaries.for_key("Oslo")["rent"].quantiles([0.5]).tolist()
        [1100]
    """

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = ABSENT_BY_DEFAULT,
        categorical: Categorical = None,
        special: Special = None,
        tails: float | None = None,
    ) -> None:
        options = Options.checked(columns, weight, by, epsilon, absent, categorical, special, tails)
        self._hold(Collector(options))

    @property
    def columns(self) -> tuple[str, ...] | None:
        """The columns that are summarised, or None for all that can be."""
        return self._options.columns

    @property
    def weight(self) -> str | None:
        """The column of row weights."""
        return self._options.weight

    @property
    def by(self) -> tuple[str, ...]:  # type: ignore[override]
        """The key columns."""
        return self._options.by

    @property
    def epsilon(self) -> float:
        """The limit of every summary's rank error."""
        return self._options.epsilon

    @property
    def absent(self) -> str:
        """What an entry left out of a sparse column means."""
        return self._options.absent

    @property
    def categorical(self) -> tuple[str, ...]:
        """The columns whose values are counted as categories."""
        options = self._options
        if options.text_is_categorical:
            options = options.with_categorical(self._table.category_types)
        return options.categorical

    @property
    def special(self) -> Any:
        """The values that are counted apart, or None."""
        return specials.parsed(self._options.special)

    @property
    def tails(self) -> float | None:
        """The limit of the error at p as a share of min(p, 1 - p), or None."""
        return self._options.arguments()["tails"]

    def add(self, table: Any) -> None:
        """Adds an Arrow table or record batch, a data frame, a list of rows, or one row.

        On an error nothing is added.
        """
        batch = Batch.of(table, self._options.others)
        lacking = [name for name in self._options.named if not batch.has(name)]
        batch.require(name for name in lacking if name not in self)
        self._add_batch(batch)

    def merge(self, other: "FeatureSummaries") -> None:
        """Adds all that `other` has seen, key by key and feature by feature. It is not changed.

        On an error nothing is added.
        """
        options = self._options_after_merging(other)
        # A side with other keys has no summaries, or it would have been refused.
        collector = self._collector.copy() if options.by == self.by else Collector(options)
        collector.options = options
        theirs = other._table if options.by == other.by else SummaryTable.empty()
        self._hold_after(collector, lambda: collector.merge(theirs))

    def boundaries(
        self,
        num_buckets: NumBuckets,
        *,
        between: bool = False,
        extend: Boundaries | storage.PathLike | None = None,
    ) -> Boundaries:
        """Distinct boundaries for at most `num_buckets` buckets, none of them empty.

        A dict gives a number for each column that it names, and leaves out the others. See
        `BucketBoundaries` for `between` and `extend`.
        """
        query = Query.for_buckets(num_buckets, self._options.special, between)
        table = self._table
        if query.buckets_by_column:
            known = absences.source_columns(table)
            for name in query.buckets_by_column:
                if name not in known:
                    raise unknown_column(name, known)
            is_wanted = table.is_from(list(query.buckets_by_column))
            table = absences.selected(table, is_wanted)
        if extend is None:
            return Boundaries()._with_table(query.results(table, self.absent), self.by)

        old = to_extend(extend)
        options = self._options.with_categorical(table.category_types)
        if query.buckets_by_column:
            options = options.replace(columns=tuple(query.buckets_by_column))
        results = query.extending(old._table, old.by, options).results(table, self.absent)
        return Boundaries()._with_table(
            extending.with_lapsed(old._table, options, results), self.by
        )

    def quantiles(self, probabilities: ArrayLike, *, bounds: bool = False) -> FeatureQuantiles:
        """Each feature's quantiles at these probabilities.

        With `bounds`, each comes with two input values that the true one lies between.
        """
        at = tuple(check_probabilities(probabilities).reshape(-1).tolist())
        results = Query(at=at, bounds=bounds).results(self._table, self.absent)
        return FeatureQuantiles(at)._with_table(results, self.by)

    def roll_up(self, by: Names = None) -> "FeatureSummaries":
        """New summaries by only some of the key columns, or by none."""
        options = self._options.replace(by=names_of(by, "by") or ())
        return self._of(options, rollups.by_fewer_keys(self._table, self.by, options.by))

    def to_arrow(self) -> pa.Table:
        """A row for each key and feature, whose `summary` `QuantileSummary.from_bytes` reads."""
        tabulated = summary_rows.to_arrow(self._table, self.by, self.absent, sort_keys=True)
        as_table.warn_of_rounding(tabulated.num_rounded)
        return tabulated.table

    def to_bytes(self) -> bytes:
        """The summaries in their versioned, checksummed format. Pickling uses the same bytes."""
        return summary_sets.to_bytes(self._options, self._table)

    @classmethod
    def from_bytes(cls, data: bytes) -> "FeatureSummaries":
        """Reads what `to_bytes` wrote. Damaged bytes raise `DataError`."""
        options, table = summary_sets.from_bytes(data)
        return cls._holding(options, table)

    def save(self, path: storage.PathLike) -> None:
        """Writes those bytes to a local path or a URI, whole or not at all."""
        storage.write(path, self.to_bytes())

    @classmethod
    def load(cls, path: storage.PathLike) -> "FeatureSummaries":
        """Reads what `save` or the command's --save-summaries wrote."""
        with about_file(os.fspath(path)):
            return cls.from_bytes(storage.read(path))

    def __getitem__(self, name: str) -> QuantileSummary:
        if self._few_rows and name in self._few_rows.features:
            _, options, features = self._few_rows
            return QuantileSummary._of_few(features[name], options.epsilon, options.tails)
        if self.by or "_table" in vars(self):
            return super().__getitem__(name)
        # Between two calls of `add`, it would cost too much to finish all the other summaries.
        of_one_feature = self._holding(self._options, self._collector.table_of(name))
        return Keyed.__getitem__(of_one_feature, name)

    def __reduce__(self) -> tuple[Any, ...]:
        table = self._table
        return _unpickled, (self.to_bytes(), table.coverage, tuple(table.meaning), table.from_table)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, FeatureSummaries) or self._contents() != other._contents():
            return False
        return bool(moments.agree(self._moments(), other._moments()).all())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Lets polars, pandas and DuckDB take them as the table of `to_arrow`."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    # For the package's own use.

    @classmethod
    def _of(cls, options: Options, table: SummaryTable) -> Self:
        """Summaries that hold a table, with options that promise no more than it does."""
        return cls._holding(rollups.promised_by(table, options), table)

    @classmethod
    def _in_parts(cls, options: Options, table: SummaryTable) -> list[Self]:
        """One for each key and block of features."""
        cuts, wide_keys = parts.cuts_of(options, table)
        blocks = [cls._of(*part) for part in parts.in_blocks(options, wide_keys)]
        return [*map(cls._lazy, cuts), *blocks]

    # A job may give a million summaries of one key each, only for its next step to join them or to
    # ask one feature. So such a part is only a `_cut` or `_few_rows` at first. It gets a
    # `_collector` when it needs one, and is neither any more once it is changed.

    _cut: Cut | Loose | None = None
    _few_rows: FewRows | None = None

    @classmethod
    def _of_few(cls, rows: FewRows) -> Self:
        summaries = object.__new__(cls)
        summaries._few_rows = rows
        return summaries

    @classmethod
    def _lazy(cls, cut: Cut | Loose) -> Self:
        summaries = object.__new__(cls)
        summaries._cut = cut
        return summaries

    @classmethod
    def _joined(cls, cuts: Sequence[Cut | Loose]) -> Self:
        """Of cuts that have the same origin."""
        return cls._of(*parts.joined(cuts))

    @functools.cached_property
    def _collector(self) -> Collector:
        """`_hold` sets it for all but those two."""
        if self._cut:
            return self._joined([self._cut])._collector
        assert self._few_rows
        collector = Collector(self._few_rows.options)
        collector.add(Batch(self._few_rows.rows))
        return collector

    @classmethod
    def _holding(cls, options: Options, table: SummaryTable) -> Self:
        summaries = object.__new__(cls)
        summaries._hold(Collector(options, table))
        return summaries

    @property
    def _options(self) -> Options:
        return self._collector.options

    @functools.cached_property
    def _table(self) -> SummaryTable:
        return absences.with_missing(self._collector.table())

    @property
    def _nbytes(self) -> int:
        """Roughly. It makes no collector."""
        if self._few_rows:
            return 8 * len(self._few_rows.rows) * len(self._few_rows.features)
        if isinstance(self._cut, Loose):
            return len(self._cut.row_records) + len(self._cut.value_records)
        if self._cut:
            table = self._cut.origin.table
            return table.nbytes * len(self._cut.rows) // len(table)
        return self._collector.nbytes

    def _add_batch(self, batch: Batch) -> None:
        """Adds a batch as `add` does, but it may lack any column."""
        collector = self._collector.copy()
        self._hold_after(collector, lambda: collector.add(batch))

    def _hold(self, collector: Collector) -> None:
        vars(self).clear()  # of all that was cached, and of any `_cut` or `_few_rows`
        self._collector = collector

    def _hold_after(self, collector: Collector, change: Callable[[], object]) -> None:
        change()
        collector.check_mergeable()
        self._hold(collector)

    def _contents(self) -> bytes:
        return summary_sets.bytes_for_equality(
            self._options.with_categorical(self.categorical), self._table
        )

    def _moments(self) -> moments.ManyMoments:
        features = absences.only_features(self._table)
        return features.filter(~features.is_categorical).sorted_by_key(len(self.by)).moments()

    def _options_after_merging(self, other: "FeatureSummaries") -> Options:
        """Summaries that have seen nothing follow the other side, unless they name a weight."""
        by = self._shared_by(other)
        ours = self._options
        theirs = other._options

        merged = ours.replace(
            by=by,
            epsilon=max(ours.epsilon, theirs.epsilon),
            tails=max(ours.tails, theirs.tails),
            text_is_categorical=ours.text_is_categorical or theirs.text_is_categorical,
        )
        merged = merged.with_categorical(theirs.categorical)
        if ours.meaning_of_sparse == theirs.meaning_of_sparse:  # which needs no look at the tables
            return merged

        our_meaning = ours.meaning_of_sparse if self else Meaning(weight=ours.weight)
        their_meaning = theirs.meaning(other._table) if other else NOT_KNOWN
        agreed = our_meaning.agreed_with(their_meaning)
        return merged.replace(
            weight=ours.weight or agreed.weight or None,
            special=ours.special if agreed.special is None else agreed.special,
            absent=ours.absent if self else theirs.absent,
        )

    @functools.cached_property
    def _rows_by_key(self) -> dict[str, np.ndarray]:
        order, key_codes, offsets = segments.grouped(self._table.key_codes)
        key_texts = self._table.keys.take(key_codes).to_pylist()
        return dict(zip(key_texts, np.split(order, offsets[1:-1]), strict=False))

    @functools.cached_property
    def _names_under_any_key(self) -> dict[str, None]:
        return dict.fromkeys(absences.feature_names(self._table))

    @functools.cached_property
    def _completed(self) -> SummaryTable:
        return absences.completed(self._table, self.absent)

    @functools.cached_property
    def _completed_rows_by_name(self) -> dict[str, int]:
        """While it holds one key."""
        return {name: row for row, name in enumerate(self._completed.row_names.to_pylist())}

    # What `Keyed` asks for.

    def _keys(self) -> Collection[str]:
        return self._rows_by_key

    def _key_types(self) -> Sequence[ValueType]:
        return self._table.key_types

    def _names(self) -> Collection[str]:
        return self._few_rows.features if self._few_rows else self._names_under_any_key

    def _view(self, key: str, name: str) -> Any:
        row = self._completed_rows_by_name[name]
        summary = self._completed.slice(row, row + 1)
        if summary.is_categorical[0]:
            return next(category_summary.summaries_of(summary))
        return QuantileSummary._of(next(summary.snapshots()))

    def _details(self) -> str:
        return f", checksum={zlib.crc32(self._contents()):08x}"

    def _part(self, key: str) -> Self:
        return self._of(self._options, self._table.take(self._rows_by_key[key]).compacted())


def _unpickled(
    data: bytes, coverage: Coverage, meaning: tuple[Any, ...], from_table: bool
) -> FeatureSummaries:
    """A pane stays a pane through a shuffle. One that a user has stored stands for its window."""
    options, table = summary_sets.from_bytes(data)
    table = dataclasses.replace(
        table, coverage=coverage, meaning=Meaning(*meaning), from_table=from_table
    )
    return FeatureSummaries._holding(options, table)
