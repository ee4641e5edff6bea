"""The steps from two tables to their drift.

The reference is a side input, in the current side's shards.
"""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.utils.windowed_value import PaneInfoTiming

from beam_quantiles.columns import keys, matching, spelling
from beam_quantiles.columns.finder import Finder
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import pairing
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms import combining, diagnostics, spilling, windows
from beam_quantiles.transforms.sharding import Sharded, Sharding

_Shard = tuple[str, tuple[str, ...]]  # its name and, if that is a key, the names of the key's types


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
        unseen = _unseen_shards(reference, current, sharding)
        current = [current, unseen] | "AllShards" >> beam.Flatten()
    side = beam.pvalue.AsMultiMap(spilling.within_side_input_limit(reference, current))
    step = functools.partial(_drift, sharding, options.absent, num_buckets)
    return diagnostics.mapped(current, "Drift", step, side, output=DriftTable)


def _sees_all_keys(current: beam.PCollection) -> bool:
    """Whether a pane can tell that its window had no row for a key."""
    windowing = current.windowing
    accumulates = windowing.accumulation_mode == AccumulationMode.ACCUMULATING
    has_all_rows_so_far = combining.fires_once(current) or accumulates
    return has_all_rows_so_far and not windowing.windowfn.is_merging()


def _unseen_shards(
    reference: beam.PCollection, current: beam.PCollection, sharding: Sharding
) -> beam.PCollection:
    """An empty table for each shard that only the reference has, when the window ends."""
    shards = current | "Shards" >> beam.Map(_shard_of, sharding)
    seen = shards | "SeenShards" >> combining.globally(shards, beam.combiners.ToSetCombineFn())
    known = beam.pvalue.AsIter(reference | "ReferenceShards" >> beam.Map(_shard_of, sharding))
    return seen | "UnseenShards" >> beam.FlatMap(_unseen, known).with_output_types(Sharded)


def _shard_of(element: Sharded, sharding: Sharding) -> _Shard:
    name, summaries = element
    if sharding.by != "key" or not len(summaries):
        return name, ()
    key = summaries.keys[summaries.key_codes[0]].as_py()
    return key, tuple(key_type.name for key_type in summaries.key_types)


def _unseen(
    seen: set[_Shard], known: Iterable[_Shard], pane: Any = beam.DoFn.PaneInfoParam
) -> Iterator[Sharded]:
    if pane.timing == PaneInfoTiming.EARLY or pane.nonspeculative_index > 0:
        return
    known_names, known_types = _names_and_types(set(known))
    seen_names, seen_types = _names_and_types(seen)
    matches = matching.find(seen_names, seen_types, known_names, known_types)
    is_unseen = ~np.isin(np.arange(len(known_names)), matches)
    yield from ((name, SummaryTable.empty()) for name in known_names.filter(is_unseen).to_pylist())


def _names_and_types(shards: set[_Shard]) -> tuple[pa.Array, Sequence[ValueType]]:
    key_types: Sequence[ValueType] = ()
    for type_names in {type_names for _, type_names in shards}:
        key_types = keys.common_types(key_types, list(map(ValueType.of_labels_named, type_names)))
    return pa.array(sorted({name for name, _ in shards}), pa.string()), key_types


def _resharded(element: Sharded, sharding: Sharding, absent: str) -> Iterator[Sharded]:
    for shard, summaries in sharding.split(pairing.comparable(element[1], absent)):
        yield _side_name(shard, sharding), summaries


def _side_name(shard: str, sharding: Sharding) -> str:
    """A shard's name in the side input. There, keys that may meet share one."""
    if sharding.by != "key":
        return shard
    return str(spelling.blurred(pa.array([shard]))[0].as_py())


def _drift(
    sharding: Sharding,
    absent: str,
    num_buckets: int,
    element: Sharded,
    _: Counter[str],
    side: Any,
) -> DriftTable:
    shard, current = element
    parts = [spilling.fetched(part) for part in side[_side_name(shard, sharding)]]
    reference = merge_tables(parts)
    if sharding.by == "key":
        reference = reference.compacted()
        [key_code] = Finder(reference).key_codes(pa.array([shard]), current.key_types)
        reference = reference.filter(reference.key_codes == key_code)
    return pairing.drift(reference, pairing.comparable(current, absent), num_buckets)
