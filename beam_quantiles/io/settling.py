"""One type for each column of several files."""

import dataclasses
from collections.abc import Sequence

import pyarrow as pa

from beam_quantiles.columns import types
from beam_quantiles.errors import DataError, about
from beam_quantiles.io import files
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Source
from beam_quantiles.io.text import cells


def settle(name: str, having: list[tuple[Source, pa.DataType]], number: bool) -> pa.DataType:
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
            common, first = (
                _common(common, kind),
                first if common != types.NULL else source.file.path,
            )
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


def settle_keys(name: str, having: list[tuple[Source, pa.DataType]]) -> pa.DataType | None:
    """Tells text files to read the column as keys, unless it holds times or booleans."""
    texts = [source for source, _ in having if source.has_cells(name)]
    if not texts or any(
        source.specs[name].kind in ("time", "clock", "bool", "nested") for source in texts
    ):
        return None
    kind = (
        pa.int64()
        if all(source.specs[name].kind not in ("text", "span") for source in texts)
        else pa.string()
    )
    for source in texts:
        source.specs[name] = cells.Spec("key", kind, source.specs[name].convention)
    return kind


def _common(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    if a == b or types.NULL in (a, b):
        return b if a == types.NULL else a
    a, b = (kind.value_type if pa.types.is_dictionary(kind) else kind for kind in (a, b))
    if types.family(a) and types.family(b):
        return types.common_type(a, b)
    return pa.unify_schemas(
        [pa.schema([("", kind)]) for kind in (a, b)], promote_options="permissive"
    )[0].type


def widened(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray:
    """The column in the table's type, or as it is if that would change a value."""
    try:
        return (
            column
            if column.type == kind or _common(column.type, kind) != kind
            else column.cast(kind)
        )
    except (DataError, pa.ArrowException):
        return column


def partition_columns(found: Sequence[files.File], options: ReadOptions) -> dict[str, pa.Array]:
    """For each key of the key=value folders, its value in each file."""
    columns = {}
    for name in dict.fromkeys(name for file in found for name, _ in file.partitions):
        texts = [dict(file.partitions).get(name) for file in found]
        text = pa.array(
            [None if text == "__HIVE_DEFAULT_PARTITION__" else text for text in texts], pa.string()
        )
        spec = cells.infer(text, options, options.types.get(name))
        typed, bad = cells.convert(text, spec, options)
        # Folders that are named apart must stay apart, as 7 and 07 or NA and null would not.
        columns[name] = (
            text
            if spec.doubt
            or bad.any()
            or len(typed.unique()) < len(text.unique())
            or typed.null_count > text.null_count
            else typed
        )
    return columns
