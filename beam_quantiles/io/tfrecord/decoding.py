"""Thousands of serialised Examples at once, as Arrow columns.

On the wire an Example is fields within fields, and each is a tag, a length and so many bytes:

    Example > Features > an entry for each feature > its name
                                                   > its Feature > a list of one kind > the values

Each step here opens one level of all the records together. It knows only the spelling that
protobuf's own writers use. A record with any other is *irregular*, and `messages.py` respells it.
"""

import enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.errors import DataError
from beam_quantiles.io.tfrecord import messages
from beam_quantiles.kernels import segments

FIRST_FIELD = 0x0A  # the tags of fields 1 and 2, if they have a length
SECOND_FIELD = 0x12
_MORE = 0x80  # in a byte of a varint: it is not the last
_LENGTH_BYTES = 5  # at most
_INTEGER_BYTES = 10
_PADDING = bytes(16)  # so that a look past the last record's end is harmless


class Kind(enum.IntEnum):
    """Of a feature's values. Each is the tag of its list."""

    NONE = 0
    BYTES = 0x0A
    FLOAT = 0x12
    INT64 = 0x1A

    @property
    def list_name(self) -> str:
        return f"{self.name.lower()}_list"


class Entries(NamedTuple):
    """Where one feature is among some records.

    Attributes:
        records: The numbers of those that have it, rising.
        kinds: Its `Kind` in each.
        firsts: Where its values start, among all the values of that kind.
        counts: How many they are.
    """

    records: np.ndarray
    kinds: np.ndarray
    firsts: np.ndarray
    counts: np.ndarray

    def take(self, index: np.ndarray | slice) -> "Entries":
        return Entries(*(array[index] for array in self))

    def where(self, is_wanted: np.ndarray) -> "Entries":
        return self if is_wanted.all() else self.take(is_wanted)


class Decoded(NamedTuple):
    """Some records.

    Attributes:
        features: By name, in the order that they first come. A list of no values is left out.
        values: Of all features, by their kind.
        faults: Why a record is no Example, by its number. It then has no features.
    """

    features: dict[str, Entries]
    values: dict[Kind, pa.Array]
    faults: dict[int, str]


class _Spans(NamedTuple):
    """Ranges of bytes, each with the record that it lies in."""

    starts: np.ndarray
    ends: np.ndarray
    records: np.ndarray

    def take(self, index: np.ndarray) -> "_Spans":
        return _Spans(self.starts[index], self.ends[index], self.records[index])


def decode(records: list[bytes]) -> Decoded:
    parser = _Parser(records)
    decoded = parser.parse()
    if not parser.is_irregular.any():
        return decoded

    records = list(records)
    faults = {}
    for number in np.flatnonzero(parser.is_irregular).tolist():
        try:
            records[number] = messages.in_usual_spelling(records[number])
        except DataError as error:
            records[number] = b""
            faults[number] = str(error)
    parser = _Parser(records)
    decoded = parser.parse()
    assert not parser.is_irregular.any()
    return decoded._replace(faults=faults)


