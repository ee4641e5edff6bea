"""`Bucketize`: applies boundaries to a table."""

import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.apply.encoding import TYPES, Encode, Encodings, Missing
from beam_quantiles.apply.row import RowServer
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.fields import Nameable
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.columns.names import Names, check_new_columns, names_of
from beam_quantiles.columns.sparse import check_absent
from beam_quantiles.errors import listing, unknown_column, warn
from beam_quantiles.sketch import feature_columns
from beam_quantiles.sketch.options import Options
from beam_quantiles.steps import rowwise, schemas, upstream, windows
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.display import display
from beam_quantiles.steps.given_boundaries import (
    Cuts,
    GivenBoundaries,
    Lookup,
    PerWindow,
    demands_of_boundaries,
    latest,
    lent,
    side_input_for_rows,
    side_input_with_loss,
)
from beam_quantiles.steps.shelf import Lent


class Bucketize(TakesRows):
    """Rows or tables in; the same out, with a column `NAME_bucket` for each feature of `cuts`.

    Named tuples come back as `beam.Row`, and typed rows keep their schema. Missing values get null.
    So do rows whose key has no boundaries, and they are counted in the metric `unseen_key_rows`.

    Args:
        cuts: A PCollection of `Boundaries` (in global, fixed or sliding windows; the latest pane is
            used), one `Boundaries`, or the path of a saved one.
        encode: What the new column holds, and ends in: the "bucket" number, its "label", its weight
            of evidence "woe", the target's "mean" in it, the value "interpolated" from 0 at the
            first boundary to 1 at the last, its "z_score", the value scaled from "zero_one" by the
            fit's range, or a category's "index", which is -1 for those of the last bucket. A dict
            gives one for each column, and chooses the columns unless `columns` does.
        columns: The columns to bucketize; by default all that `cuts` have. Typed rows need them
            named to keep their schema, if `cuts` are a PCollection whose columns cannot be told
            from the step that makes it.
        missing: "bucket" gives missing values the number after the special ones', or the label
            "missing".
        absent: If given, what a left-out sparse entry must have meant when `cuts` were fitted. Such
            an entry stays left out.

    Example:
        cuts = table | bq.BucketBoundaries(10, columns=["age", "income"])
        table | bq.Bucketize(cuts) | bq.WriteTable("buckets.parquet")
    """

    def __init__(
        self,
        cuts: Cuts,
        *,
        encode: Encode = "bucket",
        columns: Names = None,
        missing: Missing = None,
        absent: str | None = None,
    ) -> None:
        super().__init__()
        encodings = Encodings.checked(encode, missing)
        self._encode = encode
        self._request = _Request(
            columns=encodings.columns(names_of(columns, "columns")),
            encodings=encodings,
            absent=absent and check_absent(absent),
        )
        self._cuts = GivenBoundaries(cuts)
        is_a_path = not isinstance(cuts, beam.PCollection | Boundaries)
        self._source = str(cuts) if is_a_path else type(cuts).__name__

    def display_data(self) -> dict[str, Any]:
        request = self._request
        shown = {"cuts": self._source, "columns": request.columns, "absent": request.absent}
        return display(shown | {"encode": self._encode, "missing": request.encodings.missing})

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        known, boundary_panes = self._cuts.resolve(pcoll)
        fields = schemas.fields_of(pcoll.element_type)
        encodings = self._request.encodings
        columns = self._request.columns
        columns_checked = False
        if known is not None:
            bucketizer = known._bucketizer(self._request.absent, columns, encodings)
            bucketizer.require(columns)
            columns = columns or tuple(bucketizer.searches)
            schema = upstream.known_schema(pcoll)
            if schema is not None:
                check_schema(schema, bucketizer.numeric, bucketizer.needed)
                check_new_columns(map(encodings.name, columns), set(schema.names))
                columns_checked = True
        elif columns is None:
            columns = self._cuts.fitted_columns()

        if fields:
            check_new_columns(map(encodings.name, columns or ()), fields)
            for name in self._request.columns or ():
                if name not in Nameable(fields):
                    raise unknown_column(name, fields)

        request = dataclasses.replace(self._request, columns=columns)
        if known is not None:
            side = None
            overlaps = windows.can_overlap(pcoll.windowing.windowfn)
            fn_type = _BucketizeFn if overlaps else _BucketizeInSeparateWindowsFn
            fn = fn_type(lent(known, pcoll), request)
        else:
            request = dataclasses.replace(request, fit_options=self._cuts.fit_options())
            side, lookup = side_input_for_rows(pcoll, boundary_panes)
            fn = _BucketizeFn(lookup, request)
        return rowwise.apply(pcoll, "Bucketize", fn, side, columns_checked=columns_checked)

    def _screen(self, rows: beam.PCollection) -> Screen:
        known, boundary_panes = self._cuts.resolve(rows, "ScreenPanes")
        demands = PerWindow(lent(known, rows), functools.partial(_demands, self._request))
        return Screen(demands.get, side_input_with_loss(boundary_panes, None, "ScreenPair"))


