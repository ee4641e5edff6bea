"""JSON Lines: an object on each line. Its strings are read like the cells of a CSV file."""

import dataclasses
import itertools
import json
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.columns import shapes, sparse
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import is_list, is_single_type
from beam_quantiles.errors import DataError, about
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading
from beam_quantiles.io.text import cells
from beam_quantiles.io.text.cells import Spec
from beam_quantiles.io.text.lines import Block, TextSource, split_lines, without_rows

_SCALARS = {int, float, bool, type(None)}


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
            if not (
                rows := self._rows(block, split_lines(block.data.decode()), trial := Reading(True))
            ):
                first = "".join(f" ({row.position} {row.reason})" for row in trial.bad_rows[:1])
                raise DataError(
                    f"no line holds a JSON object{first}; "
                    "write one object on each line (JSON Lines)"
                )
            limits.check_columns(len((batch := Batch(list(rows.values()))).names))
        specs = [self._infer(name, batch.raw(name)) for name in batch.names]
        self.specs = dict(zip(batch.names, cells.share_conventions(specs), strict=True))

    def has_cells(self, name: str) -> bool:
        return True

    def spec_of_copy(self, name: str) -> Spec:
        spec = self.specs[name]
        return spec if spec.kind in cells.TIMES else cells.TEXT if spec.quoted else cells.JSON

    def parse(self, block: Block, columns: list[str], reading: Reading) -> pa.Table:
        rows = self._rows(block, lines := split_lines(block.data.decode()), reading)
        batch, arrays, faults = Batch(list(rows.values())), {}, dict[int, Any]()
        late = [name for name in batch.names if name not in self.specs] if self.open_ended else []
        limits.check_columns(len(self.specs) + len(late))
        for name in columns + [name + RAW * self.copies for name in late]:
            items = batch.raw(name.removesuffix(RAW))
            arrays[name] = (
                _as_cells(items) if name.endswith(RAW) else self._column(name, items, faults)
            )
        numbers = list(rows)
        for i, fault in sorted(faults.items()):
            reading.reject(
                self.bad_row(block, numbers[i], lines[numbers[i]].as_py(), fault),
                self.advice(fault[0]),
            )
        return without_rows(arrays, len(rows), faults)

    def _infer(self, name: str, items: list[Any]) -> Spec:
        present = [item for item in items if item is not None]
        if name not in self.options.types and (kind := _nested_type(present)):
            return Spec("nested", kind)
        spec = cells.infer(_as_cells(items), self.options, self.options.types.get(name))
        if 2 * sum(isinstance(item, str) for item in present) > len(present):
            return dataclasses.replace(spec, quoted=True)
        return spec.settled(".") if spec.kind == "number" else spec

    def _column(self, name: str, items: list[Any], faults: dict[int, Any]) -> pa.Array:
        spec = self.specs.get(name, cells.EMPTY)
        if spec.kind == "empty" and (
            kind := _nested_type([item for item in items if item is not None])
        ):
            spec = Spec("nested", kind)
        if spec.kind == "nested":
            return _as_nested(name, items, spec.type, faults)
        if spec.kind == "key":
            return self._as_keys(items, spec)
        plain = spec.kind in ("number", "empty") and bool not in set(map(type, items))
        if plain and (numbers := sparse.as_numbers(items)) is not None:
            return numbers
        arrays, found = self.typed({name: _as_cells(items)}, [name])
        faults |= found | faults
        return arrays[name]

    def _as_keys(self, items: list[Any], spec: Spec) -> pa.Array:
        """JSON says what each is, so 1 and "1" are two keys."""
        kinds = {int: 1, float: 2, bool: 3}
        codes = np.array(
            [
                kinds.get(type(item), 0) * (type(item) is not int or abs(item) < 2**63)
                for item in items
            ],
            "i1",
        )
        words, *others = (list(itertools.compress(items, codes == code)) for code in range(4))
        return cells.mixed(
            codes, [cells.key_words(_as_cells(words), spec, self.options), *map(pa.array, others)]
        )

    def _rows(self, block: Block, lines: pa.Array, reading: Reading) -> dict[int, dict[str, Any]]:
        """The objects, by line."""
        huge = pc.any(pc.match_substring_regex(lines, r"\d[eE]\+?\d{3}|\d{200}")).as_py()
        decode, rows = (
            json.JSONDecoder(
                object_pairs_hook=_object, parse_float=_float if huge else None
            ).raw_decode,
            {},
        )
        for line, text in enumerate(pc.utf8_trim_whitespace(lines).to_pylist()):
            if not text:
                continue
            if len(text) > limits.NESTING and _is_too_deep(text):
                reading.reject(self.bad_row(block, line, text, ("", "", limits.TOO_DEEP)))
                continue
            try:
                fields, end = decode(text)
                if type(fields) is not dict or end < len(text):
                    raise ValueError(
                        "more follows it" if end < len(text) else f"it is a {type(fields).__name__}"
                    )
                if "\\ud" in text or "\\uD" in text:
                    # Fails on half a surrogate pair.
                    json.dumps(fields, ensure_ascii=False).encode()
                rows[line] = fields
            except ValueError as error:
                fault = f"is not a JSON object ({getattr(error, 'msg', error)})"
                reading.reject(self.bad_row(block, line, lines[line].as_py(), ("", "", fault)))
        return rows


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
    """Strings as they are, and other values as JSON."""
    if not items or not set(map(type, items)) <= _SCALARS:
        return pa.array(
            [item if isinstance(item, str | None) else _dumps(item) for item in items], pa.string()
        )
    text = pc.split_pattern(pa.array([json.dumps(items)[1:-1]]), ", ").flatten()
    return pc.if_else(pc.equal(text, "null"), None, text)


