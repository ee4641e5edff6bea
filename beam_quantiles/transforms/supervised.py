"""Buckets chosen by a target."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.core.binning import as_table, results
from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.binning.supervised import Constraints, supervised_boundaries
from beam_quantiles.core.table import shapes
from beam_quantiles.core.table.batch import Batch, Names, check_schema, names_of
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.trees.node_stats import NodeStats
from beam_quantiles.core.wrapping import Wrapper, inner
from beam_quantiles.transforms import batching, coders, combining, noting, schemas, sources, targets
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.result_rows import BOUNDARIES, AsRows
from beam_quantiles.transforms.result_tables import AsTables
from beam_quantiles.transforms.splits import TargetStats
from beam_quantiles.transforms.summarize import BucketBoundaries, fitted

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
            targets.with_target(shapes.to_arrow(batch, names), counts if self._counted else Counter(), self._target)
        )
        return batching.PASS_ON

    def outputs(self, partial: list[Any], counts: Counter[str]) -> Iterator[Any]:
        return iter(partial)


class SupervisedBoundaries(beam.PTransform, Wrapper["SupervisedFit"]):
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
        options = {"columns": names_of(columns, "columns"), "weight": weight, "absent": absent, "fanout": fanout}
        self._inner = SupervisedFit(Constraints(num_buckets, min_share, monotonic), target, options)

    def as_tables(self) -> beam.PTransform:
        """The same results as Arrow tables, with a row for each window and feature."""
        return AsTables(self, self._inner.answers, _table)

    def as_rows(self) -> beam.PTransform:
        """The rows of `as_tables`, with a Beam schema."""
        own = BOUNDARIES | dict.fromkeys(["gain", "information_value"], schemas.optional(float))
        return AsRows(self, self.as_tables(), (), own)

    def display_data(self) -> dict[str, Any]:
        return display(vars(self._inner.constraints) | {"target": self._inner.target} | self._inner.options)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        options = self._inner.options
        columns = sources.columns_to_fit(pcoll, options["columns"], [self._inner.target, options["weight"]])
        return self._inner.answers(pcoll) | sources.to_results(Boundaries(), (), columns)


class SupervisedFit:
    """`options` are those of `BucketBoundaries`."""

    def __init__(self, constraints: Constraints, target: str, options: dict[str, Any]) -> None:
        self.constraints, self.target, self.options = constraints, target, options
        BucketBoundaries(_FINE_BUCKETS, **options)  # checks them now

    def answers(self, pcoll: beam.PCollection) -> beam.PCollection:
        """A sheet for each window."""
        parts = self.steps(pcoll)[1] | "Merge" >> beam.Map(_merged, self.constraints).with_output_types(
            tuple[str, Sheet]
        )
        return parts | "Join" >> combining.Merged(_joined, None, small=True) | beam.Values()

    def steps(self, pcoll: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        """The features' sharded summaries, and the statistics of their fine buckets."""
        target, columns, weight = self.target, self.options["columns"], self.options["weight"]
        numbers = [*(columns or ()), *filter(None, [weight])]
        if (schema := sources.known_schema(pcoll)) is not None:
            check_schema(schema, numbers, [target])

        def with_target(label: str, table: beam.PCollection, counted: bool) -> beam.PCollection:
            fn = _AsArrowFn(target, numbers if columns else None, counted)
            return batching.apply(table, label, fn, output=coders.Table, checked=schema is not None)

        first = features = with_target("FirstPass", pcoll, True)
        with batching.columns_checked():
            loss = first | "Loss" >> targets.choose_loss(target, weight, None)
            if not columns:
                features |= beam.Map(_without, target).with_output_types(coders.Table)
            summaries, fine = features | "Fine" >> fitted(inner(BucketBoundaries(_FINE_BUCKETS, **self.options)))
            with noting.wanted(None):
                second = with_target("SecondPass", sources.again(pcoll, "ReadAgain"), False)
            return summaries, second | TargetStats(fine, loss, target, weight=weight, fanout=self.options["fanout"])


def _without(table: pa.Table, name: str) -> pa.Table:
    return table.drop_columns(name)


def _merged(stats: NodeStats, constraints: Constraints) -> tuple[str, Sheet]:
    return "", supervised_boundaries(stats, constraints)


def _joined(parts: Iterable[Sheet]) -> Sheet:
    return results.joined(list(parts))


def _table(answers: Sheet, window: as_table.Window) -> tuple[pa.Table, int]:
    return as_table.of_answers(answers, (), None, window)
