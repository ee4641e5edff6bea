"""Parquet files.

Nothing here asks for the metadata of a column chunk: for an encrypted one, Arrow would abort the
process.
"""

import contextlib
import functools
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_quantiles import storage
from beam_quantiles.columns import layouts
from beam_quantiles.columns.gathering import decoded_size
from beam_quantiles.errors import DataError
from beam_quantiles.io import parquet_footer
from beam_quantiles.io.columnar import BATCH_BYTES, BATCH_ROWS, Columnar, bounded
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Extent, Reading

# Decoded side by side; each holds its pages and dictionary, a few megabytes at worst.
_STRIP_COLUMNS = 128
_HELD_BYTES = 128 << 20  # a row group up to this size may have all its pages decoded side by side
# The most decoded at once if they have text or lists, whose size the file does not tell.
_UNSIZED_ROWS = 16_384
# The most, before compression, of remote row groups that are fetched in a few requests.
_PREFETCHED_BYTES = 256 << 20
# Spark's INT96 times reach the year 9999, and nanoseconds only 2262.
_open = functools.partial(
    pq.ParquetFile, coerce_int96_timestamp_unit="us", page_checksum_verification=True
)


# From row groups, columns, and the first and the largest number of rows in a batch.
_Decode = Callable[[Sequence[int], list[str], int, int], Iterator[pa.RecordBatch]]


