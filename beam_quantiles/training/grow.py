"""The later jobs: each grows a few trees, with one combine for each layer.

Each pass reads the pieces again, which costs a fraction of what the runner takes to hand rows on.
Only the predictions so far go through the runner.
"""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
from apache_beam.pvalue import AsSingleton

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.gradient_stats import GradientStats
from beam_quantiles.training import work
from beam_quantiles.training.settings import Settings
from beam_quantiles.training.tree import (
    NO_NODE,
    Node,
    Tree,
    first_margin,
    leaves,
    predictions,
    sigmoid,
)
from beam_quantiles.training.work import Progress, Start, WorkFolder
from beam_quantiles.transforms.combine_fns import GradientStatsCombineFn
from beam_quantiles.trees.splits import Split


@dataclasses.dataclass
class Rows:
    """A piece, as it goes from tree to tree.

    Attributes:
        path: Of the piece.
        is_held_out: Whether it is of the validation data.
        margin: The prediction so far, before the link function: one for all rows, or for each.
        loss_sums: For training and for held-out data, the sums of weighted loss and of weight.
    """

    path: str
    is_held_out: bool
    margin: Any
    loss_sums: np.ndarray | None = None


class _Wanted(NamedTuple):
    """A node whose statistics the next pass gathers. Its sibling's are the rest of the parent's."""

    node: int
    sibling: int = NO_NODE
    parent_stats: GradientStats | None = None


@dataclasses.dataclass
class _Growing:
    tree: Tree
    wanted: list[_Wanted]

    def without_statistics(self) -> "_Growing":
        """All that a pass needs, and far smaller."""
        return _Growing(self.tree, [_Wanted(wanted.node) for wanted in self.wanted])


def grow(
    pipeline: beam.Pipeline, settings: Settings, start: Start, progress: Progress, num_trees: int
) -> None:
    """Adds the steps that grow so many trees, and save the progress in the work folder."""
    folder = WorkFolder(settings.output)
    cuts = Boundaries.from_json(start.cuts)
    margin = first_margin(progress.mean, settings.loss)
    pieces = [
        Rows(folder.path_of(name), dataset == "validation", margin)
        for dataset, name in start.pieces
    ]
    catch_up = beam.Map(with_trees, settings.loss, *progress.trees).with_output_types(Any)
    rows = pipeline | "Pieces" >> beam.Create(pieces) | catch_up

    trees_and_losses = []
    for i in range(num_trees):
        tree = AsSingleton(rows | f"Tree{i}" >> _grow_tree(cuts, settings))
        rows |= f"Predict{i}" >> beam.Map(with_trees, settings.loss, tree).with_output_types(Any)
        loss_sums = rows | f"Loss{i}" >> beam.Map(lambda rows: rows.loss_sums)
        total = loss_sums | f"SumLoss{i}" >> beam.CombineGlobally(sum)
        trees_and_losses += [tree, AsSingleton(total)]
    save = beam.Map(_save_progress, folder, progress, *trees_and_losses)
    _ = pipeline | beam.Create([None]) | save


def with_trees(rows: Rows, loss: str, *trees: Any) -> Rows:
    """The rows with the predictions of each `Tree` added, and the loss measured."""
    buckets, target, weights = work.read_piece(rows.path)
    margin = np.broadcast_to(rows.margin, len(target))
    for tree in trees:
        margin = margin + predictions(tree, buckets)

    if loss == "squared":
        losses = (margin - target) ** 2
    else:
        losses = np.logaddexp(0, margin) - target * margin
    loss_sums = np.zeros((2, 2))
    if weights is None:
        loss_sums[int(rows.is_held_out)] = losses.sum(), len(losses)
    else:
        loss_sums[int(rows.is_held_out)] = losses @ weights, weights.sum()
    return dataclasses.replace(rows, margin=margin, loss_sums=loss_sums)


@beam.ptransform_fn
def _grow_tree(rows: beam.PCollection, cuts: Boundaries, settings: Settings) -> beam.PCollection:
    categorical = [number for number, each in enumerate(cuts.values()) if isinstance(each, list)]
    num_boundaries = [len(each) for each in cuts.values()]
    growing: Any = _Growing(tree=[], wanted=[_Wanted(0)])
    for_pass = growing
    for depth in range(settings.depth):
        most_wanted = 2 ** max(depth - 1, 0)
        add_up = GradientStatsCombineFn(most_wanted, len(cuts), settings.num_buckets)
        split = beam.Map(_grow_layer, growing, categorical, num_boundaries, settings)
        grown = (
            rows
            | f"Gradients{depth}" >> beam.FlatMap(_gradients, settings.loss, for_pass)
            | f"Sum{depth}" >> beam.CombineGlobally(add_up)
            | f"Grow{depth}" >> split.with_output_types(Any)
        )
        growing = AsSingleton(grown)
        lighten = beam.Map(_Growing.without_statistics).with_output_types(Any)
        for_pass = AsSingleton(grown | f"Plan{depth}" >> lighten)
    return grown | beam.Map(lambda finished: finished.tree).with_output_types(Any)


