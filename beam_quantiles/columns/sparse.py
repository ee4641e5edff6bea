"""Sparse and nested columns: maps, structs, JSON objects, dicts and nested rows.

Each *entry* that holds a number or a time is a feature, at any depth: `m[a]`, `m[a][b]`.
"""

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.columns import encodings
from beam_quantiles.columns.batch import Batch, as_mapping, is_json, is_row
from beam_quantiles.columns.values import (
    Values,
    arrow_array,
    as_values,
    encoded,
    is_missing,
    is_single_type,
)
from beam_quantiles.errors import DataError, UsageError, about
from beam_quantiles.kernels import segments, sorting

Path = tuple[Any, ...]  # the keys that lead to some entries
# Entries of one rank are converted together; each of any other is alone.
_RANKS = {type(None): 1, int: 1, float: 2}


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
        above = "".join(f"{key}][" for key in self.path)
        return (
            pc.binary_join_element_wise(above, self.keys.cast(pa.string()), "")
            if above
            else self.keys
        )


class Nested(NamedTuple):
    groups: list[Sparse]
    # The names of the entries that are not features, each with one of its values.
    text: dict[str, str]


def check_absent(absent: str) -> str:
    if absent not in ("missing", "zero"):
        raise UsageError(f"absent must be 'missing' or 'zero', not {absent!r}")
    return absent


def read(batch: Batch, name: str) -> Nested:
    column, found = objects_of(batch, name), Nested([], {})
    with about(f"column {name!r}"):
        walk = _from_objects if isinstance(column, list) else _from_arrow
        for each in walk(column, np.arange(batch.num_rows), ()):
            if isinstance(each, Sparse):
                found.groups.append(each)
            else:
                found.text[name + "".join(f"[{key}]" for key in each[0])] = each[1][:60]
    return found


def objects_of(batch: Batch, name: str) -> Any:
    """The column as one Arrow array, or as a list of Python objects."""
    if isinstance(column := batch.raw(name), list):
        return column
    array = encodings.plain(
        column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column
    )
    with about(f"column {name!r}"):
        return _parsed(array) if is_json(array.type) else array


def flat_entries(holders: list[Mapping[Any, Any]]) -> tuple[np.ndarray, pa.Array, list[Any]]:
    """How many entries each has, and all their keys and items."""
    keys = list(itertools.chain.from_iterable(holders))
    if str in set(map(type, keys)):
        keys = list(map(str, keys))
    items = list(itertools.chain.from_iterable(holder.values() for holder in holders))
    lengths = np.array(list(map(len, holders)), np.int64)
    return lengths, _checked(arrow_array(keys) if keys else pa.array([], pa.int64())), items


def map_entries(array: pa.Array) -> tuple[np.ndarray, pa.Array, pa.Array]:
    """Likewise."""
    lists = array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    keys, items = lists.flatten().flatten()
    return (
        pc.list_value_length(lists).fill_null(0).to_numpy(),
        _checked(encodings.plain(keys)),
        items,
    )


def _from_arrow(array: pa.Array, rows: np.ndarray, path: Path) -> Iterator[Any]:
    """Gives groups, and a path and a sample for what is not a feature."""
    if pa.types.is_struct(array.type):
        valid = np.asarray(array.is_valid())
        for field, items in zip(array.type, array.flatten(), strict=True):
            items = (
                items
                if (kind := encodings.type_of(field)) == field.type
                else kind.wrap_array(items)
            )
            yield from _of_key(encodings.plain(items).filter(valid), rows[valid], path, field.name)
    elif pa.types.is_map(array.type):
        lengths, keys, items = map_entries(array)
        rows, (distinct, codes) = rows.repeat(lengths), encoded(keys)
        pairs = sorting.sort(rows * len(distinct) + codes, None)[0]
        for twice in pairs[1:][pairs[1:] == pairs[:-1]][:1]:
            raise DataError(
                f"a row has the feature {distinct[twice % len(distinct)].as_py()!r} twice"
            )
        if is_single_type(items.type):
            yield Sparse(rows, codes, distinct, as_values(items), path)
        else:
            for part in _parts(codes):
                yield from _of_key(
                    encodings.plain(items).take(part),
                    rows[part],
                    path,
                    distinct[codes[part[0]]].as_py(),
                )
    elif array.null_count < len(array):
        raise DataError(f"expected a sparse or nested column, not {encodings.describe(array.type)}")


