"""Boundaries as transforms take them: a PCollection, a `Boundaries`, or the path of a saved one."""

import json
import os
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.core.binning import catalogue, results
from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.errors import UsageError
from beam_quantiles.core.table.sheet import Sheet
from beam_quantiles.core.wrapping import inner
from beam_quantiles.transforms import coders  # noqa: F401, registers them

_Pane = tuple[int, str, Sheet]  # its index, the `by` columns as JSON, and some boundaries
_TOGETHER = 10_000  # results that are made one sheet


class Cuts:
    """Gives a DoFn the boundaries of each window, wherever they come from."""

    def __init__(self, cuts: Any) -> None:
        if not isinstance(cuts, beam.PCollection | Boundaries | str | os.PathLike):
            raise UsageError(f"cuts must be a PCollection, a Boundaries or a path, not {type(cuts).__name__}")
        if isinstance(cuts, beam.PCollection) and cuts.windowing.windowfn.is_merging():
            raise UsageError("boundaries cannot be applied from merging windows such as sessions")
        self._cuts = cuts

    def expand(self, pcoll: beam.PCollection) -> tuple[Boundaries | None, Any]:
        """The boundaries if they are known now, and the side input that `latest` reads otherwise."""
        cuts = self._cuts
        if isinstance(cuts, Boundaries):
            return cuts, None
        if not isinstance(cuts, beam.PCollection):
            return load(os.fspath(cuts)), None
        if cuts.windowing.windowfn != beam.window.GlobalWindows():
            if pcoll.windowing.windowfn.is_merging():
                raise UsageError("boundaries of fixed or sliding windows cannot be applied in merging windows")
            if pcoll.windowing.windowfn == beam.window.GlobalWindows():
                raise UsageError("the boundaries are per window, but the rows are not; window the rows alike")
        return None, beam.pvalue.AsIter(cuts | "NumberPanes" >> beam.ParDo(_PanesFn()).with_output_types(_Pane))

    def __reduce__(self) -> tuple[Any, ...]:
        return Cuts, (Boundaries(),)  # a runner that pickles a composite transform has no use for its cuts


def load(path: str) -> Boundaries:
    try:
        return Boundaries.load(path)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file") from None


def latest(panes: Iterable[_Pane]) -> Boundaries:
    """One `Boundaries` of many, in which a later pane's feature replaces an earlier one's."""
    by_pane, keyed_by = dict[int, list[Sheet]](), set()
    for pane, by, sheet in panes:
        if len(sheet):
            by_pane.setdefault(pane, []).append(sheet)
            keyed_by.add(by)
    if len(keyed_by) > 1:
        raise UsageError("cannot merge what is keyed by {} with what is keyed by {}".format(*sorted(keyed_by)))
    joined = results.joined([results.joined(by_pane[pane]) for pane in sorted(by_pane)], latest=True)
    return results.of_sheet(Boundaries(), joined, tuple(json.loads(keyed_by.pop())) if keyed_by else ())


class _PanesFn(beam.DoFn):
    """A bundle's results as few sheets, because Beam walks every object of a side input to weigh it."""

    def start_bundle(self) -> None:
        self._waiting: dict[tuple[Any, int, tuple[str, ...]], tuple[Any, Any, list[Boundaries]]] = {}

    def process(
        self,
        cuts: Any,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterator[Any]:
        if not isinstance(cuts, Boundaries):
            raise UsageError(f"the cuts PCollection must hold Boundaries, not {type(cuts).__name__}")
        *_, waiting = self._waiting.setdefault((window, pane.index, cuts.by), (timestamp, pane, []))
        waiting.append(cuts)
        if len(waiting) >= _TOGETHER:
            yield from self.finish_bundle()

    def finish_bundle(self) -> Iterator[Any]:
        while self._waiting:
            (window, index, by), (timestamp, pane, waiting) = self._waiting.popitem()
            for chunk in catalogue.joined(map(inner, waiting)).chunks():
                yield WindowedValue((index, json.dumps(by), chunk), timestamp, [window], pane)
