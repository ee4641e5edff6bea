"""What the package raises and warns, and the checks of arguments that several parts share."""

import contextvars
import difflib
import json
import numbers
import traceback
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

# Stands for bytes that a file's encoding does not have. Unicode reserves it for such uses.
UNDECODED = "\uffff"
NAME_THE_ENCODING = "name the file's encoding, as with --encoding cp1252"

# The kind of an error about a column that holds numbers in some rows and words in others.
MIXED_COLUMN = "mixed column"

_KIND_NOTE = "beam_quantiles.errors.Cause="
_REAL = (float, numbers.Real)  # the first is far quicker to test for
_listener: contextvars.ContextVar[set[str] | None] = contextvars.ContextVar(
    "listener", default=None
)


class Cause(NamedTuple):
    """The fields of an error that has a kind."""

    kind: str
    file: str | None
    column: str | None
    finding: str  # its message, without the advice


class _Error(ValueError):
    """What our errors share: a message for people, and fields for programs."""

    file: str | None = None  # the path that it is about
    column: str | None = None
    _kind: str | None = None  # `MIXED_COLUMN`, or None
    _place = ""  # how the message starts, if it names the file or the column there
    _advice = ""  # how it ends, if it says what to do

    @property
    def __notes__(self) -> list[str]:  # type: ignore[override]
        """A traceback's text is all that leaves a worker, so fields that matter stand in it."""
        notes: list[str] = vars(self).setdefault("_added_notes", [])
        if self._kind is None:
            return notes
        finding = str(self).removesuffix(self._advice)
        return [*notes, _KIND_NOTE + json.dumps(Cause(self._kind, self.file, self.column, finding))]


class UsageError(_Error):
    """An argument is wrong, whatever the data holds.

    Example:
        >>> try:
        ...     bq.quantiles([1, 2, 3], 0)
        ... except bq.UsageError:
        ...     print("refused")
        refused
    """


class DataError(_Error):
    """The data cannot be used as it is. Its `file` and `column` say where, or are None.

    Example:
        >>> try:
        ...     bq.QuantileSummary().add(["a", "b"])
        ... except bq.DataError as error:
        ...     print(error)
        expected numbers or times, not text such as 'a'
    """


class DataWarning(UserWarning):
    """Some data was left out or stands in for nothing; the result is still valid.

    Example:
        warnings.simplefilter("error", bq.DataWarning)  # to fail instead
    """


def warn(message: str) -> None:
    """Gives a `DataWarning`."""
    heard = _listener.get()
    if heard is not None:
        heard.add(message)
    warnings.warn(message, DataWarning, stacklevel=3)


@contextmanager
def overheard(heard: set[str]) -> Iterator[None]:
    """Adds the warnings that are given inside the context to `heard` as well."""
    token = _listener.set(heard)
    try:
        yield
    finally:
        _listener.reset(token)


def data_error(
    finding: str, *, advice: str = "", column: str | None = None, kind: str | None = None
) -> DataError:
    """One with fields."""
    ending = f"; {advice}" if advice else ""
    error = DataError(finding + ending)
    error.column = column
    error._kind = kind
    error._advice = ending
    return error


def in_column(name: str, reason: str) -> DataError:
    error = data_error(reason, column=name)
    _put_place_in_front(error, f"column {name!r}")
    return error


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Puts `subject` in front of any of our errors that is raised inside."""
    try:
        yield
    except _Error as error:
        error.args = (f"{subject}: {error}",)
        if error._place:
            error._place = f"{subject}: {error._place}"
        raise


@contextmanager
def about_file(path: str) -> Iterator[None]:
    """Likewise for a path, which also becomes the error's `file`."""
    try:
        yield
    except _Error as error:
        _put_place_in_front(error, path)
        error.file = error.file or path
        raise


@contextmanager
def about_column(name: str) -> Iterator[None]:
    """Likewise for a `column`."""
    try:
        yield
    except _Error as error:
        _put_place_in_front(error, f"column {name!r}")
        error.column = error.column or name
        raise


def _put_place_in_front(error: _Error, place: str) -> None:
    error.args = (f"{place}: {error}",)
    error._place = f"{place}: {error._place}"


def reason_of(error: _Error) -> str:
    """Its message, without the file and the column in front."""
    return str(error).removeprefix(error._place)


def cause_of(failure: BaseException) -> Cause | None:
    """Of the error that a job failed with, whichever process raised it, if that has a kind."""
    text = "".join(traceback.format_exception(failure))
    _, found, rest = text.rpartition("\n" + _KIND_NOTE)
    if not found:
        return None
    fields, _ = json.JSONDecoder().raw_decode(rest)
    return Cause(*fields)


@contextmanager
def extra_needed(extra: str, package: str) -> Iterator[None]:
    """Around an import. `package` is what the extra installs."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"{error}; it comes with the extra `{extra}`, or with: pip install {package}",
            name=error.name,
        ) from None


def check_integer(name: str, value: object, minimum: int, limit: int | None = None) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < minimum:
        raise UsageError(f"{name} must be a whole number of at least {minimum}, not {value!r}")
    if limit is not None and int(value) > limit:
        raise UsageError(f"{name} is {int(value):,}, and the limit is {limit:,}")
    return int(value)


def check_epsilon(epsilon: object) -> float:
    if not isinstance(epsilon, _REAL) or not 0 <= float(epsilon) < 1:
        raise UsageError(f"epsilon must be at least 0 and below 1, not {epsilon!r}")
    return float(epsilon)


def check_tails(tails: object) -> float | None:
    if tails is not None and not (isinstance(tails, _REAL) and 0 < float(tails) <= 0.5):
        raise UsageError(f"tails must be above 0 and at most 0.5, not {tails!r}")
    return None if tails is None else float(tails)


def unknown_column(name: str, known: Iterable[str]) -> UsageError:
    names = list(known)
    similar = difflib.get_close_matches(name, names, n=1)
    column, *fields = name.split(".")
    if fields and column in names:
        similar = [column + "".join(f"[{field}]" for field in fields)]
    if any(UNDECODED in each for each in names):
        cause = "and the header has bytes that cannot be read"
        return UsageError(f"there is no column {name!r}, {cause}; {NAME_THE_ENCODING}")
    if similar:
        return UsageError(f"there is no column {name!r}; did you mean {similar[0]!r}?")
    if not names:
        return UsageError(f"there is no column {name!r}, nor any other")
    return UsageError(f"there is no column {name!r}; the columns are {listing(names)}")


def listing(names: Iterable[str], most: int = 20) -> str:
    """The first names, for a one-line message."""
    quoted = [repr(name) for name in names]
    text = ", ".join(quoted[:most])
    if len(quoted) > most:
        text += f" and {len(quoted) - most:,} more"
    return text


def one_line(error: BaseException) -> str:
    """A library's message, for one of ours."""
    return " ".join(str(error).split())
