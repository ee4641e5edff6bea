"""The handlers and the sparse aggregation across Beam workers."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam

from beam_quantiles.boosted_trees import stats
from beam_quantiles.boosted_trees.handler_splits import Splits
from beam_quantiles.boosted_trees.handlers import InequalitySplitHandler, without_batches
from beam_quantiles.errors import UsageError, check_integer
from beam_quantiles.steps import combining


class Round(NamedTuple):
    """A round's splits, and the handler as the next round finds it."""

    splits: Splits
    handler: InequalitySplitHandler


def _call(function: Callable[..., Any], batch: Any, **options: Any) -> Any:
    """A batch holds the function's arguments, as a dict or a tuple."""
    if isinstance(batch, Mapping):
        return function(**batch, **options)
    return function(*batch, **options)


def _handler_of(state: Any) -> Any:
    return state.handler if isinstance(state, Round) else state


class _UpdateFn(beam.DoFn):
    def start_bundle(self) -> None:
        self._handler: Any = None

    def process(self, batch: Any, state: Any) -> None:
        self._handler = self._handler or without_batches(_handler_of(state))
        _call(self._handler.update_stats, batch)

    def finish_bundle(self) -> Iterator[Any]:
        if self._handler:
            yield beam.window.GlobalWindows.windowed_value((0, self._handler))


def _end_round(_: None, state: Any, gathered: Iterable[tuple[int, Any]], class_id: int) -> Round:
    handler = copy.deepcopy(_handler_of(state))
    for _key, others in gathered:
        handler.merge(others)
    return Round(handler.make_splits(class_id), handler)


class SplitHandlerRound(beam.PTransform):
    """Batches in; one `(splits, handler)` out.

    A batch holds the arguments of `update_stats`, as a tuple or a dict.

    Args:
        handler: A handler, which stays unchanged, or the PCollection that the round before gave.
        class_id: As for `make_splits`.
        fanout: The number of shards that the workers' states are first merged in.

    Example:
        first = batches | "First" >> SplitHandlerRound(DenseSplitHandler(num_quantiles=16))
        second = batches | "Second" >> SplitHandlerRound(first)
    """

    def __init__(self, handler: Any, class_id: int = -1, *, fanout: int | None = None) -> None:
        super().__init__()
        if not isinstance(handler, InequalitySplitHandler | beam.PCollection):
            raise UsageError(
                f"expected a split handler or the round before, not {type(handler).__name__}"
            )
        if isinstance(handler, beam.PCollection):
            self._state = beam.pvalue.AsSingleton(handler)
        else:
            self._state = copy.deepcopy(handler)
        self._class_id = class_id
        self._fanout = combining.check_fanout(fanout)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        if not batches.windowing.is_default():
            raise UsageError("a handler's round takes batches in the global window")
        update = beam.ParDo(_UpdateFn(), self._state).with_output_types(tuple[int, Any])
        merged = (
            batches | "Update" >> update | combining.Merged(combining.merged_copy, self._fanout)
        )
        end = beam.Map(_end_round, self._state, beam.pvalue.AsIter(merged), self._class_id)
        once = batches.pipeline | "Once" >> beam.Create([None])
        return once | "MakeSplits" >> end.with_output_types(Any)


def _gather(batch: Any, max_splits: int, num_buckets: int) -> tuple[int, Any]:
    return 0, _call(stats.gathered, batch, max_splits=max_splits, num_buckets=num_buckets)


def _summarise(element: tuple[int, list[Any]]) -> Iterable[Any]:
    return map(stats.summarised, element[1])


class SparseAggregateStats(beam.PTransform):
    """Batches in; what `sparse_aggregate_stats` gives for all their rows out, once for each window.

    A batch holds that function's first six arguments, as a tuple or a dict, with rows numbered from
    0.

    Example:
        summary = batches | SparseAggregateStats(max_splits=7, num_buckets=64)
    """

    def __init__(self, max_splits: int, num_buckets: int, *, fanout: int | None = None) -> None:
        super().__init__()
        self._sizes = (
            check_integer("max_splits", max_splits, 1),
            check_integer("num_buckets", num_buckets, 1),
        )
        self._fanout = combining.check_fanout(fanout)

    def expand(self, batches: beam.PCollection) -> beam.PCollection:
        partials = batches | "Gather" >> beam.Map(_gather, *self._sizes)
        merged = combining.per_key(partials, combining.PartsFn(combining.merged_copy), self._fanout)
        return merged | "Summarise" >> beam.FlatMap(_summarise)
