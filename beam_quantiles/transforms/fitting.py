"""The steps from a table to sheets of summaries, and from those to sheets of answers."""

import functools
from collections import Counter
from collections.abc import Container, Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns.batch import Batch, check_schema
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.errors import UsageError
from beam_quantiles.fit.query import Query
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import absences, rollups
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms import batching, combining, exact, noting, sources, windows
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.sharding import Sharded, Sharding

_WIDE = 256  # columns


class Fit:
    """What a transform over a table's columns was asked for."""

    def __init__(
        self, options: Options, fanout: int | None, query: Query | None = None, exact: bool = False
    ) -> None:
        self.options, self.fanout = options, combining.check_fanout(fanout)
        self.query, self.exact = query or Query(), bool(exact)
        self.optional: Container[str] = ()  # columns that the options name, but the table may lack

    def display_data(self) -> dict[str, Any]:
        asked = {"num_buckets": self.query.num_buckets or None, "probabilities": self.query.at}
        return display(
            self.options.arguments() | {"fanout": self.fanout, "exact": self.exact or None} | asked
        )

    def sharding(self, table: beam.PCollection) -> Sharding:
        return Sharding.of(table, bool(self.options.by), self.fanout)

    def summaries(self, table: beam.PCollection) -> beam.PCollection:
        """A (shard, sheet) for each window and shard."""
        return self.sharding(table).merged(self.pieces(table))

    def answers(
        self, table: beam.PCollection, summaries: beam.PCollection | None = None
    ) -> beam.PCollection:
        """A sheet for each window and shard."""
        if not self.exact:
            step = functools.partial(_answer, self.query, self.options)
            if summaries is None:
                return self.sharding(table).merged_into(
                    self.pieces(table), "Query", step, ResultTable
                )
            return noting.mapped(summaries, "Query", step, output=ResultTable)
        summaries = self.summaries(table) if summaries is None else summaries
        if not self.options.by:
            summaries |= "NameColumns" >> beam.Map(_with_named_columns, self.options)
        return exact.answers(table, summaries, self.query, self.options, self.fanout)

    def pieces(self, table: beam.PCollection) -> beam.PCollection:
        """What each bundle has of each shard."""
        windows.check_roll_up(table)
        needed, schema = (
            [name for name in self.options.named if name not in self.optional],
            sources.known_schema(table),
        )
        if schema is not None:
            check_schema(schema, self.options.numeric, needed)
        fn = SummarizeFn(self, self.sharding(table), needed)
        return batching.apply(table, "Summarize", fn, output=Sharded, checked=schema is not None)


class SummarizeFn(batching.ReduceFn):
    reduced: tuple[type, ...] = (FeatureSummaries, SummaryTable)

    def __init__(self, fit: Fit, sharding: Sharding, needed: Iterable[str]) -> None:
        super().__init__(needed, fit.options.by)
        self._options, self._sharding, self._query, self._exact = (
            fit.options,
            sharding,
            fit.query,
            fit.exact,
        )

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options.by)

    def new_partial(self, window: Any, side: Any = None) -> Collector:
        return Collector(self._options)

    def add(self, partial: Collector, batch: Batch, counts: Counter[str]) -> int:
        if self._exact and len(self._options.columns or batch.names) > _WIDE:
            # The passes remove the error anyway, and thousands of fine summaries would be most of
            # the job's memory.
            coarse = 0.1 / max(self._query.num_buckets, 10)
            partial.options = partial.options.replace(epsilon=max(self._options.epsilon, coarse))
        before = partial.nbytes
        counts.update(partial.add(batch))
        # So much from one batch means short segments, which a merge with the next would hardly
        # shrink.
        return (
            batching.PASS_ON
            if self._options.by and partial.nbytes - before > 64 << 20
            else partial.nbytes
        )

    def add_reduced(self, partial: Collector, saved: Any, counts: Counter[str]) -> int:
        if self._exact:
            raise UsageError("exact results need the rows themselves, and not saved summaries")
        if isinstance(saved, FeatureSummaries):
            self._names.see(
                [*rollups.source_columns(sheet := saved._table), *saved.by, saved.weight]
            )
            saved = rollups.standing_in(
                saved._options, sheet, self._options, self._query.num_buckets > 0
            )
        else:
            self._names.see(self._options.named)
        saved.coverage.check_not_accumulating()
        own = ~absences.is_row_totals(saved)
        counts.update(values_used=saved.count[own].sum(), values_missing=saved.missing.sum())
        partial.merge(saved)
        return partial.nbytes

    def outputs(self, partial: Collector, counts: Counter[str]) -> Iterator[Sharded]:
        return self._sharding.split(partial.table())

    def keys_of(self, element: Any) -> Iterable[str]:
        if type(element) not in self.reduced:
            return super().keys_of(element)
        if isinstance(element, FeatureSummaries):
            element = rollups.by_fewer_keys(element._table, element.by, self._options.by)
        return list(element.keys.to_pylist())

    def key_of(self, output: Sharded) -> str:
        return output[0]


def _with_named_columns(element: Sharded, options: Options) -> Sharded:
    """They are listed even if no row came."""
    if len(element[1]) or options.by:
        return element
    (collector := Collector(options)).add(Batch(pa.table({})))
    return element[0], collector.table()


def _answer(query: Query, options: Options, element: Sharded, _: Counter[str]) -> ResultTable:
    return query.results(_with_named_columns(element, options)[1], options.absent)
