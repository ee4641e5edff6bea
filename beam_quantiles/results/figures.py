"""`FeatureDrift`, and its figures as a sheet's numbers, as a table's columns and as JSON."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import DataError
from beam_quantiles.results.as_json import Feature

SIDES = (None, "reference", "current")  # what the number `only_in` counts in
MEASURES = ("ks", "psi")
COUNTS = ("reference_count", "reference_missing")
# NaN in a sheet where they are not defined.
FLOATS = ("ks", "ks_low", "ks_high", "psi", "psi_low", "psi_high", "missing_share", "reference_missing_share")


@dataclasses.dataclass(slots=True, eq=False, kw_only=True)
class FeatureDrift(Feature):
    """One feature's drift. The fields that it has as a `Feature` are of the current side, if that has it.

    A figure is None where a side lacks what it needs: `ks` needs values, and `psi` rows.
    """

    only_in: str | None = None  # "reference" or "current", if the other side has no such key or feature
    ks: float | None = None
    ks_bounds: tuple[float, float] | None = None
    psi: float | None = None
    psi_bounds: tuple[float, float] | None = None
    missing_share: float | None = None  # of the weight
    reference_count: int = 0
    reference_missing: int = 0
    reference_missing_share: float | None = None

    @property
    def boundaries(self) -> Any:
        """The reference's, over whose buckets `psi` is summed."""
        return self.values


_OWN = [field.name for field in dataclasses.fields(FeatureDrift)][len(dataclasses.fields(Feature)) :]


def columns_of(sheet: Sheet) -> dict[str, pa.Array]:
    """None for a sheet of other answers."""
    if "only_in" not in sheet.numbers:
        return {}
    columns = {"only_in": pa.array(SIDES).take(sheet["only_in"])}
    columns |= {name: pa.array(sheet[name], pa.float64(), from_pandas=True) for name in FLOATS}
    return columns | {name: pa.array(sheet[name], pa.int64()) for name in COUNTS}


def fields_of(sheet: Sheet) -> list[dict[str, Any]]:
    rows: list[dict[str, Any]] = pa.table(columns_of(sheet)).to_pylist()
    for row in rows:
        for name in MEASURES:
            ends = row.pop(f"{name}_low"), row.pop(f"{name}_high")
            row[f"{name}_bounds"] = None if row[name] is None else ends
    return rows


def numbers_of(features: Sequence[Any]) -> dict[str, np.ndarray]:
    if not features or not isinstance(features[0], FeatureDrift):
        return {}
    unknown = None, None
    rows = [
        (f.ks, *(f.ks_bounds or unknown), f.psi, *(f.psi_bounds or unknown), f.missing_share, f.reference_missing_share)
        for f in features
    ]
    numbers = dict(zip(FLOATS, np.array(rows, np.float64).T.copy(), strict=True))
    numbers |= {name: np.array([getattr(feature, name) for feature in features], np.int64) for name in COUNTS}
    return numbers | {"only_in": np.array([SIDES.index(feature.only_in) for feature in features])}


def to_entry(feature: Feature) -> dict[str, Any]:
    return {name: getattr(feature, name) for name in _OWN} if isinstance(feature, FeatureDrift) else {}


def from_entry(feature: Feature, entry: dict[str, Any]) -> FeatureDrift:
    try:
        own: Any = {name: tuple(entry[name]) if isinstance(entry[name], list) else entry[name] for name in _OWN}
        drift = FeatureDrift(**{f.name: getattr(feature, f.name) for f in dataclasses.fields(Feature)}, **own)
        numbers_of([drift])
    except (KeyError, TypeError, ValueError, OverflowError):
        raise DataError(f"feature {feature.name!r}: its figures of drift are missing or malformed") from None
    return drift