class Parquet(Columnar):
    """It is split by row group."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open(seekable=True) as stream:
            footer = pa.BufferReader(parquet_footer.read(stream))
            parquet = _open(footer)
            metadata = parquet.metadata
            self._interval_columns = _interval_columns(parquet)
            no_rows = pa.Table.from_batches([], parquet.schema_arrow)
            self._set_schema(self._as_meant(no_rows).schema)

            in_nanoseconds = pq.ParquetFile(footer, metadata=metadata).schema_arrow
            pairs = zip(parquet.schema_arrow, in_nanoseconds, strict=True)
            self._int96_columns = {field.name for field, other in pairs if field != other}

            # Before compression, and never 0.
            groups = map(metadata.row_group, range(metadata.num_row_groups))
            self._group_sizes = [max(group.total_byte_size, 0) + 1 for group in groups]

    def parts(self) -> list[Extent]:
        limit = 4 * self.options.split_bytes  # compression gains about that
        can_split = limit > 0 and not self.file.packing
        total_size = sum(self._group_sizes)
        parts = []
        start = size = 0
        for end, group_size in enumerate(self._group_sizes, 1):
            size += group_size
            if (can_split and size >= limit) or end == len(self._group_sizes):
                parts.append(Extent(start, end, self.file.size * size // total_size))
                start = end
                size = 0
        return parts

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        groups = range(start, end)
        is_remote = not storage.is_local(self.file.path)
        bytes_per_column = BATCH_BYTES // (len(columns) + 1)
        buffering = {
            "pre_buffer": is_remote and sum(self._group_sizes[start:end]) < _PREFETCHED_BYTES,
            # So that one huge row group is not held whole.
            "buffer_size": max(min(1 << 20, bytes_per_column), 8192),
        }
        with self.file.open(seekable=True) as stream:
            if not isinstance(stream, pa.NativeFile):
                stream = pa.PythonFile(stream, "r")  # so that two readers share one lock
            parquet = _open(stream, **buffering)
            in_nanoseconds = None
            if self._int96_columns:
                in_nanoseconds = pq.ParquetFile(stream, metadata=parquet.metadata, **buffering)
            decode = functools.partial(self._decoded, parquet, in_nanoseconds)

            num_rows = sum(parquet.metadata.row_group(group).num_rows for group in groups)
            try:
                for table in bounded(self._batches(decode, groups, columns, num_rows)):
                    reading.done += table.num_rows / max(num_rows, 1)
                    yield self._as_meant(table)
            except OSError:
                _check_not_encrypted(parquet, start, columns)
                raise

    def read_alike(self, file: File, columns: list[str]) -> pa.Table | None:
        if self._int96_columns or self._interval_columns or not self._have_fixed_width(columns):
            return None
        if not file.content or not file.content.startswith(b"PAR1"):
            return None
        with file.open() as stream:
            parquet_footer.read(stream)  # only to check it
            parquet = _open(stream)
            num_bytes = 8 * parquet.metadata.num_rows * len(columns)
            if parquet.schema_arrow != self.schema or num_bytes > BATCH_BYTES:
                return None
            if pa.timestamp("us") in self.schema.types and _has_int96(parquet):
                return None
            return parquet.read(columns, use_threads=False)

    def _batches(
        self,
        decode: _Decode,
        groups: range,
        columns: list[str],
        num_rows: int,
    ) -> Iterator[pa.RecordBatch]:
        """Chooses the way of decoding that keeps memory bounded."""
        batch_rows = max(min(BATCH_ROWS, BATCH_BYTES // (8 * len(columns) + 1)), 1)
        have_fixed_width = self._have_fixed_width(columns)
        is_wide = len(columns) > 2 * _STRIP_COLUMNS
        has_large_group = max(self._group_sizes[group] for group in groups) > _HELD_BYTES
        if is_wide and has_large_group and num_rows > 2 * batch_rows:
            strip_rows = batch_rows if have_fixed_width else min(batch_rows, 1024)
            return _in_strips(decode, groups, columns, strip_rows)
        if have_fixed_width:
            return decode(groups, columns, batch_rows, batch_rows)
        return decode(groups, columns, 16, min(batch_rows, _UNSIZED_ROWS))

    def _decoded(
        self,
        parquet: pq.ParquetFile,
        in_nanoseconds: pq.ParquetFile | None,
        groups: Sequence[int],
        columns: list[str],
        batch_rows: int,
        most_rows: int,
    ) -> Iterator[pa.RecordBatch]:
        """If the first batch has fewer than `most_rows`, the next follow how large the rows are."""
        adapts = batch_rows < most_rows
        int96_columns = [name for name in columns if name in self._int96_columns]
        exact_times = None
        if in_nanoseconds and int96_columns:
            exact_times = in_nanoseconds.iter_batches(batch_rows, groups, int96_columns)

        for batch in parquet.iter_batches(batch_rows, groups, columns):
            yield _with_nanoseconds(batch, next(exact_times)) if exact_times else batch
            if adapts:
                rows_that_fit = BATCH_BYTES * len(batch) // max(decoded_size(batch), 1)
                batch_rows = max(min(16 * batch_rows, most_rows, rows_that_fit), 1)
                parquet.reader.set_batch_size(batch_rows)
                if in_nanoseconds:
                    in_nanoseconds.reader.set_batch_size(batch_rows)

    def _as_meant(self, table: pa.Table) -> pa.Table:
        """The table with its intervals marked, which Arrow reads as bytes."""
        if self._interval_columns:
            for i, field in enumerate(table.schema):
                if field.name in self._interval_columns:
                    marked = field.with_metadata({layouts.EXTENSION: layouts.INTERVAL})
                    table = table.set_column(i, marked, table[i])
        return layouts.unpacked_table(table)

    def _have_fixed_width(self, columns: list[str]) -> bool:
        return all(
            pa.types.is_primitive(dtype) or pa.types.is_decimal(dtype) or dtype == pa.null()
            for dtype in map(self.types.get, columns)
        )


def _interval_columns(parquet: pq.ParquetFile) -> set[str]:
    """The names of the interval columns that are not nested."""
    leaves = map(parquet.schema.column, range(len(parquet.schema)))
    return {
        leaf.name for leaf in leaves if leaf.converted_type == "INTERVAL" and leaf.path == leaf.name
    }


def _has_int96(parquet: pq.ParquetFile) -> bool:
    leaves = map(parquet.schema.column, range(len(parquet.schema)))
    return any(leaf.physical_type == "INT96" for leaf in leaves)


def _with_nanoseconds(batch: pa.RecordBatch, exact_times: pa.RecordBatch) -> pa.RecordBatch:
    """The batch with exact times in the INT96 columns that microseconds would cut short."""
    for field, exact in zip(exact_times.schema, exact_times.columns, strict=True):
        microseconds = batch[field.name]
        if microseconds.cast(field.type, safe=False).equals(exact):  # far dates overflow alike
            continue
        try:
            microseconds.cast(field.type)
        except pa.ArrowInvalid:
            raise DataError(
                f"column {field.name!r} has both nanoseconds and times outside the years "
                "1678 to 2261, which no one type can hold"
            ) from None
        batch = batch.set_column(batch.schema.get_field_index(field.name), field, exact)
    return batch


def _in_strips(
    decode: _Decode,
    groups: range,
    columns: list[str],
    batch_rows: int,
) -> Iterator[pa.RecordBatch]:
    """A wide table's batches. Each row group goes to temporary files, some columns at a time."""
    for group in groups:
        with contextlib.ExitStack() as stack:
            strips = []
            num_batches = 0  # the same for each strip
            for first in range(0, len(columns), _STRIP_COLUMNS):
                strip = stack.enter_context(tempfile.TemporaryFile())
                names = columns[first : first + _STRIP_COLUMNS]
                num_batches = _spill(decode([group], names, batch_rows, batch_rows), strip)
                strips.append(strip)

            for _ in range(num_batches):
                pieces = [piece for strip in strips for piece in pa.ipc.open_stream(strip)]
                fields = [field for piece in pieces for field in piece.schema]
                arrays = [array for piece in pieces for array in piece.columns]
                yield pa.record_batch(arrays, schema=pa.schema(fields))


def _spill(batches: Iterator[pa.RecordBatch], file: Any) -> int:
    """Writes a stream for each batch, as their types can differ. Returns their number."""
    count = 0
    for batch in batches:
        with pa.ipc.new_stream(file, batch.schema) as writer:
            writer.write_batch(batch)
        count += 1
    file.seek(0)
    return count


def _check_not_encrypted(parquet: pq.ParquetFile, group: int, columns: list[str]) -> None:
    without_pages = pq.ParquetFile(pa.BufferReader(b""), metadata=parquet.metadata)
    for name in columns:
        try:
            next(without_pages.iter_batches(1, [group], [name]), None)
        except (OSError, pa.ArrowException) as error:
            if "decrypt" in str(error).lower():
                raise DataError(
                    f"column {name!r} is encrypted; name the others with --columns"
                ) from None
