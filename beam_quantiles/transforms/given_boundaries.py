"""Boundaries as transforms take them: a PCollection, a `Boundaries`, or the path of a saved one."""

import copy
import functools
import os
import pickle
from collections.abc import Callable, Iterable
from typing import Any

import apache_beam as beam

from beam_quantiles.api.boundaries import Boundaries, load
from beam_quantiles.errors import UsageError
from beam_quantiles.transforms import panes, sources, windows

Lookup = Callable[[Any, Any], Iterable[panes.Pane]]
_WINDOWS = 32


class Cuts:
    """Gives a DoFn the boundaries of each window, wherever they come from."""

    def __init__(self, cuts: Any) -> None:
        if not isinstance(cuts, beam.PCollection | Boundaries | str | os.PathLike):
            raise UsageError(
                f"cuts must be a PCollection, a Boundaries or a path, not {type(cuts).__name__}"
            )
        if isinstance(cuts, beam.PCollection) and cuts.windowing.windowfn.is_merging():
            raise UsageError("boundaries cannot be applied from merging windows such as sessions")
        self._cuts = cuts

    def expand(self, pcoll: beam.PCollection) -> tuple[Boundaries | None, Any]:
        """The boundaries if they are known now, and otherwise their panes, for a side input that
        `latest` reads.
        """
        cuts = self._cuts
        if isinstance(cuts, Boundaries):
            return cuts, None
        if not isinstance(cuts, beam.PCollection):
            return load(os.fspath(cuts)), None
        windows.check_side_input(cuts, pcoll, "boundaries")
        fn = panes.PanesFn((Boundaries,), "the cuts PCollection must hold Boundaries")
        return None, cuts | "NumberPanes" >> beam.ParDo(fn).with_output_types(panes.Pane)

    def for_rows(self, rows: beam.PCollection, found: beam.PCollection) -> tuple[Any, Lookup]:
        """A side input of the panes that `expand` gave, and how the panes for a window of rows are
        found in it.

        Beam fetches a windowed side input for every window, and maps windows for every row, which
        would be most of a batch job's time. So there it is made global, with some windows under
        each key.
        """
        window_fn = found.windowing.windowfn
        is_batch = rows.is_bounded and found.is_bounded
        if not (
            is_batch
            and type(window_fn) is beam.window.FixedWindows
            and rows.windowing.windowfn == window_fn
        ):
            return beam.pvalue.AsIter(found), lambda side, _: side
        span = _WINDOWS * window_fn.size.micros
        keyed = found | "KeyByWindow" >> beam.Map(_by_window, span).with_output_types(
            tuple[int, tuple[int, bytes]]
        )
        side = beam.pvalue.AsMultiMap(
            keyed | "AllWindows" >> beam.WindowInto(beam.window.GlobalWindows())
        )
        return side, functools.partial(_of_window, span)

    def fitted_columns(self) -> tuple[str, ...] | None:
        """Of boundaries that are still to be found, if that is known already."""
        return (
            sources.fitted_columns(self._cuts) if isinstance(self._cuts, beam.PCollection) else None
        )

    def __deepcopy__(self, _: Any) -> "Cuts":
        return Cuts(
            self._cuts if isinstance(self._cuts, beam.PCollection) else copy.deepcopy(self._cuts)
        )


def _by_window(
    pane: panes.Pane, span: int, window: Any = beam.DoFn.WindowParam
) -> tuple[int, tuple[int, bytes]]:
    return window.start.micros // span, (window.start.micros, pickle.dumps(pane))


def _of_window(span: int, side: Any, window: Any) -> list[panes.Pane]:
    wanted = window.start.micros
    return [pickle.loads(pane) for start, pane in side[wanted // span] if start == wanted]


def latest(side: Iterable[panes.Pane]) -> Boundaries:
    found = panes.latest(side)
    return Boundaries() if found is None else found


def with_loss(found: beam.PCollection | None, loss: beam.PCollection | None) -> Any:
    """One side input for panes of boundaries and a loss, either of which may be None.

    Two would be one more branch.
    """
    if found is None:
        return loss and beam.pvalue.AsIter(loss | "Pair" >> beam.Map(lambda loss: (loss, None)))
    pair = beam.Map(lambda pane, loss: (loss, pane), loss and beam.pvalue.AsSingleton(loss))
    return beam.pvalue.AsIter(found | "Pair" >> pair.with_output_types(tuple[Any, panes.Pane]))


def cuts_and_loss(known: Boundaries | None, side: Any) -> tuple[Boundaries, Any]:
    pairs = list(side or ())
    return latest(pane for _, pane in pairs) if known is None else known, pairs[0][
        0
    ] if pairs else None
