"""Quantiles of numbers and arrays."""

import copy
from collections.abc import Iterable
from typing import Any, Self

import apache_beam as beam
import numpy as np

from beam_quantiles.api.arrays import ArraySummaries, Weighted
from beam_quantiles.api.quantile_summary import QuantileSummary
from beam_quantiles.errors import UsageError, check_tails
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.transforms import coders, combining
from beam_quantiles.transforms.display import display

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


class _Accumulator:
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

    def merge(self, other: "_Accumulator") -> None:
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
        return _Accumulator, (self.summary(), self.is_fresh)


class _SummaryFn(combining.MergingFn):
    def __init__(self, epsilon: float | None = None, tails: float | None = None) -> None:
        super().__init__()
        self._epsilon = QuantileSummary(epsilon).epsilon
        self._tails = check_tails(tails)

    def create_accumulator(self) -> _Accumulator:
        return _Accumulator(QuantileSummary(self._epsilon, self._tails))

    def add_input(self, accumulator: _Accumulator, element: Any) -> _Accumulator:
        return accumulator.add(element)

    def compact(self, accumulator: _Accumulator) -> _Accumulator:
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

    def add_input(self, accumulator: _Accumulator, element: Any) -> _Accumulator:
        if not isinstance(element, QuantileSummary):
            return accumulator.add(element)
        if _is_empty(accumulator.summary()):
            epsilon = element.epsilon if self._given_epsilon is None else self._epsilon
            accumulator = _Accumulator(QuantileSummary(epsilon, self._tails or element.tails))
        # Such as that of an empty pane, which promises nothing about any value.
        elif _is_empty(element):
            return accumulator
        return accumulator.add(element)

    def merge_accumulators(self, accumulators: Iterable[_Accumulator]) -> _Accumulator:
        remaining = iter(accumulators)
        merged = next(remaining, None) or self.create_accumulator()
        for accumulator in remaining:
            merged = self.add_input(merged, accumulator.summary())
        return merged

    def extract_output(self, accumulator: _Accumulator) -> QuantileSummary:
        """A copy, as under accumulating panes more may be added."""
        return copy.copy(accumulator.summary())


def _is_empty(summary: QuantileSummary) -> bool:
    return not (summary.count or summary.missing or summary.invalid_weights)


class _QuantilesFn(_SummaryFn):
    """Gives a list of one array, or of none for an empty pane."""

    def __init__(self, num_buckets: int, epsilon: float | None, pooled: bool) -> None:
        super().__init__(epsilon_for(num_buckets, epsilon))
        self._num_buckets = int(num_buckets)
        self._pooled = bool(pooled)

    def create_accumulator(self) -> _Accumulator:
        return _Accumulator(ArraySummaries(self._epsilon, self._pooled))

    def extract_output(self, accumulator: _Accumulator) -> Any:
        return [] if accumulator.is_fresh else [accumulator.summary().quantiles(self._num_buckets)]

    def or_zeros(self, results: list[np.ndarray]) -> list[np.ndarray]:
        return results or [self.create_accumulator().summary().quantiles(self._num_buckets)]

    def display_data(self) -> dict[str, Any]:
        return {
            "num_buckets": self._num_buckets,
            "epsilon": self._epsilon,
            "reduce_instance_dims": self._pooled,
        }


class _Quantiles(beam.PTransform):
    def __init__(
        self,
        num_buckets: int,
        epsilon: float | None = None,
        reduce_instance_dims: bool = True,
        *,
        fanout: int | None = None,
    ) -> None:
        super().__init__()
        self._fn = _QuantilesFn(num_buckets, epsilon, reduce_instance_dims)
        self._fanout = combining.check_fanout(fanout)

    def display_data(self) -> dict[str, Any]:
        return self._fn.display_data() | {"fanout": self._fanout or 1}


class Quantiles:
    """Exactly `num_buckets - 1` quantiles with repeats, as `tft.quantiles` gives them.

    Values are numbers, arrays whose first axis is the batch, or `Weighted(values, weights)`.

    Example:
        deciles = numbers | bq.Quantiles.Globally(10)
        quartiles_by_key = pairs | bq.Quantiles.PerKey(4)
    """

    class Globally(_Quantiles):
        """Values in; one array out for each window.

        An empty global window gives zeros and a warning.
        """

        _defaults = True

        def without_defaults(self) -> Self:
            """Gives nothing for an empty global window."""
            transform: Self = copy.copy(self)
            transform._defaults = False
            return transform

        def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
            fn = self._fn
            if self._fanout:
                shards, fn = combining.fan_out(pcoll | beam.WithKeys(0), fn, self._fanout)
                pcoll = shards | beam.Values()
            results = pcoll | "Combine" >> combining.globally(pcoll, fn, self._defaults)
            unwrap = self._fn.or_zeros if self._defaults and pcoll.windowing.is_default() else list
            step = beam.FlatMap(lambda result: unwrap(result)).with_output_types(coders.Array)
            return results | "Unwrap" >> step

    class PerKey(_Quantiles):
        """(key, values) in; (key, array) out for each window."""

        def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
            key = beam.typehints.trivial_inference.key_value_types(pcoll.element_type)[0]
            unwrap = beam.FlatMap(_keyed).with_output_types(beam.typehints.KV[key, coders.Array])
            return combining.per_key(pcoll, self._fn, self._fanout) | "Unwrap" >> unwrap


def _keyed(element: Any) -> list[Any]:
    return [(element[0], array) for array in element[1]]
