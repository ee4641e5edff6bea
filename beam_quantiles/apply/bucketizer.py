"""`Bucketizer`: boundaries, loaded or fitted alike, made ready to be applied to batches."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.apply import buckets
from beam_quantiles.apply.encoding import Encoder, Encodings
from beam_quantiles.apply.searching import ColumnSearch
from beam_quantiles.columns import shapes, sparse
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import UsageError, about, listing
from beam_quantiles.kernels import segments
from beam_quantiles.results import conversion
from beam_quantiles.results.feature import Feature
from beam_quantiles.results.table import ResultTable
from beam_quantiles.tables.finder import Finder

BUCKET_NUMBERS = Encodings()


class Bucketizer:
    """Gives the new columns for a batch. Single rows and SQL are served from its tables too.

    Attributes:
        by: The key columns.
        encodings: What the new columns hold.
        searches: For each column that has boundaries, how its buckets are found.
        table: The rows of each of those searches in turn.
        needed: The columns that a batch must have.
        numeric: Those of them that must hold numbers or times.
    """

    def __init__(
        self,
        boundaries: ResultTable,
        by: Sequence[str],
        absent: str | None = None,
        encodings: Encodings = BUCKET_NUMBERS,
    ) -> None:
        """`absent`, if given, is what a left-out sparse entry must have meant in the fit."""
        boundaries = boundaries.ordered()
        if absent:
            _check_absent(boundaries, absent)
        columns = boundaries.row_columns.dictionary_encode()
        order, _, offsets = segments.grouped(columns.indices.to_numpy())

        self.by = by
        self.encodings = encodings
        self.table = boundaries.take(order)
        self._finder = Finder(self.table)
        spans = itertools.pairwise(offsets.tolist())
        self.searches = {
            name: ColumnSearch(name, self.table.slice(start, end), start, self._finder)
            for name, (start, end) in zip(columns.dictionary.to_pylist(), spans, strict=True)
        }
        self.needed = [*by, *self.searches]
        self.numeric = [name for name, search in self.searches.items() if not search.is_categorical]
        self._encoders = {
            name: Encoder(search, encodings.of(name)) for name, search in self.searches.items()
        }
        dense = [search for search in self.searches.values() if not search.is_sparse]
        self._dense_codes = np.array([search.table.feature_codes[0] for search in dense], np.int64)

    def require(self, columns: Sequence[str] | None) -> None:
        """Raises unless all these columns have boundaries."""
        for name in columns or ():
            if name not in self.searches:
                raise UsageError(f"there are no boundaries for the column {name!r}")

    def key_codes(self, batch: Batch, counts: Counter[str]) -> np.ndarray | None:
        """For each of the batch's rows, its key's code in `table`, or -1. None without keys."""
        if not self.by:
            return None
        distinct_keys, codes, key_types = batch.keys(self.by)
        with about(f"the key {listing(self.by)}"):
            key_codes = self._finder.key_codes(distinct_keys, key_types)[codes]
        counts["unseen_key_rows"] += int(np.count_nonzero(key_codes < 0))
        return key_codes

    def features_under(self, key: str, key_types: Sequence[ValueType]) -> list[Feature]:
        """The features of the dense columns, under the text of one key."""
        [key_code] = self._finder.key_codes(pa.array([key]), key_types)
        if key_code < 0:
            return []
        rows = self._finder.rows(key_code, self._dense_codes)
        return list(conversion.features_of(self.table.take(rows[rows >= 0]), self.by))

    def columns(
        self,
        batch: Batch,
        counts: Counter[str],
        names: Iterable[str] | None = None,
    ) -> dict[str, Any]:
        """The new columns for a batch, by their own names.

        Args:
            batch: The rows.
            counts: Gets the number of rows and sparse entries that had no boundaries.
            names: The columns to find buckets for. By default all that have boundaries.
        """
        key_codes = self.key_codes(batch, counts)
        added = {}
        for name in self.searches if names is None else names:
            search = self.searches[name]
            encode = self._encoders[name]
            if search.is_sparse:
                groups = sparse.read(batch, name).groups
                searched = [search.sparse(group, key_codes) for group in groups]
                counts["unseen_feature_entries"] += sum(group.num_unseen for group in searched)
                encoded = [encode(group) for group in searched]
                column = shapes.like_column(batch, name, groups, encoded)
            else:
                found = search.dense(batch, key_codes)
                column = encode(found)
                if found.shape is not None:
                    column = buckets.like_arrow(found.shape, column)
            added[self.encodings.name(name)] = column
        return added


def _check_absent(boundaries: ResultTable, absent: str) -> None:
    differs = boundaries.is_sparse & (boundaries.absent_is_zero != (absent == "zero"))
    if differs.any():
        name = boundaries.row_names[differs.argmax()].as_py()
        other = "missing" if absent == "zero" else "zero"
        raise UsageError(f"the boundaries of {name!r} were fitted with absent={other!r}")
