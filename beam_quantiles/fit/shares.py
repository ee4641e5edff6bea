"""Each bucket's share of the weight that its boundaries were fitted on, as the summaries tell it.

Later rows are measured against these. They are exact where the summaries are, and otherwise off by
at most twice the rank error.
"""

import dataclasses

import numpy as np

from beam_quantiles.kernels import segments
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.declared import as_matrix, width_of

DECIMALS = 8


def of_numbers(results: ResultTable, summaries: SummaryTable, starts: np.ndarray) -> ResultTable:
    """The results with their shares. `starts` has each boundary's position among the entries."""
    kept: Entries = summaries.entries()
    edges = np.insert(starts, results.offsets, kept.offsets)
    weights = segments.sums(kept.masses(), edges)
    last_buckets = results.offsets[1:] + np.arange(len(results))
    return _with_shares(results, summaries, np.delete(weights, last_buckets), weights[last_buckets])


def of_categories(results: ResultTable, summaries: SummaryTable, listed: np.ndarray) -> ResultTable:
    """Likewise. `listed` has the position of each category that has a bucket of its own."""
    weights = summaries.weight[listed].astype(np.float64)
    of_others = np.maximum(summaries.total_weight - segments.sums(weights, results.offsets), 0)
    # Where the categories fill the buckets, the last one shares its own with all others.
    is_full = (results.num_category_buckets == results.sizes) & (results.sizes > 0)
    weights[results.offsets[1:][is_full] - 1] += of_others[is_full]
    return _with_shares(results, summaries, weights, of_others * ~is_full)


@np.errstate(all="ignore")
def _with_shares(
    results: ResultTable, summaries: SummaryTable, of_values: np.ndarray, of_last: np.ndarray
) -> ResultTable:
    of_special = as_matrix(summaries.special_weights, width_of(summaries.special_weights))
    of_others = np.column_stack([of_last, summaries.missing_weight, of_special])
    totals = segments.sums(of_values, results.offsets) + of_others.sum(axis=1)
    # Where a weight is not known, or there is none, all of the row's shares become 0.
    return dataclasses.replace(
        results,
        weighted=np.full(len(results), bool(summaries.meaning.weight)),
        share=np.nan_to_num(of_values / totals.repeat(results.sizes)).round(DECIMALS),
        other_shares=np.nan_to_num(of_others / totals[:, None]).round(DECIMALS),
    )
