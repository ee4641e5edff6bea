"""What Parquet and Arrow IPC files share, and the second of them."""

import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from beam_quantiles.columns import encodings
from beam_quantiles.columns.gathering import decoded_size
from beam_quantiles.errors import DataError
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Reading, Source

BATCH_ROWS = 262_144
BATCH_BYTES = 24 << 20


class Columnar(Source):
    @functools.cached_property
    def types(self) -> Mapping[str, pa.DataType]:
        return {field.name: encodings.type_of(field) for field in self.schema}

    def _take_schema(self, schema: pa.Schema) -> None:
        self.schema = schema
        if len(set(schema.names)) < len(schema):
            raise DataError(f"two columns are named {Counter(schema.names).most_common(1)[0][0]!r}")


class Arrow(Columnar):
    """The IPC file format (Feather), which is split by batch, or the IPC stream format, which is
    not.
    """

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open(seekable=True) as stream:
            reader = _ipc_reader(stream)
            self._take_schema(encodings.unpacked_table(_empty(reader.schema)).schema)
            self._batches = getattr(reader, "num_record_batches", -1)

    def parts(self) -> list[tuple[int, int, int]]:
        split = self.options.split_bytes and not self.file.packing
        count = (
            max(min(self.file.size // self.options.split_bytes, self._batches), 1) if split else 1
        )
        return [
            (self._batches * i // count, self._batches * (i + 1) // count, self.file.size // count)
            for i in range(count)
        ]

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        with self.file.open(seekable=True) as stream:
            fields = sorted(map(self.schema.get_field_index, columns))
            reader = _ipc_reader(stream, pa.ipc.IpcReadOptions(included_fields=fields))
            for whole in reader if self._batches < 0 else map(reader.get_batch, range(start, end)):
                # The format has no checksums, and its offsets are trusted otherwise.
                whole.validate(full=True)
                yield from bounded(
                    encodings.unpacked_table(pa.table(whole.select(columns))).to_batches()
                )
                reading.done += 1 / (end - start) if self._batches > 0 else 0


def bounded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """The same rows in tables of up to about `BATCH_ROWS` and `BATCH_BYTES`."""
    waiting: list[pa.RecordBatch] = []
    rows = size = 0
    for batch, its_size in (piece for whole in batches for piece in _cut(whole)):
        if waiting and (
            rows + len(batch) > BATCH_ROWS
            or size + its_size > BATCH_BYTES
            or batch.schema != waiting[0].schema
        ):
            yield pa.Table.from_batches(waiting)
            waiting, rows, size = [], 0, 0
        waiting.append(batch)
        rows, size = rows + len(batch), size + its_size
        if 2 * rows > BATCH_ROWS or 2 * size > BATCH_BYTES:
            yield pa.Table.from_batches(waiting)
            waiting, rows, size = [], 0, 0
    if rows:
        yield pa.Table.from_batches(waiting)


def _cut(batch: pa.RecordBatch, again: int = 3) -> Iterator[tuple[pa.RecordBatch, int]]:
    """Pieces with their sizes.

    One that is still too large, since its rows differ in size, is cut `again`.
    """
    size = decoded_size(batch)
    if not again or len(batch) < 2 or (len(batch) <= BATCH_ROWS and size <= 1.5 * BATCH_BYTES):
        yield batch, size
        return
    rows = max(min(BATCH_ROWS, BATCH_BYTES * len(batch) // max(size, 1)), 1)
    for first in range(0, len(batch), rows):
        # A copy, because a slice would be pickled with all of its parent.
        piece = pa.concat_batches([batch.slice(first, rows)])
        yield from _cut(
            piece,
            again - 1 if 4 * piece.nbytes < 3 * batch.nbytes or size > 2 * batch.nbytes else 0,
        )


def _empty(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def _ipc_reader(stream: Any, options: Any = None) -> Any:
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)
