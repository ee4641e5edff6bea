"""The formats that tables are written in, by the ending of a file's name."""

import io
import os
from typing import Any

import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.io.parquet_writer import ParquetWriter
from beam_quantiles.io.text.csv_writer import CsvWriter

ROW_GROUP = 1 << 17
_DELIMITERS = {".csv": ",", ".tsv": "\t"}


def is_text(path: str) -> bool:
    return _ending(path) in _DELIMITERS


def names_a_table(path: str) -> bool:
    return is_text(path) or _ending(path) == ".parquet"


def writer_for(
    path: str,
    stream: Any,
    schema: pa.Schema,
    raw_cells: bool = False,
) -> CsvWriter | ParquetWriter:
    """A writer to `stream`, in the format that `path` names."""
    if is_text(path):
        return CsvWriter(stream, schema.names, _DELIMITERS[_ending(path)], raw_cells)
    return ParquetWriter(stream, schema)


def write_whole(path: str, table: pa.Table) -> int:
    """Writes a table without a pipeline. Returns the number of cells that were escaped."""
    stream = io.BytesIO()
    writer = writer_for(path, stream, table.schema)
    for batch in table.to_batches(ROW_GROUP):
        writer.write_table(pa.table(batch))
    writer.close()
    storage.write(path, stream.getvalue())
    return writer.num_escaped


def _ending(path: str) -> str:
    return os.path.splitext(path)[1].lower()
