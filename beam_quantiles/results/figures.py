"""The *figures* of a result: its plain counts and numbers, each declared once in `Feature`.

A figure has a column of its name in the table of results. That declaration carries it from the
table to a `Feature` and back, into JSON and out again, and into Arrow tables and Beam's rows.
"""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from beam_quantiles.errors import DataError

_DECLARED = "figure"  # in a field's metadata


class Figure(NamedTuple):
    """How one is held and shown.

    Attributes:
        name: Of its field and of its column.
        kind: An int is a count. A float that is not known is None, and NaN in a table.
        default: What it is where JSON does not say.
        always_in_json: If not, JSON leaves out its default.
        in_tables: Whether Arrow tables and Beam's rows have it before the values, or after them.
    """

    name: str
    kind: type
    default: Any
    always_in_json: bool
    in_tables: Literal["before", "after"] | None

    def listed(self, column: np.ndarray) -> list[Any]:
        """A table's column as Python's values."""
        values: list[Any] = column.tolist()
        if self.default is None:
            return [None if math.isnan(value) else value for value in values]
        return values

    def as_column(self, values: list[Any]) -> np.ndarray:
        """The reverse of `listed`."""
        return np.array(values, self.kind)  # which makes NaN of None

    def read(self, entries: Sequence[dict[str, Any]]) -> list[Any]:
        """From some features' objects in JSON, checked."""
        values = [entry.get(self.name, self.default) for entry in entries]
        classes = {self.kind, type(self.default), int if self.kind is float else self.kind}
        check_classes(values, self.name, *classes)
        whole = [value for value in values if type(value) is int]
        lowest = 0 if self.kind is int else -(2**63)
        is_infinite = math.inf in values or -math.inf in values
        if is_infinite or min(whole, default=0) < lowest or max(whole, default=0) >= 2**63:
            raise DataError(f'the field "{self.name}" is out of range')
        return values


def check_classes(values: Sequence[Any], name: str, *classes: type) -> None:
    """Of the values that some JSON objects have for one field."""
    if not all(issubclass(each, classes) for each in set(map(type, values))):
        raise DataError(f'the field "{name}" is missing or of the wrong type')


def figure(
    default: float | None,
    *,
    always_in_json: bool = False,
    in_tables: Literal["before", "after"] | None = None,
) -> Any:
    """Declares a field to be a figure, of its default's type. With None it is a float."""
    kind = float if default is None else type(default)
    declared = Figure("", kind, default, always_in_json, in_tables)
    return dataclasses.field(default=default, metadata={_DECLARED: declared})


@functools.cache
def figures_of(feature_type: type) -> tuple[Figure, ...]:
    """Those that `Feature` or a subclass declares, in order."""
    fields = [field for field in dataclasses.fields(feature_type) if _DECLARED in field.metadata]
    return tuple(field.metadata[_DECLARED]._replace(name=field.name) for field in fields)
