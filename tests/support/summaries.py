"""Hard inputs for a summary, and ways to merge summaries."""

import numpy as np

import beam_quantiles as bq

SHAPES = {
    "normal": lambda rng, n: rng.normal(size=n),
    "sorted": lambda rng, n: np.sort(rng.normal(size=n)),
    "reversed": lambda rng, n: np.arange(n, 0, -1),
    "constant": lambda rng, n: np.full(n, 2.5),
    "zeros": lambda rng, n: np.where(rng.random(n) < 0.99, 0, rng.lognormal(size=n)),
    "heavy_tail": lambda rng, n: rng.standard_cauchy(n) ** 3,
    "ties": lambda rng, n: rng.zipf(1.3, n),
    "big_int64": lambda rng, n: 2**62 + rng.integers(0, 10**6, n),
    "float32": lambda rng, n: rng.normal(size=n).astype(np.float32),
    "narrowing": lambda rng, n: rng.normal(size=n) * np.geomspace(1, 1e-9, n),
    "near_ties": lambda rng, n: 1 + rng.integers(0, 10**5, n) * 2.0**-52,
}
HOSTILE = SHAPES | {
    "drifting": lambda rng, n: rng.normal(size=n) + np.linspace(0, 9, n),
    "jumping": lambda rng, n: rng.normal(size=n) + 1e3 * (np.arange(n) > n / 2),
    "sawtooth": lambda rng, n: np.arange(n) % (n // 3) + rng.random(n),
    "clusters": lambda rng, n: rng.normal(size=n) + rng.choice([-1e9, 0, 1e6, 1e6 + 90], n),
    "codes": lambda rng, n: np.where(
        rng.random(n) < 0.4, rng.choice([-999, 0.5], n), rng.random(n)
    ),
    "infinite": lambda rng, n: rng.normal(size=n) * rng.choice([1, np.inf], n, p=[0.7, 0.3]),
    "huge": lambda rng, n: rng.uniform(-1, 1, n) * 1.7e308,
    "subnormal": lambda rng, n: rng.normal(size=n) * 1e-318,
    "signed_zeros": lambda rng, n: rng.choice([-0.0, 0.0, 1], n) * rng.random(n),
    "every_other": lambda rng, n: rng.normal(size=n) * np.where(np.arange(n) % 15, 1e-6, 1),
    "whole_range": lambda rng, n: rng.integers(-(2**63), 2**63 - 1, n),
    "uint64": lambda rng, n: rng.integers(0, 2**64 - 1, n, np.uint64),
    "int32": lambda rng, n: rng.integers(-50_000, 50_000, n, np.int32),
    "times": lambda rng, n: (17 * 10**17 + rng.integers(0, 10**15, n)).view("M8[ns]"),
}
WEIGHTS = {
    "unit": lambda rng, n: None,
    "uniform": lambda rng, n: rng.random(n) + 0.01,
    "wild": lambda rng, n: 10.0 ** rng.uniform(-12, 12, n),
    "rising": lambda rng, n: np.geomspace(1e-12, 1e12, n),
}
GROUPS = {"by_32": (32, 32), "calendar": (24, 7, 4)}  # merged at once, level by level
TREES = ["chain", "balanced", "random", *GROUPS]


def reloaded(summary):
    return bq.QuantileSummary.from_bytes(summary.to_bytes())


def combine(shards, tree, rng):
    """Merges in the shape of `tree`, with every result serialised on the way."""
    shards = list(shards)
    for size in GROUPS.get(tree, ()):
        groups = [shards[first : first + size] for first in range(0, len(shards), size)]
        for first, *others in groups:
            for other in others:
                first.merge(other)
        shards = [reloaded(group[0]) for group in groups]
    while len(shards) > 1:
        if tree == "random":
            a, b = (shards.pop(rng.integers(len(shards))) for _ in "ab")
        else:
            a, b = (shards.pop(0 if tree == "balanced" else -1) for _ in "ab")
        a.merge(b)
        shards.append(reloaded(a))
    return shards[0]
