"""Some values for each feature, with what is known of the feature."""

import html
import json
import os
from collections.abc import Collection, Iterable, Sequence
from typing import Any, ClassVar, Self, TypeVar

import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.api.keyed import Keyed
from beam_quantiles.columns import keys
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import DataError, UsageError, about
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, as_table, catalogue, figures
from beam_quantiles.results.as_json import Feature, place_of
from beam_quantiles.results.catalogue import Catalogue
from beam_quantiles.sketch import absences
from beam_quantiles.wrapping import Wrapper, forwarded, inner, wrap

R = TypeVar("R", bound="Results")


class Results(Keyed[Any], Wrapper[Catalogue]):
    """Reads as a mapping from feature name to array."""

    _FORMAT: ClassVar[str]
    _FIELD: ClassVar[str]  # what the values are
    _SHOWN: ClassVar[tuple[str, ...]] = ("rank_error",)
    by = forwarded("by")

    def __init__(self) -> None:
        self._inner = Catalogue()

    @property
    def features(self) -> list[Feature]:
        """Every feature under every key, with its count, range and error."""
        self._inner.lent.update(self._keys())
        return [feature for group in self._inner.groups() for feature in group.values()]

    def merge(self, other: Self) -> None:
        """Takes in the other's features and keys, in place. A feature that both have must be the same."""
        if (by := self._shared_by(other)) != self.by:
            self._inner = Catalogue(by)
        merged = {}
        for key in inner(other).spans if by == other.by else ():
            ours, theirs = self._inner.group(key) if key in self._keys() else {}, inner(other).group(key)
            for name in ours.keys() & theirs.keys():
                _check_same(ours[name], theirs[name])
            sparse = {place_of(feature).column for feature in (ours | theirs).values() if feature.absent}
            merged[key] = {name: f for name, f in (ours | theirs).items() if f.count or name not in sparse}
        self._inner.put(merged)
        self._inner.lent.update(merged)

    def to_arrow(self) -> pa.Table:
        """A row for each key and feature. Values are float64 there, and times are in seconds."""
        table, rounded = as_table.of_answers(self._inner.sheet(), self.by, getattr(self, "at", None), in_order=True)
        as_table.warn_of_rounding(rounded)
        return table

    def to_json(self) -> str:
        """Strict JSON, with one feature on each line."""
        return as_json.json_lines(self._head(), "features", map(self._entry, self._inner.features()))

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads what `to_json` wrote. Anything malformed raises `DataError`."""
        results, (document, features) = cls(), as_json.parse(text, cls._FORMAT, cls._FIELD)
        results._take(features)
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
        return vars(self) | {"_inner": (self.by, self._inner.sheet())}

    def __setstate__(self, state: dict[str, Any]) -> None:
        by, sheet = state["_inner"]
        vars(self).update(state, _inner=Catalogue(by, sheet.ordered()))

    def __copy__(self) -> Self:
        return _around(self, self._inner.part(*self._keys()))

    def _repr_html_(self) -> str:
        """A table for notebooks."""
        features, fields = (
            self.features,
            ["name", *(["key"] if self.by else []), "count", "missing", *self._SHOWN, self._FIELD],
        )
        rows: list[list[Any]] = [
            fields,
            *(
                [entry.get(field, entry.get("categories")) for field in fields]
                for entry in map(self._entry, features[:200])
            ),
        ]
        cells = (
            ("".join(f"<{tag}>{html.escape(str(cell))}</{tag}>" for cell in row))
            for tag, row in zip(["th", *["td"] * 200], rows, strict=False)
        )
        more = f"<p>and {len(features) - 200:,} more</p>" if len(features) > 200 else ""
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in cells) + f"</table>{more}"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, type(self)) and self.to_json() == other.to_json()

    def _keys(self) -> Collection[str]:
        return self._inner.spans

    def _names(self) -> Collection[str]:
        only = len(self._keys()) == 1
        return self._inner.group(self._only_key()) if only else catalogue.names(self._inner.sheet())

    def _view(self, key: str, name: str) -> Any:
        self._inner.lent.add(key)
        return self._inner.group(key)[name].values

    def _part(self, key: str) -> Self:
        return _around(self, self._inner.part(key))

    def _head(self) -> dict[str, Any]:
        sheet = self._inner.sheet()
        extras: Any = sheet.numbers.get("extras", [])
        chosen = any("event" in json.loads(text) for text in extras if text)
        newer = sheet.is_categorical.any() or sheet["special_values"].any() or sheet["bounded"].any()
        return as_json.head(self._FORMAT, bool(chosen or newer))

    def _entry(self, feature: Feature) -> dict[str, Any]:
        return as_json.to_entry(feature, self._FIELD)

    def _take(self, features: Sequence[Feature]) -> None:
        groups: dict[str, catalogue.Group] = {}
        self.by = tuple(features[0].key or ()) if features else ()
        for feature in features:
            if set(key := feature.key or {}) != set(self.by):
                raise DataError(f"feature {feature.name!r} is keyed by {list(key)}, but others by {list(self.by)}")
            group = groups.setdefault(keys.encode([key[name] for name in self.by]), {})
            if group.setdefault(feature.name, feature) is not feature:
                raise DataError(f"feature {feature.name!r} is listed twice")
        self._inner.put(groups)

    def _take_head(self, document: dict[str, Any]) -> None:
        """Reads what `_head` adds to the format and version."""


class FeatureQuantiles(Results):
    """Each feature's quantiles at the probabilities `at`; a feature without values has an empty array."""

    _FORMAT = _FIELD = "quantiles"

    def __init__(self, at: Iterable[float] = ()) -> None:
        super().__init__()
        self.at = tuple(at)

    def merge(self, other: Self) -> None:
        if self.at != other.at:
            raise UsageError(f"cannot merge quantiles at {self.at} with quantiles at {other.at}")
        super().merge(other)

    def bounds(self, name: str) -> tuple[Any, Any]:
        """Two arrays of input values that a feature's true quantiles lie between."""
        if (key := self._only_key()) not in self._keys():
            raise KeyError(name)
        if (found := self._inner.group(key)[name].bounds) is None:
            raise UsageError("these quantiles have no bounds; ask for them with bounds=True")
        return found

    def _head(self) -> dict[str, Any]:
        return super()._head() | {"at": list(self.at)}

    def _take_head(self, document: dict[str, Any]) -> None:
        at = document.get("at")
        if not isinstance(at, list) or not all(isinstance(p, int | float) and 0 <= p <= 1 for p in at):
            raise DataError('the field "at" must list probabilities')
        if odd := next((feature for feature in self.features if len(feature.values) not in (0, len(at))), None):
            raise DataError(f"feature {odd.name!r} does not have one quantile for each probability")
        self.at = tuple(map(float, at))


