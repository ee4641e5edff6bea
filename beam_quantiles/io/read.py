"""`ReadTable`."""

import copy
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.columns.batch import ORIGIN_PART, names_of
from beam_quantiles.io import finding
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import Plan
from beam_quantiles.io.source import BadRow, Reading
from beam_quantiles.kernels import threads
from beam_quantiles.transforms import coders, combining, diagnostics, sources

Path = str | os.PathLike[str]
_SAID = ("rows", "tables")

# Called with the number of input bytes just read, when reading happens in this process.
progress_listeners: list[Callable[[float], None]] = []


class Outputs(NamedTuple):
    good: Any
    bad: Any


class _ReadFn(sources.SourceFn):
    def __init__(self, plan: Plan, tolerant: str | None, counted: bool) -> None:
        super().__init__()
        self._plan, self._tolerant, self._counted = plan, tolerant, counted
        self.schema, self.size = plan.schema, sum(part.size for part in plan.parts)

    def reader(self) -> beam.PTransform:
        return ReadPlan(self._plan, self._tolerant and "unsaid", counted=False)

    def process(self, number: int) -> Iterator[Any]:
        if number <= 0 and self._tolerant == "tables":
            yield beam.pvalue.TaggedOutput("bad", _bad_table([], -1, 0))
        if number < 0:
            yield pa.Table.from_batches([], self._plan.schema)
            return
        reported, rows, faulty = 0.0, 0, itertools.count()
        batches = threads.ahead(self._batches(number))
        while reported < 1:
            with self._counting(self._counted) as counts:
                table, bad_rows, more, done = next(batches)
                counts.update(
                    more, rows_read=table.num_rows + len(bad_rows), bad_rows=len(bad_rows)
                )
            if bad_rows and self._tolerant == "tables":
                yield beam.pvalue.TaggedOutput("bad", _bad_table(bad_rows, number, next(faulty)))
            elif self._tolerant == "rows":
                yield from (beam.pvalue.TaggedOutput("bad", row) for row in bad_rows)
            if table.num_rows or (done == 1 and not rows and not number):
                yield table  # an empty one still says what the columns are
            for listener in progress_listeners:
                listener((done - reported) * self._plan.parts[number].size)
            reported, rows = done, rows + table.num_rows

    def _batches(self, number: int) -> Iterator[tuple[pa.Table, list[BadRow], Any, float]]:
        reading = Reading(bool(self._tolerant))
        for table in self._plan.read(number, reading):
            yield table, reading.bad_rows, reading.counts, min(reading.done, 0.999)
            reading.bad_rows, reading.counts = [], type(reading.counts)()
        yield pa.Table.from_batches([], self._plan.schema), [], reading.counts, 1.0


def _bad_table(rows: list[BadRow], part: int, number: int) -> pa.Table:
    schema = pa.schema(
        dict.fromkeys(BadRow._fields, pa.string()), {ORIGIN_PART: f"{part} {number}"}
    )
    return pa.Table.from_pylist([row._asdict() for row in rows], schema)


def _numbers(_: bytes, count: int) -> Iterable[int]:
    """The parts' numbers, or -1 if there are none."""
    return range(count) or [-1]


class ReadPlan(beam.PTransform):
    """Reads files that have been looked at already.

    A second reading of them need not be `counted` in the metrics.

    If it is `tolerant`, bad rows stay "unsaid", or come as "rows", or as "tables" that `WriteTable`
    keeps in order.
    """

    def __init__(self, plan: Plan, tolerant: str | None = None, counted: bool = True) -> None:
        super().__init__()
        self._plan, self._tolerant, self._fn = plan, tolerant, _ReadFn(plan, tolerant, counted)

    def expand(self, begin: Any) -> Any:
        numbers = combining.once(begin.pipeline, "Start") | "Parts" >> beam.FlatMap(
            _numbers, len(self._plan.parts)
        )
        if len(self._plan.parts) > 1:
            numbers |= "Spread" >> beam.Reshuffle()
        bad = (
            {"bad": BadRow if self._tolerant == "rows" else coders.Table}
            if self._tolerant in _SAID
            else {}
        )
        good, *others = diagnostics.apply(
            numbers, "Read", self._fn, output=coders.Table, tagged=bad, reports=self._fn._counted
        )
        return Outputs(good, *others) if others else good


def bytes_to_read(pipeline: beam.Pipeline) -> int:
    """In all its passes."""
    sizes = []

    class Visitor(beam.pipeline.PipelineVisitor):
        def visit_transform(self, step: Any) -> None:
            if isinstance(fn := getattr(step.transform, "fn", None), _ReadFn):
                sizes.append(fn.size)

    pipeline.visit(Visitor())
    return sum(sizes)


class ReadTable(beam.PTransform):
    """Reads files into bounded `pyarrow.Table` batches, splitting large files across workers.

    The heads of the files, or of a sample if there are many, are read while the pipeline is built,
    to settle their format, dialect and types. The keyword arguments override those guesses;
    `docs/files.md` describes them.

    Args:
        paths: One or more files, folders or globs, on any of Beam's file systems.
        columns: The columns to read; None for all.
    """

    def __init__(
        self,
        paths: Path | Iterable[Path],
        columns: str | Iterable[str] | None = None,
        *,
        format: str | None = None,
        delimiter: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        skip_rows: int | None = None,
        skip_after_header: int = 0,
        skip_footer: int | None = None,
        header: bool = True,
        date_order: str | None = None,
        blank_rows: str | None = None,
        na_values: Sequence[str] = (),
        types: Mapping[str, str] | None = None,
        split_bytes: int = ReadOptions.split_bytes,
    ) -> None:
        super().__init__()
        self._paths = [
            os.fspath(path) for path in ([paths] if isinstance(paths, str | os.PathLike) else paths)
        ]
        self._columns, self._tolerant = names_of(columns, "columns"), False
        self._options = ReadOptions(
            format=format,
            delimiter=delimiter,
            decimal=decimal,
            encoding=encoding,
            skip_rows=skip_rows,
            skip_after_header=skip_after_header,
            skip_footer=skip_footer,
            header=header,
            date_order=date_order,
            blank_rows=blank_rows,
            na_values=na_values,
            types=dict(types or {}),
            split_bytes=split_bytes,
        )

    def with_bad_rows(self) -> Self:
        """Sets bad rows aside and does not fail: the result is then `(good, bad)`, the second of
        `BadRow`s.
        """
        transform: Self = copy.copy(self)
        transform._tolerant = True
        return transform

    def display_data(self) -> dict[str, Any]:
        return {
            "paths": ", ".join(self._paths)[:500],
            "columns": ", ".join(self._columns or ["all"])[:500],
        }

    def expand(self, begin: Any) -> Any:
        plan = Plan.of(finding.find(self._paths), self._options, self._columns or ()).select(
            self._columns
        )
        return ReadPlan(plan, "rows" if self._tolerant else None).expand(begin)
