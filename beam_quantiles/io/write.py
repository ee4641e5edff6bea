"""`WriteTable`: from table elements to files.

Workers first write what they get to temporary files, the *pieces*. Once all are known, so are the
table's full schema and its order. The shards are made from them, and then moved into place. So a
failed or repeated bundle leaves nothing in the output.

Between the steps, named tuples travel as plain ones, which Beam does not give a schema.
"""

import bisect
import itertools
import math
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa

from beam_quantiles import limits, storage
from beam_quantiles.columns import lists, shapes
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.columns.values import is_list
from beam_quantiles.errors import (
    DataError,
    UsageError,
    about_file,
    check_integer,
    overheard,
    warn,
)
from beam_quantiles.io import output_files, read, writers
from beam_quantiles.io.pieces import Piece, WritePiecesFn, not_shared, read_rows, temporary_path
from beam_quantiles.io.tfrecord.writer import examples_of
from beam_quantiles.results import as_table
from beam_quantiles.steps import combining, diagnostics, result_tables, schemas
from beam_quantiles.steps.bad_rows import Screen, TakesRows

_SHARD_BYTES = 1 << 30  # in memory, of a shard whose number the user left open
_Rows = tuple[str, int, int]  # a piece's path, and the start and end of some of its rows


class WriteTable(TakesRows):
    """Writes a bounded PCollection of table elements to files, and gives the paths.

    Arrow batches that came from `ReadTable` keep their order. Results and `FeatureSummaries` are
    written as their `to_arrow`, with the bounds of their window.

    Args:
        path: Ends in `.parquet`; or in `.csv`, `.tsv`, `.jsonl` or `.tfrecord`, which `.gz` may
            follow. One shard has this name, several are `NAME-00000-of-00002.csv`. The shards of
            an earlier run are replaced, whatever their number.
        num_shards: How many files to write; if None, one for each gigabyte of data.
        raw_cells: Leaves CSV text that a spreadsheet would run as a formula as it is, without a
            leading `'`.

    Example:
        table | bq.Bucketize("cuts.json") | bq.WriteTable("buckets.parquet")
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        num_shards: int | None = None,
        *,
        raw_cells: bool = False,
    ) -> None:
        super().__init__()
        self._path = storage.absolute(path)
        if not writers.names_a_table(self._path):
            raise UsageError(f"the output's name must end in {writers.ENDINGS}: {os.fspath(path)}")
        if os.path.isdir(self._path):
            raise UsageError(f"the output is a folder: {os.fspath(path)}")
        if num_shards is not None:
            num_shards = check_integer("num_shards", num_shards, 1, limits.SHARDS)
        self._num_shards = num_shards
        self._raw_cells = raw_cells
        self._scratch = storage.scratch_beside(self._path)

    def display_data(self) -> dict[str, Any]:
        return {"path": self._path, "num_shards": self._num_shards or "by size"}

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        if not pcoll.is_bounded:
            raise UsageError(
                "WriteTable needs bounded input; write a stream with Beam's fileio.WriteToFiles"
            )
        output_files.check_spares(read.paths_to_read(pcoll.pipeline), self._path, self._num_shards)

        declared = _declared_schema(pcoll)
        if not pcoll.windowing.is_default():
            pcoll |= beam.Map(result_tables.with_window)
            pcoll |= beam.WindowInto(beam.window.GlobalWindows())

        fn = WritePiecesFn(self._scratch, declared, writers.format_of(self._path))
        # Only result objects give it anything to report, and the command writes none.
        [pieces] = diagnostics.apply(pcoll, "WritePieces", fn, reports=False)

        all_pieces = beam.pvalue.AsIter(pieces)
        plan = beam.FlatMap(_plan_shards, all_pieces, self._path, self._num_shards, declared)
        planned = combining.once(pcoll.pipeline, "Once") | "PlanShards" >> plan
        if self._num_shards != 1:
            planned |= beam.Reshuffle()
        written = planned | "WriteShards" >> beam.Map(_write_shard, self._scratch, self._raw_cells)

        start = combining.once(pcoll.pipeline, "OnceMore")  # sharing one would be one more branch
        all_written = beam.pvalue.AsIter(written)
        paths = diagnostics.mapped(
            start, "Publish", _publish, all_written, self._scratch, self._path
        )
        return paths | "Paths" >> beam.FlatMap(list).with_output_types(str)

    def _screen(self, rows: beam.PCollection) -> Screen:
        is_tfrecord = writers.format_of(self._path) == "tfrecord"
        trial = _as_examples if is_tfrecord else shapes.to_arrow
        demands = Demands(trial, takes_all_columns=True)
        return Screen.of(
            demands, merges=True, has_named_columns=False, other_types=result_tables.RESULTS
        )


class _PlannedShard(NamedTuple):
    path: str
    schema: pa.Schema
    rows: list[_Rows]


class _WrittenShard(NamedTuple):
    path: str
    temporary_path: str
    size: int
    modified: float
    num_rows: int
    num_escaped: int
    warnings: list[str]


def _as_examples(batch: Batch) -> pa.Array:
    return examples_of(shapes.to_arrow(batch))


def _declared_schema(pcoll: beam.PCollection) -> pa.Schema:
    fields = []
    for name, hint in (schemas.fields_of(pcoll.element_type) or {}).items():
        dtype = schemas.arrow_type(hint)
        fields.append((name, pa.null() if dtype is None else dtype))
    return pa.schema(fields)


def _plan_shards(
    _: bytes,
    piece_tuples: Iterable[tuple[Any, ...]],
    path: str,
    num_shards: int | None,
    declared: pa.Schema,
) -> Iterator[tuple[Any, ...]]:
    """Gives each shard an equal number of rows."""
    pieces = list(itertools.starmap(Piece, piece_tuples))
    pieces.sort(key=lambda piece: (piece.order, piece.path))
    distinct = {piece.schema.serialize().to_pybytes(): piece.schema for piece in pieces}
    schema = _common_schema(list(distinct.values()) or [declared], path)

    if num_shards is None:
        num_shards = max(math.ceil(sum(piece.nbytes for piece in pieces) / _SHARD_BYTES), 1)
    starts = [0, *itertools.accumulate(piece.num_rows for piece in pieces)]
    num_rows = starts[-1]
    for number, shard_path in enumerate(output_files.names(path, num_shards)):
        low = num_rows * number // num_shards
        high = num_rows * (number + 1) // num_shards
        yield tuple(_PlannedShard(shard_path, schema, _rows_between(pieces, starts, low, high)))


def _common_schema(distinct: list[pa.Schema], path: str) -> pa.Schema:
    if not writers.needs_one_schema(path):  # and so only the names, and which have lists
        fields = [field for schema in distinct for field in schema]
        with_lists = {field.name: pa.list_(pa.null()) for field in fields if is_list(field.type)}
        return pa.schema({field.name: with_lists.get(field.name, pa.null()) for field in fields})
    try:
        agreed = _with_agreed_lists(as_table.with_agreed_keys(distinct))
        common = pa.unify_schemas(agreed, promote_options="permissive")
    except pa.ArrowException as error:
        raise DataError(f"{path}: a column has no one type: {error}") from None
    if len(distinct) == 1:
        return common
    return pa.schema([field.with_nullable(True) for field in common], common.metadata)


def _with_agreed_lists(distinct: list[pa.Schema]) -> list[pa.Schema]:
    """A column that has lists in some tables has them in all, as an Example's feature may."""
    with_lists = {field.name for schema in distinct for field in schema if is_list(field.type)}

    def agreed(field: pa.Field) -> pa.Field:
        is_single = field.name in with_lists and not is_list(field.type) and field.type != pa.null()
        return field.with_type(pa.list_(field.type)) if is_single else field

    return [pa.schema(map(agreed, schema), schema.metadata) for schema in distinct]


