"""Whether a table that was read from bytes is one that summarising could have made.

The kernels trust a table's offsets and codes, so nothing may use it before this has passed.
"""

import json

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import types
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import is_given

MATRICES = ("special_weights",)
_ROUNDING = 1e-6  # of a row's weight


@np.errstate(all="ignore")
def check(table: SummaryTable, num_key_columns: int) -> None:
    """Raises a `ValueError` that says what is wrong."""
    _check_shapes(table)
    _check_labels(table, num_key_columns)
    check_totals(table)
    _check_values(table)
    _check_weights(table)


def check_totals(table: SummaryTable) -> None:
    for name, column in table.given("row").items():
        if name in table.totals():
            _require(not (column < 0).any(), f"its {name} is negative")
    _require(np.isfinite(table.total_weight).all(), "its weight is not finite")
    _require(not (table.carried_std < 0).any(), "its standard deviation is negative")


def _check_shapes(table: SummaryTable) -> None:
    for per, length in (("row", len(table)), ("value", table.offsets[-1])):
        for name, column in table.given(per).items():
            num_dimensions = 2 if name in MATRICES else 1
            is_right = column.ndim == num_dimensions and len(column) == length
            _require(is_right, f"its column {name!r} has the wrong shape")


def _check_labels(table: SummaryTable, num_key_columns: int) -> None:
    _check_codes(table.key_codes, len(table.keys), "keys")
    _check_codes(table.feature_codes, len(table.features), "features")
    _check_codes(table.dtype_codes, len(table.dtypes), "types")
    _check_keys(table.keys, num_key_columns)
    _check_keys(table.categories, 1)
    names = table.features.field("name")
    _require(len(names.unique()) == len(names), "it lists a feature twice")
    _require(len(np.unique(table.addresses)) == len(table), "it has a key's feature twice")
    for each in table.dtypes:
        _require(0 <= each.epsilon < 1 and 0 < each.tails <= 1, "its accuracy is out of range")
    absences.check_places_of_totals(table)


def _check_codes(codes: np.ndarray, num_listed: int, what: str) -> None:
    _require(((codes >= 0) & (codes < num_listed)).all(), f"it points beyond its {what}")


def _check_keys(texts: pa.Array, width: int) -> None:
    _require(len(texts.unique()) == len(texts), "it lists a key or a category twice")
    for text in texts.to_pylist():
        is_a_list = text.startswith("[") and text.endswith("]")
        _require(is_a_list and len(json.loads(text)) == width, "a key has the wrong length")


def _check_values(table: SummaryTable) -> None:
    sizes = table.sizes
    is_categorical = table.is_categorical
    must_have_values = ~is_categorical & ~absences.is_row_totals(table) & (table.count > 0)
    _require((sizes <= table.count).all() and sizes[must_have_values].all(), "its size is wrong")

    rises = np.ones(len(table.values) + 1, bool)
    rises[1:-1] = table.values[1:] > table.values[:-1]
    rises[table.offsets] = True  # where a row starts
    _require(rises.all(), "its values are out of order")

    for value_type, rows in table.by_type():
        sort_keys = table.values if rows.all() else table.values[rows.repeat(sizes)]
        if value_type == types.CATEGORY:
            _check_codes(sort_keys, len(table.categories), "categories")
        elif len(sort_keys):
            stored = value_type.from_sort_keys(sort_keys)
            are_of_type = value_type != types.NULL and (stored == stored).all()  # and none is NaN
            are_of_type = are_of_type and (types.to_sort_keys(stored) == sort_keys).all()
            _require(are_of_type, f"some value is no {value_type.name}")


def _check_weights(table: SummaryTable) -> None:
    def sums(name: str) -> np.ndarray:
        column = getattr(table, name)
        if not is_given(column):
            return table.sizes * float(table.declared("value")[name][0])
        _require((column >= 0).all(), "a weight is negative or NaN")
        return segments.sums(column.astype(np.float64, copy=False), table.offsets)

    _require(is_given(table.weight) or not is_given(table.above), "it has gaps but no weights")
    if is_given(table.under_edge):
        is_a_part = (table.under_edge >= 0) & (table.under_edge <= table.below)
        at_firsts = table.under_edge[table.offsets[:-1][table.sizes > 0]]
        _require(is_a_part.all() and not at_firsts.any(), "a weight under an edge is impossible")
    above = sums("above")
    excess = sums("weight") + above - table.total_weight
    # Rare categories are dropped with their weight, and row totals have no values.
    may_lack = table.is_categorical | absences.is_row_totals(table)
    discrepancy = np.where(may_lack, np.maximum(excess, 0), abs(excess)) + abs(
        above - sums("below")
    )
    adds_up = discrepancy <= _ROUNDING * table.total_weight
    has_weight = (table.total_weight > 0) | (table.sizes == 0)
    _require((adds_up & has_weight).all(), "its weights do not add up")


def _require(holds: object, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
