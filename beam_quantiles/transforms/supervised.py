"""Buckets chosen by a target."""

from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.columns.batch import Names, check_schema
from beam_quantiles.fit.supervised import Constraints, supervised_boundaries
from beam_quantiles.results import union
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.options import Options
from beam_quantiles.transforms import coders, combining, sources, targets
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.fitting import Fit
from beam_quantiles.transforms.result_rows import MEASURED, AsRows, boundary_fields
from beam_quantiles.transforms.result_tables import AsTables, answer_tables
from beam_quantiles.transforms.splits import TargetStats
from beam_quantiles.transforms.summarize import fitted
from beam_quantiles.trees.node_stats import NodeStats


class SupervisedBoundaries(beam.PTransform):
    """Table elements in; one `Boundaries` out for each window, with the buckets that best separate
    a target.

    Of each feature's fine buckets, neighbours are merged into at most `num_buckets` with the
    highest total score. Each feature also gets `buckets`, `gain` and, for two classes,
    `information_value`. See `Summarize` for the other arguments.

    Args:
        target: A column of numbers, or of two classes. Rows without a value are counted and left
            out.
        min_share: The least share that a bucket may have of the weight of the feature's ordinary
            values.
        monotonic: The trend of the target's mean over the buckets: "increasing", "decreasing",
            "peak", "valley", or "auto" for the better of the first two. A dict gives one for each
            column that it names.
        objective: The score: the "gain" of splits, or the information value "iv", which needs two
            classes.
        event: Which of two classes is the event; by default the greater.
        between: As for `BucketBoundaries`.
    """

    def __init__(
        self,
        num_buckets: int,
        *,
        target: str,
        columns: Names = None,
        weight: str | None = None,
        min_share: float = 0.05,
        monotonic: str | Mapping[str, str | None] | None = None,
        absent: str = "missing",
        fanout: int | None = None,
        categorical: Names = None,
        special: Any = None,
        objective: str = "gain",
        event: Any = None,
        between: bool = False,
    ) -> None:
        super().__init__()
        options = Options.checked(columns, weight, None, None, absent, categorical, special)
        self._fit = SupervisedFit(
            Constraints(num_buckets, min_share, monotonic, objective, event, bool(between)),
            target,
            options,
            fanout,
        )

    def as_tables(self) -> beam.PTransform:
        """The same results as Arrow tables, with a row for each window and feature."""
        return AsTables(self, self._fit.results, answer_tables())

    def as_rows(self) -> beam.PTransform:
        """The rows of `as_tables`, with a Beam schema."""
        return AsRows(
            self, self.as_tables(), (), boundary_fields(self._fit.fine.options) | MEASURED
        )

    def display_data(self) -> dict[str, Any]:
        own = self._fit
        shown = own.fine.options.arguments() | {
            "epsilon": None,
            "fanout": own.fine.fanout,
            "target": own.target,
        }
        return display(
            vars(own.constraints)
            | shown
            | {"event": None if own.constraints.event is None else str(own.constraints.event)}
        )

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        columns = sources.columns_to_fit(pcoll, self._fit.fine.options, [self._fit.target])
        return self._fit.results(pcoll) | sources.to_results(Boundaries(), (), columns)


class SupervisedFit:
    def __init__(
        self, constraints: Constraints, target: str, options: Options, fanout: int | None
    ) -> None:
        self.constraints, self.target = constraints, target
        options, query = constraints.first_pass(target, options)
        self.fine = Fit(options, fanout, query)
        self.fine.columns_checked = True  # by the first pass

    def results(self, pcoll: beam.PCollection) -> beam.PCollection:
        """A `ResultTable` for each window."""
        merge = beam.Map(_merged, self.constraints).with_output_types(tuple[str, ResultTable])
        return (
            self.steps(pcoll)[1]
            | "Merge" >> merge
            | "Join" >> combining.Merged(_joined, None, few_parts=True)
            | beam.Values()
        )

    def steps(self, pcoll: beam.PCollection) -> tuple[beam.PCollection, beam.PCollection]:
        """The features' sharded summaries, and the statistics of their fine buckets."""
        target, options = self.target, self.fine.options
        needed = [*options.named, *self.constraints.named]
        if (schema := sources.known_schema(pcoll)) is not None:
            check_schema(schema, options.numeric, [target, *needed])
        features, second = targets.two_passes(pcoll, target, needed, bool(options.columns))
        choose_loss = targets.choose_loss(target, options.weight, self.constraints.loss)
        loss = features | "Loss" >> choose_loss
        if not options.columns:
            features |= beam.Map(_without, target).with_output_types(coders.Table)
        summaries, fine_boundaries = features | "Fine" >> fitted(self.fine)
        stats = second | TargetStats(
            fine_boundaries,
            loss,
            target,
            weight=options.weight,
            fanout=self.fine.fanout,
        )
        return summaries, stats


def _without(table: pa.Table, name: str) -> pa.Table:
    return table.drop_columns(name)


def _merged(stats: NodeStats, constraints: Constraints) -> tuple[str, ResultTable]:
    return "", supervised_boundaries(stats, constraints)


def _joined(parts: Iterable[ResultTable]) -> ResultTable:
    return union.union(list(parts))
