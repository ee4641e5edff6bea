"""Turns whatever users pass as values and weights (lists, NumPy, Arrow) into plain arrays."""

import contextlib
import datetime
import itertools
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import limits
from beam_quantiles.columns import encodings, types
from beam_quantiles.errors import DataError, UsageError, warn
from beam_quantiles.kernels import segments

TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_NESTED = (list, tuple, set, dict, np.ndarray)
_STORED_AS_IS = {
    np.dtype(name): types.from_name(name)
    for name in ("float32", "float64", "int32", "int64", "uint64")
}
_PLAIN = {kind.id for kind in _STORED_AS_IS.values()}
_COARSE_UNITS = {"M": {"Y": "D", "M": "D", "W": "D"}, "m": {"W": "s", "D": "s"}}


class Values(NamedTuple):
    """Values in their storage dtype, in the shape they came in."""

    data: np.ndarray
    type: pa.DataType
    missing: np.ndarray | None = None  # True for null and NaN; None where nothing is missing
    rows: np.ndarray | None = None  # for values pooled from lists, the row that each came from

    def take(self, index: Any) -> "Values":
        return Values(
            self.data[index], self.type, None if self.missing is None else self.missing[index]
        )


def as_values(values: Any) -> Values:
    if type(values) is np.ndarray and values.dtype in _STORED_AS_IS:
        return _from_stored(values)
    if isinstance(values, Values):
        return values
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return _from_arrow(values)
    if isinstance(values, pa.Scalar):
        return _from_arrow(pa.array([values])).take(0)
    if isinstance(values, np.ndarray | np.generic) and values.dtype.kind != "O":
        return _from_numpy(values)
    # A pandas Series, whose nullable types NumPy would lose.
    if hasattr(values, "iloc") and values.ndim == 1:
        return _from_arrow(arrow_array(values))
    if hasattr(values, "__array__") and np.asarray(values).dtype.kind != "O":
        return _from_numpy(np.asarray(values))
    return _from_objects(values)


def arrow_array(items: Any) -> pa.Array:
    """Python values as one Arrow array, with NaN as null so that it leaves integers integers."""
    kinds = check_depth(items)
    if any(
        issubclass(kind, _NESTED[:-1]) or hasattr(kind, "_asdict") for kind in kinds
    ) and _has_rows(items):
        items = list(map(_as_dicts, items))
    try:
        array = pa.array(items, pa.float64() if kinds == {float} else None, from_pandas=True)
    except OverflowError:
        return _unsigned(items)
    except (pa.ArrowException, TypeError, ValueError) as error:
        plain = [_builtin(item) for item in items]
        if any(a is not b for a, b in zip(plain, items, strict=True)):
            return arrow_array(plain)
        if any(isinstance(item, TIMES) for item in plain):
            return _times(plain)
        raise DataError(f"the values are not all of one type: {_odd_one(plain) or error}") from None
    if pa.types.is_temporal(array.type) and isinstance(items, list | tuple):
        # Arrow gives every value the first one's type: it would cut times from dates, and read 5 as
        # a time.
        forms = {
            (type(item), getattr(item, "tzinfo", None) is None)
            for item in items
            if item is not None
        }
        return _times(items) if len(forms) > 1 else array
    return array


def is_missing(item: Any) -> bool:
    """None, NaN, and pandas' NA and NaT."""
    return (
        item is None
        or type(item).__name__ in ("NAType", "NaTType")
        or (isinstance(item, float) and item != item)
    )


def _has_rows(items: Any) -> bool:
    """Arrow would read a nested row as a list.

    The first value at each depth stands for the others.
    """
    first = next((item for item in items if item is not None), None)
    if isinstance(first, dict):
        return any(_has_rows([item]) for item in first.values())
    return hasattr(first, "_asdict") or (isinstance(first, list | tuple) and _has_rows(first))


def _as_dicts(item: Any) -> Any:
    if hasattr(item, "_asdict") or isinstance(item, dict):
        return {
            key: _as_dicts(each)
            for key, each in (item if isinstance(item, dict) else item._asdict()).items()
        }
    return list(map(_as_dicts, item)) if isinstance(item, list | tuple) else _builtin(item)


def check_depth(items: Any) -> set[type]:
    """Returns the types of some Python values.

    Arrow would overflow its stack on ones that are nested deeply.
    """
    if getattr(items, "dtype", np.dtype(object)).kind != "O":
        return set()
    outer = kinds = set(map(type, items))
    for _ in range(limits.NESTING + 1):
        if not (nested := {kind for kind in kinds if issubclass(kind, _NESTED)}):
            return outer
        # Each once, since a list can hold itself many times.
        holders = {id(item): item for item in items if type(item) in nested}.values()
        items = list(itertools.chain.from_iterable(map(_contents, holders)))
        kinds = set(map(type, items))
    raise DataError(f"a value {limits.TOO_DEEP}")


