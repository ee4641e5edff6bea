"""Sparse and nested columns: maps, structs, JSON objects, dicts and nested rows.

Each *entry* that holds a number or a time is a feature, at any depth: `m[a]`, `m[a][b]`.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.columns import features, fields, layouts
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import as_mapping, is_row
from beam_quantiles.columns.values import (
    Values,
    arrow_array,
    as_values,
    encoded,
    is_missing,
    is_single_type,
)
from beam_quantiles.errors import (
    MIXED_COLUMN,
    DataError,
    UsageError,
    about,
    about_column,
    data_error,
)
from beam_quantiles.kernels import segments, sorting

Path = tuple[Any, ...]  # the keys that lead to some entries

# Entries of whole numbers are converted together, and so are those of floats. Any other is alone.
_NUMBER_RANKS = {type(None): 1, int: 1, float: 2}
_OTHER_RANK = 3


class Sparse(NamedTuple):
    """Some stored entries of a column, all of one type and under one path."""

    rows: np.ndarray  # each entry's row
    codes: np.ndarray  # each entry's position in `keys`
    keys: pa.Array  # the distinct names or numbers
    values: Values
    path: Path = ()

    @property
    def indices(self) -> pa.Array:
        """For each key, what stands between the outer brackets of its feature's name."""
        if not self.path:
            return self.keys
        prefix = "".join(f"{key}][" for key in self.path)
        return pc.binary_join_element_wise(prefix, self.keys.cast(pa.string()), "")


class Nested(NamedTuple):
    groups: list[Sparse]
    # The names of the entries that are not features, each with one of its values.
    text: dict[str, str]


class _NoFeature(NamedTuple):
    """An entry that holds text, a list, or further entries."""

    path: Path
    sample: str
    number: str | None = None  # one that other rows have in its place


def check_absent(absent: str) -> str:
    if absent not in ("missing", "zero"):
        raise UsageError(f"absent must be 'missing' or 'zero', not {absent!r}")
    return absent


def read(batch: Batch, name: str, without: Iterable[str] = ()) -> Nested:
    """A column's entries, but for those that have a role of their own under a name in `without`."""
    column = batch.opened(name)
    taken = [each for each in without if fields.named(each, batch.names)]
    walk = _from_objects if isinstance(column, list) else _from_arrow
    nested = Nested([], {})
    with about_column(name):
        for entries in walk(column, np.arange(batch.num_rows), ()):
            if isinstance(entries, Sparse):
                nested.groups.append(_without(entries, name, taken) if taken else entries)
                continue
            field = "".join(f"[{key}]" for key in entries.path)
            if entries.number is not None:
                raise data_error(
                    f"its field {field} holds both numbers and text such as {entries.sample:.60}, "
                    f"and {entries.number}",
                    column=name + field,
                    kind=MIXED_COLUMN,
                )
            if name + field not in taken:
                nested.text[name + field] = entries.sample[:60]
    return nested


def _without(entries: Sparse, column: str, names: list[str]) -> Sparse:
    own_names = features.of_entries(column, entries.indices).field("name")
    is_taken = np.asarray(pc.is_in(own_names, pa.array(names)))
    kept = np.flatnonzero(~is_taken[entries.codes])
    new_codes = np.cumsum(~is_taken) - 1
    return Sparse(
        rows=entries.rows[kept],
        codes=new_codes[entries.codes[kept]],
        keys=entries.keys.filter(~is_taken),
        values=entries.values.take(kept),
        path=entries.path,
    )


def flat_entries(holders: list[Mapping[Any, Any]]) -> tuple[np.ndarray, pa.Array, list[Any]]:
    """How many entries each has, and all their keys and items."""
    keys = list(itertools.chain.from_iterable(holders))
    if str in set(map(type, keys)):
        keys = list(map(str, keys))
    items = list(itertools.chain.from_iterable(holder.values() for holder in holders))
    lengths = np.array(list(map(len, holders)), np.int64)
    return lengths, _checked(arrow_array(keys) if keys else pa.array([], pa.int64())), items


def map_entries(array: pa.Array) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """The entries of a column that is an Arrow map."""
    lists = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    keys, items = lists.flatten().flatten()
    return lengths, _checked(layouts.plain(keys)), items


def _from_arrow(array: pa.Array, rows: np.ndarray, path: Path) -> Iterator[Sparse | _NoFeature]:
    """`rows` has the batch's row for each element of the array, which lies under `path`."""
    if pa.types.is_struct(array.type):
        yield from _from_struct(array, rows, path)
    elif pa.types.is_map(array.type):
        yield from _from_map(array, rows, path)
    elif array.null_count < len(array):
        raise DataError(f"expected a sparse or nested column, not {layouts.describe(array.type)}")


def _from_struct(array: pa.Array, rows: np.ndarray, path: Path) -> Iterator[Sparse | _NoFeature]:
    is_valid = np.asarray(array.is_valid())
    for field, items in zip(array.type, array.flatten(), strict=True):
        dtype = layouts.type_of(field)
        if dtype != field.type:
            items = dtype.wrap_array(items)
        items = layouts.plain(items).filter(is_valid)
        yield from _of_key(items, rows[is_valid], path, field.name)


