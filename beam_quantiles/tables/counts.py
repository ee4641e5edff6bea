"""The counts that a summary keeps, and that every result takes over from it."""

import dataclasses

import numpy as np

from beam_quantiles.tables.declared import total
from beam_quantiles.tables.feature_table import FeatureTable


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class CountedTable(FeatureTable):
    """What tables of summaries and of results share. `Feature` has a field of each name.

    Attributes:
        count: The number of values that were used.
        missing: The number of null and NaN values.
        invalid_weights: The number of values left out for a negative or missing weight.
        special_count: The number of special values.
    """

    count: np.ndarray = total()
    missing: np.ndarray = total()
    invalid_weights: np.ndarray = total()
    special_count: np.ndarray = total()


COUNTS = tuple(CountedTable.totals())
