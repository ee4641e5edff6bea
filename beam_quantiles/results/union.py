"""Puts together results that were found apart: in shards, in blocks of features, or in panes."""

import json
from collections.abc import Sequence

from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_json
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import absences


def union(parts: Sequence[ResultTable], later_replaces: bool = False) -> ResultTable:
    """An `ordered` table with one row for each key and feature that any of the parts has.

    Args:
        parts: Tables of one type.
        later_replaces: Whether the last of several rows for one key and feature holds. If not,
            they must be the same.
    """
    table = concat(parts)
    order, _, group_offsets = segments.grouped(table.addresses)
    last_rows = order[group_offsets[1:] - 1]
    if len(last_rows) < len(table):
        if not later_replaces:
            last_of_group = last_rows.repeat(segments.sizes(group_offsets))
            is_earlier = order != last_of_group
            _check_same(table.take(order[is_earlier]), table.take(last_of_group[is_earlier]))
        table = table.take(last_rows)
    return table.filter(~absences.is_stand_in(table, table.count)).ordered()


def concat(parts: Sequence[ResultTable]) -> ResultTable:
    """Like `ResultTable.concat`, but tables of drift stay so."""
    with_rows = [part for part in parts if len(part)]
    if not with_rows:
        return parts[0] if parts else ResultTable.empty()
    table_type = type(with_rows[0])
    return table_type.concat([part for part in parts if type(part) is table_type])


def _check_same(table: ResultTable, other: ResultTable) -> None:
    num_key_columns = len(json.loads(table.keys[0].as_py()))
    by = [str(number) for number in range(num_key_columns)]
    differs = ~as_json.are_alike(table, other, by)
    if differs.any():
        name = table.row_names[differs.argmax()].as_py()
        raise DataError(f"there are two results for {name!r}; merge their summaries instead")
