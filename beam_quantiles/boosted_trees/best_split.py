"""TensorFlow's choice of each node's best split from aggregated statistics."""

from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns.values import as_floats
from beam_quantiles.errors import DataError, UsageError, check_integer
from beam_quantiles.kernels import segments
from beam_quantiles.trees import gain
from beam_quantiles.trees.bins import Bins
from beam_quantiles.trees.gain import Histograms, Regularisers
from beam_quantiles.trees.gradients import Shape, as_ids

# Statistics arrive in float32, in which a singular hessian is singular only to this precision.
SINGULAR = 1e-6


class BestFeatureSplit(NamedTuple):
    node_ids: np.ndarray
    gains: np.ndarray
    feature_dimensions: np.ndarray
    thresholds: np.ndarray
    left_node_contribs: np.ndarray
    right_node_contribs: np.ndarray
    split_with_default_directions: np.ndarray


def calculate_best_feature_split(
    node_id_range: Any,
    stats_summary: Any,
    l1: float,
    l2: float,
    tree_complexity: float,
    min_node_weight: float,
    logits_dimension: int,
    split_type: str = "inequality",
) -> BestFeatureSplit:
    """The best split of each node in the half-open range, from what `aggregate_stats` gave.

    Buckets up to and including the threshold go left; with `split_type` "equality", that bucket
    alone.
    """
    summary = as_floats(stats_summary, "stats_summary")
    if summary.ndim != 4 or summary.shape[2] < 2:
        raise DataError(
            "stats_summary must be [nodes, dimensions, buckets + 1, statistics], not "
            f"{summary.shape}"
        )
    if split_type not in ("inequality", "equality"):
        raise UsageError(f"split_type must be 'inequality' or 'equality', not {split_type!r}")
    first, last = _range(node_id_range, len(summary) + 1)
    sums = summary[first:last].reshape(-1, *summary.shape[2:])
    owner, bucket = np.indices((len(sums), summary.shape[2] - 1)).reshape(2, -1)
    histograms = Histograms(owner, bucket, sums[owner, bucket], sums[:, -1])
    node, dimension = np.divmod(np.arange(len(sums)), max(summary.shape[1], 1))
    rules = Regularisers(l1, l2, tree_complexity, min_node_weight)
    order = (
        ["EQUALITY_DEFAULT_RIGHT"]
        if split_type == "equality"
        else ["INEQUALITY_DEFAULT_LEFT", "INEQUALITY_DEFAULT_RIGHT"]
    )
    return _best(histograms, node + first, dimension, logits_dimension, rules, order)


def sparse_calculate_best_feature_split(
    node_id_range: Any,
    stats_summary_indices: Any,
    stats_summary_values: Any,
    stats_summary_shape: Any,
    l1: float,
    l2: float,
    tree_complexity: float,
    min_node_weight: float,
    logits_dimension: int,
    split_type: str = "inequality",
) -> BestFeatureSplit:
    """The best split of each listed node, among its listed buckets, from what
    `sparse_aggregate_stats` gave.
    """
    if split_type != "inequality":
        raise UsageError(
            f"split_type must be 'inequality' for sparse statistics, not {split_type!r}"
        )
    full, values = (
        as_ids(stats_summary_shape, "stats_summary_shape", 1, 2**31).tolist(),
        as_floats(stats_summary_values, "stats_summary_values"),
    )
    indices = as_ids(
        stats_summary_indices if len(values) else np.empty((0, 4), int),
        "stats_summary_indices",
        2,
        2**31,
    )
    if len(full) != 4 or indices.shape != (len(values), 4) or (indices >= full).any():
        raise DataError(
            f"stats_summary_indices must hold a position within the shape {full} for each value"
        )
    first, last = _range(node_id_range, 2**31)
    if (outside := (indices[:, 0] < first) | (indices[:, 0] >= last)).any():
        raise DataError(f"node {indices[outside][0, 0]} is outside node_id_range [{first}, {last})")
    _, dimensions, slots, size = full
    bins = Bins(width := (size + 3) // 4 * 4)
    bins.add(
        np.ravel_multi_index(tuple(indices.T[:3]), full[:3]),
        np.eye(width)[indices[:, 3]] * values[:, None],
    )
    ids, sums = bins.settled()
    owners, owner = np.unique(ids // slots, return_inverse=True)
    present, missing = ids % slots < slots - 1, np.zeros((len(owners), size))
    missing[owner[~present]] = sums[~present, :size]
    histograms = Histograms(owner[present], ids[present] % slots, sums[present, :size], missing)
    node, dimension = np.divmod(owners, max(dimensions, 1))
    rules = Regularisers(l1, l2, tree_complexity, min_node_weight)
    return _best(
        histograms,
        node,
        dimension,
        logits_dimension,
        rules,
        ["INEQUALITY_DEFAULT_RIGHT", "INEQUALITY_DEFAULT_LEFT"],
    )


def _range(node_id_range: Any, limit: int) -> list[int]:
    ends = as_ids(node_id_range, "node_id_range", 1, limit).tolist()
    if len(ends) != 2 or ends[0] > ends[1]:
        raise UsageError(
            f"node_id_range must be the first node and the one after the last, not {ends}"
        )
    return list(ends)


def _best(
    histograms: Histograms,
    node: np.ndarray,
    dimension: np.ndarray,
    logits: int,
    rules: Regularisers,
    order: list[str],
) -> BestFeatureSplit:
    """`node` and `dimension` describe each histogram, and `order` the candidates of each bucket."""
    shape = Shape.of(
        check_integer("logits_dimension", logits, 1), histograms.missing.shape[1] - logits
    )
    if rules.l1 and logits > 1:
        raise UsageError("l1 must be 0 with several logits")
    if not (np.isfinite(histograms.sums).all() and np.isfinite(histograms.missing).all()):
        raise DataError("a statistic is not finite")
    totals = histograms.missing.copy()
    np.add.at(totals, histograms.owner, histograms.sums)
    starts = segments.run_starts(node)
    # The total of the node's first dimension.
    parent = totals[starts][np.cumsum(starts) - 1][histograms.owner]
    if len(order) == 1:
        left, right = (
            histograms.sums[:, None],
            (totals[histograms.owner] - histograms.sums)[:, None],
        )
    else:
        left, right = (
            side[:, :: -1 if order[0].endswith("LEFT") else 1] for side in histograms.sides()
        )
    (left_leaf, left_score), (right_leaf, right_score), (_, parent_score) = (
        gain.leaves(sums, shape, rules.l1, rules.l2, SINGULAR) for sums in (left, right, parent)
    )
    scores, nodes = left_score + right_score, node[histograms.owner]
    best = gain.first_best(
        scores.ravel(), nodes.repeat(len(order)), gain.TIE * np.abs(scores.ravel())
    )
    row, way = np.divmod(
        best[gain.hessian_weight(parent, shape)[best // len(order)] >= rules.min_child_weight],
        len(order),
    )
    return BestFeatureSplit(
        nodes[row].astype(np.int32),
        (scores[row, way] - parent_score[row] - rules.tree_complexity).astype(np.float32),
        dimension[histograms.owner[row]].astype(np.int32),
        histograms.bucket[row].astype(np.int32),
        left_leaf[row, way].astype(np.float32),
        right_leaf[row, way].astype(np.float32),
        np.array(order)[way],
    )
