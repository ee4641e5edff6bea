"""The types that a feature can have: their names, NumPy forms, and exact conversion between them.

A feature's type is an Arrow type. Its values are worked on in a *storage* dtype (float32, float64,
int32, int64 or uint64; times as their integer ticks) and handed to users in the matching *public*
dtype.
"""

import functools
import re
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.errors import DataError

NULL = pa.null()
# No column has this type, so it can stand for that of categories, which are stored as numbers.
CATEGORY = pa.binary(0)
_SIGN = np.int64(-(2**63))
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NUMBERS = (
    *("bool", "float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
_NAMED = {name: pa.from_numpy_dtype(np.dtype(name)) for name in _NUMBERS}
_NAMED |= {"null": NULL, "category": CATEGORY, "date32": pa.date32(), "date64": pa.date64()}
_NAMES = {dtype: name for name, dtype in _NAMED.items()}


def name_of(dtype: pa.DataType) -> str:
    return _NAMES.get(dtype) or str(dtype)


@functools.lru_cache(maxsize=256)
def from_name(name: str) -> pa.DataType:
    if name in _NAMED:
        return _NAMED[name]
    timestamp = re.fullmatch(r"timestamp\[(?P<unit>s|ms|us|ns)(?:, tz=(?P<zone>[ -~]+))?\]", name)
    if timestamp:
        return pa.timestamp(timestamp["unit"], timestamp["zone"])
    if re.fullmatch(r"duration\[(s|ms|us|ns)\]|time32\[(s|ms)\]|time64\[(us|ns)\]", name):
        return pa.type_for_alias(name)
    raise DataError(f"unknown type {name!r}")


def family(dtype: pa.DataType) -> str | None:
    """Values can be compared within a family. None for a type that cannot be a feature's."""
    if isinstance(dtype, pa.BaseExtensionType):  # not all of those can be hashed for the cache
        return None
    return _family(dtype)


@functools.lru_cache(maxsize=256)
def _family(dtype: pa.DataType) -> str | None:
    if dtype == NULL:
        return "null"
    if pa.types.is_integer(dtype) or pa.types.is_floating(dtype) or pa.types.is_boolean(dtype):
        return "number"
    if pa.types.is_timestamp(dtype) and dtype.tz:
        return "zoned time"
    if pa.types.is_timestamp(dtype) or pa.types.is_date(dtype):
        return "local time"
    if pa.types.is_time(dtype):
        return "time of day"
    return "duration" if pa.types.is_duration(dtype) else None


def unit(dtype: pa.DataType) -> str:
    if pa.types.is_date(dtype):
        return "D" if dtype == pa.date32() else "ms"
    return str(dtype.unit)


def tick(dtype: pa.DataType) -> int:
    """Nanoseconds in one step of a temporal type; 1 for numbers."""
    return 1 if family(dtype) in ("number", "null", None) else _NANOSECONDS[unit(dtype)]


@functools.lru_cache(maxsize=256)
def public_dtype(dtype: pa.DataType) -> np.dtype:
    if dtype == NULL:
        return np.dtype(np.float64)
    if dtype == CATEGORY:
        return np.dtype(np.int64)
    if family(dtype) == "number":
        return np.dtype(_NAMES[dtype])
    if family(dtype) in ("zoned time", "local time"):
        return np.dtype(f"datetime64[{unit(dtype)}]")
    return np.dtype(f"timedelta64[{unit(dtype)}]")


@functools.lru_cache(maxsize=256)
def storage_dtype(dtype: pa.DataType) -> np.dtype:
    public = public_dtype(dtype)
    if public.kind in "mM":
        return np.dtype(np.int64)
    if public == np.uint64:
        return public
    return np.promote_types(public, np.float32 if public.kind == "f" else np.int32)


def to_public(data: np.ndarray, dtype: pa.DataType) -> np.ndarray:
    return data.astype(public_dtype(dtype))


def common_type(a: pa.DataType, b: pa.DataType) -> pa.DataType:
    """The type that values of both types are converted to when they meet."""
    if a == b or b == NULL:
        return a
    if a == NULL:
        return b
    if family(a) != family(b):
        raise DataError(f"{name_of(a)} values cannot be mixed with {name_of(b)} values")
    if family(a) == "number":
        if pa.types.is_integer(a) and pa.types.is_integer(b) and pa.uint64() in (a, b):
            return pa.uint64()
        return pa.from_numpy_dtype(np.promote_types(public_dtype(a), public_dtype(b)))
    finer = min(a, b, key=lambda dtype: (tick(dtype), pa.types.is_date(dtype)))
    if family(a) == "zoned time" and a.tz != b.tz:
        return pa.timestamp(finer.unit, "UTC")
    return pa.timestamp("ms") if finer == pa.date64() and pa.timestamp("s") in (a, b) else finer


def convert(data: np.ndarray, source: pa.DataType, target: pa.DataType) -> np.ndarray:
    """Stored values in a type from `common_type`. A value that would change is an error."""
    if source == target or not len(data):
        return data.astype(storage_dtype(target), copy=False)
    converted = data.astype(storage_dtype(target))
    factor = tick(source) // tick(target)
    if factor > 1:
        changed = np.abs(converted) > np.iinfo(np.int64).max // factor
        converted *= factor
    elif data.dtype.kind == "f":
        return converted
    else:
        with np.errstate(invalid="ignore"):
            changed = (converted.astype(data.dtype) != data) | ((converted < 0) != (data < 0))
    if changed.any():
        value = to_public(data[changed][:1], source)[0]
        raise DataError(
            f"{name_of(source)} and {name_of(target)} values are mixed, and {value} cannot be "
            f"{name_of(target)} without changing; give the column one type"
        )
    return converted


def to_floats(stored: np.ndarray, dtype: pa.DataType) -> tuple[np.ndarray, int]:
    """Numbers, and times in seconds, as float64; and how many of them that has rounded."""
    if stored.dtype.kind == "f":
        return stored.astype(np.float64), 0
    second = 10**9
    nanoseconds = second if family(dtype) in ("number", None) else tick(dtype)
    if nanoseconds >= second:
        whole = stored * (nanoseconds // second)
        ticks_left = 0 * stored
    else:
        whole, ticks_left = np.divmod(stored, second // nanoseconds)
    floats = whole + ticks_left / (second / nanoseconds)
    with np.errstate(invalid="ignore"):
        keeps_whole = whole.astype(np.float64).astype(whole.dtype) == whole
        keeps_ticks = np.rint((floats - whole) * 1e9 / nanoseconds) == ticks_left
    return floats, int(np.count_nonzero(~(keeps_whole & keeps_ticks)))


def scalar(value: Any) -> Any:
    """A public array's element as a Python number. Times stay NumPy's, which have nanoseconds."""
    return value if value.dtype.kind in "mM" else value.item()


def to_sort_keys(data: np.ndarray) -> np.ndarray:
    """Stored values as new int64 that sort alike, so that all types can share one array."""
    if data.dtype.kind == "f":
        floats = np.add(data, 0.0, dtype=np.float64)  # which turns -0.0 into 0.0
        return _mirrored(floats.view(np.int64))
    if data.dtype == np.uint64:
        return data.view(np.int64) ^ _SIGN
    return data.astype(np.int64)


def from_sort_keys(sort_keys: np.ndarray, dtype: pa.DataType) -> np.ndarray:
    storage = storage_dtype(dtype)
    if storage.kind == "f":
        return _mirrored(sort_keys.copy()).view(np.float64).astype(storage, copy=False)
    if storage == np.uint64:
        return (sort_keys ^ _SIGN).view(storage)
    return sort_keys.astype(storage)


def _mirrored(bits: np.ndarray) -> np.ndarray:
    """Mirrors the bits of negative floats in place, since those rise as the float falls."""
    for start in range(0, len(bits), 1 << 15):  # within the cache
        block = bits[start : start + (1 << 15)]
        block ^= (block >> 63) & ~_SIGN
    return bits
