"""The size of `to_bytes()` after streams and trees of merges, serialised at every step.

Each result's error is checked by a full sort. It needs no peers.
"""

import copy
import itertools
import warnings

import numpy as np
from measure import rank_error, show

import beam_quantiles as bq

NUM_LEAVES = 672  # the hours of four weeks
LEAF = 10_000
AT = np.arange(1, 1000) / 1000
GROUPS = {"groups of 32": (32, 32), "hours, days, weeks": (24, 7, 4)}
TREES = ["chain", "pairs", "random", *GROUPS]
# Epsilon, whether there are weights, and tails.
SETTINGS = [(0.001, False, None), (0.001, True, None), (0.01, False, None), (0.01, False, 0.01)]
HEADERS = ["epsilon 0.001", "0.001, weighted", "0.01", "0.01, tails 0.01"]
rng = np.random.default_rng(0)
LEAVES = {
    "Normal": lambda n: rng.normal(size=n),
    "Each leaf of another mean and spread": lambda n: rng.normal(
        rng.normal(), rng.lognormal(0, 0.5), n
    ),
    "Sorted, leaf after leaf": lambda n, start=itertools.count(): next(start) + rng.random(n),  # noqa: B008
    "Drifting": lambda n, hour=itertools.count(): rng.normal(next(hour) / 20, 1, n),  # noqa: B008
    "Heavy tails": lambda n: rng.standard_cauchy(n) ** 3,
    "99% zeros": lambda n: np.where(rng.random(n) < 0.99, 0, rng.normal(size=n)),
    "100 distinct values": lambda n: rng.integers(0, 100, n).astype(float),
    "float32": lambda n: rng.normal(size=n).astype(np.float32),
    "Nanoseconds since 1970": lambda n: 17 * 10**17 + rng.integers(0, 10**15, n),
}


def summary_of(values, weights=None, epsilon=0.001, tails=None):
    summary = bq.QuantileSummary(epsilon, tails)
    summary.add(values, weights)
    return reloaded(summary)


def reloaded(summary):
    return bq.QuantileSummary.from_bytes(summary.to_bytes())


def merged(first, *others):
    summary = copy.copy(first)
    for other in others:
        summary.merge(other)
    return reloaded(summary)


def root_of(leaves, tree):
    shards = list(leaves)
    for size in GROUPS.get(tree, ()):
        shards = [merged(*shards[first : first + size]) for first in range(0, len(shards), size)]
    while len(shards) > 1:
        places = {"chain": (-1, -1), "pairs": (0, 0), "random": rng.integers(0, len(shards) - 1, 2)}
        shards.append(merged(*(shards.pop(place) for place in places[tree])))
    return shards[0]


def kilobytes(summaries, values, weights):
    """The range of their sizes. Raises if one is off by more than it says."""
    answers = np.concatenate([summary.quantiles(AT) for summary in summaries])
    error = rank_error(values, weights, answers, np.tile(AT, len(summaries)))
    assert error <= max(summary.rank_error for summary in summaries) <= summaries[0].epsilon
    sizes = sorted(len(summary.to_bytes()) / 1000 for summary in summaries)
    return " to ".join(dict.fromkeys([f"{sizes[0]:.1f}", f"{sizes[-1]:.1f}"]))


def weights_for(values, is_weighted):
    return rng.random(values.shape) + 0.1 if is_weighted else None


def of_trees(make_leaf, epsilon, is_weighted, tails):
    parts = np.array([make_leaf(LEAF) for _ in range(NUM_LEAVES)])
    weights = weights_for(parts, is_weighted)
    leaves = [
        summary_of(part, weights[number] if is_weighted else None, epsilon, tails)
        for number, part in enumerate(parts)
    ]
    roots = [root_of(leaves, tree) for tree in TREES]
    return kilobytes(roots, parts.ravel(), weights.ravel() if is_weighted else None)


def of_a_stream(size, epsilon, is_weighted, tails):
    values = rng.normal(size=size)
    weights = weights_for(values, is_weighted)
    return kilobytes([summary_of(values, weights, epsilon, tails)], values, weights)


def of_a_trillion(epsilon, is_weighted, tails):
    """32 real shards are merged with each other at random, again and again."""
    parts = rng.normal(size=(32, 100_000))
    weights = weights_for(parts, is_weighted) if is_weighted else np.ones(parts.shape)
    shards = [summary_of(*part, epsilon, tails) for part in zip(parts, weights, strict=True)]
    repeats = np.eye(len(parts))  # how often each part is in each shard
    while shards[0].count < 10**12:
        partners = rng.permutation(len(shards))
        shards = [merged(shard, shards[i]) for shard, i in zip(shards, partners, strict=True)]
        repeats += repeats[partners]
    return kilobytes(shards[:1], parts.ravel(), (weights * repeats[0][:, None]).ravel())


def agreement(size):
    """How often two shardings of the same rows give the same deciles."""
    same = []
    for _ in range(20):
        values = rng.normal(size=size)
        deciles = []
        for num_shards in rng.integers(2, 64, 2):
            shards = np.array_split(rng.permutation(values), num_shards)
            root = root_of(map(summary_of, shards), "random")
            deciles.append(root.quantiles(np.arange(1, 10) / 10))
        same.append(np.equal(*deciles))
    return f"{size:,}", f"{np.mean(same):.0%}", f"{np.mean(np.all(same, axis=1)):.0%}"


def rows():
    for size in (LEAF, 10_000_000):
        yield f"One stream of {size:,}", *(of_a_stream(size, *each) for each in SETTINGS)
    for name, make_leaf in LEAVES.items():
        yield f"Merged: {name.lower()}", *(of_trees(make_leaf, *each) for each in SETTINGS)
    yield "A trillion", *(of_a_trillion(*each) for each in SETTINGS)


if __name__ == "__main__":
    warnings.filterwarnings("ignore", "a summary is too coarse")
    show("Size in KB", ["", *HEADERS], rows())
    headers = ["values", "deciles that are the same", "runs in which all nine are"]
    show("Two shardings", headers, map(agreement, (3_000, 100_000, 2_000_000)))
