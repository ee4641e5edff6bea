"""What a user must be told of a job: counts of rows that were left out or changed, and warnings.

They travel as elements, which a runner commits once however often it retries a bundle. Metrics get
the same counts for dashboards, but some runners count every attempt there, and some serve none.
"""

import contextlib
import contextvars
import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.metrics import Metrics

from beam_quantiles import errors

METRICS = "beam_quantiles"  # the namespace of the counters
_TAG = "notes"
_MOST_WARNINGS = 100
_wanted: contextvars.ContextVar[list[beam.PCollection] | None] = contextvars.ContextVar(
    "wanted", default=None
)


@dataclasses.dataclass
class Notes:
    # By step and name.
    counts: Counter[tuple[int, str]] = dataclasses.field(default_factory=Counter)
    warnings: set[str] = dataclasses.field(default_factory=set)

    def merge(self, other: "Notes") -> None:
        self.counts += other.counts
        self.warnings = set(sorted(self.warnings | other.warnings)[:_MOST_WARNINGS])

    def by_step(self, name: str) -> list[int]:
        return [amount for (_, counted), amount in self.counts.items() if counted == name]


@dataclasses.dataclass
class Wiring:
    """What a DoFn is told as it is applied."""

    step: int | None = None  # its number among the steps whose notes are wanted
    checks_names: bool = False
    may_wait: bool = False  # whether rows may be held until the bundle ends
    # Of two timestamps, the one that the window's combiner takes.
    pick: Callable[..., Any] | None = None


class NotingFn(beam.DoFn):
    """A DoFn that does its work within `_noting`. Apply it with `apply`."""

    def __init__(self, wiring: Wiring | None = None) -> None:
        super().__init__()
        self._wiring = wiring or Wiring()

    def start_bundle(self) -> None:
        self._notes = Notes()

    @contextlib.contextmanager
    def _noting(self, metrics: bool = True) -> Iterator[Counter[str]]:
        """Gives a counter to add to, and takes down the warnings that are given inside."""
        counts: Counter[str] = Counter()
        with errors.overheard(self._notes.warnings):
            yield counts
        for name, amount in counts.items():
            self._notes.counts[self._wiring.step or 0, name] += int(amount)
            if metrics:
                Metrics.counter(METRICS, name).inc(int(amount))

    def finish_bundle(self) -> Iterator[Any]:
        if self._wiring.step is not None and self._notes != Notes():
            yield beam.pvalue.TaggedOutput(
                _TAG, beam.window.GlobalWindows.windowed_value(self._notes)
            )


@contextlib.contextmanager
def wanted(pcolls: list[beam.PCollection] | None) -> Iterator[None]:
    """Adds the `Notes` of all steps that are applied inside to the list.

    With None, and outside, they have none.

    On Flink each output of a stage takes 16 MB of network memory, so a later pass does not repeat
    what the first said.
    """
    token = _wanted.set(pcolls)
    try:
        yield
    finally:
        _wanted.reset(token)


def apply(
    pcoll: beam.PCollection,
    label: str,
    fn: NotingFn,
    *args: Any,
    side: Any = None,
    output: Any = Any,
    **tagged: Any,
) -> list[beam.PCollection]:
    """The DoFn's main output, of the type `output`, and then its `tagged` ones, each given with its
    type.
    """
    pcolls, tags = _wanted.get(), dict(tagged)
    if pcolls is not None:
        fn._wiring.step, tags[_TAG] = len(pcolls), Notes
    step = beam.ParDo(fn, *args, **{} if side is None else {"side": side}).with_output_types(output)
    if not tags:
        return [pcoll | label >> step]
    outputs = pcoll | label >> step.with_outputs(*tags, main="main")
    for tag, kind in tags.items():
        outputs[tag].element_type = kind
    if pcolls is not None:
        pcolls.append(outputs[_TAG])
    return [outputs[tag] for tag in ["main", *tagged]]


class _MapFn(NotingFn):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self._function = function

    def process(self, element: Any, *args: Any) -> Iterable[Any]:
        with self._noting() as counts:
            return [self._function(element, counts, *args)]


def mapped(
    pcoll: beam.PCollection, label: str, function: Callable[..., Any], *args: Any, output: Any = Any
) -> beam.PCollection:
    """Like `beam.Map`, of `function(element, counts, *args)`."""
    return apply(pcoll, label, _MapFn(function), *args, output=output)[0]
