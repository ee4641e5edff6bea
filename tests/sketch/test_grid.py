"""Long streams, which are added through a grid, against a full sort."""

import numpy as np
import pytest
from support import errors
from support.summaries import HOSTILE, WEIGHTS, combine, reloaded

import beam_quantiles as bq
from beam_quantiles.sketch import grid

SIZE = 400_000
FAR = np.geomspace(1e-6, 0.5, 60)
AT = np.concatenate([np.linspace(0, 1, 501), FAR, 1 - FAR])
PROMISES = [(0.002, None), (0.002, 0.05), (0.02, 0.01), (0.2, 0.5)]


def streamed(values, weights=None, epsilon=0.002, tails=None, num_parts=11):
    summary = bq.QuantileSummary(epsilon, tails)
    for rows in np.array_split(np.arange(len(values)), num_parts):
        summary.add(values[rows], None if weights is None else weights[rows])
    return summary


def check(summary, values, weights):
    off = errors(values, weights, summary.quantiles(AT), AT)
    assert off.max() <= summary.rank_error <= summary.epsilon
    assert (summary.count, summary.min, summary.max) == (len(values), values.min(), values.max())
    if summary.tails:
        assert (off <= summary.tails * np.minimum(AT, 1 - AT) + 1e-12).all()

    weights = np.ones(len(values)) if weights is None else weights
    probes = np.append(values[:: len(values) // 10], summary.quantiles(AT[::60]))
    truth = np.array([weights[values < probe].sum() for probe in probes]) / weights.sum()
    low, high = summary.rank_bounds(probes)
    assert (low <= truth + 1e-14).all() and (truth <= high + 1e-14).all()


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("shape", HOSTILE)
@pytest.mark.sampled(39)
@pytest.mark.filterwarnings("ignore:a summary is too coarse")
def test_the_guarantee(shape, weighing, kernels):
    rng = np.random.default_rng(1)
    values, weights = HOSTILE[shape](rng, SIZE), WEIGHTS[weighing](rng, SIZE)
    for epsilon, tails in PROMISES:
        check(reloaded(streamed(values, weights, epsilon, tails)), values, weights)


@pytest.mark.parametrize("shape", HOSTILE)
@pytest.mark.sampled(9)
def test_both_kinds_of_kernel_give_the_same_bytes_whenever_they_are_asked(shape, monkeypatch):
    rng = np.random.default_rng(2)
    values = HOSTILE[shape](rng, SIZE)
    for weights, tails in [(None, None), (None, 0.05), (rng.integers(1, 9, SIZE), 0.05)]:
        found = set()
        for kind in ("numpy", "numba"):
            monkeypatch.setenv("BEAM_QUANTILES_KERNELS", kind)
            summary = streamed(values, weights, tails=tails)
            found.add(summary.to_bytes())
            summary.add(values[:9_000])
            found.add(summary.to_bytes())
        assert len(found) == 2


@pytest.mark.parametrize("tree", ["chain", "balanced", "random"])
@pytest.mark.sampled(3)
@pytest.mark.filterwarnings("ignore:a summary is too coarse")
def test_merges_of_summaries_whose_grids_differ(tree, kernels):
    rng = np.random.default_rng(3)
    parts = [
        HOSTILE[name](rng, 150_000) for name in ("normal", "codes", "zeros", "drifting", "sorted")
    ]
    shards = [streamed(part, tails=0.02) for part in parts]
    merged = combine(shards, tree, rng)
    merged.add(parts[0])
    check(merged, np.concatenate([*parts, parts[0]]), None)


@pytest.mark.parametrize("shape", ["normal", "heavy_tail", "clusters", "times", "ties"])
def test_the_grid_takes_nearly_all_of_a_steady_stream(shape):
    values = HOSTILE[shape](np.random.default_rng(4), SIZE).astype(np.float64)
    limits = grid.limits_of(0.002, 0.05, SIZE)
    _, refused, _ = grid.Grid.laid_for(values, None, limits).with_values(values, None, limits)
    assert len(refused) < (0.2 if shape == "clusters" else 0.05) * SIZE


@pytest.mark.parametrize("epsilon", [2e-5, 4.1e-5, 6.2e-5])
def test_an_epsilon_so_fine_that_many_values_have_no_budget_yet(epsilon):
    values = np.random.default_rng(0).normal(size=4 * 65_536)
    summary = bq.QuantileSummary(epsilon)
    for block in np.split(values, 4):
        summary.add(block)

    at = np.linspace(0, 1, 101)
    assert errors(values, None, summary.quantiles(at), at).max() <= summary.rank_error <= epsilon


def test_few_values_stay_exact_however_close(kernels):
    rng = np.random.default_rng(5)
    distinct = np.append(rng.normal(size=200), 1 + np.arange(299) * 2.0**-52)
    values = np.append(rng.choice(distinct[:200], SIZE), rng.choice(distinct, SIZE))
    summary = streamed(values)
    assert summary.rank_error == 0 and not errors(values, None, summary.quantiles(AT), AT).any()


@pytest.mark.filterwarnings("ignore:a summary is too coarse")
def test_a_type_that_widens_and_one_that_is_refused():
    rng = np.random.default_rng(6)
    whole, fractions = rng.integers(0, 10**6, SIZE), 10**6 * rng.random(SIZE)
    summary = streamed(whole)
    before = summary.to_bytes()
    with pytest.raises(bq.DataError):
        summary.add(np.array([1], "M8[s]"))
    assert summary.to_bytes() == before
    summary.add(fractions)
    check(summary, np.append(whole, fractions), None)
