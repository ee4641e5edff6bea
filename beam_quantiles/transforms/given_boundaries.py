"""Boundaries as transforms take them: a PCollection, a `Boundaries`, or the path of a saved one."""

import os
import pickle
from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from beam_quantiles.core.binning.boundaries import Boundaries
from beam_quantiles.core.errors import UsageError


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
        return None, beam.pvalue.AsIter(cuts | "NumberPanes" >> beam.Map(_with_pane))

    def __reduce__(self) -> tuple[Any, ...]:
        return Cuts, (Boundaries(),)  # a runner that pickles a composite transform has no use for its cuts


def load(path: str) -> Boundaries:
    try:
        return Boundaries.load(path)
    except FileNotFoundError:
        raise UsageError(f"{path}: no such file") from None


def latest(panes: Iterable[tuple[int, bytes]]) -> Boundaries:
    """One `Boundaries` of many, in which a later pane's feature replaces an earlier one's."""
    by_pane: dict[int, list[Boundaries]] = {}
    for pane, packed in panes:
        by_pane.setdefault(pane, []).append(pickle.loads(packed))
    joined = [Boundaries()._joined(by_pane[pane]) for pane in sorted(by_pane)]
    return Boundaries()._joined(joined, replace=True)


def _with_pane(cuts: Any, pane: Any = beam.DoFn.PaneInfoParam) -> tuple[int, bytes]:
    """As bytes, because Beam walks every object of a side input to weigh it."""
    if not isinstance(cuts, Boundaries):
        raise UsageError(f"the cuts PCollection must hold Boundaries, not {type(cuts).__name__}")
    return pane.index, pickle.dumps(cuts)