def _from_map(array: pa.Array, rows: np.ndarray, path: Path) -> Iterator[Sparse | _NoFeature]:
    lengths, keys, items = map_entries(array)
    rows = rows.repeat(lengths)
    distinct, codes = encoded(keys)

    pairs = sorting.sort(rows * len(distinct) + codes, None)[0]
    repeated_pairs = pairs[1:][pairs[1:] == pairs[:-1]]
    if len(repeated_pairs):
        key = distinct[repeated_pairs[0] % len(distinct)].as_py()
        raise DataError(f"a row has the feature {key!r} twice")

    if is_single_type(items.type):
        yield Sparse(rows, codes, distinct, as_values(items), path)
        return
    for positions in _positions_by_code(codes):
        key = distinct[codes[positions[0]]].as_py()
        yield from _of_key(layouts.plain(items).take(positions), rows[positions], path, key)


def _of_key(
    items: pa.Array, rows: np.ndarray, path: Path, key: Any
) -> Iterator[Sparse | _NoFeature]:
    if is_single_type(items.type):
        with about(f"entry {key!r}"):
            values = as_values(items)
        yield Sparse(rows, np.zeros(len(rows), np.int64), pa.array([key]), values, path)
        return
    inner_path = (*path, key)
    yield _NoFeature(inner_path, layouts.describe(items.type))
    if layouts.is_json(items.type):
        yield from _from_objects(fields.parsed_objects(items), rows, inner_path)
    elif pa.types.is_struct(items.type) or pa.types.is_map(items.type):
        yield from _from_arrow(items, rows, inner_path)


def _from_objects(
    objects: list[Any], rows: np.ndarray, path: Path
) -> Iterator[Sparse | _NoFeature]:
    if len(path) > limits.NESTING:
        raise DataError(f"a value {limits.TOO_DEEP}")
    holders = [each if type(each) is dict else _as_holder(each) for each in objects]
    lengths, keys, items = flat_entries(holders)
    rows = rows.repeat(lengths)
    distinct, codes = encoded(keys)
    numbers = as_numbers(items)
    if numbers is not None:
        yield Sparse(rows, codes, distinct, as_values(numbers), path)
        return

    group_of_key = _conversion_groups(items, codes, len(distinct))
    for positions in _positions_by_code(group_of_key[codes]):
        group_items = list(map(items.__getitem__, positions.tolist()))
        used_codes, group_codes = segments.renumbered(codes[positions])
        key = distinct[used_codes[0]].as_py()
        present = [item for item in group_items if not is_missing(item)]
        words = [item for item in present if isinstance(item, str)]
        if 2 * len(words) > len(present):
            yield _NoFeature((*path, key), repr(words[0]))
            continue

        first = present[0] if present else None
        if not is_row(first) and _is_single(first) and not words:
            with about(f"entry {key!r}" if len(used_codes) == 1 else "its entries"):
                values = as_values(arrow_array(group_items))
            yield Sparse(rows[positions], group_codes, distinct.take(used_codes), values, path)
            continue

        other = words[0] if words else first
        one_of_each_type = {type(item): item for item in present}.values()
        numbers_shown = (
            repr(item) for item in one_of_each_type if not is_row(item) and _is_single(item)
        )
        yield _NoFeature((*path, key), repr(other), next(numbers_shown, None))
        if is_row(first):
            yield from _from_objects(group_items, rows[positions], (*path, key))


def _conversion_groups(items: list[Any], codes: np.ndarray, num_keys: int) -> np.ndarray:
    """For each key, a number that it shares with those that are converted together with it."""
    item_ranks = map(_NUMBER_RANKS.get, map(type, items), itertools.repeat(_OTHER_RANK))
    key_ranks = np.zeros(num_keys, np.int64)
    np.maximum.at(key_ranks, codes, np.fromiter(item_ranks, np.int64))
    return np.where(key_ranks < _OTHER_RANK, key_ranks, _OTHER_RANK + np.arange(num_keys))


def as_numbers(items: list[Any]) -> pa.Array | None:
    """The items as an array. None unless they are all numbers that one type can hold."""
    classes = set(map(type, items))
    if not all(issubclass(each, int | float | np.number | None) for each in classes):
        return None
    try:
        return arrow_array(items)
    except DataError:
        return None


def _is_single(item: Any) -> bool:
    try:
        return is_single_type(arrow_array([item]).type)
    except DataError:
        return False


def _as_holder(item: Any) -> Mapping[Any, Any]:
    if not is_missing(item) and not is_row(item):
        raise DataError(f"expected a dict or a nested row, not {item!r:.60}")
    return {} if is_missing(item) else as_mapping(item)


def _positions_by_code(codes: np.ndarray) -> list[np.ndarray]:
    order, _, offsets = segments.grouped(codes)
    return np.split(order, offsets[1:-1]) if len(codes) else []


def _checked(keys: pa.Array) -> pa.Array:
    if keys.null_count or not (pa.types.is_integer(keys.type) or layouts.is_text(keys.type)):
        raise DataError(
            f"sparse features are named by text or whole numbers, not {keys.type} or null"
        )
    return keys
