"""How partial results meet: merging by shard, and fanout."""

import copy
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger

from beam_quantiles import beam_internals
from beam_quantiles.errors import check_integer, warn
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import coders  # noqa: F401, registers them
from beam_quantiles.steps.shelf import Shelf

Merge = Callable[[Iterable[Any]], Any]  # from some parts to one

_MOST_WAITING_PARTS = 32


def check_fanout(fanout: int | None) -> int | None:
    return None if fanout is None else check_integer("fanout", fanout, 1)


def fires_once(pcoll: beam.PCollection) -> bool:
    """Whether each window has one pane."""
    windowing = pcoll.windowing
    return windowing.triggerfn == trigger.DefaultTrigger() and windowing.allowed_lateness == 0


def is_shardable(pcoll: beam.PCollection) -> bool:
    """Whether it makes no difference to windows and panes which elements share a key."""
    return fires_once(pcoll) and not pcoll.windowing.windowfn.is_merging()


def is_one_window(pcoll: beam.PCollection) -> bool:
    """Whether it is a batch job's global window."""
    return bool(pcoll.is_bounded and pcoll.windowing.is_default())


def is_in_one_process(pcoll: beam.PCollection) -> bool:
    """Whether it is of a batch job that runs where it is built."""
    return bool(pcoll.is_bounded) and beam_internals.runs_once_in_this_process(pcoll.pipeline)


def on_dask(pipeline: beam.Pipeline) -> bool:
    """That runner has no `Impulse`, and puts tagged outputs among the main ones."""
    return "Dask" in type(pipeline.runner).__name__


def once(pipeline: beam.Pipeline, label: str) -> beam.PCollection:
    """One element, for a step that runs once."""
    source = beam.Create([b""]) if on_dask(pipeline) else beam.Impulse()
    return pipeline | label >> source


class PartsFn(beam.CombineFn):
    """Merges parts many at a time. Gives a list of one, or of none for an empty pane."""

    def __init__(self, merge: Merge) -> None:
        self._merge = merge

    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, accumulator: list[Any], part: Any) -> list[Any]:
        accumulator.append(part)
        if len(accumulator) > _MOST_WAITING_PARTS:
            return self.compact(accumulator)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        merged = self.create_accumulator()
        for part in itertools.chain.from_iterable(accumulators):
            merged = self.add_input(merged, part)
        return merged

    def compact(self, accumulator: list[Any]) -> list[Any]:
        return [self._merge(accumulator)] if len(accumulator) > 1 else accumulator

    def extract_output(self, accumulator: list[Any]) -> list[Any]:
        return self.compact(accumulator)


class Merged(beam.PTransform):
    """(key, part) in; (key, merged part) out for each window and pane.

    Each bundle must have few parts for a key. In a batch job they are only grouped, so that no
    element is larger than one of them. A stream's go through a combiner, which some runners apply
    as they come.

    Args:
        merge: Makes one part of several.
        fanout: The number of groups that each key's parts are first merged in.
        few_parts: Whether a key has so few in all that a stream's are only grouped too.
    """

    def __init__(self, merge: Merge, fanout: int | None, few_parts: bool = False) -> None:
        super().__init__()
        self._merge = merge
        self._fanout = fanout or 1
        self._few_parts = few_parts

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        pair_type = parts.element_type
        merge_parts = self._merge
        if fans_out(parts, self._fanout):
            parts = _in_groups(parts, self._fanout, Merged(self._merge, fanout=None), pair_type)

        sent_type = pair_type
        key_type, part_type = pair_type.tuple_types
        if part_type is SummaryTable and is_in_one_process(parts) and fires_once(parts):
            shelf = Shelf()
            self._shelf = shelf  # so that what a failed job leaves on it goes with the pipeline
            sent_type = beam.typehints.KV[key_type, Any]
            parts |= "Shelve" >> beam.Map(_shelved, shelf).with_output_types(sent_type)
            merge_parts = functools.partial(_merged_from_shelf, shelf, self._merge)

        if parts.is_bounded and is_shardable(parts) and not parts.windowing.is_default():
            # All windows of one key would meet on one worker, and the local runner takes their
            # number squared.
            parts |= "ByWindow" >> beam.Map(_with_window).with_output_types(_numbered(sent_type))
            numbered_groups = parts | beam.GroupByKey()
            groups = numbered_groups | "WithoutWindow" >> beam.Map(_without_number)
        elif fires_once(parts) and (parts.is_bounded or self._few_parts):
            groups = parts | beam.GroupByKey()
        else:
            groups = parts | beam.CombinePerKey(PartsFn(self._merge))
        merge = beam.ParDo(_MergeGroupFn(merge_parts))
        return groups | "Merge" >> merge.with_output_types(pair_type)


def _shelved(element: tuple[Any, SummaryTable], shelf: Shelf) -> tuple[Any, Any]:
    key, part = element
    return key, shelf.put(part)


