"""Many results, of many panes, made one: for a side input, or for a file."""

import json
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
import numpy as np
import pyarrow.compute as pc
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.drift import Drift
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import FeatureQuantiles, Results, concat_tables
from beam_quantiles.errors import UsageError
from beam_quantiles.results import union
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.feature_table import FeatureTable
from beam_quantiles.tables.finder import Finder

# Some rows of one pane: its index, the JSON of their *form*, and the rows. The form of summaries is
# an object of their options. That of results is a list of their `by` and what their values are.
Pane = tuple[int, str, FeatureTable]
_TOGETHER = 10_000  # results that are made one table
_PANES_BETWEEN_COMPACTIONS = 16


class _Waiting(NamedTuple):
    timestamp: Any
    pane: Any
    results: list[Any]


class PanesFn(beam.DoFn):
    """Results or `FeatureSummaries` in; a few `Pane`s out for each bundle.

    Beam would encode each result on its own, and walk it to weigh a side input.
    """

    def __init__(self, accepted: tuple[type, ...], refusal: str) -> None:
        """`refusal` starts the message for an element that is not of an `accepted` type."""
        self._accepted = accepted
        self._refusal = refusal

    def start_bundle(self) -> None:
        self._waiting: dict[tuple[Any, int, Any], _Waiting] = {}  # by window, index and form

    def process(
        self,
        result: Any,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Pane]:
        if not isinstance(result, self._accepted):
            raise UsageError(f"{self._refusal}, not {type(result).__name__}")
        group = window, pane.index, _form_of(result)
        waiting = self._waiting.setdefault(group, _Waiting(timestamp, pane, []))
        waiting.results.append(result)
        if len(waiting.results) >= _TOGETHER:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        while self._waiting:
            (window, index, form), waiting = self._waiting.popitem()
            table: FeatureTable
            if isinstance(form, Options):
                form_text = json.dumps(form.arguments())
                table = SummaryTable.concat([summaries._table for summaries in waiting.results])
            else:
                form_text = json.dumps(form)
                table = concat_tables(waiting.results)
            for chunk in table.chunks():
                pane = index, form_text, chunk
                yield WindowedValue(pane, waiting.timestamp, [window], waiting.pane)


class LatestPanesFn(beam.CombineFn):
    """Panes in; a list of them out, without what later ones replace.

    So a window's state does not grow as it fires.
    """

    def create_accumulator(self) -> list[Pane]:
        return []

    def add_input(self, accumulator: list[Pane], pane: Pane) -> list[Pane]:
        accumulator.append(pane)
        if len(accumulator) % _PANES_BETWEEN_COMPACTIONS == 0:
            return self.compact(accumulator)
        return accumulator

    def merge_accumulators(self, accumulators: Iterable[list[Pane]]) -> list[Pane]:
        return self.compact([pane for accumulator in accumulators for pane in accumulator])

    def compact(self, accumulator: list[Pane]) -> list[Pane]:
        return _without_replaced(accumulator)

    def extract_output(self, accumulator: list[Pane]) -> list[Pane]:
        return self.compact(accumulator)


def latest(panes: Iterable[Pane]) -> Any:
    """One result, or one `FeatureSummaries`, in which later panes have replaced earlier ones.

    None if there are no panes.
    """
    in_order = sorted(panes, key=lambda pane: pane[0])
    if not in_order:
        return None
    forms_with_rows = [form for _, form, table in in_order if len(table)]
    forms = list(dict.fromkeys(forms_with_rows)) or [in_order[0][1]]
    if all(map(_is_of_summaries, forms)):
        return _latest_summaries(in_order)
    if len(forms) > 1:
        raise UsageError(
            "cannot join results that differ in kind, keys or probabilities: "
            f"{forms[0]} and {forms[1]}"
        )
    return _latest_results(in_order, forms[0])


def _form_of(result: Any) -> Options | tuple[Any, ...]:
    if isinstance(result, FeatureSummaries):
        return result._options
    return result.by, "drift" if isinstance(result, Drift) else result._probabilities


def _is_of_summaries(form: str) -> bool:
    return form.startswith("{")


def _latest_results(panes: list[Pane], form: str) -> Results[Any]:
    tables_by_index: dict[int, list[ResultTable]] = {}
    for index, _, table in panes:
        if isinstance(table, ResultTable):
            tables_by_index.setdefault(index, []).append(table)
    whole_panes = [union.union(tables) for tables in tables_by_index.values()]
    table = whole_panes[0]
    if len(whole_panes) > 1:
        table = union.union(whole_panes, later_replaces=True)

    by, values = json.loads(form)
    if values is None:
        return Boundaries()._with_table(table, by)
    if values == "drift":
        return Drift()._with_table(table, by)
    return FeatureQuantiles(values)._with_table(table, by)


def _latest_summaries(panes: list[Pane]) -> FeatureSummaries:
    tables_by_form: dict[str, list[SummaryTable]] = {}
    for _, form, table in _without_replaced(panes):
        if isinstance(table, SummaryTable):
            tables_by_form.setdefault(form, []).append(table)
    whole, *others = [
        FeatureSummaries._of(Options.checked(**json.loads(form), whole=False), merge_tables(tables))
        for form, tables in tables_by_form.items()
    ]
    for other in others:
        whole.merge(other)
    if all(other.columns == whole.columns for other in others):
        return whole
    # They were blocks of a wide table, each of which named only its own columns.
    all_columns = absences.source_columns(whole._table.ordered())
    return FeatureSummaries._holding(whole._options.replace(columns=all_columns), whole._table)


def _without_replaced(panes: Iterable[Pane]) -> list[Pane]:
    """One table for each index and form, of the rows that no pane of a higher index replaces."""
    grouped: dict[int, dict[str, list[FeatureTable]]] = {}
    for index, form, table in panes:
        grouped.setdefault(index, {}).setdefault(form, []).append(table)

    kept: list[Pane] = []
    later = FeatureTable.empty()
    for index in sorted(grouped, reverse=True):
        of_this_index = []
        for form, tables in grouped[index].items():
            with_rows = [table for table in tables if len(table)] or tables[:1]
            table = type(with_rows[0]).concat(with_rows)
            remaining = table.filter(~_is_replaced(table, form, later)).compacted()
            if len(remaining) or not kept:
                of_this_index.append(_only_labels(remaining))
                kept.append((index, form, remaining))
        later = FeatureTable.concat([later, *of_this_index])
    return kept


def _only_labels(table: FeatureTable) -> FeatureTable:
    no_values = np.zeros(len(table) + 1, np.int64)
    return FeatureTable(**table.labels, offsets=no_values, values=np.empty(0, np.int64))


def _is_replaced(table: FeatureTable, form: str, later: FeatureTable) -> np.ndarray:
    """A result is replaced feature by feature.

    A key's summaries depend on each other, so go whole.
    """
    if _is_of_summaries(form):
        return np.asarray(pc.is_in(table.keys, later.keys))[table.key_codes]
    return Finder(later).rows_of(table) >= 0
