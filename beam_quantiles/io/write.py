"""`WriteTable`.

Workers first write what they get to temporary Arrow files. Once all are known, so are the table's
full schema and its order, and the shards are made from them. A failed or repeated bundle leaves
nothing in the output.
"""

import bisect
import contextlib
import io
import itertools
import math
import os
import uuid
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from beam_quantiles import limits, storage
from beam_quantiles.columns import encodings, shapes
from beam_quantiles.columns.batch import ARROW_TABLES, ORIGIN_PART
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.errors import DataError, UsageError, about, check_integer, warn
from beam_quantiles.io import parquet_writer, shards
from beam_quantiles.io.plan import kept_metadata
from beam_quantiles.io.text.csv_writer import CsvWriter
from beam_quantiles.results import as_table
from beam_quantiles.transforms import combining, diagnostics, result_tables
from beam_quantiles.transforms.schemas import arrow_type, fields_of

_DELIMITERS = {".parquet": None, ".csv": ",", ".tsv": "\t"}
_SHARD_BYTES = 1 << 30  # in memory, of a shard whose number the user left open
_ROW_GROUP = 1 << 17
_LAST = (1 << 62, 0)  # the place of rows that did not come from `ReadTable`


class _Piece(NamedTuple):
    # The part of the input, its first batch of that, and its number in its bundle.
    order: tuple[int, int, int]
    path: str
    schema: pa.Schema
    rows: int
    nbytes: int


class _Shard(NamedTuple):
    path: str
    schema: pa.Schema
    ranges: list[tuple[str, int, int]]  # a piece's path, and which of its rows


class _WritePiecesFn(diagnostics.ReportingFn):
    def __init__(self, folder: str, declared: pa.Schema, as_text: bool) -> None:
        super().__init__()
        self._folder, self._declared, self._as_text = folder, declared, as_text

    def start_bundle(self) -> None:
        super().start_bundle()
        self._gatherer, self._results = Gatherer(), result_tables.Waiting()
        self._pieces: list[_Piece] = []
        self._open, self._last = contextlib.ExitStack(), _LAST

    def process(self, element: Any) -> None:
        if isinstance(element, ARROW_TABLES):
            self._write(pa.table(element))
        elif type(element) is not dict and isinstance(element, result_tables.RESULTS):
            if self._results.add(element):
                self._write_results()
        else:
            for batch in self._gatherer.add(element):
                self._write(_as_declared(shapes.to_arrow(batch), self._declared))

    def finish_bundle(self) -> Iterator[Any]:
        for batch in self._gatherer.drain():
            self._write(_as_declared(shapes.to_arrow(batch), self._declared))
        self._write_results()
        self._open.close()
        yield from map(beam.window.GlobalWindows.windowed_value, map(tuple, self._pieces))
        yield from super().finish_bundle()

    def _write_results(self) -> None:
        with self._counting() as counts:
            for table in self._results.drain(counts):
                self._write(table)

    def _write(self, table: pa.Table) -> None:
        origin = (table.schema.metadata or {}).get(ORIGIN_PART.encode())
        part, number = map(int, origin.split()) if origin else _LAST
        follows, self._last = (
            (part, number) in (self._last, (self._last[0], self._last[1] + 1)),
            (part, number),
        )
        table = encodings.unpacked_table(table).replace_schema_metadata(kept_metadata(table.schema))
        table = table if self._as_text else parquet_writer.storable(table)
        if not self._pieces or not follows or self._pieces[-1].schema != table.schema:
            self._open.close()
            stream = self._open.enter_context(
                storage.create(path := storage.join(self._folder, uuid.uuid4().hex))
            )
            options = pa.ipc.IpcWriteOptions(compression="lz4")
            self._writer = self._open.enter_context(
                pa.ipc.new_stream(stream, table.schema, options=options)
            )
            self._pieces.append(_Piece((part, number, len(self._pieces)), path, table.schema, 0, 0))
        self._writer.write_table(table, _ROW_GROUP)
        piece = self._pieces[-1]
        self._pieces[-1] = piece._replace(
            rows=piece.rows + table.num_rows, nbytes=piece.nbytes + table.nbytes
        )


def _as_declared(table: pa.Table, declared: pa.Schema) -> pa.Table:
    """Python values do not tell a column's width, nor the type of its nulls.

    Those that belie theirs keep it.
    """
    for field in declared:
        if (i := table.schema.get_field_index(field.name)) < 0 or (
            column := table[i]
        ).type == field.type:
            continue
        if column.null_count == len(column) or not {column.type, field.type} & {
            pa.string(),
            pa.bool_(),
        }:
            with contextlib.suppress(pa.ArrowException):
                table = table.set_column(i, field.name, column.cast(field.type))
    return table


