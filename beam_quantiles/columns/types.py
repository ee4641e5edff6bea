"""`ValueType`: a column's type, and the one place that says how its values widen, sort and print.

Readers, summaries, results and every way of applying boundaries ask it. So a value means the same
in all of them.
"""

import dataclasses
import functools
import math
import operator
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import literals, spelling
from beam_quantiles.errors import DataError

WHOLE_IN_A_FLOAT = 2**53  # a float64 holds all whole numbers below it
_SIGN = np.int64(-(2**63))
_NANOSECONDS = {"D": 86_400 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_NUMBERS = (
    *("bool", "float16", "float32", "float64"),
    *("int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
)
_ARROW_TYPES = {name: pa.from_numpy_dtype(np.dtype(name)) for name in _NUMBERS}
_ARROW_TYPES |= {"null": pa.null(), "date32": pa.date32(), "date64": pa.date64()}
# No feature has these Arrow types, so they can stand for what is not a number or a time.
_ARROW_TYPES |= {"category": pa.binary(0), "text": pa.string(), "mixed": pa.binary()}
_NAMES = {arrow_type: name for name, arrow_type in _ARROW_TYPES.items()}
_UNTYPED = "untyped "  # before a name
_TIMESTAMP = re.compile(r"timestamp\[(?P<unit>s|ms|us|ns)(?:, tz=(?P<zone>[ -~]+))?\]")
_OTHER_TIME = re.compile(r"duration\[(s|ms|us|ns)\]|time32\[(s|ms)\]|time64\[(us|ns)\]")
_INSTANCES: dict[tuple[pa.DataType, bool], "ValueType"] = {}


@dataclasses.dataclass(frozen=True, eq=False, repr=False, slots=True)
class ValueType:
    """The type of a feature, of a key column or of categories. `of` and `named` give one.

    There is one instance for each type. Values are worked on in a *storage* dtype, and handed to
    users in the *public* one.

    Attributes:
        arrow: The Arrow type.
        name: What files and results call it.
        family: Values can be compared within a family. None if it cannot be a feature's.
        unit: Of a time, as NumPy names it; otherwise "".
        public_dtype: Its own NumPy dtype.
        storage_dtype: float32, float64, int32, int64 or uint64. Times are their integer ticks.
        is_untyped: Whether the values were read from text, which does not tell 7 from "7".
    """

    arrow: pa.DataType
    name: str
    family: str | None
    unit: str
    public_dtype: np.dtype
    storage_dtype: np.dtype
    is_untyped: bool

    @staticmethod
    def of(arrow_type: pa.DataType, is_untyped: bool = False) -> "ValueType":
        value_type = _INSTANCES.get((arrow_type, is_untyped))
        if value_type is None:
            described = _described(arrow_type, is_untyped)
            value_type = _INSTANCES.setdefault((arrow_type, is_untyped), described)
        return value_type

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def named(name: str) -> "ValueType":
        """A feature's type, by its `name`."""
        value_type = ValueType.of_labels_named(name)
        if value_type in (TEXT, MIXED) or value_type.is_untyped:
            raise DataError(f"unknown type {name!r}")
        return value_type

    @staticmethod
    @functools.lru_cache(maxsize=256)
    def of_labels_named(name: str) -> "ValueType":
        """Likewise for *labels*, which are keys and categories. They may be text, or untyped."""
        bare_name = name.removeprefix(_UNTYPED)
        timestamp = _TIMESTAMP.fullmatch(bare_name)
        if bare_name in _ARROW_TYPES:
            arrow_type = _ARROW_TYPES[bare_name]
        elif timestamp:
            arrow_type = pa.timestamp(timestamp["unit"], timestamp["zone"])
        elif _OTHER_TIME.fullmatch(bare_name):
            arrow_type = pa.type_for_alias(bare_name)
        else:
            raise DataError(f"unknown type {name!r}")
        return ValueType.of(arrow_type, is_untyped=bare_name != name)

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueType.of, (self.arrow, self.is_untyped)

    def __repr__(self) -> str:
        return self.name

    @property
    def tick(self) -> int:
        """Nanoseconds in one step of a time; 1 for numbers."""
        return _NANOSECONDS.get(self.unit, 1)

    @property
    def is_narrow_float(self) -> bool:
        """Whether it is float32 or float16."""
        return self.public_dtype.kind == "f" and self.public_dtype.itemsize < 8

    def untyped(self) -> "ValueType":
        return ValueType.of(self.arrow, is_untyped=True)

    def typed(self) -> "ValueType":
        return ValueType.of(self.arrow)

    # Widening.

    def common(self, other: "ValueType") -> "ValueType":
        """The type that values of both are converted to, where one summary takes them all."""
        if self is other or other is NULL:
            return self
        if self is NULL:
            return other
        if self.family != other.family or self.family is None:
            raise DataError(f"{self.name} values cannot be mixed with {other.name} values")
        if self.family == "number":
            are_integers = {self.public_dtype.kind, other.public_dtype.kind} <= {"i", "u"}
            if are_integers and UINT64 in (self, other):
                return UINT64
            return ValueType.named(np.promote_types(self.public_dtype, other.public_dtype).name)

        finer = min(self, other, key=lambda each: (each.tick, pa.types.is_date(each.arrow)))
        if self.family == "zoned time" and self.arrow.tz != other.arrow.tz:
            return ValueType.of(pa.timestamp(finer.unit, "UTC"))
        if finer.arrow == pa.date64() and "s" in (self.unit, other.unit):
            return ValueType.of(pa.timestamp("ms"))
        return finer

    def common_label(self, other: "ValueType") -> "ValueType":
        """The type of a column of keys or categories that has come in both. It may be `MIXED`."""
        try:
            common = self.typed().common(other.typed())
        except DataError:
            common = MIXED
        are_numbers_and_booleans = BOOL in (self.typed(), other.typed()) and common is not BOOL
        if are_numbers_and_booleans:  # as labels, true is not 1
            common = MIXED
        return common.untyped() if self.is_untyped or other.is_untyped else common

    def convert(self, data: np.ndarray, target: "ValueType") -> np.ndarray:
        """Stored values in a `common` type. A value that would change is an error."""
        if self is target or not len(data):
            return data.astype(target.storage_dtype, copy=False)
        converted = data.astype(target.storage_dtype)
        factor = self.tick // target.tick
        if factor > 1:
            changed = np.abs(converted) > np.iinfo(np.int64).max // factor
            converted *= factor
        elif data.dtype.kind == "f":
            return converted
        else:
            with np.errstate(invalid="ignore"):
                changed = (converted.astype(data.dtype) != data) | ((converted < 0) != (data < 0))
        if changed.any():
            value = self.to_public(data[changed][:1])[0]
            raise DataError(
                f"{self.name} and {target.name} values are mixed, and {value} cannot be "
                f"{target.name} without changing; give the column one type"
            )
        return converted

    def to_public(self, data: np.ndarray) -> np.ndarray:
        return data.astype(self.public_dtype)

    def amounts(self, stored: np.ndarray, copy: bool = True) -> np.ndarray:
        """Numbers, and times in seconds, as float64 for arithmetic."""
        if not self.unit:
            return stored.astype(np.float64, copy=copy)
        if self.tick > _NANOSECONDS["s"]:
            return stored * (self.tick / _NANOSECONDS["s"])
        return stored / (_NANOSECONDS["s"] / self.tick)

    def rests(self, stored: np.ndarray) -> np.ndarray | None:
        """Each exact amount less its float64 from `amounts`. None if rounding takes nothing."""
        if not self.has_rests(stored):
            return None
        if self.unit:
            whole_seconds, ticks_left = np.divmod(stored, _NANOSECONDS["s"] // self.tick)
            coarse = whole_seconds.astype(np.float64)
        else:
            ticks_left = stored & 0xFFFF
            coarse = (stored - ticks_left).astype(np.float64)
        return (coarse - self.amounts(stored)) + self.amounts(ticks_left)

    def has_rests(self, stored: np.ndarray) -> bool:
        """Whether a float64 may not hold some of these values' `amounts`."""
        if stored.dtype.kind == "f" or stored.itemsize < 8 or not len(stored):
            return False
        if self.unit:
            return self.tick < _NANOSECONDS["s"]
        return bool(stored.max() > 2**53 or int(stored.min()) < -(2**53))

    def to_floats(self, stored: np.ndarray) -> tuple[np.ndarray, int]:
        """The nearest float64 to each of the `amounts`, and how many of them that has rounded."""
        if stored.dtype.kind == "f":
            return stored.astype(np.float64), 0
        second = 10**9
        nanoseconds = self.tick if self.unit else second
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

    # Order.

    def convert_sort_keys(self, sort_keys: np.ndarray, target: "ValueType") -> np.ndarray:
        """As `convert`, from sort keys to sort keys."""
        return to_sort_keys(self.convert(self.from_sort_keys(sort_keys), target))

    def from_sort_keys(self, sort_keys: np.ndarray) -> np.ndarray:
        """The stored values that `to_sort_keys` was given."""
        storage = self.storage_dtype
        if storage.kind == "f":
            return _mirrored(sort_keys.copy()).view(np.float64).astype(storage, copy=False)
        if storage == np.uint64:
            return (sort_keys ^ _SIGN).view(storage)
        return sort_keys.astype(storage)

    def rounds(self, other: "ValueType") -> bool:
        """Whether the other type's values are rounded to this narrow float, to be compared.

        So the float64 0.1 equals the float32 0.1, which has lost the further digits.
        """
        if not self.is_narrow_float or other.family != "number":
            return False
        return not np.can_cast(other.public_dtype, self.public_dtype)

    @np.errstate(over="ignore")
    def nearest(self, numbers: np.ndarray) -> np.ndarray:
        """For a type of floats: the stored value that is nearest to each number."""
        return numbers.astype(self.public_dtype).astype(self.storage_dtype, copy=False)

    def thresholds(self, boundaries: np.ndarray, target: "ValueType") -> np.ndarray:
        """For each of some rising boundaries, the least stored value of `target` that reaches it.

        Boundaries that no value reaches are dropped.
        """
        if self.rounds(target):
            return FLOAT64.rounded_up(self.least_rounding_to(boundaries), target)
        return self.rounded_up(boundaries, target)

    @np.errstate(over="ignore", invalid="ignore")
    def least_rounding_to(self, stored: np.ndarray) -> np.ndarray:
        """For narrow floats: the least float64 whose `nearest` is each of them."""
        narrow = stored.astype(self.public_dtype)
        previous = np.nextafter(narrow, self.public_dtype.type(-np.inf))
        # For rounding, infinity lies one more step beyond the largest float.
        beyond = 2.0 ** np.finfo(self.public_dtype).maxexp
        upper = narrow.astype(np.float64).clip(-beyond, beyond)
        lower = previous.astype(np.float64).clip(-beyond, beyond)
        middle = (lower + upper) / 2
        tie_goes_up = middle.astype(self.public_dtype) == narrow
        least = np.where(tie_goes_up, middle, np.nextafter(middle, np.inf))
        return np.where(narrow == -np.inf, -np.inf, least)

    def range_rounding_to(self, value: float) -> tuple[float, float]:
        """For a narrow float: the least and the greatest float64 whose `nearest` it is."""
        least, least_of_opposite = self.least_rounding_to(np.array([value, -value])).tolist()
        return least, -least_of_opposite

    def rounded_up(self, rising: np.ndarray, target: "ValueType") -> np.ndarray:
        """Each value as the least stored one of `target` that is not below it, if there is one."""
        dtype = target.storage_dtype
        if NULL in (self, target) or not len(rising):
            return np.empty(0, dtype)
        if self is target:
            return rising
        if self.family != target.family:
            raise DataError(f"{target.name} values cannot be compared with {self.name} ones")

        exact = rising.tolist()  # Python compares integers with floats without rounding either
        if dtype.kind == "f":
            with np.errstate(over="ignore"):
                nearest = rising.astype(dtype)
                next_up = np.nextafter(nearest, dtype.type(np.inf))
            was_rounded_down = list(map(operator.lt, nearest.tolist(), exact))
            return np.where(was_rounded_down, next_up, nearest)

        if self.unit:
            exact = [_divided_up(ticks * self.tick, target.tick) for ticks in exact]
        limits = np.iinfo(dtype)
        held = [math.ceil(max(value, limits.min)) for value in exact if value <= limits.max]
        return np.array(held, dtype)

    # Equality.

    def stored(self, value: Any) -> int | float | None:
        """A JSON value as this type stores it, or None if it cannot. A float is rounded to fit."""
        if self.storage_dtype.kind == "f":
            nearest = float(self.nearest(np.array(float(value))))
            has_overflowed = math.isinf(nearest) and not math.isinf(float(value))
            return None if has_overflowed else nearest
        try:
            return int(self.from_json([value]).astype(self.storage_dtype)[0])
        except DataError:
            return None

    @functools.cache  # noqa: B019 - instances are never freed anyway
    def meeting(self, other: "ValueType") -> "Meeting":
        """How keys or categories of this type are compared with those of the other."""
        ours = self.typed()
        theirs = other.typed()
        narrow = [each for each in (ours, theirs) if each.is_narrow_float and ours is not theirs]
        has_text = self.is_untyped or other.is_untyped or bool({ours, theirs} & {TEXT, MIXED})
        has_times = bool({ours.family, theirs.family} & {"local time", "zoned time"})
        return Meeting(
            reads_text=self.is_untyped or other.is_untyped,
            floats=min(narrow, key=lambda each: each.public_dtype.itemsize, default=None),
            dates_are_times=ours.family == theirs.family == "local time",
            reads_times=has_text and has_times,
        )

    # Spelling.

    def to_json(self, values: np.ndarray) -> list[Any]:
        """JSON values for an array in the public dtype."""
        return literals.to_json(values, self.family, self.unit)

    def from_json(self, items: list[Any]) -> np.ndarray:
        """The inverse of `to_json`. Anything that the type cannot hold exactly is an error."""
        try:
            return literals.from_json(items, self.family, self.unit, self.public_dtype)
        except (ValueError, TypeError, KeyError, OverflowError, AttributeError):
            raise DataError(f"not a list of {self.name} values: {str(items)[:80]}") from None


class Meeting(NamedTuple):
    """Two keys or categories that are not equal still meet if this gives the same for both.

    Attributes:
        reads_text: Whether text stands for what it would as a cell of a text file.
        floats: The narrow type that fractions are rounded to, if there is one.
        dates_are_times: Whether a date stands for its midnight.
        reads_times: Whether text stands for the time that it spells, as the other side has times.
    """

    reads_text: bool
    floats: ValueType | None
    dates_are_times: bool
    reads_times: bool

    def __call__(self, label: Any) -> Any:
        """From a JSON value to another."""
        if self.reads_text and type(label) is str:
            label = spelling.read(label)
        if self.reads_times and type(label) is str:
            return spelling.as_time(label).removesuffix(spelling.MIDNIGHT)
        if type(label) is str and (self.dates_are_times or self.reads_text):
            return spelling.in_iso_form(label).removesuffix(spelling.MIDNIGHT)
        if self.floats and type(label) is float:
            return float(self.floats.nearest(np.array(label)))
        return label


def family(arrow_type: pa.DataType) -> str | None:
    """The `ValueType.family` of any Arrow type."""
    if isinstance(arrow_type, pa.BaseExtensionType):  # not all of those can be hashed for the cache
        return None
    return _family(arrow_type)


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


def _mirrored(bits: np.ndarray) -> np.ndarray:
    """Mirrors the bits of negative floats in place, since those rise as the float falls."""
    for start in range(0, len(bits), 1 << 15):  # within the cache
        block = bits[start : start + (1 << 15)]
        block ^= (block >> 63) & ~_SIGN
    return bits


def _divided_up(dividend: int, divisor: int) -> int:
    return -(-dividend // divisor)


@functools.lru_cache(maxsize=256)
def _family(dtype: pa.DataType) -> str | None:
    if dtype == pa.null():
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


def _described(arrow_type: pa.DataType, is_untyped: bool) -> ValueType:
    name = _NAMES.get(arrow_type) or str(arrow_type)
    its_family = family(arrow_type)
    unit = getattr(arrow_type, "unit", "")
    if pa.types.is_date(arrow_type):
        unit = "D" if arrow_type == pa.date32() else "ms"

    if its_family in ("zoned time", "local time"):
        public = np.dtype(f"datetime64[{unit}]")
    elif unit:
        public = np.dtype(f"timedelta64[{unit}]")
    elif its_family == "number":
        public = np.dtype(name)
    else:  # categories are stored as their numbers
        public = np.dtype(np.float64 if its_family == "null" else np.int64)

    if unit:
        storage = np.dtype(np.int64)
    elif public == np.uint64:
        storage = public
    else:
        storage = np.promote_types(public, np.float32 if public.kind == "f" else np.int32)
    prefix = _UNTYPED if is_untyped else ""
    return ValueType(arrow_type, prefix + name, its_family, unit, public, storage, is_untyped)


NULL = ValueType.of(pa.null())  # of a column that has had no value
BOOL = ValueType.of(pa.bool_())
INT64 = ValueType.of(pa.int64())
UINT64 = ValueType.of(pa.uint64())
FLOAT64 = ValueType.of(pa.float64())
CATEGORY = ValueType.of(_ARROW_TYPES["category"])  # of a categorical feature
# Only for keys and categories.
TEXT = ValueType.of(_ARROW_TYPES["text"])
MIXED = ValueType.of(_ARROW_TYPES["mixed"])  # values of several types, or nested ones
UNKNOWN = NULL.untyped()  # a file has not said
