"""Applies boundaries to a table."""

import functools
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.apply.encoding import TYPES, Encoding
from beam_quantiles.apply.row import RowServer
from beam_quantiles.columns.batch import Batch, Names, check_new_columns, check_schema, names_of
from beam_quantiles.columns.sparse import check_absent
from beam_quantiles.errors import listing, unknown_column, warn
from beam_quantiles.transforms import batching, schemas, sources
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.given_boundaries import Cuts, latest


class _Prepared:
    def __init__(
        self,
        cuts: Boundaries,
        absent: str | None,
        columns: Sequence[str] | None,
        encoding: Encoding,
    ) -> None:
        self.bucketizer, self._columns = cuts._bucketizer(absent, columns, encoding), columns

    @functools.cached_property
    def server(self) -> RowServer | None:
        """Not with keys, where setting one up for each would cost more than batches do."""
        names = list(self.bucketizer.searches)
        usable = names and not self.bucketizer.by and set(names) >= set(self._columns or ())
        return RowServer(self.bucketizer, order=self._columns) if usable else None


class _BucketizeFn(batching.RowwiseFn):
    def __init__(
        self, cuts: Any, absent: str | None, columns: Sequence[str] | None, encoding: Encoding
    ) -> None:
        """`cuts` are the boundaries, or the `Lookup` that finds their panes in the side input."""
        super().__init__(columns or ())
        self._cuts, self._columns, self._encoding = cuts, columns, encoding
        self._how = absent, columns, encoding

    def setup(self) -> None:
        self._fixed = (
            _Prepared(self._cuts, *self._how) if isinstance(self._cuts, Boundaries) else None
        )

    def start_bundle(self) -> None:
        super().start_bundle()
        self._served = 0

    def finish_bundle(self) -> Iterator[Any]:
        with self._noting() as counts:
            counts["rows_bucketized"] += self._served
        return super().finish_bundle()

    def _prepare(self, window: Any, side: Any) -> "_Prepared":
        prepared = self._fixed or _Prepared(latest(self._cuts(side, window)), *self._how)
        self._names.needed |= dict.fromkeys(prepared.bucketizer.needed)
        return prepared

    def _at_once(self, row: dict[str, Any], prepared: "_Prepared") -> dict[str, Any] | None:
        if not prepared.server or (served := prepared.server(row, plain=True)) is None:
            return None
        if not self._served:  # only the global window's names are checked
            self._names.see(row)
        self._served += 1
        return served

    def _added(
        self, batch: Batch, prepared: "_Prepared", counts: Counter[str]
    ) -> Mapping[str, Any]:
        counts["rows_bucketized"] += batch.num_rows
        if not (searches := prepared.bucketizer.searches):
            counts["unseen_key_rows"] += batch.num_rows
            warn(
                "some rows get no buckets, as there are no boundaries at all, or none for their "
                "window"
            )
        elif lacking := [name for name in self._columns or () if name not in searches]:
            warn(f"there are no boundaries for {listing(lacking)}, whose buckets are null")
        added, nulls = (
            prepared.bucketizer.columns(batch, counts),
            pa.nulls(batch.num_rows, self._encoding.type),
        )
        return {
            name: added.get(name, nulls)
            for name in map(self._encoding.name, self._columns or searches)
        }

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields | None:
        if self._columns is None:
            return None
        leaf, kinds = (
            TYPES[self._encoding.encode],
            (schemas.arrow_type(fields.get(name)) for name in self._columns),
        )
        return {
            self._encoding.name(n): schemas.hint_of(kind, leaf)
            for n, kind in zip(self._columns, kinds, strict=True)
        }


class Bucketize(beam.PTransform):
    """Table elements in; the same out, with a column `NAME_bucket` for each feature of `cuts`.

    Named tuples come back as `beam.Row`, and typed rows keep their schema. Missing values get null.
    So do rows whose key has no boundaries, and they are counted in the metric `unseen_key_rows`.

    Args:
        cuts: A PCollection of `Boundaries` (in global, fixed or sliding windows; the latest pane is
            used), one `Boundaries`, or the path of a saved one.
        encode: What the new column holds, and ends in: the "bucket" number, its "label", its weight
            of evidence "woe", the target's "mean" in it, or the value "interpolated" from 0 at the
            first boundary to 1 at the last.
        missing: "bucket" gives missing values the number after the special ones', or the label
            "missing".
        columns: The columns to bucketize; by default all that `cuts` have. Typed rows need them
            named to keep their schema if `cuts` are a PCollection whose columns cannot be told from
            the step that makes it.
        absent: If given, what a left-out sparse entry must have meant when `cuts` were fitted. Such
            an entry stays left out.
    """

    def __init__(
        self,
        cuts: Any,
        *,
        encode: str = "bucket",
        columns: Names = None,
        missing: str | None = None,
        absent: str | None = None,
    ) -> None:
        super().__init__()
        self._columns, self._encoding = names_of(columns, "columns"), Encoding(encode, missing)
        self._cuts, self._absent = Cuts(cuts), absent and check_absent(absent)
        self._source = (
            type(cuts).__name__ if isinstance(cuts, beam.PCollection | Boundaries) else str(cuts)
        )

    def display_data(self) -> dict[str, Any]:
        return display(
            {"cuts": self._source, "columns": self._columns, "absent": self._absent}
            | vars(self._encoding)
        )

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        (cuts, panes), columns, schema = self._cuts.expand(pcoll), self._columns, None
        if cuts is not None:
            (bucketizer := cuts._bucketizer(self._absent, columns, self._encoding)).require(columns)
            columns = columns or tuple(bucketizer.searches)
            if (schema := sources.known_schema(pcoll)) is not None:
                check_schema(schema, bucketizer.numeric, bucketizer.needed)
                check_new_columns(map(self._encoding.name, columns), set(schema.names))
        elif columns is None and schemas.fields_of(pcoll.element_type):
            columns = self._cuts.fitted_columns()
        if fields := schemas.fields_of(pcoll.element_type):
            check_new_columns(map(self._encoding.name, columns or ()), fields)
            for name in (name for name in self._columns or () if name not in fields):
                raise unknown_column(name, fields)
        side, source = (None, cuts) if panes is None else self._cuts.for_rows(pcoll, panes)
        fn = _BucketizeFn(source, self._absent, columns, self._encoding)
        return batching.apply(pcoll, "Bucketize", fn, side, checked=schema is not None)
