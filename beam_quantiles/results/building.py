"""Makes a `ResultTable` of Python's values: those of `Feature`s, or of a JSON document."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from beam_quantiles.columns import keys, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.results.feature import Feature, FeatureDrift
from beam_quantiles.results.figures import figures_of
from beam_quantiles.results.table import JSON_COLUMNS, SIDES, DriftTable, ResultTable, json_column
from beam_quantiles.tables.rows import TypeAndAccuracy, labels_of

# The fields of some features, each as a list. A "key" is its text, and a "range" None or both ends.
Fields = dict[str, list[Any]]
Decode = Callable[[Sequence[Any]], np.ndarray]  # from some lists of values to one public array


def table_of(rows: Sequence[tuple[str, Feature]]) -> ResultTable:
    """A table of features, each given with its key's text. A `DriftTable` if they are of drift."""

    def of_features(value_type: ValueType, numbers: list[int]) -> ResultTable:
        features = [rows[number][1] for number in numbers]
        names = [field.name for field in dataclasses.fields(features[0])]
        fields = {name: [getattr(feature, name) for feature in features] for name in names}
        fields["key"] = [rows[number][0] for number in numbers]
        fields["range"] = [None if each.min is None else (each.min, each.max) for each in features]
        table = of_one_type(fields, value_type, functools.partial(_joined, value_type))
        return with_shares(table, fields["shares"])

    return by_type([feature.type for _, feature in rows], of_features)


def by_type(
    type_names: list[str], build: Callable[[ValueType, list[int]], ResultTable]
) -> ResultTable:
    """A row for each name, in order. `build` makes those of one type, given their numbers."""
    numbers_by_type: dict[str, list[int]] = {}
    for number, name in enumerate(type_names):
        numbers_by_type.setdefault(name, []).append(number)
    parts = [build(ValueType.named(name), numbers) for name, numbers in numbers_by_type.items()]
    if len(parts) < 2:
        return ResultTable.concat(parts)
    order = np.argsort(np.concatenate(list(numbers_by_type.values())))
    return type(parts[0]).concat(parts).take(order)


def of_one_type(fields: Fields, value_type: ValueType, decode: Decode) -> ResultTable:
    """With all but their shares."""

    def sort_keys(lists: Sequence[Any]) -> np.ndarray:
        return types.to_sort_keys(decode(lists).astype(value_type.storage_dtype))

    dtypes = itertools.repeat(TypeAndAccuracy(value_type))
    columns: dict[str, Any] = dict(
        labels_of(list(zip(fields["key"], fields["_place"], dtypes, strict=False)))
    )
    if value_type == types.CATEGORY:
        columns |= _of_categories(fields["values"])
    else:
        columns["offsets"] = segments.offsets_of(list(map(len, fields["values"])))
        columns["values"] = sort_keys(fields["values"])
        columns |= _of_ranges(fields["range"], sort_keys)
        columns |= _of_bounds(fields["bounds"], fields["values"], sort_keys)
    columns["absent_is_zero"] = np.array([absent == "zero" for absent in fields["absent"]])
    if any(fields["special"]):
        texts = [json.dumps(special) if special else "" for special in fields["special"]]
        columns["special_values"] = np.array(texts, object)

    is_drift = "only_in" in fields
    for figure in figures_of(FeatureDrift if is_drift else Feature):
        values = fields[figure.name]
        if values.count(None) < len(values):
            columns[figure.name] = figure.as_column(values)
    if is_drift:
        return DriftTable(**columns, **_of_drift(fields))
    return ResultTable(**columns, **_of_evidence(fields))


def with_shares(table: ResultTable, all_shares: Sequence[list[float] | None]) -> ResultTable:
    """A row's are in the order of its buckets, or None if they are not known."""
    rows = np.flatnonzero(list(map(bool, all_shares)))
    if not len(rows):
        return table
    known = list(filter(None, all_shares))
    offsets = segments.offsets_of(list(map(len, known)))
    shares = np.fromiter(itertools.chain.from_iterable(known), np.float64)
    num_ordinary = table.num_ordinary_buckets()[rows]
    num_listed = np.minimum(table.sizes[rows], num_ordinary)
    num_special = segments.sizes(offsets) - num_ordinary - 1

    share = np.zeros(len(table.values))
    listed = segments.ranges(offsets[:-1], num_listed)
    share[segments.ranges(table.offsets[rows], num_listed)] = shares[listed]
    other_shares = np.zeros((len(table), 2 + num_special.max()))
    other_shares[rows, 0] = shares[offsets[:-1] + num_ordinary - 1] * (num_ordinary > num_listed)
    other_shares[rows, 1] = shares[offsets[1:] - 1]
    special = shares[segments.ranges(offsets[:-1] + num_ordinary, num_special)]
    other_shares[rows.repeat(num_special), segments.ranges(2, num_special)] = special
    return dataclasses.replace(table, share=share, other_shares=other_shares)


def _joined(value_type: ValueType, lists: Sequence[Any]) -> np.ndarray:
    return np.concatenate([np.asarray(each, value_type.public_dtype) for each in [(), *lists]])


# Each of these gives some columns, if any of the features needs them.


def _of_categories(all_buckets: list[list[list[Any]]]) -> dict[str, Any]:
    buckets = list(itertools.chain.from_iterable(all_buckets))
    num_buckets = np.array(list(map(len, all_buckets)), np.int64)
    bucket_sizes = np.array(list(map(len, buckets)), np.int64)
    categories = list(itertools.chain.from_iterable(buckets))
    texts, codes, _ = keys.factorize([categories or [None]])
    return {
        "categories": texts if categories else texts[:0],
        "values": codes[: len(categories)],
        "offsets": segments.offsets_of(bucket_sizes)[segments.offsets_of(num_buckets)],
        "num_category_buckets": num_buckets,
        "category_buckets": segments.ranges(0, num_buckets).repeat(bucket_sizes),
    }


def _of_ranges(ranges: list[Any], sort_keys: Decode) -> dict[str, Any]:
    has_range = np.array(list(map(bool, ranges)))
    ends = np.zeros((2, len(ranges)), np.int64)
    ends[:, has_range] = sort_keys(list(filter(None, ranges))).reshape(-1, 2).T
    return {"has_range": has_range, "min": ends[0], "max": ends[1]}


def _of_bounds(bounds: list[Any], values: list[Any], sort_keys: Decode) -> dict[str, Any]:
    has_bounds = np.array(list(map(bool, bounds)))
    if not has_bounds.any():
        return {}
    pairs = [pair or (own, own) for pair, own in zip(bounds, values, strict=True)]
    low, high = map(sort_keys, zip(*pairs, strict=True))
    return {"has_bounds": has_bounds, "low": low, "high": high}


def _of_evidence(fields: Fields) -> dict[str, Any]:
    given = [name for name in JSON_COLUMNS if fields[name].count(None) < len(fields[name])]
    try:
        return {name: json_column(fields[name]) for name in given}
    except ValueError:
        raise DataError("one of its numbers is out of range") from None


def _of_drift(fields: Fields) -> dict[str, Any]:
    columns = {
        "only_in": np.array(list(map(SIDES.index, fields["only_in"]))),
        "alarm": np.array(list(map(",".join, fields["alarm"])), object),
    }
    for name in ("ks", "psi"):
        pairs = [pair or (None, None) for pair in fields[f"{name}_bounds"]]
        columns[f"{name}_low"], columns[f"{name}_high"] = np.array(pairs, np.float64).T.copy()
    return columns
