"""Summaries as an Arrow table for users, with each one's counts, range and bytes in a row."""

from collections.abc import Sequence

import pyarrow as pa

from beam_quantiles.fit.query import Query
from beam_quantiles.results import as_table
from beam_quantiles.results.as_table import Tabulated
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.coverage import PANE_COLUMN, Interval
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import summary_cells
from beam_quantiles.tables.finder import Finder


def to_arrow(
    summaries: SummaryTable,
    by: Sequence[str],
    absent: str,
    window: Interval | None = None,
    sort_keys: bool = False,
) -> Tabulated:
    """`stored.user_tables.read` reads it back."""
    facts = Query().draft(summaries, absent)  # a query for no values gives only the facts
    if sort_keys:
        facts = facts.sorted_by_key(len(by))
    completed = absences.completed(summaries, absent)
    in_order = completed.take(Finder(completed).rows_of(facts))

    row_totals = absences.only_totals(summaries)
    cells = summary_cells.write(in_order, row_totals, by)
    columns = {"summary": pa.array(cells, pa.large_binary())}
    if summaries.coverage.pane is not None:
        columns[PANE_COLUMN] = pa.repeat(summaries.coverage.pane, len(facts))
    return as_table.of_facts(facts, by, window, columns)
