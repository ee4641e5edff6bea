"""How often an alarm is false, and how often a real change raises one. Nothing here is timed."""

import json
import runpy
import tempfile
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
from measure import all_flights, command, show

SIMULATION = Path(__file__).resolve().parent.parent / "tests" / "support" / "simulation.py"
simulation = SimpleNamespace(**runpy.run_path(str(SIMULATION)))
TRIALS = 300
LARGE_TRIALS = 100
# The current rows, and the keys that they are spread over.
SIZES = [(5, 1), (30, 1), (100, 1), (10_000, 1), (1_000_000, 1), (3_000, 100), (50_000, 10_000)]


def false_alarms(rng):
    for num_rows, num_keys in SIZES:
        trials = TRIALS if num_rows <= 10_000 else LARGE_TRIALS
        counts = [
            sum(
                simulation.has_false_alarm(rng, num_rows, num_keys, weighing) for _ in range(trials)
            )
            for weighing in simulation.WEIGHINGS
        ]
        yield f"{num_rows:,}", f"{num_keys:,}", *(f"{count} of {trials}" for count in counts)


def changes(rng):
    for name, change in simulation.CHANGES.items():
        trials = TRIALS if change.num_keys == 1 else LARGE_TRIALS
        count = sum(simulation.is_caught(rng, change) for _ in range(trials))
        yield name, f"{change.num_rows:,}", f"{count} of {trials}"


def halves_of_the_flights(folder):
    """The command, by carrier and origin, with and without a later carrier in the second half."""
    flights = pyarrow.csv.read_csv(all_flights())
    is_first = np.random.default_rng(0).random(len(flights)) < 0.5
    pq.write_table(flights.filter(is_first), folder / "first.parquet")
    second = flights.filter(~is_first)
    flags = ["--reference", folder / "first.parquet", "--by", "carrier,origin", "--output", "-"]
    flags += ["--fail-above", "psi=0.2,p99=0.25"]
    for minutes in (0, 30):
        is_later = pc.equal(second["carrier"], "DL")
        delays = pc.add(second["dep_delay"], pc.if_else(is_later, minutes, 0))
        changed = second.set_column(second.column_names.index("dep_delay"), "dep_delay", delays)
        pq.write_table(changed, folder / "second.parquet")
        _, _, out = command("compare", folder / "second.parquet", *flags, status=3 * bool(minutes))
        features = json.loads(out)["features"]
        alarms = [" ".join([*f["key"].values(), f["name"]]) for f in features if f["alarm"]]
        yield minutes, len(features), "; ".join(alarms) or "none"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as name:
        headers = ["minutes added to DL's delays", "keys and features", "alarms"]
        show("Halves of all flights", headers, halves_of_the_flights(Path(name)))
    show("Changes", ["change", "current rows of each key", "caught"], changes(rng))
    weighings = [f"weights: {name}" for name in simulation.WEIGHINGS]
    show("False alarms", ["current rows", "keys", *weighings], false_alarms(rng))
