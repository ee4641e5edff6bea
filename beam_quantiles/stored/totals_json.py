"""The declared totals of a table's rows, as a JSON object for each row that leaves out zeros."""

import dataclasses
from collections.abc import Container, Sequence
from typing import Any

import numpy as np

from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import soundness

Totals = dict[str, Any]  # by column: a number or, for a matrix, a list


def of_rows(table: SummaryTable, without: Container[str] = ()) -> list[Totals]:
    records: list[Totals] = [{} for _ in range(len(table))]
    for name, column in table.given("row").items():
        if name not in table.totals() or name in without:
            continue
        rows = np.flatnonzero(column.any(axis=1) if column.ndim == 2 else column)
        for row, total in zip(rows.tolist(), column[rows].tolist(), strict=True):
            records[row][name] = total
    return records


def filled_in(table: SummaryTable, records: Sequence[Totals]) -> SummaryTable:
    """The table with its rows' records. A malformed one raises one of `sealing.MALFORMED`."""
    columns: dict[str, Any] = {}
    for name in {name for record in records for name in record}:
        if name not in table.totals():
            raise ValueError(f"it has a total {name!r}, which this version does not know")
        if name in soundness.MATRICES:
            columns[name] = _matrix([record.get(name, []) for record in records])
        else:
            totals = np.array([record.get(name, 0) for record in records], np.float64)
            columns[name] = totals.reshape(len(table)).astype(getattr(table, name).dtype)
    table = dataclasses.replace(table, **columns)
    soundness.check_totals(table)
    return table


def _matrix(rows: list[list[float]]) -> np.ndarray:
    matrix = np.zeros((len(rows), max(map(len, rows))))
    for number, row in enumerate(rows):
        matrix[number, : len(row)] = row
    return matrix
