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

from beam_quantiles.columns.batch import is_feature_column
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
    """A schema without Beam's row coder, which would refuse a None in a field that is
    not Optional.
    """


def fields_of(element_type: Any) -> Fields | None:
    """None if the elements have no schema."""
    try:
        return dict(named_fields_from_element_type(element_type))
    except TypeError:
        return None


def is_field_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name) and not name.startswith("_")


def row_type(fields: Fields, like: Any = None) -> Any:
    """Rows that were pickled and never checked against their type, as plain named tuples are, stay
    so.
    """
    typed = RowTypeConstraint.from_fields(list(fields.items()))
    if like is None or isinstance(beam.coders.registry.get_coder(like), beam.coders.RowCoder):
        return typed
    return _Unenforced(list(fields.items()), typed.user_type)


def optional(hint: Any) -> Any:
    return hint if hint is Any else typing.Optional[hint]  # noqa: UP045, Beam does not know `X | None`


def arrow_type(hint: Any) -> pa.DataType | None:
    """None for a field whose values could be anything."""
    origin, parts = (
        typing.get_origin(hint),
        [arrow_type(arg) for arg in typing.get_args(hint) if arg is not type(None)],
    )
    if any(part is None for part in parts):
        return None
    if origin is None and (fields := fields_of(hint)):
        return None if (kinds := arrow_types(fields)) is None else pa.struct(kinds)
    if origin is Mapping:
        return pa.map_(*parts)
    if origin in (Sequence, Iterable):
        return pa.list_(*parts)
    return parts[0] if origin is typing.Union else _ARROW.get(hint)


def arrow_types(fields: Fields | None) -> dict[str, pa.DataType] | None:
    """None unless all are known."""
    kinds = {name: arrow_type(hint) for name, hint in (fields or {}).items()}
    return kinds if kinds and all(kind is not None for kind in kinds.values()) else None


def hint_of(kind: pa.DataType | None, leaf: Any = None) -> Any:
    """The type of an Arrow column's Python values, or of others in the same lists or maps that are
    of a `leaf` type.
    """
    if kind is None:
        return Any
    if pa.types.is_struct(kind):
        return optional(
            row_type(
                {f.name: hint_of(f.type, leaf) for f in kind if is_feature_column(f.type, True)}
            )
        )
    if pa.types.is_map(kind):
        return optional(typing.Mapping[_plain(kind.key_type), hint_of(kind.item_type, leaf)])  # type: ignore[misc]
    if is_list(kind):
        return optional(typing.Sequence[hint_of(kind.value_type, leaf)])  # type: ignore[misc]
    return optional(leaf or _plain(kind))


def _plain(kind: pa.DataType) -> Any:
    """Arrow gives a time as a `datetime`, for which Beam's schemas have no type."""
    return next((hint for hint, own in _ARROW.items() if own == kind != TIME), Any)
