"""`FewRows`: so few plain dicts that their summaries can wait until someone asks. See `few.py`."""

import itertools
from typing import Any, NamedTuple

from beam_quantiles.columns.elements import cells_of
from beam_quantiles.columns.gathering import width_of
from beam_quantiles.columns.kinds import is_row_names
from beam_quantiles.sketch import few
from beam_quantiles.sketch.few import Few
from beam_quantiles.sketch.options import Options

Row = dict[str, Any]
_TEXT = {str, type(None)}
# Of text and lists, for rows to be sent as they are: in all, and more for each.
_MOST_BYTES = 2_000
_BYTES_OF_A_ROW = 50


class FewRows(NamedTuple):
    """Rows that summarising can neither refuse nor warn of, and each of their features."""

    rows: list[Row]
    options: Options
    features: dict[str, Few]


def of(rows: list[Any], options: Options) -> FewRows | None:
    """None unless they are dicts of plain numbers and text, and the options are plain too."""
    has_further_options = options.by or options.has_categories or options.special
    if has_further_options or options.absent == "zero" or set(map(type, rows)) != {dict}:
        return None
    weights = cells_of(rows, options.weight) if options.weight else None

    features = {}
    for name in options.columns or dict.fromkeys(itertools.chain.from_iterable(rows)):
        if type(name) is not str or name.endswith("]"):
            return None
        cells = cells_of(rows, name)
        is_chosen = options.columns is not None
        if not is_chosen and (name == options.weight or is_row_names(name) or _is_text(cells)):
            continue
        values = few.of(cells, weights)
        if values is None:
            return None
        features[name] = values
    return FewRows(rows, options, features) if features else None


def used_fields(options: Options) -> tuple[str, ...] | None:
    """The fields of a row that its summaries depend on. None if any may be."""
    if options.columns is None or options.named_fields:
        return None
    return tuple(dict.fromkeys([*options.columns, *options.others]))


def narrowed(rows: list[Row], fields: tuple[str, ...]) -> list[Row]:
    """The rows without their other fields."""
    if all(map(set(fields).issuperset, rows)):
        return rows
    return [{name: row[name] for name in fields if name in row} for row in rows]


def are_small(elements: list[Any], fields: tuple[str, ...] | None) -> bool:
    """Whether they are dicts without much besides numbers. The first stands for all."""
    if not set(map(type, elements)) <= {dict}:
        return False
    if not elements:
        return True
    [first] = narrowed(elements[:1], fields) if fields else elements[:1]
    texts = [cell for cell in first.values() if isinstance(cell, str | bytes)]
    beyond_single_numbers = 8 * (width_of(first) - len(first)) + sum(map(len, texts))
    return beyond_single_numbers <= _BYTES_OF_A_ROW + _MOST_BYTES / len(elements)


def _is_text(cells: list[Any]) -> bool:
    return type(cells[0]) is str and _TEXT.issuperset(map(type, cells))