_dumps = json.JSONEncoder(ensure_ascii=False).encode


def _nested_type(present: list[Any]) -> pa.DataType | None:
    """For a column that is mostly objects, or lists of numbers. Any other nesting is text."""
    nested = [item for item in present if isinstance(item, list | dict)]
    if not nested or 2 * len(nested) < len(present):
        return None
    inner = [
        value for item in nested for value in (item.values() if isinstance(item, dict) else item)
    ]
    kind = pa.int64() if all(type(value) is not float for value in inner) else pa.float64()
    if isinstance(nested[0], dict):
        return pa.json_() if sparse.as_numbers(inner) is None else pa.map_(pa.string(), kind)
    while inner and all(isinstance(value, list | None) for value in inner) and any(inner):
        inner = [value for item in inner for value in item or ()]
    return (
        pa.list_(kind)
        if 2 * sum(type(value) in _SCALARS for value in inner) >= len(inner)
        else None
    )


def _as_nested(name: str, items: list[Any], kind: pa.DataType, faults: dict[int, Any]) -> pa.Array:
    def converted(values: list[Any]) -> pa.Array | None:
        if not all(isinstance(value, (list if is_list(kind) else dict) | None) for value in values):
            return None
        if kind == pa.json_():
            return kind.wrap_array(_as_cells(values))
        try:
            array = shapes.from_objects(values)
        except DataError:
            return None
        if array.null_count == len(array) or not any(values):
            return pa.array(values, kind)
        leaf = array.type.item_type if pa.types.is_map(array.type) else array.type
        while is_list(leaf):
            leaf = leaf.value_type
        return array if is_single_type(leaf) else None

    if (array := converted(items)) is None:
        what = (
            "an object"
            if kind == pa.json_()
            else f"{'a list' if is_list(kind) else 'an object'} of numbers"
        )
        for i in (i for i, item in enumerate(items) if converted([item]) is None):
            faults.setdefault(i, (name, _dumps(items[i]), f"is not {what}"))
        array = converted([None if i in faults else item for i, item in enumerate(items)])
    if array is None:
        raise DataError(f"column {name!r} mixes values that no one type can hold")
    return array
