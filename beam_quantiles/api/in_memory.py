"""The fits that take several passes, on rows that are all at hand. Every row has a target."""

from collections import Counter
from typing import Any

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.columns.batch import Batch
from beam_quantiles.results import union
from beam_quantiles.scorecards.measuring import Measurement, Meter
from beam_quantiles.scorecards.supervised import Constraints, supervised_boundaries
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import Options
from beam_quantiles.trees.gathering import Columns, Gathered, Layout
from beam_quantiles.trees.losses import TWO_CLASSES, Loss, Target
from beam_quantiles.trees.node_stats import NodeBlock, NodeStats


def supervised(batch: Batch, target: str, options: Options, constraints: Constraints) -> Boundaries:
    """What `SupervisedBoundaries` gives for one batch."""
    fine_options, fine_query = constraints.first_pass(target, options)
    loss = _loss(batch, target, options, constraints.loss)
    collector = Collector(fine_options)
    collector.add(batch)
    fine = Boundaries()._with_table(fine_query.results(collector.table(), options.absent), by=())

    layout = Layout(fine._bucketizer(), loss, columns=None, left_out=(), absent=None)
    gathered = Gathered(layout, Columns((), (), node=None, weight=options.weight, target=target))
    gathered.add(batch)
    tables = []
    for (node, block), partial in gathered.partials():
        stats = NodeStats(node, NodeBlock(block, partial, layout))
        tables.append(supervised_boundaries(stats, constraints))
    return Boundaries()._with_table(union.union(tables), by=())


def measured(
    cuts: Boundaries, batch: Batch, target: str, options: Options, event: Any
) -> Boundaries:
    """What `BucketStats` gives for one batch."""
    loss = _loss(batch, target, options, None if event is None else TWO_CLASSES)
    meter = Meter(cuts._bucketizer(), loss, target, options.weight)
    measurement = Measurement(meter)
    measurement.add(batch, Counter())
    return Boundaries()._with_table(meter.results(measurement.whole(), event), cuts.by)


def _loss(batch: Batch, target: str, options: Options, name: str | None) -> Loss:
    profile = Target(target, options.weight)
    profile.add(batch)
    return profile.loss(name)
