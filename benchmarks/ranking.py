"""Whether `adjusted_gain` puts the right features first: among noise, and on the flights."""

import sys
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
from measure import all_flights, show
from scipy.stats import spearmanr
from sklearn.feature_selection import mutual_info_classif

import beam_quantiles as bq

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "tests"))
from support import noise

NUMBERS = ["month", "day", "sched_dep_time", "dep_delay", "sched_arr_time", "distance", "minute"]
CATEGORIES = ["carrier", "origin", "dest", "flight", "tailnum"]


def simulated():
    rows = []
    for target in noise.TARGETS:
        gains, (by_gain, by_adjusted) = noise.simulate(target, 50_000, num_trials=300, seed=1)
        largest = max(figures[:, 0].mean() for figures in gains.values())
        means = np.array([figures[:, 1].mean() for figures in gains.values()]) / largest
        shares = f"{means.min():+.1%} to {means.max():+.1%}"
        rows.append([target, f"{by_gain:.0%}", f"{by_adjusted:.1%}", shares])
    headers = ["Target", "First by gain", "By adjusted gain", "Noise's mean adjusted gain"]
    show("A real feature among noise", headers, rows)


def held_out_gain(split, table):
    """What the split's leaves lower the loss by on other rows, in the units of a gain."""
    column = table[split.feature]
    if split.categories is not None:
        goes_left = pc.is_in(column, pa.array(split.categories, column.type))
    else:
        goes_left = pc.less(column, np.inf if split.threshold is None else split.threshold)
    goes_left = pc.if_else(column.is_null(), split.missing == "left", goes_left).to_numpy()
    leaves = np.where(goes_left, split.left.leaf, split.right.leaf)
    return -(2 * table["g"].to_numpy() * leaves + table["h"].to_numpy() * leaves**2).sum()


def on_flights(flights, size):
    rng = np.random.default_rng(size)
    flights = flights.take(rng.permutation(len(flights)))
    is_late = pc.greater(flights["arr_delay"], 15).fill_null(True).to_numpy()
    rate = is_late[:size].mean()
    columns = {name: flights[name] for name in NUMBERS + CATEGORIES}
    ids = {
        f"random {count}": rng.integers(0, count, len(flights))
        for count in (10, 100, 1_000, 100_000)
    }
    columns |= ids | {"g": rate - is_late, "h": np.full(len(flights), rate * (1 - rate))}
    table = pa.table(columns)
    fitted, held_out = table.slice(0, size), table.slice(size)

    names = [*NUMBERS, *CATEGORIES, *ids]
    summaries = bq.FeatureSummaries(columns=names, categorical=[*CATEGORIES, *ids], epsilon=1e-6)
    summaries.add(fitted)
    gradients = fitted["g"].to_numpy(), fitted["h"].to_numpy(), np.ones(size)
    splits = noise.splits_of(fitted.select(names), summaries.boundaries(256), *gradients).values()

    information = []
    for split in splits:
        is_discrete = split.feature not in NUMBERS
        column = fitted[split.feature].combine_chunks()
        if is_discrete:
            column = column.dictionary_encode().indices
        values = column.fill_null(-999).to_numpy()[:, None]
        information += [
            *mutual_info_classif(
                values, is_late[:size], discrete_features=is_discrete, random_state=0
            )
        ]
    truth = [held_out_gain(split, held_out) for split in splits]
    rankings = [
        [split.gain for split in splits],
        [split.adjusted_gain for split in splits],
        information,
    ]
    return [f"{size:,}", *(f"{spearmanr(each, truth).statistic:.2f}" for each in rankings)]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    flights = pyarrow.csv.read_csv(all_flights())
    headers = ["Rows", "Gain", "Adjusted gain", "scikit-learn's mutual information"]
    rows = [on_flights(flights, size) for size in (5_000, 20_000, 100_000)]
    show("Rank correlation with the gain on held-out flights", headers, rows)
    simulated()
