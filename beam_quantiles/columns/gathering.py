"""Table elements come in any size. This makes batches of them."""

import collections
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import frames
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES, as_mapping, as_table
from beam_quantiles.columns.notes import ORIGIN_FILE, origin, spelling_notes

Note = TypeVar("Note")
_FEWEST_ROWS = 16  # in a full batch, however wide they are
_TABLE_OVERHEAD = 16  # in rows
# A sparse column is cut into a piece for each feature, which takes several times its size.
_MOST_BYTES_WITH_MAPS = 24 << 20
_VARIABLE_WIDTH = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())


class Gatherer:
    """Collects single rows and small Arrow tables into batches that are worth a vectorised pass.

    Attributes:
        nbytes: Of the tables that wait.
    """

    def __init__(
        self,
        max_rows: int = 16_384,
        max_values: int = 1 << 18,
        max_bytes: int = 32 << 20,
        most_tables: int = 1_000,
    ) -> None:
        """`max_values` limits a batch of rows, and `max_bytes` one of tables."""
        self._max_rows = max_rows
        self._max_values = max_values
        self._max_bytes = max_bytes
        self._most_tables = most_tables
        self._rows: list[Any] = []
        self._row_limit = 0  # for rows as wide as the first
        self._tables: list[Any] = []  # and record batches, all of one schema
        self._table_rows = 0
        self.nbytes = 0
        # A walk over the columns would cost more than a small table's rows, so this is kept.
        self._schema = pa.schema([])
        self._has_maps = False
        self._has_dictionaries = False
        self._metadata_differs = False

    @classmethod
    def for_keys(cls, by: Sequence[str], categorical: Sequence[str] = ()) -> "Gatherer":
        """A gatherer of large batches if there are keys or categories: a batch pays for each."""
        if by:
            return cls(max_rows=1 << 22, max_values=1 << 21, max_bytes=128 << 20)
        if categorical:  # each distinct one takes some hundred bytes, until the batch is pruned
            return cls(max_rows=1 << 19, max_values=1 << 21, max_bytes=128 << 20)
        return cls(max_rows=1 << 16, max_bytes=96 << 20)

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
        if type(element) is not dict and frames.is_frame(element):
            batch = Batch(element)
            return [batch] if batch.objects else self._add_table(batch.source)
        if not self._rows:
            width = width_of(as_mapping(element))
            rows_that_fit = min(self._max_rows, self._max_values // (width + 1))
            self._row_limit = max(rows_that_fit, _FEWEST_ROWS)
        self._rows.append(element)
        return list(self.drain()) if len(self._rows) >= self._row_limit else ()

    @property
    def only_rows(self) -> list[Any]:
        """The single rows that wait. None of them, if tables wait too."""
        return [] if self._tables else self._rows

    def drain(self) -> Iterator[Batch]:
        """All that waits, full or not."""
        rows = self._rows
        tables = self._tables
        self._rows = []
        self._tables = []
        self._table_rows = 0
        self.nbytes = 0
        if rows:
            yield Batch(rows)
        if tables:
            yield Batch(self._concatenated(tables))

    def _add_table(self, table: pa.Table | pa.RecordBatch) -> list[Batch]:
        full: list[Batch] = []
        schema = table.schema
        is_the_same = bool(self._tables) and schema.equals(self._schema, check_metadata=True)
        if self._tables and not is_the_same and not self._is_like_the_waiting(schema):
            full += self.drain()
        if not self._tables:
            type_classes = set(map(type, schema.types))
            self._schema = schema
            self._has_maps = pa.MapType in type_classes
            self._has_dictionaries = pa.DictionaryType in type_classes
            self._metadata_differs = False
        elif not is_the_same:
            self._metadata_differs = True

        self._tables.append(table)
        self._table_rows += table.num_rows + _TABLE_OVERHEAD
        if self._has_dictionaries:
            self.nbytes += decoded_size(table)
        else:
            self.nbytes += table.get_total_buffer_size()

        if self._has_maps:
            is_enough = self.nbytes > _MOST_BYTES_WITH_MAPS
        else:
            is_enough = self._table_rows >= self._max_rows
        if is_enough or self.nbytes > self._max_bytes or len(self._tables) > self._most_tables:
            full += self.drain()
        return full

    def _is_like_the_waiting(self, schema: pa.Schema) -> bool:
        if not schema.equals(self._schema):
            return False
        return spelling_notes(schema) == spelling_notes(self._schema)

    def _concatenated(self, tables: list[Any]) -> pa.Table:
        if set(map(type, tables)) != {pa.RecordBatch}:
            whole = pa.concat_tables(list(map(as_table, tables)))
        elif len(tables) > 1 and not self._has_dictionaries:
            whole = pa.table(pa.concat_batches(tables))
        else:
            whole = pa.Table.from_batches(tables)

        is_of_several_files = self._metadata_differs and len(set(map(origin, tables))) > 1
        if is_of_several_files:
            metadata = (whole.schema.metadata or {}) | {ORIGIN_FILE.encode(): b""}
            return whole.replace_schema_metadata(metadata)
        return whole


class Noting(Generic[Note]):
    """A gatherer of rows, or of Arrow tables, that gives each batch with its elements' notes."""

    def __init__(self, gatherer: Gatherer) -> None:
        self._gatherer = gatherer
        self._notes: collections.deque[tuple[int, Note]] = collections.deque()

    def add(self, element: Any, num_rows: int, note: Note) -> list[tuple[Batch, list[Note]]]:
        self._notes.append((num_rows, note))
        return list(map(self._with_notes, self._gatherer.add(element)))

    def drain(self) -> list[tuple[Batch, list[Note]]]:
        return list(map(self._with_notes, self._gatherer.drain()))

    def _with_notes(self, batch: Batch) -> tuple[Batch, list[Note]]:
        """A batch is the next few of the elements."""
        notes = []
        rows_left = batch.num_rows
        while rows_left:
            num_rows, note = self._notes.popleft()
            notes.append(note)
            rows_left -= num_rows
        return batch, notes


def width_of(row: Mapping[str, Any]) -> int:
    """Roughly the number of values in a row."""
    return sum(map(_size_of, row.values()))


def _size_of(cell: Any) -> int:
    if isinstance(cell, dict | list):
        return len(cell)
    return cell.size if isinstance(cell, np.ndarray) else 1


def decoded_size(table: pa.Table | pa.RecordBatch) -> int:
    """The bytes that a table holds, and that its dictionaries' text takes when spelled out."""
    size = table.get_total_buffer_size()
    for i, dtype in enumerate(table.schema.types):
        if type(dtype) is not pa.DictionaryType or dtype.value_type not in _VARIABLE_WIDTH:
            continue
        column = table.column(i)
        for chunk in getattr(column, "chunks", [column]):
            lengths = pc.binary_length(chunk.dictionary).take(chunk.indices)
            size += pc.sum(lengths).as_py() or 0
    return int(size)
