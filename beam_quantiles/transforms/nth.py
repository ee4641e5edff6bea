"""The n-th element of each row."""

import copy
import functools
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_quantiles.apply import nth_rows, nth_tables
from beam_quantiles.apply.nth_arrays import of_array, of_list
from beam_quantiles.apply.nth_wanted import Ranks, Wanted
from beam_quantiles.columns import layouts
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES, as_mapping, is_row, is_table
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.columns.names import Names, check_new_columns, names_of
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import is_list
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.kernels.selecting import SORT_UP_TO
from beam_quantiles.steps import column_checks, diagnostics, rowwise, schemas, upstream
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.display import display

_PLAIN = frozenset(map(np.dtype, ["float64", "float32", "int64", "int32"]))
_VECTORS = (np.ndarray, list, pa.Array, pa.ChunkedArray)


class NthElementFn(diagnostics.ReportingFn):
    """Finds each row's n-th smallest value, counted from 0, or its n-th largest if `reverse`.

    An array or list becomes what `bq.nth_element` gives for it, and `(key, array)` the key and
    that. A table element gets the column `output`, from the values of `columns` (if None, all
    numeric ones, or else all times) and of the lists in them. There nulls and NaN are skipped, and
    a row with too few values gets null and is counted in the metric `short_rows`. Lists beside
    single values need `columns`.

    Args:
        n: A rank, a list of them for a list of values, or the column that has each row's own.
        at: In the place of `n`: a probability or a list of them, for each row's quantiles among
            the values that it has. 0.5 is the median, or the upper of the two middle values.

    Example:
        arrays | beam.ParDo(bq.NthElementFn(0, reverse=True))  # the largest of each row
    """

    def __init__(
        self,
        n: Ranks | str | None = None,
        *,
        at: float | Sequence[float] | None = None,
        reverse: bool = False,
        columns: Names = None,
        output: str = "nth",
    ) -> None:
        self._wanted = Wanted.checked(n, at, reverse)
        self._given = {"n": np.asarray(n).tolist(), "at": np.asarray(at).tolist()}
        self._columns = names_of(columns, "columns")
        self._output = output
        # For the shortest way: the index of the one rank, and the length of a row that has it.
        self._index = self._wanted.index or 0
        self._fewest = math.inf if self._wanted.index is None else self._wanted.n[0] + 1
        self._only_column: Any = ()  # which is no dict's key
        if self._columns and len(self._columns) == 1:
            [self._only_column] = self._columns
        self._default_columns = nth_rows.DefaultColumns(self._wanted)
        super().__init__([*(self._columns or ()), *filter(None, [self._wanted.column])])
        self._start_counting()

    def start_bundle(self) -> None:
        super().start_bundle()
        self._start_counting()

    def process(self, element: Any) -> Iterable[Any]:
        # One rank of a few floats is found right here, as a call would cost a third as much again.
        # For the same reason it asks Beam for no window or time.
        kind = type(element)
        if kind is np.ndarray:
            if (
                element.ndim == 1
                and self._fewest <= len(element) <= SORT_UP_TO
                and element.dtype in _PLAIN
            ):
                ordered = element.copy()
                ordered.sort()
                return (ordered[self._index],)
            return (of_array(element, self._wanted),)

        cells = element.get(self._only_column) if kind is dict else element
        if type(cells) is list and self._fewest <= len(cells) <= SORT_UP_TO:
            try:
                total = sum(cells)  # which shows the type of them all, and any NaN
                value = sorted(cells)[self._index]
            except (TypeError, ValueError, ArithmeticError):
                return (self._of_any(element),)
            if type(total) is type(value) is float and total == total:
                if kind is list:
                    return (np.float64(value),)
                if not self._lacks_columns and self._output not in element:
                    return ({**element, self._output: value},)
        return (self._of_any(element),)

    def finish_bundle(self) -> Iterator[Any]:
        self._default_columns.check()
        if self._num_short_rows:
            with self._counting() as counts:
                counts["short_rows"] += self._num_short_rows
        return super().finish_bundle()

    def default_type_hints(self) -> Any:
        return rowwise.NO_TYPE_HINTS

    def infer_output_type(self, input_type: Any) -> Any:
        if isinstance(input_type, beam.typehints.Tuple.TupleConstraint):
            key_type, *others = input_type.tuple_types
            if len(others) == 1 and key_type in (str, bytes):
                return beam.typehints.KV[key_type, Any]
        return rowwise.output_type(input_type, self._added_types)

    def display_data(self) -> dict[str, Any]:
        wanted = self._wanted
        options = {"reverse": wanted.reverse, "columns": self._columns, "output": self._output}
        return display(self._given | options)

    def _start_counting(self) -> None:
        self._num_short_rows = 0
        self._lacks_columns = bool(self._needed)  # among those that this bundle has seen

    def _of_dict(self, row: dict[str, Any]) -> dict[str, Any]:
        columns = self._columns or self._default_columns.of(row)
        value = nth_rows.of_row(row, columns, self._wanted)
        if value is nth_rows.NOT_PLAIN or self._output in row:
            [extended] = self._of_batch(Batch([row]), columns)
            return dict(extended)

        if self._lacks_columns:
            self._lacks_columns = self._seen_columns.see_row(row)
        if value is None or (type(value) is list and None in value):
            self._num_short_rows += 1
        extended = row.copy()
        extended[self._output] = value
        return extended

    def _of_any(self, element: Any) -> Any:
        if type(element) is dict:
            return self._of_dict(element)
        if type(element) is list:
            return of_list(element, self._wanted)
        if is_table(element):
            if isinstance(element, ARROW_TABLES):
                self._check(element.schema)
            return self._of_batch(Batch(element))
        if is_row(element):
            extended = self._of_dict(dict(as_mapping(element)))
            return extended if isinstance(element, Mapping) else beam.Row(**extended)
        if _is_keyed(element):
            key, vector = element
            [value] = self.process(vector if isinstance(vector, _VECTORS) else list(vector))
            return key, value
        return of_array(element, self._wanted)

    def _of_batch(self, batch: Batch, columns: Sequence[str] | None = None) -> Any:
        self._seen_columns.see_batch(batch)
        with batch.blamed(), self._counting() as counts:
            column, counts["short_rows"] = self._column_for(batch, columns)
            return batch.extended({self._output: column})

    def _column_for(
        self, batch: Batch, columns: Sequence[str] | None = None
    ) -> tuple[pa.Array, int]:
        names = columns or self._columns or nth_tables.default_columns(batch, self._wanted)
        return nth_tables.of_columns(batch, names, self._wanted)

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields:
        dtypes = schemas.arrow_types({name: fields.get(name) for name in self._columns or fields})
        if not dtypes:
            return {self._output: Any}
        try:
            names = self._columns or nth_tables.comparable(dtypes, self._wanted)
            item_types = [nth_tables.item_type(dtypes[name]) for name in names]
            common = functools.reduce(ValueType.common, map(ValueType.of, item_types)).arrow
        except (UsageError, DataError):  # if the rows are as declared, they will give the error
            return {self._output: Any}
        return {self._output: schemas.hint_of(pa.list_(common) if self._wanted.is_list else common)}

    def _check(self, schema: pa.Schema) -> None:
        """Refuses a table in which no row could have enough values."""
        all_types = {field.name: layouts.type_of(field) for field in schema}
        names = self._columns or nth_tables.comparable(all_types, self._wanted)
        check_schema(schema, [*names, *filter(None, [self._wanted.column])])
        check_new_columns([self._output], schema.names)
        # A field of a nested column may be a list too.
        dtypes = [layouts.plain_type(all_types.get(name, pa.null())) for name in names]
        has_lists = any(is_list(dtype) or dtype == pa.null() for dtype in dtypes)
        n = max(self._wanted.n, default=0)
        if n >= len(dtypes) and not has_lists:
            raise UsageError(
                f"n counts from 0, so must be below the number of columns, {len(dtypes)}, not {n}"
            )


