"""`Boundaries`: each feature's bucket boundaries, and how they are applied to a table."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from beam_quantiles.core.binning import buckets
from beam_quantiles.core.binning.as_json import Feature
from beam_quantiles.core.binning.bucketizer import Bucketizer
from beam_quantiles.core.binning.results import Results
from beam_quantiles.core.errors import about
from beam_quantiles.core.table import types
from beam_quantiles.core.table.batch import Batch, is_row
from beam_quantiles.core.table.features import Place
from beam_quantiles.core.wrapping import inner


class Boundaries(Results):
    """Bucket boundaries by feature name: `cuts["dep_delay"]` is an array in the column's own type.

    A value's bucket is the number of boundaries at or below it. `BucketBoundaries` and
    `FeatureSummaries.boundaries` make these from data; `Boundaries({"age": [18, 65]})` makes them by hand.
    """

    _FIELD = "boundaries"

    def __init__(self, boundaries: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        features = []
        for position, (name, given) in enumerate((boundaries or {}).items()):
            with about(f"feature {name!r}"):
                data, kind, _, _ = buckets.check_boundaries(given)
            features.append(
                Feature(name, types.name_of(kind), types.to_public(data, kind), _place=Place(position, name))
            )
        self._take(features)

    def apply(self, table: Any) -> Any:
        """The table with a column `NAME_bucket` added for each feature.

        Arrow tables and batches come back as they were, one row as a dict, and a list of rows as a list of
        dicts. Missing values, and rows whose key has no boundaries, get null.
        """
        batch, bucketizer = Batch.of(table, self.by), bucketizer_of(self)
        batch.require(bucketizer.needed)
        extended = batch.extended(bucketizer.columns(batch, Counter()))
        return extended[0] if is_row(table) else extended


def bucketizer_of(cuts: Boundaries, absent: str | None = None, columns: Sequence[str] | None = None) -> Bucketizer:
    sheet = inner(cuts).sheet()
    return Bucketizer(sheet if columns is None else sheet.filter(sheet.is_of(columns)), cuts.by, absent)
