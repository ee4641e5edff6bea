"""Answers as users hold them: a sheet, whose lines become `Feature`s key by key when someone asks."""

import functools
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import keys, types
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.sheet import Kind, Sheet
from beam_quantiles.kernels import segments
from beam_quantiles.results import figures
from beam_quantiles.results.as_json import ENDS, SUPERVISED, Feature, place_of
from beam_quantiles.sketch import absences

Group = dict[str, Feature]


class Catalogue:
    """A key that was opened is known by its `Feature`s from then on, so changes to them are kept."""

    def __init__(self, by: tuple[str, ...] = (), sheet: Sheet = sheets.EMPTY) -> None:
        """The sheet is `ordered`."""
        self.by, self._sheet, self._opened = by, sheet, dict[str, Group]()
        self._whole, self._shared = True, False  # whether it has just the sheet's keys, and shares `_opened` with parts
        self.lent: set[str] = set()  # the keys whose features were handed out
        self.servers: dict[Any, Any] = {}  # what was made of it to serve single rows

    @functools.cached_property
    def spans(self) -> dict[str, range]:
        """Each key's lines."""
        edges = self._sheet["key"].searchsorted(np.arange(len(self._sheet.keys) + 1)).tolist()
        return dict(zip(self._sheet.keys.to_pylist(), map(range, edges, edges[1:]), strict=True))

    @property
    def nbytes(self) -> int:
        """Roughly, of its own keys."""
        share = 1 if self._whole else len(self.spans) / max(len(self._sheet.keys), 1)
        return int(self._sheet.nbytes * share)

    def part(self, *chosen: str) -> Self:
        part: Self = type(self)()
        part.by, part.spans = self.by, {key: self.spans[key] for key in chosen}
        part._sheet, part._opened, part._whole, part.lent = self._sheet, self._opened, False, self.lent
        part._shared = self._shared = True
        return part

    def group(self, key: str) -> Group:
        if key not in self._opened:
            span = self.spans[key]
            self._opened[key] = {f.name: f for f in features_of(self._sheet.slice(span.start, span.stop), self.by)}
        return self._opened[key]

    def editable(self, key: str) -> Group | None:
        """The key's features, if a user may hold them."""
        return self._opened.get(key) if key in self.lent else None

    def groups(self) -> list[Group]:
        """Of all keys, in their order."""
        if len(closed := [key for key in self.spans if key not in self._opened]) > 1:
            found = features_of(self._sheet.take(_lines([self.spans[key] for key in closed])), self.by)
            for key in closed:
                self._opened[key] = {feature.name: feature for feature in itertools.islice(found, len(self.spans[key]))}
        return [self.group(key) for key in sorted(self.spans, key=keys.sort_order)]

    def features(self) -> Iterator[Feature]:
        """Those of `groups`, without opening any."""
        if self._opened or not self._whole:
            return (feature for group in self.groups() for feature in group.values())
        chunks = self._sheet.ordered(keys.ranks(self._sheet.keys, len(self.by))).chunks()
        return (feature for chunk in chunks for feature in features_of(chunk, self.by))

    def put(self, groups: dict[str, Group]) -> None:
        """Replaces or adds the features of some keys. Parts that were taken before stay as they were."""
        if self._shared:
            self._opened, self._shared = {k: self._opened[k] for k in self.spans if k in self._opened}, False
        self._whole, self.servers = False, {}
        for key, group in groups.items():
            self.spans.setdefault(key, range(0))
            self._opened[key] = dict(sorted(group.items(), key=lambda pair: place_of(pair[1]).order()))

    def sheet(self) -> Sheet:
        return self._sheet if self._whole and not self._opened else joined([self])

    def sources(self) -> tuple[Sheet, list[range], list[tuple[str, Feature]]]:
        """The sheet, its lines that still hold, and the features that stand for the others."""
        opened = [(key, feature) for key in self.spans for feature in self._opened.get(key, {}).values()]
        return self._sheet, [span for key, span in self.spans.items() if key not in self._opened], opened


