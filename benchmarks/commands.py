"""The command: on two cores against one, and its start-up against importing Beam."""

import functools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from measure import CORES, command, kernels, race, show

SAMPLE = Path(__file__).resolve().parent.parent / "sample_data" / "flights.csv"
rng = np.random.default_rng(0)


def write(path, rows, width):
    schema = pa.schema({f"x{i}": pa.float64() for i in range(width)})
    is_csv = path.suffix == ".csv"
    with (pyarrow.csv.CSVWriter if is_csv else pq.ParquetWriter)(path, schema) as writer:
        for start in range(0, rows, 1_000_000):
            values = rng.normal(size=(width, min(rows - start, 1_000_000)))
            writer.write_table(pa.table(list(values.round(5) if is_csv else values), schema=schema))


def side_by_side(path):
    """Two whole commands, each on a core of its own: the most that this machine's second core can
    give.
    """
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda core: command("boundaries", path, on=[core]), CORES[:2]))


def two_cores(path, rows, width):
    """Start-up is the time for a file that is just large enough to load the compiled kernels."""
    write(path, rows, width)
    write(small := path.with_stem("small"), 100_000, width)
    runs = {
        (file, cores): functools.partial(command, "boundaries", file, cores=cores)
        for file in (path, small)
        for cores in (1, 2)
    }
    runs[path, 2]()  # brings the file and the compiled kernels into their caches
    with kernels("numba"):
        s = race(runs | {"both": functools.partial(side_by_side, path)}, 3, warm_up=False)
    path.unlink()
    one, two = (s[path, cores] - s[small, cores] for cores in (1, 2))
    numbers = one, two, s[small, 1], one / two, 2 * s[path, 1] / s["both"]
    return [f"{rows:,} rows of {width}, {path.suffix[1:]}", *(f"{each:.2f}" for each in numbers)]


def start_up():
    def python(*arguments):
        return functools.partial(
            subprocess.run, [sys.executable, *arguments], check=True, capture_output=True
        )

    runs = {
        "ours": python("-m", "beam_quantiles", "boundaries", SAMPLE),
        "beam": python("-c", "import apache_beam"),
    }
    return [f"{seconds:.2f}" for seconds in race(runs, 3).values()]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        lines = [
            two_cores(Path(name, "t.parquet"), 20_000_000, 20),
            two_cores(Path(name, "t.csv"), 20_000_000, 4),
        ]
    show(
        "Two cores",
        ["input", "one core, s", "two, s", "start-up, s", "times", "two commands at once"],
        lines,
    )
    show("Start-up", ["the command on the sample, s", "import apache_beam, s"], [start_up()])
