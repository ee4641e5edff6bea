"""The n-th element of each row."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.api import nth
from beam_quantiles.columns import encodings, types
from beam_quantiles.columns.batch import (
    ARROW_TABLES,
    Batch,
    Names,
    check_new_columns,
    check_schema,
    is_row,
    names_of,
)
from beam_quantiles.columns.values import is_feature_type, is_list
from beam_quantiles.errors import DataError, UsageError
from beam_quantiles.transforms import rowwise, schemas, sources
from beam_quantiles.transforms.display import display


class NthElementFn(rowwise.RowwiseFn):
    """Finds each row's n-th smallest value, counted from 0, or its n-th largest if `reverse`.

    An array or list becomes what `bq.nth_element` gives for it. A table element gets the column
    `output`, from the values of `columns` (if None, all numeric ones, or else all times) and of the
    lists in them. There nulls and NaN are skipped, and a row with too few values gets null and is
    counted in the metric `short_rows`.

    `NthElement` applies this to many rows at once, which is far faster than a `ParDo` of your own.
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
        elif not is_row(element):
            return [nth.nth_element(element, self._n, self._reverse)]
        return super().process(element, whole, window)

    def _added(self, batch: Batch, prepared: Any, counts: Counter[str]) -> Mapping[str, Any]:
        names = self._columns
        if names is None:
            usable = [
                name
                for name in batch.names
                if batch.text_sample(name) is None and not batch.is_sparse(name)
            ]
            names = _comparable(
                {name: batch.array(name).type for name in usable if not batch.is_row_names(name)}
            )
        found = nth.nth_of_columns(batch, names, self._n, self._reverse)
        counts["short_rows"] += found.null_count
        return {self._output: found}

    def _added_types(self, fields: schemas.Fields) -> schemas.Fields:
        kinds = schemas.arrow_types({name: fields.get(name) for name in self._columns or fields})
        # If the rows are as declared, they will give the error.
        with contextlib.suppress(UsageError, DataError):
            if kinds:
                leaves = (_leaf(kinds[name]) for name in self._columns or _comparable(kinds))
                return {self._output: schemas.hint_of(functools.reduce(types.common_type, leaves))}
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


class NthElement(beam.PTransform):
    """Applies `NthElementFn`, whose arguments it takes."""

    def __init__(
        self, n: int, *, reverse: bool = False, columns: Names = None, output: str = "nth"
    ) -> None:
        super().__init__()
        self._n, self._columns, self._output = n, names_of(columns, "columns"), output
        self._fn = NthElementFn(n, reverse=reverse, columns=self._columns, output=output)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        if (schema := sources.known_schema(pcoll)) is not None:
            _check(schema, self._n, self._columns, self._output)
        return rowwise.apply(
            pcoll, "Select", self._fn, columns_checked=schema is not None or not self._columns
        )


def _check(schema: pa.Schema, n: int, columns: Sequence[str] | None, output: str) -> None:
    """Refuses a table in which no row could have enough values."""
    names = columns or _comparable({field.name: encodings.type_of(field) for field in schema})
    check_schema(schema, names)
    check_new_columns([output], schema.names)
    kinds = [encodings.plain_type(encodings.type_of(schema.field(name))) for name in names]
    if n >= len(kinds) and not any(is_list(kind) or kind == types.NULL for kind in kinds):
        raise UsageError(
            f"n counts from 0, so must be below the number of columns, {len(kinds)}, not {n}"
        )


def _comparable(kinds: dict[str, pa.DataType]) -> tuple[str, ...]:
    """The columns of numbers; or, as the two cannot be compared, those of times if there are no
    numbers.
    """
    families = {
        name: _family(kind)
        for name, kind in kinds.items()
        if is_feature_type(kind) and kind != pa.bool_()
    }
    if not families:
        raise UsageError("no column holds numbers or times")
    has_numbers = "number" in families.values()
    return tuple(
        name for name, family in families.items() if family in ("number", "null") or not has_numbers
    )


def _family(kind: pa.DataType) -> str:
    return types.family(_leaf(kind)) or "number"  # decimals


def _leaf(kind: pa.DataType) -> pa.DataType:
    return _leaf(kind.value_type) if is_list(kind := encodings.plain_type(kind)) else kind
