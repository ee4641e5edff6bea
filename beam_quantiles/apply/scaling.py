"""The encodings that need no buckets: `tft.scale_to_z_score` and `tft.scale_to_0_1`."""

import math
from typing import NamedTuple

import numpy as np

from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError, about
from beam_quantiles.results import from_json
from beam_quantiles.results.feature import Feature

SCALINGS = ("z_score", "zero_one")
SIGMOID_IS_FLAT = 700.0  # beyond this, and `exp` would soon overflow
_COARSEST_STEP = 2.0**-24  # of a column's range, as in a float32


class Scale(NamedTuple):
    """x becomes (x - origin) / width. Where the width is 0, it becomes the sigmoid of x."""

    origin: float
    width: float

    def of(self, x: float) -> float:
        if self.width:
            return (x - self.origin) / self.width
        return 0.0 if x < -SIGMOID_IS_FLAT else 1 / (1 + math.exp(-x))


@np.errstate(all="ignore")
def scaled(amounts: np.ndarray, origins: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """`Scale.of` for many values, each with its own scale or all with one."""
    linear = (amounts - origins) / widths
    if np.all(widths):
        return linear
    return np.where(widths, linear, 1 / (1 + np.exp(-amounts)))


def scale_of(feature: Feature, encode: str) -> Scale:
    """From the rows that a feature was fitted on, even if it has been measured on others since.

    As in tft, a constant column is only centred for "z_score", and goes through a sigmoid for
    "zero_one". One that had no values counts as one of zeros.
    """
    value_type = ValueType.named(feature.type)
    with about(f"feature {feature.name!r}"):
        fitted = from_json.as_fitted(feature)
        mean, std = fitted.mean, fitted.std
        lowest, highest = fitted.min, fitted.max
        if not fitted.count and not len(feature.values):
            return Scale(0.0, 1.0 if encode == "z_score" else 0.0)
        if lowest is None:
            raise UsageError(f"it was not fitted on rows, so it has no scale for {encode!r}")

        ends = np.array([lowest, highest], value_type.public_dtype)
        stored_ends = ends.astype(value_type.storage_dtype)
        _check_resolution(*stored_ends.tolist())
        low, high = value_type.amounts(stored_ends).tolist()
        if math.isinf(low) or math.isinf(high):
            raise UsageError(
                f"it has infinite values, and so no scale for {encode!r}; "
                "fit it with those as `special` values"
            )
        if encode == "zero_one":
            if math.isinf(high - low):
                raise UsageError("its range is wider than a float64; scale it down first")
            return Scale(low, high - low)
        if mean is None or std is None:
            raise UsageError(
                "it has no mean and std, which were not stored before version 0.3; "
                "fit it again from the rows"
            )
    return Scale(mean, std or 1.0)


def _check_resolution(low: float, high: float) -> None:
    """Integers and the ticks of times are rounded to float64, which must not blur their range."""
    magnitude = max(abs(low), abs(high))
    are_rounded = isinstance(low, int) and magnitude > 2**53
    if are_rounded and 0 < (high - low) * _COARSEST_STEP < math.ulp(magnitude):
        raise UsageError(
            "its values differ too little, for their size, to be scaled in float64; "
            "subtract an offset from them first"
        )
