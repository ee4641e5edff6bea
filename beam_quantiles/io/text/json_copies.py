"""The fields of many JSON objects, each exactly as it is written."""

import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import layouts
from beam_quantiles.columns.values import encoded
from beam_quantiles.kernels import segments

_ESCAPE = re.compile(rb"\\.")
_IS_A_MARK = np.isin(np.arange(256), list(b'"{}[],:'))


class Copies:
    """Of lines that are each known to be one valid object, without a field twice."""

    def __init__(self, lines: pa.Array) -> None:
        characters = layouts.characters(lines)
        marks = _outermost_marks(characters)
        # Each piece is a mark, and what lies between that and the next.
        offsets = np.append(marks, len(characters)).astype(np.int32)
        pieces = pa.StringArray.from_buffers(
            len(marks), pa.py_buffer(offsets), pa.py_buffer(characters)
        )
        colons = np.flatnonzero(characters[marks] == ord(":"))
        line_offsets = segments.offsets_of(pc.binary_length(lines).to_numpy())

        self._num_lines = len(lines)
        self._values = _after_the_mark(pieces.take(colons))
        self._line_of_value = line_offsets.searchsorted(marks[colons], "right") - 1
        spellings, spelling_codes = encoded(pieces.take(colons - 1))
        names = list(map(json.loads, _after_the_mark(spellings).to_pylist()))
        distinct_names, name_codes = encoded(pa.array(names, pa.string()))
        order, codes, starts = segments.grouped(name_codes[spelling_codes])
        groups = np.split(order, starts[1:-1])
        self._values_by_name = dict(
            zip(distinct_names.take(codes).to_pylist(), groups, strict=False)
        )

    def column(self, name: str) -> pa.Array:
        """The JSON of one field in each line. Null where it is null, or left out."""
        own = self._values_by_name.get(name, np.empty(0, np.int64))
        positions = np.full(self._num_lines, -1)
        positions[self._line_of_value[own]] = own
        texts = self._values.take(pa.array(positions, mask=positions < 0))
        return pa.json_().wrap_array(pc.if_else(pc.equal(texts, "null"), None, texts))


def _outermost_marks(characters: np.ndarray) -> np.ndarray:
    """The positions of each object's own braces, commas and colons."""
    without_escapes = np.frombuffer(_ESCAPE.sub(b"__", characters.tobytes()), np.uint8)
    marks = np.flatnonzero(_IS_A_MARK[without_escapes])
    is_quote = characters[marks] == ord('"')
    is_in_a_string = np.logical_xor.accumulate(is_quote) | is_quote
    marks = marks[~is_in_a_string]

    kinds = characters[marks]
    opens = (kinds == ord("{")) | (kinds == ord("["))
    closes = (kinds == ord("}")) | (kinds == ord("]"))
    depth_after = opens.cumsum() - closes.cumsum()
    return marks[depth_after + closes == 1]


def _after_the_mark(pieces: pa.Array) -> pa.Array:
    return pc.ascii_trim_whitespace(pc.utf8_slice_codeunits(pieces, 1))
