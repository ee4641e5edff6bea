"""The JSON of what only drift needs of a summary: its special values' weights, norm and lists."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import as_matrix, width_of

Record = dict[str, list[float]]
_NORM = ("weight_norm", "weight_in_norm", "largest_weight")
_NO_NORM = (0, 0, 0)


def records_of(table: SummaryTable) -> list[Record]:
    """One for each row. It leaves out what is 0. An empty list is for what is not known."""
    special_weights = as_matrix(table.special_weights, width_of(table.special_weights)).tolist()
    norms = np.column_stack([getattr(table, name) for name in _NORM]).tolist()
    records = []
    further_items = table.further_items.tolist()
    for of_special, norm, num_further in zip(special_weights, norms, further_items, strict=True):
        record: Record = {}
        while of_special and not of_special[-1]:
            of_special.pop()
        if of_special:
            record["special"] = of_special if math.isfinite(sum(of_special)) else []
        if all(0 < figure < math.inf for figure in norm):
            record["norm"] = norm
        if num_further:
            record["further_items"] = [float(num_further)]
        records.append(record)
    return records


def with_records(table: SummaryTable, records: Sequence[Record]) -> SummaryTable:
    """The table, which has its `special_count` already, with what its rows' records say."""
    columns: dict[str, Any] = {}
    has_special = np.array(["special" in record for record in records], bool)
    has_special |= table.special_count > 0
    if has_special.any():
        lists = [record.get("special", []) for record in records]
        special_weights = np.zeros((len(table), max(1, *map(len, lists))))
        for row in np.flatnonzero(has_special).tolist():
            special_weights[row, : len(lists[row]) or 1] = lists[row] or math.nan
        columns["special_weights"] = special_weights
    if any("norm" in record for record in records):
        norms = np.array([record.get("norm", _NO_NORM) for record in records], np.float64)
        columns |= dict(zip(_NORM, norms.T.copy(), strict=True))
    if any("further_items" in record for record in records):
        counts = [sum(record.get("further_items", ())) for record in records]
        columns["further_items"] = np.minimum(counts, table.num_counted).astype(np.int64)
    return dataclasses.replace(table, **columns)


def checked(record: Any) -> Record:
    """A malformed one raises one of Python's own errors, which its reader reports."""
    figures = [figure for each in record.values() for figure in each]
    are_weights = all(isinstance(each, float) and 0 <= each < math.inf for each in figures)
    if not are_weights or len(record.get("norm", _NO_NORM)) != len(_NORM):
        raise ValueError("its weights are impossible")
    return dict(record)
