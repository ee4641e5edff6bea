"""The steps from table elements to summaries, and from those to results."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import extending
from beam_quantiles.fit.query import Query
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import absences, rollups
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import (
    aggregate,
    combining,
    diagnostics,
    exact,
    holding,
    raw_rows,
    sessions,
    small_sessions,
    upstream,
    windows,
)
from beam_quantiles.steps.aggregate import Aggregate
from beam_quantiles.steps.aggregation import PASS_ON, Aggregation
from beam_quantiles.steps.bad_rows import Screen, trial_of
from beam_quantiles.steps.display import display
from beam_quantiles.steps.raw_rows import RawRows
from beam_quantiles.steps.sharding import EMPTY, Sharded, Sharding, Step, merge_parts
from beam_quantiles.tables.feature_table import FeatureTable

_WIDE = 256  # columns
_LARGE_GROWTH = 64 << 20  # bytes, from one batch


@dataclasses.dataclass(frozen=True)
class Fit:
    """What a transform over a table's columns was asked for, and the steps that find it.

    Attributes:
        options: What is summarised.
        fanout: The number of groups that each shard is first merged in.
        query: What is asked of the summaries.
        exact: Whether two more passes remove the error.
    """

    options: Options
    fanout: int | None
    query: Query = dataclasses.field(default_factory=Query)
    exact: bool = False

    def __post_init__(self) -> None:
        combining.check_fanout(self.fanout)

    def display_data(self) -> dict[str, Any]:
        shown = self.options.arguments()
        shown["fanout"] = self.fanout
        shown["exact"] = self.exact or None
        shown["num_buckets"] = self.query.buckets_by_column or self.query.num_buckets or None
        shown["probabilities"] = self.query.at
        return display(shown)

    def sharding(self, rows: beam.PCollection) -> Sharding:
        return Sharding.of(rows, bool(self.options.by), self.fanout)

    def summaries(self, rows: beam.PCollection) -> beam.PCollection:
        """A (shard, `SummaryTable`) for each window and shard."""
        return Summarised(self).expand(rows)

    def results(
        self,
        rows: beam.PCollection,
        summaries: beam.PCollection | None = None,
    ) -> beam.PCollection:
        """A `ResultTable` for each window and shard. Pass the `summaries` if you have them."""
        if self.exact:
            if summaries is None:
                summaries = self.summaries(rows)
            if not self.options.by:
                summaries |= "NameColumns" >> beam.Map(_with_named_columns, self.options)
            return exact.results(rows, summaries, self.query, self.options, self.fanout)

        step = functools.partial(_results, self.query, self.options)
        if summaries is None:
            results = Summarised(self).mapped(rows, "Query", step, ResultTable)
        else:
            results = diagnostics.mapped(summaries, "Query", step, output=ResultTable)
        if self.query.extend is None or not self.options.by or not combining.is_one_window(rows):
            return results

        fitted = beam.pvalue.AsList(results | "Fitted" >> beam.Map(_only_labels))
        find_lapsed = beam.FlatMap(_of_lapsed_keys, self.query.extend, self.options, fitted)
        start = combining.once(rows.pipeline, "LapsedOnce")
        lapsed = start | "Lapsed" >> find_lapsed.with_output_types(ResultTable)
        return (results, lapsed) | "WithLapsed" >> beam.Flatten()

    def screen(self, rows: beam.PCollection, like: Any = None) -> Screen:
        """Sets aside the rows that cannot be summarised. See `Summarised` for `like`."""
        summarising = Summarising(self, rows, needed=())

        def demands_in(window: BoundedWindow, side: Any) -> Demands:
            options = summarising.create(window, side).options
            return demands_of(options, trial_of(summarising, window, side))

        return Screen(
            demands_in,
            like,
            merges=True,
            has_named_columns=self.options.columns is not None
            and not self.options.text_is_categorical,
            other_types=Summarising.summary_types,
        )


class Summarised(beam.PTransform):
    """Rows or tables in; a (shard, `SummaryTable`) out for each window and shard.

    Args:
        fit: What is summarised.
        like: A side input of what `made_with` gives, for the options that were left out.
        optional: Columns that the options name, but that the table may lack.
        columns_checked: Whether an earlier step has checked that the others are there.
        marks_empty_windows: Whether a window whose elements hold no rows gets an `EMPTY` shard.
    """

    def __init__(
        self,
        fit: Fit,
        like: beam.pvalue.AsIter | None = None,
        *,
        optional: Container[str] = (),
        columns_checked: bool = False,
        marks_empty_windows: bool = False,
    ) -> None:
        super().__init__()
        self._fit = fit
        self._like = like
        self._needed = [name for name in fit.options.named if name not in optional]
        self._columns_checked = columns_checked
        self._marks_empty_windows = marks_empty_windows

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        return self.mapped(rows, "Whole", None, Sharded)

    def mapped(
        self, rows: beam.PCollection, label: str, step: Step | None, output: Any
    ) -> beam.PCollection:
        """`step(element, counts)` of each of those elements."""
        fit = self._fit
        # `extend` looks each key up, so a number cannot stand in for that.
        goes_by_number = fit.options.by and fit.query.extend is None and self._like is None
        if not goes_by_number or not sessions.can_join(rows):
            return fit.sharding(rows).map_whole(self.merged(rows), label, step, output)

        if fit.fanout not in (None, 1):
            combining.warn_of_idle_fanout()
        summarising, columns_checked = self._checked(rows, _SummarisingSessions)
        parts = aggregate.unmerged(rows, "Summarize", summarising, columns_checked=columns_checked)
        groups = parts | "Sessions" >> beam.GroupByKey()
        [mapped] = diagnostics.apply(groups, label, small_sessions.MergeFn(step), output=output)
        return mapped

    def merged(self, rows: beam.PCollection) -> beam.PCollection:
        """Those elements before a wide table's blocks are put together."""
        kind = Summarising if rows.is_bounded or self._like else _SummarisingAStream
        summarising, columns_checked = self._checked(rows, kind)
        merged = rows | "Summarize" >> Aggregate(
            summarising, fanout=self._fit.fanout, side=self._like, columns_checked=columns_checked
        )
        merged.element_type = beam.typehints.KV[str, SummaryTable]  # whatever its parts were
        return merged

    def _checked(
        self, rows: beam.PCollection, kind: "type[Summarising]"
    ) -> "tuple[Summarising, bool]":
        """An aggregation for these rows, and whether it is known that they have its columns."""
        windows.check_roll_up(rows)
        options = upstream.with_text_columns(rows, self._fit.options)
        upstream.check_labels(rows, options.labels)
        schema = upstream.known_schema(rows)
        if schema is not None:
            check_schema(schema, options.numeric, self._needed)

        fit = dataclasses.replace(self._fit, options=options)
        summarising = kind(fit, rows, self._needed, self._marks_empty_windows)
        return summarising, self._columns_checked or (schema is not None and self._like is None)


