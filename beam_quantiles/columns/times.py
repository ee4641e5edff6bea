"""A column of times as microseconds since 1970, by which rows are put in windows."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import encodings, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.values import Values, as_values
from beam_quantiles.errors import DataError, about, one_line

_MICROS = 10**6  # in a second
_FIRST_SECOND = -62_135_596_800  # of the year 1
_END_SECOND = 253_402_300_800  # of the year 9999
_HAS_ZONE = r"[T ].*(Z|[+-]\d\d(:?\d\d)?)$"
_BEYOND_MICROS = r"(\.\d{6})\d+"
_UTC = pa.timestamp("us", "UTC")


class Times(NamedTuple):
    """Of the rows that have a time."""

    rows: np.ndarray
    micros: np.ndarray


def of_column(batch: Batch, name: str) -> Times:
    """It may hold timestamps, dates, ISO 8601 text, or seconds. A time without a zone is in UTC."""
    column = batch.array(name)
    with about(f"column {name!r}"):
        values = as_values(_parsed(column) if encodings.is_text(column.type) else column)
        _check_type(values)
        rows = np.arange(batch.num_rows)
        if values.missing is not None:
            rows = rows[~values.missing]
            values = values.take(rows)
        _check_range(values)
    return Times(rows, _as_micros(values))


def _parsed(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    texts = pc.replace_substring_regex(encodings.plain(column), _BEYOND_MICROS, r"\1")
    texts = pc.if_else(pc.equal(texts, ""), None, texts)
    has_zone = pc.match_substring_regex(texts, _HAS_ZONE)
    try:
        zoned = pc.if_else(has_zone, texts, None).cast(_UTC)
        local = pc.if_else(has_zone, None, texts).cast(pa.timestamp("us"))
    except pa.ArrowInvalid as error:
        raise DataError(f"a time must be in ISO 8601: {one_line(error)[:160]}") from None
    return pc.coalesce(zoned, local.cast(_UTC))


def _check_type(values: Values) -> None:
    is_time = values.type.family in ("zoned time", "local time", "number", "null")
    if not is_time or values.type == types.BOOL or values.rows is not None:
        contents = values.type.name if values.rows is None else "lists"
        raise DataError(f"expected timestamps, dates or seconds since 1970, not {contents}")


def _check_range(values: Values) -> None:
    if not len(values.data):
        return
    ends = np.array([values.data.min(), values.data.max()])
    is_outside = ~np.logical_and(
        values.type.amounts(ends) >= _FIRST_SECOND, values.type.amounts(ends) < _END_SECOND
    )
    if is_outside.any():
        [time, *_] = values.type.to_public(ends[is_outside])
        advice = "" if values.type.unit else "; a number counts seconds since 1970"
        raise DataError(f"the time {time} is not in the years 1 to 9999{advice}")


def _as_micros(values: Values) -> np.ndarray:
    if values.data.dtype.kind == "f":
        return np.floor(values.data.astype(np.float64) * _MICROS).astype(np.int64)
    ticks = values.data.astype(np.int64, copy=False)
    nanoseconds = values.type.tick if values.type.unit else 1_000 * _MICROS  # in a tick
    return ticks // 1_000 if nanoseconds == 1 else ticks * (nanoseconds // 1_000)
