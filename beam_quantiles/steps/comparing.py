"""The steps from two tables to their drift.

The reference is a side input, in the current side's shards. A saved one is part of the steps
instead, as a side input can fail a stream on Flink. Whether a change is an alarm also depends on
all the other keys, so each shard is told the size of both whole sides.
"""

import dataclasses
import functools
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.transforms.trigger import AccumulationMode
from apache_beam.utils.windowed_value import PaneInfoTiming

from beam_quantiles.columns import keys, matching, spelling
from beam_quantiles.columns.types import ValueType
from beam_quantiles.drift import pairing, periods
from beam_quantiles.drift.alarms import Census, Rules
from beam_quantiles.errors import UsageError
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import combining, diagnostics, spilling, windows
from beam_quantiles.steps.sharding import EMPTY, Sharded, Sharding, merge_parts
from beam_quantiles.steps.shelf import WORTH_LENDING, Lent
from beam_quantiles.tables.finder import Finder

_Shard = tuple[str, tuple[str, ...]]  # its name and, if that is a key, the names of the key's types
_Census = tuple[int, int]  # as `Census`, for Beam's coders
_Seen = tuple[set[_Shard], _Census]
_Counted = tuple[str, SummaryTable, _Census]  # a shard, and its whole side's census or zeros


def check_windows(reference: beam.PCollection, table: beam.PCollection) -> None:
    if not combining.is_shardable(reference):
        raise UsageError("the reference needs windows that fire once and do not merge")
    windows.check_side_input(reference, table, "the reference")


class _Reference(NamedTuple):
    """What the steps need of it, each as a side input or as a value that reads like one."""

    parts_by_shard: Any  # under their `_side_name`
    censuses: Any
    shards: Callable[[], Any]  # made only if they are needed


def results(
    reference: beam.PCollection | SummaryTable,
    current: beam.PCollection,
    options: Options,
    sharding: Sharding,
    rules: Rules,
) -> beam.PCollection:
    """From both sides' summaries to a `DriftTable` for each window and shard.

    `sharding` is that of the current side. A saved reference is `comparable` already.
    """
    if not options.by:
        sharding = Sharding("nothing", None)
    if sharding.by == "hash" and sharding.num_shards > 1 and not current.is_bounded:
        # The census of several shards would be a side input.
        sharding = dataclasses.replace(sharding, num_shards=1)
        current |= "OneShard" >> beam.FlatMap(_resharded, sharding).with_output_types(Sharded)
        current |= "Join" >> combining.Merged(merge_parts, None, few_parts=True)
    comparable = beam.Map(_comparable, options.absent).with_output_types(Sharded)
    if isinstance(reference, SummaryTable):
        known = _saved(reference, sharding, combining.is_in_one_process(current))
    else:
        known = _as_side_inputs(reference | "ComparableReference" >> comparable, current, sharding)

    current |= "Comparable" >> comparable
    if options.by and sees_all_keys(current):
        shards = _with_unseen_shards(known.shards(), current, sharding)
    else:
        shards = current | "Due" >> beam.Filter(_is_due) | "Alone" >> _with_census([])
    step = functools.partial(_drift, sharding, rules)
    sides = known.parts_by_shard, known.censuses
    return diagnostics.mapped(shards, "Drift", step, *sides, output=DriftTable)


def results_of_periods(
    reference: beam.PCollection,
    current: beam.PCollection,
    options: Options,
    num_shards: int,
    rules: Rules,
) -> beam.PCollection:
    """Likewise in the global window, where the current keys end in a period; see `periods`."""
    whole = Sharding("hash", None, num_shards=1)
    comparable = beam.Map(_comparable, options.absent).with_output_types(Sharded)
    known = _as_side_inputs(reference | "ComparableReference" >> comparable, current, whole)
    by_period = beam.FlatMap(_by_period, len(options.by), num_shards).with_output_types(Sharded)
    shards = current | "ByPeriod" >> by_period | "Periods" >> combining.Merged(merge_parts, None)
    step = functools.partial(_drift_of_periods, options, rules)
    return diagnostics.mapped(shards, "Drift", step, known.parts_by_shard, output=DriftTable)


def _by_period(element: Sharded, num_own_parts: int, num_shards: int) -> Iterator[Sharded]:
    _, summaries = element
    if len(summaries):
        distinct, codes = periods.periods_of(summaries, num_own_parts)
        for shard, part in summaries.split(
            keys.shards(distinct, num_shards)[codes[summaries.key_codes]]
        ):
            yield from ((str(shard), chunk) for chunk in part.chunks())


