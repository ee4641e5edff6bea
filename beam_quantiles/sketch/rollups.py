"""Summaries in the place of their rows: by fewer keys, for fewer columns, or read from a table."""

import base64
import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc

from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.feature_table import FeatureTable
from beam_quantiles.columns.features import Place
from beam_quantiles.errors import DataError, UsageError, about, listing, warn
from beam_quantiles.sketch import absences, categories, overlaps, stored
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable

COLUMNS = ("feature", "summary")  # that a user's table of summaries must have


def source_columns(table: FeatureTable) -> tuple[str, ...]:
    """The user's columns that a table's features come from."""
    feature_codes = table.feature_codes[~absences.is_row_totals(table)]
    return tuple(table.features.field("column").take(feature_codes).unique().to_pylist())


def by_fewer_keys(table: SummaryTable, by: Sequence[str], wanted: Sequence[str]) -> SummaryTable:
    """Merges the rows that agree in the `wanted` ones of its key columns, which are `by`."""
    if tuple(by) == tuple(wanted):
        return table
    if not set(wanted) <= set(by):
        raise UsageError(
            f"the saved summaries were made with by={tuple(by) or None!r}, not {tuple(wanted)!r}"
        )
    if not len(table):
        return SummaryTable.empty()

    table = absences.with_missing(table)
    kept_columns = [by.index(name) for name in wanted]
    new_keys, new_codes = keys.projected(table.keys, len(by), kept_columns)
    key_types = [table.key_types[column] for column in kept_columns] if table.key_types else ()
    rekeyed = dataclasses.replace(
        table,
        keys=new_keys,
        key_codes=new_codes[table.key_codes],
        key_types=key_types,
    )
    return merge_tables([rekeyed])


def standing_in(
    saved: Options,
    table: SummaryTable,
    wanted: Options,
    for_buckets: bool,
) -> SummaryTable:
    """Saved summaries as the input of a fit: `columns` selects, keys roll up, the rest must agree.

    Args:
        saved: The options that the summaries were made with.
        table: The summaries.
        wanted: The options of the fit.
        for_buckets: Whether the fit finds buckets. If not, it need not name again the columns that
            are categorical.
    """
    must_agree = ["weight", "special"]
    if table.is_sparse.any():
        must_agree.append("absent")
    for option in must_agree:
        saved_value = getattr(saved, option) or None
        wanted_value = getattr(wanted, option) or None
        if saved_value != wanted_value:
            raise UsageError(
                f"the saved summaries were made with {option}={saved_value!r}, not {wanted_value!r}"
            )

    for name in source_columns(table):
        if wanted.columns and name not in wanted.columns:
            continue
        if name in wanted.categorical and name not in saved.categorical:
            raise UsageError(f"in the saved summaries {name!r} is not categorical")
        if for_buckets and name in saved.categorical and name not in wanted.categorical:
            raise UsageError(f"in the saved summaries {name!r} is categorical")

    if wanted.columns is not None:
        table = table.filter(table.is_from(wanted.columns) | absences.is_row_totals(table))
    warn_if_coarser(table, wanted)
    return by_fewer_keys(table, saved.by, wanted.by)


def warn_if_coarser(table: SummaryTable, wanted: Options) -> None:
    """A summary cannot be made finer later."""
    is_coarser = (table.epsilons > wanted.epsilon) | (table.tails > wanted.tails)
    if not is_coarser.any():
        return
    coarser = table.filter(is_coarser)
    errors = coarser.entries().rank_errors(coarser.total_weight, 1.0)
    too_large = coarser.epsilons[errors > wanted.epsilon]
    if len(too_large):
        warn(
            f"the saved summaries were made with epsilon {too_large[0]:g}, so errors can be above "
            f"{wanted.epsilon:g}"
        )
    if ((errors > 0) & (coarser.tails > wanted.tails)).any():
        warn(
            f"the saved summaries do not promise tails={wanted.tails:g}, so far quantiles can be "
            "off by more"
        )


def from_user_table(batch: Batch, by: Sequence[str], wanted: Sequence[str] | None) -> SummaryTable:
    """Summaries from rows with a `feature` and a `summary`, merged by feature and `by`.

    Args:
        batch: The rows.
        by: The columns that are kept as keys.
        wanted: The features that are kept, or None for all.
    """
    overlaps.check_no_panes(batch.names)
    distinct_keys, key_codes, key_types = batch.keys(by)
    if key_codes is None:
        key_codes = np.zeros(batch.num_rows, np.int64)
    row_keys = distinct_keys.take(key_codes).to_pylist()
    names = batch.array("feature").to_pylist()
    cells = batch.array("summary").to_pylist()

    sketches = []
    categorical = []
    places: dict[str, Place] = {}
    for key, name, cell in zip(row_keys, names, cells, strict=True):
        if name is None:
            raise DataError("column 'feature': a summary has no name")
        if wanted is not None and str(name) not in wanted:
            continue
        place = places.setdefault(name, Place(len(places), str(name)))
        with about(f"column 'summary', feature {place.column!r}"):
            blob = _bytes_of(cell)
            if blob.startswith(categories.MAGIC):
                categorical.append(categories.row_from_bytes(key, place, blob))
            else:
                sketches.append((key, place, stored.from_bytes(blob)))

    table = merge_tables([SummaryTable.from_sketches(sketches), *categorical])
    _warn_of_sparse_features(table)
    return dataclasses.replace(table, key_types=key_types, from_table=True)


def _warn_of_sparse_features(table: SummaryTable) -> None:
    names = table.features.field("name")
    sparse_names = names.filter(pc.match_substring_regex(names, r".\[.+\]$"))
    if len(sparse_names):
        column = sparse_names[0].as_py().partition("[")[0]
        warn(
            "a table of summaries has no row for a key or window that never had an entry, so such "
            f"absences of a sparse feature are not counted: {listing([column])}; saved "
            "FeatureSummaries count them"
        )


def _bytes_of(cell: Any) -> bytes:
    if isinstance(cell, bytes) and cell.startswith(b"BQ"):
        return cell
    try:
        return base64.b64decode(cell, validate=True)
    except (TypeError, ValueError):
        raise DataError(f"{cell!r:.40} is not a summary's bytes, nor their base64") from None
