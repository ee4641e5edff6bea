"""What Parquet and Arrow IPC files share, and the reader of the second."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, BinaryIO

import pyarrow as pa

from beam_quantiles.columns import layouts
from beam_quantiles.columns.gathering import decoded_size
from beam_quantiles.errors import DataError
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Extent, Reading, Source

BATCH_ROWS = 262_144
BATCH_BYTES = 24 << 20
_STREAM = -1  # in the place of a number of batches, which a stream does not tell


class Columnar(Source):
    """A file that has a `schema` of its own."""

    @functools.cached_property
    def types(self) -> Mapping[str, pa.DataType]:
        return {field.name: layouts.type_of(field) for field in self.schema}

    def _set_schema(self, schema: pa.Schema) -> None:
        self.schema = schema
        if len(set(schema.names)) < len(schema):
            [(name, _)] = Counter(schema.names).most_common(1)
            raise DataError(f"two columns are named {name!r}")


class Arrow(Columnar):
    """The IPC file format (Feather), which is split by batch; or the stream, which is not."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open(seekable=True) as stream:
            reader = _ipc_reader(stream)
            no_rows = pa.Table.from_batches([], reader.schema)
            self._set_schema(layouts.unpacked_table(no_rows).schema)
            self._num_batches = getattr(reader, "num_record_batches", _STREAM)

    def parts(self) -> list[Extent]:
        count = 1
        if self.options.split_bytes and not self.file.packing:
            wanted = self.file.size // self.options.split_bytes
            count = max(min(wanted, self._num_batches), 1)
        edges = [self._num_batches * i // count for i in range(count + 1)]
        size = self.file.size // count
        return [Extent(start, end, size) for start, end in itertools.pairwise(edges)]

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        with self.file.open(seekable=True) as stream:
            positions = sorted(map(self.schema.get_field_index, columns))
            reader = _ipc_reader(stream, pa.ipc.IpcReadOptions(included_fields=positions))
            is_stream = self._num_batches == _STREAM
            batches = reader if is_stream else map(reader.get_batch, range(start, end))
            for batch in batches:
                # The format has no checksums, and its offsets are trusted otherwise.
                batch.validate(full=True)
                table = layouts.unpacked_table(pa.table(batch.select(columns)))
                yield from bounded(table.to_batches())
                if not is_stream:
                    reading.done += 1 / (end - start)


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The same rows in tables of up to about `BATCH_ROWS` and `BATCH_BYTES`."""
    waiting: list[pa.RecordBatch] = []
    waiting_rows = waiting_bytes = 0
    for piece, size in itertools.chain.from_iterable(map(_cut, batches)):
        would_overflow = (
            waiting_rows + len(piece) > BATCH_ROWS or waiting_bytes + size > BATCH_BYTES
        )
        if waiting and (would_overflow or piece.schema != waiting[0].schema):
            yield pa.Table.from_batches(waiting)
            waiting = []
            waiting_rows = waiting_bytes = 0

        waiting.append(piece)
        waiting_rows += len(piece)
        waiting_bytes += size
        # Half full is enough. Waiting for more would hold it while the next is decoded.
        if 2 * waiting_rows > BATCH_ROWS or 2 * waiting_bytes > BATCH_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting = []
            waiting_rows = waiting_bytes = 0
    if waiting_rows:
        yield pa.Table.from_batches(waiting)


def _cut(batch: pa.RecordBatch, cuts_left: int = 3) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Pieces with their sizes. Rows differ in size, so a piece may need to be cut again."""
    size = decoded_size(batch)
    fits = len(batch) <= BATCH_ROWS and size <= 1.5 * BATCH_BYTES
    if fits or not cuts_left or len(batch) < 2:
        yield batch, size
        return
    rows_that_fit = BATCH_BYTES * len(batch) // max(size, 1)
    piece_rows = max(min(BATCH_ROWS, rows_that_fit), 1)
    for first in range(0, len(batch), piece_rows):
        # A copy, because a slice would be pickled with all of its parent.
        piece = pa.concat_batches([batch.slice(first, piece_rows)])
        # No cut shrinks a dictionary, unless it is the decoded text that is large.
        has_helped = 4 * piece.nbytes < 3 * batch.nbytes or size > 2 * batch.nbytes
        yield from _cut(piece, cuts_left - 1 if has_helped else 0)


def _ipc_reader(stream: BinaryIO, options: pa.ipc.IpcReadOptions | None = None) -> Any:
    is_file_format = stream.read(6) == b"ARROW1"
    stream.seek(0)
    if is_file_format:
        return pa.ipc.open_file(stream, options=options)
    return pa.ipc.open_stream(stream, options=options)
