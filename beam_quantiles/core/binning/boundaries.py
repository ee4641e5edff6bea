"""`Boundaries`: each feature's bucket boundaries, and how they are applied to a table."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.core.binning import buckets
from beam_quantiles.core.binning.as_json import Feature
from beam_quantiles.core.binning.results import Results
from beam_quantiles.core.errors import UsageError, about
from beam_quantiles.core.summary.keyed import Place
from beam_quantiles.core.table import sparse, types
from beam_quantiles.core.table.batch import Batch, is_row
from beam_quantiles.core.table.values import Values


class Boundaries(Results):
    """Bucket boundaries by feature name: `cuts["dep_delay"]` is an array in the column's own type.

    A value's bucket is the number of boundaries at or below it. `BucketBoundaries` and
    `FeatureSummaries.boundaries` make these from data; `Boundaries({"age": [18, 65]})` makes them by hand.
    """

    _FIELD = "boundaries"

    def __init__(self, boundaries: Mapping[str, Any] | None = None) -> None:
        super().__init__()
        for position, (name, given) in enumerate((boundaries or {}).items()):
            with about(f"feature {name!r}"):
                data, kind, _, _ = buckets.check_boundaries(given)
            self._add(Feature(name, types.name_of(kind), types.to_public(data, kind), _place=Place(position, name)))

    def apply(self, table: Any) -> Any:
        """The table with a column `NAME_bucket` added for each feature.

        Arrow tables and batches come back as they were, one row as a dict, and a list of rows as a list of
        dicts. Missing values, and rows whose key has no boundaries, get null.
        """
        batch, bucketizer = Batch.of(table, self.by), Bucketizer(self)
        batch.require(bucketizer.needed)
        extended = batch.extended(bucketizer.columns(batch, Counter()))
        return extended[0] if is_row(table) else extended


class Bucketizer:
    """`Boundaries` laid out for searching many batches."""

    def __init__(self, cuts: Boundaries, absent: str | None = None) -> None:
        self.by = cuts.by
        self._key_numbers = {key: number for number, key in enumerate(cuts._groups)}
        found: dict[str, dict[tuple[int, str], Feature]] = {}
        for number, group in enumerate(cuts._groups.values()):
            for feature in cuts._ordered(group).values():
                if absent and feature.absent not in (None, absent):
                    raise UsageError(f"the boundaries of {feature.name!r} were fitted with absent={feature.absent!r}")
                found.setdefault(feature._place.column, {})[number, feature.name] = feature
        self.searches = {column: ColumnSearch(column, features) for column, features in found.items()}
        self.needed = [*self.by, *self.searches]

    def columns(self, batch: Batch, counts: Counter[str]) -> dict[str, Any]:
        """The bucket columns for a batch. What had no boundaries is added to `counts`."""
        row_keys = None
        if self.by:
            present, codes = batch.groups(self.by)
            row_keys = np.array([self._key_numbers.get(key, -1) for key in present], np.int64)[codes]
            counts["unseen_key_rows"] += int(np.count_nonzero(row_keys < 0))
        added = {}
        for name, search in self.searches.items():
            if search.is_sparse:
                entries = sparse.read(batch, name)
                which = search.sparse_features(entries, row_keys)
                counts["unseen_feature_entries"] += int(np.count_nonzero(which < 0))
                column = sparse.like_column(batch, name, entries, _nullable(search.find(entries.values, which)))
            else:
                values, which = batch.values(name), None
                if row_keys is not None:
                    which = search.dense_features(row_keys if values.rows is None else row_keys[values.rows])
                column = buckets.like_arrow(batch.array(name), _nullable(search.find(values, which)))
            added[f"{name}_bucket"] = column
        return added


class ColumnSearch:
    """The boundaries of one column's features: one for each key, and for each entry of a sparse column."""

    def __init__(self, column: str, features: dict[tuple[int, str], Feature]) -> None:
        self.column, self.features = column, list(features.values())
        self.is_sparse = any(feature.absent for feature in self.features)
        self._names = {name: number for number, name in enumerate(dict.fromkeys(name for _, name in features))}
        pairs = np.array([key * len(self._names) + self._names[name] for key, name in features])
        self._order = np.argsort(pairs)
        self._pairs = pairs[self._order]
        self._flat: dict[pa.DataType, tuple[np.ndarray, np.ndarray]] = {}

    def dense_features(self, key_numbers: np.ndarray) -> np.ndarray:
        """For each key number, its position in `features`, or -1."""
        return self._lookup(key_numbers)

    def sparse_features(self, entries: sparse.Sparse, row_keys: np.ndarray | None) -> np.ndarray:
        """For each entry, its position in `features`, or -1."""
        named = [self._names.get(sparse.feature_name(self.column, index), -1) for index in entries.indices]
        numbers = np.array(named, np.int64)
        if row_keys is None:
            return self._lookup(numbers)[entries.codes]
        numbers = numbers[entries.codes]
        return self._lookup(np.where(numbers < 0, -1, row_keys[entries.rows] * len(self._names) + numbers))

    def find(self, values: Values, which: np.ndarray | None = None) -> np.ndarray:
        """Each value's bucket under the feature `which` (the only one if None); -1 for missing or no feature."""
        flat, offsets = self._comparable(values.type)
        if which is None:
            return buckets.search(values, flat)
        found = buckets.search_segments(values, flat, offsets[which], offsets[which + 1] * (which >= 0))
        found[which < 0] = -1
        return found

    def _lookup(self, pairs: np.ndarray) -> np.ndarray:
        at = np.minimum(self._pairs.searchsorted(pairs), len(self._pairs) - 1)
        return np.where(self._pairs[at] == pairs, self._order[at], -1)

    def _comparable(self, kind: pa.DataType) -> tuple[np.ndarray, np.ndarray]:
        if kind not in self._flat:
            parts = []
            with about(f"column {self.column!r}"):
                for feature in self.features:
                    own = types.from_name(feature.type)
                    parts.append(buckets.comparable(feature.values.astype(types.storage_dtype(own)), own, kind))
            self._flat[kind] = np.concatenate(parts), np.cumsum([0, *map(len, parts)])
        return self._flat[kind]


def _nullable(found: np.ndarray) -> pa.Array:
    return pa.array(found, mask=found < 0)
