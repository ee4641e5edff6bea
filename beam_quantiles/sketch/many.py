"""Many summaries in one `Sheet`.

A line's lists are its entries. Its numbers are the `count` and `total` weight of its values, how many were `missing`
and their `missing_weight`, how many had an `invalid` weight, and what `absences` needs. All add up in a merge.
"""

import copy
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import features, types, wire
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.sheet import Kind, Sheet
from beam_quantiles.errors import DataError, about
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import categories, entries
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.stream import OVERFLOW, Stream

_BOOKS = Entries._fields[2:]
_CODES = ("key", "feature", "kind", "position")
_TOTALS = {"total": "total_weight", "count": "count", "missing": "missing", "invalid": "invalid_weights"}
_TOTALS |= {"missing_weight": "missing_weight"}
_CHUNK = 1 << 18  # entries that are merged at once
_WAITING = 32 << 20  # bytes that may wait to be merged together


def entries_of(sheet: Sheet) -> Entries:
    books = (sheet.lists[name].astype(np.float64, copy=False) for name in _BOOKS if name in sheet.lists)
    return Entries(sheet.offsets, sheet.lists["values"], *books)


def lists_of(kept: Entries) -> dict[str, np.ndarray]:
    books = zip(_BOOKS, kept[2:3] if kept.exact else kept[2:], strict=False)
    return {"values": kept.values} | {name: wire.narrowed(book) for name, book in books if book is not None}


def with_entries(sheet: Sheet, kept: Entries) -> Sheet:
    return sheet.replace(offsets=kept.offsets, lists=lists_of(kept))


def pruned(sheet: Sheet, kept: Entries) -> Sheet:
    """The sheet's lines with these entries, each within its own budget."""
    return with_entries(sheet, entries.prune(kept, sheet.epsilons, sheet["count"], sheet.tails))


def merge(parts: Sequence[Sheet]) -> Sheet:
    """One line for each key and feature."""
    features.check_names_differ([part.features for part in parts if not part.from_table])
    every = _without_text(sheets.joined(parts))
    every.coverage.check_no_overlap()
    order, _, groups = segments.grouped(sheets.addresses(every))
    if len(groups) > len(every):
        return every
    if (counted := every.is_categorical).any() and not counted.all():
        apart = [merge([every.filter(mask)]) for mask in (~counted, counted)]
        if sum(map(len, apart)) >= len(groups):
            raise DataError("a feature is categorical in some summaries, and not in others")
        return sheets.joined(apart)
    chunks = segments.chunks(segments.offsets_of(every.sizes[order] + 2)[groups], _CHUNK)
    return sheets.joined(
        [_merged(every.take(order[groups[a] : groups[b]]), groups[a : b + 1] - groups[a]) for a, b in chunks]
    )


class Pile:
    """Sheets that are merged once enough have come for that to be worth it."""

    def __init__(self, parts: Iterable[Sheet] = ()) -> None:
        self.parts, self.nbytes, self._first = list[Sheet](), 0, 0
        for part in parts:
            self.add(part)

    def add(self, part: Sheet) -> None:
        if self.nbytes > 2 * self._first + _WAITING:
            self.merged()
        self.parts.append(part)
        self.nbytes += part.nbytes
        self._first = self._first or self.nbytes

    def copy(self) -> "Pile":
        copied = copy.copy(self)
        copied.parts = list(self.parts)
        return copied

    def merged(self) -> Sheet:
        if len(self.parts) != 1:
            self.parts = [merge(self.parts)]
            self.nbytes = self._first = self.parts[0].nbytes
        return self.parts[0]


def of_streams(streams: Sequence[tuple[str, Place, Stream]]) -> Sheet:
    """From a key, a place and a summary for each line."""
    if not streams:
        return sheets.EMPTY
    parts = [stream.settled() for _, _, stream in streams]
    kept = entries.joined([part._replace(values=types.to_words(part.values)) for part in parts])
    totals = {name: np.array([getattr(each, field) for _, _, each in streams]) for name, field in _TOTALS.items()}
    lines = [(key, place, Kind(stream.type, stream.epsilon, stream.tails)) for key, place, stream in streams]
    return sheets.of_lines(lines, kept.offsets, lists_of(kept), **totals)


def streams(sheet: Sheet) -> Iterator[Stream]:
    """Each line as a summary of its own."""
    for chunk in sheet.chunks():
        offsets, words, *books = entries_of(chunk).filled()
        numbers = (array.tolist() for array in (offsets[:-1], offsets[1:], chunk["kind"], *(chunk[n] for n in _TOTALS)))
        for start, end, code, total, count, missing, invalid, blank in zip(*numbers, strict=True):
            kind, epsilon, tails = chunk.kinds[code]
            values = types.from_words(words[start:end], kind)
            kept = Entries(segments.whole(values), values, *(book[start:end] for book in books))
            yield Stream(epsilon, float(total), count, missing, invalid, kind, kept, tails, float(blank))


