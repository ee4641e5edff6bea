"""Turns whatever users pass as values and weights (lists, NumPy, Arrow) into plain arrays."""

import contextlib
import datetime
import itertools
import operator
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import kernels, limits
from beam_quantiles.columns import layouts, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError, UsageError, listing, warn
from beam_quantiles.kernels import segments

TIMES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)
_NOT_A_TIME = np.iinfo(np.int64).min  # as NumPy stores NaT
_NESTED = (list, tuple, set, dict, np.ndarray)
_STORED_AS_IS = {
    np.dtype(name): ValueType.named(name)
    for name in ("float32", "float64", "int32", "int64", "uint64")
}
_PLAIN = {dtype.arrow.id for dtype in _STORED_AS_IS.values()}


class Values(NamedTuple):
    """Values in their storage dtype, in the shape they came in."""

    data: np.ndarray
    type: ValueType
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
    if type(items) is list and items and type(items[0]) is float and items[0] == items[0]:
        # Any number after a float becomes one, so no class needs looking at unless this fails.
        with contextlib.suppress(pa.ArrowException, TypeError, ValueError, OverflowError):
            floats = pa.array(items, pa.float64()).to_numpy(zero_copy_only=False)
            return pa.array(floats, from_pandas=True)

    classes = check_depth(items) - {type(None)}
    if len(classes) > 1 and any(issubclass(each, np.generic) for each in classes):
        # Arrow would cut a float16 beside whole numbers, and crash on a time beside a float32.
        items = list(map(builtin, items))
        if classes & {np.datetime64, np.timedelta64}:
            return _mixed_times(items)
    if any(map(_may_hold_rows, classes)) and _has_rows(items):
        items = list(map(_as_dicts, items))
    try:
        array = pa.array(items, from_pandas=True)
    except OverflowError:
        return _as_unsigned(items)
    except (pa.ArrowException, TypeError, ValueError) as error:
        builtins = [builtin(item) for item in items]
        if any(map(operator.is_not, builtins, items)):
            return arrow_array(builtins)
        if any(isinstance(item, TIMES) for item in items):
            return _mixed_times(builtins)
        reason = _text_beside_others(builtins) or error
        raise DataError(f"the values are not all of one type: {reason}") from None

    if pa.types.is_temporal(array.type) and isinstance(items, list | tuple):
        # Arrow gives every value the first one's type: it would cut times from dates, and read 5 as
        # a time.
        present = (item for item in items if item is not None)
        forms = {(type(item), getattr(item, "tzinfo", None) is None) for item in present}
        if len(forms) > 1:
            return _mixed_times(items)
    return array


def _may_hold_rows(item_class: type) -> bool:
    return issubclass(item_class, list | tuple | set | dict) or hasattr(item_class, "_asdict")


def is_missing(item: Any) -> bool:
    """Whether an item is None, NaN, or pandas' NA or NaT."""
    if isinstance(item, float):
        return bool(item != item)
    return item is None or type(item).__name__ in ("NAType", "NaTType")


def _has_rows(items: Any) -> bool:
    """Arrow would read a nested row as a list.

    The first value at each depth stands for the others.
    """
    first = next((item for item in items if item is not None), None)
    if isinstance(first, dict):
        return any(_has_rows([item]) for item in first.values())
    return hasattr(first, "_asdict") or (isinstance(first, list | tuple) and _has_rows(first))


def _as_dicts(item: Any) -> Any:
    if not isinstance(item, dict) and hasattr(item, "_asdict"):
        item = item._asdict()
    if isinstance(item, dict):
        return {key: _as_dicts(value) for key, value in item.items()}
    if isinstance(item, list | tuple):
        return list(map(_as_dicts, item))
    return builtin(item)


