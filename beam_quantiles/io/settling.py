"""One type for each column of several files."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from beam_quantiles.columns import layouts, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import is_list
from beam_quantiles.errors import MIXED_COLUMN, DataError, about_file, data_error
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Source
from beam_quantiles.io.text import cell_types, cells
from beam_quantiles.io.text.cell_types import CellType

Holders = list[tuple[Source, pa.DataType]]  # the files that have a column, with its type in each
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"


def settle(name: str, holders: Holders, as_number: bool) -> pa.DataType:
    """Returns the column's type, and tells the text files how to read it.

    Whole numbers with leading zeros make it text, and so does a typed file in which it is text,
    unless it is wanted `as_number`.
    """
    if any(is_list(dtype) for _, dtype in holders):
        holders = [(source, source.read_as_lists(name) or dtype) for source, dtype in holders]
    text_files = [source for source, _ in holders if name in source.cell_types]
    settled = cell_types.share_conventions([source.cell_types[name] for source in text_files])
    typed = [dtype for source, dtype in holders if name not in source.cell_types]
    is_text = any(cell_type.padded for cell_type in settled) or any(map(layouts.is_text, typed))
    if is_text and not as_number:
        settled = [cell_types.TEXT] * len(settled)
    _check_percentages(name, holders)
    for source, cell_type in zip(text_files, settled, strict=True):
        with about_file(source.file.path):
            cell_type.check_unambiguous(name)
        source.cell_types[name] = cell_type

    common = pa.null()
    first_path = ""  # of a file with values
    for source, dtype in holders:
        if name in source.cell_types:
            dtype = source.cell_types[name].dtype
        if common == pa.null():
            first_path = source.file.path
        try:
            common = _common_type(common, dtype)
        except (DataError, pa.ArrowException):
            advice = f"; pass --types {name}=text or --types {name}=number" if text_files else ""
            raise DataError(
                f"column {name!r} is {common} in {first_path} but {dtype} in "
                f"{source.file.path}{advice}"
            ) from None

    # A file whose head has no value in the column is read like the first that has.
    shown = [cell_type for cell_type in settled if cell_type.kind != "empty"]
    for source in text_files:
        if shown and source.cell_types[name].kind == "empty":
            source.cell_types[name] = dataclasses.replace(shown[0], padded=False)
    return common


def settle_as_keys(name: str, holders: Holders) -> pa.DataType | None:
    """Tells text files to read the column as keys. None if they read it as they did."""
    text_files = [source for source, _ in holders if source.is_text]
    kinds = {source.cell_types[name].kind for source in text_files}
    guessed = {source.cell_types[name].kind for source in text_files if source.holds == "cells"}
    if not kinds or "nested" in kinds or guessed & {"time", "clock", "bool"}:
        return None

    dtype = pa.int64()
    if kinds & {"text", *cell_types.TIME_KINDS}:
        dtype = pa.string()
    elif "bool" in kinds:
        dtype = pa.bool_()
    elif any(source.cell_types[name].dtype == pa.float64() for source in text_files):
        dtype = pa.float64()
    for source in text_files:
        source.cell_types[name] = CellType("key", dtype, source.cell_types[name].convention)
    return dtype


def are_words(name: str, holders: Holders) -> bool:
    """Whether the column is cells of text that are read as they are written in any case."""
    if any(source.holds != "cells" for source, _ in holders):
        return False
    in_each_file = [source.cell_types[name] for source, _ in holders]
    return all(cell_type.kind == "text" or cell_type.padded for cell_type in in_each_file)


def keep_zeros(name: str, holders: Holders) -> None:
    """Tells text files that a late cell such as 007, in a column of whole numbers, stays text."""
    for source, _ in holders:
        cell_type = source.cell_types.get(name)
        if cell_type and (cell_type.kind == "empty" or pa.types.is_integer(cell_type.dtype)):
            source.cell_types[name] = dataclasses.replace(cell_type, keeps_zeros=True)


def widened(column: pa.ChunkedArray, dtype: pa.DataType) -> pa.ChunkedArray:
    """The column in the table's type, or as it is if that would change a value."""
    try:
        if column.type != dtype and _common_type(column.type, dtype) == dtype:
            return column.cast(dtype)
    except (DataError, pa.ArrowException):
        pass
    return column


def partition_columns(files: Sequence[File], options: ReadOptions) -> dict[str, pa.Array]:
    """For each key of the key=value folders, its value in each file."""
    columns = {}
    for name in dict.fromkeys(key for file in files for key, _ in file.partitions):
        values = [dict(file.partitions).get(name) for file in files]
        values = [None if value == _NULL_PARTITION else value for value in values]
        text = pa.array(values, pa.string())
        cell_type = cells.infer(text, options, options.types.get(name))
        typed, bad = cells.convert(text, cell_type, options)
        # Folders that are named apart must stay apart, as 7 and 07 or NA and null would not.
        joins_folders = (
            len(typed.unique()) < len(text.unique()) or typed.null_count > text.null_count
        )
        stays_text = cell_type.ambiguous_cell or bad.any() or joins_folders
        columns[name] = text if stays_text else typed
    return columns


def _check_percentages(name: str, holders: Holders) -> None:
    paths_by_percent = {
        source.cell_types.get(name, cell_types.TEXT).percent: source.file.path
        for source, dtype in holders
        if types.family(dtype) == "number"
    }
    if len(paths_by_percent) > 1:
        raise data_error(
            f"column {name!r} has percentages in {paths_by_percent[True]} but bare numbers in "
            f"{paths_by_percent[False]}, which may be shares",
            advice="write them alike",
            column=name,
            kind=MIXED_COLUMN,
        )


def _common_type(first: pa.DataType, second: pa.DataType) -> pa.DataType:
    if first == pa.null():
        return second
    if second in (first, pa.null()):
        return first
    if pa.types.is_dictionary(first):
        first = first.value_type
    if pa.types.is_dictionary(second):
        second = second.value_type
    if types.family(first) and types.family(second):
        return ValueType.of(first).common(ValueType.of(second)).arrow
    return promoted([first, second])


def promoted(dtypes: Sequence[pa.DataType]) -> pa.DataType:
    """What Arrow widens them all to. It raises its own error if there is no such type."""
    schemas = [pa.schema({"": dtype}) for dtype in dtypes]
    return pa.unify_schemas(schemas, promote_options="permissive")[0].type
