"""Trials of alarms. The tests run a few, and `benchmarks/alarms.py` runs them in full."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

import beam_quantiles as bq

REFERENCE_ROWS = 10_000
ANY_CHANGE = {"psi": 0, "ks": 0, "missing": 0, "p99": 0}  # so that only chance holds an alarm back
WEIGHINGS = {
    "none": None,
    "log-normal": lambda rng, columns: rng.lognormal(0, 1.5, len(columns["tied"])),
    "a heavy-tailed feature": lambda rng, columns: columns["heavy"],
}


def summarised(data, **options):
    summaries = bq.FeatureSummaries(**options)
    summaries.add(pa.table(data))
    return summaries


def alarms_of(drift):
    """The key and the reasons of each."""
    table = drift.to_arrow()
    alarmed = table.filter(table["alarm"].is_valid()).to_pylist()
    return {(row.get("k"), row["feature"]): row["alarm"] for row in alarmed}


def unchanged(rng, num_rows, num_keys, weighing):
    """Continuous, tied, heavy-tailed and categorical features. Keys are drawn at random too."""
    columns = {
        "k": rng.integers(0, num_keys, num_rows),
        "continuous": np.where(rng.random(num_rows) < 0.1, np.nan, rng.normal(size=num_rows)),
        "tied": rng.poisson(1, num_rows),
        "heavy": rng.pareto(1.2, num_rows),
        "category": rng.zipf(1.5, num_rows),
    }
    weigh = WEIGHINGS[weighing]
    if weigh:
        columns["w"] = weigh(rng, columns)
    return summarised(columns, by="k", categorical="category", weight=weigh and "w", special=[3])


def has_false_alarm(rng, num_rows, num_keys, weighing):
    reference = unchanged(rng, max(REFERENCE_ROWS, 10 * num_keys), num_keys, weighing)
    current = unchanged(rng, num_rows, num_keys, weighing)
    return bool(alarms_of(bq.compare(reference, current, alarm_above=ANY_CHANGE)))


class Change(NamedTuple):
    """`before` and `after` draw the feature `x`, given a generator and a size."""

    before: object
    after: object
    num_rows: int
    reason: str = "psi"
    alarm_above: object = None
    categorical: object = None
    num_keys: int = 1


def _normal(rng, size):
    return rng.normal(size=size)


def _shifted(rng, size):
    return rng.normal(1, size=size)


def _latencies(rng, size):
    return rng.lognormal(size=size)


def _slowest_doubled(rng, size):
    latencies = _latencies(rng, size)
    return np.where(latencies > np.quantile(latencies, 0.98), 2 * latencies, latencies)


def _partly_missing(rng, size):
    return np.where(rng.random(size) < 0.2, np.nan, rng.normal(size=size))


CHANGES = {
    "A constant 5 becomes 9": Change(
        lambda rng, size: np.full(size, 5), lambda rng, size: np.full(size, 9), 30
    ),
    "Each of 20 categories is replaced": Change(
        lambda rng, size: rng.integers(0, 20, size),
        lambda rng, size: rng.integers(20, 40, size),
        30,
        categorical="x",
    ),
    "A shift of one standard deviation": Change(_normal, _shifted, 200),
    "The same, in one key of 1,000": Change(_normal, _shifted, 500, num_keys=1_000),
    "20% go missing, with `missing=0.05`": Change(
        _normal, _partly_missing, 500, "missing", {"missing": 0.05}
    ),
    "The slowest 2% double, with `p99=0.25`": Change(
        _latencies, _slowest_doubled, 20_000, "p99", {"p99": 0.25}
    ),
}


def side_of(rng, change, num_rows, is_changed):
    """Only the feature `x` of the key 0 may change. A single key has four other features too."""
    size = num_rows * change.num_keys
    columns = {"k": np.arange(change.num_keys).repeat(num_rows), "x": change.before(rng, size)}
    if is_changed:
        columns["x"] = np.append(change.after(rng, num_rows), columns["x"][num_rows:])
    if change.num_keys == 1:
        columns |= {name: rng.normal(size=size) for name in "abcd"}
    return summarised(columns, by="k", categorical=change.categorical)


def is_caught(rng, change):
    """Whether the change raises its alarm, and nothing else raises one."""
    reference = side_of(rng, change, REFERENCE_ROWS, is_changed=False)
    current = side_of(rng, change, change.num_rows, is_changed=True)
    drift = bq.compare(reference, current, alarm_above=change.alarm_above)
    return alarms_of(drift) == {(0, "x"): change.reason}
