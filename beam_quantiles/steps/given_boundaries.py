"""Boundaries as transforms take them: a PCollection, a `Boundaries`, or the path of a saved one."""

import copy
import functools
import os
import pickle
from collections.abc import Callable, Iterable
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

import apache_beam as beam
from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.api.boundaries import Boundaries, load
from beam_quantiles.apply.bucketizer import Bucketizer
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import UsageError
from beam_quantiles.sketch.options import Options
from beam_quantiles.steps import combining, panes, upstream, windows
from beam_quantiles.steps.panes import Pane
from beam_quantiles.steps.shelf import WORTH_LENDING, Lent

Lookup = Callable[[Any, Any], Iterable[Pane]]  # from a side input and a window to its panes
Cuts: TypeAlias = beam.PCollection | Boundaries | str | os.PathLike[str]  # as users give them
Prepared = TypeVar("Prepared")
_WINDOWS_UNDER_A_KEY = 32


class Resolved(NamedTuple):
    """One of the two is None."""

    known: Boundaries | None  # if they are there while the pipeline is built
    panes: beam.PCollection | None  # for a side input that `latest` reads


class GivenBoundaries:
    """Gives a DoFn the boundaries of each window, wherever they come from."""

    def __init__(self, cuts: Any) -> None:
        if not isinstance(cuts, beam.PCollection | Boundaries | str | os.PathLike):
            raise UsageError(
                f"cuts must be a PCollection, a Boundaries or a path, not {type(cuts).__name__}"
            )
        if isinstance(cuts, beam.PCollection) and cuts.windowing.windowfn.is_merging():
            raise UsageError("boundaries cannot be applied from merging windows such as sessions")
        self._cuts = cuts

    def resolve(self, rows: beam.PCollection, label: str = "NumberPanes") -> Resolved:
        """Loads a file, or adds the step that a PCollection needs."""
        cuts = self._cuts
        if not isinstance(cuts, beam.PCollection):
            known = cuts if isinstance(cuts, Boundaries) else load(os.fspath(cuts))
            upstream.check_labels(rows, [*known.by, *known._table.category_types])
            return Resolved(known, None)
        upstream.check_labels(rows, upstream.label_columns(cuts))
        windows.check_side_input(cuts, rows, "boundaries")
        fn = panes.PanesFn((Boundaries,), "the cuts PCollection must hold Boundaries")
        return Resolved(None, cuts | label >> beam.ParDo(fn).with_output_types(Pane))

    def fit_options(self) -> Options:
        """Those of the step that finds the boundaries, or else the defaults."""
        is_being_fitted = isinstance(self._cuts, beam.PCollection)
        return (is_being_fitted and upstream.fit_options(self._cuts)) or Options()

    def fitted_columns(self) -> tuple[str, ...] | None:
        """The columns of boundaries that are still to be found, if they are known already."""
        if isinstance(self._cuts, beam.PCollection):
            return upstream.fitted_columns(self._cuts)
        return None

    def __deepcopy__(self, _: Any) -> "GivenBoundaries":
        """Beam copies transforms, and a copy of a PCollection would be of no pipeline."""
        if isinstance(self._cuts, beam.PCollection):
            return GivenBoundaries(self._cuts)
        return GivenBoundaries(copy.deepcopy(self._cuts))


def lent(known: Boundaries | None, rows: beam.PCollection) -> Lent[Boundaries | None]:
    """The boundaries as a step over some rows is to hold them."""
    is_large = known is not None and known._nbytes > WORTH_LENDING
    return Lent(known, is_large and combining.is_in_one_process(rows))


def latest(boundary_panes: Iterable[Pane]) -> Boundaries:
    """Empty if there are no panes."""
    boundaries = panes.latest(boundary_panes)
    return Boundaries() if boundaries is None else boundaries


def demands_of_boundaries(
    bucketizer: Bucketizer,
    trial: Callable[[Batch], object],
    numbers: Iterable[str | None] = (),
    others: Iterable[str | None] = (),
) -> Demands:
    """What a step asks of its rows to apply boundaries, and to read `numbers` and `others`."""
    return Demands(
        trial,
        numeric=[*bucketizer.numeric, *filter(None, numbers)],
        categorical=[name for name in bucketizer.searches if name not in bucketizer.numeric],
        uniform=list(filter(None, others)),
        knows_types=True,
    )


