"""Summaries in the place of their rows: by fewer keys, or for fewer columns."""

import dataclasses
from collections.abc import Sequence

from beam_quantiles.columns import keys
from beam_quantiles.errors import UsageError, warn
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.entries import NO_TAILS
from beam_quantiles.sketch.meaning import HOW_TO_GIVE, UNNAMED
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable


def promised_by(table: SummaryTable, options: Options) -> Options:
    """The options of summaries that hold the table. They promise no more than it does."""
    is_categorical = table.is_categorical
    is_numeric = ~is_categorical & ~absences.is_row_totals(table)
    found_categorical: tuple[str, ...] = ()
    if is_categorical.any():
        found_categorical = absences.source_columns(table.filter(is_categorical))
    promised = options.following(table.meaning).with_categorical(found_categorical)
    return promised.replace(
        epsilon=float(table.epsilons.max(initial=options.epsilon)),
        tails=float(table.tails[is_numeric].max(initial=options.tails)) or NO_TAILS,
    )


def by_fewer_keys(table: SummaryTable, by: Sequence[str], wanted: Sequence[str]) -> SummaryTable:
    """Merges the rows that agree in the `wanted` ones of its key columns, which are `by`."""
    if tuple(by) == tuple(wanted):
        return table
    if not set(wanted) <= set(by):
        raise UsageError(
            f"the saved summaries were made with by={tuple(by) or None!r}, not {tuple(wanted)!r}; "
            "after AsSummaries they have only the keys that its own `by` names"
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


def standing_in(saved: Options, table: SummaryTable, wanted: Options) -> SummaryTable:
    """Saved summaries as the input of a fit: `columns` selects, and keys roll up.

    They bring their other options along. One that the fit states too must agree.

    Args:
        saved: The options that the summaries were made with.
        table: The summaries.
        wanted: The options of the fit.
    """
    special = wanted.special_taken_from(saved.special)
    if special != saved.special:
        saved = saved.replace(special=special)
        if table.meaning.special is not None:
            table = dataclasses.replace(table, meaning=table.meaning._replace(special=special))

    for option, wanted_value in wanted.stated._asdict().items():
        saved_value = getattr(saved, option) or None
        matters = option != "absent" or table.is_sparse.any()
        if wanted_value is None or wanted_value == saved_value or not matters:
            continue
        if table.from_table and getattr(table.meaning, option) in (None, UNNAMED):
            raise UsageError(f"the summaries' {option} is not known: {HOW_TO_GIVE.format(option)}")
        raise UsageError(
            f"the saved summaries were made with {option}={saved_value!r}, not {wanted_value!r}"
        )

    for name in absences.source_columns(table):
        if name in wanted.categorical and name not in (*saved.categorical, *table.category_types):
            raise UsageError(f"in the saved summaries {name!r} is not categorical")

    if wanted.columns is not None:
        table = absences.selected(table, table.is_from(wanted.columns))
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
