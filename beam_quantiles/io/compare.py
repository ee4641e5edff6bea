"""`Compare`: it summarises the current rows and the reference, and gives their drift.

It is in `io` because the reference may be a file. `steps/comparing.py` pairs the two sides.
"""

import collections
import copy
import dataclasses
import os
from collections.abc import Container, Iterable, Mapping
from typing import Any, NamedTuple

import apache_beam as beam

from beam_quantiles.api.drift import Drift
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns import special as specials
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.kinds import check_schema
from beam_quantiles.columns.names import Names, names_of
from beam_quantiles.columns.special import Special
from beam_quantiles.drift import pairing
from beam_quantiles.drift.alarms import DEFAULT_FALSE_ALARMS, Rules
from beam_quantiles.errors import UsageError
from beam_quantiles.fit.accuracy import epsilon_for, tails_for
from beam_quantiles.io import finding
from beam_quantiles.io.contents import Contents, contents_of
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import look_at
from beam_quantiles.io.read import ReadScan, scan_of
from beam_quantiles.io.scan import Scan
from beam_quantiles.io.source import Reading
from beam_quantiles.results import as_table
from beam_quantiles.sketch import rollups
from beam_quantiles.sketch.collector import Collector
from beam_quantiles.sketch.merge import MergeBuffer
from beam_quantiles.sketch.options import Categorical, Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.steps import comparing, result_rows, result_tables, upstream
from beam_quantiles.steps.bad_rows import Screen, TakesRows
from beam_quantiles.steps.fitting import Fit, Summarised, made_with
from beam_quantiles.steps.result_tables import AsTables
from beam_quantiles.steps.sharding import shards_by_size
from beam_quantiles.stored import overlaps, user_tables
from beam_quantiles.transforms.rollups import AsSummaries

_CATEGORY_EPSILON = 1e-4  # a change shows only among the categories that are kept


class Compared(NamedTuple):
    """What the command `compare` takes: tables of many keys each."""

    drift: beam.PCollection  # a `DriftTable` for each shard
    reference: beam.PCollection | SummaryTable  # `Sharded` summaries, unless they were saved
    current: beam.PCollection  # `Sharded` summaries


