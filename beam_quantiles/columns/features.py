"""What a feature is: a column, or one entry of a sparse column.

Many are an Arrow array of `FEATURE`.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.errors import DataError

FEATURE = pa.struct(
    {"name": pa.string(), "column": pa.string(), "entry": pa.string(), "numbered": pa.bool_()}
)


class Place(NamedTuple):
    """Where a feature is in its table. Features are listed, and ties broken, in this order."""

    position: int
    column: str
    entry: int | str | None = None  # its name or number within a sparse column

    @property
    def name(self) -> str:
        return self.column if self.entry is None else f"{self.column}[{self.entry}]"

    def order(self) -> tuple[int, str, bool, int | str]:
        """Numbered entries come before named ones."""
        entry = 0 if self.entry is None else self.entry
        return self.position, self.column, isinstance(entry, str), entry


def of_places(places: Sequence[Place]) -> pa.Array:
    rows = []
    for place in places:
        entry = None if place.entry is None else str(place.entry)
        rows.append((place.name, place.column, entry, type(place.entry) is int))
    return pa.array(rows, FEATURE)


def of_entries(column: str, entries: pa.Array) -> pa.Array:
    """`entries` are names or numbers within one sparse column."""
    texts = entries.cast(pa.string())
    names = pc.binary_join_element_wise(f"{column}[", texts, "]", "")
    columns = pa.repeat(column, len(entries))
    numbered = pa.repeat(pa.types.is_integer(entries.type), len(entries))
    return pa.StructArray.from_arrays([names, columns, texts, numbered], fields=list(FEATURE))


def check_names_differ(arrays: Sequence[pa.Array]) -> None:
    """Refuses two features of one name, such as a column `m[a]` and the field `a` of `m`."""
    distinct_arrays = list({id(array): array for array in arrays}.values())
    if all(array.field("entry").null_count == len(array) for array in distinct_arrays):
        return
    features = pa.concat_arrays(distinct_arrays)
    if not pc.any(pc.match_substring(features.field("column"), "[")).as_py():
        return
    pairs = pa.table({"name": features.field("name"), "column": features.field("column")})
    by_name = pairs.group_by("name").aggregate([("column", "distinct")])
    shared = by_name.filter(pc.greater(pc.list_value_length(by_name["column_distinct"]), 1))
    if shared.num_rows:
        name = shared["name"][0].as_py()
        first, second, *_ = sorted(shared["column_distinct"][0].as_py())
        raise DataError(
            f"the columns {first!r} and {second!r} would both give a feature named {name!r}; "
            "rename one of them, or name only one in `columns`"
        )


def places(features: pa.Array, positions: np.ndarray) -> list[Place]:
    _names, *fields = features.flatten()
    columns, entries, numbered = (f.to_numpy(zero_copy_only=False).tolist() for f in fields)
    rows = zip(positions.tolist(), columns, entries, numbered, strict=True)
    return [
        Place(position, column, int(entry) if is_numbered else entry)
        for position, column, entry, is_numbered in rows
    ]


def ranks(features: pa.Array) -> np.ndarray:
    """For each feature, its place in `Place.order` among those of one position."""
    _, column, entry, numbered = features.flatten()
    sort_by = {"column": column}
    if entry.null_count < len(entry):
        sort_by["number"] = pc.if_else(numbered, entry, "inf").cast(pa.float64())
        sort_by["entry"] = entry
    order = pc.sort_indices(pa.table(sort_by), [(name, "ascending") for name in sort_by])
    return np.argsort(order.to_numpy())
