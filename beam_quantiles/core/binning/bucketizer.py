"""Boundaries laid out for searching many batches."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.core import segments
from beam_quantiles.core.binning import buckets
from beam_quantiles.core.errors import DataError, UsageError, about
from beam_quantiles.core.table import features, shapes, sparse, types
from beam_quantiles.core.table.batch import Batch
from beam_quantiles.core.table.sheet import Finder, Sheet
from beam_quantiles.core.table.values import Values


class Bucketizer:
    def __init__(self, answers: Sheet, by: Sequence[str], absent: str | None = None) -> None:
        self.by, sheet = by, answers.ordered()
        for line in np.flatnonzero(sheet.is_sparse & (sheet["zeros"] != (absent == "zero")))[: bool(absent)]:
            name, other = sheet.names[sheet["feature"][line]].as_py(), "missing" if absent == "zero" else "zero"
            raise UsageError(f"the boundaries of {name!r} were fitted with absent={other!r}")
        columns = sheet.features.field("column").take(sheet["feature"]).dictionary_encode()
        order, _, offsets = segments.grouped(columns.indices.to_numpy())
        sheet = sheet.take(order)
        self._finder, is_sparse = Finder(sheet), segments.count(sheet.is_sparse, offsets) > 0
        self.searches = {
            name: ColumnSearch(name, bool(sparse_one), sheet.slice(start, end), start, self._finder)
            for name, sparse_one, (start, end) in zip(
                columns.dictionary.to_pylist(), is_sparse, itertools.pairwise(offsets.tolist()), strict=True
            )
        }
        self.needed = [*self.by, *self.searches]

    def columns(self, batch: Batch, counts: Counter[str]) -> dict[str, Any]:
        """The bucket columns for a batch. What had no boundaries is added to `counts`."""
        present, codes, _ = batch.keys(self.by)
        key = self._finder.keys(present)
        if self.by:
            counts["unseen_key_rows"] += int(np.count_nonzero((key < 0)[codes]))
        added = {}
        for name, search in self.searches.items():
            if search.is_sparse:
                groups = sparse.read(batch, name).groups
                which = [search.sparse_lines(group, key[codes] if self.by else None) for group in groups]
                found = [search.find(group.values, lines) for group, lines in zip(groups, which, strict=True)]
                for group, lines in zip(groups, which, strict=True):
                    present = True if group.values.missing is None else ~group.values.missing
                    counts["unseen_feature_entries"] += int(np.count_nonzero((lines < 0) & present))
                column = shapes.like_column(batch, name, groups, list(map(_nullable, found)))
            else:
                values, lines = batch.values(name), None
                if self.by:
                    lines = search.dense_lines(key)[codes if values.rows is None else codes[values.rows]]
                column = buckets.like_arrow(batch.array(name), _nullable(search.find(values, lines)))
            added[f"{name}_bucket"] = column
        return added


class ColumnSearch:
    """The boundaries of one column: its `sheet` has a line for each key, and for each entry of a sparse column."""

    def __init__(self, column: str, is_sparse: bool, sheet: Sheet, first: int, finder: Finder) -> None:
        self.column, self.is_sparse, self.sheet, self._first, self._finder = column, is_sparse, sheet, first, finder
        self._flat: dict[pa.DataType, tuple[np.ndarray, np.ndarray]] = {}

    def dense_lines(self, key: np.ndarray) -> np.ndarray:
        """For each key's number, its line, or one below 0."""
        return self._finder.lines(key, self.sheet["feature"][0]) - self._first

    def sparse_lines(self, entries: sparse.Sparse, row_keys: np.ndarray | None) -> np.ndarray:
        """For each entry, its line, or one below 0."""
        feature = self._finder.features(features.of_entries(self.column, entries.indices).field("name"))
        if row_keys is None:
            return np.asarray((self._finder.lines(self.sheet["key"][0], feature) - self._first)[entries.codes])
        return self._finder.lines(row_keys[entries.rows], feature[entries.codes]) - self._first

    def find(self, values: Values, lines: np.ndarray | None = None) -> np.ndarray:
        """Each value's bucket under its line (the only one if None); -1 for missing or no line."""
        flat, offsets = self._comparable(values.type)
        if lines is None:
            return buckets.search(values, flat)
        known = np.maximum(lines, 0)
        if self.is_sparse and values.type != types.NULL:
            self._check_families(values.type, lines)
        found = buckets.search_segments(values, flat, offsets[known], offsets[known + 1])
        found[lines < 0] = -1
        return found

    def _check_families(self, target: pa.DataType, lines: np.ndarray) -> None:
        for kind, mask in self.sheet.by_type():
            if types.family(kind) not in ("null", types.family(target)) and mask[lines[lines >= 0]].any():
                names = types.name_of(target), types.name_of(kind)
                raise DataError(f"column {self.column!r}: {names[0]} values cannot be compared with {names[1]} ones")

    def _comparable(self, target: pa.DataType) -> tuple[np.ndarray, np.ndarray]:
        if target not in self._flat and all(kind == target for kind, _ in self.sheet.by_type()):
            self._flat[target] = types.from_words(self.sheet.lists["values"], target), self.sheet.offsets
        if target not in self._flat:
            words, offsets = self.sheet.lists["values"], self.sheet.offsets
            flat, kept = np.zeros(len(words), types.storage_dtype(target)), np.ones(len(words), bool)
            for kind, lines in self.sheet.by_type():
                mask = lines.repeat(self.sheet.sizes)
                distinct, inverse = np.unique(words[mask], return_inverse=True)
                if self.is_sparse and types.family(kind) != types.family(target):
                    kept[mask] = False  # those of other entries; `find` refuses them if they are asked for
                    continue
                with about(f"column {self.column!r}"):
                    limits = buckets.comparable(types.from_words(distinct, kind), kind, target)
                kept[mask] = held = inverse < len(limits)
                flat[mask & kept] = limits[inverse[held]]
            self._flat[target] = flat[kept], np.flatnonzero(kept).searchsorted(offsets)
        return self._flat[target]


def _nullable(found: np.ndarray) -> pa.Array:
    return pa.array(found, mask=found < 0)
