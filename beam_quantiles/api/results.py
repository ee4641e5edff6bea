"""What `Boundaries`, `FeatureQuantiles` and `Drift` share: a table of results, read by feature."""

import copy
import functools
import html
import json
import os
import reprlib
import zlib
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from beam_quantiles import storage
from beam_quantiles.api.keyed import Keyed, View
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError, UsageError, about_file
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json, as_table, conversion, from_json, union
from beam_quantiles.results.feature import Feature
from beam_quantiles.results.table import ResultTable
from beam_quantiles.tables import labels

_ROWS_IN_A_NOTEBOOK = 200
_FEATURES_IN_A_CHECKSUM = 10_000


class Results(Keyed[View]):
    """Some values for each feature under each key. It reads as a mapping from feature name.

    What it hands out cannot be changed. To move a boundary, edit the JSON or make new `Boundaries`.
    """

    _FORMAT: ClassVar[str]  # the name of its JSON format
    _VALUES_NAME: ClassVar[str]  # what that calls the values
    _SHOWN: ClassVar[tuple[str, ...]] = ("rank_error",)  # in a notebook, beside the counts
    _SETTINGS: ClassVar[tuple[str, ...]] = ()  # what a subclass adds; `_hold` drops any other

    def __init__(self) -> None:
        self._hold(ResultTable.empty(), by=())

    @property
    def features(self) -> list[Feature]:
        """Every feature under every key, with its count, range and error."""
        return list(self._each_feature())

    def merge(self, other: Self) -> None:
        """Takes in the other's features and keys. A feature that both have must be the same."""
        by = self._shared_by(other)
        # A side that has other key columns is empty, or `_shared_by` would have raised.
        tables = [side._table for side in (self, other) if side.by == by]
        self._hold(union.union(tables), by)

    def to_arrow(self) -> pa.Table:
        """A row for each key and feature. Values are float64 there, and times are in seconds."""
        in_order = self._table.sorted_by_key(len(self.by))
        tabulated = as_table.of_results(in_order, self.by, self._probabilities)
        as_table.warn_of_rounding(tabulated.num_rounded)
        return tabulated.table

    def to_json(self) -> str:
        """Strict JSON, with one feature on each line."""
        entries = as_json.entries(self._in_order, self.by, self._VALUES_NAME)
        return as_json.document(self._header() | self._stated_types(), "features", entries)

    @classmethod
    def from_json(cls, text: str | bytes) -> Self:
        """Reads what `to_json` wrote. Anything malformed raises `DataError`."""
        document, table, by = from_json.parse(text, cls._FORMAT, cls._VALUES_NAME)
        results = cls()
        results._hold_stated(table, by, document.get("column_types", {}))
        results._read_header(document)
        return results

    @classmethod
    def load(cls, path: storage.PathLike) -> Self:
        """Reads what `save` or the command wrote."""
        with about_file(os.fspath(path)):
            return cls.from_json(storage.read(path))

    def save(self, path: storage.PathLike) -> None:
        """Writes the JSON to a local path or a URI, whole or not at all."""
        storage.write(path, self.to_json().encode())

    def __eq__(self, other: object) -> bool:
        """Whichever kinds of file they were fitted on, and in whichever order of the rows."""
        if not isinstance(other, type(self)) or self._header() != other._header():
            return False
        if len(self._table) != len(other._table) or (len(self._table) and self.by != other.by):
            return False
        return bool(as_json.are_alike(self._in_order, other._in_order, self.by).all())

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Lets polars, pandas and DuckDB take them as the table of `to_arrow`."""
        return self.to_arrow().__arrow_c_stream__(requested_schema)

    def __getstate__(self) -> dict[str, Any]:
        return {"table": self._table, "by": self.by, "settings": self._settings()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state["settings"])
        self._hold(state["table"].ordered(), state["by"])

    def _repr_html_(self) -> str:
        """A table for notebooks."""
        key = ["key"] if self.by else []
        fields = ["name", *key, "count", "missing", *self._SHOWN, self._VALUES_NAME]
        rows = [_html_row("th", fields)]
        for entry in self._first_entries(_ROWS_IN_A_NOTEBOOK):
            entry.setdefault(self._VALUES_NAME, entry.get("categories"))
            rows.append(_html_row("td", [entry.get(field) for field in fields]))
        num_hidden = len(self._table) - _ROWS_IN_A_NOTEBOOK
        more = f"<p>and {num_hidden:,} more</p>" if num_hidden > 0 else ""
        return f"<table>{''.join(rows)}</table>{more}"

    # For the package's own use.

    def _first_entries(self, count: int) -> list[as_json.Entry]:
        first_rows = self._in_order.slice(0, count)
        return list(map(json.loads, as_json.entries(first_rows, self.by, self._VALUES_NAME)))

    def _details(self) -> str:
        entries = self._first_entries(_FEATURES_IN_A_CHECKSUM)
        shown = {
            name: [entry.get(name, entry.get("categories")) for entry in entries]
            for name in (self._VALUES_NAME, "count")
        }
        checksum = zlib.crc32(ascii([self._header(), len(self._table), entries]).encode())
        fields = [f", {name}={reprlib.repr(each)}" for name, each in shown.items()]
        return f"{''.join(fields)}, checksum={checksum:08x}"

    def _with_table(self, table: ResultTable, by: Sequence[str]) -> Self:
        """Results of this kind and these settings, that hold an `ordered` table."""
        return self._with_rows(table, tuple(by), rows=None)

    def _per_key(self) -> list[Self]:
        """The result of each key, as `groups` gives them but in any order."""
        return [self._part(key) for key in self._keys()]

    @property
    def _table(self) -> ResultTable:
        if self._rows is None:
            return self._source
        return self._source.slice(self._rows.start, self._rows.stop).compacted()

    @property
    def _nbytes(self) -> int:
        """Roughly, of its own rows."""
        share = 1 if self._rows is None else len(self._rows) / len(self._source)
        return int(self._source.nbytes * share)

    @property
    def _probabilities(self) -> tuple[float, ...] | None:
        """The probabilities that the values are at. None unless they are quantiles."""
        return None

    # A job may give a million results of one key each. So the part for one key is not a table of
    # its own, but a range of `_rows` in the `_source` that it shares with the others.

    def _hold(self, source: ResultTable, by: tuple[str, ...], rows: range | None = None) -> None:
        settings = self._settings()
        vars(self).clear()  # of all that was cached
        vars(self).update(settings)
        self.by = by
        self._source = source
        self._rows = rows

    def _with_rows(self, source: ResultTable, by: tuple[str, ...], rows: range | None) -> Self:
        results = object.__new__(type(self))
        vars(results).update(self._settings())
        results._hold(source, by, rows)
        return results

    def _hold_stated(self, table: ResultTable, by: tuple[str, ...], type_names: Any) -> None:
        """`type_names` are of the key columns and the categorical ones, where they are known."""
        self._hold(labels.with_stated_types(table, by, type_names).ordered(), by)

    def _settings(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in self._SETTINGS if name in vars(self)}

    @functools.cached_property
    def _rows_by_key(self) -> dict[str, range]:
        source = self._source
        if self._rows is not None:
            return {source.keys[source.key_codes[self._rows.start]].as_py(): self._rows}
        starts = np.flatnonzero(segments.run_starts(source.key_codes))
        key_texts = source.keys.take(source.key_codes[starts]).to_pylist()
        edges = [*starts.tolist(), len(source)]
        return dict(zip(key_texts, map(range, edges, edges[1:]), strict=True))

    @functools.cached_property
    def _features_by_name(self) -> dict[str, Feature]:
        """While it holds one key or none."""
        rows = self._rows_by_key.get(self._only_key(), range(0))
        table = self._source.slice(rows.start, rows.stop)
        return {feature.name: feature for feature in conversion.features_of(table, self.by)}

    @functools.cached_property
    def _names_under_any_key(self) -> dict[str, None]:
        return dict.fromkeys(self._table.feature_names())

    @functools.cached_property
    def _in_order(self) -> ResultTable:
        """Its rows as users see them listed."""
        if len(self._keys()) != 1:
            return self._source.sorted_by_key(len(self.by))
        rows = self._rows or range(len(self._source))
        return self._source.slice(rows.start, rows.stop)

    def _each_feature(self) -> Iterator[Feature]:
        for chunk in self._in_order.chunks():
            yield from conversion.features_of(chunk, self.by)

    def _header(self) -> dict[str, Any]:
        return as_json.header(self._FORMAT)

    def _stated_types(self) -> dict[str, Any]:
        """What the header says of the types of keys and categories."""
        return {}

    def _read_header(self, document: dict[str, Any]) -> None:
        """Takes from a document what `_header` adds to the format and the version."""

    # What `Keyed` asks for.

    def _keys(self) -> Collection[str]:
        return self._rows_by_key

    def _key_types(self) -> Sequence[ValueType]:
        return self._source.key_types

    def _names(self) -> Collection[str]:
        return self._features_by_name if len(self._keys()) == 1 else self._names_under_any_key

    def _view(self, key: str, name: str) -> Any:
        """A feature's values. It is only asked of a result that has one key, so `key` is that."""
        values = self._features_by_name[name].values
        return copy.deepcopy(values) if isinstance(values, list) else values

    def _part(self, key: str) -> Self:
        return self._with_rows(self._source, self.by, self._rows_by_key[key])


