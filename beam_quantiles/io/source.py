"""What every file format provides, and how it reports what it could not use."""

import copy
import dataclasses
import itertools
from collections import Counter
from collections.abc import Iterator, Mapping, Set
from typing import Literal, NamedTuple, Self

import pyarrow as pa

from beam_quantiles.columns.bad_rows import BadRow
from beam_quantiles.columns.fields import Field
from beam_quantiles.errors import data_error
from beam_quantiles.io.contents import Contents, contents_of
from beam_quantiles.io.files import File
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.text.cell_types import CellType

# Added to a column's name for a copy of it that holds the cells as they stand in a text file.
# That of JSON Lines has Arrow's JSON type.
RAW = "\0raw"


class Extent(NamedTuple):
    """A piece of a file that can be read alone: bytes of text, row groups, or record batches."""

    start: int
    end: int
    size: int  # its share of the file's bytes


def even_extents(file: File, split_bytes: int) -> list[Extent]:
    """Ranges of bytes that are about so long. A packed file is one."""
    count = max(file.size // split_bytes, 1) if split_bytes and not file.packing else 1
    edges = [file.size * i // count for i in range(count + 1)]
    return [Extent(start, end, end - start) for start, end in itertools.pairwise(edges)]


@dataclasses.dataclass
class Reading:
    """One reader's account of one part of the input.

    Attributes:
        tolerant: Whether a bad row is set aside. If not, it is an error.
        bad_rows: Those that were set aside.
        counts: Of rows that were passed over, by the reason.
        done: The share of the part that is read.
    """

    tolerant: bool
    bad_rows: list[BadRow] = dataclasses.field(default_factory=list)
    counts: Counter[str] = dataclasses.field(default_factory=Counter)
    done: float = 0.0

    def reject(self, row: BadRow, advice: str = "", kind: str | None = None) -> None:
        """Sets a row aside, or raises an error of that `kind`."""
        if self.tolerant:
            self.bad_rows.append(row)
            return
        if row.column:
            subject = f"{row.position}, column {row.column!r}: {row.value[:80]!r}"
        else:
            subject = f"{row.position}: {row.text[:80]!r}"
        remedies = filter(None, [advice, "pass --bad-rows FILE to set such rows aside"])
        raise data_error(
            f"{subject} {row.reason}",
            advice=", or ".join(remedies),
            column=row.column or None,
            kind=kind,
        )


class Source:
    """One file, whose head has been looked at. Each format is a subclass.

    Attributes:
        options_used: The `ReadOptions` that mean something for the format.
        is_sparse: Whether its rows leave out what they lack, so that two files may share no column.
        holds: What its columns are in the file. Only `cells` need their types guessed.
        cell_types: For a text format, how each column's cells are read. Other files may settle them
            further.
        row_names: The column that only labels its rows, if there is one.
        weight_column: That of the rows' weights, if its format has any.
        own_fields: By name, the fields of nested columns that it gives as columns of their own.
        keeps_late_columns: Whether to read columns that its head did not show.
        copies_late_columns: Whether those are wanted as `RAW` text.
    """

    options_used: tuple[str, ...] = ("format", "na_values", "split_bytes")
    is_sparse = False
    holds: Literal["typed values", "cells", "JSON"] = "typed values"

    def __init__(self, file: File, options: ReadOptions) -> None:
        self.file = file
        self.options = options
        self.cell_types: dict[str, CellType] = {}
        self.row_names: str | None = None
        self.weight_column: str | None = None
        self.own_fields: dict[str, Field] = {}
        self.keeps_late_columns = False
        self.copies_late_columns = False

    def parts(self) -> list[Extent]:
        raise NotImplementedError

    def read(
        self, start: int, end: int, columns: list[str], reading: Reading
    ) -> Iterator[pa.Table]:
        """Bounded batches of some columns, or of their `RAW` copies, from one of the `parts`."""
        raise NotImplementedError

    def read_alike(self, file: File, columns: list[str]) -> pa.Table | None:
        """The table of another, `held` file that is plainly laid out as this one is.

        None if it needs a look of its own.
        """
        return None

    @property
    def types(self) -> Mapping[str, pa.DataType]:
        return {name: cell_type.dtype for name, cell_type in self.cell_types.items()}

    @property
    def is_table_of_summaries(self) -> bool:
        return contents_of(self.file, self.types) is Contents.TABLE_OF_SUMMARIES

    @property
    def is_text(self) -> bool:
        """Whether its columns can have `RAW` copies."""
        return self.holds != "typed values"

    def copy(self) -> Self:
        """Whose `cell_types` can be settled anew."""
        source = copy.copy(self)
        source.cell_types = dict(self.cell_types)
        return source

    def look_for(self, names: Set[str], most_bytes: int) -> None:
        """Learns those of some columns that show soon after the head, if the format has such."""

    def read_as_lists(self, name: str) -> pa.DataType | None:
        """Another file has lists in the column. Returns its new type here, if it can follow."""
        return None

    def is_respelled(self, name: str) -> bool:
        """Whether, in what it has read so far, cells that differ may have become one value."""
        return False
