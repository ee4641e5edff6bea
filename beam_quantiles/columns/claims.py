"""What values say about their column, so that the few that contradict the many can be found.

Text is no fault, and nor is a number, but one column cannot hold both. So each value makes
*claims*: an answer to each question that its column must have one answer to. Counted up over many
rows, the claims are *votes*.
"""

import contextlib
import datetime
import decimal
import json
import numbers
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from beam_quantiles.columns import fields, layouts, lists, types
from beam_quantiles.columns.batch import Batch
from beam_quantiles.columns.elements import as_mapping, is_row
from beam_quantiles.columns.values import TIMES, Values, as_values, check_depth, is_missing
from beam_quantiles.errors import DataError
from beam_quantiles.kernels import segments

# The questions, each with its answers as a message words them.
SHAPE = "shape"
SINGLE = "a single value"
LIST = "a list"
NESTED = "a nested value"

FAMILY = "family"
NUMBER = "a number"
BOOLEAN = "true or false"
TEXT = "text"

DIGITS = "digits"
FRACTION = "a float"
LONG = "a whole number that no float holds"

SIGN = "sign"
NEGATIVE = "a negative number"
UNSIGNED = "a whole number of 64 bits"

REACH = "reach"
NANOSECONDS = "a time in nanoseconds"
FAR = "a time that nanoseconds do not reach"

# The answers to this one are a target's classes. The commonest two win, if the others are rare.
CLASS = "class"
_SECOND_CLASS = "second class"
NO_CLASS = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")  # in a target of text

ITEMS = "[]"  # after a name, for the items of its lists
USUAL = (SINGLE, NUMBER, FRACTION, NEGATIVE, NANOSECONDS)  # these win a tie
_LONGEST_IN_A_FLOAT = 2**53
_ROWS_PER_STRAY = 4  # at least, in the smaller of the two classes that win
_VOTES_OF_THE_EVENT = 2**40  # more than any other class has, so that it always wins
_MOST_CLASSES = 200  # in a batch; with more, none is a stray one


class Question(NamedTuple):
    name: str  # of a column, or of a field of one
    topic: str


class Claim(NamedTuple):
    """The answer that some rows give."""

    column: str
    question: Question
    answer: str
    rows: np.ndarray
    is_typed: bool  # whether an Arrow type gives it
    is_the_event: bool = False  # whether it is the class that a user or a fit has named


Votes = Counter[tuple[Question, str]]
_Answer = tuple[Question, str, np.ndarray]


def of_batch(batch: Batch, columns: Iterable[str]) -> Iterator[Claim]:
    rows = np.arange(batch.num_rows)
    for column in columns:
        try:
            cells = batch.raw(column)
            if isinstance(cells, list) and _is_too_deep(cells):
                cells = [None if _is_too_deep([cell]) else cell for cell in cells]
            answers = list(_of_cells(column, cells, rows))
        except DataError:  # which the rows that cause it will give on their own
            continue
        for answer in answers:
            yield Claim(column, *answer, is_typed=not isinstance(cells, list))


def of_classes(batch: Batch, target: str, numbers_too: bool, event: object) -> list[Claim]:
    """Which class each row has, of those whose target is text."""
    try:
        distinct, codes = batch.distinct(target)
    except DataError:
        return []
    if len(distinct) > _MOST_CLASSES:
        return []

    found = []
    for code, key in enumerate(distinct.to_pylist()):
        [label] = json.loads(key)
        if label is not None and label not in NO_CLASS and (numbers_too or isinstance(label, str)):
            rows = np.flatnonzero(codes == code)
            is_the_event = event is not None and str(label) == str(event)
            found.append(
                Claim(target, Question(target, CLASS), key[1:-1], rows, True, is_the_event)
            )
    return found


def votes_of(claims: Iterable[Claim]) -> Votes:
    votes: Votes = Counter()
    for claim in claims:
        # The items of one list have one vote together.
        num_rows = np.count_nonzero(segments.run_starts(claim.rows))
        votes[claim.question, claim.answer] += (
            _VOTES_OF_THE_EVENT if claim.is_the_event else int(num_rows)
        )
    return +votes


