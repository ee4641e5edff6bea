"""Buckets chosen by a target."""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.binning.supervised import Constraints, supervised_boundaries
from beam_quantiles.core.table import sparse
from beam_quantiles.core.table.batch import Batch, Names, check_schema, names_of
from beam_quantiles.transforms import batching, targets
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.splits import SplitStats
from beam_quantiles.transforms.summarize import BucketBoundaries

_FINE_BUCKETS = 256


class _AsArrowFn(batching.ReduceFn):
    """Gives the rows that have a target as Arrow tables."""

    def __init__(self, target: str, needed: list[str] | None, counted: bool) -> None:
        super().__init__([target, *(needed or ())])
        self._target, self._all, self._counted = target, needed is None, counted

    def new_partial(self, window: Any, side: Any = None) -> list[Any]:
        return []

    def add(self, partial: list[Any], batch: Batch, counts: Counter[str]) -> int:
        names = (
            None if self._all and self._target in batch.names else [*self._needed, *(batch.names if self._all else ())]
        )
        partial.append(
            targets.with_target(sparse.to_arrow(batch, names), counts if self._counted else Counter(), self._target)
        )
        return batching.PASS_ON

    def outputs(self, partial: list[Any], counts: Counter[str]) -> Iterator[Any]:
        return iter(partial)


class _JoinFn(beam.CombineFn):
    def create_accumulator(self) -> list[Boundaries]:
        return []

    def add_input(self, accumulator: list[Boundaries], part: Boundaries) -> list[Boundaries]:
        return [*accumulator, part]

    def merge_accumulators(self, accumulators: Any) -> list[Boundaries]:
        return [part for accumulator in accumulators for part in accumulator]

    def extract_output(self, accumulator: list[Boundaries]) -> Boundaries:
        return Boundaries()._joined(accumulator)


class SupervisedBoundaries(beam.PTransform):
    """Table elements in; one `Boundaries` out for each window, with the buckets that best separate a target.

    Of 256 fine buckets per feature, neighbours are merged into at most `num_buckets` with the highest total gain.
    Each feature also gets `buckets`, `gain` and, for two classes, `information_value`.

    Args:
        target: A column of numbers, or of two classes. Rows without a value are counted and left out.
        min_share: The least share that a bucket may have of the weight of the feature's values.
        monotonic: Makes the target's mean "increasing" or "decreasing" over the buckets; "auto" takes the better.
    """

    def __init__(
        self,
        num_buckets: int,
        *,
        target: str,
        columns: Names = None,
        weight: str | None = None,
        min_share: float = 0.05,
        monotonic: str | None = None,
        absent: str = "missing",
        fanout: int | None = None,
    ) -> None:
        super().__init__()
        self._constraints, self._target = Constraints(num_buckets, min_share, monotonic), target
        self._options: dict[str, Any] = {
            "columns": names_of(columns, "columns"),
            "weight": weight,
            "absent": absent,
            "fanout": fanout,
        }
        BucketBoundaries(_FINE_BUCKETS, **self._options)  # checks them now

    def display_data(self) -> dict[str, Any]:
        return display(dataclasses.asdict(self._constraints) | {"target": self._target} | self._options)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        return self._expand(pcoll)["boundaries"]

    def _expand(self, pcoll: beam.PCollection) -> dict[str, beam.PCollection]:
        """The result, and what it was made from."""
        target, columns, weight = self._target, self._options["columns"], self._options["weight"]
        numbers = [*(columns or ()), *filter(None, [weight])]
        if (schema := batching.known_schema(pcoll)) is not None:
            check_schema(schema, numbers, [target])

        def with_target(label: str, table: beam.PCollection, counted: bool) -> beam.PCollection:
            return batching.apply(
                table, label, _AsArrowFn(target, numbers if columns else None, counted), checked=schema is not None
            )

        first = with_target("FirstPass", pcoll, True)
        loss = first | "Loss" >> targets.choose_loss(target, weight, None)
        features = first if columns else first | beam.Map(lambda table: table.drop_columns(target))
        fine = features | "Fine" >> BucketBoundaries(_FINE_BUCKETS, **self._options)
        second = with_target("SecondPass", batching.again(pcoll, "ReadAgain"), False)
        stats = (
            second
            | beam.Map(targets.with_gradients, target, beam.pvalue.AsSingleton(loss))
            | SplitStats(
                fine, gradient=targets.GRADIENT, hessian=targets.HESSIAN, weight=weight, fanout=self._options["fanout"]
            )
        )
        parts = stats | "Merge" >> beam.Map(supervised_boundaries, beam.pvalue.AsSingleton(loss), self._constraints)
        boundaries = parts | "Join" >> beam.CombineGlobally(_JoinFn()).without_defaults()
        return {"boundaries": boundaries, "features": features, "loss": loss, "stats": stats}
