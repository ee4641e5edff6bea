"""Summaries in the place of their rows: by fewer keys, for fewer columns, or read from a column of a table."""

import base64
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import keys
from beam_quantiles.columns import sheet as sheets
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.features import Place
from beam_quantiles.columns.sheet import Sheet
from beam_quantiles.errors import DataError, UsageError, about, listing, warn
from beam_quantiles.sketch import absences, categories, many, overlaps, stored
from beam_quantiles.sketch.options import Options

COLUMNS = ("feature", "summary")  # of a table of summaries


def source_columns(sheet: Sheet) -> tuple[str, ...]:
    own = sheet["feature"][~absences.is_tally(sheet)]
    return tuple(sheet.features.field("column").take(own).unique().to_pylist())


def by_fewer_keys(sheet: Sheet, by: Sequence[str], wanted: Sequence[str]) -> Sheet:
    if tuple(by) == tuple(wanted):
        return sheet
    if not set(wanted) <= set(by):
        raise UsageError(f"the saved summaries were made with by={tuple(by) or None!r}, not {tuple(wanted)!r}")
    if not len(sheet):
        return sheets.EMPTY
    sheet, at = absences.with_missing(sheet), list(map(by.index, wanted))
    texts, codes = keys.projected(sheet.keys, len(by), at)
    kinds = [sheet.key_types[i] for i in at] if sheet.key_types else ()
    return many.merge([sheet.replace(keys=texts, key_types=kinds).with_numbers(key=codes[sheet["key"]])])


def standing_in(saved: Options, sheet: Sheet, wanted: Options, cut: bool) -> Sheet:
    """`columns` selects, keys roll up, and the other options must agree.

    What is categorical need not be said again, unless it is to be `cut` into buckets.
    """
    for option in ("weight", "special", *(["absent"] if sheet.is_sparse.any() else [])):
        if (ours := getattr(wanted, option)) != (theirs := getattr(saved, option)):
            raise UsageError(f"the saved summaries were made with {option}={theirs or None!r}, not {ours or None!r}")
    for name in (name for name in source_columns(sheet) if name in (wanted.columns or [name])):
        if (counted := name in saved.categorical) != (name in wanted.categorical) and (cut or not counted):
            raise UsageError(f"in the saved summaries {name!r} is {'' if counted else 'not '}categorical")
    if wanted.columns is not None:
        sheet = sheet.filter(sheet.is_of(wanted.columns) | absences.is_tally(sheet))
    warn_if_coarser(sheet, wanted)
    return by_fewer_keys(sheet, saved.by, wanted.by)


def warn_if_coarser(sheet: Sheet, wanted: Options) -> None:
    """A summary cannot be made finer later."""
    if (coarser := (sheet.epsilons > wanted.epsilon) | (sheet.tails > wanted.tails)).any():
        errors = many.entries_of(sheet := sheet.filter(coarser)).rank_errors(sheet["total"], 1.0)
        for epsilon in sheet.epsilons[errors > wanted.epsilon][:1]:
            warn(f"the saved summaries were made with epsilon {epsilon:g}, so errors can be above {wanted.epsilon:g}")
        if ((errors > 0) & (sheet.tails > wanted.tails)).any():
            warn(f"the saved summaries do not promise tails={wanted.tails:g}, so far quantiles can be off by more")


def holds_summaries(types: Mapping[str, pa.DataType]) -> bool:
    """From a table's columns. In a text file summaries are base64, so there it takes one more column to tell."""
    return types.keys() >= set(COLUMNS) and ("binary" in str(types["summary"]) or "rank_error" in types)


def beside_rows(summaries_path: str, rows_path: str) -> UsageError:
    """For one input that has both. Nothing tells whether the summaries were made of those rows."""
    return UsageError(
        f"the summaries {summaries_path} lie beside rows, such as {rows_path}, which would count twice if they were "
        "made of them; move the summaries, or name each as an input of its own"
    )


def of_table(batch: Batch, by: Sequence[str], columns: Sequence[str] | None) -> Sheet:
    """From rows with a `feature` and its `summary`. Those that agree in `by` and in the feature are merged."""
    overlaps.check_no_panes(batch.names)
    texts, codes, kinds = batch.keys(by)
    texts = texts.take(np.zeros(batch.num_rows, np.int64) if codes is None else codes).to_pylist()
    streams, counted, places = [], [], dict[str, Place]()
    for key, name, cell in zip(texts, *(batch.array(each).to_pylist() for each in COLUMNS), strict=True):
        if name is None:
            raise DataError("column 'feature': a summary has no name")
        if columns is None or str(name) in columns:
            place = places.setdefault(name, Place(len(places), str(name)))
            with about(f"column 'summary', feature {place.column!r}"):
                if (blob := _bytes_of(cell)).startswith(categories.MAGIC):
                    counted.append(categories.line_of(key, place, blob))
                else:
                    streams.append((key, place, stored.from_bytes(blob)))
    sheet = many.merge([many.of_streams(streams), *counted])
    if sparse := sheet.names.filter(pc.match_substring_regex(sheet.names, r".\[.+\]$")).to_pylist():
        warn(
            "a table of summaries has no row for a key or window that never had an entry, so such absences of a sparse "
            f"feature are not counted: {listing([sparse[0].partition('[')[0]])}; saved FeatureSummaries count them"
        )
    return sheet.replace(key_types=kinds, from_table=True)


def _bytes_of(cell: Any) -> bytes:
    try:
        return cell if isinstance(cell, bytes) and cell.startswith(b"BQ") else base64.b64decode(cell, validate=True)
    except (TypeError, ValueError):
        raise DataError(f"{cell!r:.40} is not a summary's bytes, nor their base64") from None
