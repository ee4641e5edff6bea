"""From an Avro schema to Arrow's types."""

import math
from typing import Any

import pyarrow as pa

from beam_quantiles import limits
from beam_quantiles.columns import layouts
from beam_quantiles.errors import DataError

_PRIMITIVES = {
    "null": pa.null(),
    "boolean": pa.bool_(),
    "int": pa.int32(),
    "long": pa.int64(),
    "float": pa.float32(),
    "double": pa.float64(),
    "bytes": pa.binary(),
    "string": pa.string(),
    "enum": pa.string(),
}
# The logical types whose stored values Arrow takes as they are, by name and underlying type.
_LOGICAL = {
    ("date", "int"): pa.date32(),
    ("time-millis", "int"): pa.time32("ms"),
    ("time-micros", "long"): pa.time64("us"),
    ("timestamp-millis", "long"): pa.timestamp("ms", "UTC"),
    ("timestamp-micros", "long"): pa.timestamp("us", "UTC"),
    ("timestamp-nanos", "long"): pa.timestamp("ns", "UTC"),
    ("local-timestamp-millis", "long"): pa.timestamp("ms"),
    ("local-timestamp-micros", "long"): pa.timestamp("us"),
    ("local-timestamp-nanos", "long"): pa.timestamp("ns"),
    ("uuid", "string"): pa.string(),
}
# Those that only mean something as a whole column, by name and size.
_EXTENSIONS = {("duration", 12): layouts.INTERVAL, ("uuid", 16): "arrow.uuid"}


class Columns:
    """The columns of a file, given its schema as `fastavro.parse_schema` has checked it.

    Attributes:
        fields: One for each. Its type is None where no Arrow type holds all its values: in a union
            of unlike types, or in a record that holds itself.
        metadata: Of those that have an extension type.
        holds_objects: Those whose values are all records or maps.
        num_fields: With those of nested records, wherever such a record is used.
    """

    def __init__(self, record: Any, named: dict[str, Any]) -> None:
        self._named = named
        self._open_records = [record["name"]]
        self.fields: dict[str, pa.DataType | None] = {}
        self.metadata: dict[str, dict[bytes, str]] = {}
        self.holds_objects: set[str] = set()
        self.num_fields = 0
        self._count(record)
        for field in record["fields"]:
            name = field["name"]
            self.fields[name] = self._type_of(field["type"], depth=0)
            branches = [self._resolved(branch) for branch in _branches(field["type"])]
            if all(branch["type"] in ("record", "map") for branch in branches):
                self.holds_objects.add(name)
            if len(branches) == 1:
                [only] = branches
                extension = _EXTENSIONS.get((only.get("logicalType"), only.get("size")))
                if extension:
                    self.metadata[name] = {layouts.EXTENSION: extension}

    def _count(self, record: Any) -> None:
        """A few records that each use the last one twice would make billions."""
        self.num_fields += len(record["fields"]) + 1
        if self.num_fields > 2 * limits.COLUMNS:
            raise DataError(
                f"its schema unfolds to more than the limit of {2 * limits.COLUMNS:,} fields"
            )

    def _resolved(self, schema: Any) -> Any:
        """As a dict, and not a name."""
        if isinstance(schema, str):
            return self._named.get(schema, {"type": schema})
        return schema

    def _type_of(self, schema: Any, depth: int) -> pa.DataType | None:
        if depth > limits.NESTING:
            raise DataError(f"its schema {limits.TOO_DEEP}")
        if isinstance(schema, list):
            return _of_union([self._type_of(branch, depth) for branch in _branches(schema)])
        schema = self._resolved(schema)
        kind = schema["type"]
        logical = schema.get("logicalType")
        if logical == "decimal" and kind in ("bytes", "fixed"):
            return _decimal(schema["precision"], schema.get("scale", 0))
        if kind in _PRIMITIVES:
            return _LOGICAL.get((logical, kind), _PRIMITIVES[kind])
        if kind == "fixed":
            return pa.binary(schema["size"])
        if kind == "array":
            items = self._type_of(schema["items"], depth + 1)
            return None if items is None else pa.list_(items)
        if kind == "map":
            values = self._type_of(schema["values"], depth + 1)
            return None if values is None else pa.map_(pa.string(), values)
        return self._of_record(schema, depth)

    def _of_record(self, schema: Any, depth: int) -> pa.DataType | None:
        if schema["name"] in self._open_records:
            return None
        self._count(schema)
        self._open_records.append(schema["name"])
        fields = {each["name"]: self._type_of(each["type"], depth + 1) for each in schema["fields"]}
        self._open_records.pop()
        has_all_types = all(dtype is not None for dtype in fields.values())
        return pa.struct(fields) if fields and has_all_types else None


def without_what_is_invalid(schema: Any) -> Any:
    """The schema without what a reader does not need, and fastavro would refuse.

    Defaults are only for fields that a file lacks. A decimal that is not valid is its bytes.
    """
    if isinstance(schema, list):
        return list(map(without_what_is_invalid, schema))
    if not isinstance(schema, dict):
        return schema
    valid = {part: each for part, each in schema.items() if part != "default"}
    for part in valid.keys() & {"type", "items", "values", "fields"}:
        valid[part] = without_what_is_invalid(valid[part])
    if valid.get("logicalType") == "decimal" and not _is_valid_decimal(valid):
        del valid["logicalType"]
    return valid


def with_plain_times(schema: Any) -> Any:
    """The schema without the logical types that Arrow takes as they are stored.

    fastavro would make a `datetime` of each, which is slow and ends with the year 9999. In a union
    of several types they stay, as a bare number would not say which it is.
    """
    if isinstance(schema, list):
        return list(map(with_plain_times, schema)) if len(_branches(schema)) == 1 else schema
    if not isinstance(schema, dict):
        return schema
    plain = dict(schema)
    for part in plain.keys() & {"type", "items", "values"}:
        plain[part] = with_plain_times(plain[part])
    if "fields" in plain:
        plain["fields"] = list(map(with_plain_times, plain["fields"]))
    if plain.get("logicalType") != "decimal":
        plain.pop("logicalType", None)
    return plain


def _is_valid_decimal(schema: Any) -> bool:
    precision = schema.get("precision")
    scale = schema.get("scale", 0)
    if type(precision) is not int or type(scale) is not int:
        return False
    most_digits = math.log10(2) * (8 * schema["size"] - 1) if "size" in schema else math.inf
    return 0 <= scale <= precision and 0 < precision <= most_digits


def _branches(schema: Any) -> list[Any]:
    """What a value that is not null can be."""
    if not isinstance(schema, list):
        return [schema]
    return [branch for branch in schema if branch not in ("null", {"type": "null"})] or ["null"]


def _of_union(dtypes: list[pa.DataType | None]) -> pa.DataType | None:
    distinct = set(dtypes)
    if len(distinct) == 1:
        return dtypes[0]
    if distinct <= {pa.int32(), pa.int64()}:
        return pa.int64()
    if distinct <= {pa.int32(), pa.int64(), pa.float32(), pa.float64()}:
        return pa.float64()
    return None


def _decimal(precision: int, scale: int) -> pa.DataType | None:
    if precision <= 38:
        return pa.decimal128(precision, scale)
    # BigQuery's BIGNUMERIC says 77 digits, of which the last is only partly used.
    return pa.decimal256(min(precision, 76), scale) if precision <= 77 else None
