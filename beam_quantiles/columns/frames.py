"""pandas' and polars' data frames: as Arrow tables, and with more columns.

Neither library is imported until one of its frames has come.
"""

import functools
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.errors import DataError


class Converted(NamedTuple):
    """A frame's columns.

    Attributes:
        table: All of them. Those that are among the `objects` are null here.
        objects: Those that Arrow cannot hold, such as text beside numbers, as Python's values.
    """

    table: pa.Table
    objects: dict[str, list[Any]]


def is_frame(element: Any) -> bool:
    return _library_of(element.__class__) is not None


def converted(frame: Any) -> Converted:
    """A pandas index that is not a plain count becomes a column, as it does in Parquet."""
    if _library_of(frame.__class__) == "polars":
        polars = sys.modules["polars"]
        return Converted(frame.to_arrow(compat_level=polars.CompatLevel.oldest()), {})
    if not frame.columns.is_unique:
        raise DataError(f"two columns are named {frame.columns[frame.columns.duplicated()][0]!r}")

    frame = frame.rename(columns=str)
    objects = {}
    for name in frame.columns[frame.dtypes == "object"]:
        try:
            pa.array(frame[name], from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):
            objects[name] = frame[name].tolist()
    without_objects = frame.assign(**dict.fromkeys(objects))
    return Converted(pa.Table.from_pandas(without_objects, nthreads=1), objects)


def rows_at(frame: Any, rows: np.ndarray) -> Any:
    return frame[rows] if _library_of(frame.__class__) == "polars" else frame.take(rows)


def with_columns(frame: Any, columns: Mapping[str, Any]) -> Any:
    """A frame of the same kind. Its own columns and its index stay as they are."""
    table = pa.table(dict(columns))
    if _library_of(frame.__class__) == "polars":
        return frame.hstack(sys.modules["polars"].from_arrow(table))
    pandas = sys.modules["pandas"]
    # A missing bucket would otherwise make floats of the whole column.
    nullable_integers = {pa.int32(): pandas.Int32Dtype(), pa.int64(): pandas.Int64Dtype()}
    added = table.to_pandas(types_mapper=nullable_integers.get)
    added.index = frame.index
    return pandas.concat([frame, added], axis="columns")


def with_columns_replaced(frame: Any, new_names: Mapping[str, str]) -> Any:
    """Each of the `new_names`' columns moves to the place and the name of its old one."""
    moved = {name: frame[new_name] for name, new_name in new_names.items()}
    if _library_of(frame.__class__) == "polars":
        return frame.with_columns(**moved).drop(list(new_names.values()))
    return frame.assign(**moved).drop(columns=list(new_names.values()))


@functools.lru_cache(maxsize=256)
def _library_of(element_class: Any) -> str | None:
    for base in element_class.__mro__:
        library, _, _ = base.__module__.partition(".")
        if base.__name__ == "DataFrame" and library in ("pandas", "polars"):
            return str(library)
    return None