def check_depth(items: Any) -> set[type]:
    """Returns the classes of some Python values. Raises if they are nested too deeply.

    Arrow would overflow its stack on ones that are nested deeply.
    """
    if getattr(items, "dtype", np.dtype(object)).kind != "O":
        return set()
    outer_classes = set(map(type, items))
    classes = outer_classes
    for _ in range(limits.NESTING + 1):
        nested_classes = {each for each in classes if issubclass(each, _NESTED)}
        if not nested_classes:
            return outer_classes
        # Each once, since a list can hold itself many times.
        holders = {id(item): item for item in items if type(item) in nested_classes}
        items = list(itertools.chain.from_iterable(map(_contents, holders.values())))
        classes = set(map(type, items))
    raise DataError(f"a value {limits.TOO_DEEP}")


def _contents(holder: Any) -> Any:
    if isinstance(holder, np.ndarray):
        return holder.flat if holder.dtype.kind == "O" else ()
    return holder.values() if isinstance(holder, dict) else holder


def _as_unsigned(items: Any) -> pa.Array:
    """Whole numbers, or lists of them, of which some are too large for an int64."""
    dtype = pa.uint64()
    inner = items
    while lists := [item for item in inner if isinstance(item, list | tuple)]:
        dtype = pa.list_(dtype)
        inner = max(lists, key=len)
    try:
        return pa.array(items, dtype, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError, ValueError):
        raise DataError("the whole numbers fit neither int64 nor uint64") from None


def _mixed_times(items: Any) -> pa.Array:
    """Times of several classes, each converted on its own and then to the type that holds all."""
    by_position = {}
    dtype = types.NULL
    for position, item in enumerate(items):
        if item is None or item != item:
            continue
        if isinstance(item, np.datetime64 | np.timedelta64):
            time = _from_numpy(np.array([item]))
        elif isinstance(item, TIMES):
            time = _from_arrow(pa.array([item]))
        else:
            raise DataError(f"the values are not all of one type: found {item!r} among times")
        by_position[position] = time
        dtype = dtype.common(time.type)

    ticks = np.zeros(len(items), np.int64)
    missing = np.ones(len(items), bool)
    for position, time in by_position.items():
        [ticks[position]] = time.type.convert(time.data, dtype)
        missing[position] = False
    return to_arrow(Values(ticks, dtype, missing))


def to_arrow(values: Values) -> pa.Array:
    if values.type == types.NULL:
        return pa.nulls(len(values.data))
    if values.type.family == "number":
        return pa.array(values.type.to_public(values.data), mask=values.missing)
    ticks = values.data.astype(f"i{values.type.arrow.byte_width}")
    return pa.array(ticks, mask=values.missing).view(values.type.arrow)


def is_list(dtype: pa.DataType) -> bool:
    return (
        pa.types.is_list(dtype)
        or pa.types.is_large_list(dtype)
        or pa.types.is_fixed_size_list(dtype)
    )


def is_feature_type(dtype: pa.DataType) -> bool:
    """Whether `as_values` takes an Arrow array of this type."""
    dtype = layouts.plain_type(dtype)
    return is_feature_type(dtype.value_type) if is_list(dtype) else is_single_type(dtype)


def is_single_type(dtype: pa.DataType) -> bool:
    """Whether a column of this type can be a feature, with one value in each row."""
    dtype = layouts.plain_type(dtype)
    if pa.types.is_decimal(dtype) or layouts.is_as_written(dtype):
        return True
    return types.family(dtype) is not None


def as_floats(values: Any, what: str) -> np.ndarray:
    """Numbers as float64, with NaN for null."""
    parsed = as_values(values)
    if parsed.type.family not in ("number", "null") or parsed.rows is not None:
        raise UsageError(f"{what} must be plain numbers")
    floats = np.asarray(parsed.data, np.float64)
    return floats if parsed.missing is None else np.where(parsed.missing, np.nan, floats)


def weights_for(values: Values, weights: Any, num_rows: int) -> np.ndarray:
    """One weight for each value, from one for each value, one for each row, or one for all."""
    given = as_floats(weights, "weights")
    shape = values.data.shape
    if values.rows is not None and given.shape == (num_rows,):
        return given[values.rows]
    if given.shape == shape:
        return given
    is_one_per_row = values.rows is None and given.shape == shape[:1]
    if given.ndim == 0 or is_one_per_row:
        new_axes = (1,) * (len(shape) - given.ndim)
        return np.broadcast_to(given.reshape(given.shape + new_axes), shape)
    raise UsageError(
        f"weights must have one entry per value or row: {given.shape} does not fit {shape}"
    )


