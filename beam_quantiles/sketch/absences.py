"""The rows that did not have a feature: they lack its column, or leave it out of a sparse one.

No summary sees such rows, so a sheet has a *tally* for each key: a line without values, whose `count` and `total` are
those of the key's rows. What a feature lacks of that was absent. Where columns are found and not named, the tally and
each dense line also count their `rows`, and with weights their `rows_weight`, since a column may not be in every batch.

A tally is for all features, or for those of one *slot*. So the features of some rows can be handed out in parts and
merged again, and no row counts twice.
"""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns import types
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.sheet import Kind, Sheet
from beam_quantiles.sketch import many

SLOTS = 64
ALL = -1  # the position of a tally for all features. That for slot s has ALL - 1 - s
ROWS = ("rows", "rows_weight")
_WIDTH = 64  # columns in a part


def tally_place(slot: int | None = None) -> Place:
    return Place(ALL, "\0rows") if slot is None else Place(ALL - 1 - slot, f"\0rows {slot}")


def is_tally(sheet: Sheet) -> np.ndarray:
    return sheet["position"] <= ALL


def with_missing(sheet: Sheet) -> Sheet:
    """Dense features count the rows that lacked their column as missing. Doing so again changes nothing."""
    if "rows" not in sheet.numbers:
        return sheet
    tallied = np.where(is_tally(sheet) | sheet.is_sparse, 0, _tallied(sheet, "rows", False).astype(np.int64))
    weight = lacking = np.maximum(tallied - sheet["rows"], 0)
    if not lacking.any():
        return sheet
    more = {"missing": lacking, "rows": lacking}
    if "rows_weight" in sheet.numbers:
        weight = np.maximum(_tallied(sheet, "rows_weight", False) - sheet["rows_weight"], 0) * (lacking > 0)
        more["rows_weight"] = weight
    more["missing_weight"] = weight * 1.0
    return sheet.with_numbers(**{name: sheet[name] + amount for name, amount in more.items()})


def all_counted(sheet: Sheet, weighted: bool) -> Sheet:
    """For summaries whose columns were found and not named, and which `with_missing` has been through."""
    counted = (sheet["position"] >= ALL) & ~sheet.is_sparse
    sheet = sheet.with_numbers(rows_weight=_tallied(sheet, "total", False) * counted) if weighted else sheet
    return sheet.with_numbers(rows=_tallied(sheet, "count", False).astype(np.int64) * counted)


def completed(sheet: Sheet, absent: str) -> Sheet:
    """With the absent rows counted in, as missing or as zeros. The result must not be merged with more rows."""
    if not (sparse := (sheet := with_missing(sheet)).is_sparse).any():
        return sheet
    left_out = (
        np.maximum(_tallied(sheet, "count").astype(np.int64) - sheet["count"] - sheet["missing"] - sheet["special"], 0)
        * sparse
    )
    lines, whole = np.flatnonzero(left_out), _tallied(sheet, "total")
    weight = np.maximum(whole - sheet["total"] - sheet["blank"], np.maximum(whole * 1e-16, 5e-324)) * (left_out > 0)
    if absent == "missing":
        return sheet.with_numbers(missing=sheet["missing"] + left_out, missing_weight=sheet["missing_weight"] + weight)
    weight = weight[lines]
    numbers = {name: sheet[name][lines] for name in ("key", "feature", "position")}
    kinds = [*sheet.kinds, *(kind._replace(type=pa.int64()) for kind in sheet.kinds)]
    numbers["kind"] = sheet["kind"][lines] + len(sheet.kinds) * (sheet["count"][lines] == 0)
    lists = {"values": zero_words(kinds)[numbers["kind"]], "weight": weight}
    numbers |= {"count": left_out[lines], "total": weight}
    zeros = sheet.replace(kinds=kinds, numbers=numbers, offsets=np.arange(len(lines) + 1), lists=lists)
    return many.merge([sheet, zeros])


