"""The n-th element of each row."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa

from beam_quantiles.api import nth
from beam_quantiles.columns import layouts, types
from beam_quantiles.columns.bad_rows import Demands
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import ARROW_TABLES, is_row, is_table
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.columns.names import Names, check_new_columns, names_of
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import is_feature_type, is_list
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.steps import rowwise, schemas, upstream
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.display import display


class NthElementFn(rowwise.RowwiseFn):
    """Finds each row's n-th smallest value, counted from 0, or its n-th largest if `reverse`.

    An array or list becomes what `bq.nth_element` gives for it. A table element gets the column
    `output`, from the values of `columns` (if None, all numeric ones, or else all times) and of the
    lists in them. There nulls and NaN are skipped, and a row with too few values gets null and is
    counted in the metric `short_rows`. Lists beside single values need `columns`.

    `NthElement` applies this to many rows at once, which is far faster than a `ParDo` of your own.

    Example:
        arrays | beam.ParDo(bq.NthElementFn(0, reverse=True))  # the largest of each row
    """

    def __init__(
        self, n: int, *, reverse: bool = False, columns: Names = None, output: str = "nth"
    ) -> None:
        self._n = nth.check_n(n)
        self._reverse = bool(reverse)
        self._columns = names_of(columns, "columns")
        self._output = output
        super().__init__(self._columns or ())

    def process(
        self,
        element: Any,
        whole: Any = beam.DoFn.WindowedValueParam,
        window: Any = beam.DoFn.WindowParam,
        side: Any = None,
    ) -> Iterable[Any]:
        if isinstance(element, ARROW_TABLES):
            _check(element.schema, self._n, self._columns, self._output)
        elif not is_row(element) and not is_table(element):
            return [nth.nth_element(element, self._n, self._reverse)]
        return super().process(element, whole, window)

    def _added(self, batch: Batch, prepared: Any, counts: Counter[str]) -> Mapping[str, Any]:
        names = self._columns
        if names is None:
            usable = [name for name in batch.names if _is_usable(batch, name)]
            names = _comparable({name: batch.array(name).type for name in usable})
        column = nth.nth_of_columns(batch, names, self._n, self._reverse)
        counts["short_rows"] += column.null_count
        return {self._output: column}

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields:
        dtypes = schemas.arrow_types({name: fields.get(name) for name in self._columns or fields})
        if not dtypes:
            return {self._output: Any}
        try:
            item_types = [_item_type(dtypes[name]) for name in self._columns or _comparable(dtypes)]
            common = functools.reduce(ValueType.common, map(ValueType.of, item_types))
            return {self._output: schemas.hint_of(common.arrow)}
        except (UsageError, DataError):  # if the rows are as declared, they will give the error
            return {self._output: Any}

    def display_data(self) -> dict[str, Any]:
        return display(
            {
                "n": self._n,
                "reverse": self._reverse,
                "columns": self._columns,
                "output": self._output,
            }
        )


class NthElement(TakesRows):
    """Applies `NthElementFn`, whose arguments it takes.

    Example:
        bids | bq.NthElement(1, reverse=True, columns=["a", "b", "c"], output="second_price")
    """

    def __init__(
        self, n: int, *, reverse: bool = False, columns: Names = None, output: str = "nth"
    ) -> None:
        super().__init__()
        self._n = n
        self._columns = names_of(columns, "columns")
        self._output = output
        self._fn = NthElementFn(n, reverse=reverse, columns=self._columns, output=output)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        schema = upstream.known_schema(pcoll)
        if schema is not None:
            _check(schema, self._n, self._columns, self._output)
        columns_checked = schema is not None or not self._columns
        return rowwise.apply(pcoll, "Select", self._fn, columns_checked=columns_checked)

    def _screen(self, rows: beam.PCollection) -> Screen:
        fn = self._fn

        def trial(batch: Batch) -> None:
            check_new_columns(fn._added(batch, None, Counter()), batch.names)

        if self._columns:
            return Screen.of(Demands(trial, numeric=self._columns))
        arrays = np.ndarray, list, pa.Array, pa.ChunkedArray
        return Screen.of(Demands(trial, takes_all_columns=True), other_types=arrays)


def _check(schema: pa.Schema, n: int, columns: Sequence[str] | None, output: str) -> None:
    """Refuses a table in which no row could have enough values."""
    names = columns or _comparable({field.name: layouts.type_of(field) for field in schema})
    check_schema(schema, names)
    check_new_columns([output], schema.names)
    dtypes = [layouts.plain_type(layouts.type_of(schema.field(name))) for name in names]
    if n >= len(dtypes) and not any(is_list(dtype) or dtype == pa.null() for dtype in dtypes):
        raise UsageError(
            f"n counts from 0, so must be below the number of columns, {len(dtypes)}, not {n}"
        )


def _is_usable(batch: Batch, name: str) -> bool:
    is_text = batch.text_sample(name) is not None
    return not is_text and not batch.is_sparse(name) and not batch.is_row_names(name)


def _comparable(dtypes: dict[str, pa.DataType]) -> tuple[str, ...]:
    """The columns of numbers, or else those of times. The two cannot be compared."""
    families = {
        name: types.family(_item_type(dtype)) or "number"  # which decimals are
        for name, dtype in dtypes.items()
        if is_feature_type(dtype) and dtype != pa.bool_()
    }
    if not families:
        raise UsageError("no column holds numbers or times")
    names = tuple(families)
    if "number" in families.values():
        names = tuple(name for name in names if families[name] in ("number", "null"))

    with_lists = [name for name in names if is_list(layouts.plain_type(dtypes[name]))]
    single = [name for name in names if name not in with_lists and dtypes[name] != pa.null()]
    if with_lists and single:
        raise UsageError(
            f"{with_lists[0]!r} holds lists and {single[0]!r} single values; "
            "say in `columns` which the element is to come from"
        )
    return names


def _item_type(dtype: pa.DataType) -> pa.DataType:
    """Inside any lists."""
    dtype = layouts.plain_type(dtype)
    return _item_type(dtype.value_type) if is_list(dtype) else dtype