def _drift_of_periods(
    options: Options, rules: Rules, element: Sharded, _: Counter[str], side: Any
) -> DriftTable:
    reference = merge_tables([spilling.fetched(part) for part in side["0"]])
    parts = periods.drift(reference, element[1], len(options.by), options.absent, rules)
    return DriftTable.concat(list(parts))


def _as_side_inputs(
    reference: beam.PCollection, current: beam.PCollection, sharding: Sharding
) -> _Reference:
    censuses = reference | "ReferenceCensus" >> beam.Map(_census)
    reshard = beam.FlatMap(_under_side_names, sharding).with_output_types(Sharded)
    parts = reference | "ShardReference" >> reshard
    return _Reference(
        beam.pvalue.AsMultiMap(spilling.within_side_input_limit(parts, current)),
        beam.pvalue.AsIter(censuses),
        lambda: beam.pvalue.AsIter(parts | "ReferenceShards" >> beam.Map(_shard_of, sharding)),
    )


def _saved(reference: SummaryTable, sharding: Sharding, is_in_one_process: bool) -> _Reference:
    def shards() -> list[_Shard]:
        if sharding.by != "key":
            return [(name, ()) for name, _ in sharding.split(reference)]
        type_names = tuple(key_type.name for key_type in reference.key_types)
        return [(key, type_names) for key in reference.compacted().keys.to_pylist()]

    is_lent = is_in_one_process and reference.nbytes > WORTH_LENDING
    chunks = Lent(list(reference.chunks()), is_lent)
    return _Reference(_SavedParts(chunks, sharding), [_census(("", reference))], shards)


class _SavedParts:
    """A saved reference under the names of a side input. It is cut up where it is used."""

    def __init__(self, chunks: Lent[list[SummaryTable]], sharding: Sharding) -> None:
        self._chunks = chunks
        self._sharding = sharding

    def __getitem__(self, side_name: str) -> list[SummaryTable]:
        return self._by_name.get(side_name, [])

    @functools.cached_property
    def _by_name(self) -> dict[str, list[SummaryTable]]:
        by_name: dict[str, list[SummaryTable]] = {}
        for chunk in self._chunks.thing:
            for name, part in _under_side_names(("", chunk), self._sharding):
                by_name.setdefault(name, []).append(part)
        return by_name


def sees_all_keys(current: beam.PCollection) -> bool:
    """Whether a pane can tell that its window had no row for a key."""
    windowing = current.windowing
    accumulates = windowing.accumulation_mode == AccumulationMode.ACCUMULATING
    has_all_rows_so_far = combining.fires_once(current) or accumulates
    return has_all_rows_so_far and not windowing.windowfn.is_merging()


def _with_unseen_shards(
    known: Any, current: beam.PCollection, sharding: Sharding
) -> beam.PCollection:
    """The current shards, and at the window's end an empty one for each that they lack.

    Each in which a key may be gone comes with the census of the current side.
    """
    shards = current | "Shards" >> beam.Map(_shard_and_census, sharding)
    seen = shards | "SeenShards" >> combining.globally(shards, _SeenFn())
    if not current.windowing.is_default():
        # Flink may close a window with an empty pane that says that it is the first.
        seen |= "WithoutEmptyPanes" >> beam.Filter(lambda pane: pane[0])
    unseen = seen | "UnseenShards" >> beam.FlatMap(_unseen, known).with_output_types(_Counted)
    has_several_shards = sharding.by == "hash" and sharding.num_shards > 1
    wholes = beam.pvalue.AsIter(seen) if has_several_shards else []
    current |= "WithKeys" >> beam.Filter(lambda element: element[0] != EMPTY)
    return [current | "Counted" >> _with_census(wholes), unseen] | "AllShards" >> beam.Flatten()


class _SeenFn(beam.CombineFn):
    """From shards with their censuses, to the set of the shards and the census of all.

    A shard may come once for each pane. Panes accumulate here, so its largest census is its last.
    """

    def create_accumulator(self) -> dict[_Shard, _Census]:
        return {}

    def add_input(
        self, accumulator: dict[_Shard, _Census], element: tuple[_Shard, _Census]
    ) -> dict[_Shard, _Census]:
        shard, census = element
        accumulator[shard] = max(census, accumulator.get(shard, census))
        return accumulator

    def merge_accumulators(
        self, accumulators: Iterable[dict[_Shard, _Census]]
    ) -> dict[_Shard, _Census]:
        merged = self.create_accumulator()
        for accumulator in accumulators:
            self.add_inputs(merged, accumulator.items())
        return merged

    def extract_output(self, accumulator: dict[_Shard, _Census]) -> _Seen:
        return set(accumulator), _total(accumulator.values())


