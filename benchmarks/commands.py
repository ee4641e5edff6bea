"""The command: on two cores against one, and its start-up against importing Beam."""

import functools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from measure import Line, command, kernels, race

SAMPLE = Path(__file__).resolve().parent.parent / "sample_data" / "flights.csv"
ROWS, PIECES = 50_000_000, 50
rng = np.random.default_rng(0)


def write(path, width):
    schema = pa.schema({f"x{i}": pa.float64() for i in range(width)})
    is_csv = path.suffix == ".csv"
    with (pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(path, schema) as writer:
        for _ in range(PIECES):
            values = rng.normal(size=(width, ROWS // PIECES))
            writer.write_table(pa.table(list(values.round(5) if is_csv else values), schema=schema))


def two_cores(path, width):
    write(path, width)
    runs = {
        (kind, cores): kernels(kind)(functools.partial(command, "boundaries", path, cores=cores))
        for kind in ("auto", "numpy")
        for cores in (1, 2)
    }
    runs["auto", 2]()  # brings the file and the compiled kernels into their caches
    seconds = race(runs, 3, warm_up=False)
    path.unlink()
    work = f"Command on two cores, {path.suffix[1:]}, 50M rows of {width}"
    ratios = (seconds[kind, 1] / seconds[kind, 2] for kind in ("auto", "numpy"))
    return Line(work, f"{seconds['auto', 2]:.1f} s", "itself on one", f"{seconds['auto', 1]:.1f} s", 1.6, *ratios)


def start_up():
    def python(*arguments):
        return functools.partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)

    ours = python("-m", "beam_quantiles", "boundaries", SAMPLE)
    seconds = race({"auto": ours, "numpy": kernels("numpy")(ours), "beam": python("-c", "import apache_beam")}, 9)
    allowed = seconds["beam"] + 1
    shown = f"{seconds['auto']:.2f} s", "import apache_beam, plus 1 s", f"{seconds['beam']:.2f} + 1 s"
    return Line("Command on the sample", *shown, 1, allowed / seconds["auto"], allowed / seconds["numpy"])


def lines(folder):
    yield two_cores(folder / "t.parquet", 20)
    yield two_cores(folder / "t.csv", 4)
    yield start_up()
