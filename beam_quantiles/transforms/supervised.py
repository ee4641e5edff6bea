"""Buckets chosen by a target."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import apache_beam as beam

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.columns import shapes
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.columns.names import Names
from beam_quantiles.columns.special import Special
from beam_quantiles.results import union
from beam_quantiles.results.table import ResultTable
from beam_quantiles.scorecards.supervised import Constraints, supervised_boundaries
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import Categorical, Options
from beam_quantiles.steps import combining, result_tables, targets, upstream
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.display import display
from beam_quantiles.steps.fitting import Fit, Summarised, demands_of
from beam_quantiles.steps.result_rows import MEASURED, SUPERVISED, AsRows, boundary_fields
from beam_quantiles.steps.result_tables import AsTables
from beam_quantiles.transforms.splits import TargetStats
from beam_quantiles.transforms.summarize import held_by
from beam_quantiles.trees.losses import TWO_CLASSES, Loss
from beam_quantiles.trees.node_stats import NodeStats


class SupervisedBoundaries(TakesRows):
    """Rows or tables in; for each window, the `Boundaries` that best predict a target.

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

    Example:
        card = loans | bq.SupervisedBoundaries(6, target="defaulted", monotonic="auto")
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
        categorical: Categorical = None,
        special: Special = None,
        objective: str = "gain",
        event: Any = None,
        between: bool = False,
    ) -> None:
        super().__init__()
        options = Options.checked(columns, weight, None, None, absent, categorical, special)
        self._target = target
        self._constraints = Constraints(
            num_buckets, min_share, monotonic, objective, event, bool(between)
        )
        fine_options, fine_query = self._constraints.first_pass(target, options)
        self._fine_fit = Fit(fine_options, fanout, fine_query)

    def as_tables(self) -> TakesRows:
        """The same results as Arrow tables, with a row for each window and feature."""
        return AsTables(self, self._results, result_tables.of_results())

    def as_rows(self) -> TakesRows:
        """The rows of `as_tables`, with a Beam schema."""
        fields = boundary_fields(self._fine_fit.options) | MEASURED
        return AsRows(self, self.as_tables(), (), fields, SUPERVISED)

    def display_data(self) -> dict[str, Any]:
        event = self._constraints.event
        shown = vars(self._constraints) | self._fine_fit.options.arguments()
        shown["epsilon"] = None  # not the user's choice
        shown["fanout"] = self._fine_fit.fanout
        shown["target"] = self._target
        shown["event"] = None if event is None else str(event)
        return display(shown)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        columns = upstream.columns_to_fit(pcoll, self._fine_fit.options, [self._target])
        return self._results(pcoll) | upstream.to_results(
            Boundaries(), self._fine_fit.options, columns
        )

    def _screen(self, rows: beam.PCollection) -> Screen:
        options = self._fine_fit.options
        target = self._target

        def trial(batch: Batch) -> None:
            shapes.to_arrow(batch, options.columns and options.named)
            Collector(options).add(batch)
            targets.try_target(batch, target, options.weight)

        has_two_classes = self._constraints.loss == TWO_CLASSES
        demands = dataclasses.replace(
            demands_of(options, trial),
            target=target,
            has_two_classes=has_two_classes,
            event=self._constraints.event,
        )
        counts_classes = has_two_classes or targets.may_hold_text(rows, target)
        return Screen.of(
            demands, merges=True, has_named_columns=False, counts_classes=counts_classes
        )

    def _in_bulk(self) -> beam.PTransform:
        """The same transform, with `InBlocks` outputs."""
        return self.label >> beam.ptransform_fn(_in_blocks)(self)

    def _results(self, pcoll: beam.PCollection) -> beam.PCollection:
        """A `ResultTable` for each window."""
        one_key = beam.Map(_under_one_key).with_output_types(tuple[str, ResultTable])
        join = combining.Merged(_joined, None, few_parts=True)
        return _in_blocks(pcoll, self).blocks | one_key | "Join" >> join | beam.Values()


class InBlocks(NamedTuple):
    """The outputs of a supervised fit before its blocks of features are joined."""

    blocks: beam.PCollection  # the `Loss`, and a `ResultTable`
    summaries: beam.PCollection  # `Sharded`, of the features
    fine_stats: beam.PCollection  # `NodeStats`, which the buckets were chosen from


def _in_blocks(pcoll: beam.PCollection, transform: SupervisedBoundaries) -> InBlocks:
    """One pass finds the loss and fine buckets, and another sums the gradients in those."""
    target = transform._target
    constraints = transform._constraints
    fine_fit = transform._fine_fit
    options = fine_fit.options
    needed = [name for name in (*options.named, *constraints.named) if name != target]
    schema = upstream.known_schema(pcoll)
    if schema is not None:
        check_schema(schema, options.numeric, [target, *needed])

    upstream.check_labels(pcoll, upstream.with_text_columns(pcoll, options).labels)
    first_pass, second_pass = targets.two_passes(pcoll, target, needed, bool(options.columns))
    loss = first_pass | "Loss" >> targets.choose_loss(target, options.weight, constraints.loss)
    summaries = first_pass | "Fine" >> Summarised(fine_fit, columns_checked=True)  # by `two_passes`
    fine = fine_fit.results(first_pass, summaries) | held_by(Boundaries(), by=())

    fine_stats = second_pass | TargetStats(
        fine, loss, target, weight=options.weight, fanout=fine_fit.fanout
    )
    merge = beam.Map(_merged, constraints).with_output_types(tuple[Loss, ResultTable])
    return InBlocks(fine_stats | "Merge" >> merge, summaries, fine_stats)


def _merged(stats: NodeStats, constraints: Constraints) -> tuple[Loss, ResultTable]:
    return stats._block.loss, supervised_boundaries(stats, constraints)


def _under_one_key(block: tuple[Loss, ResultTable]) -> tuple[str, ResultTable]:
    _, results = block
    return "", results


def _joined(parts: Iterable[ResultTable]) -> ResultTable:
    return union.union(list(parts))
