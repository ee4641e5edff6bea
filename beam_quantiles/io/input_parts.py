"""Which files are looked at before the job, and how all are shared out among its workers."""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from beam_quantiles.io.files import File
from beam_quantiles.io.source import Source

MANY = 64  # files; up to so many are all looked at
_SAMPLE_FILES = 8
_MOST_FILES_IN_A_PART = 64


class FilePart(NamedTuple):
    """An `Extent` of a file that was looked at."""

    file: int
    start: int
    end: int
    size: int


class Share(NamedTuple):
    """Of files that were not looked at: every `num_shares`-th `Extent` of each, from `number`."""

    files: range
    number: int
    num_shares: int
    size: int


def sample(files: Sequence[File]) -> Sequence[File]:
    """Evenly spaced from the first to the last, and one for each of the first few endings."""
    if len(files) <= MANY:
        return files
    first_by_ending: dict[str, int] = {}
    for number, file in enumerate(files):
        first_by_ending.setdefault(posixpath.splitext(file.path)[1], number)
    chosen = set(list(first_by_ending.values())[:_SAMPLE_FILES])
    chosen |= {i * (len(files) - 1) // (_SAMPLE_FILES - 1) for i in range(_SAMPLE_FILES)}
    return [files[number] for number in sorted(chosen)]


def file_parts(sources: Sequence[Source]) -> list[FilePart]:
    return [
        FilePart(number, *extent)
        for number, source in enumerate(sources)
        for extent in source.parts()
    ]


def shares(sizes: Sequence[int], split_bytes: int) -> list[Share]:
    """From the files' sizes alone. Small neighbours go together, and a large file is shared."""
    parts: list[Share] = []
    for file, size in enumerate(sizes):
        if parts and _has_room(parts[-1], size, split_bytes):
            last = parts[-1]
            parts[-1] = Share(range(last.files.start, file + 1), 0, 1, last.size + size)
            continue
        num_shares = max(round(size / split_bytes), 1) if split_bytes else 1
        for number in range(num_shares):
            parts.append(Share(range(file, file + 1), number, num_shares, size // num_shares))
    return parts


def _has_room(share: Share, size: int, split_bytes: int) -> bool:
    if share.num_shares > 1 or len(share.files) >= _MOST_FILES_IN_A_PART:
        return False
    return share.size + size <= split_bytes