def zero_words(kinds: list[Kind]) -> np.ndarray:
    return np.array([types.to_words(np.zeros(1, types.storage_dtype(kind.type)))[0] for kind in kinds], np.int64)


def is_stand_in(sheet: Sheet) -> np.ndarray:
    """Rows that hold only nulls of a sparse column make it look like an empty dense one."""
    sparse = sheet.is_sparse
    if not sparse.any() or not (empty := ~sparse & (sheet["count"] == 0)).any():
        return np.zeros(len(sheet), bool)
    column = sheet.features.field("column").dictionary_encode().indices.to_numpy()[sheet["feature"]]
    pairs = sheet["key"].astype(np.int64) * len(sheet.features) + column
    return empty & np.isin(pairs, pairs[sparse])


def blocks(sheet: Sheet) -> np.ndarray:
    """For each line, which of its key's parts it is in: some columns, or (below 0) a slot of sparse features."""
    sparse, dense = sheet.is_sparse, np.maximum(sheet["position"], 0) // _WIDTH
    return np.where(sparse, ALL - _slots(sheet), dense) if sparse.any() else dense


def in_parts(sheet: Sheet) -> Iterator[Sheet]:
    """One key's summaries in parts of bounded width, which merge back into the whole."""
    tallies = is_tally(sheet := with_missing(sheet))
    if len(sheet) - np.count_nonzero(tallies) <= _WIDTH:
        yield sheet
        return
    by_slot, own = _by_slot(sheet, "count", "total"), sheet.filter(~tallies)
    own = own.replace(numbers={name: array for name, array in own.numbers.items() if name not in ROWS})
    block = blocks(own)
    # A slot without features may get some from other rows, so its tally goes with a neighbour's.
    used = np.unique(ALL - block[block < 0])
    hosts = used[np.minimum(used.searchsorted(np.arange(SLOTS)), len(used) - 1)] if len(used) else used
    for code, part in own.split(block + SLOTS):
        slots = np.flatnonzero(hosts == ALL - (code - SLOTS)).tolist()
        key = sheet.keys[sheet["key"][0]].as_py()
        yield sheets.joined([part.compacted(), tallies_of([(key, s, *by_slot[:, sheet["key"][0], s]) for s in slots])])


def tallies_of(rows: list[tuple[Any, ...]]) -> Sheet:
    """From a key, a slot, a count and a weight for each."""
    lines = [(key, tally_place(slot), Kind(types.NULL)) for key, slot, _, _ in rows]
    count, total = np.array([row[2:] for row in rows], np.float64).reshape(-1, 2).T
    offsets = np.zeros(len(rows) + 1, np.int64)
    return sheets.of_lines(lines, offsets, sheets.EMPTY.lists, count=count.astype(np.int64), total=total)


def _slots(sheet: Sheet) -> np.ndarray:
    names = sheet.names.cast(pa.binary()).to_numpy(zero_copy_only=False)
    return (np.fromiter(map(zlib.crc32, names), np.int64, len(names)) % SLOTS)[sheet["feature"]]


def _by_slot(sheet: Sheet, *names: str) -> np.ndarray:
    """The tallies as [name, key, slot]."""
    lines = np.flatnonzero(is_tally(sheet))
    sums = np.zeros((len(names), len(sheet.keys), 1 + SLOTS))
    sums[:, sheet["key"][lines], ALL - sheet["position"][lines]] = [sheet[name][lines] for name in names]
    return sums[..., :1] + sums[..., 1:]


def _tallied(sheet: Sheet, name: str, slotted: bool = True) -> np.ndarray:
    """For each line, a number of the rows that its feature could have been in."""
    if slotted and (sheet["position"] < ALL).any():
        return np.asarray(_by_slot(sheet, name)[0, sheet["key"], _slots(sheet)])
    lines = sheet["position"] == ALL
    return np.bincount(sheet["key"][lines], sheet[name][lines], len(sheet.keys))[sheet["key"]]
