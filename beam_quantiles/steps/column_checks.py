"""Catches a column's name that is misspelt, where rows have no schema to check it against.

Some rows may lack a column, so no bundle can tell. Each reports the names that it saw, and a batch
job fails if a column that it needs is in none of the reports.
"""

from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam

from beam_quantiles.columns.batch import Batch
from beam_quantiles.errors import unknown_column
from beam_quantiles.steps import combining, diagnostics

_TAG = "names"
_MOST_SUGGESTIONS = 200  # names that are not needed, kept to suggest one in the message
_Report = tuple[list[str], list[str]]  # the names that were needed, and those that were seen


class SeenColumns:
    """The columns that one bundle needs, and those that its rows had."""

    def __init__(self, needed: Iterable[str]) -> None:
        self._needed = dict.fromkeys(needed)
        self._seen: dict[str, None] = {}

    def need(self, names: Iterable[str]) -> None:
        self._needed |= dict.fromkeys(names)

    def see(self, names: Iterable[Any]) -> None:
        if not self._needed:
            return
        has_room = len(self._seen) < _MOST_SUGGESTIONS
        self._seen |= {name: None for name in names if has_room or name in self._needed}

    def see_batch(self, batch: Batch) -> None:
        self.see(batch.names)
        unseen = [name for name in self._needed if name not in self._seen]
        self.see(batch.shown_fields(unseen))

    def reports(self) -> Iterator[beam.pvalue.TaggedOutput]:
        if self._seen:
            report = list(self._needed), [str(name) for name in self._seen]
            windowed = beam.window.GlobalWindows.windowed_value(("", report))
            yield beam.pvalue.TaggedOutput(_TAG, windowed)


class ColumnsFn(diagnostics.ReportingFn):
    """A DoFn over table elements, which tells `_seen_columns` of the names that it meets."""

    def __init__(self, needed: Iterable[str] = ()) -> None:
        super().__init__()
        self._needed = list(needed)
        self._checks_columns = False

    def start_bundle(self) -> None:
        super().start_bundle()
        self._seen_columns = SeenColumns(self._needed)

    def finish_bundle(self) -> Iterator[Any]:
        if self._checks_columns:
            yield from self._seen_columns.reports()
        yield from super().finish_bundle()


def apply(
    rows: beam.PCollection,
    label: str,
    fn: ColumnsFn,
    *,
    side: Any,
    output: Any,
    columns_checked: bool,
    reports: bool = True,
) -> beam.PCollection:
    """Applies the DoFn, and the check. See `diagnostics.apply` for the other arguments.

    The check is a shuffle, which is saved if the columns were checked as the pipeline was built.
    """
    columns_checked = columns_checked or isinstance(rows.pipeline, diagnostics.CommandPipeline)
    # Only the rows can tell which fields JSON objects and maps have.
    columns_checked &= not any(name.endswith("]") for name in fn._needed)
    can_check = combining.is_one_window(rows) and not combining.on_dask(rows.pipeline)
    fn._checks_columns = can_check and not columns_checked

    tagged = {_TAG: beam.typehints.KV[str, Any]} if fn._checks_columns else {}
    main, *other_outputs = diagnostics.apply(
        rows, label, fn, side=side, output=output, tagged=tagged, reports=reports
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
