import pickle

import numpy as np
import pytest
from support import assert_same_split, brute_force
from support.splits_cases import KINDS, problem, rules

import beam_quantiles as bq


def entries(x):
    rows, features = np.nonzero(x >= 0)
    return rows, features, x[rows, features]


@pytest.mark.parametrize(("logits", "hessian"), KINDS)
@pytest.mark.sampled(6)
def test_best_splits_equal_a_brute_force_search(logits, hessian, kernels):
    rng = np.random.default_rng(logits)
    for _ in range(25):
        (x, g, h, nodes), options = problem(rng, logits, hessian), rules(rng, hessian)
        dense, sparse = (
            bq.GradientStats(3, 5, 6, logits, hessian),
            bq.SparseStats(3, 5, 6, logits, hessian),
        )
        dense.add(x, g, h, nodes)
        sparse.add(*entries(x), g, h, nodes)
        found = [
            {(s.node, s.feature): s for s in stats.best_splits(**options)}
            for stats in (dense, sparse)
        ]
        for node, feature in np.ndindex(3, 5):
            rows = nodes == node
            truth = brute_force(
                np.where(x < 0, np.nan, x)[rows, feature], range(1, 6), g[rows], h[rows], **options
            )
            for splits in found:
                assert_same_split(splits.get((node, feature)), truth)


@pytest.mark.parametrize(("logits", "hessian"), KINDS)
@pytest.mark.parametrize(("dtype", "order"), [("i8", "C"), ("i1", "F"), ("u1", "C"), ("u8", "F")])
@pytest.mark.sampled(7)
def test_sums_equal_numpys_for_any_sharding(dtype, order, logits, hessian, kernels):
    rng = np.random.default_rng(0)
    x, g, h, nodes = problem(rng, logits, hessian, rows=20_000, features=7)
    x, weights = (
        np.asarray(x if dtype[0] == "i" else x.clip(0), dtype, order=order),
        rng.integers(0, 4, len(x)) / 2,
    )
    counts, sums = np.zeros((3, 7, 7), int), np.zeros((3, 7, 7, *h.shape[1:]))
    for feature in range(7):
        np.add.at(counts, (nodes, feature, x[:, feature]), weights > 0)
        np.add.at(sums, (nodes, feature, x[:, feature]), (h.T * weights).T)
    for shards in (1, 9):
        parts = [slice(i, None, shards) for i in range(shards)]
        for fn, elements in [
            (bq.GradientStatsCombineFn, [(x[p], g[p], h[p], nodes[p], weights[p]) for p in parts]),
            (
                bq.SparseStatsCombineFn,
                [(*entries(x[p]), g[p], h[p], nodes[p], weights[p]) for p in parts],
            ),
        ]:
            fn = fn(3, 7, 6, logits, hessian)
            accumulators = (
                pickle.loads(pickle.dumps(fn.add_input(fn.create_accumulator(), e)))
                for e in elements
            )
            stats = fn.extract_output(fn.merge_accumulators(accumulators))
            stats = stats.to_dense() if isinstance(stats, bq.SparseStats) else stats
            assert (stats.counts == counts).all()
            np.testing.assert_allclose(stats.hessians.ravel(), sums.ravel(), rtol=1e-11, atol=1e-9)


def test_sparse_statistics_hold_only_what_was_touched():
    stats = bq.SparseStats(1000, 10**9, 256, absent="zero")
    stats.add([0, 2], [10**9 - 1] * 2, [5, 5], [-1, 1, -1], [1, 1, 1], [999] * 3)
    [split] = stats.best_splits()
    assert (split.feature, split.threshold, split.left.count) == (10**9 - 1, 1, 1) and len(
        pickle.dumps(stats)
    ) < 5000


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"buckets": [[0], [4]]}, "buckets must be from -1 to 3, but 4"),
        ({"buckets": [[0], [-2]]}, "but -2"),
        ({"buckets": np.array([[0], [2**64 - 1]], "u8")}, "buckets must be from"),
        ({"buckets": [[0.5], [1]]}, "whole numbers"),
        ({"buckets": [[0, 0], [1, 1]]}, "1 columns"),
        ({"nodes": [0, 2]}, "nodes must be from 0 to 1, but 2"),
        ({"nodes": [0, -1]}, "but -1"),
        ({"nodes": [0]}, "2 rows but 1 nodes"),
        ({"gradients": [1, np.nan]}, "gradient is null or not finite: nan in row 1"),
        ({"hessians": [np.inf, 1]}, "hessian is null or not finite"),
        ({"gradients": [1e308, 1e308]}, "overflows"),
        ({"gradients": [1]}, "gradients must have the shape"),
        ({"weights": [1, 2, 3]}, "weights must have the shape"),
    ],
)
def test_bad_input_is_named_and_adds_nothing(change, message, kernels):
    stats = bq.GradientStats(2, 1, 4)
    with pytest.raises(bq.DataError, match=message):
        stats.add(**{"buckets": [[0], [1]], "gradients": [1, 2], "hessians": [1, 1]} | change)
    assert not stats.counts.any()


def test_other_refusals():
    with pytest.raises(bq.DataError, match="different shapes"):
        bq.GradientStats(1, 1, 2).merge(bq.GradientStats(1, 1, 3))
    for rows, message in [
        ([0, 0], "row 0 has feature 1 twice"),
        ([0, 1], "rows must be from 0 to 0"),
    ]:
        with pytest.raises(bq.DataError, match=message):
            bq.SparseStats(1, 2, 2).add(rows, [1, 1], [0, 0], [1], [1])
    with pytest.raises(bq.UsageError, match="l2"):
        bq.BestSplits(l2=-1)