def side_input_for_rows(
    rows: beam.PCollection,
    boundary_panes: beam.PCollection,
) -> tuple[Any, Lookup]:
    """For a step that takes single rows: a side input, and how a window's panes are found in it.

    Beam fetches a windowed side input for every window, and maps windows for every row, which would
    be most of a batch job's time. So in a batch job with the same fixed windows on both sides it is
    made global, with a run of neighbouring windows under each key.
    """
    window_fn = boundary_panes.windowing.windowfn
    is_batch = rows.is_bounded and boundary_panes.is_bounded
    in_the_same_fixed_windows = (
        type(window_fn) is beam.window.FixedWindows and rows.windowing.windowfn == window_fn
    )
    if not (is_batch and in_the_same_fixed_windows):
        return beam.pvalue.AsIter(boundary_panes), _all_panes

    micros_under_a_key = _WINDOWS_UNDER_A_KEY * window_fn.size.micros
    key_by_window = beam.Map(_keyed_by_window, micros_under_a_key)
    keyed = (
        boundary_panes
        | "KeyByWindow" >> key_by_window.with_output_types(tuple[int, tuple[int, bytes]])
        | "AllWindows" >> beam.WindowInto(beam.window.GlobalWindows())
    )
    return beam.pvalue.AsMultiMap(keyed), functools.partial(_panes_of_window, micros_under_a_key)


def side_input_with_loss(
    boundary_panes: beam.PCollection | None,
    loss: beam.PCollection | None,
    label: str = "Pair",
) -> Any:
    """The boundaries and the loss as one side input of (loss, pane) pairs, for `PerWindow`.

    The loss may also be the `Target` that it is yet to be chosen from. Either may be None, and so
    is the side input if both are. With a side input for each, every step that uses them would need
    a form for each of those cases.
    """
    if boundary_panes is not None:
        loss_side = None if loss is None else beam.pvalue.AsSingleton(loss)
        pair = beam.Map(lambda pane, loss: (loss, pane), loss_side)
        pairs = boundary_panes | label >> pair.with_output_types(tuple[Any, Pane])
        return beam.pvalue.AsIter(pairs)
    if loss is not None:
        return beam.pvalue.AsIter(loss | label >> beam.Map(lambda loss: (loss, None)))
    return None


class PerWindow(Generic[Prepared]):
    """What is prepared from a window's boundaries and loss, kept until another window comes."""

    def __init__(
        self,
        known: Lent[Boundaries | None],
        prepare: Callable[[Boundaries, Any], Prepared],
    ) -> None:
        self._known = known
        self._prepare = prepare
        self._last: tuple[Any, Prepared] | None = None

    def get(self, window: BoundedWindow, side: Any) -> Prepared:
        """`side` is what `side_input_with_loss` holds for the window."""
        if self._last is not None:
            last_window, prepared = self._last
            if side is None or window == last_window:  # without a side input, all are alike
                return prepared

        pairs = list(side or ())
        losses = [loss for loss, _ in pairs]
        loss = losses[0] if losses else None
        cuts = self._known.thing
        if cuts is None:
            cuts = latest(pane for _, pane in pairs)
        prepared = self._prepare(cuts, loss)
        self._last = window, prepared
        return prepared

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_last": None}


def _all_panes(side: Iterable[Pane], _window: BoundedWindow) -> Iterable[Pane]:
    return side


def _keyed_by_window(
    pane: Pane,
    micros_under_a_key: int,
    window: Any = beam.DoFn.WindowParam,
) -> tuple[int, tuple[int, bytes]]:
    """Pickled, so that only the wanted ones of a key's panes are unpacked."""
    start = window.start.micros
    return start // micros_under_a_key, (start, pickle.dumps(pane))


def _panes_of_window(micros_under_a_key: int, side: Any, window: BoundedWindow) -> list[Pane]:
    wanted_start = window.start.micros
    candidates = side[wanted_start // micros_under_a_key]
    return [pickle.loads(pane) for start, pane in candidates if start == wanted_start]
