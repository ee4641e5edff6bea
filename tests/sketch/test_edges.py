"""Cutting at round numbers: it is sound, and it keeps summaries small however they are merged."""

import copy
import dataclasses
import json
import zlib

import numpy as np
import pyarrow as pa
import pytest
from support import ROOT, errors
from support.summaries import HOSTILE, TREES, WEIGHTS, combine, reloaded

import beam_quantiles as bq
from beam_quantiles.columns import types
from beam_quantiles.kernels import edges, segments
from beam_quantiles.sketch import entries
from beam_quantiles.stored import single_summary

pytestmark = pytest.mark.filterwarnings("ignore:a summary is too coarse")

FIXTURES = ROOT / "tests" / "fixtures"
AT = np.linspace(0, 1, 1001)
LEAVES = HOSTILE | {
    "moving": lambda rng, n: rng.normal(rng.normal(), rng.lognormal(0, 0.5), n),
    "cluster": lambda rng, n: rng.integers(10_000) + rng.random(n),
    "widening": lambda rng, n: (rng.normal(size=n) * 1e6).astype(rng.choice(["i4", "f4", "f8"])),
}
# Epsilon, tails, weights, and the most bytes.
SIZES = [
    (0.001, None, "unit", 18_000),
    (0.001, None, "uniform", 45_000),
    (0.01, None, "unit", 2_000),
    (0.01, 0.01, "unit", 50_000),
]


def summary_of(values, weights=None, epsilon=0.01, tails=None):
    summary = bq.QuantileSummary(epsilon, tails)
    summary.add(values, weights)
    return reloaded(summary)


def check(summary, values, weights=None):
    """The guarantee, and all that the entries claim of the weight at and under their edges."""
    off = errors(values, weights, summary.quantiles(AT), AT)
    assert off.max() <= summary.rank_error <= summary.epsilon
    if summary.tails:
        assert (off <= summary.tails * np.minimum(AT, 1 - AT) + 1e-12).all()

    kept = summary._sketch.flushed()
    kept_keys = types.to_sort_keys(kept.values)
    keys = types.to_sort_keys(values.view(kept.values.dtype))
    order = np.argsort(keys)
    weights = np.ones(len(keys)) if weights is None else weights
    truth = np.append(0, np.cumsum(weights[order], dtype=np.longdouble)) * (1 + 1e-12)
    surely_up_to = np.cumsum(kept.weight + kept.below, dtype=np.longdouble)
    surely_under_edge = surely_up_to[:-1] + kept.under_edge[1:]
    kept_edges = edges.between(kept_keys[:-1], kept_keys[1:])
    assert (surely_up_to <= truth[keys[order].searchsorted(kept_keys, "right")]).all()
    assert (surely_under_edge <= truth[keys[order].searchsorted(kept_edges)]).all()


def test_an_edge_is_the_key_that_ends_in_the_most_zeros():
    low = np.array([5, -3, -9, 0, 2**62, -(2**63), 2**53 - 2, 7])
    high = np.array([11, 2, -5, 2**63 - 1, 2**62 + 1, 2**63 - 1, 2**54 - 1, 7])

    assert edges.between(low, high).tolist() == [8, 0, -8, 2**62, 2**62 + 1, 0, 2**53, 7]


def test_pruning_halves_each_range_until_it_fits(kernels):
    rng = np.random.default_rng(0)
    keys = np.unique(rng.integers(0, 2**40, 6_000) >> rng.integers(0, 3, 6_000))
    exact = entries.Entries(segments.whole(keys), keys, np.ones(len(keys)))
    [budget] = exact.budgets(entries.share(0.02, len(keys)))

    def firsts(start, end):
        if exact.weight[start + 1 : end].sum() <= budget:
            return [start]
        bit = int(keys[start] ^ keys[end - 1]).bit_length() - 1
        middle = keys.searchsorted(keys[end - 1] >> bit << bit)
        return firsts(start, middle) + firsts(middle, end)

    truth = np.unique([*firsts(0, len(keys)), len(keys) - 1])
    assert entries.prune(exact, 0.02, len(keys)).values.tolist() == keys[truth].tolist()


@pytest.mark.parametrize("weighing", WEIGHTS)
@pytest.mark.parametrize("shape", LEAVES)
@pytest.mark.sampled(27)
def test_the_guarantee_and_the_edges_in_a_random_tree(shape, weighing, kernels):
    rng = np.random.default_rng(1)
    sizes = [*rng.integers(1, 3_000, 30), 80_000]
    parts = [(LEAVES[shape](rng, size), WEIGHTS[weighing](rng, size)) for size in sizes]
    values = np.concatenate([values for values, _ in parts])
    weights = None if weighing == "unit" else np.concatenate([weights for _, weights in parts])

    for tails in (None, 0.05, 0.5):
        leaves = [summary_of(*part, 0.02, tails) for part in parts]
        check(combine(leaves, "random", rng), values, weights)


@pytest.mark.parametrize("weighing", ["unit", "wild"])
def test_the_edges_of_many_keys_whose_types_widen(weighing, kernels):
    rng = np.random.default_rng(2)
    merged = bq.FeatureSummaries(by="k", weight="w", epsilon=0.02)
    tables = []
    for dtype in ("i2", "i4", "f4", "i4", "f8", "i2"):
        weights = WEIGHTS[weighing](rng, 20_000)
        columns = {
            "k": rng.zipf(1.5, 20_000) % 7,
            "x": (rng.normal(size=20_000) * 3e3).astype(dtype),
            "w": np.ones(20_000) if weights is None else weights,
        }
        part = bq.FeatureSummaries(by="k", weight="w", epsilon=0.02)
        part.add(pa.table(columns))
        merged.merge(bq.FeatureSummaries.from_bytes(part.to_bytes()))
        tables.append(columns)

    keys, values, weights = (np.concatenate([each[name] for each in tables]) for name in "kxw")
    for group in merged.groups():
        is_own = keys == group.key["k"]
        check(group["x"], values[is_own], weights[is_own])


