"""The CombineFns: of values, of tables, and of gradients."""

import copy
from collections.abc import Iterable, Mapping
from typing import Any, Self

import apache_beam as beam
import numpy as np

from beam_quantiles.api.arrays import ArraySummaries, Weighted
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.gradient_stats import GradientStats, SparseStats
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.columns.names import Names
from beam_quantiles.columns.special import Special
from beam_quantiles.errors import UsageError, check_tails
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.sketch.options import ABSENT_BY_DEFAULT, Options
from beam_quantiles.steps import combining
from beam_quantiles.steps.display import display


class _TableAccumulator:
    """Summaries, and rows that wait until there are enough for a vectorised pass."""

    __slots__ = ("_gatherer", "_summaries")

    def __init__(self, summaries: FeatureSummaries) -> None:
        self._summaries = summaries
        self._gatherer = Gatherer(max_rows=4_096)

    def add(self, element: Any) -> Self:
        if isinstance(element, FeatureSummaries):
            element._table.coverage.check_not_accumulating()
            by = self._summaries.by  # without any, it takes the keys of what it meets
            has_finer_keys = by and set(by) < set(element.by)
            self._summaries.merge(element.roll_up(by) if has_finer_keys else element)
        else:
            for batch in self._gatherer.add(element):
                self._summaries._add_batch(batch)
        return self

    def merge(self, other: "_TableAccumulator") -> None:
        self._summaries.merge(other.summaries())

    def summaries(self) -> FeatureSummaries:
        for batch in self._gatherer.drain():
            self._summaries._add_batch(batch)
        return self._summaries

    def __reduce__(self) -> tuple[Any, ...]:
        return _TableAccumulator, (self.summaries(),)


@beam.typehints.with_output_types(FeatureSummaries)
class FeatureSummariesCombineFn(combining.MergingFn):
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
        ).arguments()
        self._given_epsilon = epsilon
        self._given_tails = tails

    def create_accumulator(self) -> _TableAccumulator:
        return _TableAccumulator(FeatureSummaries(**self._options))

    def add_input(self, accumulator: _TableAccumulator, element: Any) -> _TableAccumulator:
        return accumulator.add(element)

    def compact(self, accumulator: _TableAccumulator) -> _TableAccumulator:
        accumulator.summaries()
        return accumulator

    def extract_output(self, accumulator: _TableAccumulator) -> Any:
        summaries = accumulator.summaries()
        options = summaries._options
        if summaries:
            options = options.promising(self._given_epsilon, self._given_tails)
        summaries = FeatureSummaries._of(options, summaries._table)  # which later rows leave alone
        summaries._add_batch(Batch([]))  # lists the named columns even if no row came
        return summaries

    def display_data(self) -> dict[str, Any]:
        return display(self._options)


_SINGLES = 4_096
_SCALARS = (int, float, np.number, type(None))


def _check_no_pairs(element: Any, summary: QuantileSummary | ArraySummaries) -> None:
    """A list may be a batch of such elements, unless each position of a row has its own summary."""
    is_pooled = isinstance(summary, QuantileSummary) or summary.pooled
    first = element[0] if is_pooled and isinstance(element, list) and element else element
    if isinstance(first, tuple) and len(first) == 2 and type(element) is not Weighted:
        raise UsageError(
            f"{first!r:.60} may be a value and its weight, or two values; "
            "pass Weighted(values, weights) for the first, and a list for the second"
        )


class _ValueAccumulator:
    """A summary, and single values that wait until there are enough for one vectorised call."""

    __slots__ = ("_summary", "_values", "_weights", "is_fresh")

    def __init__(self, summary: QuantileSummary | ArraySummaries, is_fresh: bool = True) -> None:
        self.is_fresh = is_fresh
        self._summary: Any = summary
        self._values: list[Any] = []
        self._weights: list[Any] = []

    def add(self, element: Any) -> Self:
        self.is_fresh = False
        values, weights = element if isinstance(element, Weighted) else (element, 1)
        if isinstance(values, _SCALARS) and isinstance(weights, _SCALARS):
            self._values.append(values)
            self._weights.append(weights)
            if len(self._values) >= _SINGLES:
                self.summary()
        elif isinstance(element, QuantileSummary):
            self._summary.merge(element)
        else:
            _check_no_pairs(element, self._summary)
            self._summary.add(values, weights if isinstance(element, Weighted) else None)
        return self

    def merge(self, other: "_ValueAccumulator") -> None:
        self.is_fresh &= other.is_fresh
        other.merge_into(self._summary)

    def merge_into(self, summary: Any) -> None:
        summary.merge(self._summary)
        self._add_singles_to(summary)

    def summary(self) -> Any:
        self._add_singles_to(self._summary)
        self._values = []
        self._weights = []
        return self._summary

    def _add_singles_to(self, summary: Any) -> None:
        if self._values:
            is_unweighted = self._weights.count(1) == len(self._weights)
            summary.add(self._values, None if is_unweighted else self._weights)

    def __reduce__(self) -> tuple[Any, ...]:
        return _ValueAccumulator, (self.summary(), self.is_fresh)