def _comparable(element: Sharded, absent: str) -> Sharded:
    shard, summaries = element
    return shard, pairing.comparable(summaries, absent)


def _is_due(element: Sharded, pane: Any = beam.DoFn.PaneInfoParam) -> bool:
    """Until a window ends, its rows may be yet to come."""
    _, summaries = element
    return len(summaries) > 0 or pane.timing != PaneInfoTiming.EARLY


def _census(element: Sharded) -> _Census:
    num_rows, num_pairs = Census.of(element[1])
    return num_rows, num_pairs


def _total(censuses: Iterable[_Census]) -> _Census:
    num_rows, num_pairs = np.sum([(0, 0), *censuses], axis=0).tolist()
    return num_rows, num_pairs


def _with_census(wholes: Any) -> beam.PTransform:
    return beam.Map(_counted, wholes).with_output_types(_Counted)


def _counted(element: Sharded, wholes: Any) -> _Counted:
    return *element, _total(census for _, census in wholes)


def _shard_and_census(element: Sharded, sharding: Sharding) -> tuple[_Shard, _Census]:
    return _shard_of(element, sharding), _census(element)


def _shard_of(element: Sharded, sharding: Sharding) -> _Shard:
    name, summaries = element
    if sharding.by != "key" or not len(summaries):
        return name, ()
    key = summaries.keys[summaries.key_codes[0]].as_py()
    return key, tuple(key_type.name for key_type in summaries.key_types)


def _unseen(
    seen: _Seen, known: Iterable[_Shard], pane: Any = beam.DoFn.PaneInfoParam
) -> Iterator[_Counted]:
    if pane.timing == PaneInfoTiming.EARLY or pane.nonspeculative_index > 0:
        return
    seen_shards, census = seen
    known_names, known_types = _names_and_types(set(known))
    seen_names, seen_types = _names_and_types(seen_shards - {(EMPTY, ())})
    matches = matching.find(seen_names, seen_types, known_names, known_types)
    is_unseen = ~np.isin(np.arange(len(known_names)), matches)
    for name in known_names.filter(is_unseen).to_pylist():
        yield name, SummaryTable.empty(), census


def _names_and_types(shards: set[_Shard]) -> tuple[pa.Array, Sequence[ValueType]]:
    key_types: Sequence[ValueType] = ()
    for type_names in {type_names for _, type_names in shards}:
        key_types = keys.common_types(key_types, list(map(ValueType.of_labels_named, type_names)))
    return pa.array(sorted({name for name, _ in shards}), pa.string()), key_types


def _resharded(element: Sharded, sharding: Sharding) -> Iterable[Sharded]:
    shard, summaries = element
    return [element] if shard == EMPTY else sharding.split(summaries)


def _under_side_names(element: Sharded, sharding: Sharding) -> Iterator[Sharded]:
    for shard, summaries in sharding.split(element[1]):
        yield _side_name(shard, sharding), summaries


def _side_name(shard: str, sharding: Sharding) -> str:
    """A shard's name in the side input. There, keys that may meet share one."""
    if sharding.by != "key":
        return shard
    return str(spelling.blurred(pa.array([shard]))[0].as_py())


def _drift(
    sharding: Sharding,
    rules: Rules,
    element: _Counted,
    _: Counter[str],
    side: Any,
    reference_censuses: Iterable[_Census],
) -> DriftTable:
    shard, current, current_census = element
    parts = [spilling.fetched(part) for part in side[_side_name(shard, sharding)]]
    reference = merge_tables(parts)
    if sharding.by == "key":
        reference = reference.compacted()
        [key_code] = Finder(reference).key_codes(pa.array([shard]), current.key_types)
        reference = reference.filter(reference.key_codes == key_code)
    whole_reference = Census(*_total(reference_censuses))
    whole_current = Census(*current_census) if any(current_census) else Census.of(current)
    return pairing.drift(reference, current, rules, (whole_reference, whole_current))
