"""What `trees/test_splits.py` leaves to pipelines and to the command."""

import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
import xgboost
from support import FLIGHTS, ROOT, Run, apply, assert_same_split, brute_force, create
from support.splits_cases import KINDS, problem, rules

import beam_quantiles as bq
from beam_quantiles.trees import gathering


def test_the_combine_fn_feeds_best_splits():
    rows = [([bucket], gradient, 1.0) for bucket, gradient in [(0, -1), (0, -1), (2, 1), (-1, 1)]]
    split = apply(
        rows, beam.CombineGlobally(bq.GradientStatsCombineFn(1, 1, 3)) | bq.BestSplits(l2=0)
    ).only
    assert (split.threshold, split.missing, split.gain, split.left.leaf, split.right.count) == (
        1,
        "right",
        4,
        1,
        2,
    )


@pytest.mark.parametrize(("logits", "hessian"), KINDS)
@pytest.mark.parametrize("form", ["dense", "scattered", "map", "dicts"])
@pytest.mark.parametrize("absent", ["missing", "zero"])
@pytest.mark.sampled(7)
@pytest.mark.filterwarnings("ignore:absent='zero' has no effect")
def test_split_stats_equal_a_brute_force_search(absent, form, logits, hessian, monkeypatch):
    monkeypatch.setattr(gathering, "_BLOCK_BINS", 16)
    if form == "scattered":
        monkeypatch.setattr("beam_quantiles.trees.histogram._DENSE_BYTES", 0)
    rng = np.random.default_rng(logits)
    stored, g, h, nodes = problem(rng, logits, hessian, rows=150)
    x, weights = (
        np.where(stored < 0, np.nan if absent == "missing" else 0, stored - 2.5),
        rng.integers(1, 4, 150),
    )
    x[::17, 0], stored[::17, 0] = np.nan, 0  # a stored NaN is missing either way
    table = {"g": g.tolist(), "h": h.tolist(), "node": nodes * 1000, "w": weights}
    dense = pa.table(table | {f"f[{i}]": x[:, i] for i in range(5)})
    sparse = [{i: x[row, i] for i in range(5) if stored[row, i] >= 0} for row in range(150)]
    sparse = pa.table(table | {"f": pa.array(sparse, pa.map_(pa.int64(), pa.float64()))})
    elements = (dense if form in ("dense", "scattered") else sparse).to_batches(40)
    if form == "dicts":
        elements = sparse.to_pylist(maps_as_pydicts="strict")
    options, summaries = (
        rules(rng, hessian),
        bq.FeatureSummaries(columns=dense.column_names[4:], weight="w"),
    )
    summaries.add(dense)

    def build(pipeline):
        rows = create(pipeline, elements)
        cuts = rows | bq.BucketBoundaries(4, weight="w", absent=absent)
        return (
            rows
            | bq.SplitStats(
                cuts,
                node="node",
                weight="w",
                columns=["f"] if form in ("map", "dicts") else list(summaries),
                fanout=2,
            )
            | bq.BestSplits(**options)
        )

    found = {(split.node, split.feature): split for split in Run(build).elements}
    for node, feature in np.ndindex(3, 5):
        rows, boundaries = nodes == node, summaries.boundaries(4)[f"f[{feature}]"]
        truth = brute_force(
            x[rows, feature],
            boundaries,
            (g.T * weights).T[rows],
            (h.T * weights).T[rows],
            **options,
        )
        assert_same_split(found.get((1000 * node, f"f[{feature}]")), truth)


def test_node_stats_by_name():
    rows = [{"x": x, "g": g, "h": 1} for x, g in [(1, 1), (5, 2), (None, 4)]]
    sums = apply(rows, bq.SplitStats(bq.Boundaries({"x": [2, 4], "g": [0]}))).only
    assert (
        list(sums) == ["x"]
        and sums["x"].gradients.tolist() == [1, 0, 2, 4]
        and sums["x"].counts.tolist() == [1, 0, 1, 1]
    )


@pytest.mark.parametrize("absent", ["missing", "zero"])
def test_sparse_boundaries_count_rows_of_every_batch_and_key(absent):
    maps = [[("a", 1.0)], [("a", 2.0), ("b", None)], None, [("b", 3.0)]]
    table = pa.table({"k": [0, 0, 0, 0], "f": pa.array(maps, pa.map_(pa.string(), pa.float64()))})
    cuts = apply(table.to_batches(1), bq.BucketBoundaries(9, by="k", absent=absent)).only
    expected = {"missing": [([2], 2, 2), ([], 1, 3)], "zero": [([1, 2], 4, 0), ([3], 3, 1)]}[absent]
    assert [(f.values.tolist(), f.count, f.missing) for f in cuts.features] == expected
    cuts = bq.Boundaries.from_json(cuts.to_json())
    zero = absent == "zero"
    assert cuts.apply(table)["f_bucket"].to_pylist() == [
        [("a", 0 + zero)],
        [("a", 1 + zero), ("b", None)],
        None,
        [("b", 0 + zero)],
    ]
    assert cuts.apply({"k": 0, "f": {"a": 9, "new": 1}})["f_bucket"] == {"a": 1 + zero, "new": None}


