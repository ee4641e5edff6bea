"""Arrow's Parquet writer, and the few types that it cannot write by itself."""

import json
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from beam_quantiles.columns import encodings


def storable(table: pa.Table) -> pa.Table:
    """Parquet has no unions, which become JSON, and no nanoseconds in an interval, which becomes a
    struct.
    """
    for i, field in enumerate(table.schema):
        if pa.types.is_interval(field.type):
            parts = encodings.interval_parts(array := table[i].combine_chunks())
            column = pa.StructArray.from_arrays(
                parts, ["months", "days", "nanoseconds"], mask=array.is_null()
            )
        elif pa.types.is_union(field.type):
            items = [
                None if item is None else json.dumps(item, default=str)
                for item in table[i].to_pylist()
            ]
            column = pa.json_().wrap_array(pa.array(items, pa.string()))
        else:
            continue
        table = table.set_column(i, field.name, column)
    return table


class ParquetWriter:
    """Arrow writes Parquet's own intervals as plain bytes, so their type is put back into the
    footer.
    """

    closed = False

    def __init__(self, stream: Any, schema: pa.Schema) -> None:
        self._stream, self._tail = stream, None
        self._intervals = [
            f.name
            for f in schema
            if encodings.extension(encodings.type_of(f)) == encodings.INTERVAL
        ]
        self._writer = pq.ParquetWriter(self if self._intervals else stream, schema)
        self.write_table = self._writer.write_table

    def write(self, data: bytes) -> None:
        (self._stream.write if self._tail is None else self._tail.extend)(data)

    def close(self) -> None:
        self._tail = tail = bytearray()  # type: ignore[assignment]
        self._writer.close()
        if self._intervals:
            start = len(tail) - 8 - int.from_bytes(tail[-8:-4], "little")
            footer = bytes(tail[start:-8])
            for name in map(str.encode, self._intervals):
                # In Thrift: a length of 12, the repetition, the name, and then field 6 with the
                # value 21.
                size = bytes(
                    [len(name)] if len(name) < 128 else [len(name) & 127 | 128, len(name) >> 7]
                )
                for element in (
                    b"\x15\x18\x15" + each + b"\x18" + size + name for each in (b"\0", b"\2")
                ):
                    footer = footer.replace(element + b"\0", element + b"\x25\x2a\0", 1)
            self._stream.write(
                bytes(tail[:start]) + footer + len(footer).to_bytes(4, "little") + b"PAR1"
            )
