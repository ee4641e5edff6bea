"""One view of the kinds of table that users have: Arrow tables and batches, dicts, and named rows."""

import itertools
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.core.errors import DataError, UsageError, about, unknown_column
from beam_quantiles.core.table import keys
from beam_quantiles.core.table.values import Values, arrow_array, as_floats, as_values, check_depth, is_feature_type

Names = str | Iterable[str] | None  # of one column, or of several
ARROW_TABLES = (pa.Table, pa.RecordBatch)
# In the schema metadata of a batch that was read from a file: its path, and its place among the input's parts.
ORIGIN_FILE, ORIGIN_PART = "beam_quantiles.file", "beam_quantiles.part"


def is_row(element: Any) -> bool:
    return isinstance(element, Mapping) or hasattr(element, "_asdict")


def names_of(names: Names, what: str) -> tuple[str, ...] | None:
    """An argument that is one column name or several."""
    if names is None:
        return None
    listed = tuple(names) if isinstance(names, Iterable) and not isinstance(names, str) else (names,)
    if not all(isinstance(name, str) for name in listed):
        raise UsageError(f"{what} must be column names, not {names!r}")
    if len(set(listed)) < len(listed):
        raise UsageError(f"{what} names {next(name for name in listed if listed.count(name) > 1)!r} twice")
    return listed


def check_schema(schema: pa.Schema, features: Iterable[str], others: Iterable[str] = ()) -> None:
    """Checks that `features` can be summarised, and that `others` exist."""
    kinds = dict(zip(schema.names, schema.types, strict=True))
    features = list(features)
    for name in [*features, *others]:
        if name not in kinds:
            raise unknown_column(name, kinds)
    for name in features:
        if not is_feature_column(kinds[name]):
            held = "text" if "string" in str(kinds[name]) else kinds[name]
            raise UsageError(f"column {name!r} holds {held}, not numbers or times")


def check_new_columns(added: Iterable[str], taken: Container[str]) -> None:
    for name in added:
        if name in taken:
            raise UsageError(f"cannot add the column {name!r}: the table already has one of that name")


def is_feature_column(kind: pa.DataType) -> bool:
    return is_feature_type(kind.item_type if pa.types.is_map(kind) else kind)


class Batch:
    """Some rows of a table, by column. A column that the rows lack reads as all missing."""

    def __init__(self, source: Any) -> None:
        self._source = source
        self._converted: dict[str, pa.Array] = {}
        self._rows: list[dict[str, Any]] | None = None
        if isinstance(source, ARROW_TABLES):
            names = source.schema.names
            if len(set(names)) < len(names):
                raise DataError(f"two columns are named {next(n for n in names if names.count(n) > 1)!r}")
        else:
            self._rows = [row if type(row) is dict else dict(_as_mapping(row)) for row in source]
            names = itertools.chain.from_iterable(self._rows)
        self.names = dict.fromkeys(names)
        self.num_rows = len(source)

    @classmethod
    def of(cls, table: Any, scalars: Iterable[str] = ()) -> "Batch":
        """From an Arrow table or batch, a list of rows, or one row, in which `scalars` must not hold lists."""
        if isinstance(table, Batch):
            return table
        if is_row(table):
            for name in scalars:
                if isinstance(_as_mapping(table).get(name), list | np.ndarray | pa.Array | pa.ChunkedArray):
                    raise UsageError(
                        f"a dict is one row, but {name!r} holds many values; for columns, use pa.table(...)"
                    )
            return cls([table])
        if isinstance(table, (*ARROW_TABLES, list, tuple)):
            return cls(table)
        if hasattr(table, "__arrow_c_stream__"):
            return cls(pa.table(table))
        raise UsageError(f"expected an Arrow table or rows (dicts, beam.Row, named tuples), not {_kind(table)}")

    def blamed(self) -> AbstractContextManager[None]:
        """A context in which errors name the file that these rows came from, if that is known."""
        origin = _origin(self._source) if self._rows is None else None
        return about(origin) if origin else nullcontext()

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.names and (self.num_rows or self._rows is None):
                raise unknown_column(name, self.names)

    def raw(self, name: str) -> Any:
        """A column as it is held: an Arrow array, or a list of Python objects."""
        if self._rows is not None:
            return list(map(dict.get, self._rows, itertools.repeat(name)))
        if name not in self._converted:
            self._converted[name] = self._source.column(name) if name in self.names else pa.nulls(self.num_rows)
        return self._converted[name]

    def array(self, name: str) -> pa.Array | pa.ChunkedArray:
        if self._rows is None:
            return self.raw(name)
        if name not in self._converted:
            with about(f"column {name!r}"):
                self._converted[name] = arrow_array(self.raw(name))
        return self._converted[name]

    def values(self, name: str) -> Values:
        array = self.array(name)
        with about(f"column {name!r}"):
            return as_values(array)

    def floats(self, name: str) -> np.ndarray:
        values = self.values(name)
        with about(f"column {name!r}"):
            return as_floats(values, "its values")

    def is_sparse(self, name: str) -> bool:
        if self._rows is None:
            return bool(pa.types.is_map(self.raw(name).type))
        return isinstance(self._first(name), Mapping)

    def text_sample(self, name: str) -> str | None:
        """None for a column that can be a feature; otherwise one of its values, for messages."""
        if self._rows is None:
            column = self.raw(name)
            return None if is_feature_column(column.type) else repr(column[:1].to_pylist())[1:-1][:60]
        first = self._first(name)
        with about(f"column {name!r}"):
            check_depth([first])
        if isinstance(first, Mapping):
            numeric = all(isinstance(item, int | float | np.number | None) for item in first.values())
            return None if numeric else repr(first)[:60]
        try:
            arrow_array([first])
        except DataError:
            return repr(first)[:60]  # some object of the user's own
        return None if is_feature_type(self.array(name).type) else repr(first)[:60]

    def groups(self, by: Sequence[str]) -> tuple[list[str], np.ndarray | None]:
        """The keys in these rows, and which of them each row has (None without `by`)."""
        if not by:
            return [keys.NO_KEY], None
        return keys.factorize([self.raw(name) for name in by]) if self.num_rows else ([], np.empty(0, np.int64))

    def extended(self, added: Mapping[str, pa.Array | list[Any]]) -> Any:
        """The source with more columns: Arrow as the kind that it was, rows as a list of dicts."""
        check_new_columns(added, self.names)
        if self._rows is None:
            schema = pa.schema(
                [*self._source.schema, *(pa.field(name, array.type) for name, array in added.items())],  # type: ignore[union-attr]
                self._source.schema.metadata,
            )
            return type(self._source).from_arrays([*self._source.columns, *added.values()], schema=schema)
        rows = [dict(row) for row in self._rows]
        for name, column in added.items():
            items = column if isinstance(column, list) else column.to_pylist(maps_as_pydicts="strict")
            for row, item in zip(rows, items, strict=True):
                row[name] = item
        return rows

    def _first(self, name: str) -> Any:
        items = (row.get(name) for row in self._rows or ())
        return next((item for item in items if item is not None and not _is_nan(item)), None)


