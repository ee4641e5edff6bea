"""How often an alarm is false, and how often a real change raises one. Nothing here is timed."""

import runpy
import warnings
from pathlib import Path
from types import SimpleNamespace

import numpy as np
from measure import show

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


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    show("Changes", ["change", "current rows of each key", "caught"], changes(rng))
    weighings = [f"weights: {name}" for name in simulation.WEIGHINGS]
    show("False alarms", ["current rows", "keys", *weighings], false_alarms(rng))
