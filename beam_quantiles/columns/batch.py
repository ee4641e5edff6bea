"""`Batch`: one view of the tables that users have, as Arrow, data frames, dicts or named rows."""

import functools
import itertools
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import fields, frames, keys, layouts, lists, types
from beam_quantiles.columns.elements import (
    ARROW_TABLES,
    as_mapping,
    as_table,
    cells_of,
    described,
    is_row,
    is_table,
)
from beam_quantiles.columns.kinds import is_feature_column, is_nested, is_row_names, is_text_column
from beam_quantiles.columns.names import check_new_columns, first_repeated
from beam_quantiles.columns.notes import (
    RESPELLED,
    ROW_NAMES,
    UNTYPED,
    names_in,
    origin,
    spelling_notes,
    unfit_for_labels,
)
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import (
    Values,
    arrow_array,
    as_floats,
    as_values,
    check_depth,
    is_feature_type,
    is_missing,
)
from beam_quantiles.errors import (
    DataError,
    UsageError,
    about_column,
    about_file,
    in_column,
    unknown_column,
)
from beam_quantiles.kernels import segments

_NO_KEY = pa.array([keys.NO_KEY])


class Categories(NamedTuple):
    """A categorical column."""

    texts: pa.Array  # the distinct categories, written as keys
    type: ValueType  # of those
    values: Values  # which of them each value is
    shape: pa.Array | None  # for a column of lists, lists like its own


