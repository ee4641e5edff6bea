"""`Feature`, and the JSON documents that list features. `docs/formats.md` describes them."""

import dataclasses
import json
import zlib
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from beam_quantiles.columns import keys, literals, types
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.features import Place
from beam_quantiles.errors import DataError, UsageError, about

_STRICT = json.JSONEncoder(allow_nan=False)
ENDS = ("low", "high")
_VERSIONS = {"boundaries": (1, 2), "quantiles": (1, 2), "drift": (1,)}
SUPERVISED = {"gain": int | float, "information_value": int | float, "buckets": list, "event": int | float | str}
SUPERVISED |= {"buckets_checksum": str, "fit": dict}


@dataclasses.dataclass(slots=True, eq=False)
class Feature:
    """One feature's result. The fields are those of its JSON entry; `values` are its boundaries or quantiles."""

    name: str
    type: str
    values: Any  # an array; for the type "category", a list of each bucket's categories
    count: int = 0
    missing: int = 0
    min: Any = None
    max: Any = None
    rank_error: float = 0.0
    invalid_weights: int = 0
    key: dict[str, Any] | None = None
    absent: str | None = None  # for a feature of a sparse column, what a left-out entry means
    # Only for supervised boundaries. The last bucket is that of the missing values.
    buckets: list[dict[str, Any]] | None = None
    gain: float | None = None
    information_value: float | None = None
    _place: Place = dataclasses.field(default=Place(0, ""), repr=False)
    _: dataclasses.KW_ONLY
    special: list[Any] | None = None  # values whose buckets follow the ordinary ones
    special_count: int = 0
    event: Any = None  # the class that `buckets` take for the event, if it was chosen
    bounds: tuple[Any, Any] | None = None  # if asked for, the values that each true quantile lies between
    buckets_checksum: str | None = None  # of the boundaries that `buckets` were measured with
    fit: dict[str, Any] | None = None  # once measured on other rows: the count, range and so on of the fit's rows


def place_of(feature: Feature) -> Place:
    return feature._place  # noqa: SLF001


def checksum_of_buckets(feature: Feature) -> str:
    """Changes with any edit that moves a value to another bucket."""
    kind = types.from_name(feature.type)
    if kind == types.CATEGORY:
        edges = [sorted(keys.encode([category]) for category in group) for group in feature.values]
    else:
        edges = literals.to_json(np.asarray(feature.values, types.public_dtype(kind)), kind)
    text = json.dumps([edges, feature.special or []])
    return f"{zlib.crc32(text.encode()):08x}"


def head(field: str, newer: bool = False) -> dict[str, Any]:
    """What every document starts with. It is `newer` if it has categories, special values, an event or bounds."""
    return {"format": f"beam_quantiles.{field}", "version": 1 + newer}


def json_lines(start: dict[str, Any], field: str, entries: Iterable[dict[str, Any]]) -> str:
    """A JSON object of `start` and a list under `field`, which has an entry on each line."""
    lines = ",".join(f"\n  {_STRICT.encode(entry)}" for entry in entries)
    return f'{json.dumps(start)[:-1]},\n "{field}": [{lines}\n]}}\n'


def to_entry(feature: Feature, field: str) -> dict[str, Any]:
    kind = types.from_name(feature.type)
    ends = [None, None]
    if feature.min is not None:
        ends = literals.to_json(np.array([feature.min, feature.max], types.public_dtype(kind)), kind)
    entry: dict[str, Any] = {
        "name": feature.name,
        **({"key": feature.key} if feature.key else {}),
        "type": feature.type,
    }
    entry |= (
        {"categories": feature.values} if kind == types.CATEGORY else {field: literals.to_json(feature.values, kind)}
    )
    entry |= {name: literals.to_json(own, kind) for name, own in zip(ENDS, feature.bounds or (), strict=False)}
    entry |= {"special": feature.special, "special_count": feature.special_count} if feature.special else {}
    entry |= {"count": feature.count}
    entry |= {"missing": feature.missing, "min": ends[0], "max": ends[1], "rank_error": feature.rank_error}
    if feature.invalid_weights:
        entry["invalid_weights"] = feature.invalid_weights
    if feature.absent:
        entry["sparse"] = {
            "column": place_of(feature).column,
            "entry": place_of(feature).entry,
            "absent": feature.absent,
        }
    return entry | {name: getattr(feature, name) for name in SUPERVISED if getattr(feature, name) is not None}


