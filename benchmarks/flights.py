"""The command on all 336,776 flights, checked against a full sort and against NumPy's buckets."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from measure import all_flights, command, rank_error, show

GRID = np.arange(201) / 200


def as_array(items, like):
    return np.array(
        [item.removesuffix("Z") for item in items] if like.dtype.kind == "M" else items, like.dtype
    )


def rows_of(table, feature):
    """Which rows the feature was fitted on, and their values."""
    used = pc.is_valid(table[feature["name"]])
    for name, value in feature.get("key", {}).items():
        used = pc.and_(used, pc.equal(table[name], value))
    return used, table[feature["name"]].filter(used).to_numpy()


def check(path, table, flags, folder):
    _, _, out = command(
        "quantiles", path, "--at", ",".join(map(str, GRID)), "--output", "-", *flags
    )
    worst = stated = 0
    for feature in json.loads(out)["features"]:
        used, values = rows_of(table, feature)
        weights = table["distance"].filter(used).to_numpy() if "--weight" in flags else None
        error = rank_error(values, weights, as_array(feature["quantiles"], values), GRID)
        assert error <= feature["rank_error"] <= 0.001 and feature["count"] == len(values), feature
        worst, stated = max(worst, error), max(stated, feature["rank_error"])
    command("boundaries", path, "--output", folder / "cuts.json", *flags)
    command(
        "bucketize", path, "--boundaries", folder / "cuts.json", "--output", folder / "out.parquet"
    )
    out, wrong = pq.read_table(folder / "out.parquet"), 0
    for feature in json.loads((folder / "cuts.json").read_text())["features"]:
        (used, values), buckets = rows_of(table, feature), out[feature["name"] + "_bucket"]
        assert buckets.is_null() == table[feature["name"]].is_null()
        wrong += np.sum(
            buckets.filter(used).to_numpy()
            != as_array(feature["boundaries"], values).searchsorted(values, "right")
        )
    assert not wrong
    return [path.suffix[1:], " ".join(flags), f"{worst:.2g}", f"{stated:.2g}", str(wrong)]


if __name__ == "__main__":
    table = pyarrow.csv.read_csv(all_flights())
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pq.write_table(table, folder / "flights.parquet")
        rows = [
            check(path, table, flags, folder)
            for path in (all_flights(), folder / "flights.parquet")
            for flags in ([], ["--weight", "distance"], ["--by", "carrier"])
        ]
    show(
        "All flights",
        ["file", "flags", "largest error", "largest rank_error", "misplaced rows"],
        rows,
    )
