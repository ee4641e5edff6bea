"""A TFRecord file as a table: a row for each Example, and a column for each feature."""

import contextlib
import itertools
import math
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import BinaryIO, NamedTuple, Self

import numpy as np
import pyarrow as pa

from beam_quantiles import limits
from beam_quantiles.columns.bad_rows import BadRow
from beam_quantiles.errors import DataError, about_file, one_line
from beam_quantiles.io.columnar import bounded
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.source import Extent, Reading, Source, even_extents
from beam_quantiles.io.tfrecord import decoding, framing
from beam_quantiles.io.tfrecord.decoding import Decoded, Entries, Kind
from beam_quantiles.kernels import segments

_BLOCK_BYTES = 1 << 20  # the first block is the head
_MOST_CELLS = 1 << 23  # in one table, as a rare feature takes room in every row
_SHOWN_BYTES = 1_000  # of a bad record
_ITEM_TYPES = {
    Kind.NONE: pa.null(),
    Kind.BYTES: pa.string(),
    Kind.FLOAT: pa.float32(),
    Kind.INT64: pa.int64(),
}


class _Layout(NamedTuple):
    """What is known of a feature. Later records may turn it into lists, or text into bytes."""

    kind: Kind = Kind.NONE
    is_list: bool = False
    is_binary: bool = False

    @property
    def type(self) -> pa.DataType:
        item_type = pa.binary() if self.is_binary else _ITEM_TYPES[self.kind]
        return pa.list_(item_type) if self.is_list and self.kind else item_type


class _Fault(NamedTuple):
    reason: str
    column: str = ""
    value: str = ""


