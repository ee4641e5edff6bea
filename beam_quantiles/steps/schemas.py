"""The Beam schemas of typed rows, and their fields as Arrow types."""

import datetime
import keyword
import typing
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import apache_beam as beam
import numpy as np
import pyarrow as pa
from apache_beam.typehints.row_type import RowTypeConstraint
from apache_beam.typehints.schemas import named_fields_from_element_type
from apache_beam.utils.timestamp import Timestamp

from beam_quantiles.columns.kinds import holds_features
from beam_quantiles.columns.values import is_list

Fields = dict[str, Any]  # type hints by name
TIME = pa.timestamp("us", "UTC")
_NUMBERS = (np.int8, np.int16, np.int32, np.int64, np.float32, np.float64)
_ARROW = {
    bool: pa.bool_(),
    str: pa.string(),
    bytes: pa.binary(),
    Timestamp: TIME,
    datetime.date: pa.date32(),
}
_ARROW |= {number: pa.from_numpy_dtype(number) for number in _NUMBERS}


class _Unenforced(RowTypeConstraint):
    """A schema without Beam's row coder, which would refuse a None where it is not declared."""


def fields_of(element_type: Any) -> Fields | None:
    """The fields of an element type. None if the elements have no schema."""
    try:
        return dict(named_fields_from_element_type(element_type))
    except TypeError:
        return None


def is_field_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")


def row_type(fields: Fields, like: Any = None) -> Any:
    """A row type. If rows `like` these are pickled and never type-checked, these are too."""
    typed = RowTypeConstraint.from_fields(list(fields.items()))
    if like is None or isinstance(beam.coders.registry.get_coder(like), beam.coders.RowCoder):
        return typed
    return _Unenforced(list(fields.items()), typed.user_type)


def optional(hint: Any) -> Any:
    return hint if hint is Any else typing.Optional[hint]  # noqa: UP045, Beam does not know `X | None`


def arrow_type(hint: Any) -> pa.DataType | None:
    """The Arrow type of a type hint. None for a field whose values could be anything."""
    origin = typing.get_origin(hint)
    arguments = [arrow_type(arg) for arg in typing.get_args(hint) if arg is not type(None)]
    if any(argument is None for argument in arguments):
        return None
    if origin is Mapping:
        return pa.map_(*arguments)
    if origin in (Sequence, Iterable):
        return pa.list_(*arguments)
    if origin is typing.Union:
        return arguments[0]
    fields = fields_of(hint) if origin is None else None
    if not fields:
        return _ARROW.get(hint)
    dtypes = arrow_types(fields)
    return None if dtypes is None else pa.struct(dtypes)


def arrow_types(fields: Fields | None) -> dict[str, pa.DataType] | None:
    """The Arrow types of some fields. None unless all are known."""
    dtypes = {name: arrow_type(hint) for name, hint in (fields or {}).items()}
    return dtypes if dtypes and all(dtype is not None for dtype in dtypes.values()) else None


def hint_of(dtype: pa.DataType | None, leaf: Any = None) -> Any:
    """The type of an Arrow column's Python values; with `leaf`, of such values in its shape."""
    if dtype is None:
        return Any
    if pa.types.is_struct(dtype):
        fields = [field for field in dtype if holds_features(field.type)]
        return optional(row_type({field.name: hint_of(field.type, leaf) for field in fields}))
    if pa.types.is_map(dtype):
        return optional(typing.Mapping[_plain(dtype.key_type), hint_of(dtype.item_type, leaf)])  # type: ignore[misc]
    if is_list(dtype):
        return optional(typing.Sequence[hint_of(dtype.value_type, leaf)])  # type: ignore[misc]
    return optional(leaf or _plain(dtype))


def _plain(dtype: pa.DataType) -> Any:
    if dtype == TIME:  # Arrow gives it as a `datetime`, for which Beam's schemas have no type
        return Any
    return next((hint for hint, known in _ARROW.items() if known == dtype), Any)
