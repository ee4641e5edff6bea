"""What a reader notes in each batch's schema metadata: where it is from, and how it was read."""

import functools
import json

import pyarrow as pa

from beam_quantiles.errors import UsageError

ORIGIN_FILE = "beam_quantiles.file"  # its path
ORIGIN_PART = "beam_quantiles.part"  # the number of its part, and its own number in that
ROW_NAMES = "beam_quantiles.row_names"  # the column that only labels its rows
UNTYPED = "beam_quantiles.untyped"  # the columns whose types were guessed from text, as JSON
# Likewise those in which cells that differ, such as 1.1 and 1.10, may have become one value.
RESPELLED = "beam_quantiles.respelled"


def origin(table: pa.Table | pa.RecordBatch) -> str | None:
    """The path of the file that it was read from."""
    metadata = table.schema.metadata or {}
    return metadata.get(ORIGIN_FILE.encode(), b"").decode() or None


def spelling_notes(schema: pa.Schema) -> dict[str, bytes]:
    """What its metadata has under `UNTYPED` and `RESPELLED`."""
    metadata = schema.metadata or {}
    return {note: metadata.get(note.encode(), b"[]") for note in (UNTYPED, RESPELLED)}


def unfit_for_labels(name: str) -> UsageError:
    return UsageError(
        f"column {name!r} is a key or a category, but its text was read as numbers or times, so "
        f"that cells such as 1.1 and 1.10 would be one; give ReadTable types={{{name!r}: 'key'}} "
        "to keep them as they are written, or 'number' or 'time' to group by value"
    )


@functools.lru_cache(maxsize=16)
def names_in(listed: bytes) -> frozenset[str]:
    return frozenset(json.loads(listed))
