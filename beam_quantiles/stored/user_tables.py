"""Reads summaries back from a user's table, which has a `feature` and a `summary` in each row."""

import contextlib
import dataclasses
import datetime
import itertools
import json
import re
from collections.abc import Container, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from beam_quantiles.columns import keys, spelling, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import is_missing
from beam_quantiles.errors import DataError, UsageError, about, listing, warn
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.absences import RowTotals
from beam_quantiles.sketch.meaning import UNNAMED, Meaning
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import (
    category_summary,
    overlaps,
    sealing,
    single_summary,
    summary_cells,
    totals_json,
)
from beam_quantiles.stored.summary_cells import Cell
from beam_quantiles.stored.totals_json import Totals

COLUMNS = ("feature", "summary")  # that it must have
_ROWS_AT_ONCE = 512  # with more, Python would spend long on collecting their many small objects
_NOTHING = ("", "na", "n/a", "nan", "null", "none")  # text that a reader may take for missing


class _Row(NamedTuple):
    key: str
    place: Place
    cell: Cell


def label_columns(by: Sequence[str]) -> list[str]:
    """Those that a table of summaries may have for the features' names, and for these keys."""
    return ["feature", *by, *(f"key_{name}" for name in by)]


def key_columns(by: Sequence[str], names: Container[str]) -> list[str]:
    """The table's column for each key. One that is named as a column of ours has `key_` before."""
    columns = []
    for name in by:
        was_renamed = name in overlaps.OWN_COLUMNS and f"key_{name}" in names
        if name in COLUMNS and not was_renamed:
            raise UsageError(f"{name!r} cannot be a key, as the table has no column 'key_{name}'")
        columns.append(f"key_{name}" if was_renamed else name)
    return columns


def read(batch: Batch, options: Options) -> SummaryTable:
    """The summaries in some rows, merged by feature and by the keys of the options.

    A row whose summary is null adds nothing. `options.columns` are the features to keep, and what
    the options state is taken for the cells that do not say.
    """
    overlaps.check_no_panes(batch.names)
    key_reader = _KeyReader(batch, options.by)
    wanted = None if options.columns is None else set(options.columns)
    parts = []
    totals = []
    without_places = set()  # the names of features
    remaining = _rows(batch, key_reader)
    while chunk := list(itertools.islice(remaining, _ROWS_AT_ONCE)):
        rows_by_meaning: dict[Meaning, list[_Row]] = {}
        for row in chunk:
            key, place, cell = row
            totals += [(key, slot, figures) for slot, figures in cell.row_totals]
            if wanted is None or place.column in wanted or place.name in wanted:
                rows_by_meaning.setdefault(cell.meaning, []).append(row)
                if cell.place is None:
                    without_places.add(place.name)
        for meaning, alike in rows_by_meaning.items():
            parts += [_with_meaning(part, meaning, options) for part in _tables_of(alike)]
    _warn_of_sparse_features(without_places)

    parts.append(_table_of_totals(totals))
    key_types = key_reader.key_types
    return merge_tables(
        [dataclasses.replace(part, key_types=key_types, from_table=True) for part in parts]
    )


def options_of(batch: Batch) -> Options:
    """What the first summary in some rows says of its options."""
    for _, _, cell in _cells(batch):
        options = Options(by=tuple(cell.key), categorical=tuple(cell.categorical))
        return options.following(cell.meaning)
    return Options()


class _KeyReader:
    """Gives each row the key that its summary was made with, unless the table now shows another.

    On the way the key's own column may have become text, lost its zeros, or been escaped.

    Attributes:
        key_types: Of the keys that it has given.
    """

    def __init__(self, batch: Batch, by: Sequence[str]) -> None:
        self._by = by
        distinct, codes, shown_types = batch.keys(key_columns(by, batch.names))
        self._codes = [0] * batch.num_rows if codes is None else codes.tolist()
        self._shown_keys = [json.loads(text) for text in distinct.to_pylist()]
        # Text may be all that `as_rows` could give for a number.
        self._shown_types = [each.untyped() if each is types.TEXT else each for each in shown_types]
        self._last: tuple[Any, str] = None, ""  # the rows of a key tend to lie together
        self.key_types: Sequence[ValueType] = ()

    def key_of(self, row: int, cell: Cell) -> str:
        origin = self._codes[row], repr(cell.key)
        if origin != self._last[0]:
            self._last = origin, self._restored(self._shown_keys[self._codes[row]], cell)
        return self._last[1]

    def _restored(self, shown_key: list[Any], cell: Cell) -> str:
        parts = []
        part_types = []
        for name, shown, part_type in zip(self._by, shown_key, self._shown_types, strict=True):
            own = cell.key.get(name) or cell.key.get(name.removeprefix("key_"))
            part = spelling.unescaped(shown) if isinstance(shown, str) else shown
            if own is not None and _still_shows(shown, own[0]):
                part, part_type = own
            parts.append(part)
            part_types.append(part_type)
        self.key_types = keys.common_types(self.key_types, part_types)
        return keys.encode(parts)


