"""From batches of a table to a sheet of summaries."""

import copy
import functools
from collections import Counter
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import features, types
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.grouping import Column, Grouping
from beam_quantiles.columns.sheet import Kind, Sheet
from beam_quantiles.errors import DataError, about, warn
from beam_quantiles.kernels import segments, threads
from beam_quantiles.sketch import absences, categories, entries, many
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.stream import LONG, Stream

_TASK = 1 << 18  # values of several columns that are sorted together
_LARGE_WEIGHT = 1e307
_Lists = tuple[np.ndarray, dict[str, np.ndarray]]  # the offsets and lists of some lines


class Collector:
    """Short segments of a batch are sorted all at once. A long one goes to a `Stream`, which rarely needs to sort."""

    def __init__(self, options: Options, start: Sheet | None = None, long: float = LONG) -> None:
        self.options, self._long = options, long
        self._pile, self._sheet = many.Pile([] if start is None else [start]), start
        self._streams: dict[tuple[str, str], tuple[str, Place, Stream]] = {}
        self._forms: dict[str, set[pa.DataType]] = {}  # the types that each column has come in
        self._total_weight = 0.0  # over all lines
        self._unnoted = start  # its types are looked up only if more is added

    @property
    def nbytes(self) -> int:
        return self._pile.nbytes + sum(stream.nbytes for _, _, stream in self._streams.values())

    def add(self, batch: Batch) -> Counter[str]:
        """Returns what became of the rows and values, for the metrics."""
        grouping = Grouping(batch, self.options.by, self.options.weight, self.options.special)
        places, text = self._select(batch)
        counted = [self._categories(grouping, place) for place in places if place.column in self.options.categorical]
        places = [place for place in places if place.column not in self.options.categorical]
        step = max(_TASK // max(batch.num_rows, 1), 1)
        tasks = [places[first : first + step] for first in range(0, len(places), step)]
        done = threads.each(functools.partial(self._summarise, grouping), tasks, batch.num_rows)
        found = [pair for own, _, _ in done for pair in own]
        places, columns = [place for place, _ in found], [column for _, column in found]
        text |= {name: sample for _, _, own in done for name, sample in own.items()}
        part = self._lines(grouping, *self._with_tallies(grouping, places, columns, [kept for _, kept, _ in done]))
        features.check_names_differ([each.features for each in (part, *counted)])
        part = sheets.joined([part.replace(text=text), *counted])
        category_types = [(name, types.CATEGORY) for name in self.options.categorical]
        self._queue(part, [(column.name, column.type) for column in columns] + category_types)
        if (
            self.options.absent == "zero"
            and columns
            and not any(c.entries is not None or c.type == types.NULL for c in columns)
        ):
            warn_of_absent()
        used, own = int(grouping.rows.sum()), ~absences.is_tally(part)
        zero = int(np.count_nonzero(batch.floats(self.options.weight) == 0)) if self.options.weight else 0
        counts = Counter(rows_used=used, zero_weight_rows=zero, invalid_weight_rows=batch.num_rows - used - zero)
        counts["values_used"] = sum(int(c.offsets[-1]) for c in columns) + sum(int(c["count"].sum()) for c in counted)
        counts["values_missing"] = int(part["missing"][own].sum())
        return counts

    def merge(self, other: Sheet) -> None:
        self._queue(other, _column_types(other))

    def copy(self) -> "Collector":
        """One that can be added to while this stays as it is. No values are copied."""
        copied = copy.copy(self)
        vars(copied).update(
            _pile=self._pile.copy(),
            _streams={name: (key, place, stream.copy()) for name, (key, place, stream) in self._streams.items()},
            _forms={name: set(kinds) for name, kinds in self._forms.items()},
        )
        return copied

    def check_mergeable(self) -> None:
        """Raises now what merging all that waits would raise later. It merges only if that could happen."""
        has_mixed_types = any(len(kinds - {types.NULL}) > 1 for kinds in self._forms.values())
        names_may_collide = any(name.endswith("]") for name in self._forms)
        streams_weight = sum(stream.total_weight for _, _, stream in self._streams.values())
        weight_may_overflow = self._total_weight + streams_weight > _LARGE_WEIGHT
        windows_may_overlap = any(part.coverage.windows for part in self._pile.parts)
        if has_mixed_types or names_may_collide or weight_may_overflow or windows_may_overlap:
            self.sheet()

    def sheet(self) -> Sheet:
        """All that was seen."""
        if self._sheet is None:
            short = self._pile.merged()
            self._sheet = many.merge([short, many.of_streams(list(self._streams.values()))]) if self._streams else short
        return self._sheet

    def _queue(self, part: Sheet, forms: list[tuple[str, pa.DataType]]) -> None:
        self._pile.add(part)
        self._sheet = None
        if self._take_note(part, forms):
            # If the types do not go together, the error comes now, where the input that brought it is known.
            self.sheet()

    def _take_note(self, part: Sheet, forms: list[tuple[str, pa.DataType]]) -> bool:
        """Of its types and its weight. Says whether a known column has come in a new type."""
        if self._unnoted is not None:
            start, self._unnoted = self._unnoted, None
            self._take_note(start, _column_types(start))
        self._total_weight += _total_weight(part)
        changed = False
        for name, kind in [*forms, *((name, pa.string()) for name in part.text)]:
            seen = self._forms.setdefault(name, {kind})
            changed |= kind not in seen
            seen.add(kind)
        return changed

    def _select(self, batch: Batch) -> tuple[list[Place], dict[str, str]]:
        if self.options.columns is not None:
            return [Place(*pair) for pair in enumerate(self.options.columns)], {}
        places, text, others = [], {}, set(self.options.others)
        for position, name in enumerate(batch.names):
            if not isinstance(name, str):
                raise DataError(f"column names must be text, not {name!r}")
            if name in self.options.categorical:
                places.append(Place(position, name))
            elif name not in others and not batch.is_row_names(name):
                if (sample := batch.text_sample(name)) is None:
                    places.append(Place(position, name))
                else:
                    text[name] = sample
        return places, text

    def _summarise(self, grouping: Grouping, places: list[Place]) -> tuple[list[tuple[Place, Column]], _Lists, Any]:
        """The columns, whose values are then dropped, the entries of their short segments, and what is text in them."""
        found = [(place, *grouping.columns(place.column)) for place in places]
        text = {name: sample for _, _, own in found for name, sample in own.items()}
        if not (pairs := [(place, column) for place, own, _ in found for column in own]):
            return [], (np.zeros(1, np.int64), sheets.EMPTY.lists), text
        columns, short = [column for _, column in pairs], [self._without_long(grouping, *pair) for pair in pairs]
        offsets, words, weights, *_ = entries.joined(short)
        sizes, total = segments.sizes(offsets), None
        if weights is not None:
            with np.errstate(over="ignore"):
                total, weights = segments.sums(weights, offsets), weights.copy()
        kept = Entries(offsets, words)
        if len(words):
            kept = entries.from_values(words, weights, offsets, self.options.epsilon, sizes, self.options.tails)
        first = segments.offsets_of([len(column.key) for column in columns])
        for column, start, end in zip(columns, first, first[1:], strict=False):
            column.totals.update(count=sizes[start:end], total=(sizes * 1.0 if total is None else total)[start:end])
        emptied = [(place, column._replace(values=np.empty(0), weights=None)) for place, column in pairs]
        return emptied, (kept.offsets, many.lists_of(kept)), text

    def _without_long(self, grouping: Grouping, place: Place, column: Column) -> Entries:
        """Gives the long segments to their streams. Returns the others' values as words, still unsorted.

        A stream pays off only as it goes on, so in the first batch it takes more to be long.
        """
        offsets, values, weights = column.offsets, column.values, column.weights
        sizes = segments.sizes(offsets)
        if len(long := np.flatnonzero(sizes >= self._long * (1 if self._forms else 8))):
            places = [place] * len(long)
            if column.entries is not None:
                places = features.places(column.entries.take(column.entry[long]), np.full(len(long), place.position))
            for i, key, own in zip(long, grouping.keys.take(column.key[long]).to_pylist(), places, strict=True):
                if (key, own.name) not in self._streams:
                    self._streams[key, own.name] = key, own, Stream(self.options.epsilon, tails=self.options.tails)
                stream, part = self._streams[key, own.name][2], slice(offsets[i], offsets[i + 1])
                with about(f"column {place.column!r}"):
                    stream.add(values[part], column.type, None if weights is None else weights[part])
                if stream.epsilon < 1e-5 and stream.nbytes > 32 << 20:
                    warn_of_size(stream.epsilon)
            sizes[long] = 0
            rest, offsets = segments.ranges(offsets[:-1], sizes), segments.offsets_of(sizes)
            values, weights = values[rest], None if weights is None else weights[rest]
        return Entries(offsets, types.to_words(values), weights)

    def _categories(self, grouping: Grouping, place: Place) -> Sheet:
        column, texts = grouping.categories(place.column)
        with np.errstate(over="ignore"):
            column.totals.update(
                count=segments.sizes(column.offsets), total=segments.sums(column.weights, column.offsets)
            )
        lists = {"values": column.values} | ({} if column.weights is None else {"weight": column.weights})
        kinds = [Kind(types.CATEGORY, min(self.options.epsilon, self.options.category_epsilon))]
        lines = self._lines(grouping, [place], [column], [(column.offsets, lists)])
        return categories.settled(lines.replace(categories=texts, kinds=kinds))

    def _with_tallies(
        self, grouping: Grouping, places: list[Place], columns: list[Column], kept: list[_Lists]
    ) -> tuple[list[Place], list[Column], list[_Lists]]:
        # A column of nulls may be sparse in other rows.
        dense = columns and not any(c.entries is not None or c.type == types.NULL for c in columns)
        if dense and self.options.columns is not None:
            return places, columns, kept
        key, totals = np.arange(len(grouping.keys)), {"count": grouping.rows, "total": grouping.weight}
        tally = Column("", types.NULL, None, key, 0 * key, key, key, None, totals)
        return (
            [*places, absences.tally_place()],
            [*columns, tally],
            [*kept, (np.zeros(len(key) + 1, int), sheets.EMPTY.lists)],
        )

    def _lines(self, grouping: Grouping, places: list[Place], columns: list[Column], kept: list[_Lists]) -> Sheet:
        """A line for each segment of the columns."""
        named = self.options.columns is not None
        dense = features.of_places(places)
        own = [dense, *(column.entries for column in columns if column.entries is not None)]
        firsts, kinds = iter(segments.offsets_of(list(map(len, own)))[1:]), dict[pa.DataType, int]()
        numbers = []
        for number, column in enumerate(columns):
            lines = column.totals | {"key": column.key.astype(np.int32)}
            if column.entries is None:
                lines.pop("blank", None)
                lines |= {} if named else {"rows": grouping.rows}
                lines |= {} if named or not self.options.weight else {"rows_weight": grouping.weight}
            feature = column.entry + (number if column.entries is None else next(firsts))
            numbers.append((lines | {"feature": feature.astype(np.int32)}, len(column.key)))
            kinds.setdefault(column.type, len(kinds))
        sizes = [size for _, size in numbers]
        codes = {"kind": [kinds[column.type] for column in columns], "position": [place.position for place in places]}
        merged = sheets.concatenated(numbers, {name: np.array(c, np.int32).repeat(sizes) for name, c in codes.items()})
        offsets = segments.offsets_of(np.concatenate([segments.sizes(offsets) for offsets, _ in kept]))
        lists = sheets.concatenated([(lists, offsets[-1]) for offsets, lists in kept], {})
        fields = [Kind(kind, self.options.epsilon, self.options.tails) for kind in kinds], merged, offsets, lists
        return many.checked(Sheet(grouping.keys, pa.concat_arrays(own), *fields, grouping.key_types))


def _column_types(sheet: Sheet) -> list[tuple[str, pa.DataType]]:
    """Each column with each type that its lines have."""
    pairs = segments.renumbered(sheet["feature"].astype(np.int64) * len(sheet.kinds) + sheet["kind"])[0]
    feature, kind = np.divmod(pairs, max(len(sheet.kinds), 1))
    columns = sheet.features.field("column").take(feature).to_pylist()
    return [(name, sheet.kinds[code].type) for name, code in set(zip(columns, kind.tolist(), strict=True))]


@np.errstate(over="ignore")
def _total_weight(sheet: Sheet) -> float:
    return float(sheet["total"].sum())


def warn_of_size(epsilon: float) -> None:
    warn(
        f"at epsilon {epsilon:g} a summary may keep millions of values in memory; "
        "--exact (exact=True) with the default epsilon has no error, and needs little"
    )


def warn_of_absent() -> None:
    warn(
        "absent='zero' has no effect, as no column is sparse; to make one so, hold its entries in a dict, a map or a "
        "JSON object, or use LibSVM"
    )
