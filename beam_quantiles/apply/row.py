"""Boundaries applied to one row at a time, with `bisect`.

A value of an *unusual* class, such as a list or a decimal, goes the way of a batch. Nothing here
changes once it is made, but for tables that are filled on demand, so threads can share it.
"""

import datetime
import functools
import operator
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.apply import encoding
from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.apply.encoding import Encoding
from beam_quantiles.columns import keys, special, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.results.feature import Feature

_UNUSUAL: Any = object()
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
_PLAIN_NUMBERS = frozenset([float, int])
_text_of_plain_key = functools.lru_cache(maxsize=1 << 14)(keys.encode)


class RowServer:
    """A `Bucketizer`, for one dict at a time."""

    def __init__(self, bucketizer: Bucketizer, order: Sequence[str] | None = None) -> None:
        """`order` is that of the new columns, by the names of the old."""
        self._bucketizer = bucketizer
        self._by = bucketizer.by
        self._columns = dict.fromkeys(order or bucketizer.searches)
        new_names = [sys.intern(bucketizer.encoding.name(name)) for name in self._columns]
        self._all_null = dict.fromkeys(new_names)
        self._sparse = [name for name, search in bucketizer.searches.items() if search.is_sparse]
        self._by_key: dict[str, _KeyServer] = {}
        self._for_unseen_keys = _KeyServer([], bucketizer.encoding)
        self._without_keys = None if self._by else self._server_for(keys.NO_KEY)

    def __call__(self, row: dict[str, Any], plain: bool = False) -> dict[str, Any] | None:
        """The row with its new columns. None if it lacks a column, or has one of the new ones.

        With `plain`, also None if it has an unusual value.
        """
        result = row | self._all_null
        if len(result) < len(row) + len(self._all_null):
            return None
        try:
            server = self._without_keys or self._server_of_row(row)
            if server is None:
                return None
            unusual = server.fill(row, result) + self._sparse
        except (KeyError, OverflowError):
            return None
        # `fill` has read, and so checked, only the columns that this key has boundaries for.
        if server.num_features < len(self._columns) and not self._columns.keys() <= row.keys():
            return None
        if unusual:
            if plain:
                return None
            self._fill_as_batch(row, result, unusual)
        return result

    def _fill_as_batch(self, row: dict[str, Any], result: dict[str, Any], names: list[str]) -> None:
        batch = Batch([{name: row[name] for name in (*self._by, *names)}])
        for new_name, column in self._bucketizer.columns(batch, Counter(), names).items():
            [result[new_name]] = column if isinstance(column, list) else column.to_pylist()

    def _server_of_row(self, row: dict[str, Any]) -> "_KeyServer | None":
        """The server for a row. None if the "row" seems to hold whole columns."""
        parts = tuple([row[name] for name in self._by])
        classes = set(map(type, parts))
        if classes <= {str, int}:
            return self._server_for(_text_of_plain_key(parts))
        if classes & {list, np.ndarray, pa.Array}:
            return None
        return self._server_for(keys.encode(parts))

    def _server_for(self, key: str) -> "_KeyServer":
        server = self._by_key.get(key)
        if server is None:
            features = self._bucketizer.features_under(key)
            if not features:
                return self._for_unseen_keys
            server = _KeyServer(features, self._bucketizer.encoding)
            self._by_key[key] = server
        return server


