"""The quick way through a block of delimited text: Arrow's parser, where it can be trusted."""

import re
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from beam_quantiles.io.text import quoting
from beam_quantiles.io.text.dialect import Dialect
from beam_quantiles.io.text.lines import TextBlock


def parse(
    block: TextBlock,
    dialect: Dialect,
    dtypes: Mapping[str, pa.DataType],
    *,
    missing_words: list[str],
    decimal_mark: str,
    keeps_blank_rows: bool,
) -> pa.Table | None:
    """The columns that `dtypes` names, or None if the block needs a closer look."""
    has_quotes = b'"' in block.data
    if dialect.spaced or (has_quotes and _has_odd_quotes(block, dialect.delimiter)):
        return None

    # After trailing separators.
    spare_names = [f"\0{i}" for i in range(dialect.width - len(dialect.names))]
    dtypes = {**dtypes, **dict.fromkeys(spare_names, pa.string())}
    if not dtypes:
        dtypes = {dialect.names[0]: pa.binary()}  # something to count rows by
    has_one_column = dialect.width == 1
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(block.data),
            pyarrow.csv.ReadOptions(
                column_names=[*dialect.names, *spare_names],
                block_size=max(len(block.data) // 4, 1 << 20),
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.delimiter,
                newlines_in_values=has_quotes,
                ignore_empty_lines=not has_one_column,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dtypes,
                include_columns=list(dtypes),
                null_values=missing_words,
                decimal_point=decimal_mark,
            ),
        )
    except pa.ArrowInvalid:
        return None

    has_spare_cells = any(pc.max(pc.binary_length(table[name])).as_py() for name in spare_names)
    if has_spare_cells or _may_have_changed_a_number(table, block.data):
        return None
    if has_one_column:
        may_have_blank_rows = all(map(_has_gaps, table.columns))
    else:
        may_have_blank_rows = (
            not keeps_blank_rows
            and all(map(_has_gaps, table.columns))
            and _has_only_separators(block.data, dialect.delimiter)
        )
    return None if may_have_blank_rows else table


def may_have_hexadecimals(data: bytes) -> bool:
    """Arrow would read 0x1F as 31. A search for one byte is far quicker, so that comes first."""
    return any(letter in data and b"0" + letter in data for letter in (b"x", b"X"))


def columns_with_leading_zeros(data: bytes, dialect: Dialect) -> set[str]:
    """Those in which some cell starts as 007 does. Arrow would read that as 7."""
    characters = np.frombuffer(b"\n" + data, np.uint8)
    before, first, second = characters[:-2], characters[1:-1], characters[2:]
    delimiter = ord(dialect.delimiter)
    # Line breaks, spaces and quotes all come before the first of the other signs.
    starts_a_cell = (before == delimiter) | (before <= ord('"'))
    zeros = np.flatnonzero(starts_a_cell & (first == ord("0")))
    zeros = zeros[(second[zeros] >= ord("0")) & (second[zeros] <= ord("9"))] + 1
    if not len(zeros):
        return set()

    quotes = np.flatnonzero(characters == ord('"'))

    def outside_quotes(is_wanted: np.ndarray) -> np.ndarray:
        positions = np.flatnonzero(is_wanted)
        return positions[quotes.searchsorted(positions) % 2 == 0] if len(quotes) else positions

    delimiters = outside_quotes(characters == delimiter)
    line_breaks = outside_quotes((characters == ord("\n")) | (characters == ord("\r")))
    row_starts = line_breaks[line_breaks.searchsorted(zeros) - 1]
    positions = delimiters.searchsorted(zeros) - delimiters.searchsorted(row_starts)
    return {dialect.names[i] for i in np.unique(positions).tolist() if i < len(dialect.names)}


def _has_odd_quotes(block: TextBlock, delimiter: str) -> bool:
    """Whether one is inside a cell, or is still open at the file's end."""
    quotes = quoting.find_quotes(block.data, delimiter, spaced=False)
    is_left_open = block.is_last and len(quotes.offsets) % 2 == 1
    return is_left_open or not quotes.are_well_placed


def _has_gaps(column: pa.ChunkedArray) -> bool:
    if column.type == pa.binary():
        return True  # it was only read to count rows, so the others may have some
    if column.type == pa.string():
        return pc.min(pc.binary_length(pc.ascii_trim_whitespace(column))).as_py() == 0
    return column.null_count > 0


def _has_only_separators(data: bytes, delimiter: str) -> bool:
    """Whether some line has nothing else."""
    blank_row = rb'(?:\A|[\r\n])[ %b"]+(?:\r|\n|\Z)' % re.escape(delimiter.encode())
    return re.search(blank_row, data) is not None


def _may_have_changed_a_number(table: pa.Table, data: bytes) -> bool:
    """Arrow reads 1e999 as infinity, and rounds a whole number among floats."""
    largest = 0.0
    for column in table.columns:
        if pa.types.is_floating(column.type):
            for chunk in column.chunks:
                floats = chunk.to_numpy(zero_copy_only=False)
                highest = np.fmax.reduce(floats, initial=0)
                lowest = np.fmin.reduce(floats, initial=0)
                largest = max(largest, highest, -lowest)
    if largest < 2**53:
        return False
    if largest == np.inf:
        return True
    long_integer = r"(^|[^.\d])\d{16}"
    return bool(pc.match_substring_regex(pa.scalar(data, pa.large_binary()), long_integer).as_py())
