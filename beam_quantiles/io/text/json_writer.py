"""Arrow tables as JSON Lines. It is strict JSON: NaN is null, and an infinity is text."""

import json
import re
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import json_texts, layouts, sparse, types
from beam_quantiles.columns.values import is_list
from beam_quantiles.io.text import cell_text, json_objects
from beam_quantiles.kernels import segments

_ROWS_AT_ONCE = 16_384
_STRING_OR_WORD = re.compile(f"{json_objects.STRING}|NaN|-?Infinity")
_STRICT_WORDS = {"NaN": "null", "Infinity": '"Infinity"', "-Infinity": '"-Infinity"'}
_quoted = json.JSONEncoder(ensure_ascii=False).encode


class JsonLinesWriter:
    """Writes an object for each row."""

    num_escaped = 0  # as `CsvWriter` has

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream
        self._is_empty = True

    def write_table(self, table: pa.Table) -> None:
        for first in range(0, table.num_rows, _ROWS_AT_ONCE):
            rows = table.slice(first, _ROWS_AT_ONCE)
            columns = {
                name: layouts.column_of(rows, name).combine_chunks() for name in rows.column_names
            }
            self._stream.write(cell_text.as_lines(_objects(columns, rows.num_rows)))
            self._is_empty = False

    def close(self) -> None:
        if self._is_empty:
            self._stream.write(b"\n")  # Beam cannot store an empty file on S3


def _as_json(column: pa.Array) -> pa.Array:
    """The JSON text of each value."""
    if not layouts.is_interval(column.type):
        column = layouts.plain(column)
    dtype = column.type
    if layouts.is_json(dtype):
        texts = _strict(column.storage.cast(pa.string()))
    elif layouts.is_mixed(dtype):
        return layouts.with_parts_converted(column, _as_json)
    elif pa.types.is_union(dtype):
        texts = pa.array(
            [json.dumps(item, default=str) for item in column.to_pylist()], pa.string()
        )
    elif pa.types.is_struct(dtype):
        names = [field.name for field in dtype]
        texts = _objects(dict(zip(names, column.flatten(), strict=True)), len(column))
    elif pa.types.is_map(dtype):
        lengths, keys, items = sparse.map_entries(column)
        members = json_texts.joined(_strings(cell_text.of(keys)), ": ", _as_json(items))
        texts = json_texts.joined(
            "{", json_texts.between_commas(members, segments.offsets_of(lengths)), "}"
        )
    elif is_list(dtype):
        lengths = column.value_lengths().fill_null(0).to_numpy()
        texts = json_texts.lists(_as_json(column.flatten()), segments.offsets_of(lengths))
    elif pa.types.is_floating(dtype):
        texts = json_texts.of_floats(column)
    elif types.family(dtype) == "number" or pa.types.is_decimal(dtype):
        texts = column.cast(pa.string())
    else:
        texts = _strings(cell_text.of(column))
    return pc.if_else(column.is_null(nan_is_null=True), "null", texts)


def _objects(columns: dict[str, pa.Array], num_rows: int) -> pa.Array:
    pieces: list[Any] = [pa.repeat("{", num_rows)]
    for position, (name, column) in enumerate(columns.items()):
        separator = ", " if position else ""
        pieces += [f"{separator}{_quoted(name)}: ", _as_json(column)]
    return json_texts.joined(*pieces, "}")


def _strict(texts: pa.Array) -> pa.Array:
    """JSON texts on one line each, without the NaN and Infinity that Python writes."""
    texts = pc.replace_substring_regex(texts, r"[\r\n]", " ")
    may_be_lax = pc.match_substring_regex(texts, "NaN|Infinity").fill_null(False)
    mended = [
        _STRING_OR_WORD.sub(_as_strict, text) for text in texts.filter(may_be_lax).to_pylist()
    ]
    return pc.replace_with_mask(texts, may_be_lax, pa.array(mended, pa.string()))


def _as_strict(match: re.Match[str]) -> str:
    return _STRICT_WORDS.get(match[0], match[0])


def _strings(texts: pa.Array) -> pa.Array:
    needs_escapes = pc.match_substring_regex(texts, r'["\\\x00-\x1f]').fill_null(False)
    escaped = pa.array(map(_quoted, texts.filter(needs_escapes).to_pylist()), pa.string())
    return pc.replace_with_mask(json_texts.joined('"', texts, '"'), needs_escapes, escaped)