def _contents(holder: Any) -> Any:
    if isinstance(holder, np.ndarray):
        return holder.flat if holder.dtype.kind == "O" else ()
    return holder.values() if isinstance(holder, dict) else holder


def _unsigned(items: Any) -> pa.Array:
    kind, inner = pa.uint64(), items
    while lists := [item for item in inner if isinstance(item, list | tuple)]:
        kind, inner = pa.list_(kind), max(lists, key=len)
    try:
        return pa.array(items, kind, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        raise DataError("the whole numbers fit neither int64 nor uint64") from None


def _times(items: Any) -> pa.Array:
    """Times of several Python types, each converted on its own and then to the type that holds them
    all.
    """
    parts, kind = [], types.NULL
    for item in items:
        if item is None or item != item:
            part = Values(np.zeros(0), types.NULL)
        elif isinstance(item, np.datetime64 | np.timedelta64):
            part = _from_numpy(np.array([item]))
        elif isinstance(item, TIMES):
            part = _from_arrow(pa.array([item]))
        else:
            raise DataError(f"the values are not all of one type: found {item!r} among times")
        parts.append(part)
        kind = types.common_type(kind, part.type)
    data = [types.convert(part.data, part.type, kind)[0] if len(part.data) else 0 for part in parts]
    return to_arrow(
        Values(np.array(data, np.int64), kind, np.array([not len(part.data) for part in parts]))
    )


def to_arrow(values: Values) -> pa.Array:
    if values.type == types.NULL:
        return pa.nulls(len(values.data))
    if types.family(values.type) == "number":
        return pa.array(types.to_public(values.data, values.type), mask=values.missing)
    return pa.array(values.data.astype(f"i{values.type.byte_width}"), mask=values.missing).view(
        values.type
    )


def is_list(kind: pa.DataType) -> bool:
    return (
        pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind)
    )


def is_feature_type(kind: pa.DataType) -> bool:
    """Whether `as_values` takes an Arrow array of this type."""
    return (
        is_feature_type(kind.value_type)
        if is_list(kind := encodings.plain_type(kind))
        else is_single_type(kind)
    )


def is_single_type(kind: pa.DataType) -> bool:
    """Likewise, and with one value in each row."""
    return pa.types.is_decimal(kind := encodings.plain_type(kind)) or types.family(kind) is not None


def as_floats(values: Any, what: str) -> np.ndarray:
    """Numbers as float64, with NaN for null."""
    parsed = as_values(values)
    if types.family(parsed.type) not in ("number", "null") or parsed.rows is not None:
        raise UsageError(f"{what} must be plain numbers")
    floats = np.asarray(parsed.data, np.float64)
    return floats if parsed.missing is None else np.where(parsed.missing, np.nan, floats)


def weights_for(values: Values, weights: Any, num_rows: int) -> np.ndarray:
    """One weight for each value, from one for each value, one for each row, or one for all."""
    given, shape = as_floats(weights, "weights"), values.data.shape
    if values.rows is not None and given.shape == (num_rows,):
        return given[values.rows]
    if given.shape == shape:
        return given
    if given.ndim == 0 or (values.rows is None and given.shape == shape[:1]):
        return np.broadcast_to(given.reshape(given.shape + (1,) * (len(shape) - given.ndim)), shape)
    raise UsageError(
        f"weights must have one entry per value or row: {given.shape} does not fit {shape}"
    )


def usable_weights(weights: np.ndarray) -> tuple[np.ndarray | None, int]:
    """Which rows count (None for all), and how many do not because their weight is negative or
    missing.
    """
    if not weights.size or (weights.min() > 0 and weights.max() < np.inf):
        return None, 0
    if np.isinf(weights).any():
        raise DataError("a weight is infinite")
    invalid = weights.size - int(np.count_nonzero(weights >= 0))
    if invalid:
        warn("rows with a negative, null or NaN weight are left out")
    return weights > 0, invalid


def _builtin(item: Any) -> Any:
    if hasattr(item, "to_utc_datetime"):  # Beam's Timestamp
        return item.to_utc_datetime(has_tz=True)
    return (
        item.item()
        if isinstance(item, np.number | np.bool_) and not isinstance(item, np.timedelta64)
        else item
    )


def _odd_one(items: list[Any]) -> str | None:
    text = next((item for item in items if isinstance(item, str | bytes)), None)
    other = next((item for item in items if not isinstance(item, str | bytes | None)), None)
    return None if text is None or other is None else f"found {text!r} beside {other!r}"


