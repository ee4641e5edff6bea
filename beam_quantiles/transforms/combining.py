"""How partial results meet: the shape that all our CombineFns share, and fanout."""

import copy
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger

from beam_quantiles.errors import check_integer
from beam_quantiles.transforms import coders  # noqa: F401, registers them


class MergingFn(beam.CombineFn):
    """A CombineFn whose accumulators merge in place."""

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        remaining = iter(accumulators)
        first = next(remaining, None)
        merged = self.create_accumulator() if first is None else first
        for accumulator in remaining:
            merged.merge(accumulator)
        return merged


class PartsFn(beam.CombineFn):
    """Merges partial results many at a time, with `merge(parts)`.

    Gives a list of one, or of none for an empty pane.
    """

    def __init__(self, merge: Callable[[Iterable[Any]], Any]) -> None:
        self._merge = merge

    def create_accumulator(self) -> list[Any]:
        return []

    def add_input(self, accumulator: list[Any], part: Any) -> list[Any]:
        accumulator.append(part)
        return self.compact(accumulator) if len(accumulator) > 32 else accumulator

    def merge_accumulators(self, accumulators: Iterable[list[Any]]) -> list[Any]:
        parts = (part for accumulator in accumulators for part in accumulator)
        return functools.reduce(self.add_input, parts, self.create_accumulator())

    def compact(self, accumulator: list[Any]) -> list[Any]:
        return [self._merge(accumulator)] if len(accumulator) > 1 else accumulator

    def extract_output(self, accumulator: list[Any]) -> list[Any]:
        return self.compact(accumulator)


class Merged(beam.PTransform):
    """(key, part) in, of which each bundle has few for a key; (key, `merge(parts)`) out for each
    window and pane.

    A stream's parts are merged as they come, unless their number is `small`. Others are only
    grouped, so that no element is larger than one of them.
    """

    def __init__(
        self, merge: Callable[[Iterable[Any]], Any], fanout: int | None, small: bool = False
    ) -> None:
        super().__init__()
        self._merge, self._fanout, self._small = merge, fanout or 1, small

    def expand(self, parts: beam.PCollection) -> beam.PCollection:
        kind = parts.element_type
        if self._fanout > 1 and is_shardable(parts):
            parts |= "Shard" >> beam.ParDo(_ShardFn(self._fanout)).with_output_types(
                _with_number(kind)
            )
            parts = (
                parts
                | "Shards" >> Merged(self._merge, None)
                | beam.Map(_unshard).with_output_types(kind)
            )
        if parts.is_bounded and is_shardable(parts) and not parts.windowing.is_default():
            # All windows of one key would meet on one worker, and the local runner takes their
            # number squared.
            parts |= "ByWindow" >> beam.Map(_by_window).with_output_types(_with_number(kind))
            step = beam.FlatMap(
                lambda group, merge: _merge_group(_unshard(group), merge), self._merge
            )
            return parts | beam.GroupByKey() | "Merge" >> step.with_output_types(kind)
        if fires_once(parts) and (parts.is_bounded or self._small):
            parts |= beam.GroupByKey()
        else:
            parts |= beam.CombinePerKey(PartsFn(self._merge))
        return parts | "Merge" >> beam.FlatMap(_merge_group, self._merge).with_output_types(kind)


def _with_number(pair_type: Any) -> Any:
    """The type of ((key, number), value), from that of (key, value)."""
    key_type, value_type = pair_type.tuple_types
    return beam.typehints.KV[beam.typehints.Tuple[key_type, int], value_type]


def merged_copy(parts: Iterable[Any]) -> Any:
    """For things that `merge` in place."""
    remaining = iter(parts)
    merged = copy.deepcopy(next(remaining))
    for part in remaining:
        merged.merge(part)
    return merged


def on_dask(pipeline: beam.Pipeline) -> bool:
    """That runner has no `Impulse`, and puts tagged outputs among the main ones."""
    return "Dask" in type(pipeline.runner).__name__


