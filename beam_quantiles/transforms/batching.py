"""The two ways that table elements meet vectorised code: reduced per window, or row by row."""

import contextlib
import contextvars
import dataclasses
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.timestamp import MIN_TIMESTAMP
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns.batch import ARROW_TABLES, Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.errors import unknown_column
from beam_quantiles.transforms import coders, combining, noting, schemas, stamps

_MEMORY = 256 << 20  # of one bundle's partial results; beyond it they are passed on early
PASS_ON = _MEMORY + 1  # what `ReduceFn.add` returns to have its result passed on at once
_OPEN_WINDOWS = 1_000
_ROWS = 4_096  # rows that wait for a row-wise step
_checked = contextvars.ContextVar("checked", default=False)


@dataclasses.dataclass(slots=True)
class _Open:
    gatherer: Gatherer
    timestamp: Any
    partial: Any
    nbytes: int = 0
    # By key, if the timestamp combiner needs them.
    times: dict[str, Any] = dataclasses.field(default_factory=dict)


class ReduceFn(noting.NotingFn):
    """Reduces a bundle's table elements to partial results for each window.

    Doing this here and not in a lifted combiner keeps slices of tables off the pipeline's edges,
    where Beam would pickle them whole just to sample their size.
    """

    reduced: tuple[type, ...] = ()  # the types of elements that go to `add_reduced`

    def __init__(self, needed: Iterable[str], by: Sequence[str] = ()) -> None:
        super().__init__()
        self._needed, self._by = list(needed), by

    def keys_of(self, element: Any) -> Iterable[str]:
        return stamps.keys_of(element, self._by)

    def key_of(self, output: Any) -> str:
        return ""

    def new_gatherer(self) -> Gatherer:
        return Gatherer()

    def new_partial(self, window: Any, side: Any = None) -> Any:
        raise NotImplementedError

    def add(self, partial: Any, batch: Batch, counts: Counter[str]) -> int:
        """Adds a batch, and returns the bytes that the partial result now holds."""
        raise NotImplementedError

    def add_reduced(self, partial: Any, element: Any, counts: Counter[str]) -> int:
        raise NotImplementedError

    def outputs(self, partial: Any, counts: Counter[str]) -> Iterable[Any]:
        raise NotImplementedError

    def start_bundle(self) -> None:
        super().start_bundle()
        self._open: dict[Any, _Open] = {}
        self._window = None
        self._names = _SeenNames(self._needed)

    def process(
        self,
        element: Any,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
        side: Any = None,
    ) -> Iterable[Any] | None:
        if window is not self._window and _differs(window, self._window):
            if window not in self._open:
                self._open[window] = _Open(
                    self.new_gatherer(), timestamp, self.new_partial(window, side)
                )
            self._window, self._state = window, self._open[window]
        state = self._state
        if pick := self._wiring.pick:
            state.timestamp = pick(state.timestamp, timestamp)
            for key in self.keys_of(element):
                state.times[key] = pick(state.times.get(key, timestamp), timestamp)
        if type(element) in self.reduced:
            with self._noting() as counts:
                state.nbytes = self.add_reduced(state.partial, element, counts)
            return (
                self._flush()
                if len(self._open) > _OPEN_WINDOWS or self._nbytes() > _MEMORY
                else None
            )
        if full := state.gatherer.add(element):
            self._add_all(state, full)
        due = len(self._open) > _OPEN_WINDOWS or (
            (full or state.gatherer.nbytes) and self._nbytes() > _MEMORY
        )
        return self._flush() if due else None

    def gatherer_of(self, window: Any) -> Gatherer | None:
        """If it is open, and needs nothing of a row but the row."""
        return self._state.gatherer if window is self._window and not self._wiring.pick else None

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flush()
        yield from self._names.report() if self._wiring.checks_names else ()
        yield from super().finish_bundle()

    def _nbytes(self) -> int:
        return sum(state.nbytes + state.gatherer.nbytes for state in self._open.values())

    def _add_all(self, state: _Open, batches: Iterable[Batch]) -> None:
        for batch in batches:
            self._names.see(batch.names)
            with batch.blamed(), self._noting() as counts:
                state.nbytes = self.add(state.partial, batch, counts)

    def _flush(self) -> Iterator[WindowedValue]:
        self._window = None
        while self._open:
            window, state = self._open.popitem()
            self._add_all(state, state.gatherer.drain())
            with self._noting() as counts:
                outputs = self.outputs(state.partial, counts)
            state.partial = None  # the last one stays in `_state`
            for output in outputs:
                yield WindowedValue(
                    output, state.times.get(self.key_of(output), state.timestamp), [window]
                )