def joined(catalogues: Iterable[Catalogue]) -> Sheet:
    """All their lines. Those that are parts of one sheet are taken from it at once."""
    wanted, opened = dict[Sheet, list[range]](), []
    for sheet, spans, features in (each.sources() for each in catalogues):
        wanted.setdefault(sheet, []).extend(spans)
        opened += features
    parts = [sheet.take(_lines(spans)).compacted() for sheet, spans in wanted.items()]
    return sheets.joined([*parts, *([sheet_of(opened)] if opened else [])])


def names(sheet: Sheet) -> dict[str, None]:
    """The features under any key, in order."""
    alike = sheet.replace(lists={}).with_numbers(key=np.zeros(len(sheet), np.int64)).ordered()
    return dict.fromkeys(alike.names.take(alike["feature"]).unique().to_pylist())


def features_of(sheet: Sheet, by: Sequence[str] | None) -> Iterator[Feature]:
    """Without `by` they get no keys."""
    values, ends = dict[int, np.ndarray](), dict[int, list[Any]]()
    codes = sheet["kind"].tolist()
    for code in set(codes):  # what this gives for the lines of other types is not used
        with np.errstate(all="ignore"):
            kind = sheet.kinds[code].type
            values[code], both = (
                types.to_public(types.from_words(words, kind), kind)
                for words in (sheet.lists["values"], np.append(sheet["min"], sheet["max"]))
            )
        ends[code] = list(both) if both.dtype.kind in "mM" else both.tolist()
    type_names = {code: types.name_of(sheet.kinds[code].type) for code in values}
    named = functools.lru_cache(1)(lambda key: keys.decode(sheet.keys[key].as_py(), by) if by else None)
    numbers = (
        sheet[name].tolist() for name in ("key", "count", "missing", "error", "invalid", "ranged", "zeros", "extras")
    )
    edges, size = sheet.offsets.tolist(), len(sheet)
    counted, listed = sheet.is_categorical.tolist(), sheet["special_values"].tolist()
    bounded, drifts = sheet["bounded"].tolist(), figures.fields_of(sheet)
    for i, (code, place, key, count, missing, error, invalid, ranged, zeros, extras) in enumerate(
        zip(codes, sheet.places(), *numbers, strict=True)
    ):
        low, high = (ends[code][i], ends[code][size + i]) if ranged else (None, None)
        absent = None if place.entry is None else "zero" if zeros else "missing"
        facts = count, missing, low, high, error, invalid, named(key), absent
        own = values[code][edges[i] : edges[i + 1]].copy()
        more = (json.loads(extras) if extras else {}) | {"_place": place}
        if listed[i]:
            more |= {"special": json.loads(listed[i]), "special_count": int(sheet["special"][i])}
        if bounded[i]:
            kind, words = sheet.kinds[code].type, (sheet.lists[end][edges[i] : edges[i + 1]] for end in ENDS)
            more["bounds"] = tuple(types.to_public(types.from_words(each, kind), kind) for each in words)
        make, more = (figures.FeatureDrift, more | drifts[i]) if drifts else (Feature, more)
        yield make(place.name, type_names[code], groups_of(sheet, i) if counted[i] else own, *facts, **more)


def groups_of(sheet: Sheet, line: int) -> list[list[Any]]:
    """The categories in each bucket."""
    groups, own = [list[Any]() for _ in range(sheet["groups"][line])], slice(*sheet.offsets[line : line + 2])
    listed = keys.parts(sheet.categories.take(sheet.lists["values"][own]))
    for bucket, category in zip(sheet.lists["bucket"][own].tolist(), listed, strict=True):
        groups[bucket].append(category)
    return groups


def special_lists(sheet: Sheet) -> Iterator[tuple[list[Any], np.ndarray]]:
    """Each list of special values that there is, with a mask of its lines."""
    for text in set(sheet.numbers.get("special_values", ())):
        yield json.loads(text or "[]"), sheet["special_values"] == text