def contested(votes: Votes) -> Votes:
    """Those for the questions that got more than one answer."""
    num_answers = Counter(question for question, _ in votes)
    return Counter({vote: count for vote, count in votes.items() if num_answers[vote[0]] > 1})


def winners(votes: Votes) -> dict[Question, str]:
    """The commonest answer to each question."""

    def strength(vote: tuple[Question, str]) -> tuple[int, bool, str]:
        _, answer = vote
        return votes[vote], answer in USUAL, answer

    decided: dict[Question, str] = {}
    for question, answer in sorted(votes, key=strength, reverse=True):
        decided.setdefault(question, answer)

    for question in [each for each in decided if each.topic == CLASS]:
        others = Counter({answer: n for (asked, answer), n in votes.items() if asked == question})
        del others[decided[question]]
        for second, num_rows in others.most_common(1):
            num_strays = others.total() - num_rows
            if _ROWS_PER_STRAY * num_strays <= num_rows:
                decided[Question(question.name, _SECOND_CLASS)] = second
    return decided


def winner_over(claim: Claim, decided: Mapping[Question, str]) -> str | None:
    """What most rows have, if the claim cannot stand beside that."""
    name, topic = claim.question
    winner = decided.get(claim.question, claim.answer)
    if winner == claim.answer:
        return None
    if topic == CLASS:
        second = decided.get(Question(name, _SECOND_CLASS), claim.answer)
        return None if second == claim.answer else f"{winner} or {second}"
    # Every number of 64 bits is long. If those lose to floats, none is left to contradict a sign.
    if topic == SIGN and decided.get(Question(name, DIGITS)) == FRACTION:
        return None
    return winner


def _is_too_deep(cells: list[Any]) -> bool:
    try:
        check_depth(cells)
    except DataError:
        return True
    return False


def _of_cells(name: str, cells: Any, rows: np.ndarray) -> Iterator[_Answer]:
    cells = fields.opened(cells)
    if isinstance(cells, list):
        return _of_objects(name, cells, rows)
    return _of_array(name, cells, rows)


def _of_array(name: str, array: pa.Array, rows: np.ndarray) -> Iterator[_Answer]:
    pooled = lists.pooled(array)
    if pooled is not None:
        array = pooled.items
        rows = rows[pooled.rows]
    if pa.types.is_struct(array.type):
        for field in array.type:
            yield from _of_cells(f"{name}[{field.name}]", fields.inside(array, field.name), rows)
        return
    family = _family_of_type(array.type)
    if family is None:
        return
    if family != TEXT:  # a column of text is no feature, even if it has only nulls
        rows = rows[np.asarray(pc.invert(array.is_null(nan_is_null=True)))]
    yield Question(name, FAMILY), family, rows
    if pa.types.is_floating(array.type):
        yield Question(name, DIGITS), FRACTION, rows
    elif pa.types.is_integer(array.type):
        yield from _of_whole_numbers(name, array.drop_null().to_numpy(), rows)
    elif pa.types.is_temporal(array.type):
        yield _of_times(name, as_values(array.drop_null()), rows)


def _of_objects(name: str, items: list[Any], rows: np.ndarray) -> Iterator[_Answer]:
    objects = np.fromiter(items, object, len(items))
    classes = list(map(type, items))
    codes_by_class = {each: code for code, each in enumerate(dict.fromkeys(classes))}
    codes = np.fromiter(map(codes_by_class.__getitem__, classes), np.int64, len(items))

    shape = Question(name, SHAPE)
    for item_class, code in codes_by_class.items():
        is_alike = codes == code
        if issubclass(item_class, float):
            is_alike[is_alike] = ~np.isnan(objects[is_alike].astype(np.float64))
        alike = objects[is_alike]
        alike_rows = rows[is_alike]
        if not len(alike) or is_missing(alike[0]):
            continue
        if is_row(alike[0]):
            yield shape, NESTED, alike_rows
            yield from _of_holders(name, alike, alike_rows)
        elif issubclass(item_class, list | tuple | np.ndarray):
            yield shape, LIST, alike_rows
            yield from _of_lists(name, alike, alike_rows)
        else:
            yield shape, SINGLE, alike_rows
            yield from _of_single_values(name, alike, alike_rows)


