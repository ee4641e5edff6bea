"""From the rows of a `ResultTable` to `Feature`s, and back."""

import dataclasses
import functools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import keys, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.results.feature import Feature, FeatureDrift, evidence_of
from beam_quantiles.results.figures import figures_of
from beam_quantiles.results.table import SIDES, DriftTable, ResultTable
from beam_quantiles.tables.declared import is_given
from beam_quantiles.tables.rows import TypeAndAccuracy, labels_of


class _Decoded(NamedTuple):
    """A table's sort keys as values of one type. They mean nothing for the rows of other types."""

    type_name: str
    values: np.ndarray
    low: np.ndarray
    high: np.ndarray
    min: list[Any]
    max: list[Any]


def features_of(table: ResultTable, by: Sequence[str] | None) -> Iterator[Feature]:
    """A `Feature` for each row. They get no keys if `by` is None."""
    dtype_codes = table.dtype_codes.tolist()
    decoded_by_code = {code: _decoded(table, table.dtypes[code].type) for code in set(dtype_codes)}

    @functools.lru_cache(maxsize=1)  # a key's rows tend to lie together
    def key_of(code: int) -> dict[str, Any] | None:
        return keys.decode(table.keys[code].as_py(), by) if by else None

    # Python's own lists are far quicker to index than arrays, and hold Python's own numbers.
    offsets = table.offsets.tolist()
    key_codes = table.key_codes.tolist()
    has_range = table.has_range.tolist()
    has_bounds = table.has_bounds.tolist()
    absent_is_zero = table.absent_is_zero.tolist()
    special_values = table.special_values.tolist()
    evidence = table.evidence.tolist()
    is_categorical = table.is_categorical.tolist()
    has_shares = is_given(table.other_shares)
    drift_fields = _drift_fields(table) if isinstance(table, DriftTable) else None
    feature_type = Feature if drift_fields is None else FeatureDrift

    figures = figures_of(feature_type)
    names = [figure.name for figure in figures]
    columns = [figure.listed(getattr(table, figure.name)) for figure in figures]

    for row, (place, *numbers) in enumerate(zip(table.places(), *columns, strict=True)):
        decoded = decoded_by_code[dtype_codes[row]]
        span = slice(offsets[row], offsets[row + 1])

        fields: dict[str, Any] = dict(zip(names, numbers, strict=True))
        if evidence[row]:
            fields |= json.loads(evidence[row])
        if has_range[row]:
            fields |= {"min": decoded.min[row], "max": decoded.max[row]}
        if has_bounds[row]:
            fields["bounds"] = decoded.low[span], decoded.high[span]
        if place.entry is not None:
            fields["absent"] = "zero" if absent_is_zero[row] else "missing"
        if special_values[row]:
            fields["special"] = json.loads(special_values[row])
        else:
            fields["special_count"] = 0  # only boundaries list the special values
        if has_shares:
            num_special = len(fields.get("special", ()))
            fields["shares"] = _shares_of(table, row, is_categorical[row], num_special)
        if drift_fields is not None:
            fields |= drift_fields[row]
        yield feature_type(
            place.name,
            decoded.type_name,
            categories_by_bucket(table, row) if is_categorical[row] else decoded.values[span],
            key=key_of(key_codes[row]),
            _place=place,
            **fields,
        )


def categories_by_bucket(table: ResultTable, row: int) -> list[list[Any]]:
    """The categories that each bucket of a categorical row lists."""
    span = slice(table.offsets[row], table.offsets[row + 1])
    categories = keys.parts(table.categories.take(table.values[span]))
    buckets: list[list[Any]] = [[] for _ in range(table.num_category_buckets[row])]
    for bucket, category in zip(table.category_buckets[span].tolist(), categories, strict=True):
        buckets[bucket].append(category)
    return buckets


