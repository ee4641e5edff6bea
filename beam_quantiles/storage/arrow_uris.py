"""Whole files at URIs that Arrow can reach and Beam cannot, which `save` and `load` have taken since 0.1.0.

These are URIs that carry their own settings, such as `s3://bucket/key?region=...`, and those for which Beam has no
client installed or no options set.
"""

import contextlib
import posixpath
import re


def has_settings(uri: str) -> bool:
    return re.search(r"^[^/]*//[^/]*@|\?\w+=", uri) is not None


def read(uri: str) -> bytes:
    from pyarrow import fs  # loading the cloud clients is slow, so only when asked for

    system, path = fs.FileSystem.from_uri(uri)
    with system.open_input_stream(path, compression=None) as stream:
        return bytes(stream.read())


def write(uri: str, data: bytes, temporary_name: str) -> None:
    from pyarrow import fs

    system, path = fs.FileSystem.from_uri(uri)
    temporary = posixpath.join(posixpath.dirname(path), temporary_name)
    try:
        with system.open_output_stream(temporary, compression=None) as stream:
            stream.write(data)
        system.move(temporary, path)
    except BaseException:
        with contextlib.suppress(OSError):
            system.delete_file(temporary)
        raise
