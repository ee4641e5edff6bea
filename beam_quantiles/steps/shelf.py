"""Where a job runs in one process, large summaries go around the shuffle and not through it.

Beam's local runner copies the bytes of a shuffle some eight times, which would be half of a keyed
job's time and most of its memory. So there a part is put on a shelf, and only its number is sent.
"""

import itertools
import uuid
import weakref
from collections.abc import Iterable
from typing import Any

from beam_quantiles.sketch.table import SummaryTable

_WORTH_A_PLACE = 1 << 16  # bytes
_SHELVES: "weakref.WeakValueDictionary[str, Shelf]" = weakref.WeakValueDictionary()


class Shelf:
    """It lives as long as the pipeline that holds it. A step's copy of it is the same shelf."""

    def __init__(self) -> None:
        self._name = uuid.uuid4().hex
        self._parts: dict[int, SummaryTable] = {}
        self._numbers = itertools.count()
        _SHELVES[self._name] = self

    def put(self, part: SummaryTable) -> int | bytes:
        """What to send in its place."""
        part = part.compacted()  # or each shard would carry the keys of all
        if part.nbytes < _WORTH_A_PLACE:
            return part.pack()
        number = next(self._numbers)
        self._parts[number] = part
        return number

    def take_all(self, sent: Iterable[int | bytes]) -> Iterable[SummaryTable]:
        """Each can be taken only once."""
        for each in sent:
            yield SummaryTable.unpack(each) if isinstance(each, bytes) else self._parts.pop(each)

    def __reduce__(self) -> tuple[Any, ...]:
        return _shelf_named, (self._name,)


def _shelf_named(name: str) -> Shelf:
    if name not in _SHELVES:
        raise RuntimeError(
            "this pipeline was built for FnApiRunner in one process, and is being run in another; "
            "build it with the runner and the options that it is to run with"
        )
    return _SHELVES[name]
