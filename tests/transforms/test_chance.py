"""`adjusted_gain`: near 0 for noise of every kind, and the same however the rows are divided."""

import numpy as np
import pyarrow as pa
import pytest
from support import apply, noise

import beam_quantiles as bq

pytestmark = pytest.mark.filterwarnings("ignore::beam_quantiles.DataWarning")


def check_simulation(target, size, num_trials):
    gains, (first_by_gain, first_by_adjusted) = noise.simulate(target, size, num_trials, seed=7)
    assert first_by_gain <= 0.05
    assert first_by_adjusted >= 0.95
    largest_gain = max(figures[:, 0].mean() for figures in gains.values())
    for kind, figures in gains.items():
        adjusted = figures[:, 1]
        sampling_error = 3 * adjusted.std() / np.sqrt(num_trials)
        assert abs(adjusted.mean()) <= 0.025 * largest_gain + sampling_error, kind


@pytest.mark.parametrize("target", noise.TARGETS)
@pytest.mark.slow
def test_a_real_feature_comes_first_and_no_noise_is_favoured(target):
    check_simulation(target, size=20_000, num_trials=20)


def stats_of(buckets, gradients, hessians, weights=None, **shape):
    stats = bq.GradientStats(1, buckets.shape[1], 16, **shape)
    stats.add(buckets, gradients, hessians, weights=weights)
    return stats


def adjusted(stats, **arguments):
    return {split.feature: split.adjusted_gain for split in stats.best_splits(**arguments)}


@pytest.fixture
def rows():
    rng = np.random.default_rng(0)
    buckets = rng.integers(-1, 16, (600, 3))
    gradients = rng.normal(2, size=600) + 0.5 * (buckets[:, 0] > 7)
    return buckets, gradients, rng.uniform(0.5, 2, 600), rng.lognormal(size=600)


def test_a_fixed_cut_loses_its_rows_own_squares():
    """With two buckets there is nothing to pick. Each row's square is 1, and the gain is 4."""
    stats = stats_of(np.array([[0], [0], [1], [1]]), [1, 1, -1, -1], [1, 1, 1, 1])
    [split] = stats.best_splits(l2=0)
    assert (split.gain, split.adjusted_gain) == pytest.approx((4, 3))


def test_one_outlier_gains_nothing():
    gradients = np.append(np.tile([1.0, -1.0], 500), 1000.0)
    buckets = np.append(np.zeros(1000, int), 1)[:, None]
    [split] = stats_of(buckets, gradients, np.ones(1001)).best_splits(l2=0)
    assert split.gain > 990_000 and abs(split.adjusted_gain) < 0.01 * split.gain


def test_merging_subtracting_and_sparse_statistics_agree(rows):
    buckets, *others = rows
    whole = stats_of(*rows)
    expected = pytest.approx(adjusted(whole, categorical=[2]))
    halves = [stats_of(*(each[half] for each in rows)) for half in (np.s_[:250], np.s_[250:])]
    halves[0].merge(halves[1])
    assert adjusted(halves[0].node(0), categorical=[2]) == expected
    halves[0].merge(halves[1])
    halves[0].subtract(halves[1])
    assert adjusted(halves[0], categorical=[2]) == expected

    sparse = bq.SparseStats(1, 3, 16)
    entries = np.nonzero(buckets >= 0)
    sparse.add(*entries, buckets[entries], *others[:2], weights=others[2])
    assert adjusted(sparse, categorical=[2]) == expected
    assert adjusted(sparse.to_dense(), categorical=[2]) == expected


def test_it_scales_with_the_weights(rows):
    buckets, gradients, hessians, weights = rows
    plain = adjusted(stats_of(*rows), l2=0, categorical=[2])
    scaled = stats_of(buckets, gradients, hessians, weights / 100)
    assert adjusted(scaled, l2=0, categorical=[2]) == pytest.approx(
        {f: a / 100 for f, a in plain.items()}
    )


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_squares_beyond_a_float64_leave_it_finite(rows, scale):
    *others, weights = rows
    splits = stats_of(*others, weights * scale).best_splits(l2=0, categorical=[2])
    assert all(-np.inf < split.adjusted_gain <= split.gain for split in splits)


@pytest.mark.parametrize("hessian", ["diagonal", "full"])
def test_noise_of_several_logits_is_near_0(hessian):
    rng = np.random.default_rng(3)
    buckets = rng.integers(0, 16, (3000, 200))
    shares = np.array([0.6, 0.3, 0.1])
    gradients = shares - np.eye(3)[rng.choice(3, 3000, p=shares)]
    matrix = np.diag(shares) - np.outer(shares, shares)
    hessians = np.tile(matrix if hessian == "full" else matrix.diagonal(), (3000, 1, 1))
    stats = stats_of(buckets, gradients, hessians.squeeze(), logits=3, hessian=hessian)
    splits = stats.best_splits(categorical=range(100))
    for kind in (range(100), range(100, 200)):
        own = [split for split in splits if split.feature in kind]
        mean_gain = np.mean([split.gain for split in own])
        assert abs(np.mean([split.adjusted_gain for split in own])) < 0.15 * mean_gain


@pytest.mark.parametrize("monotonic", [None, "auto"])
@pytest.mark.slow
def test_supervised_buckets_of_noise_are_near_0(monotonic):
    rng = np.random.default_rng(4)
    size = 5_000
    columns = {f"number {i}": rng.normal(size=size) for i in range(12)}
    columns |= {f"id {i}": noise.zipf(rng, 3_000, size) for i in range(12)}
    real = rng.normal(size=size)
    table = pa.table(columns | {"real": real, "y": rng.normal(size=size) + 0.25 * real})
    ids = [name for name in columns if name.startswith("id")]
    fit = bq.SupervisedBoundaries(6, target="y", categorical=ids, monotonic=monotonic)
    card = apply([table], fit).only
    features = bq.Boundaries.from_json(card.to_json()).features

    assert max(features, key=lambda feature: feature.gain).name != "real"
    assert max(features, key=lambda feature: feature.adjusted_gain).name == "real"
    for kind in ("number", "id"):
        own = np.array([(f.gain, f.adjusted_gain) for f in features if f.name.startswith(kind)])
        mean_gain, mean_adjusted = own.mean(axis=0)
        assert abs(mean_adjusted) < 0.3 * mean_gain
    assert card.to_arrow()["adjusted_gain"].to_pylist() == [f.adjusted_gain for f in features]
