"""`FewRows`: so few plain dicts that their summaries can wait until someone asks. See `few.py`."""

import itertools
import sys
from typing import Any, NamedTuple

from beam_quantiles.columns.kinds import is_row_names
from beam_quantiles.sketch import few
from beam_quantiles.sketch.few import Few
from beam_quantiles.sketch.options import Options

Row = dict[str, Any]
_TEXT = {str, type(None)}
_SINGLE = {float, int, bool, type(None)}
_MOST_BYTES = 2_000  # of what else a row holds, roughly, for it to be sent as it is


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
    weights = _column(rows, options.weight) if options.weight else None

    features = {}
    for name in options.columns or dict.fromkeys(itertools.chain.from_iterable(rows)):
        if type(name) is not str or name.endswith("]"):
            return None
        cells = _column(rows, name)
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
    if not elements or fields:
        return True
    others = [cell for cell in elements[0].values() if type(cell) not in _SINGLE]
    return sum(map(sys.getsizeof, others)) <= _MOST_BYTES


def _column(rows: list[Row], name: str) -> list[Any]:
    return list(map(dict.get, rows, itertools.repeat(name)))


def _is_text(cells: list[Any]) -> bool:
    return type(cells[0]) is str and _TEXT.issuperset(map(type, cells))
