"""Tables of noise of every kind beside one real feature, for the tests and the benchmark."""

import numpy as np
import pyarrow as pa

import beam_quantiles as bq
from beam_quantiles.columns.batch import Batch
from beam_quantiles.trees.gathering import Columns, Gathered, Layout
from beam_quantiles.trees.node_stats import NodeBlock, NodeStats

NUM_CATEGORIES = (2, 10, 100, 1_000, 500_000)
TARGETS = ("normal", "clicks", "heavy tails", "weights", "weights, off centre", "three classes")


def zipf(rng, num_values, size):
    shares = np.cumsum(1 / np.arange(1, num_values + 1))
    return shares.searchsorted(rng.random(size) * shares[-1])


def features(rng, size):
    """Columns that tell nothing, each named for its kind; and `real`, of 0 and 1."""
    columns = {
        "number": rng.normal(size=size),
        "few numbers": rng.integers(0, 5, size),
        "with nulls": pa.array(rng.normal(size=size), mask=rng.random(size) < 0.3),
        "real": rng.integers(0, 2, size),
    }
    for count in NUM_CATEGORIES:
        columns[f"even {count}"] = rng.integers(0, count, size)
        columns[f"zipf {count}"] = zipf(rng, count, size)
    rows, entries = np.nonzero(rng.random((size, 3)) < [0.1, 0.01, 0.001])
    offsets = rows.searchsorted(np.arange(size + 1)).astype(np.int32)
    columns["sparse"] = pa.MapArray.from_arrays(offsets, entries, rng.normal(size=len(rows)))
    return pa.table(columns)


def gradients(rng, target, effect):
    """Gradients, hessians and weights. `effect` moves each row's mean, in standard deviations."""
    size = len(effect)
    weights = rng.lognormal(size=size) if target.startswith("weights") else np.ones(size)
    if target == "clicks":
        clicks = rng.random(size) < 0.03 + effect * np.sqrt(0.03 * 0.97)
        return 0.03 - clicks, np.full(size, 0.03 * 0.97), weights
    if target == "three classes":
        classes = np.digitize(rng.random(size) + effect * 0.37, [1 / 3, 2 / 3])
        return 1 / 3 - np.eye(3)[classes], np.full((size, 3), 2 / 9), weights
    if target == "heavy tails":
        amounts = (rng.lognormal(size=size) - np.exp(0.5)) / np.sqrt(np.e * (np.e - 1))
        return amounts + effect, np.ones(size), weights
    centre = 3 if target.endswith("off centre") else 0
    return rng.normal(centre + effect), np.ones(size), weights


def splits_of(table, cuts, gradients, hessians, weights):
    """What `SplitStats | BestSplits` gives, without the cost of a pipeline."""
    for name, values in (("g", gradients), ("h", hessians), ("w", weights)):
        width = values.size // len(values)
        table = table.append_column(name, pa.FixedSizeListArray.from_arrays(values.ravel(), width))
    table = table.set_column(table.num_columns - 1, "w", pa.array(weights))
    columns = Columns(("g",), ("h",), None, "w")
    layout = Layout(cuts._bucketizer(), None, None, columns.names, None)
    gathered = Gathered(layout, columns)
    gathered.add(Batch(table))
    [((node, block), partial)] = gathered.partials()
    splits = NodeStats(node, NodeBlock(block, partial, layout)).best_splits()
    return {split.feature: split for split in splits}


def simulate(target, size, num_trials, seed):
    """For each kind of noise its gains and adjusted gains, and how often `real` is first by each.

    The real feature's true gain is half of the largest that noise has in that trial.
    """
    rng = np.random.default_rng(seed)
    table = features(rng, size)
    categorical = [name for name in table.column_names if name.startswith(("even", "zipf"))]
    summaries = bq.FeatureSummaries(categorical=categorical, epsilon=1e-6)
    summaries.add(table)
    cuts = summaries.boundaries(256)
    sides = table["real"].to_numpy() * 2.0 - 1

    gains = {name: [] for name in cuts if name != "real"}
    wins = np.zeros(2)
    for _ in range(num_trials):
        seed_of_trial = rng.integers(2**32)
        noise = gradients(np.random.default_rng(seed_of_trial), target, 0 * sides)
        splits = splits_of(table, cuts, *noise)
        for name, figures in gains.items():
            split = splits.get(name)
            figures.append((split.gain, split.adjusted_gain) if split else (0.0, 0.0))

        largest = max(split.gain for name, split in splits.items() if name != "real")
        effect = np.sqrt(largest / 2 / noise[2].sum()) * sides
        with_effect = gradients(np.random.default_rng(seed_of_trial), target, effect)
        splits = splits_of(table, cuts, *with_effect).values()
        wins[0] += min(splits).feature == "real"
        wins[1] += max(splits, key=lambda split: split.adjusted_gain).feature == "real"
    return {name: np.array(figures) for name, figures in gains.items()}, wins / num_trials
