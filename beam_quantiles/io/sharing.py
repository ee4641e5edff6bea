"""Which files are looked at before the job, and how all of them are shared out among
its workers.
"""

import posixpath
from collections.abc import Sequence
from typing import NamedTuple

from beam_quantiles.io.files import File
from beam_quantiles.io.source import Source

MANY = 64  # files; up to so many are all looked at
_SAMPLE = 8
_TOGETHER = 64  # files in one part, at most


class Part(NamedTuple):
    """A range of a file that was looked at.

    Or of files that were not, each one's ranges `[start::end]`.
    """

    files: range
    start: int
    end: int
    size: int


def sample(found: Sequence[File]) -> Sequence[File]:
    """Evenly spaced from the first to the last, and one for each of the first few endings."""
    if len(found) <= MANY:
        return found
    endings = {posixpath.splitext(found[i].path)[1]: i for i in reversed(range(len(found)))}
    spaced = (i * (len(found) - 1) // (_SAMPLE - 1) for i in range(_SAMPLE))
    return [found[i] for i in sorted({*spaced, *sorted(endings.values())[:_SAMPLE]})]


def parts_of(sources: Sequence[Source]) -> list[Part]:
    return [
        Part(range(i, i + 1), *part) for i, source in enumerate(sources) for part in source.parts()
    ]


def parts(sizes: Sequence[int], split_bytes: int) -> list[Part]:
    """Small neighbours go together, and a large file is shared."""
    found: list[Part] = []
    for i, size in enumerate(sizes):
        shares = max(round(size / split_bytes), 1) if split_bytes else 1
        if (
            found
            and len((last := found[-1]).files) < _TOGETHER
            and last.end == 1
            and last.size + size <= split_bytes
        ):
            found[-1] = Part(range(last.files.start, i + 1), 0, 1, last.size + size)
        else:
            found += [
                Part(range(i, i + 1), share, shares, size // shares) for share in range(shares)
            ]
    return found
