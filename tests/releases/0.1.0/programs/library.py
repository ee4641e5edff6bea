"""The mathematics, without a pipeline."""

import copy
import pickle
from pathlib import Path

import numpy as np
import pyarrow as pa

import beam_quantiles as bq
from beam_quantiles import boosted_trees as bt

print(bq.quantiles([5, 1, 4, 2, 3], 2, weights=[1, 1, 1, 1, 9]).tolist())
print(bq.quantiles(np.arange(12).reshape(4, 3), 2, None, None, False).tolist())
print(bq.bucketize([1, None, 7], [2, 5], missing=9).tolist(), bq.nth_element([[3, 1, 2]], 0, True).tolist())

one, other = bq.QuantileSummary(0.01), bq.QuantileSummary(epsilon=0.001)
one.add([1, 2, None], weights=[1, 2, 1])
other.add(2.5)
one.merge(bq.QuantileSummary.from_bytes(other.to_bytes()))
print(one.count, one.missing, one.invalid_weights, one.total_weight, one.min, one.max, one.epsilon, one.rank_error)
print(one.quantiles([0, 0.5]).tolist(), [side.tolist() for side in one.rank_bounds([2])], copy.deepcopy(one) == one)

summaries = bq.FeatureSummaries(by=["k"], weight="w", absent="zero")
summaries.add([{"k": "ab"[i % 2], "w": 1 + i % 3, "x": i, "f": {i % 3: i}, "note": "n"} for i in range(12)])
summaries.add(pa.table({"k": ["c"], "w": [1], "x": [0.5]}))
print(list(summaries), len(summaries), "x" in summaries, [part.key for part in summaries.groups()])
print(summaries.columns, summaries.by, summaries.weight, summaries.epsilon, summaries.absent)
print(summaries.for_key(k="a")["f[1]"].count, pickle.loads(pickle.dumps(summaries)) == summaries)
print(summaries.quantiles([0.5]).to_json())

plain = bq.FeatureSummaries(columns="x")
plain.add({"x": 1})
plain.add([{"x": 2}, {"x": 3}])
plain.add({"x": 4})
held = plain["x"]
print(plain["x"].count, held.count, plain.quantiles([1])["x"].tolist(), plain.key)

cuts = summaries.boundaries(2)
cuts.save(Path("cuts.json"))
summaries.save("s.bqs")
cuts.save(Path("uri.json").absolute().as_uri())
print(bq.Boundaries.load(Path("uri.json").absolute().as_uri()) == bq.Boundaries.load("cuts.json") == cuts)
print(bq.FeatureSummaries.load("s.bqs") == summaries, cuts.by, cuts.for_key("b")["x"].tolist())
print(cuts.apply({"k": "a", "x": 9, "f": {0: 1}}))
for feature in cuts.for_key("a").features:
    print(feature.name, feature.type, feature.key, feature.count, feature.missing, feature.min, feature.absent)
by_hand = bq.Boundaries({"age": [21, 65]})
by_hand.merge(bq.Boundaries({"t": np.array(["2024-01-01"], "M8[D]")}))
print(dict(by_hand).keys(), by_hand.to_json())

dense, sparse = bq.GradientStats(1, 1, 3), bq.SparseStats(1, 2, 3)
dense.add([[0], [2], [-1]], gradients=[-1, 1, 1], hessians=[1, 1, 1])
sparse.add([0, 1], [1, 1], [0, 2], [-1, 1, 1], [1, 1, 1])
print(dense.counts.tolist(), [split.to_dict() for split in dense.best_splits(l2=0)], sparse.to_dense().counts.tolist())

stream = bt.QuantileStream(0.01, 1)
stream.add_summaries(bt.make_quantile_summaries([np.arange(9.0)], np.ones(9), 0.01))
stream.flush(3, True)
print([each.tolist() for each in stream.get_bucket_boundaries()])
for call in (lambda: bq.quantiles([1], 1), lambda: bq.quantiles(["a"], 2), lambda: bq.Boundaries.load("nowhere")):
    try:
        call()
    except (bq.UsageError, bq.DataError, FileNotFoundError) as error:
        print(type(error).__name__)
