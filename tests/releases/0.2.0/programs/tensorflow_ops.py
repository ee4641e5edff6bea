"""Every name of `beam_quantiles.boosted_trees`."""

from pathlib import Path

import apache_beam as beam
import numpy as np

from beam_quantiles import boosted_trees as bt


def plain(value):
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, tuple | list):
        return [plain(each) for each in value]
    return round(value, 5) if isinstance(value, float) else value


def keep(element, name):
    with open("lines", "a") as file:
        print(name, plain(element), file=file)


X, PARTITIONS, G, H = [1.0, 2.0, 3.0, 4.0], [0, 0, 0, 0], [-1.0, -1.0, 1.0, 2.0], [1.0, 1.0, 1.0, 1.0]
SPARSE = [[0, 0], [2, 0], [3, 0]], [1.0, 3.0, 4.0], [4, 1]
RULES = {
    "l1_regularization": 0.1,
    "l2_regularization": 1.0,
    "tree_complexity_regularization": 0.0,
    "min_node_weight": 0,
}

stream, other = bt.QuantileStream(epsilon=0.01, num_streams=1), bt.QuantileStream(0.01)
other.add_summaries(bt.make_quantile_summaries([np.arange(9.0)], example_weights=np.ones(9), epsilon=0.01))
stream.merge(other)
stream.flush(num_buckets=3, generate_quantiles=True)
print(plain(stream.get_bucket_boundaries()), plain(bt.bucketize([X], stream.get_bucket_boundaries())))

columns = PARTITIONS, np.c_[G], np.c_[H]
stats = bt.aggregate_stats(*columns, [[0], [0], [1], [-1]], max_splits=1, num_buckets=2)
print(plain(stats), plain(bt.calculate_best_feature_split([0, 1], stats, 0, 1, 0, 0, 1, split_type="inequality")))
sparse_batch = *columns, SPARSE[0], [0, 1, 1], SPARSE[2]
stats = bt.sparse_aggregate_stats(*sparse_batch, max_splits=1, num_buckets=2)
print(plain(stats), plain(bt.sparse_calculate_best_feature_split([0, 1], *stats, 0, 1, 0, 0, 1)))

update = bt.dense_make_stats_update([True, True], True, X, [2.0, 4.0], PARTITIONS, G, H, H)
print(plain(update), plain(bt.make_dense_split([2.0, 4.0], *update[2:], **RULES)))
update = bt.sparse_make_stats_update([True, True], True, *SPARSE, [2.0, 4.0], PARTITIONS, G, H, H)
print(plain(update), plain(bt.make_sparse_split([2.0, 4.0], *update[-4:], **RULES)))

for kind, column in ((bt.DenseSplitHandler, [X]), (bt.SparseSplitHandler, SPARSE)):
    handler = kind(feature_column_group_id=3, epsilon=0.01, num_quantiles=4, **RULES)
    handler.merge(kind(feature_column_group_id=3, epsilon=0.01, num_quantiles=4, **RULES))
    for _ in range(2):
        handler.update_stats(*column, PARTITIONS, G, H, weights=H, is_active=(True, True))
        print(plain(handler.make_splits(class_id=-1)))
    print(isinstance(handler, bt.InequalitySplitHandler), handler.round, plain(handler.buckets))

with beam.Pipeline("FnApiRunner") as p:
    batches = p | "Dense" >> beam.Create([(X, PARTITIONS, G, H)] * 2)
    first = batches | "First" >> bt.SplitHandlerRound(bt.DenseSplitHandler(**RULES), fanout=2)
    _ = batches | "Second" >> bt.SplitHandlerRound(first) | beam.Map(lambda result: keep(result.splits, "round"))
    _ = p | beam.Create([sparse_batch] * 2) | bt.SparseAggregateStats(1, 2, fanout=2) | beam.Map(keep, "sparse")
print(*sorted(Path("lines").read_text().splitlines()), sep="\n")