class Gatherer:
    """Collects single rows and small Arrow tables into batches that are worth a vectorised pass."""

    def __init__(self, max_rows: int = 16_384, max_values: int = 1 << 18, cut_up: bool = False) -> None:
        self._cut_up = cut_up  # into a piece for each sparse feature, so that a batch with those should be large
        self._max_rows, self._max_values = max_rows, max_values
        self._rows: list[Any] = []
        self._row_limit = 0
        self._tables: list[pa.Table] = []
        self._table_rows = self.nbytes = 0

    @classmethod
    def for_keys(cls, by: Sequence[str]) -> "Gatherer":
        """With keys, a batch is cut into as many pieces as it has keys, so it must be large."""
        return cls(1 << 20, 1 << 21, cut_up=True) if by else cls(cut_up=True)

    def add(self, element: Any) -> Sequence[Batch]:
        """Takes a table element, and returns the batches that are now full."""
        if type(element) is not dict and isinstance(element, ARROW_TABLES):
            return self._add_table(element if isinstance(element, pa.Table) else pa.Table.from_batches([element]))
        if not self._rows:
            row = _as_mapping(element)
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
            whole = pa.concat_tables(tables)
            yield Batch(whole if len(set(map(_origin, tables))) == 1 else whole.replace_schema_metadata())

    def _add_table(self, table: pa.Table) -> list[Batch]:
        full = list(self.drain()) if self._tables and table.schema != self._tables[0].schema else []
        self._tables.append(table)
        self._table_rows += table.num_rows + 16  # a table's own overhead counts too
        self.nbytes += decoded_size(table)
        enough = self._table_rows >= self._max_rows and not (
            self._cut_up and any(map(pa.types.is_map, table.schema.types))
        )
        if enough or self.nbytes > 32 << 20 or len(self._tables) > 1_000:
            full += self.drain()
        return full


def decoded_size(table: pa.Table | pa.RecordBatch) -> int:
    """The bytes that a table holds, and that its dictionary-encoded text takes once it is spelled out."""
    size = table.get_total_buffer_size()
    for column in (table.column(i) for i, kind in enumerate(table.schema.types) if type(kind) is pa.DictionaryType):
        if column.type.value_type in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
            for chunk in getattr(column, "chunks", [column]):
                size += pc.sum(pc.binary_length(chunk.dictionary).take(chunk.indices)).as_py() or 0
    return int(size)


def segments(codes: np.ndarray) -> tuple[np.ndarray, Iterator[tuple[int, slice]]]:
    """An order that brings equal codes together, and each code with its slice of that order."""
    small = len(codes) and codes.max() < 2**16  # NumPy has a radix sort for these
    order = np.argsort(codes.astype(np.uint16) if small else codes, kind="stable")
    ordered = codes[order]
    starts = np.flatnonzero(np.diff(ordered, prepend=-1))
    return order, zip(ordered[starts].tolist(), map(slice, starts.tolist(), [*starts[1:].tolist(), None]), strict=False)


def _origin(table: pa.Table | pa.RecordBatch) -> str | None:
    return (table.schema.metadata or {}).get(ORIGIN_FILE.encode(), b"").decode() or None


def _as_mapping(row: Any) -> Mapping[str, Any]:
    if not is_row(row):
        raise DataError(f"expected a dict, a beam.Row, a named tuple or an Arrow table, not {_kind(row)}")
    return row if isinstance(row, Mapping) else row._asdict()


def _is_nan(item: Any) -> bool:
    return isinstance(item, float) and item != item


def _kind(value: Any) -> str:
    return f"{type(value).__name__} {repr(value)[:40]}"
