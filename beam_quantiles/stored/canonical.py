"""The one form that a table of summaries is stored in, however it was put together."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import types
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import is_given
from beam_quantiles.tables.rows import TypeAndAccuracy


def canonical(table: SummaryTable, num_key_columns: int) -> SummaryTable:
    """Its rows and lists are in order, and it has no column or item that says nothing."""
    table = table.sorted_by_key(num_key_columns)
    used_keys, key_codes = _in_order_of_use(table.key_codes)
    used_features, feature_codes = _in_order_of_use(table.feature_codes)
    fields: dict[str, Any] = {
        "keys": table.keys.take(used_keys),
        "key_codes": key_codes,
        "features": table.features.take(used_features),
        "feature_codes": feature_codes,
    }
    fields |= _types(table) | _categories(table) | _moments(table)

    defaults = table.declared("row") | table.declared("value")
    for name in defaults:
        column = fields.get(name, getattr(table, name))
        if not is_given(column):
            continue
        if column.ndim == 2:  # a matrix is as wide as its last entry that is not 0
            column = column[:, : np.flatnonzero(column.any(axis=0)).max(initial=-1) + 1]
        if name != "values" and (column == defaults[name][0]).all():
            column = defaults[name]
        elif name != "values" and name in table.declared("value"):
            column = column.astype(np.float64, copy=False)
        else:
            column = column.astype(defaults[name].dtype, copy=False)
        fields[name] = column
    if is_given(fields.get("above", table.above)) and not is_given(fields["weight"]):
        fields["weight"] = np.ones(len(table.values))  # a table without weights counts as exact
    return dataclasses.replace(table, **fields)


def _in_order_of_use(codes: np.ndarray) -> tuple[pa.Array, np.ndarray]:
    """The distinct codes as they first come, and each one's position among those."""
    encoded = pa.array(np.ascontiguousarray(codes)).dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy()


def _types(table: SummaryTable) -> dict[str, Any]:
    """Row totals promise nothing, and no type is listed twice."""
    listed = [*table.dtypes, TypeAndAccuracy(types.NULL)]
    first_alike = np.array([listed.index(each) for each in listed], np.int32)
    codes = np.where(absences.is_row_totals(table), len(table.dtypes), table.dtype_codes)
    used, new_codes = _in_order_of_use(first_alike[codes])
    return {"dtypes": [listed[code] for code in used.to_pylist()], "dtype_codes": new_codes}


def _categories(table: SummaryTable) -> dict[str, Any]:
    """They go by their text, in the list and in each row."""
    if not len(table.categories):
        return {}
    positions = np.flatnonzero(table.is_categorical.repeat(table.sizes))
    used, codes = segments.renumbered(table.values[positions])
    texts = table.categories.take(used)
    by_text = pc.sort_indices(texts).to_numpy()
    new_codes = np.argsort(by_text)[codes]
    order = np.lexsort((new_codes, segments.owners(table.offsets)[positions]))

    values = table.values.copy()
    values[positions] = new_codes[order]
    fields = {"categories": texts.take(by_text), "values": values}
    if is_given(table.weight):
        fields["weight"] = table.weight.copy()
        fields["weight"][positions] = table.weight[positions][order]
    return fields


def _moments(table: SummaryTable) -> dict[str, np.ndarray]:
    """A row whose entries give its moments carries none."""
    if not is_given(table.carried_mean):
        return {}
    carries_none = table.has_moments_in_entries | (table.sizes == 0)
    carried = {
        name: getattr(table, name) for name in ("carried_mean", "carried_std", "carried_rest")
    }
    return {
        name: np.where(carries_none, 0.0, column)
        for name, column in carried.items()
        if is_given(column)
    }
