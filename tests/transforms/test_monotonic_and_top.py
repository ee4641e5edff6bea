"""`monotonic` against a search over the rows and against XGBoost; `top`; and keyed statistics."""

import json
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import xgboost
from support import apply

import beam_quantiles as bq
from beam_quantiles.trees import gathering

SIGNS = {"increasing": 1, "decreasing": -1}


def best_by_search(x, g, h, sign):
    """The highest gain among the splits of the rows whose leaves keep the trend."""
    present = x >= 0
    best = 0.0
    lefts = [
        (present & (x < cut)) | (~present & side)
        for cut in np.unique(x[present])[1:]
        for side in (False, True)
    ]
    for left in [*lefts, present]:
        if left.all():
            continue
        sums = [(g[rows].sum(), h[rows].sum() + 1) for rows in (left, ~left, left | True)]
        left_leaf, right_leaf, _ = (-total / size for total, size in sums)
        if left is present or sign * (right_leaf - left_leaf) >= 0:
            scores = [total**2 / size for total, size in sums]
            best = max(best, scores[0] + scores[1] - scores[2])
    return best


@pytest.mark.parametrize("trend", SIGNS)
@pytest.mark.parametrize("lowest", [-1, 0])
def test_equal_to_a_search_and_to_xgboost(trend, lowest):
    rng = np.random.default_rng(lowest + 1)
    buckets = rng.integers(lowest, 8, (200, 25))
    g, h = rng.normal(size=200), rng.uniform(0.5, 1.5, 200)
    stats = bq.GradientStats(1, 25, 10)
    stats.add(buckets, g, h)
    splits = {split.feature: split for split in stats.best_splits(monotonic=trend)}
    assert list(splits.values()) != stats.best_splits()

    for feature, x in enumerate(buckets.T):
        split = splits.get(feature)
        gain = split.gain if split else 0
        assert gain == pytest.approx(best_by_search(x, g, h, SIGNS[trend]))
        if split and split.threshold is not None:
            assert SIGNS[trend] * (split.right.leaf - split.left.leaf) >= 0
        if lowest == 0:
            options = {
                "max_depth": 1,
                "min_child_weight": 0,
                "monotone_constraints": (SIGNS[trend],),
            }
            booster = xgboost.train(
                options, xgboost.DMatrix(x[:, None], g), 1, obj=lambda *_: (g, h)
            )
            [tree] = booster.get_dump(dump_format="json", with_stats=True)
            assert gain == pytest.approx(json.loads(tree).get("gain", 0), rel=1e-4, abs=1e-5)


def wide_table(rng):
    matrix = scipy.sparse.random(300, 40, density=0.3, format="csr", random_state=1)
    columns = {
        "f": bq.sparse_column(matrix),
        "x": rng.normal(size=300),
        "c": rng.integers(0, 5, 300),
    }
    return pa.table(
        columns | {"g": rng.normal(size=300), "h": np.ones(300), "node": rng.integers(0, 3, 300)}
    )


@pytest.fixture
def stats(monkeypatch):
    monkeypatch.setattr(gathering, "_BLOCK_BINS", 64)
    table = wide_table(np.random.default_rng(0))
    summaries = bq.FeatureSummaries(columns=["f", "x", "c"], categorical="c")
    summaries.add(table)
    blocks = apply([table], bq.SplitStats(summaries.boundaries(8), node="node")).elements
    assert len(blocks) > 9
    return blocks


@pytest.mark.parametrize("top", [1, 3, 1000])
@pytest.mark.sampled(3)
def test_top_is_the_start_of_each_nodes_sorted_splits(stats, top):
    every = sorted(split for block in stats for split in block.best_splits())
    expected = [s for node in range(3) for s in [each for each in every if each.node == node][:top]]
    found = apply(stats, bq.BestSplits(top=top)).elements
    assert sorted(found) == sorted(expected)
    assert [s.adjusted_gain for s in sorted(found)] == pytest.approx(
        [s.adjusted_gain for s in sorted(expected)]
    )


