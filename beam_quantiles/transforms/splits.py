"""Gradient statistics, and the best splits that they give."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.gradient_stats import GradientStats, SparseStats
from beam_quantiles.columns import keys
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.columns.names import Names, names_of
from beam_quantiles.columns.sparse import check_absent
from beam_quantiles.errors import UsageError
from beam_quantiles.steps import combining, upstream
from beam_quantiles.steps.aggregate import Aggregate
from beam_quantiles.steps.aggregation import Aggregation
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.display import display
from beam_quantiles.steps.given_boundaries import (
    GivenBoundaries,
    PerWindow,
    demands_of_boundaries,
    lent,
    side_input_with_loss,
)
from beam_quantiles.steps.result_rows import SplitsAsRows
from beam_quantiles.trees import scanning
from beam_quantiles.trees.gain import Regularisers
from beam_quantiles.trees.gathering import Columns, Gathered, Layout, Partial
from beam_quantiles.trees.losses import Loss
from beam_quantiles.trees.node_stats import NodeBlock, NodeStats
from beam_quantiles.trees.scanning import Monotonic
from beam_quantiles.trees.splits import Split, ranked

_Addressed = tuple[tuple[int, int], Partial]  # by node and block


class _SummingGradients(Aggregation[Gathered, _Addressed]):
    output_type = _Addressed
    merge = staticmethod(Partial.merged)

    def __init__(self, layouts: PerWindow[Layout], columns: Columns) -> None:
        self.needed = columns.names
        self._layouts = layouts
        self._columns = columns

    def create(self, window: BoundedWindow, side: Any) -> Gathered:
        return Gathered(self._layouts.get(window, side), self._columns)

    def add(self, accumulator: Gathered, batch: Batch, counts: Counter[str]) -> int:
        if batch.num_rows:
            batch.require([*self._columns.gradient, *self._columns.hessian])
        for name, amount in accumulator.add(batch).items():
            counts[f"split_{name}"] += amount
        return accumulator.nbytes

    def outputs(self, accumulator: Gathered) -> Iterator[_Addressed]:
        return accumulator.partials()

    def also_needed(self, accumulator: Gathered) -> Iterable[str]:
        layout = accumulator.layout
        return [search.column for search in layout.dense + layout.sparse]

    def key_columns(self, accumulator: Gathered) -> list[str]:
        return [self._columns.node] if self._columns.node else []

    def key_of(self, output: _Addressed) -> str:
        (node, _), _ = output
        return keys.encode([node])


def _layout(
    features: tuple[str, ...] | None,
    other_columns: list[str],
    absent: str | None,
    cuts: Boundaries,
    loss: Loss | None,
) -> Layout:
    return Layout(cuts._bucketizer(), loss, features, other_columns, absent)


def _demands(
    features: tuple[str, ...] | None,
    columns: Columns,
    absent: str | None,
    cuts: Boundaries,
    _: None,
) -> Demands:
    layout = _layout(features, columns.names, absent, cuts, None)

    def trial(batch: Batch) -> None:
        batch.require([*columns.gradient, *columns.hessian])
        Gathered(layout, columns).add(batch)

    used = tuple(search.column for search in layout.dense + layout.sparse)
    return demands_of_boundaries(cuts._bucketizer(columns=used), trial, columns.names)


def _labelled(
    element: _Addressed,
    layouts: PerWindow,  # of a `Layout`; Beam's type check fails on the subscript
    side: Any,
    window: Any = beam.DoFn.WindowParam,
) -> NodeStats:
    (node, block), partial = element
    return NodeStats(node, NodeBlock(block, partial, layouts.get(window, side)))


class SplitStats(TakesRows):
    """Rows or tables in; a `NodeStats` out for each window, node and block of features.

    Args:
        cuts: The features' boundaries, as for `Bucketize`, but without keys.
        gradient: The column of gradients. For several logits, a column of lists or several columns.
        hessian: Likewise: as many entries as gradients for a diagonal hessian, or their square for
            a full one.
        node: The column of node numbers; all rows are in node 0 if None.
        weight: The column of weights, which multiply gradients and hessians.
        columns: The features to use. None means all in `cuts` but the columns named above.
        absent: What an entry left out of a sparse column means; None for what it meant when `cuts`
            were fitted.
        fanout: The number of shards that each node and block is first combined in.

    Example:
        table | bq.SplitStats(cuts, gradient="g", hessian="h", node="node") | bq.BestSplits()
    """

    def __init__(
        self,
        cuts: Any,
        *,
        gradient: str | Iterable[str] = "g",
        hessian: str | Iterable[str] = "h",
        node: str | None = None,
        weight: str | None = None,
        columns: Names = None,
        absent: str | None = None,
        fanout: int | None = None,
    ) -> None:
        super().__init__()
        if isinstance(cuts, beam.PCollection) and not combining.fires_once(cuts):
            raise UsageError(
                "statistics cannot be summed over boundaries that change from pane to pane"
            )
        self._loss: beam.PCollection | None = None
        self._cuts = GivenBoundaries(cuts)
        self._features = names_of(columns, "columns")
        gradient_columns = names_of(gradient, "gradient")
        hessian_columns = names_of(hessian, "hessian")
        if not gradient_columns or not hessian_columns:
            raise UsageError("gradient and hessian must each name a column")
        self._columns = Columns(gradient_columns, hessian_columns, node, weight)
        self._absent = absent and check_absent(absent)
        self._fanout = combining.check_fanout(fanout)

    def display_data(self) -> dict[str, Any]:
        shown = {"columns": self._features, "absent": self._absent, "fanout": self._fanout}
        return display(self._columns._asdict() | shown)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        known, boundary_panes = self._cuts.resolve(pcoll)
        layout_of = functools.partial(_layout, self._features, self._columns.names, self._absent)
        searches = []
        if known is not None:
            layout = layout_of(known, None)
            searches = layout.dense + layout.sparse
        schema = upstream.known_schema(pcoll)
        if schema is not None:
            numeric = [search.column for search in searches if not search.is_categorical]
            features = [search.column for search in searches]
            check_schema(schema, [*self._columns.names, *numeric], features)

        # A loss comes from an earlier pass, which has checked the columns.
        columns_checked = self._loss is not None or (schema is not None and known is not None)
        side = side_input_with_loss(boundary_panes, self._loss)
        layouts = PerWindow(lent(known, pcoll), layout_of)
        sums = pcoll | "Gather" >> Aggregate(
            _SummingGradients(layouts, self._columns),
            fanout=self._fanout,
            side=side,
            columns_checked=columns_checked,
        )
        return sums | "Label" >> beam.Map(_labelled, layouts, side).with_output_types(NodeStats)

    def _screen(self, rows: beam.PCollection) -> Screen:
        known, boundary_panes = self._cuts.resolve(rows, "ScreenPanes")
        demands_of = functools.partial(_demands, self._features, self._columns, self._absent)
        side = side_input_with_loss(boundary_panes, None, "ScreenPair")
        return Screen(PerWindow(lent(known, rows), demands_of).get, side)


class TargetStats(SplitStats):
    """Of the gradients that a `loss` gives for a `target`, which every row has."""

    def __init__(self, cuts: Any, loss: beam.PCollection, target: str, **options: Any) -> None:
        super().__init__(cuts, **options)
        self._loss = loss
        self._columns = self._columns._replace(gradient=(), hessian=(), target=target)


def _best_splits(element: Any, arguments: dict[str, Any], is_regrouped: bool) -> list[Any]:
    is_keyed = isinstance(element, tuple) and len(element) == 2
    stats = element[1] if is_keyed else element
    if not isinstance(stats, NodeStats | GradientStats | SparseStats):
        raise UsageError(
            "BestSplits takes what SplitStats or a statistics CombineFn gives, not "
            f"{type(stats).__name__}"
        )
    is_one_of_many_blocks = isinstance(stats, NodeStats) and not stats._block.has_all_features
    if is_one_of_many_blocks and arguments["top"] and not is_regrouped:
        raise UsageError(
            "top needs windows that fire once where the features are so many: their statistics "
            "come in blocks, which fire one by one"
        )
    splits = stats.best_splits(**arguments)
    return [(element[0], split) for split in splits] if is_keyed else splits


def _by_node(element: Any) -> tuple[tuple[Any, ...], Split]:
    """Under its key, if it has one, and its node."""
    *key, split = element if isinstance(element, tuple) else [element]
    return (*key, split.node), split


def _top_of_node(group: tuple[tuple[Any, ...], Iterable[Split]], top: int) -> list[Any]:
    (*key, _), splits = group
    return [(*key, split) if key else split for split in ranked(splits, top)]


def _type_of_splits(stats: beam.PCollection) -> Any:
    stats_type = stats.element_type
    if isinstance(stats_type, beam.typehints.typehints.TupleConstraint):
        return beam.typehints.KV[stats_type.tuple_types[0], Split]
    return Split if stats_type in (NodeStats, GradientStats, SparseStats) else Any


class BestSplits(beam.PTransform):
    """`NodeStats`, `GradientStats` or `SparseStats` in; each node's and feature's best `Split` out.

    A pair of a key and statistics gives pairs of that key and a `Split`. A split needs a positive
    gain, and on each side `min_child_count` rows and a hessian of `min_child_weight`.
    `docs/reference/splits.md` gives the gain.

    Args:
        monotonic: "increasing" or "decreasing": how the leaves must go as the values rise. One word
            is for all features but the categorical ones. A dict has one for each that it names.
        top: The most splits for each node: those of the highest `gain`.

    Example:
        splits = table | bq.SplitStats(cuts) | bq.BestSplits(l2=1.0, min_child_count=20)
    """

    def __init__(
        self,
        *,
        l1: float = 0.0,
        l2: float = 1.0,
        tree_complexity: float = 0.0,
        min_child_weight: float = 0.0,
        min_child_count: int = 1,
        monotonic: Monotonic = None,
        top: int | None = None,
    ) -> None:
        super().__init__()
        rules = Regularisers(l1, l2, tree_complexity, min_child_weight, min_child_count)
        self._arguments = dataclasses.asdict(rules)
        self._arguments["monotonic"] = scanning.check_monotonic(monotonic)
        self._arguments["top"] = scanning.check_top(top)

    def as_rows(self, *, lists: bool = False) -> beam.PTransform:
        """The fields of each split's JSON, flat, with a Beam schema.

        Several logits need `lists`.
        """
        return SplitsAsRows(self, bool(lists))

    def display_data(self) -> dict[str, Any]:
        return display(self._arguments)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        top = self._arguments["top"]
        is_regrouped = top is not None and combining.fires_once(pcoll)
        output_type = _type_of_splits(pcoll)
        scan = beam.FlatMap(_best_splits, self._arguments, is_regrouped)
        splits = pcoll | "Scan" >> scan.with_output_types(output_type)
        if not is_regrouped:
            return splits
        # Each block of a node's features has given its own best.
        return (
            splits
            | "ByNode" >> beam.Map(_by_node).with_output_types(tuple[Any, Split])
            | beam.GroupByKey()
            | "Top" >> beam.FlatMap(_top_of_node, top).with_output_types(output_type)
        )
