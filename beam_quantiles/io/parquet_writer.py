"""Arrow's Parquet writer, and the few types that it cannot write by itself."""

import json
from typing import BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from beam_quantiles.columns import layouts


def storable(table: pa.Table) -> pa.Table:
    """Parquet lacks unions, which become JSON, and fine intervals, which become structs."""
    for i, field in enumerate(table.schema):
        if pa.types.is_interval(field.type):
            intervals = table[i].combine_chunks()
            column = pa.StructArray.from_arrays(
                layouts.interval_parts(intervals),
                ["months", "days", "nanoseconds"],
                mask=intervals.is_null(),
            )
        elif pa.types.is_union(field.type):
            items = table[i].to_pylist()
            texts = [None if item is None else json.dumps(item, default=str) for item in items]
            column = pa.json_().wrap_array(pa.array(texts, pa.string()))
        else:
            continue
        table = table.set_column(i, field.name, column)
    return table


class ParquetWriter:
    """Arrow's writer, which also keeps the type of Parquet's own intervals.

    Arrow has no way to write that type, up to version 26 at least. A column of intervals that was
    only copied would reach DuckDB or Spark as 12 bytes, so the type is put into the footer.
    """

    num_escaped = 0  # as `CsvWriter` has

    def __init__(self, stream: BinaryIO, schema: pa.Schema) -> None:
        self._interval_columns = [
            field.name
            for field in schema
            if layouts.extension(layouts.type_of(field)) == layouts.INTERVAL
        ]
        self._stream = stream
        self._valve = _Valve(stream)
        self._writer = pq.ParquetWriter(self._valve if self._interval_columns else stream, schema)

    def write_table(self, table: pa.Table) -> None:
        self._writer.write_table(table)

    def close(self) -> None:
        self._valve.is_holding = True
        self._writer.close()
        if not self._interval_columns:
            return
        # The last pages, the footer, its length, and the magic.
        tail = bytes(self._valve.held)
        footer_start = len(tail) - 8 - int.from_bytes(tail[-8:-4], "little")
        footer = tail[footer_start:-8]
        for name in self._interval_columns:
            footer = _with_interval_type(footer, name.encode())
        length = len(footer).to_bytes(4, "little")
        self._stream.write(tail[:footer_start] + footer + length + b"PAR1")


class _Valve:
    """Passes what is written on to a stream, until it is told to hold it back."""

    closed = False

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self.is_holding = False
        self.held = bytearray()

    def write(self, data: bytes) -> None:
        if self.is_holding:
            self.held.extend(data)
        else:
            self._stream.write(data)


def _with_interval_type(footer: bytes, name: bytes) -> bytes:
    """Edits the column's SchemaElement, which is in Thrift's compact protocol."""
    high_bits, low_bits = divmod(len(name), 128)
    name_length = bytes([low_bits | 128, high_bits] if high_bits else [low_bits])
    twelve_bytes_long = b"\x15\x18"
    converted_type_interval = b"\x25\x2a"
    end = b"\0"
    for repetition in (b"\x15\0", b"\x15\2"):  # required, or optional
        element = twelve_bytes_long + repetition + b"\x18" + name_length + name
        footer = footer.replace(element + end, element + converted_type_interval + end, 1)
    return footer
