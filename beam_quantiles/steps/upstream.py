"""What is known of a PCollection that comes from one of our steps."""

from collections.abc import Iterator, Sequence
from typing import Any

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.api.results import Results
from beam_quantiles.columns.kinds import is_feature_column, is_row_names, is_text_column
from beam_quantiles.columns.notes import unfit_for_labels
from beam_quantiles.results.table import ResultTable
from beam_quantiles.sketch.options import Options
from beam_quantiles.steps import diagnostics, schemas


class SourceFn(diagnostics.ReportingFn):
    """Reads files, whose `schema` is known before the job starts."""

    schema: pa.Schema
    files_agree: bool  # on their types; if not, a value that would change stays in its file's
    respelled: set[str]  # the columns that are unfit for keys; see `notes.RESPELLED`
    size: int  # of all its files, in bytes
    row_names: str | None  # the column that only labels the rows

    def reader(self) -> beam.PTransform:
        """Gives the same table again."""
        raise NotImplementedError

    def halves(self) -> tuple[beam.PTransform, "SourceFn"]:
        """Those of `reader`: a step that gives the numbers of parts, and what reads each."""
        raise NotImplementedError


class KeepsColumns:
    """Marks a PTransform whose first output is rows of its input, with all their columns."""

    _added_fields: Sequence[pa.Field] = ()

    def _again(self) -> beam.PTransform | None:
        """The same step for a later pass, if that costs less than holding its output."""
        return None


class ResultsFn(beam.DoFn):
    """From a `ResultTable` to a result object for each key. `columns` are None if not known."""

    def __init__(
        self, model: Results[Any], options: Options, columns: tuple[str, ...] | None
    ) -> None:
        self.options = options
        self.columns = columns
        self._model = model

    def process(self, table: ResultTable) -> list[Any]:
        results = self._model._with_table(table, self.options.by)
        per_key = results._per_key()
        return per_key if per_key or self.options.by else [results]


def to_results(
    model: Results[Any], options: Options, columns: tuple[str, ...] | None
) -> beam.PTransform:
    return "Results" >> beam.ParDo(ResultsFn(model, options, columns)).with_output_types(
        type(model)
    )


def columns_to_fit(
    table: beam.PCollection, options: Options, others: list[str]
) -> tuple[str, ...] | None:
    """The columns that are named, or else the fields of typed rows that can be features.

    None if only the rows tell.
    """
    if options.columns is not None:
        return options.columns
    dtypes = schemas.arrow_types(schemas.fields_of(table.element_type))
    if dtypes is None:
        return None
    not_features = options.others + others
    options = with_text_columns(table, options)
    return tuple(
        name
        for name, dtype in dtypes.items()
        if name not in not_features and (is_feature_column(dtype) or name in options.categorical)
    )


def with_text_columns(table: beam.PCollection, options: Options) -> Options:
    """For `categorical=True`: the options with those columns of text that are known already."""
    if not options.text_is_categorical:
        return options
    fn = _source_of(table)
    if fn is not None:
        dtypes = dict(zip(fn.schema.names, fn.schema.types, strict=True))
    else:
        dtypes = schemas.arrow_types(schemas.fields_of(table.element_type)) or {}
    row_names = fn.row_names if fn else None
    return options.with_categorical(
        name
        for name, dtype in dtypes.items()
        if is_text_column(dtype) and options.is_feature(name) and not is_row_names(name, row_names)
    )


def fitted_columns(pcoll: beam.PCollection) -> tuple[str, ...] | None:
    fn = _made_by(pcoll)
    return fn.columns if isinstance(fn, ResultsFn) else None


def fit_options(pcoll: beam.PCollection) -> Options | None:
    fn = _made_by(pcoll)
    return fn.options if isinstance(fn, ResultsFn) else None