def _rows_between(pieces: list[Piece], starts: list[int], low: int, high: int) -> list[_Rows]:
    """Where the table's rows from `low` up to `high` are.

    `starts` has the number of each piece's first row.
    """
    first_piece = bisect.bisect_right(starts, low) - 1
    end_piece = bisect.bisect_left(starts, high)
    rows = []
    for number in range(first_piece, end_piece):
        first_row = max(low - starts[number], 0)
        end_row = min(high - starts[number], pieces[number].num_rows)
        if first_row < end_row:
            rows.append((pieces[number].path, first_row, end_row))
    return rows


def _write_shard(planned: tuple[Any, ...], folder: str, raw_cells: bool) -> tuple[Any, ...]:
    shard = _PlannedShard(*planned)
    temporary = temporary_path(folder)
    warnings: set[str] = set()
    with about_file(shard.path), overheard(warnings), storage.create(temporary) as stream:
        num_escaped = writers.write(shard.path, stream, shard.schema, _row_groups(shard), raw_cells)

    entry = storage.entry(temporary)
    if entry is None:
        raise not_shared(temporary)
    num_rows = sum(end - start for _, start, end in shard.rows)
    written = _WrittenShard(
        shard.path, temporary, entry.size, entry.modified, num_rows, num_escaped, sorted(warnings)
    )
    return tuple(written)


