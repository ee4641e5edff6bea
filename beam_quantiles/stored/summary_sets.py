"""The bytes of a saved or pickled `FeatureSummaries`: its options, and its `SummaryTable`.

Each column that the table declares is stored by its name, so a new one needs only a higher version.
`docs/reference/formats.md` draws the layout.
"""

import dataclasses
import json
from typing import Any

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import features
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.types import ValueType
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments
from beam_quantiles.sketch import absences
from beam_quantiles.sketch.coverage import NO_SHARED_ROWS, Coverage
from beam_quantiles.sketch.meaning import UNNAMED
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.stored import array_bytes, old_versions, sealing, soundness
from beam_quantiles.stored.canonical import canonical
from beam_quantiles.tables import labels, wire
from beam_quantiles.tables.rows import TypeAndAccuracy

_VERSION = 4
_WHAT = "a saved set of summaries"
_RESTORED = ("rows_seen", "rows_seen_weight")  # from the row totals, and so not stored
# What depends on the order of the rows, or is not in old files.
_NOT_COMPARED = (
    *("carried_mean", "carried_std", "carried_rest", "shed_weight"),
    *("special_weights", "weight_norm", "weight_in_norm", "largest_weight", "further_items"),
)


def to_bytes(options: Options, table: SummaryTable) -> bytes:
    """Equal summaries give equal bytes."""
    return sealing.seal(sealing.SET_MAGIC, _VERSION, _body(options, table, without=_RESTORED))


def bytes_for_equality(options: Options, table: SummaryTable) -> bytes:
    """What summaries hold, whichever windows and kinds of file it came from."""
    table = dataclasses.replace(table, coverage=NO_SHARED_ROWS, key_types=(), category_types={})
    if options.columns is not None and not table.is_sparse.any():
        # Only a batch in which some column was all nulls has left row totals, in case it is sparse.
        table = absences.only_features(table)
    return _body(options, table, without=(*_RESTORED, *_NOT_COMPARED))


def from_bytes(data: bytes) -> tuple[Options, SummaryTable]:
    version, body = sealing.unseal(sealing.SET_MAGIC, _VERSION, data, _WHAT)
    try:
        if version <= 3:
            header_line, _, summaries = body.partition(b"\n")
            header = json.loads(header_line)
            options = Options.checked(**header["options"], whole=False)
            table = old_versions.table_of_set(header, summaries, options)
        else:
            header, arrays = array_bytes.unpack(body)
            options = Options.checked(**header["options"], whole=False)
            table = _table_of(header, arrays)
            soundness.check(table, len(options.by))
        table = _with_notes(table, header, options)
    except sealing.MALFORMED as error:
        raise DataError(f"{_WHAT} is malformed: {error}") from None

    options = options.with_categorical(table.category_types)
    if table.num_counted.any():
        meaning = options.meaning(table)
        if not options.weight and table.shows_weights:  # they came from a table that did not say
            meaning = meaning._replace(weight=UNNAMED)
        table = dataclasses.replace(table, meaning=meaning)
    if options.columns is None:
        table = absences.with_all_rows_seen(table, is_weighted=bool(options.weight))
    return options, table


def _body(options: Options, table: SummaryTable, without: tuple[str, ...]) -> bytes:
    table = canonical(absences.with_missing(table), len(options.by))
    places = features.places(table.features, np.zeros(len(table.features), np.int32))
    label_types = labels.types_by_column(table, options.by)
    header = {
        "options": options.arguments(),
        "keys": table.keys.to_pylist(),
        "features": [(place.column, place.entry) for place in places],
        "types": [
            (each.type.name, float(each.epsilon), float(each.tails)) for each in table.dtypes
        ],
        "categories": table.categories.to_pylist(),
        "column_types": {name: each.name for name, each in sorted(label_types.items())},
        "text": table.text_columns,
        "windows": sorted(table.coverage.windows),
    }

    arrays = {"sizes": wire.narrowed(table.sizes), "steps": np.diff(table.values, prepend=0)}
    for name, column in (table.given("row") | table.given("value")).items():
        if name != "values" and name not in without:
            arrays[name] = wire.narrowed(column) if column.ndim == 1 else column
    return array_bytes.pack(header, arrays)


def _table_of(header: dict[str, Any], arrays: dict[str, np.ndarray]) -> SummaryTable:
    sizes = _as_declared(arrays.pop("sizes"), np.dtype(np.int64))
    values = _as_declared(arrays.pop("steps"), np.dtype(np.int64)).cumsum()
    if sizes.ndim != 1 or not ((sizes >= 0) & (sizes <= len(values))).all():
        raise ValueError("its sizes are impossible")

    of_rows = SummaryTable.declared("row")
    columns: dict[str, Any] = {}
    for name, array in arrays.items():
        if name in of_rows:
            columns[name] = _as_declared(array, of_rows[name].dtype)
        elif name in SummaryTable.declared("value"):  # weights, which stay as narrow as they are
            columns[name] = array
        else:
            raise ValueError(f"it has a column {name!r}, which this version does not know")

    return SummaryTable(
        keys=pa.array(header["keys"], pa.string()),
        features=features.of_places([_place(*feature) for feature in header["features"]]),
        dtypes=[
            TypeAndAccuracy(ValueType.named(name), float(epsilon), float(tails))
            for name, epsilon, tails in header["types"]
        ],
        categories=pa.array(header["categories"], pa.string()),
        offsets=segments.offsets_of(sizes),
        values=values,
        **columns,
    )


def _as_declared(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if not np.can_cast(array.dtype, dtype):
        raise ValueError(f"a column of {dtype} holds {array.dtype}")
    return array.astype(dtype, copy=False)


def _place(column: Any, entry: Any) -> Place:
    if not isinstance(column, str) or not isinstance(entry, int | str | None):
        raise ValueError(f"{column!r} is no feature")
    return Place(0, column, entry)


def _with_notes(table: SummaryTable, header: dict[str, Any], options: Options) -> SummaryTable:
    """The table with what the header of every version says of it."""
    windows = frozenset((int(start), int(end)) for start, end in header.get("windows", ()))
    text_columns = {str(name): str(sample) for name, sample in header["text"].items()}
    table = dataclasses.replace(table, text_columns=text_columns, coverage=Coverage(windows))
    return labels.with_stated_types(table, options.by, header.get("column_types", {}))
