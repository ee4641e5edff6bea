"""`Boundaries`: each feature's bucket boundaries, and how they are applied to a table."""

import functools
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar, overload

import numpy as np

from beam_quantiles.api.results import Results
from beam_quantiles.apply import buckets
from beam_quantiles.apply.bucketizer import BUCKET_NUMBERS, Bucketizer
from beam_quantiles.apply.encoding import Encode, Encodings, Missing
from beam_quantiles.apply.row import RowServer
from beam_quantiles.columns import keys, types
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ArrowStream, NamedRow, as_mapping, is_row
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.names import Names, names_of
from beam_quantiles.columns.special import Special
from beam_quantiles.errors import UsageError, about, extra_needed
from beam_quantiles.results import building, from_json
from beam_quantiles.results.feature import Feature
from beam_quantiles.tables import labels

# `encode`, or the items of its dict; `missing`; and `columns`. Plain tuples are quick to look up.
_Request = tuple[str | tuple[tuple[str, str], ...], str | None, tuple[str, ...] | None]
_Table = TypeVar("_Table", bound=ArrowStream)


class Boundaries(Results[np.ndarray | list[list[Any]]]):
    """Bucket boundaries by feature name: `cuts["dep_delay"]` is an array in the column's own type.

    A value's bucket is the number of boundaries at or below it. A categorical feature has a list of
    categories for each bucket, and its last bucket also takes all others. `BucketBoundaries` and
    `FeatureSummaries.boundaries` make these from data.

    Args:
        boundaries: To make them by hand: for each feature, rising values or lists of categories.
        special: Values that get buckets of their own: one list, or a list for each column.

    Example:
        >>> cuts = bq.Boundaries({"age": [18, 65]})
        >>> cuts.apply({"age": 40})
        {'age': 40, 'age_bucket': 1}
    """

    _FORMAT = "boundaries"
    _VALUES_NAME = "boundaries"

    def __init__(
        self, boundaries: Mapping[str, Any] | None = None, *, special: Special = None
    ) -> None:
        super().__init__()
        boundaries = boundaries or {}
        special_values = specials.checked(special)
        for name in specials.columns(special_values):
            if name not in boundaries:
                raise UsageError(f"special names {name!r}, which has no boundaries")
        features = [
            _feature_by_hand(Place(position, name), values, special_values)
            for position, (name, values) in enumerate(boundaries.items())
        ]
        categorical = [feature.name for feature in features if feature.type == "category"]
        table = building.table_of([(keys.NO_KEY, feature) for feature in features])
        self._hold_stated(table, (), dict.fromkeys(categorical, types.MIXED.name))

    @overload
    def apply(
        self,
        table: Mapping[str, Any] | NamedRow,
        *,
        encode: Encode = ...,
        columns: Names = ...,
        missing: Missing = ...,
    ) -> dict[str, Any]: ...

    @overload
    def apply(
        self,
        table: Sequence[Mapping[str, Any] | NamedRow],
        *,
        encode: Encode = ...,
        columns: Names = ...,
        missing: Missing = ...,
    ) -> list[dict[str, Any]]: ...

    @overload
    def apply(
        self,
        table: _Table,
        *,
        encode: Encode = ...,
        columns: Names = ...,
        missing: Missing = ...,
    ) -> _Table: ...

    def apply(
        self,
        table: Any,
        *,
        encode: Encode = "bucket",
        columns: Names = None,
        missing: Missing = None,
    ) -> Any:
        """The table with a column `NAME_bucket` added for each feature.

        Arrow tables and data frames come back as the kind that they were, one row as a dict, and a
        list of rows as a list of dicts. Missing values, and rows whose key has no boundaries, get
        null. One row takes microseconds, and may come from any thread. See `Bucketize` for the
        arguments.
        """
        request = _request(encode, missing, columns)
        is_one_row = type(table) is dict or is_row(table)
        if is_one_row:
            server = self._row_servers.get(request)
            if server is None:
                server = RowServer(self._bucketizer_for(request))
                self._row_servers[request] = server
            served = server(table if type(table) is dict else dict(as_mapping(table)))
            if served is not None:
                return served

        batch = Batch.of(table, self.by)
        bucketizer = self._bucketizer_for(request)
        batch.require(bucketizer.needed)
        extended = batch.extended(bucketizer.columns(batch, Counter()))
        return extended[0] if is_one_row else extended

    def to_sql(
        self,
        dialect: str = "duckdb",
        table: str | Sequence[str] = "events",
        *,
        encode: Encode = "bucket",
        columns: Names = None,
        missing: Missing = None,
    ) -> str:
        """One SELECT of all the table's columns, and of those that `apply` would add.

        It needs the extra `sql`. See `Bucketize` for the other arguments.

        Args:
            dialect: "bigquery", "duckdb", "postgres", "spark" or "sqlite". What it cannot do
                exactly is refused.
            table: A name, whose parts are between dots or in a list. It is quoted, and never read
                as SQL.
        """
        bucketizer = self._bucketizer_for(_request(encode, missing, columns))
        with extra_needed("sql", "sqlglot"):
            from beam_quantiles.apply import sql
        fitted_columns = self._table.row_columns.unique().to_pylist()
        return sql.select(bucketizer, dialect, table, fitted_columns)

    def _stated_types(self) -> dict[str, Any]:
        needed = labels.needed_types(self._table, self.by)
        names = {column: label_type.name for column, label_type in needed.items()}
        return {"column_types": names} if names else {}

    def _bucketizer(
        self,
        absent: str | None = None,
        columns: Sequence[str] | None = None,
        encodings: Encodings = BUCKET_NUMBERS,
    ) -> Bucketizer:
        """A bucketizer for those of `columns` that have boundaries, or for all."""
        table = self._table
        if columns is not None:
            table = table.filter(table.is_from(columns))
        return Bucketizer(table, self.by, absent, encodings)

    def _bucketizer_for(self, request: _Request) -> Bucketizer:
        if request not in self._bucketizers:
            encode, missing, columns = request
            as_given: Any = dict(encode) if isinstance(encode, tuple) else encode
            encodings = Encodings.checked(as_given, missing)
            columns = encodings.columns(columns)
            bucketizer = self._bucketizer(columns=columns, encodings=encodings)
            bucketizer.require(columns)
            self._bucketizers[request] = bucketizer
        return self._bucketizers[request]

    @functools.cached_property
    def _bucketizers(self) -> dict[_Request, Bucketizer]:
        return {}

    @functools.cached_property
    def _row_servers(self) -> dict[_Request, RowServer]:
        return {}


