"""A Parquet file's footer, looked over before Arrow sees it: a schema nested too deeply would
overflow its stack.
"""

import itertools
from collections.abc import Iterator
from typing import Any

from beam_quantiles import limits
from beam_quantiles.errors import DataError

# Of Thrift's compact protocol, the types that a schema has.
_BYTE, _INTEGERS, _TEXT, _STRUCT = 3, (4, 5, 6), 8, 12
_NUM_CHILDREN = 5  # a field of SchemaElement


def read(stream: Any) -> bytes:
    """The footer with its length and magic, which opens as a file without pages."""
    stream.seek(0, 2)
    size = stream.tell()
    stream.seek(max(size - 8, 0))
    tail = stream.read(8)
    if tail.endswith(b"PARE"):
        raise DataError("this Parquet file is encrypted")
    if not tail.endswith(b"PAR1") or (length := int.from_bytes(tail[:4], "little")) > size - 12:
        raise DataError("cannot be read: it is cut short, or is not a Parquet file")
    stream.seek(size - 8 - length)
    footer = stream.read(length)
    unvisited: list[int] = []  # for each open group, how many of its children are yet to come
    for children in _children(iter(footer)):
        if unvisited:
            unvisited[-1] -= 1
        unvisited.append(children)
        if len(unvisited) > 2 * limits.NESTING + 2:  # a list takes two levels
            raise DataError(f"a column {limits.TOO_DEEP}")
        while unvisited and unvisited[-1] <= 0:
            unvisited.pop()
    return bytes(footer + tail)


def _children(data: Iterator[int]) -> Iterator[int]:
    """The number of children of each element of a long schema, which follows the version.

    Arrow judges the rest.
    """
    if next(data, 0) == 0x15 and _number(data) and bytes(itertools.islice(data, 2)) == b"\x19\xfc":
        for _ in range(min(_number(data), 4 * limits.COLUMNS)):
            yield _struct(data).get(_NUM_CHILDREN, 0)


def _struct(data: Iterator[int], depth: int = 0) -> dict[int, int]:
    """Its whole numbers, by field."""
    numbers, field = {}, 0
    while depth < 8 and (head := next(data, 0)):
        field, kind = field + (head >> 4) if head >> 4 else _number(data) >> 1, head & 15
        if kind in _INTEGERS:
            numbers[field] = _number(data) >> 1
        elif kind == _STRUCT:
            _struct(data, depth + 1)
        elif kind in (_BYTE, _TEXT):
            bytes(itertools.islice(data, 1 if kind == _BYTE else _number(data)))
    return numbers


def _number(data: Iterator[int]) -> int:
    number = 0
    for shift in range(0, 63, 7):
        number |= ((byte := next(data, 0)) & 127) << shift
        if byte < 128:
            break
    return number
