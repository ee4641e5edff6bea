"""Boundaries applied to one row at a time, with `bisect`.

Any unusual value goes the way of a batch.

Nothing here changes once it is made, but for tables that are filled on demand, so threads can share
it.
"""

import datetime
import functools
import operator
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.apply import buckets, encoding
from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.apply.encoding import Encoding
from beam_quantiles.columns import keys, special, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError
from beam_quantiles.results.feature import Feature

_UNUSUAL: Any = object()
_TICK, _EPOCH = datetime.timedelta(microseconds=1), datetime.datetime(1970, 1, 1)
_ZONED = datetime.datetime(1970, 1, 1, tzinfo=datetime.UTC)
# For a type of value, the Arrow type that a batch would give it, and its stored form.
_FORMS: dict[Any, tuple[pa.DataType, Callable[[Any], Any]]] = {
    float: (pa.float64(), float),
    int: (pa.int64(), int),
    bool: (pa.bool_(), int),
    **{own: (pa.from_numpy_dtype(own), float) for own in (np.float32, np.float64)},
    **{
        own: (pa.from_numpy_dtype(own), int)
        for own in (np.bool_, np.int8, np.int16, np.int32, np.int64)
    },
    datetime.date: (pa.date32(), lambda day: day.toordinal() - 719_163),
    datetime.datetime: (pa.timestamp("us"), lambda time: (time - _EPOCH) // _TICK),
    _ZONED: (pa.timestamp("us", "UTC"), lambda time: (time - _ZONED) // _TICK),
    datetime.timedelta: (pa.duration("us"), lambda span: span // _TICK),
}
_PLAIN = frozenset([float, int])
_plain_key = functools.lru_cache(maxsize=1 << 14)(keys.encode)


class RowServer:
    def __init__(self, bucketizer: Bucketizer, order: Sequence[str] | None = None) -> None:
        """`order` is that of the new columns, by the names of the old."""
        self._bucketizer = bucketizer
        self._by = bucketizer.by
        self._names = {
            name: sys.intern(bucketizer.encoding.name(name))
            for name in order or bucketizer.searches
        }
        self._sparse = [name for name, search in bucketizer.searches.items() if search.is_sparse]
        self._blank, self._under = dict.fromkeys(self._names.values()), dict[str, _UnderKey]()
        self._nothing = _UnderKey([], bucketizer.encoding)
        self._only = None if self._by else self._of_text(keys.NO_KEY)

    def __call__(self, row: dict[str, Any], plain: bool = False) -> dict[str, Any] | None:
        """The row with its new columns. None if it lacks a column or has one too many.

        With `plain`, also None if it has an unusual value.
        """
        result = row | self._blank
        try:
            own = self._only or self._of_key(tuple([row[name] for name in self._by]))
            if own is None or len(result) < len(row) + len(self._blank):
                return None
            unusual = own.fill(row, result) + self._sparse
        except (KeyError, OverflowError):
            return None
        if (plain and unusual) or (
            len(own.features) < len(self._names) and not self._names.keys() <= row.keys()
        ):
            return None
        if unusual:
            batch = Batch([{name: row[name] for name in (*self._by, *unusual)}])
            for name, column in self._bucketizer.columns(batch, Counter(), unusual).items():
                result[name] = (column if isinstance(column, list) else column.to_pylist())[0]
        return result

    def _of_key(self, parts: tuple[Any, ...]) -> "_UnderKey | None":
        if not parts:
            return self._of_text(keys.NO_KEY)
        kinds = set(map(type, parts))
        if kinds <= {str, int}:
            return self._of_text(_plain_key(parts))
        return None if kinds & {list, np.ndarray, pa.Array} else self._of_text(keys.encode(parts))

    def _of_text(self, key: str) -> "_UnderKey":
        if (own := self._under.get(key)) is None:
            if not (features := self._bucketizer.features_under(key)):
                return self._nothing
            own = self._under[key] = _UnderKey(features, self._bucketizer.encoding)
        return own


class _UnderKey:
    """The features of one key.

    The commonest cases are spelled out in `fill`, as a call would double their time.
    """

    def __init__(self, features: list[Feature], how: Encoding) -> None:
        self.features = features
        self._numbers, self._slopes, self._categories, self._times = (list[Any]() for _ in range(4))
        for feature in features:
            names = sys.intern(feature.name), sys.intern(how.name(feature.name))
            if feature.type == "category":
                self._categories.append(
                    (*names, (counted := _Categories(feature, how)).texts, counted.other, counted)
                )
            elif not (own := _Ordered(feature, how)).is_number:
                self._times.append((*names, own))
            elif own.slopes:
                self._slopes.append(
                    (*names, feature.values.tolist(), own.slopes, own.numbers_set_apart(), own)
                )
            else:
                self._numbers.append(
                    (*names, feature.values.tolist(), own.outputs, own.numbers_set_apart(), own)
                )
        self._plain = [each for each in self._numbers if not each[4]]
        self._numbers = [each for each in self._numbers if each[4]]
        plain, self._new, self._edges, self._outputs = (
            tuple(each[i] for each in self._plain) for i in range(4)
        )
        # Always a tuple.
        self._plain_values: Any = operator.itemgetter(*plain, plain[0]) if plain else lambda _: ()

    def fill(self, row: dict[str, Any], result: dict[str, Any]) -> list[str]:
        """Returns the columns whose values are unusual."""
        others: list[Any] = self._times.copy()
        values, numbers = self._plain_values(row), self._numbers
        # Then no step is Python's.
        if _PLAIN.issuperset(map(type, values)) and (total := sum(values)) == total:
            found = map(operator.getitem, self._outputs, map(bisect_right, self._edges, values))
            result.update(zip(self._new, found, strict=True))
        else:
            numbers = numbers + self._plain
        for name, new, edges, outputs, set_apart, own in numbers:
            x = row[name]
            if ((type(x) is float and x == x) or type(x) is int) and not (
                set_apart and x in set_apart
            ):
                result[new] = outputs[bisect_right(edges, x)]
            else:
                others.append((name, new, own))
        for name, new, edges, slopes, set_apart, own in self._slopes:
            x = row[name]
            if ((type(x) is float and x == x) or type(x) is int) and not (
                set_apart and x in set_apart
            ):
                steps, low, width = slopes[bisect_right(edges, x)]
                result[new] = (steps + (x - low) / width) / (len(edges) - 1) if width else steps
            else:
                others.append((name, new, own))
        for name, new, texts, other, counted in self._categories:
            x = row[name]
            result[new] = texts.get(x, other) if type(x) is str else counted(x)
        for name, new, own in others:
            result[new] = own(row[name])
        return [name for name, new, _ in others if result[new] is _UNUSUAL] if others else others


class _Ordered:
    def __init__(self, feature: Feature, how: Encoding) -> None:
        self._feature, self._kind, self._size = (
            feature,
            types.from_name(feature.type),
            len(feature.values),
        )
        self.is_number, self._forms = types.family(self._kind) == "number", dict[Any, Any]()
        self.slopes: list[tuple[float, ...]] | None = None
        if how.encode == "interpolated":
            # Plain tuples unpack faster than named ones.
            self.slopes = [tuple(slope) for slope in encoding.slopes(feature)]
        self.outputs = (
            [None] * (self._size + len(feature.special or ()) + 2)
            if self.slopes
            else how.outputs(feature)
        )

    def numbers_set_apart(self) -> set[Any] | None:
        if not self._feature.special:
            return None
        return {
            x
            for kind in (pa.float64(), pa.int64(), pa.uint64())
            for x in special.held(self._feature.special, kind)
        }

    def __call__(self, x: Any) -> Any:
        form = type(x) if type(x) is not datetime.datetime or x.tzinfo is None else _ZONED
        if (known := self._forms.get(form) or self._learn(form)) is _UNUSUAL:
            return self.outputs[-1] if x is None else _UNUSUAL
        convert, edges, set_apart, per_second = known
        if (x := convert(x)) != x:
            return self.outputs[-1]
        if x in set_apart:
            return self.outputs[self._size + 1 + set_apart[x]]
        if not self.slopes:
            return self.outputs[bisect_right(edges, x)]
        steps, low, width = self.slopes[bisect_right(edges, x)]
        if per_second:
            x = x // per_second + x % per_second / per_second if per_second > 1 else x * 86_400
        return (steps + (x - low) / width) / (self._size - 1) if width else steps

    def _learn(self, form: Any) -> Any:
        self._forms[form] = known = self._for_type(*_FORMS[form]) if form in _FORMS else _UNUSUAL
        return known

    def _for_type(self, kind: pa.DataType, convert: Callable[[Any], Any]) -> Any:
        listed, stored = self._feature.special or [], encoding.stored(self._feature)
        set_apart = special.held(listed, kind) | (
            special.held(listed, pa.uint64()) if kind == pa.int64() else {}
        )
        if types.family(kind) == "number":  # Python compares integers with floats exactly
            return (
                (convert, stored.tolist(), set_apart, 0)
                if self.is_number or not self._size
                else _UNUSUAL
            )
        try:
            edges = buckets.comparable(stored, self._kind, kind).tolist()
        except DataError:
            return _UNUSUAL
        return convert, edges, set_apart, 1 if kind == pa.date32() else 10**6


class _Categories:
    def __init__(self, feature: Feature, how: Encoding) -> None:
        outputs, size = how.outputs(feature), len(feature.values)
        groups = [*feature.values, *([value] for value in feature.special or ()), [None]]
        pairs = [
            (category, output)
            for group, output in zip(groups, outputs, strict=True)
            for category in group
        ]
        self.texts = {category: output for category, output in pairs if type(category) is str}
        self._whole = {category: output for category, output in pairs if type(category) is int}
        self._all, self.other = (
            {keys.encode([category]): output for category, output in pairs},
            outputs[size - 1],
        )

    def __call__(self, x: Any) -> Any:
        return (
            self._whole.get(x, self.other)
            if type(x) is int
            else self._all.get(keys.encode([x]), self.other)
        )
