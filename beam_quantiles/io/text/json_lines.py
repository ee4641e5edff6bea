"""JSON Lines: an object on each line. Its strings are read like the cells of a CSV file."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from beam_quantiles.core import limits
from beam_quantiles.core.errors import DataError, about
from beam_quantiles.core.table import sparse
from beam_quantiles.core.table.batch import Batch
from beam_quantiles.core.table.values import is_feature_type, is_list
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading
from beam_quantiles.io.text import cells
from beam_quantiles.io.text.lines import Block, TextSource, line_ends, may_have_changed, split_lines, without_rows

_Row = tuple[int, str, dict[str, Any]]  # its line, its text, and its fields


class JsonLines(TextSource):
    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        for size in (1 << 18, 1 << 25):
            head, whole = self.head(size)
            if whole or head.count(b"\n") > 20:
                break
        self.data_start = 3 * head.startswith(b"\xef\xbb\xbf")
        with about(file.path):
            if head.lstrip(b"\xef\xbb\xbf \r\n\t")[:1] == b"[":
                raise DataError("this is a JSON array; write one object on each line (JSON Lines)")
            block = Block(head if whole else head[: self.last_row_end(head)], 0, whole)
            if not (rows := list(self._rows(block, trial := Reading(True)))):
                first = "".join(f" ({row.position} {row.reason})" for row in trial.bad_rows[:1])
                raise DataError(f"no line holds a JSON object{first}; write one object on each line (JSON Lines)")
            self._names = list(Batch([fields for _, _, fields in rows]).names)
            limits.check_columns(len(self._names))
        self._nested: dict[str, pa.DataType] = {}
        self._strings: set[str] = set()
        for name in self._names:
            self._settle(name, [fields.get(name) for _, _, fields in rows])
        self.specs = dict(zip(self.specs, cells.share_conventions(list(self.specs.values())), strict=True))

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return {name: self._nested[name] if name in self._nested else self.specs[name].type for name in self._names}

    def has_cells(self, name: str) -> bool:
        return name in self._strings

    def quickly(self, block: Block, columns: list[str]) -> pa.Table | None:
        names = list(dict.fromkeys(name.removesuffix(RAW) for name in columns))
        if (table := self._by_arrow(block, names)) is None:
            return None
        text = {name: table.column(name).combine_chunks() for name in names if name in self._strings}
        arrays, faults = self.typed(text, [name for name in columns if name.removesuffix(RAW) in text])
        arrays = {name: arrays[name] if name in arrays else table.column(name) for name in columns}
        return None if faults else without_rows(arrays, table.num_rows, ())

    def carefully(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        names = list(dict.fromkeys(name.removesuffix(RAW) for name in columns))
        rows = list(self._rows(block, reading))
        batch = Batch([fields for _, _, fields in rows])
        late = [name for name in batch.names if name not in self._names] if self.open_ended else []
        limits.check_columns(len(self._names) + len(late))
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
        return without_rows({name: arrays[name] for name in columns + late}, len(rows), faults)

    def _settle(self, name: str, items: list[Any]) -> None:
        if kind := _nested_type(items):
            self._nested[name] = kind
            return
        present = [item for item in items if item is not None]
        self.specs[name] = spec = cells.infer(_as_cells(items), self.options, self.options.types.get(name))
        # Whole numbers that floats would round are kept as they are spelled, so that they can be copied.
        mixed = pa.types.is_floating(spec.type) and any(type(item) is int and abs(item) > 2**53 for item in present)
        if spec.kind in ("text", "time") or mixed or 2 * sum(isinstance(item, str) for item in present) > len(present):
            self._strings.add(name)
        elif spec.kind == "number":
            self.specs[name] = spec.settled(".")

    def _by_arrow(self, block: Block, names: list[str]) -> pa.Table | None:
        kinds = self.types
        schema = pa.schema([(name, pa.string() if name in self._strings else kinds[name]) for name in names])
        if not names or any(map(pa.types.is_map, schema.types)) or not (count := _count_plain_lines(block.data)):
            return None
        parsing = pyarrow.json.ParseOptions(schema, unexpected_field_behavior="infer" if self.open_ended else "ignore")
        reading = pyarrow.json.ReadOptions(block_size=max(len(block.data) // 4, 1 << 20))
        try:
            table = pyarrow.json.read_json(pa.BufferReader(block.data), reading, parsing)
        except pa.ArrowException:
            return None
        doubtful = table.num_rows != count or may_have_changed(table, block)
        return None if doubtful or set(table.column_names) - kinds.keys() else table

    def _rows(self, block: Block, reading: Reading) -> Iterator[_Row]:
        decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float)
        for line, text in enumerate(split_lines(block.data.decode()).to_pylist()):
            if not text.strip():
                continue
            if _is_too_deep(text):
                reading.reject(self.bad_row(block, line, text, ("", "", limits.TOO_DEEP)))
                continue
            try:
                if not isinstance(fields := decoder.decode(text), dict):
                    raise ValueError(f"it is a {type(fields).__name__}")
                if "\\ud" in text or "\\uD" in text:
                    json.dumps(fields, ensure_ascii=False).encode()  # fails on half a surrogate pair
            except ValueError as error:
                reading.reject(
                    self.bad_row(block, line, text, ("", "", f"is not a JSON object ({getattr(error, 'msg', error)})"))
                )
            else:
                yield line, text, fields


def _count_plain_lines(data: bytes) -> int:
    """The number of lines that are not blank, or 0 if Arrow must not see them, as nesting would overflow its stack.

    No valid JSON has `}` and then `{`, so nesting cannot go on over lines that all end and start with those.
    """
    edges = np.concatenate([[0], line_ends(data), [len(data)]])
    lines = pa.LargeStringArray.from_buffers(len(edges) - 1, pa.py_buffer(edges), pa.py_buffer(data))
    bare = pc.ascii_trim_whitespace(lines)
    count = np.count_nonzero(pc.binary_length(bare))
    if pc.sum(pc.and_(pc.starts_with(bare, "{"), pc.ends_with(bare, "}"))).as_py() != count:
        return 0
    opening = np.flatnonzero(np.frombuffer(data, np.uint8) | 32 == ord("{"))  # and `[`
    suspects = lines.filter(np.diff(opening.searchsorted(edges)) > limits.NESTING)
    return 0 if any(map(_is_too_deep, suspects.to_pylist())) else int(count)


def _is_too_deep(line: str) -> bool:
    if line.count("{") + line.count("[") <= limits.NESTING:
        return False
    marks = np.frombuffer(re.sub(r'"(?:[^"\\]++|\\.)*+"?', "", line).encode(), np.uint8) | 32
    marks = marks[(marks == ord("{")) | (marks == ord("}"))]
    return bool(np.cumsum(np.where(marks == ord("{"), 1, -1)).max(initial=0) > limits.NESTING)


def _float(text: str) -> float | str:
    """One that is too large stays text, and so becomes a bad cell."""
    return number if math.isfinite(number := float(text)) else text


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