def demands_of(options: Options, trial: Callable[[Batch], object]) -> Demands:
    return Demands(
        trial,
        numeric=options.numeric,
        categorical=options.categorical,
        uniform=[*(options.columns or ()), *filter(None, [options.target])],
        takes_all_columns=options.columns is None,
        keys=options.by,
        weight=options.weight,
    )


def made_with(element: Sharded) -> Options:
    """The options of some summaries that rows must share to meet them."""
    _, summaries = element
    return Options(categorical=tuple(summaries.category_types)).following(summaries.meaning)


class Summarising(Aggregation[Collector, Sharded]):
    """Summaries of rows. Summaries among the input stand for the rows that they have seen."""

    output_type = Sharded
    summary_types: tuple[type, ...] = (FeatureSummaries, SummaryTable)
    merge = staticmethod(merge_parts)

    def __init__(
        self,
        fit: Fit,
        rows: beam.PCollection,
        needed: Sequence[str],
        marks_empty_windows: bool = False,
    ) -> None:
        self.needed = needed
        self._options = fit.options
        self._query = fit.query
        self._exact = fit.exact
        self._marks_empty_windows = marks_empty_windows
        self._final_sharding = fit.sharding(rows)
        is_held = holding.can_hold(rows)
        self._sharding = self._final_sharding.while_held() if is_held else self._final_sharding
        self._has_shared_windows = windows.has_shared_windows(rows)

    def create(self, window: BoundedWindow, side: Any) -> Collector:
        options = self._options
        for other in side or ():
            options = options.completed_by(other)
        return Collector(options)

    def also_needed(self, accumulator: Collector) -> Iterable[str]:
        weight = accumulator.options.weight
        return [weight] if weight and weight != self._options.weight else []

    def add(self, accumulator: Collector, batch: Batch, counts: Counter[str]) -> int:
        if self._exact and len(self._options.columns or batch.names) > _WIDE:
            # The passes remove the error anyway, and thousands of fine summaries would be most of
            # the job's memory.
            most_buckets = max(self._query.num_buckets, 10, *self._query.buckets_by_column.values())
            epsilon = max(self._options.epsilon, 0.1 / most_buckets)
            accumulator.options = accumulator.options.replace(epsilon=epsilon)
        bytes_before = accumulator.nbytes
        counts.update(accumulator.add(batch))
        # So much from one batch means short segments, which a merge would hardly shrink.
        if self._options.by and accumulator.nbytes - bytes_before > _LARGE_GROWTH:
            return PASS_ON
        return accumulator.nbytes

    def add_summaries(
        self,
        accumulator: Collector,
        element: FeatureSummaries | SummaryTable,
        window: BoundedWindow,
        counts: Counter[str],
    ) -> int:
        if self._exact:
            raise UsageError("exact results need the rows themselves, and not saved summaries")
        if isinstance(element, FeatureSummaries):
            table = rollups.standing_in(element._options, element._table, self._options)
        else:
            table = element
        table.coverage.check_not_accumulating()
        interval = windows.interval_of(window)
        if interval is not None and self._has_shared_windows:
            table.coverage.check_not_cut_by(interval)
        counts["values_used"] += absences.num_values(table)
        counts["values_missing"] += table.missing.sum()
        accumulator.merge(table)
        return accumulator.nbytes

    def outputs(self, accumulator: Collector) -> Iterator[Sharded]:
        summaries = accumulator.part()
        if self._marks_empty_windows and not len(summaries):
            return iter([(EMPTY, summaries)])
        return self._sharding.split(summaries)

    def after_holding(self, output: Sharded) -> Iterable[Sharded]:
        _, summaries = output
        if self._sharding == self._final_sharding or not len(summaries):
            return [output]
        return self._final_sharding.split(summaries)

    def columns_of_summaries(self, element: FeatureSummaries | SummaryTable) -> Iterable[str]:
        if isinstance(element, SummaryTable):
            return self._options.named
        return [*absences.source_columns(element._table), *element, *element._options.others]

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options.by, self._options.categorical)

    def key_columns(self, accumulator: Collector) -> Sequence[str]:
        return self._options.by

    def keys_of(self, accumulator: Collector, element: Any) -> Iterable[str]:
        if type(element) not in self.summary_types:
            return super().keys_of(accumulator, element)
        if isinstance(element, FeatureSummaries):
            element = rollups.by_fewer_keys(element._table, element.by, self._options.by)
        return element.keys.to_pylist()

    def key_of(self, output: Sharded) -> str:
        shard, _ = output  # which is a key, wherever timestamps are picked for each
        return shard


