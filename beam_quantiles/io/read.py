"""`ReadTable`: from files to Arrow tables."""

import copy
import enum
import itertools
import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import apache_beam as beam
import pyarrow as pa

from beam_quantiles.columns.bad_rows import BadRow
from beam_quantiles.columns.names import names_of
from beam_quantiles.columns.notes import ORIGIN_PART
from beam_quantiles.io import finding
from beam_quantiles.io.options import ReadOptions
from beam_quantiles.io.plan import Plan, look_at
from beam_quantiles.io.scan import Scan
from beam_quantiles.io.source import Reading
from beam_quantiles.kernels import threads
from beam_quantiles.steps import coders, combining, diagnostics, upstream
from beam_quantiles.steps.bad_rows import Outputs

Path = str | os.PathLike[str]
_BAD = "bad"  # the tag of the second output
_NO_PART = -1  # in the place of a part's number, if the files have none


# Called with the number of input bytes just read, when reading happens in this process.
progress_listeners: list[Callable[[float], None]] = []


class BadRows(enum.Enum):
    """What becomes of them."""

    FAIL = enum.auto()
    DROPPED = enum.auto()  # in a second pass, as the first has reported them
    AS_ROWS = enum.auto()  # a second output, of `BadRow`s
    AS_TABLES = enum.auto()  # a second output, of tables that `WriteTable` keeps in order

    def later(self) -> "BadRows":
        """What becomes of them in a second pass."""
        return self if self is BadRows.FAIL else BadRows.DROPPED


class _Progress(NamedTuple):
    """A batch, and what the reader has noted since the last one."""

    table: pa.Table
    bad_rows: list[BadRow]
    counts: Counter[str]
    done: float  # the share of the part; 1 only after its last rows


class _ReadFn(upstream.SourceFn):
    """From the number of a part to its batches."""

    def __init__(self, scan: Scan, bad_rows: BadRows, counted: bool) -> None:
        super().__init__()
        self._scan = scan
        self._bad_rows = bad_rows
        self._counted = counted
        self.schema = scan.schema
        first, *others = scan.plan.sources
        self.files_agree = all(source.types == first.types for source in others)
        self.respelled = scan.respelled
        self.row_names = scan.plan.row_names
        self.paths = scan.plan.paths or [source.file.path for source in scan.plan.sources]
        self.size = sum(part.size for part in scan.plan.parts)

    def reader(self) -> beam.PTransform:
        return ReadScan(self._scan, self._bad_rows.later(), counted=False)

    def halves(self) -> tuple[beam.PTransform, "_ReadFn"]:
        numbers = beam.ptransform_fn(_numbers_of_parts)(len(self._scan.plan.parts))
        return numbers, _ReadFn(self._scan, self._bad_rows.later(), counted=False)

    def process(self, part: int) -> Iterator[Any]:
        # An empty table still says what the columns are.
        if part in (0, _NO_PART) and self._bad_rows is BadRows.AS_TABLES:
            yield beam.pvalue.TaggedOutput(_BAD, _table_of_bad_rows([], _NO_PART, 0))
        if part == _NO_PART:
            yield self._no_rows()
            return

        steps = threads.ahead(self._read(part))
        bad_table_numbers = itertools.count()
        num_rows = 0
        done = 0.0
        while done < 1:
            with self._counting(in_metrics=self._counted) as counts:
                step = next(steps)
                counts.update(step.counts)
                counts["rows_read"] += step.table.num_rows + len(step.bad_rows)
                counts["bad_rows"] += len(step.bad_rows)

            if step.bad_rows and self._bad_rows is BadRows.AS_TABLES:
                table = _table_of_bad_rows(step.bad_rows, part, next(bad_table_numbers))
                yield beam.pvalue.TaggedOutput(_BAD, table)
            elif self._bad_rows is BadRows.AS_ROWS:
                yield from (beam.pvalue.TaggedOutput(_BAD, row) for row in step.bad_rows)

            num_rows += step.table.num_rows
            first_part_was_empty = part == 0 and step.done == 1 and num_rows == 0
            if step.table.num_rows or first_part_was_empty:
                yield step.table

            for listener in progress_listeners:
                listener((step.done - done) * self._scan.plan.parts[part].size)
            done = step.done

    def _read(self, part: int) -> Iterator[_Progress]:
        reading = Reading(tolerant=self._bad_rows is not BadRows.FAIL)
        for table in self._scan.read(part, reading):
            yield _Progress(table, reading.bad_rows, reading.counts, min(reading.done, 0.999))
            reading.bad_rows = []
            reading.counts = Counter()
        yield _Progress(self._no_rows(), [], reading.counts, 1.0)

    def _no_rows(self) -> pa.Table:
        return pa.Table.from_batches([], self.schema)


