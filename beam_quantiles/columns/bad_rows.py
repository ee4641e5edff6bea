"""Finds the rows of a batch that a step could not use, so that it can go on with the others.

A row is bad if it contradicts the rest of its column (see `claims`), or if the step fails on it in
a trial.
"""

import contextlib
import dataclasses
import json
import re
import reprlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from beam_quantiles.columns import claims
from beam_quantiles.columns.batch import Batch, as_mapping, is_row
from beam_quantiles.columns.claims import Claim, Question, Votes
from beam_quantiles.errors import one_line

# What data can cause. Our own errors are among the first.
_DATA_ERRORS = (ValueError, TypeError, ArithmeticError, RecursionError, pa.ArrowException)
_ABOUT_A_COLUMN = re.compile(r"column '(?P<column>[^']*)': (?P<reason>.*)")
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
        others: Further columns that must each be of one type. None for all but the `keys`.
        keys: The columns that may hold anything.
        knows_types: Whether the trial can tell numbers from times, as it can with boundaries.
    """

    trial: Callable[[Batch], object]
    numeric: Sequence[str] = ()
    categorical: Sequence[str] = ()
    others: Sequence[str] | None = ()
    keys: Sequence[str] = ()
    knows_types: bool = False

    def columns_in(self, batch: Batch) -> list[str]:
        """Those that are looked at."""
        others = self.others
        if others is None:
            others = [name for name in batch.names if name not in self.keys]
        return list(dict.fromkeys([*self.numeric, *self.categorical, *others]))


class Sieve:
    """Finds bad rows, batch after batch."""

    def __init__(self, only_numbers: bool) -> None:
        """With `only_numbers`, Python's values must be ones that any other number can meet.

        No row then contradicts one that another worker has let through.
        """
        self._only_numbers = only_numbers
        self._votes_so_far: Votes = Counter()

    def faults(self, batch: Batch, demands: Demands, all_votes: Votes | None) -> dict[int, Fault]:
        """By row. Without the `contested` votes of all the input, those seen so far decide."""
        faults: dict[int, Fault] = {}
        allowed = []
        for claim in claims.of_batch(batch, demands.columns_in(batch)):
            if claim.column in demands.categorical and not _is_about_lists(claim):
                continue
            reason = self._why_refused(claim, demands)
            if reason:
                _blame(claim, reason, faults)
            elif len(claim.rows):
                allowed.append(claim)

        votes = self._counted(allowed) if all_votes is None else all_votes
        winners = _winners(votes, demands)
        for claim in allowed:
            winner = winners.get(claim.question, claim.answer)
            if winner != claim.answer:
                _blame(claim, f"is {claim.answer}, where most rows have {winner}", faults)

        suspects = np.delete(np.arange(batch.num_rows), list(faults))
        return faults | dict(_failing(batch, suspects, demands.trial))

    def _why_refused(self, claim: Claim, demands: Demands) -> str | None:
        """Whatever the other rows hold."""
        if claim.column not in demands.numeric:
            return None
        if claim.answer == claims.TEXT and claim.question.name == claim.column:
            return "is not a number"
        if claim.is_typed or not self._only_numbers:
            return None
        is_no_number = claim.question.topic == claims.FAMILY and claim.answer not in (
            claims.NUMBER,
            claims.BOOLEAN,
        )
        if claim.answer == claims.LONG or (is_no_number and not demands.knows_types):
            return f"is {claim.answer}, which a stream can take only with a schema"
        return None

    def _counted(self, new_claims: list[Claim]) -> Votes:
        if len(self._votes_so_far) > _MOST_VOTES:
            self._votes_so_far.clear()
        self._votes_so_far.update(claims.votes_of(new_claims))
        return claims.contested(self._votes_so_far)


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


def _is_about_lists(claim: Claim) -> bool:
    return claim.question == (claim.column, claims.SHAPE) and claim.answer != claims.NESTED


def _blame(claim: Claim, reason: str, faults: dict[int, Fault]) -> None:
    column = claim.question.name
    while column != claim.column and column.endswith("[]"):
        column = column.removesuffix("[]")
    for row in claim.rows.tolist():
        faults.setdefault(row, Fault(column, reason))


def _winners(votes: Votes, demands: Demands) -> dict[Question, str]:
    """The commonest answer to each question."""

    def strength(vote: tuple[Question, str]) -> tuple[int, bool, str]:
        _, answer = vote
        return votes[vote], answer in claims.USUAL, answer

    eligible = [
        (question, answer)
        for question, answer in votes
        if answer != claims.TEXT or question.name not in demands.numeric
    ]
    return dict(sorted(eligible, key=strength))


def _failing(
    batch: Batch, suspects: np.ndarray, trial: Callable[[Batch], object]
) -> Iterator[tuple[int, Fault]]:
    """Halves the suspects until single ones fail. The others have then passed a trial together."""
    passed = suspects[:0]
    waiting = [suspects] if len(suspects) else []
    while waiting:
        rows = waiting.pop()
        # An Arrow table's rows share their types, so none can fail only beside another.
        tried = rows if batch.is_arrow else np.append(passed, rows)
        try:
            trial(batch if len(tried) == batch.num_rows else Batch(batch.rows_at(tried)))
            passed = tried
        except _DATA_ERRORS as error:
            if len(rows) == 1:
                yield int(rows[0]), _fault_of(error)
            else:
                waiting += reversed(np.array_split(rows, 2))


def _fault_of(error: Exception) -> Fault:
    message = one_line(error)
    match = _ABOUT_A_COLUMN.search(message)
    return Fault(match["column"], match["reason"]) if match else Fault("", message)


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
