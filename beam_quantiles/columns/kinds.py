"""What a column can be used as, by its Arrow type."""

import re
from collections.abc import Iterable

import pyarrow as pa

from beam_quantiles.columns import fields, layouts
from beam_quantiles.columns.values import is_feature_type, is_list, is_single_type
from beam_quantiles.errors import UsageError, unknown_column

_PANDAS_INDEX = re.compile(r"__index_level_\d+__")


def check_schema(schema: pa.Schema, features: Iterable[str], others: Iterable[str] = ()) -> None:
    """Checks that `features` can be summarised, and that `others` exist."""
    dtypes = {field.name: layouts.type_of(field) for field in schema}
    columns = set(dtypes)
    features = list(features)
    for name in [*features, *others]:
        field = fields.named(name, columns)
        dtype = fields.type_in(dtypes[field.column], field.path) if field else dtypes.get(name)
        if dtype is None:
            raise unknown_column(name, schema.names)
        dtypes[name] = dtype
    for name in features:
        if not is_feature_column(dtypes[name]):
            contents = layouts.describe(dtypes[name])
            advice = "; for its categories, see --categorical" * is_text_column(dtypes[name])
            raise UsageError(f"column {name!r} holds {contents}, not numbers or times{advice}")


def is_nested(dtype: pa.DataType) -> bool:
    dtype = layouts.plain_type(dtype)
    return pa.types.is_map(dtype) or pa.types.is_struct(dtype) or layouts.is_json(dtype)


def is_feature_column(dtype: pa.DataType) -> bool:
    """Whether it is a feature, or may hold some."""
    return holds_features(dtype) if is_nested(dtype) else is_feature_type(dtype)


def is_text_column(dtype: pa.DataType) -> bool:
    """Whether it is text, or lists of it."""
    dtype = layouts.plain_type(dtype)
    if is_list(dtype):
        return is_text_column(dtype.value_type)
    return layouts.is_text(dtype) or layouts.is_mixed(dtype)


def holds_features(dtype: pa.DataType) -> bool:
    """Whether a nested column, or an entry of it, holds features. Lists are not pooled there."""
    dtype = layouts.plain_type(dtype)
    if not is_nested(dtype):
        return is_single_type(dtype)
    if layouts.is_json(dtype):
        return True
    children = [dtype.item_field] if pa.types.is_map(dtype) else dtype
    return any(holds_features(layouts.type_of(child)) for child in children)


def is_row_names(name: str, marked: str | None = None) -> bool:
    """Such a column is a feature only if it is asked for."""
    return name == marked or _PANDAS_INDEX.fullmatch(name) is not None
