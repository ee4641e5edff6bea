"""Standard input and other pipes as inputs. Input is read more than once, so each is copied."""

import argparse
import contextlib
import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from typing import BinaryIO

from beam_quantiles.cli import progress
from beam_quantiles.errors import UsageError

_STANDARD_INPUT = "-"
_names_of_copies: dict[str, str] = {}  # by their paths; an error may name one that is gone


@contextlib.contextmanager
def as_files(args: argparse.Namespace) -> Iterator[None]:
    """Puts a temporary file in the place of each pipe among the inputs."""
    lists_of_inputs = [getattr(args, name, []) for name in ("inputs", "reference")]
    if sum(inputs.count(_STANDARD_INPUT) for inputs in lists_of_inputs) > 1:
        raise UsageError("standard input, -, can be given only once")
    with contextlib.ExitStack() as stack:
        for inputs in lists_of_inputs:
            for position, given in enumerate(inputs):
                if given == _STANDARD_INPUT or _is_pipe(given):
                    folder = stack.enter_context(_private_folder())
                    inputs[position] = _copied(given, folder)
        yield


def with_their_names(text: str) -> str:
    """A message, with what the user gave in the place of each copy's path."""
    for path, name in _names_of_copies.items():
        text = text.replace(path, name)
    return text


@contextlib.contextmanager
def _private_folder() -> Iterator[str]:
    """Its name tells its process, so that the next run can remove what a killed one left."""
    from beam_quantiles import storage  # only now, as it loads Arrow and --help should be quick

    stem = os.path.join(tempfile.gettempdir(), "piped")
    storage.remove_abandoned(stem)
    folder = storage.scratch_beside(stem)
    os.mkdir(folder, 0o700)
    try:
        yield folder
    finally:
        storage.remove(folder)


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


def _copied(given: str, folder: str) -> str:
    name = "standard input" if given == _STANDARD_INPUT else given
    path = os.path.join(folder, "piped")
    _names_of_copies[path] = name
    progress.phase("Copying piped input")
    with _opened(given) as pipe, open(path, "wb") as copy:
        shutil.copyfileobj(pipe, copy)
    return path


def _opened(given: str) -> contextlib.AbstractContextManager[BinaryIO]:
    if given != _STANDARD_INPUT:
        return open(given, "rb")
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("- stands for standard input, but nothing is piped to it")
    return contextlib.nullcontext(sys.stdin.buffer)
