"""Quantiles of numbers and arrays."""

import copy
from typing import Any, Self

import apache_beam as beam

from beam_quantiles.steps import coders, combining
from beam_quantiles.transforms.combine_fns import QuantilesFn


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
        self._fn = QuantilesFn(num_buckets, epsilon, reduce_instance_dims)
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
