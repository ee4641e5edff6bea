"""Columns of dates, times of day and spans: which Arrow type holds their cells without a loss."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text import dates, spans
from beam_quantiles.io.text.cell_types import CellType

_SECOND = 10**9  # in nanoseconds
_MOST_SECONDS_IN_NANOSECONDS = 2**63 // _SECOND


class Converted(NamedTuple):
    column: pa.Array
    bad: np.ndarray  # which cells cannot be read
    out_of_range: np.ndarray  # which of those only lie too far from 1970


def infer_dates(text: pa.Array, options: ReadOptions) -> CellType:
    """The type of cells that are dates, with a time or without."""
    text = pc.unique(text)
    order = options.date_order
    ambiguous_cell = None
    times = dates.parse(text, order)

    if order is None and not times.valid.all():
        day_first = dates.parse(text, "dmy")
        month_first = dates.parse(text, "mdy")
        if day_first.valid.sum() > month_first.valid.sum():
            order = "dmy"
        elif day_first.valid.sum() < month_first.valid.sum():
            order = "mdy"
        else:
            fit_both = day_first.valid & month_first.valid & ~times.valid
            ambiguous = text.filter(fit_both & (day_first.seconds != month_first.seconds))
            ambiguous_cell = ambiguous[0].as_py() if len(ambiguous) else None
        times = month_first if order == "mdy" else day_first

    has_clock = times.valid & (times.digits >= 0)
    if not has_clock.any():
        return CellType("time", pa.date32(), order, ambiguous_cell)
    are_mostly_zoned = 2 * times.zoned[has_clock].sum() >= has_clock.sum()
    unit = _unit_for(times.digits[has_clock].max())
    dtype = pa.timestamp(unit, "UTC" if are_mostly_zoned else None)
    return CellType("time", dtype, order, ambiguous_cell)


def convert(text: pa.Array, cell_type: CellType) -> Converted:
    """Converts cells, to a finer type if they need it. Each distinct cell is parsed once."""
    encoded = text.dictionary_encode(null_encoding="encode")
    times = _parsed(encoded.dictionary, cell_type)
    is_zoned = types.family(cell_type.dtype) == "zoned time"
    valid = times.valid & (times.zoned == is_zoned)
    dtype = _dtype_for(times, valid, cell_type.dtype)

    tick = ValueType.of(dtype).tick
    ticks_per_second = _SECOND // tick
    most_seconds = (2**63 - 1) // max(ticks_per_second, 1)
    out_of_range = valid & (np.abs(times.seconds) >= most_seconds)
    if dtype == pa.date32():
        ticks = times.seconds // 86_400
    else:
        ticks = times.seconds * ticks_per_second + times.nanoseconds // tick

    distinct = pa.array(ticks.astype(f"i{dtype.byte_width}"), mask=~valid | out_of_range)
    column = distinct.view(dtype).take(encoded.indices)
    bad = np.asarray(pc.and_(column.is_null(), text.is_valid()))
    return Converted(column, bad, out_of_range[np.asarray(encoded.indices)])


def is_beyond_nanoseconds(cell: str, cell_type: CellType) -> bool:
    """Whether a bad cell is well spelled, and only too far from 1970."""
    times = _parsed(pa.array([cell.strip()]), cell_type)
    is_zoned = types.family(cell_type.dtype) == "zoned time"
    is_well_spelled = times.valid[0] and times.zoned[0] == is_zoned
    return bool(is_well_spelled and abs(times.seconds[0]) >= _MOST_SECONDS_IN_NANOSECONDS)


def _parsed(text: pa.Array, cell_type: CellType) -> dates.Times:
    if cell_type.kind == "span":
        return spans.parse(text, spans.SPANS)
    if cell_type.kind == "clock":
        return spans.parse(text, [spans.TIME_OF_DAY])
    # With the order open, the only such dates here are those that read the same both ways.
    return dates.parse(text, cell_type.convention or "dmy")


def _dtype_for(times: dates.Times, valid: np.ndarray, dtype: pa.DataType) -> pa.DataType:
    """A type as fine as the digits, unless nanoseconds are all zero and would overflow."""
    digits = times.digits[valid].max(initial=-1)
    if digits >= 0:
        as_written = ValueType.of(_in_unit(dtype, _unit_for(digits)))
        dtype = ValueType.of(dtype).common(as_written).arrow
    if ValueType.of(dtype).unit != "ns":
        return dtype
    are_far = (np.abs(times.seconds[valid]) >= _MOST_SECONDS_IN_NANOSECONDS).any()
    need_nanoseconds = (times.nanoseconds % 1000).any()
    return _in_unit(dtype, "us") if are_far and not need_nanoseconds else dtype


def _unit_for(digits: int) -> str:
    """The coarsest that holds so many decimals of a second."""
    return ["s", "ms", "us", "ns"][(digits + 2) // 3]


def _in_unit(dtype: pa.DataType, unit: str) -> pa.DataType:
    if pa.types.is_time(dtype):
        return pa.time32(unit) if unit in ("s", "ms") else pa.time64(unit)
    if pa.types.is_duration(dtype):
        return pa.duration(unit)
    return pa.timestamp(unit, getattr(dtype, "tz", None))