class Batch:
    """Some rows of a table, by column. A column that the rows lack reads as all missing.

    Wherever a column is named, a field of a nested one can be.
    """

    def __init__(self, source: Any) -> None:
        """`source` is an Arrow table or record batch, a data frame, or a sequence of rows."""
        self._frame = source if frames.is_frame(source) else None
        self.objects: dict[str, list[Any]] = {}  # columns of Python's values, beside Arrow's
        if self._frame is not None:
            source, self.objects = frames.converted(source)
        self.source = source
        self.num_rows = len(source)
        self._converted: dict[str, pa.Array] = {}
        self._fields: dict[str, Any] = {}
        self._opened: dict[str, Any] = {}
        self._floats: dict[str, np.ndarray] = {}
        self._rows: list[dict[str, Any]] | None = None  # None for Arrow
        if isinstance(source, ARROW_TABLES):
            names = source.schema.names
            if len(set(names)) < len(names):
                raise DataError(f"two columns are named {first_repeated(names)!r}")
        else:
            self._rows = [row if type(row) is dict else dict(as_mapping(row)) for row in source]
            self._columns = _transposed(self._rows)
            names = self._columns or itertools.chain.from_iterable(self._rows)
        self.names = dict.fromkeys(names)  # as an ordered set

    @classmethod
    def of(cls, table: Any, scalars: Iterable[str] = ()) -> "Batch":
        """A batch of any table, or of one row, in which the columns `scalars` hold no lists."""
        if isinstance(table, Batch):
            return table
        if is_row(table):
            row = as_mapping(table)
            for name in scalars:
                if isinstance(row.get(name), list | np.ndarray | pa.Array | pa.ChunkedArray):
                    raise UsageError(
                        f"a dict is one row, but {name!r} holds many values; "
                        "for columns, use pa.table(...)"
                    )
            return cls([table])
        if is_table(table) or isinstance(table, list | tuple):
            return cls(table)
        if hasattr(table, "__arrow_c_stream__"):
            return cls(pa.table(table))
        raise UsageError(
            "expected an Arrow table, a data frame or rows (dicts, beam.Row, named tuples), "
            f"not {described(table)}"
        )

    @classmethod
    def of_cells(cls, columns: dict[str, list[Any]]) -> "Batch":
        """A batch of columns that are lists of Python's values, all of one length."""
        batch = cls(pa.table({name: pa.nulls(len(cells)) for name, cells in columns.items()}))
        batch.objects = columns
        return batch

    @property
    def file(self) -> str | None:
        """The path that the rows were read from, if that is known."""
        return origin(self.source) if self._rows is None else None

    def blamed(self) -> AbstractContextManager[None]:
        """A context in which errors name the file that these rows came from, if that is known."""
        return about_file(self.file) if self.file else nullcontext()

    def has(self, name: str) -> bool:
        """Whether it has such a column, or a nested one that may have such a field."""
        field = fields.named(name, self.names)
        if field is None or not self._is_arrow(field.column):
            return field is not None or name in self.names
        return fields.type_in(self.raw(field.column).type, field.path) is not None

    def shown_fields(self, names: Iterable[str]) -> Iterator[str]:
        """Those of the names that are fields, and that a struct declares or some row fills."""
        for name in names:
            field = fields.named(name, self.names)
            if field is None or not self.has(name):
                continue
            is_declared = self._is_arrow(field.column) and pa.types.is_struct(
                self.raw(field.column).type
            )
            if is_declared or self._first(name) is not None:
                yield name

    def require(self, names: Iterable[str]) -> None:
        for name in names:
            if not self.has(name) and (self.num_rows or self._rows is None):
                raise unknown_column(name, self.names)

    def raw(self, name: str) -> Any:
        """A column as it is held: an Arrow array, or a list of Python objects."""
        field = fields.named(name, self.names)
        if field is not None:
            if name not in self._fields:
                self._fields[name] = self._field(field)
            return self._fields[name]
        if self._rows is not None:
            if name in self._columns:
                return self._columns[name]
            return cells_of(self._rows, name)
        if name in self.objects:
            return self.objects[name]
        if name not in self._converted:
            if name in self.names:
                self._converted[name] = layouts.column_of(self.source, name)
            else:
                self._converted[name] = pa.nulls(self.num_rows)
        return self._converted[name]

    def opened(self, name: str) -> Any:
        """A nested column as one Arrow array, or as Python objects. JSON is parsed once."""
        if name not in self._opened:
            with about_column(name):
                self._opened[name] = fields.opened(self.raw(name))
        return self._opened[name]

    def array(self, name: str) -> pa.Array | pa.ChunkedArray:
        if self._is_arrow(name):
            return self.raw(name)
        if name not in self._converted:
            with about_column(name):
                self._converted[name] = arrow_array(self.raw(name))
        return self._converted[name]

    def values(self, name: str) -> Values:
        array = self.array(name)
        with about_column(name):
            return as_values(array)

    def weights(self, name: str) -> np.ndarray:
        """A column of weights, with NaN for a null. A negative one is an error."""
        weights = self.floats(name)
        is_negative = weights < 0
        if is_negative.any():
            raise in_column(name, f"is a negative weight, {weights[is_negative][0]:g}")
        return weights

    def floats(self, name: str) -> np.ndarray:
        if name not in self._floats:
            values = self.values(name)
            with about_column(name):
                self._floats[name] = as_floats(values, "its values")
        return self._floats[name]

    def is_sparse(self, name: str) -> bool:
        if self._is_arrow(name):
            return is_nested(self.raw(name).type)
        return is_row(self._first(name))

    def is_row_names(self, name: str) -> bool:
        metadata = self.source.schema.metadata if self._rows is None else None
        marked = (metadata or {}).get(ROW_NAMES.encode())
        return is_row_names(name, marked.decode() if marked else None)

    def holds_text(self, name: str) -> bool:
        """Whether the column has text, or lists of it."""
        if self._is_arrow(name):
            return is_text_column(self.raw(name).type)
        with about_column(name):
            pooled = lists.pooled(self.raw(name))
        items = self.raw(name) if pooled is None else pooled.items
        return str in map(type, items)

    def text_sample(self, name: str) -> str | None:
        """None for a column that can be a feature; otherwise one of its values, for messages."""
        if self._is_arrow(name):
            column = self.raw(name)
            if is_feature_column(column.type):
                return None
            if not layouts.is_text(column.type):
                return layouts.describe(column.type)
            return "".join(map(repr, column[:1].to_pylist()))[:60]

        first = self._first(name)
        with about_column(name):
            check_depth([first])
        return None if self._can_be_feature(name, first) else repr(first)[:60]

    def _can_be_feature(self, name: str, first_value: Any) -> bool:
        if is_row(first_value):
            return all(isinstance(key, str | int | np.integer) for key in as_mapping(first_value))
        try:
            arrow_array([first_value])
        except DataError:
            return False  # some object of the user's own
        return is_feature_type(self.array(name).type)

    def keys(self, by: Sequence[str]) -> tuple[pa.Array, Any, Sequence[ValueType]]:
        """What `keys.factorize` gives. Without `by` there is one key, and None for the codes."""
        if not by:
            return _NO_KEY, None, ()
        if not self.num_rows:
            return _NO_KEY[:0], np.empty(0, np.int64), ()
        texts, codes, key_types = keys.factorize([self.raw(name) for name in by])
        return texts, codes, list(map(self._label_type, by, key_types))

    def distinct(self, *names: str) -> tuple[pa.Array, np.ndarray]:
        """What some columns hold together, by value: each written as a key, and which a row has."""
        if not self.num_rows:
            return _NO_KEY[:0], np.empty(0, np.int64)
        texts, codes, _ = keys.factorize([self.raw(name) for name in names])
        return texts, codes

    def categories(self, name: str) -> Categories:
        """The items of lists are pooled."""
        with about_column(name):
            pooled = lists.pooled(self.raw(name))
        items = self.raw(name) if pooled is None else pooled.items
        texts, codes, [label_type] = keys.factorize([items if len(items) else [None]])
        codes = codes[: len(items)]
        is_null = np.asarray(pc.equal(texts, keys.encode([None])))
        rows = None if pooled is None else pooled.rows
        missing = is_null[codes] if is_null.any() else None
        values = Values(codes, types.CATEGORY, missing, rows)
        shape = None if pooled is None else pooled.shape
        return Categories(texts, self._label_type(name, label_type), values, shape)

    def cells(self, name: str) -> list[Any]:
        """A column as Python's values."""
        column = self.raw(name)
        return column if isinstance(column, list) else column.to_pylist()

    def is_missing(self, name: str) -> np.ndarray:
        """For each row, whether the column is null or NaN."""
        column = self.raw(name)
        if isinstance(column, list):
            return np.fromiter(map(is_missing, column), bool, len(column))
        return np.asarray(column.is_null(nan_is_null=True))

    def as_dicts(self) -> list[dict[str, Any]]:
        if self._rows is not None:
            return self._rows
        rows = zip(*map(self.cells, self.names), strict=True)
        return [dict(zip(self.names, row, strict=True)) for row in rows]

    def rows_at(self, rows: np.ndarray) -> Any:
        """A copy of some rows, whose numbers rise, as the kind that the source was."""
        if self._frame is not None:
            return frames.rows_at(self._frame, rows)
        if self._rows is not None:
            return [self.source[row] for row in rows.tolist()]
        runs = self._runs
        if len(runs) == 1:
            taken = [runs[0].take(rows)]
        else:
            starts = segments.offsets_of([len(run) for run in runs])[:-1]
            rows_by_run = np.split(rows, rows.searchsorted(starts[1:]))
            triples = zip(runs, starts, rows_by_run, strict=True)
            taken = [run.take(own - start) for run, start, own in triples if len(own)]
        if isinstance(self.source, pa.RecordBatch):
            return taken[0]
        return pa.Table.from_batches(taken, runs[0].schema)

    def pieces(self, rows: np.ndarray, offsets: np.ndarray) -> list[Any]:
        """`rows_at` each segment of the rows."""
        return [self.rows_at(piece) for piece in np.split(rows, offsets[1:-1])]

    @functools.cached_property
    def _runs(self) -> list[pa.RecordBatch]:
        """The source in one piece if it can be. Arrow would join the chunks for each `take`."""
        table = layouts.unpacked_table(as_table(self.source))
        # Dictionaries that differ cannot always be joined.
        with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
            table = table.combine_chunks()
        return table.to_batches()

    def extended(self, added: Mapping[str, Any]) -> Any:
        """The source with more columns: a table as the class that it was, and rows as dicts."""
        check_new_columns(added, self.names)
        if self._frame is not None:
            return frames.with_columns(self._frame, added)
        if self._rows is None:
            new_fields = [pa.field(name, column.type) for name, column in added.items()]
            schema = pa.schema([*self.source.schema, *new_fields], self.source.schema.metadata)
            columns = [*self.source.columns, *added.values()]
            return type(self.source).from_arrays(columns, schema=schema)

        rows = [dict(row) for row in self._rows]
        for name, column in added.items():
            if not isinstance(column, list):
                column = column.to_pylist(maps_as_pydicts="strict")
            for row, item in zip(rows, column, strict=True):
                row[name] = item
        return rows

    def _is_arrow(self, name: str) -> bool:
        return self._rows is None and not isinstance(self.raw(name), list)

    def _field(self, field: fields.Field) -> Any:
        *outer_keys, last_key = field.path
        holders = self.opened(field.column)
        with about_column(field.column):
            for key in outer_keys:
                holders = fields.opened(fields.inside(holders, key))
            return fields.inside(holders, last_key)

    def _label_type(self, name: str, value_type: ValueType) -> ValueType:
        if self._rows is not None:
            return value_type
        notes = spelling_notes(self.source.schema)
        if name in names_in(notes[RESPELLED]):
            raise unfit_for_labels(name)
        return value_type.untyped() if name in names_in(notes[UNTYPED]) else value_type

    def _first(self, name: str) -> Any:
        """The first value that is not missing, if there is one."""
        if self._is_arrow(name):
            return next(iter(self.raw(name).drop_null()[:1].to_pylist()), None)
        items: Iterable[Any] = (row.get(name) for row in self._rows or ())
        if name in self.objects or fields.named(name, self.names):
            items = self.raw(name)
        return next((item for item in items if not is_missing(item)), None)


def _transposed(rows: list[dict[str, Any]]) -> dict[str, list[Any]]:
    """Their columns, if all have the same. Each row is visited once, which the cache likes."""
    if not rows or len(rows[0]) < 2 or len(set(map(len, rows))) > 1:
        return {}
    names = list(rows[0])
    cells_of_row = operator.itemgetter(*names)
    try:
        cells = list(itertools.chain.from_iterable(map(cells_of_row, rows)))
    except KeyError:
        return {}
    return {name: cells[i :: len(names)] for i, name in enumerate(names)}
