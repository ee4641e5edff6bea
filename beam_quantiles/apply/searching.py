"""One column's boundaries, laid out for searching many batches."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.apply import buckets
from beam_quantiles.columns import features, sparse, special, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.sheet import Finder, Sheet
from beam_quantiles.columns.values import Values
from beam_quantiles.errors import DataError, about
from beam_quantiles.kernels import segments
from beam_quantiles.results import catalogue


class Found(NamedTuple):
    values: Values
    rows: np.ndarray | None  # that they come from; None if each row has one
    lines: np.ndarray | None  # below 0 where there are no boundaries; None if the column has one line
    buckets: np.ndarray  # -1 for a missing value, and where there are no boundaries

    @property
    def unseen(self) -> int:
        present = True if self.values.missing is None else ~self.values.missing
        return 0 if self.lines is None else int(np.count_nonzero((self.lines < 0) & present))


class ColumnSearch:
    """Its `sheet` has a line for each key, and for each entry of a sparse column."""

    def __init__(self, column: str, sheet: Sheet, first: int, finder: Finder) -> None:
        self.column, self.sheet, self._first, self._finder = column, sheet, first, finder
        self.is_sparse, self.is_categorical = bool(sheet.is_sparse.any()), bool(sheet.is_categorical.any())
        self._ordinary, self.num_buckets = catalogue.bucket_counts(sheet)
        self._special = [(values, mask) for values, mask in catalogue.special_lists(sheet) if values]
        self._flat: dict[pa.DataType, tuple[np.ndarray, np.ndarray]] = {}
        if self.is_categorical:
            pairs = segments.owners(sheet.offsets) * len(sheet.categories) + sheet.lists["values"]
            order = np.argsort(pairs)
            self._pairs, self._buckets = np.append(pairs[order], 2**62), np.append(sheet.lists["bucket"][order], 0)

    def dense(self, batch: Batch, row_keys: np.ndarray | None = None) -> Found:
        """`row_keys` are the finder's numbers of the rows' keys."""
        texts, values = batch.categories(self.column) if self.is_categorical else (None, batch.values(self.column))
        lines = None
        if row_keys is not None:
            distinct, codes = segments.renumbered(row_keys if values.rows is None else row_keys[values.rows])
            lines = (self._finder.lines(distinct, self.sheet["feature"][0]) - self._first)[codes]
        return Found(values, values.rows, lines, self._find(values, lines, texts))

    def sparse(self, group: sparse.Sparse, row_keys: np.ndarray | None = None) -> Found:
        feature = self._finder.features(features.of_entries(self.column, group.indices).field("name"))
        if row_keys is None:
            lines = (self._finder.lines(self.sheet["key"][0], feature) - self._first)[group.codes]
        else:
            lines = self._finder.lines(row_keys[group.rows], feature[group.codes]) - self._first
        if group.values.type != types.NULL:
            self._check_families(group.values.type, lines)
        return Found(group.values, group.rows, lines, self._find(group.values, lines))

    def _find(self, values: Values, lines: np.ndarray | None, texts: pa.Array | None = None) -> np.ndarray:
        known = np.zeros(1, np.int64) if lines is None else np.maximum(lines, 0)
        if texts is not None:
            found = self._of_categories(values, texts, known)
        elif lines is None:
            found = buckets.search(values, self._comparable(values.type)[0])
        else:
            flat, offsets = self._comparable(values.type)
            found = buckets.search_segments(values, flat, offsets[known], offsets[known + 1])
        for listed, mask in self._special:
            at = (
                special.positions(values, listed)
                if texts is None
                else special.among_categories(texts, listed)[values.data]
            )
            found = np.where((at >= 0) & mask[known], self._ordinary[known] + at, found).astype(np.int32)
        if lines is not None:
            found[lines < 0] = -1
        return found

    def _of_categories(self, values: Values, texts: pa.Array, lines: np.ndarray) -> np.ndarray:
        codes = np.asarray(pc.index_in(texts, self.sheet.categories).fill_null(-1))[values.data]
        pairs = np.where(codes < 0, -1, lines * len(self.sheet.categories) + codes)
        at = self._pairs.searchsorted(pairs)
        found = np.where(self._pairs[at] == pairs, self._buckets[at], self._ordinary[lines] - 1)
        return np.where(values.missing, -1, found).astype(np.int32)  # type: ignore[arg-type]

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
