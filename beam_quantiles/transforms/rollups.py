"""Summaries read back from a column of a table."""

from collections import Counter
from typing import Any

import apache_beam as beam

from beam_quantiles.columns.batch import Batch, Names, check_schema
from beam_quantiles.errors import UsageError
from beam_quantiles.sketch import overlaps, rollups
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import Options
from beam_quantiles.transforms import batching, schemas, sources, windows
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.fitting import Fit, SummarizeFn
from beam_quantiles.transforms.overlaps import UnlessOverlapping
from beam_quantiles.transforms.sharding import Sharded
from beam_quantiles.transforms.summarize import as_objects


class AsSummaries(beam.PTransform, windows.Summarising):
    """A table with `feature` and `summary` in; a `FeatureSummaries` out for each window, key and
    block of features.

    It reads what `Summarize(...).as_tables()` or `.as_rows()` gave, and merges the rows of a window
    that agree in `by`. Any transform that takes a table takes the result in the place of its rows.
    Overlapping windows and accumulating panes are refused, as they would count a row twice.

    Args:
        by: The columns to keep as keys. All others are rolled up, `window_start` too.
        columns: The features to keep; by default all.
        weight: The column that they were weighted by, if they are to meet rows with such a column.
        fanout: The number of shards that each key is first combined in.
    """

    def __init__(
        self,
        *,
        by: Names = None,
        columns: Names = None,
        weight: str | None = None,
        fanout: int | None = None,
    ) -> None:
        super().__init__()
        options = Options.checked(columns, weight, by, None, "missing")
        self._fit = Fit(options.promising(epsilon=None, tails=None), fanout)
        for name in set(self._fit.options.by) & set(rollups.COLUMNS):
            raise UsageError(f"{name!r} cannot be a key")

    def display_data(self) -> dict[str, Any]:
        options = self._fit.options
        return display({"by": options.by, "columns": options.columns, "fanout": self._fit.fanout})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        options, sharding = self._fit.options, self._fit.sharding(table)
        needed, schema = [*rollups.COLUMNS, *options.by], sources.known_schema(table)
        if schema is not None:
            check_schema(schema, (), needed)
        overlaps.check_no_panes(schemas.fields_of(table.element_type) or ())
        fn = _DecodeFn(self._fit, sharding, needed)
        pieces = batching.apply(table, "Decode", fn, output=Sharded, checked=schema is not None)
        pieces |= UnlessOverlapping(table, options.by, options.columns)
        return windows.with_coverage(sharding.merged(pieces)) | as_objects(options)


class _DecodeFn(SummarizeFn):
    reduced = ()

    def add(self, partial: Collector, batch: Batch, counts: Counter[str]) -> int:
        batch.require(rollups.COLUMNS)
        partial.merge(rollups.from_user_table(batch, self._options.by, self._options.columns))
        return partial.nbytes
