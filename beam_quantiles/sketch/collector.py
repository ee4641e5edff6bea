"""From batches of the user's rows to a `SummaryTable`.

A batch is first grouped into a *segment* of values for each key and feature. The short segments
are sorted and summarised all at once. A long one goes to a `Sketch` of its own, which rarely needs
to sort.
"""

import copy
import dataclasses
import functools
from collections import Counter
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import features, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.grouping import Column, Grouping
from beam_quantiles.columns.keys import Factorized
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import about_column, warn
from beam_quantiles.kernels import segments, threads
from beam_quantiles.sketch import (
    absences,
    batch_tables,
    coverage,
    entries,
    feature_columns,
    thinning,
)
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.merge import MergeBuffer, merge_tables, thinned
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.sketch import LONG, Sketch
from beam_quantiles.sketch.table import SummaryTable, agreed_meaning

_VALUES_IN_A_TASK = 1 << 18  # of several columns, that one thread sorts together
# Where a gap holds fewer values, it is cheaper to thin them once several batches are merged.
_WORTH_THINNING = 4
_LARGE_WEIGHT = 1e307
# A sketch pays off only as it goes on, so at first it takes more to be long.
_FIRST_BATCH_FACTOR = 8


_SketchRow = tuple[str, Place, Sketch]  # a key, a feature, and the summary of its long segments


class _Summarised(NamedTuple):
    """What one thread made of some of a batch's columns."""

    table: SummaryTable
    column_types: list[tuple[str, ValueType]]
    may_be_sparse: bool  # a column is, or has only nulls and so may be in other rows
    num_values: int  # also those that went to sketches


