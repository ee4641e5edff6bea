"""The first step of `WriteTable`: workers write whatever they get to temporary Arrow files."""

import contextlib
import uuid
from collections.abc import Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.columns import layouts, shapes
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import is_table
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.columns.notes import ORIGIN_PART
from beam_quantiles.errors import DataError
from beam_quantiles.io import parquet_writer, writers
from beam_quantiles.io.scan import lasting_metadata
from beam_quantiles.results import as_table
from beam_quantiles.steps import diagnostics, result_tables


class Origin(NamedTuple):
    """Where a batch stood in the input."""

    part: int
    batch: int


_NOT_FROM_A_FILE = Origin(1 << 62, 0)  # such rows come last


class Piece(NamedTuple):
    """A temporary file of rows that belong together, in this order."""

    order: tuple[int, int, int]  # the `Origin` of its first batch, and its number in its bundle
    path: str
    schema: pa.Schema
    num_rows: int
    nbytes: int


class WritePiecesFn(diagnostics.ReportingFn):
    """Table elements and results in; a `Piece` out for each file, as a plain tuple."""

    def __init__(self, folder: str, declared: pa.Schema, format_name: str | None) -> None:
        """`declared` has the types of the rows' fields, as far as Beam knows them."""
        super().__init__()
        self._folder = folder
        self._declared = declared
        self._format = format_name

    def start_bundle(self) -> None:
        super().start_bundle()
        self._rows = Gatherer()
        self._results = result_tables.Waiting()
        self._pieces: list[Piece] = []
        self._open_piece = contextlib.ExitStack()
        self._last_origin = _NOT_FROM_A_FILE

    def process(self, element: Any) -> None:
        if type(element) is not dict and is_table(element):
            self._write(shapes.to_arrow(Batch(element)))
        elif type(element) is not dict and isinstance(element, result_tables.RESULTS):
            is_full = self._results.add(element)
            if is_full:
                self._write_results()
        else:
            for batch in self._rows.add(element):
                self._write_rows(batch)

    def finish_bundle(self) -> Iterator[Any]:
        for batch in self._rows.drain():
            self._write_rows(batch)
        self._write_results()
        self._open_piece.close()
        for piece in self._pieces:
            yield beam.window.GlobalWindows.windowed_value(tuple(piece))
        yield from super().finish_bundle()

    def _write_rows(self, batch: Batch) -> None:
        self._write(_as_declared(shapes.to_arrow(batch), self._declared))

    def _write_results(self) -> None:
        with self._counting() as counts:
            for table in self._results.drain(counts):
                self._write(table)

    def _write(self, table: pa.Table) -> None:
        origin = _origin_of(table)
        last = self._last_origin
        follows_the_last = origin.part == last.part and origin.batch - last.batch in (0, 1)
        self._last_origin = origin

        metadata = lasting_metadata(table.schema)
        table = layouts.unpacked_table(table)
        if self._format != "jsonl":  # where each value has a type of its own
            table = _with_text_as_written(table)
        table = table.replace_schema_metadata(metadata)
        if self._format == "parquet":
            table = parquet_writer.storable(table)
        if not self._pieces or not follows_the_last or self._pieces[-1].schema != table.schema:
            self._start_piece(origin, table.schema)

        self._writer.write_table(table, writers.ROW_GROUP)
        piece = self._pieces[-1]
        self._pieces[-1] = piece._replace(
            num_rows=piece.num_rows + table.num_rows,
            nbytes=piece.nbytes + table.nbytes,
        )

    def _start_piece(self, origin: Origin, schema: pa.Schema) -> None:
        self._open_piece.close()
        path = temporary_path(self._folder)
        stream = self._open_piece.enter_context(storage.create(path))
        writer = pa.ipc.new_stream(
            stream, schema, options=pa.ipc.IpcWriteOptions(compression="lz4")
        )
        self._writer = self._open_piece.enter_context(writer)
        order = (origin.part, origin.batch, len(self._pieces))
        self._pieces.append(Piece(order, path, schema, num_rows=0, nbytes=0))


def read_rows(path: str, start: int, end: int) -> Iterator[pa.Table]:
    """Some rows of a piece."""
    if storage.is_local(path) and not storage.exists(path):
        raise not_shared(path)
    with storage.open_file(path, 1 << 20) as stream:
        rows_before = 0
        for batch in pa.ipc.open_stream(stream):
            if rows_before + batch.num_rows > start:
                wanted = batch[max(start - rows_before, 0) : end - rows_before]
                yield pa.Table.from_batches([wanted])
            rows_before += batch.num_rows
            if rows_before >= end:
                return


def temporary_path(folder: str) -> str:
    return storage.join(folder, uuid.uuid4().hex)


def not_shared(path: str) -> DataError:
    return DataError(
        f"the temporary file {path} is missing; all workers must share the output's folder"
    )


def _with_text_as_written(table: pa.Table) -> pa.Table:
    """A column that has 007 beside 7 becomes text. It is marked as a key, so all pieces follow."""
    for position, field in enumerate(table.schema):
        if layouts.is_as_written(field.type) or layouts.is_mixed(field.type):
            text = layouts.as_one_type(table[position].combine_chunks(), pa.string())
            as_key = pa.field(field.name, pa.string(), metadata=as_table.KEY_METADATA)
            table = table.set_column(position, as_key, text)
    return table


def _origin_of(table: pa.Table) -> Origin:
    numbers = (table.schema.metadata or {}).get(ORIGIN_PART.encode())
    return Origin(*map(int, numbers.split())) if numbers else _NOT_FROM_A_FILE


def _as_declared(table: pa.Table, declared: pa.Schema) -> pa.Table:
    """Python values do not tell a column's width, nor the type of its nulls.

    Values that do not fit their declared type keep their own.
    """
    for field in declared:
        position = table.schema.get_field_index(field.name)
        if position < 0 or table[position].type == field.type:
            continue
        column = table[position]
        # Arrow would cast a number to text or to a boolean, and back.
        would_change_meaning = {column.type, field.type} & {pa.string(), pa.bool_()}
        if column.null_count == len(column) or not would_change_meaning:
            with contextlib.suppress(pa.ArrowException):
                table = table.set_column(position, field.name, column.cast(field.type))
    return table
