"""Table elements come in any size. This makes batches of them."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns.batch import ARROW_TABLES, ORIGIN_FILE, Batch, as_mapping, origin


class Gatherer:
    """Collects single rows and small Arrow tables into batches that are worth a vectorised pass."""

    def __init__(
        self, max_rows: int = 16_384, max_values: int = 1 << 18, max_bytes: int = 32 << 20
    ) -> None:
        """`max_values` limits a batch of rows, and `max_bytes` one of tables."""
        self._max_rows, self._max_values, self._max_bytes = max_rows, max_values, max_bytes
        self._rows: list[Any] = []
        self._row_limit = 0
        self._tables: list[Any] = []  # and record batches, all of one schema
        self._table_rows = self.nbytes = 0
        self._schema, self._has_maps, self._has_dictionaries, self._is_mixed = (
            pa.schema([]),
            False,
            False,
            False,
        )

    @classmethod
    def for_keys(cls, by: Sequence[str]) -> "Gatherer":
        """A batch is cut into a piece for each key and column, so with many of either it must be
        large.
        """
        return cls(1 << 22, 1 << 21, 128 << 20) if by else cls(1 << 16, max_bytes=96 << 20)

    def takes_quietly(self, row: Any) -> bool:
        """Adds a dict, unless it may start or fill a batch. The quickest way in."""
        if type(row) is dict and 0 < len(self._rows) < self._row_limit - 1:
            self._rows.append(row)
            return True
        return False

    def add(self, element: Any) -> Sequence[Batch]:
        """Takes a table element, and returns the batches that are now full."""
        if type(element) is not dict and isinstance(element, ARROW_TABLES):
            return self._add_table(element)
        if not self._rows:
            row = as_mapping(element)
            width = sum(len(item) if isinstance(item, dict | list) else 1 for item in row.values())
            self._row_limit = max(min(self._max_rows, self._max_values // (width + 1)), 16)
        self._rows.append(element)
        return list(self.drain()) if len(self._rows) >= self._row_limit else ()

    def drain(self) -> Iterator[Batch]:
        rows, tables = self._rows, self._tables
        self._rows, self._tables, self._table_rows, self.nbytes = [], [], 0, 0
        if rows:
            yield Batch(rows)
        if tables:
            if set(map(type, tables)) == {pa.RecordBatch}:
                whole = pa.table(
                    pa.concat_batches(tables)
                    if tables[1:] and not self._has_dictionaries
                    else pa.Table.from_batches(tables)
                )
            else:
                whole = pa.concat_tables(list(map(pa.table, tables)))
            yield Batch(
                _without_origin(whole)
                if self._is_mixed and len(set(map(origin, tables))) > 1
                else whole
            )

    def _add_table(self, table: Any) -> list[Batch]:
        """What it takes a walk over the columns to know is kept, as that would cost more than a
        small table's rows.
        """
        full, schema = [], table.schema
        if not self._tables or not schema.equals(self._schema):
            full, kinds = list(self.drain()) if self._tables else [], set(map(type, schema.types))
            self._schema, self._is_mixed = schema, False
            self._has_maps, self._has_dictionaries = pa.MapType in kinds, pa.DictionaryType in kinds
        self._is_mixed = self._is_mixed or schema.metadata != self._schema.metadata
        self._tables.append(table)
        self._table_rows += table.num_rows + 16  # a table's own overhead counts too
        self.nbytes += (
            decoded_size(table) if self._has_dictionaries else table.get_total_buffer_size()
        )
        # A sparse column is cut into a piece for each feature, which takes several times its size.
        enough = self.nbytes > 24 << 20 if self._has_maps else self._table_rows >= self._max_rows
        if enough or self.nbytes > self._max_bytes or len(self._tables) > 1_000:
            full += self.drain()
        return full


def _without_origin(table: pa.Table) -> pa.Table:
    return table.replace_schema_metadata(
        (table.schema.metadata or {}) | {ORIGIN_FILE.encode(): b""}
    )


def decoded_size(table: pa.Table | pa.RecordBatch) -> int:
    """The bytes that a table holds, and that its dictionary-encoded text takes once it is spelled
    out.
    """
    size = table.get_total_buffer_size()
    for column in (
        table.column(i)
        for i, kind in enumerate(table.schema.types)
        if type(kind) is pa.DictionaryType
    ):
        if column.type.value_type in (
            pa.string(),
            pa.large_string(),
            pa.binary(),
            pa.large_binary(),
        ):
            for chunk in getattr(column, "chunks", [column]):
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
    return int(size)
