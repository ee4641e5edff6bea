"""`Boundaries`: each feature's bucket boundaries, and how they are applied to a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from beam_quantiles.core.binning import as_json, buckets
from beam_quantiles.core.binning.as_json import Feature
from beam_quantiles.core.binning.bucketizer import NUMBERS, Bucketizer
from beam_quantiles.core.binning.encoding import Encoding
from beam_quantiles.core.binning.results import Results
from beam_quantiles.core.errors import UsageError, about
from beam_quantiles.core.table import special as specials
from beam_quantiles.core.table import types
from beam_quantiles.core.table.batch import Batch, Names, is_row, names_of
from beam_quantiles.core.table.features import Place
from beam_quantiles.core.wrapping import inner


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
        dicts. Missing values, and rows whose key has no boundaries, get null.
        """
        columns = names_of(columns, "columns")
        batch, bucketizer = Batch.of(table, self.by), bucketizer_of(self, None, columns, Encoding(encode, missing))
        bucketizer.require(columns)
        batch.require(bucketizer.needed)
        extended = batch.extended(bucketizer.columns(batch, Counter()))
        return extended[0] if is_row(table) else extended


def bucketizer_of(
    cuts: Boundaries, absent: str | None = None, columns: Sequence[str] | None = None, encoding: Encoding = NUMBERS
) -> Bucketizer:
    sheet = inner(cuts).sheet()
    return Bucketizer(sheet if columns is None else sheet.filter(sheet.is_of(columns)), cuts.by, absent, encoding)
