"""Boundaries applied to batches."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.apply import buckets
from beam_quantiles.apply.encoding import Encoder, Encoding
from beam_quantiles.apply.searching import ColumnSearch
from beam_quantiles.columns import shapes, sparse
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.sheet import Finder, Sheet
from beam_quantiles.errors import UsageError
from beam_quantiles.kernels import segments
from beam_quantiles.results import catalogue
from beam_quantiles.results.as_json import Feature

NUMBERS = Encoding()


class Bucketizer:
    """Its `sheet` has the lines of each of its `searches` in turn."""

    def __init__(self, answers: Sheet, by: Sequence[str], absent: str | None, encoding: Encoding) -> None:
        self.by, self.encoding, sheet = by, encoding, answers.ordered()
        for line in np.flatnonzero(sheet.is_sparse & (sheet["zeros"] != (absent == "zero")))[: bool(absent)]:
            name, other = sheet.names[sheet["feature"][line]].as_py(), "missing" if absent == "zero" else "zero"
            raise UsageError(f"the boundaries of {name!r} were fitted with absent={other!r}")
        columns = sheet.features.field("column").take(sheet["feature"]).dictionary_encode()
        order, _, offsets = segments.grouped(columns.indices.to_numpy())
        self.sheet = sheet = sheet.take(order)
        self._finder, spans = Finder(sheet), itertools.pairwise(offsets.tolist())
        self.searches = {
            name: ColumnSearch(name, sheet.slice(start, end), start, self._finder)
            for name, (start, end) in zip(columns.dictionary.to_pylist(), spans, strict=True)
        }
        self._encoders = {name: Encoder(search, encoding) for name, search in self.searches.items()}
        self._dense = np.array([s.sheet["feature"][0] for s in self.searches.values() if not s.is_sparse], np.int64)
        self.needed = [*self.by, *self.searches]
        self.numeric = [name for name, search in self.searches.items() if not search.is_categorical]

    def require(self, columns: Sequence[str] | None) -> None:
        for name in (name for name in columns or () if name not in self.searches):
            raise UsageError(f"there are no boundaries for the column {name!r}")

    def row_keys(self, batch: Batch, counts: Counter[str]) -> np.ndarray | None:
        """For each row, the number of its key in the sheet, or -1."""
        if not self.by:
            return None
        present, codes, _ = batch.keys(self.by)
        found = self._finder.keys(present)[codes]
        counts["unseen_key_rows"] += int(np.count_nonzero(found < 0))
        return np.asarray(found)

    def features_under(self, key: str) -> list[Feature]:
        """Copies, of the dense columns."""
        [code] = self._finder.keys(pa.array([key]))
        lines = self._finder.lines(code, self._dense) if code >= 0 else self._dense[:0]
        return list(catalogue.features_of(self.sheet.take(lines[lines >= 0]), self.by))

    def columns(self, batch: Batch, counts: Counter[str], names: Iterable[str] | None = None) -> dict[str, Any]:
        """The new columns for a batch, or those for some `names`. What had no boundaries is added to `counts`."""
        keys, added = self.row_keys(batch, counts), {}
        for name in self.searches if names is None else names:
            search, encoded = self.searches[name], self._encoders[name]
            if search.is_sparse:
                groups = sparse.read(batch, name).groups
                found = [search.sparse(group, keys) for group in groups]
                counts["unseen_feature_entries"] += sum(each.unseen for each in found)
                column = shapes.like_column(batch, name, groups, list(map(encoded, found)))
            else:
                column = encoded(search.dense(batch, keys))
                column = column if search.is_categorical else buckets.like_arrow(batch.array(name), column)
            added[self.encoding.name(name)] = column
        return added