def converted(sheet: Sheet, kinds: Sequence[Kind], wanted: np.ndarray) -> Sheet:
    """With each line in the kind that is `wanted` for it. A value that this would change is an error."""
    words, pairs = sheet.lists["values"], sheet["kind"].astype(np.int64) * len(kinds) + wanted
    for pair in np.unique(pairs[sheet.sizes > 0]).tolist():
        source, target = sheet.kinds[pair // len(kinds)].type, kinds[pair % len(kinds)].type
        if source != target:
            words = words.copy()
            for position in np.unique(sheet["position"][pairs == pair]):  # so that an error names its column
                lines = np.flatnonzero((pairs == pair) & (sheet["position"] == position))
                at = segments.ranges(sheet.offsets[lines], sheet.sizes[lines])
                with about(_column(sheet, lines[0])):
                    words[at] = types.to_words(types.convert(types.from_words(words[at], source), source, target))
    return sheet.replace(kinds=kinds, numbers=sheet.numbers | {"kind": wanted}, lists=sheet.lists | {"values": words})


def checked(sheet: Sheet) -> Sheet:
    if not np.isfinite(sheet["total"]).all():
        raise DataError(f"{_column(sheet, np.isfinite(sheet['total']).argmin())}: {OVERFLOW}")
    return sheet


def _merged(parts: Sheet, groups: np.ndarray) -> Sheet:
    first = groups[:-1]
    parts = of_one_kind(parts, groups)
    with np.errstate(over="ignore"):
        numbers = {
            name: array[first] if name in _CODES else np.add.reduceat(array, first)
            for name, array in parts.numbers.items()
        }
    numbers["position"] = np.minimum.reduceat(parts["position"], first)
    lines = checked(parts.replace(numbers=numbers, offsets=parts.offsets[groups]))
    if parts.is_categorical[0]:
        return categories.settled(lines)
    return pruned(lines, entries.merge(entries_of(parts), groups))


def of_one_kind(parts: Sheet, groups: np.ndarray) -> Sheet:
    """Each group gets the weakest promises, and the type that holds its values. Lines without any follow the others."""
    if (parts["kind"] == parts["kind"][groups[:-1]].repeat(segments.sizes(groups))).all():
        return parts
    owner, filled, found = segments.owners(groups), parts.sizes > 0, [types.NULL]
    counts, common = filled | (segments.count(filled, groups) == 0)[owner], np.zeros(len(groups) - 1, np.int64)
    signed = np.zeros(len(parts), bool)
    signed[filled] = parts.lists["values"][parts.offsets[:-1][filled]] < 0
    for kind, mask in parts.by_type():
        signed[mask] &= kind != pa.uint64()
        for code in np.unique(common[owner[mask & counts]]).tolist():
            lines = np.flatnonzero(mask & counts & (common[owner] == code))
            if code and not (lines := lines[filled[lines]]).size:
                continue
            with about(_column(parts, lines[0])):
                found.append(types.common_type(found[code], kind))
            common[owner[lines]] = len(found) - 1
    unsigned = np.array([kind == pa.uint64() for kind in found])[common]
    common[unsigned & (segments.count(signed, groups) > 0)] = len(found)
    found.append(pa.int64())
    largest, epsilon = np.unique(
        np.maximum.reduceat(parts.epsilons, groups[:-1]) + 1j * np.maximum.reduceat(parts.tails, groups[:-1]),
        return_inverse=True,
    )
    kinds = [Kind(kind, each.real, each.imag) for kind in found for each in largest.tolist()]
    distinct = list(dict.fromkeys(kinds))
    codes = np.array(list(map(distinct.index, kinds)), np.int32)
    return converted(parts, distinct, codes[common * len(largest) + epsilon][owner])


def _without_text(sheet: Sheet) -> Sheet:
    """A column that is text in some rows and numbers in others must not quietly lose either."""
    if not sheet.text:
        return sheet
    is_text = np.asarray(pc.is_in(sheet.names, pa.array(list(sheet.text))))[sheet["feature"]]
    for line in np.flatnonzero(is_text & (sheet["count"] > 0))[:1]:
        name = sheet.names[sheet["feature"][line]].as_py()
        raise DataError(f"column {name!r} holds both numbers and text such as {sheet.text[name]}; see --columns")
    return sheet.filter(~is_text)


def _column(sheet: Sheet, line: int) -> str:
    return f"column {sheet.features.field('column')[sheet['feature'][line]].as_py()!r}"
