"""The two further passes that make results exact. `fit.exact` has the method."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import exact
from beam_quantiles.fit.exact import PivotTable
from beam_quantiles.fit.query import Query
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import combining, upstream
from beam_quantiles.steps.aggregate import Aggregate
from beam_quantiles.steps.aggregation import Aggregation
from beam_quantiles.steps.sharding import Sharded, Sharding, merge_parts


def results(
    rows: beam.PCollection,
    summaries: beam.PCollection,
    query: Query,
    options: Options,
    fanout: int | None,
) -> beam.PCollection:
    """From the rows and their sharded summaries to an exact `ResultTable` for each shard."""
    if not combining.is_shardable(rows):
        raise UsageError("exact results need windows that fire once and do not merge")
    sharding = Sharding.of(rows, bool(options.by), fanout)
    absent = options.absent

    def seen_in_a_pass(label: str, pivots: beam.PCollection) -> beam.pvalue.AsMultiMap:
        # Straight after a reader, `Aggregate` reads again by itself.
        table = rows if upstream.reader_of(rows) else upstream.again(rows, f"ReadFor{label}")
        seen = table | label >> Aggregate(
            _Rounding(options, sharding),
            fanout=fanout,
            side=beam.pvalue.AsIter(pivots),
            columns_checked=True,
            reports=False,
        )
        return beam.pvalue.AsMultiMap(sharding.in_chunks(seen, label))

    drafts = summaries | "Draft" >> beam.Map(_draft, query, absent)
    pivots = summaries | "Bracket" >> beam.Map(_first_pivots, query, absent)
    seen = seen_in_a_pass("Tally", pivots)
    pivots |= "Narrow" >> beam.Map(_with_open_gaps, seen, query, absent)
    seen = seen_in_a_pass("Select", pivots)
    finish = beam.Map(_finished, beam.pvalue.AsMultiMap(pivots), seen, query, absent)
    return drafts | "Finish" >> finish


class _Rounding(Aggregation[exact.Pass, Sharded]):
    """One pass. Its side input is all shards' pivots."""

    output_type = Sharded
    merge = staticmethod(merge_parts)

    def __init__(self, options: Options, sharding: Sharding) -> None:
        self._options = options
        self._sharding = sharding

    def create(self, window: BoundedWindow, side: Any) -> exact.Pass:
        return exact.Pass(PivotTable.concat([pivots for _, pivots in side]), self._options)

    def add(self, accumulator: exact.Pass, batch: Batch, counts: Counter[str]) -> int:
        accumulator.add(batch)
        return accumulator.buffer.nbytes

    def outputs(self, accumulator: exact.Pass) -> Iterator[Sharded]:
        return self._sharding.split(accumulator.buffer.merged())

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options.by) if self._options.by else Gatherer()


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
