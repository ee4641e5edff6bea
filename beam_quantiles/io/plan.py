"""Looks at the head of every input file once, and settles what table they make together."""

import copy
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import pyarrow as pa

from beam_quantiles.core.errors import DataError, about, listing, unknown_column, warn
from beam_quantiles.core.table import encodings, types
from beam_quantiles.core.table.batch import ORIGIN_FILE, ORIGIN_PART, ROW_NAMES
from beam_quantiles.io import files, formats, markers
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading, Source
from beam_quantiles.io.text import cells


class Part(NamedTuple):
    source: int
    start: int
    end: int
    size: int


def inspected(found: Sequence[files.File], options: ReadOptions) -> list[Source]:
    if not (filled := [file for file in found if file.size]):
        raise DataError(f"{found[0].path}: the file is empty")
    if len(filled) < len(found):
        warn(f"empty files are passed over: {listing((file.path for file in found if not file.size), 3)}")
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(lambda file: formats.inspect(file, options), filled))


class Plan:
    """The input files, and the schema that every batch is given unless its values need a wider type."""

    def __init__(self, sources: list[Source], options: ReadOptions) -> None:
        self.sources = sources
        self.options = options
        self.parts = [Part(i, *part) for i, source in enumerate(self.sources) for part in source.parts()]
        self.names = list(dict.fromkeys(name for source in self.sources for name in source.types))
        first = self.sources[0]
        for source in self.sources[1:]:
            if source.types and first.types and source.types.keys().isdisjoint(first.types):
                raise DataError(f"{source.file.path}: it has no column in common with {first.file.path}")
        self._partitions = _partition_columns([source.file for source in self.sources], options)
        self.names += [name for name in self._partitions if name not in self.names]
        for name in options.types.keys() - set(self.names):
            raise unknown_column(name, self.names)
        used = {name for source in self.sources for name in source.options_used} | (
            {"types"} if self._partitions else set()
        )
        if idle := [
            name
            for name, value in vars(options).items()
            if name not in used and value not in (getattr(ReadOptions(), name), [])
        ]:
            warn(f"these options have no effect on input of this format: {listing(idle)}")
        self.row_names = next((source.row_names for source in self.sources if source.row_names), None)
        self._alike = all(source.types == first.types for source in self.sources[1:])
        self.schema, self.open_ended = pa.schema([]), False
        self.used: list[str] | None = None  # where the other columns are only copied

    def types(self, numbers: Iterable[str] = ()) -> dict[str, pa.DataType]:
        """Each column's type in the first file that has values of it; see `select` for `numbers`."""
        kinds, numbers = dict.fromkeys(self.names, types.NULL), set(numbers)
        for source in reversed(self.sources):
            kinds |= {name: kind for name, kind in source.types.items() if kind != types.NULL}
            kinds |= {name: pa.string() for name, spec in source.specs.items() if spec.padded and name not in numbers}
        return kinds | {name: column.type for name, column in self._partitions.items() if kinds[name] == types.NULL}

    def text_specs(self) -> dict[str, cells.Spec | None]:
        """The columns that are cells of text in every file, each with its type if the files' heads agree on one."""
        specs: dict[str, cells.Spec | None] = {}
        held = [(source, source.types) for source in self.sources]
        for name in self.names:
            having = [source for source, kinds in held if name in kinds]
            if having and all(source.has_cells(name) for source in having):
                copied = (source.spec_of_copy(name) for source in having)
                shown = cells.share_conventions([spec for spec in copied if spec.kind != "empty"])
                agreed = len({(spec.kind, spec.convention, types.family(spec.type)) for spec in shown}) == 1
                typed = agreed and not any(spec.kind == "text" or spec.padded or spec.doubt for spec in shown)
                specs[name] = shown[0] if typed else None
        return specs

    def stays_text(self, name: str) -> bool:
        """Whether its cells are copied as text even if they are used as numbers."""
        specs = (source.specs.get(name, cells.TEXT) for source in self.sources)
        return any(spec.padded or (spec.quoted and spec.kind == "number") for spec in specs)

    def select(
        self,
        columns: Sequence[str] | None,
        numbers: Iterable[str] = (),
        raw: Iterable[str] = (),
        keys: Iterable[str] = (),
    ) -> "Plan":
        """The plan for some columns, or for all, those that first show further down included.

        Whole numbers with leading zeros stay text unless they are among `numbers`. Each column in `raw` also
        gets a `RAW` copy. The cells of `keys` each keep their own type.
        """
        plan, numbers = copy.copy(self), set(numbers)
        plan.sources = [copy.copy(source) for source in self.sources]
        for source in plan.sources:
            source.specs = dict(source.specs)
        held = [source.types for source in plan.sources]
        fields = []
        for name in self.names if columns is None else columns:
            if name not in self._partitions and not any(name in kinds for kinds in held):
                raise unknown_column(name, self.names)
            having = [(source, kinds[name]) for source, kinds in zip(plan.sources, held, strict=True) if name in kinds]
            as_keys = name in keys and name not in numbers and name not in self.options.types
            kind = (as_keys and _settle_keys(name, having)) or _settle(name, having, name in numbers)
            fields.append((name, self._partitions[name].type if not having else kind))
        plan.schema = pa.schema([*fields, *((name + RAW, pa.string()) for name in raw)])
        plan.open_ended = columns is None
        return plan

    def read(self, number: int, reading: Reading) -> Iterator[pa.Table]:
        """The batches of one part."""
        part = self.parts[number]
        source = copy.copy(self.sources[part.source])  # a reader may keep notes on it
        source.open_ended, source.copies = self.open_ended, self.used is not None
        own = source.types
        columns = [name for name in self.schema.names if name.removesuffix(RAW) in own]
        for count, table in enumerate(source.read(part.start, part.end, columns, reading)):
            notes = {ORIGIN_FILE: source.file.path, ORIGIN_PART: f"{number} {count}", ROW_NAMES: self.row_names or ""}
            notes |= kept_metadata(table.schema) if self._alike else {}
            if not table.schema.equals(self.schema):
                with about(source.file.path):
                    table = self._conformed(table, part.source)
            if self.options.na_values:
                table = self._blanked(table, source)
            yield table.replace_schema_metadata(notes)

    def _conformed(self, table: pa.Table, source: int) -> pa.Table:
        read, columns = dict(zip(table.column_names, table.columns, strict=True)), {}
        for name, kind in zip(self.schema.names, self.schema.types, strict=True):
            if name in read:
                columns[name] = _widened(read.pop(name), kind)
            elif name.removesuffix(RAW) in self._partitions:
                columns[name] = pa.repeat(self._partitions[name.removesuffix(RAW)][source].cast(kind), table.num_rows)
            else:
                columns[name] = pa.nulls(table.num_rows, kind.storage_type if isinstance(kind, pa.OpaqueType) else kind)
        columns, notes = columns | read, {field.name: field.metadata for field in table.schema}
        fields = [pa.field(name, column.type, metadata=notes.get(name)) for name, column in columns.items()]
        return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))

    def _blanked(self, table: pa.Table, source: Source) -> pa.Table:
        """A typed column that is also copied keeps its marks in a `RAW` twin."""
        for i, field in enumerate(table.schema):
            wanted = not field.name.endswith(RAW) if self.used is None else field.name in self.used
            if wanted and len(table) and encodings.type_of(field) == field.type:
                if self.used is not None and not source.has_cells(field.name):
                    table = table.append_column(field.with_name(field.name + RAW), table[i])
                column = markers.blanked(table[i].combine_chunks(), self.options.na_values)
                table = table.set_column(i, field.with_type(column.type).with_nullable(True), column)
        return table


