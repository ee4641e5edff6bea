"""Applies boundaries to a table."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import apache_beam as beam

from beam_quantiles.core.binning.boundaries import Boundaries, bucketizer_of
from beam_quantiles.core.binning.bucketizer import Bucketizer
from beam_quantiles.core.errors import warn
from beam_quantiles.core.table.batch import Batch, check_new_columns, check_schema
from beam_quantiles.core.table.sparse import check_absent
from beam_quantiles.transforms import batching, sources
from beam_quantiles.transforms.given_boundaries import Cuts, latest


class _BucketizeFn(batching.RowwiseFn):
    def __init__(self, cuts: Boundaries | None, absent: str | None) -> None:
        super().__init__()
        self._cuts, self._absent = cuts, absent

    def setup(self) -> None:
        self._fixed = None if self._cuts is None else bucketizer_of(self._cuts, self._absent)

    def _prepare(self, window: Any, side: Any) -> Bucketizer:
        bucketizer = self._fixed or bucketizer_of(latest(side), self._absent)
        self._names.needed |= dict.fromkeys(bucketizer.needed)
        return bucketizer

    def _added(self, batch: Batch, prepared: Bucketizer, counts: Counter[str]) -> Mapping[str, Any]:
        counts["rows_bucketized"] += batch.num_rows
        if not prepared.searches:
            counts["unseen_key_rows"] += batch.num_rows
            warn("some rows get no buckets, as there are no boundaries at all, or none for their window")
        return prepared.columns(batch, counts)


class Bucketize(beam.PTransform):
    """Table elements in; the same out, with a column `NAME_bucket` for each feature of `cuts`.

    Named tuples come back as `beam.Row`. Missing values get null. So do rows whose key has no boundaries, and
    they are counted in the metric `unseen_key_rows`.

    Args:
        cuts: A PCollection of `Boundaries` (in global, fixed or sliding windows; the latest pane is used), one
            `Boundaries`, or the path of a saved one.
        absent: If given, what a left-out sparse entry must have meant when `cuts` were fitted. Such an entry stays
            left out.
    """

    def __init__(self, cuts: Any, *, absent: str | None = None) -> None:
        super().__init__()
        self._cuts, self._absent = Cuts(cuts), absent and check_absent(absent)
        self._source = type(cuts).__name__ if isinstance(cuts, beam.PCollection | Boundaries) else str(cuts)

    def display_data(self) -> dict[str, Any]:
        return {"cuts": self._source}

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        cuts, side = self._cuts.expand(pcoll)
        if cuts is not None and (schema := sources.known_schema(pcoll)) is not None:
            columns = bucketizer_of(cuts, self._absent).searches
            check_schema(schema, columns, cuts.by)
            check_new_columns([f"{name}_bucket" for name in columns], set(schema.names))
            return batching.apply(pcoll, "Bucketize", _BucketizeFn(cuts, self._absent), checked=True)
        return batching.apply(pcoll, "Bucketize", _BucketizeFn(cuts, self._absent), side)
