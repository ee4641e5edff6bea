"""The two further passes that make results exact. `fit.exact` has the method."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import exact
from beam_quantiles.fit.exact import PivotTable
from beam_quantiles.fit.query import Query
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms import batching, combining, noting, sources
from beam_quantiles.transforms.sharding import Sharded, Sharding


class _PassFn(batching.ReduceFn):
    def __init__(self, options: Options, sharding: Sharding) -> None:
        super().__init__(())
        self._options, self._sharding = options, sharding

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options.by) if self._options.by else Gatherer()

    def new_partial(self, window: Any, side: Any = None) -> exact.Pass:
        return exact.Pass(PivotTable.concat([pivots for _, pivots in side]), self._options)

    def add(self, partial: exact.Pass, batch: Batch, counts: Counter[str]) -> int:
        partial.add(batch)
        return partial.buffer.nbytes

    def outputs(self, partial: exact.Pass, counts: Counter[str]) -> Iterator[Sharded]:
        return self._sharding.split(partial.buffer.merged())


def answers(
    table: beam.PCollection,
    summaries: beam.PCollection,
    query: Query,
    options: Options,
    fanout: int | None,
) -> beam.PCollection:
    """From the table and its sharded summaries to a sheet of exact answers for each shard."""
    if not combining.fires_once(table) or table.windowing.windowfn.is_merging():
        raise UsageError("exact results need windows that fire once and do not merge")
    sharding, asked = Sharding.of(table, bool(options.by), fanout), (query, options.absent)

    def seen(label: str, pivots: beam.PCollection) -> Any:
        rows, fn = sources.again(table, f"ReadFor{label}"), _PassFn(options, sharding)
        with noting.wanted(None):
            pieces = batching.apply(
                rows, label, fn, beam.pvalue.AsIter(pivots), Sharded, checked=True
            )
        return beam.pvalue.AsMultiMap(sharding.apart(pieces, f"{label}Merge"))

    drafts = summaries | "Draft" >> beam.Map(_draft, *asked)
    pivots = summaries | "Bracket" >> beam.Map(_first_pivots, *asked)
    pivots |= "Narrow" >> beam.Map(_with_open_gaps, seen("Tally", pivots), *asked)
    return drafts | "Finish" >> beam.Map(
        _finished, beam.pvalue.AsMultiMap(pivots), seen("Select", pivots), *asked
    )


def _draft(element: Sharded, query: Query, absent: str) -> tuple[str, ResultTable]:
    shard, summaries = element
    return shard, query.draft(summaries, absent)


def _first_pivots(element: Sharded, query: Query, absent: str) -> tuple[str, PivotTable]:
    shard, summaries = element
    return shard, exact.first_pivots(summaries, query, absent)


def _with_open_gaps(
    element: tuple[str, PivotTable],
    seen_by_shard: Any,
    query: Query,
    absent: str,
) -> tuple[str, PivotTable]:
    shard, pivots = element
    if not len(pivots):
        return element
    seen = SummaryTable.concat(list(seen_by_shard[shard]))
    return shard, exact.with_open_gaps(pivots, seen, query, absent)


def _finished(
    element: tuple[str, ResultTable],
    pivots_by_shard: Any,
    seen_by_shard: Any,
    query: Query,
    absent: str,
) -> ResultTable:
    shard, draft = element
    pivots = PivotTable.concat(list(pivots_by_shard[shard]))
    seen = SummaryTable.concat(list(seen_by_shard[shard]))
    return exact.finished(draft, pivots, seen, query, absent)