def usable_weights(weights: np.ndarray) -> tuple[np.ndarray | None, int]:
    """Which rows count, or None for all; and how many weights are negative or missing."""
    if not weights.size or (weights.min() > 0 and weights.max() < np.inf):
        return None, 0
    if np.isinf(weights).any():
        raise DataError("a weight is infinite")
    invalid = weights.size - int(np.count_nonzero(weights >= 0))
    if invalid:
        warn("rows with a negative, null or NaN weight are left out")
    return weights > 0, invalid


def builtin(item: Any) -> Any:
    """A number of NumPy or a time of Beam as Python's own. Anything else as it is."""
    if hasattr(item, "to_utc_datetime"):  # Beam's Timestamp
        return item.to_utc_datetime(has_tz=True)
    if isinstance(item, np.number | np.bool_) and not isinstance(item, np.timedelta64):
        return item.item()
    return item


def _text_beside_others(items: list[Any]) -> str | None:
    text = next((item for item in items if isinstance(item, str | bytes)), None)
    other = next((item for item in items if not isinstance(item, str | bytes | None)), None)
    return None if text is None or other is None else f"found {text!r} beside {other!r}"


def _from_objects(values: Any) -> Values:
    is_iterable = hasattr(values, "__iter__") and not isinstance(values, str | bytes)
    if not is_iterable:
        return _from_arrow(arrow_array([values])).take(0)
    if hasattr(values, "__array__"):
        values = np.asarray(values).tolist()
        if not isinstance(values, list):  # it had no dimensions
            return _from_arrow(arrow_array([values])).take(0)
    elif not isinstance(values, list | tuple):
        values = list(values)

    are_arrays = all(isinstance(item, np.ndarray) for item in values)
    if are_arrays and len({item.shape for item in values}) == 1:
        return as_values(np.array(values))

    # Lists of equal length are further dimensions. Any others are pooled.
    array = arrow_array(values)
    flat = array
    shape = [len(values)]
    while is_list(flat.type):
        if flat.null_count or len(pc.unique(pc.list_value_length(flat))) != 1:
            return _from_arrow(array)
        shape.append(len(flat[0]))
        flat = flat.flatten()
    data, dtype, missing, _ = _from_arrow(flat)
    return Values(data.reshape(shape), dtype, None if missing is None else missing.reshape(shape))


def _from_stored(array: np.ndarray) -> Values:
    """The commonest case, in as few calls as it takes."""
    if array.dtype.kind == "f":
        missing = np.isnan(array)
        if np.count_nonzero(missing):
            return Values(array, _STORED_AS_IS[array.dtype], missing)
    return Values(array, _STORED_AS_IS[array.dtype])


def _from_numpy(array: Any) -> Values:
    missing = np.ma.getmaskarray(array) if isinstance(array, np.ma.MaskedArray) else None
    array = np.asarray(array)
    kind = array.dtype.kind
    if kind not in "biufmM" or array.itemsize > 8:
        contents = "text" if kind in "SUT" else array.dtype
        raise DataError(f"expected numbers or times, not {contents}")

    if kind in "mM":
        dtype = _time_type(array.dtype)
        times = array.astype(dtype.public_dtype, copy=False)
        data = times.view(np.int64)
        is_nan = data == _NOT_A_TIME
    else:
        dtype = ValueType.named(array.dtype.name)
        data = array.astype(dtype.storage_dtype, copy=False)
        is_nan = np.isnan(data) if kind == "f" else None

    if is_nan is not None:
        missing = is_nan if missing is None else missing | is_nan
    return Values(data, dtype, missing if missing is not None and missing.any() else None)


def _time_type(dtype: np.dtype) -> ValueType:
    """Arrow has no unit between the second and the day, and none above."""
    unit, _ = np.datetime_data(dtype)
    if dtype.kind == "M" and unit in ("Y", "M", "W", "D"):
        return ValueType.named("date32")
    if unit in ("W", "D", "h", "m", "generic"):
        unit = "s"
    return ValueType.named(f"{'timestamp' if dtype.kind == 'M' else 'duration'}[{unit}]")


