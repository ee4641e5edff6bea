"""JSON Lines: an object on each line.

Each value keeps the type that JSON gives it. Only in a column of numbers or times is a string read
further, as a cell of a CSV file would be.
"""

import codecs
import re
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.columns import fields, sparse
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import arrow_array
from beam_quantiles.errors import DataError, about_column, about_file
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading
from beam_quantiles.io.text import arrow_json, cell_types, cells, json_objects, json_values
from beam_quantiles.io.text.cell_types import CellType
from beam_quantiles.io.text.json_copies import Copies
from beam_quantiles.io.text.line_breaks import split_lines
from beam_quantiles.io.text.lines import Fault, Faults, TextBlock, TextSource, table_of

_HEAD_BYTES = (1 << 18, 1 << 25)  # the head grows only if it has too few lines
_ENOUGH_LINES = 20
_ADVICE = "write one object on each line (JSON Lines)"
_SAVED_RESULTS = re.compile(rb'{"format": "beam_quantiles\.(\w+)".*,\r?\n')  # their first line
_AS_THEY_ARE = ("text", "key")  # the kinds of column whose strings are not read further


class JsonLines(TextSource):
    holds = "JSON"

    def __init__(self, file: File, options: ReadOptions, start: bytes) -> None:
        super().__init__(file, options, start)
        for size in _HEAD_BYTES:
            head, is_all = self.head(size)
            if is_all or head.count(b"\n") > _ENOUGH_LINES:
                break
        if head.startswith(codecs.BOM_UTF8):
            self.data_start = len(codecs.BOM_UTF8)
        with about_file(file.path):
            if saved := _SAVED_RESULTS.match(head):
                raise DataError(f"it is a saved result ({saved[1].decode()}), and holds no rows")
            objects = self._objects_in_head(head, is_all)
            names = Batch(objects).names
            limits.check_columns(len(names))
        named = {
            name: fields.named(name, names)
            for name in (*options.types, *options.keys, *options.fields)
        }
        self.own_fields = {name: field for name, field in named.items() if field}

        # Without nulls, so that a field which few rows have costs only those.
        samples: dict[str, list[Any]] = {name: [] for name in self._batch_of(objects).names}
        for row in objects:
            for name, value in row.items():
                if value is not None:
                    samples[name].append(value)
        inferred = [self._infer(name, values or [None]) for name, values in samples.items()]
        settled = cell_types.share_conventions(inferred)
        self.cell_types = dict(zip(samples, settled, strict=True))
        self._of_strings = [name for name, values in samples.items() if str in map(type, values)]

    def _head_is_respelled(self, name: str, cell_type: CellType) -> bool:
        return name in self._of_strings and cell_type.kind not in ("text", "nested", "empty")

    def _loses_spelling(self, text: pa.Array, column: pa.Array) -> bool:
        return False  # numbers and booleans come that way too, so strings are noted before it

    def parse(self, block: TextBlock, columns: list[str], reading: Reading) -> pa.Table:
        table = self._quickly(block, columns)
        return self._carefully(block, columns, reading) if table is None else table

    def _quickly(self, block: TextBlock, columns: list[str]) -> pa.Table | None:
        """The block's table, or None if some row may be bad or is unusual."""
        is_nested = any(each.kind == "nested" for each in self.cell_types.values())
        if is_nested or self.own_fields:
            return None
        parsed = arrow_json.parse(block.data, self.cell_types, self._of_strings)
        if parsed is None:
            return None

        arrays = {}
        faults: Faults = {}
        columns_by_name = dict(zip(parsed.column_names, parsed.columns, strict=True))
        copies = None
        if _has_copies(columns):
            copies = Copies(split_lines(block.data.decode())[: len(parsed)])
        for name in columns:
            column = columns_by_name.get(name)
            if copies and name.endswith(RAW):
                arrays[name] = copies.column(name.removesuffix(RAW))
            elif column is not None and column.null_count < len(parsed):
                arrays[name] = self._column_of_array(name, column.combine_chunks(), faults)
            else:
                arrays[name] = pa.nulls(len(parsed), self._column(name, [None], faults).type)
        if faults or any(array is None for array in arrays.values()):
            return None
        return table_of(arrays, len(parsed))

    def _column_of_array(self, name: str, array: pa.Array, faults: Faults) -> pa.Array | None:
        """What `_column` would give, or None if Arrow may have lost what that needs."""
        cell_type = self.cell_types[name]
        if array.type == pa.string():
            if cell_type.kind in _AS_THEY_ARE:
                return array
            if cell_type.kind != "empty":
                self._respelled |= {name}
                return self._from_cells(name, array, faults)
        elif array.type == pa.bool_():
            if cell_type.kind in ("bool", "key"):
                return array
        elif _takes_plain_numbers(cell_type) or (cell_type.kind, array.type) == ("key", pa.int64()):
            return array
        # Among floats, it does not tell 1 from 1.0.
        return None if array.type == pa.float64() else self._column(name, array.to_pylist(), faults)

    def _carefully(self, block: TextBlock, columns: list[str], reading: Reading) -> pa.Table:
        """The table of the block's good rows. The others are rejected."""
        lines = split_lines(block.data.decode())
        objects = self._objects_by_line(block, lines, reading)
        line_numbers = list(objects)
        batch = self._batch_of(list(objects.values()))

        late_columns = []
        if self.keeps_late_columns:
            suffix = RAW if self.copies_late_columns else ""
            late_columns = [name + suffix for name in batch.names if name not in self.cell_types]
        limits.check_columns(len(self.cell_types) + len(late_columns))

        copies = None
        if _has_copies(columns + late_columns):
            good_lines = lines.take(pa.array(line_numbers, pa.int64()))
            copies = Copies(good_lines)

        arrays = {}
        faults: Faults = {}
        for name in columns + late_columns:
            if copies and name.endswith(RAW):
                arrays[name] = copies.column(name.removesuffix(RAW))
            else:
                arrays[name] = self._column(name, batch.raw(name), faults)

        for row, fault in sorted(faults.items()):
            line = line_numbers[row]
            self.reject(reading, block, line, lines[line].as_py(), fault, self.advice(fault.column))
        return table_of(arrays, batch.num_rows, faults)

    def _objects_in_head(self, head: bytes, is_all: bool) -> list[dict[str, Any]]:
        if head.lstrip(codecs.BOM_UTF8 + b" \r\n\t").startswith(b"["):
            raise DataError(f"this is a JSON array; {_ADVICE}")
        data = head if is_all else head[: self.last_row_end(head)]
        trial = Reading(tolerant=True)
        objects = self._objects_by_line(
            TextBlock(data, 0, is_all), split_lines(data.decode()), trial
        )
        if not objects:
            example = "".join(f" ({row.position} {row.reason})" for row in trial.bad_rows[:1])
            raise DataError(f"no line holds a JSON object{example}; {_ADVICE}")
        return list(objects.values())

    def _batch_of(self, objects: list[dict[str, Any]]) -> Batch:
        """It moves each of `own_fields` out of its column, and into one of its own."""
        for name, field in self.own_fields.items():
            for row in objects:
                row[name] = fields.taken_out(row, field)
        return Batch(objects)

    def _infer(self, name: str, values: list[Any]) -> CellType:
        declared = self.options.types.get(name)
        nested_type = None if declared else json_values.nested_type(values)
        if nested_type is not None:
            return CellType("nested", nested_type)
        numbers = None if declared else _plain_numbers(values)
        if numbers is not None and numbers.null_count < len(numbers):
            return CellType("number", numbers.type)
        return cells.infer(json_values.as_cells(values), self.options, declared)

    def _column(self, name: str, values: list[Any], faults: Faults) -> pa.Array:
        """Adds to `faults`, where a row has none yet."""
        cell_type = self.cell_types.get(name, cell_types.EMPTY)
        numbers = _plain_numbers(values) if _takes_plain_numbers(cell_type) else None
        if numbers is not None:
            return numbers
        if cell_type.kind == "empty":
            shown = self._infer(name, values)
            # Strings such as "" and "NA" are missing only where a number is needed.
            is_text = shown.kind == "empty" and cell_type.keeps_zeros
            cell_type = cell_types.TEXT if is_text else shown

        if cell_type.kind == "key" and list in map(type, values):
            with about_column(name):
                return arrow_array(values)
        if cell_type.kind == "key":
            return json_values.each_in_its_type(values)
        if self.options.types.get(name) == "text":
            return json_values.as_text(values)
        if cell_type.kind == "text":
            return json_values.as_strings(values)
        if cell_type.kind == "nested":
            return json_values.as_nested(name, values, cell_type.dtype, faults)

        if str in map(type, values):
            self._respelled |= {name}
        own_faults: Faults = {}
        column = self._from_cells(name, json_values.as_cells(values), own_faults)
        for row, fault in own_faults.items():
            [as_given] = json_values.as_text([values[row]]).to_pylist()
            faults.setdefault(row, fault._replace(value=as_given))
        return column

    def _from_cells(self, name: str, text: pa.Array, faults: Faults) -> pa.Array:
        arrays, new_faults = self.typed({name: text}, [name])
        for row, fault in new_faults.items():
            faults.setdefault(row, fault)
        return arrays[name]

    def _objects_by_line(
        self,
        block: TextBlock,
        lines: pa.Array,
        reading: Reading,
    ) -> dict[int, dict[str, Any]]:
        """Lines that hold anything else are rejected."""
        may_overflow = pc.any(pc.match_substring_regex(lines, json_objects.MAY_OVERFLOW)).as_py()
        decoder = json_objects.new_decoder(may_overflow)
        objects = {}
        for line, text in enumerate(pc.utf8_trim_whitespace(lines).to_pylist()):
            if not text:
                continue
            if len(text) > limits.NESTING and json_objects.is_too_deep(text):
                self.reject(reading, block, line, text, Fault(limits.TOO_DEEP))
                continue
            try:
                objects[line] = json_objects.decoded(decoder, text)
            except ValueError as error:
                fault = Fault(f"is not a JSON object ({getattr(error, 'msg', error)})")
                self.reject(reading, block, line, lines[line].as_py(), fault)
        return objects


def _has_copies(columns: list[str]) -> bool:
    return any(name.endswith(RAW) for name in columns)


def _takes_plain_numbers(cell_type: CellType) -> bool:
    return cell_type.kind in ("number", "empty") and not cell_type.percent


def _plain_numbers(values: list[Any]) -> pa.Array | None:
    """None unless all are numbers that one type holds, or null."""
    return None if bool in map(type, values) else sparse.as_numbers(values)
