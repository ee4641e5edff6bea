"""The two further passes that make results exact. `core.summary.exact` has the method."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import exact
from beam_quantiles.fit.query import Query
from beam_quantiles.sketch.options import Options
from beam_quantiles.transforms import batching, combining, noting, sources
from beam_quantiles.transforms.sharding import Sharded, Sharding


class _PassFn(batching.ReduceFn):
    def __init__(self, options: Options, sharding: Sharding) -> None:
        super().__init__(())
        self._options, self._sharding = options, sharding

    def new_gatherer(self) -> Gatherer:
        return Gatherer.for_keys(self._options.by) if self._options.by else Gatherer()

    def new_partial(self, window: Any, side: Any = None) -> exact.Pass:
        return exact.Pass(sheets.joined([plans for _, plans in side]), self._options)

    def add(self, partial: exact.Pass, batch: Batch, counts: Counter[str]) -> int:
        partial.add(batch)
        return partial.pile.nbytes

    def outputs(self, partial: exact.Pass, counts: Counter[str]) -> Iterator[Sharded]:
        return self._sharding.split(partial.pile.merged())


def answers(
    table: beam.PCollection, summaries: beam.PCollection, query: Query, options: Options, fanout: int | None
) -> beam.PCollection:
    """From the table and its sharded summaries to a sheet of exact answers for each shard."""
    if not combining.fires_once(table) or table.windowing.windowfn.is_merging():
        raise UsageError("exact results need windows that fire once and do not merge")
    sharding, asked = Sharding.of(table, bool(options.by), fanout), (query, options.absent)

    def seen(label: str, plans: beam.PCollection) -> Any:
        rows, fn = sources.again(table, f"ReadFor{label}"), _PassFn(options, sharding)
        with noting.wanted(None):
            pieces = batching.apply(rows, label, fn, beam.pvalue.AsIter(plans), Sharded, checked=True)
        return beam.pvalue.AsMultiMap(sharding.apart(pieces, f"{label}Merge"))

    drafts = summaries | "Draft" >> beam.Map(_draft, *asked)
    plans = summaries | "Bracket" >> beam.Map(_plan, *asked)
    plans |= "Narrow" >> beam.Map(_narrowed, seen("Tally", plans), *asked)
    return drafts | "Finish" >> beam.Map(_finished, beam.pvalue.AsMultiMap(plans), seen("Select", plans), *asked)


def _draft(element: Sharded, query: Query, absent: str) -> Sharded:
    return element[0], query.draft(element[1], absent)


def _plan(element: Sharded, query: Query, absent: str) -> Sharded:
    return element[0], exact.plan(element[1], query, absent)


def _narrowed(element: Sharded, seen: Any, query: Query, absent: str) -> Sharded:
    shard, plans = element
    return shard, exact.narrowed(plans, sheets.joined(list(seen[shard])), query, absent) if len(plans) else plans


def _finished(element: Sharded, plans: Any, seen: Any, query: Query, absent: str) -> Sheet:
    shard, draft = element
    return exact.finished(draft, sheets.joined(list(plans[shard])), sheets.joined(list(seen[shard])), query, absent)
