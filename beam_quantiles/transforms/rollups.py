"""`AsSummaries`: summaries read back from a column of a table."""

from collections import Counter
from typing import Any

import apache_beam as beam

from beam_quantiles.columns.batch import Batch, Names, check_schema
from beam_quantiles.errors import UsageError
from beam_quantiles.sketch import overlaps, rollups
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import Options
from beam_quantiles.transforms import schemas, sources, windows
from beam_quantiles.transforms.aggregate import Aggregate
from beam_quantiles.transforms.display import display
from beam_quantiles.transforms.fitting import Fit, Summarising
from beam_quantiles.transforms.overlaps import UnlessOverlapping
from beam_quantiles.transforms.summarize import as_objects


class AsSummaries(beam.PTransform, windows.SummarisesWindows):
    """A table of summaries in; a `FeatureSummaries` out for each window, key and block of features.

    It reads the `feature` and `summary` columns that `Summarize(...).as_tables()` or `.as_rows()`
    gave, and merges the rows of a window that agree in `by`. Any transform that takes a table takes
    the result in the place of its rows. Overlapping windows and accumulating panes are refused, as
    they would count a row twice.

    Args:
        by: The columns to keep as keys. All others are rolled up, `window_start` too.
        columns: The features to keep; by default all.
        weight: The column that they were weighted by, if they are to meet rows with such a column.
        fanout: The number of shards that each key is first combined in.

    Example:
        hourly = pipeline | bq.ReadTable("hourly-summaries.parquet")
        hourly | bq.AsSummaries(by="service") | bq.QuantilesAt([0.99], by="service")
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
        options = Options.checked(columns, weight, by, epsilon=None, absent="missing")
        for name in options.by:
            if name in rollups.COLUMNS:
                raise UsageError(f"{name!r} cannot be a key")
        self._fit = Fit(options.promising(epsilon=None, tails=None), fanout)

    def display_data(self) -> dict[str, Any]:
        options = self._fit.options
        return display({"by": options.by, "columns": options.columns, "fanout": self._fit.fanout})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        options = self._fit.options
        needed = [*rollups.COLUMNS, *options.by]
        schema = sources.known_schema(table)
        if schema is not None:
            check_schema(schema, (), needed)
        overlaps.check_no_panes(schemas.fields_of(table.element_type) or ())

        sharding = self._fit.sharding(table)
        merged = table | "Decode" >> Aggregate(
            _Decoding(self._fit, table, needed),
            fanout=self._fit.fanout,
            columns_checked=schema is not None,
        )
        merged |= UnlessOverlapping(table, options.by, options.columns)
        return windows.with_coverage(sharding.whole(merged)) | as_objects(options)


class _Decoding(Summarising):
    summary_types = ()

    def add(self, accumulator: Collector, batch: Batch, counts: Counter[str]) -> int:
        batch.require(rollups.COLUMNS)
        accumulator.merge(rollups.from_user_table(batch, self._options.by, self._options.columns))
        return accumulator.nbytes
