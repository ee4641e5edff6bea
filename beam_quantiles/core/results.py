"""Some values for each feature, with what is known of the feature, and their JSON."""

import copy
import dataclasses
import html
import json
import operator
import os
import pickle
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from beam_quantiles.core import keys, literals, types
from beam_quantiles.core.errors import DataError, UsageError, about
from beam_quantiles.core.keyed import Keyed, Place
from beam_quantiles.core.sparse import feature_name

VERSION = 1
_STRICT = json.JSONEncoder(allow_nan=False)
_SUPERVISED = {"gain": int | float, "information_value": int | float, "buckets": list}


@dataclasses.dataclass(slots=True, eq=False)
class Feature:
    """One feature's result. The fields are those of its JSON entry; `values` are its boundaries or quantiles."""

    name: str
    type: str
    values: np.ndarray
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


_PLAIN_FIELDS = operator.attrgetter(
    *(f.name for f in dataclasses.fields(Feature) if f.name not in ("values", "_place"))
)


class Results(Keyed[Feature, np.ndarray]):
    """Reads as a mapping from feature name to array."""

    _FIELD: ClassVar[str]

    def __init__(self) -> None:
        self.by, self._groups = (), {}

    @property
    def features(self) -> list[Feature]:
        """Every feature under every key, with its count, range and error."""
        ordered = sorted(self._groups, key=keys.sort_order)
        return [feature for key in ordered for feature in self._ordered(self._groups[key]).values()]

    def merge(self, other: Self) -> None:
        """Takes in the other's features and keys, in place. A feature that both have must be the same."""
        joined = self._joined([other])
        self.by, self._groups = joined.by, joined._groups

    def to_json(self) -> str:
        """Strict JSON, with one feature on each line."""
        return json_lines(self._head(), "features", map(self._entry, self.features))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the JSON to a local path, or to a URI that Arrow's file systems know."""
        if "://" not in os.fspath(path):
            Path(path).write_text(self.to_json(), encoding="utf-8")
            return
        system, inner = _remote(path)
        with system.open_output_stream(inner, compression=None) as stream:
            stream.write(self.to_json().encode())

    def __getstate__(self) -> dict[str, Any]:
        # Plain tuples and bytes pickle ten times faster than objects and arrays, and Beam pickles these often.
        groups = {
            key: [(f.values.tobytes(), *f._place, *_PLAIN_FIELDS(f)) for f in group.values()]
            for key, group in self._groups.items()
        }
        return self.__dict__ | {
            "_groups": (len(packed := pickle.dumps(groups)), pa.compress(packed, "zstd", asbytes=True))
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__ = state | {"_groups": {}}
        for key, rows in pickle.loads(pa.decompress(state["_groups"][1], state["_groups"][0], "zstd")).items():
            group = self._groups[key] = {}
            for data, position, column, entry, name, kind, *rest in rows:
                values = np.frombuffer(bytearray(data), types.public_dtype(types.from_name(kind)))
                group[name] = Feature(name, kind, values, *rest, Place(position, column, entry))  # type: ignore[call-arg]

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = dict(self.__dict__)
        return twin

    def _repr_html_(self) -> str:
        """A table for notebooks."""
        features, fields = (
            self.features,
            ["name", *(["key"] if self.by else []), "count", "missing", "rank_error", self._FIELD],
        )
        rows = [fields, *([entry[field] for field in fields] for entry in map(self._entry, features[:200]))]
        cells = (
            ("".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in row))
            for tag, row in zip(["th", *["td"] * 200], rows, strict=False)
        )
        more = f"<p>and {len(features) - 200:,} more</p>" if len(features) > 200 else ""
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + f"</table>{more}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_json() == other.to_json()

    def _joined(self, others: Iterable[Self], replace: bool = False) -> Self:
        """A new object with the features of this one and the others. With `replace`, the last of each holds."""
        joined = copy.copy(self)
        joined._groups = {key: dict(group) for key, group in self._groups.items()}
        for other in others:
            joined._agree_on_keys(other)
            for key, group in other._groups.items():
                ours = joined._groups.setdefault(key, {})
                for name in () if replace else ours.keys() & group.keys():
                    if joined._entry(ours[name]) != joined._entry(group[name]):
                        raise DataError(f"there are two results for {name!r}; merge their summaries instead")
                ours |= group
        for key in joined._groups:
            joined._drop_stand_ins(key)
        return joined

    def _drop_stand_ins(self, key: str) -> None:
        """Rows that hold only nulls of a sparse column make it look like an empty dense one."""
        group = self._groups[key]
        for column in {feature._place.column for feature in group.values() if feature.absent}:
            if column in group and not group[column].count:
                del group[column]

    def _view(self, key: str, item: Feature) -> np.ndarray:
        return item.values

    def _place(self, item: Feature) -> Place:
        return item._place

    def _head(self) -> dict[str, Any]:
        return {"format": f"beam_quantiles.{self._FIELD}", "version": VERSION}

    def _entry(self, feature: Feature) -> dict[str, Any]:
        kind = types.from_name(feature.type)
        ends = [None, None]
        if feature.min is not None:
            ends = literals.to_json(np.array([feature.min, feature.max], types.public_dtype(kind)), kind)
        entry: dict[str, Any] = {
            "name": feature.name,
            **({"key": feature.key} if self.by else {}),
            "type": feature.type,
        }
        entry |= {self._FIELD: literals.to_json(feature.values, kind), "count": feature.count}
        entry |= {"missing": feature.missing, "min": ends[0], "max": ends[1], "rank_error": feature.rank_error}
        if feature.invalid_weights:
            entry["invalid_weights"] = feature.invalid_weights
        if feature.absent:
            entry["sparse"] = {"column": feature._place.column, "entry": feature._place.entry, "absent": feature.absent}
        return entry | {name: getattr(feature, name) for name in _SUPERVISED if getattr(feature, name) is not None}


