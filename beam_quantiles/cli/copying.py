"""How the cells of text files are copied: they travel as `RAW` text, and get a type only if all of
them fit it.
"""

import collections
import json
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import apache_beam as beam
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import shapes
from beam_quantiles.errors import DataError
from beam_quantiles.io import markers
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW
from beam_quantiles.io.text import cells

# None for text. A column that is not listed first shows further down in JSON.
Specs = dict[str, cells.Spec | None]
Finding = tuple[str, Any]  # a column, and a type that a block of it has, or a word on that block


def survey(table: pa.Table, specs: Specs, options: ReadOptions) -> Iterator[Finding]:
    for name in (name.removesuffix(RAW) for name in table.column_names if name.endswith(RAW)):
        text, spec = table.column(name + RAW).combine_chunks(), specs.get(name, cells.JSON)
        if spec is None:
            continue
        typed = _from_json(text) if spec == cells.JSON else _from_cells(text, spec, options)
        yield name, "changes" if typed is None else typed.type
        if typed is not None and "int64" in str(typed.type) and _has(text, r"(^|[^.\d])\d{16}"):
            yield name, "large integers"


def restore(
    table: pa.Table,
    names: dict[str, str],
    specs: Specs,
    options: ReadOptions,
    found: Collection[Finding],
) -> pa.Table:
    """Puts the `RAW` columns in place of their typed twins, in the order and under the `names` of
    the output.
    """
    fields = dict(
        zip(table.column_names, zip(table.schema, table.columns, strict=True), strict=True)
    )
    findings = collections.defaultdict(set)
    for name, finding in found:
        findings[name].add(finding)
    for raw in [name for name in fields if name.endswith(RAW)]:
        (field, column), name = fields.pop(raw), raw.removesuffix(RAW)
        if (spec := specs.get(name, cells.JSON)) and (kind := _agreed(findings[name])) is not None:
            text = column.combine_chunks()
            if spec == cells.JSON:
                column = pa.array(_values(text), kind)
            else:
                column = cells.convert(text, spec, options)[0]
                column = markers.blanked(column, options.na_values) if options.na_values else column
        fields[name] = field.with_name(name).with_type(column.type), column
    order = [*names, *(name for name in fields if name not in names)]
    schema = pa.schema(
        [fields[name][0].with_name(names.get(name, name)) for name in order], table.schema.metadata
    )
    return pa.Table.from_arrays([fields[name][1] for name in order], schema=schema)


def _agreed(findings: set[Any]) -> pa.DataType | None:
    """The type of all blocks, if they have one that changes no value."""
    kinds = sorted((each for each in findings if isinstance(each, pa.DataType)), key=str)
    floats = {str(kind).count("double") for kind in kinds if kind != pa.null()}
    if "changes" in findings or not kinds or ("large integers" in findings and len(floats) > 1):
        return None
    try:
        if any(map(pa.types.is_temporal, kinds)):
            return kinds[0]  # cells widen by themselves
        kind = pa.unify_schemas(
            [pa.schema({"": kind}) for kind in kinds], promote_options="permissive"
        )[0].type
    except pa.ArrowException:
        return None
    return None if "struct<>" in str(kind) else kind


def _from_cells(text: pa.Array, spec: cells.Spec, options: ReadOptions) -> pa.Array | None:
    typed, bad = cells.convert(text, spec, options)
    return None if bad.any() or _has(text, r"^\s*(\+|-?0\d+\s*$)") else typed


def _from_json(text: pa.Array) -> pa.Array | None:
    try:
        values = _values(text)
        return (
            shapes.from_objects(values)
            if len(values) == len(text) and not _has(text, r"\de\+?\d{3}")
            else None
        )
    except (ValueError, DataError, RecursionError):
        return None


def _values(text: pa.Array) -> list[Any]:
    return list(json.loads(f"[{','.join(text.fill_null('null').to_pylist())}]"))


def _has(text: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


class Distinct(beam.CombineFn):
    def create_accumulator(self) -> set[Any]:
        return set()

    def add_input(self, accumulator: set[Any], element: Any) -> set[Any]:
        accumulator.add(element)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[set[Any]]) -> set[Any]:
        return set().union(*accumulators)

    def extract_output(self, accumulator: set[Any]) -> set[Any]:
        return accumulator