def _request(encode: Encode, missing: str | None, columns: Names) -> _Request:
    hashable: Any = encode
    if type(encode) is not str and isinstance(encode, Mapping):
        hashable = tuple(encode.items())
    return hashable, missing, None if columns is None else names_of(columns, "columns")


def load(path: str) -> Boundaries:
    """Reads boundaries from a path that the user gave as an argument."""
    try:
        return Boundaries.load(path)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file") from None


def to_extend(extend: Any) -> Boundaries:
    """From the argument `extend`."""
    if isinstance(extend, str | os.PathLike):
        return load(os.fspath(extend))
    if not isinstance(extend, Boundaries):
        raise UsageError(f"extend must be a Boundaries or a path, not {type(extend).__name__}")
    return extend


def _feature_by_hand(place: Place, given: Any, special_values: str) -> Feature:
    name = place.name
    is_categorical = isinstance(given, list) and given and all(isinstance(x, list) for x in given)
    values: Any
    with about(f"feature {name!r}"):
        if is_categorical:
            value_type = types.CATEGORY
            special = specials.of_column(special_values, name, value_type)
            values = from_json.checked_categories(given, special)
        else:
            checked = buckets.check_boundaries(given)
            value_type = checked.type
            values = value_type.to_public(checked.data)
    special = specials.of_column(special_values, name, value_type)
    return Feature(name, value_type.name, values, _place=place, special=special or None)
