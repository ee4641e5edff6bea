"""Steps that add columns to table elements.

Each element comes back as the kind that it was, in its window and at its time. Single rows wait
until there are enough for a vectorised pass.
"""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns.batch import Batch, is_table
from beam_quantiles.transforms import coders, column_checks, schemas, timestamps

_ROWS = 4_096  # that may wait
_OPEN_WINDOWS = 1_000  # that rows may wait in
_WINDOWS_KEPT_PREPARED = 16


class _OpenWindow(NamedTuple):
    prepared: Any
    waiting: list[WindowedValue]


class RowwiseFn(column_checks.ColumnsFn):
    """A subclass says which columns are added. Apply it with `apply`."""

    def __init__(self, needed: Iterable[str] = ()) -> None:
        super().__init__(needed)
        self._rows_may_wait = False  # in a user's own ParDo they may not; see `apply`

    def _prepare(self, window: Any, side: Any) -> Any:
        """What `_added` needs for the elements of one window."""
        return None

    def _added(self, batch: Batch, prepared: Any, counts: Counter[str]) -> Mapping[str, Any]:
        """The new columns."""
        raise NotImplementedError

    def _at_once(self, row: dict[str, Any], prepared: Any) -> dict[str, Any] | None:
        """The row with its new columns, if that is quicker than waiting for a batch."""
        return None

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields | None:
        """The types of the columns added to rows with these fields. None if they are not known."""
        raise NotImplementedError

    def default_type_hints(self) -> Any:
        # Without any, Beam asks `infer_output_type`.
        return beam.typehints.decorators.IOTypeHints.empty()

    def infer_output_type(self, input_type: Any) -> Any:
        if input_type is pa.Table:
            return coders.Table  # the same, with a coder that does not pickle
        if input_type in (coders.Table, pa.RecordBatch):
            return input_type
        if isinstance(input_type, beam.typehints.Dict.DictConstraint):
            return beam.typehints.Dict[input_type.key_type, Any]
        fields = schemas.fields_of(input_type)
        if not fields:
            return Any
        added = self._added_types(fields)
        if added is None or not all(map(schemas.is_field_name, added)):
            return Any
        return schemas.row_type(fields | added, like=input_type)

    def start_bundle(self) -> None:
        super().start_bundle()
        self._open_windows: dict[Any, _OpenWindow] = {}
        self._num_waiting = 0
        self._last_window = None  # so the first element sets `_last_state`, which is its window's

    def process(
        self,
        element: Any,
        whole: Any = beam.DoFn.WindowedValueParam,
        window: Any = beam.DoFn.WindowParam,
        side: Any = None,
    ) -> Iterable[Any]:
        # Asking for the window makes Beam call this once for each of the element's windows. It
        # would otherwise repeat all that is given back, a whole batch too, for each of them.
        # `is not` spares most rows a call. Equal windows may still be different objects.
        if window is not self._last_window and timestamps.is_another(window, self._last_window):
            if window not in self._open_windows:
                self._open_windows[window] = _OpenWindow(self._prepare(window, side), [])
            self._last_state = self._open_windows[window]
            self._last_window = window
        prepared, waiting = self._last_state

        if type(element) is dict:
            served = self._at_once(element, prepared)
            if served is not None:
                if len(self._open_windows) > _OPEN_WINDOWS:
                    return [served, *self._flush()]
                return [served]
        elif is_table(element):
            return [self._extended(Batch(element), prepared)]

        waiting.append(whole)
        self._num_waiting += 1
        if self._num_waiting >= _ROWS or not self._rows_may_wait:
            return self._flush()
        return ()

    def finish_bundle(self) -> Iterator[Any]:
        yield from self._flush()
        yield from super().finish_bundle()

    def _extended(self, batch: Batch, prepared: Any) -> Any:
        self._seen_columns.see_batch(batch)
        with batch.blamed(), self._counting() as counts:
            return batch.extended(self._added(batch, prepared, counts))

    def _flush(self) -> Iterator[WindowedValue]:
        """Yields the waiting rows, extended. Nothing is reset until it is iterated."""
        states = self._open_windows
        newest = list(states)[-_WINDOWS_KEPT_PREPARED:]
        self._open_windows = {window: _OpenWindow(states[window].prepared, []) for window in newest}
        self._num_waiting = 0
        self._last_window = None

        for prepared, waiting in states.values():
            if not waiting:
                continue
            extended = self._extended(Batch([row.value for row in waiting]), prepared)
            for row, fields in zip(waiting, extended, strict=True):
                was_a_dict = isinstance(row.value, Mapping)
                yield row.with_value(fields if was_a_dict else beam.Row(**fields))


def apply(
    rows: beam.PCollection,
    label: str,
    fn: RowwiseFn,
    side: Any = None,
    *,
    columns_checked: bool,
) -> beam.PCollection:
    """Applies the DoFn so that rows may wait. See `column_checks.apply` for the arguments."""
    fn._rows_may_wait = True
    output = fn.infer_output_type(rows.element_type)
    extended = column_checks.apply(
        rows, label, fn, side=side, output=output, columns_checked=columns_checked
    )
    if output in (coders.Table, pa.RecordBatch):
        return extended
    # Beam loses what `finish_bundle` gives if the next step takes batches, as its Parquet writer
    # does. A step between the two prevents that.
    return extended | f"{label}Release" >> beam.Map(lambda row: row).with_output_types(output)
