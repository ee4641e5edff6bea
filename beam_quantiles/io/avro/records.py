"""The records of an Avro block as Python's objects, some at a time."""

import io
import uuid
from collections.abc import Iterator
from typing import Any, NoReturn

import fastavro

from beam_quantiles import limits
from beam_quantiles.errors import DataError
from beam_quantiles.io.avro import schema
from beam_quantiles.io.avro.container import AvroBlock

_MOST_AT_ONCE = 256  # so few of Python's objects stay in the cache
_FIELDS_AT_ONCE = 1 << 20
_REFUSED = "beam_quantiles.refused"  # a logical type


class Decoder:
    """For the blocks of one part of a file.

    Attributes:
        rows_at_once: The most records that it decodes together.
    """

    def __init__(self, record: Any, columns: schema.Columns) -> None:
        self.rows_at_once = min(
            max(_FIELDS_AT_ONCE // max(columns.num_fields, 1), 1), _MOST_AT_ONCE
        )
        self._record = _refusing_empty_items(schema.with_plain_times(record), "", set())
        self._name = _full_name(record, "")
        self._schemas: dict[int, Any] = {}  # by the number of records
        self._num_empty = 0

    def records(self, block: AvroBlock) -> Iterator[list[Any]]:
        self._num_empty += max(block.num_records - len(block.data), 0)
        if self._num_empty > limits.AVRO_EMPTY_RECORDS:
            raise DataError(
                f"it claims more than the limit of {limits.AVRO_EMPTY_RECORDS:,} records "
                "that hold nothing"
            )

        # fastavro sees only as many bytes as one row may have, so that limits what it builds.
        window_start = 0
        window = io.BytesIO(block.data[: limits.ROW_BYTES])
        most = self.rows_at_once
        num_left = block.num_records
        while num_left:
            count = 1 << (min(num_left, most).bit_length() - 1)
            start = window.tell()
            records = self._read(window, count, len(block.data) - window_start)
            if records is not None:
                num_left -= count
                yield records
                continue
            if not start and count == 1:
                raise DataError(f"a record {limits.TOO_LONG}")
            most = most if start else count // 2
            window_start += start
            window = io.BytesIO(block.data[window_start : window_start + limits.ROW_BYTES])

        if window_start + window.tell() != len(block.data):
            raise ValueError("its records do not fill it")

    def _read(self, window: io.BytesIO, count: int, bytes_left: int) -> list[Any] | None:
        """None if they reach the end of the window, and the block goes on beyond that."""
        goes_on = bytes_left > limits.ROW_BYTES
        try:
            fields: Any = fastavro.schemaless_reader(window, self._schema_of(count), None)
        except (EOFError, ValueError, LookupError):
            if goes_on and window.tell() == limits.ROW_BYTES:
                return None
            raise
        return None if goes_on and window.tell() == limits.ROW_BYTES else list(fields.values())

    def _schema_of(self, count: int) -> Any:
        """Records lie end to end as the fields of one record do, so one call reads them all."""
        if count not in self._schemas:
            dtypes = [self._record, *[self._name] * (count - 1)]
            fields = [{"name": f"r{number}", "type": each} for number, each in enumerate(dtypes)]
            rows = {"type": "record", "name": "_BeamQuantilesRows", "fields": fields}
            self._schemas[count] = fastavro.parse_schema(rows)
        return self._schemas[count]


def _refusing_empty_items(part: Any, namespace: str, empty_types: set[str]) -> Any:
    """A schema in which a list of items that take no byte must be empty.

    Nothing else would limit its length. It adds the names of such types to `empty_types`.
    """
    if isinstance(part, list):
        return [_refusing_empty_items(branch, namespace, empty_types) for branch in part]
    if not isinstance(part, dict):
        return part

    is_named = part["type"] in ("record", "fixed")
    name = _full_name(part, namespace) if is_named else ""
    if is_named:
        namespace, _, _ = name.rpartition(".")
    part = dict(part)
    for inner in part.keys() & {"type", "items", "values", "fields"}:
        part[inner] = _refusing_empty_items(part[inner], namespace, empty_types)

    def is_empty(dtype: Any) -> bool:
        if isinstance(dtype, dict):
            dtype = _full_name(dtype, namespace) if "name" in dtype else dtype["type"]
        names = {dtype, f"{namespace}.{dtype}"} if isinstance(dtype, str) else set()
        return bool(names & {"null", *empty_types})

    has_only_empty_fields = all(is_empty(field["type"]) for field in part.get("fields", ()))
    if is_named and has_only_empty_fields and not part.get("size"):
        empty_types.add(name)
    if part["type"] == "array" and is_empty(part["items"]):
        # The items' own type stays, as a later field may use its name.
        # The refusal takes a byte, or newer fastavros would come first with a limit of their own.
        refusal = {"type": "boolean", "logicalType": _REFUSED}
        fields = [{"name": "refusal", "type": refusal}, {"name": "item", "type": part["items"]}]
        part["items"] = {"type": "record", "name": f"_{uuid.uuid4().hex}", "fields": fields}
    return part


def _full_name(named: Any, namespace: str) -> str:
    namespace = named.get("namespace", namespace)
    return (
        named["name"] if "." in named["name"] or not namespace else f"{namespace}.{named['name']}"
    )


def _refuse(*_: Any) -> NoReturn:
    raise DataError("a list has items of a type that holds nothing, such as null")


fastavro.read.LOGICAL_READERS[f"boolean-{_REFUSED}"] = _refuse