@pytest.mark.parametrize("blanked", [False, True])
@pytest.mark.slow
def test_the_first_split_is_xgboosts(blanked, flights, command):
    if blanked:
        late = (
            pc.greater(flights["arr_delay"], pc.quantile(flights["arr_delay"], 0.8)[0])
            .fill_null(False)
            .to_numpy()
        )
        blank = late & (np.arange(len(late)) % 2 == 0)
        flights = flights.set_column(5, "dep_delay", pc.if_else(blank, None, flights["dep_delay"]))
    pq.write_table(flights, "f.parquet")
    command("boundaries", "f.parquet", "--num-buckets", 256, "--output", "cuts.json")
    done = command(
        "splits", "f.parquet", "--target", "arr_delay", "--boundaries", "cuts.json", "--output", "-"
    )
    assert "squared loss" in done.err and "no target: 569" in done.err
    best, cuts = json.loads(done.out)["splits"][0], bq.Boundaries.load("cuts.json")
    table, names = (
        cuts.apply(flights.filter(pc.is_valid(flights["arr_delay"]))),
        [n for n in cuts if n != "arr_delay"],
    )
    y = table["arr_delay"].to_numpy()
    data = xgboost.DMatrix(
        np.column_stack([table[f"{name}_bucket"].to_numpy() for name in names]), y
    )
    model = xgboost.train(
        {"max_depth": 1, "max_bin": 512, "base_score": y.mean(), "min_child_weight": 0}, data, 1
    )
    [tree] = json.loads(model.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]
    left = (
        pc.less(table[best["feature"]], best["threshold"])
        .fill_null(best["missing"] == "left")
        .to_numpy()
    )
    assert (left == (model.predict(data, pred_leaf=True).ravel() == 1)).all()
    assert best["gain"] == pytest.approx(tree["loss_changes"][0], rel=1e-5)


@pytest.mark.slow
def test_losses_are_inferred_stated_and_overridable(command):
    late = ROOT / "sample_data" / "late.libsvm"
    result = json.loads(
        command("splits", late, "--target", "label", "--absent", "zero", "--output", "-").out
    )
    labels = np.array([int(line[0]) for line in late.read_text().splitlines()])
    best, p = result["splits"][0], labels.mean()
    assert (result["loss"], best["feature"]) == ("logistic", "features[1]") and result[
        "prediction"
    ] == pytest.approx(p)
    assert best["left"]["hessian"] == pytest.approx(best["left"]["count"] * p * (1 - p))
    assert "squared loss\n" in command("splits", late, "--target", "label", "--loss", "squared").err
    done = command("splits", FLIGHTS, "--target", "origin", "--columns", "distance,day")
    assert "softmax loss over the classes 'EWR', 'JFK', 'LGA'" in done.err and done.out.split("\n")[
        2
    ].startswith("distance")
    assert (
        "needs 2 classes, not 3"
        in command("splits", FLIGHTS, "--target", "origin", "--loss", "logistic", status=1).err
    )
    assert "either" in command("splits", FLIGHTS, status=2).err


def test_given_gradients_ties_and_present_against_missing(command):
    Path("t.csv").write_text("b,a,m,g,h,n\n1,1,7,-1,1,4\n2,2,,1,1,4\n")
    flags = ["--gradient", "g", "--hessian", "h", "--node", "n", "--l2", 0, "--output", "-"]
    found = json.loads(command("splits", "t.csv", *flags).out)["splits"]
    assert [(s["node"], s["feature"], s["threshold"], s["missing"], s["gain"]) for s in found] == [
        (4, "b", 2, "right", 2),
        (4, "a", 2, "right", 2),
        (4, "m", None, "right", 2),
    ]
    Path("t.csv").write_text("a,g,h,n\n1,inf,1,0\n")
    assert "t.csv: columns 'g', 'h': a gradient" in command("splits", "t.csv", *flags, status=1).err


def test_sparse_buckets_from_the_command(command):
    Path("t.libsvm").write_text("1 1:5\n0 2:-1\n")
    command(
        "boundaries",
        "t.libsvm",
        "--columns",
        "features",
        "--absent",
        "zero",
        "--output",
        "cuts.json",
    )
    flags = [
        "bucketize",
        "t.libsvm",
        "--boundaries",
        "cuts.json",
        "--output",
        "out.parquet",
        "--absent",
    ]
    command(*flags, "zero")
    assert pq.read_table("out.parquet")["features_bucket"].to_pylist() == [[(1, 1)], [(2, 0)]]
    assert "fitted with absent='zero'" in command(*flags, "missing", status=2).err
