"""The wanted values of one dict, in plain Python. `nth_tables` gives the same, and all errors.

A batch of one row would cost a hundred times as much.
"""

import datetime
import decimal
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_quantiles.apply import nth_tables
from beam_quantiles.apply.nth_arrays import FLOATS_WITH_GAPS
from beam_quantiles.apply.nth_wanted import NONE, Wanted
from beam_quantiles.columns import fields
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.types import WHOLE_IN_A_FLOAT
from beam_quantiles.columns.values import builtin, is_missing
from beam_quantiles.errors import UsageError

Row = dict[str, Any]
NOT_PLAIN = object()  # the result for a row that needs a batch
_FLOATS = {float}
_WHOLE = {int}
_PLAIN = {float, int, type(None)}
_TIMES = ({datetime.datetime}, {datetime.date}, {datetime.timedelta}, {datetime.time})
_SURE_DIGITS = 15  # of a float


def of_row(row: Row, columns: Sequence[str], wanted: Wanted) -> Any:
    """A value, None, a list of those, or `NOT_PLAIN`."""
    cells = list(map(row.get, columns))
    classes = set(map(type, cells))
    if not classes <= _PLAIN or (None in cells and "]" in "".join(columns)):
        cells = _pooled(row, columns)
        classes = set(map(type, cells))
    try:
        ordered = _sorted_if_plain(cells, classes)
    except (TypeError, ValueError, ArithmeticError):
        return NOT_PLAIN
    if ordered is None:
        return NOT_PLAIN
    index = wanted.index
    if index is not None and ~len(ordered) < index < len(ordered):
        return ordered[index]

    own_rank = None
    if wanted.column:
        own_rank = _own_rank(_cell(row, wanted.column))
        if own_rank is None:
            return NOT_PLAIN
    positions = wanted.positions_in(len(ordered), own_rank)
    ordered.append(None)  # which is at `NONE`
    return list(map(ordered.__getitem__, positions)) if wanted.is_list else ordered[positions[0]]


class DefaultColumns:
    """Chooses columns as a batch of all the rows so far would: by the first value of each."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._first_values: Row = {}
        self._empty_cells: Row = {}  # of the columns that have had no value yet
        self._chosen: tuple[str, ...] = ()

    def of(self, row: Row) -> tuple[str, ...]:
        if not row.keys() <= self._first_values.keys():
            self._learn(row)
        return self._chosen

    def check(self) -> None:
        """Raises what a batch would. Until a bundle ends, a later row may bring what is lacking."""
        if self._first_values or self._empty_cells:
            nth_tables.default_columns(
                Batch([self._empty_cells | self._first_values]), self._wanted
            )

    def _learn(self, row: Row) -> None:
        num_known = len(self._first_values)
        for name, cell in row.items():
            if name in self._first_values:
                continue
            if not _is_empty(cell):
                self._first_values[name] = cell
            elif self._empty_cells.get(name) is None:
                self._empty_cells[name] = [] if type(cell) is list else None
        if len(self._first_values) == num_known:
            return
        batch = Batch([self._first_values])
        if not nth_tables.has_candidates(batch, self._wanted):
            return
        chosen = nth_tables.default_columns(batch, self._wanted)
        if not set(self._chosen) <= set(chosen):
            raise UsageError(
                "some rows have only times, and others numbers; "
                "say in `columns` which the element is to come from"
            )
        self._chosen = chosen


def _is_empty(cell: Any) -> bool:
    """Whether it says nothing of its column's type."""
    return all(map(is_missing, cell)) if type(cell) is list else is_missing(builtin(cell))


def _cell(row: Row, name: str) -> Any:
    """A column's, or that of a field such as `data[value]`. None if the row has no such column."""
    field = fields.named(name, row)
    if field is None:
        return row.get(name)
    cells = [row[field.column]]
    for key in field.path:
        if not isinstance(cells[0], dict | None):
            return NOT_PLAIN
        cells = fields.inside(cells, key)
    return cells[0]


def _pooled(row: Row, columns: Sequence[str]) -> list[Any]:
    """The cells of some columns, with the items of their lists."""
    cells: list[Any] = []
    for name in columns:
        cell = row[name] if name in row else _cell(row, name)
        if type(cell) is list:
            cells += cell
        elif type(cell) is np.ndarray and cell.dtype.kind in "fi":
            cells += cell.ravel().tolist()
        else:
            cells.append(cell)
    return cells


def _sorted_if_plain(cells: list[Any], classes: set[type]) -> list[Any] | None:
    """The values that are present, in the one type that a batch would give them."""
    if classes == _FLOATS:
        total = sum(cells)
        if total == total:  # so none is NaN
            cells.sort()
            return cells
    if classes != _WHOLE:
        if not classes <= _PLAIN:
            cells = [None if is_missing(cell) else builtin(cell) for cell in cells]
        cells = [cell for cell in cells if cell is not None and cell == cell]
        if classes == FLOATS_WITH_GAPS:
            cells.sort()
            return cells
        classes = set(map(type, cells))

    cells.sort()
    if classes == _WHOLE:
        return cells if cells[0] >= -(2**63) and cells[-1] < 2**63 else None
    if classes == {int, float}:
        are_exact = max(-cells[0], cells[-1]) < WHOLE_IN_A_FLOAT
        return list(map(float, cells)) if are_exact else None
    if classes == {decimal.Decimal}:
        return _as_numbers(cells)
    return cells if classes <= _FLOATS or classes in _TIMES else None


def _as_numbers(decimals: list[decimal.Decimal]) -> list[Any] | None:
    forms = [each.as_tuple() for each in decimals]
    if any(len(form.digits) > _SURE_DIGITS or not isinstance(form.exponent, int) for form in forms):
        return None
    are_whole = all(form.exponent == 0 for form in forms)
    return list(map(int if are_whole else float, decimals))


def _own_rank(cell: Any) -> int | None:
    """`NONE` if it is missing, and None if it is not plainly a rank."""
    cell = builtin(cell)
    if is_missing(cell):
        return NONE
    is_whole = type(cell) is int or (type(cell) is float and cell.is_integer())
    return int(cell) if is_whole and cell >= 0 else None
