"""Results as Arrow tables."""

import functools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import Results, concat_tables
from beam_quantiles.fit import summary_rows
from beam_quantiles.results import as_table
from beam_quantiles.results.as_table import Tabulated
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.coverage import Interval
from beam_quantiles.steps import coders, diagnostics
from beam_quantiles.steps.bad_rows import Screen, TakesRows

Tabulate = Callable[[Any, Interval | None], Tabulated]
_ROWS = 1 << 18
_RESULTS = 10_000


class InWindow(NamedTuple):
    result: Any
    window: Interval | None


RESULTS = (Results, FeatureSummaries, InWindow)


class Waiting:
    """Result objects, which become tables many at a time."""

    def __init__(self) -> None:
        self._alike: dict[tuple[Any, ...], list[Any]] = {}  # by what a table's rows must share
        self._count = 0

    def add(self, element: Any) -> bool:
        """Says whether it is time to `drain`."""
        result, window = element if isinstance(element, InWindow) else (element, None)
        probabilities = result._probabilities if isinstance(result, Results) else None
        form = type(result), probabilities, result.by, window
        self._alike.setdefault(form, []).append(result)
        self._count += 1
        return self._count >= _RESULTS or isinstance(result, FeatureSummaries)

    def drain(self, counts: Counter[str]) -> Iterator[pa.Table]:
        alike = self._alike
        self._alike = {}
        self._count = 0
        for (_, probabilities, by, window), waiting in alike.items():
            if isinstance(waiting[0], FeatureSummaries):
                for summaries in waiting:
                    rows = summary_rows.to_arrow(summaries._table, by, summaries.absent, window)
                    yield _counted(rows, counts)
            else:
                in_order = concat_tables(waiting).sorted_by_key(len(by))
                yield _counted(as_table.of_results(in_order, by, probabilities, window), counts)


def with_window(element: Any, window: Any = beam.DoFn.WindowParam) -> Any:
    return InWindow(element, bounds_of(window)) if isinstance(element, RESULTS) else element


def bounds_of(window: BoundedWindow) -> Interval | None:
    if isinstance(window, beam.window.GlobalWindow):
        return None
    return window.start.micros, window.end.micros


def of_results(by: tuple[str, ...] = (), at: Sequence[float] | None = None) -> Tabulate:
    """The step that makes tables of boundaries or drift, or of quantiles `at` probabilities."""
    return functools.partial(_table_of_results, by, at)


def _table_of_results(
    by: tuple[str, ...], at: Any, results: ResultTable, window: Interval | None
) -> Tabulated:
    return as_table.of_results(results, by, at, window)


class AsTables(TakesRows):
    """Rows or tables in; Arrow tables out, with a row for each window, key and feature."""

    def __init__(
        self, owner: TakesRows, find: Callable[[beam.PCollection], Any], tabulate: Tabulate
    ) -> None:
        super().__init__(f"{owner.label}.as_tables")
        self._owner = owner
        self._find = find
        self._tabulate = tabulate

    def display_data(self) -> dict[str, Any]:
        return dict(self._owner.display_data())

    def _screen(self, rows: beam.PCollection) -> Screen:
        return self._owner._screen(rows)

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        fn = _TablesFn(self._tabulate)
        [tables] = diagnostics.apply(self._find(table), "Tables", fn, output=coders.Table)
        return tables


class _TablesFn(diagnostics.ReportingFn):
    def __init__(self, tabulate: Tabulate) -> None:
        super().__init__()
        self._tabulate = tabulate

    def process(self, element: Any, window: Any = beam.DoFn.WindowParam) -> Iterator[pa.Table]:
        with self._counting() as counts:
            table = _counted(self._tabulate(element, bounds_of(window)), counts)
        if len(table) <= _ROWS:
            yield table
        else:  # as copies, because a slice would be pickled with all of its parent
            yield from (pa.table(pa.concat_batches([batch])) for batch in table.to_batches(_ROWS))


def _counted(tabulated: Tabulated, counts: Counter[str]) -> pa.Table:
    as_table.warn_of_rounding(tabulated.num_rounded)
    counts["rounded_values"] += tabulated.num_rounded
    return tabulated.table
