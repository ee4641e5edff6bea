"""Something for many keys and features, in columns: the form of summaries and of results.

A sheet has a *line* for each (key, feature). A line has some numbers, and some lists that are equally long. The first
list is `values`, as words (see `types.to_words`). No array of a sheet is ever changed.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import kernels
from beam_quantiles.columns import features, keys, types, wire
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import coverage as coverages
from beam_quantiles.sketch.coverage import NO_SHARED_ROWS, Coverage

_CHUNK = 1 << 19  # values that are worked on at once
_DEFAULTS = {
    "weight": 1,
    "extras": "",
    "special_values": "",
}  # what stands for an array that a sheet lacks; otherwise 0
_NO_CATEGORIES = pa.array([], pa.string())


class Kind(NamedTuple):
    type: pa.DataType
    epsilon: float = 0.0
    tails: float = 1.0


@dataclasses.dataclass(frozen=True, eq=False)
class Sheet(wire.Packable):
    """Every line has a `key`, a `feature` and a `kind`, which count in the fields below, and a column `position`."""

    keys: pa.Array  # as JSON
    features: pa.Array
    kinds: Sequence[Kind]
    numbers: dict[str, np.ndarray]
    offsets: np.ndarray
    lists: dict[str, np.ndarray]
    key_types: Sequence[str] = ()  # of the `by` columns, where they are known
    text: dict[str, str] = dataclasses.field(default_factory=dict)  # columns left out, each with one of its values
    categories: pa.Array = dataclasses.field(
        default_factory=lambda: _NO_CATEGORIES
    )  # in which such lines' values count
    coverage: Coverage = NO_SHARED_ROWS
    from_table: bool = False  # a table of summaries has only the features' names, and not their columns

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, name: str) -> np.ndarray:
        return self.numbers[name] if name in self.numbers else np.zeros(len(self), np.int64)

    @property
    def sizes(self) -> np.ndarray:
        return segments.sizes(self.offsets)

    @property
    def names(self) -> pa.Array:
        """Of the features."""
        return self.features.field("name")

    @property
    def is_sparse(self) -> np.ndarray:
        return np.asarray(self.features.field("entry").is_valid())[self["feature"]]

    @property
    def is_categorical(self) -> np.ndarray:
        return np.array([kind.type == types.CATEGORY for kind in self.kinds], bool)[self["kind"]]

    @property
    def epsilons(self) -> np.ndarray:
        return np.array([kind.epsilon for kind in self.kinds])[self["kind"]]

    @property
    def tails(self) -> np.ndarray:
        return np.array([kind.tails for kind in self.kinds])[self["kind"]]

    @property
    def nbytes(self) -> int:
        arrays = [self.offsets, *self.numbers.values(), *self.lists.values()]
        return (
            sum(array.nbytes for array in arrays)
            + 20 * (len(self.keys) + len(self.categories))
            + 50 * len(self.features)
            + 10_000
        )

    def is_of(self, columns: Sequence[str]) -> np.ndarray:
        """Which lines come from these columns."""
        return np.asarray(pc.is_in(self.features.field("column"), pa.array(columns, pa.string())))[self["feature"]]

    def places(self) -> list[features.Place]:
        return features.places(self.features.take(self["feature"]), self["position"])

    def by_type(self) -> Iterator[tuple[pa.DataType, np.ndarray]]:
        """Each type that there is, with a mask of its lines."""
        for code in np.flatnonzero(np.bincount(self["kind"])).tolist():
            yield self.kinds[code].type, self["kind"] == code

    def replace(self, **fields: Any) -> Self:
        return dataclasses.replace(self, **fields)

    def with_numbers(self, **numbers: np.ndarray) -> Self:
        return self.replace(numbers=self.numbers | numbers)

    def take(self, lines: np.ndarray) -> Self:
        if len(lines) and lines[-1] - lines[0] == len(lines) - 1 and (lines[1:] > lines[:-1]).all():
            return self.slice(lines[0], lines[-1] + 1)
        starts = self.offsets[lines]
        offsets = segments.offsets_of(self.offsets[lines + 1] - starts)
        gather = kernels.choose(0).gather
        lists = {name: gather(array, starts, offsets) for name, array in self.lists.items()}
        numbers = {name: array[lines] for name, array in self.numbers.items()}
        return self.replace(numbers=numbers, offsets=offsets, lists=lists)

    def filter(self, mask: np.ndarray) -> Self:
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def slice(self, start: int, end: int) -> Self:
        offsets = self.offsets[start : end + 1]
        lists = {name: array[offsets[0] : offsets[-1]] for name, array in self.lists.items()}
        numbers = {name: array[start:end] for name, array in self.numbers.items()}
        return self.replace(numbers=numbers, offsets=offsets - offsets[0], lists=lists)

    def chunks(self) -> Iterator[Self]:
        """Slices of some megabytes."""
        return itertools.starmap(self.slice, segments.chunks(self.offsets + 2 * np.arange(len(self) + 1), _CHUNK))

    def split(self, codes: np.ndarray) -> Iterator[tuple[int, Self]]:
        """The lines that have each code."""
        order, distinct, offsets = segments.grouped(codes)
        for code, (start, end) in zip(distinct.tolist(), itertools.pairwise(offsets.tolist()), strict=True):
            yield code, self.take(order[start:end])

    def ordered(self, key_ranks: np.ndarray | None = None) -> Self:
        """Each key's lines together, and in the order of their places."""
        ranks, feature = features.ranks(self.features), self["feature"]
        key = self["key"] if key_ranks is None else key_ranks[self["key"]]
        _, place = segments.renumbered(self["position"].astype(np.int64) * len(ranks) + ranks[feature])
        codes = key.astype(np.int64) * (place.max(initial=0) + 1) + place
        return self.take(segments.grouped(codes)[0]) if (codes[1:] < codes[:-1]).any() else self

    def compacted(self) -> Self:
        """Without the keys, features and categories that no line has."""
        (used_keys, key), (used_features, feature) = (segments.renumbered(self[name]) for name in ("key", "feature"))
        numbers = self.numbers | {"key": key, "feature": feature}
        own = self.replace(keys=self.keys.take(used_keys), features=self.features.take(used_features), numbers=numbers)
        if not len(self.categories):
            return own
        used, codes = segments.renumbered(self.category_codes())
        return own.recoded(self.categories.take(used), codes)

    def category_codes(self) -> np.ndarray:
        return np.asarray(self.lists["values"][self.is_categorical.repeat(self.sizes)])

    def recoded(self, categories: pa.Array, codes: np.ndarray) -> Self:
        values = self.lists["values"].copy()
        values[self.is_categorical.repeat(self.sizes)] = codes
        return self.replace(categories=categories, lists=self.lists | {"values": values})

    def pack(self) -> bytes:
        own = self.compacted()
        arrays = {"keys": own.keys, "features": own.features, "sizes": own.sizes} | own.numbers | own.lists
        arrays |= {"categories": own.categories} if len(own.categories) else {}
        kinds = [(types.name_of(kind.type), *kind[1:]) for kind in own.kinds]
        # Sparse features make the largest sheets, and tend to have values of few digits. Others hardly compress.
        compression = "zstd" if own.is_sparse.any() else None
        coverage = [sorted(own.coverage.windows), own.coverage.pane]
        return wire.pack(
            arrays, [kinds, list(own.lists), own.key_types, own.text, coverage, own.from_table], compression
        )

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        arrays, (kinds, lists, key_types, text, (windows, pane), from_table) = wire.unpack(data)
        lists, offsets = {name: arrays.pop(name) for name in lists}, segments.offsets_of(arrays.pop("sizes"))
        kinds = [Kind(types.from_name(name), *limits) for name, *limits in kinds]
        categories = arrays.pop("categories", _NO_CATEGORIES)
        coverage = Coverage(frozenset(map(tuple, windows)), pane)
        return cls(
            arrays.pop("keys"),
            arrays.pop("features"),
            kinds,
            arrays,
            offsets,
            lists,
            key_types,
            text,
            categories,
            coverage,
            from_table,
        )


