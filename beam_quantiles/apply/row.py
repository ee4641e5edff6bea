"""Boundaries applied to one row at a time, with `bisect`.

A value of an *unusual* class, such as a list or a decimal, goes the way of a batch. Nothing here
changes once it is made, but for tables that are filled on demand, so threads can share it.
"""

import functools
import operator
import sys
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.apply import encoding
from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.apply.single_values import UNUSUAL, CategoryServer, OrderedServer
from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch
from beam_quantiles.results.feature import Feature

_PLAIN_NUMBERS = frozenset([float, int])
_text_of_plain_key = functools.lru_cache(maxsize=1 << 14)(keys.encode)


class RowServer:
    """A `Bucketizer`, for one dict at a time."""

    def __init__(self, bucketizer: Bucketizer, order: Sequence[str] | None = None) -> None:
        """`order` is that of the new columns, by the names of the old."""
        self._bucketizer = bucketizer
        self._by = bucketizer.by
        self._columns = dict.fromkeys(order or bucketizer.searches)
        new_names = [sys.intern(bucketizer.encodings.name(name)) for name in self._columns]
        self._all_null = dict.fromkeys(new_names)
        self._sparse = [name for name, search in bucketizer.searches.items() if search.is_sparse]
        self._by_key: dict[str, _KeyServer] = {}
        self._for_unseen_keys = _KeyServer([], bucketizer)
        self._without_keys = None if self._by else self._server_for(keys.NO_KEY, ())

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
            return self._server_for(_text_of_plain_key(parts), parts)
        if classes & {list, np.ndarray, pa.Array}:
            return None
        return self._server_for(keys.encode(parts), parts)

    def _server_for(self, key: str, parts: Sequence[Any]) -> "_KeyServer":
        server = self._by_key.get(key)
        if server is None:
            features = self._bucketizer.features_under(key, list(map(keys.type_of, parts)))
            if not features:
                return self._for_unseen_keys
            server = _KeyServer(features, self._bucketizer)
            # Whether it meets another key may depend on the classes of its parts.
            is_the_fitted_key = key == keys.encode(list((features[0].key or {}).values()))
            if is_the_fitted_key or set(map(type, parts)) <= {str, int, bool}:
                self._by_key[key] = server
        return server


class _KeyServer:
    """The features of one key.

    The commonest cases are spelled out in `fill`, as a call would double their time. For the same
    reason it holds plain tuples, which unpack faster than named ones. Each starts with the column's
    name and the new one's, and ends with what serves any other value.
    """

    def __init__(self, features: list[Feature], bucketizer: Bucketizer) -> None:
        self.num_features = len(features)
        self._plain_numbers: list[Any] = []
        self._numbers_with_special: list[Any] = []
        self._interpolated: list[Any] = []
        self._scaled: list[Any] = []
        self._categories: list[Any] = []
        self._times: list[Any] = []
        for feature in features:
            self._add(feature, bucketizer)

        self._has_only_plain_numbers = len(self._plain_numbers) == len(features)
        # The plain numbers again, by field.
        names = [name for name, *_ in self._plain_numbers]
        self._plain_new_names = [new_name for _, new_name, *_ in self._plain_numbers]
        self._plain_edges = [edges for _, _, edges, *_ in self._plain_numbers]
        self._plain_outputs = [outputs for _, _, _, outputs, *_ in self._plain_numbers]
        # With one more name, it gives a tuple for a single column too.
        self._plain_values: Any = operator.itemgetter(*names, names[0]) if names else lambda _: ()

    def fill(self, row: dict[str, Any], result: dict[str, Any]) -> list[str]:
        """Sets the new columns in `result`. Returns the columns whose values are unusual."""
        numbers = self._numbers_with_special
        values = self._plain_values(row)
        are_plain = _PLAIN_NUMBERS.issuperset(map(type, values))
        if are_plain and (total := sum(values)) == total:  # and none is NaN
            # No step of this is Python's.
            bucket_numbers = map(bisect_right, self._plain_edges, values)
            plain_outputs = map(operator.getitem, self._plain_outputs, bucket_numbers)
            result.update(zip(self._plain_new_names, plain_outputs))  # noqa: B905, which is slower
            if self._has_only_plain_numbers:
                return []
        else:
            numbers = numbers + self._plain_numbers

        one_by_one: list[Any] = self._times.copy()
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

        for name, new_name, origin, width, special_values, serve in self._scaled:
            x = row[name]
            is_plain = (type(x) is float and x == x) or type(x) is int
            if is_plain and width and not (special_values and x in special_values):
                result[new_name] = (x - origin) / width
            else:
                one_by_one.append((name, new_name, serve))

        for name, new_name, by_class_and_value, for_others, serve in self._categories:
            x = row[name]
            if type(x) in by_class_and_value:
                result[new_name] = by_class_and_value[type(x)].get(x, for_others)
            else:
                one_by_one.append((name, new_name, serve))

        if not one_by_one:
            return one_by_one
        for name, new_name, serve in one_by_one:
            result[new_name] = serve(row[name])
        return [name for name, new_name, _ in one_by_one if result[new_name] is UNUSUAL]

    def _add(self, feature: Feature, bucketizer: Bucketizer) -> None:
        how = bucketizer.encodings.of(feature.name)
        names = sys.intern(feature.name), sys.intern(how.name(feature.name))
        if feature.type == "category":
            label_type = bucketizer.searches[feature.name].category_type
            categories = CategoryServer(feature, label_type, how)
            known_outputs = categories.by_class_and_value
            self._categories.append((*names, known_outputs, categories.for_others, categories))
            return
        ordered = OrderedServer(feature, how)
        if not ordered.is_number:
            self._times.append((*names, ordered))
            return
        edges = encoding.thresholds(feature)
        special_values = ordered.special_numbers()
        if ordered.scale:
            self._scaled.append((*names, *ordered.scale, special_values, ordered))
        elif ordered.slopes:
            self._interpolated.append((*names, edges, ordered.slopes, special_values, ordered))
        else:
            group = self._numbers_with_special if special_values else self._plain_numbers
            group.append((*names, edges, ordered.outputs, special_values, ordered))
