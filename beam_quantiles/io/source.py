"""What every file format provides, and how it reports what it could not use."""

import copy
import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Self

import pyarrow as pa

from beam_quantiles.errors import DataError
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text.cells import Spec

# Added to a column's name for a copy of it that holds the cells as they stand in a text file.
RAW = "\0raw"


class BadRow(NamedTuple):
    """A row that could not be used.

    `column` and `value` are empty if the fault is not in one cell.
    """

    file: str
    position: str  # "line 17", or "byte 123456" far into a large file
    column: str
    value: str
    reason: str
    text: str  # the whole row


@dataclasses.dataclass
class Reading:
    """One reader's account of one part of a file."""

    tolerant: bool
    bad_rows: list[BadRow] = dataclasses.field(default_factory=list)
    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    done: float = 0.0  # the share of the part that is read

    def reject(self, row: BadRow, advice: str = "") -> None:
        if not self.tolerant:
            cell = (
                f", column {row.column!r}: {row.value[:80]!r}"
                if row.column
                else f": {row.text[:80]!r}"
            )
            advice = f"{advice}, or " if advice else ""
            raise DataError(
                f"{row.position}{cell} {row.reason}; "
                f"{advice}pass --bad-rows FILE to set such rows aside"
            )
        self.bad_rows.append(row)


class Source:
    """One file, whose head has been looked at."""

    options_used: tuple[str, ...] = ("format", "na_values", "split_bytes")
    # For a text format, how each column's cells are read. The plan may settle these further from
    # other files.
    specs: dict[str, Spec]

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file, self.options, self.specs = file, options, {}
        self.open_ended = False  # whether to keep columns that its head did not show
        self.copies = False  # whether those are wanted as `RAW` text
        self.row_names: str | None = None  # the column that only labels its rows

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return {name: spec.type for name, spec in self.specs.items()}

    def apart(self) -> Self:
        """A copy whose `specs` can be settled anew."""
        source: Self = copy.copy(self)
        source.specs = dict(self.specs)
        return source

    def has_cells(self, name: str) -> bool:
        """Whether the column is text in the file, and so has a `RAW` copy."""
        return False

    def spec_of_copy(self, name: str) -> Spec:
        """How such a column gets its type when it is only copied."""
        return self.specs[name]

    def advice(self, name: str) -> str:
        """For a cell that does not fit its column."""
        return (
            f"pass --na-values if it means missing, --types {name}=text if it is text, --columns "
            f"to leave {name} out"
        )

    def read_alike(self, file: File, columns: list[str]) -> pa.Table | None:
        """The table of a `held` file that is plainly laid out as this one is.

        None if it needs a look of its own.
        """
        return None

    def parts(self) -> list[tuple[int, int, int]]:
        """Ranges that can be read apart: each one's start, end, and size in the file."""
        raise NotImplementedError

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        """Bounded batches of some of this file's columns, or of their `RAW` copies."""
        raise NotImplementedError