class Collector:
    """Summaries that batches, and other summaries, keep being added to."""

    def __init__(
        self,
        options: Options,
        start: SummaryTable | None = None,
        long_segment: float = LONG,
    ) -> None:
        """
        Args:
            options: What is to be summarised.
            start: Summaries to go on from, with one row for each key and feature.
            long_segment: The number of values from which a segment gets a sketch.
        """
        self.options = options
        self._long_segment = long_segment
        self._buffer = MergeBuffer([] if start is None else [start])
        self._sketches: dict[tuple[str, str], _SketchRow] = {}  # by key and name
        self._table = start  # all of those as one, kept until more is added
        self._types_by_column: dict[str, set[ValueType]] = {}
        self._total_weight = 0.0  # of all that is in the buffer
        self._not_yet_noted = start  # looking at it can wait until more is added

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds."""
        return self._buffer.nbytes + sum(sketch.nbytes for *_, sketch in self._sketches.values())

    def add(self, batch: Batch, row_keys: Factorized | None = None) -> Counter[str]:
        """Adds a batch. Returns what became of its rows and values, for the metrics.

        `row_keys` take the place of those in its `by` columns.
        """
        options = self.options
        grouping = Grouping(batch, options.by, options.weight, options.special, row_keys)
        places, text_columns = feature_columns.find(options, batch)
        with_categories = [
            place
            for place in places
            if feature_columns.is_categorical(options, batch, place.column)
        ]
        categorical_columns = {*options.categorical, *(place.column for place in with_categories)}
        categorical = [
            batch_tables.of_categories(options, grouping, place) for place in with_categories
        ]
        numeric_places = [place for place in places if place.column not in categorical_columns]
        numeric = self._summarise_in_threads(grouping, numeric_places, batch.num_rows)

        column_types = [pair for summarised in numeric for pair in summarised.column_types]
        all_are_dense = bool(column_types) and not any(each.may_be_sparse for each in numeric)
        parts = [summarised.table for summarised in numeric]
        if options.columns is None or not all_are_dense:
            parts.append(batch_tables.of_row_totals(options, grouping))
        parts += categorical
        features.check_names_differ([part.features for part in parts])
        table = SummaryTable.concat(parts)
        table = dataclasses.replace(table, text_columns=text_columns | table.text_columns)
        if batch.num_rows:
            table = dataclasses.replace(table, meaning=options.meaning(table))
        self._queue(table, column_types + [(name, types.CATEGORY) for name in categorical_columns])
        if options.absent == "zero" and all_are_dense:
            warn_of_absent()

        counts = self._count_rows(batch, grouping)
        counts["values_used"] = sum(summarised.num_values for summarised in numeric)
        counts["values_used"] += sum(int(part.count.sum()) for part in categorical)
        counts["values_missing"] = int(table.missing.sum())
        return counts

    def merge(self, other: SummaryTable) -> None:
        """Adds other summaries, with one row for each key and feature."""
        self._queue(other, _column_types(other))

    def table(self) -> SummaryTable:
        """All that was added."""
        if self._table is None:
            self._table = thinned(self.part())
        return self._table

    def part(self) -> SummaryTable:
        """The same, for a merge with others: rows that would hardly shrink are left exact."""
        return _with_sketches(self._buffer.merged(), list(self._sketches.values()))

    def table_of(self, name: str) -> SummaryTable:
        """The rows of `table` for one feature, and the row totals."""
        table = self._table or self._buffer.merged()
        is_named = np.asarray(pc.equal(table.row_names, name))
        table = absences.selected(table, is_named)
        if self._table:
            return table
        rows = [row for (_, own_name), row in self._sketches.items() if own_name == name]
        return thinned(_with_sketches(table, rows))

    def copy(self) -> "Collector":
        """One that can be added to while this stays as it is. No values are copied."""
        copied = copy.copy(self)
        copied._buffer = self._buffer.copy()
        copied._sketches = {
            address: (key, place, sketch.copy())
            for address, (key, place, sketch) in self._sketches.items()
        }
        copied._types_by_column = {name: set(seen) for name, seen in self._types_by_column.items()}
        return copied

    def check_mergeable(self) -> None:
        """Raises now what merging all that waits would raise later.

        It merges only if that could happen.
        """
        agreed_meaning(self._buffer.parts)
        coverage.union(part.coverage for part in self._buffer.parts).check_no_overlap()
        has_mixed_types = any(
            len(seen - {types.NULL}) > 1 for seen in self._types_by_column.values()
        )
        names_may_collide = any(name.endswith("]") for name in self._types_by_column)
        sketches_weight = sum(sketch.total_weight for *_, sketch in self._sketches.values())
        weight_may_overflow = self._total_weight + sketches_weight > _LARGE_WEIGHT
        if has_mixed_types or names_may_collide or weight_may_overflow:
            self.table()

    @property
    def _shortest_long_segment(self) -> float:
        is_first_batch = not self._types_by_column
        return self._long_segment * (_FIRST_BATCH_FACTOR if is_first_batch else 1)

    def _queue(self, part: SummaryTable, column_types: list[tuple[str, ValueType]]) -> None:
        if self._not_yet_noted is not None:
            self._take_note(self._not_yet_noted, _column_types(self._not_yet_noted))
            self._not_yet_noted = None
        self._buffer.add(part)
        self._table = None
        has_a_new_type = self._take_note(part, column_types)
        if has_a_new_type:
            # If the types do not go together, the error comes now, while the input that brought
            # it is known.
            self.table()

    def _take_note(self, part: SummaryTable, column_types: list[tuple[str, ValueType]]) -> bool:
        """Notes a part's weight and types. Says whether a known column has come in a new type."""
        with np.errstate(over="ignore"):
            self._total_weight += float(part.total_weight.sum())
        text_types = [(name, types.TEXT) for name in part.text_columns]
        has_a_new_type = False
        for name, value_type in column_types + text_types:
            seen = self._types_by_column.setdefault(name, {value_type})
            has_a_new_type |= value_type not in seen
            seen.add(value_type)
        return has_a_new_type

    def _count_rows(self, batch: Batch, grouping: Grouping) -> Counter[str]:
        used = int(grouping.rows.sum())
        weightless = 0
        if self.options.weight:
            weightless = int(np.count_nonzero(batch.floats(self.options.weight) == 0))
        return Counter(
            rows_used=used,
            zero_weight_rows=weightless,
            invalid_weight_rows=batch.num_rows - used - weightless,
        )

    def _summarise_in_threads(
        self,
        grouping: Grouping,
        places: list[Place],
        num_rows: int,
    ) -> list[_Summarised]:
        step = max(_VALUES_IN_A_TASK // max(num_rows, 1), 1)
        if len(grouping.keys) == 1 and num_rows >= self._shortest_long_segment:
            # The values go to sketches, and a task keeps nothing of them.
            step = max(step, len(places) // pa.cpu_count())
        tasks = [places[first : first + step] for first in range(0, len(places), step)]
        return threads.each(functools.partial(self._summarise, grouping), tasks, num_rows)

    def _summarise(self, grouping: Grouping, places: list[Place]) -> _Summarised:
        placed_columns: list[tuple[Place, Column]] = []
        text_columns: dict[str, str] = {}
        for place in places:
            columns, text_entries = grouping.columns(place.column, self.options.named_fields)
            placed_columns += [(place, column) for column in columns]
            text_columns |= text_entries
        if not placed_columns:
            table = dataclasses.replace(SummaryTable.empty(), text_columns=text_columns)
            return _Summarised(table, [], may_be_sparse=False, num_values=0)

        short = entries.concat(
            [self._without_long_segments(grouping, *placed) for placed in placed_columns]
        )
        # These totals are of the short segments alone. A long one's `Sketch` keeps its own.
        count = segments.sizes(short.offsets)
        with np.errstate(over="ignore"):
            total_weight = segments.sums(short.weight, short.offsets)
        kept = Entries(short.offsets, short.values)
        if len(short.values):
            weights = None if short.weight is None else short.weight.copy()
            epsilon = self.options.epsilon
            tails = self.options.tails
            kept = thinning.from_values(
                short.values,
                weights,
                short.offsets,
                epsilon,
                count,
                tails,
                fewest_dropped=_WORTH_THINNING,
            )

        table = batch_tables.of_segments(
            self.options, grouping, placed_columns, kept, count, total_weight
        )
        if not kept.exact:
            table = table.carrying(table.moments_of(short))
        columns = [column for _, column in placed_columns]
        return _Summarised(
            dataclasses.replace(table, text_columns=text_columns),
            column_types=[(column.name, column.type) for column in columns],
            may_be_sparse=any(
                column.entries is not None or column.type == types.NULL for column in columns
            ),
            num_values=sum(len(column.values) for column in columns),
        )

    def _without_long_segments(self, grouping: Grouping, place: Place, column: Column) -> Entries:
        """Gives the long segments to sketches. Returns the others as sort keys, still unsorted."""
        sizes = segments.sizes(column.offsets)
        long_segments = np.flatnonzero(sizes >= self._shortest_long_segment)
        if not len(long_segments):
            return Entries(column.offsets, types.to_sort_keys(column.values), column.weights)

        places = [place] * len(long_segments)
        if column.entries is not None:
            sparse_features = column.entries.take(column.entry[long_segments])
            places = features.places(sparse_features, np.full(len(long_segments), place.position))
        keys = grouping.key_texts[column.key[long_segments]].tolist()
        for segment, key, feature_place in zip(long_segments, keys, places, strict=True):
            span = np.s_[column.offsets[segment] : column.offsets[segment + 1]]
            weights = None if column.weights is None else column.weights[span]
            sketch = self._sketch_of(key, feature_place)
            with about_column(place.column):
                sketch.add(column.values[span], column.type, weights)
            if sketch.epsilon < 1e-5 and sketch.nbytes > 32 << 20:
                warn_of_size(sketch.epsilon)

        sizes[long_segments] = 0
        rest = segments.ranges(column.offsets[:-1], sizes)
        weights = None if column.weights is None else column.weights[rest]
        return Entries(segments.offsets_of(sizes), types.to_sort_keys(column.values[rest]), weights)

    def _sketch_of(self, key: str, place: Place) -> Sketch:
        if (key, place.name) not in self._sketches:
            sketch = Sketch(self.options.epsilon, tails=self.options.tails)
            self._sketches[key, place.name] = key, place, sketch
        *_, sketch = self._sketches[key, place.name]
        return sketch


def _with_sketches(table: SummaryTable, rows: list[_SketchRow]) -> SummaryTable:
    if not rows:
        return table
    snapshots = ((key, place, sketch.snapshot()) for key, place, sketch in rows)
    return merge_tables([table, SummaryTable.from_snapshots(snapshots)])


def _column_types(table: SummaryTable) -> list[tuple[str, ValueType]]:
    """Each of the user's columns, with each type that its rows have."""
    num_dtypes = max(len(table.dtypes), 1)
    pairs, _ = segments.renumbered(
        table.feature_codes.astype(np.int64) * num_dtypes + table.dtype_codes
    )
    feature_codes, dtype_codes = np.divmod(pairs, num_dtypes)
    columns = table.features.field("column").take(feature_codes).to_pylist()
    distinct = set(zip(columns, dtype_codes.tolist(), strict=True))
    return [(column, table.dtypes[code].type) for column, code in distinct]


def warn_of_size(epsilon: float) -> None:
    warn(
        f"at epsilon {epsilon:g} a summary may keep millions of values in memory; "
        "--exact (exact=True) with the default epsilon has no error, and needs little"
    )


def warn_of_absent() -> None:
    warn(
        "absent='zero' has no effect, as no column is sparse; to make one so, hold its entries in "
        "a dict, a map or a JSON object, or use LibSVM"
    )