def of_lines(
    lines: Sequence[tuple[str, features.Place, Kind]], offsets: np.ndarray, lists: dict[str, np.ndarray], **numbers: Any
) -> Sheet:
    """From the key, place and kind of each line, as Python objects."""
    texts, places, kinds = zip(*lines, strict=True) if lines else ((), (), ())
    distinct = {kind: code for code, kind in enumerate(dict.fromkeys(kinds))}
    keyed, (named, feature) = pa.array(texts, pa.string()).dictionary_encode(), _distinct([features.of_places(places)])
    codes = {"key": keyed.indices, "feature": feature, "kind": list(map(distinct.get, kinds))}
    numbers |= {name: np.array(each, np.int32) for name, each in codes.items()}
    numbers["position"] = np.array([place.position for place in places], np.int32)
    return Sheet(keyed.dictionary, named, list(distinct), numbers, offsets, lists)


def joined(sheets: Sequence[Sheet]) -> Sheet:
    """All their lines, one sheet after another."""
    if len(sheets) < 2:
        return sheets[0] if sheets else EMPTY
    kinds = {kind: code for code, kind in enumerate(dict.fromkeys(kind for sheet in sheets for kind in sheet.kinds))}
    all_keys, key = _united([sheet.keys for sheet in sheets], [sheet["key"] for sheet in sheets])
    all_features, feature = _united([sheet.features for sheet in sheets], [sheet["feature"] for sheet in sheets])
    kind = [np.array([kinds[kind] for kind in sheet.kinds], np.int32)[sheet["kind"]] for sheet in sheets]
    codes = {"key": key, "feature": feature, "kind": np.concatenate(kind)}
    whole = Sheet(
        all_keys,
        all_features,
        list(kinds),
        concatenated([(sheet.numbers, len(sheet)) for sheet in sheets], codes),
        segments.offsets_of(np.concatenate([sheet.sizes for sheet in sheets])),
        concatenated([(sheet.lists, sheet.offsets[-1]) for sheet in sheets], {}),
        functools.reduce(keys.common_types, (sheet.key_types for sheet in sheets)),
        {name: sample for sheet in reversed(sheets) for name, sample in sheet.text.items()},
        coverage=coverages.union(sheet.coverage for sheet in sheets),
        from_table=any(sheet.from_table for sheet in sheets),
    )
    if not (having := [sheet for sheet in sheets if len(sheet.categories)]):
        return whole
    return whole.recoded(*_united([sheet.categories for sheet in having], [s.category_codes() for s in having]))


