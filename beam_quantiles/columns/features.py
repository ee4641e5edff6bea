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
        return (
            self.position,
            self.column,
            isinstance(self.entry, str),
            0 if self.entry is None else self.entry,
        )


def of_places(places: Sequence[Place]) -> pa.Array:
    rows = [
        (p.name, p.column, None if p.entry is None else str(p.entry), type(p.entry) is int)
        for p in places
    ]
    return pa.array(rows, FEATURE)


def of_entries(column: str, entries: pa.Array) -> pa.Array:
    texts, size = entries.cast(pa.string()), len(entries)
    names = pc.binary_join_element_wise(f"{column}[", texts, "]", "")
    fields = [
        names,
        pa.repeat(column, size),
        texts,
        pa.repeat(pa.types.is_integer(entries.type), size),
    ]
    return pa.StructArray.from_arrays(fields, fields=list(FEATURE))


def check_names_differ(arrays: Sequence[pa.Array]) -> None:
    """Refuses two columns that give a feature the same name, as a column `m[a]` and the field `a`
    of `m` do.
    """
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
    fields = (field.to_numpy(zero_copy_only=False).tolist() for field in features.flatten()[1:])
    return [
        Place(position, column, int(entry) if numbered else entry)
        for position, column, entry, numbered in zip(positions.tolist(), *fields, strict=True)
    ]


def ranks(features: pa.Array) -> np.ndarray:
    """For each feature, its place in `Place.order` among those of one position."""
    _, column, entry, numbered = features.flatten()
    order = {"column": column}
    if entry.null_count < len(entry):
        order |= {"number": pc.if_else(numbered, entry, "inf").cast(pa.float64()), "entry": entry}
    return np.argsort(
        pc.sort_indices(pa.table(order), [(name, "ascending") for name in order]).to_numpy()
    )