def of_sheet(model: R, answers: Sheet, by: tuple[str, ...]) -> R:
    """A result like `model` that holds some `ordered` answers."""
    return _around(model, Catalogue(by, answers))


def per_key(result: R) -> list[R]:
    """As `groups`, in any order."""
    return [_around(result, inner(result).part(key)) for key, lines in inner(result).spans.items() if lines]


def joined(parts: Sequence[Sheet], latest: bool = False) -> Sheet:
    """Answers in order. Where two are for one key and feature they must agree, unless the `latest` is to hold."""
    every = sheets.joined(parts)
    order, _, groups = segments.grouped(sheets.addresses(every))
    last = order[groups[1:] - 1]
    if len(last) < len(every) and not latest:
        rivals = last.repeat(segments.sizes(groups))
        pairs = (every.take(lines[order != rivals]) for lines in (order, rivals))
        width = len(json.loads(every.keys[0].as_py()))
        for ours, theirs in zip(
            *(catalogue.features_of(each, list(map(str, range(width)))) for each in pairs), strict=True
        ):
            _check_same(ours, theirs)
    every = every.take(last) if len(last) < len(every) else every
    return every.filter(~absences.is_stand_in(every)).ordered()


def _around(model: R, held: Catalogue) -> R:
    result = wrap(type(model), held)
    vars(result).update(vars(model), _inner=held)
    return result


def _check_same(ours: Feature, theirs: Feature) -> None:
    first, second = (as_json.to_entry(each, "") | figures.to_entry(each) for each in (ours, theirs))
    if first != second:
        raise DataError(f"there are two results for {ours.name!r}; merge their summaries instead")
