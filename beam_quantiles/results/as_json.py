"""Writes the JSON documents that list features. `docs/reference/formats.md` describes them."""

import dataclasses
import itertools
import json
import math
import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from beam_quantiles.columns import keys, types
from beam_quantiles.columns.names import first_repeated
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.results.feature import (
    FIGURES,
    Feature,
    drift_of,
    evidence_of,
)
from beam_quantiles.sketch import moments

Entry = dict[str, Any]  # one feature in a document
_STRICT = json.JSONEncoder(allow_nan=False)
_IN_ORDER = sorted(FIGURES, key=lambda figure: not figure.in_tables)  # the common ones first
_VERSIONS = {"boundaries": 4, "quantiles": 3, "splits": 3, "drift": 2}  # all earlier ones are read


def header(format_name: str) -> dict[str, Any]:
    """What every document starts with."""
    return {"format": f"beam_quantiles.{format_name}", "version": _VERSIONS[format_name]}


def document(start: dict[str, Any], list_name: str, entries: Iterable[Entry]) -> str:
    """A JSON object with the fields of `start` and then a list, which has an entry on each line."""
    lines = ",".join(f"\n  {_STRICT.encode(entry)}" for entry in entries)
    opening = json.dumps(start).removesuffix("}")
    return f'{opening},\n "{list_name}": [{lines}\n]}}\n'


def to_entry(feature: Feature, values_name: str, known_checksum: str | None = None) -> Entry:
    """`values_name` says what its values are: "boundaries" or "quantiles"."""
    value_type = ValueType.named(feature.type)
    entry: Entry = {"name": feature.name}
    if feature.key:
        entry["key"] = feature.key
    entry["type"] = feature.type
    if value_type == types.CATEGORY:
        entry["categories"] = feature.values
    else:
        entry[values_name] = value_type.to_json(feature.values)
    if feature.bounds is not None:
        entry["low"] = value_type.to_json(feature.bounds[0])
        entry["high"] = value_type.to_json(feature.bounds[1])
    if feature.special:
        entry["special"] = feature.special
        entry["special_count"] = feature.special_count

    entry |= {"count": 0, "missing": 0, "min": None, "max": None}  # which come first
    if type(feature.min) in (int, float) and math.isfinite(feature.max - feature.min):
        entry["min"], entry["max"] = feature.min, feature.max
    elif feature.min is not None:
        ends = np.array([feature.min, feature.max], value_type.public_dtype)
        entry["min"], entry["max"] = value_type.to_json(ends)
    for figure in _IN_ORDER:
        value = getattr(feature, figure.name)
        if figure.always_in_json or value != figure.default:
            entry[figure.name] = value

    if feature.shares:
        values = entry["categories" if "categories" in entry else values_name]
        entry["shares"] = feature.shares
        entry["shares_checksum"] = known_checksum or checksum(value_type, values, feature.special)
    if feature.absent:
        place = feature._place
        entry["sparse"] = {"column": place.column, "entry": place.entry, "absent": feature.absent}
    return entry | evidence_of(feature) | drift_of(feature)


def are_alike(first: Feature, second: Feature) -> bool:
    """Whether they differ only in those digits of their moments that the order of rows decides.

    Their `shares` are not compared: those follow from the same rows, where they are known.
    """
    without_shares = [
        dataclasses.replace(feature, shares=None, weighted=False) for feature in (first, second)
    ]
    entries = [to_entry(feature, "values") for feature in without_shares]
    pairs = [(entries[0], entries[1])]
    if first.fit and second.fit:
        for entry in entries:
            entry["fit"] = dict(entry["fit"])
        pairs.append((entries[0]["fit"], entries[1]["fit"]))
    # A list, since every pair must lose its moments.
    agreements = [moments.agree(*map(_popped_moments, pair)) for pair in pairs]
    return all(agreements) and _STRICT.encode(entries[0]) == _STRICT.encode(entries[1])


def _popped_moments(entry: Entry) -> moments.Moments:
    return moments.Moments(entry.pop("mean", np.nan), entry.pop("std", np.nan))


def checksum_of_buckets(feature: Feature) -> str:
    """A checksum that changes with any edit that moves a value to another bucket."""
    value_type = ValueType.named(feature.type)
    values = feature.values
    if value_type != types.CATEGORY:
        values = value_type.to_json(np.asarray(values, value_type.public_dtype))
    return checksum(value_type, values, feature.special)


def checksum(value_type: ValueType, values: list[Any], special: list[Any] | None) -> str:
    """The same, of boundaries or categories as JSON has them."""
    if value_type is types.CATEGORY:
        values = [sorted(keys.encode([each]) for each in bucket) for bucket in values]
    text = _STRICT.encode([values, special or []])
    return f"{zlib.crc32(text.encode()):08x}"


def was_edited(feature: Feature) -> bool:
    """Whether its `buckets` were measured with other boundaries. False without a checksum."""
    return feature.buckets_checksum not in (None, checksum_of_buckets(feature))


def checked_categories(buckets: Any, special: list[Any]) -> list[list[Any]]:
    """Each bucket's categories, as they stand in JSON."""
    if not buckets or not all(isinstance(bucket, list | tuple) for bucket in buckets):
        raise DataError(
            "its categories must be a list for each bucket, and there must be one at least"
        )
    texts = [keys.encode([each]) for bucket in [*buckets, special] for each in bucket]
    if "[null]" in texts:
        raise DataError("null is no category")
    if len(set(texts)) < len(texts):
        raise DataError(f"the category {first_repeated(texts)[1:-1]} is in two buckets")
    plain = (category for [category] in json.loads(f"[{','.join(texts)}]"))
    return [list(itertools.islice(plain, len(bucket))) for bucket in buckets]


def are_shares(all_shares: list[Any], num_buckets: list[int]) -> bool:
    """Whether each is a list with one from 0 to 1 for each of so many buckets."""
    if not set(map(type, all_shares)) <= {list} or list(map(len, all_shares)) != num_buckets:
        return False
    shares = list(itertools.chain.from_iterable(all_shares))
    are_numbers = set(map(type, shares)) <= {int, float}
    return are_numbers and min(shares, default=0) >= 0 and max(shares, default=0) <= 1
