"""The quick way through a block of JSON Lines: Arrow's parser, where it can be trusted.

Arrow takes more than JSON Lines allows, and rounds long whole numbers. So its table counts only if
Python's parser is sure to give the same values.
"""

import re
from collections.abc import Collection

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from beam_quantiles import limits
from beam_quantiles.io.text.line_breaks import line_ends

_FLAT = (pa.int64(), pa.float64(), pa.bool_(), pa.string(), pa.null())


def parse(data: bytes, names: Collection[str], of_strings: Collection[str]) -> pa.Table | None:
    """All fields, if they are flat and among the `names`. None if the block needs a closer look.

    The columns `of_strings` must hold those, which Arrow would otherwise search for times.
    """
    num_lines = _count_plain_lines(data)
    if not num_lines:
        return None
    try:
        table = pyarrow.json.read_json(
            pa.BufferReader(data),
            pyarrow.json.ReadOptions(block_size=max(len(data) // 4, 1 << 20)),
            pyarrow.json.ParseOptions(pa.schema(dict.fromkeys(of_strings, pa.string()))),
        )
        if b"\\" in data:
            table.validate(full=True)  # an escape may be half of a surrogate pair
        has_known_names = all(name in names for name in table.column_names)
    except (pa.ArrowException, UnicodeError):
        return None

    are_flat = all(dtype in _FLAT for dtype in table.schema.types)
    if table.num_rows != num_lines or not has_known_names or not are_flat:
        return None
    return None if any(_may_have_changed(column, data) for column in table.columns) else table


def _count_plain_lines(data: bytes) -> int:
    """0 unless each line starts with `{`, ends with `}`, and cannot be nested too deeply.

    No object can then span two lines.
    """
    if not data.endswith(b"\n"):
        data += b"\n"
    characters = np.frombuffer(data, np.uint8)
    ends = line_ends(data)
    starts = np.append(0, ends[:-1])
    last_characters = ends - 2 - (characters[ends - 2] == ord("\r"))
    if (characters[starts] != ord("{")).any() or (characters[last_characters] != ord("}")).any():
        return 0

    openings = np.flatnonzero((characters | 0x20) == ord("{"))  # and `[`
    if len(openings) > len(ends):
        most_in_a_line = np.diff(openings.searchsorted(ends), prepend=0).max()
        if most_in_a_line > limits.NESTING:
            return 0
    return len(ends)


def _may_have_changed(column: pa.ChunkedArray, data: bytes) -> bool:
    """Whether a float may have been a long whole number, a word such as `Inf`, or a whole -0."""
    if column.type != pa.float64():
        return False
    if not pc.all(pc.less(pc.abs(column), 2.0**53), min_count=0).as_py():
        return True
    zeros = column.filter(pc.equal(column, 0)).to_numpy()
    return bool(np.signbit(zeros).any()) and re.search(rb"-0[\s,}]", data) is not None
