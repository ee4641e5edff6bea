"""`AsSummaries`: summaries read back from a column of a table."""

from collections import Counter
from typing import Any

import apache_beam as beam

from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.columns.names import Names
from beam_quantiles.columns.special import Special
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.options import ABSENT_BY_DEFAULT, Options
from beam_quantiles.steps import schemas, upstream, windows
from beam_quantiles.steps.aggregate import Aggregate
from beam_quantiles.steps.bad_rows import Screen, TakesRows, trial_of
from beam_quantiles.steps.display import display
from beam_quantiles.steps.fitting import Fit, Summarising
from beam_quantiles.steps.overlaps import UnlessOverlapping
from beam_quantiles.stored import overlaps, user_tables
from beam_quantiles.transforms.summarize import as_objects


class AsSummaries(TakesRows, windows.SummarisesWindows):
    """A table of summaries in; a `FeatureSummaries` out for each window, key and block of features.

    It reads the `feature` and `summary` columns that `Summarize(...).as_tables()` or `.as_rows()`
    gave, and merges the rows of a window that agree in `by`. Any transform that takes a table takes
    the result in the place of its rows, with the options that it was made with. A null `summary`
    adds nothing. Overlapping windows and accumulating panes are refused, as they would count a row
    twice.

    Args:
        by: The columns to keep as keys. All others are rolled up, `window_start` too.
        columns: The features to keep; by default all.
        weight: The column of weights in the rows that they are to be merged with, if not the one
            that they were made with.
        fanout: The number of shards that each key is first combined in.
        special: The special values that they were made with, for an old table that does not say.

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
        special: Special = None,
    ) -> None:
        super().__init__()
        options = Options.checked(
            columns, weight, by, None, ABSENT_BY_DEFAULT, special=special, whole=False
        )
        self._fit = Fit(options.promising(epsilon=None, tails=None), fanout)

    def display_data(self) -> dict[str, Any]:
        options = self._fit.options
        return display({"by": options.by, "columns": options.columns, "fanout": self._fit.fanout})

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        options = self._fit.options
        # Which column a key that is named as one of ours has, only the table's names can tell.
        plain_keys = [name for name in options.by if name not in overlaps.OWN_COLUMNS]
        needed = [*user_tables.COLUMNS, *plain_keys]
        schema = upstream.known_schema(table)
        if schema is not None:
            key_columns = user_tables.key_columns(options.by, schema.names)
            check_schema(schema, (), [*needed, *key_columns])
        upstream.check_labels(table, user_tables.label_columns(options.by))
        overlaps.check_no_panes(schemas.fields_of(table.element_type) or ())

        sharding = self._fit.sharding(table)
        merged = table | "Decode" >> Aggregate(
            _Decoding(self._fit, table, needed),
            fanout=self._fit.fanout,
            columns_checked=schema is not None,
        )
        merged |= UnlessOverlapping(table, options.by, options.columns)
        return windows.with_coverage(sharding.whole(merged)) | as_objects(options)

    def _screen(self, rows: beam.PCollection) -> Screen:
        return Screen.of(Demands(trial_of(_Decoding(self._fit, rows, needed=()), None, None)))


class _Decoding(Summarising):
    summary_types = ()

    def add(self, accumulator: Collector, batch: Batch, counts: Counter[str]) -> int:
        batch.require(user_tables.COLUMNS)
        accumulator.merge(user_tables.read(batch, self._options))
        return accumulator.nbytes