def _plan_shards(
    _: bytes,
    found: Iterable[tuple[Any, ...]],
    path: str,
    num_shards: int | None,
    declared: pa.Schema,
) -> Iterator[Any]:
    pieces = sorted(itertools.starmap(_Piece, found), key=lambda piece: (piece.order, piece.path))
    schemas = list(
        {piece.schema.serialize().to_pybytes(): piece.schema for piece in pieces}.values()
    ) or [declared]
    if _DELIMITERS[_suffix(path)]:
        schema = pa.schema(
            [(name, pa.null()) for name in dict.fromkeys(n for each in schemas for n in each.names)]
        )
    else:
        try:
            schema = pa.unify_schemas(
                as_table.with_agreed_keys(schemas), promote_options="permissive"
            )
        except pa.ArrowException as error:
            raise DataError(f"{path}: a column has no one type: {error}") from None
        schema = (
            pa.schema([f.with_nullable(True) for f in schema], schema.metadata)
            if len(schemas) > 1
            else schema
        )
    count = num_shards or max(math.ceil(sum(piece.nbytes for piece in pieces) / _SHARD_BYTES), 1)
    starts = [0, *itertools.accumulate(piece.rows for piece in pieces)]
    for i, name in enumerate(shards.names(path, count)):
        low, high = starts[-1] * i // count, starts[-1] * (i + 1) // count
        yield tuple(_Shard(name, schema, _ranges(pieces, starts, low, high)))


def _ranges(
    pieces: list[_Piece], starts: list[int], low: int, high: int
) -> list[tuple[str, int, int]]:
    """Where the table's rows from `low` up to `high` are.

    `starts` has the number of each piece's first row.
    """
    first_piece = bisect.bisect_right(starts, low) - 1
    end_piece = bisect.bisect_left(starts, high)
    ranges = []
    for number in range(first_piece, end_piece):
        first_row = max(low - starts[number], 0)
        end_row = min(high - starts[number], pieces[number].rows)
        if first_row < end_row:
            ranges.append((pieces[number].path, first_row, end_row))
    return ranges


def _write_shard(planned: tuple[Any, ...], folder: str, raw_cells: bool) -> tuple[Any, ...]:
    shard, temporary = _Shard(*planned), storage.join(folder, uuid.uuid4().hex)
    delimiter, gatherer = _DELIMITERS[_suffix(shard.path)], Gatherer(_ROW_GROUP)
    with about(shard.path), storage.create(temporary) as stream:
        writer = _writer(shard.path, stream, shard.schema, raw_cells)
        tables = (
            _conformed(table, shard.schema, not delimiter)
            for each in shard.ranges
            for table in _read(*each)
        )
        full = (batch for table in tables for batch in gatherer.add(table))
        for batch in itertools.chain(full, gatherer.drain()):
            writer.write_table(shapes.to_arrow(batch))
        writer.close()
    rows = sum(end - start for _, start, end in shard.ranges)
    return shard.path, *_shared(temporary), rows, getattr(writer, "escaped", 0)


def _writer(path: str, stream: Any, schema: pa.Schema, raw_cells: bool) -> Any:
    delimiter = _DELIMITERS[_suffix(path)]
    return (
        CsvWriter(stream, schema.names, delimiter, raw_cells)
        if delimiter
        else parquet_writer.ParquetWriter(stream, schema)
    )


def names_a_table(path: str) -> bool:
    return _suffix(path) in _DELIMITERS


def write_whole(path: str, table: pa.Table) -> int:
    """Without a pipeline. Returns the number of cells that were escaped."""
    writer = _writer(path, stream := io.BytesIO(), table.schema, False)
    for batch in table.to_batches(_ROW_GROUP):
        writer.write_table(pa.table(batch))
    writer.close()
    storage.write(path, stream.getvalue())
    return getattr(writer, "escaped", 0)


def _read(path: str, start: int, end: int) -> Iterator[pa.Table]:
    if storage.is_local(path):
        _shared(path)
    with storage.open_file(path, 1 << 20) as stream:
        at = 0
        for batch in pa.ipc.open_stream(stream):
            if at + batch.num_rows > start:
                yield pa.Table.from_batches([batch[max(start - at, 0) : end - at]])
            if (at := at + batch.num_rows) >= end:
                return


def _conformed(table: pa.Table, schema: pa.Schema, cast: bool) -> pa.Table:
    if table.schema == schema:
        return table
    held, columns = dict(zip(table.column_names, table.columns, strict=True)), []
    for field in schema:
        column = held.get(field.name, pa.nulls(table.num_rows, field.type))
        try:
            columns.append(column.cast(field.type) if cast else column)
        except pa.ArrowException as error:
            raise DataError(f"column {field.name!r} has values of two types: {error}") from None
    if not cast:
        own = {field.name: field for field in table.schema}
        schema = pa.schema([own.get(field.name, field) for field in schema])
    return pa.Table.from_arrays(columns, schema=schema)


