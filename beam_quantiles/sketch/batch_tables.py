"""The rows of a `SummaryTable` for one grouped batch: their labels, totals and counts."""

import dataclasses
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import features, types
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.grouping import Column, Grouping, LeftOut
from beam_quantiles.columns.types import ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences, categories
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable, entry_columns
from beam_quantiles.tables.declared import concat_columns
from beam_quantiles.tables.rows import TypeAndAccuracy


def of_segments(
    options: Options,
    grouping: Grouping,
    placed_columns: list[tuple[Place, Column]],
    kept: Entries,
    count: np.ndarray,
    total_weight: np.ndarray,
) -> SummaryTable:
    """A row for each segment of the columns, with the entries and totals that are given."""
    places = [place for place, _ in placed_columns]
    columns = [column for _, column in placed_columns]
    num_segments = [len(column.key) for column in columns]
    all_features, feature_codes = _features_of(places, columns)
    codes_by_type: dict[ValueType, int] = {}
    type_codes = [codes_by_type.setdefault(each.type, len(codes_by_type)) for each in columns]

    table = SummaryTable(
        keys=grouping.keys,
        key_types=grouping.key_types,
        key_codes=np.concatenate([column.key for column in columns], dtype=np.int32),
        features=all_features,
        feature_codes=feature_codes,
        positions=np.array([place.position for place in places], np.int32).repeat(num_segments),
        dtypes=[TypeAndAccuracy(each, options.epsilon, options.tails) for each in codes_by_type],
        dtype_codes=np.array(type_codes, np.int32).repeat(num_segments),
        count=count,
        total_weight=total_weight,
        **entry_columns(kept),
        **_further_counts(options, grouping, columns),
    )
    table.check_no_overflow()
    return table


def of_categories(options: Options, grouping: Grouping, place: Place) -> SummaryTable:
    column, found = grouping.categories(place.column)
    count = segments.sizes(column.offsets)
    with np.errstate(over="ignore"):
        total_weight = segments.sums(column.weights, column.offsets)
    with_repeats = Entries(column.offsets, column.values, column.weights)
    table = of_segments(options, grouping, [(place, column)], with_repeats, count, total_weight)
    epsilon = min(options.epsilon, options.category_epsilon)
    dtypes = [TypeAndAccuracy(types.CATEGORY, epsilon)]
    table = dataclasses.replace(
        table,
        categories=found.texts,
        category_types={place.column: found.type},
        dtypes=dtypes,
    )
    return categories.pruned(table)


def of_row_totals(options: Options, grouping: Grouping) -> SummaryTable:
    """For each key, all of its rows in the batch. See `absences`."""
    num_keys = len(grouping.keys)
    zeros = np.zeros(num_keys, np.int64)
    no_values = Entries(np.zeros(num_keys + 1, np.int64), np.empty(0, np.int64))
    column = Column(
        name="",
        type=types.NULL,
        entries=None,
        key=np.arange(num_keys),
        entry=zeros,
        offsets=no_values.offsets,
        values=no_values.values,
        weights=None,
        left_out=LeftOut(),
    )
    placed = absences.place_of_totals(), column
    return of_segments(options, grouping, [placed], no_values, grouping.rows, grouping.weight)


def _further_counts(options: Options, grouping: Grouping, columns: list[Column]) -> dict[str, Any]:
    """The table's totals beyond `count` and `total_weight`, as far as they are needed."""
    counts_by_column = []
    for column in columns:
        counts = column.left_out._asdict()
        if column.entries is None:
            counts["left_out_weight"] = None  # only the absence of a sparse entry needs it
            if options.columns is None:
                counts["rows_seen"] = grouping.rows
                counts["rows_seen_weight"] = grouping.weight if options.weight else None
        counts_by_column.append({name: each for name, each in counts.items() if each is not None})

    concatenated = {}
    for name in {name for counts in counts_by_column for name in counts}:
        parts = [
            counts[name] if name in counts else np.zeros(len(column.key), np.int64)
            for counts, column in zip(counts_by_column, columns, strict=True)
        ]
        concatenated[name] = concat_columns(parts)
    return concatenated


def _features_of(places: list[Place], columns: list[Column]) -> tuple[pa.Array, np.ndarray]:
    """The features of some columns, the dense ones first, and which of them each segment is of."""
    arrays = [features.of_places(places)]
    num_features = len(places)
    codes = []
    for number, column in enumerate(columns):
        if column.entries is None:
            codes.append(column.entry + number)
        else:
            codes.append(column.entry + num_features)
            arrays.append(column.entries)
            num_features += len(column.entries)
    return pa.concat_arrays(arrays), np.concatenate(codes, dtype=np.int32)
