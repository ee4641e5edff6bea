"""Looks over a Parquet file's footer before Arrow does, whose stack a deep schema would overflow.

pyarrow 26 has a limit of its own, but 23, in the stock image of Beam 2.75, crashes the process.
The footer is in Thrift's compact protocol. Only as much of that is read here as a schema needs.
"""

import itertools
from collections.abc import Iterator
from typing import BinaryIO

from beam_quantiles import limits
from beam_quantiles.errors import DataError

# Thrift's types.
_BYTE = 3
_INTEGERS = (4, 5, 6)
_TEXT = 8
_STRUCT = 12

_VERSION_FIELD = b"\x15"  # field 1, an integer
_LONG_SCHEMA_FIELD = b"\x19\xfc"  # the next field, a list of 15 or more structs
_NUM_CHILDREN = 5  # a field of SchemaElement
_DEEPEST_STRUCT = 8


def read(stream: BinaryIO) -> bytes:
    """The footer with its length and magic, which opens as a file without pages."""
    stream.seek(0, 2)
    file_size = stream.tell()
    stream.seek(max(file_size - 8, 0))
    tail = stream.read(8)
    if tail.endswith(b"PARE"):
        raise DataError("this Parquet file is encrypted")
    footer_start = file_size - len(tail) - int.from_bytes(tail[:4], "little")
    if not tail.endswith(b"PAR1") or footer_start < len(b"PAR1"):
        raise DataError("cannot be read: it is cut short, or is not a Parquet file")

    stream.seek(footer_start)
    footer = stream.read(file_size - len(tail) - footer_start)
    _check_depth(footer)
    return bytes(footer + tail)


def _check_depth(footer: bytes) -> None:
    unvisited: list[int] = []  # for each open group, how many of its children are yet to come
    for num_children in _numbers_of_children(iter(footer)):
        if unvisited:
            unvisited[-1] -= 1
        unvisited.append(num_children)
        if len(unvisited) > 2 * limits.NESTING + 2:  # a list takes two levels
            raise DataError(f"a column {limits.TOO_DEEP}")
        while unvisited and unvisited[-1] <= 0:
            unvisited.pop()


def _numbers_of_children(data: Iterator[int]) -> Iterator[int]:
    """For each element of a long schema, depth first. Arrow judges any other footer."""
    if _take(data, 1) != _VERSION_FIELD or not _varint(data):
        return
    if _take(data, 2) != _LONG_SCHEMA_FIELD:
        return
    num_elements = min(_varint(data), 4 * limits.COLUMNS)
    for _ in range(num_elements):
        yield _integers_of_struct(data).get(_NUM_CHILDREN, 0)


def _integers_of_struct(data: Iterator[int], depth: int = 0) -> dict[int, int]:
    """A Thrift struct's integers by field. None is negative, so a shift undoes the zigzag."""
    integers = {}
    field = 0
    while depth < _DEEPEST_STRUCT and (header := next(data, 0)):
        step, thrift_type = divmod(header, 16)
        field = field + step if step else _varint(data) >> 1
        if thrift_type in _INTEGERS:
            integers[field] = _varint(data) >> 1
        elif thrift_type == _STRUCT:
            _integers_of_struct(data, depth + 1)
        elif thrift_type == _BYTE:
            _take(data, 1)
        elif thrift_type == _TEXT:
            _take(data, _varint(data))
    return integers


def _varint(data: Iterator[int]) -> int:
    number = 0
    for shift in range(0, 63, 7):
        has_more, bits = divmod(next(data, 0), 128)
        number |= bits << shift
        if not has_more:
            break
    return number


def _take(data: Iterator[int], size: int) -> bytes:
    return bytes(itertools.islice(data, size))