def _rows(batch: Batch, key_reader: _KeyReader) -> Iterator[_Row]:
    positions: dict[str, int] = {}
    for number, name, cell in _cells(batch):
        place = cell.place
        if place is None or not _still_shows(name, place.name):
            name = spelling.unescaped(keys.as_text(name))
            place = Place(positions.setdefault(name, len(positions)), name)
        yield _Row(key_reader.key_of(number, cell), place, cell)


def _cells(batch: Batch) -> Iterator[tuple[int, Any, Cell]]:
    """The number, the feature's name and the summary of each row that has a summary."""
    names, summaries = (_as_list(batch.raw(column)) for column in COLUMNS)
    for number, (name, summary) in enumerate(zip(names, summaries, strict=True)):
        if is_missing(summary) or summary in ("", b""):
            continue
        if name is None:
            raise DataError("column 'feature': a summary has no name")
        with about(f"column 'summary', feature {name!r}"):
            cell = summary_cells.read(summary)
        yield number, name, cell


def _as_list(column: Any) -> list[Any]:
    return column if isinstance(column, list) else column.to_pylist()


def _still_shows(shown: Any, value: Any) -> bool:
    """Whether a cell is what files and warehouses may have made of a value."""
    if shown == value and type(shown) is type(value):
        return True
    if shown is None:
        return isinstance(value, str) and value.strip().lower() in _NOTHING
    return _worn(shown) in (_worn(value), _worn(json.dumps(value)))


def _worn(value: Any) -> str:
    """What is left of a value when its type, its padding and its way of writing times are lost."""
    text = spelling.unescaped(keys.as_text(value)).strip()
    with contextlib.suppress(ValueError, OverflowError):
        if re.match(r"\d\d:\d\d", text):
            return datetime.time.fromisoformat(text).isoformat()
        if re.match(r"\d{4}-\d\d-\d\d", text):
            time = datetime.datetime.fromisoformat(text.removesuffix(" UTC"))
            in_utc = time - (time.utcoffset() or datetime.timedelta())
            return in_utc.replace(tzinfo=None).isoformat()
    return keys.as_text(spelling.read(text))


def _tables_of(rows: list[_Row]) -> Iterator[SummaryTable]:
    """One table of all the numeric summaries, and one for each categorical one."""
    totals_of_snapshots = []
    snapshots = []
    for key, place, cell in rows:
        with about(f"column 'summary', feature {place.name!r}"):
            if cell.summary.startswith(category_summary.MAGIC):
                table = category_summary.row_from_bytes(key, place, cell.summary)
                category_types = {place.column: cell.category_type}
                table = dataclasses.replace(table, category_types=category_types)
                yield _with_totals(table, [cell.totals])
            else:
                snapshots.append((key, place, single_summary.from_bytes(cell.summary)))
                totals_of_snapshots.append(cell.totals)
    yield _with_totals(SummaryTable.from_snapshots(snapshots), totals_of_snapshots)


def _with_totals(table: SummaryTable, records: list[Totals]) -> SummaryTable:
    try:
        return totals_json.filled_in(table, records)
    except sealing.MALFORMED as error:
        raise DataError(f"a summary from a table is malformed: {error}") from None


def _table_of_totals(totals: list[tuple[str, int | None, Totals]]) -> SummaryTable:
    table = absences.table_of_totals([RowTotals(key, slot, 0, 0) for key, slot, _ in totals])
    return _with_totals(table, [record for _, _, record in totals])


def _with_meaning(table: SummaryTable, own: Meaning, options: Options) -> SummaryTable:
    """What the user has stated fills in what the cells do not say, and must agree with the rest."""
    stated = options.stated
    if own.special:
        own = own._replace(special=options.special_taken_from(own.special))
    if own.weight is None and table.shows_weights:
        own = own._replace(weight=UNNAMED)
    if own.special is None and stated.special:  # and nor do they say how many those were
        table = dataclasses.replace(table, special_weights=np.full((len(table), 1), np.nan))
    meaning = own.agreed_with(stated)
    # The user's name for the weight is that of the rows which these summaries are to meet.
    return dataclasses.replace(table, meaning=meaning._replace(weight=stated.weight or own.weight))


def _warn_of_sparse_features(names: set[str]) -> None:
    columns = sorted({name.partition("[")[0] for name in names if re.search(r".\[.+\]$", name)})
    if columns:
        warn(
            "a table of summaries that 0.2.0 wrote has no row for a key or window that never had "
            f"an entry, so such absences of a sparse feature are not counted: {listing(columns)}"
        )
