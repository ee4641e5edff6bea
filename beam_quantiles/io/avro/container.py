"""The header and the blocks of an Avro file.

fastavro's own reader cannot start within a file, and needs further packages for snappy and zstd,
which Arrow has.
"""

import bz2
import io
import json
import lzma
import zlib
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO, NamedTuple

import fastavro
import pyarrow as pa

from beam_quantiles import limits
from beam_quantiles.errors import DataError

MAGIC = b"Obj\x01"
_MARKER_BYTES = 16
_SEARCHED_AT_ONCE = 1 << 16
_TOO_LARGE = f"a block is larger than the limit of {limits.AVRO_BLOCK_BYTES >> 20} MiB, unpacked"
_HEADER = {
    "type": "record",
    "name": "Header",
    "fields": [
        {"name": "meta", "type": {"type": "map", "values": "bytes"}},
        {"name": "marker", "type": {"type": "fixed", "name": "Marker", "size": _MARKER_BYTES}},
    ],
}


class Header(NamedTuple):
    schema: Any  # as its JSON has it
    codec: str
    marker: bytes  # which ends the header and each block
    size: int


class AvroBlock(NamedTuple):
    num_records: int
    data: bytes  # unpacked
    end: int  # the offset after its marker


class Counted:
    """A stream that knows its offset, even if it is being unpacked."""

    def __init__(self, stream: BinaryIO, offset: int = 0) -> None:
        self.offset = offset
        self._stream = stream

    def read(self, size: int) -> bytes:
        if size < 0:
            raise ValueError("it states an impossible size")
        if size > limits.AVRO_BLOCK_BYTES:
            raise DataError(_TOO_LARGE)
        data = bytes(self._stream.read(size))
        self.offset += len(data)
        return data


def read_header(stream: Counted) -> Header:
    if stream.read(len(MAGIC)) != MAGIC:
        raise DataError("this is not an Avro container file")
    fields: Any = fastavro.schemaless_reader(stream, _HEADER, None)  # type: ignore[arg-type]
    codec = fields["meta"].get("avro.codec", b"null").decode()
    if codec not in _CODECS:
        raise DataError(f"its codec is {codec!r}, and only {', '.join(_CODECS)} can be read")
    return Header(json.loads(fields["meta"]["avro.schema"]), codec, fields["marker"], stream.offset)


def next_start(stream: BinaryIO, header: Header, offset: int, size: int) -> int:
    """The first offset from this one on at which a block starts, or else the file's `size`."""
    for first in range(max(offset - _MARKER_BYTES, 0), size, _SEARCHED_AT_ONCE):
        stream.seek(first)
        place = stream.read(_SEARCHED_AT_ONCE + _MARKER_BYTES - 1).find(header.marker)
        if place >= 0:
            return int(first + place + _MARKER_BYTES)
    return size


def blocks(stream: Counted, header: Header, end: float) -> Iterator[AvroBlock]:
    """Those that start before `end`, from a stream that is at the start of one."""
    while stream.offset < end:
        start = stream.offset
        try:
            num_records = _read_long(stream)
        except EOFError:
            if stream.offset == start:
                return
            raise
        size = _read_long(stream)
        if num_records < 0:
            raise ValueError("it states an impossible number of records")
        packed = stream.read(size)
        marker = stream.read(_MARKER_BYTES)
        if len(marker) < _MARKER_BYTES:
            raise EOFError
        if marker != header.marker:
            raise ValueError("a block does not end in the file's marker")
        data = _CODECS[header.codec](packed)
        if len(data) > limits.AVRO_BLOCK_BYTES:
            raise DataError(_TOO_LARGE)
        yield AvroBlock(num_records, data, stream.offset)


def _read_long(stream: Any) -> Any:
    return fastavro.schemaless_reader(stream, "long", None)


def _from_snappy(packed: bytes) -> bytes:
    """Snappy starts with the unpacked size as a varint. Avro adds a CRC-32 of what is unpacked."""
    size = 0
    for position, byte in enumerate(packed[:5]):
        size |= (byte & 0x7F) << (7 * position)
        if byte < 0x80:
            break
    if size > limits.AVRO_BLOCK_BYTES:
        raise DataError(_TOO_LARGE)
    data: bytes = pa.decompress(packed[:-4], size, "snappy", asbytes=True)
    if zlib.crc32(data) != int.from_bytes(packed[-4:], "big"):
        raise ValueError("a block does not match its checksum")
    return data


def _from_zstandard(packed: bytes) -> bytes:
    stream = pa.CompressedInputStream(pa.BufferReader(packed), "zstd")
    data = io.BytesIO()
    while data.tell() <= limits.AVRO_BLOCK_BYTES and (more := stream.read(1 << 20)):
        data.write(more)
    return data.getvalue()


def _unpacked_by(decompressor: Any, packed: bytes) -> bytes:
    data: bytes = decompressor.decompress(packed, limits.AVRO_BLOCK_BYTES + 1)
    if len(data) <= limits.AVRO_BLOCK_BYTES and not decompressor.eof:
        raise ValueError("its packed bytes end too soon")
    return data


# None of them goes on far beyond the limit for a block.
_CODECS: dict[str, Callable[[bytes], bytes]] = {
    "null": bytes,
    "deflate": lambda packed: _unpacked_by(zlib.decompressobj(-zlib.MAX_WBITS), packed),
    "snappy": _from_snappy,
    "zstandard": _from_zstandard,
    "bzip2": lambda packed: _unpacked_by(bz2.BZ2Decompressor(), packed),
    "xz": lambda packed: _unpacked_by(lzma.LZMADecompressor(), packed),
}
