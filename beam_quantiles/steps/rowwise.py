"""Steps that add columns to table elements.

Each element comes back as the kind that it was, in its window and at its time.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import apache_beam as beam
import pyarrow as pa
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns.batch import Batch
from beam_quantiles.steps import batching, coders, column_checks, schemas

NO_TYPE_HINTS = beam.typehints.decorators.IOTypeHints.empty()  # then Beam asks `infer_output_type`


def output_type(
    input_type: Any, added_types: Callable[[schemas.Fields], schemas.Fields | None]
) -> Any:
    """The type of table elements with more columns, whose types follow from the fields' own."""
    if input_type in (pa.Table, coders.Table, pa.RecordBatch):
        return batching.same_type(input_type)
    if isinstance(input_type, beam.typehints.Dict.DictConstraint):
        return beam.typehints.Dict[input_type.key_type, Any]
    fields = schemas.fields_of(input_type)
    if not fields:
        return Any
    added = added_types(fields)
    if added is None or not all(map(schemas.is_field_name, added)):
        return Any
    return schemas.row_type(fields | added, like=input_type)


class RowwiseFn(batching.BatchingFn):
    """A subclass says which columns are added. Apply it with `apply`."""

    def _added(self, batch: Batch, prepared: Any, counts: Counter[str]) -> Mapping[str, Any]:
        """The new columns."""
        raise NotImplementedError

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields | None:
        """The types of the columns added to rows with these fields. None if they are not known."""
        raise NotImplementedError

    def default_type_hints(self) -> Any:
        return NO_TYPE_HINTS

    def infer_output_type(self, input_type: Any) -> Any:
        return output_type(input_type, self._added_types)

    def _of_table(self, table: WindowedValue, prepared: Any) -> list[Any]:
        return [self._extended(Batch(table.value), prepared)]

    def _of_rows(self, rows: list[WindowedValue], prepared: Any) -> Iterator[WindowedValue]:
        extended = self._extended(Batch([row.value for row in rows]), prepared)
        for row, fields in zip(rows, extended, strict=True):
            was_a_dict = isinstance(row.value, Mapping)
            yield row.with_value(fields if was_a_dict else beam.Row(**fields))

    def _extended(self, batch: Batch, prepared: Any) -> Any:
        self._seen_columns.see_batch(batch)
        with batch.blamed(), self._counting() as counts:
            return batch.extended(self._added(batch, prepared, counts))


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
    return batching.released(extended, label)
