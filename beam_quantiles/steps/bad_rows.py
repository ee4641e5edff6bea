"""`with_bad_rows()`: a step before a transform, which sets aside the rows that it could not use.

The transform itself then runs as ever, so one that makes several passes sees the same rows in each.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self

import apache_beam as beam
import numpy as np
from apache_beam.transforms.window import BoundedWindow
from apache_beam.utils.windowed_value import WindowedValue

from beam_quantiles.columns import bad_rows, claims
from beam_quantiles.columns.bad_rows import BadRow, Demands, RunningVotes
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.claims import Question, Votes
from beam_quantiles.columns.elements import is_row, is_table
from beam_quantiles.errors import UsageError
from beam_quantiles.steps import aggregate, batching, combining, diagnostics, schemas, upstream
from beam_quantiles.steps.aggregation import Aggregation

_BAD = "bad"  # the tag of the second output
_VOTE_BYTES = 300
DemandsIn = Callable[[Any, Any], Demands]  # from a window and its side input


class Outputs(NamedTuple):
    good: beam.PCollection
    bad: beam.PCollection


class TakesRows(beam.PTransform):
    """A transform whose input is table elements."""

    def with_bad_rows(self) -> "WithBadRows":
        """Sets aside the rows that would fail the job. The result is then `(good, bad)`.

        The first is what the other rows give, and the second is of `BadRow`s.
        """
        return WithBadRows(self)

    def _screen(self, rows: beam.PCollection) -> "Screen":
        raise NotImplementedError


class WithBadRows(beam.PTransform):
    """Rows or tables in; `Outputs` out."""

    def __init__(self, transform: TakesRows) -> None:
        super().__init__(f"{transform.label}.with_bad_rows")
        self._transform: Any = transform

    def as_tables(self) -> "WithBadRows":
        """With the good results as Arrow tables."""
        return WithBadRows(self._transform.as_tables())

    def as_rows(self) -> "WithBadRows":
        """With the good results as rows with a Beam schema."""
        return WithBadRows(self._transform.as_rows())

    def display_data(self) -> dict[str, Any]:
        return dict(self._transform.display_data())

    def expand(self, rows: beam.PCollection) -> Any:
        good, bad = rows | "Screen" >> self._transform._screen(rows)
        return Outputs(good | self._transform, bad)


class Screen(beam.PTransform, upstream.KeepsColumns):
    """Rows or tables in; the good rows as they were, and the bad ones, out.

    Args:
        demands_in: Gives what the transform asks of a window's rows.
        side: The side input of that.
        merges: Whether what different workers make of their rows must fit together.
        has_named_columns: Whether each column that is used is numeric, categorical or a key.
        counts_classes: Whether a target's classes are voted on, which no type can settle.
        other_types: Those of the elements that are not rows, and pass.
    """

    def __init__(
        self,
        demands_in: DemandsIn,
        side: Any = None,
        *,
        merges: bool = False,
        has_named_columns: bool = True,
        counts_classes: bool = False,
        other_types: tuple[type, ...] = (),
    ) -> None:
        super().__init__()
        self._demands_in = demands_in
        self._side = side
        self._merges = merges
        self._has_named_columns = has_named_columns
        self._counts_classes = counts_classes
        self._other_types = other_types

    @classmethod
    def of(cls, demands: Demands, **options: Any) -> Self:
        """For demands that are the same in all windows."""
        return cls(lambda _window, _side: demands, **options)

    def expand(self, rows: beam.PCollection) -> Any:
        is_typed = upstream.has_one_schema(rows)
        is_typed |= schemas.arrow_types(schemas.fields_of(rows.element_type)) is not None
        may_disagree = self._counts_classes or (self._merges and not is_typed)
        # A stream's rows would have to wait for the votes, so there a rule decides if it can.
        only_numbers = may_disagree and self._has_named_columns and not rows.is_bounded
        side_inputs = {} if self._side is None else {"side": self._side}
        if may_disagree and not only_numbers:
            winners = _winners(rows, _Voting(self._demands_in), self._side)
            side_inputs["winners"] = beam.pvalue.AsIter(winners)

        fn = _ScreenFn(self._demands_in, only_numbers, self._other_types)
        step = beam.ParDo(fn, **side_inputs)
        types = {"good": batching.same_type(rows.element_type), _BAD: BadRow}
        outputs = diagnostics.with_typed_outputs(rows, "Sift", step, types)
        return Outputs(
            batching.released(outputs.good, "Good"), batching.released(outputs[_BAD], "Bad")
        )


def trial_of(
    aggregation: Aggregation[Any, Any], window: BoundedWindow, side: Any
) -> Callable[[Batch], Any]:
    """Adds a batch to an accumulator that is thrown away."""
    return lambda batch: aggregation.add(aggregation.create(window, side), batch, Counter())


def _winners(rows: beam.PCollection, voting: "_Voting", side: Any) -> beam.PCollection:
    """The answers to contested questions, in a whole batch job or in each window of a stream."""
    if not rows.is_bounded and not combining.is_shardable(rows):
        raise UsageError(
            "where a stream's windows merge or fire more than once, with_bad_rows() must know "
            "which columns hold numbers: name them in `columns` and any others in `categorical`, "
            "or give the rows a schema"
        )
    rows |= "OnlyRows" >> beam.Filter(lambda element: is_row(element) or is_table(element))
    votes = aggregate.unmerged(rows, "Vote", voting, side=side, columns_checked=True, reports=False)
    if rows.is_bounded:
        votes |= "AllRows" >> beam.WindowInto(beam.window.GlobalWindows())
    totals = votes | "CountVotes" >> beam.CombineGlobally(_total).without_defaults()
    return totals | "Decide" >> beam.Map(lambda total: claims.winners(claims.contested(total)))


def _total(all_votes: Iterable[Any]) -> Any:
    total: Votes = Counter()
    for votes in all_votes:
        total.update(votes)
    return total


class _Voting(Aggregation[tuple[Demands, Votes], Votes]):
    def __init__(self, demands_in: DemandsIn) -> None:
        self._demands_in = demands_in

    def create(self, window: BoundedWindow, side: Any) -> tuple[Demands, Votes]:
        return self._demands_in(window, side), Counter()

    def add(self, accumulator: tuple[Demands, Votes], batch: Batch, counts: Counter[str]) -> int:
        demands, votes = accumulator
        votes.update(claims.votes_of(bad_rows.ruling_on(batch, demands).claims))
        return _VOTE_BYTES * len(votes)

    def outputs(self, accumulator: tuple[Demands, Votes]) -> list[Votes]:
        _, votes = accumulator
        return [votes]


class _Prepared(NamedTuple):
    demands: Demands
    winners: Mapping[Question, str] | None  # None if no vote was taken beforehand


class _ScreenFn(batching.BatchingFn):
    def __init__(
        self, demands_in: DemandsIn, only_numbers: bool, other_types: tuple[type, ...]
    ) -> None:
        super().__init__()
        self._rows_may_wait = True
        self._demands_in = demands_in
        self._only_numbers = only_numbers
        self._other_types = other_types
        self._running_votes = RunningVotes()

    def start_bundle(self) -> None:
        super().start_bundle()
        self._running_votes.start_bundle()

    def process(
        self,
        element: Any,
        whole: Any = beam.DoFn.WindowedValueParam,
        window: Any = beam.DoFn.WindowParam,
        side: Any = None,
        winners: Any = None,
    ) -> Iterable[Any]:
        if type(element) is dict or is_table(element):
            return super().process(element, whole, window, (side, winners))
        if is_row(element):
            return super().process(element, whole, window, (side, winners))
        if isinstance(element, self._other_types):
            return [element]
        with self._counting() as counts:
            counts["bad_rows"] += 1
        return [beam.pvalue.TaggedOutput(_BAD, bad_rows.of_other_element(element))]

    def _prepare(self, window: BoundedWindow, side: Any) -> _Prepared:
        own_side, decided = side
        winners: Any = None if decided is None else next(iter(decided), {})
        return _Prepared(self._demands_in(window, own_side), winners)

    def _of_table(self, table: WindowedValue, prepared: _Prepared) -> Iterator[Any]:
        batch = Batch(table.value)
        bad = self._bad_rows_of(batch, prepared)
        yield from (beam.pvalue.TaggedOutput(_BAD, row) for row in bad.values())
        if not bad:
            yield table.value
        elif len(bad) < batch.num_rows:  # or else its very types may be the fault
            yield batch.rows_at(np.delete(np.arange(batch.num_rows), list(bad)))

    def _of_rows(self, rows: list[WindowedValue], prepared: _Prepared) -> Iterator[Any]:
        bad = self._bad_rows_of(Batch([row.value for row in rows]), prepared)
        for number, row in enumerate(rows):
            if number in bad:
                yield beam.pvalue.TaggedOutput(_BAD, row.with_value(bad[number]))
            else:
                yield row

    def _bad_rows_of(self, batch: Batch, prepared: _Prepared) -> dict[int, BadRow]:
        demands, winners = prepared
        ruling = bad_rows.ruling_on(batch, demands, self._only_numbers)
        if winners is None:
            winners = self._running_votes.winners(ruling.claims)
        faults = bad_rows.faults_in(batch, demands, ruling, winners)
        if not faults:
            return {}
        with self._counting() as counts:
            counts["bad_rows"] += len(faults)
        return dict(bad_rows.of_batch(batch, faults))