class FeatureQuantiles(Results[np.ndarray]):
    """Each feature's quantiles at the probabilities `at`. A feature without values has none.

    `QuantilesAt` and `FeatureSummaries.quantiles` make these.

    Example:
        >>> summaries = bq.FeatureSummaries()
        >>> summaries.add([{"ms": ms} for ms in range(100)])
        >>> summaries.quantiles([0.5, 0.9])["ms"].tolist()
        [50, 90]
    """

    _FORMAT = "quantiles"
    _VALUES_NAME = "quantiles"
    _SETTINGS = ("at",)

    def __init__(self, at: Iterable[float] = ()) -> None:
        super().__init__()
        self.at = tuple(at)

    def merge(self, other: Self) -> None:
        """Takes in the other's features and keys, which must be at the same probabilities."""
        if self.at != other.at:
            raise UsageError(f"cannot merge quantiles at {self.at} with quantiles at {other.at}")
        super().merge(other)

    def bounds(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Two arrays of input values that a feature's true quantiles lie between."""
        bounds = self._features_by_name[name].bounds
        if bounds is None:
            raise UsageError("these quantiles have no bounds; ask for them with bounds=True")
        return bounds

    @property
    def _probabilities(self) -> tuple[float, ...]:
        return self.at

    def _header(self) -> dict[str, Any]:
        return super()._header() | {"at": list(self.at)}

    def _read_header(self, document: dict[str, Any]) -> None:
        at = document.get("at")
        if not isinstance(at, list) or not all(map(_is_probability, at)):
            raise DataError('the field "at" must list probabilities')
        is_odd = ~np.isin(self._table.sizes, [0, len(at)])
        if is_odd.any():
            name = self._table.row_names[is_odd.argmax()].as_py()
            raise DataError(f"feature {name!r} does not have one quantile for each probability")
        self.at = tuple(map(float, at))


def concat_tables(all_results: Iterable[Results[Any]]) -> ResultTable:
    """The rows of many results. Parts that share a table are taken from it at once."""
    ranges_by_source: dict[ResultTable, list[range]] = {}
    for results in all_results:
        rows = results._rows or range(len(results._source))
        ranges_by_source.setdefault(results._source, []).append(rows)

    tables = []
    for source, ranges in ranges_by_source.items():
        starts = np.array([rows.start for rows in ranges], np.int64)
        sizes = np.array([len(rows) for rows in ranges], np.int64)
        tables.append(source.take(segments.ranges(starts, sizes)).compacted())
    return union.concat(tables)


def _is_probability(value: Any) -> bool:
    return isinstance(value, int | float) and 0 <= value <= 1


def _html_row(tag: str, cells: Sequence[Any]) -> str:
    escaped = [html.escape(str(cell)) for cell in cells]
    return "<tr>" + "".join(f"<{tag}>{text}</{tag}>" for text in escaped) + "</tr>"