class _Parser:
    """What it finds means nothing if it also finds an irregular record."""

    def __init__(self, records: list[bytes]) -> None:
        self.is_irregular = np.zeros(len(records), bool)
        self._bytes = np.frombuffer(b"".join([*records, _PADDING]), np.uint8)
        offsets = segments.offsets_of(np.fromiter(map(len, records), np.int64, len(records)))
        self._records = _Spans(offsets[:-1], offsets[1:], np.arange(len(records)))

    def parse(self) -> Decoded:
        entries, _ = self._repeated_field(self._only_field(self._records, FIRST_FIELD))
        names = self._first_field(entries, FIRST_FIELD)
        features = self._only_field(entries._replace(starts=names.ends), SECOND_FIELD)

        kinds = np.where(features.starts < features.ends, self._bytes[features.starts], Kind.NONE)
        is_known = (kinds == Kind.BYTES) | (kinds == Kind.FLOAT) | (kinds == Kind.INT64)
        self._note(features, ~is_known & (features.starts < features.ends))
        lists = self._only_field(features, kinds)

        values = {}
        firsts = np.zeros(len(kinds), np.int64)
        counts = np.zeros(len(kinds), np.int64)
        readers = {Kind.BYTES: self._texts, Kind.FLOAT: self._floats, Kind.INT64: self._integers}
        for kind, read in readers.items():
            of_kind = np.flatnonzero(kinds == kind)
            values[kind], offsets = read(lists.take(of_kind))
            firsts[of_kind] = offsets[:-1]
            counts[of_kind] = segments.sizes(offsets)

        by_name = self._by_name(names, Entries(entries.records, kinds, firsts, counts))
        return Decoded(by_name, values, {})

    def _by_name(self, names: _Spans, entries: Entries) -> dict[str, Entries]:
        encoded = self._as_array(names).dictionary_encode()
        order, _, offsets = segments.grouped(encoded.indices.to_numpy())
        by_name = {}
        for name, own in zip(encoded.dictionary, np.split(order, offsets[1:-1]), strict=False):
            own_entries = entries.take(own)
            records = own_entries.records
            self.is_irregular[records[1:][records[1:] == records[:-1]]] = True  # it is there twice
            try:
                by_name[name.as_py().decode()] = own_entries.where(own_entries.counts > 0)
            except UnicodeDecodeError:
                self.is_irregular[records] = True
        return by_name

    # The values of some lists, and the offsets of each list's.

    def _texts(self, lists: _Spans) -> tuple[pa.Array, np.ndarray]:
        items, offsets = self._repeated_field(lists)
        return self._as_array(items), offsets

    def _floats(self, lists: _Spans) -> tuple[pa.Array, np.ndarray]:
        packed = self._only_field(lists, FIRST_FIELD)
        sizes = packed.ends - packed.starts
        self._note(packed, sizes % 4 != 0)
        counts = sizes // 4
        offsets = segments.offsets_of(counts)
        places = (packed.starts - 4 * offsets[:-1]).repeat(counts) + 4 * np.arange(offsets[-1])
        from_each_byte = np.ndarray(len(self._bytes) - 3, "<f4", self._bytes, strides=(1,))
        return pa.array(from_each_byte[places]), offsets

    def _integers(self, lists: _Spans) -> tuple[pa.Array, np.ndarray]:
        """They are varints: seven bits in a byte, the lowest first."""
        packed = self._only_field(lists, FIRST_FIELD)
        sizes = packed.ends - packed.starts
        self._note(packed, (sizes > 0) & (self._bytes[packed.ends - 1] >= _MORE))
        data = self._bytes[segments.ranges(packed.starts, sizes)]
        edges = np.append(0, np.flatnonzero(data < _MORE) + 1)  # of the integers, in the data
        offsets = edges[1:].searchsorted(segments.offsets_of(sizes), "right")

        lengths = segments.sizes(edges)
        self._note(packed, segments.count(lengths > _INTEGER_BYTES, offsets) > 0)
        integers = (data[edges[:-1]] % _MORE).astype(np.int64)
        longer = np.arange(len(integers))
        for position in range(1, _INTEGER_BYTES):
            longer = longer[lengths[longer] > position]
            bits = (data[edges[longer] + position] % _MORE).astype(np.int64)
            integers[longer] |= bits << (7 * position)
        return pa.array(integers), offsets

    # Fields.

    def _first_field(self, spans: _Spans, tag: int | np.ndarray) -> _Spans:
        """The contents of the field that each span starts with. An empty span gives itself."""
        length_bytes = self._bytes[spans.starts + 1]
        lengths = length_bytes.astype(np.int64)
        starts = spans.starts + 2
        unfinished = np.flatnonzero(length_bytes >= _MORE)
        lengths[unfinished] -= _MORE
        for position in range(1, _LENGTH_BYTES):
            if not len(unfinished):
                break
            length_bytes = self._bytes[starts[unfinished]]
            lengths[unfinished] += (length_bytes % _MORE).astype(np.int64) << (7 * position)
            starts[unfinished] += 1
            unfinished = unfinished[length_bytes >= _MORE]

        ends = starts + lengths
        is_wrong = (self._bytes[spans.starts] != tag) | (ends > spans.ends)
        is_wrong[unfinished] = True
        if is_wrong.any():
            self._note(spans, is_wrong & (spans.starts < spans.ends))
            starts[is_wrong] = ends[is_wrong] = spans.ends[is_wrong]
        return _Spans(starts, ends, spans.records)

    def _only_field(self, spans: _Spans, tag: int | np.ndarray) -> _Spans:
        contents = self._first_field(spans, tag)
        self._note(spans, contents.ends != spans.ends)
        return contents

    def _repeated_field(self, spans: _Spans) -> tuple[_Spans, np.ndarray]:
        """The contents of all the fields in some spans, and the offsets of each span's.

        Each round takes the next field of every span that has one left.
        """
        rounds = []
        counts = np.zeros(len(spans.starts), np.int64)
        owners = np.flatnonzero(spans.starts < spans.ends)
        remaining = spans.take(owners)
        while len(owners):
            contents = self._first_field(remaining, FIRST_FIELD)
            rounds.append((owners, contents))
            counts[owners] = len(rounds)
            remaining = remaining._replace(starts=contents.ends)
            has_more = remaining.starts < remaining.ends
            if not has_more.all():
                owners = owners[has_more]
                remaining = remaining.take(has_more)

        offsets = segments.offsets_of(counts)
        starts = np.empty(offsets[-1], np.int64)
        ends = np.empty(offsets[-1], np.int64)
        for number, (owners, contents) in enumerate(rounds):
            places = offsets[owners] + number
            starts[places] = contents.starts
            ends[places] = contents.ends
        return _Spans(starts, ends, spans.records.repeat(counts)), offsets

    def _as_array(self, spans: _Spans) -> pa.Array:
        """The bytes of some spans that are in order."""
        edges = np.zeros(2 * len(spans.starts) + 1, np.int32)
        edges[1::2] = spans.starts
        edges[2::2] = spans.ends
        buffers = [None, pa.py_buffer(edges), pa.py_buffer(self._bytes)]
        gaps_and_spans = pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)
        return gaps_and_spans.take(np.arange(1, len(gaps_and_spans), 2))

    def _note(self, spans: _Spans, is_irregular: np.ndarray) -> None:
        self.is_irregular[spans.records[is_irregular]] = True
