"""`Few`: so few plain numbers or times that their summary is just those values in order.

A job may have millions of keys with a handful of values each. Making and asking a `Sketch` would
cost each of them many times what its values do.
"""

import datetime
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns.types import WHOLE_IN_A_FLOAT
from beam_quantiles.columns.values import as_values
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import entries, moments, ranks
from beam_quantiles.sketch.snapshot import Snapshot

# The classes of numbers that an array holds unchanged.
_DTYPES: dict[type, np.dtype] = {
    float: np.dtype(np.float64),
    int: np.dtype(np.int64),
    np.float64: np.dtype(np.float64),
    np.float32: np.dtype(np.float32),
    np.int64: np.dtype(np.int64),
    np.int32: np.dtype(np.int32),
}
_NONE = type(None)
# Between these, weights and their sums need no care.
_SMALL_WEIGHT = 1e-200
LARGE_WEIGHT = 1e200


class Few(NamedTuple):
    """What `of` gives.

    Attributes:
        values: In rising order, with repeats. There is at least one.
        weights: Theirs, or None for 1.
    """

    values: np.ndarray
    weights: np.ndarray | None = None
    missing: int = 0
    missing_weight: float = 0.0

    def quantiles(self, at: tuple[float, ...]) -> np.ndarray:
        if self.weights is None:
            positions = ranks.select_in_few(len(self.values), at)
        else:
            positions = ranks.select_in_one(self.weights, len(self.values), np.array(at))
        return self.values[positions]

    def snapshot(self, epsilon: float, tails: float) -> Snapshot:
        stored = as_values(self.values)
        offsets = segments.whole(stored.data)
        ties = entries.ties_of(stored.data, offsets)
        return Snapshot(
            type=stored.type,
            kept=entries.of_sorted(stored.data, self.weights, offsets, ties),
            carried=moments.IN_THE_ENTRIES,
            count=len(self.values),
            total_weight=float(len(self.values) if self.weights is None else self.weights.sum()),
            epsilon=epsilon,
            tails=tails,
            missing=self.missing,
            missing_weight=self.missing_weight,
        )


def of(items: Sequence[Any], weights: Sequence[Any] | None = None) -> Few | None:
    """None unless they are plain: numbers that one dtype holds, and gaps or positive weights.

    Anything else may need a conversion, a warning or a refusal, which `QuantileSummary.add` gives.
    """
    classes = set(map(type, items))
    present = items
    if _NONE in classes:
        classes.remove(_NONE)
        present = [item for item in items if item is not None]
    values = _as_array(present, classes)
    if values is None:
        return None
    if weights is not None:
        return _weighted(items, values, weights)

    values.sort()
    last = values[-1]
    if last != last:  # NaN sorts last
        values = values[: values.searchsorted(last)]
        if not len(values) or len(classes) > 1:  # whole numbers beside NaN would stay whole
            return None
    has_a_zero = not all(present)
    if has_a_zero:
        values += 0  # which turns -0.0 into 0.0
    missing = len(items) - len(values)
    return Few(values, None, missing, float(missing))


def _as_array(numbers: Sequence[Any], classes: set[type]) -> np.ndarray | None:
    if classes == {datetime.datetime}:
        has_zones = any(time.tzinfo for time in numbers)
        return None if has_zones else pa.array(numbers).to_numpy(False, writable=True)
    if len(classes) == 1:
        dtype = _DTYPES.get(next(iter(classes)))
    elif classes == {int, float} and max(map(abs, numbers)) < WHOLE_IN_A_FLOAT:
        dtype = _DTYPES[float]
    else:
        return None
    try:
        return None if dtype is None else np.array(numbers, dtype)
    except OverflowError:
        return None


def _weighted(items: Sequence[Any], present: np.ndarray, given: Sequence[Any]) -> Few | None:
    classes = set(map(type, given))
    if len(present) < len(items) or not classes <= _DTYPES.keys():
        return None
    if int in classes and max(map(abs, given)) > WHOLE_IN_A_FLOAT:
        return None
    weights = given if classes == {float} else list(map(float, given))
    if not (min(weights) > _SMALL_WEIGHT and sum(weights) < LARGE_WEIGHT):  # a NaN fails that too
        return None
    order = present.argsort()
    values = present[order]
    if values[-1] != values[-1]:
        return None
    if values.dtype.kind == "f":
        values += 0
    return Few(values, np.array(weights)[order])
