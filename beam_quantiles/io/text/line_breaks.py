"""Where lines end. A line break is LF, CR LF, or CR alone."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def line_ends(data: bytes) -> np.ndarray:
    """The offset after each line break. A CR at the very end may be half of one, so is left out."""
    return np.flatnonzero(_is_line_end(data)) + 1


def last_line_end(data: bytes) -> int:
    """The last of the `line_ends`, or 0."""
    return max(data.rfind(b"\n"), data.rfind(b"\r", 0, len(data) - 1)) + 1


def count_lines(chunks: Iterable[bytes]) -> int:
    """Counts the lines in chunks that together end where a line does."""
    count = 0
    after_cr = False
    for chunk in chunks:
        count += int(np.count_nonzero(_is_line_end(chunk)))
        if after_cr and chunk.startswith(b"\n"):
            count -= 1  # its first half was counted
        after_cr = chunk.endswith(b"\r")
        if after_cr:
            count += 1
    return count


def split_lines(text: str) -> pa.Array:
    """The lines of a text, without their line breaks or a byte order mark."""
    text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    return pc.split_pattern(pa.array([text]), "\n").flatten()


def _is_line_end(data: bytes) -> np.ndarray:
    characters = np.frombuffer(data, np.uint8)
    is_end = characters == ord("\n")
    if b"\r" in data:
        is_end[:-1] |= (characters[:-1] == ord("\r")) & ~is_end[1:]
    return is_end
