"""The drift of many periods from one reference, at once.

A *period* is the last few parts of the current side's keys, such as a window's start and end. The
reference has only the parts before those.
"""

import dataclasses
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import keys, types
from beam_quantiles.drift import alarms, pairing
from beam_quantiles.drift.alarms import Census, Rules
from beam_quantiles.results.table import DriftTable
from beam_quantiles.sketch.table import SummaryTable

_BYTES_AT_ONCE = 32 << 20  # of the reference's copies


def periods_of(table: SummaryTable, num_own_parts: int) -> tuple[pa.Array, np.ndarray]:
    """The distinct ones, written as keys, and which of them each of the table's keys is in."""
    width = len(table.key_types)
    return keys.projected(table.keys, width, range(num_own_parts, width))


def drift(
    reference: SummaryTable, current: SummaryTable, num_own_parts: int, absent: str, rules: Rules
) -> Iterator[DriftTable]:
    """What `pairing.drift` gives for each period alone. The reference is `comparable` already."""
    current = current.compacted()
    _, period_of_key = periods_of(current, num_own_parts)
    periods_at_once = max(_BYTES_AT_ONCE // reference.nbytes, 1)
    for _, some in current.split(period_of_key[current.key_codes] // periods_at_once):
        yield _drift_of_some(reference, some.compacted(), num_own_parts, absent, rules)


def _drift_of_some(
    reference: SummaryTable, current: SummaryTable, num_own_parts: int, absent: str, rules: Rules
) -> DriftTable:
    periods, period_of_key = periods_of(current, num_own_parts)
    own_types = reference.key_types or [types.NULL] * num_own_parts
    key_types = [*own_types, *current.key_types[num_own_parts:]]
    current = pairing.comparable(current, absent)

    period_of_row, reference_rows = np.indices((len(periods), len(reference))).reshape(2, -1)
    key_periods, own_keys = np.indices((len(periods), len(reference.keys))).reshape(2, -1)
    copies = dataclasses.replace(
        reference.take(reference_rows),
        keys=keys.joined(reference.keys.take(own_keys), periods.take(key_periods)),
        key_codes=period_of_row * len(reference.keys) + reference.key_codes[reference_rows],
        key_types=key_types,
    )
    num_rows = np.bincount(period_of_key, alarms.rows_by_key(current), len(periods))
    num_pairs = np.bincount(period_of_key[current.key_codes], minlength=len(periods))
    of_each_period = Census(num_rows[period_of_row], num_pairs[period_of_row])
    return pairing.drift(copies, current, rules, (Census.of(reference), of_each_period))
