"""`Boundaries`: each feature's bucket boundaries, and how they are applied to a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from beam_quantiles.api.results import Results
from beam_quantiles.apply import buckets
from beam_quantiles.apply.bucketizer import NUMBERS, Bucketizer
from beam_quantiles.apply.encoding import Encoding
from beam_quantiles.apply.row import RowServer
from beam_quantiles.columns import special as specials
from beam_quantiles.columns import types
from beam_quantiles.columns.batch import Batch, Names, as_mapping, is_row, names_of
from beam_quantiles.columns.features import Place
from beam_quantiles.errors import UsageError, about, extra_needed
from beam_quantiles.results import as_json
from beam_quantiles.results.as_json import Feature
from beam_quantiles.wrapping import inner


class Boundaries(Results):
    """Bucket boundaries by feature name: `cuts["dep_delay"]` is an array in the column's own type.

    A value's bucket is the number of boundaries at or below it. `BucketBoundaries` and
    `FeatureSummaries.boundaries` make these from data; `Boundaries({"age": [18, 65]})` makes them by hand.
    A categorical feature has a list of categories for each bucket, and its last bucket also takes all others.
    """

    _FORMAT = _FIELD = "boundaries"

    def __init__(self, boundaries: Mapping[str, Any] | None = None, *, special: Any = None) -> None:
        super().__init__()
        features, listed = [], specials.checked(special)
        for name in (name for name in specials.columns(listed) if name not in (boundaries or {})):
            raise UsageError(f"special names {name!r}, which has no boundaries")
        for position, (name, given) in enumerate((boundaries or {}).items()):
            with about(f"feature {name!r}"):
                if isinstance(given, list) and given and all(isinstance(group, list) for group in given):
                    kind = types.CATEGORY
                    values: Any = as_json.checked_groups(given, specials.of_column(listed, name, kind))
                else:
                    data, kind, _, _ = buckets.check_boundaries(given)
                    values = types.to_public(data, kind)
            own = specials.of_column(listed, name, kind) or None
            features.append(Feature(name, types.name_of(kind), values, _place=Place(position, name), special=own))
        self._take(features)

    def apply(self, table: Any, *, encode: str = "bucket", columns: Names = None, missing: str | None = None) -> Any:
        """The table with a column `NAME_bucket` added for each feature. See `Bucketize` for the arguments.

        Arrow tables and batches come back as they were, one row as a dict, and a list of rows as a list of
        dicts. Missing values, and rows whose key has no boundaries, get null. One row takes microseconds, and
        may come from any thread.
        """
        how = encode, missing, columns if columns is None else names_of(columns, "columns")
        if type(table) is dict or is_row(table):
            row, servers = table if type(table) is dict else dict(as_mapping(table)), self._inner.servers
            if (server := servers.get(how)) is None:
                server = servers[how] = RowServer(self._bucketizer(*how), self._inner.editable)
            if (served := server(row)) is not None:
                return served
            servers.pop(how, None)
        batch, bucketizer = Batch.of(table, self.by), self._bucketizer(*how)
        batch.require(bucketizer.needed)
        extended = batch.extended(bucketizer.columns(batch, Counter()))
        return extended[0] if is_row(table) else extended

    def to_sql(
        self,
        dialect: str = "duckdb",
        table: str | Sequence[str] = "events",
        *,
        encode: str = "bucket",
        columns: Names = None,
        missing: str | None = None,
    ) -> str:
        """One SELECT of all the table's columns, and of those that `apply` would add. It needs the extra `sql`.

        Args:
            dialect: "bigquery", "duckdb", "postgres", "spark" or "sqlite". What it cannot do exactly is refused.
            table: A name, whose parts are between dots or in a list. It is quoted, and never read as SQL.
        """
        bucketizer = self._bucketizer(encode, missing, names_of(columns, "columns"))
        with extra_needed("sql"):
            from beam_quantiles.apply import sql
        return sql.select(bucketizer, dialect, table)

    @property
    def features(self) -> list[Feature]:
        """Every feature under every key, with its count, range and error."""
        self._inner.servers = {}  # they may be about to be edited
        return super().features

    def _bucketizer(self, encode: str, missing: str | None, columns: Sequence[str] | None) -> Bucketizer:
        (bucketizer := bucketizer_of(self, None, columns, Encoding(encode, missing))).require(columns)
        return bucketizer


def bucketizer_of(
    cuts: Boundaries, absent: str | None = None, columns: Sequence[str] | None = None, encoding: Encoding = NUMBERS
) -> Bucketizer:
    sheet = inner(cuts).sheet()
    return Bucketizer(sheet if columns is None else sheet.filter(sheet.is_of(columns)), cuts.by, absent, encoding)


def load(path: str) -> Boundaries:
    """From a path that the user gave as an argument."""
    try:
        return Boundaries.load(path)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file") from None
