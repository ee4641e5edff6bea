"""Parquet files.

Nothing here asks for the metadata of a column chunk: for an encrypted one, Arrow would abort the
process.
"""

import contextlib
import functools
import tempfile
from collections.abc import Iterator
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_quantiles import storage
from beam_quantiles.columns import encodings
from beam_quantiles.columns.gathering import decoded_size
from beam_quantiles.errors import DataError
from beam_quantiles.io import parquet_footer
from beam_quantiles.io.columnar import BATCH_BYTES, BATCH_ROWS, Columnar, bounded
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Reading

# Decoded side by side; each holds its pages and dictionary, a few megabytes at worst.
_COLUMNS = 128
_HELD_BYTES = 128 << 20  # a row group up to this size may have all its pages decoded side by side
# The most decoded at once if they have text or lists, whose size the file does not tell.
_UNSIZED_ROWS = 16_384
# The most, before compression, of remote row groups that are fetched in a few requests.
_PREFETCHED_BYTES = 256 << 20
# Spark's INT96 times reach the year 9999, and nanoseconds only 2262.
_open = functools.partial(
    pq.ParquetFile, coerce_int96_timestamp_unit="us", page_checksum_verification=True
)


class Parquet(Columnar):
    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open(seekable=True) as stream:
            footer = pa.BufferReader(parquet_footer.read(stream))
            metadata = (parquet := _open(footer)).metadata
            leaves = map(parquet.schema.column, range(len(parquet.schema)))
            self._intervals = {
                leaf.name
                for leaf in leaves
                if leaf.converted_type == "INTERVAL" and leaf.path == leaf.name
            }
            self._take_schema(self._marked(pa.Table.from_batches([], parquet.schema_arrow)).schema)
            finer = pq.ParquetFile(footer, metadata=metadata).schema_arrow
            self._int96 = {
                field.name
                for field, other in zip(parquet.schema_arrow, finer, strict=True)
                if field != other
            }
            self._sizes = [
                max(metadata.row_group(i).total_byte_size, 0) + 1
                for i in range(metadata.num_row_groups)
            ]

    def read_alike(self, file: File, columns: list[str]) -> pa.Table | None:
        is_plain = (
            self._is_sized(columns)
            and not self._intervals
            and pa.timestamp("us") not in self.schema.types
        )  # INT96
        if not (is_plain and file.content and file.content.startswith(b"PAR1")):
            return None
        with file.open() as stream:
            parquet_footer.read(stream)
            parquet = _open(stream)
            if (
                parquet.schema_arrow != self.schema
                or parquet.metadata.num_rows * len(columns) > BATCH_BYTES // 8
            ):
                return None
            return parquet.read(columns, use_threads=False)

    def parts(self) -> list[tuple[int, int, int]]:
        # These sizes are before compression.
        limit = 0 if self.file.packing else 4 * self.options.split_bytes
        parts, start, size, total = [], 0, 0, sum(self._sizes)
        for end, group in enumerate(self._sizes, 1):
            size += group
            if (limit and size >= limit) or end == len(self._sizes):
                parts.append((start, end, self.file.size * size // total))
                start, size = end, 0
        return parts

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        prefetched = (
            not storage.is_local(self.file.path) and sum(self._sizes[start:end]) < _PREFETCHED_BYTES
        )
        # Otherwise buffered, so that one huge row group is not held whole.
        options = {
            "pre_buffer": prefetched,
            "buffer_size": max(min(1 << 20, BATCH_BYTES // (len(columns) + 1)), 8192),
        }
        with self.file.open(seekable=True) as stream:
            # One lock for two.
            source = stream if isinstance(stream, pa.NativeFile) else pa.PythonFile(stream, "r")
            parquet, groups = _open(source, **options), range(start, end)
            finer = (
                pq.ParquetFile(source, metadata=parquet.metadata, **options)
                if self._int96
                else None
            )
            rows = max(sum(parquet.metadata.row_group(i).num_rows for i in groups), 1)
            most = max(min(BATCH_ROWS, BATCH_BYTES // (8 * len(columns) + 1)), 1)
            decode = functools.partial(self._decoded, parquet, finer)
            if (
                len(columns) > 2 * _COLUMNS
                and rows > 2 * most
                and max(self._sizes[start:end]) > _HELD_BYTES
            ):
                batches = _in_strips(
                    decode, groups, columns, most if self._is_sized(columns) else min(most, 1024)
                )
            elif self._is_sized(columns):
                batches = decode(groups, columns, most, most)
            else:
                batches = decode(groups, columns, 16, min(most, _UNSIZED_ROWS))
            try:
                for table in bounded(batches):
                    reading.done += table.num_rows / rows
                    yield self._marked(table)
            except OSError:
                _check_not_encrypted(parquet, start, columns)
                raise

    def _marked(self, table: pa.Table) -> pa.Table:
        for i, field in enumerate(table.schema if self._intervals else ()):
            if field.name in self._intervals:
                table = table.set_column(
                    i, field.with_metadata({encodings.EXTENSION: encodings.INTERVAL}), table[i]
                )
        return encodings.unpacked_table(table)

    def _is_sized(self, columns: list[str]) -> bool:
        kinds = map(self.types.get, columns)
        return all(
            pa.types.is_primitive(kind) or pa.types.is_decimal(kind) or kind == pa.null()
            for kind in kinds
        )

    def _decoded(
        self, parquet: Any, finer: Any, groups: range, columns: list[str], size: int, most: int
    ) -> Iterator[pa.RecordBatch]:
        """Batches of `size` rows.

        If that is below `most`, it then follows how large the rows turn out to be.
        """
        times, adapts = [name for name in columns if name in self._int96], size < most
        in_nanoseconds = finer.iter_batches(size, groups, times) if times else None
        for batch in parquet.iter_batches(size, groups, columns):
            yield _with_nanoseconds(batch, next(in_nanoseconds)) if in_nanoseconds else batch
            if adapts:
                size = max(
                    min(16 * size, most, BATCH_BYTES * len(batch) // max(decoded_size(batch), 1)), 1
                )
                for each in filter(None, [parquet, finer]):
                    each.reader.set_batch_size(size)


def _with_nanoseconds(batch: pa.RecordBatch, finer: pa.RecordBatch) -> pa.RecordBatch:
    """With those of its INT96 columns that microseconds would cut short taken from `finer`."""
    for field, exact in zip(finer.schema, finer.columns, strict=True):
        # Far dates overflow alike in both.
        if not batch[field.name].cast(field.type, safe=False).equals(exact):
            try:
                batch[field.name].cast(field.type)
            except pa.ArrowInvalid:
                raise DataError(
                    f"column {field.name!r} has both nanoseconds and times outside the years 1678 "
                    "to 2261, "
                    "which no one type can hold"
                ) from None
            batch = batch.set_column(batch.schema.get_field_index(field.name), field, exact)
    return batch


def _in_strips(
    decode: Any, groups: range, columns: list[str], size: int
) -> Iterator[pa.RecordBatch]:
    """A wide table's batches.

    Each row group is decoded to temporary files some columns at a time.
    """
    for group in groups:
        with contextlib.ExitStack() as stack:
            files, count = [], 0
            for first in range(0, len(columns), _COLUMNS):
                files.append(file := stack.enter_context(tempfile.TemporaryFile()))
                count = 0
                for batch in decode([group], columns[first : first + _COLUMNS], size, size):
                    count += 1
                    # One each, as their types can differ.
                    with pa.ipc.new_stream(file, batch.schema) as writer:
                        writer.write_batch(batch)
                file.seek(0)
            for _ in range(count):
                batches = [batch for file in files for batch in pa.ipc.open_stream(file)]
                schema = pa.schema([field for batch in batches for field in batch.schema])
                yield pa.record_batch(
                    [column for batch in batches for column in batch.columns], schema=schema
                )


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
