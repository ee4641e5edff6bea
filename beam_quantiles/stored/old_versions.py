"""Reads what only earlier releases wrote: `BQFS` before version 4, and `BQTS` before version 3.

There each feature had a summary's own bytes, and JSON beside it for what those lack.
"""

import math
from collections.abc import Iterator
from typing import Any

from beam_quantiles.columns import keys
from beam_quantiles.columns.features import Place
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.absences import RowTotals
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import category_summary, single_summary, totals_json
from beam_quantiles.stored.totals_json import Totals

_NORM = ("weight_norm", "weight_in_norm", "largest_weight")
_COUNTS_OF_A_CELL = ("special_count", "left_out_weight", "rows_seen", "rows_seen_weight")
_ROW_TOTALS_OF_A_CELL = ("count", "total_weight", "rows_seen", "rows_seen_weight")


def table_of_set(header: dict[str, Any], summaries: bytes, options: Options) -> SummaryTable:
    """A `BQFS` of version 1 to 3, from its line of JSON and the bytes after that."""
    features = _read_features(header["groups"], summaries, options)
    totals = [
        row_totals
        for key, records in header["rows"].items()
        for row_totals in _totals_as_held(key, records, options)
    ]
    return merge_tables([*features, absences.table_of_totals(totals)])


def header_of_cell(header: dict[str, Any]) -> dict[str, Any]:
    """The JSON of a cell of a table of summaries in version 2, as later ones have it."""
    counts = {name: header[name] for name in _COUNTS_OF_A_CELL if name in header}
    rows = [
        (slot, dict(zip(_ROW_TOTALS_OF_A_CELL, figures, strict=True)))
        for slot, figures in header.get("rows", ())
    ]
    return header | {"totals": _totals(counts, header.get("weights", {})), "rows": rows}


def _totals(counts: Totals, weights: dict[str, list[float]]) -> Totals:
    """From a feature's counts, and the object of weights that it has had since 0.3.0."""
    totals = {name: count for name, count in counts.items() if count}
    if "special" in weights or "special_count" in totals:
        totals["special_weights"] = weights.get("special") or [math.nan]
    if "norm" in weights:
        totals |= zip(_NORM, weights["norm"], strict=True)
    return totals


def _read_features(
    records_by_key: dict[str, list[Any]], summaries: bytes, options: Options
) -> list[SummaryTable]:
    """A table of all the numeric features, and then one for each categorical one."""
    snapshots = []
    totals_of_snapshots = []
    categorical = []

    start = 0
    for key, records in records_by_key.items():
        keys.decode(key, options.by)  # checks it
        for position, column, entry, left_out_weight, size, *later_fields in records:
            is_named = isinstance(column, str) and isinstance(entry, int | str | None)
            if position < 0 or not is_named:
                raise ValueError(f"{column!r} has no such place")
            place = Place(int(position), column, entry)
            special_count = later_fields[0] if later_fields else 0  # since version 2
            weights = later_fields[1] if later_fields[1:] else {}  # since version 3
            counts = {"left_out_weight": left_out_weight, "special_count": special_count}
            totals = _totals(counts, weights)

            summary = summaries[start : start + size]
            start += size
            if summary.startswith(category_summary.MAGIC):
                row = category_summary.row_from_bytes(key, place, summary)
                categorical.append(totals_json.filled_in(row, [totals]))
            else:
                snapshots.append((key, place, single_summary.from_bytes(summary)))
                totals_of_snapshots.append(totals)

    numeric = totals_json.filled_in(SummaryTable.from_snapshots(snapshots), totals_of_snapshots)
    return [numeric, *categorical]


def _totals_as_held(key: str, records: list[list[Any]], options: Options) -> Iterator[RowTotals]:
    """A file has each slot's full row totals, and a table only their excess over the key's."""
    keys.decode(key, options.by)  # checks it
    for_all = [record for record in records if record[0] is None]
    _, shared_rows, shared_weight = for_all[0] if for_all else (None, 0, 0)
    for slot, num_rows, weight in records:
        if slot is None:
            yield RowTotals(key, None, num_rows, weight)
        else:
            checked_slot = range(absences.SLOTS)[slot]
            yield RowTotals(key, checked_slot, num_rows - shared_rows, weight - shared_weight)