class _InOneWindow(noting.NotingFn):
    """Runs a `ReduceFn` on a batch job's global window.

    Asking Beam for each row's window takes longer than the row.
    """

    def __init__(self, fn: ReduceFn) -> None:
        super().__init__(fn._wiring)
        self._fn, self._window = fn, beam.window.GlobalWindow()

    def start_bundle(self) -> None:
        self._fn.start_bundle()
        self._gatherer: Gatherer | None = None

    def process(self, element: Any, **side: Any) -> Iterable[Any] | None:
        outputs = None
        if not (self._gatherer and self._gatherer.takes_quietly(element)):
            outputs = self._fn.process(element, self._window, MIN_TIMESTAMP, **side)
            self._gatherer = None if outputs else self._fn.gatherer_of(self._window)
        return outputs

    def finish_bundle(self) -> Iterator[Any]:
        return self._fn.finish_bundle()


class RowwiseFn(noting.NotingFn):
    """Adds columns to table elements, and gives each back as the kind it was, in its window and at
    its time.
    """

    def __init__(self, needed: Iterable[str] = ()) -> None:
        super().__init__()
        self._needed = list(needed)

    def _prepare(self, window: Any, side: Any) -> Any:
        """What `_added` needs for the elements of one window."""
        return None

    def _added(self, batch: Batch, prepared: Any, counts: Counter[str]) -> Mapping[str, Any]:
        raise NotImplementedError

    def _at_once(self, row: dict[str, Any], prepared: Any) -> dict[str, Any] | None:
        """The row with its new columns, if that is quicker than waiting for a batch."""
        return None

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields | None:
        """For rows that have these fields. None if it is not known which columns are added."""
        raise NotImplementedError

    def default_type_hints(self) -> Any:
        # So that Beam asks `infer_output_type`.
        return beam.typehints.decorators.IOTypeHints.empty()

    def infer_output_type(self, input_type: Any) -> Any:
        if input_type in (coders.Table, *ARROW_TABLES):
            return coders.Table if input_type is pa.Table else input_type
        if isinstance(input_type, beam.typehints.Dict.DictConstraint):
            return beam.typehints.Dict[input_type.key_type, Any]
        added = (fields := schemas.fields_of(input_type)) and self._added_types(fields)
        if fields is None or added is None or not all(map(schemas.is_field_name, added)):
            return Any
        return schemas.row_type(fields | added, like=input_type)

    def start_bundle(self) -> None:
        super().start_bundle()
        self._waiting: dict[Any, tuple[Any, list[WindowedValue]]] = {}
        self._size, self._window = 0, None
        self._names = _SeenNames(self._needed)

    def process(
        self,
        element: Any,
        whole: Any = beam.DoFn.WindowedValueParam,
        window: Any = beam.DoFn.WindowParam,
        side: Any = None,
    ) -> Iterable[Any] | None:
        # Asking for the window makes Beam call this once for each of the element's windows. It
        # would otherwise repeat all that is given back, a whole batch too, for each of them.
        if window is not self._window and _differs(window, self._window):
            if window not in self._waiting:
                self._waiting[window] = self._prepare(window, side), []
            self._window, self._state = window, self._waiting[window]
        state = self._state
        if type(element) is dict and (served := self._at_once(element, state[0])) is not None:
            return [served, *self._flush()] if len(self._waiting) > _OPEN_WINDOWS else [served]
        if isinstance(element, ARROW_TABLES):
            return [self._extended(Batch(element), state[0])]
        state[1].append(whole)
        self._size += 1
        return self._flush() if self._size >= _ROWS or not self._wiring.may_wait else None

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flush()
        yield from self._names.report() if self._wiring.checks_names else ()
        yield from super().finish_bundle()

    def _extended(self, batch: Batch, prepared: Any) -> Any:
        self._names.see(batch.names)
        with batch.blamed(), self._noting() as counts:
            return batch.extended(self._added(batch, prepared, counts))

    def _flush(self) -> Iterator[WindowedValue]:
        waiting, self._size, self._window = self._waiting, 0, None
        self._waiting = {
            window: (prepared, []) for window, (prepared, _) in list(waiting.items())[-16:]
        }
        for prepared, rows in waiting.values():
            extended = self._extended(Batch([row.value for row in rows]), prepared) if rows else []
            for row, fields in zip(rows, extended, strict=True):
                yield row.with_value(
                    fields if isinstance(row.value, Mapping) else beam.Row(**fields)
                )


