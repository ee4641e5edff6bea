"""Summaries, quantiles and boundaries of a table's named columns."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import apache_beam as beam
from numpy.typing import ArrayLike

from beam_quantiles import storage
from beam_quantiles.api.boundaries import Boundaries, to_extend
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import FeatureQuantiles, Results
from beam_quantiles.columns import special as special_values
from beam_quantiles.columns.names import Names, chosen_by, names_of
from beam_quantiles.columns.special import Special
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import summary_rows
from beam_quantiles.fit.accuracy import (
    check_probabilities,
    epsilon_to_cut,
    epsilon_to_list,
    tails_for,
)
from beam_quantiles.fit.query import NumBuckets, Query
from beam_quantiles.results import as_table
from beam_quantiles.results.as_table import Tabulated
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.coverage import Interval
from beam_quantiles.sketch.options import ABSENT_BY_DEFAULT, Categorical, Options
from beam_quantiles.steps import result_tables, schemas, upstream, windows
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.fitting import Fit, Summarised
from beam_quantiles.steps.result_rows import AsRows, SummariesAsRows, boundary_fields
from beam_quantiles.steps.result_tables import AsTables
from beam_quantiles.steps.sharding import Sharded


class InBulk(NamedTuple):
    """What `in_bulk` gives. Each element has many keys, and no two of a window share one."""

    results: beam.PCollection
    summaries: beam.PCollection | None  # of `FeatureSummaries`, if they were asked for


class _OverColumns(TakesRows):
    _fit: Fit

    def display_data(self) -> dict[str, Any]:
        return self._fit.display_data()

    @property
    def _options(self) -> Options:
        return self._fit.options

    def _screen(self, rows: beam.PCollection) -> Screen:
        return self._fit.screen(rows)


class _FindsResults(_OverColumns):
    _model: Results[Any]  # without features; each result is a copy of it that has some

    def as_tables(self) -> TakesRows:
        """The same results as Arrow tables, with a row for each window, key and feature."""
        tabulate = result_tables.of_results(self._fit.options.by, self._model._probabilities)
        return AsTables(self, self._results, tabulate)

    def as_rows(self) -> TakesRows:
        """The rows of `as_tables`, with a Beam schema.

        Keys are text unless the input has a schema.
        """
        return AsRows(self, self.as_tables(), self._fit.options.by, self._value_fields())

    def in_bulk(self, *, summaries: bool = False) -> beam.PTransform:
        """The same exact results with many keys in each, which costs far less than one for each.

        It gives `(results, summaries)`. The second is None, unless `summaries` asks for the
        `FeatureSummaries` of the same pass, also with many keys in each.
        """
        return self.label >> beam.ptransform_fn(self._in_bulk)(summaries)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        options = self._fit.options
        columns = upstream.columns_to_fit(pcoll, options, [])
        return self._results(pcoll) | upstream.to_results(self._model, options, columns)

    def _fit_for(self, rows: beam.PCollection) -> Fit:
        return self._fit

    def _results(self, rows: beam.PCollection) -> beam.PCollection:
        return self._fit_for(rows).results(rows)

    def _in_bulk(self, rows: beam.PCollection, with_summaries: bool) -> InBulk:
        fit = self._fit_for(rows)
        if not with_summaries:
            return InBulk(fit.results(rows) | held_by(self._model, fit.options.by), None)

        summaries = rows | "Keep" >> Summarised(Fit(fit.options, fit.fanout))
        # An exact fit's own summaries may be coarser than those that are kept.
        results = fit.results(rows, None if fit.exact else summaries)
        hold = beam.Map(_as_one, fit.options).with_output_types(FeatureSummaries)
        return InBulk(
            results | held_by(self._model, fit.options.by),
            windows.with_coverage(summaries) | "Summaries" >> hold,
        )

    def _value_fields(self) -> schemas.Fields:
        """The fields of `as_rows` that only this kind of result has."""
        raise NotImplementedError


class Summarize(_OverColumns, windows.SummarisesWindows):
    """Rows or tables in; a `FeatureSummaries` out for each window, key and block of columns.

    Its input may be dicts, `beam.Row`s, named tuples, Arrow tables or record batches, or pandas'
    or polars' frames; `FeatureSummaries` among them are merged in, and rolled up if their keys are
    finer. The arguments are those of `FeatureSummaries`, and `fanout`: the number of shards that
    each key is first combined in.

    Example:
        table | bq.Summarize(by="region") | bq.Save("monday.bqs")
    """

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = ABSENT_BY_DEFAULT,
        fanout: int | None = None,
        categorical: Categorical = None,
        special: Special = None,
        tails: float | None = None,
    ) -> None:
        super().__init__()
        options = Options.checked(columns, weight, by, epsilon, absent, categorical, special, tails)
        self._fit = Fit(options, fanout)
        self._result_options = options.promising(epsilon, tails)

    def as_tables(self) -> TakesRows:
        """The same as Arrow tables: a row for each window, key and feature, with its `summary`."""
        tabulate = functools.partial(_summaries_table, self._fit.options)
        return AsTables(self, self._summaries, tabulate)

    def as_rows(self) -> TakesRows:
        """The rows of `as_tables`, with a Beam schema.

        Keys are text unless the input has a schema.
        """
        return SummariesAsRows(self, self.as_tables(), self._fit.options.by, {"summary": bytes})

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        return self._summaries(pcoll) | as_objects(self._result_options)

    def _summaries(self, table: beam.PCollection) -> beam.PCollection:
        return windows.with_coverage(self._fit.summaries(table))


class QuantilesAt(_FindsResults):
    """Rows or tables in; one `FeatureQuantiles` out for each window and key.

    See `Summarize` for the arguments.

    Given neither `epsilon` nor `tails`, each quantile is kept within 5% of its tail. With `bounds`,
    each comes with two input values that the true one lies between.

    Example:
        requests | bq.QuantilesAt([0.5, 0.99], columns="latency", by="service")
    """

    def __init__(
        self,
        probabilities: ArrayLike,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        exact: bool = False,
        absent: str = ABSENT_BY_DEFAULT,
        fanout: int | None = None,
        tails: float | None = None,
        bounds: bool = False,
    ) -> None:
        super().__init__()
        at = tuple(check_probabilities(probabilities).reshape(-1).tolist())
        if exact and tails is not None:
            raise UsageError("tails does not go with exact, which has no error anywhere")
        if epsilon is None and tails is None and not exact:
            tails = tails_for(at)
        options = Options.checked(columns, weight, by, epsilon, absent, tails=tails)
        self._fit = Fit(options, fanout, Query(at=at, bounds=bool(bounds)), bool(exact))
        self._model = FeatureQuantiles(at)

    def _like_saved(self, categorical: Sequence[str], special: Special) -> Self:
        """Quantiles have no such arguments, but saved summaries may have been made with them."""
        options = self._fit.options.replace(
            categorical=tuple(categorical),
            special=special_values.checked(special),
        )
        self._fit = dataclasses.replace(self._fit, options=options)
        return self

    def _value_fields(self) -> schemas.Fields:
        query = self._fit.query
        suffixes = ["", *as_table.BOUND_SUFFIXES] if query.bounds else [""]
        names = [as_table.quantile_name(p) + suffix for p in query.at for suffix in suffixes]
        return dict.fromkeys(names, schemas.optional(float))


class BucketBoundaries(_FindsResults):
    """Rows or tables in; one `Boundaries` out for each window and key.

    `num_buckets` is one number, or a dict with one for each column. A dict also chooses the
    columns, unless `columns` does; any other then gets 10. See `Summarize` for the other arguments.

    The boundaries are distinct and leave no bucket empty. The default epsilon is min(0.001, 0.1 /
    num_buckets). With `exact`, two more passes over the table remove the error. With `between`,
    each boundary moves to the shortest decimal in the middle half between it and the next smaller
    value that is known.

    `extend` takes earlier boundaries, or their path. Their categories keep their indices, and new
    ones follow, heaviest first, while `num_buckets` has room. Numbers are fitted anew.

    Example:
        cuts = table | bq.BucketBoundaries(10, columns=["age", "income"], weight="visits")
    """

    def __init__(
        self,
        num_buckets: NumBuckets,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        exact: bool = False,
        absent: str = ABSENT_BY_DEFAULT,
        fanout: int | None = None,
        categorical: Categorical = None,
        special: Special = None,
        between: bool = False,
        extend: Boundaries | storage.PathLike | None = None,
    ) -> None:
        super().__init__()
        query = Query.for_buckets(num_buckets, special_values.checked(special), between)
        columns = chosen_by(query.buckets_by_column, "num_buckets", names_of(columns, "columns"))
        options = Options.checked(columns, weight, by, epsilon, absent, categorical, special)
        if exact and options.has_categories:
            raise UsageError(
                "exact does not go with categorical; categories are exact up to 1 / epsilon of them"
            )
        if extend is not None:
            old = to_extend(extend)
            query = query.extending(old._table, old.by, options)
        self._epsilon = epsilon
        self._fit = Fit(_fine_enough(options, query, epsilon, exact), fanout, query, bool(exact))
        self._model = Boundaries()

    def _fit_for(self, rows: beam.PCollection) -> Fit:
        """A column that turns out to be text does not make the summaries of numbers finer."""
        fit = self._fit
        options = upstream.with_text_columns(rows, fit.options)
        options = _fine_enough(options, fit.query, self._epsilon, fit.exact)
        return dataclasses.replace(fit, options=options)

    def _value_fields(self) -> schemas.Fields:
        return boundary_fields(self._fit.options)


def _fine_enough(options: Options, query: Query, epsilon: float | None, exact: bool) -> Options:
    """The options with the accuracy that the largest numbers of buckets need."""
    by_column = {name: query.buckets_of_column(name) for name in options.columns or ()}
    of_numbers = [count for name, count in by_column.items() if name not in options.categorical]
    most_for_numbers = max(of_numbers, default=query.num_buckets)
    most = max(by_column.values(), default=query.num_buckets)
    return options.replace(
        epsilon=epsilon_to_cut(most_for_numbers, epsilon, query.between and not exact),
        category_epsilon=epsilon_to_list(most, epsilon),
    )


def held_by(model: Results[Any], by: tuple[str, ...]) -> beam.PTransform:
    """From each `ResultTable` to one result like the model."""
    return "Hold" >> beam.Map(_holding, model, by).with_output_types(type(model))


def _as_one(element: Sharded, options: Options) -> FeatureSummaries:
    _, summaries = element
    return FeatureSummaries._of(options, summaries)


def _holding(
    table: ResultTable,
    model: Results,  # Beam's type check fails on a subscript
    by: tuple[str, ...],
) -> Results:
    return model._with_table(table, by)


def as_objects(options: Options) -> beam.PTransform:
    """From sharded summaries to `FeatureSummaries`."""
    return "Results" >> beam.FlatMap(_in_parts, options).with_output_types(FeatureSummaries)


def _in_parts(element: Sharded, options: Options) -> list[FeatureSummaries]:
    return FeatureSummaries._in_parts(options, element[1])


def _summaries_table(options: Options, element: Sharded, window: Interval | None) -> Tabulated:
    _, summaries = element
    absent = options.following(summaries.meaning).absent
    return summary_rows.to_arrow(summaries, options.by, absent, window)
