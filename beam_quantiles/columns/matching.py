"""Finds the keys or categories that meet, although they are not equal.

Both are *labels* here, and are given as their texts. A text file's 7 meets the "7" of a typed
source, and a float32 meets the float64 that rounds to it. `ValueType.meeting` decides which do.
"""

import itertools
import json
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys, spelling, types
from beam_quantiles.columns.types import Meeting, ValueType
from beam_quantiles.errors import DataError, warn

_Meetings = tuple[Meeting, ...]  # one for each part of a key


class Matcher:
    """Finds labels among some known ones. It gives positions in those, and -1 for no match."""

    def __init__(self, known: pa.Array, label_types: Sequence[ValueType]) -> None:
        self._known = known
        self._types = label_types
        self._has_other_spellings = spelling.may_have_others(known)
        self._blurred: pa.Array | None = None  # the distinct ones, once they are needed
        self._by_reading: dict[_Meetings, dict[str, list[int]]] = {}

    def with_alike(
        self, codes: np.ndarray, texts: pa.Array, label_types: Sequence[ValueType]
    ) -> np.ndarray:
        """`codes` has each label's equal. Those that have none get one that they meet."""
        if not self._has_other_spellings or codes.min(initial=0) >= 0:
            return codes
        for alike in self.alike(codes, texts, label_types):
            codes = np.where(codes < 0, alike, codes)
        return codes

    def alike(
        self, codes: np.ndarray, texts: pa.Array, label_types: Sequence[ValueType]
    ) -> list[np.ndarray]:
        """For each label, the known ones that it meets: the first of each, the second, and so on.

        `codes` has each label's equal.
        """
        meetings = tuple(map(ValueType.meeting, self._types, label_types))
        if not self._has_other_spellings or not any(map(any, meetings)):
            return []
        if any(label_type.is_untyped for label_type in label_types):
            self._check_zeros(texts.filter(codes < 0))
        if self._blurred is None:
            self._blurred = spelling.blurred(self._known).unique()
        some_known_are_alike = len(self._blurred) < len(self._known)
        positions = np.flatnonzero((codes < 0) | some_known_are_alike)
        is_near = pc.is_in(spelling.blurred(texts.take(positions)), self._blurred)
        positions = positions[np.asarray(is_near)]
        if not len(positions):
            return []

        by_reading = self._known_by_reading(meetings)
        readings = _readings(texts.take(positions), meetings)
        matches = [by_reading.get(reading, []) for reading in readings]
        reads_times = any(meeting.reads_times for meeting in meetings)
        if reads_times or any(label_type.is_untyped for label_type in label_types):
            self._check_unambiguous(matches, codes[positions])

        layers = []
        for layer in itertools.zip_longest(*matches, fillvalue=-1):
            alike = np.full(len(texts), -1)
            alike[positions] = layer
            layers.append(alike)
        return layers

    def _known_by_reading(self, meetings: _Meetings) -> dict[str, list[int]]:
        if meetings not in self._by_reading:
            by_reading: dict[str, list[int]] = {}
            for code, reading in enumerate(_readings(self._known, meetings)):
                by_reading.setdefault(reading, []).append(code)
            self._by_reading[meetings] = by_reading
        return self._by_reading[meetings]

    def _check_zeros(self, unmatched: pa.Array) -> None:
        """1.50 is text, but may be a decimal that the other side has as a number."""
        with_zeros = r'"(-?(?:0|[1-9]\d*)\.\d+0)"'
        suspects = unmatched.filter(pc.match_substring_regex(unmatched, with_zeros))
        if not len(suspects):
            return
        as_numbers = pc.replace_substring_regex(suspects, with_zeros, r"\1").to_pylist()
        texts = pa.array([keys.encode(json.loads(text)) for text in as_numbers])
        if not pc.any(pc.is_in(texts, self._known)).as_py():
            return
        message = (
            "a key or category such as 1.50 is text in a text file, and does not meet the "
            "number 1.5; pass --types NAME=number if it is one, or --types NAME=text if not"
        )
        if not any(label_type.is_untyped for label_type in self._types):
            raise DataError(message)
        warn(message)  # between two text files it may well be a new version beside an old one

    def _check_unambiguous(self, matches: list[list[int]], equals: np.ndarray) -> None:
        """A text file's 1 cannot choose between "1" and "1.0", nor a time between its spellings."""
        if any(label_type.is_untyped for label_type in self._types):
            return
        for codes, equal in zip(matches, equals, strict=True):
            if equal < 0 and len(codes) > 1:
                first, second = self._known.take(codes[:2]).to_pylist()
                raise DataError(
                    f"{first[1:-1]} and {second[1:-1]} are one value in one source, and two in "
                    "the other; give that column one type in both, as with --types NAME=text"
                )


