"""What is known of a PCollection that comes straight from one of our steps.

No value in a result depends on it.
"""

from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.api.results import Results
from beam_quantiles.columns.batch import is_feature_column
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.options import Options
from beam_quantiles.transforms import diagnostics, schemas


class SourceFn(diagnostics.ReportingFn):
    schema: pa.Schema

    def reader(self) -> beam.PTransform:
        """Gives the same table again."""
        raise NotImplementedError


class ResultsFn(beam.DoFn):
    """Makes result objects of a `ResultTable`."""

    def __init__(
        self, model: Results, by: tuple[str, ...], columns: tuple[str, ...] | None
    ) -> None:
        self._model, self._by, self.columns = model, by, columns

    def process(self, answers: ResultTable) -> list[Any]:
        whole = self._model._with_table(answers, self._by)
        return whole._per_key() or [whole] * (not self._by)


def to_results(
    model: Results, by: tuple[str, ...], columns: tuple[str, ...] | None
) -> beam.PTransform:
    return "Results" >> beam.ParDo(ResultsFn(model, by, columns)).with_output_types(type(model))


def columns_to_fit(
    table: beam.PCollection, options: Options, others: list[str]
) -> tuple[str, ...] | None:
    """Those that are named, or else the fields of typed rows that can be features.

    None if only the rows tell.
    """
    if (
        options.columns is not None
        or (kinds := schemas.arrow_types(schemas.fields_of(table.element_type))) is None
    ):
        return options.columns
    usable = (
        name
        for name, kind in kinds.items()
        if is_feature_column(kind) or name in options.categorical
    )
    return tuple(name for name in usable if name not in options.others + others)


def fitted_columns(pcoll: beam.PCollection) -> tuple[str, ...] | None:
    return fn.columns if isinstance(fn := _made_by(pcoll), ResultsFn) else None


def known_schema(pcoll: beam.PCollection) -> Any:
    """Lets a transform check its columns before the job starts. None if it is not known."""
    return source.schema if (source := _source(pcoll)) else None


def again(pcoll: beam.PCollection, label: str) -> beam.PCollection:
    """The table for a later pass: read again if it can be, so that it is not held meanwhile."""
    source = _source(pcoll)
    if source is None:
        return pcoll
    return pcoll.pipeline | label >> source.reader()


def _source(pcoll: beam.PCollection) -> SourceFn | None:
    return fn if isinstance(fn := _made_by(pcoll), SourceFn) else None


def _made_by(pcoll: beam.PCollection) -> Any:
    return (
        getattr(pcoll.producer and pcoll.producer.transform, "fn", None)
        if pcoll.tag is None
        else None
    )
