"""The steps from two tables to their drift.

The reference is a side input, in the current side's shards.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.utils.windowed_value import PaneInfoTiming

from beam_quantiles.errors import UsageError
from beam_quantiles.fit import pairing
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms import combining, diagnostics, spilling, windows
from beam_quantiles.transforms.sharding import Sharded, Sharding


def check_windows(reference: beam.PCollection, table: beam.PCollection) -> None:
    if not combining.is_shardable(reference):
        raise UsageError("the reference needs windows that fire once and do not merge")
    windows.check_side_input(reference, table, "the reference")


def results(
    reference: beam.PCollection,
    current: beam.PCollection,
    options: Options,
    sharding: Sharding,
    num_buckets: int,
) -> beam.PCollection:
    """From both sides' summaries to a `DriftTable` for each window and shard.

    `sharding` is that of the current side.
    """
    if not options.by:
        sharding = Sharding("nothing", None)
    reshard = beam.FlatMap(_resharded, sharding, options.absent).with_output_types(Sharded)
    reference |= "ShardReference" >> reshard
    if options.by and _sees_all_keys(current):
        current = [current, _unseen_shards(reference, current)] | "AllShards" >> beam.Flatten()
    side = beam.pvalue.AsMultiMap(spilling.within_side_input_limit(reference, current))
    step = functools.partial(_drift, options.absent, num_buckets)
    return diagnostics.mapped(current, "Drift", step, side, output=DriftTable)


def _sees_all_keys(current: beam.PCollection) -> bool:
    """Whether a pane can tell that its window had no row for a key."""
    windowing = current.windowing
    accumulates = windowing.accumulation_mode == AccumulationMode.ACCUMULATING
    has_all_rows_so_far = combining.fires_once(current) or accumulates
    return has_all_rows_so_far and not windowing.windowfn.is_merging()


def _unseen_shards(reference: beam.PCollection, current: beam.PCollection) -> beam.PCollection:
    """An empty table for each shard that only the reference has, when the window ends."""
    names = current | "Shards" >> beam.Keys()
    seen = names | "SeenShards" >> combining.globally(names, beam.combiners.ToSetCombineFn())
    known = beam.pvalue.AsIter(reference | "ReferenceShards" >> beam.Keys())
    return seen | "UnseenShards" >> beam.FlatMap(_unseen, known).with_output_types(Sharded)


def _unseen(
    seen: set[str], known: Iterable[str], pane: Any = beam.DoFn.PaneInfoParam
) -> Iterator[Sharded]:
    if pane.timing != PaneInfoTiming.EARLY and pane.nonspeculative_index <= 0:
        yield from ((name, SummaryTable.empty()) for name in set(known) - seen)


def _resharded(element: Sharded, sharding: Sharding, absent: str) -> Iterator[Sharded]:
    return sharding.split(pairing.comparable(element[1], absent))


def _drift(
    absent: str, num_buckets: int, element: Sharded, _: Counter[str], reference: Any
) -> DriftTable:
    shard, current = element
    reference_parts = [spilling.fetched(part) for part in reference[shard]]
    return pairing.drift(
        merge_tables(reference_parts), pairing.comparable(current, absent), num_buckets
    )