class FeatureQuantiles(Results):
    """Each feature's quantiles at the probabilities `at`; a feature without values has an empty array."""

    _FIELD = "quantiles"

    def __init__(self, at: Iterable[float] = ()) -> None:
        super().__init__()
        self.at = tuple(at)

    def merge(self, other: Self) -> None:
        if self.at != other.at:
            raise UsageError(f"cannot merge quantiles at {self.at} with quantiles at {other.at}")
        super().merge(other)

    def _head(self) -> dict[str, Any]:
        return super()._head() | {"at": list(self.at)}


def json_lines(head: dict[str, Any], field: str, entries: Iterable[dict[str, Any]]) -> str:
    """A JSON object of `head` and a list under `field`, which has an entry on each line."""
    lines = ",".join(f"\n  {_STRICT.encode(entry)}" for entry in entries)
    return f'{json.dumps(head)[:-1]},\n "{field}": [{lines}\n]}}\n'


def read_text(path: str | os.PathLike[str]) -> bytes:
    if "://" not in os.fspath(path):
        return Path(path).read_bytes()
    system, inner = _remote(path)
    with system.open_input_stream(inner, compression=None) as stream:
        return bytes(stream.read())


def parse_boundaries(text: str | bytes) -> list[Feature]:
    """The features of a boundaries file, checked."""
    try:
        document = json.loads(text, parse_constant=_refuse)
    except (ValueError, RecursionError) as error:
        raise DataError(f"not valid JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != "beam_quantiles.boundaries":
        raise DataError('not a boundaries file: its "format" must be "beam_quantiles.boundaries"')
    if document.get("version") != VERSION:
        raise DataError(f"format version {document.get('version')!r} is not known; upgrade beam-quantiles")
    features = []
    for position, entry in enumerate(_field(document, "features", list)):
        name = _field(entry, "name", str)
        with about(f"feature {name!r}"):
            features.append(_feature(entry, name, position))
    return features


def _feature(entry: dict[str, Any], name: str, position: int) -> Feature:
    kind = types.from_name(_field(entry, "type", str))
    values = literals.from_json(_field(entry, "boundaries", list), kind)
    if (values != values).any() or (values[1:] < values[:-1]).any() or (kind == types.NULL and len(values)):
        raise DataError("its boundaries are not in rising order")
    ends = [entry.get("min"), entry.get("max")]
    low, high = ends if ends == [None, None] else map(types.scalar, literals.from_json(ends, kind))
    place, absent = Place(position, name), None
    if sparse := _field(entry, "sparse", dict, {}):
        place = Place(position, _field(sparse, "column", str), _field(sparse, "entry", int | str))
        absent = sparse.get("absent")
        if absent not in ("missing", "zero") or name != feature_name(place.column, place.entry):
            raise DataError('its "sparse" field is malformed')
    count, missing, invalid = (_field(entry, field, int, 0) for field in ("count", "missing", "invalid_weights"))
    rank_error = _field(entry, "rank_error", int | float, 0.0)
    if min(count, missing, invalid) < 0 or not 0 <= rank_error <= 1:
        raise DataError("a count or its rank_error is out of range")
    key = _field(entry, "key", dict, {}) or None
    facts = count, missing, low, high, rank_error, invalid, key, absent
    supervised = {field: _field(entry, field, wanted) for field, wanted in _SUPERVISED.items() if field in entry}
    return Feature(name, types.name_of(kind), values, *facts, **supervised, _place=place)


def _refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not a JSON value")


def _field(entry: Any, name: str, kind: Any, default: Any = None) -> Any:
    value = entry.get(name, default) if isinstance(entry, dict) else None
    if not isinstance(value, kind):
        raise DataError(f'the field "{name}" is missing or of the wrong type')
    return value


def _remote(uri: str | os.PathLike[str]) -> tuple[Any, str]:
    from pyarrow import fs  # loading the cloud clients is slow, so only when asked for

    return tuple(fs.FileSystem.from_uri(os.fspath(uri)))
