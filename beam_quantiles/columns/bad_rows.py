"""Finds the rows of a batch that a step could not use, so that it can go on with the others.

A row is bad if it contradicts the rest of its column (see `claims`), or if the step fails on it in
a trial.
"""

import contextlib
import dataclasses
import json
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import claims
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.claims import Claim, Question, Votes
from beam_quantiles.columns.elements import as_mapping, is_row
from beam_quantiles.errors import DataError, UsageError, one_line, reason_of

# What data can cause. Our own errors are among the first.
_DATA_ERRORS = (ValueError, TypeError, ArithmeticError, RecursionError, pa.ArrowException)
_MOST_VOTES = 100_000  # that are remembered from batch to batch


class BadRow(NamedTuple):
    """A row that could not be used.

    Attributes:
        file: The path of its file, or empty.
        position: "line 17", or "byte 123456" far into a large file. Only `ReadTable` knows it.
        column: The column of the bad cell; empty if the fault is not in one cell.
        value: That cell.
        reason: What is wrong with it, such as "is not a number".
        text: The whole row: as it is in a text file, and otherwise as JSON.

    Example:
        good, bad = pipeline | bq.ReadTable("events.csv").with_bad_rows()
        bad | beam.Map(lambda row: print(row.position, row.reason))
    """

    file: str
    position: str
    column: str
    value: str
    reason: str
    text: str


class Fault(NamedTuple):
    column: str  # empty if it is not in one cell
    reason: str


@dataclasses.dataclass(frozen=True)
class Demands:
    """What a step asks of its rows.

    Attributes:
        trial: Does the step's work on a batch, and keeps nothing.
        numeric: The columns that must hold numbers or times.
        categorical: Those that may hold anything, but not both lists and single values.
        uniform: Further columns that must each be of one type.
        takes_all_columns: Whether that also goes for all others but the `keys`.
        keys: The columns that may hold anything.
        required: Those that no row may leave empty.
        weight: The column of weights, which may not be negative.
        target: A column that may have only two classes, if it holds text.
        has_two_classes: Whether that also goes for a target of numbers.
        event: One of those classes, if it is known.
        knows_types: Whether the trial can tell numbers from times, as it can with boundaries.
    """

    trial: Callable[[Batch], object]
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    uniform: Sequence[str] = ()
    takes_all_columns: bool = False
    keys: Sequence[str] = ()
    required: Sequence[str] = ()
    weight: str | None = None
    target: str | None = None
    has_two_classes: bool = False
    event: object = None
    knows_types: bool = False

    def columns_in(self, batch: Batch) -> list[str]:
        """Those that are looked at."""
        names = [*self.numeric, *self.categorical, *self.uniform]
        if self.takes_all_columns:
            names += [name for name in batch.names if name not in self.keys]
        return list(dict.fromkeys(names))


class Ruling(NamedTuple):
    """What can be said of each row of a batch without a look at any other."""

    faults: dict[int, Fault]  # by row
    claims: list[Claim]  # of the other rows


def ruling_on(batch: Batch, demands: Demands, only_numbers: bool = False) -> Ruling:
    """With `only_numbers`, Python's values must be ones that any other number can meet.

    No row then contradicts one that another worker has let through.
    """
    faults: dict[int, Fault] = {}
    for column in demands.required:
        empty_rows = np.flatnonzero(batch.is_missing(column)).tolist()
        faults |= dict.fromkeys(empty_rows, Fault(column, "is missing"))

    if demands.weight:
        with contextlib.suppress(*_DATA_ERRORS):  # the trial then finds the rows one by one
            negative_rows = np.flatnonzero(batch.floats(demands.weight) < 0).tolist()
            faults |= dict.fromkeys(negative_rows, Fault(demands.weight, "is a negative weight"))

    relevant = []
    if demands.target:
        relevant += claims.of_classes(batch, demands.target, demands.has_two_classes, demands.event)
    for claim in claims.of_batch(batch, demands.columns_in(batch)):
        if claim.column in demands.categorical and not _is_about_lists(claim):
            continue
        relevant.append(claim)
        reason = _why_refused(claim, demands, only_numbers)
        if reason:
            _blame(claim, reason, faults)

    is_refused = np.zeros(batch.num_rows, bool)
    is_refused[list(faults)] = True
    remaining = [claim._replace(rows=claim.rows[~is_refused[claim.rows]]) for claim in relevant]
    return Ruling(faults, [claim for claim in remaining if len(claim.rows)])


