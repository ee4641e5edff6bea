"""Summaries, quantiles and boundaries of a table's named columns."""

import functools
from typing import Any

import apache_beam as beam

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import FeatureQuantiles, Results
from beam_quantiles.columns.batch import Names
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import summary_rows
from beam_quantiles.fit.accuracy import check_probabilities, epsilon_to_cut
from beam_quantiles.fit.query import Query
from beam_quantiles.results import as_table
from beam_quantiles.results.as_table import Tabulated
from beam_quantiles.sketch.coverage import Interval
from beam_quantiles.sketch.options import DEFAULT_EPSILON, Options
from beam_quantiles.transforms import schemas, sources, windows
from beam_quantiles.transforms.fitting import Fit
from beam_quantiles.transforms.result_rows import AsRows, SummariesAsRows, boundary_fields
from beam_quantiles.transforms.result_tables import AsTables, answer_tables
from beam_quantiles.transforms.sharding import Sharded

_TAILS = 0.05


class _OverColumns(beam.PTransform):
    _fit: Fit

    def display_data(self) -> dict[str, Any]:
        return self._fit.display_data()


class _Answering(_OverColumns):
    _model: Results

    def as_tables(self) -> beam.PTransform:
        """The same results as Arrow tables of many keys each, with a row for each window, key and
        feature.
        """
        at = getattr(self._model, "at", None)
        return AsTables(self, self._fit.results, answer_tables(self._fit.options.by, at))

    def as_rows(self) -> beam.PTransform:
        """The rows of `as_tables`, with a Beam schema.

        Keys are text unless the input has a schema.
        """
        query = self._fit.query
        ends = ["", *as_table.BOUND_SUFFIXES] if query.bounds else [""]
        own = {
            as_table.quantile_name(p) + end: schemas.optional(float)
            for p in query.at
            for end in ends
        }
        is_cut = isinstance(self._model, Boundaries)
        return AsRows(
            self,
            self.as_tables(),
            self._fit.options.by,
            boundary_fields(self._fit.options) if is_cut else own,
        )

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        options = self._fit.options
        columns = sources.columns_to_fit(pcoll, options, [])
        return self._fit.results(pcoll) | sources.to_results(self._model, options.by, columns)


class Summarize(_OverColumns, windows.SummarisesWindows):
    """Table elements in; a `FeatureSummaries` out for each window, key and block of columns.

    Table elements are dicts, `beam.Row`s, named tuples, Arrow tables or record batches;
    `FeatureSummaries` among them are merged in, and rolled up if their keys are finer. The
    arguments are those of `FeatureSummaries`, and `fanout`: the number of shards that each key is
    first combined in.
    """

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = "missing",
        fanout: int | None = None,
        categorical: Names = None,
        special: Any = None,
        tails: float | None = None,
    ) -> None:
        super().__init__()
        self._fit = Fit(
            Options.checked(columns, weight, by, epsilon, absent, categorical, special, tails),
            fanout,
        )
        self._result_options = self._fit.options.promising(epsilon, tails)

    def as_tables(self) -> beam.PTransform:
        """The same as Arrow tables with a row for each window, key and feature, and its `summary`
        as bytes.
        """
        return AsTables(
            self, self._summaries, functools.partial(_summaries_table, self._fit.options)
        )

    def as_rows(self) -> beam.PTransform:
        """The rows of `as_tables`, with a Beam schema.

        Keys are text unless the input has a schema.
        """
        return SummariesAsRows(self, self.as_tables(), self._fit.options.by, {"summary": bytes})

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        return self._summaries(pcoll) | as_objects(self._result_options)

    def _summaries(self, table: beam.PCollection) -> beam.PCollection:
        return windows.with_coverage(self._fit.summaries(table))


class QuantilesAt(_Answering):
    """Table elements in; one `FeatureQuantiles` out for each window and key.

    See `Summarize` for the arguments.

    Given neither `epsilon` nor `tails`, each quantile is kept within 5% of its tail. With `bounds`,
    each comes with two input values that the true one lies between.
    """

    def __init__(
        self,
        probabilities: Any,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        exact: bool = False,
        absent: str = "missing",
        fanout: int | None = None,
        tails: float | None = None,
        bounds: bool = False,
    ) -> None:
        super().__init__()
        query = Query(
            at=tuple(check_probabilities(probabilities).reshape(-1).tolist()), bounds=bool(bounds)
        )
        if exact and tails is not None:
            raise UsageError("tails does not go with exact, which has no error anywhere")
        if epsilon is None and tails is None and not exact:
            tails = (
                _TAILS
                if any(0 < _TAILS * min(p, 1 - p) < DEFAULT_EPSILON for p in query.at)
                else None
            )
        self._fit = Fit(
            Options.checked(columns, weight, by, epsilon, absent, tails=tails), fanout, query, exact
        )
        self._model = FeatureQuantiles(query.at)


class BucketBoundaries(_Answering):
    """Table elements in; one `Boundaries` out for each window and key.

    See `Summarize` for the arguments.

    The boundaries are distinct and leave no bucket empty. The default epsilon is min(0.001, 0.1 /
    num_buckets). With `exact`, two more passes over the table remove the error. With `between`,
    each boundary moves to the shortest decimal in the middle half between it and the next smaller
    value that is known.
    """

    def __init__(
        self,
        num_buckets: int,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        exact: bool = False,
        absent: str = "missing",
        fanout: int | None = None,
        categorical: Names = None,
        special: Any = None,
        between: bool = False,
    ) -> None:
        super().__init__()
        epsilon = epsilon_to_cut(num_buckets, epsilon, between and not exact)
        options = Options.checked(columns, weight, by, epsilon, absent, categorical, special)
        if exact and options.categorical:
            raise UsageError(
                "exact does not go with categorical; categories are exact up to 1 / epsilon of them"
            )
        query = Query(int(num_buckets), special_values=options.special, between=bool(between))
        self._fit = Fit(options, fanout, query, exact)
        self._model = Boundaries()


@beam.ptransform_fn
def fitted(table: beam.PCollection, fit: Fit) -> Any:
    """The sharded summaries of a table without keys, and its `Boundaries`."""
    summaries = fit.summaries(table)
    return summaries, fit.results(table, summaries) | sources.to_results(Boundaries(), (), None)


def as_objects(options: Options) -> beam.PTransform:
    """From sharded summaries to `FeatureSummaries`."""
    return "Results" >> beam.FlatMap(_in_parts, options).with_output_types(FeatureSummaries)


def _in_parts(element: Sharded, options: Options) -> list[FeatureSummaries]:
    return FeatureSummaries._in_parts(options, element[1])


def _summaries_table(options: Options, element: Sharded, window: Interval | None) -> Tabulated:
    return summary_rows.to_arrow(element[1], options.by, options.absent, window)