def _from_arrow(array: pa.Array | pa.ChunkedArray) -> Values:
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()
    if array.type.id not in _PLAIN:
        array = layouts.plain(array)
    dtype = array.type
    if is_list(dtype):
        lengths = pc.list_value_length(array).fill_null(0).to_numpy()
        rows = np.repeat(np.arange(len(array)), lengths)
        inner = _from_arrow(array.flatten())
        return inner._replace(rows=rows if inner.rows is None else rows[inner.rows])
    if pa.types.is_decimal(dtype):
        return _from_arrow(_from_decimals(array))
    if layouts.is_as_written(dtype):
        return _from_arrow(_from_written(array))
    if types.family(dtype) is None:
        example = "".join(f" such as {item!r}" for item in array.drop_null()[:1].to_pylist())
        raise DataError(f"expected numbers or times, not {layouts.describe(dtype)}{example}")
    value_type = ValueType.of(dtype)
    if value_type is types.NULL:
        return Values(np.zeros(len(array)), value_type, np.ones(len(array), bool))
    if pa.types.is_floating(dtype):
        return as_values(array.to_numpy(zero_copy_only=False))
    if value_type.family != "number":
        array = array.view(pa.int32() if dtype.byte_width == 4 else pa.int64())
    missing = None
    if array.null_count:
        missing = array.is_null().to_numpy(zero_copy_only=False)
        array = array.fill_null(False if dtype == pa.bool_() else 0)
    data = array.to_numpy(zero_copy_only=False)
    return Values(data.astype(value_type.storage_dtype, copy=False), value_type, missing)


def _from_written(array: pa.Array) -> pa.Array:
    """As amounts, 007 and 1.10 are the numbers that they spell."""
    for dtype in (pa.int64(), pa.float64()):
        with contextlib.suppress(pa.ArrowInvalid):
            return layouts.as_one_type(array, dtype)
    words = layouts.as_one_type(array, pa.string()).drop_null()
    example = words.filter(pc.invert(pc.match_substring_regex(words, r"^[-+]?[\d.]+$")))[:1]
    raise DataError(f"expected numbers or times, not text such as {listing(example.to_pylist())}")


def _from_decimals(array: pa.Array) -> pa.Array:
    """Whole ones that fit 64 bits, or else the nearest float64."""
    if array.type.scale <= 0:
        for dtype in (pa.int64(), pa.uint64()):
            with contextlib.suppress(pa.ArrowInvalid):
                return array.cast(pa.decimal256(76, 0)).cast(dtype)
    # Arrow's cast can be an ulp off. Its parser is not.
    text = array.cast(pa.string())
    floats = text.cast(pa.float64())
    largest = pc.max(pc.abs(floats)).as_py() or 0
    may_be_long = largest * 10.0**array.type.scale >= 1e15
    over_15_digits = r"[1-9](\.?\d){14,}\.?[1-9]"
    if may_be_long and pc.any(pc.match_substring_regex(text, over_15_digits)).as_py():
        warn("decimals of more than 15 digits are rounded to the nearest float64")
    return floats


def encoded(array: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The distinct items, null too, and which of them each is."""
    if pa.types.is_integer(array.type) and not array.null_count:
        integers = array.to_numpy()
        if segments.is_dense(integers):  # they need no hashing
            distinct, codes = segments.renumbered(integers)
            return pa.array(distinct), codes
    if array.type in (pa.string(), pa.large_string()) and array.null_count < len(array):
        distinct, codes = kernels.choose(len(array)).distinct_texts(array.drop_null())
        if not array.null_count:
            return distinct, codes
        all_codes = np.full(len(array), len(distinct))
        all_codes[np.asarray(array.is_valid())] = codes
        return pa.concat_arrays([distinct, pa.nulls(1, array.type)]), all_codes
    hashed = array.dictionary_encode(null_encoding="encode")
    return hashed.dictionary, hashed.indices.fill_null(0).to_numpy().astype(np.int64)
