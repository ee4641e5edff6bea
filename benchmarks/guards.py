"""What bad rows cost, and how soon input past a limit is refused."""

import functools
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from measure import command, race, show


def bad_rows(folder):
    values = np.random.default_rng(0).normal(size=(5, 3_000_000)).round(5)
    pyarrow.csv.write_csv(pa.table(list(values), list("abcde")), folder / "clean.csv")
    lines = (folder / "clean.csv").read_bytes().splitlines(keepends=True)
    for i in np.linspace(50_000, len(lines) - 1, 36).astype(int):
        lines[i] = b"1,2,oops,4,5\n"
    (folder / "dirty.csv").write_bytes(b"".join(lines))
    for flags in ([], ["--exact"]):
        arguments = *flags, "--bad-rows", folder / "bad.csv"
        runs = {
            name: functools.partial(command, "boundaries", folder / f"{name}.csv", *arguments)
            for name in ("clean", "dirty")
        }
        clean, dirty = race(runs, 3).values()
        yield (
            " ".join(["boundaries", *flags]),
            f"{clean:.1f} s",
            f"{dirty:.1f} s",
            f"{dirty / clean:.2f}",
        )


def long_lines(folder):
    for name, before in {
        "first.csv": "",
        "later.csv": "x,y\n" + "1,2\n" * 300_000,
        "later.jsonl": '{"x": 1}\n' * 50_000,
    }.items():
        (folder / name).write_text(before + "1" * 300_000_000 + "\n")
        seconds, megabytes, _ = command("boundaries", folder / name, status=1)
        yield name, f"{seconds:.1f} s", f"{megabytes:,.0f} MB"
    (folder / "small.csv").write_text("x\n1\n")
    seconds, megabytes, _ = command("boundaries", folder / "small.csv")
    yield "a file of one row, for comparison", f"{seconds:.1f} s", f"{megabytes:,.0f} MB"


with tempfile.TemporaryDirectory() as scratch:
    show(
        "126 MB of CSV with 36 bad rows",
        ["command", "clean", "with bad rows", "ratio"],
        bad_rows(Path(scratch)),
    )
    show("Refusing a line of 300 MB", ["file", "time", "peak memory"], long_lines(Path(scratch)))
