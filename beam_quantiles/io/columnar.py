"""Parquet and Arrow IPC files."""

import contextlib
import tempfile
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_quantiles.core.errors import DataError
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Reading, Source

_BATCH_ROWS = 262_144
_BATCH_BYTES = 24 << 20
_COLUMNS = 128  # decoded side by side; each holds its pages and dictionary, a few megabytes at worst


class _Columnar(Source):
    _schema: pa.Schema

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        names = self._schema.names
        if len(set(names)) < len(names):
            raise DataError(f"{self.file.path}: two columns are named {max(names, key=names.count)!r}")
        return dict(zip(names, self._schema.types, strict=True))


class Parquet(_Columnar):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open(seekable=True) as stream:
            parquet = pq.ParquetFile(stream)
            self._schema, groups = parquet.schema_arrow, range(parquet.num_row_groups)
            self._sizes = [parquet.metadata.row_group(i).total_byte_size + 1 for i in groups]

    def parts(self) -> list[tuple[int, int, int]]:
        limit = 0 if self.file.packing else 4 * self.options.split_bytes  # these sizes are before compression
        parts, start, size, total = [], 0, 0, sum(self._sizes)
        for end, group in enumerate(self._sizes, 1):
            size += group
            if (limit and size >= limit) or end == len(self._sizes):
                parts.append((start, end, self.file.size * size // total))
                start, size = end, 0
        return parts

    def read(self, start: int, end: int, columns: list[str], reading: Reading) -> Iterator[pa.Table]:
        with self.file.open(seekable=True) as stream:
            # Buffered and not prefetched, so that one huge row group is not held whole.
            buffer_size = max(min(1 << 20, _BATCH_BYTES // (len(columns) + 1)), 1 << 13)
            parquet = pq.ParquetFile(stream, buffer_size=buffer_size, pre_buffer=False, page_checksum_verification=True)
            groups = range(start, end)
            rows = max(sum(parquet.metadata.row_group(i).num_rows for i in groups), 1)
            row_bytes = max(8 * len(columns), self._bytes_of(parquet, start, columns), 1)
            size = max(min(_BATCH_ROWS, _BATCH_BYTES // row_bytes), 1)
            wide = len(columns) > 2 * _COLUMNS and rows > 2 * size
            for batch in (_in_strips if wide else pq.ParquetFile.iter_batches)(parquet, size, groups, columns):
                reading.done += batch.num_rows / rows
                yield pa.Table.from_batches([batch])

    def _bytes_of(self, parquet: pq.ParquetFile, group: int, columns: list[str]) -> int:
        """About how much one row of these columns takes, which is much for long texts and lists."""
        metadata, wanted = parquet.metadata.row_group(group), set(columns)
        chunks = (metadata.column(i) for i in range(metadata.num_columns))
        used = (c for c in chunks if c.path_in_schema in wanted or c.path_in_schema.partition(".")[0] in wanted)
        return int(sum(max(c.total_uncompressed_size, 8 * c.num_values) for c in used) // max(metadata.num_rows, 1))


class Arrow(_Columnar):
    """The IPC file format (Feather), which is split by batch, or the IPC stream format, which is not."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open(seekable=True) as stream:
            reader = _ipc_reader(stream)
            self._schema, self._batches = reader.schema, getattr(reader, "num_record_batches", -1)

    def parts(self) -> list[tuple[int, int, int]]:
        split = self.options.split_bytes and not self.file.packing
        count = max(min(self.file.size // self.options.split_bytes, self._batches), 1) if split else 1
        return [
            (self._batches * i // count, self._batches * (i + 1) // count, self.file.size // count)
            for i in range(count)
        ]

    def read(self, start: int, end: int, columns: list[str], reading: Reading) -> Iterator[pa.Table]:
        with self.file.open(seekable=True) as stream:
            fields = sorted(map(self._schema.get_field_index, columns))
            reader = _ipc_reader(stream, pa.ipc.IpcReadOptions(included_fields=fields))
            for whole in reader if self._batches < 0 else map(reader.get_batch, range(start, end)):
                whole.validate(full=True)  # the format has no checksums, and its offsets are trusted otherwise
                rows = max(min(_BATCH_ROWS, _BATCH_BYTES * whole.num_rows // max(whole.nbytes, 1)), 1)
                for first in range(0, whole.num_rows, rows):
                    # A copy, because a slice would be pickled with all of its parent.
                    piece = whole if whole.num_rows <= rows else pa.concat_batches([whole.slice(first, rows)])
                    yield pa.Table.from_batches([piece]).select(columns)
                reading.done += 1 / (end - start) if self._batches > 0 else 0


def _in_strips(parquet: pq.ParquetFile, size: int, groups: range, columns: list[str]) -> Iterator[pa.RecordBatch]:
    """A wide table's batches. Each row group is decoded to temporary files some columns at a time."""
    for group in groups:
        with contextlib.ExitStack() as stack:
            strips = []
            for first in range(0, len(columns), _COLUMNS):
                file, writer = stack.enter_context(tempfile.TemporaryFile()), None
                for batch in parquet.iter_batches(size, [group], columns[first : first + _COLUMNS]):
                    writer = writer or pa.ipc.new_stream(file, batch.schema)
                    writer.write_batch(batch)
                file.seek(0)
                strips.append(pa.ipc.open_stream(file) if writer else [])
            for batches in zip(*strips, strict=True):
                schema = pa.schema([field for batch in batches for field in batch.schema])
                yield pa.record_batch([column for batch in batches for column in batch.columns], schema=schema)


def _ipc_reader(stream: Any, options: Any = None) -> Any:
    is_file = stream.read(6) == b"ARROW1"
    stream.seek(0)
    return (pa.ipc.open_file if is_file else pa.ipc.open_stream)(stream, options=options)
