"""The bytes in the `summary` column of a table of summaries.

Each cell says all that is known of its summary, since a table's other columns may be renamed,
retyped or dropped, and its metadata lost. `docs/reference/formats.md` has the layout.
"""

import base64
import dataclasses
import json
from collections.abc import Iterator, Sequence
from typing import Any

from beam_quantiles.columns import types
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.meaning import NOT_KNOWN, Meaning
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import (
    category_summary,
    old_versions,
    sealing,
    single_summary,
    totals_json,
)
from beam_quantiles.stored.totals_json import Totals

_MAGIC = b"BQTS"
_VERSION = 3  # in version 1 a cell was only the summary's own bytes
_COMPACT = json.JSONEncoder(separators=(",", ":"))
# The totals that a summary's own bytes hold. A cell's JSON has all the others.
_IN_ITS_OWN_BYTES = (
    *("count", "total_weight", "missing", "missing_weight", "invalid_weights", "shed_weight"),
)


@dataclasses.dataclass(frozen=True, slots=True)
class Cell:
    """One cell. That of version 1 has only the `summary`.

    Attributes:
        summary: The summary's own bytes.
        place: Its feature.
        key: The value and the type of each key column.
        meaning: The options that it was made with.
        categorical: The categorical columns that were summarised with it.
        category_type: Of its own categories.
        totals: Those that the summary's own bytes lack.
        row_totals: The key's, each after its slot. One cell of a key has them.
    """

    summary: bytes
    place: Place | None = None
    key: dict[str, tuple[Any, ValueType]] = dataclasses.field(default_factory=dict)
    meaning: Meaning = NOT_KNOWN
    categorical: Sequence[str] = ()
    category_type: ValueType = types.UNKNOWN
    totals: Totals = dataclasses.field(default_factory=dict)
    row_totals: Sequence[tuple[int | None, Totals]] = ()


def write(features: SummaryTable, totals: SummaryTable, by: Sequence[str]) -> Iterator[bytes]:
    """A cell for each of the features' rows. `totals` are the row totals of their keys."""
    totals_by_key: dict[str, list[Any]] = {}
    records = totals_json.of_rows(totals)
    for key, place, record in zip(
        totals.row_keys.to_pylist(), totals.places(), records, strict=True
    ):
        totals_by_key.setdefault(key, []).append([absences.slot_of_totals(place), record])

    shared: dict[str, Any] = {"options": features.meaning._asdict()}
    if features.category_types:
        shared["categorical"] = sorted(features.category_types)
    if by:
        key_types = features.key_types or [types.UNKNOWN] * len(by)
        shared["by"] = {name: each.name for name, each in zip(by, key_types, strict=True)}

    own_totals = totals_json.of_rows(features, without=_IN_ITS_OWN_BYTES)
    rows = zip(
        features.row_keys.to_pylist(),
        features.places(),
        _own_bytes(features),
        strict=True,
    )
    for row, (key, place, summary) in enumerate(rows):
        header = shared | {"key": key, "place": place}
        if own_totals[row]:
            header["totals"] = own_totals[row]
        if place.column in features.category_types:
            header["category_type"] = features.category_types[place.column].name
        if key in totals_by_key:
            header["rows"] = totals_by_key.pop(key)
        yield sealing.seal(_MAGIC, _VERSION, _COMPACT.encode(header).encode() + b"\n" + summary)


def read(cell: Any) -> Cell:
    """From its bytes, or from their base64."""
    data = _bytes_of(cell)
    if not data.startswith(_MAGIC):
        return Cell(data)
    version, body = sealing.unseal(_MAGIC, _VERSION, data, "a summary from a table")
    header_line, _, summary = body.partition(b"\n")
    try:
        header = json.loads(header_line)
        if version == 2:
            header = old_versions.header_of_cell(header)
        key_types = {
            name: ValueType.of_labels_named(each) for name, each in header.get("by", {}).items()
        }
        key_parts = zip(key_types.items(), json.loads(header["key"]), strict=True)
        return Cell(
            summary,
            place=Place(*header["place"]),
            key={name: (value, key_type) for (name, key_type), value in key_parts},
            meaning=Meaning(**header["options"]),
            categorical=header.get("categorical", ()),
            category_type=ValueType.of_labels_named(
                header.get("category_type", types.UNKNOWN.name)
            ),
            totals=dict(header.get("totals", {})),
            row_totals=[(slot, dict(totals)) for slot, totals in header.get("rows", ())],
        )
    except sealing.MALFORMED as error:
        raise DataError(f"a summary from a table is malformed: {error}") from None


def summary_in(data: bytes) -> bytes:
    """A summary's own bytes, from those or from a cell."""
    return read(bytes(data)).summary if data[: len(_MAGIC)] == _MAGIC else data


def _bytes_of(cell: Any) -> bytes:
    if isinstance(cell, bytes) and cell.startswith(b"BQ"):
        return cell
    try:
        return base64.b64decode(cell, validate=True)
    except (TypeError, ValueError):
        raise DataError(f"{cell!r:.40} is not a summary's bytes, nor their base64") from None


def _own_bytes(table: SummaryTable) -> Iterator[bytes]:
    """The bytes of each row's own summary."""
    is_categorical = table.is_categorical
    snapshots = table.filter(~is_categorical).snapshots()
    of_categories = category_summary.summaries_of(table.filter(is_categorical))
    for has_categories in is_categorical.tolist():
        if has_categories:
            yield next(of_categories).to_bytes()
        else:
            yield single_summary.to_bytes(next(snapshots))