class _KeyServer:
    """The features of one key.

    The commonest cases are spelled out in `fill`, as a call would double their time. For the same
    reason it holds plain tuples, which unpack faster than named ones. Each starts with the column's
    name and the new one's, and ends with what serves any other value.
    """

    def __init__(self, features: list[Feature], how: Encoding) -> None:
        self.num_features = len(features)
        self._plain_numbers: list[Any] = []
        self._numbers_with_special: list[Any] = []
        self._interpolated: list[Any] = []
        self._categories: list[Any] = []
        self._times: list[Any] = []
        for feature in features:
            self._add(feature, how)

        # The plain numbers again, by field.
        names = [name for name, *_ in self._plain_numbers]
        self._plain_new_names = [new_name for _, new_name, *_ in self._plain_numbers]
        self._plain_edges = [edges for _, _, edges, *_ in self._plain_numbers]
        self._plain_outputs = [outputs for _, _, _, outputs, *_ in self._plain_numbers]
        # With one more name, it gives a tuple for a single column too.
        self._plain_values: Any = operator.itemgetter(*names, names[0]) if names else lambda _: ()

    def fill(self, row: dict[str, Any], result: dict[str, Any]) -> list[str]:
        """Sets the new columns in `result`. Returns the columns whose values are unusual."""
        one_by_one: list[Any] = self._times.copy()
        numbers = self._numbers_with_special
        values = self._plain_values(row)
        are_plain = _PLAIN_NUMBERS.issuperset(map(type, values))
        if are_plain and (total := sum(values)) == total:  # and none is NaN
            # No step of this is Python's.
            bucket_numbers = map(bisect_right, self._plain_edges, values)
            plain_outputs = map(operator.getitem, self._plain_outputs, bucket_numbers)
            result.update(zip(self._plain_new_names, plain_outputs, strict=True))
        else:
            numbers = numbers + self._plain_numbers

        for name, new_name, edges, outputs, special_values, serve in numbers:
            x = row[name]
            is_plain = (type(x) is float and x == x) or type(x) is int
            if is_plain and not (special_values and x in special_values):
                result[new_name] = outputs[bisect_right(edges, x)]
            else:
                one_by_one.append((name, new_name, serve))

        for name, new_name, edges, slopes, special_values, serve in self._interpolated:
            x = row[name]
            is_plain = (type(x) is float and x == x) or type(x) is int
            if is_plain and not (special_values and x in special_values):
                steps, low, width = slopes[bisect_right(edges, x)]
                if width:
                    past_low = x - low if x > low else 0
                    result[new_name] = (steps + past_low / width) / (len(edges) - 1)
                else:
                    result[new_name] = steps  # the whole bucket has one place; see `Slope`
            else:
                one_by_one.append((name, new_name, serve))

        for name, new_name, by_text, for_others, serve in self._categories:
            x = row[name]
            result[new_name] = by_text.get(x, for_others) if type(x) is str else serve(x)

        if not one_by_one:
            return one_by_one
        for name, new_name, serve in one_by_one:
            result[new_name] = serve(row[name])
        return [name for name, new_name, _ in one_by_one if result[new_name] is _UNUSUAL]

    def _add(self, feature: Feature, how: Encoding) -> None:
        names = sys.intern(feature.name), sys.intern(how.name(feature.name))
        if feature.type == "category":
            categories = _Categories(feature, how)
            self._categories.append((*names, categories.by_text, categories.for_others, categories))
            return
        ordered = _Ordered(feature, how)
        if not ordered.is_number:
            self._times.append((*names, ordered))
            return
        edges = encoding.thresholds(feature)
        special_values = ordered.special_numbers()
        if ordered.slopes:
            self._interpolated.append((*names, edges, ordered.slopes, special_values, ordered))
        else:
            group = self._numbers_with_special if special_values else self._plain_numbers
            group.append((*names, edges, ordered.outputs, special_values, ordered))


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
    to_seconds: Callable[[Any], Any] | None  # for a time that is interpolated


class _Ordered:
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
        self.outputs: list[Any]
        if self.slopes:
            self.outputs = [None] * (feature._num_ordinary_buckets + len(feature.special or ()) + 1)
        else:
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
            return self.outputs[-1] if x is None else _UNUSUAL

        to_stored, edges, special_positions, to_seconds = search
        x = to_stored(x)
        if x != x:
            return self.outputs[-1]
        if x in special_positions:
            return self.outputs[self._num_boundaries + 1 + special_positions[x]]
        for (least, greatest), position in self._special_ranges.items():
            if least <= x <= greatest:
                return self.outputs[self._num_boundaries + 1 + position]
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


class _Categories:
    """Serves any value of a categorical feature."""

    def __init__(self, feature: Feature, how: Encoding) -> None:
        outputs = how.outputs(feature)
        special_groups = [[value] for value in feature.special or ()]
        groups = [*feature.values, *special_groups, [None]]
        self.for_others = outputs[len(feature.values) - 1]
        self.by_text: dict[str, Any] = {}
        self._by_integer: dict[int, Any] = {}
        self._by_key: dict[str, Any] = {}
        for group, output in zip(groups, outputs, strict=True):
            for category in group:
                self._by_key[keys.encode([category])] = output
                if type(category) is str:
                    self.by_text[category] = output
                elif type(category) is int:
                    self._by_integer[category] = output

    def __call__(self, x: Any) -> Any:
        if type(x) is int:
            return self._by_integer.get(x, self.for_others)
        return self._by_key.get(keys.encode([x]), self.for_others)
