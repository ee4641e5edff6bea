"""`Finder`: from keys and features to the rows of a `FeatureTable`."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns.matching import Matcher
from beam_quantiles.columns.types import ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.tables.feature_table import FeatureTable


class Finder:
    """Finds a table's rows by the texts of keys and the names of features.

    Every method gives -1 for what the table does not have.
    """

    def __init__(self, table: FeatureTable) -> None:
        self._key_codes = _codes_by_text(table.keys)
        self._matcher = Matcher(table.keys, table.key_types)
        self._feature_codes = _codes_by_text(table.features.field("name"))
        order, addresses, _ = segments.grouped(table.addresses)
        # An address above all others ends every search.
        self._addresses = np.append(addresses, np.iinfo(np.int64).max)
        self._rows = np.append(order, -1)

    def key_codes(self, texts: pa.Array, key_types: Sequence[ValueType] = ()) -> np.ndarray:
        """With their `key_types`, keys that have no equal here find one that they meet."""
        equals = _looked_up(texts, self._key_codes)
        return self._matcher.with_alike(equals, texts, key_types)

    def feature_codes(self, names: pa.Array) -> np.ndarray:
        return _looked_up(names, self._feature_codes)

    def rows(self, key_codes: Any, feature_codes: Any) -> np.ndarray:
        """The rows for codes that the two methods above gave. Either may be one code for all."""
        addresses = key_codes * len(self._feature_codes) + feature_codes
        addresses = np.where(feature_codes < 0, -1, addresses)
        nearest = self._addresses.searchsorted(addresses)
        return np.where(self._addresses[nearest] == addresses, self._rows[nearest], -1)

    def rows_of(self, other: FeatureTable, key_types: Sequence[ValueType] = ()) -> np.ndarray:
        """For each row of another table, the row here that has the same key and feature."""
        key_codes = self.key_codes(other.keys, key_types)[other.key_codes]
        feature_codes = self.feature_codes(other.features.field("name"))[other.feature_codes]
        return self.rows(key_codes, feature_codes)


def _as_list(texts: pa.Array) -> list[str]:
    """Several times as fast as `to_pylist`."""
    return texts.to_numpy(zero_copy_only=False).tolist()


def _codes_by_text(texts: pa.Array) -> dict[str, int]:
    return {text: code for code, text in enumerate(_as_list(texts))}


def _looked_up(texts: pa.Array, codes: dict[str, int]) -> np.ndarray:
    looked_up = map(codes.get, _as_list(texts), itertools.repeat(-1))
    return np.fromiter(looked_up, np.int64, len(texts))
