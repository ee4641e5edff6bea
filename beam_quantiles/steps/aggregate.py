"""`Aggregate`: the one way from table elements to something for each window and shard.

It gathers rows into batches, has an `Aggregation` add those to an accumulator for each window,
passes on the accumulators' *parts* under the names of their *shards*, and merges those of each
shard.
"""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from beam_quantiles.steps import (
    adding,
    column_checks,
    combining,
    holding,
)
from beam_quantiles.steps.aggregation import Aggregation


class Aggregate(beam.PTransform):
    """Rows or tables in; a (shard, merged part) out for each window, pane and shard.

    Args:
        aggregation: What is computed.
        fanout: The number of groups that each shard's parts are first merged in.
        side: A side input for the aggregation.
        columns_checked: Whether its columns were checked as the pipeline was built.
        reports: Whether the command hears of what it counts.
    """

    def __init__(
        self,
        aggregation: Aggregation[Any, Any],
        *,
        fanout: int | None = None,
        side: Any = None,
        columns_checked: bool = False,
        reports: bool = True,
    ) -> None:
        super().__init__()
        self._aggregation = aggregation
        self._fanout = fanout
        self._side = side
        self._columns_checked = columns_checked
        self._reports = reports

    def expand(self, rows: beam.PCollection) -> beam.PCollection:
        parts = unmerged(
            rows,
            "Add",
            self._aggregation,
            side=self._side,
            columns_checked=self._columns_checked,
            reports=self._reports,
        )
        merge = self._aggregation.merge
        if not holding.can_hold(parts):
            return parts | "Merge" >> combining.Merged(merge, self._fanout)

        reshard = beam.FlatMap(_after_holding, self._aggregation)
        return (
            parts
            | "Hold" >> holding.Hold(merge, self._fanout)
            | "Reshard" >> reshard.with_output_types(parts.element_type)
            | "Merge" >> combining.Merged(merge, fanout=None, few_parts=True)
        )


def _after_holding(output: Any, aggregation: Aggregation) -> Iterable[Any]:
    return aggregation.after_holding(output)


def unmerged(
    rows: beam.PCollection,
    label: str,
    aggregation: Aggregation[Any, Any],
    *,
    side: Any = None,
    columns_checked: bool = False,
    reports: bool = True,
) -> beam.PCollection:
    """The first half of `Aggregate`: each bundle's outputs. They need not be pairs here."""
    return column_checks.apply(
        rows,
        label,
        adding.fn_for(rows, aggregation, has_side_input=side is not None),
        side=side,
        output=aggregation.output_type,
        columns_checked=columns_checked,
        reports=reports,
    )