class _SummarisingSessions(Summarising):
    """Its parts are for `small_sessions.MergeFn`."""

    output_type = tuple[str, Any]

    def outputs_of_sessions(self, joined: sessions.Joined, counts: Counter[str]) -> Iterable[Any]:
        return list(small_sessions.summarised(joined, self._options, self._sharding, counts))


class _SummarisingAStream(Summarising):
    """A small bundle of plain rows is sent as it is."""

    output_type = tuple[str, raw_rows.Part]

    def __init__(
        self, fit: Fit, rows: beam.PCollection, needed: Sequence[str], marks_empty_windows: bool
    ) -> None:
        super().__init__(fit, rows, needed, marks_empty_windows)
        self._shard_of_rows = self._sharding.shard_of_plain_rows()
        can_be_sharded = self._shard_of_rows is not None or self._sharding.by == "key"
        self._sends_rows = can_be_sharded and raw_rows.may_be_sent(self._options) and not fit.exact

    def merge(self, parts: Iterable[Any]) -> SummaryTable:
        return raw_rows.merged(self._options, parts)

    def outputs_of_rows(self, rows: list[Any], counts: Counter[str]) -> Iterable[Any] | None:
        columns = raw_rows.columns_of(rows, self._options, counts) if self._sends_rows else None
        if columns is None:
            return None
        if self._shard_of_rows is None:
            return raw_rows.by_key(columns, self._options)
        return [(self._shard_of_rows, RawRows.of(columns))]

    def after_holding(self, output: Any) -> Iterable[Any]:
        shard, part = output
        if isinstance(part, RawRows) and self._final_sharding.by == "key":
            return raw_rows.by_key(part.columns(), self._options)
        return super().after_holding((shard, self.merge([part])))


def _only_labels(results: ResultTable) -> FeatureTable:
    return FeatureTable(**results.labels, offsets=np.zeros(len(results) + 1, np.int64))


def _of_lapsed_keys(
    _: bytes, old: ResultTable, options: Options, fitted: list[FeatureTable]
) -> Iterator[ResultTable]:
    lapsed = extending.lapsed_in(old, options, FeatureTable.concat(fitted))
    if len(lapsed):
        yield lapsed


def _with_named_columns(element: Sharded, options: Options) -> Sharded:
    """Adds the named columns to summaries, as those are listed even if no row came."""
    shard, summaries = element
    if len(summaries) or options.by:
        return element
    collector = Collector(options)
    collector.add(Batch(pa.table({})))
    return shard, collector.table()


def _results(query: Query, options: Options, element: Sharded, _: Counter[str]) -> ResultTable:
    _shard, summaries = _with_named_columns(element, options)
    options = options.following(summaries.meaning)
    if query.num_buckets:
        query = dataclasses.replace(query, special_values=options.special)
    results = query.results(summaries, options.absent)
    if query.extend is None or options.by:
        return results
    return extending.with_lapsed(query.extend, options, results)
