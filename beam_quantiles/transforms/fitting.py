"""The steps from a table to sheets of summaries, and from those to sheets of answers."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.core.binning.query import Query
from beam_quantiles.core.errors import UsageError
from beam_quantiles.core.summary import absences, features
from beam_quantiles.core.summary.collector import Collector
from beam_quantiles.core.summary.features import FeatureSummaries
from beam_quantiles.core.summary.options import Options
from beam_quantiles.core.table.batch import Batch, check_schema
from beam_quantiles.core.table.gathering import Gatherer
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.wrapping import inner
from beam_quantiles.transforms import batching, combining, exact, noting, sources
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.sharding import Sharded, Sharding, joined

_WIDE = 256  # columns


class Fit:
    """What a transform over a table's columns was asked for."""

    def __init__(self, options: Options, fanout: int | None, query: Query | None = None, exact: bool = False) -> None:
        self.options, self.fanout = options, combining.check_fanout(fanout)
        self.query, self.exact = query or Query(), bool(exact)

    def display_data(self) -> dict[str, Any]:
        asked = {"num_buckets": self.query.num_buckets or None, "probabilities": self.query.at}
        return display(self.options.arguments() | {"fanout": self.fanout, "exact": self.exact or None} | asked)

    def summaries(self, table: beam.PCollection) -> beam.PCollection:
        """A (shard, sheet) for each window and shard."""
        sharding, pieces = self._pieces(table)
        return sharding.merged(pieces, "Merge")

    def _pieces(self, table: beam.PCollection) -> tuple[Sharding, beam.PCollection]:
        options, schema = self.options, sources.known_schema(table)
        if schema is not None:
            check_schema(schema, options.numeric, options.named)
        sharding = Sharding.of(table, bool(options.by), self.fanout)
        fn = _SummarizeFn(options, sharding, self.query if self.exact else None)
        return sharding, batching.apply(table, "Summarize", fn, output=Sharded, checked=schema is not None)

    def answers(self, table: beam.PCollection, summaries: beam.PCollection | None = None) -> beam.PCollection:
        """A sheet for each window and shard."""
        if summaries is None:
            sharding, pieces = self._pieces(table)
            if sharding.is_one_sheet(pieces) and not self.exact:
                # A wide table's summaries are too large for one element, so they are joined where they are queried.
                blocks = beam.pvalue.AsIter(sharding.apart(pieces, "Merge"))
                once = combining.once(table.pipeline, "MergeOnce")
                return noting.mapped(once, "Query", _answer_blocks, blocks, self.query, self.options, output=Sheet)
            summaries = sharding.merged(pieces, "Merge")
        if not self.options.by:
            summaries |= "NameColumns" >> beam.Map(_with_named_columns, self.options)
        if self.exact:
            return exact.answers(table, summaries, self.query, self.options, self.fanout)
        return noting.mapped(summaries, "Query", _answer, self.query, self.options.absent, output=Sheet)


class _SummarizeFn(batching.ReduceFn):
    reduced = (FeatureSummaries, Sheet)

    def __init__(self, options: Options, sharding: Sharding, exactly: Query | None) -> None:
        super().__init__(options.named, options.by)
        self._options, self._sharding, self._exactly = options, sharding, exactly

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options.by)

    def new_partial(self, window: Any, side: Any = None) -> Collector:
        return Collector(self._options)

    def add(self, partial: Collector, batch: Batch, counts: Counter[str]) -> int:
        if self._exactly and len(self._options.columns or batch.names) > _WIDE:
            # The passes remove the error anyway, and thousands of fine summaries would be most of the job's memory.
            coarse = 0.1 / max(self._exactly.num_buckets, 10)
            partial.options = partial.options.replace(epsilon=max(self._options.epsilon, coarse))
        before = partial.nbytes
        counts.update(partial.add(batch))
        # So much from one batch means short segments, which a merge with the next would hardly shrink.
        return batching.PASS_ON if self._options.by and partial.nbytes - before > 64 << 20 else partial.nbytes

    def add_reduced(self, partial: Collector, saved: Any, counts: Counter[str]) -> int:
        if self._exactly:
            raise UsageError("exact results need the rows themselves, and not saved summaries")
        if isinstance(saved, FeatureSummaries):
            self._names.see([*features.source_columns(sheet := inner(saved).sheet()), *saved.by, saved.weight])
            saved = features.standing_in(inner(saved).options, sheet, self._options)
        else:
            self._names.see(self._options.named)
        own = ~absences.is_tally(saved)
        counts.update(values_used=saved["count"][own].sum(), values_missing=saved["missing"].sum())
        partial.merge(saved)
        return partial.nbytes

    def outputs(self, partial: Collector, counts: Counter[str]) -> Iterator[Sharded]:
        return self._sharding.split(partial.sheet())

    def keys_of(self, element: Any) -> Iterable[str]:
        if type(element) not in self.reduced:
            return super().keys_of(element)
        return list((element if isinstance(element, Sheet) else inner(element).sheet()).keys.to_pylist())

    def key_of(self, output: Sharded) -> str:
        return output[0]


def _with_named_columns(element: Sharded, options: Options) -> Sharded:
    """They are listed even if no row came."""
    if len(element[1]):
        return element
    (collector := Collector(options)).add(Batch(pa.table({})))
    return element[0], collector.sheet()


def _answer(element: Sharded, counts: Counter[str], query: Query, absent: str) -> Sheet:
    return query.answer(element[1], absent)


def _answer_blocks(once: bytes, _: Counter[str], blocks: Iterable[Sharded], query: Query, options: Options) -> Sheet:
    return query.answer(_with_named_columns(joined(once, blocks), options)[1], options.absent)
