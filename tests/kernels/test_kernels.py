"""The compiled kernels of the summary, each against its NumPy twin."""

import math

import numpy as np
import pyarrow as pa
import pytest

import beam_quantiles as bq
from beam_quantiles.kernels import compiled, reference, segments

rng = np.random.default_rng(0)


def assert_same(kernel, *arguments):
    for ours, truth in zip(
        getattr(compiled, kernel)(*arguments), getattr(reference, kernel)(*arguments), strict=True
    ):
        np.testing.assert_array_equal(ours, truth, strict=True)


def books(offsets):
    """The four weights, as whole numbers, so that the order of additions does not matter."""
    weight, above, below = rng.integers(0, 9, (3, offsets[-1])).astype(float)
    under_edge = np.floor(below * rng.random(len(below)))
    under_edge[offsets[offsets < len(below)]] = 0
    return weight, above, below, under_edge


def rising_keys(sizes, reach):
    runs = [np.unique(rng.integers(-reach, reach, size)) for size in sizes]
    return segments.offsets_of(list(map(len, runs))), np.concatenate(runs)


@pytest.mark.parametrize("reach", [300, 2**63 - 1])
def test_merge(reach):
    for count in [*range(1, 10), 70]:
        runs, keys = rising_keys([rng.integers(i < 1, 200) for i in range(count)], reach)
        for groups in ([0, count], sorted({0, *rng.integers(0, count, 9), count})):
            assert_same("merge", runs, keys, *books(runs), np.array(groups))


@pytest.mark.parametrize("limit", [0.5, 16.0, 256.0, 2.0**30])
@pytest.mark.parametrize("reach", [3000, 2**63 - 1])
def test_prune(limit, reach):
    for sizes in ([3], [4], [1000], [0, 1, 2, 300, 0, 300, 45, 0]):
        offsets, keys = rising_keys(sizes, reach)
        limits = limit * (np.arange(len(sizes)) != 3)
        weights = books(offsets)
        for shares in (None, np.linspace(0, 1, len(keys))):
            assert_same("prune", offsets, keys, *weights, limits, shares)


@pytest.mark.parametrize("module", [reference, compiled])
def test_cuts_against_a_search_for_the_roundest_key(module):
    offsets = segments.offsets_of([200, 0, 1, 200])
    keys = np.concatenate([np.sort(rng.integers(-300, 300, n)) for n in np.diff(offsets)])
    for length in (1, 5, 60):
        starts = np.append(np.arange(0, 200 - length, 2), np.arange(201, 401 - length, 3))
        truth = {0, 199, 200, 201, 400}
        for start in starts:
            low, high = keys[[start, start + length]].tolist()
            edge = max(range(low + 1, high + 1), key=lambda k: k & -k or 999, default=high)
            truth.add(start + np.searchsorted(keys[start : start + length], edge))

        assert module.cuts(keys, offsets, starts, starts + length).tolist() == sorted(truth)


def test_work_within_segments():
    offsets = segments.offsets_of(rng.choice([0, 1, 2, 7, 50], 200))
    weights = np.sort(rng.random(offsets[-1])) * 10.0 ** rng.integers(-200, 200, 200).repeat(
        np.diff(offsets)
    )
    parts, which = np.split(weights, offsets[1:-1]), rng.integers(0, 200, 900)
    values = weights.take(offsets[which] + rng.integers(-1, 9, 900), mode="clip")
    for module in (reference, compiled):
        truth = [math.fsum(part[: i + 1]) for part in parts for i in range(len(part))]
        np.testing.assert_allclose(module.running_sums(weights, offsets), truth, rtol=2.3e-16)
        found = module.search_segments(values, weights, offsets[which], offsets[which + 1])
        assert found.tolist() == [
            (parts[i] <= value).sum() for i, value in zip(which, values, strict=True)
        ]
        taken = module.gather(weights, offsets[which], segments.offsets_of(np.diff(offsets)[which]))
        assert (taken == np.concatenate([parts[i] for i in which])).all()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_saved_summaries_read_alike(dtype, monkeypatch):
    values = (1e6 * rng.normal(size=3000)).astype(dtype)
    for epsilon, weights in [(0, None), (0, 3), (0.01, None), (0.01, rng.random(3000))]:
        summary = bq.QuantileSummary(epsilon)
        summary.add(values, weights)
        for kind in ("numpy", "numba"):
            monkeypatch.setenv("BEAM_QUANTILES_KERNELS", kind)
            for ours, truth in zip(
                bq.QuantileSummary.from_bytes(summary.to_bytes())._sketch.flushed(),
                summary._sketch.flushed(),
                strict=True,
            ):
                np.testing.assert_array_equal(ours, truth, strict=True)


