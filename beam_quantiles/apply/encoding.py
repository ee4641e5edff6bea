"""What a row gets for its bucket: a number, a label, a figure of the target, or a place.

`scaling.py` has the mathematics of the two encodings that scale the value itself.
"""

import dataclasses
import itertools
import json
from collections.abc import Mapping
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.apply import scaling
from beam_quantiles.apply.scaling import SCALINGS
from beam_quantiles.apply.searching import ColumnSearch, Found
from beam_quantiles.columns import keys
from beam_quantiles.columns.names import chosen_by, names_of
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, conversion
from beam_quantiles.results.feature import Feature

TYPES = {"bucket": int, "label": str, "woe": float, "mean": float, "interpolated": float}
TYPES |= {"z_score": float, "zero_one": float, "index": int}
EncodingName = Literal[
    "bucket", "label", "woe", "mean", "interpolated", "z_score", "zero_one", "index"
]
Encode = EncodingName | Mapping[str, EncodingName]  # for all columns, or for each
Missing = Literal["bucket"] | None  # what a missing value gets
_NOT_LISTED = -1  # the "index" of a category that has no bucket to itself
_FIGURES = {"woe": "weight_of_evidence", "mean": "mean"}


@dataclasses.dataclass(frozen=True)
class Encoding:
    """What comes out for one column."""

    encode: str = "bucket"
    missing: str | None = None
    suffix: str = ""

    @property
    def follows_the_value(self) -> bool:
        """Whether the values of one bucket get different results."""
        return self.encode in ("interpolated", *SCALINGS)

    def name(self, column: str) -> str:
        return f"{column}_{self.encode}{self.suffix}"

    def outputs(self, feature: Feature) -> list[Any]:
        """What each ordinary bucket gives, each special one, and that of the missing values.

        Where the result `follows_the_value`, all are None.
        """
        if self.encode in _FIGURES:
            return _figures(self.encode, feature)
        num_ordinary = feature._num_ordinary_buckets
        num_special = len(feature.special or ())
        numbers = list(range(num_ordinary + num_special + 1))
        if self.follows_the_value:
            return [None] * len(numbers)
        if self.encode == "index":
            numbers[num_ordinary - 1] = _NOT_LISTED
        *of_values, of_missing = labels(feature) if self.encode == "label" else numbers
        return [*of_values, of_missing if self.missing else None]

    @property
    def type(self) -> pa.DataType:
        return {int: pa.int32(), str: pa.string(), float: pa.float64()}[TYPES[self.encode]]


@dataclasses.dataclass(frozen=True)
class Encodings:
    """The arguments of `Bucketize` that say what comes out. `checked` makes these of them."""

    for_others: str = "bucket"
    missing: str | None = None
    by_column: Mapping[str, str] = dataclasses.field(default_factory=dict)
    suffix: str = ""  # for new columns that users never see, so that none of theirs is in the way

    @classmethod
    def checked(cls, encode: Encode, missing: str | None = None) -> "Encodings":
        if isinstance(encode, Mapping):
            if not names_of(encode, "the keys of encode"):
                raise UsageError("encode must name at least one column")
            encodings = cls(missing=missing, by_column=dict(encode))
        else:
            encodings = cls(encode, missing)
        for name in encodings.used:
            if not isinstance(name, str) or name not in TYPES:
                raise UsageError(f"encode must be one of {tuple(TYPES)}, not {name!r}")
        if missing not in (None, "bucket"):
            raise UsageError(f"missing must be None or 'bucket', not {missing!r}")
        if missing and all(Encoding(name).follows_the_value for name in encodings.used):
            raise UsageError(
                f"missing='bucket' does not go with encode={encodings.used[0]!r}, where a bucket "
                "has no place"
            )
        return encodings

    @property
    def used(self) -> list[str]:
        """Those that were asked for."""
        return list(self.by_column.values()) or [self.for_others]

    def columns(self, columns: tuple[str, ...] | None) -> tuple[str, ...] | None:
        """Those to encode, given the argument `columns`. None for all that have boundaries."""
        return chosen_by(self.by_column, "encode", columns)

    def of(self, column: str) -> Encoding:
        encode = self.by_column.get(column, self.for_others)
        missing = None if Encoding(encode).follows_the_value else self.missing
        return Encoding(encode, missing, self.suffix)

    def name(self, column: str) -> str:
        """Of the new column."""
        return self.of(column).name(column)