class NthElement(TakesRows):
    """Applies `NthElementFn`, whose arguments it takes, and checks that its columns exist.

    Example:
        bids | bq.NthElement(1, reverse=True, columns=["a", "b", "c"], output="second_price")
    """

    def __init__(
        self,
        n: Ranks | str | None = None,
        *,
        at: float | Sequence[float] | None = None,
        reverse: bool = False,
        columns: Names = None,
        output: str = "nth",
    ) -> None:
        super().__init__()
        self._fn = NthElementFn(n, at=at, reverse=reverse, columns=columns, output=output)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        fn = self._fn
        schema = upstream.known_schema(pcoll)
        if schema is not None:
            fn._check(schema)
        declared = schemas.arrow_types(schemas.fields_of(pcoll.element_type))
        if declared and not fn._columns:
            fn = copy.copy(fn)
            fn._columns = nth_tables.comparable(declared, fn._wanted)
        return column_checks.apply(
            pcoll,
            "Select",
            fn,
            side=None,
            output=fn.infer_output_type(pcoll.element_type),
            columns_checked=schema is not None or not fn._needed,
        )

    def _screen(self, rows: beam.PCollection) -> Screen:
        fn = self._fn

        def trial(batch: Batch) -> None:
            fn._column_for(batch)
            check_new_columns([fn._output], batch.names)

        if fn._columns:
            return Screen.of(Demands(trial, numeric=fn._needed))
        demands = Demands(trial, numeric=fn._needed, takes_all_columns=True)
        return Screen.of(demands, other_types=(*_VECTORS, tuple))


def _is_keyed(element: Any) -> bool:
    """Whether it is a key and its values. Two rows of a matrix are not."""
    if type(element) is not tuple or len(element) != 2:
        return False
    key, vector = element
    is_a_vector = isinstance(vector, Iterable) and not isinstance(vector, str | bytes | Mapping)
    are_two_rows = isinstance(key, _VECTORS) or type(key) is type(vector) is tuple
    return is_a_vector and not are_two_rows