def test_top_breaks_ties_by_position():
    stats = bq.GradientStats(2, 3, 2)
    stats.add([[0] * 3, [1] * 3] * 2, [0.1, -0.1, 0.3, -0.3], [1] * 4, nodes=[0, 0, 1, 1])
    assert [(s.node, s.feature) for s in stats.best_splits(top=2)] == [
        (1, 0),
        (1, 1),
        (0, 0),
        (0, 1),
    ]


def test_trends_go_by_column_or_entry(stats):
    monotonic = {"f[3]": "decreasing", "f": "increasing"}
    splits = apply(stats, bq.BestSplits(monotonic=monotonic)).elements
    for split in splits:
        if split.feature.startswith("f") and split.threshold is not None:
            sign = -1 if split.feature == "f[3]" else 1
            assert sign * (split.right.leaf - split.left.leaf) >= 0
    free = [split for block in stats for split in block.best_splits() if split.feature in "xc"]
    assert sorted(split for split in splits if split.feature in "xc") == sorted(free)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"monotonic": "peak"}, "'increasing' or 'decreasing'"),
        ({"monotonic": {"y": "increasing"}}, "names 'y', which is none of"),
        ({"monotonic": {"c": "increasing"}}, "categories have no order"),
        ({"top": 0}, "top must be"),
    ],
)
def test_what_cannot_apply_is_refused(stats, arguments, message):
    with pytest.raises(bq.UsageError, match=message):
        [block.best_splits(**arguments) for block in stats]


def test_several_logits_have_no_trend():
    stats = bq.GradientStats(1, 1, 2, logits=2)
    stats.add([[0], [1]], [[1, 0], [0, 1]], np.ones((2, 2)))
    with pytest.raises(bq.UsageError, match="one logit"):
        stats.best_splits(monotonic="increasing")


@pytest.mark.parametrize("top", [None, 1])
def test_keyed_statistics_give_keyed_splits(top):
    rows = [
        (key, ([b, b * sign], sign * (b - 0.5), 1.0))
        for key, sign in (("a", 1), ("b", -1))
        for b in (0, 1)
    ]
    steps = (
        beam.CombinePerKey(bq.GradientStatsCombineFn(1, 2, 2))
        | bq.BestSplits(top=top)
        | beam.MapTuple(lambda key, split: (key, split.feature, np.sign(split.left.leaf)))
    )
    expected = [("a", 0, 1), ("a", 1, 1), ("b", 0, -1), ("b", 1, -1)]
    assert sorted(apply(rows, steps).elements) == expected[:: 2 if top else 1]


@pytest.mark.slow
def test_the_command_lists_by_adjusted_gain_and_keeps_a_trend(command):
    rng = np.random.default_rng(0)
    x = rng.random(2_000)
    rows = zip(rng.integers(0, 200, 2_000), x, rng.normal(size=2_000) + 0.6 * x, strict=True)
    Path("t.csv").write_text("id,x,y\n" + "".join(f"{i},{x},{y}\n" for i, x, y in rows))

    def listed(*flags):
        arguments = "t.csv", "--target", "y", "--categorical", "id", "--output", "-"
        return json.loads(command("splits", *arguments, *flags).out)["splits"]

    first, second = listed()
    assert (first["feature"], second["feature"]) == ("x", "id") and first["gain"] < second["gain"]
    falling = {split["feature"]: split["gain"] for split in listed("--monotonic", "X=decreasing")}
    assert falling.get("x", 0) < first["gain"] / 10 and falling["id"] == second["gain"]


def test_a_csr_matrix_is_a_sparse_column():
    matrix = scipy.sparse.csr_array(([1.0, 2.0, 4.0], [3, 1, 3], [0, 3, 3]), shape=(2, 5))
    assert bq.sparse_column(matrix).to_pylist() == [[(1, 2.0), (3, 5.0)], []]
    assert matrix.data.tolist() == [1, 2, 4]
    with pytest.raises(bq.UsageError, match="tocsr"):
        bq.sparse_column(matrix.tocsc())
