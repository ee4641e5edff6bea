"""Some values for each feature, with what is known of the feature."""

import copy
import dataclasses
import html
import operator
import os
import pickle
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.core.binning import as_json
from beam_quantiles.core.binning.as_json import Feature
from beam_quantiles.core.errors import DataError, UsageError, about
from beam_quantiles.core.summary.keyed import Keyed, Place
from beam_quantiles.core.table import keys, types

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
        return as_json.json_lines(self._head(), "features", map(self._entry, self.features))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads what `to_json` wrote. Anything malformed raises `DataError`."""
        results, (document, features) = cls(), as_json.parse(text, cls._FIELD)
        for feature in features:
            results._add(feature)
        results._take_head(document)
        return results

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Reads what `save` or the command wrote."""
        with about(os.fspath(path)):
            return cls.from_json(storage.read(path))

    def save(self, path: storage.PathLike) -> None:
        """Writes the JSON to a local path or a URI, whole or not at all."""
        storage.write(path, self.to_json().encode())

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
        return as_json.head(self._FIELD)

    def _entry(self, feature: Feature) -> dict[str, Any]:
        return as_json.to_entry(feature, self._FIELD)

    def _add(self, feature: Feature) -> None:
        key = feature.key or {}
        if not self._groups:
            self.by = tuple(key)
        if set(key) != set(self.by):
            raise DataError(f"feature {feature.name!r} is keyed by {list(key)}, but others by {list(self.by)}")
        group = self._groups.setdefault(keys.encode([key[name] for name in self.by]), {})
        if group.setdefault(feature.name, feature) is not feature:
            raise DataError(f"feature {feature.name!r} is listed twice")

    def _take_head(self, document: dict[str, Any]) -> None:
        """Reads what `_head` adds to the format and version."""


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

    def _take_head(self, document: dict[str, Any]) -> None:
        at = document.get("at")
        if not isinstance(at, list) or not all(isinstance(p, int | float) and 0 <= p <= 1 for p in at):
            raise DataError('the field "at" must list probabilities')
        if odd := next((feature for feature in self.features if len(feature.values) not in (0, len(at))), None):
            raise DataError(f"feature {odd.name!r} does not have one quantile for each probability")
        self.at = tuple(map(float, at))
