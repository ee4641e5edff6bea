"""What all stored bytes share: a format's name and version before them, and a checksum after."""

import struct
import zlib

import pyarrow as pa

from beam_quantiles.errors import DataError

SET_MAGIC = b"BQFS"  # of `FeatureSummaries`


# What Python and Arrow raise for a body that has its checksum, but is not as it should be.
MALFORMED = (
    *(ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError),
    *(OSError, struct.error, pa.ArrowException),
)


def seal(magic: bytes, version: int, body: bytes) -> bytes:
    """Puts a format's name and version before the body, and a checksum after it."""
    data = magic + bytes([version]) + body
    return data + zlib.crc32(data).to_bytes(4, "little")


def unseal(magic: bytes, newest_version: int, data: bytes, what: str) -> tuple[int, bytes]:
    """The version and the body. `what` names the format in messages."""
    data = bytes(data)
    if not data.startswith(magic):
        raise DataError(f"this is not {what}")
    sealed = data[:-4]
    checksum = int.from_bytes(data[-4:], "little")
    if len(sealed) <= len(magic) or zlib.crc32(sealed) != checksum:
        raise DataError(f"{what} is truncated or damaged: its checksum does not match")
    version = sealed[len(magic)]
    if not 1 <= version <= newest_version:
        raise DataError(f"{what} has format version {version}; upgrade beam-quantiles to read it")
    return version, sealed[len(magic) + 1 :]
