"""What each row of a table is of: its key, feature and type, as codes into lists of those."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import features
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.types import ValueType
from beam_quantiles.columns.values import encoded
from beam_quantiles.kernels import segments

NO_TEXTS = pa.array([], pa.string())


class TypeAndAccuracy(NamedTuple):
    """The type of a row's values and, for a summary, the accuracy that it promises."""

    type: ValueType
    epsilon: float = 0.0
    tails: float = 1.0


class Labels(TypedDict):
    """The fields that say which key and feature each row is of. `FeatureTable` describes them."""

    keys: pa.Array
    features: pa.Array
    dtypes: Sequence[TypeAndAccuracy]
    key_codes: np.ndarray
    feature_codes: np.ndarray
    dtype_codes: np.ndarray
    positions: np.ndarray
    key_types: Sequence[ValueType]
    categories: pa.Array
    category_types: dict[str, ValueType]
    text_columns: dict[str, str]


def labels_of(rows: Sequence[tuple[str, Place, TypeAndAccuracy]]) -> Labels:
    """A table's `labels`, from the key, place and dtype of each row as Python objects."""
    encoded_keys = pa.array([key for key, _, _ in rows], pa.string()).dictionary_encode()
    places = [place for _, place, _ in rows]
    distinct_features, feature_codes = distinct([features.of_places(places)])
    codes_by_dtype: dict[TypeAndAccuracy, int] = {}
    dtype_codes = [codes_by_dtype.setdefault(dtype, len(codes_by_dtype)) for _, _, dtype in rows]
    return Labels(
        keys=encoded_keys.dictionary,
        features=distinct_features,
        dtypes=list(codes_by_dtype),
        key_codes=np.array(encoded_keys.indices, np.int32),
        feature_codes=np.array(feature_codes, np.int32),
        dtype_codes=np.array(dtype_codes, np.int32),
        positions=np.array([place.position for place in places], np.int32),
        key_types=(),
        categories=NO_TEXTS,
        category_types={},
        text_columns={},
    )


def distinct(arrays: list[pa.Array]) -> tuple[pa.Array, np.ndarray]:
    """The distinct keys, categories or features of some arrays, and which each item is."""
    items = pa.concat_arrays(arrays)
    if items.type != features.FEATURE:
        return encoded(items)
    _, codes = encoded(items.field("name"))
    # Codes are given in the order of first appearance.
    first_of_each = np.flatnonzero(segments.run_starts(np.maximum.accumulate(codes)))
    return items.take(first_of_each), codes


def united(arrays: list[pa.Array], codes: list[np.ndarray]) -> tuple[pa.Array, np.ndarray]:
    """One array of items and one of codes, from codes that each point into their own array."""
    # Slices of one table share their arrays, which then count once.
    arrays_by_id = {id(array): array for array in arrays}
    if len(arrays_by_id) == 1:
        return arrays[0], np.concatenate(codes)
    items, new_codes = distinct(list(arrays_by_id.values()))
    starts = itertools.accumulate(map(len, arrays_by_id.values()), initial=0)
    start_by_id = dict(zip(arrays_by_id, starts, strict=False))
    recoded = [
        new_codes[start_by_id[id(array)] :][old_codes]
        for array, old_codes in zip(arrays, codes, strict=True)
    ]
    return items, np.concatenate(recoded, dtype=np.int32)
