"""What a table element is: one row, or many rows by column."""

import itertools
from collections.abc import Mapping
from typing import Any, Protocol

import pyarrow as pa

from beam_quantiles.columns import frames
from beam_quantiles.errors import DataError

ARROW_TABLES = (pa.Table, pa.RecordBatch)


class NamedRow(Protocol):
    """A `beam.Row` or a named tuple."""

    def _asdict(self) -> Mapping[str, Any]: ...


class ArrowStream(Protocol):
    """An Arrow table or record batch, or a data frame of pandas or polars."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


def is_row(element: Any) -> bool:
    return isinstance(element, Mapping) or hasattr(element, "_asdict")


def is_table(element: Any) -> bool:
    """Whether it holds many rows, by column."""
    return isinstance(element, ARROW_TABLES) or frames.is_frame(element)


def as_mapping(row: Any) -> Mapping[str, Any]:
    if not is_row(row):
        raise DataError(
            f"expected a dict, a beam.Row, a named tuple, an Arrow table or a data frame, "
            f"not {described(row)}"
        )
    return row if isinstance(row, Mapping) else row._asdict()


def described(value: Any) -> str:
    return f"{type(value).__name__} {repr(value)[:40]}"


def cells_of(rows: list[dict[str, Any]], name: str) -> list[Any]:
    """One column of some dicts. It is None where a row lacks it."""
    return list(map(dict.get, rows, itertools.repeat(name)))


def as_table(source: pa.Table | pa.RecordBatch) -> pa.Table:
    """`pa.table` would export and import each of a table's chunks."""
    return source if isinstance(source, pa.Table) else pa.Table.from_batches([source])
