"""The formats that tables are written in, by the ending of a file's name."""

import contextlib
import gzip
import io
import os
from collections.abc import Iterable
from typing import BinaryIO, cast

import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.io.parquet_writer import ParquetWriter
from beam_quantiles.io.text.csv_writer import CsvWriter
from beam_quantiles.io.text.json_writer import JsonLinesWriter
from beam_quantiles.io.tfrecord.writer import TfRecordWriter

ROW_GROUP = 1 << 17
ENDINGS = ".parquet; or in .csv, .tsv, .jsonl or .tfrecord, which .gz may follow"
_FORMATS = {
    ".parquet": "parquet",
    ".csv": "csv",
    ".tsv": "tsv",
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".tfrecord": "tfrecord",
    ".tfrecords": "tfrecord",
}
_DELIMITERS = {"csv": ",", "tsv": "\t"}
_GZIP = ".gz"
_GZIP_LEVEL = 1  # the usual 6 would take most of a job's time

_Writer = CsvWriter | JsonLinesWriter | ParquetWriter | TfRecordWriter


def split_ending(path: str) -> tuple[str, str]:
    """As `os.path.splitext` does, but `.csv.gz` is one ending."""
    stem, ending = os.path.splitext(path)
    if ending.lower() != _GZIP:
        return stem, ending
    stem, inner_ending = os.path.splitext(stem)
    return stem, inner_ending + ending


def format_of(path: str) -> str | None:
    _, ending = split_ending(path.lower())
    return None if ending == f".parquet{_GZIP}" else _FORMATS.get(ending.removesuffix(_GZIP))


def names_a_table(path: str) -> bool:
    return format_of(path) is not None


def is_text(path: str) -> bool:
    """Whether its cells have no types."""
    return format_of(path) in _DELIMITERS


def needs_one_schema(path: str) -> bool:
    """Whether a column must have the same type in all rows."""
    return format_of(path) in ("parquet", "tfrecord")


def write(
    path: str,
    stream: BinaryIO,
    schema: pa.Schema,
    tables: Iterable[pa.Table],
    raw_cells: bool = False,
) -> int:
    """Writes to `stream`, in the format that `path` names. Returns the number of escaped cells."""
    with contextlib.ExitStack() as stack:
        if path.lower().endswith(_GZIP):
            packing = gzip.GzipFile("", "wb", _GZIP_LEVEL, stream, mtime=0)
            stream = cast(BinaryIO, stack.enter_context(packing))
        writer = _writer(format_of(path), stream, schema, raw_cells)
        for table in tables:
            writer.write_table(table)
        writer.close()
    return writer.num_escaped


def write_whole(path: str, table: pa.Table) -> int:
    """Likewise for one table, without a pipeline."""
    stream = io.BytesIO()
    num_escaped = write(path, stream, table.schema, map(pa.table, table.to_batches(ROW_GROUP)))
    storage.write(path, stream.getvalue())
    return num_escaped


def _writer(
    format_name: str | None, stream: BinaryIO, schema: pa.Schema, raw_cells: bool
) -> _Writer:
    if format_name in _DELIMITERS:
        return CsvWriter(stream, schema.names, _DELIMITERS[format_name], raw_cells)
    if format_name == "jsonl":
        return JsonLinesWriter(stream)
    if format_name == "tfrecord":
        return TfRecordWriter(stream)
    return ParquetWriter(stream, schema)
