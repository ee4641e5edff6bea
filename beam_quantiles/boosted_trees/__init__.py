"""TensorFlow's boosted-trees operations and split handlers, in NumPy and across Beam workers.

They keep TensorFlow's argument names, shapes, bucket edge and tie order.
`docs/reference/tensorflow.md` lists them.
"""

from typing import TYPE_CHECKING, Any

from beam_quantiles.boosted_trees.best_split import (
    calculate_best_feature_split,
    sparse_calculate_best_feature_split,
)
from beam_quantiles.boosted_trees.handler_splits import make_dense_split, make_sparse_split
from beam_quantiles.boosted_trees.handlers import (
    DenseSplitHandler,
    InequalitySplitHandler,
    SparseSplitHandler,
)
from beam_quantiles.boosted_trees.stats import aggregate_stats, sparse_aggregate_stats
from beam_quantiles.boosted_trees.stream import QuantileStream, bucketize, make_quantile_summaries
from beam_quantiles.boosted_trees.updates import dense_make_stats_update, sparse_make_stats_update

if TYPE_CHECKING:
    from beam_quantiles.boosted_trees.distributed import SparseAggregateStats, SplitHandlerRound

__all__ = [
    "DenseSplitHandler",
    "InequalitySplitHandler",
    "QuantileStream",
    "SparseAggregateStats",
    "SparseSplitHandler",
    "SplitHandlerRound",
    "aggregate_stats",
    "bucketize",
    "calculate_best_feature_split",
    "dense_make_stats_update",
    "make_dense_split",
    "make_quantile_summaries",
    "make_sparse_split",
    "sparse_aggregate_stats",
    "sparse_calculate_best_feature_split",
    "sparse_make_stats_update",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from beam_quantiles.boosted_trees import distributed  # only the two transforms need Beam

    return getattr(distributed, name)