def once(pipeline: beam.Pipeline, label: str) -> beam.PCollection:
    """One element, for a step that runs once."""
    return pipeline | label >> (beam.Create([b""]) if on_dask(pipeline) else beam.Impulse())


def check_fanout(fanout: int | None) -> int | None:
    return None if fanout is None else check_integer("fanout", fanout, 1)


def fires_once(pcoll: beam.PCollection) -> bool:
    return (
        pcoll.windowing.triggerfn == trigger.DefaultTrigger()
        and pcoll.windowing.allowed_lateness == 0
    )


def is_shardable(pcoll: beam.PCollection) -> bool:
    """Whether it makes no difference to windows and panes which elements are combined under one
    key.
    """
    return fires_once(pcoll) and not pcoll.windowing.windowfn.is_merging()


def fan_out(
    keyed: beam.PCollection, fn: beam.CombineFn, fanout: int | None
) -> tuple[beam.PCollection, beam.CombineFn]:
    """Combines each key in `fanout` shards.

    Returns what is left to combine, and the CombineFn that does it.

    Beam's own fanout refuses sliding windows. Where a window can fire twice there is none: a second
    stage would count accumulated panes again, and change what a count trigger counts.
    """
    if (fanout or 1) == 1 or not is_shardable(keyed):
        return keyed, fn
    shards = (
        keyed
        | "Shard" >> beam.ParDo(_ShardFn(fanout or 1))
        | "CombineShards" >> beam.CombinePerKey(_Stage(fn, True))
    )
    return shards | "Unshard" >> beam.Map(_unshard), _Stage(fn, False)


def per_key(keyed: beam.PCollection, fn: beam.CombineFn, fanout: int | None) -> beam.PCollection:
    keyed, fn = fan_out(keyed, fn, fanout)
    return keyed | "Combine" >> beam.CombinePerKey(fn)


def globally(
    pcoll: beam.PCollection, fn: beam.CombineFn, defaults: bool = True
) -> beam.CombineGlobally:
    """The step that combines a whole window; on empty input it has a result only in the global
    window.
    """
    step = beam.CombineGlobally(fn)
    return step if defaults and pcoll.windowing.is_default() else step.without_defaults()


class _ShardFn(beam.DoFn):
    def __init__(self, fanout: int) -> None:
        self._fanout = fanout

    def start_bundle(self) -> None:
        self._shard = random.randrange(self._fanout)

    def process(self, element: tuple[Any, Any]) -> Iterator[tuple[tuple[Any, int], Any]]:
        yield (element[0], self._shard), element[1]


def _merge_group(element: Any, merge: Callable[[Iterable[Any]], Any]) -> Iterator[Any]:
    parts = iter(element[1])
    for first in parts:
        yield element[0], merge(itertools.chain([first], parts))


def _by_window(element: Any, window: Any = beam.DoFn.WindowParam) -> tuple[tuple[Any, int], Any]:
    return (element[0], window.max_timestamp().micros), element[1]


def _unshard(element: Any) -> tuple[Any, Any]:
    return element[0][0], element[1]


class _Stage(beam.CombineFn):
    """One half of a combine: from inputs to an accumulator, or from accumulators to the output."""

    def __init__(self, fn: beam.CombineFn, first: bool) -> None:
        self._fn, self._first = fn, first

    def create_accumulator(self) -> Any:
        return self._fn.create_accumulator()

    def add_input(self, accumulator: Any, element: Any) -> Any:
        if self._first:
            return self._fn.add_input(accumulator, element)
        return self._fn.merge_accumulators([accumulator, element])

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        return self._fn.merge_accumulators(accumulators)

    def compact(self, accumulator: Any) -> Any:
        return self._fn.compact(accumulator)

    def extract_output(self, accumulator: Any) -> Any:
        return accumulator if self._first else self._fn.extract_output(accumulator)
