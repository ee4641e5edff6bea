"""The size of `to_bytes()` after a long stream and after large merge trees, serialised at every
step.
"""

import numpy as np
from measure import show

import beam_quantiles as bq

rng = np.random.default_rng(0)


def summary_of(size, epsilon, weighted):
    summary = bq.QuantileSummary(epsilon)
    summary.add(rng.normal(size=size), rng.random(size) + 0.1 if weighted else None)
    return reloaded(summary)


def reloaded(summary):
    return bq.QuantileSummary.from_bytes(summary.to_bytes())


def tree(shape, epsilon, weighted):
    shards = [summary_of(10_000, epsilon, weighted) for _ in range(4096)]
    while len(shards) > 1:
        a, b = (
            shards.pop({"chain": -1, "balanced": 0, "random": rng.integers(len(shards))}[shape])
            for _ in "ab"
        )
        a.merge(b)
        shards.append(reloaded(a))
    return shards[0]


def trillion(epsilon, weighted):
    summary = summary_of(1_000_000, epsilon, weighted)
    for _ in range(20):
        shifted = reloaded(summary)
        shifted._sketch.flushed().values[:] += rng.normal() / 100
        summary.merge(shifted)
        summary = reloaded(summary)
    return summary


if __name__ == "__main__":
    builds = {"10M values in one stream": lambda *settings: summary_of(10_000_000, *settings)}
    for shape in ("chain", "balanced", "random"):
        builds[f"4,096 shards of 10,000, {shape}"] = lambda *settings, shape=shape: tree(
            shape, *settings
        )
    builds["A trillion, by 20 merges with a shifted copy"] = trillion
    settings = [(epsilon, weighted) for weighted in (False, True) for epsilon in (0.01, 0.001)]
    rows = [
        [name, *(f"{len(build(*each).to_bytes()) / 1000:.1f}" for each in settings)]
        for name, build in builds.items()
    ]
    show("Size in KB", ["", "epsilon 0.01", "0.001", "weighted, 0.01", "weighted, 0.001"], rows)