def faults_in(
    batch: Batch, demands: Demands, ruling: Ruling, winners: Mapping[Question, str]
) -> dict[int, Fault]:
    """By row: those of the ruling, of rows that lost a vote, and of rows that fail the trial."""
    faults = dict(ruling.faults)
    for claim in ruling.claims:
        winner = claims.winner_over(claim, winners)
        if winner:
            _blame(claim, f"is {claim.answer}, where most rows have {winner}", faults)

    # First each row must pass alone. Some may then still fail beside others.
    for is_cumulative in (False, True):
        suspects = np.delete(np.arange(batch.num_rows), list(faults))
        if not len(suspects) or _error_of(batch, suspects, demands.trial) is None:
            break
        failing = dict(_failing(batch, suspects, demands.trial, is_cumulative))
        if is_cumulative and len(failing) > 1:  # the first row may be the odd one
            from_the_end = dict(_failing(batch, suspects[::-1], demands.trial, is_cumulative))
            failing = min(failing, from_the_end, key=len)
        faults |= failing
    return faults


class RunningVotes:
    """Decides by the rows that one worker has seen so far."""

    def __init__(self) -> None:
        self._votes: Votes = Counter()
        self._winners: dict[Question, str] = {}

    def start_bundle(self) -> None:
        """Within a bundle a winner stays, as the next step may put any of its rows together."""
        self._winners = {}
        if len(self._votes) > _MOST_VOTES:
            self._votes.clear()

    def winners(self, new_claims: list[Claim]) -> Mapping[Question, str]:
        self._votes.update(claims.votes_of(new_claims))
        asked = {claim.question for claim in new_claims} - self._winners.keys()
        votes = Counter({vote: count for vote, count in self._votes.items() if vote[0] in asked})
        self._winners |= claims.winners(votes)
        return self._winners


def of_batch(batch: Batch, faults: dict[int, Fault]) -> Iterator[tuple[int, BadRow]]:
    """Each faulty row's number, and its description."""
    rows = sorted(faults)
    faulty = Batch(batch.rows_at(np.array(rows)))
    columns = {fault.column for fault in faults.values()} - {""}
    cells = {column: faulty.cells(column) for column in columns if faulty.has(column)}
    for number, (row, fields) in enumerate(zip(rows, faulty.as_dicts(), strict=True)):
        column, reason = faults[row]
        value = _as_text(cells[column][number]) if column in cells else ""
        yield row, BadRow(batch.file or "", "", str(column), value, reason, _as_json(fields))


def of_other_element(element: Any) -> BadRow:
    return BadRow("", "", "", "", "is neither a row nor a table", _as_text(element))


def _why_refused(claim: Claim, demands: Demands, only_numbers: bool) -> str | None:
    if claim.column not in demands.numeric:
        return None
    if claim.answer == claims.TEXT and _cell_of(claim) == claim.column:
        return "is not a number"
    if claim.is_typed or not only_numbers or claim.question.topic == claims.REACH:
        return None
    is_of_a_number = claim.answer in (*claims.USUAL, claims.BOOLEAN)
    if claim.answer == claims.LONG or not (is_of_a_number or demands.knows_types):
        return f"is {claim.answer}, which a stream can take only with a schema"
    return None


def _is_about_lists(claim: Claim) -> bool:
    return claim.question == (claim.column, claims.SHAPE) and claim.answer != claims.NESTED


def _cell_of(claim: Claim) -> str:
    """The name of the column or field that holds what it is about."""
    name = claim.question.name
    while name != claim.column and name.endswith(claims.ITEMS):
        name = name.removesuffix(claims.ITEMS)
    return name


def _blame(claim: Claim, reason: str, faults: dict[int, Fault]) -> None:
    fault = Fault(_cell_of(claim), reason)
    for row in claim.rows.tolist():
        faults.setdefault(row, fault)


def _failing(
    batch: Batch, suspects: np.ndarray, trial: Callable[[Batch], object], is_cumulative: bool
) -> Iterator[tuple[int, Fault]]:
    """Halves the suspects until single ones fail: alone, or beside all that have passed."""
    passed = suspects[:0]
    waiting = [suspects]
    while waiting:
        rows = waiting.pop()
        tried = np.union1d(passed, rows) if is_cumulative else rows
        error = _error_of(batch, tried, trial)
        if error is None:
            passed = tried
        elif len(rows) == 1:
            yield int(rows[0]), _fault_of(error)
        else:
            waiting += reversed(np.array_split(rows, 2))


def _error_of(batch: Batch, rows: np.ndarray, trial: Callable[[Batch], object]) -> Exception | None:
    try:
        trial(batch if len(rows) == batch.num_rows else Batch(batch.rows_at(rows)))
    except _DATA_ERRORS as error:
        return error
    return None


def _fault_of(error: Exception) -> Fault:
    if isinstance(error, DataError | UsageError) and error.column is not None:
        return Fault(error.column, reason_of(error))
    return Fault("", one_line(error))


def _as_text(value: Any) -> str:
    is_plain_text = isinstance(value, str) and value.isprintable()
    return value if is_plain_text else _as_json(value)


def _as_json(value: Any) -> str:
    with contextlib.suppress(*_DATA_ERRORS):
        return json.dumps(value, default=_for_json)
    return ascii(reprlib.repr(value))


def _for_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.number | np.bool_):
        return value.tolist()
    return dict(as_mapping(value)) if is_row(value) else str(value)
