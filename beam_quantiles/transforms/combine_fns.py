"""The CombineFns: of values, of tables, and of gradients."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import apache_beam as beam
import numpy as np

from beam_quantiles.api.arrays import ArraySummaries, Weighted, evenly_spaced
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.gradient_stats import GradientStats, SparseStats
from beam_quantiles.api.quantile_array import QuantileArray
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import as_mapping, is_table
from beam_quantiles.columns.gathering import Gatherer, width_of
from beam_quantiles.columns.names import Names
from beam_quantiles.columns.special import Special
from beam_quantiles.columns.values import TIMES
from beam_quantiles.errors import UsageError, check_tails
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.sketch import entries, few, few_rows
from beam_quantiles.sketch.options import ABSENT_BY_DEFAULT, Options
from beam_quantiles.steps.display import display
from beam_quantiles.steps.waiting import Accumulator, WaitingFn
from beam_quantiles.trees import small_batches
from beam_quantiles.trees.small_batches import SEQUENCES, Call

_MOST_WAITING_VALUES = 1 << 18  # in all the elements of one accumulator
_SMALL = 64  # the most values of an array, or rows of a table, that waits
_SMALL_CALL = 2_048  # the most values in a call of `add` that waits
_MUTABLE = frozenset({list, np.ndarray})
_SCALARS = (int, float, np.number, type(None), *TIMES)
_COMMON_SCALARS = frozenset({float, int, np.float64, np.float32, np.int64})
_AS_IN_PYTHON = (np.dtype(np.float64), np.dtype(np.int64))

_OfValues = TypeVar("_OfValues", QuantileSummary, ArraySummaries)
_Stats = TypeVar("_Stats", GradientStats, SparseStats)


def _most_raw_at(epsilon: float) -> int:
    """About so many values are their own exact summary."""
    return int(min(4 * entries.exact_up_to(epsilon), WaitingFn._most_waiting))


class _ValuesFn(WaitingFn[_OfValues]):
    """What waits is single values, each alone or in a tuple with its weight."""

    _pooled = True

    def __init__(self, epsilon: float | None, tails: float | None = None) -> None:
        super().__init__()
        self._epsilon = QuantileSummary(epsilon).epsilon
        self._tails = check_tails(tails)
        self._most_raw = _most_raw_at(self._epsilon)

    def add_input(self, accumulator: Accumulator, element: Any) -> Accumulator:
        if type(element) not in _COMMON_SCALARS:
            if type(element) is not Weighted or not _COMMON_SCALARS.issuperset(map(type, element)):
                return self._add_other(accumulator, element)
            element = element[:]  # a plain tuple, which is pickled far faster
        waiting = accumulator[0]
        waiting.append(element)
        if len(waiting) >= self._most_waiting:
            self._flush(accumulator)
        return accumulator

    def _add_other(self, accumulator: Accumulator, element: Any) -> Accumulator:
        if isinstance(element, Weighted):
            values, weights = element
            if isinstance(values, _SCALARS) and isinstance(weights, _SCALARS):
                return self._wait(accumulator, [(values, weights)])
            self._summary(accumulator).add(values, weights)
        elif isinstance(element, _SCALARS):
            return self._wait(accumulator, [element])
        elif isinstance(element, QuantileSummary):
            self._flush(accumulator)
            self._take_summary(accumulator, element)
        else:
            _check_no_pairs(element, self._pooled)
            singles = _as_singles(element) if self._pooled else None
            if singles:
                return self._wait(accumulator, singles)
            self._summary(accumulator).add(element)
        return accumulator

    def _take_summary(self, accumulator: Accumulator, summary: QuantileSummary) -> None:
        raise UsageError("Quantiles takes numbers and arrays; ask a summary for its own quantiles")

    def _add_all(self, summary: _OfValues, waiting: list[Any]) -> None:
        summary.add(*_values_and_weights(waiting))

    def _as_few(self, accumulator: Accumulator) -> few.Few | None:
        waiting = self._only_few(accumulator)
        if not waiting:
            return None
        return (
            few.of(*_values_and_weights(waiting)) if type(waiting[0]) is tuple else few.of(waiting)
        )


def _check_no_pairs(element: Any, is_pooled: bool) -> None:
    """A list may be a batch of such elements, unless each position of a row has its own summary."""
    first = element[0] if is_pooled and isinstance(element, list) and element else element
    if isinstance(first, tuple) and len(first) == 2:
        raise UsageError(
            f"{first!r:.60} may be a value and its weight, or two values; "
            "pass Weighted(values, weights) for the first, and a list for the second"
        )


def _as_singles(element: Any) -> list[Any] | None:
    """The values of a small list or array of plain numbers."""
    if type(element) is list and len(element) <= _SMALL:
        return element if _COMMON_SCALARS.issuperset(map(type, element)) else None
    if type(element) is np.ndarray and element.size <= _SMALL:
        if element.dtype in _AS_IN_PYTHON:
            return list(element.ravel().tolist())
        return list(element.flat) if element.dtype.type in _COMMON_SCALARS else None
    return None


def _values_and_weights(waiting: list[Any]) -> tuple[list[Any], list[Any] | None]:
    classes = set(map(type, waiting))
    if tuple not in classes:
        return waiting, None
    if len(classes) > 1:
        waiting = [item if type(item) is tuple else (item, 1) for item in waiting]
    values = [value for value, _ in waiting]
    weights = [weight for _, weight in waiting]
    return values, None if weights.count(1) == len(weights) else weights


@beam.typehints.with_output_types(QuantileSummary)
class QuantileSummaryCombineFn(_ValuesFn[QuantileSummary]):
    """Numbers, arrays, `Weighted` ones or other summaries in; one `QuantileSummary` out.

    Summaries that come in keep their own `epsilon` and `tails`, unless a coarser one is given here.

    Example:
        summary = latencies | beam.CombineGlobally(bq.QuantileSummaryCombineFn(tails=0.01))
    """

    def __init__(self, epsilon: float | None = None, tails: float | None = None) -> None:
        super().__init__(epsilon, tails)
        self._given_epsilon = epsilon

    def extract_output(self, accumulator: Accumulator) -> QuantileSummary:
        values = self._as_few(accumulator)
        if values:
            return QuantileSummary._of_few(values, self._epsilon, self._tails or entries.NO_TAILS)
        return copy.copy(self._whole(accumulator))  # as under accumulating panes more may be added

    def display_data(self) -> dict[str, Any]:
        return display({"epsilon": self._epsilon, "tails": self._tails})

    def _empty(self) -> QuantileSummary:
        return QuantileSummary(self._epsilon, self._tails)

    def _take_summary(self, accumulator: Accumulator, summary: QuantileSummary) -> None:
        self._take(accumulator, summary)

    def _merged(self, summary: QuantileSummary, other: QuantileSummary) -> QuantileSummary:
        if _is_empty(summary):
            epsilon = other.epsilon if self._given_epsilon is None else self._epsilon
            summary = QuantileSummary(epsilon, self._tails or other.tails)
        elif _is_empty(other):  # such as that of an empty pane, which promises nothing of any value
            return summary
        summary.merge(other)
        return summary


def _is_empty(summary: QuantileSummary) -> bool:
    return not (summary.count or summary.missing or summary.invalid_weights)


class QuantilesFn(_ValuesFn[ArraySummaries]):
    """Gives a list of one array, or of none for an empty pane."""

    def __init__(self, num_buckets: int, epsilon: float | None, pooled: bool) -> None:
        super().__init__(epsilon_for(num_buckets, epsilon))
        self._num_buckets = int(num_buckets)
        self._pooled = bool(pooled)

    def extract_output(self, accumulator: Accumulator) -> Any:
        if not any(accumulator):
            return []
        values = self._as_few(accumulator)
        if values:
            found = values.quantiles(evenly_spaced(self._num_buckets))
        else:
            found = self._whole(accumulator).quantiles(self._num_buckets)
        return [found.view(QuantileArray)]

    def or_zeros(self, results: list[np.ndarray]) -> list[np.ndarray]:
        return results or [self._empty().quantiles(self._num_buckets).view(QuantileArray)]

    def display_data(self) -> dict[str, Any]:
        return {
            "num_buckets": self._num_buckets,
            "epsilon": self._epsilon,
            "reduce_instance_dims": self._pooled,
        }

    def _empty(self) -> ArraySummaries:
        return ArraySummaries(self._epsilon, self._pooled)


@beam.typehints.with_output_types(FeatureSummaries)
class FeatureSummariesCombineFn(WaitingFn[FeatureSummaries]):
    """Rows, tables or summaries in; one `FeatureSummaries` out, whose arguments it takes.

    Summaries that come in keep their own `epsilon` and `tails`. All columns go into one
    accumulator. `Summarize` spreads a wide table over many.

    Example:
        by_user = pairs | beam.CombinePerKey(bq.FeatureSummariesCombineFn(columns=["amount"]))
    """

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = ABSENT_BY_DEFAULT,
        categorical: Names = None,
        special: Special = None,
        tails: float | None = None,
    ) -> None:
        super().__init__()
        self._options = Options.checked(
            columns, weight, by, epsilon, absent, categorical, special, tails
        )
        self._given_epsilon = epsilon
        self._given_tails = tails
        self._most_raw = _most_raw_at(self._options.epsilon)
        self._used_fields = few_rows.used_fields(self._options)

    def add_input(self, accumulator: Accumulator, element: Any) -> Accumulator:
        waiting = accumulator[0]
        if type(element) is dict:
            waiting.append(element)
        elif isinstance(element, FeatureSummaries):
            self._take(accumulator, self._by_our_keys(element))
            return accumulator
        elif is_table(element):
            waiting.append(element)
            if len(element) > _SMALL or len(waiting) > _SMALL * 4:
                self._flush(accumulator)
        else:
            waiting.append(dict(as_mapping(element)))

        # Rows may be wide, so now and then the newest tells how many of them fit.
        if not len(waiting) % _SMALL and waiting and self._are_enough(waiting):
            self._flush(accumulator)
        return accumulator

    def compact(self, accumulator: Accumulator) -> Accumulator:
        """Only dicts are packed as they are, and of those only the fields that are used."""
        waiting = accumulator[0]
        if not few_rows.are_small(waiting, self._used_fields):
            self._flush(accumulator)
        elif self._used_fields:
            waiting[:] = few_rows.narrowed(waiting, self._used_fields)
        return super().compact(accumulator)

    def extract_output(self, accumulator: Accumulator) -> Any:
        rows = self._only_few(accumulator)
        plain = rows and few_rows.of(list(rows), self._options)
        if plain:
            return FeatureSummaries._of_few(plain)

        summaries = self._whole(accumulator)
        options = summaries._options
        if not summaries:
            summaries = FeatureSummaries._of(options, summaries._table)
            summaries._add_batch(Batch([]))  # lists the named columns even if no row came
            return summaries
        options = options.promising(self._given_epsilon, self._given_tails)
        summaries = FeatureSummaries._of(options, summaries._table)  # which later rows leave alone
        if any(name not in summaries for name in options.columns or ()):
            summaries._add_batch(Batch([]))
        return summaries

    def display_data(self) -> dict[str, Any]:
        return display(self._options.arguments())

    def _empty(self) -> FeatureSummaries:
        return FeatureSummaries(**self._options.arguments())

    def _add_all(self, summary: FeatureSummaries, waiting: list[Any]) -> None:
        gatherer = Gatherer()
        for element in waiting:
            if not gatherer.takes_quietly(element):
                for batch in gatherer.add(element):
                    summary._add_batch(batch)
        for batch in gatherer.drain():
            summary._add_batch(batch)

    def _are_enough(self, waiting: list[Any]) -> bool:
        width = width_of(waiting[-1]) if type(waiting[-1]) is dict else 1
        return len(waiting) >= self._most_waiting or len(waiting) * width > _MOST_WAITING_VALUES

    def _by_our_keys(self, summaries: FeatureSummaries) -> FeatureSummaries:
        summaries._table.coverage.check_not_accumulating()
        by = self._options.by  # without any, it takes the keys of what it meets
        has_finer_keys = by and set(by) < set(summaries.by)
        return summaries.roll_up(by) if has_finer_keys else summaries


class _StatsFn(WaitingFn[_Stats]):
    """What waits is small calls of `add`, each as a list of all its arguments."""

    _ARGUMENTS: tuple[str, ...]  # of `add`; the last two may be left out
    _most_raw = 16

    def __init__(self, stats_type: type[_Stats], **arguments: Any) -> None:
        super().__init__()
        self._stats_type: type[_Stats] = stats_type
        self._arguments = arguments
        self._empty()  # checks the arguments now

    def add_input(self, accumulator: Accumulator, element: Any) -> Accumulator:
        if type(element) is not tuple:
            if isinstance(element, self._stats_type):
                self._take(accumulator, element)
                return accumulator
            if isinstance(element, Mapping):
                return self._add_named(accumulator, element)
            element = tuple(element)
        num_left_out = len(self._ARGUMENTS) - len(element)
        size = self._size_of(element) if 0 <= num_left_out <= 2 else math.inf
        if size <= _SMALL_CALL:
            # As copies, since a caller may fill the same arrays again.
            call = [each.copy() if type(each) in _MUTABLE else each for each in element]
            call += [None] * num_left_out
            waiting = accumulator[0]
            waiting.append(call)
            if len(waiting) >= self._most_waiting or len(waiting) * size > _MOST_WAITING_VALUES:
                self._flush(accumulator)
            return accumulator
        self._add_one(self._summary(accumulator), element)
        return accumulator

    def extract_output(self, accumulator: Accumulator) -> Any:
        """A copy, as under accumulating panes more may be added."""
        return self._merged(self._empty(), self._whole(accumulator))

    def display_data(self) -> dict[str, Any]:
        arguments = self._arguments.items()
        return {name: value for name, value in arguments if isinstance(value, int | str)}

    def _size_of(self, call: Call) -> float:
        """Roughly its number of values. Infinite if its arguments are no plain arrays."""
        raise NotImplementedError

    def _add_one(self, stats: _Stats, call: Call) -> None:
        stats.add(*call)

    def _empty(self) -> _Stats:
        return self._stats_type(**self._arguments)

    def _add_named(self, accumulator: Accumulator, arguments: Mapping[str, Any]) -> Accumulator:
        if set(self._ARGUMENTS[:-2]) <= arguments.keys() <= set(self._ARGUMENTS):
            return self.add_input(accumulator, tuple(map(arguments.get, self._ARGUMENTS)))
        self._summary(accumulator).add(**arguments)  # which says what is wrong
        return accumulator

    def _add_joined(self, stats: _Stats, calls: Sequence[Call], join: Callable[..., Call]) -> None:
        """Calls that cannot be made as one are made in turn, so an error is of its own call."""
        try:
            if calls:
                stats.add(*join(calls))
        except (ValueError, TypeError):
            for call in calls:
                self._add_one(stats, call)


@beam.typehints.with_output_types(GradientStats)
class GradientStatsCombineFn(_StatsFn[GradientStats]):
    """One `GradientStats` out, whose arguments it takes.

    Each element holds the arguments of `GradientStats.add` as a tuple or a dict, or is a
    `GradientStats`. It may also describe one row: its buckets, its gradient and its hessian.

    Example:
        batches | beam.CombineGlobally(bq.GradientStatsCombineFn(1, 20, 256)) | bq.BestSplits()
    """

    _ARGUMENTS = ("buckets", "gradients", "hessians", "nodes", "weights")

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_buckets: int,
        logits: int = 1,
        hessian: str = "diagonal",
    ) -> None:
        sizes = {"num_nodes": num_nodes, "num_features": num_features, "num_buckets": num_buckets}
        super().__init__(GradientStats, **sizes, logits=logits, hessian=hessian)

    def _size_of(self, call: Call) -> float:
        buckets = call[0]
        if type(buckets) not in SEQUENCES:
            return math.inf
        if _is_one_row(buckets):
            return len(buckets)
        return len(buckets) * (self._arguments["num_features"] + 1)

    def _add_one(self, stats: GradientStats, call: Call) -> None:
        if np.ndim(call[0]) == 1:
            call = tuple(None if argument is None else [argument] for argument in call)
        stats.add(*call)

    def _add_all(self, summary: GradientStats, waiting: list[Call]) -> None:
        rows = [call for call in waiting if _is_one_row(call[0])]
        self._add_joined(summary, rows, small_batches.of_dense_rows)
        if len(rows) < len(waiting):
            batches = [call for call in waiting if not _is_one_row(call[0])]
            self._add_joined(summary, batches, small_batches.of_dense_batches)


def _is_one_row(buckets: Any) -> bool:
    if type(buckets) is np.ndarray:
        return buckets.ndim == 1
    return not buckets or type(buckets[0]) not in SEQUENCES


@beam.typehints.with_output_types(SparseStats)
class SparseStatsCombineFn(_StatsFn[SparseStats]):
    """One `SparseStats` out, whose arguments it takes.

    Each element holds the arguments of `SparseStats.add` as a tuple or a dict, or is a
    `SparseStats`.

    Example:
        batches | beam.CombineGlobally(bq.SparseStatsCombineFn(1, 10**6, 256)) | bq.BestSplits()
    """

    _ARGUMENTS = ("rows", "features", "buckets", "gradients", "hessians", "nodes", "weights")
    _most_waiting = 1_024  # as each holds several arrays, more would not stay in the cache

    def __init__(
        self,
        num_nodes: int,
        num_features: int,
        num_buckets: int,
        logits: int = 1,
        hessian: str = "diagonal",
        absent: str = "missing",
        zero_buckets: Any = None,
    ) -> None:
        sizes = {"num_nodes": num_nodes, "num_features": num_features, "num_buckets": num_buckets}
        super().__init__(
            SparseStats,
            **sizes,
            logits=logits,
            hessian=hessian,
            absent=absent,
            zero_buckets=zero_buckets,
        )

    def _size_of(self, call: Call) -> float:
        rows = call[0]
        gradients = call[3]
        if type(rows) not in SEQUENCES or type(gradients) not in SEQUENCES:
            return math.inf
        return 3 * (len(rows) + len(gradients))

    def _add_all(self, summary: SparseStats, waiting: list[Call]) -> None:
        self._add_joined(summary, waiting, small_batches.of_sparse_batches)