def find(
    texts: pa.Array,
    label_types: Sequence[ValueType],
    known: pa.Array,
    known_types: Sequence[ValueType],
) -> np.ndarray:
    """For each label, the position of the known one that is equal, or else meets it; or -1."""
    equals = np.asarray(pc.index_in(texts, known).fill_null(-1))
    return Matcher(known, known_types).with_alike(equals, texts, label_types)


def respelled(
    texts: pa.Array,
    label_types: Sequence[ValueType],
    models: pa.Array,
    model_types: Sequence[ValueType],
) -> pa.Array:
    """Distinct labels, each written as the model that it meets. They stay distinct."""
    codes = find(texts, label_types, models, model_types)
    is_equal = np.asarray(pc.is_in(texts, models))
    candidates = np.flatnonzero((codes >= 0) & ~is_equal & ~np.isin(codes, codes[is_equal]))
    if not len(candidates):
        return texts
    taken_models, first_candidates = np.unique(codes[candidates], return_index=True)
    positions = np.arange(len(texts))
    positions[candidates[first_candidates]] = len(texts) + taken_models
    return pa.concat_arrays([texts, models]).take(positions)


def united(texts: pa.Array, label_types: Sequence[ValueType]) -> tuple[pa.Array, np.ndarray] | None:
    """Distinct labels of one fit, with those that meet as one: the new ones, and which each is.

    None if no two meet.
    """
    if not any(map(may_have_twins, label_types)) or not spelling.may_have_others(texts):
        return None
    blurred_codes = spelling.blurred(texts).dictionary_encode().indices.to_numpy()
    near = np.flatnonzero(np.bincount(blurred_codes)[blurred_codes] > 1)
    if not len(near):
        return None

    meetings = tuple(map(ValueType.meeting, label_types, label_types))
    readings = pa.array(_readings(texts.take(near), meetings)).dictionary_encode()
    reading_codes = readings.indices.to_numpy()
    has_a_twin = np.bincount(reading_codes)[reading_codes] > 1
    if not has_a_twin.any():
        return None
    positions = np.arange(len(texts))
    positions[near[has_a_twin]] = len(texts) + reading_codes[has_a_twin]
    encoded = pa.concat_arrays([texts, readings.dictionary]).take(positions).dictionary_encode()
    return encoded.dictionary, encoded.indices.to_numpy().astype(np.int64)


def may_have_twins(label_type: ValueType) -> bool:
    """Whether a column of this type can hold two labels that meet."""
    if label_type.family == "local time":
        return label_type.unit != "D"  # a date and its midnight
    return label_type.is_untyped and label_type.typed() in (types.TEXT, types.MIXED, types.NULL)


def _readings(texts: pa.Array, meetings: _Meetings) -> list[str]:
    """For each label, a text that it shares with all that it meets."""
    readings = []
    for text in texts.to_pylist():
        parts = json.loads(text)
        readings.append(
            keys.encode([read(part) for read, part in zip(meetings, parts, strict=True)])
        )
    return readings