class Encoder:
    """From the buckets that were found in one column, to what its rows get."""

    def __init__(self, search: ColumnSearch, encoding: Encoding) -> None:
        self._search = search
        self._encode = encoding.encode
        self._missing_has_a_bucket = bool(encoding.missing) or encoding.encode in _FIGURES
        if self._encode == "interpolated" and search.is_categorical:
            raise UsageError(
                f"the categories of {search.column!r} have no order to interpolate in; "
                "see `columns`"
            )
        if self._encode in SCALINGS and search.is_categorical:
            raise UsageError(f"the categories of {search.column!r} cannot be scaled; see `columns`")
        if self._encode == "index" and not search.is_categorical:
            raise UsageError(f"encode='index' is for categories, and {search.column!r} has none")
        if self._encode in SCALINGS:
            features = conversion.features_of(search.table, None)
            scales = [scaling.scale_of(feature, self._encode) for feature in features]
            self._origins, self._widths = np.array(scales).T
        if self._encode in ("label", "index", *_FIGURES):
            features = conversion.features_of(search.table, None)
            outputs = [encoding.outputs(feature) for feature in features]
            self._outputs = pa.array(list(itertools.chain.from_iterable(outputs)), encoding.type)
            self._first_outputs = segments.offsets_of(list(map(len, outputs)))
        if self._encode in _FIGURES:
            were_edited = as_json.were_edited(search.table, as_json.checksums(search.table))
            if were_edited.any():
                raise _edited(search.table.row_names[were_edited.argmax()].as_py())

    def __call__(self, found: Found) -> pa.Array:
        # Each value's row in the table of boundaries. Any will do for a value that has none.
        table_rows = 0 if found.table_rows is None else np.maximum(found.table_rows, 0)
        if self._encode == "interpolated":
            return self._interpolated(found, table_rows)
        if self._encode in SCALINGS:
            return self._scaled(found, table_rows)

        buckets = found.buckets
        if self._missing_has_a_bucket:
            is_missing = buckets < 0
            if found.table_rows is not None:
                is_missing &= found.table_rows >= 0
            bucket_of_missing = self._search.num_buckets[table_rows]
            buckets = np.where(is_missing, bucket_of_missing, buckets).astype(np.int32)
        if self._encode == "bucket":
            return _with_nulls(buckets, buckets)
        positions = self._first_outputs[table_rows] + buckets
        return self._outputs.take(_with_nulls(positions, buckets))

    def _scaled(self, found: Found, table_rows: np.ndarray | int) -> pa.Array:
        amounts = found.values.type.amounts(found.values.data, copy=False)
        results = scaling.scaled(amounts, self._origins[table_rows], self._widths[table_rows])
        num_boundaries = self._search.table.sizes[table_rows]
        is_missing_or_special = (found.buckets < 0) | (found.buckets > num_boundaries)
        return pa.array(results, mask=is_missing_or_special)

    def _interpolated(self, found: Found, table_rows: np.ndarray | int) -> pa.Array:
        """0 at the first boundary, 1 at the last, and linear between. A half if there are none."""
        table = self._search.table
        buckets = found.buckets
        num_boundaries = table.sizes[table_rows]
        values, _ = found.values.type.to_floats(found.values.data)
        edges, _ = table.as_floats(table.values, table.sizes)
        edges = np.append(edges, 0.0)  # for the last bucket to look at

        upper_positions = np.clip(table.offsets[table_rows] + buckets, 0, len(edges) - 1)
        lower = edges[upper_positions - 1]
        upper = edges[upper_positions]
        with np.errstate(all="ignore"):
            within_bucket = np.nan_to_num((values - lower) / (upper - lower)).clip(0, 1)
            places = (buckets - 1 + within_bucket) / (num_boundaries - 1)
        places = np.where(buckets == 0, 0.0, places)
        places = np.where(buckets >= num_boundaries, 1.0, places)
        places = np.where(num_boundaries == 0, 0.5, places)
        is_missing_or_special = (buckets < 0) | (buckets > num_boundaries)
        return pa.array(places, mask=is_missing_or_special)


def _with_nulls(numbers: np.ndarray, buckets: np.ndarray) -> pa.Array:
    """Null where there is no bucket. NumPy packs those bits ten times as fast as Arrow does."""
    array = pa.array(numbers)
    if buckets.min(initial=0) >= 0:
        return array
    validity = pa.py_buffer(np.packbits(buckets >= 0, bitorder="little"))
    return pa.Array.from_buffers(array.type, len(array), [validity, array.buffers()[1]])


