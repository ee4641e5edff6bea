"""`Compare`, whose reference may be a file."""

import copy
import os
from typing import Any

import apache_beam as beam

from beam_quantiles.api.drift import Drift
from beam_quantiles.api.feature_summaries import FeatureSummaries
from beam_quantiles.columns.batch import Names
from beam_quantiles.errors import UsageError
from beam_quantiles.fit import pairing
from beam_quantiles.fit.accuracy import epsilon_for
from beam_quantiles.io import finding
from beam_quantiles.io.read import ReadTable
from beam_quantiles.results import as_table
from beam_quantiles.sketch import rollups, stored
from beam_quantiles.sketch.options import Options
from beam_quantiles.sketch.table import SummaryTable
from beam_quantiles.transforms import comparing, result_rows, schemas, sources
from beam_quantiles.transforms.fitting import Fit
from beam_quantiles.transforms.result_tables import AsTables, answer_tables
from beam_quantiles.transforms.rollups import AsSummaries

_FIELDS: schemas.Fields = {"only_in": schemas.optional(str)}
_FIELDS |= dict.fromkeys(as_table.DRIFT_FIGURES, schemas.optional(float)) | dict.fromkeys(
    as_table.DRIFT_COUNTS, int
)


class Compare(beam.PTransform):
    """Table elements in; one `Drift` out for each window and key, as `compare` gives it.

    See `Summarize` for the other arguments. Those that are left out are taken from saved summaries,
    if the reference is those; `by=[]` rolls up all of their keys.

    Args:
        reference: A `FeatureSummaries`; a PCollection of table elements or summaries; or the path
            of saved summaries, of a table of them, or of rows. One in the global window serves
            every window.
        num_buckets: How many of the reference's buckets `psi` is summed over.
    """

    def __init__(
        self,
        reference: Any,
        num_buckets: int = 10,
        *,
        columns: Names = None,
        weight: str | None = None,
        by: Names = None,
        epsilon: float | None = None,
        absent: str | None = None,
        fanout: int | None = None,
        categorical: Names = None,
        special: Any = None,
    ) -> None:
        super().__init__()
        if isinstance(reference, str | os.PathLike):
            first, *others = finding.find([reference := os.fspath(reference)])
            if not others and stored.holds_summaries(first.identified().magic or b""):
                reference = FeatureSummaries.load(first.path)
        elif not isinstance(reference, FeatureSummaries | beam.PCollection):
            raise UsageError(
                "reference must be a FeatureSummaries, a PCollection or a path, not "
                f"{reference!r:.40}"
            )
        saved = reference if isinstance(reference, FeatureSummaries) else FeatureSummaries()
        counted = [
            name
            for name in saved.categorical
            if categorical is None and (not columns or name in columns)
        ]
        options = Options.checked(
            columns,
            weight or saved.weight,
            saved.by if by is None else by,
            epsilon_for(num_buckets, epsilon),
            absent or saved.absent,
            categorical or counted,
            saved.special if special is None else special,
        )
        self._fit, self._num_buckets, self._reference = (
            Fit(options, fanout),
            int(num_buckets),
            _Held(reference),
        )
        self._fit.optional = counted
        if isinstance(reference, FeatureSummaries):  # so that a mismatch shows now
            coarse = options.replace(epsilon=max(options.epsilon, saved.epsilon))
            summaries = rollups.standing_in(saved._options, saved._table, coarse, False)
            self._reference = _Held(pairing.comparable(summaries, options.absent))

    def as_tables(self) -> beam.PTransform:
        """The same results as Arrow tables of many keys each, with a row for each window, key and
        feature.
        """
        return AsTables(self, self._results, answer_tables(self._fit.options.by))

    def as_rows(self) -> beam.PTransform:
        """The rows of `as_tables`, with a Beam schema.

        Keys are text unless the input has a schema.
        """
        options = self._fit.options
        return result_rows.AsRows(
            self, self.as_tables(), options.by, _FIELDS | result_rows.boundary_fields(options)
        )

    def display_data(self) -> dict[str, Any]:
        return self._fit.display_data() | {"num_buckets": self._num_buckets}

    def expand(self, table: beam.PCollection) -> beam.PCollection:
        return self._results(table) | sources.to_results(Drift(), self._fit.options.by, None)

    def _results(self, table: beam.PCollection) -> beam.PCollection:
        theirs, ours = (
            self._of_reference(table),
            table | "Current" >> comparing.summarised(self._fit),
        )
        return comparing.results(
            theirs, ours, self._fit, self._fit.sharding(table), self._num_buckets
        )

    def _of_reference(self, table: beam.PCollection) -> beam.PCollection:
        given, options = self._reference.given, self._fit.options
        if isinstance(given, SummaryTable):
            return table.pipeline | "Saved" >> beam.Create(
                [("", chunk) for chunk in given.chunks()], reshuffle=False
            )
        if isinstance(given, str):
            given = table.pipeline | "ReadReference" >> ReadTable(given)
            if rollups.holds_summaries(
                {field.name: field.type for field in sources.known_schema(given)}
            ):
                given |= AsSummaries(by=options.by, columns=options.columns, weight=options.weight)
        comparing.check_windows(given, table)
        return given | "Reference" >> comparing.summarised(self._fit)


class _Held:
    """Beam copies transforms, and a copy of a PCollection is of no pipeline."""

    def __init__(self, given: Any) -> None:
        self.given = given

    def __deepcopy__(self, _: Any) -> "_Held":
        return copy.copy(self)
