"""Whole files, at a local path or at a URI that Arrow's file systems know."""

import os
from pathlib import Path
from typing import Any

PathLike = str | os.PathLike[str]


def read(path: PathLike) -> bytes:
    if "://" not in os.fspath(path):
        return Path(path).read_bytes()
    system, inner = _remote(path)
    with system.open_input_stream(inner, compression=None) as stream:
        return bytes(stream.read())


def write(path: PathLike, data: bytes) -> None:
    if "://" not in os.fspath(path):
        Path(path).write_bytes(data)
        return
    system, inner = _remote(path)
    with system.open_output_stream(inner, compression=None) as stream:
        stream.write(data)


def _remote(uri: PathLike) -> tuple[Any, str]:
    from pyarrow import fs  # loading the cloud clients is slow, so only when asked for

    return tuple(fs.FileSystem.from_uri(os.fspath(uri)))