def parse(text: str | bytes, form: str, field: str) -> tuple[dict[str, Any], list[Feature]]:
    """A document of some `form`, and its features, checked. They list their values under `field`."""
    try:
        document = json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        raise DataError(f"not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != head(form)["format"]:
        raise DataError(f'not a {form} file: its "format" must be "beam_quantiles.{form}"')
    if document.get("version") not in _VERSIONS[form]:
        raise DataError(f"format version {document.get('version')!r} is not known; upgrade beam-quantiles")
    features = []
    for position, entry in enumerate(_field(document, "features", list)):
        name = _field(entry, "name", str)
        with about(f"feature {name!r}"):
            features.append(_from_entry(entry, field, name, position))
    return document, features


def _from_entry(entry: dict[str, Any], field: str, name: str, position: int) -> Feature:
    kind = types.from_name(_field(entry, "type", str))
    special = checked_special(_field(entry, "special", list, []))
    if kind == types.CATEGORY and field == "boundaries":
        values: Any = checked_groups(_field(entry, "categories", list), special)
    else:
        values = literals.from_json(_field(entry, field, list), kind)
        falls = field == "boundaries" and (values[1:] < values[:-1]).any()
        if falls or (values != values).any() or (kind == types.NULL and len(values)) or kind == types.CATEGORY:
            raise DataError(f"its {field} are not in rising order")
        checked_special(special, name, kind)
    ends = [entry.get("min"), entry.get("max")]
    low, high = (
        [None, None]
        if ends == [None, None] or kind == types.CATEGORY
        else map(types.scalar, literals.from_json(ends, kind))
    )
    place, absent = Place(position, name), None
    if sparse := _field(entry, "sparse", dict, {}):
        place = Place(position, _field(sparse, "column", str), _field(sparse, "entry", int | str))
        absent = sparse.get("absent")
        if absent not in ("missing", "zero") or name != place.name:
            raise DataError('its "sparse" field is malformed')
    count, missing, invalid = (_field(entry, each, int, 0) for each in ("count", "missing", "invalid_weights"))
    rank_error = _field(entry, "rank_error", int | float, 0.0)
    if min(count, missing, invalid) < 0 or not 0 <= rank_error <= 1:
        raise DataError("a count or its rank_error is out of range")
    key = _field(entry, "key", dict, {}) or None
    facts = count, missing, low, high, rank_error, invalid, key, absent
    supervised = {each: _field(entry, each, wanted) for each, wanted in SUPERVISED.items() if each in entry}
    supervised |= {"special": special or None, "special_count": _field(entry, "special_count", int, 0)}
    if field == "quantiles" and "low" in entry:
        supervised["bounds"] = least, most = tuple(literals.from_json(_field(entry, end, list), kind) for end in ENDS)
        if not len(least) == len(most) == len(values) or (least > values).any() or (values > most).any():
            raise DataError('its quantiles do not lie between its "low" and "high"')
    return Feature(name, types.name_of(kind), values, *facts, **supervised, _place=place)


def checked_groups(groups: Any, special: list[Any]) -> list[list[Any]]:
    """Each bucket's categories, as they stand in JSON."""
    if not groups or not all(isinstance(group, list | tuple) for group in groups):
        raise DataError("its categories must be a list for each bucket, and there must be one at least")
    plain = [json.loads(keys.encode(group)) for group in groups]
    seen = Counter(keys.encode([category]) for group in [*plain, special] for category in group)
    for text in (text for text, count in seen.items() if count > 1 or text == "[null]"):
        raise DataError("null is no category" if text == "[null]" else f"the category {text[1:-1]} is in two buckets")
    return plain


def checked_special(values: Any, name: str = "", kind: Any = types.NULL) -> list[Any]:
    try:
        return specials.of_column(specials.checked({name: values}), name, kind)
    except UsageError as error:
        raise DataError(str(error).replace(f"special[{name!r}]", '"special"')) from None


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def _field(entry: Any, name: str, kind: Any, default: Any = None) -> Any:
    value = entry.get(name, default) if isinstance(entry, dict) else None
    if not isinstance(value, kind):
        raise DataError(f'the field "{name}" is missing or of the wrong type')
    return value
