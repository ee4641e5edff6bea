"""The counts, range and moments of the rows that some boundaries are measured on."""

from typing import Any

import numpy as np

from beam_quantiles.columns import types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.fit.query import Query
from beam_quantiles.kernels import segments
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables import labels
from beam_quantiles.tables.finder import Finder


def figures(
    boundaries: ResultTable, summaries: SummaryTable, bucket_counts: np.ndarray, offsets: np.ndarray
) -> dict[str, Any]:
    """Columns for the table of boundaries.

    Args:
        boundaries: The rows that were measured.
        summaries: Of the measured rows. They lack a sparse entry that no row had.
        bucket_counts: For each bucket of each row of the boundaries, the missing one last.
        offsets: Where each row's buckets start.
    """
    size = len(boundaries)
    counted_before = segments.offsets_of(bucket_counts)
    first_special = offsets[:-1] + boundaries.num_ordinary_buckets()
    missing_bucket = offsets[1:] - 1
    count = counted_before[first_special] - counted_before[offsets[:-1]]

    # Until a summary says otherwise, all the values that were counted are left-out zeros.
    means_zero = boundaries.is_sparse & boundaries.absent_is_zero
    has_range = means_zero & (count > 0)
    zeros = absences.sort_keys_of_zero(boundaries.dtypes)[boundaries.dtype_codes]
    columns = {
        "count": count,
        "special_count": counted_before[missing_bucket] - counted_before[first_special],
        "missing": bucket_counts[missing_bucket],
        "invalid_weights": np.zeros(size, np.int64),
        "has_range": has_range,
        "min": zeros.copy(),
        "max": zeros.copy(),
        "mean": np.where(has_range, 0.0, np.nan),
        "std": np.where(has_range, 0.0, np.nan),
    }

    summaries = labels.spelled_like(summaries, boundaries.compacted())
    for absent, has_meaning in (("missing", ~means_zero), ("zero", means_zero)):
        if not has_meaning.any():
            continue
        facts = Query().draft(summaries, absent)
        fact_rows = Finder(facts).rows_of(boundaries)
        rows = np.flatnonzero(has_meaning & (fact_rows >= 0))
        found = facts.take(fact_rows[rows])
        for name in ("invalid_weights", "mean", "std"):
            columns[name][rows] = getattr(found, name)
        for name, column in _ranges(found, boundaries.take(rows)).items():
            columns[name][rows] = column
    return columns


def _ranges(found: ResultTable, fitted: ResultTable) -> dict[str, np.ndarray]:
    """Each row's smallest and largest value, in its fitted type."""
    has_range = np.zeros(len(found), bool)
    ends = np.array([found.min, found.max])
    for own_type, has_own_type in found.by_type():
        for fitted_type, has_fitted_type in fitted.by_type():
            rows = np.flatnonzero(has_own_type & has_fitted_type & found.has_range)
            if len(rows) and fitted_type not in (types.NULL, types.CATEGORY):
                values = own_type.to_public(own_type.from_sort_keys(ends[:, rows].ravel()))
                rounded, has_range[rows] = _rounded(values.reshape(2, -1), fitted_type)
                stored = rounded.astype(fitted_type.storage_dtype).ravel()
                ends[:, rows] = types.to_sort_keys(stored).reshape(2, -1)
    return {"has_range": has_range, "min": ends[0], "max": ends[1]}


@np.errstate(all="ignore")
def _rounded(ends: np.ndarray, target: ValueType) -> tuple[np.ndarray, Any]:
    """Lowest and highest values in another type, and which pairs that can hold.

    Whole numbers and times are rounded outwards.
    """
    dtype = target.public_dtype
    if dtype.kind == "f" or ends.dtype == dtype:
        return ends.astype(dtype), True
    if dtype.kind in "mM":
        rounded = ends.astype(dtype)  # which rounds down
        rounded[1] += (rounded[1] < ends[1]).astype(np.int64)
        return rounded, True
    if ends.dtype.kind == "f":
        ends = np.array([np.floor(ends[0]), np.ceil(ends[1])])
    rounded = ends.astype(dtype)
    is_unchanged = rounded.astype(object) == ends.astype(object)  # as Python compares exactly
    return rounded, is_unchanged.all(axis=0)
