"""The JSON documents that list features. `docs/reference/formats.md` describes them."""

import dataclasses
import json
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from beam_quantiles.columns import keys, types
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError, UsageError, about
from beam_quantiles.results.feature import (
    DRIFT_FIELDS,
    EVIDENCE_FIELDS,
    FIGURES,
    Feature,
    FeatureDrift,
    drift_of,
    evidence_of,
)
from beam_quantiles.sketch import moments

Entry = dict[str, Any]  # one feature in a document
_STRICT = json.JSONEncoder(allow_nan=False)
_IN_ORDER = sorted(FIGURES, key=lambda figure: not figure.in_tables)  # the common ones first
_VERSIONS = {"boundaries": 4, "quantiles": 3, "splits": 2, "drift": 2}  # all earlier ones are read


def header(format_name: str) -> dict[str, Any]:
    """What every document starts with."""
    return {"format": f"beam_quantiles.{format_name}", "version": _VERSIONS[format_name]}


def document(start: dict[str, Any], list_name: str, entries: Iterable[Entry]) -> str:
    """A JSON object with the fields of `start` and then a list, which has an entry on each line."""
    lines = ",".join(f"\n  {_STRICT.encode(entry)}" for entry in entries)
    opening = json.dumps(start).removesuffix("}")
    return f'{opening},\n "{list_name}": [{lines}\n]}}\n'


def to_entry(feature: Feature, values_name: str) -> Entry:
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
    if feature.min is not None:
        ends = np.array([feature.min, feature.max], value_type.public_dtype)
        entry["min"], entry["max"] = value_type.to_json(ends)
    for figure in _IN_ORDER:
        value = getattr(feature, figure.name)
        if figure.always_in_json or value != figure.default:
            entry[figure.name] = value

    if feature.shares:
        entry |= {"shares": feature.shares, "shares_checksum": checksum_of_buckets(feature)}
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
    if value_type == types.CATEGORY:
        edges = [sorted(keys.encode([each]) for each in bucket) for bucket in feature.values]
    else:
        boundaries = np.asarray(feature.values, value_type.public_dtype)
        edges = value_type.to_json(boundaries)
    text = json.dumps([edges, feature.special or []])
    return f"{zlib.crc32(text.encode()):08x}"


def was_edited(feature: Feature) -> bool:
    """Whether its `buckets` were measured with other boundaries. False without a checksum."""
    return feature.buckets_checksum not in (None, checksum_of_buckets(feature))


def parse(
    text: str | bytes,
    format_name: str,
    values_name: str,
) -> tuple[dict[str, Any], list[Feature]]:
    """A document and its features, checked. Anything malformed raises `DataError`."""
    try:
        parsed = json.loads(text, parse_constant=_refuse_constant)
    except (ValueError, RecursionError) as error:
        raise DataError(f"not valid JSON: {error}") from None
    full_name = header(format_name)["format"]
    if not isinstance(parsed, dict) or parsed.get("format") != full_name:
        raise DataError(f'not a {format_name} file: its "format" must be "{full_name}"')
    version = parsed.get("version")
    if version not in range(1, _VERSIONS[format_name] + 1):
        raise DataError(f"format version {version!r} is not known; upgrade beam-quantiles")

    features = []
    for position, entry in enumerate(_field(parsed, "features", list)):
        name = _field(entry, "name", str)
        with about(f"feature {name!r}"):
            feature = _with_shares(_from_entry(entry, values_name, position), entry)
            features.append(_with_drift(feature, entry) if format_name == "drift" else feature)
    return parsed, features


def checked_categories(buckets: Any, special: list[Any]) -> list[list[Any]]:
    """Each bucket's categories, as they stand in JSON."""
    if not buckets or not all(isinstance(bucket, list | tuple) for bucket in buckets):
        raise DataError(
            "its categories must be a list for each bucket, and there must be one at least"
        )
    plain = [json.loads(keys.encode(bucket)) for bucket in buckets]
    counts = Counter(keys.encode([each]) for bucket in [*plain, special] for each in bucket)
    for text, count in counts.items():
        if text == "[null]":
            raise DataError("null is no category")
        if count > 1:
            raise DataError(f"the category {text[1:-1]} is in two buckets")
    return plain


def _from_entry(entry: Entry, values_name: str, position: int) -> Feature:
    name = entry["name"]
    value_type = ValueType.named(_field(entry, "type", str))
    special = _checked_special(_field(entry, "special", list, []), name, types.NULL)
    values: Any
    if value_type == types.CATEGORY and values_name == "boundaries":
        values = checked_categories(_field(entry, "categories", list), special)
    else:
        values = _read_values(entry, values_name, value_type)
        _checked_special(special, name, value_type)
    lowest, highest = _read_range(entry, value_type)
    place, absent = _read_place(entry, position)

    figures = {figure.name: figure.read(entry) for figure in FIGURES}
    _read_moments(entry)  # checks that they go together
    if not 0 <= figures["rank_error"] <= 1:
        raise DataError("its rank_error is out of range")

    has_bounds = values_name == "quantiles" and "low" in entry
    evidence = {
        field: _field(entry, field, json_type)
        for field, json_type in EVIDENCE_FIELDS.items()
        if entry.get(field) is not None  # drift's `psi` may be null
    }
    return Feature(
        name,
        value_type.name,
        values,
        min=lowest,
        max=highest,
        key=_field(entry, "key", dict, {}) or None,
        absent=absent,
        _place=place,
        special=special or None,
        bounds=_read_bounds(entry, values, value_type) if has_bounds else None,
        **figures,
        **evidence,
    )


