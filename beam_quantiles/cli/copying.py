"""Copies the cells of text files into the output as they were.

They travel as `RAW` text, beside the typed values of those columns that the transform needs.
Parquet needs types: there a column gets the one that its head shows, if a *survey* of the whole
input finds that every cell fits it. A value of JSON Lines keeps its own type, and in JSON Lines its
very spelling.
"""

import collections
import dataclasses
import json
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.columns import layouts, shapes
from beam_quantiles.columns.fields import columns_of
from beam_quantiles.errors import DataError
from beam_quantiles.io import markers, settling, writers
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import Plan
from beam_quantiles.io.scan import Scan
from beam_quantiles.io.source import RAW
from beam_quantiles.io.text import cells, json_values
from beam_quantiles.io.text.cell_types import JSON, CellType, matches
from beam_quantiles.steps import coders

# What each copied column may become; None for text. One that is not listed first shows further
# down in JSON.
_Candidates = dict[str, CellType | None]
# A column, and either the type that a block of it has or one of the two remarks below.
_Finding = tuple[str, Any]
_DOES_NOT_FIT = "does not fit"
_HAS_LARGE_INTEGERS = "has large integers"

_A_LONG_INTEGER = r"(^|[^.\d])\d{16}"
_A_PLUS_OR_ZEROS = r"^\s*(\+|-?0\d+\s*$)"
_A_LONG_EXPONENT = r"\de\+?\d{3}"


@dataclasses.dataclass(frozen=True)
class _Copies:
    """What a worker needs to know of them."""

    output_names: dict[str, str]
    candidates: _Candidates
    options: ReadOptions
    own_fields: set[str]  # nested fields that were read as columns, and that the output omits
    keeps_json: bool  # whether the output takes a value of JSON as it was written


class Copier:
    """The scans and steps of a command that adds columns to its input's rows.

    Attributes:
        scan: Reads the typed columns and the copies.
        survey_scan: Reads the copies that may get a type, if there are any.
    """

    def __init__(
        self, plan: Plan, numbers: Sequence[str], keys: Sequence[str], output: str
    ) -> None:
        needs_types = not writers.is_text(output)
        self._options = plan.options
        self._keeps_json = writers.format_of(output) == "jsonl"
        self._own_fields = plan.own_fields
        text_columns = plan.cell_types_of_copies()
        self._candidates: _Candidates = {}
        for name, cell_type in text_columns.items():
            if name in plan.own_fields:  # the copy of its column has it
                continue
            if plan.stays_text(name) or (cell_type == JSON and self._keeps_json):
                self._candidates[name] = None
            elif not (needs_types and name in numbers and cell_type != JSON):
                self._candidates[name] = cell_type
                if name in keys and cell_type and cell_type.kind == "number":
                    self._candidates[name] = dataclasses.replace(cell_type, kind="key")

        used = columns_of([*numbers, *keys], set(plan.names))
        self.scan = Scan(
            plan,
            [name for name in plan.names if name in used or name not in self._candidates],
            numbers=numbers,
            keys=keys,
            raw=self._candidates,
            keeps_late_columns=True,
            used=used,
        )
        self.survey_scan = None
        to_survey = [name for name, cell_type in self._candidates.items() if cell_type]
        if needs_types and (to_survey or (plan.is_sampled and text_columns)):
            self.survey_scan = Scan(plan, [], raw=to_survey, keeps_late_columns=True, used=[])

        self._output_names = {name: name for name in plan.names if name not in plan.own_fields}
        if plan.row_names and not needs_types:
            self._output_names[plan.row_names] = ""  # as it was in the input

    def survey(self, table: beam.PCollection) -> beam.PCollection:
        """Combines what `survey_scan` reads into one set of findings."""
        findings = table | beam.FlatMap(_survey, self._candidates, self._options)
        return findings | beam.CombineGlobally(beam.combiners.ToSetCombineFn())

    def restore(self, findings: Any) -> beam.PTransform:
        """Puts the copies in the place of their typed columns. `findings` may be a side input."""
        copies = _Copies(
            self._output_names, self._candidates, self._options, self._own_fields, self._keeps_json
        )
        return beam.Map(_restore, copies, findings).with_output_types(coders.Table)


