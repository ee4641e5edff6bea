"""Fits that go on from earlier boundaries, whose categories keep their places."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import special, types
from beam_quantiles.columns.values import encoded
from beam_quantiles.errors import UsageError
from beam_quantiles.kernels import segments
from beam_quantiles.results import union
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch import categories
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables import labels
from beam_quantiles.tables.feature_table import FeatureTable
from beam_quantiles.tables.finder import Finder


def check(old: ResultTable, by: Sequence[str], options: Options, most: np.ndarray) -> None:
    """Refuses what shows without any row. `most` has the number of buckets for each old feature."""
    if len(old) and tuple(by) != tuple(options.by):
        raise UsageError(f"extend is keyed by {list(by)}, and this fit by {list(options.by)}")
    is_fitted = old.is_from(list(filter(options.is_feature, old.row_columns.unique().to_pylist())))
    has_categories = is_fitted & old.is_categorical
    _refuse(old, has_categories & (old.sizes > most), "has more categories than num_buckets")
    has_no_room = has_categories & (old.num_category_buckets > most)
    _refuse(old, has_no_room, "needs one bucket more than num_buckets, for all other categories")

    is_misplaced = old.category_buckets != segments.ranges(0, old.sizes)
    has_groups = has_categories & (segments.count(is_misplaced, old.offsets) > 0)
    _refuse(old, has_groups, "has not one bucket for each category")

    for column in old.filter(has_categories).row_columns.unique().to_pylist():
        values = special.of_column(options.special, column, types.CATEGORY)
        own = old.filter(old.is_from([column])).compacted()
        if (
            special.among_categories(own.categories, own.category_types[column], values) >= 0
        ).any():
            raise UsageError(f"in extend, {column!r} has a category that is now a special value")


def check_kinds(old: ResultTable, summaries: SummaryTable) -> None:
    """A feature must be categorical in both, or in neither."""
    is_left_out = old.is_from(list(summaries.text_columns))
    has_numbers = old.is_from(_columns(summaries, ~summaries.is_categorical))
    has_categories = old.is_from(_columns(summaries, summaries.is_categorical))
    _refuse(
        old,
        old.is_categorical & ~has_categories & (is_left_out | has_numbers),
        "has categories, but this fit's has none; name it in `categorical`",
    )
    is_numeric = ~old.is_categorical & (old.count + old.sizes > 0)
    _refuse(old, is_numeric & has_categories, "has numbers, but this fit's has categories")


def old_ones_first(
    summaries: SummaryTable, old: ResultTable
) -> tuple[SummaryTable, np.ndarray, np.ndarray]:
    """For summaries of categories: those with the old ones too, if only of no weight.

    Also the order that has each row's old ones first and then the heaviest, and how many old ones
    each row has.
    """
    old = old.filter(old.is_categorical)
    respelled = labels.spelled_like(summaries, old)
    old_rows = Finder(old).rows_of(summaries, summaries.key_types)
    num_old = np.append(old.sizes, 0)[old_rows]
    old_texts = old.categories.take(old.values[segments.ranges(old.offsets[old_rows], num_old)])

    heaviest_first = categories.heaviest_first(summaries)
    new_texts = respelled.categories.take(respelled.values[heaviest_first])
    distinct_texts, codes = encoded(pa.concat_arrays([old_texts, new_texts]))
    rows = np.append(np.arange(len(num_old)).repeat(num_old), segments.owners(summaries.offsets))
    weights = np.append(np.zeros(len(old_texts)), summaries.weight[heaviest_first])

    addresses = rows * len(distinct_texts) + codes
    _, first_seen, pairs = np.unique(addresses, return_index=True, return_inverse=True)
    category_types = {
        column: label_type.common_label(old.category_types.get(column, label_type))
        for column, label_type in summaries.category_types.items()
    }
    joined = dataclasses.replace(
        summaries,
        categories=distinct_texts,
        category_types=category_types,
        offsets=rows[first_seen].searchsorted(np.arange(len(summaries) + 1)),
        values=codes[first_seen],
        weight=np.bincount(pairs, weights),
    )
    return joined, np.lexsort((first_seen, rows[first_seen])), num_old


def lapsed_in(old: ResultTable, options: Options, fitted: FeatureTable) -> ResultTable:
    """The old categories that no row has spoken for, so that those keep their places too.

    They are those of the keys without rows. Without keys, those of the columns without values.
    """
    fitted = fitted.compacted() if options.by else fitted.filter(fitted.is_categorical)
    if options.by:
        is_lapsed = Finder(fitted).key_codes(old.keys, old.key_types)[old.key_codes] < 0
    else:
        is_lapsed = Finder(fitted).rows_of(old) < 0
    columns = list(old.category_types) if options.text_is_categorical else options.categorical
    is_wanted = old.is_from(list(filter(options.is_feature, columns)))
    lapsed = old.filter(is_lapsed & old.is_categorical & is_wanted)
    kept = ("offsets", "values", "category_buckets", "num_category_buckets", "special_values")
    return ResultTable(**lapsed.labels, **{name: getattr(lapsed, name) for name in kept})


def with_lapsed(old: ResultTable, options: Options, results: ResultTable) -> ResultTable:
    """For results that are all in one table."""
    return union.union([results, lapsed_in(old, options, results)], later_replaces=True)


def _columns(summaries: SummaryTable, rows: np.ndarray) -> list[str]:
    """Of those of the rows that have values."""
    has_values = rows & (summaries.count > 0)
    return list(pc.unique(summaries.row_columns.filter(has_values)).to_pylist())


def _refuse(old: ResultTable, rows: np.ndarray, reason: str) -> None:
    if rows.any():
        raise UsageError(f"in extend, {old.row_names[rows.argmax()].as_py()!r} {reason}")
