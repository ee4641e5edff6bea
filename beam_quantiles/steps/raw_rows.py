"""`RawRows`: a part that is only the used cells of a few plain dicts.

A stream's bundles are small, and a table of summaries would cost each of them far more than its
rows do. Names, types and options do not travel with these: the step that merges has them.
"""

import itertools
import pickle
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam

from beam_quantiles.columns import keys
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import cells_of
from beam_quantiles.columns.types import WHOLE_IN_A_FLOAT
from beam_quantiles.sketch import absences, few
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.merge import MergeBuffer, thinned
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable

Columns = list[list[Any]]  # in the order of `names_in`
_MOST_ROWS = 4_096
_ROWS_AT_ONCE = 1 << 18  # that are summarised
_KEYS = {str, int, type(None)}
_NUMBERS = {float, int}
_RAW = b"R"  # the first byte of each kind of part
_TABLE = b"T"


class RawRows(NamedTuple):
    pickled: bytes  # its `Columns`

    @classmethod
    def of(cls, columns: Columns) -> "RawRows":
        return cls(pickle.dumps(columns, pickle.HIGHEST_PROTOCOL))

    def columns(self) -> Columns:
        columns: Columns = pickle.loads(self.pickled)
        return columns


def may_be_sent(options: Options) -> bool:
    """Whether plain rows tell by themselves what summarising them would count."""
    has_few_columns = 0 < len(options.columns or ()) <= absences.COLUMNS_IN_A_PART
    has_more = options.has_categories or options.special or options.named_fields or options.target
    return has_few_columns and not has_more and options.absent != "zero"


def names_in(options: Options) -> list[str]:
    """The keys first."""
    return list(dict.fromkeys([*options.by, *options.named]))


def columns_of(rows: list[Any], options: Options, counts: Counter[str]) -> Columns | None:
    """Counts the rows as a `Collector` would. None if it might refuse one, or warn of it."""
    if len(rows) > _MOST_ROWS or set(map(type, rows)) != {dict}:
        return None
    cells = {name: cells_of(rows, name) for name in names_in(options)}

    num_present = {name: _num_present(cells[name]) for name in options.numeric}
    has_plain_keys = all(_KEYS.issuperset(map(type, cells[name])) for name in options.by)
    if -1 in num_present.values() or not has_plain_keys:
        return None
    if options.weight:
        weights = cells[options.weight]
        if num_present[options.weight] < len(rows):
            return None
        if min(weights) <= 0 or max(weights) >= few.LARGE_WEIGHT:
            return None

    features = options.columns or ()
    num_values = sum(num_present[name] for name in features)
    counts.update(rows_used=len(rows), values_used=num_values)
    counts.update(values_missing=len(rows) * len(features) - num_values)
    for name in set(options.by) - set(options.numeric):
        first_of_each: dict[Any, Any] = {}  # a pickle has an object that it meets again only once
        cells[name] = list(map(first_of_each.setdefault, cells[name], cells[name]))
    return list(cells.values())


def by_key(columns: Columns, options: Options) -> Iterator[tuple[str, RawRows]]:
    """The rows of each key, under its text."""
    rows_by_key: dict[tuple[Any, ...], list[tuple[Any, ...]]] = {}
    for row in zip(*columns, strict=True):
        rows_by_key.setdefault(row[: len(options.by)], []).append(row)
    for key, rows in rows_by_key.items():
        yield keys.encode(key), RawRows.of(list(map(list, zip(*rows, strict=True))))


def merged(options: Options, parts: Iterable[RawRows | SummaryTable]) -> SummaryTable:
    """The summaries of all the parts of one shard."""
    buffer = MergeBuffer()
    waiting: list[Columns] = []
    num_waiting = 0
    for part in parts:
        if isinstance(part, RawRows):
            columns = part.columns()
            waiting.append(columns)
            num_waiting += len(columns[0])
        else:
            buffer.add(part)
        if num_waiting >= _ROWS_AT_ONCE:
            buffer.add(_summarised(waiting, options))
            waiting = []
            num_waiting = 0
    if waiting:
        buffer.add(_summarised(waiting, options))
    return thinned(buffer.merged())


class _EitherKind(type):
    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, RawRows | SummaryTable)


class Part(metaclass=_EitherKind):
    """Stands for `RawRows | SummaryTable` in a type hint, so that those get their coder."""


class _PartCoder(beam.coders.Coder):
    def encode(self, value: RawRows | SummaryTable) -> bytes:
        return _RAW + value.pickled if isinstance(value, RawRows) else _TABLE + value.pack()

    def decode(self, encoded: bytes) -> RawRows | SummaryTable:
        body = encoded[1:]
        return RawRows(body) if encoded.startswith(_RAW) else SummaryTable.unpack(body)

    def estimate_size(self, value: RawRows | SummaryTable) -> int:
        return len(value.pickled) if isinstance(value, RawRows) else value.nbytes

    def to_type_hint(self) -> Any:
        return Part


beam.coders.registry.register_coder(Part, _PartCoder)


def _num_present(cells: list[Any]) -> int:
    """Of numbers that a float holds, None and NaN. -1 if there is anything else."""
    classes = set(map(type, cells))
    if type(None) in classes:
        classes.remove(type(None))
        cells = [cell for cell in cells if cell is not None]
    if not classes <= _NUMBERS:
        return -1
    if int in classes and any(abs(cell) >= WHOLE_IN_A_FLOAT for cell in cells):
        return -1
    total = sum(cells)
    return len(cells) if total == total else sum(cell == cell for cell in cells)


def _summarised(parts: list[Columns], options: Options) -> SummaryTable:
    pieces_by_column = zip(names_in(options), zip(*parts, strict=True), strict=True)
    cells = {name: list(itertools.chain.from_iterable(pieces)) for name, pieces in pieces_by_column}
    collector = Collector(options)
    collector.add(Batch.of_cells(cells))
    return collector.part()