class Compare(TakesRows):
    """Rows or tables in; one `Drift` out for each window and key, as `compare` gives it.

    See `Summarize` for the other arguments. Those that are left out are taken from the reference,
    if that is summaries. Only saved ones give `by` too, and `by=[]` rolls up all of their keys.

    Args:
        reference: A `FeatureSummaries`; a PCollection of table elements or summaries; or the path
            of saved summaries, of a table of them, or of rows. One in the global window serves
            every window.
        num_buckets: How many of the reference's buckets `psi` is summed over.
        alarm_above: As for `compare`.
        false_alarms: Likewise. It holds for each window, and for each pane.

    Example:
        drift = today | bq.Compare("last-week.bqs", by="region")
    """

    def __init__(
        self,
        reference: FeatureSummaries | beam.PCollection | str | os.PathLike[str],
        num_buckets: int = 10,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str | None = None,
        fanout: int | None = None,
        categorical: Categorical = None,
        special: Special = None,
        alarm_above: Mapping[str, float] | None = None,
        false_alarms: float = DEFAULT_FALSE_ALARMS,
    ) -> None:
        super().__init__()
        rules = Rules.checked(num_buckets, alarm_above, false_alarms)
        reference = _loaded_if_saved(reference)
        saved = reference if isinstance(reference, FeatureSummaries) else FeatureSummaries()
        saved_categorical = []
        if categorical is None:
            saved_categorical = [n for n in saved.categorical if not columns or n in columns]
        saved_special = specials.for_columns(saved._options.special, names_of(columns, "columns"))
        options = Options.checked(
            columns=columns,
            weight=weight or saved.weight,
            by=saved.by if by is None else by,
            epsilon=epsilon_for(num_buckets, epsilon),
            absent=absent or saved.absent,
            categorical=categorical or saved_categorical,
            special=specials.parsed(saved_special) if special is None else special,
            tails=tails_for(rules.quantiles.values()),
        )
        if epsilon is None:
            options = options.replace(category_epsilon=_CATEGORY_EPSILON)
        self._fit = Fit(options, fanout)
        self._saved_categorical = saved_categorical  # which the rows may lack
        self._rules = dataclasses.replace(
            rules, named_columns=options.columns or saved.columns or ()
        )

        if isinstance(reference, FeatureSummaries):  # so that a mismatch shows now
            no_finer_than_saved = options.replace(epsilon=max(options.epsilon, saved.epsilon))
            table = rollups.standing_in(saved._options, saved._table, no_finer_than_saved)
            reference = pairing.comparable(table, options.absent)
        self._reference = _Held(reference)

    def as_tables(self) -> TakesRows:
        """The same results as Arrow tables, with a row for each window, key and feature."""
        return AsTables(self, self._results, result_tables.of_results(self._fit.options.by))

    def as_rows(self) -> TakesRows:
        """The rows of `as_tables`, with a Beam schema.

        Keys are text unless the input has a schema.
        """
        options = self._fit.options
        fields = result_rows.fields_for(as_table.DRIFT_COLUMNS) | result_rows.boundary_fields(
            options
        )
        last_fields = result_rows.fields_for(as_table.ALARM_COLUMNS)
        return result_rows.AsRows(self, self.as_tables(), options.by, fields, last_fields)

    def display_data(self) -> dict[str, Any]:
        rules = self._rules
        shown = {"num_buckets": rules.num_buckets, "false_alarms": rules.false_alarms}
        return self._fit.display_data() | shown | {"alarm_above": str(rules.thresholds)}

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        return self._results(table) | upstream.to_results(Drift(), self._fit.options, None)

    def _in_bulk(
        self,
        reference_columns: Container[str] | None,
        current_columns: Container[str] | None,
        period: tuple[str, ...],
    ) -> beam.PTransform:
        """The same transform with `Compared` outputs, for sides that may each lack some features.

        The first arguments are the columns that each side has, where that is known. The rows of
        each value of the columns `period` are compared by themselves, and those become keys.
        """
        reference_fit = _for_table_with(self._fit, reference_columns)
        current_fit = _for_table_with(self._fit, current_columns)
        options = self._fit.options
        by_period = current_fit.options.replace(by=options.by + period)
        current_fit = dataclasses.replace(current_fit, options=by_period)
        features = set(options.named) - set(options.others)

        def compared(table: beam.PCollection) -> Compared:
            found = self._compared(table, reference_fit, current_fit, optional=features)
            if not isinstance(found.reference, SummaryTable):
                return found
            chunks = [("", chunk) for chunk in found.reference.chunks()]
            saved = table.pipeline | "Saved" >> beam.Create(chunks, reshuffle=False)
            return found._replace(reference=saved)

        return self.label >> beam.ptransform_fn(compared)()

    def _screen(self, rows: beam.PCollection) -> Screen:
        reference = self._reference.given
        if isinstance(reference, str) and _is_table_of_summaries(reference):
            if not rows.is_bounded:
                summaries = _summarised_now(reference, self._fit.options)
                options = self._fit.options.completed_by(made_with(("", summaries)))
                return dataclasses.replace(self._fit, options=options).screen(rows)
            reference = _read(rows.pipeline, reference, self._fit.options)
        if getattr(reference, "element_type", None) is not FeatureSummaries:
            return self._fit.screen(rows)
        like = reference | "ReferenceOptions" >> beam.Map(lambda part: made_with(("", part._table)))
        return self._fit.screen(rows, beam.pvalue.AsIter(like))

    def _results(self, table: beam.PCollection) -> beam.PCollection:
        return self._compared(table, self._fit, self._fit, self._saved_categorical).drift

    def _compared(
        self,
        table: beam.PCollection,
        reference_fit: Fit,
        current_fit: Fit,
        optional: Container[str],
    ) -> Compared:
        """Either side may lack the `optional` columns."""
        reference, brings_options = self._reference_summaries(table, reference_fit, optional)
        reference_options = None
        if brings_options and isinstance(reference, SummaryTable):
            options = current_fit.options.completed_by(made_with(("", reference)))
            current_fit = dataclasses.replace(current_fit, options=options)
            reference = pairing.comparable(reference, self._fit.options.absent)
        elif brings_options:
            reference_options = beam.pvalue.AsIter(
                reference | "ReferenceOptions" >> beam.Map(made_with)
            )
        current = table | "Current" >> Summarised(
            current_fit,
            reference_options,
            optional=optional,
            marks_empty_windows=comparing.sees_all_keys(table),
        )

        options = self._fit.options
        if current_fit.options.by == options.by:
            sharding = self._fit.sharding(table)
            drift = comparing.results(reference, current, options, sharding, self._rules)
        else:
            num_shards = shards_by_size(table)
            drift = comparing.results_of_periods(
                reference, current, options, num_shards, self._rules
            )
        return Compared(drift, reference, current)

    def _reference_summaries(
        self, table: beam.PCollection, fit: Fit, optional: Container[str]
    ) -> tuple[beam.PCollection | SummaryTable, bool]:
        """The reference's summaries, and whether the current side is yet to take their options."""
        reference = self._reference.given
        if isinstance(reference, SummaryTable):
            return reference, False
        if isinstance(reference, str) and not table.is_bounded:
            return _summarised_now(reference, fit.options), True
        if isinstance(reference, str):
            reference = _read(table.pipeline, reference, fit.options)
        comparing.check_windows(reference, table)
        is_of_summaries = reference.element_type is FeatureSummaries
        return reference | "Reference" >> Summarised(fit, optional=optional), is_of_summaries


