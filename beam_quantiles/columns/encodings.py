"""Arrow has many layouts for the same values, and extension types.

This brings them to the few that we work on.
"""

import json
import uuid
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.errors import DataError

EXTENSION = b"ARROW:extension:name"  # in a field's metadata
# Our name for Parquet's months, days and milliseconds, which Arrow reads as bytes.
INTERVAL = "parquet.interval"
_UNVIEWED = {pa.string_view().id: pa.string(), pa.binary_view().id: pa.binary()}
# For pandas' periods: NumPy's unit, and the start of period n in it as a * n + b.
_PERIODS = {name: (name, 1, 0) for name in ("M", "D", "h", "s", "ms", "us", "ns")}
_PERIODS |= {"Y-DEC": ("Y", 1, 0), "Q-DEC": ("M", 3, 0), "W-SUN": ("D", 7, -10), "min": ("m", 1, 0)}


def type_of(field: pa.Field) -> pa.DataType:
    """Arrow reads an extension type that is not registered as its bare storage, and a month as the
    number 648.
    """
    if not field.metadata or EXTENSION not in field.metadata:
        return field.type
    details = field.metadata.get(b"ARROW:extension:metadata", b"").decode("latin-1")
    return pa.opaque(field.type, details, field.metadata[EXTENSION].decode("latin-1"))


def column_of(table: Any, name: str) -> Any:
    """In the type that `type_of` gives."""
    column, field = table.column(name), table.field(name)
    return type_of(field).wrap_array(column) if EXTENSION in (field.metadata or ()) else column


def extension(kind: pa.DataType) -> str | None:
    return (
        kind.vendor_name
        if isinstance(kind, pa.OpaqueType)
        else getattr(kind, "extension_name", None)
    )


def is_text(kind: pa.DataType) -> bool:
    return plain_type(kind) in (pa.string(), pa.large_string())


def describe(kind: pa.DataType) -> str:
    return "text" if is_text(kind) else extension(kind) or str(kind)


def plain_type(kind: pa.DataType) -> pa.DataType:
    """What `plain` makes of it."""
    if pa.types.is_dictionary(kind) or pa.types.is_run_end_encoded(kind):
        return plain_type(kind.value_type)
    return (
        plain(pa.nulls(0, kind)).type
        if extension(kind) or _is_odd(kind) or is_interval(kind)
        else kind
    )


def plain(array: pa.Array) -> pa.Array:
    """The values as they are meant.

    Types that are neither numbers, times nor text stay as they are.
    """
    kind = array.type
    if pa.types.is_dictionary(kind):
        return plain(array.dictionary).take(array.indices)
    if _is_odd(kind):
        return plain(unpacked(array))
    if is_interval(kind):
        months, days, nanoseconds = interval_parts(array)
        if months.any() or (np.abs(days + nanoseconds / 86_400e9) > 106_751).any():
            raise DataError(
                "a span counts months, which have no one length, or is over 292 years; "
                "see --columns"
            )
        return pa.array(
            days * 86_400 * 10**9 + nanoseconds, pa.duration("ns"), mask=np.asarray(array.is_null())
        )
    match extension(kind):
        case "arrow.bool8":
            return pc.not_equal(array.storage, 0)
        case "arrow.fixed_shape_tensor":
            return array.storage
        case "arrow.uuid":
            return pa.array(
                [raw and str(uuid.UUID(bytes=raw)) for raw in array.storage.to_pylist()],
                pa.string(),
            )
        case "pandas.period" if period := _PERIODS.get(
            getattr(kind, "freq", None) or json.loads(kind.type_name)["freq"]
        ):
            starts = (array.storage.fill_null(0).to_numpy() * period[1] + period[2]).astype(
                f"M8[{period[0]}]"
            )
            unit = {"Y": "D", "M": "D", "h": "s", "m": "s"}.get(period[0], period[0])
            return pa.array(starts.astype(f"M8[{unit}]"), mask=np.asarray(array.is_null()))
    return array


def unpacked(array: pa.Array) -> pa.Array:
    """The same values without views and runs, which few of Arrow's functions take, and Parquet does
    not.
    """
    kind = array.type
    if pa.types.is_run_end_encoded(kind):
        runs = array.run_ends.to_numpy().searchsorted(np.arange(len(array)) + array.offset, "right")
        return unpacked(array.values).take(runs)
    # A cast would lose their items.
    if pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind):
        offsets = np.append(0, np.cumsum(array.value_lengths().fill_null(0).to_numpy()))
        return pa.LargeListArray.from_arrays(
            offsets, unpacked(array.flatten()), mask=array.is_null()
        )
    return array if (wanted := _without_views(kind)) == kind else array.cast(wanted)


def unpacked_table(table: pa.Table) -> pa.Table:
    for i, field in enumerate(table.schema):
        if _is_odd(field.type) or (
            not pa.types.is_primitive(field.type) and _without_views(field.type) != field.type
        ):
            column = pa.chunked_array(
                list(map(unpacked, table[i].chunks or [pa.nulls(0, field.type)]))
            )
            table = table.set_column(i, field.with_type(column.type), column)
    return table


def is_interval(kind: pa.DataType) -> bool:
    return pa.types.is_interval(kind) or extension(kind) == INTERVAL


def interval_parts(array: pa.Array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Months, days and nanoseconds; 0 for null."""
    rest, scale = ("<u4", 10**6) if extension(array.type) else ("<i8", 1)
    raw = np.frombuffer(
        array.buffers()[1] or b"", [("", "<i4"), ("", "<i4"), ("", rest)], array.offset + len(array)
    )
    months, days, ticks = (
        raw[name][array.offset :].astype(np.int64) for name in ("f0", "f1", "f2")
    )
    valid = np.asarray(array.is_valid())
    return months * valid, days * valid, ticks * scale * valid


def _is_odd(kind: pa.DataType) -> bool:
    is_list_view = pa.types.is_list_view(kind) or pa.types.is_large_list_view(kind)
    return bool(is_list_view or kind.id in _UNVIEWED or pa.types.is_run_end_encoded(kind))


def _without_views(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_dictionary(kind):
        return pa.dictionary(kind.index_type, _without_views(kind.value_type), kind.ordered)
    if pa.types.is_struct(kind):
        return pa.struct([field.with_type(_without_views(field.type)) for field in kind])
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        item = kind.value_field.with_type(_without_views(kind.value_type))
        return pa.list_(item) if pa.types.is_list(kind) else pa.large_list(item)
    return _UNVIEWED.get(kind.id, kind)
