"""Summaries of categories: the weights of the heaviest, after Misra and Gries.

They are rows of a `SummaryTable` like any other, whose values are positions in its `categories`.
Merging adds the weights of equal ones. Pruning takes the same amount from each, which adds to the
row's `shed_weight`, and drops those that it empties. `docs/reference/guarantee.md` has the
argument.
"""

import dataclasses

import numpy as np
import pyarrow.compute as pc

from beam_quantiles.kernels import segments
from beam_quantiles.sketch import entries
from beam_quantiles.sketch.table import SummaryTable


def pruned(table: SummaryTable) -> SummaryTable:
    """The table with each row's categories distinct, and no more than its epsilon needs."""
    distinct = _added_up(table)
    sizes = segments.sizes(distinct.offsets)
    room = np.ceil(entries.exact_up_to(table.epsilons)).clip(max=2**62).astype(np.int64)

    weights = distinct.weight
    shed_weight = np.zeros(len(table))
    is_full = sizes > room
    if is_full.any():
        [rising] = segments.along(lambda rows: [np.sort(rows)], distinct.offsets, weights)
        heaviest_without_room = distinct.offsets[1:][is_full] - room[is_full] - 1
        shed_weight[is_full] = rising[heaviest_without_room]
        weights = weights - shed_weight.repeat(sizes)

    kept = np.flatnonzero(weights > 0)
    smaller = dataclasses.replace(
        table,
        offsets=kept.searchsorted(distinct.offsets),
        values=distinct.values[kept],
        weight=weights[kept],
        above=SummaryTable.empty().above,
        below=SummaryTable.empty().below,
        under_edge=SummaryTable.empty().under_edge,
        shed_weight=table.shed_weight + shed_weight,
    )
    return smaller.compacted()


def _added_up(table: SummaryTable) -> entries.Entries:
    """Each row's distinct categories in rising order, with their weights."""
    weights = table.weight.astype(np.float64, copy=False)
    num_categories = len(table.categories)
    if len(table) * num_categories > 4 * len(table.values):
        return entries.distinct(table.values, weights, table.offsets)
    # So few that each row can have a cell for each, which needs no sort.
    first_cells = np.arange(len(table) + 1) * num_categories
    cells = table.values if len(table) == 1 else first_cells[:-1].repeat(table.sizes) + table.values
    sums = np.bincount(cells, weights)
    filled = np.flatnonzero(sums)
    return entries.Entries(
        filled.searchsorted(first_cells), filled % max(num_categories, 1), sums[filled]
    )


def rank_errors(table: SummaryTable) -> np.ndarray:
    """For each row, the most that a category's share can be too low."""
    has_shed = table.shed_weight > 0
    shed_share = table.shed_weight / np.where(has_shed, table.total_weight, 1)
    return np.where(has_shed, np.minimum(shed_share + entries.ROUNDING, table.epsilons), 0.0)


def heaviest_first(table: SummaryTable) -> np.ndarray:
    """The order that puts each row's heaviest category first. Equal ones go by their text."""
    text_ranks = np.asarray(pc.rank(table.categories))[table.values]
    weights = table.weight.astype(np.float64)
    return np.lexsort((text_ranks, -weights, segments.owners(table.offsets)))
