"""The keys and categories of a whole table: their types in files, and those that meet."""

import dataclasses
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import keys, matching, spelling, types
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.tables.feature_table import FeatureTable

Table = TypeVar("Table", bound=FeatureTable)
_TIME_SPELLINGS = {
    "timestamp[ns]": re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?"),
    "timestamp[ns, tz=UTC]": re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?Z"),
    "duration[us]": re.compile(r"-?PT\d+(\.\d{1,6})?S"),
}


def types_by_column(table: FeatureTable, by: Sequence[str]) -> dict[str, ValueType]:
    """Of its key columns and its categorical ones, as far as they are known."""
    return dict(zip(by, table.key_types, strict=False)) | table.category_types


def needed_types(table: FeatureTable, by: Sequence[str]) -> dict[str, ValueType]:
    """Those of them that a file must state, as the labels alone would be read otherwise."""
    all_parts = keys.parts(table.keys)
    values = {name: all_parts[i :: len(by)] for i, name in enumerate(by)}
    values |= {column: keys.parts(texts) for column, texts in _categories_by_column(table)}
    needed = {}
    for name, label_type in types_by_column(table, by).items():
        has_only_words = all(map(_is_a_plain_word, values.get(name, ())))
        if label_type.unit or not (label_type.is_untyped or has_only_words):
            needed[name] = label_type
    return needed


def with_stated_types(table: Table, by: Sequence[str], names: Any) -> Table:
    """A table that was read from a file, with the types whose `names` that has for some columns.

    Any other column may have come from a text file, unless it holds both 1 and "1".
    """
    if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
        raise DataError('the field "column_types" must name a type for each of its columns')

    key_types = []
    for position, name in enumerate(by if len(table.keys) else ()):
        if name in names:
            key_types.append(ValueType.of_labels_named(names[name]))
        else:
            key_types.append(_unstated_type(keys.projected(table.keys, len(by), [position])[0]))
    category_types = {}
    for column, texts in _categories_by_column(table):
        if column in names:
            category_types[column] = ValueType.of_labels_named(names[column])
        else:
            category_types[column] = _unstated_type(texts)
    return dataclasses.replace(table, key_types=key_types, category_types=category_types)


def with_types_of(table: Table, source: FeatureTable) -> Table:
    """A table that was made anew from the features of `source`, with its types again."""
    return dataclasses.replace(
        table, key_types=source.key_types, category_types=source.category_types
    )


def time_type_spelled_by(label: Any) -> ValueType | None:
    """The type of timestamps or durations that a label is written as, if it is."""
    for name, pattern in _TIME_SPELLINGS.items():
        if isinstance(label, str) and pattern.fullmatch(label):
            return ValueType.named(name)
    return None


def with_keys_united(table: Table) -> Table:
    """The table with keys that meet as one key. Their rows are yet to be merged."""
    united = matching.united(table.keys, table.key_types)
    if united is None:
        return table
    texts, new_codes = united
    return dataclasses.replace(table, keys=texts, key_codes=new_codes[table.key_codes])


def with_categories_united(table: Table) -> Table:
    """Likewise for categories. A row may then list one twice."""
    if not any(map(matching.may_have_twins, table.category_types.values())):
        return table

    def unite(column: str, texts: pa.Array) -> pa.Array:
        united = matching.united(texts, [table.category_types.get(column, types.NULL)])
        return texts if united is None else united[0].take(united[1])

    return _with_categories_rewritten(table, unite)


def spelled_like(table: Table, model: FeatureTable) -> Table:
    """The table with each key and category written as the model's that it meets."""
    model_categories = dict(_categories_by_column(model))

    def respell(column: str, texts: pa.Array) -> pa.Array:
        if column not in model_categories:
            return texts
        label_type = table.category_types.get(column, types.NULL)
        model_type = model.category_types.get(column, types.NULL)
        return matching.respelled(texts, [label_type], model_categories[column], [model_type])

    key_texts = matching.respelled(table.keys, table.key_types, model.keys, model.key_types)
    return _with_categories_rewritten(dataclasses.replace(table, keys=key_texts), respell)


def _unstated_type(texts: pa.Array) -> ValueType:
    has_twins = matching.united(texts, [types.UNKNOWN]) is not None
    return types.MIXED if has_twins else types.UNKNOWN


def _is_a_plain_word(label: Any) -> bool:
    """Whether no text file would take it for anything else."""
    if not isinstance(label, str):
        return label is None
    is_a_time = time_type_spelled_by(label) or spelling.as_time(label) != label
    return spelling.read(label) == label and not is_a_time


def _values_by_column(table: FeatureTable) -> Iterator[tuple[str, np.ndarray]]:
    """Each categorical column, with the positions of its rows' `values`."""
    rows = np.flatnonzero(table.is_categorical)
    if not len(rows):
        return
    columns = table.features.field("column")
    order, feature_codes, offsets = segments.grouped(table.feature_codes[rows])
    for code, own_rows in zip(feature_codes, np.split(rows[order], offsets[1:-1]), strict=True):
        sizes = table.offsets[own_rows + 1] - table.offsets[own_rows]
        yield columns[code].as_py(), segments.ranges(table.offsets[own_rows], sizes)


def _categories_by_column(table: FeatureTable) -> Iterator[tuple[str, pa.Array]]:
    for column, positions in _values_by_column(table):
        yield column, table.categories.take(segments.renumbered(table.values[positions])[0])


def _with_categories_rewritten(table: Table, rewrite: Callable[[str, pa.Array], pa.Array]) -> Table:
    """`rewrite` takes a column and its distinct categories, and gives a new text for each."""
    if not spelling.may_have_others(table.categories):
        return table
    values = table.values.copy()
    all_texts = table.categories
    for column, positions in _values_by_column(table):
        used, codes = np.unique(values[positions], return_inverse=True)
        texts = table.categories.take(used)
        rewritten = rewrite(column, texts)
        if rewritten is not texts:
            values[positions] = len(all_texts) + codes
            all_texts = pa.concat_arrays([all_texts, rewritten])
    if all_texts is table.categories:
        return table

    distinct = all_texts.dictionary_encode()
    is_category = table.is_categorical.repeat(table.sizes)
    values[is_category] = distinct.indices.to_numpy()[values[is_category]]
    return dataclasses.replace(table, categories=distinct.dictionary, values=values)