def _of_holders(name: str, holders: Iterable[Any], rows: np.ndarray) -> Iterator[_Answer]:
    items_by_key: Mapping[str, list[Any]] = defaultdict(list)
    rows_by_key: Mapping[str, list[int]] = defaultdict(list)
    for row, holder in zip(rows.tolist(), holders, strict=True):
        for key, item in as_mapping(holder).items():
            items_by_key[str(key)].append(item)
            rows_by_key[str(key)].append(row)
    for key, items in items_by_key.items():
        yield from _of_objects(f"{name}[{key}]", items, np.array(rows_by_key[key]))


def _of_lists(name: str, cells: Iterable[Any], rows: np.ndarray) -> Iterator[_Answer]:
    as_lists = [np.atleast_1d(cell) if isinstance(cell, np.ndarray) else cell for cell in cells]
    items = [item for cell in as_lists for item in cell]
    return _of_objects(name + ITEMS, items, rows.repeat(list(map(len, as_lists))))


def _of_single_values(name: str, values: np.ndarray, rows: np.ndarray) -> Iterator[_Answer]:
    """They are all of one class."""
    question = Question(name, FAMILY)
    if isinstance(values[0], TIMES):
        with contextlib.suppress(DataError):  # zoned ones beside local ones are voted on below
            yield _of_times(name, as_values(values.tolist()), rows)
    if isinstance(values[0], datetime.datetime):
        has_zone = np.array([time.tzinfo is not None for time in values])
        yield question, "a zoned time", rows[has_zone]
        yield question, "a local time", rows[~has_zone]
        return
    family = _family_of_class(type(values[0]))
    yield question, family, rows
    if isinstance(values[0], float | np.floating):
        yield Question(name, DIGITS), FRACTION, rows
    elif family == NUMBER and isinstance(values[0], numbers.Integral):
        yield from _of_whole_numbers(name, values, rows)


def _of_whole_numbers(name: str, values: np.ndarray, rows: np.ndarray) -> Iterator[_Answer]:
    is_long = (values > _LONGEST_IN_A_FLOAT) | (values < -_LONGEST_IN_A_FLOAT)
    yield Question(name, DIGITS), LONG, rows[is_long]
    yield Question(name, SIGN), NEGATIVE, rows[values < 0]
    yield Question(name, SIGN), UNSIGNED, rows[values >= 2**63]


def _of_times(name: str, times: Values, rows: np.ndarray) -> _Answer:
    if times.type.tick == 1:
        return Question(name, REACH), NANOSECONDS, rows
    is_far = np.abs(times.data) > np.iinfo(np.int64).max // times.type.tick
    return Question(name, REACH), FAR, rows[is_far]


def _family_of_type(dtype: pa.DataType) -> str | None:
    """None if the type does not tell."""
    if layouts.is_text(dtype):
        return TEXT
    if dtype == pa.bool_():
        return BOOLEAN
    family = "number" if pa.types.is_decimal(dtype) else types.family(dtype)
    return None if family in (None, "null") else f"a {family}"


def _family_of_class(value_class: type) -> str:
    families = [
        (bool | np.bool_, BOOLEAN),
        (datetime.timedelta | np.timedelta64, "a duration"),
        (numbers.Real | decimal.Decimal, NUMBER),
        (str | bytes, TEXT),
        (datetime.date | np.datetime64, "a local time"),
        (datetime.time, "a time of day"),
    ]
    if hasattr(value_class, "to_utc_datetime"):  # Beam's Timestamp
        return "a zoned time"
    matches = (family for classes, family in families if issubclass(value_class, classes))
    return next(matches, f"a {value_class.__name__}")