def _of_key(items: pa.Array, rows: np.ndarray, path: Path, key: Any) -> Iterator[Any]:
    if is_single_type(items.type):
        with about(f"entry {key!r}"):
            yield Sparse(
                rows, np.zeros(len(rows), np.int64), pa.array([key]), as_values(items), path
            )
        return
    yield (*path, key), encodings.describe(items.type)
    if is_json(items.type):
        yield from _from_objects(_parsed(items), rows, (*path, key))
    elif pa.types.is_struct(items.type) or pa.types.is_map(items.type):
        yield from _from_arrow(items, rows, (*path, key))


def _from_objects(column: list[Any], rows: np.ndarray, path: Path) -> Iterator[Any]:
    if len(path) > limits.NESTING:
        raise DataError(f"a value {limits.TOO_DEEP}")
    lengths, keys, items = flat_entries(
        [each if type(each) is dict else _as_holder(each) for each in column]
    )
    rows, (distinct, codes) = rows.repeat(lengths), encoded(keys)
    if (numbers := as_numbers(items)) is not None:
        yield Sparse(rows, codes, distinct, as_values(numbers), path)
        return
    ranks = np.zeros(len(distinct), np.int64)
    np.maximum.at(
        ranks, codes, np.fromiter(map(_RANKS.get, map(type, items), itertools.repeat(3)), np.int64)
    )
    for part in _parts(np.where(ranks < 3, ranks, 3 + np.arange(len(ranks)))[codes]):
        own, (used, own_codes) = (
            list(map(items.__getitem__, part.tolist())),
            segments.renumbered(codes[part]),
        )
        first, key = (
            next((item for item in own if not is_missing(item)), None),
            distinct[used[0]].as_py(),
        )
        if is_row(first) or not _is_single(first):
            yield (*path, key), repr(first)
            for odd in (item for item in own if type(item) in (int, float) and item == item):
                raise DataError(
                    f"entry {key!r} holds both numbers and text such as {first!r:.60}, and {odd!r}"
                )
            yield from _from_objects(own, rows[part], (*path, key)) if is_row(first) else ()
        else:
            with about(f"entry {key!r}" if len(used) == 1 else "its entries"):
                yield Sparse(
                    rows[part], own_codes, distinct.take(used), as_values(arrow_array(own)), path
                )


def as_numbers(items: list[Any]) -> pa.Array | None:
    """None unless they are all numbers that one type can hold."""
    if all(issubclass(kind, int | float | np.number | None) for kind in set(map(type, items))):
        try:
            return arrow_array(items)
        except DataError:
            pass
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


def _parsed(array: pa.Array) -> list[Any]:
    """The objects among some JSON values."""
    try:
        values = [text and json.loads(text) for text in array.storage.to_pylist()]
    except (ValueError, RecursionError) as error:
        raise DataError(f"a value is not valid JSON ({error})") from None
    return [value if type(value) is dict else None for value in values]


def _parts(codes: np.ndarray) -> list[np.ndarray]:
    order, _, offsets = segments.grouped(codes)
    return np.split(order, offsets[1:-1]) if len(codes) else []


def _checked(keys: pa.Array) -> pa.Array:
    if keys.null_count or not (pa.types.is_integer(keys.type) or encodings.is_text(keys.type)):
        raise DataError(
            f"sparse features are named by text or whole numbers, not {keys.type} or null"
        )
    return keys
