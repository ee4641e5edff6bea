"""Where a job runs in one process, large summaries go around the shuffle and not through it.

Beam's local runner copies the bytes of a shuffle some eight times, which would be half of a keyed
job's time and most of its memory. So there a part is put on a shelf, and only its number is sent.
Large boundaries and references go around the job's graph, which Beam compresses several times.
"""

import itertools
import os
import uuid
import weakref
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from beam_quantiles.errors import UsageError
from beam_quantiles.sketch.table import SummaryTable

WORTH_LENDING = 1 << 18  # bytes
_WORTH_A_PLACE = 1 << 16  # bytes
_IMPORT = uuid.uuid4().hex  # with the process's id, it tells this process from all others
_SHELVES: "weakref.WeakValueDictionary[str, Shelf]" = weakref.WeakValueDictionary()
_LENT: "weakref.WeakValueDictionary[str, Lent[Any]]" = weakref.WeakValueDictionary()
Thing = TypeVar("Thing")


class Shelf:
    """A step's copy of it is the same shelf. In another process it takes nothing."""

    def __init__(self, is_open: bool = True) -> None:
        self._is_open = is_open
        self._process = _this_process()
        self._name = uuid.uuid4().hex
        self._parts: dict[int, SummaryTable] = {}
        self._numbers = itertools.count()
        _SHELVES[self._name] = self

    def put(self, part: SummaryTable) -> int | bytes:
        """What to send in its place."""
        part = part.compacted()  # or each shard would carry the keys of all
        if not self._is_open or part.nbytes < _WORTH_A_PLACE:
            return part.pack()
        number = next(self._numbers)
        self._parts[number] = part
        return number

    def take_all(self, sent: Iterable[int | bytes]) -> Iterable[SummaryTable]:
        """Each can be taken only once."""
        for each in sent:
            yield SummaryTable.unpack(each) if isinstance(each, bytes) else self._parts.pop(each)

    def __reduce__(self) -> tuple[Any, ...]:
        return _shelf_named, (self._name, self._process if self._is_open else "")


class Lent(Generic[Thing]):
    """Something that a step holds. In a job of one process, its copies hold the very same."""

    def __init__(self, thing: Thing, stays_in_this_process: bool = False) -> None:
        self.thing = thing
        self._name = uuid.uuid4().hex if stays_in_this_process else None
        if self._name:
            _LENT[self._name] = self

    def __reduce__(self) -> tuple[Any, ...]:
        return (_lent_as, (self._name,)) if self._name else (Lent, (self.thing,))


def _lent_as(name: str) -> Lent[Any]:
    if name not in _LENT:
        raise UsageError(
            "a pipeline that is built for FnApiRunner with large boundaries or a large reference "
            "must run where it is built; build it with the runner that is to run it"
        )
    return _LENT[name]


def _this_process() -> str:
    return f"{_IMPORT} {os.getpid()}"


def _shelf_named(name: str, process: str) -> Shelf:
    """A pipeline that was made from its proto may have outlived the one that had the shelf."""
    if process != _this_process():
        return Shelf(is_open=False)
    return _SHELVES.get(name, _SPARE)


_SPARE = Shelf()
