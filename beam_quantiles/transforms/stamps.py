"""The timestamps of partial results, for windows whose timestamp combiner takes the earliest or the
latest.
"""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.transforms.window import TimestampCombiner

from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import ARROW_TABLES, Batch, as_mapping

Pick = Callable[..., Any]


def pick_of(pcoll: beam.PCollection) -> Pick | None:
    """None where results are stamped with the end of their window."""
    combiner = pcoll.windowing.timestamp_combiner
    if combiner == TimestampCombiner.OUTPUT_AT_EOW:
        return None
    return max if combiner == TimestampCombiner.OUTPUT_AT_LATEST else min


def keys_of(element: Any, by: Sequence[str]) -> Iterable[str]:
    if not by:
        return [keys.NO_KEY]
    if isinstance(element, ARROW_TABLES):
        return list(Batch(element).keys(by)[0].to_pylist())
    return [keys.encode(list(map(as_mapping(element).get, by)))]
