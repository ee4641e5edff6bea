"""`Scan`: reads some columns of the planned files, as batches that all have one schema."""

import copy
import dataclasses
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from beam_quantiles.columns import layouts
from beam_quantiles.columns.fields import columns_of
from beam_quantiles.columns.notes import ORIGIN_FILE, ORIGIN_PART, RESPELLED, ROW_NAMES, UNTYPED
from beam_quantiles.errors import DataError, about_file, unknown_column
from beam_quantiles.io import formats, input_parts, markers, settling
from beam_quantiles.io.files import File
from beam_quantiles.io.plan import Plan, check_letter_case, check_related, columns_by_path
from beam_quantiles.io.source import RAW, Reading, Source
from beam_quantiles.io.text import cell_types


class _Read(NamedTuple):
    """A table as one file gave it."""

    table: pa.Table
    file: int
    path: str
    source: Source  # which has read it


class Scan:
    """Some columns of a `Plan`'s files, with their types settled across those.

    Args:
        plan: The files.
        columns: Their names, or None for all.
        numbers: Columns that are numbers even if they have leading zeros.
        keys: Columns whose cells each keep their own type.
        raw: Columns that get a `RAW` copy.
        keeps_late_columns: Whether to read columns that first show further down, or in a file that
            was not looked at.
        keeps_zeros: Whether a late cell such as 007, among whole numbers, stays text.
        used: If some columns are only copied, those that are not.

    Attributes:
        schema: What every batch is given, unless its values need a wider type.
    """

    def __init__(
        self,
        plan: Plan,
        columns: Sequence[str] | None = None,
        *,
        numbers: Iterable[str] = (),
        keys: Iterable[str] = (),
        raw: Iterable[str] = (),
        keeps_late_columns: bool = False,
        keeps_zeros: bool = False,
        used: Sequence[str] | None = None,
    ) -> None:
        self.plan = copy.copy(plan)
        self.plan.sources = [source.copy() for source in plan.sources]
        self._numbers = set(numbers)
        self._keys = set(keys)
        self._keeps_late_columns = keeps_late_columns or columns is None
        self._keeps_zeros = keeps_zeros
        self._used = None if used is None else columns_of(used, set(plan.names))

        types_by_source = [(source, source.types) for source in self.plan.sources]
        _, first_types = types_by_source[0]
        self._files_are_alike = all(dtypes == first_types for _, dtypes in types_by_source)
        names = plan.names if columns is None else columns_of(columns, set(plan.names))
        if not self._files_are_alike:
            check_letter_case(names, columns_by_path(plan.sources))
        fields = []
        for name in names:
            holders = [
                (source, dtypes[name]) for source, dtypes in types_by_source if name in dtypes
            ]
            if holders:
                fields.append((name, self._settle(name, holders)))
            elif name in plan.partitions:
                fields.append((name, plan.partitions[name].type))
            else:
                raise unknown_column(name, plan.names)
        copies = [(name + RAW, pa.string()) for name in raw]
        self.schema = pa.schema(fields + copies)

    @property
    def respelled(self) -> set[str]:
        """The columns that the heads of the files show to be unfit for keys. See `RESPELLED`."""
        return {
            name
            for source in self.plan.sources
            for name in self.schema.names
            if source.is_respelled(name)
        }

    def read(self, part_number: int, reading: Reading) -> Iterator[pa.Table]:
        """The batches of one of the plan's parts. Each says in its metadata where it is from."""
        part = self.plan.parts[part_number]
        if isinstance(part, input_parts.FilePart):
            reads = self._read_file_part(part, reading)
        else:
            reads = self._read_share(part, reading)

        for batch_number, (table, file, path, source) in enumerate(reads):
            metadata = {
                ORIGIN_FILE: path,
                ORIGIN_PART: f"{part_number} {batch_number}",
                ROW_NAMES: self.plan.row_names or "",
                UNTYPED: json.dumps(self._untyped_columns(table, source)),
                RESPELLED: json.dumps(list(filter(source.is_respelled, table.schema.names))),
            }
            if self._files_are_alike:
                metadata |= lasting_metadata(table.schema)
            if not table.schema.equals(self.schema):
                with about_file(path):
                    table = self._conformed(table, file)
            if self.plan.options.na_values:
                table = self._blanked(table, source)
            yield table.replace_schema_metadata(metadata)

    def _settle(self, name: str, holders: settling.Holders) -> pa.DataType:
        is_number = name in self._numbers
        is_key = name in self._keys
        if name in self.plan.options.keys and not settling.are_words(name, holders):
            is_key = True
        if is_key and not is_number and name not in self.plan.options.types:
            dtype = settling.settle_as_keys(name, holders)
            if dtype is not None:
                return dtype
        dtype = settling.settle(name, holders, is_number)
        if self._keeps_zeros and name not in self.plan.options.types:
            settling.keep_zeros(name, holders)
        return dtype

    def _untyped_columns(self, table: pa.Table, source: Source) -> list[str]:
        """Those whose types are a guess: from the file's text, or from the names of its folders."""
        in_file = table.schema.names
        of_folders = self.plan.partitions.keys() - {*in_file, *self.plan.options.types}
        of_cells = [name for name in in_file if source.holds == "cells"]
        guessed = [name for name in of_cells if name not in self.plan.options.types]
        return [*guessed, *sorted(of_folders)]

    def _columns_in(self, source: Source) -> list[str]:
        dtypes = source.types
        return [name for name in self.schema.names if name.removesuffix(RAW) in dtypes]

    def _read_extent(
        self, source: Source, file: int, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[_Read]:
        reader = source.copy()  # it keeps notes on the extent that it reads
        reader.keeps_late_columns = self._keeps_late_columns
        reader.copies_late_columns = self._used is not None
        for table in reader.read(start, end, columns, reading):
            yield _Read(table, file, source.file.path, reader)

    def _read_file_part(self, part: input_parts.FilePart, reading: Reading) -> Iterator[_Read]:
        source = self.plan.sources[part.file]
        columns = self._columns_in(source)
        return self._read_extent(source, part.file, part.start, part.end, columns, reading)

    def _read_share(self, share: input_parts.Share, reading: Reading) -> Iterator[_Read]:
        model = self.plan.sources[0]
        for number in share.files:
            file = File(self.plan.paths[number], self.plan.sizes[number]).held()
            if share.num_shares == 1:
                table = model.read_alike(file, self._columns_in(model))
                if table is not None:
                    yield _Read(table, number, file.path, model)
                    continue

            source = formats.inspect(file, self.plan.options)
            columns = self._admit(source)
            for start, end, _ in source.parts()[share.number :: share.num_shares]:
                yield from self._read_extent(source, number, start, end, columns, reading)

    def _admit(self, source: Source) -> list[str]:
        """Settles the types of a file that was not in the sample. Returns the columns to read."""
        model = self.plan.sources[0]
        check_related(source, model)
        if source.types.keys() != model.types.keys():
            check_letter_case(self.schema.names, columns_by_path([*self.plan.sources, source]))
        dtypes = dict(source.types)
        known = set(self.plan.names)
        late_columns = []
        if self._keeps_late_columns:
            late_columns = [name for name in dtypes if name not in known]

        for name in [*self._columns_in(source), *late_columns]:
            if name.endswith(RAW):
                if not source.is_text:
                    raise DataError(
                        f"{source.file.path}: it is not text, as the files beside it are"
                    )
            elif name in source.cell_types or dtypes[name] != model.types.get(name):
                self._settle_beside_sample(source, name)

        if self._used is not None:
            late_columns = [name + RAW if source.is_text else name for name in late_columns]
        return [*self._columns_in(source), *late_columns]

    def _settle_beside_sample(self, source: Source, name: str) -> None:
        sample = [sampled.copy() for sampled in self.plan.sources if name in sampled.types]
        cell_type = source.cell_types.get(name)
        was_taken_for_numbers = bool(sample) and self.schema.field(name).type != pa.string()
        if cell_type and self._keeps_zeros and was_taken_for_numbers:
            source.cell_types[name] = dataclasses.replace(cell_type, padded=False)
        self._settle(name, [(holder, holder.types[name]) for holder in [*sample, source]])
        became_text = source.cell_types.get(name) == cell_types.TEXT
        if became_text and sample and self.schema.field(name).type == pa.int64():
            raise DataError(
                f"{source.file.path}: only here column {name!r} has leading zeros; "
                f"pass --types {name}=text or --types {name}=number"
            )

    def _conformed(self, table: pa.Table, file: int) -> pa.Table:
        """The table with the columns of the schema, and then any late ones."""
        unplaced = dict(zip(table.column_names, table.columns, strict=True))
        columns = {}
        for name, dtype in zip(self.schema.names, self.schema.types, strict=True):
            partition = self.plan.partitions.get(name.removesuffix(RAW))
            if name in unplaced and name.endswith(RAW):
                columns[name] = unplaced.pop(name)
            elif name in unplaced:
                columns[name] = self._widened(name, unplaced.pop(name), dtype)
            elif partition is not None:
                columns[name] = pa.repeat(partition[file].cast(dtype), table.num_rows)
            elif isinstance(dtype, pa.OpaqueType):
                columns[name] = pa.nulls(table.num_rows, dtype.storage_type)
            else:
                columns[name] = pa.nulls(table.num_rows, dtype)
        columns |= unplaced

        metadata = {field.name: field.metadata for field in table.schema}
        fields = [
            pa.field(name, column.type, metadata=metadata.get(name))
            for name, column in columns.items()
        ]
        return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))

    def _widened(self, name: str, column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
        """Marks and special values are matched in a float32's own width, so that comes first."""
        if column.type in (pa.float16(), pa.float32()) and column.type != dtype:
            if name in self._numbers and self._used is None:
                return column  # its summaries widen by themselves
            if self.plan.options.na_values and self._used is None:
                column = markers.blanked(column.combine_chunks(), self.plan.options.na_values)
        return settling.widened(column, dtype)

    def _blanked(self, table: pa.Table, source: Source) -> pa.Table:
        """With null for `na_values`. A column that is also copied keeps them in a `RAW` copy."""
        if not len(table):
            return table
        for i, field in enumerate(table.schema):
            if not self._is_used(field.name) or layouts.type_of(field) != field.type:
                continue
            if self._used is not None and not source.is_text:
                table = table.append_column(field.with_name(field.name + RAW), table[i])
            column = markers.blanked(table[i].combine_chunks(), self.plan.options.na_values)
            table = table.set_column(i, field.with_type(column.type).with_nullable(True), column)
        return table

    def _is_used(self, name: str) -> bool:
        return not name.endswith(RAW) if self._used is None else name in self._used


def lasting_metadata(schema: pa.Schema) -> dict[Any, Any]:
    """What stays true when columns are added. Spark's own schema, for one, would hide them."""
    metadata = schema.metadata or {}
    return {key: value for key, value in metadata.items() if key in (b"pandas", b"geo")}
