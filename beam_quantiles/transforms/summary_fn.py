"""The CombineFn of a table's summaries."""

from typing import Any, Self

import apache_beam as beam

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns.batch import Batch, Names
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.sketch.options import ABSENT_BY_DEFAULT, Options
from beam_quantiles.transforms import combining
from beam_quantiles.transforms.display import display


class _Accumulator:
    """Summaries, and rows that wait until there are enough for a vectorised pass."""

    __slots__ = ("_gatherer", "_summaries")

    def __init__(self, summaries: FeatureSummaries) -> None:
        self._summaries = summaries
        self._gatherer = Gatherer(max_rows=4_096)

    def add(self, element: Any) -> Self:
        if isinstance(element, FeatureSummaries):
            element._table.coverage.check_not_accumulating()
            by = self._summaries.by  # without any, it takes the keys of what it meets
            has_finer_keys = by and set(by) < set(element.by)
            self._summaries.merge(element.roll_up(by) if has_finer_keys else element)
        else:
            for batch in self._gatherer.add(element):
                self._summaries._add_batch(batch)
        return self

    def merge(self, other: "_Accumulator") -> None:
        self._summaries.merge(other.summaries())

    def summaries(self) -> FeatureSummaries:
        for batch in self._gatherer.drain():
            self._summaries._add_batch(batch)
        return self._summaries

    def __reduce__(self) -> tuple[Any, ...]:
        return _Accumulator, (self.summaries(),)


@beam.typehints.with_output_types(FeatureSummaries)
class FeatureSummariesCombineFn(combining.MergingFn):
    """Rows, tables or summaries in; one `FeatureSummaries` out, whose arguments it takes.

    Summaries that come in keep their own `epsilon` and `tails`. All columns go into one
    accumulator. `Summarize` spreads a wide table over many.

    Example:
        by_user = pairs | beam.CombinePerKey(bq.FeatureSummariesCombineFn(columns=["amount"]))
    """

    def __init__(
        self,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str = ABSENT_BY_DEFAULT,
        categorical: Names = None,
        special: Any = None,
        tails: float | None = None,
    ) -> None:
        super().__init__()
        self._options = Options.checked(
            columns, weight, by, epsilon, absent, categorical, special, tails
        ).arguments()
        self._given_epsilon = epsilon
        self._given_tails = tails

    def create_accumulator(self) -> _Accumulator:
        return _Accumulator(FeatureSummaries(**self._options))

    def add_input(self, accumulator: _Accumulator, element: Any) -> _Accumulator:
        return accumulator.add(element)

    def compact(self, accumulator: _Accumulator) -> _Accumulator:
        accumulator.summaries()
        return accumulator

    def extract_output(self, accumulator: _Accumulator) -> Any:
        summaries = accumulator.summaries()
        options = summaries._options
        if summaries:
            options = options.promising(self._given_epsilon, self._given_tails)
        summaries = FeatureSummaries._of(options, summaries._table)  # which later rows leave alone
        summaries._add_batch(Batch([]))  # lists the named columns even if no row came
        return summaries

    def display_data(self) -> dict[str, Any]:
        return display(self._options)
