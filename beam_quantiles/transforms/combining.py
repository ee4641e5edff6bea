"""How partial results meet: the shape that all our CombineFns share, and fanout."""

import functools
import pickle
import random
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms import trigger

from beam_quantiles.core.errors import check_integer


class MergingFn(beam.CombineFn):
    """A CombineFn whose accumulators merge in place."""

    def merge_accumulators(self, accumulators: Iterable[Any]) -> Any:
        remaining = iter(accumulators)
        first = next(remaining, None)
        merged = self.create_accumulator() if first is None else first
        for accumulator in remaining:
            merged.merge(accumulator)
        return merged


class PackedFn(beam.CombineFn):
    """Merges pickled partial results. They wait as bytes, which take a fraction of the objects' memory."""

    def create_accumulator(self) -> list[bytes]:
        return []

    def add_input(self, accumulator: list[bytes], packed: bytes) -> list[bytes]:
        accumulator.append(packed)
        due = len(accumulator) > 64 or sum(map(len, accumulator)) > 4 * len(accumulator[0]) + (1 << 16)
        return self.compact(accumulator) if due else accumulator

    def merge_accumulators(self, accumulators: Iterable[list[bytes]]) -> list[bytes]:
        parts = (packed for accumulator in accumulators for packed in accumulator)
        return functools.reduce(self.add_input, parts, self.create_accumulator())

    def compact(self, accumulator: list[bytes]) -> list[bytes]:
        if len(accumulator) < 2:
            return accumulator
        merged = pickle.loads(accumulator[0])
        for packed in accumulator[1:]:
            merged.merge(pickle.loads(packed))
        return [pickle.dumps(merged)]

    def extract_output(self, accumulator: list[bytes]) -> bytes:
        return self.compact(accumulator)[0]


def check_fanout(fanout: int | None) -> int | None:
    return None if fanout is None else check_integer("fanout", fanout, 1)


def accumulates(pcoll: beam.PCollection) -> bool:
    return bool(pcoll.windowing.accumulation_mode == trigger.AccumulationMode.ACCUMULATING)


def fires_once(pcoll: beam.PCollection) -> bool:
    return pcoll.windowing.triggerfn == trigger.DefaultTrigger() and pcoll.windowing.allowed_lateness == 0


def fan_out(keyed: beam.PCollection, fn: beam.CombineFn, fanout: int | None) -> tuple[beam.PCollection, beam.CombineFn]:
    """Combines each key in `fanout` shards. Returns what is left to combine, and the CombineFn that does it.

    Beam's own fanout refuses sliding windows. Where a window can fire twice there is none: a second stage would
    count accumulated panes again, and change what a count trigger counts.
    """
    if (fanout or 1) == 1 or not fires_once(keyed):
        return keyed, fn
    shards = (
        keyed | "Shard" >> beam.ParDo(_ShardFn(fanout or 1)) | "CombineShards" >> beam.CombinePerKey(_Stage(fn, True))
    )
    return shards | "Unshard" >> beam.Map(_unshard), _Stage(fn, False)


def per_key(keyed: beam.PCollection, fn: beam.CombineFn, fanout: int | None) -> beam.PCollection:
    keyed, fn = fan_out(keyed, fn, fanout)
    return keyed | "Combine" >> beam.CombinePerKey(fn)


def globally(pcoll: beam.PCollection, fn: beam.CombineFn, defaults: bool = True) -> beam.CombineGlobally:
    """The step that combines a whole window; on empty input it has a result only in the global window."""
    step = beam.CombineGlobally(fn)
    return step if defaults and pcoll.windowing.is_default() else step.without_defaults()


class _ShardFn(beam.DoFn):
    def __init__(self, fanout: int) -> None:
        self._fanout = fanout

    def start_bundle(self) -> None:
        self._shard = random.randrange(self._fanout)

    def process(self, element: tuple[Any, Any]) -> Iterator[tuple[tuple[Any, int], Any]]:
        yield (element[0], self._shard), element[1]


def _unshard(element: tuple[tuple[Any, int], Any]) -> tuple[Any, Any]:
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
