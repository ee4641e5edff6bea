"""What one Python value gets from one feature's boundaries. `row.py` serves whole rows with it.

A value of an *unusual* class, such as a list or a decimal, is left to the way of a batch.
"""

import datetime
import json
from bisect import bisect_right
from collections.abc import Callable, Container
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.apply import encoding, scaling
from beam_quantiles.apply.encoding import Encoding
from beam_quantiles.columns import keys, special, spelling, types
from beam_quantiles.columns.types import Meeting, ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.results.feature import Feature

UNUSUAL: Any = object()
_MICROSECOND = datetime.timedelta(microseconds=1)
_EPOCH = datetime.datetime(1970, 1, 1)
_ZONED_EPOCH = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
_EPOCH_DAY = _EPOCH.toordinal()
_ZONED = "zoned"  # in the place of a class, for a datetime that has a zone
_NUMPY_INTEGERS = (np.bool_, np.int8, np.int16, np.int32, np.int64)
# For each usual class of value: the type that a batch would give it, and its stored form.
_USUAL: dict[Any, tuple[ValueType, Callable[[Any], Any]]] = {
    float: (types.FLOAT64, float),
    int: (types.INT64, int),
    bool: (types.BOOL, int),
    np.float32: (ValueType.named("float32"), float),
    np.float64: (types.FLOAT64, float),
    **{integer: (ValueType.of(pa.from_numpy_dtype(integer)), int) for integer in _NUMPY_INTEGERS},
    datetime.date: (ValueType.named("date32"), lambda day: day.toordinal() - _EPOCH_DAY),
    datetime.datetime: (
        ValueType.named("timestamp[us]"),
        lambda time: (time - _EPOCH) // _MICROSECOND,
    ),
    _ZONED: (
        ValueType.named("timestamp[us, tz=UTC]"),
        lambda time: (time - _ZONED_EPOCH) // _MICROSECOND,
    ),
    datetime.timedelta: (ValueType.named("duration[us]"), lambda span: span // _MICROSECOND),
}


class _Ranges:
    """The numbers within some closed ranges."""

    def __init__(self, ranges: list[tuple[float, float]]) -> None:
        self._ranges = ranges

    def __contains__(self, x: Any) -> bool:
        for least, greatest in self._ranges:  # noqa: SIM110 - `any` takes three times as long
            if least <= x <= greatest:
                return True
        return False


class _Search(NamedTuple):
    """How the values of one class are searched for."""

    to_stored: Callable[[Any], Any]
    edges: list[Any]  # the boundaries, comparable with that form
    special_positions: dict[Any, int]
    to_seconds: Callable[[Any], Any] | None  # for a time that is interpolated or scaled


class OrderedServer:
    """Serves any value of a feature of numbers or times."""

    def __init__(self, feature: Feature, how: Encoding) -> None:
        self._feature = feature
        self._dtype = ValueType.named(feature.type)
        self._num_boundaries = len(feature.values)
        self._searches: dict[Any, _Search | None] = {}  # by the class of a value
        self._special_ranges = special.ranges(feature.special or [], self._dtype)
        self.is_number = self._dtype.family == "number"
        self.slopes: list[tuple[float, ...]] | None = None
        if how.encode == "interpolated":
            self.slopes = [tuple(slope) for slope in encoding.slopes(feature)]
        self.scale: scaling.Scale | None = None
        if how.encode in scaling.SCALINGS:
            self.scale = scaling.scale_of(feature, how.encode)
        self.outputs = how.outputs(feature)

    def special_numbers(self) -> Container[Any]:
        """Each Python number that is one of the special values. It is false if none is."""
        numbers: set[Any] = set()
        for dtype in (types.FLOAT64, types.INT64, types.UINT64):
            numbers.update(special.held(self._feature.special or [], dtype))
        if not self._special_ranges:
            return numbers
        return _Ranges([*self._special_ranges, *zip(numbers, numbers, strict=True)])

    def __call__(self, x: Any) -> Any:
        value_class = type(x) if type(x) is not datetime.datetime or x.tzinfo is None else _ZONED
        if value_class not in self._searches:
            self._searches[value_class] = self._search_for(value_class)
        search = self._searches[value_class]
        if search is None:
            return self.outputs[-1] if x is None else UNUSUAL

        to_stored, edges, special_positions, to_seconds = search
        x = to_stored(x)
        if x != x:
            return self.outputs[-1]
        if x in special_positions:
            return self.outputs[self._num_boundaries + 1 + special_positions[x]]
        for (least, greatest), position in self._special_ranges.items():
            if least <= x <= greatest:
                return self.outputs[self._num_boundaries + 1 + position]
        if self.scale:
            return self.scale.of(to_seconds(x) if to_seconds else x)
        if not self.slopes:
            return self.outputs[bisect_right(edges, x)]
        steps, low, width = self.slopes[bisect_right(edges, x)]
        if not width:
            return steps  # the whole bucket has one place; see `Slope`
        if to_seconds:
            x = to_seconds(x)
        return (steps + max(x - low, 0) / width) / (self._num_boundaries - 1)

    def _search_for(self, value_class: Any) -> _Search | None:
        """How values of a class are searched. None if they are unusual, or do not fit."""
        if value_class not in _USUAL:
            return None
        dtype, to_stored = _USUAL[value_class]
        listed = self._feature.special or []
        special_positions = special.held(listed, dtype)
        if dtype == types.INT64:  # a Python integer can be larger
            special_positions |= special.held(listed, types.UINT64)

        if dtype.family == "number":
            if not self.is_number and self._num_boundaries:
                return None
            # Python compares integers with floats exactly.
            return _Search(to_stored, encoding.thresholds(self._feature), special_positions, None)
        try:
            edges = self._dtype.thresholds(encoding.stored(self._feature), dtype).tolist()
        except DataError:
            return None
        to_seconds = _seconds_of_days if dtype.unit == "D" else _seconds_of_microseconds
        return _Search(to_stored, edges, special_positions, to_seconds)


def _seconds_of_days(days: int) -> int:
    return days * 86_400


def _seconds_of_microseconds(microseconds: int) -> float:
    seconds, rest = divmod(microseconds, 10**6)
    return seconds + rest / 10**6


class CategoryServer:
    """Serves any value of a categorical feature.

    Attributes:
        for_others: What a category gets that is not listed.
        by_class_and_value: For text and whole numbers, all that do not get that. A class is left
            out if its values have to be read first.
    """

    def __init__(self, feature: Feature, label_type: ValueType, how: Encoding) -> None:
        *outputs, for_missing = how.outputs(feature)
        num_ordinary = len(feature.values)
        groups = zip(feature.values, outputs[:num_ordinary], strict=True)
        listed = [(category, output) for group, output in groups for category in group]
        special_values = list(zip(feature.special or (), outputs[num_ordinary:], strict=True))
        # In the order that a value is sought in them.
        self._lists = [(label_type, listed), (special.AS_CATEGORIES, special_values)]
        self._by_reading: dict[tuple[int, Meeting], dict[str, Any]] = {}
        self._by_key = {keys.encode([None]): for_missing}
        self._by_key |= {keys.encode([each]): output for each, output in listed + special_values}
        self.for_others = outputs[num_ordinary - 1]

        labels = [label for label, _ in listed + special_values]
        read = [spelling.read(label) if type(label) is str else label for label in labels]
        self.by_class_and_value: dict[type, dict[Any, Any]] = {}
        self.by_class_and_value[int] = {x: self(x) for x in read if type(x) is int}
        may_be_read = labels if label_type.is_untyped else list(feature.special or ())
        has_times = label_type.family in ("local time", "zoned time")
        if not has_times and all(map(spelling.has_one_cell, may_be_read)):
            self.by_class_and_value[str] = {x: self(x) for x in labels if type(x) is str}

    def __call__(self, x: Any) -> Any:
        if isinstance(x, list | np.ndarray):
            return UNUSUAL
        key = keys.encode([x])
        if key in self._by_key:
            return self._by_key[key]
        [label] = json.loads(key)
        for number, (label_type, _) in enumerate(self._lists):
            meeting = label_type.meeting(keys.type_of(x))
            by_reading = self._outputs_by_reading(number, meeting)
            reading = keys.encode([meeting(label)])
            if reading in by_reading:
                return by_reading[reading]
        return self.for_others

    def _outputs_by_reading(self, number: int, meeting: Meeting) -> dict[str, Any]:
        """Of one of the lists."""
        if (number, meeting) not in self._by_reading:
            _, pairs = self._lists[number]
            by_reading = {keys.encode([meeting(each)]): output for each, output in reversed(pairs)}
            self._by_reading[number, meeting] = by_reading
        return self._by_reading[number, meeting]
