"""An Avro file as a table: a row for each record, and a column for each of its fields."""

import contextlib
import io
import json
import lzma
import math
import zlib
from collections.abc import Iterator
from typing import Any

import fastavro
import pyarrow as pa

from beam_quantiles.errors import DataError, one_line
from beam_quantiles.io.avro import container, schema
from beam_quantiles.io.columnar import Columnar, bounded
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Extent, Reading, even_extents
from beam_quantiles.io.text import json_values

_ROWS_AT_ONCE = 256  # so few of Python's objects stay in the cache
_ONLY_COLUMN = "value"  # of a file whose values are not records
_MALFORMED = (
    *(ValueError, LookupError, TypeError, ArithmeticError, RecursionError, MemoryError, OSError),
    *(zlib.error, lzma.LZMAError, pa.ArrowException, fastavro.schema.SchemaParseException),
)


class Avro(Columnar):
    """It is split at the markers between its blocks."""

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        with file.open() as stream, _blaming("its header"):
            self._header = container.read_header(container.Counted(stream))
            self._record = _as_record(self._header.schema)
            named: dict[str, Any] = {}
            columns = schema.Columns(fastavro.parse_schema(self._record, named), named)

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

    def _records(self, stream: Any, start: int, end: int, reading: Reading) -> Iterator[list[Any]]:
        """The records of the blocks that start in a range of bytes, some at a time."""
        if start:
            first = container.next_start(stream, self._header, start, self.file.size)
            stream.seek(first)
        else:
            first = len(stream.read(self._header.size))
        counted = container.Counted(stream, first)
        blocks = container.blocks(counted, self._header, math.inf if end == self.file.size else end)
        block_schema = _block_schema(self._record)

        waiting: list[Any] = []
        num_records = 0
        while True:
            position = f"byte {counted.offset}" if start else f"record {num_records + 1}"
            with _blaming(f"the block that starts with {position}"):
                block = next(blocks, None)
                if block is None:
                    break
                waiting += _decoded(block, block_schema)
            num_records += block.num_records
            if not self.file.packing:
                reading.done = (block.end - start) / (end - start)
            if len(waiting) >= _ROWS_AT_ONCE:
                yield waiting
                waiting = []
        if waiting:
            yield waiting

    def _batch(self, records: list[Any], columns: list[str]) -> pa.RecordBatch:
        regular = [self.schema.field(name) for name in columns if name not in self._irregular]
        try:
            batch = pa.RecordBatch.from_struct_array(pa.array(records, pa.struct(regular)))
        except (pa.ArrowException, OverflowError) as error:
            name = next(field.name for field in regular if not _fits(records, field))
            raise DataError(f"column {name!r} has values of two types: {one_line(error)}") from None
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
    """A record of one field is stored as that field alone is."""
    if isinstance(file_schema, dict) and file_schema["type"] == "record":
        return file_schema
    field = {"name": _ONLY_COLUMN, "type": file_schema}
    return {"type": "record", "name": "beam_quantiles.Row", "fields": [field]}


def _block_schema(record: Any) -> Any:
    """A block's records are laid out as the items of an array are, so one call reads them all.

    The array is in a record, as fastavro would parse any other schema again for each block.
    """
    array = {"type": "array", "items": schema.with_plain_times(record)}
    fields = [{"name": "records", "type": array}]
    return fastavro.parse_schema(
        {"type": "record", "name": "_BeamQuantilesBlock", "fields": fields}
    )


def _decoded(block: container.Block, block_schema: Any) -> Any:
    if not block.num_records:
        return []
    array = io.BytesIO()
    fastavro.schemaless_writer(array, "long", block.num_records)
    array.write(block.data + b"\0")
    array.seek(0)
    fields: Any = fastavro.schemaless_reader(array, block_schema, None)
    records = fields["records"]
    if len(records) != block.num_records or array.read(1):
        raise ValueError("its records do not fill it")
    return records


def _fits(records: list[Any], field: pa.Field) -> bool:
    try:
        pa.array(records, pa.struct([field]))
    except (pa.ArrowException, OverflowError):
        return False
    return True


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
