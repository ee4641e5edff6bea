"""From batches of the user's rows to a `SummaryTable`.

A batch is first grouped into a *segment* of values for each key and feature. The short segments
are sorted and summarised all at once. A long one goes to a `Sketch` of its own, which rarely needs
to sort.
"""

import copy
import dataclasses
import functools
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import features, fields, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.feature_table import Dtype, concat_columns
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.grouping import Column, Grouping, LeftOut
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError, UsageError, about, warn
from beam_quantiles.kernels import segments, threads
from beam_quantiles.sketch import absences, categories, coverage, entries, moments
from beam_quantiles.sketch.entries import Entries
from beam_quantiles.sketch.merge import MergeBuffer, merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.single import LONG, Sketch
from beam_quantiles.sketch.table import SummaryTable, agreed_meaning, entry_columns

_VALUES_IN_A_TASK = 1 << 18  # of several columns, that one thread sorts together
_LARGE_WEIGHT = 1e307
# A sketch pays off only as it goes on, so at first it takes more to be long.
_FIRST_BATCH_FACTOR = 8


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
        self._sketches: dict[tuple[str, str], tuple[str, Place, Sketch]] = {}  # by key and name
        self._table = start  # all of those as one, kept until more is added
        self._types_by_column: dict[str, set[ValueType]] = {}
        self._total_weight = 0.0  # of all that is in the buffer
        self._not_yet_noted = start  # looking at it can wait until more is added

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds."""
        return self._buffer.nbytes + sum(sketch.nbytes for *_, sketch in self._sketches.values())

    def add(self, batch: Batch) -> Counter[str]:
        """Adds a batch. Returns what became of its rows and values, for the metrics."""
        options = self.options
        grouping = Grouping(batch, options.by, options.weight, options.special)
        places, text_columns = self._find_features(batch)
        with_categories = [place for place in places if self._is_categorical(batch, place.column)]
        categorical_columns = {*options.categorical, *(place.column for place in with_categories)}
        categorical = [self._count_categories(grouping, place) for place in with_categories]
        numeric_places = [place for place in places if place.column not in categorical_columns]
        numeric = self._summarise_in_threads(grouping, numeric_places, batch.num_rows)

        column_types = [pair for summarised in numeric for pair in summarised.column_types]
        all_are_dense = bool(column_types) and not any(each.may_be_sparse for each in numeric)
        parts = [summarised.table for summarised in numeric]
        if options.columns is None or not all_are_dense:
            parts.append(self._row_totals(grouping))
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
            self._table = _with_sketches(self._buffer.merged(), list(self._sketches.values()))
        return self._table

    def table_of(self, name: str) -> SummaryTable:
        """The rows of `table` for one feature, and the row totals."""
        table = self._table or self._buffer.merged()
        is_named = np.asarray(pc.equal(table.row_names, name))
        table = table.filter(is_named | absences.is_row_totals(table))
        if self._table:
            return table
        rows = [row for (_, own_name), row in self._sketches.items() if own_name == name]
        return _with_sketches(table, rows)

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

    def _find_features(self, batch: Batch) -> tuple[list[Place], dict[str, str]]:
        """The columns to summarise, and a sample of each that is left out as text."""
        options = self.options
        named_fields = [name for name in options.named_fields if fields.named(name, batch.names)]
        own_features = [name for name in named_fields if options.is_feature(name)]
        if own_features and options.absent == "zero":
            raise UsageError(
                f"absent='zero' is for the entries of a column, and {own_features[0]!r} is named "
                "on its own; name its column instead"
            )
        if self.options.columns is not None:
            return [Place(position, name) for position, name in enumerate(self.options.columns)], {}
        places = []
        text_columns = {}
        keys_and_weight = set(self.options.others)
        for position, name in enumerate(batch.names):
            if not isinstance(name, str):
                raise DataError(f"column names must be text, not {name!r}")
            if name in self.options.categorical:
                places.append(Place(position, name))
            elif name not in keys_and_weight and not batch.is_row_names(name):
                sample = None if self._is_categorical(batch, name) else batch.text_sample(name)
                if sample is None:
                    places.append(Place(position, name))
                else:
                    text_columns[name] = sample
        positions = {name: position for position, name in enumerate(batch.names)}
        for name in own_features:
            places.append(Place(positions[fields.column_of(name, positions)], name))
        return places, text_columns

    def _is_categorical(self, batch: Batch, name: str) -> bool:
        if name in self.options.categorical:
            return True
        return self.options.text_is_categorical and batch.holds_text(name)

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
            kept = entries.from_values(short.values, weights, short.offsets, epsilon, count, tails)

        table = self._table_of(grouping, placed_columns, kept, count, total_weight)
        if not kept.exact:
            amounts = table.amounts(short.values, count)
            table = table.carrying(moments.of_segments(amounts, short.weight, short.offsets))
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
            with about(f"column {place.column!r}"):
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

    def _count_categories(self, grouping: Grouping, place: Place) -> SummaryTable:
        column, found = grouping.categories(place.column)
        count = segments.sizes(column.offsets)
        with np.errstate(over="ignore"):
            total_weight = segments.sums(column.weights, column.offsets)
        with_repeats = Entries(column.offsets, column.values, column.weights)
        table = self._table_of(grouping, [(place, column)], with_repeats, count, total_weight)
        epsilon = min(self.options.epsilon, self.options.category_epsilon)
        dtypes = [Dtype(types.CATEGORY, epsilon)]
        table = dataclasses.replace(
            table,
            categories=found.texts,
            category_types={place.column: found.type},
            dtypes=dtypes,
        )
        return categories.pruned(table)

    def _row_totals(self, grouping: Grouping) -> SummaryTable:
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
        return self._table_of(grouping, [placed], no_values, grouping.rows, grouping.weight)

    def _table_of(
        self,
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
        options = self.options

        table = SummaryTable(
            keys=grouping.keys,
            key_types=grouping.key_types,
            key_codes=np.concatenate([column.key for column in columns], dtype=np.int32),
            features=all_features,
            feature_codes=feature_codes,
            positions=np.array([place.position for place in places], np.int32).repeat(num_segments),
            dtypes=[Dtype(each, options.epsilon, options.tails) for each in codes_by_type],
            dtype_codes=np.array(type_codes, np.int32).repeat(num_segments),
            count=count,
            total_weight=total_weight,
            **entry_columns(kept),
            **self._counts_of_absent(grouping, columns),
        )
        table.check_no_overflow()
        return table

    def _counts_of_absent(self, grouping: Grouping, columns: list[Column]) -> dict[str, Any]:
        """The table's columns that count what is not in its entries, as far as they are needed."""
        counts_by_column = []
        for column in columns:
            counts = column.left_out._asdict()
            if column.entries is None:
                counts["left_out_weight"] = None  # only the absence of a sparse entry needs it
                if self.options.columns is None:
                    counts["rows_seen"] = grouping.rows
                    counts["rows_seen_weight"] = grouping.weight if self.options.weight else None
            counts_by_column.append(
                {name: each for name, each in counts.items() if each is not None}
            )

        concatenated = {}
        for name in {name for counts in counts_by_column for name in counts}:
            parts = [
                counts[name] if name in counts else np.zeros(len(column.key), np.int64)
                for counts, column in zip(counts_by_column, columns, strict=True)
            ]
            concatenated[name] = concat_columns(parts)
        return concatenated


def _with_sketches(table: SummaryTable, rows: list[tuple[str, Place, Sketch]]) -> SummaryTable:
    if not rows:
        return table
    snapshots = ((key, place, sketch.snapshot()) for key, place, sketch in rows)
    return merge_tables([table, SummaryTable.from_snapshots(snapshots)])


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
