"""Catches a column's name that is misspelt, where rows have no schema to check it against.

Some rows may lack a column, so no bundle can tell. Each reports the names that it saw, and a batch
job fails if a column that it needs is in none of the reports.
"""

from collections.abc import Iterable
from typing import Any

import apache_beam as beam

from beam_quantiles.errors import unknown_column
from beam_quantiles.steps import combining, diagnostics, upstream
from beam_quantiles.steps.seen_columns import NAMES_TAG

_Report = tuple[list[str], list[str]]  # the names that were needed, and those that were seen


def apply(
    rows: beam.PCollection,
    label: str,
    fn: diagnostics.ReportingFn,
    *,
    side: Any,
    output: Any,
    columns_checked: bool,
    reports: bool = True,
) -> beam.PCollection:
    """Applies the DoFn, and the check. See `diagnostics.apply` for the other arguments.

    The check costs a shuffle, so it is skipped if that was done as the pipeline was built.
    If the rows and the side input come from one reader, the DoFn reads the files again itself.
    """
    columns_checked = columns_checked or isinstance(rows.pipeline, diagnostics.CommandPipeline)
    # Only the rows can tell which fields JSON objects and maps have.
    columns_checked &= not any(name.endswith("]") for name in fn._needed)
    can_check = combining.is_one_window(rows) and not combining.on_dask(rows.pipeline)
    fn._checks_columns = can_check and not columns_checked

    tagged = {NAMES_TAG: beam.typehints.KV[str, Any]} if fn._checks_columns else {}
    reader = upstream.reader_of_both(rows, side)
    if reader is not None:
        numbers_of_parts, reader = reader.halves()
        rows = rows.pipeline | f"{label}Parts" >> numbers_of_parts
    main, *other_outputs = diagnostics.apply(
        rows, label, fn, side=side, output=output, tagged=tagged, reports=reports, reader=reader
    )
    for bundle_reports in other_outputs:
        all_reports = bundle_reports | f"{label}Columns" >> beam.GroupByKey()
        _ = all_reports | f"{label}CheckColumns" >> beam.MapTuple(_check)
    return main


def _check(_: str, reports: Iterable[_Report]) -> None:
    needed: dict[str, None] = {}
    seen: dict[str, None] = {}
    for needed_by_bundle, seen_by_bundle in reports:
        needed |= dict.fromkeys(needed_by_bundle)
        seen |= dict.fromkeys(seen_by_bundle)
    for name in needed:
        if name not in seen:
            raise unknown_column(name, seen)
