"""Many results, of many panes, made one: for a side input, or for a file."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow.compute as pc
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.api import feature_summaries, results
from beam_quantiles.api.boundaries import Boundaries
from beam_quantiles.api.drift import Drift
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.api.results import FeatureQuantiles
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import UsageError
from beam_quantiles.results import catalogue
from beam_quantiles.sketch import many, rollups
from beam_quantiles.sketch.options import Options
from beam_quantiles.wrapping import inner

Pane = tuple[int, str, Sheet]  # its index, the form of its results as JSON, and some of their lines
_TOGETHER = 10_000  # results that are made one sheet
_PANES_BETWEEN_COMPACTIONS = 16


class PanesFn(beam.DoFn):
    """A bundle's results as few sheets. Beam would encode each on its own, and walk it to weigh a side input."""

    def __init__(self, kinds: Any, refusal: str) -> None:
        self._kinds, self._refusal = kinds, refusal

    def start_bundle(self) -> None:
        self._waiting: dict[tuple[Any, ...], tuple[Any, Any, list[Any]]] = {}

    def process(
        self,
        result: Any,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Pane]:
        if not isinstance(result, self._kinds):
            raise UsageError(f"{self._refusal}, not {type(result).__name__}")
        form = inner(result).options if isinstance(result, FeatureSummaries) else _form(result)
        *_, waiting = self._waiting.setdefault((window, pane.index, form), (timestamp, pane, []))
        waiting.append(inner(result))
        if len(waiting) >= _TOGETHER:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        while self._waiting:
            (window, index, form), (timestamp, pane, held) = self._waiting.popitem()
            if isinstance(form, Options):
                form, sheet = form.arguments(), sheets.joined([each.sheet() for each in held])
            else:
                sheet = catalogue.joined(held)
            for chunk in sheet.chunks():
                yield WindowedValue((index, json.dumps(form), chunk), timestamp, [window], pane)


class LatestPanesFn(beam.CombineFn):
    """Panes in; a list of them out, without what later ones replace. So a window's state does not grow as it fires."""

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


def _without_replaced(panes: Iterable[Pane]) -> list[Pane]:
    """One sheet for each index and form, of the lines that no pane of a higher index replaces."""
    grouped: dict[int, dict[str, list[Sheet]]] = {}
    for index, form, sheet in panes:
        grouped.setdefault(index, {}).setdefault(form, []).append(sheet)

    kept: list[Pane] = []
    later = sheets.EMPTY
    for index in sorted(grouped, reverse=True):
        of_this_index = []
        for form, parts in grouped[index].items():
            sheet = sheets.joined(parts)
            remaining = sheet.filter(~_is_replaced(sheet, form, later)).compacted()
            if len(remaining) or not kept:
                of_this_index.append(remaining)
                kept.append((index, form, remaining))
        later = sheets.joined([later, *map(_without_values, of_this_index)])
    return kept


def _without_values(sheet: Sheet) -> Sheet:
    """Only which keys and features it has."""
    codes = {name: sheet[name] for name in ("key", "feature", "kind", "position")}
    offsets = np.zeros(len(sheet) + 1, np.int64)
    return Sheet(sheet.keys, sheet.features, sheet.kinds, codes, offsets, sheets.EMPTY.lists)


def _is_replaced(sheet: Sheet, form: str, later: Sheet) -> np.ndarray:
    """A result is replaced feature by feature. A key's summaries depend on each other, so are replaced whole."""
    if _is_of_summaries(form):
        return np.asarray(pc.is_in(sheet.keys, later.keys))[sheet["key"]]
    return sheets.Finder(later).of(sheet) >= 0


def _is_of_summaries(form: str) -> bool:
    return form.startswith("{")


def _form(result: Any) -> tuple[Any, ...]:
    return result.by, "drift" if isinstance(result, Drift) else vars(result).get("at")


def latest(panes: Iterable[Pane]) -> Any:
    """What a later pane has replaces what an earlier one had. None if there are no panes."""
    found = sorted(panes, key=lambda pane: pane[0])
    forms = list(dict.fromkeys([form for _, form, sheet in found if len(sheet)] or [pane[1] for pane in found[:1]]))
    if forms and all(map(_is_of_summaries, forms)):
        return _latest_summaries(found)
    if len(forms) > 1:
        raise UsageError("cannot join results that differ in kind, keys or probabilities: {} and {}".format(*forms))
    if not forms:
        return None
    by_pane = dict[int, list[Sheet]]()
    for index, _, sheet in found:
        by_pane.setdefault(index, []).append(sheet)
    (by, at), each = json.loads(forms[0]), list(map(results.joined, by_pane.values()))
    model = Boundaries() if at is None else Drift() if at == "drift" else FeatureQuantiles(at)
    return results.of_sheet(model, results.joined(each, True) if each[1:] else each[0], tuple(by))


def _latest_summaries(panes: list[Pane]) -> FeatureSummaries:
    by_form: dict[str, list[Sheet]] = {}
    for _, form, sheet in _without_replaced(panes):
        by_form.setdefault(form, []).append(sheet)
    whole, *others = (
        feature_summaries.of(Options.checked(**json.loads(form), whole=False), many.merge(s))
        for form, s in by_form.items()
    )
    for other in others:
        whole.merge(other)
    if any(other.columns != whole.columns for other in others):
        whole.columns = rollups.source_columns(inner(whole).sheet().ordered())
    return whole
