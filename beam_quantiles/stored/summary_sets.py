"""The bytes of saved `FeatureSummaries`. `docs/reference/formats.md` draws the layout."""

import dataclasses
import json
from collections.abc import Iterator
from typing import Any

import numpy as np

from beam_quantiles.columns import keys
from beam_quantiles.columns.features import Place
from beam_quantiles.errors import DataError
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.absences import RowTotals
from beam_quantiles.sketch.coverage import Coverage
from beam_quantiles.sketch.meaning import UNNAMED
from beam_quantiles.sketch.merge import merge_tables
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import category_summary, sealing, single_summary, stored_weights
from beam_quantiles.tables import labels

_VERSION = 3
_MALFORMED = (ValueError, TypeError, LookupError, AttributeError, RecursionError, OverflowError)


def to_bytes(options: Options, table: SummaryTable) -> bytes:
    table = absences.with_missing(table.compacted()).sorted_by_key(len(options.by))
    is_totals = absences.is_row_totals(table)
    row_keys = table.row_keys.to_pylist()

    records_by_key: dict[str, list[Any]] = {}
    totals_by_key: dict[str, list[RowTotals]] = {}
    weight_records = stored_weights.records_of(table)
    blobs = []
    for row, (place, blob) in enumerate(zip(table.places(), blobs_of(table), strict=True)):
        key = row_keys[row]
        records = records_by_key.setdefault(key, [])
        if is_totals[row]:
            slot = absences.slot_of_totals(place)
            totals = RowTotals(key, slot, float(table.count[row]), float(table.total_weight[row]))
            totals_by_key.setdefault(key, []).append(totals)
            continue
        left_out_weight = float(table.left_out_weight[row])
        special_count = int(table.special_count[row])
        records.append([*place, left_out_weight, len(blob), special_count, weight_records[row]])
        blobs.append(blob)

    header: dict[str, Any] = {
        "options": options.arguments(),
        "text": table.text_columns,
        "rows": {key: _totals_as_stored(totals) for key, totals in totals_by_key.items()},
        "groups": records_by_key,
    }
    label_types = labels.types_by_column(table, options.by)
    if label_types:
        header["column_types"] = {name: each.name for name, each in sorted(label_types.items())}
    if table.coverage.windows:
        header["windows"] = sorted(table.coverage.windows)
    body = b"".join([json.dumps(header).encode(), b"\n", *blobs])
    return sealing.seal(sealing.SET_MAGIC, _VERSION, body)


def blobs_of(table: SummaryTable) -> Iterator[bytes]:
    """The bytes of each row's own summary."""
    is_categorical = table.is_categorical
    snapshots = table.filter(~is_categorical).snapshots()
    for row, has_categories in enumerate(is_categorical.tolist()):
        if has_categories:
            yield category_summary.summary_of(table.slice(row, row + 1)).to_bytes()
        else:
            yield single_summary.to_bytes(next(snapshots))


def from_bytes(data: bytes) -> tuple[Options, SummaryTable]:
    _, body = sealing.unseal(sealing.SET_MAGIC, _VERSION, data, "a saved set of summaries")
    header_line, _, blobs = body.partition(b"\n")
    try:
        header = json.loads(header_line)
        options = Options.checked(**header["options"], whole=False)
        numeric, *categorical = _read_features(header["groups"], blobs, options)
        totals = [
            row_totals
            for key, records in header["rows"].items()
            for row_totals in _totals_as_held(key, records, options)
        ]
        windows = frozenset((int(start), int(end)) for start, end in header.get("windows", ()))
        numeric = dataclasses.replace(
            numeric,
            text_columns=dict(header["text"]),
            coverage=Coverage(windows),
        )
        table = merge_tables([numeric, *categorical, absences.table_of_totals(totals)])
        table = labels.with_stated_types(table, options.by, header.get("column_types", {}))
    except _MALFORMED as error:
        raise DataError(f"a saved set of summaries is malformed: {error}") from None
    options = options.with_categorical(table.category_types)
    has_seen_rows = table.num_counted.any()
    if has_seen_rows:
        meaning = options.meaning(table)
        if not options.weight and table.shows_weights:  # they came from a table that did not say
            meaning = meaning._replace(weight=UNNAMED)
        table = dataclasses.replace(table, meaning=meaning)
    if options.columns is None:
        table = absences.with_all_rows_seen(table, is_weighted=bool(options.weight))
    return options, table


def _read_features(
    records_by_key: dict[str, list[Any]],
    blobs: bytes,
    options: Options,
) -> list[SummaryTable]:
    """A table of all the numeric features, and then one for each categorical one."""
    snapshots = []
    left_out_weights = []
    special_counts = []
    weight_records = []
    categorical = []
    start = 0
    for key, records in records_by_key.items():
        keys.decode(key, options.by)  # checks it
        for position, column, entry, left_out_weight, size, *later_fields in records:
            if (
                position < 0
                or not isinstance(column, str)
                or not isinstance(entry, int | str | None)
            ):
                raise ValueError(f"{column!r} has no such place")
            place = Place(int(position), column, entry)
            special_count = later_fields[0] if later_fields else 0  # since version 2
            weights = stored_weights.checked(later_fields[1] if later_fields[1:] else {})  # and 3
            blob = blobs[start : start + size]
            start += size
            if blob.startswith(category_summary.MAGIC):
                row = category_summary.row_from_bytes(key, place, blob)
                special = np.array([special_count], np.int64)
                row = dataclasses.replace(row, special_count=special)
                categorical.append(stored_weights.with_records(row, [weights]))
            else:
                snapshots.append((key, place, single_summary.from_bytes(blob)))
                left_out_weights.append(float(left_out_weight))
                special_counts.append(special_count)
                weight_records.append(weights)
    numeric = dataclasses.replace(
        SummaryTable.from_snapshots(snapshots),
        left_out_weight=np.array(left_out_weights),
        special_count=np.array(special_counts, np.int64),
    )
    return [stored_weights.with_records(numeric, weight_records), *categorical]


# In a file, the row totals of a slot replace those for all slots. In a table they are added to
# them.


def _totals_as_stored(totals: list[RowTotals]) -> list[list[Any]]:
    """A list of [slot, rows, weight], with that for all slots first."""
    for_all: list[list[Any]] = [
        [None, each.num_rows, each.weight] for each in totals if each.slot is None
    ]
    _, shared_rows, shared_weight = for_all[0] if for_all else (None, 0, 0)
    for_slots = [
        [each.slot, each.num_rows + shared_rows, each.weight + shared_weight]
        for each in totals
        if each.slot is not None
    ]
    return for_all + sorted(for_slots)


def _totals_as_held(key: str, records: list[list[Any]], options: Options) -> Iterator[RowTotals]:
    keys.decode(key, options.by)  # checks it
    for_all = [record for record in records if record[0] is None]
    _, shared_rows, shared_weight = for_all[0] if for_all else (None, 0, 0)
    for slot, num_rows, weight in records:
        if slot is None:
            yield RowTotals(key, None, num_rows, weight)
        else:
            checked_slot = range(absences.SLOTS)[slot]
            yield RowTotals(key, checked_slot, num_rows - shared_rows, weight - shared_weight)
