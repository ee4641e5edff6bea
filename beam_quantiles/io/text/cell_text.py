"""Values as the text that the writers give them."""

import base64
import decimal
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts
from beam_quantiles.columns.values import as_values


def as_lines(texts: pa.Array) -> bytes:
    [joined] = pc.binary_join(pa.ListArray.from_arrays([0, len(texts)], texts), "\n")
    return bytes(joined.as_buffer().to_pybytes() + b"\n")


def of(column: pa.Array) -> pa.Array:
    """Times are ISO 8601, and nested values JSON. A null stays null."""
    dtype = column.type
    if layouts.is_interval(dtype):
        months, days, nanoseconds = layouts.interval_parts(column)
        cells = list(map(_interval_text, months.tolist(), days.tolist(), nanoseconds.tolist()))
        return pa.array(cells, pa.string(), mask=np.asarray(column.is_null()))
    if layouts.extension(dtype):
        return of(column.storage)
    if pa.types.is_nested(dtype):
        items = column.to_pylist(maps_as_pydicts="strict")
        texts = [None if item is None else json.dumps(item, default=str) for item in items]
        return pa.array(texts, pa.string())
    if "binary" in str(dtype):
        return pa.array([raw and _bytes_text(raw) for raw in column.to_pylist()], pa.string())
    if pa.types.is_timestamp(dtype) or pa.types.is_duration(dtype):
        values = as_values(column)
        cells = values.type.to_json(values.type.to_public(values.data))
        return pa.array(cells, pa.string(), mask=values.missing)
    return column.cast(pa.string())


def _interval_text(months: int, days: int, nanoseconds: int) -> str:
    """An interval as ISO 8601 writes it."""
    seconds = decimal.Decimal(nanoseconds).scaleb(-9).normalize()
    month_part = f"{months}M" if months else ""
    return f"P{month_part}{days}DT{seconds:f}S"


def _bytes_text(raw: bytes) -> str:
    """Summaries must come back byte for byte, so they are base64."""
    if re.match(rb"BQ[QCT]S[\x01-\x08]", raw):
        return base64.b64encode(raw).decode()
    return raw.decode(errors="backslashreplace")