def _for_table_with(fit: Fit, columns: Container[str] | None) -> Fit:
    """A named column that one side lacks would otherwise count as missing in its every row."""
    if columns is None or fit.options.columns is None:
        return fit
    present = tuple(name for name in fit.options.columns if name in columns)
    return dataclasses.replace(fit, options=fit.options.of_part(present))


def _loaded_if_saved(reference: Any) -> FeatureSummaries | beam.PCollection | str:
    """A path is left for `ReadTable`, unless it is one file of saved summaries."""
    if isinstance(reference, FeatureSummaries | beam.PCollection):
        return reference
    if not isinstance(reference, str | os.PathLike):
        raise UsageError(
            f"reference must be a FeatureSummaries, a PCollection or a path, not {reference!r:.40}"
        )
    path = os.fspath(reference)
    first, *others = finding.find([path])
    if not others and contents_of(first.identified()) is Contents.SAVED_SUMMARIES:
        return FeatureSummaries.load(first.path)
    return path


def _is_table_of_summaries(path: str) -> bool:
    heads = look_at(finding.find([path]), ReadOptions())
    return any(source.is_table_of_summaries for source in heads.sources)


def _scan(path: str, options: Options) -> Scan:
    labels = [*options.labels, *user_tables.label_columns(options.by)]
    return scan_of([path], None, ReadOptions(), labels)


def _summarised_now(path: str, options: Options) -> SummaryTable:
    """Reads it as the pipeline is built, so that a stream needs no side input."""
    scan = _scan(path, options)
    parts = range(len(scan.plan.parts))
    batches = (Batch(table) for part in parts for table in scan.read(part, Reading(tolerant=False)))
    if _is_table_of_summaries(path):
        return _decoded(batches, options)
    check_schema(scan.schema, options.numeric, options.named)
    collector = Collector(options)
    for batch in batches:
        with batch.blamed():
            collector.add(batch)
    return collector.table()


def _decoded(batches: Iterable[Batch], options: Options) -> SummaryTable:
    """As `AsSummaries` and `Summarised` would."""
    summaries = MergeBuffer()
    windows_by_shard = collections.defaultdict(list)
    for batch in batches:
        with batch.blamed():
            summaries.add(user_tables.read(batch, options))
            for shard, windows in overlaps.windows_of(batch, options.by, options.columns):
                windows_by_shard[shard].append(windows)
    for all_windows in windows_by_shard.values():
        overlaps.checked_union(all_windows)
    stored = FeatureSummaries._of(options.promising(None, None), summaries.merged())
    return rollups.standing_in(stored._options, stored._table, options)


def _read(pipeline: beam.Pipeline, path: str, options: Options) -> beam.PCollection:
    """Its rows, or the summaries if it is a table of those."""
    table = pipeline | "ReadReference" >> ReadScan(_scan(path, options))
    if _is_table_of_summaries(path):
        return table | AsSummaries(
            by=options.by,
            columns=options.columns,
            weight=options.weight,
            special=specials.parsed(options.special),
        )
    return table


class _Held:
    """Beam copies transforms, and a copy of a PCollection is of no pipeline."""

    def __init__(self, given: Any) -> None:
        self.given = given

    def __deepcopy__(self, _: Any) -> "_Held":
        return copy.copy(self)
