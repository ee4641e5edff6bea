"""Arrow has many layouts for the same values, and extension types.

This brings them to the few that we work on.
"""

import json
import uuid
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments

EXTENSION = b"ARROW:extension:name"  # in a field's metadata
# Our name for Parquet's months, days and milliseconds, which Arrow reads as bytes.
INTERVAL = "parquet.interval"
_UNVIEWED = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary()}
# What the first part of each of our two kinds of union is called.
_AS_WRITTEN = "as written"
_MIXED = "mixed"
_DAY = 86_400 * 10**9  # in nanoseconds
_MOST_DAYS = 106_751  # that an int64 of nanoseconds holds


class _Period(NamedTuple):
    """One of pandas' frequencies. Period n starts at `length * n + offset` of NumPy's `unit`."""

    unit: str
    arrow_unit: str
    length: int = 1
    offset: int = 0


_PERIODS = {
    "Y-DEC": _Period("Y", "D"),
    "Q-DEC": _Period("M", "D", length=3),
    "M": _Period("M", "D"),
    "W-SUN": _Period("D", "D", length=7, offset=-10),
    "h": _Period("h", "s"),
    "min": _Period("m", "s"),
    **{unit: _Period(unit, unit) for unit in ("D", "s", "ms", "us", "ns")},
}


def type_of(field: pa.Field) -> pa.DataType:
    """A field's type: its extension type if it has one, even one that is not registered.

    Arrow gives the bare storage then, and so a month as the number 648.
    """
    if not field.metadata or EXTENSION not in field.metadata:
        return field.type
    details = field.metadata.get(b"ARROW:extension:metadata", b"").decode("latin-1")
    return pa.opaque(field.type, details, field.metadata[EXTENSION].decode("latin-1"))


def column_of(table: pa.Table | pa.RecordBatch, name: str) -> Any:
    """A table's column, in the type that `type_of` gives."""
    column = table.column(name)
    field = table.field(name)
    return type_of(field).wrap_array(column) if EXTENSION in (field.metadata or ()) else column


def extension(dtype: pa.DataType) -> str | None:
    """Its name, if it is an extension type."""
    if isinstance(dtype, pa.OpaqueType):
        return str(dtype.vendor_name)
    return getattr(dtype, "extension_name", None)


def is_text(dtype: pa.DataType) -> bool:
    return plain_type(dtype) in (pa.string(), pa.large_string())


def characters(texts: pa.Array) -> np.ndarray:
    """The bytes of an array of the type `string`, end to end and without a copy."""
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return np.empty(0, np.uint8)
    start, end = np.frombuffer(offsets, np.int32)[[texts.offset, texts.offset + len(texts)]]
    return np.frombuffer(data, np.uint8)[start:end]


def wrapped(texts: pa.Array, before: str, after: str) -> pa.Array:
    """Each of some strings, none null, between two others of ASCII.

    They are joined into one and cut apart again, which is several times as fast as Arrow's own way.
    """
    if not len(texts):
        return texts
    nothing = pa.array([""])
    as_one_list = pa.ListArray.from_arrays(
        [0, len(texts) + 2], pa.concat_arrays([nothing, texts, nothing])
    )
    joined = pc.binary_join(as_one_list, after + before)
    lengths = pc.binary_length(texts).to_numpy() + len(before + after)
    offsets = (segments.offsets_of(lengths) + len(after)).astype(np.int32)
    return pa.StringArray.from_buffers(len(texts), pa.py_buffer(offsets), joined.buffers()[2])


def is_json(dtype: pa.DataType) -> bool:
    return extension(dtype) == "arrow.json"


def describe(dtype: pa.DataType) -> str:
    return "text" if is_text(dtype) or is_mixed(dtype) else extension(dtype) or str(dtype)


def plain_type(dtype: pa.DataType) -> pa.DataType:
    """What `plain` makes of it."""
    if pa.types.is_dictionary(dtype) or pa.types.is_run_end_encoded(dtype):
        return plain_type(dtype.value_type)
    if extension(dtype) or _is_packed(dtype) or is_interval(dtype):
        return plain(pa.nulls(0, dtype)).type
    return dtype


def plain(array: pa.Array) -> pa.Array:
    """The values as they are meant. Types that are neither numbers, times nor text stay."""
    dtype = array.type
    if pa.types.is_dictionary(dtype):
        return plain(array.dictionary).take(array.indices)
    if _is_packed(dtype):
        return plain(unpacked(array))
    if is_interval(dtype):
        return _as_durations(array)
    match extension(dtype):
        case "arrow.bool8":
            return pc.not_equal(array.storage, 0)
        case "arrow.fixed_shape_tensor":
            return array.storage
        case "arrow.uuid":
            texts = [raw and str(uuid.UUID(bytes=raw)) for raw in array.storage.to_pylist()]
            return pa.array(texts, pa.string())
        case "pandas.period":
            return _period_starts(array)
    return array


def _as_durations(intervals: pa.Array) -> pa.Array:
    months, days, nanoseconds = interval_parts(intervals)
    if months.any() or (np.abs(days + nanoseconds / _DAY) > _MOST_DAYS).any():
        raise DataError(
            "a span counts months, which have no one length, or is over 292 years; see --columns"
        )
    is_null = np.asarray(intervals.is_null())
    return pa.array(days * _DAY + nanoseconds, pa.duration("ns"), mask=is_null)


