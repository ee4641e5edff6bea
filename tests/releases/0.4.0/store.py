"""Made the files in `stored/`: each kind that 0.3.0 stored, in this release's versions."""

import os
import sys
import tempfile
from pathlib import Path

import pyarrow.compute as pc
import pyarrow.parquet as pq

import beam_quantiles as bq
from beam_quantiles.cli.main import main

RELEASES = Path(__file__).resolve().parent.parent


def names_of(release):
    path = RELEASES / release / "store.py"
    names = {"__name__": release, "__file__": str(path)}
    exec(path.read_text("utf-8"), names)
    return names


second, third = names_of("0.2.0"), names_of("0.3.0")
earlier_rows, facts = second["rows"], second["facts"]


def rows():
    """The same, with null for each negative weight."""
    table = earlier_rows()
    weights = pc.if_else(pc.less(table["w"], 0), None, table["w"])
    return table.set_column(table.column_names.index("w"), "w", weights)


def store_extended():
    summaries = bq.FeatureSummaries(columns="c", categorical="c")
    summaries.add(rows())
    summaries.boundaries(8, extend=bq.Boundaries({"c": [["blue"], []]})).save("extended.boundaries.json")


if __name__ == "__main__":
    second["rows"] = third["rows"] = rows
    os.chdir(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(rows(), table := f"{scratch}/rows.parquet")
        for name in ("store_summaries", "store_tables", "store_artifact"):
            second[name]()
        second["store_model"](table, RELEASES.parent.parent)
        for name, line in second["COMMANDS"].items():
            command, *flags = line.split()
            assert main([command, table, *flags, "--output", name]) == 0
    for name in ("store_scales", "store_windows", "store_bucketizers"):
        third[name]()
    store_extended()
