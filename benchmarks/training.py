"""`pipelines/boosted_trees.py` on all flights, 30 trees of depth 6, beside XGBoost's `hist` on the
same thread.
"""

import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import xgboost
from measure import all_flights, show

import beam_quantiles as bq

sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "pipelines"))
import boosted_trees

from beam_quantiles.training import Settings, features, grow, prepare, tree, work
from beam_quantiles.training.xgboost_model import OBJECTIVES

FEATURES = [
    "month",
    "day",
    "dep_time",
    "sched_dep_time",
    "dep_delay",
    "sched_arr_time",
    "flight",
    "air_time",
    "distance",
]


def line(loss, target, train, test, folder):
    def matrix(table, x=None):
        x = np.column_stack([table[name].to_numpy() for name in FEATURES]) if x is None else x
        return xgboost.DMatrix(x, table[target].to_numpy(), feature_names=FEATURES)

    def held_out_loss(model, x=None):
        margin, y = (
            model.predict(matrix(test, x), output_margin=True).astype(float),
            test[target].to_numpy(),
        )
        return np.mean(
            (margin - y) ** 2 if loss == "squared" else np.logaddexp(0, margin) - y * margin
        )

    pq.write_table(train, folder / "train.parquet")
    flags = [
        "--input",
        str(folder / "train.parquet"),
        "--target",
        target,
        "--loss",
        loss,
        "--columns",
        ",".join(FEATURES),
    ]
    start = time.perf_counter()
    with contextlib.redirect_stdout(io.StringIO()):
        boosted_trees.main(
            [*flags, "--output", str(folder / f"{loss}.json"), "--runner", "FnApiRunner"]
        )
    our_seconds, start = time.perf_counter() - start, time.perf_counter()
    options = {
        "objective": OBJECTIVES[loss],
        "max_depth": 6,
        "tree_method": "hist",
        "nthread": 1,
    }
    theirs = xgboost.train(options, matrix(train), 30)
    their_seconds, ours = (
        time.perf_counter() - start,
        xgboost.Booster(model_file=folder / f"{loss}.json"),
    )

    work_folder = work.WorkFolder(str(folder / f"{loss}.json"))
    progress = work_folder.read_progress()
    cuts = bq.Boundaries.from_json(work_folder.read(work.START)["cuts"])
    usable, _ = features.as_float32(train, Settings(**progress.settings))
    _, piece = work_folder.write_piece(prepare.Numbering(cuts).small_integers(usable), "all")
    path = work_folder.path_of(piece)
    rows = grow.Rows(path, False, tree.first_margin(progress.mean, loss))
    rows = grow.with_trees(rows, loss, *progress.trees)
    our_buckets = work.read_piece(path).buckets
    difference = np.max(
        np.abs(ours.predict(matrix(train), output_margin=True) - rows.margin)
        / (1 + np.abs(rows.margin))
    )
    buckets = matrix(train, np.where(our_buckets < 0, np.nan, our_buckets).T)
    first = xgboost.train(
        options | {"max_bin": 1 << 15, "base_score": progress.mean}, buckets, 1
    ).predict(buckets, pred_leaf=True)
    leaves = np.column_stack([first.ravel(), tree.leaves(progress.trees[0], our_buckets)])
    same = (
        len(np.unique(leaves, axis=0))
        == len(np.unique(leaves[:, 0]))
        == len(np.unique(leaves[:, 1]))
    )
    on_our_buckets = xgboost.train(options | {"max_bin": 1 << 15}, buckets, 30)
    test_buckets = np.column_stack(
        [bq.bucketize(test[name].cast("float32"), cuts[name]) for name in FEATURES]
    )
    losses = [
        f"{held_out_loss(*each):.5g}" for each in ([ours], [theirs], [on_our_buckets, test_buckets])
    ]
    return [
        loss,
        f"{our_seconds:.0f}",
        f"{their_seconds:.1f}",
        *losses,
        f"{difference:.1e}",
        "yes" if same else "no",
    ]


if __name__ == "__main__":
    flights = pyarrow.csv.read_csv(all_flights())
    # Cancelled is late.
    flights = flights.append_column("late", pc.greater(flights["arr_delay"], 15).fill_null(True))
    with tempfile.TemporaryDirectory() as name:
        rows = []
        for loss, target in [("squared", "arr_delay"), ("logistic", "late")]:
            table = flights.filter(pc.is_valid(flights[target]))
            held_out = np.random.default_rng(0).random(len(table)) < 0.2
            rows.append(
                line(loss, target, table.filter(~held_out), table.filter(held_out), Path(name))
            )
    headers = [
        "loss",
        "seconds",
        "XGBoost's",
        "held-out loss",
        "XGBoost's",
        "XGBoost's on our buckets",
        "prediction difference",
        "same first tree",
    ]
    show("Boosted trees", headers, rows)