def _gradients(rows: Rows, loss: str, growing: _Growing) -> Iterator[tuple[Any, ...]]:
    """The arguments of `GradientStats.add` for the rows in the wanted nodes, numbered from 0."""
    if rows.is_held_out or not growing.wanted:
        return
    buckets, target, weights = work.read_piece(rows.path)
    margin = rows.margin
    numbers_from_1 = {wanted.node: number for number, wanted in enumerate(growing.wanted, 1)}
    nodes = leaves(growing.tree, buckets, numbers_from_1) - 1
    if growing.tree:  # otherwise all are in the root
        used = np.flatnonzero(nodes >= 0)
        buckets = buckets.take(used, axis=1)
        nodes = nodes[used]
        margin = margin[used]
        target = target[used]
        weights = None if weights is None else weights[used]

    if loss == "squared":
        prediction = margin
        hessians = np.ones(len(prediction))
    else:
        prediction = sigmoid(margin)
        hessians = np.maximum(prediction * (1 - prediction), 1e-16)
    yield buckets.T, prediction - target, hessians, nodes, weights


def _grow_layer(
    gathered: GradientStats,
    growing: _Growing,
    categorical: list[int],
    num_boundaries: list[int],
    settings: Settings,
) -> _Growing:
    stats_by_node = {}
    for number, wanted in enumerate(growing.wanted):
        stats_by_node[wanted.node] = gathered.node(number)
        if wanted.parent_stats is not None:
            sibling_stats = wanted.parent_stats.node(0)
            sibling_stats.subtract(stats_by_node[wanted.node])
            stats_by_node[wanted.sibling] = sibling_stats

    tree = copy.deepcopy(growing.tree) or [_root(stats_by_node[0], settings)]
    next_wanted = []
    for position, stats in sorted(stats_by_node.items()):
        splits = stats.best_splits(
            l1=settings.l1,
            l2=settings.l2,
            tree_complexity=settings.tree_complexity,
            min_child_weight=settings.min_child_weight,
            categorical=categorical,
            top=1,
        )
        if splits:
            best = splits[0]
            smaller, larger = _split_node(
                tree, position, best, num_boundaries[best.feature], settings
            )
            next_wanted.append(_Wanted(smaller, larger, stats))
    return _Growing(tree, next_wanted)


def _root(stats: GradientStats, settings: Settings) -> Node:
    gradient = stats.gradients[0, 0].sum()  # over any one feature
    hessian = stats.hessians[0, 0].sum()
    leaf = -np.sign(gradient) * max(abs(gradient) - settings.l1, 0) / (hessian + settings.l2)
    return _new_node(NO_NODE, float(leaf), float(hessian), settings)


def _new_node(parent: int, leaf: float, hessian: float, settings: Settings) -> Node:
    return Node(parent, leaf, float(np.float32(settings.learning_rate * leaf)), hessian)


def _split_node(
    tree: Tree, position: int, split: Split, num_boundaries: int, settings: Settings
) -> tuple[int, int]:
    """Returns the new children, the one with fewer rows first."""
    # XGBoost lists the categories that go right. And it has no threshold above all values to part
    # them from the missing ones, but one below them. So in those cases the sides change places.
    is_at_a_boundary = 0 < (split.threshold or 0) <= num_boundaries
    has_threshold = split.categories is None and is_at_a_boundary
    left, right = (split.left, split.right) if has_threshold else (split.right, split.left)

    node = tree[position]
    node.left = len(tree)
    node.feature = int(split.feature)
    node.first_right_bucket = split.threshold if has_threshold else 0
    node.right_categories = split.categories
    node.missing_goes_left = (split.missing == "left") == has_threshold
    node.gain = split.gain
    tree += [_new_node(position, side.leaf, side.hessian, settings) for side in (left, right)]
    if left.count <= right.count:
        return node.left, node.left + 1
    return node.left + 1, node.left


def _save_progress(_: None, folder: WorkFolder, before: Progress, *trees_and_losses: Any) -> None:
    trees = trees_and_losses[::2]
    losses = [
        [total / weight for total, weight in loss_sums.tolist() if weight]
        for loss_sums in trees_and_losses[1::2]
    ]
    after = dataclasses.replace(
        before, trees=[*before.trees, *trees], losses=before.losses + losses
    )
    folder.write(work.PROGRESS, after)
