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
WEIGHTS = {
    "unit": lambda rng, n: None,
    "uniform": lambda rng, n: rng.random(n) + 0.01,
    "wild": lambda rng, n: 10.0 ** rng.uniform(-12, 12, n),
    "rising": lambda rng, n: np.geomspace(1e-12, 1e12, n),
}


def reloaded(summary):
    return bq.QuantileSummary.from_bytes(summary.to_bytes())


def combine(shards, tree, rng):
    """Merges in the shape of `tree`, with every result serialised on the way."""
    shards = list(shards)
    while len(shards) > 1:
        if tree == "random":
            a, b = (shards.pop(rng.integers(len(shards))) for _ in "ab")
        else:
            a, b = (shards.pop(0 if tree == "balanced" else -1) for _ in "ab")
        a.merge(b)
        shards.append(reloaded(a))
    return shards[0]