def _survey(table: pa.Table, candidates: _Candidates, options: ReadOptions) -> Iterator[_Finding]:
    for name in _copied_names(table):
        cell_type = candidates.get(name, JSON)
        if cell_type is None:
            continue
        text = _as_written(table.column(name + RAW))
        typed = _from_json(text) if cell_type == JSON else _from_cells(text, cell_type, options)
        if typed is None:
            yield name, _DOES_NOT_FIT
            continue
        yield name, typed.type
        if "int64" in str(typed.type) and matches(text, _A_LONG_INTEGER).any():
            yield name, _HAS_LARGE_INTEGERS


def _restore(table: pa.Table, copies: _Copies, findings: Collection[_Finding]) -> pa.Table:
    findings_by_column = collections.defaultdict(set)
    for name, finding in findings:
        findings_by_column[name].add(finding)

    output_names = copies.output_names
    fields = {field.name: field for field in table.schema}
    columns = {name: table[name] for name in fields if name not in copies.own_fields}
    for name in _copied_names(table):
        column = columns.pop(name + RAW)
        cell_type = copies.candidates.get(name, JSON)
        dtype = _agreed_type(findings_by_column[name])
        is_json = layouts.is_json(column.type)
        if cell_type and dtype is not None and not (is_json and copies.keeps_json):
            column = _typed(_as_written(column), cell_type, dtype, copies.options)
        elif is_json and not copies.keeps_json:
            column = json_values.unquoted(column.combine_chunks())
        columns[name] = column
        fields[name] = fields[name + RAW].with_type(column.type)

    order = list(dict.fromkeys([*output_names, *columns]))
    renamed = [fields[name].with_name(output_names.get(name, name)) for name in order]
    schema = pa.schema(renamed, table.schema.metadata)
    return pa.Table.from_arrays([columns[name] for name in order], schema=schema)


def _as_written(copy: pa.ChunkedArray) -> pa.Array:
    texts = copy.combine_chunks()
    return texts.storage if layouts.is_json(texts.type) else texts


def _copied_names(table: pa.Table) -> list[str]:
    return [name.removesuffix(RAW) for name in table.column_names if name.endswith(RAW)]


def _agreed_type(findings: set[Any]) -> pa.DataType | None:
    """The type of all blocks, if they have one that changes no value."""
    dtypes = sorted((each for each in findings if isinstance(each, pa.DataType)), key=str)
    if not dtypes or _DOES_NOT_FIT in findings:
        return None
    numbers_of_floats = {str(dtype).count("double") for dtype in dtypes if dtype != pa.null()}
    would_round = _HAS_LARGE_INTEGERS in findings and len(numbers_of_floats) > 1
    if would_round:
        return None
    if any(map(pa.types.is_temporal, dtypes)):
        return dtypes[0]  # any will do, as `_typed` converts times by their cell type
    try:
        dtype = settling.promoted(dtypes)
    except pa.ArrowException:
        return None
    return None if "struct<>" in str(dtype) else dtype  # Parquet has no struct without fields


def _typed(
    text: pa.Array, cell_type: CellType, dtype: pa.DataType, options: ReadOptions
) -> pa.Array:
    if cell_type == JSON:
        return pa.array(_json_values(text), dtype)
    column, _ = cells.convert(text, cell_type, options)
    return markers.blanked(column, options.na_values) if options.na_values else column


def _from_cells(text: pa.Array, cell_type: CellType, options: ReadOptions) -> pa.Array | None:
    """The cells in their type. None if one is bad, or would lose a plus sign or leading zeros."""
    typed, bad = cells.convert(text, cell_type, options)
    if layouts.is_as_written(typed.type):
        return None  # as keys, 1.10 and 1.1 are two
    if bad.any() or matches(text, _A_PLUS_OR_ZEROS).any():
        return None
    return typed


def _from_json(text: pa.Array) -> pa.Array | None:
    """The cells as parsed JSON. None unless each is one value, and Arrow can hold them all."""
    may_overflow = matches(text, _A_LONG_EXPONENT).any()
    try:
        values = _json_values(text)
        if len(values) != len(text) or may_overflow:
            return None
        return shapes.from_objects(values)
    except (ValueError, DataError, RecursionError):
        return None


def _json_values(text: pa.Array) -> list[Any]:
    listed = ",".join(text.fill_null("null").to_pylist())
    return list(json.loads(f"[{listed}]"))