def _from_objects(values: Any) -> Values:
    if not isinstance(values, str | bytes | list | tuple | np.ndarray) and hasattr(
        values, "__iter__"
    ):
        values = np.asarray(values) if hasattr(values, "__array__") else list(values)
    if isinstance(values, np.ndarray):
        values = values.tolist()
    if not isinstance(values, list | tuple):
        return _from_arrow(arrow_array([values])).take(0)
    if values and all(
        isinstance(item, np.ndarray) and item.shape == values[0].shape for item in values
    ):
        return as_values(np.array(values))
    array, shape = arrow_array(values), [len(values)]
    flat = array
    while (
        is_list(flat.type)
        and not flat.null_count
        and len(pc.unique(pc.list_value_length(flat))) == 1
    ):
        shape.append(len(flat[0]))
        flat = flat.flatten()
    if is_list(flat.type):
        return _from_arrow(array)
    data, kind, missing, _ = _from_arrow(flat)
    return Values(data.reshape(shape), kind, None if missing is None else missing.reshape(shape))


def _from_stored(array: np.ndarray) -> Values:
    """The commonest case, in as few calls as it takes."""
    if array.dtype.kind == "f" and np.count_nonzero(missing := np.isnan(array)):
        return Values(array, _STORED_AS_IS[array.dtype], missing)
    return Values(array, _STORED_AS_IS[array.dtype])


def _from_numpy(array: Any) -> Values:
    missing = np.ma.getmaskarray(array) if isinstance(array, np.ma.MaskedArray) else None
    array = np.asarray(array)
    letter = array.dtype.kind
    if letter not in "biufmM" or array.itemsize > 8:
        raise DataError(
            f"expected numbers or times, not {'text' if letter in 'SUT' else array.dtype}"
        )
    if letter in "mM":
        unit = np.datetime_data(array.dtype)[0]
        unit = {"h": "s", "m": "s", "generic": "s", **_COARSE_UNITS[letter]}.get(unit, unit)
        kind = types.from_name(
            "date32" if unit == "D" else f"{'timestamp' if letter == 'M' else 'duration'}[{unit}]"
        )
        array = array.astype(f"{letter}8[{unit}]", copy=False)
        blank, data = np.isnat(array), array.view(np.int64)
    else:
        kind = types.from_name(array.dtype.name)
        data = array.astype(types.storage_dtype(kind), copy=False)
        blank = np.isnan(data) if letter == "f" else None
    if blank is not None:
        missing = blank if missing is None else missing | blank
    return Values(data, kind, missing if missing is not None and missing.any() else None)


def _from_arrow(array: pa.Array | pa.ChunkedArray) -> Values:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array.type.id not in _PLAIN:
        array = encodings.plain(array)
    kind = array.type
    if is_list(kind):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        inner, rows = _from_arrow(array.flatten()), np.repeat(np.arange(len(array)), lengths)
        return inner._replace(rows=rows if inner.rows is None else rows[inner.rows])
    if pa.types.is_decimal(kind):
        return _from_arrow(_from_decimals(array))
    if types.family(kind) is None:
        sample = array.drop_null()[:1].to_pylist()
        raise DataError(
            f"expected numbers or times, not {encodings.describe(kind)}"
            + (f" such as {sample[0]!r}" if sample else "")
        )
    if kind == types.NULL:
        return Values(np.zeros(len(array)), kind, np.ones(len(array), bool))
    if pa.types.is_floating(kind):
        return as_values(array.to_numpy(zero_copy_only=False))
    if types.family(kind) != "number":
        array = array.view(pa.int32() if kind.byte_width == 4 else pa.int64())
    missing = None
    if array.null_count:
        missing = array.is_null().to_numpy(zero_copy_only=False)
        array = array.fill_null(False if kind == pa.bool_() else 0)
    data = array.to_numpy(zero_copy_only=False)
    return Values(data.astype(types.storage_dtype(kind), copy=False), kind, missing)


def _from_decimals(array: pa.Array) -> pa.Array:
    """Whole ones that fit 64 bits, or else the nearest float64.

    Arrow's cast can be an ulp off, its parser is not.
    """
    for kind in (pa.int64(), pa.uint64()) if array.type.scale <= 0 else ():
        with contextlib.suppress(pa.ArrowInvalid):
            return array.cast(pa.decimal256(76, 0)).cast(kind)
    text = array.cast(pa.string())
    floats = text.cast(pa.float64())
    largest = pc.max(pc.abs(floats)).as_py() or 0
    if (
        largest * 10.0**array.type.scale >= 1e15
        and pc.any(pc.match_substring_regex(text, _LONG)).as_py()
    ):
        warn("decimals of more than 15 digits are rounded to the nearest float64")
    return floats


_LONG = r"[1-9](\.?\d){14,}\.?[1-9]"


def encoded(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct items, null too, and which of them each is.

    Whole numbers that lie close need no hashing.
    """
    if (
        pa.types.is_integer(array.type)
        and not array.null_count
        and segments.is_dense(array.to_numpy())
    ):
        distinct, codes = segments.renumbered(array.to_numpy())
        return pa.array(distinct), codes
    found = array.dictionary_encode(null_encoding="encode")
    return found.dictionary, found.indices.fill_null(0).to_numpy().astype(np.int64)
