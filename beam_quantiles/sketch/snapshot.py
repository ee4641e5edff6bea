"""`Snapshot`: one summary at rest, on its way between a `Sketch`, a table's row and bytes."""

import dataclasses

from beam_quantiles.columns.types import ValueType
from beam_quantiles.sketch.entries import NO_TAILS, Entries
from beam_quantiles.sketch.moments import Moments


@dataclasses.dataclass(frozen=True, slots=True)
class Snapshot:
    """All that a summary holds. `SummaryTable` describes the totals.

    Attributes:
        kept: Its values are in the storage dtype of `type`.
        carried: The moments, unless the entries are exact.
    """

    type: ValueType
    kept: Entries
    carried: Moments
    count: int
    total_weight: float
    epsilon: float
    tails: float = NO_TAILS
    missing: int = 0
    missing_weight: float = 0.0
    invalid_weights: int = 0
