"""The information value of supervised buckets on all flights, beside OptBinning's under the same constraints."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from measure import all_flights, command, show
from optbinning import OptimalBinning

FEATURES = ["dep_delay", "dep_time", "sched_arr_time", "air_time", "distance", "month", "day", "flight"]
TRENDS = {"none": None, "increasing": "ascending", "decreasing": "descending"}


def information_value(x, y, boundaries):
    buckets = np.searchsorted(boundaries, x, "right")
    events, others = np.bincount(buckets, y) / y.sum(), np.bincount(buckets, ~y) / (~y).sum()
    return (others - events) @ np.log(others / events)


def ratios(path, table, trend):
    flags = [] if trend == "none" else ["--monotonic", trend]
    out = command(
        "boundaries", path, "--target", "late", "--num-buckets", 10, "--min-share", 0.05, "--output", "-", *flags
    )[2]
    for feature in json.loads(out)["features"]:
        x, y = table[feature["name"]].to_numpy(), table["late"].to_numpy()
        peer = OptimalBinning(max_n_bins=10, min_bin_size=0.05, monotonic_trend=TRENDS[trend], solver="mip").fit(x, y)
        ours, theirs = (information_value(x, y, each) for each in (feature["boundaries"], peer.splits))
        assert np.isclose(ours, feature["information_value"])
        yield f"{ours:.4g} ({ours / theirs:.1%})" if theirs else f"{ours:.4g} (theirs is 0)"


if __name__ == "__main__":
    flights = pyarrow.csv.read_csv(all_flights())
    table = flights.select(FEATURES).append_column("late", pc.greater(flights["arr_delay"], 15)).drop_null()
    with tempfile.TemporaryDirectory() as folder:
        pq.write_table(table, path := Path(folder, "t.parquet"))
        columns = [list(ratios(path, table, trend)) for trend in TRENDS]
    show("Information value, and its share of OptBinning's", ["feature", *TRENDS], zip(FEATURES, *columns, strict=True))