def _publish(
    _: bytes, counts: Counter[str], written: Iterable[tuple[Any, ...]], folder: str, path: str
) -> list[str]:
    waiting = {entry.path for entry in storage.listing(storage.join(folder, ""))}
    moves = []
    for name, temporary, size, modified, rows, escaped in (finished := sorted(written)):
        counts.update(rows_written=rows, escaped_cells=escaped)
        if escaped:
            warn(
                f"{name}: {escaped:,} cells that a spreadsheet would run as formulas got a "
                "leading apostrophe"
            )
        if temporary in waiting:
            moves.append((temporary, name))
        elif not _is_in_place(name, size, modified):
            raise _not_shared(temporary)
    storage.replace_all(moves)
    storage.remove(folder)
    storage.remove_abandoned(path)
    shards.warn_of_stale(path, names := [name for name, *_ in finished])
    return names


def _is_in_place(path: str, size: int, written_at: float) -> bool:
    """Whether an earlier attempt at publishing has moved a shard there."""
    there = storage.entry(path)
    return there is not None and there.size == size and there.modified >= written_at


def _shared(path: str) -> storage.Entry:
    found = storage.entry(path)
    if found is None:
        raise _not_shared(path)
    return found


def _not_shared(path: str) -> DataError:
    return DataError(
        f"the temporary file {path} is missing; all workers must share the output's folder"
    )


def _suffix(path: str) -> str:
    return os.path.splitext(path)[1].lower()


class WriteTable(beam.PTransform):
    """Writes a bounded PCollection of table elements as Parquet, CSV or TSV; gives the paths it
    wrote.

    Arrow batches that came from `ReadTable` keep their order. Results and `FeatureSummaries` are
    written as their `to_arrow`, with the bounds of their window.

    Args:
        path: Ends in `.parquet`, `.csv` or `.tsv`. One shard has this name, several are
            `NAME-00000-of-00002.csv`.
        num_shards: How many files to write; if None, one for each gigabyte of data.
        raw_cells: Leaves CSV text that a spreadsheet would run as a formula as it is, without a
            leading `'`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        num_shards: int | None = None,
        *,
        raw_cells: bool = False,
    ) -> None:
        super().__init__()
        self._path, self._raw_cells = storage.absolute(path), raw_cells
        if _suffix(self._path) not in _DELIMITERS:
            raise UsageError(
                f"the output's name must end in .parquet, .csv or .tsv: {os.fspath(path)}"
            )
        if os.path.isdir(self._path):
            raise UsageError(f"the output is a folder: {os.fspath(path)}")
        self._num_shards = (
            None
            if num_shards is None
            else check_integer("num_shards", num_shards, 1, limits.SHARDS)
        )
        self._scratch = storage.scratch_beside(self._path)

    def display_data(self) -> dict[str, Any]:
        return {"path": self._path, "num_shards": self._num_shards or "by size"}

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        if not pcoll.is_bounded:
            raise UsageError(
                "WriteTable needs bounded input; write a stream with Beam's fileio.WriteToFiles"
            )
        kinds = {
            name: arrow_type(hint) for name, hint in (fields_of(pcoll.element_type) or {}).items()
        }
        declared = pa.schema(
            {name: pa.null() if kind is None else kind for name, kind in kinds.items()}
        )
        if not pcoll.windowing.is_default():
            pcoll = (
                pcoll
                | beam.Map(result_tables.with_window)
                | beam.WindowInto(beam.window.GlobalWindows())
            )
        folder = self._scratch
        write_pieces = _WritePiecesFn(folder, declared, _suffix(self._path) != ".parquet")
        # Only result objects give it anything to report, and the command writes none.
        [pieces] = diagnostics.apply(pcoll, "WritePieces", write_pieces, reports=False)
        plan = beam.FlatMap(
            _plan_shards, beam.pvalue.AsIter(pieces), self._path, self._num_shards, declared
        )
        planned = combining.once(pcoll.pipeline, "Once") | "PlanShards" >> plan
        if self._num_shards != 1:
            planned |= beam.Reshuffle()
        written = beam.pvalue.AsIter(
            planned | "WriteShards" >> beam.Map(_write_shard, folder, self._raw_cells)
        )
        # A start that both shared would be one more branch.
        again = combining.once(pcoll.pipeline, "OnceMore")
        paths = diagnostics.mapped(again, "Publish", _publish, written, folder, self._path)
        return paths | "Paths" >> beam.FlatMap(list).with_output_types(str)