class TfRecord(Source):
    """A feature of one value is a scalar, of several a list, and of none missing."""

    is_sparse = True

    def __init__(self, file: File, options: ReadOptions) -> None:
        super().__init__(file, options)
        self._layouts: dict[str, _Layout] = {}
        with file.open() as stream:
            head = next(self._blocks(stream, 0, math.inf), None)
        if head is None:
            return
        decoded, faults = _decoded(head)
        with about_file(file.path):
            limits.check_columns(len(decoded.features))
            if len(faults) == len(head.records):
                raise DataError(f"record 1 {faults[0].reason}")
        self._learn(decoded, decoded.features, len(head.records))

    def look_for(self, names: Set[str], most_bytes: int) -> None:
        with self.file.open() as stream:
            for block in self._blocks(stream, 0, most_bytes):
                data = b"".join(block.records)
                likely = [name for name in names - self._layouts.keys() if name.encode() in data]
                if likely:
                    decoded, _ = _decoded(block)
                    found = [name for name in decoded.features if name in likely]
                    self._learn(decoded, found, len(block.records))
                if names <= self._layouts.keys():
                    return

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return {name: layout.type for name, layout in self._layouts.items()}

    def copy(self) -> Self:
        source = super().copy()
        source._layouts = dict(self._layouts)
        return source

    def read_as_lists(self, name: str) -> pa.DataType | None:
        self._layouts[name] = self._layouts[name]._replace(is_list=True)
        return self._layouts[name].type

    def parts(self) -> list[Extent]:
        return even_extents(self.file, self.options.split_bytes)

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        """Decoding is fastest on blocks that fit the cache, and later steps on larger tables."""
        tables = self._tables_of_part(start, end, columns, reading)
        batches = itertools.chain.from_iterable(map(pa.Table.to_batches, tables))
        for table in bounded(batches):
            yield table.combine_chunks()

    def _tables_of_part(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        layouts = {name: self._layouts[name] for name in columns}
        is_the_last_part = end == self.file.size
        with self.file.open() as stream:
            first = self._seek_record(stream, start) if start else 0
            last_end = first
            num_before = 0
            for block in self._blocks(stream, first, math.inf if is_the_last_part else end):
                numbers = range(num_before + 1, num_before + len(block.records) + 1)
                yield from self._tables(block, None if start else numbers, layouts, reading)
                num_before += len(block.records)
                last_end = block.end
                if not self.file.packing:
                    reading.done = (last_end - start) / (end - start)

            # The next part's reader has to guess where its first record starts.
            is_within = not is_the_last_part and last_end < self.file.size
            if is_within and self._seek_record(stream, end) != last_end:
                raise DataError(
                    f"it is not clear where the first record after byte {end} starts, as one is "
                    "damaged or holds records itself; pass --split-bytes 0"
                )

    def _learn(self, decoded: Decoded, names: Iterable[str], num_records: int) -> None:
        for name in names:
            entries = decoded.features[name]
            kind = _commonest(entries)
            column = _column(decoded, entries, _Layout(kind), num_records)
            item_type = column.type.value_type if pa.types.is_list(column.type) else column.type
            self._layouts[name] = _Layout(kind, item_type != column.type, item_type == pa.binary())

    def _seek_record(self, stream: BinaryIO, offset: int) -> int:
        start = framing.next_start(stream, offset, self.file.size)
        stream.seek(start)
        return start

    def _blocks(self, stream: BinaryIO, start: int, end: float) -> Iterator[framing.RecordBlock]:
        """Those of `framing.blocks`. An error says how far the file could be read."""
        num_records = 0
        offset = start
        try:
            for block in framing.blocks(stream, start, end, _BLOCK_BYTES):
                yield block
                num_records += len(block.records)
                offset = block.end
        except (DataError, OSError) as error:
            position = f"byte {offset}" if start else f"record {num_records + 1}"
            if isinstance(error, OSError):
                position = f"it is cut off or cannot be read, at or after {position}"
            raise DataError(f"{position}: {one_line(error)}") from None

    def _tables(
        self,
        block: framing.RecordBlock,
        numbers: range | None,
        layouts: dict[str, _Layout],
        reading: Reading,
    ) -> Iterator[pa.Table]:
        """The rows of a block. It adds to `layouts` what they show for the first time.

        `numbers` are those of the records in the file, if they are known.
        """
        decoded, faults = _decoded(block)
        for name, entries in decoded.features.items():
            if self.keeps_late_columns and name not in self._layouts:
                layouts.setdefault(name, _Layout())
            if name in layouts:
                kind = layouts[name].kind or _commonest(entries)
                layouts[name] = layouts[name]._replace(kind=kind)
                faults = _changes_of_kind(decoded, name, kind) | faults
        limits.check_columns(len(layouts))

        is_good = np.ones(len(block.records), bool)
        for row, (reason, column, value) in sorted(faults.items()):
            is_good[row] = False
            position = f"record {numbers[row]}" if numbers else f"byte {block.offsets[row]}"
            text = block.records[row][:_SHOWN_BYTES].decode(errors="backslashreplace")
            reading.reject(BadRow(self.file.path, position, column, value, reason, text))

        rows_at_once = max(_MOST_CELLS // max(len(layouts), 1), 1)
        edges = [*range(0, len(is_good), rows_at_once), len(is_good)]
        for first, end in itertools.pairwise(edges):
            table = _table(decoded, layouts, first, end)
            yield table.filter(is_good[first:end]) if faults else table


def _decoded(block: framing.RecordBlock) -> tuple[Decoded, dict[int, _Fault]]:
    records = list(block.records)
    faults = {}
    for row in np.flatnonzero(block.is_damaged).tolist():
        records[row] = b""
        is_cut_off = block.is_cut_off and row == len(records) - 1
        faults[row] = _Fault("is cut off" if is_cut_off else "does not match its checksum")
    decoded = decoding.decode(records)
    return decoded, faults | {row: _Fault(reason) for row, reason in decoded.faults.items()}


def _commonest(entries: Entries) -> Kind:
    """Of two that are as common, the one that came first."""
    counts = np.bincount(entries.kinds)[entries.kinds]
    return Kind(entries.kinds[counts.argmax()]) if len(counts) else Kind.NONE


def _changes_of_kind(decoded: Decoded, name: str, kind: Kind) -> dict[int, _Fault]:
    entries = decoded.features[name]
    faults = {}
    for row, tag, first, count in zip(*entries.take(entries.kinds != kind), strict=True):
        values = decoded.values[Kind(tag)][first : first + count].to_pylist()
        reason = f"is of the kind {Kind(tag).list_name}, and other records have {kind.list_name}"
        faults[int(row)] = _Fault(reason, name, str(values))
    return faults


def _table(decoded: Decoded, layouts: dict[str, _Layout], first: int, end: int) -> pa.Table:
    """Of the records from `first` up to `end`."""
    columns = {"": pa.nulls(end - first)} if not layouts else {}  # which keeps the number of rows
    for name, layout in layouts.items():
        if name not in decoded.features:
            columns[name] = pa.nulls(end - first, layout.type)
            continue
        entries = decoded.features[name]
        entries = entries.take(slice(*entries.records.searchsorted([first, end])))
        entries = entries._replace(records=entries.records - first)
        columns[name] = _column(decoded, entries, layout, end - first)
    return pa.table(columns).select(list(layouts))


def _column(decoded: Decoded, entries: Entries, layout: _Layout, num_rows: int) -> pa.Array:
    """In the layout's type, unless its values need a wider one."""
    if not layout.kind:
        return pa.nulls(num_rows)
    entries = entries.where(entries.kinds == layout.kind)
    values = decoded.values[layout.kind].take(segments.ranges(entries.firsts, entries.counts))
    if layout.kind == Kind.BYTES and not layout.is_binary:
        with contextlib.suppress(pa.ArrowInvalid):
            values = values.cast(pa.string())

    counts = np.zeros(num_rows, np.int64)
    counts[entries.records] = entries.counts
    offsets = segments.offsets_of(counts).astype(np.int32)
    if layout.is_list or len(values) > len(entries.records):
        return pa.ListArray.from_arrays(offsets, values, mask=pa.array(counts == 0))
    if len(values) == num_rows:
        return values
    return values.take(pa.array(offsets[:-1], mask=counts == 0))