@pytest.mark.parametrize("module", [reference, compiled])
def test_decoding_notices_disorder_and_impossible_weights(module):
    def decoded(values, weights):
        words = np.array([values, weights], "<f8").view("<u8")
        words[0, 1:] -= words[0, :-1]
        planes = np.ascontiguousarray(words.view(np.uint8).reshape(2, -1, 8).transpose(0, 2, 1))
        _, _, rising, [total] = module.decode(planes, np.dtype("f8"), False)
        return bool(rising), total

    assert decoded([-1, 2], [1, 0.5]) == (True, 1.5)
    assert not any(
        decoded(values, np.ones(len(values)))[0]
        for values in ([2, 1], [1, 1], [np.nan], [1, np.nan])
    )
    assert all(np.isnan(decoded([1, 2], [3, weight])[1]) for weight in (-1, np.nan))


@pytest.mark.parametrize("width", [4, 8])
def test_sum_runs(width):
    packed = np.sort(rng.integers(0, 500, 2000) << 7 | rng.integers(0, 100, 2000))
    assert_same("sum_runs", packed, 7, rng.integers(-9, 9, (100, width)).astype(float))


def test_sparse_cells_with_huge_ids(kernels):
    stats = bq.SparseStats(1, 2**58, 2)
    stats.add([0, 1, 2], [2**58 - 1] * 3, [0, 1, 1], [-1, 1, 1], [1, 1, 1])
    [split] = stats.best_splits()
    assert (split.feature, split.left.gradient, split.right.gradient) == (2**58 - 1, -1, 2)


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_search_under_long_tails(dtype):
    tails = [
        rng.lognormal(0, 2, 20_000),
        -rng.lognormal(0, 5, 20_000),
        rng.standard_cauchy(20_000) ** 3,
    ]
    for values in [*tails, *([tails[0] * 1e-300, tails[2] * 1e200] if dtype == "f8" else [])]:
        values = (values if dtype == "f8" else (100 * values).clip(-1e18, 1e18)).astype(dtype)
        for ends in ([], [-np.inf, np.inf])[: 1 + (dtype != "i8")]:
            values = np.append(values, np.array(ends, dtype))
            boundaries = np.sort(np.append(np.sort(values)[40::80], np.array(ends, dtype)))
            assert (
                compiled.search(values, boundaries) == reference.search(values, boundaries)
            ).all()


def test_allowances():
    offsets = segments.offsets_of(rng.choice([0, 1, 2, 7, 500], 50))
    budgets, shares = rng.choice([0, 0.5, 8], 50), rng.choice([0.01, 0.3, np.inf], 50)
    arguments = 1 + books(offsets)[0], offsets, budgets, shares
    assert (compiled.allowances(*arguments) == reference.allowances(*arguments)).all()


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8"])
def test_distance_sums_round_alike(dtype):
    for size in (1, 511, 512, 70_001):
        values = (1e6 * rng.normal(size=size)).astype(dtype)
        for weights in (None, rng.random(size)):
            assert_same("distance_sums", values, weights, 0.1)


@pytest.mark.parametrize("text_type", [pa.string(), pa.large_string()])
def test_distinct_texts_are_arrows(text_type):
    rng = np.random.default_rng(0)
    stems = ["", "\0", "a", "a\0", "é", "1234567", "12345678", "123456789", "x" * 16, "x" * 17]
    words = [stems[i % 10] + str(i) * (i % 3) for i in rng.integers(0, 30_000, 60_000).tolist()]
    texts = pa.array(words, text_type)
    for part in (texts, texts[5:9], texts[59_990:], pa.array(["", ""], text_type)):
        distinct, codes = compiled.distinct_texts(part)
        expected, expected_codes = reference.distinct_texts(part)
        assert distinct.equals(expected) and np.array_equal(codes, expected_codes)
