"""Whether the rows of a table of summaries can be added up without counting a row twice.

The rows that agree in every key and in the feature are one *series*. Two of its windows must
not overlap. Windows of different series may, as the sessions of two users do. Equal windows
may repeat, as they do for discarding panes, or for two jobs that each saw a part of the rows.
"""

from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys, spelling
from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import DataError, about_column
from beam_quantiles.kernels import segments
from beam_quantiles.results import as_table
from beam_quantiles.sketch import coverage
from beam_quantiles.sketch.coverage import PANE_COLUMN, WINDOW_COLUMNS

_FIGURES = (*(name for name in as_table.FIRST_COLUMNS if name != "feature"), "summary")
_MOMENTS = tuple(as_table.LAST_COLUMNS)
OWN_COLUMNS = (*WINDOW_COLUMNS, "feature", *_FIGURES, *_MOMENTS, PANE_COLUMN)  # beside the keys
_SHARDS = 32


def has_windows(names: Container[str]) -> bool:
    return all(name in names for name in WINDOW_COLUMNS)


def check_no_panes(names: Container[str]) -> None:
    if PANE_COLUMN in names:
        raise DataError(
            f"{coverage.ACCUMULATING_PANES}; "
            f"keep the rows with the highest {PANE_COLUMN!r} of each "
            "window, key and feature, and drop that column"
        )


def series_columns(names: Iterable[str]) -> list[str]:
    """Those of a table's columns that tell one series from another."""
    names = list(names)
    figures = {*_FIGURES, *WINDOW_COLUMNS}
    if set(_MOMENTS) <= set(names):  # a table of 0.2.0 lacks them, and may have such a key
        figures.update(_MOMENTS)
    return [name for name in names if name not in figures]


def windows_of(
    batch: Batch, by: Sequence[str], features: Sequence[str] | None
) -> Iterator[tuple[int, pa.Table]]:
    """The `series`, `start` and `end` of a batch's rows, in shards that each have whole series.

    Args:
        batch: Rows of a table of summaries.
        by: The columns that the roll-up keeps as keys. A window's edge among them keeps it apart.
        features: Those that are rolled up, or None for all.
    """
    if not batch.num_rows or not has_windows(batch.names):
        return
    kept_edges = [
        name for name in WINDOW_COLUMNS if name in by and f"key_{name}" not in batch.names
    ]
    distinct_series, series_codes = batch.distinct(
        *sorted(series_columns(batch.names)), *kept_edges
    )
    start, end = (_microseconds(batch, name) for name in WINDOW_COLUMNS)
    windows = pa.table({"series": distinct_series.take(series_codes), "start": start, "end": end})

    is_checked = pc.and_(start.is_valid(), end.is_valid())
    is_checked = pc.and_(is_checked, batch.array("summary").is_valid())
    if features is not None:
        distinct_names, name_codes, _ = batch.keys(["feature"])
        names = [spelling.unescaped(keys.as_text(name)) for name in keys.parts(distinct_names)]
        is_kept = np.array(
            [name in features or name.partition("[")[0] in features for name in names]
        )
        is_checked = pc.and_(is_checked, is_kept[name_codes])
    shard_of_row = keys.shards(distinct_series, _SHARDS)[series_codes]
    checked_rows = np.flatnonzero(np.asarray(is_checked))
    order, shards, offsets = segments.grouped(shard_of_row[checked_rows])
    for shard, first, last in zip(shards.tolist(), offsets[:-1], offsets[1:], strict=True):
        yield shard, windows.take(checked_rows[order[first:last]])


def checked_union(parts: Iterable[pa.Table]) -> pa.Table:
    """The distinct windows of what `windows_of` gave. Raises if two of one series overlap."""
    columns = ["series", "start", "end"]
    distinct = pa.concat_tables(parts).group_by(columns).aggregate([])
    windows = distinct.sort_by([(name, "ascending") for name in columns])

    start = windows["start"].to_numpy()
    end = windows["end"].to_numpy()
    same_series = pc.equal(windows["series"][1:], windows["series"][:-1]).to_numpy()
    overlapping = np.flatnonzero(same_series & (start[1:] < end[:-1]))
    if len(overlapping):
        row = overlapping[0]
        overlap = coverage.describe_overlap(
            (int(start[row]), int(end[row])), (int(start[row + 1]), int(end[row + 1]))
        )
        raise DataError(
            f"{overlap}; "
            f"keep only windows that do not overlap, or keep {WINDOW_COLUMNS[0]!r} as a key"
        )
    return windows


def _microseconds(batch: Batch, name: str) -> pa.Array | pa.ChunkedArray:
    """A window's edge is a time, or its text or its seconds if it came through JSON."""
    column = batch.array(name)
    with about_column(name):
        try:
            if pa.types.is_integer(column.type) or pa.types.is_floating(column.type):
                seconds = column.cast(pa.float64())
                return pc.round(pc.multiply(seconds, 1e6)).cast(pa.int64())
            if pa.types.is_string(column.type) or pa.types.is_large_string(column.type):
                # Without an offset it is in UTC, as BigQuery writes it.
                without_offset = r"(\d\d:\d\d:\d\d(?:\.\d+)?)(?: UTC)?$"
                column = pc.replace_substring_regex(column, without_offset, r"\1Z")
            return column.cast(pa.timestamp("us", "UTC")).cast(pa.int64())
        except pa.ArrowException as error:
            raise DataError(f"it must hold the times of windows: {error}") from None