@dataclasses.dataclass(frozen=True)
class _Request:
    columns: tuple[str, ...] | None
    encodings: Encodings
    absent: str | None
    fit_options: Options = dataclasses.field(default_factory=Options)  # as far as they are known


def _demands(request: _Request, cuts: Boundaries, _: None) -> Demands:
    bucketizer = _Prepared(cuts, request).bucketizer

    def trial(batch: Batch) -> None:
        check_new_columns(bucketizer.columns(batch, Counter()), batch.names)

    return demands_of_boundaries(bucketizer, trial)


class _Prepared:
    """One window's boundaries, ready to be applied."""

    def __init__(self, cuts: Boundaries, request: _Request) -> None:
        self.bucketizer = cuts._bucketizer(request.absent, request.columns, request.encodings)
        self._columns = request.columns

    @functools.cached_property
    def row_server(self) -> RowServer | None:
        """What serves dicts one at a time, or None if they must be gathered into batches.

        With keys, batches cost less than a server for each key. A column without boundaries needs
        the batches' checks.
        """
        columns = self.bucketizer.searches.keys()
        has_all_columns = bool(columns) and columns >= set(self._columns or ())
        if self.bucketizer.by or not has_all_columns:
            return None
        return RowServer(self.bucketizer, order=self._columns)


class _BucketizeFn(rowwise.RowwiseFn):
    def __init__(self, cuts: Lent[Any] | Lookup, request: _Request) -> None:
        """`cuts` are the boundaries, or what finds their panes in the side input."""
        super().__init__(request.columns or ())
        self._cuts = cuts
        self._request = request

    def setup(self) -> None:
        if isinstance(self._cuts, Lent):
            self._for_all_windows = _Prepared(self._cuts.thing, self._request)

    def start_bundle(self) -> None:
        super().start_bundle()
        self._num_served = 0  # one row at a time

    def finish_bundle(self) -> Iterator[Any]:
        with self._counting() as counts:
            counts["rows_bucketized"] += self._num_served
        return super().finish_bundle()

    def _prepare(self, window: BoundedWindow, side: Any) -> _Prepared:
        if isinstance(self._cuts, Lent):
            prepared = self._for_all_windows
        else:
            prepared = _Prepared(latest(self._cuts(side, window)), self._request)
        self._seen_columns.need(prepared.bucketizer.needed)
        return prepared

    def _at_once(self, row: dict[str, Any], prepared: _Prepared) -> dict[str, Any] | None:
        """The row with its buckets, or None if it has to go through a batch."""
        server = prepared.row_server
        served = server(row, plain=True) if server else None
        if served is not None:
            if not self._num_served:  # a row that was served has them all, so one is enough
                self._seen_columns.see(row)
            self._num_served += 1
        return served

    def _added(self, batch: Batch, prepared: _Prepared, counts: Counter[str]) -> Mapping[str, Any]:
        counts["rows_bucketized"] += batch.num_rows
        searches = prepared.bucketizer.searches
        columns = self._request.columns or tuple(searches) or self._possible_features(batch)
        lacking = [name for name in columns if name not in searches]
        if not searches:
            counts["unseen_key_rows"] += batch.num_rows
            warn(
                "some rows get no buckets, as there are no boundaries at all, or none for their "
                "window"
            )
        elif lacking:
            warn(f"there are no boundaries for {listing(lacking)}, whose buckets are null")

        encodings = self._request.encodings
        added = prepared.bucketizer.columns(batch, counts)
        for name in lacking:
            added[encodings.name(name)] = pa.nulls(batch.num_rows, encodings.of(name).type)
        return {name: added[name] for name in map(encodings.name, columns)}

    def _possible_features(self, batch: Batch) -> tuple[str, ...]:
        """The columns that a fit of these rows would have given boundaries."""
        places, _ = feature_columns.find(self._request.fit_options, batch)
        return tuple(place.column for place in places)

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields | None:
        if self._request.columns is None:
            return None
        encodings = self._request.encodings
        added = {}
        for name in self._request.columns:
            column_type = schemas.arrow_type(fields.get(name))
            item_type = TYPES[encodings.of(name).encode]
            added[encodings.name(name)] = schemas.hint_of(column_type, item_type)
        return added


class _BucketizeInSeparateWindowsFn(_BucketizeFn):
    """For known boundaries. Asking Beam for a row's window would take as long as the row."""

    def process(  # type: ignore[override]
        self, element: Any, whole: Any = beam.DoFn.WindowedValueParam
    ) -> Iterable[Any]:
        if self._num_served and type(element) is dict:  # so there is a server, and a row was seen
            served = self._for_all_windows.row_server(element, True)  # type: ignore[misc]
            if served is not None:
                self._num_served += 1
                return (served,)
        return super().process(element, whole, whole.windows[0])