class Slope(NamedTuple):
    """In its bucket, x is interpolated as (steps + (x - low) / width) / (boundaries - 1).

    Where the width is 0, the steps alone are the result. An x that only rounds to `low` counts as
    `low`.
    """

    steps: float
    low: float = 0.0
    width: float = 0.0


def slopes(feature: Feature) -> list[Slope]:
    """One for each ordinary bucket."""
    num_boundaries = len(feature.values)
    if not num_boundaries:
        return [Slope(0.5)]
    edges, _ = ValueType.named(feature.type).to_floats(stored(feature))
    inner = []
    for steps, (low, high) in enumerate(itertools.pairwise(edges.tolist())):
        width = high - low
        if 0 < width < np.inf:
            inner.append(Slope(float(steps), low, width))
        else:
            inner.append(Slope(steps / (num_boundaries - 1)))
    return [Slope(0.0), *inner, Slope(1.0)]


def stored(feature: Feature) -> np.ndarray:
    """Its boundaries in their storage dtype."""
    dtype = ValueType.named(feature.type).storage_dtype
    return np.asarray(feature.values.astype(dtype))


def thresholds(feature: Feature) -> list[Any]:
    """The least number that reaches each boundary, or for times the ticks."""
    value_type = ValueType.named(feature.type)
    if value_type.is_narrow_float:
        return list(value_type.least_rounding_to(stored(feature)).tolist())
    return list(stored(feature).tolist())


def labels(feature: Feature) -> list[str]:
    """The labels of a feature's ordinary buckets, its special ones, and the missing one."""
    is_categorical = feature.type == "category"
    ordinary = _category_labels(feature) if is_categorical else _interval_labels(feature)
    special = [_category_text(value) for value in feature.special or ()]
    return [*ordinary, *special, "missing"]


def category_texts(feature: Feature) -> list[list[str]]:
    """The categories of each ordinary bucket, as labels have them."""
    return [list(map(_category_text, group)) for group in feature.values]


def _category_labels(feature: Feature) -> list[str]:
    groups = category_texts(feature)
    groups[-1].append("other")
    return [", ".join(group) for group in groups]


def _category_text(category: Any) -> str:
    """In quotes if it is a word that labels use themselves."""
    text = keys.as_text(category)
    return f'"{text}"' if text in ("other", "missing") else text


def _interval_labels(feature: Feature) -> list[str]:
    boundaries = feature.values
    if boundaries.dtype.kind != "f":
        boundaries = ValueType.named(feature.type).to_json(boundaries)
    texts = [_boundary_text(boundary) for boundary in boundaries]
    lower_ends = ["(-inf", *(f"[{text}" for text in texts)]
    upper_ends = [*texts, "inf"]
    return [f"{lower}, {upper})" for lower, upper in zip(lower_ends, upper_ends, strict=True)]


def _boundary_text(boundary: Any) -> str:
    if isinstance(boundary, bool):
        return json.dumps(boundary)
    return str(boundary).removesuffix(".0")


def _figures(encode: str, feature: Feature) -> list[float | None]:
    """Each bucket's weight of evidence or mean, as the feature has them from its measuring."""
    buckets = feature.buckets or []
    field = _FIGURES[encode]
    if not buckets or not all(_has_figure(bucket, field) for bucket in buckets):
        needs = "a target of two classes" if encode == "woe" else "a target"
        raise UsageError(
            f"feature {feature.name!r} has no {field}; "
            f"fit it, or measure it with `stats`, against {needs}"
        )
    if len(buckets) != feature._num_all_buckets:
        raise _edited(feature.name)
    neutral = _neutral_figure(buckets, field)
    return [neutral if bucket[field] is None else float(bucket[field]) for bucket in buckets]


def _edited(name: str) -> UsageError:
    return UsageError(
        f"feature {name!r} has figures for other buckets than its own, "
        "as it was edited since; run `stats`, or `BucketStats`, to measure it again"
    )


def _neutral_figure(buckets: list[dict[str, Any]], field: str) -> float | None:
    """For a bucket that had no rows: no evidence, and the mean of all rows."""
    known = [bucket for bucket in buckets if bucket[field] is not None]
    if not known:
        return None
    if field != "mean":
        return 0.0
    weights = [bucket.get("weight") for bucket in known]
    if not all(isinstance(weight, int | float) and weight >= 0 for weight in weights) or not any(
        weights
    ):
        return None  # the file has been edited
    return float(np.average([bucket[field] for bucket in known], weights=np.array(weights, float)))


def _has_figure(bucket: Any, field: str) -> bool:
    if not isinstance(bucket, dict) or field not in bucket:
        return False
    return isinstance(bucket[field], int | float | None)
