"""A table with a row for each key and feature: the layout that summaries and results share.

Each row has some numbers and a list of values. The lists lie end to end in `values`, and row i
has `values[offsets[i] : offsets[i + 1]]`. Values are held as sort keys (see
`types.to_sort_keys`), so that rows of all types share one int64 array.

A subclass declares its own columns (see `declared.py`), and this class selects, concatenates and
packs them. No array of a table is ever changed.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles import kernels
from beam_quantiles.columns import features, keys, types
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.types import ValueType
from beam_quantiles.kernels import segments
from beam_quantiles.tables import wire
from beam_quantiles.tables.declared import concat_columns, is_given, per_row, per_value
from beam_quantiles.tables.rows import NO_TEXTS, Labels, TypeAndAccuracy, labels_of, united

_CHUNK_VALUES = 1 << 19  # that are worked on at once
_WORTH_COMPRESSING = 1_024  # values. A byte that is shuffled costs more than one that is compressed
_ROW_OVERHEAD = 2  # a row costs about as much work as so many values
_TABLE_TYPES: dict[str, type["FeatureTable"]] = {}


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class FeatureTable(wire.Packable):
    """Rows that each belong to a key and a feature.

    Attributes:
        keys: The distinct keys, as JSON. Some may have no row.
        features: The distinct features, as `features.FEATURE`. Some may have no row.
        dtypes: The types that rows have.
        key_codes: For each row, the position of its key in `keys`.
        feature_codes: Likewise, in `features`.
        dtype_codes: Likewise, in `dtypes`.
        positions: For each row, the position of its feature's column in the user's table.
        offsets: Where each row's values start, and where the last row's end.
        values: Sort keys; for a categorical row, positions in `categories`.
        key_types: The type of each key column, where they are known.
        categories: The distinct categories, written as keys are.
        category_types: The type of each categorical column, where it is known.
        text_columns: The columns that were left out as text, each with one of its values.
    """

    keys: pa.Array
    features: pa.Array
    dtypes: Sequence[TypeAndAccuracy]
    offsets: np.ndarray
    key_codes: np.ndarray = per_row(dtype=np.int32)
    feature_codes: np.ndarray = per_row(dtype=np.int32)
    dtype_codes: np.ndarray = per_row(dtype=np.int32)
    positions: np.ndarray = per_row(dtype=np.int32)
    values: np.ndarray = per_value()
    key_types: Sequence[ValueType] = ()
    categories: pa.Array = dataclasses.field(default_factory=lambda: NO_TEXTS)
    category_types: dict[str, ValueType] = dataclasses.field(default_factory=dict)
    text_columns: dict[str, str] = dataclasses.field(default_factory=dict)

    def __init_subclass__(cls) -> None:
        _TABLE_TYPES[cls.__name__] = cls

    def __post_init__(self) -> None:
        """Gives the default columns this table's length."""
        fields = vars(self)
        for per, length in (("row", len(self)), ("value", int(self.offsets[-1]))):
            for name, default in self.declared(per).items():
                if not is_given(fields[name]):
                    fields[name] = default[:length]

    @classmethod
    @functools.cache
    def empty(cls) -> Self:
        """A table without rows."""
        return cls(**labels_of([]), offsets=np.zeros(1, np.int64), values=np.empty(0, np.int64))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @property
    def labels(self) -> Labels:
        """The fields that say what each row is of, for another table with the same rows."""
        return Labels(
            keys=self.keys,
            features=self.features,
            dtypes=self.dtypes,
            key_codes=self.key_codes,
            feature_codes=self.feature_codes,
            dtype_codes=self.dtype_codes,
            positions=self.positions,
            key_types=self.key_types,
            categories=self.categories,
            category_types=self.category_types,
            text_columns=self.text_columns,
        )

    @property
    def sizes(self) -> np.ndarray:
        """The number of values in each row."""
        return segments.sizes(self.offsets)

    @property
    def row_keys(self) -> pa.Array:
        """The text of each row's key."""
        return self.keys.take(self.key_codes)

    @property
    def row_names(self) -> pa.Array:
        """The name of each row's feature."""
        return self.features.field("name").take(self.feature_codes)

    @property
    def row_columns(self) -> pa.Array:
        """The name of the user's column that each row's feature comes from."""
        return self.features.field("column").take(self.feature_codes)

    @property
    def is_sparse(self) -> np.ndarray:
        """For each row, whether its feature is an entry of a sparse column."""
        has_entry = np.asarray(self.features.field("entry").is_valid())
        return has_entry[self.feature_codes]

    @property
    def is_categorical(self) -> np.ndarray:
        """For each row, whether its values are categories."""
        is_category = np.array([dtype.type == types.CATEGORY for dtype in self.dtypes], bool)
        return is_category[self.dtype_codes]

    @property
    def addresses(self) -> np.ndarray:
        """For each row, a number that only the rows of the same key and feature share."""
        return self.key_codes.astype(np.int64) * len(self.features) + self.feature_codes

    @property
    def nbytes(self) -> int:
        """Roughly the memory that it holds."""
        columns = [self.offsets, *self.given("row").values(), *self.given("value").values()]
        texts = 20 * (len(self.keys) + len(self.categories)) + 50 * len(self.features)
        return sum(column.nbytes for column in columns) + texts + 10_000

    def feature_names(self, rows: np.ndarray | None = None) -> list[str]:
        """The distinct features under any key, in order. `rows` is a mask of those to look at."""
        labels = self.labels
        labels["key_codes"] = np.zeros(len(self), np.int32)
        as_one_key = FeatureTable(**labels, offsets=np.zeros(len(self) + 1, np.int64))
        if rows is not None:
            as_one_key = as_one_key.filter(rows)
        return as_one_key.ordered().row_names.unique().to_pylist()

    def is_from(self, columns: Sequence[str]) -> np.ndarray:
        """For each row, whether its feature comes from one of these columns, or is so named."""
        names = pa.array(columns, pa.string())
        is_of_column = pc.is_in(self.features.field("column"), names)
        is_wanted = pc.or_(is_of_column, pc.is_in(self.features.field("name"), names))
        return np.asarray(is_wanted)[self.feature_codes]

    def places(self) -> list[Place]:
        """Where each row's feature is in the user's table."""
        return features.places(self.features.take(self.feature_codes), self.positions)

    def by_type(self) -> Iterator[tuple[ValueType, np.ndarray]]:
        """Each type that some row has, with a mask of its rows."""
        for code in np.flatnonzero(np.bincount(self.dtype_codes)).tolist():
            yield self.dtypes[code].type, self.dtype_codes == code

    def rests(self, sort_keys: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
        """What rounding takes from the `amounts`, as `ValueType.rests`."""
        rests = None
        for value_type, rows in self.by_type():
            if value_type.storage_dtype.kind == "f":
                continue
            has_type = rows.repeat(sizes)
            of_type = value_type.rests(value_type.from_sort_keys(sort_keys[has_type]))
            if of_type is not None:
                rests = np.zeros(len(sort_keys)) if rests is None else rests
                rests[has_type] = of_type
        return rests

    def amounts(self, sort_keys: np.ndarray, sizes: np.ndarray | int) -> np.ndarray:
        """Some sort keys of each row as `ValueType.amounts`. `sizes` says how many a row has."""
        amounts = np.zeros(len(sort_keys))
        for value_type, rows in self.by_type():
            if rows.all():
                return value_type.amounts(value_type.from_sort_keys(sort_keys), copy=False)
            has_type = rows.repeat(sizes)
            stored = value_type.from_sort_keys(sort_keys[has_type])
            amounts[has_type] = value_type.amounts(stored, copy=False)
        return amounts

    def take(self, rows: np.ndarray) -> Self:
        """These rows, in this order."""
        is_a_range = (
            len(rows) and rows[-1] - rows[0] == len(rows) - 1 and (rows[1:] > rows[:-1]).all()
        )
        if is_a_range:
            return self.slice(rows[0], rows[-1] + 1)
        starts = self.offsets[rows]
        offsets = segments.offsets_of(self.offsets[rows + 1] - starts)
        gather = kernels.choose(0).gather
        return self._selected(offsets, rows, lambda column: gather(column, starts, offsets))

    def filter(self, mask: np.ndarray) -> Self:
        """The rows where the mask is true."""
        return self if mask.all() else self.take(np.flatnonzero(mask))

    def slice(self, start: int, end: int) -> Self:
        """The rows from `start` up to `end`, without a copy."""
        offsets = self.offsets[start : end + 1]
        first_value = offsets[0]
        end_value = offsets[-1]
        return self._selected(
            offsets - first_value,
            np.s_[start:end],
            lambda column: column[first_value:end_value],
        )

    def without(self, *names: str) -> Self:
        """The table with these columns at their defaults."""
        defaults: dict[str, Any] = self.declared("row") | self.declared("value")
        return dataclasses.replace(self, **{name: defaults[name] for name in names})

    def chunks(self) -> Iterator[Self]:
        """Slices of some megabytes each. There is always one."""
        work_before_row = self.offsets + _ROW_OVERHEAD * np.arange(len(self) + 1)
        for start, end in segments.chunks(work_before_row, _CHUNK_VALUES):
            yield self.slice(start, end)

    def split(self, codes: np.ndarray) -> Iterator[tuple[int, Self]]:
        """Each distinct code, with the rows that have it."""
        order, distinct_codes, offsets = segments.grouped(codes)
        spans = itertools.pairwise(offsets.tolist())
        for code, (start, end) in zip(distinct_codes.tolist(), spans, strict=True):
            yield code, self.take(order[start:end])

    def ordered(self, key_ranks: np.ndarray | None = None) -> Self:
        """The table with each key's rows together, in the order of the user's columns.

        Args:
            key_ranks: The place of each of `keys` in the result. By default they stay in order.
        """
        feature_ranks = features.ranks(self.features)
        place_codes = self.positions.astype(np.int64) * len(feature_ranks)
        place_codes += feature_ranks[self.feature_codes]
        _, place_ranks = segments.renumbered(place_codes)

        row_key_ranks = self.key_codes if key_ranks is None else key_ranks[self.key_codes]
        ranks = row_key_ranks.astype(np.int64) * (place_ranks.max(initial=0) + 1) + place_ranks
        if (ranks[1:] >= ranks[:-1]).all():
            return self
        order, _, _ = segments.grouped(ranks)
        return self.take(order)

    def sorted_by_key(self, num_key_columns: int) -> Self:
        """`ordered`, with the keys as users see them listed."""
        return self.ordered(keys.ranks(self.keys, num_key_columns))

    def compacted(self) -> Self:
        """The table without the keys, features and categories that no row has."""
        used_keys, key_codes = segments.renumbered(self.key_codes)
        used_features, feature_codes = segments.renumbered(self.feature_codes)
        table = dataclasses.replace(
            self,
            keys=self.keys.take(used_keys),
            key_codes=key_codes,
            features=self.features.take(used_features),
            feature_codes=feature_codes,
        )
        if not len(self.categories):
            return table
        used_categories, category_codes = segments.renumbered(self._category_codes())
        return table._with_categories(self.categories.take(used_categories), category_codes)

    @classmethod
    def concat(cls, tables: Sequence[Self]) -> Self:
        """The rows of all the tables, one table after another."""
        if len(tables) < 2:
            return tables[0] if tables else cls.empty()

        columns: dict[str, Any] = {}
        for name in (*cls.declared("row"), *cls.declared("value")):
            parts = [getattr(table, name) for table in tables]
            if any(map(is_given, parts)) and not name.endswith("_codes"):
                columns[name] = concat_columns(parts)

        all_keys, key_codes = united(
            [table.keys for table in tables],
            [table.key_codes for table in tables],
        )
        all_features, feature_codes = united(
            [table.features for table in tables],
            [table.feature_codes for table in tables],
        )
        all_dtypes, dtype_codes = _united_dtypes(tables)
        text_columns: dict[str, str] = {}
        for table in reversed(tables):
            text_columns |= table.text_columns

        whole = cls(
            keys=all_keys,
            key_codes=key_codes,
            features=all_features,
            feature_codes=feature_codes,
            dtypes=all_dtypes,
            dtype_codes=dtype_codes,
            offsets=segments.offsets_of(np.concatenate([table.sizes for table in tables])),
            key_types=functools.reduce(keys.common_types, (table.key_types for table in tables)),
            category_types=_common_category_types(tables),
            text_columns=text_columns,
            **columns,
            **cls._concat_notes(tables),
        )
        with_categories = [table for table in tables if len(table.categories)]
        if not with_categories:
            return whole
        all_categories, category_codes = united(
            [table.categories for table in with_categories],
            [table._category_codes() for table in with_categories],
        )
        return whole._with_categories(all_categories, category_codes)

    def pack(self) -> bytes:
        table = self.compacted()
        arrays = {"keys": table.keys, "features": table.features, "sizes": table.sizes}
        arrays |= table.given("row") | table.given("value")
        if len(table.categories):
            arrays["categories"] = table.categories
        header = {
            "type": type(table).__name__,
            "dtypes": [(dtype.type.name, *dtype[1:]) for dtype in table.dtypes],
            "key_types": [key_type.name for key_type in table.key_types],
            "category_types": {name: each.name for name, each in table.category_types.items()},
            "text_columns": table.text_columns,
            "notes": table._notes_as_json(),
        }
        if len(table.values) < _WORTH_COMPRESSING and not table.is_sparse.any():
            return wire.pack(arrays, header)
        arrays["planes"] = wire.in_planes(arrays.pop("values"))
        return wire.pack(arrays, header, "zstd")

    @classmethod
    def unpack(cls, data: bytes) -> Self:
        """A table of the type that was packed, which may be a subclass of this one."""
        arrays, header = wire.unpack(data)
        if "planes" in arrays:
            arrays["values"] = wire.from_planes(arrays.pop("planes"))
        table_type = _TABLE_TYPES[header["type"]]
        table = table_type(
            offsets=segments.offsets_of(arrays.pop("sizes")),
            dtypes=[
                TypeAndAccuracy(ValueType.named(name), *limits)
                for name, *limits in header["dtypes"]
            ],
            key_types=[ValueType.of_labels_named(name) for name in header["key_types"]],
            category_types={
                column: ValueType.of_labels_named(name)
                for column, name in header["category_types"].items()
            },
            text_columns=header["text_columns"],
            **table_type._upgraded(arrays),
            **table_type._notes_from_json(header["notes"]),
        )
        assert isinstance(table, cls)
        return table

    @classmethod
    def _upgraded(cls, columns: dict[str, Any]) -> dict[str, Any]:
        """Today's columns, from those that any release has packed."""
        return columns

    # A subclass whose fields are not all columns says here what becomes of the others.

    @classmethod
    def _concat_notes(cls, tables: Sequence[Self]) -> dict[str, Any]:
        return {}

    def _notes_as_json(self) -> Any:
        return None

    @classmethod
    def _notes_from_json(cls, notes: Any) -> dict[str, Any]:
        return {}

    @classmethod
    @functools.cache
    def declared(cls, per: str) -> dict[str, np.ndarray]:
        """The columns that are declared per "row" or per "value", each with its default."""
        declared = [field for field in dataclasses.fields(cls) if field.metadata.get("per") == per]
        return {field.name: field.metadata["default"] for field in declared}

    @classmethod
    @functools.cache
    def totals(cls) -> dict[str, np.ufunc]:
        """The columns that are declared with `total`, each with its way of merging."""
        rules = {field.name: field.metadata.get("merge") for field in dataclasses.fields(cls)}
        return {name: merge for name, merge in rules.items() if merge}

    def given(self, per: str) -> dict[str, np.ndarray]:
        """Those of the `declared` columns that it has filled."""
        fields = vars(self)
        return {name: fields[name] for name in self.declared(per) if is_given(fields[name])}

    def _selected(
        self,
        offsets: np.ndarray,
        rows: Any,
        select_values: Callable[[np.ndarray], np.ndarray],
    ) -> Self:
        fields: dict[str, Any] = vars(self) | {"offsets": offsets}
        for name, column in self.given("row").items():
            fields[name] = column[rows]
        for name, column in self.given("value").items():
            fields[name] = select_values(column)
        return type(self)(**fields)

    def _category_codes(self) -> np.ndarray:
        return self.values[self.is_categorical.repeat(self.sizes)]

    def _with_categories(self, categories: pa.Array, codes: np.ndarray) -> Self:
        values = self.values.copy()
        values[self.is_categorical.repeat(self.sizes)] = codes
        return dataclasses.replace(self, categories=categories, values=values)


_TABLE_TYPES["FeatureTable"] = FeatureTable


def _common_category_types(tables: Sequence[FeatureTable]) -> dict[str, ValueType]:
    common: dict[str, ValueType] = {}
    for table in tables:
        for column, label_type in table.category_types.items():
            common[column] = label_type.common_label(common.get(column, label_type))
    return common


def _united_dtypes(tables: Sequence[FeatureTable]) -> tuple[list[TypeAndAccuracy], np.ndarray]:
    codes_by_dtype: dict[TypeAndAccuracy, int] = {}
    recoded = []
    for table in tables:
        new_codes = [
            codes_by_dtype.setdefault(dtype, len(codes_by_dtype)) for dtype in table.dtypes
        ]
        recoded.append(np.array(new_codes, np.int32)[table.dtype_codes])
    return list(codes_by_dtype), np.concatenate(recoded)
