"""Tells rows from summaries, which may stand in for rows but must never be read as rows."""

import enum
from collections.abc import Mapping

import pyarrow as pa

from beam_quantiles.errors import UsageError
from beam_quantiles.io.files import File
from beam_quantiles.stored import sealing, user_tables


class Contents(enum.Enum):
    ROWS = enum.auto()
    SAVED_SUMMARIES = enum.auto()  # what `FeatureSummaries.save` writes
    TABLE_OF_SUMMARIES = enum.auto()  # what `Summarize.as_tables` gives


def contents_of(file: File, column_types: Mapping[str, pa.DataType] | None = None) -> Contents:
    """What a file holds, judged by its name, its first bytes, and its columns."""
    magic = file.magic or b""
    # No text has a version's byte after those letters.
    is_sealed = magic.startswith(sealing.SET_MAGIC) and magic[4:5] <= b"\x08"
    if is_sealed or file.path.endswith(".bqs"):
        return Contents.SAVED_SUMMARIES
    if column_types is None or not column_types.keys() >= set(user_tables.COLUMNS):
        return Contents.ROWS
    # In a text file summaries are base64, so there it takes one more column to tell.
    if "binary" in str(column_types["summary"]) or "rank_error" in column_types:
        return Contents.TABLE_OF_SUMMARIES
    return Contents.ROWS


def summaries_beside_rows(summaries_path: str, rows_path: str) -> UsageError:
    """The error for one input that has both: the summaries may be of those very rows."""
    return UsageError(
        f"the summaries {summaries_path} lie beside rows, such as {rows_path}, which would count "
        "twice if they were made of them; move the summaries, or name each as an input of its own"
    )
