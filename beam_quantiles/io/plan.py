"""Looks at the heads of the input files, and settles what table they make together.

Of many files only a sample is looked at. Workers hold each of the others to it as they read them.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa

from beam_quantiles.columns import encodings, types
from beam_quantiles.columns.batch import ORIGIN_FILE, ORIGIN_PART, ROW_NAMES
from beam_quantiles.errors import DataError, about, listing, unknown_column, warn
from beam_quantiles.io import files, formats, markers, settling, sharing
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import RAW, Reading, Source
from beam_quantiles.io.text import cells
from beam_quantiles.sketch import rollups


def look_at(
    found: Sequence[files.File],
    options: ReadOptions,
    needed: Iterable[str] = (),
    sampled: bool = True,
) -> tuple[list[Source], Sequence[files.File]]:
    """The sources of all files.

    Or those of a sample, if it has the `needed` columns, and then also every file.
    """
    if not (filled := [file for file in found if not _is_empty(file, len(found))]):
        raise DataError(f"{found[0].path}: the file is empty")
    if len(filled) < len(found):
        warn(
            "empty files are passed over: "
            f"{listing((f.path for f in found if _is_empty(f, len(found))), 3)}"
        )
    with ThreadPoolExecutor(8) as pool:
        sources = list(
            pool.map(
                lambda f: formats.inspect(f, options), sharing.sample(filled) if sampled else filled
            )
        )
    if len(sources) == len(filled):
        return sources, ()
    known = {name for source in sources for name in source.types} | {
        n for file in filled for n, _ in file.partitions
    }
    return (
        (sources, filled)
        if known >= {*needed, *options.types}
        else look_at(filled, options, sampled=False)
    )


class Plan:
    """The input files, and the schema that every batch is given unless its values need a wider
    type.
    """

    @classmethod
    def of(
        cls, found: Sequence[files.File], options: ReadOptions, needed: Iterable[str] = ()
    ) -> "Plan":
        return cls(*look_at(found, options, needed), options)

    def __init__(
        self, sources: list[Source], every: Sequence[files.File], options: ReadOptions
    ) -> None:
        """See `look_at`."""
        self.sources, self.options, self.is_sampled = sources, options, bool(every)
        self._paths, self._sizes = [file.path for file in every], [file.size for file in every]
        self.parts = (
            sharing.parts(self._sizes, options.split_bytes) if every else sharing.parts_of(sources)
        )
        self.names = list(dict.fromkeys(name for source in self.sources for name in source.types))
        first = self.sources[0]
        for source in self.sources[1:]:
            _check_related(source, first)
        self._partitions = settling.partition_columns(
            every or [source.file for source in self.sources], options
        )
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
            warn(
                "these options have no effect on input of this format: "
                f"{listing(idle)}, for {first.file.path}"
            )
        self.row_names = next(
            (source.row_names for source in self.sources if source.row_names), None
        )
        self._alike = all(source.types == first.types for source in self.sources[1:])
        self.schema, self.open_ended = pa.schema([]), False
        self._asked: tuple[set[str], set[str]] = set(), set()  # as numbers, and as keys
        self.used: list[str] | None = None  # where the other columns are only copied

    def types(self, numbers: Iterable[str] = ()) -> dict[str, pa.DataType]:
        """Each column's type in the first file that has values of it;
        see `select` for `numbers`.
        """
        kinds, numbers = dict.fromkeys(self.names, types.NULL), set(numbers)
        for source in reversed(self.sources):
            kinds |= {name: kind for name, kind in source.types.items() if kind != types.NULL}
            kinds |= {
                name: pa.string()
                for name, spec in source.specs.items()
                if spec.padded and name not in numbers
            }
        return kinds | {
            name: column.type
            for name, column in self._partitions.items()
            if kinds[name] == types.NULL
        }

    def text_specs(self) -> dict[str, cells.Spec | None]:
        """The columns that are cells of text in every file, each with its type if the files' heads
        agree on one.
        """
        specs: dict[str, cells.Spec | None] = {}
        held = [(source, source.types) for source in self.sources]
        for name in self.names:
            having = [source for source, kinds in held if name in kinds]
            if having and all(source.has_cells(name) for source in having):
                copied = (source.spec_of_copy(name) for source in having)
                shown = cells.share_conventions([spec for spec in copied if spec.kind != "empty"])
                agreed = (
                    len({(spec.kind, spec.convention, types.family(spec.type)) for spec in shown})
                    == 1
                )
                typed = agreed and not any(
                    spec.kind == "text" or spec.padded or spec.doubt for spec in shown
                )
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

        Whole numbers with leading zeros stay text unless they are among `numbers`. Each column in
        `raw` also gets a `RAW` copy. The cells of `keys` each keep their own type.
        """
        plan: Plan = copy.copy(self)
        plan._asked = set(numbers), set(keys)
        plan.sources = [source.apart() for source in self.sources]
        held = [source.types for source in plan.sources]
        fields = []
        for name in self.names if columns is None else columns:
            if name not in self._partitions and not any(name in kinds for kinds in held):
                raise unknown_column(name, self.names)
            having = [
                (source, kinds[name])
                for source, kinds in zip(plan.sources, held, strict=True)
                if name in kinds
            ]
            kind = plan._settled(name, having)
            fields.append((name, self._partitions[name].type if not having else kind))
        plan.schema = pa.schema([*fields, *((name + RAW, pa.string()) for name in raw)])
        plan.open_ended = columns is None
        return plan

    def read(self, number: int, reading: Reading) -> Iterator[pa.Table]:
        """The batches of one part."""
        for count, (file, path, source, table) in enumerate(
            self._tables(self.parts[number], reading)
        ):
            notes = {
                ORIGIN_FILE: path,
                ORIGIN_PART: f"{number} {count}",
                ROW_NAMES: self.row_names or "",
            }
            notes |= kept_metadata(table.schema) if self._alike else {}
            if not table.schema.equals(self.schema):
                with about(path):
                    table = self._conformed(table, file)
            if self.options.na_values:
                table = self._blanked(table, source)
            yield table.replace_schema_metadata(notes)

    def _settled(self, name: str, having: list[tuple[Source, pa.DataType]]) -> pa.DataType:
        numbers, keys = self._asked
        as_keys = name in keys and name not in numbers and name not in self.options.types
        return (as_keys and settling.settle_keys(name, having)) or settling.settle(
            name, having, name in numbers
        )

    def _columns_in(self, source: Source) -> list[str]:
        own = source.types
        return [name for name in self.schema.names if name.removesuffix(RAW) in own]

    def _tables(
        self, part: sharing.Part, reading: Reading
    ) -> Iterator[tuple[int, str, Source, pa.Table]]:
        """Each with its file's number and path, and what it was read as."""
        model = copy.copy(self.sources[0])
        for number in part.files:
            if not self.is_sampled:
                source = copy.copy(self.sources[number])  # a reader may keep notes on it
                columns, ranges = self._columns_in(source), [(part.start, part.end)]
            else:
                file = files.File(self._paths[number], self._sizes[number]).held()
                if (
                    part.end == 1
                    and (table := model.read_alike(file, self._columns_in(model))) is not None
                ):
                    yield number, file.path, model, table
                    continue
                source, columns = self._admitted(formats.inspect(file, self.options))
                ranges = [each[:2] for each in source.parts()[part.start :: part.end]]
            source.open_ended, source.copies = self.open_ended, self.used is not None
            for start, end in ranges:
                for table in copy.copy(source).read(start, end, columns, reading):
                    yield number, source.file.path, source, table

    def _admitted(self, source: Source) -> tuple[Source, list[str]]:
        """A file that was not in the sample, with its types settled beside those, and the columns
        to read of it.
        """
        _check_related(source, self.sources[0])
        own, known = dict(source.types), set(self.names)
        more = [name for name in own if name not in known] if self.open_ended else []
        for name in [*self._columns_in(source), *more]:
            if name.endswith(RAW):
                if not source.has_cells(name.removesuffix(RAW)):
                    raise DataError(
                        f"{source.file.path}: it is not text, as the files beside it are"
                    )
            elif name in source.specs or own[name] != self.sources[0].types.get(name):
                peers = [each.apart() for each in self.sources if name in each.types]
                self._settled(name, [(each, each.types[name]) for each in [*peers, source]])
                if (
                    source.specs.get(name) == cells.TEXT
                    and peers
                    and self.schema.field(name).type == pa.int64()
                ):
                    advice = f"pass --types {name}=text or --types {name}=number"
                    raise DataError(
                        f"{source.file.path}: only here column {name!r} has leading zeros; {advice}"
                    )
        copied = [
            name + RAW if self.used is not None and source.has_cells(name) else name
            for name in more
        ]
        return source, [*self._columns_in(source), *copied]

    def _conformed(self, table: pa.Table, file: int) -> pa.Table:
        read, columns = dict(zip(table.column_names, table.columns, strict=True)), {}
        for name, kind in zip(self.schema.names, self.schema.types, strict=True):
            if name in read:
                columns[name] = settling.widened(read.pop(name), kind)
            elif name.removesuffix(RAW) in self._partitions:
                columns[name] = pa.repeat(
                    self._partitions[name.removesuffix(RAW)][file].cast(kind), table.num_rows
                )
            else:
                columns[name] = pa.nulls(
                    table.num_rows, kind.storage_type if isinstance(kind, pa.OpaqueType) else kind
                )
        columns, notes = columns | read, {field.name: field.metadata for field in table.schema}
        fields = [
            pa.field(name, column.type, metadata=notes.get(name))
            for name, column in columns.items()
        ]
        return pa.Table.from_arrays(list(columns.values()), schema=pa.schema(fields))

    def _blanked(self, table: pa.Table, source: Source) -> pa.Table:
        """A typed column that is also copied keeps its marks in a `RAW` twin."""
        for i, field in enumerate(table.schema):
            wanted = not field.name.endswith(RAW) if self.used is None else field.name in self.used
            if wanted and len(table) and encodings.type_of(field) == field.type:
                if self.used is not None and not source.has_cells(field.name):
                    table = table.append_column(field.with_name(field.name + RAW), table[i])
                column = markers.blanked(table[i].combine_chunks(), self.options.na_values)
                table = table.set_column(
                    i, field.with_type(column.type).with_nullable(True), column
                )
        return table


def kept_metadata(schema: pa.Schema) -> dict[Any, Any]:
    """What stays true when columns are added. Spark's own schema, for one, would hide them."""
    return {
        key: value for key, value in (schema.metadata or {}).items() if key in (b"pandas", b"geo")
    }


def _check_related(source: Source, first: Source) -> None:
    if (
        source.types
        and first.types
        and rollups.holds_summaries(source.types) != rollups.holds_summaries(first.types)
    ):
        summaries, rows = (
            (source, first) if rollups.holds_summaries(source.types) else (first, source)
        )
        raise rollups.beside_rows(summaries.file.path, rows.file.path)
    if source.types and first.types and source.types.keys().isdisjoint(first.types):
        raise DataError(f"{source.file.path}: it has no column in common with {first.file.path}")


def _is_empty(file: files.File, among: int) -> bool:
    """A line break alone is what `WriteTable` writes where no row came."""
    return not file.size or (file.size == 1 < among and file.identified().magic == b"\n")
