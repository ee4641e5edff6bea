"""The summaries of many keys, cut into the parts that users get: one for each key and block."""

import dataclasses
import functools
import itertools
import pickle
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import features
from beam_quantiles.columns.values import encoded
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.tables.rows import distinct


class Origin:
    """The summaries of many keys, each of whose rows lie together."""

    def __init__(self, options: Options, table: SummaryTable) -> None:
        self.options = options
        self.table = table

    def loose(self, rows: range) -> "Loose":
        """One key's rows. What all keys need is made for the first of them."""
        header, row_records, value_records = self._records
        key_texts, feature_tuples, category_texts = self._labels
        start, end = self.table.offsets[[rows.start, rows.stop]].tolist()
        categories = category_texts[start:end]
        return Loose(
            header,
            key_texts[rows.start],
            feature_tuples[rows.start : rows.stop],
            list(filter(None, categories)),
            row_records[rows.start : rows.stop].tobytes(),
            value_records[start:end].tobytes(),
        )

    @functools.cached_property
    def _records(self) -> tuple[bytes, np.ndarray, np.ndarray]:
        table = self.table
        row_records = _as_records(table.given("row") | {"sizes": table.sizes})
        value_records = _as_records(table.given("value"))
        no_rows = table.slice(0, 0).compacted()
        layouts = row_records.dtype, value_records.dtype
        return pickle.dumps((self.options, no_rows, *layouts)), row_records, value_records

    @functools.cached_property
    def _labels(self) -> tuple[list[str], list[tuple[Any, ...]], list[str | None]]:
        """The key and the feature of each row, and each value's category if there are any."""
        table = self.table
        fields = [field.to_pylist() for field in table.features.flatten()]
        feature_tuples = list(zip(*fields, strict=True))
        categories = []
        if len(table.categories):
            is_number = ~table.is_categorical.repeat(table.sizes)
            categories = table.categories.take(pa.array(table.values, mask=is_number)).to_pylist()
        row_features = list(map(feature_tuples.__getitem__, table.feature_codes.tolist()))
        return table.row_keys.to_pylist(), row_features, categories


class Cut(NamedTuple):
    """One key's rows of those."""

    origin: Origin
    rows: range


class Loose(NamedTuple):
    """A `Cut` as it travels between a job's steps. A table of its own would cost milliseconds."""

    origin: bytes  # the options, a table without rows, and the layouts of the records
    key: str
    features: list[tuple[Any, ...]]
    categories: list[str]
    row_records: bytes
    value_records: bytes


def cuts_of(options: Options, table: SummaryTable) -> tuple[list[Cut], SummaryTable]:
    """One for each key that is one part, and the rows of the other keys."""
    is_one_part = absences.is_one_part(table)
    whole_keys = absences.with_missing(table.filter(is_one_part))
    order, _, offsets = segments.grouped(whole_keys.key_codes)
    origin = Origin(options, whole_keys.take(order))
    cuts = [Cut(origin, range(*span)) for span in itertools.pairwise(offsets.tolist())]
    return cuts, table.filter(~is_one_part)


def joined(parts: Sequence[Any]) -> tuple[Options, SummaryTable]:
    """Of `Cut`s or of `Loose` parts, that have the same origin."""
    if isinstance(parts[0], Loose):
        options, table = _table_of(parts)
    else:
        origin = parts[0].origin
        starts, stops = np.array([(cut.rows.start, cut.rows.stop) for cut in parts]).T
        options, table = origin.options, origin.table.take(segments.ranges(starts, stops - starts))
    return options, merge_tables([table.compacted()])


def tables_of(parts: Iterable[Loose]) -> list[SummaryTable]:
    """One for those of each origin. Their rows are yet to be merged."""
    by_origin: dict[bytes, list[Loose]] = {}
    for part in parts:
        by_origin.setdefault(part.origin, []).append(part)
    return [table for _, table in map(_table_of, by_origin.values())]


def in_blocks(options: Options, table: SummaryTable) -> Iterator[tuple[Options, SummaryTable]]:
    """A part for each key and block of features."""
    for _, of_one_key in table.split(table.key_codes):
        for part in absences.in_parts(of_one_key.compacted()):
            columns = absences.source_columns(part)
            if not columns:
                continue
            # Named columns say that the part does not speak for the others.
            is_whole = len(part) == len(of_one_key)
            yield options if is_whole else options.of_part(columns), part


def _as_records(columns: dict[str, np.ndarray]) -> np.ndarray:
    layout = [(name, column.dtype, column.shape[1:]) for name, column in columns.items()]
    records = np.empty(max(map(len, columns.values()), default=0), layout)
    for name, column in columns.items():
        records[name] = column
    return records


def _as_columns(pieces: Sequence[bytes], layout: Any) -> dict[str, np.ndarray]:
    if not layout.itemsize:
        return {}
    records = np.frombuffer(b"".join(pieces), layout)
    return {name: records[name].copy() for name in layout.names}


def _table_of(parts: Sequence[Loose]) -> tuple[Options, SummaryTable]:
    options, no_rows, row_layout, value_layout = pickle.loads(parts[0].origin)
    _, key_texts, all_features, all_categories, row_records, value_records = zip(
        *parts, strict=True
    )
    columns: dict[str, Any] = _as_columns(row_records, row_layout)
    columns |= _as_columns(value_records, value_layout)
    columns["offsets"] = segments.offsets_of(columns.pop("sizes"))

    columns["keys"], key_codes = encoded(pa.array(key_texts))
    columns["key_codes"] = key_codes.repeat(list(map(len, all_features)))
    row_features = pa.array(itertools.chain.from_iterable(all_features), features.FEATURE)
    columns["features"], columns["feature_codes"] = distinct([row_features])
    defaults = SummaryTable.declared("row") | SummaryTable.declared("value")
    table = dataclasses.replace(no_rows, **defaults | columns)

    categories = list(itertools.chain.from_iterable(all_categories))
    return options, table._with_categories(*encoded(pa.array(categories))) if categories else table
