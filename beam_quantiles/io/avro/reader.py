"""An Avro file as a table: a row for each record, and a column for each of its fields."""

import contextlib
import decimal
import json
import lzma
import math
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import fastavro
import pyarrow as pa

from beam_quantiles.errors import DataError, one_line
from beam_quantiles.io.avro import container, schema
from beam_quantiles.io.avro.records import Decoder
from beam_quantiles.io.columnar import Columnar, bounded
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Extent, Reading, even_extents
from beam_quantiles.io.text import json_values

_LARGE_BLOCK = 1 << 20  # in bytes; its records may be large too, so they wait for no others
_ONLY_COLUMN = "value"  # of a file whose values are not records
_MALFORMED = (
    *(ValueError, LookupError, TypeError, ArithmeticError, RecursionError, MemoryError, OSError),
    *(zlib.error, lzma.LZMAError, pa.ArrowException, fastavro.schema.SchemaParseException),
)


class Avro(Columnar):
    """An Avro file. Workers split it at the sync markers between its blocks."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open() as stream, _blaming("its header"):
            self._header = container.read_header(container.Counted(stream))
            self._record = _as_record(schema.without_what_is_invalid(self._header.schema))
            named: dict[str, Any] = {}
            columns = schema.Columns(fastavro.parse_schema(self._record, named), named)

        self._columns = columns
        self._irregular = {name for name, dtype in columns.fields.items() if dtype is None}
        fields = []
        for name, dtype in columns.fields.items():
            if dtype is None:
                dtype = pa.json_() if name in columns.holds_objects else pa.string()
            fields.append(pa.field(name, dtype, metadata=columns.metadata.get(name)))
        self._set_schema(pa.schema(fields))

    def parts(self) -> list[Extent]:
        return even_extents(self.file, self.options.split_bytes)

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        with self.file.open() as stream:
            records = self._records(stream, start, end, reading)
            for table in bounded(self._batch(some, columns) for some in records):
                yield table.combine_chunks()

    def _records(
        self, stream: BinaryIO, start: int, end: int, reading: Reading
    ) -> Iterator[list[Any]]:
        """The records of the blocks that start in a range of bytes, some at a time."""
        if start:
            first = container.next_start(stream, self._header, start, self.file.size)
            stream.seek(first)
        else:
            first = len(stream.read(self._header.size))
        counted = container.Counted(stream, first)
        blocks = container.blocks(counted, self._header, math.inf if end == self.file.size else end)
        decoder = Decoder(self._record, self._columns)
        waiting: list[Any] = []
        num_records = 0
        while True:
            position = f"byte {counted.offset}" if start else f"record {num_records + 1}"
            with _blaming(f"the block that starts with {position}"):
                block = next(blocks, None)
                if block is None:
                    break
                for records in decoder.records(block):
                    waiting += records
                    if len(waiting) >= decoder.rows_at_once or len(block.data) > _LARGE_BLOCK:
                        yield waiting
                        waiting = []
            num_records += block.num_records
            if not self.file.packing:
                reading.done = (block.end - start) / (end - start)
        if waiting:
            yield waiting

    def _batch(self, records: list[Any], columns: list[str]) -> pa.RecordBatch:
        regular = [self.schema.field(name) for name in columns if name not in self._irregular]
        try:
            batch = pa.RecordBatch.from_struct_array(pa.array(records, pa.struct(regular)))
        except (pa.ArrowException, OverflowError):
            arrays = [_column(records, field) for field in regular]
            batch = pa.RecordBatch.from_arrays(arrays, schema=pa.schema(regular))

        for name in self._irregular.intersection(columns):
            values = [record[name] for record in records]
            batch = batch.append_column(name, _irregular(values, self.schema.field(name).type))
        return batch.select(columns)


@contextlib.contextmanager
def _blaming(part: str) -> Iterator[None]:
    try:
        yield
    except DataError:
        raise
    except EOFError:
        raise DataError(f"{part} is cut off") from None
    except _MALFORMED as error:
        raise DataError(f"{part} is damaged: {one_line(error)}") from None


def _as_record(file_schema: Any) -> Any:
    """Wraps any other schema in a record of one field, which Avro encodes alike."""
    if isinstance(file_schema, dict) and file_schema["type"] == "record":
        return file_schema
    field = {"name": _ONLY_COLUMN, "type": file_schema}
    return {"type": "record", "name": "beam_quantiles.Row", "fields": [field]}


def _column(records: list[Any], field: pa.Field) -> pa.Array:
    values = [record[field.name] for record in records]
    try:
        if pa.types.is_decimal256(field.type):
            return _wide_decimals(values, field.type)
        return pa.array(values, field.type)
    except (pa.ArrowException, OverflowError) as error:
        raise DataError(
            f"column {field.name!r} has a value that {field.type} cannot hold: {one_line(error)}"
        ) from None


def _wide_decimals(values: list[Any], dtype: pa.DataType) -> pa.Array:
    """BigQuery's BIGNUMERIC may have a 77th digit, which Arrow stores but will not convert."""
    with decimal.localcontext(prec=decimal.MAX_PREC):
        unscaled = [None if value is None else int(value.scaleb(dtype.scale)) for value in values]
    words = [
        None if each is None else each.to_bytes(32, "little", signed=True) for each in unscaled
    ]
    return pa.array(words, pa.binary(32)).view(dtype)


def _irregular(values: list[Any], dtype: pa.DataType) -> pa.Array:
    """Objects as JSON. Of other values each keeps its own type, or else becomes text."""
    as_json = json.loads(json.dumps(values, default=_as_text))
    if dtype == pa.json_():
        return json_values.as_json(as_json)
    return json_values.as_strings(as_json)


def _as_text(value: Any) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