def _differs(window: Any, last: Any) -> bool:
    """Rows tend to come window by window, and hashing one would take longer than a row does."""
    return last is None or not window == last  # noqa: SIM201, Beam's `!=` hashes too


class _SeenNames:
    """Notes which needed columns a bundle had.

    Some rows may lack a column; if all do, its name is wrong.
    """

    TAG = "names"

    def __init__(self, needed: Iterable[str]) -> None:
        self.needed, self._seen = dict.fromkeys(needed), dict[str, None]()

    def see(self, names: Iterable[Any]) -> None:
        if self.needed:
            self._seen |= {
                name: None for name in names if len(self._seen) < 200 or name in self.needed
            }

    def report(self) -> Iterator[Any]:
        if self._seen:
            report = "", (list(self.needed), list(map(str, self._seen)))
            yield beam.pvalue.TaggedOutput(
                self.TAG, beam.window.GlobalWindows.windowed_value(report)
            )


def _check_names(_: str, reports: Iterable[tuple[list[str], list[str]]]) -> None:
    needed, seen = dict[str, None](), dict[str, None]()
    for wanted, found in reports:
        needed, seen = needed | dict.fromkeys(wanted), seen | dict.fromkeys(found)
    for name in (name for name in needed if name not in seen):
        raise unknown_column(name, seen)


@contextlib.contextmanager
def columns_checked() -> Iterator[None]:
    """For steps whose columns are known to be there.

    Each check that is left out is a shuffle less.
    """
    token = _checked.set(True)
    try:
        yield
    finally:
        _checked.reset(token)


def apply(
    pcoll: beam.PCollection,
    label: str,
    fn: ReduceFn | RowwiseFn,
    side: Any = None,
    output: Any = Any,
    checked: bool = False,
) -> Any:
    """Applies one of the DoFns above, and fails a batch job in which no row had a column that it
    needs.

    That is left out if the columns were `checked` while the pipeline was built.
    """
    plain = pcoll.is_bounded and pcoll.windowing.is_default()
    wiring = fn._wiring
    wiring.checks_names = plain and not (
        checked or _checked.get() or combining.on_dask(pcoll.pipeline)
    )
    wiring.pick, wiring.may_wait = stamps.pick_of(pcoll), True
    output = fn.infer_output_type(pcoll.element_type) if isinstance(fn, RowwiseFn) else output
    step = _InOneWindow(fn) if plain and isinstance(fn, ReduceFn) else fn
    tags = {"names": beam.typehints.KV[str, Any]} if wiring.checks_names else {}
    main, *names = noting.apply(pcoll, label, step, side=side, output=output, **tags)
    for each in names:
        _ = (
            each
            | f"{label}Columns" >> beam.GroupByKey()
            | f"{label}CheckColumns" >> beam.MapTuple(_check_names)
        )
    if isinstance(fn, RowwiseFn) and output not in (coders.Table, pa.RecordBatch):
        # Beam loses what `finish_bundle` gives if the next step takes batches, as its Parquet
        # writer does.
        main |= f"{label}Release" >> beam.Map(lambda row: row).with_output_types(output)
    return main
