"""From the rows of a `ResultTable` to `Feature`s. `building` has the way back."""

import functools
import itertools
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns import keys
from beam_quantiles.columns.types import ValueType
from beam_quantiles.results.feature import Feature, FeatureDrift
from beam_quantiles.results.figures import figures_of
from beam_quantiles.results.table import JSON_COLUMNS, SIDES, DriftTable, ResultTable
from beam_quantiles.tables.declared import is_given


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
    def key_of(text: str) -> dict[str, Any]:
        return keys.decode(text, by or ())

    # Python's own lists are far quicker to index than arrays, and hold Python's own numbers.
    offsets = table.offsets.tolist()
    has_range = table.has_range.tolist()
    has_bounds = table.has_bounds.tolist()
    absent_is_zero = table.absent_is_zero.tolist()
    special_values = table.special_values.tolist()
    json_columns = {name: getattr(table, name) for name in JSON_COLUMNS}
    json_columns = {name: column for name, column in json_columns.items() if is_given(column)}
    is_categorical = table.is_categorical.tolist()
    categories = categories_by_bucket(table) if any(is_categorical) else []
    key_texts = table.row_keys.to_pylist() if by else []
    all_shares = _shares_by_row(table) if is_given(table.other_shares) else None
    drift_fields = _drift_fields(table) if isinstance(table, DriftTable) else None
    feature_type = Feature if drift_fields is None else FeatureDrift

    figures = figures_of(feature_type)
    names = [figure.name for figure in figures]
    columns = [figure.listed(getattr(table, figure.name)) for figure in figures]

    for row, (place, *numbers) in enumerate(zip(table.places(), *columns, strict=True)):
        decoded = decoded_by_code[dtype_codes[row]]
        span = slice(offsets[row], offsets[row + 1])

        fields: dict[str, Any] = dict(zip(names, numbers, strict=True))
        for name, column in json_columns.items():
            fields[name] = json.loads(column[row] or "null")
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
        if all_shares is not None:
            fields["shares"] = all_shares[row]
        if drift_fields is not None:
            fields |= drift_fields[row]
        yield feature_type(
            place.name,
            decoded.type_name,
            categories[row] if is_categorical[row] else decoded.values[span],
            key=key_of(key_texts[row]) if by else None,
            _place=place,
            **fields,
        )


def categories_by_bucket(table: ResultTable) -> list[list[list[Any]]]:
    """For each row, the categories that each of its buckets lists. A row of numbers has none."""
    codes, numbers, first_buckets = table.listed_categories()
    categories = keys.parts(table.categories.take(codes))

    buckets: list[list[Any]] = [[] for _ in range(first_buckets[-1])]
    for number, category in zip(numbers.tolist(), categories, strict=True):
        buckets[number].append(category)
    return [buckets[start:end] for start, end in itertools.pairwise(first_buckets.tolist())]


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


def _shares_by_row(table: ResultTable) -> list[list[float] | None]:
    shares, offsets, are_known = table.bucket_shares()
    listed = shares.tolist()
    spans = zip(itertools.pairwise(offsets.tolist()), are_known.tolist(), strict=True)
    return [listed[start:end] if is_known else None for (start, end), is_known in spans]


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
