"""One pipeline with every kind of transform, and the truth that its results must meet on any
engine.
"""

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.stats

import beam_quantiles as bq
from support import assert_same_split, brute_force, errors

SIZE, GRID = 60_000, np.arange(1, 10) / 10
rng = np.random.default_rng(0)
X = np.where(rng.random(SIZE) < 0.3, np.nan, rng.normal(size=SIZE))
DATA = {
    "i": np.arange(SIZE),
    "x": X,
    "y": rng.normal(size=SIZE),
    "w": rng.random(SIZE),
    "k": rng.integers(0, 3, SIZE),
}
DATA |= {"g": np.nan_to_num(X, nan=2) + rng.normal(size=SIZE), "h": rng.random(SIZE)}


def build(pipeline, folder, interference=None):
    """(name, result) pairs. `interference` is a step that every batch passes first."""
    sparse = pa.array([{} if np.isnan(x) else {7: x} for x in X], pa.map_(pa.int64(), pa.float64()))
    pq.write_table(pa.table(DATA | {"f": sparse}), folder / "in.parquet", row_group_size=5_000)
    table = pipeline | bq.ReadTable(folder / "in.parquet", split_bytes=1)
    table = table | interference if interference else table
    cuts = table | "Plain" >> bq.BucketBoundaries(10, columns=["x", "f"], epsilon=0.01, fanout=2)
    reference = bq.FeatureSummaries(by="k", tails=0.1)
    reference.add(pa.table({"k": DATA["k"] + 1, "y": DATA["y"] + 1}))
    rows = (
        pipeline
        | beam.Create(range(6))
        | "Stamp" >> beam.Map(lambda t: beam.window.TimestampedValue({"t": t}, t))
    )
    rows |= beam.WindowInto(beam.window.FixedWindows(2))
    results = {
        "plain": cuts,
        "weighted": table
        | "Weighted" >> bq.BucketBoundaries(10, columns="x", weight="w", epsilon=0.01),
        "exact": table | "Exact" >> bq.QuantilesAt(0.5, columns="y", exact=True),
        "keyed": table | "Keyed" >> bq.BucketBoundaries(10, columns="x", by="k", epsilon=0.01),
        "drift": table | bq.Compare(reference, columns="y", epsilon=0.01),
        "windows": rows
        | "Rows" >> bq.Bucketize(rows | "Windows" >> bq.BucketBoundaries(2))
        | "Global" >> beam.WindowInto(beam.window.GlobalWindows()),
        "splits": table | bq.SplitStats(cuts, node="k") | bq.BestSplits(),
        "written": table
        | bq.Bucketize(cuts)
        | bq.NthElement(1, columns=["x", "y", "w"])
        | bq.WriteTable(folder / "out.parquet"),
    }
    named = [
        pcoll | name >> beam.Map(lambda result, name: [name, result], name)
        for name, pcoll in results.items()
    ]
    return named | beam.Flatten()


def check(pairs, folder):
    found = {name: [result for other, result in pairs if other == name] for name, _ in pairs}
    assert [len(found[name]) for name in ("plain", "weighted", "keyed", "splits", "written")] == [
        1,
        1,
        3,
        6,
        1,
    ]
    for name in ("plain", "weighted", "keyed"):
        for feature in (feature for cuts in found[name] for feature in cuts.features):
            rows = DATA["k"] == feature.key["k"] if feature.key else np.ones(SIZE, bool)
            used = rows & ~np.isnan(X)
            assert (feature.count, feature.missing) == (used.sum(), (rows & ~used).sum())
            weights = DATA["w"][used] if name == "weighted" else None
            assert (
                errors(X[used], weights, feature.values, GRID).max() <= feature.rank_error <= 0.01
            )
    assert [each["y"].tolist() for each in found["exact"]] == [[np.sort(DATA["y"])[SIZE // 2]]]
    assert sorted((row["t"], row["t_bucket"]) for row in found["windows"]) == [
        (t, t % 2) for t in range(6)
    ]
    drift = {each.key["k"]: each["y"] for each in found["drift"]}
    assert [drift[k].only_in for k in range(4)] == ["current", None, None, "reference"]
    for k in (1, 2):
        truth = scipy.stats.ks_2samp(
            DATA["y"][DATA["k"] == k], DATA["y"][DATA["k"] == k - 1] + 1
        ).statistic
        assert drift[k].ks_bounds[0] <= truth <= drift[k].ks_bounds[1]
    [cuts] = found["plain"]
    for split in found["splits"]:
        rows = DATA["k"] == split.node
        assert_same_split(
            split,
            brute_force(X[rows], cuts[split.feature], DATA["g"][rows, None], DATA["h"][rows, None]),
        )
    out = pq.read_table(folder / "out.parquet")
    assert (out["i"].to_numpy() == DATA["i"]).all()
    assert (
        out["x_bucket"].fill_null(-1).to_numpy()
        == np.where(np.isnan(X), -1, cuts["x"].searchsorted(X, "right"))
    ).all()
    assert (out["nth"].to_numpy() == np.sort([X, DATA["y"], DATA["w"]], axis=0)[1]).all()
    assert sorted(path.name for path in folder.iterdir()) == ["in.parquet", "out.parquet"]