def bucket_counts(sheet: Sheet) -> tuple[np.ndarray, np.ndarray]:
    """For each line: its ordinary buckets, and those with the special ones."""
    ordinary = np.where(sheet.is_categorical, sheet["groups"], sheet.sizes + 1)
    return ordinary, ordinary + sum(len(values) * mask for values, mask in special_lists(sheet))


def absent_buckets(sheet: Sheet, absent: str | None) -> np.ndarray:
    """For each line, the bucket of an entry that a row leaves out: that of 0, or -1 for that of the missing values."""
    zeros = sheet.is_sparse & (sheet["zeros"] > 0 if absent is None else absent == "zero")
    zero = absences.zero_words(list(sheet.kinds))[sheet["kind"]].repeat(sheet.sizes)
    return np.where(zeros, segments.count(sheet.lists["values"] <= zero, sheet.offsets), -1)


def sheet_of(found: Sequence[tuple[str, Feature]]) -> Sheet:
    """From keys and features."""
    lines, words, numbers, extras, buckets, categories = [], [], [], [], [], dict[str, int]()
    for key, feature in found:
        kind, ranged = types.from_name(feature.type), feature.min is not None
        both = np.array([feature.min, feature.max] if ranged else [0, 0], types.public_dtype(kind))
        values, groups = feature.values, feature.values if kind == types.CATEGORY else []
        if groups:
            values = [categories.setdefault(keys.encode([each]), len(categories)) for group in groups for each in group]
        every = _words(np.concatenate([np.asarray(values, both.dtype), both]), kind)
        buckets.append(np.arange(len(groups)).repeat(list(map(len, groups))) if groups else np.zeros(len(values), int))
        lines.append((key, place_of(feature), Kind(kind)))
        words.append(every[:-2])
        numbers.append(
            (feature.count, feature.missing, feature.invalid_weights, ranged, feature.absent == "zero", *every[-2:])
        )
        more = {name: getattr(feature, name) for name in SUPERVISED if getattr(feature, name) is not None}
        extras.append(json.dumps(more) if more else "")
    columns = dict(
        zip(
            ("count", "missing", "invalid", "ranged", "zeros", "min", "max"),
            np.array(numbers, np.int64).T.copy(),
            strict=True,
        )
    )
    columns["error"] = np.array([feature.rank_error for _, feature in found], np.float64)
    columns |= {"extras": np.array(extras, object)} if any(extras) else {}
    if any(listed := [json.dumps(feature.special) if feature.special else "" for _, feature in found]):
        columns["special_values"] = np.array(listed, object)
        columns["special"] = np.array([feature.special_count for _, feature in found], np.int64)
    lists = {"values": np.concatenate(words)}
    if any(counts := [len(feature.values) * (feature.type == "category") for _, feature in found]):
        columns["groups"], lists["bucket"] = np.array(counts), np.concatenate(buckets)
    if any(bounded := [feature.bounds is not None for _, feature in found]):
        columns["bounded"] = np.array(bounded)
        for i, end in enumerate(ENDS):
            pairs = zip(found, lines, words, strict=True)
            lists[end] = np.concatenate(
                [_words(f.bounds[i], k.type) if f.bounds else w for (_, f), (*_, k), w in pairs]
            )
    columns |= figures.numbers_of([feature for _, feature in found])
    sheet = sheets.of_lines(lines, segments.offsets_of(list(map(len, words))), lists, **columns)
    return sheet.replace(categories=pa.array(list(categories), pa.string()))


def _words(values: np.ndarray, kind: pa.DataType) -> np.ndarray:
    return types.to_words(values.astype(types.storage_dtype(kind)))


def _lines(spans: list[range]) -> np.ndarray:
    starts, sizes = np.array([(span.start, len(span)) for span in spans], np.int64).reshape(-1, 2).T
    return segments.ranges(starts, sizes)