def table_of(rows: Sequence[tuple[str, Feature]]) -> ResultTable:
    """A table of features, each given with its key's text. A `DriftTable` if they are of drift."""
    if not rows:
        return ResultTable.empty()
    features = [feature for _, feature in rows]
    labels = labels_of(
        [
            (key, feature._place, TypeAndAccuracy(ValueType.named(feature.type)))
            for key, feature in rows
        ]
    )
    category_codes: dict[str, int] = {}
    values = [_values_of(feature, category_codes) for feature in features]
    labels["categories"] = pa.array(list(category_codes), pa.string())
    ranges = np.array([_range_of(feature) for feature in features])

    feature_type: type = type(features[0])
    columns: dict[str, Any] = {
        figure.name: figure.as_column([getattr(feature, figure.name) for feature in features])
        for figure in figures_of(feature_type)
    }
    table_type = DriftTable if feature_type is FeatureDrift else ResultTable
    table = table_type(
        **labels,
        **columns,
        offsets=segments.offsets_of([len(each) for each in values]),
        values=np.concatenate(values),
        has_range=np.array([feature.min is not None for feature in features]),
        min=ranges[:, 0].copy(),
        max=ranges[:, 1].copy(),
        absent_is_zero=np.array([feature.absent == "zero" for feature in features]),
    )
    for add_columns in (
        _with_evidence,
        _with_special_values,
        _with_category_buckets,
        _with_bounds,
        _with_shares,
    ):
        table = add_columns(table, features)
    drifts = [feature for feature in features if isinstance(feature, FeatureDrift)]
    return _with_drift(table, drifts) if drifts else table


def _decoded(table: ResultTable, value_type: ValueType) -> _Decoded:
    @np.errstate(all="ignore")
    def public(sort_keys: np.ndarray) -> np.ndarray:
        array = value_type.to_public(value_type.from_sort_keys(sort_keys)).view()
        array.flags.writeable = False
        return array

    def scalars(sort_keys: np.ndarray) -> list[Any]:
        array = public(np.ascontiguousarray(sort_keys))
        return list(array) if array.dtype.kind in "mM" else array.tolist()

    values = public(table.values)
    return _Decoded(
        type_name=value_type.name,
        values=values,
        low=public(table.low) if is_given(table.low) else values,
        high=public(table.high) if is_given(table.high) else values,
        min=scalars(table.min),
        max=scalars(table.max),
    )


def _shares_of(
    table: ResultTable, row: int, is_categorical: bool, num_special: int
) -> list[float] | None:
    """In the order of the row's buckets."""
    ordinary = table.share[table.offsets[row] : table.offsets[row + 1]].tolist()
    last, missing, *special = table.other_shares[row].tolist()
    if not is_categorical or table.num_category_buckets[row] > len(ordinary):
        ordinary.append(last)
    special += [0.0] * num_special
    shares = [*ordinary, *special[:num_special], missing]
    return shares if any(shares) else None


def _drift_fields(table: DriftTable) -> list[dict[str, Any]]:
    """Those that are no plain figures."""

    def bounds(low: np.ndarray, high: np.ndarray) -> list[tuple[float, float] | None]:
        pairs = zip(low.tolist(), high.tolist(), strict=True)
        return [None if math.isnan(pair[0]) else pair for pair in pairs]

    columns: dict[str, list[Any]] = {
        "only_in": [SIDES[side] for side in table.only_in.tolist()],
        "ks_bounds": bounds(table.ks_low, table.ks_high),
        "psi_bounds": bounds(table.psi_low, table.psi_high),
        "alarm": [tuple(text.split(",")) if text else () for text in table.alarm.tolist()],
    }
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


def _sort_keys(values: Any, type_name: str) -> np.ndarray:
    value_type = ValueType.named(type_name)
    public = np.asarray(values, value_type.public_dtype)
    return types.to_sort_keys(public.astype(value_type.storage_dtype))


