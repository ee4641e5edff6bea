"""What a user must be told of a job: counts of rows that were left out or changed, and warnings.

For the command they travel as elements, which a runner commits once however often it retries a
bundle. Beam's metrics get the same counts for dashboards, but some runners count every attempt
there, and some serve none.
"""

import contextlib
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics
from apache_beam.utils.timestamp import Timestamp
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles import errors
from beam_quantiles.steps.seen_columns import SeenColumns

METRICS_NAMESPACE = "beam_quantiles"
_TAG = "diagnostics"
_MOST_WARNINGS = 100


@dataclasses.dataclass
class Diagnostics:
    """What some bundles had to tell.

    Attributes:
        counts: By the number of the step that counted, and the name of what it counted.
        warnings: Their messages.
    """

    counts: Counter[tuple[int, str]] = dataclasses.field(default_factory=Counter)
    warnings: set[str] = dataclasses.field(default_factory=set)

    def merge(self, other: "Diagnostics") -> None:
        self.counts += other.counts
        self.warnings = set(sorted(self.warnings | other.warnings)[:_MOST_WARNINGS])

    def by_step(self, name: str) -> list[int]:
        """What each step has counted under one name."""
        return [amount for (_, counted), amount in self.counts.items() if counted == name]


class CommandPipeline(beam.Pipeline):
    """A pipeline whose maker has checked the columns against the files, and reads the diagnostics.

    Attributes:
        diagnostics: A PCollection of `Diagnostics` for each step that reports any.
    """

    def __init__(self, runner: Any, options: Any) -> None:
        super().__init__(runner, options)
        self.diagnostics: list[beam.PCollection] = []


class ReportingFn(beam.DoFn):
    """A DoFn that does its work within `_counting`. Apply it with `apply`.

    One that has `needed` columns tells `_seen_columns` of those that it meets, and is applied with
    `column_checks.apply`.
    """

    def __init__(self, needed: Iterable[str] = ()) -> None:
        super().__init__()
        self._needed = list(needed)
        self._checks_columns = False
        self._step_number: int | None = None  # among the steps that report, if this one does
        self._report_window = beam.window.GlobalWindow()  # any that its outputs can be in

    def start_bundle(self) -> None:
        self._diagnostics = Diagnostics()
        self._seen_columns = SeenColumns(self._needed)

    def finish_bundle(self) -> Iterator[Any]:
        if self._checks_columns:
            yield from self._seen_columns.reports()
        if self._step_number is not None and self._diagnostics != Diagnostics():
            windowed = WindowedValue(self._diagnostics, 0, [self._report_window])
            yield beam.pvalue.TaggedOutput(_TAG, windowed)

    def _process_read(self, table: Any, side: Any) -> Iterable[Any] | None:
        """`process` of a table in the global window, for `AfterReadingFn`."""
        raise NotImplementedError

    @contextlib.contextmanager
    def _counting(self, in_metrics: bool = True) -> Iterator[Counter[str]]:
        """Gives a counter to add to, and takes down the warnings that are given inside."""
        counts: Counter[str] = Counter()
        with errors.overheard(self._diagnostics.warnings):
            yield counts
        for name, amount in counts.items():
            self._diagnostics.counts[self._step_number or 0, name] += int(amount)
            if in_metrics:
                Metrics.counter(METRICS_NAMESPACE, name).inc(int(amount))


class AfterReadingFn(beam.DoFn):
    """A reader and the DoFn after it, as one step. Its input is the numbers of the files' parts.

    A step with a side input is not fused with the one before it, so the whole table would otherwise
    be sent to the runner, and held there until the side input is ready.
    """

    def __init__(self, reader: ReportingFn, fn: ReportingFn) -> None:
        super().__init__()
        self.reader = reader
        self._fn = fn

    def setup(self) -> None:
        self._fn.setup()

    def start_bundle(self) -> None:
        self.reader.start_bundle()
        self._fn.start_bundle()

    def process(self, part: int, side: Any) -> Iterator[Any]:
        for table in self.reader.process(part):
            yield from self._fn._process_read(table, side) or ()

    def finish_bundle(self) -> Iterator[Any]:
        return self._fn.finish_bundle()


def apply(
    pcoll: beam.PCollection,
    label: str,
    fn: ReportingFn,
    *args: Any,
    side: Any = None,
    output: Any = Any,
    tagged: Mapping[str, Any] | None = None,
    reports: bool = True,
    reader: ReportingFn | None = None,
) -> list[beam.PCollection]:
    """Applies a DoFn. Returns its main output, and then its `tagged` ones.

    Args:
        pcoll: Its input.
        label: The step's label.
        fn: The DoFn.
        *args: For its `process`.
        side: A side input, which `process` gets under that name.
        output: The type of the main output.
        tagged: The type of each other output.
        reports: Whether the command hears of what it counts. On Flink each output of a stage takes
            16 MB of network memory, so a later pass does not repeat what the first has said.
        reader: Makes the DoFn's input of each element; see `AfterReadingFn`.
    """
    tagged = tagged or {}
    output_types = dict(tagged)
    pipeline = pcoll.pipeline
    reports = reports and isinstance(pipeline, CommandPipeline)
    if reports:
        fn._step_number = len(pipeline.diagnostics)
        any_time = beam.window.WindowFn.AssignContext(Timestamp(0))
        fn._report_window, *_ = pcoll.windowing.windowfn.assign(any_time)
        output_types[_TAG] = Diagnostics

    side_inputs = {} if side is None else {"side": side}
    step = beam.ParDo(fn if reader is None else AfterReadingFn(reader, fn), *args, **side_inputs)
    if not output_types:
        return [pcoll | label >> step.with_output_types(output)]
    outputs = with_typed_outputs(pcoll, label, step, {"main": output} | output_types)
    if reports:
        pipeline.diagnostics.append(outputs[_TAG])
    return [outputs[tag] for tag in ["main", *tagged]]


def with_typed_outputs(
    pcoll: beam.PCollection, label: str, step: beam.ParDo, types: Mapping[str, Any]
) -> Any:
    """Applies a step with several outputs, the main one first. Each gets its type by its tag.

    The step itself declares none, as `--runtime_type_check` would hold all outputs to that.
    """
    main, *tags = types
    outputs = pcoll | label >> step.with_output_types(Any).with_outputs(*tags, main=main)
    for tag, element_type in types.items():
        outputs[tag].element_type = beam.typehints.typehints.normalize(element_type)
    return outputs


def mapped(
    pcoll: beam.PCollection,
    label: str,
    function: Callable[..., Any],
    *args: Any,
    output: Any = Any,
    reports: bool = True,
) -> beam.PCollection:
    """Like `beam.Map`, of `function(element, counts, *args)`. See `apply` for the arguments."""
    [results] = apply(pcoll, label, _MapFn(function), *args, output=output, reports=reports)
    return results


class _MapFn(ReportingFn):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def process(self, element: Any, *args: Any) -> Iterable[Any]:
        with self._counting() as counts:
            return [self._function(element, counts, *args)]
