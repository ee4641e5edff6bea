"""Special values: codes such as -999, which are no amounts and get buckets of their own.

They are held as JSON: a list for all features, or an object with a list for each column. "" stands
for none.
"""

import functools
import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys, literals, types
from beam_quantiles.columns.values import Values
from beam_quantiles.errors import DataError, UsageError


def checked(given: Any) -> str:
    if isinstance(given, Mapping):
        lists = {name: checked_list(values, f"special[{name!r}]") for name, values in given.items()}
        return json.dumps(lists, sort_keys=True) if lists else ""
    return (
        ""
        if given is None or not (values := checked_list(given, "special"))
        else json.dumps(values)
    )


def checked_list(given: Any, what: str) -> list[Any]:
    values = json.loads(
        keys.encode(
            list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
        )
    )
    if not all(isinstance(value, int | float | str) for value in values):
        raise UsageError(f"{what} must list single values, none of them missing, not {given!r:.60}")
    if len(set(map(json.dumps, values))) < len(values):
        raise UsageError(f"{what} lists a value twice")
    return list(values)


@functools.lru_cache(maxsize=256)
def parsed(special: str) -> Any:
    return json.loads(special) if special else None


def columns(special: str) -> list[str]:
    return list(found) if isinstance(found := parsed(special), dict) else []


def of_column(special: str, column: str, kind: pa.DataType) -> list[Any]:
    """Of a list for all features, a column of numbers takes the numbers, and one of times the
    times.
    """
    if not isinstance(found := parsed(special), dict):
        return [
            value
            for value in found or ()
            if kind in (types.CATEGORY, types.NULL) or _fits(value, kind)
        ]
    for value in found.get(column, ()):
        if kind not in (types.CATEGORY, types.NULL) and not _fits(value, kind):
            raise UsageError(
                f"column {column!r} holds {types.name_of(kind)} values, so {value!r} cannot be "
                "special in it"
            )
    return list(found.get(column, ()))


def positions(values: Values, listed: list[Any]) -> np.ndarray:
    """For each value, which of the special ones it is, or -1."""
    found = np.full(values.data.shape, -1, np.int32)
    for value, position in held(listed, values.type).items():
        found[values.data == value] = position
    return found if values.missing is None else np.where(values.missing, -1, found)


def held(listed: list[Any], kind: pa.DataType) -> dict[Any, int]:
    """The stored form of those that a type can hold, each with its position."""
    pairs = [
        (position, _stored(value, kind))
        for position, value in enumerate(listed)
        if _fits(value, kind)
    ]
    return {own.item(): position for position, own in reversed(pairs) if len(own)}


def among_categories(texts: pa.Array, listed: list[Any]) -> np.ndarray:
    """Likewise, for categories that are written as keys."""
    wanted = pa.array([keys.encode([value]) for value in listed], pa.string())
    return np.asarray(pc.index_in(texts, wanted).fill_null(-1))


def _fits(value: Any, kind: pa.DataType) -> bool:
    if types.family(kind) in ("number", "null"):
        return not isinstance(value, str) or value in ("Infinity", "-Infinity")
    return isinstance(value, str) and len(_stored(value, kind)) > 0


def _stored(value: Any, kind: pa.DataType) -> np.ndarray:
    """Empty if the type cannot hold it. A float stands for the nearest that its width has."""
    dtype = types.storage_dtype(kind)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            nearest = np.array([float(value)]).astype(types.public_dtype(kind)).astype(dtype)
        return nearest[np.isinf(nearest) == np.isinf(float(value))]
    try:
        return literals.from_json([value], kind).astype(dtype)
    except DataError:
        return np.empty(0, dtype)