def known_schema(pcoll: beam.PCollection) -> pa.Schema | None:
    """Lets a transform check its columns before the job starts."""
    if fn := reader_of(pcoll):
        return fn.schema
    step = _keeping_columns(pcoll)
    schema = known_schema(step.inputs[0]) if step else None
    if schema is None or not step.transform._added_fields:
        return schema
    return pa.schema([*schema, *step.transform._added_fields])


def input_bytes(pcoll: beam.PCollection) -> int | None:
    """The size of the files whose rows it has, if it comes straight from those."""
    fn = _source_of(pcoll)
    return fn.size if fn else None


def has_one_schema(pcoll: beam.PCollection) -> bool:
    """Whether it comes from files that all have the same types."""
    fn = _source_of(pcoll)
    return fn is not None and fn.files_agree


def check_labels(table: beam.PCollection, names: Sequence[str]) -> None:
    """Refuses keys and categories that a reader before the table has taken for amounts.

    A batch says that of itself, but no longer once a user has made rows of it.
    """
    readers = [fn for fn in _steps_before(table) if isinstance(fn, SourceFn)]
    for name in names:
        if any(name in reader.respelled for reader in readers):
            raise unfit_for_labels(name)


def label_columns(results: beam.PCollection) -> list[str]:
    """The keys and the categorical columns of the fits that some results come from."""
    fits = [fn for fn in _steps_before(results) if isinstance(fn, ResultsFn)]
    return [name for fn in fits for name in fn.options.labels]


def reader_of(pcoll: beam.PCollection) -> SourceFn | None:
    """The reader that it comes straight from."""
    fn = _made_by(pcoll)
    return fn if isinstance(fn, SourceFn) else None


def reader_of_both(pcoll: beam.PCollection, side: Any) -> SourceFn | None:
    """Likewise, if a side input comes from that reader too, and so must wait for all its rows."""
    reader = reader_of(pcoll)
    if reader is None or side is None:
        return None
    return reader if reader in _steps_before(side.pvalue, through_side_inputs=True) else None


def again(pcoll: beam.PCollection, label: str) -> beam.PCollection:
    """The table for a later pass: read again if it can be, so that it is not held meanwhile."""
    if fn := reader_of(pcoll):
        return pcoll.pipeline | label >> fn.reader()
    step = _keeping_columns(pcoll)
    repeated = step and step.transform._again()
    if not repeated:
        return pcoll
    [table] = step.inputs
    table_again = again(table, label)
    return (
        pcoll
        if table_again is table
        else table_again | f"{label}{step.transform.label}" >> repeated
    )


def _source_of(pcoll: beam.PCollection) -> SourceFn | None:
    """The reader whose columns it has."""
    if fn := reader_of(pcoll):
        return fn
    step = _keeping_columns(pcoll)
    return _source_of(step.inputs[0]) if step else None


def _keeping_columns(pcoll: beam.PCollection) -> Any:
    """The applied `KeepsColumns` whose first output it is, or None."""
    step: Any = pcoll.producer
    while step is not None and step.transform is not None:
        if next(iter(step.outputs.values()), None) is not pcoll:
            return None
        if isinstance(step.transform, KeepsColumns):
            return step
        step = step.parent
    return None


def _steps_before(
    pcoll: beam.PCollection, through_side_inputs: bool = False
) -> Iterator[beam.DoFn]:
    """The DoFns that its elements have come through."""
    waiting = [pcoll]
    visited = set()
    while waiting:
        step = getattr(waiting.pop(), "producer", None)
        if step is None or id(step) in visited:
            continue
        visited.add(id(step))
        waiting += step.inputs
        if through_side_inputs:
            waiting += [side.pvalue for side in step.side_inputs]
        if isinstance(step.transform, beam.ParDo):
            fn = step.transform.fn
            yield fn.reader if isinstance(fn, diagnostics.AfterReadingFn) else fn


def _made_by(pcoll: beam.PCollection) -> beam.DoFn | None:
    """The DoFn whose main output it is."""
    if pcoll.tag is not None or pcoll.producer is None:
        return None
    return getattr(pcoll.producer.transform, "fn", None)