def _row_groups(shard: _PlannedShard) -> Iterator[pa.Table]:
    keeps_own_types = not writers.needs_one_schema(shard.path)
    gatherer = Gatherer(writers.ROW_GROUP)
    for rows in shard.rows:
        for table in read_rows(*rows):
            full_batches = gatherer.add(_conformed(table, shard.schema, keeps_own_types))
            yield from map(shapes.to_arrow, full_batches)
    yield from map(shapes.to_arrow, gatherer.drain())


def _conformed(table: pa.Table, schema: pa.Schema, keeps_own_types: bool) -> pa.Table:
    """The table with the schema's columns, in its order."""
    if table.schema == schema:
        return table
    if keeps_own_types:
        with_lists, _ = _with_agreed_lists([table.schema, schema])
        own_fields = {field.name: field for field in with_lists}
        schema = pa.schema([own_fields.get(field.name, field) for field in schema])

    own_columns = dict(zip(table.column_names, table.columns, strict=True))
    columns = []
    for field in schema:
        column = own_columns.get(field.name, pa.nulls(table.num_rows, field.type))
        if is_list(field.type) and not is_list(column.type):
            column = lists.of_single_values(column.combine_chunks())
        try:
            columns.append(column.cast(field.type))
        except pa.ArrowException as error:
            raise DataError(f"column {field.name!r} has values of two types: {error}") from None
    return pa.Table.from_arrays(columns, schema=schema)


def _publish(
    _: bytes,
    counts: Counter[str],
    shard_tuples: Iterable[tuple[Any, ...]],
    folder: str,
    path: str,
) -> list[str]:
    """Moves the shards into place. It may be repeated after any failure."""
    written = sorted(itertools.starmap(_WrittenShard, shard_tuples))
    unmoved = {entry.path for entry in storage.listing(storage.join(folder, ""))}
    moves = []
    for shard in written:
        counts.update(rows_written=shard.num_rows, escaped_cells=shard.num_escaped)
        for message in shard.warnings:  # again, as only this step reports to the command
            warn(message)
        if shard.num_escaped:
            warn(
                f"{shard.path}: {shard.num_escaped:,} cells that a spreadsheet would run as "
                "formulas got a leading apostrophe"
            )
        if shard.temporary_path in unmoved:
            moves.append((shard.temporary_path, shard.path))
        elif not _is_in_place(shard):
            raise not_shared(shard.temporary_path)

    storage.replace_all(moves)
    storage.remove(folder)
    storage.remove_abandoned(path)
    paths = [shard.path for shard in written]
    output_files.remove_stale(path, paths)
    return paths


def _is_in_place(shard: _WrittenShard) -> bool:
    """Whether an earlier attempt at publishing has moved it."""
    entry = storage.entry(shard.path)
    return entry is not None and entry.size == shard.size and entry.modified >= shard.modified
