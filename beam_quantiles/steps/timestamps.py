"""The timestamps of results, for windows whose timestamp combiner takes the earliest or latest."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow, TimestampCombiner

from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import as_mapping, is_table

Pick = Callable[[Any, Any], Any]  # of two timestamps, the one that a result gets


def pick_of(pcoll: beam.PCollection) -> Pick | None:
    """How a result's timestamp is picked. None where it is the end of the window."""
    combiner = pcoll.windowing.timestamp_combiner
    if combiner == TimestampCombiner.OUTPUT_AT_EOW:
        return None
    return max if combiner == TimestampCombiner.OUTPUT_AT_LATEST else min


def keys_of(element: Any, by: Sequence[str]) -> Iterable[str]:
    """The text of each key that a table element has."""
    if not by:
        return [keys.NO_KEY]
    if is_table(element):
        distinct_keys, _, _ = Batch(element).keys(by)
        return distinct_keys.to_pylist()
    row = as_mapping(element)
    return [keys.encode([row.get(name) for name in by])]


def is_another(window: BoundedWindow, last_window: Any) -> bool:
    """Rows tend to come window by window, and hashing one would take longer than a row does."""
    return last_window is None or not window == last_window  # noqa: SIM201, Beam's `!=` hashes too