def kept_metadata(schema: pa.Schema) -> dict[Any, Any]:
    """What stays true when columns are added. Spark's own schema, for one, would hide them."""
    return {key: value for key, value in (schema.metadata or {}).items() if key in (b"pandas", b"geo")}


def _settle(name: str, having: list[tuple[Source, pa.DataType]], number: bool) -> pa.DataType:
    """One type for a column of several files. Text files are told how to read it."""
    texts = [source for source, _ in having if name in source.specs]
    specs = cells.share_conventions([source.specs[name] for source in texts])
    if not number and any(spec.padded for spec in specs):
        specs = [cells.TEXT] * len(specs)
    for source, spec in zip(texts, specs, strict=True):
        with about(source.file.path):
            spec.check(name)
        source.specs[name] = spec
    common, first = types.NULL, ""
    for source, own in having:
        kind = source.specs[name].type if name in source.specs else own
        try:
            common, first = _common(common, kind), first if common != types.NULL else source.file.path
        except (DataError, pa.ArrowException):
            advice = f"; pass --types {name}=text or --types {name}=number" if texts else ""
            raise DataError(
                f"column {name!r} is {common} in {first} but {kind} in {source.file.path}{advice}"
            ) from None
    if model := next((spec for spec in specs if spec.kind != "empty"), None):
        for source in texts:
            if source.specs[name].kind == "empty":
                source.specs[name] = dataclasses.replace(model, padded=False)
    return common


def _settle_keys(name: str, having: list[tuple[Source, pa.DataType]]) -> pa.DataType | None:
    """Tells text files to read the column as keys, unless it holds times or booleans."""
    texts = [source for source, _ in having if source.has_cells(name)]
    if not texts or any(source.specs[name].kind in ("time", "clock", "bool", "nested") for source in texts):
        return None
    kind = pa.int64() if all(source.specs[name].kind not in ("text", "span") for source in texts) else pa.string()
    for source in texts:
        source.specs[name] = cells.Spec("key", kind, source.specs[name].convention)
    return kind


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or types.NULL in (a, b):
        return b if a == types.NULL else a
    a, b = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (a, b))
    if types.family(a) and types.family(b):
        return types.common_type(a, b)
    return pa.unify_schemas([pa.schema([("", kind)]) for kind in (a, b)], promote_options="permissive")[0].type


def _widened(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """The column in the table's type, or as it is if that would change a value."""
    try:
        return column if column.type == kind or _common(column.type, kind) != kind else column.cast(kind)
    except (DataError, pa.ArrowException):
        return column


def _partition_columns(found: list[files.File], options: ReadOptions) -> dict[str, pa.Array]:
    """For each key of the key=value folders, its value in each file."""
    columns = {}
    for name in dict.fromkeys(name for file in found for name, _ in file.partitions):
        texts = [dict(file.partitions).get(name) for file in found]
        text = pa.array([None if text == "__HIVE_DEFAULT_PARTITION__" else text for text in texts], pa.string())
        spec = cells.infer(text, options, options.types.get(name))
        typed, bad = cells.convert(text, spec, options)
        # Folders that are named apart must stay apart, as 7 and 07 or NA and null would not.
        columns[name] = (
            text
            if spec.doubt or bad.any() or len(typed.unique()) < len(text.unique()) or typed.null_count > text.null_count
            else typed
        )
    return columns
