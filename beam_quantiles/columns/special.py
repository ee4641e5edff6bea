"""Special values: codes such as -999, which are no amounts and get buckets of their own.

They are held as JSON: a list for all features, or an object with a list for each column. "" stands
for none.
"""

import functools
import json
from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import keys, matching, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import Values
from beam_quantiles.errors import UsageError

# Their type as categories. They may come from a command line, or be one list for all columns.
AS_CATEGORIES = types.MIXED.untyped()

Special = Iterable[object] | Mapping[str, Iterable[object]] | None  # for all columns, or for each


def checked(given: Any) -> str:
    """The user's argument `special`, checked and in one form."""
    if given is None:
        return ""
    if isinstance(given, Mapping):
        lists = {name: checked_list(values, f"special[{name!r}]") for name, values in given.items()}
        return json.dumps(lists, sort_keys=True) if lists else ""
    values = checked_list(given, "special")
    return json.dumps(values) if values else ""


def checked_list(given: Any, what: str) -> list[Any]:
    """One value or several, as JSON has them."""
    is_several = isinstance(given, Iterable) and not isinstance(given, str)
    values = json.loads(keys.encode(list(given) if is_several else [given]))
    if not all(isinstance(value, int | float | str) for value in values):
        raise UsageError(f"{what} must list single values, none of them missing, not {given!r:.60}")
    if len(set(map(json.dumps, values))) < len(values):
        raise UsageError(f"{what} lists a value twice")
    return list(values)


@functools.lru_cache(maxsize=256)
def parsed(special: str) -> Any:
    return json.loads(special) if special else None


def columns(special: str) -> list[str]:
    """The columns that have lists of special values of their own."""
    lists = parsed(special)
    return list(lists) if isinstance(lists, dict) else []


def for_columns(special: str, chosen: Collection[str] | None) -> str:
    """Without the lists of other columns than the chosen ones. None chooses all."""
    lists = parsed(special)
    if chosen is None or not isinstance(lists, dict):
        return special
    return checked({name: values for name, values in lists.items() if name in chosen})


def all_values(special: str) -> list[Any]:
    lists = parsed(special)
    if isinstance(lists, dict):
        return [value for values in lists.values() for value in values]
    return list(lists or ())


def of_column(special: str, column: str, dtype: ValueType) -> list[Any]:
    """A column's special values. Of a list for all, it takes its kind: numbers, or times."""
    lists = parsed(special)
    takes_any = dtype in (types.CATEGORY, types.NULL)
    if not isinstance(lists, dict):
        return [value for value in lists or () if takes_any or _is_of_kind(value, dtype)]
    values = list(lists.get(column, ()))
    for value in values:
        if not takes_any and not _is_of_kind(value, dtype):
            raise UsageError(
                f"column {column!r} holds {dtype.name} values, so {value!r} cannot be special in it"
            )
    return values


def positions(values: Values, listed: list[Any]) -> np.ndarray:
    """For each value, which of the listed special ones it is, or -1."""
    matched = np.full(values.data.shape, -1, np.int32)
    for stored, position in held(listed, values.type).items():
        matched[values.data == stored] = position
    return matched if values.missing is None else np.where(values.missing, -1, matched)


def among_categories(texts: pa.Array, label_type: ValueType, listed: list[Any]) -> np.ndarray:
    """For each category, written as a key, which of the listed special values it is, or -1."""
    wanted = pa.array([keys.encode([value]) for value in listed], pa.string())
    return matching.find(texts, [label_type], wanted, [AS_CATEGORIES])


def held(listed: list[Any], dtype: ValueType) -> dict[Any, int]:
    """The stored form of those that a type can hold, each with its first position."""
    first_positions: dict[Any, int] = {}
    for position, value in enumerate(listed):
        stored = dtype.stored(value) if _is_of_kind(value, dtype) else None
        if stored is not None:
            first_positions.setdefault(stored, position)
    return first_positions


def ranges(listed: list[Any], fitted_type: ValueType) -> dict[tuple[float, float], int]:
    """For narrow floats: the least and greatest float64 that stand for each, with its position."""
    if not fitted_type.is_narrow_float:
        return {}
    positions_by_value = held(listed, fitted_type).items()
    return {
        fitted_type.range_rounding_to(value): position for value, position in positions_by_value
    }


def _is_of_kind(value: Any, dtype: ValueType) -> bool:
    if dtype.family in ("number", "null"):
        return not isinstance(value, str) or value in ("Infinity", "-Infinity")
    return isinstance(value, str) and dtype.stored(value) is not None