def test_the_edges_of_times_whose_unit_gets_finer(kernels):
    rng = np.random.default_rng(3)
    seconds = (17 * 10**8 + rng.integers(0, 10**7, (40, 2_000))).view("M8[s]")
    parts = [part.astype(rng.choice(["M8[s]", "M8[ms]", "M8[ns]"])) for part in seconds]

    merged = combine([summary_of(part) for part in parts], "random", rng)

    check(merged, np.concatenate(parts))


@pytest.mark.parametrize(("epsilon", "tails", "weighing", "most_bytes"), SIZES)
@pytest.mark.parametrize("tree", TREES)
@pytest.mark.parametrize(
    "shape", ["moving", "normal", "heavy_tail", "times", "widening", "cluster"]
)
@pytest.mark.slow
def test_size_after_any_tree_of_merges(shape, tree, epsilon, tails, weighing, most_bytes):
    rng = np.random.default_rng(4)
    parts = [(LEAVES[shape](rng, 5_000), WEIGHTS[weighing](rng, 5_000)) for _ in range(256)]

    merged = combine([summary_of(*part, epsilon, tails) for part in parts], tree, rng)

    assert len(merged.to_bytes()) <= most_bytes
    weights = None if weighing == "unit" else np.concatenate([weights for _, weights in parts])
    check(merged, np.concatenate([values for values, _ in parts]), weights)


@pytest.mark.parametrize(("epsilon", "most_bytes"), [(0.01, 2_000), (0.001, 25_000)])
def test_size_of_a_trillion(epsilon, most_bytes):
    rng = np.random.default_rng(5)
    parts = [rng.normal(size=70_000) for _ in range(8)]
    shards = [summary_of(part, epsilon=epsilon) for part in parts]
    repeats = np.eye(8)  # how often each part is in each shard

    while shards[0].count < 10**12:
        partners = rng.permutation(8)
        others = [copy.copy(shards[partner]) for partner in partners]
        shards = [combine(pair, "chain", rng) for pair in zip(shards, others, strict=True)]
        repeats += repeats[partners]

    assert len(shards[0].to_bytes()) <= most_bytes
    check(shards[0], np.concatenate(parts), repeats[0].repeat(70_000))


def test_size_of_a_stream():
    values = np.random.default_rng(6).normal(size=5_000_000)

    assert len(summary_of(values, epsilon=0.001).to_bytes()) <= 12_000


@pytest.mark.parametrize("epsilon", [0.01, 0.001])
def test_unweighted_values_stay_exact_up_to_four_over_epsilon(epsilon):
    values = np.random.default_rng(7).normal(size=int(4 / epsilon))
    halves = [summary_of(half, epsilon=epsilon) for half in np.split(values, 2)]

    assert summary_of(values, epsilon=epsilon).rank_error == 0
    assert combine(halves, "chain", None).rank_error == 0


def stored_values(number):
    """Those of `v3.merged.summary` and `v4.merged.summary`, which merged 16 such parts in pairs."""
    return np.random.RandomState(number).normal(number / 8, 1, 2_000)


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize("tree", ["chain", "balanced", "random"])
@pytest.mark.sampled(3)
def test_stored_summaries_answer_as_they_did_and_merge_with_new_ones(version, tree, kernels):
    rng = np.random.default_rng(8)
    data = (FIXTURES / f"v{version}.merged.summary").read_bytes()
    answers = json.loads((FIXTURES / "merged.answers.json").read_text())[str(version)]
    stored = bq.QuantileSummary.from_bytes(data)
    old_parts = [stored_values(number) for number in range(16)]
    new_parts = [LEAVES["moving"](rng, 20_000) for _ in range(6)]

    assert data[4] == version
    for summary in (stored, reloaded(stored)):
        assert [summary.rank_error, *summary.quantiles(AT[::50]).tolist()] == answers

    shards = []
    for part in new_parts:
        shards += [bq.QuantileSummary.from_bytes(data), summary_of(part)]
    check(combine(shards, tree, rng), np.concatenate(old_parts * 6 + new_parts))


@pytest.mark.parametrize(("position", "excess"), [(0, 1), (9, 1), (9, -1e9), (9, np.nan)])
def test_impossible_weight_under_an_edge_is_refused(position, excess):
    snapshot = summary_of(stored_values(0), np.full(2_000, 0.3))._sketch.snapshot()
    under_edge = snapshot.kept.below.copy()
    under_edge[position] += excess
    damaged = dataclasses.replace(snapshot, kept=snapshot.kept._replace(under_edge=under_edge))

    with pytest.raises(bq.DataError, match="malformed"):
        bq.QuantileSummary.from_bytes(single_summary.to_bytes(damaged))


def test_bytes_that_are_damaged_under_a_right_checksum_are_refused_or_usable(kernels):
    rng = np.random.default_rng(9)
    data = (FIXTURES / "v4.merged.summary").read_bytes()
    num_refused = 0
    for _ in range(500):
        body = bytearray(data[:-4])
        body[rng.integers(len(body))] ^= 1 << rng.integers(8)
        try:
            summary = bq.QuantileSummary.from_bytes(body + zlib.crc32(body).to_bytes(4, "little"))
        except bq.DataError:
            num_refused += 1
            continue
        summary.merge(bq.QuantileSummary.from_bytes(data))
        assert (np.diff(summary.quantiles(AT)) >= 0).all()

    assert num_refused > 50