class _SummaryFn(combining.MergingFn):
    def __init__(self, epsilon: float | None = None, tails: float | None = None) -> None:
        super().__init__()
        self._epsilon = QuantileSummary(epsilon).epsilon
        self._tails = check_tails(tails)

    def create_accumulator(self) -> _ValueAccumulator:
        return _ValueAccumulator(QuantileSummary(self._epsilon, self._tails))

    def add_input(self, accumulator: _ValueAccumulator, element: Any) -> _ValueAccumulator:
        return accumulator.add(element)

    def compact(self, accumulator: _ValueAccumulator) -> _ValueAccumulator:
        accumulator.summary()
        return accumulator

    def display_data(self) -> dict[str, Any]:
        return display({"epsilon": self._epsilon, "tails": self._tails})


@beam.typehints.with_output_types(QuantileSummary)
class QuantileSummaryCombineFn(_SummaryFn):
    """Numbers, arrays, `Weighted` ones or other summaries in; one `QuantileSummary` out.

    Summaries that come in keep their own `epsilon` and `tails`, unless a coarser one is given here.

    Example:
        summary = latencies | beam.CombineGlobally(bq.QuantileSummaryCombineFn(tails=0.01))
    """

    def __init__(self, epsilon: float | None = None, tails: float | None = None) -> None:
        super().__init__(epsilon, tails)
        self._given_epsilon = epsilon

    def add_input(self, accumulator: _ValueAccumulator, element: Any) -> _ValueAccumulator:
        if not isinstance(element, QuantileSummary):
            return accumulator.add(element)
        if _is_empty(accumulator.summary()):
            epsilon = element.epsilon if self._given_epsilon is None else self._epsilon
            accumulator = _ValueAccumulator(QuantileSummary(epsilon, self._tails or element.tails))
        # Such as that of an empty pane, which promises nothing about any value.
        elif _is_empty(element):
            return accumulator
        return accumulator.add(element)

    def merge_accumulators(self, accumulators: Iterable[_ValueAccumulator]) -> _ValueAccumulator:
        remaining = iter(accumulators)
        merged = next(remaining, None) or self.create_accumulator()
        for accumulator in remaining:
            merged = self.add_input(merged, accumulator.summary())
        return merged

    def extract_output(self, accumulator: _ValueAccumulator) -> QuantileSummary:
        """A copy, as under accumulating panes more may be added."""
        return copy.copy(accumulator.summary())


def _is_empty(summary: QuantileSummary) -> bool:
    return not (summary.count or summary.missing or summary.invalid_weights)


class QuantilesFn(_SummaryFn):
    """Gives a list of one array, or of none for an empty pane."""

    def __init__(self, num_buckets: int, epsilon: float | None, pooled: bool) -> None:
        super().__init__(epsilon_for(num_buckets, epsilon))
        self._num_buckets = int(num_buckets)
        self._pooled = bool(pooled)

    def create_accumulator(self) -> _ValueAccumulator:
        return _ValueAccumulator(ArraySummaries(self._epsilon, self._pooled))

    def extract_output(self, accumulator: _ValueAccumulator) -> Any:
        return [] if accumulator.is_fresh else [accumulator.summary().quantiles(self._num_buckets)]

    def or_zeros(self, results: list[np.ndarray]) -> list[np.ndarray]:
        return results or [self.create_accumulator().summary().quantiles(self._num_buckets)]

    def display_data(self) -> dict[str, Any]:
        return {
            "num_buckets": self._num_buckets,
            "epsilon": self._epsilon,
            "reduce_instance_dims": self._pooled,
        }


class _StatsFn(combining.MergingFn):
    def __init__(self, stats_type: type[GradientStats | SparseStats], **arguments: Any) -> None:
        super().__init__()
        self._stats_type = stats_type
        self._arguments = arguments
        self.create_accumulator()  # checks the arguments now

    def create_accumulator(self) -> Any:
        return self._stats_type(**self._arguments)

    def add_input(self, accumulator: Any, element: Any) -> Any:
        if isinstance(element, self._stats_type):
            accumulator.merge(element)
        elif isinstance(element, Mapping):
            accumulator.add(**element)
        elif self._stats_type is GradientStats and np.ndim(element[0]) == 1:
            as_a_batch = [None if argument is None else [argument] for argument in element]
            accumulator.add(*as_a_batch)
        else:
            accumulator.add(*element)
        return accumulator

    def extract_output(self, accumulator: Any) -> Any:
        """A copy, as under accumulating panes more may be added."""
        return copy.deepcopy(accumulator)

    def display_data(self) -> dict[str, Any]:
        arguments = self._arguments.items()
        return {name: value for name, value in arguments if isinstance(value, int | str)}


@beam.typehints.with_output_types(GradientStats)
class GradientStatsCombineFn(_StatsFn):
    """One `GradientStats` out, whose arguments it takes.

    Each element holds the arguments of `GradientStats.add` as a tuple or a dict, or is a
    `GradientStats`. A tuple may also describe one row, though batches are far faster.

    Example:
        batches | beam.CombineGlobally(bq.GradientStatsCombineFn(1, 20, 256)) | bq.BestSplits()
    """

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


@beam.typehints.with_output_types(SparseStats)
class SparseStatsCombineFn(_StatsFn):
    """One `SparseStats` out, whose arguments it takes.

    Each element holds the arguments of `SparseStats.add` as a tuple or a dict, or is a
    `SparseStats`.

    Example:
        batches | beam.CombineGlobally(bq.SparseStatsCombineFn(1, 10**6, 256)) | bq.BestSplits()
    """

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
