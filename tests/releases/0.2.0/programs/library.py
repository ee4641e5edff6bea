"""Every name that needs no pipeline."""

import numpy as np
import pyarrow as pa

import beam_quantiles as bq
from beam_quantiles import storage


def lists(arrays):
    return [array.tolist() for array in arrays]


def fields(thing, names):
    values = [getattr(thing, name) for name in names.split()]
    return [round(value, 9) if isinstance(value, float) else value for value in values]


def summarised(rows, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(rows)
    return summaries


print(bq.quantiles(np.arange(8).reshape(4, 2), num_buckets=2, epsilon=0.01, reduce_instance_dims=False).tolist())
print(bq.quantiles([1, 2, 3], 2, weights=[9, 1, 1]).tolist(), bq.bucketize([1, None, 7], [2, 5], missing=9).tolist())
print(bq.nth_element([[5, 1, 3], [9, 8, 7]], n=0, reverse=True).tolist())

summary = bq.QuantileSummary(epsilon=0.01, tails=0.05)
summary.add([*range(100), None], weights=2)
summary.merge(bq.QuantileSummary.from_bytes(summary.to_bytes()))
print(fields(summary, "count missing invalid_weights total_weight min max epsilon tails rank_error"))
print(summary.quantiles([0.5]).tolist(), lists(summary.quantile_bounds([0.99])), lists(summary.rank_bounds([25])))

ROWS = [
    {"k": "ab"[i % 2], "h": i % 3, "w": 1 + i % 2, "x": -999 if i % 10 == 0 else i, "c": "pqqr"[i % 4], "f": {i % 2: i}}
    for i in range(60)
]
options = {"columns": ["x", "f"], "weight": "w", "by": ["k", "h"], "epsilon": 0.01, "absent": "zero", "tails": 0.1}
fine = summarised(ROWS, categorical="c", special={"x": [-999]}, **options)
fine.save("fine.bqs")
print(fields(bq.FeatureSummaries.load("fine.bqs"), "columns weight by epsilon absent tails categorical special"))
print([part.key for part in fine.groups()], fine.for_key(k="a", h=1)["x"].count, list(fine))
whole = bq.FeatureSummaries.from_bytes(fine.roll_up(by="k").roll_up().to_bytes())
print(whole.key, whole["c"].weights, whole["c"].share_bounds("q"), whole["f[1]"].count)
table = fine.roll_up("k").to_arrow()
print(table.select(["k", "feature", "type", "count", "missing", "min", "max", "rank_error"]).to_pylist()[0])
print(bq.QuantileSummary.from_bytes(table["summary"][0].as_py()).count)

found = fine.roll_up("k").quantiles([0.5, 0.9], bounds=True)
found.save("q.json")
found = bq.FeatureQuantiles.load("q.json")
print(found.at, found.by, found.for_key("a").key, lists(found.for_key("a").bounds("x")), len(found.groups()))
print(found.to_arrow().select(["k", "feature", "p50", "p90_low", "p90_high"]).to_pylist()[0])
joined = bq.FeatureQuantiles(at=found.at)
joined.merge(bq.FeatureQuantiles.from_json(found.to_json()))
print(joined == found, isinstance(joined.features[0], bq.Feature))

cuts = whole.boundaries(num_buckets=3, between=True)
for feature in bq.Boundaries.from_json(cuts.to_json()).features:
    print(
        fields(feature, "name type count missing min max rank_error invalid_weights key absent special special_count")
    )
    print(np.array(feature.values, object).tolist(), fields(feature, "buckets gain information_value event bounds"))
print(cuts.to_arrow().select(["feature", "boundaries", "categories", "special"]).to_pylist())
by_hand = bq.Boundaries({"age": [18, 65]}, special={"age": [-1]})
by_hand.merge(bq.Boundaries({"city": [["Bern"], ["Rome", "Oslo"], []]}))
people = pa.table({"age": [3, 40, -1, None], "city": ["Oslo", "Bern", "Paris", None]})
print(by_hand.apply(people).to_pydict(), by_hand.apply(people, encode="label", missing="bucket").to_pydict())
print(by_hand.apply({"age": 30}, encode="interpolated", columns="age"), by_hand.apply(people.to_pylist()[:1]))

before = summarised(ROWS, columns="h", by="k", categorical="c")
after = summarised([row | {"h": row["h"] // 2} for row in ROWS[:30]] + [{"k": "z", "h": 1, "c": "p"}], by="k")
drift = bq.Drift()
drift.merge(
    bq.Drift.from_json(bq.compare(before, summarised(ROWS[:9], columns="h", by="k", categorical="c")).to_json())
)
drift.save("drift.json")
print(
    drift.by,
    [part.key for part in bq.Drift.load("drift.json").groups()],
    drift.to_arrow()["reference_count"].to_pylist(),
)
for feature in (*drift.features, *bq.compare(reference=before, current=after, num_buckets=3).for_key("z").features):
    print(isinstance(feature, bq.FeatureDrift), fields(feature, "key name only_in ks count reference_count"))
moved = bq.compare(before, after).for_key("a")["h"]
print(moved.boundaries.tolist(), np.round([*moved.ks_bounds, *moved.psi_bounds], 9).tolist(), fields(moved, "psi"))
print(fields(moved, "missing_share reference_missing reference_missing_share"))

rules = {"l1": 0.1, "l2": 0.5, "tree_complexity": 0.01, "min_child_weight": 0.5, "min_child_count": 1}
dense = bq.GradientStats(num_nodes=2, num_features=1, num_buckets=3, logits=1, hessian="diagonal")
dense.add([[0], [2], [-1], [1]], [-1, 1, 1, -2], [1, 1, 1, 1], nodes=[0, 0, 0, 1], weights=[1, 2, 1, 1])
root = dense.node(0)
root.merge(dense.node(1))
print(lists([root.counts, root.gradients, root.hessians]), fields(dense, "num_nodes num_features num_buckets"))
for split in (*root.best_splits(**rules), *root.best_splits(categorical=[0])):
    print(isinstance(split, bq.Split), fields(split, "node feature threshold missing gain type categories"))
    print(fields(split.left, "count gradient hessian leaf"), split.to_dict()["right"]["count"])
root.subtract(dense.node(1))
print(root.counts.tolist(), root.invalid_weights)
sparse = bq.SparseStats(1, 2, 3, absent="zero", zero_buckets=[1, 0])
sparse.add(rows=[0, 1], features=[1, 1], buckets=[0, 2], gradients=[-1, 1, 1], hessians=[1, 1, 1])
sparse.merge(bq.SparseStats(1, 2, 3, absent="zero", zero_buckets=[1, 0]))
print(
    sparse.absent,
    sparse.to_dense().counts.tolist(),
    [fields(s, "feature threshold gain") for s in sparse.best_splits()],
)

storage.write("folder/file", b"bytes")
print(storage.exists("folder/file"), storage.exists("folder"), storage.read("folder/file"))
for call in (lambda: bq.QuantileSummary(tails=2), lambda: bq.QuantileSummary.from_bytes(b"BQQS")):
    try:
        call()
    except (bq.UsageError, bq.DataError) as error:
        print(type(error).__name__, isinstance(error, ValueError), issubclass(bq.DataWarning, Warning))
