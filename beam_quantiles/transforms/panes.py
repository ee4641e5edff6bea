"""Many results, of many panes, made one: for a side input, or for a file."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.core.binning import catalogue, results
from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.binning.results import FeatureQuantiles
from beam_quantiles.core.drift.result import Drift
from beam_quantiles.core.errors import UsageError
from beam_quantiles.core.summary import features, many, rollups
from beam_quantiles.core.summary.features import FeatureSummaries
from beam_quantiles.core.summary.options import Options
from beam_quantiles.core.table import sheet as sheets
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.wrapping import inner

Pane = tuple[int, str, Sheet]  # its index, the form of its results as JSON, and some of their lines
_TOGETHER = 10_000  # results that are made one sheet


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


def _form(result: Any) -> tuple[Any, ...]:
    return result.by, "drift" if isinstance(result, Drift) else vars(result).get("at")


def latest(panes: Iterable[Pane]) -> Any:
    """What a later pane has replaces what an earlier one had. None if there are no panes."""
    found = sorted(panes, key=lambda pane: pane[0])
    forms = list(dict.fromkeys([form for _, form, sheet in found if len(sheet)] or [pane[1] for pane in found[:1]]))
    if forms and all(form.startswith("{") for form in forms):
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
    """A key's lines depend on each other, so it is replaced whole."""
    by_form, later = dict[str, list[Sheet]](), pa.array([], pa.string())
    for index in sorted({pane[0] for pane in panes}, reverse=True):
        own = [(form, sheet.compacted()) for number, form, sheet in panes if number == index]
        for form, sheet in own:
            by_form.setdefault(form, []).append(sheet.filter(~np.asarray(pc.is_in(sheet.keys, later))[sheet["key"]]))
        later = pa.concat_arrays([later, *(sheet.keys for _, sheet in own)])
    whole, *others = (
        features.of(Options.checked(**json.loads(form), whole=False), many.merge(s)) for form, s in by_form.items()
    )
    for other in others:
        whole.merge(other)
    if any(other.columns != whole.columns for other in others):
        whole.columns = rollups.source_columns(inner(whole).sheet().ordered())
    return whole
