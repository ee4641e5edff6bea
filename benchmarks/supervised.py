"""Supervised buckets beside OptBinning's under the same constraints, and the memory that categories
take.
"""

import sys
import tempfile
import time
from pathlib import Path

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from measure import all_flights, command, kernels, one_core, show
from optbinning import BinningProcess, OptimalBinning, Scorecard
from optbinning.scorecard import ScorecardMonitoring
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import beam_quantiles as bq

TRENDS = {
    None: None,
    "increasing": "ascending",
    "decreasing": "descending",
    "peak": "peak",
    "valley": "valley",
}
BUCKETS, SHARE = 8, 0.05
rng = np.random.default_rng(0)


def information_value(buckets, y):
    """As OptBinning counts it: a bucket of one class adds nothing."""
    events, others = np.bincount(buckets, y) / y.sum(), np.bincount(buckets, ~y) / (~y).sum()
    mixed = (events > 0) & (others > 0)
    return (others - events)[mixed] @ np.log(others[mixed] / events[mixed])


def fit(path, **options):
    with beam.Pipeline("FnApiRunner") as pipeline:
        step = bq.SupervisedBoundaries(
            BUCKETS, target="y", objective="iv", min_share=SHARE, **options
        )
        _ = pipeline | bq.ReadTable(path) | step | bq.Save(path.with_suffix(".json"))
    return bq.Boundaries.load(path.with_suffix(".json"))


def quality(name, table, path):
    pq.write_table(table, path)
    y, words = (
        table["y"].to_numpy(),
        [field.name for field in table.schema if field.type == pa.string()],
    )
    for trend, theirs in TRENDS.items():
        cuts, ratios = fit(path, monotonic=trend, categorical=words), {}
        for feature in (each for each in cuts.features if each.name not in words or not trend):
            x, kind = (
                table[feature.name].to_numpy(),
                "categorical" if feature.name in words else "numerical",
            )
            peer = OptimalBinning(
                dtype=kind,
                max_n_bins=BUCKETS,
                min_bin_size=SHARE,
                monotonic_trend=theirs,
                solver="mip",
            )
            if (value := information_value(peer.fit(x, y).transform(x, "indices"), y)) > 1e-9:
                buckets = cuts.apply(table, columns=feature.name)[
                    f"{feature.name}_bucket"
                ].to_numpy()
                ratios[feature.name] = information_value(buckets, y) / value
        worst, values = min(ratios, key=ratios.get), np.array(list(ratios.values()))
        shares = f"{ratios[worst]:.2%} ({worst})", f"{np.median(values):.2%}"
        yield name, trend or "none", f"{(values >= 0.999).sum()} of {len(values)}", *shares


def qualities(path):
    flights = pyarrow.csv.read_csv(all_flights()).drop_null()
    late = pc.greater(flights["arr_delay"], 15)
    yield from quality(
        "flights",
        flights.drop_columns(["year", "arr_delay", "time_hour"]).append_column("y", late),
        path,
    )
    cancer = load_breast_cancer()
    columns = dict(zip(map(str, cancer.feature_names), cancer.data.T.copy(), strict=True))
    yield from quality("breast cancer", pa.table(columns | {"y": cancer.target == 0}), path)


def in_use(path):
    """A card of the first half year, measured on the second, and the peers on the same buckets."""
    flights = pyarrow.csv.read_csv(all_flights()).drop_null()
    names = ["dep_delay", "dep_time", "distance", "air_time"]
    table = flights.select(names).append_column("y", pc.greater(flights["arr_delay"], 15))
    is_early = pc.less_equal(flights["month"], 6)
    early, late = table.filter(is_early), table.filter(pc.invert(is_early))
    pq.write_table(early, path)
    card = fit(path)
    pq.write_table(late, path)
    flags = ["--boundaries", path.with_suffix(".json"), "--target", "y", "--output", "-"]
    measured = bq.Boundaries.from_json(command("stats", path, *flags)[2])

    def same_buckets(name):
        splits = card[name].tolist()
        fixed = [True] * len(splits)
        return {"user_splits": splits, "user_splits_fixed": fixed, "monotonic_trend": None}

    x_early, x_late = early.select(names).to_pandas(), late.select(names).to_pandas()
    y_early, y_late = (half["y"].to_numpy().astype(int) for half in (early, late))
    process = BinningProcess(names, binning_fit_params={name: same_buckets(name) for name in names})
    scorecard = Scorecard(process, LogisticRegression()).fit(x_early, y_early)
    monitoring = ScorecardMonitoring(scorecard).fit(x_late, y_late, x_early, y_early)
    their_psi = monitoring.psi_variable_table().set_index("Variable")["PSI"]

    for feature in measured.features:
        name = feature.name
        peer = OptimalBinning(**same_buckets(name)).fit(x_late[name], y_late)
        assert peer.splits.tolist() == card[name].tolist()
        peer.binning_table.build()
        gini_by_area = 2 * roc_auc_score(y_late, peer.transform(x_late[name], "event_rate")) - 1
        figures = feature.psi, their_psi[name], feature.gini, peer.binning_table.gini, gini_by_area
        yield name, *(f"{figure:.10f}" for figure in figures)


@kernels("numba")
def speed(path, rows=10_000_000):
    names, x = [f"x{i}" for i in range(20)], rng.normal(size=(20, rows))
    y = x[:5].sum(axis=0) + rng.logistic(size=rows) > 0
    pq.write_table(pa.table(dict(zip(names, x, strict=True)) | {"y": y}), path)
    start = time.perf_counter()
    fit(path, monotonic="auto")
    ours, same = (
        time.perf_counter() - start,
        {name: {"monotonic_trend": "auto_asc_desc"} for name in names},
    )
    BinningProcess(names, max_n_bins=BUCKETS, min_bin_size=SHARE, binning_fit_params=same).fit(
        x.T, y
    )
    theirs = time.perf_counter() - start - ours
    yield f"{ours:.1f}", f"{theirs:.0f}", f"{theirs / ours:.1f}"


def memory(path):
    for rows in (2_000_000, 20_000_000):
        words = pc.binary_join_element_wise(
            "id-", pa.array(rng.permutation(rows) // 4).cast(pa.string()), ""
        )
        pq.write_table(pa.table({"c": words}), path)
        seconds, megabytes, _ = command("boundaries", path, "--categorical", "c")
        yield f"{rows:,}", f"{rows // 4:,}", f"{seconds:.1f}", f"{megabytes:.0f}"


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, one_core():
        file = Path(folder, "t.parquet")
        headers = ["data", "trend", "at 99.9% or more", "lowest", "median"]
        show("Our information value over OptBinning's", headers, qualities(file))
        headers = ["feature", "psi", "OptBinning's", "gini", "OptBinning's", "scikit-learn's"]
        show("A card in use", headers, in_use(file))
        show("Categories", ["rows", "distinct", "seconds", "peak MB"], memory(file))
        if "speed" in sys.argv[1:]:  # for which OptBinning takes five minutes
            show("10M rows of 20", ["seconds", "BinningProcess", "times"], speed(file))
