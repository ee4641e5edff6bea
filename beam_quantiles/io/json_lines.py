"""JSON Lines: an object on each line. Its strings are read like the cells of a CSV file."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.json

from beam_quantiles.core import sparse
from beam_quantiles.core.errors import DataError, about
from beam_quantiles.core.tables import Batch
from beam_quantiles.core.values import is_feature_type, is_list
from beam_quantiles.io import cells
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading
from beam_quantiles.io.text import Block, TextSource, has_infinity, split_lines, without_rows

_Row = tuple[int, str, dict[str, Any]]  # its line, its text, and its fields


class JsonLines(TextSource):
    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        for size in (1 << 18, 1 << 25):
            head, whole = self.head(size)
            if whole or head.count(b"\n") > 20:
                break
        with about(file.path):
            if head.lstrip(b"\xef\xbb\xbf \r\n\t")[:1] == b"[":
                raise DataError("this is a JSON array; write one object on each line (JSON Lines)")
            block = Block(head if whole else head[: self.last_row_end(head)], 0, whole)
            if not (rows := list(self._rows(block, Reading(True)))):
                raise DataError("no line holds a JSON object; write one object on each line (JSON Lines)")
        self._nested: dict[str, pa.DataType] = {}
        self._strings: set[str] = set()
        self._names = list(Batch([fields for _, _, fields in rows]).names)
        for name in self._names:
            self._settle(name, [fields.get(name) for _, _, fields in rows])
        self.specs = dict(zip(self.specs, cells.share_conventions(list(self.specs.values())), strict=True))

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return {name: self._nested[name] if name in self._nested else self.specs[name].type for name in self._names}

    def has_cells(self, name: str) -> bool:
        return name in self._strings

    def parse(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        names = list(dict.fromkeys(name.removesuffix(RAW) for name in columns))
        if (table := self._by_arrow(block, names)) is not None:
            text = {name: table.column(name).combine_chunks() for name in names if name in self._strings}
            arrays, faults = self.typed(text, [name for name in columns if name.removesuffix(RAW) in text])
            if not faults:
                return without_rows({n: table.column(n) for n in names if n not in text} | arrays, table.num_rows, ())
        rows = list(self._rows(block, reading))
        batch = Batch([fields for _, _, fields in rows])
        late = [name for name in batch.names if name not in self._names] if self.open_ended else []
        items = {name: batch.raw(name) for name in names + late}
        open_kind = [
            name for name in items if name not in self._nested and self.specs.get(name, cells.EMPTY).kind == "empty"
        ]
        nested = {name: kind for name in open_kind if (kind := _nested_type(items[name]))} | self._nested
        text = {name: _as_cells(values) for name, values in items.items() if name not in nested}
        arrays, faults = self.typed(text, [name for name in columns + late if name not in nested])
        for name in (name for name in items if name in nested):
            arrays[name] = _as_nested(name, items[name], nested[name], faults)
        for i, fault in sorted(faults.items()):
            reading.reject(self.bad_row(block, *rows[i][:2], fault))
        return without_rows(arrays, len(rows), faults)

    def _settle(self, name: str, items: list[Any]) -> None:
        if kind := _nested_type(items):
            self._nested[name] = kind
            return
        present = [item for item in items if item is not None]
        self.specs[name] = spec = cells.infer(_as_cells(items), self.options, self.options.types.get(name))
        if spec.kind in ("text", "time") or 2 * sum(isinstance(item, str) for item in present) > len(present):
            self._strings.add(name)
        elif spec.kind == "number":
            self.specs[name] = spec.settled(".")

    def _by_arrow(self, block: Block, names: list[str]) -> pa.Table | None:
        kinds = self.types
        schema = pa.schema([(name, pa.string() if name in self._strings else kinds[name]) for name in names])
        if (
            not names
            or any(map(pa.types.is_map, schema.types))
            or not (block.data.isascii() or self.decoded(block).encode() == block.data)
        ):
            return None
        parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if self.open_ended else "ignore")
        reading = pyarrow.json.ReadOptions(block_size=max(len(block.data) // 4, 1 << 20))
        try:
            table = pyarrow.json.read_json(pa.BufferReader(block.data), reading, parsing)
        except pa.ArrowException:
            return None
        # A line that holds only `null` would come out as a row of missing values.
        doubtful = b"\nnull" in block.data or block.data.startswith(b"null") or any(map(has_infinity, table.columns))
        return None if doubtful or set(table.column_names) - kinds.keys() else table

    def _rows(self, block: Block, reading: Reading) -> Iterator[_Row]:
        decoder = json.JSONDecoder(object_pairs_hook=_object)
        for line, text in enumerate(split_lines(self.decoded(block)).to_pylist()):
            if not text.strip():
                continue
            try:
                if not isinstance(fields := decoder.decode(text), dict):
                    raise ValueError(f"it is a {type(fields).__name__}")
                if "\\ud" in text or "\\uD" in text:
                    json.dumps(fields, ensure_ascii=False).encode()  # fails on half a surrogate pair
            except (ValueError, RecursionError) as error:
                reading.reject(
                    self.bad_row(block, line, text, ("", "", f"is not a JSON object ({getattr(error, 'msg', error)})"))
                )
            else:
                yield line, text, fields


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        raise ValueError("it has a field twice")
    return fields


def _as_cells(items: list[Any]) -> pa.Array:
    return pa.array([item if isinstance(item, str | None) else json.dumps(item) for item in items], pa.string())


def _nested_type(items: list[Any]) -> pa.DataType | None:
    """The type of a column that is mostly lists of numbers, or objects of numbers. Any other nesting is text."""
    nested = [item for item in items if isinstance(item, list | dict)]
    if not nested or 2 * len(nested) < sum(item is not None for item in items):
        return None
    inner = [value for item in nested for value in (item.values() if isinstance(item, dict) else item)]
    if 2 * sum(isinstance(value, int | float | None) for value in inner) < len(inner):
        return None
    kind = pa.int64() if all(type(value) is not float for value in inner) else pa.float64()
    return pa.map_(pa.string(), kind) if isinstance(nested[0], dict) else pa.list_(kind)


def _as_nested(name: str, items: list[Any], kind: pa.DataType, faults: dict[int, Any]) -> pa.Array:
    def converted(values: list[Any]) -> pa.Array | None:
        if not all(isinstance(value, (list if is_list(kind) else dict) | None) for value in values):
            return None
        try:
            array = (
                sparse.to_arrow(Batch([{name: value} for value in values])).column(0).combine_chunks()
                if values
                else pa.nulls(0)
            )
        except (DataError, pa.ArrowException):
            return None
        if array.null_count == len(array) or not any(values):
            return pa.array(values, kind)
        return array if is_feature_type(array.type.item_type if pa.types.is_map(array.type) else array.type) else None

    if (array := converted(items)) is None:
        for i in (i for i, item in enumerate(items) if converted([item]) is None):
            faults.setdefault(
                i, (name, json.dumps(items[i]), f"is not {'a list' if is_list(kind) else 'an object'} of numbers")
            )
        array = converted([None if i in faults else item for i, item in enumerate(items)])
    if array is None:
        raise DataError(f"column {name!r} mixes values that no one type can hold")
    return array