def _period_starts(periods: pa.Array) -> pa.Array:
    """Periods of a rare frequency stay as they are."""
    frequency = getattr(periods.type, "freq", None) or json.loads(periods.type.type_name)["freq"]
    period = _PERIODS.get(frequency)
    if period is None:
        return periods
    numbers = periods.storage.fill_null(0).to_numpy()
    starts = (period.length * numbers + period.offset).astype(f"M8[{period.unit}]")
    return pa.array(starts.astype(f"M8[{period.arrow_unit}]"), mask=np.asarray(periods.is_null()))


def as_written(codes: np.ndarray, parts: list[pa.Array]) -> pa.Array:
    """A column of a text file whose cells each have their own type, as 7 and 007 do.

    Each code says which of the parts has the next value. The first part is text. As a feature, all
    of them are the numbers that they spell.
    """
    return _union(_AS_WRITTEN, codes, parts)


def mixed(codes: np.ndarray, parts: list[pa.Array]) -> pa.Array:
    """Likewise for a typed source's values, such as 1 beside "a". Like text, it is no feature."""
    return _union(_MIXED, codes, parts)


def is_as_written(dtype: pa.DataType) -> bool:
    return _is_union_of(_AS_WRITTEN, dtype)


def is_mixed(dtype: pa.DataType) -> bool:
    return _is_union_of(_MIXED, dtype)


def as_one_type(array: pa.Array, dtype: pa.DataType) -> pa.Array:
    """One of those two unions with each value cast. It raises Arrow's error if one fails."""
    return with_parts_converted(array, lambda part: part.cast(dtype))


def with_parts_converted(union: pa.Array, convert: Callable[[pa.Array], pa.Array]) -> pa.Array:
    """The values of one of those two unions, once `convert` has given all parts one type."""
    union = union.take(np.arange(len(union)))  # a slice would show all of its parent's parts
    parts = [convert(union.field(code)) for code in range(union.type.num_fields)]
    starts = segments.offsets_of([len(part) for part in parts])
    positions = starts[union.type_codes.to_numpy()] + union.offsets.to_numpy()
    return pa.concat_arrays(parts).take(positions)


def _union(kind: str, codes: np.ndarray, parts: list[pa.Array]) -> pa.Array:
    running_counts = [np.cumsum(codes == code) for code in range(len(parts))]
    offsets = pa.array(np.choose(codes, running_counts) - 1, pa.int32())
    names = [kind, *(str(part.type) for part in parts[1:])]
    return pa.UnionArray.from_dense(pa.array(codes), offsets, parts, names)


def _is_union_of(kind: str, dtype: pa.DataType) -> bool:
    return pa.types.is_union(dtype) and dtype.num_fields > 0 and dtype.field(0).name == kind


def unpacked(array: pa.Array) -> pa.Array:
    """The same values without views and runs, which Parquet and most of Arrow do not take."""
    dtype = array.type
    if pa.types.is_run_end_encoded(dtype):
        positions = np.arange(len(array)) + array.offset
        runs = array.run_ends.to_numpy().searchsorted(positions, "right")
        return unpacked(array.values).take(runs)
    if _is_list_view(dtype):  # a cast would lose their items
        offsets = segments.offsets_of(array.value_lengths().fill_null(0).to_numpy())
        items = unpacked(array.flatten())
        return pa.LargeListArray.from_arrays(offsets, items, mask=array.is_null())
    wanted = _without_views(dtype)
    return array if wanted == dtype else array.cast(wanted)


def unpacked_table(table: pa.Table) -> pa.Table:
    for i, field in enumerate(table.schema):
        if pa.types.is_primitive(field.type):
            continue
        if _is_packed(field.type) or _without_views(field.type) != field.type:
            chunks = table[i].chunks or [pa.nulls(0, field.type)]
            column = pa.chunked_array([unpacked(chunk) for chunk in chunks])
            table = table.set_column(i, field.with_type(column.type), column)
    return table


def is_interval(dtype: pa.DataType) -> bool:
    return pa.types.is_interval(dtype) or extension(dtype) == INTERVAL


def interval_parts(array: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Months, days and nanoseconds; 0 for null."""
    is_parquets = extension(array.type) is not None  # which count milliseconds
    layout = [("months", "<i4"), ("days", "<i4"), ("ticks", "<u4" if is_parquets else "<i8")]
    _, data = array.buffers()
    records = np.frombuffer(data or b"", layout, array.offset + len(array))[array.offset :]
    is_valid = np.asarray(array.is_valid())
    months, days, ticks = (records[name].astype(np.int64) * is_valid for name, _ in layout)
    return months, days, ticks * 10**6 if is_parquets else ticks


def _is_packed(dtype: pa.DataType) -> bool:
    """Whether it has views or runs."""
    return _is_list_view(dtype) or dtype.id in _UNVIEWED or pa.types.is_run_end_encoded(dtype)


def _is_list_view(dtype: pa.DataType) -> bool:
    return bool(pa.types.is_list_view(dtype) or pa.types.is_large_list_view(dtype))


def _without_views(dtype: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(dtype):
        return pa.dictionary(dtype.index_type, _without_views(dtype.value_type), dtype.ordered)
    if pa.types.is_struct(dtype):
        return pa.struct([field.with_type(_without_views(field.type)) for field in dtype])
    if pa.types.is_list(dtype) or pa.types.is_large_list(dtype):
        item = dtype.value_field.with_type(_without_views(dtype.value_type))
        return pa.list_(item) if pa.types.is_list(dtype) else pa.large_list(item)
    return _UNVIEWED.get(dtype.id, dtype)