def _merged_from_shelf(shelf: Shelf, merge: Merge, sent: Iterable[Any]) -> Any:
    return merge(shelf.take_all(sent))


def merged_copy(parts: Iterable[Any]) -> Any:
    """A `Merge` for things that `merge` in place."""
    remaining = iter(parts)
    merged = copy.deepcopy(next(remaining))
    for part in remaining:
        merged.merge(part)
    return merged


def fans_out(pcoll: beam.PCollection, fanout: int) -> bool:
    if fanout == 1:
        return False
    if not is_shardable(pcoll):
        warn_of_idle_fanout()
        return False
    return True


def warn_of_idle_fanout() -> None:
    warn("fanout has no effect where windows merge or can fire more than once")


def fan_out(
    pairs: beam.PCollection,
    fn: beam.CombineFn,
    fanout: int | None,
) -> tuple[beam.PCollection, beam.CombineFn]:
    """Combines each key in `fanout` groups. Returns what is left to combine, and its CombineFn.

    Beam's own fanout refuses sliding windows. Where a window can fire twice there is none: a second
    stage would count accumulated panes again, and change what a count trigger counts.
    """
    if fanout is None or not fans_out(pairs, fanout):
        return pairs, fn
    return _in_groups(pairs, fanout, beam.CombinePerKey(_FirstStageFn(fn))), _LastStageFn(fn)


def _in_groups(
    pairs: beam.PCollection, fanout: int, combine: beam.PTransform, pair_type: Any = None
) -> beam.PCollection:
    """Applies a step for each key to `fanout` random groups of each. Both sides may have a type."""
    spread = beam.ParDo(_SpreadFn(fanout))
    gather = beam.Map(_without_number)
    if pair_type is not None:
        spread = spread.with_output_types(_numbered(pair_type))
        gather = gather.with_output_types(pair_type)
    return pairs | "Shard" >> spread | "CombineShards" >> combine | "Unshard" >> gather


def per_key(pairs: beam.PCollection, fn: beam.CombineFn, fanout: int | None) -> beam.PCollection:
    """`beam.CombinePerKey`, with our fanout."""
    pairs, fn = fan_out(pairs, fn, fanout)
    return pairs | "Combine" >> beam.CombinePerKey(fn)


def globally(
    pcoll: beam.PCollection,
    fn: beam.CombineFn,
    defaults: bool = True,
) -> beam.CombineGlobally:
    """The step that combines a whole window. Only the global one has a result without input."""
    step = beam.CombineGlobally(fn)
    return step if defaults and pcoll.windowing.is_default() else step.without_defaults()


# To be spread, (key, value) becomes ((key, number), value) for a while.


def _numbered(pair_type: Any) -> Any:
    key_type, value_type = pair_type.tuple_types
    return beam.typehints.KV[beam.typehints.Tuple[key_type, int], value_type]


class _SpreadFn(beam.DoFn):
    """Gives all of a bundle's elements one random number."""

    def __init__(self, fanout: int) -> None:
        self._fanout = fanout

    def start_bundle(self) -> None:
        self._number = random.randrange(self._fanout)

    def process(self, element: tuple[Any, Any]) -> Iterator[tuple[tuple[Any, int], Any]]:
        key, value = element
        yield (key, self._number), value


def _with_window(element: Any, window: Any = beam.DoFn.WindowParam) -> tuple[tuple[Any, int], Any]:
    key, value = element
    return (key, window.max_timestamp().micros), value


def _without_number(element: Any) -> tuple[Any, Any]:
    (key, _), value = element
    return key, value


class _MergeGroupFn(beam.DoFn):
    def __init__(self, merge: Merge) -> None:
        self._merge = merge

    def process(self, group: Any) -> Iterator[Any]:
        """Nothing for an empty pane. The parts may be readable only once."""
        key, parts = group
        remaining = iter(parts)
        for first in remaining:
            yield key, self._merge(itertools.chain([first], remaining))


class _StageFn(beam.CombineFn):
    """One half of another CombineFn."""

    def __init__(self, fn: beam.CombineFn) -> None:
        self._fn = fn

    def create_accumulator(self) -> Any:
        return self._fn.create_accumulator()

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return self._fn.merge_accumulators(accumulators)

    def compact(self, accumulator: Any) -> Any:
        return self._fn.compact(accumulator)


class _FirstStageFn(_StageFn):
    """From inputs to an accumulator."""

    def add_input(self, accumulator: Any, element: Any) -> Any:
        return self._fn.add_input(accumulator, element)

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator


class _LastStageFn(_StageFn):
    """From accumulators to the output."""

    def add_input(self, accumulator: Any, element: Any) -> Any:
        return self._fn.merge_accumulators([accumulator, element])

    def extract_output(self, accumulator: Any) -> Any:
        return self._fn.extract_output(accumulator)
