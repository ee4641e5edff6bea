"""Looks at the heads of the input files, to learn what table they make together.

Of many files only a sample is looked at. Workers check each of the others against that sample.
"""

from collections.abc import Collection, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from beam_quantiles.columns import fields, types
from beam_quantiles.errors import DataError, listing, unknown_column, warn
from beam_quantiles.io import formats, input_parts, settling
from beam_quantiles.io.contents import summaries_beside_rows
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Source
from beam_quantiles.io.text import cell_types
from beam_quantiles.io.text.cell_types import CellType

_PACKED = (".gz", ".bz2", ".zst")
_EMPTY_PACKED_BYTES = 128  # at most, with the name that gzip stores
_SEARCHED_BYTES = 256 << 20  # beyond the heads of all files, for a column that is named


class Heads(NamedTuple):
    sources: list[Source]  # the files that were looked at
    sampled_from: Sequence[File]  # all files if those are only a sample, and else none


def look_at(
    files: Sequence[File],
    options: ReadOptions,
    needed: Collection[str] = (),
    may_sample: bool = True,
) -> Heads:
    """Inspects a sample of the files, or all of them if the sample lacks a `needed` column."""
    empty_paths = [file.path for file in files if _is_empty(file, len(files))]
    if len(empty_paths) == len(files):
        raise DataError(f"{files[0].path}: the file is empty")
    if empty_paths:
        warn(f"empty files are passed over: {listing(empty_paths, 3)}")
        skipped = set(empty_paths)
        files = [file for file in files if file.path not in skipped]

    chosen = input_parts.sample(files) if may_sample else files
    with ThreadPoolExecutor(8) as pool:
        sources = list(pool.map(lambda file: formats.inspect(file, options), chosen))
    known = {name for source in sources for name in source.types}
    known |= {key for file in files for key, _ in file.partitions}
    lacking = {*fields.columns_of(needed, known), *options.types, *options.keys} - known
    if len(sources) < len(files):
        return look_at(files, options, needed, False) if lacking else Heads(sources, files)

    for source in sources:
        if lacking:
            source.look_for(lacking, _SEARCHED_BYTES // len(sources))
            lacking -= source.types.keys()
    return Heads(sources, ())


class Plan:
    """The input files, and the columns that they have together. A `Scan` reads some of those.

    Attributes:
        sources: The files that were looked at.
        is_sampled: Whether there are others.
        paths: Of all files, if it is sampled.
        sizes: Likewise.
        parts: What one worker reads at a time.
        names: Of all columns.
        partitions: The columns that key=value folders give, with a value for each file.
        row_names: The column that only labels the rows, if there is one.
        own_fields: Those of the names that are fields, taken out of their nested columns.
    """

    def __init__(self, heads: Heads, options: ReadOptions) -> None:
        self.options = options
        self.sources = heads.sources
        self.is_sampled = bool(heads.sampled_from)
        # Plain lists, as they are sent to every worker.
        self.paths = [file.path for file in heads.sampled_from]
        self.sizes = [file.size for file in heads.sampled_from]
        self.parts: Sequence[input_parts.FilePart | input_parts.Share]
        if self.is_sampled:
            self.parts = input_parts.shares(self.sizes, options.split_bytes)
        else:
            self.parts = input_parts.file_parts(self.sources)
        for source in self.sources[1:]:
            check_related(source, self.sources[0])

        all_files = heads.sampled_from or [source.file for source in self.sources]
        self.partitions = settling.partition_columns(all_files, options)
        in_files = [name for source in self.sources for name in source.types]
        self.names = list(dict.fromkeys([*in_files, *self.partitions]))
        self.row_names = next(filter(None, (source.row_names for source in self.sources)), None)
        self.own_fields = {name for source in self.sources for name in source.own_fields}
        self._check_options()

    def types(self, numbers: Iterable[str] = ()) -> dict[str, pa.DataType]:
        """Each column's type in the first file that has values of it.

        Whole numbers with leading zeros are text, unless they are among `numbers`.
        """
        numbers = set(numbers)
        dtypes = dict.fromkeys(self.names, pa.null())
        for source in reversed(self.sources):
            dtypes |= {name: dtype for name, dtype in source.types.items() if dtype != pa.null()}
            for name, cell_type in source.cell_types.items():
                if cell_type.padded and name not in numbers:
                    dtypes[name] = pa.string()
        for name, column in self.partitions.items():
            if dtypes[name] == pa.null():
                dtypes[name] = column.type
        return dtypes

    def cell_types_of_copies(self) -> dict[str, CellType | None]:
        """For each column that only text files have: the type that they agree on, or None."""
        types_by_source = [(source, source.types) for source in self.sources]
        agreed = {}
        for name in self.names:
            holders = [source for source, dtypes in types_by_source if name in dtypes]
            if holders and all(source.is_text for source in holders):
                agreed[name] = _agreed([_as_copied(source, name) for source in holders])
        return agreed

    def stays_text(self, name: str) -> bool:
        """Whether its cells are copied as text even if they are used as numbers."""
        for source in self.sources:
            cell_type = source.cell_types.get(name, cell_types.TEXT)
            if cell_type.padded or cell_type.percent:
                return True
        return False

    def _check_options(self) -> None:
        for name in (*self.options.types, *self.options.keys):
            if name not in self.names:
                raise unknown_column(name, self.names)
        used = {
            "fields",
            "keys",
            *(name for source in self.sources for name in source.options_used),
        }
        if self.partitions:
            used.add("types")
        idle = [name for name in self.options.given() if name not in used]
        if idle:
            warn(
                "these options have no effect on input of this format: "
                f"{listing(idle)}, for {self.sources[0].file.path}"
            )


def check_related(source: Source, first: Source) -> None:
    """Refuses two files that cannot be parts of one table."""
    if not source.types or not first.types:
        return
    if source.is_table_of_summaries and not first.is_table_of_summaries:
        raise summaries_beside_rows(source.file.path, first.file.path)
    if first.is_table_of_summaries and not source.is_table_of_summaries:
        raise summaries_beside_rows(first.file.path, source.file.path)
    if source.types.keys().isdisjoint(first.types) and not (source.is_sparse and first.is_sparse):
        check_letter_case(first.types, columns_by_path([first, source]))
        raise DataError(f"{source.file.path}: it has no column in common with {first.file.path}")


def columns_by_path(sources: Iterable[Source]) -> list[tuple[str, Iterable[str]]]:
    return [(source.file.path, source.types) for source in sources]


def check_letter_case(names: Iterable[str], files: Sequence[tuple[str, Iterable[str]]]) -> None:
    """Refuses a column that another file has only in another letter case.

    Each file is given as its path and its columns.
    """
    holders: dict[str, dict[str, list[str]]] = {}  # the paths, by lower case and by spelling
    for path, columns in files:
        for name in columns:
            holders.setdefault(name.casefold(), {}).setdefault(name, []).append(path)
    for name in names:
        paths_by_spelling = holders.get(name.casefold(), {})
        own_paths = paths_by_spelling.get(name)
        for other, paths in paths_by_spelling.items():
            if own_paths and set(paths).isdisjoint(own_paths):
                raise DataError(
                    f"the column {name!r} of {own_paths[0]} is {other!r} in {paths[0]}; "
                    "give it one name in all files"
                )


def _as_copied(source: Source, name: str) -> CellType:
    return cell_types.JSON if source.holds == "JSON" else source.cell_types[name]


def _agreed(in_each_file: list[CellType]) -> CellType | None:
    shown = cell_types.share_conventions([each for each in in_each_file if each.kind != "empty"])
    ways = {(each.kind, each.convention, types.family(each.dtype)) for each in shown}
    is_text = any(each.kind == "text" or each.padded or each.ambiguous_cell for each in shown)
    return shown[0] if len(ways) == 1 and not is_text else None


def _is_empty(file: File, num_files: int) -> bool:
    if file.size == 1 and num_files > 1:
        return file.identified().magic == b"\n"  # what `WriteTable` writes where no row came
    may_unpack_to_nothing = file.size <= _EMPTY_PACKED_BYTES and file.path.endswith(_PACKED)
    if may_unpack_to_nothing and num_files > 1:
        return not file.identified().magic
    return file.size == 0
