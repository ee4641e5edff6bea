"""The n-th element of each row."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.core import nth
from beam_quantiles.core.errors import UsageError
from beam_quantiles.core.table import types
from beam_quantiles.core.table.batch import (
    ARROW_TABLES,
    Batch,
    Names,
    check_new_columns,
    check_schema,
    is_row,
    names_of,
)
from beam_quantiles.core.table.values import is_feature_type, is_list
from beam_quantiles.transforms import batching, sources
from beam_quantiles.transforms.display import display


class NthElementFn(batching.RowwiseFn):
    """Finds each row's n-th smallest value, counted from 0, or its n-th largest if `reverse`.

    An array or list becomes what `bq.nth_element` gives for it. A table element gets the column `output`, from
    the values of `columns` (if None, all numeric ones, or else all times) and of the lists in them. There nulls
    and NaN are skipped, and a row with too few values gets null and is counted in the metric `short_rows`.
    """

    def __init__(self, n: int, *, reverse: bool = False, columns: Names = None, output: str = "nth") -> None:
        self._n, self._reverse, self._columns, self._output = (
            nth.check_n(n),
            bool(reverse),
            names_of(columns, "columns"),
            output,
        )
        super().__init__(self._columns or ())

    def process(
        self,
        element: Any,
        side: Any = None,
        window: Any = beam.DoFn.WindowParam,
        timestamp: Any = beam.DoFn.TimestampParam,
        pane: Any = beam.DoFn.PaneInfoParam,
    ) -> Iterable[Any] | None:
        if isinstance(element, ARROW_TABLES):
            _check(element.schema, self._n, self._columns, self._output)
        elif not is_row(element):
            return [nth.nth_element(element, self._n, self._reverse)]
        return super().process(element, side, window, timestamp, pane)

    def _added(self, batch: Batch, prepared: Any, counts: Counter[str]) -> Mapping[str, Any]:
        names = self._columns
        if names is None:
            usable = [name for name in batch.names if batch.text_sample(name) is None and not batch.is_sparse(name)]
            names = _comparable({name: batch.array(name).type for name in usable})
        found = nth.nth_of_columns(batch, names, self._n, self._reverse)
        counts["short_rows"] += found.null_count
        return {self._output: found}

    def display_data(self) -> dict[str, Any]:
        return display({"n": self._n, "reverse": self._reverse, "columns": self._columns, "output": self._output})


class NthElement(beam.PTransform):
    """Applies `NthElementFn`, whose arguments it takes."""

    def __init__(self, n: int, *, reverse: bool = False, columns: Names = None, output: str = "nth") -> None:
        super().__init__()
        self._n, self._columns, self._output = n, names_of(columns, "columns"), output
        self._fn = NthElementFn(n, reverse=reverse, columns=self._columns, output=output)

    def expand(self, pcoll: beam.PCollection) -> beam.PCollection:
        if (schema := sources.known_schema(pcoll)) is not None:
            _check(schema, self._n, self._columns, self._output)
        return batching.apply(pcoll, "Select", self._fn, checked=schema is not None or not self._columns)


def _check(schema: pa.Schema, n: int, columns: Sequence[str] | None, output: str) -> None:
    """Refuses a table in which no row could have enough values."""
    names = columns or _comparable({field.name: field.type for field in schema})
    check_schema(schema, names)
    check_new_columns([output], schema.names)
    kinds = [schema.field(name).type for name in names]
    if n >= len(kinds) and not any(is_list(kind) or kind == types.NULL for kind in kinds):
        raise UsageError(f"n counts from 0, so must be below the number of columns, {len(kinds)}, not {n}")


def _comparable(kinds: dict[str, pa.DataType]) -> tuple[str, ...]:
    """The columns of numbers; or, as the two cannot be compared, those of times if there are no numbers."""
    families = {name: _family(kind) for name, kind in kinds.items() if is_feature_type(kind) and kind != pa.bool_()}
    if not families:
        raise UsageError("no column holds numbers or times")
    has_numbers = "number" in families.values()
    return tuple(name for name, family in families.items() if family in ("number", "null") or not has_numbers)


def _family(kind: pa.DataType) -> str:
    if is_list(kind) or pa.types.is_dictionary(kind):
        return _family(kind.value_type)
    return types.family(kind) or "number"  # decimals