def _values_of(feature: Feature, category_codes: dict[str, int]) -> np.ndarray:
    """Its `values` in a table. Categories that `category_codes` lacks are added to it."""
    if feature.type != "category":
        return _sort_keys(feature.values, feature.type)
    texts = [keys.encode([category]) for bucket in feature.values for category in bucket]
    codes = [category_codes.setdefault(text, len(category_codes)) for text in texts]
    return np.array(codes, np.int64)


def _range_of(feature: Feature) -> np.ndarray:
    if feature.min is None:
        return np.zeros(2, np.int64)
    return _sort_keys([feature.min, feature.max], feature.type)


# Each of these adds some columns, if any of the features needs them.


def _with_evidence(table: ResultTable, features: list[Feature]) -> ResultTable:
    evidence = [evidence_of(feature) for feature in features]
    if not any(evidence):
        return table
    texts = [json.dumps(fields) if fields else "" for fields in evidence]
    return dataclasses.replace(table, evidence=np.array(texts, object))


def _with_special_values(table: ResultTable, features: list[Feature]) -> ResultTable:
    if not any(feature.special for feature in features):
        return table
    texts = [json.dumps(feature.special) if feature.special else "" for feature in features]
    return dataclasses.replace(table, special_values=np.array(texts, object))


def _with_category_buckets(table: ResultTable, features: list[Feature]) -> ResultTable:
    if not table.is_categorical.any():
        return table
    num_buckets = np.zeros(len(table), np.int64)
    buckets = np.zeros(len(table.values), np.int64)
    for row in np.flatnonzero(table.is_categorical):
        sizes = [len(bucket) for bucket in features[row].values]
        num_buckets[row] = len(sizes)
        buckets[table.offsets[row] : table.offsets[row + 1]] = np.arange(len(sizes)).repeat(sizes)
    return dataclasses.replace(table, num_category_buckets=num_buckets, category_buckets=buckets)


def _with_shares(table: ResultTable, features: list[Feature]) -> ResultTable:
    if not any(feature.shares for feature in features):
        return table
    share = np.zeros(len(table.values))
    most_special = max(len(feature.special or ()) for feature in features)
    other_shares = np.zeros((len(features), 2 + most_special))
    for row, feature in enumerate(features):
        if not feature.shares:
            continue
        start, end = table.offsets[row : row + 2]
        ordinary = feature.shares[: feature._num_ordinary_buckets]
        *special, missing = feature.shares[len(ordinary) :]
        share[start:end] = ordinary[: end - start]
        other_shares[row, : 2 + len(special)] = [sum(ordinary[end - start :]), missing, *special]
    return dataclasses.replace(table, share=share, other_shares=other_shares)


def _with_bounds(table: ResultTable, features: list[Feature]) -> ResultTable:
    has_bounds = np.array([feature.bounds is not None for feature in features])
    if not has_bounds.any():
        return table
    low = table.values.copy()
    high = table.values.copy()
    for row, feature in enumerate(features):
        if feature.bounds is not None:
            span = slice(table.offsets[row], table.offsets[row + 1])
            low[span] = _sort_keys(feature.bounds[0], feature.type)
            high[span] = _sort_keys(feature.bounds[1], feature.type)
    return dataclasses.replace(table, has_bounds=has_bounds, low=low, high=high)


def _with_drift(table: ResultTable, drifts: list[FeatureDrift]) -> DriftTable:
    def floats(figures: list[Any]) -> np.ndarray:
        return np.array(figures, np.float64)  # which makes NaN of None

    unknown = None, None
    ks_low, ks_high = floats([drift.ks_bounds or unknown for drift in drifts]).T.copy()
    psi_low, psi_high = floats([drift.psi_bounds or unknown for drift in drifts]).T.copy()
    return dataclasses.replace(
        DriftTable.of(table),
        only_in=np.array([SIDES.index(drift.only_in) for drift in drifts]),
        ks_low=ks_low,
        ks_high=ks_high,
        psi_low=psi_low,
        psi_high=psi_high,
        alarm=np.array([",".join(drift.alarm) for drift in drifts], object),
    )
