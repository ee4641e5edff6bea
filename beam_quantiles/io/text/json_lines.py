"""JSON Lines: an object on each line. Its strings are read like the cells of a CSV file."""

import codecs
import dataclasses
import functools
import json
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.columns import sparse
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import arrow_array
from beam_quantiles.errors import DataError, about
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading
from beam_quantiles.io.text import arrow_json, cell_types, cells, json_values
from beam_quantiles.io.text.cell_types import CellType
from beam_quantiles.io.text.line_breaks import split_lines
from beam_quantiles.io.text.lines import Block, Fault, Faults, TextSource, table_of

_HEAD_BYTES = (1 << 18, 1 << 25)  # the head grows only if it has too few lines
_ENOUGH_LINES = 20
_ADVICE = "write one object on each line (JSON Lines)"
_MAY_OVERFLOW = r"\d[eE]\+?\d{3}|\d{200}"


class JsonLines(TextSource):
    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        for size in _HEAD_BYTES:
            head, is_all = self.head(size)
            if is_all or head.count(b"\n") > _ENOUGH_LINES:
                break
        if head.startswith(codecs.BOM_UTF8):
            self.data_start = len(codecs.BOM_UTF8)
        with about(file.path):
            sample = self._sample(head, is_all)
            limits.check_columns(len(sample.names))
        inferred = [self._infer(name, sample.raw(name)) for name in sample.names]
        settled = cell_types.share_conventions(inferred)
        self.cell_types = dict(zip(sample.names, settled, strict=True))

    def has_cells(self, name: str) -> bool:
        return True

    def changes_as_key(self, name: str) -> bool:
        """Its text may be that of lists, or of numbers among words."""
        return self.cell_types[name].kind == "text" or super().changes_as_key(name)

    def is_untyped(self, name: str) -> bool:
        cell_type = self.cell_types.get(name, cell_types.TEXT)
        return cell_type.quoted and cell_type.kind != "text" and super().is_untyped(name)

    def cell_type_of_copy(self, name: str) -> CellType:
        """A column that is only copied to the output keeps what JSON says, but for its times."""
        cell_type = self.cell_types[name]
        if cell_type.kind in cell_types.TIME_KINDS:
            return cell_type
        return cell_types.TEXT if cell_type.quoted else cell_types.JSON

    def parse(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        table = self._quickly(block, columns)
        return self._carefully(block, columns, reading) if table is None else table

    def _quickly(self, block: Block, columns: list[str]) -> pa.Table | None:
        """The block's table, or None if some row may be bad or is unusual."""
        is_nested = any(each.kind == "nested" for each in self.cell_types.values())
        if is_nested or any(name.endswith(RAW) for name in columns):
            return None
        of_strings = [name for name, each in self.cell_types.items() if each.quoted]
        parsed = arrow_json.parse(block.data, self.cell_types, of_strings)
        if parsed is None:
            return None

        arrays = {}
        faults: Faults = {}
        for name in columns:
            has_values = name in parsed.column_names and parsed[name].null_count < len(parsed)
            if has_values:
                arrays[name] = self._column_of_array(name, parsed[name].combine_chunks(), faults)
            else:
                arrays[name] = self._column(name, [None] * len(parsed), faults)
        if faults or any(array is None for array in arrays.values()):
            return None
        return table_of(arrays, len(parsed))

    def _column_of_array(self, name: str, array: pa.Array, faults: Faults) -> pa.Array | None:
        """What `_column` would give, or None if Arrow may have lost what that needs."""
        cell_type = self.cell_types[name]
        if array.type == pa.string():
            if cell_type.kind == "key":
                return cells.key_text(array, cell_type, self.options)
            arrays, new_faults = self.typed({name: array}, [name])
            faults |= new_faults
            return arrays[name]

        if array.type == pa.bool_():
            is_as_it_should_be = cell_type.kind == "bool" and not self.options.na_values
        elif cell_type.kind == "key":
            is_as_it_should_be = array.type == pa.int64() and not array.null_count
        else:
            is_as_it_should_be = _takes_plain_numbers(cell_type)
        if is_as_it_should_be:
            return array
        # Among floats, it does not tell 1 from 1.0.
        return None if array.type == pa.float64() else self._column(name, array.to_pylist(), faults)

    def _carefully(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        """The table of the block's good rows. The others are rejected."""
        lines = split_lines(block.data.decode())
        objects = self._objects_by_line(block, lines, reading)
        batch = Batch(list(objects.values()))

        late_columns = []
        if self.keeps_late_columns:
            suffix = RAW if self.copies_late_columns else ""
            late_columns = [name + suffix for name in batch.names if name not in self.cell_types]
        limits.check_columns(len(self.cell_types) + len(late_columns))

        arrays = {}
        faults: Faults = {}
        for name in columns + late_columns:
            values = batch.raw(name.removesuffix(RAW))
            if name.endswith(RAW):
                arrays[name] = json_values.as_cells(values)
            else:
                arrays[name] = self._column(name, values, faults)

        line_numbers = list(objects)
        for row, fault in sorted(faults.items()):
            line = line_numbers[row]
            bad_row = self.bad_row(block, line, lines[line].as_py(), fault)
            reading.reject(bad_row, self.advice(fault.column))
        return table_of(arrays, batch.num_rows, faults)

    def _sample(self, head: bytes, is_all: bool) -> Batch:
        if head.lstrip(codecs.BOM_UTF8 + b" \r\n\t").startswith(b"["):
            raise DataError(f"this is a JSON array; {_ADVICE}")
        data = head if is_all else head[: self.last_row_end(head)]
        trial = Reading(tolerant=True)
        objects = self._objects_by_line(Block(data, 0, is_all), split_lines(data.decode()), trial)
        if not objects:
            example = "".join(f" ({row.position} {row.reason})" for row in trial.bad_rows[:1])
            raise DataError(f"no line holds a JSON object{example}; {_ADVICE}")
        return Batch(list(objects.values()))

    def _infer(self, name: str, values: list[Any]) -> CellType:
        declared = self.options.types.get(name)
        nested_type = None if declared else json_values.nested_type(values)
        if nested_type is not None:
            return CellType("nested", nested_type)

        cell_type = cells.infer(json_values.as_cells(values), self.options, declared)
        num_present = sum(value is not None for value in values)
        num_strings = sum(isinstance(value, str) for value in values)
        if 2 * num_strings > num_present:
            return dataclasses.replace(cell_type, quoted=True)
        return cell_type.with_convention(".") if cell_type.kind == "number" else cell_type

    def _column(self, name: str, values: list[Any], faults: Faults) -> pa.Array:
        """Adds to `faults`, where a row has none yet."""
        cell_type = self.cell_types.get(name, cell_types.EMPTY)
        if cell_type.kind == "key":
            with about(f"column {name!r}"):
                return self._as_keys(values, cell_type)
        if cell_type.kind == "nested":
            return json_values.as_nested(name, values, cell_type.dtype, faults)
        if cell_type.kind == "empty":
            nested_type = json_values.nested_type(values)
            if nested_type is not None:
                return json_values.as_nested(name, values, nested_type, faults)
        if _takes_plain_numbers(cell_type) and bool not in set(map(type, values)):
            numbers = sparse.as_numbers(values)
            if numbers is not None:
                return numbers

        arrays, new_faults = self.typed({name: json_values.as_cells(values)}, [name])
        for row, fault in new_faults.items():
            faults.setdefault(row, fault)
        return arrays[name]

    def _as_keys(self, values: list[Any], cell_type: CellType) -> pa.Array:
        """JSON says what each is, so 1 and "1" are two keys."""
        if list in map(type, values):
            return arrow_array(values)
        as_keys = functools.partial(cells.key_text, cell_type=cell_type, options=self.options)
        return json_values.each_in_its_type(values, as_keys)

    def _objects_by_line(
        self,
        block: Block,
        lines: pa.Array,
        reading: Reading,
    ) -> dict[int, dict[str, Any]]:
        """Lines that hold anything else are rejected."""
        may_overflow = pc.any(pc.match_substring_regex(lines, _MAY_OVERFLOW)).as_py()
        decoder = json.JSONDecoder(
            object_pairs_hook=_with_distinct_fields,
            parse_float=_finite_float if may_overflow else None,
        )
        objects = {}
        for line, text in enumerate(pc.utf8_trim_whitespace(lines).to_pylist()):
            if not text:
                continue
            if len(text) > limits.NESTING and _is_too_deep(text):
                reading.reject(self.bad_row(block, line, text, Fault(limits.TOO_DEEP)))
                continue
            try:
                objects[line] = _decoded_object(decoder, text)
            except ValueError as error:
                fault = Fault(f"is not a JSON object ({getattr(error, 'msg', error)})")
                reading.reject(self.bad_row(block, line, lines[line].as_py(), fault))
        return objects


def _takes_plain_numbers(cell_type: CellType) -> bool:
    return cell_type.kind in ("number", "empty") and not cell_type.percent


def _decoded_object(decoder: json.JSONDecoder, text: str) -> dict[str, Any]:
    value, end = decoder.raw_decode(text)
    if end < len(text):
        raise ValueError("more follows it")
    if type(value) is not dict:
        raise ValueError(f"it is a {type(value).__name__}")
    if "\\ud" in text or "\\uD" in text:
        json.dumps(value, ensure_ascii=False).encode()  # fails on half a surrogate pair
    return value


def _is_too_deep(line: str) -> bool:
    if line.count("{") + line.count("[") <= limits.NESTING:
        return False
    without_strings = re.sub(r'"(?:[^"\\]++|\\.)*+"?', "", line)
    characters = np.frombuffer(without_strings.encode(), np.uint8)
    steps = np.isin(characters, list(b"{[")).astype(np.int8) - np.isin(characters, list(b"}]"))
    return bool(np.cumsum(steps[steps != 0]).max(initial=0) > limits.NESTING)


def _finite_float(text: str) -> float | str:
    """One that is too large stays text, and so becomes a bad cell."""
    number = float(text)
    return number if math.isfinite(number) else text


def _with_distinct_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise ValueError("it has a field twice")
    return fields