def _table_of_bad_rows(rows: list[BadRow], part: int, number: int) -> pa.Table:
    fields = dict.fromkeys(BadRow._fields, pa.string())
    schema = pa.schema(fields, metadata={ORIGIN_PART: f"{part} {number}"})
    return pa.Table.from_pylist([row._asdict() for row in rows], schema)


def _part_numbers(_: bytes, count: int) -> Iterable[int]:
    return range(count) or [_NO_PART]


def _numbers_of_parts(begin: Any, count: int) -> beam.PCollection:
    start = combining.once(begin.pipeline, "Start")
    numbers = start | "Parts" >> beam.FlatMap(_part_numbers, count)
    return numbers | "Spread" >> beam.Reshuffle() if count > 1 else numbers


class ReadScan(beam.PTransform):
    """`ReadTable`, for files that have been looked at already.

    A second reading of them need not be `counted` in the metrics.
    """

    def __init__(self, scan: Scan, bad_rows: BadRows = BadRows.FAIL, counted: bool = True) -> None:
        super().__init__()
        self._scan = scan
        self._bad_rows = bad_rows
        self._counted = counted

    def expand(self, begin: Any) -> Any:
        parts = _numbers_of_parts(begin, len(self._scan.plan.parts))
        bad_type = {BadRows.AS_ROWS: BadRow, BadRows.AS_TABLES: coders.Table}.get(self._bad_rows)
        good, *bad = diagnostics.apply(
            parts,
            "Read",
            _ReadFn(self._scan, self._bad_rows, self._counted),
            output=coders.Table,
            tagged={_BAD: bad_type} if bad_type else None,
            reports=self._counted,
        )
        return Outputs(good, *bad) if bad else good


def bytes_to_read(pipeline: beam.Pipeline) -> int:
    """How many bytes a pipeline reads, in all its passes."""
    return sum(fn.size for fn in _readers(pipeline))


def paths_to_read(pipeline: beam.Pipeline) -> list[str]:
    """The files that a pipeline reads, as far as it has been built."""
    return [path for fn in _readers(pipeline) for path in fn.paths]


def _readers(pipeline: beam.Pipeline) -> list[_ReadFn]:
    readers = []

    class Visitor(beam.pipeline.PipelineVisitor):
        def visit_transform(self, step: Any) -> None:
            fn = getattr(step.transform, "fn", None)
            if isinstance(fn, diagnostics.AfterReadingFn):
                fn = fn.reader
            if isinstance(fn, _ReadFn):
                readers.append(fn)

    pipeline.visit(Visitor())
    return readers


class ReadTable(beam.PTransform):
    """Reads files into bounded `pyarrow.Table` batches, splitting large files across workers.

    The heads of the files, or of a sample if there are many, are read while the pipeline is built,
    to settle their format, dialect and types. The keyword arguments override those guesses;
    `docs/reference/files.md` describes them.

    Args:
        paths: One or more files, folders or globs, on any of Beam's file systems.
        columns: The columns to read; None for all.

    Example:
        table = pipeline | bq.ReadTable("events/*.csv", ["age", "income"], decimal=",")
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
        if isinstance(paths, str | os.PathLike):
            paths = [paths]
        self._paths = [os.fspath(path) for path in paths]
        self._columns = names_of(columns, "columns")
        self._bad_rows = BadRows.FAIL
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
        """Sets bad rows aside. The result is then `(good, bad)`, the second of `BadRow`s."""
        transform: Self = copy.copy(self)
        transform._bad_rows = BadRows.AS_ROWS
        return transform

    def display_data(self) -> dict[str, Any]:
        return {
            "paths": ", ".join(self._paths)[:500],
            "columns": ", ".join(self._columns or ["all"])[:500],
        }

    def expand(self, begin: Any) -> Any:
        scan = scan_of(self._paths, self._columns, self._options)
        return ReadScan(scan, self._bad_rows).expand(begin)


def scan_of(
    paths: Sequence[str],
    columns: Sequence[str] | None,
    options: ReadOptions,
    keys: Iterable[str] = (),
) -> Scan:
    """Finds the files, and looks at their heads. They need not have all of the `keys`."""
    heads = look_at(finding.find(paths), options, needed=columns or ())
    return Scan(Plan(heads, options), columns, keys=keys, keeps_zeros=True)
