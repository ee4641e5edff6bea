"""`Aggregation`: what is computed from rows. It knows nothing of Beam's bundles or panes."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any, Generic, TypeVar

from apache_beam.transforms.window import BoundedWindow

from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.gathering import Gatherer
from beam_quantiles.steps import (
    sessions,
    timestamps,
)

Accumulator = TypeVar("Accumulator")
Output = TypeVar("Output")
MEMORY = 256 << 20  # of one bundle's accumulators; beyond it they are passed on early
PASS_ON = MEMORY + 1  # what `Aggregation.add` returns to have its accumulator passed on at once


class Aggregation(Generic[Accumulator, Output]):
    """What is computed from the rows of one window. An `Output` is a (shard, part) pair.

    Attributes:
        output_type: The type of an `Output`, for Beam.
        needed: The columns that some row must have.
        summary_types: The types of input elements that are not rows, and go to `add_summaries`.
    """

    output_type: Any = Any
    needed: Sequence[str] = ()
    summary_types: tuple[type, ...] = ()

    def create(self, window: BoundedWindow, side: Any) -> Accumulator:
        """An empty accumulator. `side` is the window's side input, or None."""
        raise NotImplementedError

    def add(self, accumulator: Accumulator, batch: Batch, counts: Counter[str]) -> int:
        """Adds a batch, and returns the bytes that the accumulator then holds, or `PASS_ON`."""
        raise NotImplementedError

    def outputs(self, accumulator: Accumulator) -> Iterable[Output]:
        """Its parts, each of bounded size."""
        raise NotImplementedError

    def merge(self, parts: Iterable[Any]) -> Any:
        """One part from some of the same shard."""
        raise NotImplementedError

    # The rest has defaults.

    def add_summaries(
        self, accumulator: Accumulator, element: Any, window: BoundedWindow, counts: Counter[str]
    ) -> int:
        """Like `add`, for an element of one of the `summary_types`."""
        raise NotImplementedError

    def outputs_of_rows(self, rows: list[Any], counts: Counter[str]) -> Iterable[Output] | None:
        """The parts for all of a window's rows in a bundle, if those need no accumulator."""
        return None

    def outputs_of_sessions(
        self, joined: sessions.Joined, counts: Counter[str]
    ) -> Iterable[tuple[int, Output]] | None:
        """Each session's number with its parts, if all of them can be added up at once."""
        return None

    def after_holding(self, output: Output) -> Iterable[Output]:
        """A stream's part in its final shards, if it was held in others."""
        return [output]

    def columns_of_summaries(self, element: Any) -> Iterable[str]:
        """The columns that such an element stands for."""
        return self.needed

    def also_needed(self, accumulator: Accumulator) -> Iterable[str]:
        """Columns that only the side input tells of."""
        return ()

    def new_gatherer(self) -> Gatherer:
        """A gatherer for one window, which decides how large the batches are."""
        return Gatherer()

    def key_columns(self, accumulator: Accumulator) -> Sequence[str]:
        """The key columns, by which an earliest or latest timestamp combiner works."""
        return ()

    def keys_of(self, accumulator: Accumulator, element: Any) -> Iterable[str]:
        """The text of each such key that an input element has."""
        return timestamps.keys_of(element, self.key_columns(accumulator))

    def key_of(self, output: Output) -> str | None:
        """The key whose timestamp an output gets. None for that of all the window's rows."""
        return None