def addresses(sheet: Sheet) -> np.ndarray:
    """For each line, a number that only the lines of the same key and feature share."""
    return sheet["key"].astype(np.int64) * len(sheet.features) + sheet["feature"]


class Finder:
    """Finds lines by the texts of keys and the names of features. -1 stands for one that is not there."""

    def __init__(self, sheet: Sheet) -> None:
        self._keys, self._names = ({text: i for i, text in enumerate(_texts(a))} for a in (sheet.keys, sheet.names))
        order, pairs, _ = segments.grouped(addresses(sheet))
        self._order, self._pairs = np.append(order, -1), np.append(pairs, np.iinfo(np.int64).max)

    def keys(self, texts: pa.Array) -> np.ndarray:
        return np.fromiter(map(self._keys.get, _texts(texts), itertools.repeat(-1)), np.int64, len(texts))

    def features(self, names: pa.Array) -> np.ndarray:
        return np.fromiter(map(self._names.get, _texts(names), itertools.repeat(-1)), np.int64, len(names))

    def lines(self, key: Any, feature: Any) -> np.ndarray:
        """From what `keys` and `features` gave."""
        pairs = np.where(feature < 0, -1, key * len(self._names) + feature)
        at = self._pairs.searchsorted(pairs)
        return np.where(self._pairs[at] == pairs, self._order[at], -1)

    def of(self, other: Sheet) -> np.ndarray:
        """For each line of another sheet."""
        return self.lines(self.keys(other.keys)[other["key"]], self.features(other.names)[other["feature"]])


def _texts(array: pa.Array) -> list[str]:
    return list(array.to_numpy(zero_copy_only=False).tolist())


def _distinct(arrays: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """Of some keys or features: each once, and which of those each is."""
    every = pa.concat_arrays(arrays)
    encoded = (every.field("name") if every.type == features.FEATURE else every).dictionary_encode()
    codes = encoded.indices.to_numpy()
    first = np.flatnonzero(segments.run_starts(np.maximum.accumulate(codes)))
    return every.take(first) if every.type == features.FEATURE else encoded.dictionary, codes


def _united(arrays: list[pa.Array], codes: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
    """One array for codes that each count in their own. Slices of one sheet share theirs."""
    different = {id(array): array for array in arrays}
    if len(different) == 1:
        return arrays[0], np.concatenate(codes)
    united, renumbering = _distinct(list(different.values()))
    starts = dict(zip(different, itertools.accumulate(map(len, different.values()), initial=0), strict=False))
    return united, np.concatenate([renumbering[starts[id(a)] :][c] for a, c in zip(arrays, codes, strict=True)])


def concatenated(parts: list[tuple[dict[str, np.ndarray], int]], done: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The arrays of each name, from parts of the given sizes, beside those that are `done`."""
    dtypes = {name: array.dtype for arrays, _ in parts for name, array in arrays.items() if name not in done}
    return done | {
        name: np.concatenate(
            [arrays[name] if name in arrays else np.full(size, _DEFAULTS.get(name, 0), dtype) for arrays, size in parts]
        )
        for name, dtype in dtypes.items()
    }


EMPTY = of_lines([], np.zeros(1, np.int64), {"values": np.empty(0, np.int64)})