def _with_shares(feature: Feature, entry: Entry) -> Feature:
    """The entry's shares are dropped if its boundaries have been edited."""
    if "shares" not in entry or entry.get("shares_checksum") != checksum_of_buckets(feature):
        return feature
    if not are_shares_of(feature, entry["shares"]):
        raise DataError('its "shares" must have one from 0 to 1 for each bucket')
    return dataclasses.replace(feature, shares=entry["shares"])


def are_shares_of(feature: Feature, shares: Any) -> bool:
    if not isinstance(shares, list) or len(shares) != feature._num_all_buckets:
        return False
    return all(_is_float(share) and 0 <= share <= 1 for share in shares)


def _read_values(entry: Entry, values_name: str, value_type: ValueType) -> np.ndarray:
    values = value_type.from_json(_field(entry, values_name, list))
    falls = values_name == "boundaries" and (values[1:] < values[:-1]).any()
    has_nan = (values != values).any()
    has_no_order = value_type == types.CATEGORY or (value_type == types.NULL and len(values))
    if falls or has_nan or has_no_order:
        raise DataError(f"its {values_name} are not in rising order")
    return values


def as_fitted(feature: Feature) -> Feature:
    """With the count, range and moments of its fit. After measuring, `fit` has those as JSON."""
    if not feature.fit:
        return feature
    lowest, highest = _read_range(feature.fit, ValueType.named(feature.type))
    mean, std = _read_moments(feature.fit)
    count = feature.fit.get("count", 0)
    return dataclasses.replace(feature, count=count, min=lowest, max=highest, mean=mean, std=std)


def _read_range(entry: Entry, value_type: ValueType) -> tuple[Any, Any]:
    ends = [entry.get("min"), entry.get("max")]
    if ends == [None, None] or value_type == types.CATEGORY:
        return None, None
    lowest, highest = value_type.from_json(ends)
    return types.scalar(lowest), types.scalar(highest)


def _read_moments(entry: Entry) -> tuple[float | None, float | None]:
    mean = entry.get("mean")
    std = entry.get("std")
    if mean is None and std is None:
        return None, None
    if _is_float(mean) and _is_float(std):
        stored = float(entry["mean"]), float(entry["std"])
        if np.isfinite(stored).all() and stored[1] >= 0:
            return stored
    raise DataError('its "mean" and "std" must both be numbers, and "std" not negative')


def _read_place(entry: Entry, position: int) -> tuple[Place, str | None]:
    """Its place and, for an entry of a sparse column, what leaving it out means."""
    sparse = _field(entry, "sparse", dict, {})
    if not sparse:
        return Place(position, entry["name"]), None
    place = Place(position, _field(sparse, "column", str), _field(sparse, "entry", int | str))
    absent = sparse.get("absent")
    if absent not in ("missing", "zero") or entry["name"] != place.name:
        raise DataError('its "sparse" field is malformed')
    return place, absent


def _read_bounds(
    entry: Entry,
    quantiles: np.ndarray,
    value_type: ValueType,
) -> tuple[np.ndarray, np.ndarray]:
    low = value_type.from_json(_field(entry, "low", list))
    high = value_type.from_json(_field(entry, "high", list))
    same_length = len(low) == len(high) == len(quantiles)
    if not same_length or (low > quantiles).any() or (quantiles > high).any():
        raise DataError('its quantiles do not lie between its "low" and "high"')
    return low, high


def _with_drift(feature: Feature, entry: Entry) -> FeatureDrift:
    fields = {field.name: getattr(feature, field.name) for field in dataclasses.fields(Feature)}
    entry = {"p_value": None, "alarm": []} | entry  # which version 1 lacks
    for name in DRIFT_FIELDS:
        if name not in entry or not _is_figure_of_drift(name, entry[name]):
            raise DataError("its figures of drift are missing or malformed")
        fields[name] = tuple(entry[name]) if isinstance(entry[name], list) else entry[name]
    return FeatureDrift(**fields)


def _is_figure_of_drift(name: str, value: Any) -> bool:
    if name == "only_in":
        return value in (None, "reference", "current")
    if name == "alarm":
        is_a_list = isinstance(value, list)
        return is_a_list and all(
            isinstance(each, str) and each and "," not in each for each in value
        )
    if name in ("reference_count", "reference_missing"):
        return isinstance(value, int) and 0 <= value < 2**63
    if name.endswith("_bounds"):
        is_pair = isinstance(value, list) and len(value) == 2
        return value is None or (is_pair and all(map(_is_float, value)))
    return value is None or _is_float(value)


def _is_float(value: Any) -> bool:
    return isinstance(value, float) or (isinstance(value, int) and abs(value) < 2**63)


def _checked_special(values: Any, name: str, value_type: ValueType) -> list[Any]:
    try:
        return specials.of_column(specials.checked({name: values}), name, value_type)
    except UsageError as error:
        raise DataError(str(error).replace(f"special[{name!r}]", '"special"')) from None


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not a JSON value")


def _field(entry: Any, name: str, json_type: Any, default: Any = None) -> Any:
    value = entry.get(name, default) if isinstance(entry, dict) else None
    if not isinstance(value, json_type):
        raise DataError(f'the field "{name}" is missing or of the wrong type')
    return value
