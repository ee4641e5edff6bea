"""The summaries of many keys, cut into the parts that users get: one for each key and block."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable


class _Origin(NamedTuple):
    """The summaries of many keys."""

    options: Options
    table: SummaryTable


class Cut(NamedTuple):
    """One key's rows of those."""

    origin: _Origin
    rows: np.ndarray


def cuts_of(options: Options, table: SummaryTable) -> list[Cut] | None:
    """One for each key. None if some key has too many features for one part."""
    if not absences.has_one_part_for_each_key(table):
        return None
    origin = _Origin(options, absences.with_missing(table))
    order, _, offsets = segments.grouped(table.key_codes)
    return [Cut(origin, rows) for rows in np.split(order, offsets[1:-1])]


def joined(cuts: Sequence[Cut]) -> tuple[Options, SummaryTable]:
    """Of cuts that have the same origin."""
    options, table = cuts[0].origin
    rows = np.concatenate([cut.rows for cut in cuts])
    return options, merge_tables([table.take(rows).compacted()])


def in_blocks(options: Options, table: SummaryTable) -> Iterator[tuple[Options, SummaryTable]]:
    """A part for each key and block of features."""
    for _, of_one_key in table.split(table.key_codes):
        for part in absences.in_parts(of_one_key.compacted()):
            columns = absences.source_columns(part)
            if not columns:
                continue
            # Named columns say that the part does not speak for the others.
            is_whole = len(part) == len(of_one_key)
            yield options if is_whole else options.of_part(columns), part
