"""The records of a TFRecord file.

Each is its length in eight bytes, a checksum of those, its data, and a checksum of that. Beam's
own reader makes several calls to the file for each record, and cannot go on after a damaged one.
"""

import functools
import struct
from collections.abc import Iterator, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np

from beam_quantiles import limits
from beam_quantiles.errors import DataError

HEADER = 12  # bytes before a record's data
_FOOTER = 4  # and after it
_LENGTH = struct.Struct("<Q")
_IMPOSSIBLE_LENGTH = 1 << 32  # which the first bytes of any text give
_SEARCHED_AT_ONCE = 1 << 16


class RecordBlock(NamedTuple):
    """Some records that follow each other.

    Attributes:
        records: Their data.
        offsets: Where each starts in the unpacked file.
        is_damaged: For each, whether its data does not match its checksum.
        is_cut_off: Whether the file ends within the last one.
        end: The offset after the last one.
    """

    records: list[bytes]
    offsets: list[int]
    is_damaged: np.ndarray
    is_cut_off: bool
    end: int


def starts_a_record(data: bytes) -> bool:
    if len(data) < HEADER:
        return False
    [length] = _LENGTH.unpack_from(data)
    return length < _IMPOSSIBLE_LENGTH and data[:HEADER] == _header_of(length)


def blocks(stream: BinaryIO, start: int, end: float, block_bytes: int) -> Iterator[RecordBlock]:
    """The records that start before `end`, from a stream that is at the record at `start`."""
    data = b""
    while start < end:
        more = stream.read(block_bytes)
        if not more:
            if data:
                yield RecordBlock([data], [start], np.ones(1, bool), True, start + len(data))
            return
        data += more
        block = _whole_records(data, start, end)
        if block.records:
            yield block
        data = data[block.end - start :]
        start = block.end
        if start < end and len(data) >= HEADER:
            _check_header(data)


def next_start(stream: BinaryIO, offset: int, size: int) -> int:
    """The first offset from this one on at which a record seems to start, or else the `size`."""
    for first in range(offset, size, _SEARCHED_AT_ONCE):
        stream.seek(first)
        data = stream.read(_SEARCHED_AT_ONCE + HEADER - 1)
        num_places = max(len(data) - HEADER + 1, 0)
        # An overlapping view, in which a number starts at every byte.
        lengths = np.ndarray(num_places, "<u8", data, strides=(1,))
        for place in np.flatnonzero(lengths <= limits.ROW_BYTES).tolist():
            if starts_a_record(data[place : place + HEADER]):
                return first + place
    return size


def framed(records: Sequence[bytes]) -> bytes:
    """The bytes of a file with these records."""
    footers = _checksums(records).view("V4").tolist()
    pieces: list[bytes] = [b""] * (3 * len(records))
    pieces[0::3] = map(_header_of, map(len, records))
    pieces[1::3] = records
    pieces[2::3] = footers
    return b"".join(pieces)


def _whole_records(data: bytes, start: int, end: float) -> RecordBlock:
    """Those up to the first that is not all there, or whose header is wrong.

    Only its length tells where the next record starts, so this takes them one by one.
    """
    records = []
    places = []
    place = 0
    last_place = min(len(data) - HEADER, end - start - 1)
    while place <= last_place:
        [length] = _LENGTH.unpack_from(data, place)
        data_start = place + HEADER
        next_place = data_start + length + _FOOTER
        if next_place > len(data) or data[place:data_start] != _header_of(length):
            break
        records.append(data[data_start : data_start + length])
        places.append(place)
        place = next_place

    # A word starts at every byte, and each footer ends where the next record starts.
    words = np.ndarray(max(len(data) - _FOOTER + 1, 0), "<u4", data, strides=(1,))
    footer_places = np.array([*places, place][1:], np.int64) - _FOOTER
    is_damaged = words[footer_places] != _checksums(records)
    offsets = (np.array(places, np.int64) + start).tolist()
    return RecordBlock(records, offsets, is_damaged, False, start + place)


def _check_header(data: bytes) -> None:
    """Where a length cannot be trusted, no later record can be found."""
    if not starts_a_record(data):
        raise DataError(
            "its length does not match its checksum, so the file is damaged, is not a TFRecord "
            "file, or is compressed with zlib and not gzip"
        )
    [length] = _LENGTH.unpack_from(data)
    if length > limits.ROW_BYTES:
        raise DataError(f"it {limits.TOO_LONG}")


@functools.lru_cache(maxsize=1 << 14)
def _header_of(length: int) -> bytes:
    length_bytes = _LENGTH.pack(length)
    return length_bytes + _checksums([length_bytes]).tobytes()


def _checksums(records: Sequence[bytes]) -> np.ndarray:
    """Each one's CRC-32C, masked as the format stores it."""
    import google_crc32c  # only now, so that workers need it for no other format

    plain = np.fromiter(map(google_crc32c.value, records), np.uint32, len(records))
    rotated = (plain >> 15) | (plain << 17)
    return np.asarray(rotated + 0xA282EAD8, "<u4")
