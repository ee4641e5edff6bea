"""What a row gets for its bucket: its number, its label, a figure of the target, or its place among
the boundaries.
"""

import dataclasses
import itertools
import json
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.apply.searching import ColumnSearch, Found
from beam_quantiles.columns import literals, types
from beam_quantiles.errors import UsageError
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_table, conversion
from beam_quantiles.results.as_json import checksum_of_buckets
from beam_quantiles.results.feature import Feature

TYPES = {"bucket": int, "label": str, "woe": float, "mean": float, "interpolated": float}
_FIGURES = {"woe": "weight_of_evidence", "mean": "mean"}


@dataclasses.dataclass(frozen=True)
class Encoding:
    encode: str = "bucket"
    missing: str | None = None

    def __post_init__(self) -> None:
        if self.encode not in TYPES:
            raise UsageError(f"encode must be one of {tuple(TYPES)}, not {self.encode!r}")
        if self.missing not in (None, "bucket"):
            raise UsageError(f"missing must be None or 'bucket', not {self.missing!r}")
        if self.missing and self.encode == "interpolated":
            raise UsageError(
                "missing='bucket' does not go with encode='interpolated', where a bucket has no "
                "place"
            )

    def name(self, column: str) -> str:
        return f"{column}_{self.encode}"

    def outputs(self, feature: Feature) -> list[Any]:
        """What each ordinary bucket gives, each special one, and that of the missing values.

        Not for "interpolated".
        """
        if self.encode in _FIGURES:
            return _figures(self.encode, feature)
        size = len(feature.values) + (feature.type != "category") + len(feature.special or ()) + 1
        *own, last = labels(feature) if self.encode == "label" else range(size)
        return [*own, last if self.missing else None]

    @property
    def type(self) -> pa.DataType:
        return {int: pa.int32(), str: pa.string(), float: pa.float64()}[TYPES[self.encode]]


class Encoder:
    """For one column."""

    def __init__(self, search: ColumnSearch, encoding: Encoding) -> None:
        self._search, (self._encode, self._missing) = search, dataclasses.astuple(encoding)
        if self._encode == "interpolated" and search.is_categorical:
            raise UsageError(
                f"the categories of {search.column!r} have no order to interpolate in; "
                "see `columns`"
            )
        if self._encode in ("label", *_FIGURES):
            rows = list(map(encoding.outputs, conversion.features_of(search.table, None)))
            self._table = pa.array(list(itertools.chain.from_iterable(rows)), encoding.type)
            self._starts = segments.offsets_of(list(map(len, rows)))

    def __call__(self, found: Found) -> pa.Array:
        buckets, rows = (
            found.buckets,
            0 if found.table_rows is None else np.maximum(found.table_rows, 0),
        )
        if self._encode == "interpolated":
            return self._interpolated(found, rows)
        if self._missing or self._encode in _FIGURES:
            known = True if found.table_rows is None else found.table_rows >= 0
            buckets = np.where(
                (buckets < 0) & known, self._search.num_buckets[rows], buckets
            ).astype(np.int32)
        if self._encode == "bucket":
            return pa.array(buckets, mask=buckets < 0)
        return self._table.take(pa.array(self._starts[rows] + buckets, mask=buckets < 0))

    def _interpolated(self, found: Found, rows: Any) -> pa.Array:
        """0 at the first boundary, 1 at the last, and linear between neighbours; a half if there
        are none.
        """
        table, buckets = self._search.table, found.buckets
        edges = np.append(table.as_floats(table.values, table.sizes)[0], 0.0)
        x, size = types.to_floats(found.values.data, found.values.type)[0], table.sizes[rows]
        at = np.clip(table.offsets[rows] + buckets, 0, len(edges) - 1)
        with np.errstate(all="ignore"):
            within = np.nan_to_num((x - edges[at - 1]) / (edges[at] - edges[at - 1])).clip(0, 1)
            places = np.where(
                buckets >= size,
                1.0,
                np.where(buckets == 0, 0.0, (buckets - 1 + within) / (size - 1)),
            )
        return pa.array(np.where(size == 0, 0.5, places), mask=(buckets < 0) | (buckets > size))


def slopes(feature: Feature) -> list[tuple[float, float, float]]:
    """For each bucket `(steps, low, width)`: it is interpolated as (steps + (x - low) / width) /
    (boundaries - 1).

    The width is 0 where the steps alone are the result.
    """
    kind, size = types.from_name(feature.type), len(feature.values)
    edges = types.to_floats(stored(feature), kind)[0].tolist()
    inner = [(i * 1.0, low, high - low) for i, (low, high) in enumerate(itertools.pairwise(edges))]
    inner = [each if 0 < each[2] < np.inf else (each[0] / (size - 1), 0.0, 0.0) for each in inner]
    return [(0.0, 0.0, 0.0), *inner, (1.0, 0.0, 0.0)] if size else [(0.5, 0.0, 0.0)]


def stored(feature: Feature) -> np.ndarray:
    """Its boundaries in their storage dtype."""
    return np.asarray(feature.values.astype(types.storage_dtype(types.from_name(feature.type))))


def labels(feature: Feature) -> list[str]:
    """For its ordinary buckets, its special ones, and that of the missing values."""
    if feature.type == "category":
        *listed, last = (list(map(as_table.as_text, group)) for group in feature.values)
        own = list(map(", ".join, [*listed, [*last, "other"]]))
    else:
        kind = types.from_name(feature.type)
        plain = (
            feature.values
            if feature.values.dtype.kind == "f"
            else literals.to_json(feature.values, kind)
        )
        texts = [json.dumps(x) if isinstance(x, bool) else str(x).removesuffix(".0") for x in plain]
        own = [
            f"{low}, {high})"
            for low, high in zip(["(-inf", *(f"[{t}" for t in texts)], [*texts, "inf"], strict=True)
        ]
    return [*own, *map(as_table.as_text, feature.special or ()), "missing"]


def _figures(encode: str, feature: Feature) -> list[Any]:
    table, field = feature.buckets or [], _FIGURES[encode]
    if not table or not all(
        isinstance(each, dict) and isinstance(each.get(field, ""), int | float | None)
        for each in table
    ):
        needs = "a target of two classes" if encode == "woe" else "a target"
        raise UsageError(
            f"feature {feature.name!r} has no {field}; "
            f"fit it, or measure it with `stats`, against {needs}"
        )
    was_edited = feature.buckets_checksum not in (None, checksum_of_buckets(feature))
    if was_edited or len(table) != len(labels(feature)):
        raise UsageError(
            f"feature {feature.name!r} has figures for other buckets than its own, as it was "
            "edited since; "
            "run `stats`, or `BucketStats`, to measure it again"
        )
    return [None if bucket[field] is None else float(bucket[field]) for bucket in table]
